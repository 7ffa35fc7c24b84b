"""Detectors as settings and command-line options."""

import argparse
import json

import equinox as eqx
import pytest

import jaxemri as je
from jaxemri.cli.options import add_detector_options, get_detector_settings
from jaxemri.detectors.settings import build_detector, build_network, describe_detector

F, VALUES = [1e-4, 2.5e-3, 0.05], [3.5e-38, 1e-39, 2.25e-39]


@pytest.mark.parametrize(
    "detector",
    [
        je.LISA(),
        je.LISA(generation=2, orbit_order=2, noise=je.TabulatedPSD(F, VALUES, kind="tdi")),
        je.Taiji(foreground_years=2, earth_longitude=1.0),
        je.TianQin(schedule=False, perihelion=0.0, period=3e5),
        je.LongWavelengthTianQin(noise=je.TabulatedPSD(F, VALUES, kind="sensitivity")),
    ],
)
def test_settings_survive_json(detector):
    settings = json.loads(json.dumps(describe_detector(detector)))
    assert eqx.tree_equal(build_detector(settings), detector)


def test_a_network_is_built_from_a_list():
    network = build_network([{}, {"name": "TianQin", "tdi_generation": 2}])
    assert eqx.tree_equal(network, je.Network(je.LISA(), je.TianQin(generation=2)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "tianqing"}, "did you mean 'tianqin'"),
        ({"foreground": 2}, "did you mean 'foreground_years'"),
        ({"schedule": False}, "'lisa' has no setting 'schedule'"),
        ({"psd": 3}, "psd must be a file's name"),
        ({"psd": {"f": F, "values": [1e-40]}}, "equally long"),
        ({"psd_kind": "sensitivity"}, "no psd is given"),
    ],
)
def test_bad_settings_are_rejected(settings, message):
    with pytest.raises(je.InputError, match=message):
        build_detector(settings)


def test_options_pass_on_only_what_was_given(tmp_path):
    parser = argparse.ArgumentParser()
    add_detector_options(parser)
    assert get_detector_settings(parser.parse_args([])) == {}
    (path := tmp_path / "psd.csv").write_text("".join(map("{},{}\n".format, F, VALUES)))
    options = "--detector tianqin --no-schedule --tdi-generation 2 --foreground-years 4 --psd"
    arguments = parser.parse_args([*options.split(), str(path), "--psd-kind", "sensitivity"])
    noise = je.TabulatedPSD(F, VALUES, kind="sensitivity")
    expected = je.TianQin(schedule=False, generation=2, foreground_years=4.0, noise=noise)
    assert eqx.tree_equal(build_detector(get_detector_settings(arguments)), expected)

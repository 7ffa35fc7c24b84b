"""Files that released versions stored must open whole. `fixtures/released` has one per format."""

import csv
import json
import shutil

import arviz
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxemri as je
import jaxemri.population as jp
from jaxemri.sampling.starts import read_candidates
from jaxemri.searches.significance import Calibration

from support import FIXTURES

RELEASED = FIXTURES / "released"
PSD_FREQUENCIES = np.array([3e-4, 1e-3, 3e-3, 1e-2, 3e-2])


def read_expected(name):
    return json.loads((RELEASED / "expected" / f"{name}.json").read_text())


def read_csv_columns(name):
    with (RELEASED / name).open(newline="") as file:
        return {heading: cells for heading, *cells in zip(*csv.reader(file), strict=True)}


def assert_parameters_equal(source, expected):
    for name, value in expected.items():
        assert_allclose(getattr(source, name), value, rtol=1e-14, err_msg=name)


def assert_groups_equal(tree, expected):
    for group, variables in expected.items():
        for name, values in variables.items():
            assert_array_equal(tree[group][name], values, err_msg=f"{group}/{name}")


@pytest.mark.parametrize(
    "name", ["data-1", "data-2", "data-2-tables", "data-2-estimated", "data-2-radler"]
)
def test_data_file_keeps_samples_detector_and_sources(name):
    data, expected = je.read(RELEASED / f"{name}.h5"), read_expected(name)
    for attribute in ("samples", "dt", "t0", "channels"):
        assert getattr(data, attribute) == expected[attribute]
    assert_allclose(data.values[:, ::16], expected["every_16th_sample"], rtol=1e-12)
    with h5py.File(RELEASED / f"{name}.h5") as file:
        if "tdi" in file:
            assert_array_equal(data.values, file["tdi"])

    assert type(data.detector).__name__ == expected["detector"]
    assert_allclose(data.detector.psd(PSD_FREQUENCIES), expected["psd"], rtol=1e-10)
    positions = data.detector.compute_positions(np.array([data.t0]))
    assert_allclose(positions, expected["positions"], rtol=1e-10)
    for source, parameters in zip(data.sources, expected["sources"], strict=True):
        assert_parameters_equal(source, parameters)


@pytest.mark.parametrize("name", ["data-2", "data-2-tables", "data-2-estimated", "data-2-radler"])
def test_data_file_keeps_gaps_and_provenance(name):
    description = je.read(RELEASED / f"{name}.h5").describe()
    expected = read_expected(name)["description"]
    for key in ("tdi_generation", "orbits", "gaps", "psd"):
        for field in expected[key].keys() - {"values"}:
            assert description[key][field] == expected[key][field], f"{key}.{field}"


def test_search_result_keeps_candidates_and_secondary_peaks():
    expected = read_expected("search-result-1")
    candidates = read_candidates(RELEASED / "search-result-1.json")
    assert [(each.snr, each.detected) for each in candidates] == [(50.25, True), (8.5, False)]
    for candidate, parameters in zip(candidates, expected["sources"], strict=True):
        assert_parameters_equal(candidate.source, parameters)
    [peak] = candidates[0].secondary_peaks
    assert peak.snr == 48.5
    assert_parameters_equal(peak.source, expected["secondary"])


def test_forecast_opens_as_catalogue_with_its_results():
    expected = read_expected("forecast-1")
    catalogue = je.read_catalogue(RELEASED / "forecast-1.csv")
    assert not catalogue.problems
    assert_parameters_equal(catalogue.source, expected["sources"])
    names = ["snr", *(f"sigma_{name}" for name in je.PARAMETERS), "sky_area_deg2", "condition"]
    results = np.array([catalogue.columns[name] for name in names], float).T
    assert_array_equal(results, expected["results"])
    assert list(catalogue.columns["status"]) == ["ok", "ok"]


def test_calibration_keeps_its_runs():
    expected = read_expected("calibration-1")
    calibration = Calibration.read(RELEASED / "calibration-1" / expected["path"])
    assert_array_equal(calibration.rho, expected["rho"])
    assert_array_equal(calibration.noise, expected["noise"])
    assert calibration.threshold(0.01) == pytest.approx(expected["threshold"], rel=1e-4)


def test_checkpoint_is_loaded_without_computing():
    value = je.Checkpoints(RELEASED / "checkpoint-1").step("my step", pytest.fail)
    assert_array_equal(value["array"], np.arange(6.0).reshape(2, 3))
    assert value["items"] == [4, (None, "text", 2.5)]
    assert value["items"][0].dtype == np.int32


@pytest.mark.parametrize("kind", ["source", "population"])
def test_posterior_keeps_draws_and_matches_its_summary(kind):
    tree = arviz.from_netcdf(RELEASED / f"{kind}-posterior-1.nc")
    expected = read_expected(f"{kind}-posterior-1")
    assert_groups_equal(tree, expected)
    summary = json.loads((RELEASED / f"{kind}-summary-1.json").read_text())
    assert summary["parameters"].keys() == expected["posterior"].keys()
    assert json.loads(tree["posterior"].attrs["sha256"]) == summary["sha256"]
    for name, row in summary["parameters"].items():
        assert row["median"] == pytest.approx(np.median(tree["posterior"][name]), rel=1e-14)


@pytest.mark.parametrize("name", ["source-posterior-1.nc", "population-events-1.csv"])
def test_sampled_event_keeps_its_samples(name):
    if name.endswith(".nc"):
        events = jp.SampledEvents.from_posteriors([arviz.from_netcdf(RELEASED / name)])
    else:
        events = jp.read_events(RELEASED / name)
    expected = read_expected("source-posterior-1")["event"]
    assert_array_equal(events.ln_prior.ravel(), expected.pop("ln_prior"))
    assert {key: values.ravel().tolist() for key, values in events.samples.items()} == expected


def test_population_catalogue_keeps_events_and_plunges():
    expected = read_expected("population-catalogue-1")
    events = jp.read_events(RELEASED / "population-catalogue-1.csv")
    assert list(events.coordinates) == expected["coordinates"]
    assert_array_equal(events.centre, expected["centre"])
    assert_allclose(events.covariance, expected["covariance"], rtol=1e-12)
    columns = read_csv_columns("population-plunges-1.csv")
    for name, values in (expected["plunges"] | {"snr": expected["snr"]}).items():
        assert_array_equal(np.array(columns[name], float), values)


def test_selection_file_is_found_for_the_same_survey(tmp_path):
    study = jp.Study.read(RELEASED / "population.toml")
    cache = shutil.copytree(RELEASED / "selection-1", tmp_path / "cache")
    selection = jp.Selection(study.population, study.survey, cache)
    assert selection.injections == 2048
    log_fraction = selection.integral(2048).log_product(study.population(study.truth))
    expected = read_expected("selection-1")["log_detection_fraction"]
    assert log_fraction == pytest.approx(expected, abs=1e-9)

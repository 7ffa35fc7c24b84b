"""The whole command, on a small survey with a user's own distribution of spins."""

import csv
import functools
import json
import runpy
import subprocess
import sys

import numpy as np
import pytest

import jaxemri.population as jp
from jaxemri import InputError
from jaxemri.cli import main
from jaxemri.population import sampler, settings

from support import EXAMPLES

SPINS = """
import numpyro.distributions as dist

def spins(mean):
    return dist.TruncatedNormal(mean, 0.05, low=0.7, high=0.998)
"""
CHANGES = {
    "spin = [0.96, 0.998]": 'spin = { distribution = "spins.py:spins", mean = "mean_spin" }',
    "alpha1 = [-10, 10]": "mean_spin = [0.7, 1]",
    '# rate = { distribution = "LogUniform", low = 100, high = 1e5 }\n[priors]': (
        '[priors]\nrate = { distribution = "LogUniform", low = 1, high = 1e4 }'
    ),
    'alpha1 = "alpha1"': "alpha1 = 0.7",
    "alpha1 = 0.7\nalpha2 = -0.98": "mean_spin = 0.85\nalpha2 = -0.98",
    'b = "b"': "b = 0.5",
    "b = [0, 1]\n": "",
    "b = 0.5\nmu_z = 2.69\nsigma_z = 1.35": "",
    '"mu_z"': "0.5",
    '"sigma_z"': "0.5",
    "mu_z = [0, 4.5]\nsigma_z = [0, 5]": "",
    "rate = 1600": "rate = 20",
    "draws = 1500": "draws = 300",
    "min_ess = 1000": "min_ess = 400",
}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    text = (EXAMPLES / "population-akk-1.toml").read_text()
    for old, new in CHANGES.items():
        assert old in text
        text = text.replace(old, new)
    (directory / "mock.toml").write_text(text)
    (directory / "spins.py").write_text(SPINS)
    with pytest.MonkeyPatch.context() as patch:
        # With the same function for the spins, later runs reuse this one's compiled code.
        patch.setattr(settings.runpy, "run_path", functools.cache(runpy.run_path))
        assert run_command(directory, "mock.toml") == 0
        yield directory


def run_command(directory, config, output_directory="out"):
    paths = (
        directory / config,
        "--out",
        directory / output_directory,
        "--cache",
        directory / "cache",
    )
    return main(["population", *map(str, paths)])


def test_mock_survey_recovers_its_population(directory):
    output_directory = directory / "out"
    summary = json.loads((output_directory / "summary.json").read_text())
    assert summary["parameters"].keys() == {"alpha2", "mean_spin", "rate"}
    for row in summary["parameters"].values():
        assert abs(row["median"] - row["truth"]) < 1.5 * (row["high"] - row["low"])
        assert row["r_hat"] < 1.01 and row["ess"] >= 400
    assert summary["parameters"]["mean_spin"]["high"] < 0.88
    assert summary["ln_likelihood_variance"]["largest"] < 1
    for name in "corner", "densities", "histograms", "errors":
        assert (output_directory / f"{name}.png").read_bytes().startswith(b"\x89PNG")

    with (output_directory / "plunges.csv").open() as file:
        plunges = list(csv.DictReader(file))
    detected = [row for row in plunges if float(row["observed_snr"]) > 15]
    assert len(detected) == sum(int(row["detected"]) for row in plunges) == summary["n_detected"]
    events = jp.read_events(output_directory / "catalogue.csv")
    masses = [float(row["M_source"]) * (1 + float(row["z"])) for row in detected]
    index = events.coordinates.index("M")
    assert 0.6 < np.std((events.centre[:, index] - masses) / events.sigma[:, index]) < 1.4


def test_interrupted_fit_resumes_to_the_same_result(directory, monkeypatch):
    started, sample_chains = [], sampler._sample_chains

    def interrupt_once(density, key, indices, *others):
        started.extend(indices)
        if len(started) == 4:
            raise KeyboardInterrupt
        return sample_chains(density, key, indices, *others)

    monkeypatch.setattr(sampler, "_sample_chains", interrupt_once)
    assert run_command(directory, "mock.toml", "again") == 130
    assert run_command(directory, "mock.toml", "again") == 0
    assert started[:6] == [0, 0, 1, 2, 2, 3]
    uninterrupted, resumed = (
        {path.name: path.read_bytes() for path in (directory / output_directory).iterdir()}
        for output_directory in ("out", "again")
    )
    assert resumed.keys() == uninterrupted.keys()
    assert resumed["catalogue.csv"] == uninterrupted["catalogue.csv"]
    summary = json.loads(resumed["summary.json"])
    assert summary == json.loads(uninterrupted["summary.json"])
    assert (summary["seed"], [*summary["sha256"]]) == (0, ["mock.toml", "spins.py"])


@pytest.mark.parametrize(
    "key",
    ["name", "distribution", "years", "threshold", "e_plunge", "omega_m", "draws", "scale", "rate"],
)
def test_misspelt_key_gets_suggestion(key, tmp_path):
    text = (EXAMPLES / "population-akk-1.toml").read_text().replace(f"{key} =", f"{key}s =")
    (tmp_path / "typo.toml").write_text(text)
    with pytest.raises(InputError, match=f"did you mean '{key}'"):
        jp.Study.read(tmp_path / "typo.toml")


def test_detector_options_replace_the_configs_as_in_other_commands(tmp_path):
    text = (EXAMPLES / "population-akk-1.toml").read_text()
    start = text.index("\n[detector]") + 1
    before, after = text[:start], text[text.index("\n[", start) :]
    f = np.geomspace(1e-4, 0.05, 50)
    np.savetxt(tmp_path / "tdi.txt", np.c_[f, np.full(50, 1e-41)])

    def read_detectors(tables, **options):
        (tmp_path / "study.toml").write_text(before + tables + after)
        return jp.Study.read(tmp_path / "study.toml", options).survey.detector.detectors

    curve = 'name = "lisa"\npsd = "tdi.txt"\npsd_kind = "sensitivity"\nforeground_years = 2'
    [lisa] = read_detectors(f"[detector]\n{curve}", psd=str(tmp_path / "tdi.txt"))
    np.testing.assert_allclose(lisa.psd(f), 1e-41)
    network = '[[detector]]\nname = "lisa"\n[[detector]]\nname = "tianqin"'
    assert not read_detectors(network, schedule=False)[1].schedule
    with pytest.raises(InputError, match="cannot serve a network"):
        read_detectors(network, psd=str(tmp_path / "tdi.txt"))


def test_failed_chains_leave_no_summary_and_lose_no_earlier_file(directory, capsys):
    output_directory = directory / "out"
    earlier = {
        name: (output_directory / name).read_bytes() for name in ("summary.json", "catalogue.csv")
    }
    text = (
        (directory / "mock.toml").read_text().replace("max_variance = 1.0", "max_variance = 0.02")
    )
    text += 'max_injections = 4096\n[events]\nfile = "out/catalogue.csv"\n'
    (directory / "own.toml").write_text(text)
    assert run_command(directory, "own.toml") == 1
    assert "raise max_injections" in capsys.readouterr().err
    assert (output_directory / "unconverged.nc").exists() and not (
        output_directory / "summary.json"
    ).exists()
    assert (output_directory / "summary.1.json").read_bytes() == earlier["summary.json"]
    assert (output_directory / "catalogue.csv").read_bytes() == earlier["catalogue.csv"]


def test_importing_the_package_leaves_the_samplers_and_plots_unloaded():
    code = "import sys, jaxemri.cli.population; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"numpyro", "arviz", "matplotlib"} & set(loaded.stdout.split())

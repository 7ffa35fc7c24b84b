import csv
import hashlib
import json
from pathlib import Path

import h5py
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.catalogues import forecast as kernels
from jaxemri.catalogues import output
from jaxemri.cli import main

from support import BABAK_M1, EXAMPLES, FIXTURES, REFERENCE

HALF_YEAR = ["--duration-years", repr(je.HALF_YEAR / je.YEAR), "--n-max", "5"]
LDC1_2 = REFERENCE["ldc1_2"]["params"]


@pytest.fixture
def run_forecast(tmp_path):
    def run_forecast(catalogue, *options):
        if not isinstance(catalogue, Path):
            rows, catalogue = catalogue, tmp_path / "catalogue.csv"
            with catalogue.open("w", newline="") as file:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        out = tmp_path / "forecast.csv"
        assert main(["forecast", str(catalogue), "--out", str(out), *map(str, options)]) == 0
        with out.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return run_forecast


def get_column(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


def test_snrs_match_the_reference_in_order_across_blocks(run_forecast, monkeypatch):
    monkeypatch.setattr(output, "BLOCK_SIZE", 20)
    names = [*REFERENCE] * 8
    rows = [{"name": name, **REFERENCE[name]["params"]} for name in names]
    results = run_forecast(rows, "--snr-only", *HALF_YEAR)
    assert [row["name"] for row in results] == names
    expected = [REFERENCE[name]["snr_half_year"] for name in names]
    np.testing.assert_allclose(get_column(results, "snr"), expected, rtol=1e-3)
    assert {(row["status"], row["format_version"]) for row in results} == {("ok", "1")}


def test_every_row_has_errors_or_a_status_and_text_stays_text(run_forecast, capsys):
    changes = [{"dist_gpc": 1.5353}, {"spin": "high"}, {"spin": 0}, {"nu0": 0.004}]
    rows = [{"=note": "=1+1", "SNR": -7} | LDC1_2 | change for change in changes]
    results = run_forecast(rows, *HALF_YEAR)
    assert [row["status"] for row in results] == ["ok", "bad_row", "singular", "already_plunged"]
    good, bad, singular, plunged = results
    expected = json.loads((FIXTURES / "detectors/fisher_ldc1_2.json").read_text())["sigma"]
    for name, sigma in expected.items():
        assert float(good[f"sigma_{name}"]) == pytest.approx(sigma, rel=0.01)
    assert 0 < float(good["sky_area_deg2"]) < 100
    assert (good["'=note"], good["input_SNR"]) == ("'=1+1", "-7")
    assert (bad["snr"], bad["message"]) == ("", "line 3: spin is 'high', not a number")
    assert bad["message"] in capsys.readouterr().err
    assert (singular["sigma_lam"], plunged["snr"], plunged["sigma_M"]) == ("inf", "0", "inf")


def test_an_interrupted_forecast_resumes_and_keeps_the_earlier_one(
    run_forecast, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(output, "BLOCK_SIZE", 20)
    rows = [LDC1_2 | {"e0": 0.1 + index / 500, "T_rf": 0} for index in range(48)]
    uninterrupted = run_forecast(rows, "--snr-only", *HALF_YEAR)
    assert "by 'T_rf', did you mean 't_ref'?" in capsys.readouterr().out
    batches, evaluate = [], kernels._compute_snr_columns

    def interrupt_once(*arguments):
        batches.append(None)
        if len(batches) == 4:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(kernels, "_compute_snr_columns", interrupt_once)
    paths = [str(tmp_path / "catalogue.csv"), "--out", str(tmp_path / "forecast.csv")]
    assert main(["forecast", *paths, "--snr-only", *HALF_YEAR]) == 130
    assert run_forecast(rows, "--snr-only", *HALF_YEAR) == uninterrupted
    assert len(batches) == 4 + 3  # of five, the first block's two are not done again
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert len(files) == 5 and files["forecast.1.csv"] == files["forecast.csv"]
    record = json.loads(files["forecast.run.json"])
    assert record["sha256"] == {"catalogue.csv": hashlib.sha256(files["catalogue.csv"]).hexdigest()}
    assert record["inputs"]["model"] == {"plunge": "aks", "n_max": 5}


def test_several_detectors_make_a_network(run_forecast, capsys):
    (row,) = run_forecast(
        [LDC1_2], "--snr-only", *HALF_YEAR, "--detector", "lisa", "--detector", "LISA"
    )
    assert float(row["snr"]) == pytest.approx(2**0.5 * REFERENCE["ldc1_2"]["snr_half_year"], 1e-3)
    assert "detector: lisa + lisa" in capsys.readouterr().out


def test_a_plunge_before_tianqin_starts_is_unobserved(run_forecast):
    at_plunge = {name: value for name, value in LDC1_2.items() if name not in ("e0", "nu0")}
    rows = [at_plunge | {"e_plunge": 0.1, "t_plunge": t} for t in (1e6, 1e7)]
    results = run_forecast(rows, "--snr-only", "--n-max", 5, "--detector", "tianqin")
    assert [row["status"] for row in results] == ["unobserved", "ok"]


def test_orbits_with_a_mission_epoch_start_the_observation(run_forecast, tmp_path):
    epoch, t = 2.1e9, 8e5 * np.arange(30.0)
    with h5py.File(tmp_path / "orbits.h5", "w") as file:
        file.attrs.update(version="2.3", t0=epoch, dt=8e5)
        file["tcb/x"] = np.transpose(je.LISA().compute_positions(jnp.asarray(t)))
    options = ("--snr-only", *HALF_YEAR, "--orbits", tmp_path / "orbits.h5")
    for row in (LDC1_2, LDC1_2 | {"t_ref": epoch}):
        snr = get_column(run_forecast([row], *options), "snr")
        np.testing.assert_allclose(snr, REFERENCE["ldc1_2"]["snr_half_year"], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "catalogue.csv"], "is the catalogue itself"),
        (["--cluster", "slurm"], "only under srun"),
        (["--out", "."], "is a directory"),
        (["--cluster", "127.0.0.1:1", "--processes", "2", "--rank", "2"], "from 0 to N - 1"),
        (["--duration-years", "6e7"], "--duration-years must be"),
        (["--detector", "lisa,tiaji"], "did you mean 'taiji'"),
        (["--detector", "lisa+taiji", "--psd", "noise.txt"], "cannot serve a network"),
        (["--cosmology", "Plank18"], "did you mean 'Planck18'"),
        (["--cosmology", "70,0.3"], "no row that can be used; line 2: spin is 7"),
    ],
)
def test_a_failure_is_named_and_modifies_no_file(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    header, row, *_ = (EXAMPLES / "catalogue.csv").read_text().splitlines(keepends=True)
    files = {"catalogue.csv": header + row.replace(",0.9,", ",7,"), "forecast.csv": "earlier"}
    for name, content in files.items():
        Path(name).write_text(content)
    assert main(["forecast", "catalogue.csv", "--out", "forecast.csv", *options]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.skipif(not BABAK_M1.exists(), reason="the catalogue of Babak et al. is not available")
def test_published_snrs_are_met_with_the_noise_that_they_assume(run_forecast):
    noise = ["--psd", EXAMPLES / "lisa-2017-sensitivity.txt", "--psd-kind", "sensitivity"]
    rows = run_forecast(BABAK_M1, "--snr-only", *noise)
    actual, published = get_column(rows, "snr"), get_column(rows, "SNR_tot")
    assert len(rows) == 1617
    assert np.isfinite(actual).all()
    assert np.median(actual[published > 15]) == pytest.approx(
        np.median(published[published > 15]), rel=0.1
    )

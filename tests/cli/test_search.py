"""The commands `search`, `calibrate` and `demo`."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.cli import main
from jaxemri.searches.plan import SearchPlan
from jaxemri.searches.significance import Calibration

from support import EXAMPLES, LDC_MODEL
from support.recovery import assert_recovered

PRIOR_PATH = EXAMPLES / "paper.toml"


def read_result(directory):
    return json.loads((directory / "result.json").read_text())


def test_demo_recovers_paper_source(tmp_path, capsys, ldc1_2):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    result = read_result(tmp_path)
    [best] = result["candidates"]
    assert result["format_version"] == 2 and result["verdict"] == "1 source detected"
    assert best["detected"] and best["false_alarm_probability"] < 1e-100 and result["complete"]
    assert best["fit"] == "good"
    data, source = je.read(tmp_path / "data.h5"), je.Source(**best["source"])
    assert_recovered(data, ldc1_2, source, best["snr"], LDC_MODEL, 0.99)
    assert (tmp_path / "tracks.png").read_bytes().startswith(b"\x89PNG")
    output = capsys.readouterr().out
    assert "Overlap with the injection: 0.99" in output and "This will take about" in output


def test_search_prints_masked_data_and_keeps_earlier_result(tmp_path, capsys):
    truth = je.Prior.read(PRIOR_PATH).sample(jax.random.key(77))
    options = {"duration": je.HALF_YEAR, "model": LDC_MODEL, "key": jax.random.key(3)}
    values = np.array(je.simulate(truth, snr=50, **options).values)
    values[:, 500_000:501_000] = np.nan
    path = str(tmp_path / "data.h5")
    je.Data(values, dt=15.0, psd="model").write(path)
    (tmp_path / "result.json").write_text("earlier")
    assert main(["search", path, "--prior", str(PRIOR_PATH), "--out", str(tmp_path)]) == 0
    [best] = read_result(tmp_path)["candidates"]
    data, output = je.read(path), capsys.readouterr().out
    assert_recovered(data, truth, je.Source(**best["source"]), best["snr"], LDC_MODEL)
    assert (tmp_path / "result.1.json").read_text() == "earlier"
    assert "gap" in data.format_removals() and data.format_removals() in output
    assert "source 1" in output and "good" in output  # numbered as in `sample --candidate`


def test_calibrate_extends_runs_that_search_then_uses(tmp_path, capsys):
    path, prior = str(tmp_path / "noise.h5"), je.Prior.read(PRIOR_PATH)
    je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(9)).write(path)
    noise = je.read(path)
    calibration = Calibration.find_matching(noise, SearchPlan.from_data(noise, prior, 1), tmp_path)
    for rho in 50 - 4 * np.log(-np.log((np.arange(19) + 0.5) / 19)):  # Gumbel quantiles
        calibration = calibration.add_run(rho)

    arguments = [path, "--prior", str(PRIOR_PATH), "--calibrations", str(tmp_path)]
    assert main(["calibrate", *arguments, "--runs", "20"]) == 0
    extended = Calibration.read(calibration.path)
    assert extended.rho[:-1] == calibration.rho and 4**2 < extended.rho[-1] < 9**2
    assert f"SNR {extended.threshold(0.01) ** 0.5:.2f} in 1%" in capsys.readouterr().out

    assert main(["search", *arguments, "--out", str(tmp_path)]) == 0
    result = read_result(tmp_path)
    [best] = result["candidates"]
    assert result["verdict"] == "no detection" and result["calibration_runs"] == 20
    expected = extended.compute_probability(best["snr"] ** 2)
    assert best["false_alarm_probability"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("search absent.h5 --prior paper.toml --out out", "absent.h5: No such file"),
        ("search paper.toml --prior paper.toml --out out", "not an HDF5 file"),
        ("search data.h5 --prior data.h5 --out out", "not UTF-8 text"),
        ("search data.h5 --prior nothing.toml --out out", "the prior is empty"),
        ("search data.h5 --prior reversed.toml --out out", "the prior is empty: mu"),
        ("search data.h5 --prior ldc1-2.toml --out out", "unknown name 'source'"),
        ("search data.h5 --prior paper.toml --out paper.toml", "paper.toml is a file"),
        ("search data.h5 --prior paper.toml --out out --effort 0", "effort must be"),
        ("search data.h5 --prior paper.toml --out out --false-alarm 5", "is a probability"),
        ("calibrate data.h5 --prior paper.toml --runs 3", "at least 20 runs"),
        ("simulate unbound.toml --out new.h5", "e0 must be in [0, 1), not 1.2"),
        ("simulate typo.toml --out new.h5", "did you mean 'duration'"),
        ("simulate millihertz.toml --out new.h5", "silent in these data"),
        ("simulate doubled.toml --out new.h5", "write [data] with single brackets"),
        ("simulate nothing.toml --out new.h5", "neither a [source] nor a [data]"),
        ("simulate ldc1-2.toml --out paper.toml", "is not jaxemri data"),
    ],
)
def test_bad_input_prints_one_line(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    prior, config = ((EXAMPLES / name).read_text() for name in ("paper.toml", "ldc1-2.toml"))
    files = {"paper": prior, "ldc1-2": config, "nothing": ""}
    files["reversed"] = prior.replace("28.99, 29.99", "29.99, 28.99")
    files["unbound"] = config.replace("0.22865665220266215", "1.2")
    files["typo"] = config.replace("duration", "durration")
    files["millihertz"] = config.replace("0.0007380", "0.7380")
    files["doubled"] = config.replace("[data]", "[[data]]")
    for name, text in files.items():
        (tmp_path / f"{name}.toml").write_text(text)
    je.Data(np.zeros((2, 64)), dt=15.0).write("data.h5")
    assert main(command.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "paper.toml").read_text() == prior and not (tmp_path / "new.h5").exists()


def test_process_exits_with_error_status(tmp_path):
    command = [sys.executable, "-m", "jaxemri", "simulate", "absent.toml", "--out", "data.h5"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr == "jaxemri: error: absent.toml: No such file or directory\n"

import hashlib

import numpy as np
import pytest

from jaxemri import InputError
from jaxemri.cli import main
from jaxemri.cli.runs import make_record, start_run
from jaxemri.detectors.settings import resolve_paths


def run_command(output_directory, data, compute, seed=0, command="count", interrupted=False):
    inputs = {"data": data, "effort": 1.0}
    with start_run(
        output_directory, command, inputs=inputs, seed=seed, outputs=[f"{command}.txt"]
    ) as run:
        (run.staging_directory / f"{command}.txt").write_text(run.checkpoints.step("only", compute))
        if interrupted:
            raise KeyboardInterrupt
    return run.record


def test_only_identical_run_resumes_and_earlier_results_are_kept(tmp_path):
    output_directory, data = tmp_path / "out", tmp_path / "data.bin"
    data.write_bytes(b"one")
    with pytest.raises(KeyboardInterrupt):
        run_command(output_directory, data, lambda: "first", interrupted=True)
    assert not (output_directory / "count.txt").exists()
    run_command(output_directory, data, lambda: "other seed", seed=1)
    run_command(output_directory, data, lambda: "other command", command="weigh")
    data.write_bytes(b"two")
    run_command(output_directory, data, lambda: "other data")
    data.write_bytes(b"one")
    record = run_command(output_directory, data, pytest.fail)

    assert {path.name: path.read_text() for path in output_directory.iterdir()} == {
        "count.txt": "first",
        "count.1.txt": "other seed",
        "count.2.txt": "other data",
        "weigh.txt": "other command",
    }
    assert record["inputs"] == {"data": "data.bin", "effort": 1.0}
    assert record["sha256"] == {"data.bin": hashlib.sha256(b"one").hexdigest()}
    assert record["versions"]["numpy"] == np.__version__


def test_detector_files_are_recorded_by_content(tmp_path):
    (tmp_path / "orbits.h5").write_bytes(b"")
    options = {"psd": "estimate", "orbits": str(tmp_path / "orbits.h5")}
    record = make_record(resolve_paths(options), 0)
    assert record["inputs"] == {"psd": "estimate", "orbits": "orbits.h5"}
    assert record["sha256"] == {"orbits.h5": hashlib.sha256(b"").hexdigest()}


def test_second_start_replaces_first(tmp_path):
    output_directory, data = tmp_path / "out", tmp_path / "data.bin"
    data.write_bytes(b"one")

    def start_second_run():
        run_command(output_directory, data, lambda: "second start")
        return "first start"

    with pytest.raises(InputError, match="has taken over"):
        run_command(output_directory, data, start_second_run)
    assert [path.read_text() for path in output_directory.glob("*.txt")] == ["second start"]


def test_directory_with_name_of_output_is_rejected_before_computing(tmp_path):
    (tmp_path / "count.txt").mkdir()
    with pytest.raises(InputError, match=r"count\.txt is a directory"):
        run_command(tmp_path, "data", pytest.fail)
    assert [path.name for path in tmp_path.iterdir()] == ["count.txt"]


def test_simulate_rejects_directory_as_output(tmp_path, capsys):
    config, output_directory = tmp_path / "noise.toml", tmp_path / "results"
    config.write_text("[data]\nduration = 30000\nnoise = false")
    output_directory.mkdir()
    assert main(["simulate", str(config), "--out", str(output_directory)]) == 1
    assert "results is a directory" in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == [config, output_directory]

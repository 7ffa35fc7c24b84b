"""Several CPU devices, and two processes on loopback, must give one device's answers."""

import csv
import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri._jax import devices

from support import EXAMPLES, LDC_MODEL, REFERENCE, sharding_cases

# Stands in for SLURM: drops srun's option, and starts two tasks with SLURM's variables.
SRUN = """#!/usr/bin/env bash
shift 2
export SLURM_JOB_ID=1 SLURM_STEP_NODELIST=127.0.0.1 SLURM_NTASKS=2 SLURM_LOCALID=0
SLURM_PROCID=1 timeout 300 {python} -m jaxemri "$@" > second.out &
SLURM_PROCID=0 timeout 300 {python} -m jaxemri "$@" && wait $!
"""


def test_three_devices_share_a_batch_and_agree_with_one():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    command = [sys.executable, sharding_cases.__file__]
    three = json.loads(subprocess.check_output(command, env=environment, timeout=300))
    one = sharding_cases.answers()
    assert three.pop("devices") == [0] * 4 + [1] * 4 + [2] * 3
    for name, values in three.items():
        np.testing.assert_allclose(values, one[name], rtol=1e-9, err_msg=name)
    np.testing.assert_allclose(np.ravel(three["gradient"]), np.cos(np.arange(35)))


@pytest.mark.slow
def test_the_slurm_script_makes_one_forecast_from_two_processes(tmp_path):
    rows = [case["params"] for case in REFERENCE.values()] * 6
    with (tmp_path / "catalogue.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    (tmp_path / "srun").write_text(SRUN.format(python=sys.executable))
    (tmp_path / "srun").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "JAX_PLATFORMS": "cpu",
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "no_proxy": "127.0.0.1",
    }
    options = f"--snr-only --n-max 5 --duration-years {je.HALF_YEAR / je.YEAR}"
    command = f"forecast catalogue.csv --out out/forecast.csv {options}".split()
    script = ["bash", EXAMPLES / "slurm.sh", *command]
    printed = subprocess.check_output(script, cwd=tmp_path, env=environment, text=True)

    assert "36 ok" in printed and "wrote" not in (tmp_path / "second.out").read_text()
    assert sorted(os.listdir(tmp_path / "out")) == ["forecast.csv", "forecast.run.json"]
    with (tmp_path / "out/forecast.csv").open() as file:
        snrs = [float(row["snr"]) for row in csv.DictReader(file)]
    sources = je.read_catalogue(tmp_path / "catalogue.csv").source
    alone = je.snr(sources[:16], duration=je.HALF_YEAR, model=LDC_MODEL)
    np.testing.assert_allclose(snrs, np.tile(alone[:6], 6), rtol=1e-7)


def test_a_batch_or_a_swarm_too_large_for_memory_is_refused():
    sources = je.Source(**REFERENCE["ldc1_2"]["params"] | {"mu": np.full(10**6, 10.0)})
    with pytest.raises(je.InputError, match=r"1,000,000 needs about 16,000\.0 GB.*split it"):
        je.strain(sources, 15.0 * np.arange(10**6), model=LDC_MODEL)
    with pytest.raises(je.InputError, match=r"GB .*; use fewer runs or particles"):
        je.swarm(sum, [0, 0], [1, 1], key=jax.random.key(0), runs=10**10)


@pytest.mark.parametrize(("limit", "factor"), [(1e8, 1), (6e9, 32), (64e9, 256)])
def test_a_gpus_chunks_grow_with_its_memory(limit, factor, monkeypatch):
    class Card:
        def memory_stats(self):
            return {"bytes_limit": limit}

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [Card()])
    assert devices.get_chunk_factor() == factor

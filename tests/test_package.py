"""The package as a new user sees it: importing, printing, and calls that compile once."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxemri as je

from support import EXAMPLES, LDC_MODEL


def run_program(program):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_ENABLE_X64"}
    command = [sys.executable, "-c", program]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("imports", ["jax, jaxemri", "jaxemri, jax"])
def test_float64_in_either_order_of_import(imports):
    assert run_program(f"import {imports}; print(jax.numpy.ones(1).dtype)") == "float64\n"


def test_every_name_loads_without_making_an_array():
    program = """
import jax, jaxemri.inference.swarm, jaxemri as je
assert all(hasattr(je, name) for name in je.__all__) and "snr" in dir(je)
assert callable(je.swarm) and not hasattr(je, "nothing") and not jax.live_arrays()
from jaxemri import *
print(snr.__name__, je.population.__name__)
"""
    assert run_program(program) == "snr jaxemri.population\n"


@pytest.mark.parametrize("arguments", [["--help"], ["search", "--help"]])
def test_help_does_not_load_jax(arguments):
    program = f"""
import contextlib, sys, jaxemri.cli
with contextlib.suppress(SystemExit):
    jaxemri.cli.main({arguments})
assert "jax" not in sys.modules
"""
    assert run_program(program).startswith("usage: jaxemri")


def test_the_version_and_a_warning_are_one_line_each(tmp_path):
    command = [sys.executable, "-m", "jaxemri"]
    version = subprocess.check_output([*command, "--version"], text=True)
    assert version == f"jaxemri {je.__version__}\n"
    np.savetxt(tmp_path / "psd.txt", [[1e-3, 1e-42], [2e-3, 1e-42]])  # too narrow a band
    (tmp_path / "noise.toml").write_text("[data]\nduration = 960")
    command += ["simulate", "noise.toml", "--psd", "psd.txt", "--out", "data.h5"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line[:17] for line in process.stderr.splitlines()] == ["jaxemri: warning:"]


def test_sources_and_forecasts_print_with_units(ldc1_2):
    assert "M = 1134944.869 Msun\n" in repr(ldc1_2) and str(ldc1_2) == repr(ldc1_2)
    batch = repr(ldc1_2.replace(nu0=[7e-4, np.nan, 8e-4]))
    assert "(3,)" in batch and "nu0 = 0.0007 to 0.0008 or nan Hz\n" in batch
    forecast = je.fisher(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL)
    assert f"M = 1134944.869 +- {forecast.sigma.M:.3g} Msun\n" in repr(forecast)
    assert f"nu0 = {forecast.sigma.nu0:.3g} Hz\n" in repr(forecast.sigma)
    assert "None" in repr(jax.tree.map(lambda _: None, ldc1_2))


@pytest.fixture(scope="module")
def likelihood(ldc1_2):
    data = je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL, key=jax.random.key(5))
    return je.Likelihood(data, je.Prior.read(EXAMPLES / "paper.toml"))


# Each takes a source, a length of time [s] and a likelihood.
CALLS = {
    "trajectory": lambda s, t, _: je.trajectory(s, t * np.linspace(0, 1, 12)),
    "plunge_time": lambda s, t, _: je.plunge_time(s),
    "at_time": lambda s, t, _: je.at_time(s, t),
    "status": lambda s, t, _: je.status(s, duration=t, start=t / 10),
    "strain": lambda s, t, _: je.strain(s, t + 15.0 * np.arange(20_001), model=je.AK(5)),
    "tdi": lambda s, t, _: je.tdi(
        s, t + 15.0 * np.arange(20_001), model=je.AK(5), channels="AE", f_max=1e5 / t
    ),
    "snr": lambda s, t, _: je.snr(s, duration=t, start=t / 10, detector=je.LISA(), model=je.AK(5)),
    "fisher": lambda s, t, _: je.fisher(s, duration=t, model=je.AK(5), priors={"M": t}).sigma.M,
    "simulate": lambda s, t, _: je.simulate(
        s, duration=je.HALF_YEAR, model=je.AK(5), snr=float(t) / 1e6, key=jax.random.key(int(t))
    ),
    "likelihood": lambda s, t, likelihood: (likelihood(s), likelihood.maximize(s)),
}


@pytest.mark.parametrize("name", CALLS)
def test_new_values_do_not_compile_again(name, ldc1_2, likelihood, caplog):
    def call_function(kind, change):
        values = {k: kind(float(v) * (1 + change)) for k, v in ldc1_2.to_dict().items()}
        return CALLS[name](je.Source(**values), kind(1e7 * (1 + 1e3 * change)), likelihood)

    call_function(float, 0)
    with jax.log_compiles():
        for kind, change in ((float, 1e-5), (np.float64, 2e-5), (np.asarray, 3e-5)):
            call_function(kind, change)
        assert not [message for message in caplog.messages if "Compiling" in message]
        jax.jit(lambda: 0)()
        assert any("Compiling" in message for message in caplog.messages)


def test_a_batch_of_a_new_size_does_not_compile_again(ldc1_2, caplog):
    """The sizes are under one chunk, over one, and over what one call holds."""
    distances = np.linspace(1, 2, 1100)
    batches = [ldc1_2.replace(dist_gpc=distances[:size]) for size in (1, 2, 17, 1100)]
    setting = {"duration": je.HALF_YEAR, "model": LDC_MODEL}
    nearest = float(je.snr(batches[0], **setting)[0])
    with jax.log_compiles():
        found = [je.snr(batch, **setting) for batch in batches]
    assert not [message for message in caplog.messages if "Compiling" in message]
    for snrs, batch in zip(found, batches, strict=True):
        np.testing.assert_allclose(snrs, nearest / np.asarray(batch.dist_gpc), rtol=1e-12)
    grid = ldc1_2.replace(dist_gpc=distances[:6].reshape(2, 3))
    np.testing.assert_array_equal(je.snr(grid, **setting), np.reshape(found[-1][:6], (2, 3)))

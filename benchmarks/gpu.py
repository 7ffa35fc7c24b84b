"""Checks a GPU's answers against the CPU's, and times both.

python benchmarks/gpu.py [--cases snr fisher] [--timeout 290]

Each case runs in one process per device, all at once, because compiling takes most of the time.
Compiled calls are timed by the wall clock on the GPU, one process at a time, and as the CPU time
of one core on the host. The exit status is 1 if any case fails or disagrees.
"""

import argparse
import fcntl
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxemri as je

ROOT = Path(__file__).parent.parent
COMPARED_COUNT = 64  # elements of a batch, evenly spaced through it
PARTICLE_COUNT, ITERATION_COUNT = 40, 5


def select_indices(size):
    return np.linspace(0, size - 1, min(size, COMPARED_COUNT)).astype(int)


def select_rows(result, size):
    return np.reshape(result, (size, -1))[select_indices(size)]


def draw_sources(size, prior_name="paper"):
    """Return a prior and draws from it. The compared elements are the same at every size."""
    prior = je.Prior.read(ROOT / "examples" / f"{prior_name}.toml")
    unit, indices = np.random.default_rng(1).random((size, 14)), select_indices(size)
    unit[indices] = np.random.default_rng(0).random((len(indices), 14))
    sources = prior.from_unit(unit)
    return prior, sources[0] if size == 1 else sources


def simulate_data(prior_name="paper"):
    """Return the prior, and half a year with its first draw at SNR 50 in noise."""
    prior, source = draw_sources(1, prior_name)
    options = {"duration": je.HALF_YEAR, "model": prior.model, "key": jax.random.key(0)}
    return prior, je.simulate(source, snr=50, **options)


# Each builder returns the call to time, and a function from its result to (element, quantity).


def build_tdi(_name, size):
    prior, sources = draw_sources(size)
    t = 15.0 * jnp.arange(2**20)

    def select_samples(result):
        return np.reshape(result.ravel()[: 2**21 : 997], (-1, 1))

    return lambda: je.tdi(sources, t, model=prior.model, channels="AE"), select_samples


def build_forecast(name, size):
    prior, sources = draw_sources(size)
    return (
        lambda: getattr(je, name)(sources, duration=je.HALF_YEAR, model=prior.model),
        lambda result: select_rows(result.sigma.values if name == "fisher" else result, size),
    )


def build_statistic(name, size):
    prior, data = simulate_data()
    likelihood, sources = je.Likelihood(data, prior), draw_sources(size)[1]
    differentiate = eqx.filter_jit(jax.value_and_grad(lambda x, likelihood: likelihood(x).sum()))
    call = {
        "likelihood": lambda: likelihood(sources),
        "gradient": lambda: differentiate(sources, likelihood)[1],
        "maximize": lambda: likelihood.maximize(sources)[0],
    }[name]

    def select_values(result):
        if name == "gradient":
            result = np.stack([getattr(result, parameter) for parameter in je.PARAMETERS], -1)
        return select_rows(result, size)

    return call, select_values


def build_swarm(_name, size):
    def compute_statistic(likelihood, prior, unit):
        return likelihood.maximize(prior.from_unit(jnp.pad(unit, (0, 6), constant_values=0.5)))[0]

    prior, data = simulate_data()
    fitness = eqx.Partial(compute_statistic, je.Likelihood(data, prior), prior)
    settings = je.SwarmSettings(PARTICLE_COUNT, ITERATION_COUNT)
    options = {"runs": size // PARTICLE_COUNT, "settings": settings, "key": jax.random.key(0)}
    return (
        lambda: je.swarm(fitness, np.zeros(8), np.ones(8), **options),
        lambda result: np.reshape(result.particle_fitness, (-1, 1)),
    )


def build_search(_name, _size):
    prior, data = simulate_data("wide")
    return (
        lambda: je.search(data, prior, key=jax.random.key(1)).candidates[0].snr,
        lambda snr: np.reshape(snr, (1, 1)),
    )


def build_sample(_name, _size):
    prior, data = simulate_data()
    return (
        lambda: [je.sample(data, prior, start=data.sources[0], key=jax.random.key(1))],
        lambda result: np.array([[result[0].posterior[x].std() for x in ("M", "mu", "spin")]]),
    )


class Case(NamedTuple):
    build: Callable
    cpu_sizes: tuple[int, ...]
    gpu_sizes: tuple[int, ...]  # each is compared with the CPU's size in the same position
    tolerance: float  # relative to the median magnitude of each quantity on the CPU
    quantile: float = 1.0
    evaluation_count: int = 1  # for each element


# The likelihood's tables and its maximiser are single precision. In a swarm, rounding can swap two
# nearly equal bests, so one particle in a hundred may differ. NUTS amplifies rounding, so the
# posterior's widths agree only to their Monte Carlo error.
CASES = {
    "search": Case(build_search, (1,), (1,), 1e-2),
    "sample": Case(build_sample, (1,), (1,), 0.25),
    "gradient": Case(build_statistic, (1,), (1,), 1e-3),
    "fisher": Case(build_forecast, (1, 64), (1, 16384), 1e-4),
    "maximize": Case(build_statistic, (1, 1024), (1, 131072), 1e-3),
    "likelihood": Case(build_statistic, (1024,), (131072,), 1e-4),
    "snr": Case(build_forecast, (1, 1024), (1, 131072), 1e-8),
    "swarm": Case(build_swarm, (16000,), (16000,), 1e-3, 0.99, ITERATION_COUNT),
    "tdi": Case(build_tdi, (1,), (1,), 1e-6),
}


def time_call(call, clock):
    start = clock()
    result = jax.block_until_ready(call())
    return clock() - start, result


def measure_case(name, role, directory):
    """Run in the case's own process, and write its figures for each size as a line of JSON."""
    case, is_reference = CASES[name], role == "reference"
    if is_reference:  # XLA's threads spin while they wait, which would inflate the CPU time
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[list(CASES).index(name) % len(cores)]])
    for size in case.cpu_sizes if is_reference else case.gpu_sizes:
        call, select_values = case.build(name, size)
        first_seconds, result = time_call(call, time.perf_counter)
        answer, times = select_values(result).tolist(), []
        with open(Path(directory, f"{role}.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH if is_reference else fcntl.LOCK_EX)
            clock = time.process_time if is_reference else time.perf_counter
            while len(times) < 20 and sum(times) < 1:
                times.append(time_call(call, clock)[0])
        device = jax.local_devices()[0]
        figures = {
            "size": size,
            "first_seconds": first_seconds,
            "seconds": min(times),
            "peak_bytes": (device.memory_stats() or {}).get("peak_bytes_in_use", 0),
            "device": f"{device.device_kind}, jax {jax.__version__}",
            "answer": answer,
        }
        with open(Path(directory, f"{name}-{role}.jsonl"), "a") as file:
            print(json.dumps(figures), file=file)


def run_process(name, role, directory, arguments):
    """Return the figures of the sizes that finished, and the error if any did not."""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu" if role == "reference" else arguments.platform,
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, __file__, "--worker", name, role, directory]
    try:
        options = {"capture_output": True, "text": True, "timeout": arguments.timeout}
        process = subprocess.run(command, env=environment, **options)
        error = process.stderr[-700:] if process.returncode else ""
    except subprocess.TimeoutExpired:
        error = "timed out; raise --timeout"
    path = Path(directory, f"{name}-{role}.jsonl")
    lines = path.read_text().splitlines() if path.exists() else []
    return list(map(json.loads, lines)), error


def report_case(name, reference_run, device_run):
    """Print a line for each size, and return whether the case passed."""
    case, is_passed = CASES[name], not (reference_run[1] or device_run[1])
    for cpu, gpu in zip(reference_run[0], device_run[0], strict=False):
        cpu_us, gpu_us = (
            1e6 * x["seconds"] / x["size"] / case.evaluation_count for x in (cpu, gpu)
        )
        actual, expected = np.array(gpu["answer"]), np.array(cpu["answer"])
        differences = np.abs(actual - expected) / np.median(np.abs(expected), 0)
        error = np.quantile(differences, case.quantile)
        is_passed &= bool(error <= case.tolerance)
        print(
            f"{name:11}{gpu['size']:7}{gpu['first_seconds']:9.1f}{gpu_us:13.2f}{cpu_us:13.1f}"
            f"{cpu_us / gpu_us:9.1f}{gpu['peak_bytes'] / 1e9:9.1f}{error:9.1e}",
            "ok" if error <= case.tolerance else f"OVER {case.tolerance:g}",
        )
    for label, (_, error) in (("CPU", reference_run), ("GPU", device_run)):
        if error:
            print(f"{name} FAILED on the {label}: {error}")
    return is_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--platform", default="cuda", help="JAX's name for the device to check")
    parser.add_argument("--timeout", type=float, default=290, help="seconds for each process")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return measure_case(*arguments.worker)

    print("case          batch  first s  GPU us each  CPU us each  CPU/GPU  peak GB    error")
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(2 * len(CASES)) as pool:
        futures = {
            name: [
                pool.submit(run_process, name, role, directory, arguments)
                for role in ("reference", "device")
            ]
            for name in arguments.cases
        }
        runs = {name: [future.result() for future in pair] for name, pair in futures.items()}
    passed_count = sum(report_case(name, *pair) for name, pair in runs.items())
    devices = {figures["device"] for _, (sizes, _) in runs.values() for figures in sizes}
    print(f"{passed_count} of {len(runs)} cases passed on", *devices)
    return int(passed_count < len(runs))


if __name__ == "__main__":
    sys.exit(main())

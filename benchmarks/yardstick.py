"""The yardstick W, and the timers that the benchmarks share. Needs the `benchmark` extra.

W is the CPU time of one half-year waveform from FastEMRIWaveforms. That is a different kludge
(AAK) and includes no detector response.
"""

import functools
import os
import subprocess
import sys
import time
import warnings

import jax


def cpu_seconds(call, repeats=5):
    """The median CPU time of a call, over all threads, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        jax.block_until_ready(call())
        times.append(time.process_time() - start)
    return sorted(times[1:])[repeats // 2]


@functools.cache
def few_waveform():
    with warnings.catch_warnings(action="ignore"):
        from few.waveform import Pn5AAKWaveform

    return Pn5AAKWaveform(force_backend="cpu")


def yardstick_call():
    parameters = (1e6, 10.0, 0.9, 10.0, 0.3, 0.7, 1.0, 0.8, 1.0, 1.1, 2.0)
    return functools.partial(few_waveform(), *parameters, T=0.5, dt=15.0)


@functools.cache
def measure_yardstick(repeats=3):
    """W in seconds, measured now."""
    return cpu_seconds(yardstick_call(), repeats)


def run_command(*arguments, environment=None):
    """Run `jaxemri`, by default with no compiled code on disk. Returns CPU seconds and peak GB."""
    environment = environment or os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-m", "jaxemri", *map(str, arguments)]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    try:
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        process.kill()
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6

"""CPU times of the Kerr model, for half a year at 15 s: python benchmarks/kerr_speed.py

Sources are drawn from examples/kerr-wide.toml. The equatorial ones have x0 = 1 at the plunge.
"""

import argparse
import functools
import time
from pathlib import Path

import jax
import numpy as np
from yardstick import cpu_seconds, measure_yardstick

import jaxemri as je

TARGETS = {"tdi": 5, "snr": 2000, "fisher": 100}  # W over the time for one inclined source
SOURCE_COUNTS = {"tdi": 3, "snr": 16, "fisher": 4}


def draw_sources(prior, count):
    return prior.from_unit(np.random.default_rng(0).random((count, len(prior.names))))


def evaluate_sources(name, sources):
    if name != "tdi":
        return getattr(je, name)(sources, duration=je.HALF_YEAR)
    t = np.arange(0, je.HALF_YEAR, 15.0)
    return [je.tdi(sources[i], t, channels="AE") for i in range(*sources.shape)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TARGETS))
    parser.add_argument("--yardstick", type=float, help="W in seconds (default: measure it)")
    parser.add_argument("--family", choices=("inclined", "equatorial"), help="(default: both)")
    arguments = parser.parse_args()
    yardstick = arguments.yardstick or measure_yardstick()
    prior = je.Prior.read(Path(__file__).parents[1] / "examples/kerr-wide.toml")
    priors = {"inclined": prior, "equatorial": prior.replace(x0=1)}
    for family in [arguments.family] if arguments.family else priors:
        for name in arguments.names:
            count, target = SOURCE_COUNTS[name], TARGETS[name] * (1 + (family == "equatorial"))
            call = functools.partial(evaluate_sources, name, draw_sources(priors[family], count))
            start = time.process_time()
            jax.block_until_ready(call())
            first, later = time.process_time() - start, cpu_seconds(call, 1) / count
            print(
                f"{family} {name}: first call {first:.0f} s, then {later * 1e3:.0f} ms a source, "
                f"W/{yardstick / later:.1f} (target W/{target})",
                flush=True,
            )


if __name__ == "__main__":
    main()

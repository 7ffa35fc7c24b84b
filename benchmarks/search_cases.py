"""Searches in difficult cases: other detectors, extreme orbits, gaps and long data.

    python benchmarks/search_cases.py [CASE ...] [--seed 0]

Each case draws one source from its prior. Times are CPU seconds, with compilation.
"""

import argparse
import tempfile
import time

import jax
import numpy as np
from search_recovery import match_candidates

import jaxemri as je

BOX = {"mu": (20, 30), "M": (9e5, 1.2e6), "spin": (0.5, 0.9), "model": je.AK(n_max=5)}
STEADY = BOX | {"e0": (0.2, 0.35), "nu0": (6.5e-4, 7e-4)}
PLUNGING = BOX | {"e_plunge": (0.1, 0.25), "t_plunge": (0.9e7, 1.3e7)}
CASES = {
    "tianqin": {"ranges": STEADY, "detector": je.TianQin()},
    "tianqin-year": {"ranges": STEADY, "detector": je.TianQin(), "half_years": 2},
    "taiji": {"ranges": STEADY, "detector": je.Taiji()},
    "nearly-circular": {"ranges": STEADY | {"e0": (0, 0.03)}},
    "eccentric": {"ranges": STEADY | {"e0": (0.6, 0.7), "nu0": (2.5e-4, 3e-4), "model": je.AK()}},
    "early-plunge": {"ranges": PLUNGING | {"t_plunge": (1.5e6, 3e6)}},
    "plunge-in-a-gap": {"ranges": PLUNGING, "gap": 5e5},
    "sky-across-zero": {"ranges": STEADY | {"ecl_lon": (6.0, 6.6), "ecl_lat": (-0.3, 0.3)}},
    "faint-without-noise": {"ranges": STEADY, "snr": 25, "noise": False},
    "five-years": {
        "ranges": PLUNGING | {"mu": (9.5, 10.5), "M": (9.5e5, 1.05e6), "t_plunge": (1.3e8, 1.5e8)},
        "half_years": 10,
        "snr": 60,
    },
}


def run_case(seed, ranges, detector=None, snr=40, noise=True, gap=0.0, half_years=1):
    prior, keys = je.Prior(**ranges), jax.random.split(jax.random.key(seed), 3)
    options = {"duration": half_years * je.HALF_YEAR, "model": prior.model, "snr": snr}
    detector = detector or je.LISA()
    simulated = je.simulate(
        prior.sample(keys[0]), key=keys[1] if noise else None, detector=detector, **options
    )
    [truth] = simulated.sources
    is_gap = np.abs(simulated.dt * np.arange(simulated.samples) - je.plunge_time(truth)) < gap / 2
    data = je.Data(
        np.where(is_gap, np.nan, simulated.values), dt=simulated.dt, detector=detector, psd="model"
    )
    start = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        result = je.search(data, prior, key=keys[2], calibrations=directory)
    seconds = time.process_time() - start
    [match] = match_candidates(
        data, [truth], [found.to_dict() for found in result.candidates], prior.model
    )
    figures = f"overlap {match['overlap']:.4f}, rho {match['rho_gain']:+.1f} from the truth's"
    return f"{result.verdict}, {figures}, {seconds:.0f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", choices=CASES, default=None)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        print(f"{name}: {run_case(arguments.seed, **CASES[name])}", flush=True)

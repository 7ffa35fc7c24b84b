"""Whether `jaxemri search` recovers LDC1-2 at SNR 50 from data with every flaw at once.

    python benchmarks/data_recovery.py --seeds 0 3

Half a year of second-generation TDI at 5 s, in the Spritz layout, with the Galactic foreground,
noise that is not periodic, 10% of the samples in gaps and ten glitches with SNRs from 30 to 1e5.
The SNR is that before any gap. The command receives only the file and the prior. The source
is recovered if the overlap is 0.98 or more and rho is at most 1 below the truth's, both by FFT.
Results are appended to a file, and a second run goes on where the first stopped.
"""

import argparse
import json
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
from yardstick import measure_yardstick, run_command

import jaxemri as je
from jaxemri.detectors.detector import XYZ_TO_AET

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.challenge_files import write_spritz
from support.instrument import draw_aperiodic_noise, draw_gaps, draw_glitches

EXAMPLES = Path(__file__).parent.parent / "examples"
DETECTOR, MODEL = je.LISA(generation=2, foreground_years=0.5), je.AK(n_max=5)
SAMPLING = {"duration": je.HALF_YEAR, "dt": 5.0, "detector": DETECTOR, "model": MODEL}
GAP_COUNTS = (26, 300, 5)  # taken in turn


def run_trial(seed):
    rng, count = np.random.default_rng(seed), GAP_COUNTS[seed % len(GAP_COUNTS)]
    source = je.Source(**tomllib.loads((EXAMPLES / "ldc1-2.toml").read_text())["source"])
    signal = je.simulate(source, snr=50, channels="AET", **SAMPLING)
    sampling = (DETECTOR, signal.samples, signal.dt)
    aet = np.asarray(signal.values) + draw_aperiodic_noise(*sampling, rng)
    aet[:2] += draw_glitches(*sampling, 10, rng)[0]
    aet[:, draw_gaps(signal.samples, count, 0.1, rng)] = np.nan
    with tempfile.TemporaryDirectory() as directory:
        path = write_spritz(f"{directory}/data.h5", signal.t, XYZ_TO_AET.T @ aet)
        options = ("--prior", EXAMPLES / "paper.toml", "--out", directory, "--seed", seed)
        seconds, _ = run_command("search", path, *options)
        best = json.loads(Path(directory, "result.json").read_text())["candidates"][0]
        data = je.read(path)
    fit = je.simulate(je.Source(**best["source"]), **SAMPLING)
    observed = [data.observe(h) for h in (fit, signal)]
    found, true = (je.inner_product(data, h) ** 2 / je.inner_product(h, h) for h in observed)
    f = np.geomspace(3e-4, 2.5e-2, 200)
    return {
        "seed": seed,
        "gaps": count,
        "overlap": float(je.overlap(fit, signal)),
        "rho_gain": float(found - true),
        "snr": best["snr"],
        "snr_by_fft": float(found) ** 0.5,
        "glitches_masked": len(data.mask.glitches),
        "observed": data.taper.observed_fraction,
        "psd_error": float(np.abs(data.detector.psd(f) / DETECTOR.psd(f) - 1).max()),
        "seconds": seconds,
        "W": measure_yardstick(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 3), metavar=("FIRST", "END"))
    seeds = range(*parser.parse_args().seeds)
    log = Path(__file__).parent / "results" / "data-recovery.jsonl"
    log.parent.mkdir(exist_ok=True)
    log.touch()
    results = {row["seed"]: row for row in map(json.loads, log.read_text().splitlines())}
    for seed in seeds:
        if seed not in results:
            results[seed] = run_trial(seed)
            with log.open("a") as file:
                print(json.dumps(results[seed]), file=file)
        print(", ".join(f"{key} {value:.5g}" for key, value in results[seed].items()), flush=True)
    recovered = sum(results[s]["overlap"] >= 0.98 and results[s]["rho_gain"] >= -1 for s in seeds)
    print(f"recovered {recovered} of {len(seeds)}")


if __name__ == "__main__":
    main()

"""Whether `jaxemri search` finds an EMRI, and nothing else, among 3,000 Galactic binaries.

    python benchmarks/galaxy_recovery.py wide --seeds 1000 1010
    python benchmarks/galaxy_recovery.py empty --seeds 1000 1010
    python benchmarks/galaxy_recovery.py sangria --seeds 1000 1001 --cold

"wide" is half a year with a source of wide.toml at SNR 40, and "empty" the same without it.
"sangria" is two years at 5 s in Sangria's layout, with a source of mldc-1e6.toml at SNR 50 and five
massive black-hole mergers. The search gets only the file and the prior. By default it runs in this
process, and so compiles once. Results are appended to a file, and a second run resumes there.
Needs jaxgb and pandas.
"""

import argparse
import dataclasses
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np
from galaxy_data import make_galaxy, make_merger
from yardstick import measure_yardstick, run_command

import jaxemri as je
from jaxemri.detectors.detector import XYZ_TO_AET

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests" / "support"))
from challenge_files import write_sangria  # noqa: E402
from instrument import draw_aperiodic_noise  # noqa: E402

MIN_OVERLAP, MIN_SNR_FRACTION = 0.97, 0.85
# (redshifted total mass, SNR) of each merger, over the range of Sangria's.
MERGERS = ((3e5, 300), (8e5, 2500), (2e6, 1500), (5e6, 600), (1e7, 200))


@dataclasses.dataclass(frozen=True)
class Case:
    prior: str
    snr: float | None
    sample_count: int = 2**20
    dt: float = 15.0
    mergers: tuple = ()


CASES = {
    "wide": Case("wide.toml", 40),
    "empty": Case("wide.toml", None),
    "sangria": Case("mldc-1e6.toml", 50, 3 * 2**22, 5.0, MERGERS),
}


def simulate_emri(case, seed):
    prior = je.Prior.read(ROOT / "examples" / case.prior)
    options = {"duration": case.sample_count * case.dt, "dt": case.dt, "model": prior.model}
    return je.simulate(prior.sample(jax.random.key(seed)), snr=case.snr, **options)


def write_data(case, seed, path):
    random, sampling = np.random.default_rng(seed), (case.sample_count, case.dt)
    aet = make_galaxy(random, *sampling)
    aet += draw_aperiodic_noise(je.LISA(), *sampling, random)
    for total_mass, snr in case.mergers:
        merger_time = random.random() * case.sample_count * case.dt
        aet[:2] += make_merger(random, *sampling, total_mass, snr, merger_time)
    if case.snr:
        aet[:2] += np.asarray(simulate_emri(case, seed).values)
    write_sangria(path, case.dt * np.arange(case.sample_count), XYZ_TO_AET.T @ aet)


def compute_overlap(case, seed, parameters):
    signal = simulate_emri(case, seed)
    return float(je.overlap(signal, je.Source(**parameters), model=signal.model))


def run_search(path, prior_path, seed, is_cold):
    """Return (the candidates as in result.json, CPU seconds, peak GB)."""
    directory = path.parent
    if is_cold:
        options = ("--out", directory / "result", "--seed", seed, "--calibrations", directory)
        cost = run_command("search", path, "--prior", prior_path, *options)
        return json.loads((directory / "result" / "result.json").read_text())["candidates"], *cost
    start = time.process_time()
    data, prior = je.read(path), je.Prior.read(prior_path)
    print(data.format_removals(), f"Read in {time.process_time() - start:.0f} s.", flush=True)
    result = je.search(data, prior, key=jax.random.key(seed), calibrations=directory)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [each.to_dict() for each in result.candidates], time.process_time() - start, gigabytes


def run_trial(case, seed, is_cold, worker):
    """`worker` is another process, so that the truth and the generators' memory stay in it."""
    prior_path = ROOT / "examples" / case.prior
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data.h5")
        worker.submit(write_data, case, seed, path).result()
        candidates, seconds, gigabytes = run_search(path, prior_path, seed, is_cold)
    row = {
        "seed": seed,
        "detections": sum(each["detected"] for each in candidates),
        "snr": candidates[0]["snr"],
        "seconds": seconds,
        "gigabytes": gigabytes,
    }
    if case.snr:
        row["overlap"] = worker.submit(
            compute_overlap, case, seed, candidates[0]["source"]
        ).result()
    return row


def is_success(case, row):
    if case.snr is None:
        return row["detections"] == 0
    is_recovered = row["overlap"] >= MIN_OVERLAP and row["snr"] >= MIN_SNR_FRACTION * case.snr
    return is_recovered and row["detections"] == 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=CASES)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(1000, 1010), metavar=("FIRST", "END")
    )
    parser.add_argument(
        "--cold", action="store_true", help="run the command, with nothing compiled"
    )
    parser.add_argument("--no-yardstick", action="store_true", help="do not measure W")
    arguments = parser.parse_args()
    case, seeds = CASES[arguments.case], range(*arguments.seeds)
    name = f"galaxy-{arguments.case}-{'cold' if arguments.cold else 'warm'}.jsonl"
    log_path = ROOT / "benchmarks" / "results" / name
    log_path.parent.mkdir(exist_ok=True)
    log_path.touch()
    rows = {row["seed"]: row for row in map(json.loads, log_path.read_text().splitlines())}
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    for seed in seeds:
        if seed not in rows:
            rows[seed] = run_trial(case, seed, arguments.cold, worker)
            with log_path.open("a") as file:
                print(json.dumps(rows[seed]), file=file)
        print(", ".join(f"{key} {value:.4g}" for key, value in rows[seed].items()), flush=True)
    print(f"succeeded in {sum(is_success(case, rows[seed]) for seed in seeds)} of {len(seeds)}")
    seconds, gigabytes = (
        max(rows[seed][key] for seed in seeds) for key in ("seconds", "gigabytes")
    )
    in_yardsticks = "" if arguments.no_yardstick else f" ({seconds / measure_yardstick():.0f} W)"
    print(f"at most {seconds:.0f} CPU s{in_yardsticks} and {gigabytes:.2f} GB")


if __name__ == "__main__":
    main()

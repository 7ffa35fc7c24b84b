"""How often `jaxemri search` recovers sources drawn from a prior, and at what cost.

    python benchmarks/search_recovery.py examples/wide.toml --snr 30 --seeds 1000 1010
    python benchmarks/search_recovery.py mldc --snr 40 --seeds 1000 1005

Each trial has new noise and one complete command, with nothing compiled or calibrated beforehand.
With --warm, all trials call `je.search` in this process, and only the first compiles. "mldc" takes
the challenge's five sources in turn, each in two years of data and in its own prior. A source is
recovered if a detection has an A/E overlap of 0.98 with it (0.955 at SNR 20), and a rho at most 1
below the truth's, both by FFT. A second run resumes where the first stopped.
"""

import argparse
import json
import logging
import resource
import statistics
import tempfile
import time
from pathlib import Path

import equinox as eqx
import jax
from yardstick import measure_yardstick, run_command

import jaxemri as je

HERE = Path(__file__).parent


def simulate_injection(arguments, seed):
    """Return the prior's path, and data that contain the sources."""
    source_key, noise_key = jax.random.split(jax.random.key(seed))
    path, duration = Path(arguments.prior), arguments.half_years * je.HALF_YEAR
    if arguments.prior == "mldc":
        listed = list(json.loads((HERE / "mldc_sources.json").read_text())["sources"].values())
        sources = je.Source(**listed[seed % len(listed)])
        mass = min(("1e6", "5e6", "1e7"), key=lambda name: abs(float(name) - sources.M))
        path, duration = HERE.parent / "examples" / f"mldc-{mass}.toml", 4 * je.HALF_YEAR
    else:
        sources = je.Prior.read(path).sample(source_key, arguments.sources)
    options = {"duration": duration, "model": je.Prior.read(path).model, "snr": arguments.snr}
    return path, je.simulate(sources, key=noise_key, **options)


def run_search(arguments, path, blind_data, seed, directory):
    """Return the candidates as in result.json, the CPU seconds and the peak memory in GB."""
    if arguments.warm:
        start = time.process_time()
        options = {"key": jax.random.key(seed), "effort": arguments.effort}
        result = je.search(blind_data, je.Prior.read(path), calibrations=directory, **options)
        seconds, usage = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF)
        return [x.to_dict() for x in result.candidates], seconds, usage.ru_maxrss / 1e6
    data_path = f"{directory}/data.h5"
    blind_data.write(data_path)
    options = ("--seed", seed, "--effort", arguments.effort, "--calibrations", directory)
    cost = run_command("search", data_path, "--prior", path, "--out", directory, *options)
    return json.loads(Path(directory, "result.json").read_text())["candidates"], *cost


def match_candidates(data, truths, candidates, model):
    """Return, for each true source, how well the nearest of the candidates matches it."""

    def simulate_signal(source):
        options = {"duration": data.duration, "start": data.t0, "detector": data.detector}
        return data.observe(je.simulate(source, model=model, **options))

    def compute_rho(signal):
        return float(je.inner_product(data, signal) ** 2 / je.inner_product(signal, signal))

    fits, matches = [simulate_signal(model.make_source(**x["source"])) for x in candidates], []
    for truth in map(simulate_signal, truths):
        overlaps = [float(je.overlap(fit, truth)) for fit in fits]
        best = overlaps.index(max(overlaps))
        match = {
            "overlap": overlaps[best],
            "rho_gain": compute_rho(fits[best]) - compute_rho(truth),
        }
        matches.append(match | {key: candidates[best][key] for key in ("detected", "fit")})
    return matches


def run_trial(arguments, seed):
    path, data = simulate_injection(arguments, seed)
    blind_data = eqx.tree_at(lambda data: data.sources, data, ())
    with tempfile.TemporaryDirectory() as directory:
        candidates, seconds, gigabytes = run_search(arguments, path, blind_data, seed, directory)
    if not arguments.warm:  # one process measures W once
        measure_yardstick.cache_clear()
    return {
        "seed": seed,
        "matches": match_candidates(data, data.sources, candidates, je.Prior.read(path).model),
        "detections": sum(candidate["detected"] for candidate in candidates),
        "snr": candidates[0]["snr"],
        "seconds": seconds,
        "W": measure_yardstick(repeats=1),
        "gigabytes": gigabytes,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prior", help="a prior's file, or mldc")
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(1000, 1020), metavar=("FIRST", "END")
    )
    parser.add_argument("--snr", type=float, default=30)
    parser.add_argument("--half-years", type=int, default=1)
    parser.add_argument("--sources", type=int, default=1, help="in each set of data")
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--warm", action="store_true", help="call je.search, compiling only once")
    parser.add_argument("--verbose", action="store_true", help="log each stage, with --warm")
    arguments = parser.parse_args()
    if arguments.verbose:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("jaxemri.searches").setLevel(logging.INFO)

    names = ("snr", "half_years", "sources", "effort", "warm")
    settings = "-".join(f"{name}{getattr(arguments, name):g}" for name in names)
    log = HERE / "results" / f"search-{Path(arguments.prior).stem}-{settings}.jsonl"
    log.parent.mkdir(exist_ok=True)
    log.touch()
    rows = []
    for seed in range(*arguments.seeds):
        finished = {row["seed"]: row for row in map(json.loads, log.read_text().splitlines())}
        rows.append(finished.get(seed) or run_trial(arguments, seed))
        if seed not in finished:
            with log.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
        rounded = json.loads(json.dumps(rows[-1]), parse_float=lambda x: round(float(x), 3))
        print(rounded, flush=True)

    min_overlap = 0.98 if arguments.snr > 20 else 0.955
    matches = [match for row in rows for match in row["matches"]]
    recovered = [
        x for x in matches if x["overlap"] >= min_overlap and x["rho_gain"] >= -1 and x["detected"]
    ]
    extra_count = sum(max(row["detections"] - len(row["matches"]), 0) for row in rows)
    costs = [row["seconds"] / row["W"] for row in rows]
    print(f"recovered {len(recovered)} of {len(matches)}, with {extra_count} extra detections")
    print(f"poor fits among those recovered: {sum(x['fit'] == 'poor' for x in recovered)}")
    print(f"cost: median {statistics.median(costs):.1f} W, worst {max(costs):.1f} W")
    print(f"memory: at most {max(row['gigabytes'] for row in rows):.2f} GB")


if __name__ == "__main__":
    main()

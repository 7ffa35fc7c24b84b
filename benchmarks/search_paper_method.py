"""The search paper's own method compared with `je.search`, on LDC1-2 in the paper's box.

    python benchmarks/search_paper_method.py --methods ours paper-8d paper-7d --seeds 0 4

Each seed is one search of ours, or one run of the paper's swarm. As in the paper, the 7-D runs try
11 lags about the true nu0, which is the middle of the box. CPU times include compilation, which the
first seed pays. Results are appended to a file, and a second run resumes where the first stopped.
"""

import argparse
import json
import time
from pathlib import Path

import equinox as eqx
import jax
from yardstick import measure_yardstick

import jaxemri as je
from jaxemri.data.config import simulate_from_config
from jaxemri.searches.paper import paper_method

EXAMPLES = Path(__file__).parent.parent / "examples"
METHODS = {"ours": None, "paper-8d": {"dimensions": 8}, "paper-7d": {"dimensions": 7, "lags": 11}}


def run_trial(data, prior, method, seed, effort):
    blind, key = eqx.tree_at(lambda d: d.sources, data, ()), jax.random.key(seed)
    start = time.process_time()
    if METHODS[method]:
        settings = {"key": key, "effort": effort, "runs": 1} | METHODS[method]
        [(found, _)], evaluations = paper_method(blind, prior, **settings)
    else:
        result = je.search(blind, prior, key=key)
        found, evaluations = result.candidates[0].source, result.evaluations
    seconds = time.process_time() - start
    sampling = {"duration": data.duration, "model": prior.model}
    signals = [je.simulate(source, **sampling) for source in (found, *data.sources)]
    snr, true = (je.inner_product(data, h) / je.inner_product(h, h) ** 0.5 for h in signals)
    return {
        "method": method,
        "seed": seed,
        "snr": float(snr),
        "true_snr": float(true),
        "overlap": float(je.overlap(*signals)),
        "evaluations": evaluations,
        "seconds": seconds,
        "W": measure_yardstick(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 4), metavar=("FIRST", "END"))
    parser.add_argument("--effort", type=float, default=1.0, help="of the paper's swarms")
    arguments = parser.parse_args()

    data, _ = simulate_from_config(EXAMPLES / "ldc1-2.toml")
    prior = je.Prior.read(EXAMPLES / "paper.toml")
    log = Path(__file__).parent / "results" / f"paper-method-effort{arguments.effort:g}.jsonl"
    log.parent.mkdir(exist_ok=True)
    log.touch()
    rows = map(json.loads, log.read_text().splitlines())
    done = {(row["method"], row["seed"]): row for row in rows}
    print("method    seed  sqrt(rho)  at the truth  overlap  evaluations  CPU time")
    for method in arguments.methods:
        for seed in range(*arguments.seeds):
            if not (row := done.get((method, seed))):
                row = run_trial(data, prior, method, seed, arguments.effort)
                with log.open("a") as file:
                    print(json.dumps(row), file=file)
            fit = f"{row['snr']:10.2f} {row['true_snr']:13.2f} {row['overlap']:8.3f}"
            cost = f"{row['evaluations']:12,} {row['seconds'] / row['W']:7.0f} W"
            print(f"{method:9} {seed:4} {fit} {cost}", flush=True)


if __name__ == "__main__":
    main()

"""A P-P test: the rank of the truth in the posteriors of sources drawn from the prior.

    python benchmarks/posterior_calibration.py --seeds 0 40 --log ranks.jsonl --plot pp.png

Each seed has its own source from the search paper's box, its own noise, and a distance from the
range that the sampler is given. Seeds that are in the log are not run again.
"""

import argparse
import json
import time
from pathlib import Path

import jax
import numpy as np
from scipy import stats

import jaxemri as je
from jaxemri.inference.mcmc import NotConverged
from jaxemri.inference.symmetries import transform_sources
from jaxemri.sampling.pipeline import draw_posterior

PAPER = je.Prior.read(Path(__file__).parent.parent / "examples" / "paper.toml")
PRIOR = PAPER.replace(dist_gpc=(1.0, 3.0))


def fold_canonically(values):
    """Fold arrays of parameters by a rule that depends on neither the truth nor the draws."""
    source = je.Source.from_unchecked(values | {"t_ref": 0 * values["M"]})
    image = transform_sources(source, PRIOR.model, np.pi)
    is_east = np.sin(source.phi_k - source.ecl_lon) > 0
    values = {name: np.where(is_east, x, getattr(image, name)) for name, x in values.items()}
    periods = dict.fromkeys(("ecl_lon", "phi_k", "phi0", "alpha0"), 2 * np.pi) | {"gamma0": np.pi}
    return values | {name: values[name] % period for name, period in periods.items()}


def run_seed(seed):
    source_key, noise_key, chain_key = jax.random.split(jax.random.key(seed), 3)
    truth = PRIOR.sample(source_key)
    data = je.simulate(truth, duration=je.HALF_YEAR, model=PRIOR.model, key=noise_key)
    start_time, failure = time.process_time(), None
    try:
        chains = draw_posterior(data, PRIOR, truth, chain_key).chains
    except NotConverged as error:  # leaving these out could bias the test
        chains, failure = error.chains, str(error)
    folded = fold_canonically(
        {k: np.r_[getattr(truth, k), v.ravel()] for k, v in chains.samples.items()}
    )
    modes = chains.statistics["mode"]
    return {
        "seed": seed,
        "ranks": {name: float(np.mean(x[1:] < x[0])) for name, x in folded.items()},
        "snr": round(float(np.median(chains.statistics["snr"])), 1),
        "modes": np.round(np.bincount(modes.ravel()) / modes.size, 3).tolist(),
        "draws": modes.size,
        "seconds": round(time.process_time() - start_time, 1),
        "failure": failure,
    }


def plot_ranks(ranks, p_values, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 5.2), layout="constrained")
    axes, levels, count = figure.subplots(), np.linspace(0, 1, 401), len(ranks["M"])
    for level in (0.68, 0.95, 0.997):
        band = np.array(stats.binom.interval(level, count, levels)) / count
        axes.fill_between(levels, *band, color="black", alpha=0.1, lw=0)
    for index, (name, values) in enumerate(ranks.items()):
        style = {
            "ls": "-" if index < 10 else "--",
            "lw": 1,
            "label": f"{name} ({p_values[name]:.2f})",
        }
        axes.plot(levels, np.mean(np.array(values) < levels[:, None], 1), **style)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="posterior quantile", title=f"{count} sources")
    axes.set(ylabel="fraction of true values below it", aspect="equal")
    figure.legend(loc="outside right center", title="parameter (p)", fontsize="small")
    figure.savefig(path, dpi=90)


def print_report(records, path):
    ranks = {name: [record["ranks"][name] for record in records] for name in je.PARAMETERS}
    p_values = {name: stats.kstest(values, "uniform").pvalue for name, values in ranks.items()}
    worst = min(p_values, key=p_values.get)
    snrs, seconds = ([record[key] for record in records] for key in ("snr", "seconds"))
    print(f"{len(records)} sources of SNR {min(snrs):.0f} to {max(snrs):.0f}; ", end="")
    print(f"{sum(bool(record['failure']) for record in records)} did not converge")
    print(f"median CPU time {np.median(seconds):.0f} s")
    print(f"smallest Kolmogorov-Smirnov p: {p_values[worst]:.3f}, for {worst}")
    print(f"corrected for 14 parameters (Bonferroni): {min(14 * p_values[worst], 1):.3f}")
    plot_ranks(ranks, p_values, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, defailure=(0, 40), metavar=("FIRST", "STOP"))
    parser.add_argument("--log", type=Path, defailure=Path("posterior_calibration.jsonl"))
    parser.add_argument("--plot", type=Path, defailure=Path("posterior_calibration.png"))
    arguments = parser.parse_args()
    lines = arguments.log.read_text().splitlines() if arguments.log.exists() else []
    records = [json.loads(line) for line in lines]
    for seed in sorted(set(range(*arguments.seeds)) - {record["seed"] for record in records}):
        records.append(run_seed(seed))
        with arguments.log.open("a") as log:
            print(json.dumps(records[-1]), file=log)
        print({key: value for key, value in records[-1].items() if key != "ranks"}, flush=True)
    print_report(records, arguments.plot)

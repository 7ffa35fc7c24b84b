"""Samples several kinds of source at SNR 50, and diagnostics ln L against the FFT.

python benchmarks/posterior_cases.py [CASE ...]
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np

import jaxemri as je
from jaxemri._io.files import read_toml
from jaxemri.data.simulation import simulate_like
from jaxemri.sampling.pipeline import draw_posterior

EXAMPLES = Path(__file__).parent.parent / "examples"
LDC1_2 = je.Source(
    **read_toml(EXAMPLES / "ldc1-2.toml", ("source", "data", "detector", "model"))["source"]
)
PAPER = je.Prior.read(EXAMPLES / "paper.toml")
# LDC1-2 is 34 degrees from TianQin's axis, and this is 80.
NEAR_PLANE = LDC1_2.replace(ecl_lat=-0.7, ecl_lon=0.8, theta_k=0.6, phi_k=1.0, lam=2.1, spin=0.95)
FFT_DRAW_COUNT = 16  # draws at which the FFT's ln L is computed


def create_plunging_case(**values):
    others = {k: v for k, v in LDC1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    source = je.Source.from_plunge(**others | {"lam": 0.9, "spin": 0.7} | values)
    return source, je.Prior.read(EXAMPLES / "survey.toml"), je.LISA()


def create_eccentric_case():
    source = LDC1_2.replace(mu=10.0, M=1e6, lam=1.0, spin=0.6, e0=0.6, nu0=4e-4)
    prior = je.Prior(
        mu=(8, 12), M=(8e5, 1.2e6), spin=(0, 0.99), e0=(0.55, 0.65), nu0=(3.9e-4, 4.1e-4)
    )
    return source, prior, je.LISA()


def create_known_spin_case():
    fixed = {name: float(getattr(LDC1_2, name)) for name in ("spin", "nu0", "ecl_lat")}
    return LDC1_2, PAPER.replace(**fixed), je.LISA()


CASES = {
    "ldc1-2": lambda: (LDC1_2, PAPER, je.LISA()),
    "plunging": lambda: create_plunging_case(mu=20.0, M=8e5, e_plunge=0.15, t_plunge=1.3e7),
    "slowly-plunging": lambda: create_plunging_case(mu=8.0, M=2.5e6, e_plunge=0.2, t_plunge=1.4e7),
    "eccentric": create_eccentric_case,
    "nearly-circular": lambda: create_plunging_case(mu=20.0, M=2e6, e_plunge=0.02, t_plunge=4e7),
    "tianqin": lambda: (LDC1_2, PAPER, je.TianQin()),
    "tianqin-near-plane": lambda: (NEAR_PLANE, PAPER, je.TianQin()),
    "tianqin-year": lambda: (NEAR_PLANE.replace(ecl_lon=4.5), PAPER, je.TianQin()),
    "known-spin": create_known_spin_case,
    "two-years": lambda: (LDC1_2, PAPER, je.LISA()),
}
HALF_YEARS = {"tianqin-year": 2, "two-years": 4}


def compute_fft_log_likelihood(data, source, model):
    h = data.observe(simulate_like(data, source, model))
    return je.inner_product(data, h) - je.inner_product(h, h) / 2


def compare_with_fft(posterior, data, prior):
    """Print the error of ln L at draws from its highest to its lowest value."""
    sampled = posterior.chains.statistics["log_likelihood"].ravel()
    chosen = np.argsort(sampled)[np.linspace(0, len(sampled) - 1, FFT_DRAW_COUNT).astype(int)]
    sources = je.Source(**{k: v.ravel()[chosen] for k, v in posterior.samples.items()})
    errors = sampled[chosen] - np.array(
        [compute_fft_log_likelihood(data, source, prior.model) for source in sources]
    )
    print(f"  differences in ln L are within {np.ptp(errors):.3f} of the FFT's", end="")
    print(f"; ln L itself is off by {errors.mean():+.3f}", flush=True)


def run_case(name, seed):
    source, prior, detector = CASES[name]()
    duration = je.HALF_YEAR * HALF_YEARS.get(name, 1)
    sampling = {"duration": duration, "detector": detector, "model": prior.model}
    data = je.simulate(source, snr=50, key=jax.random.key(seed), **sampling)
    truth = je.at_time(data.sources[0], 0.0, model=prior.model)
    start_time = time.process_time()
    posterior = draw_posterior(data, prior, truth, jax.random.key(seed))
    seconds, summary, diagnostics = (
        time.process_time() - start_time,
        posterior.create_summary(),
        posterior.diagnostics,
    )
    print(
        f"{name}: {seconds:.0f} s of CPU, {diagnostics.draws} draws, "
        f"{diagnostics.divergences} divergent"
    )
    print(
        f"  R-hat up to {max(diagnostics.r_hat.values()):.4f}, "
        f"ESS from {min(diagnostics.ess.values()):.0f}"
    )
    print("  modes:", *(f"{mode['weight']:.3f}" for mode in summary["modes"]))
    print(f"  {posterior.chains.statistics['n_steps'].mean():.1f} gradients a tree")
    for parameter in [key for key in diagnostics.ess if key not in je.PARAMETERS[8:13]]:
        row = summary["parameters"][parameter]
        offset = (row["median"] - float(getattr(truth, parameter))) / row["std"]
        std_ratio = row["std"] / (row["fisher_std"] or np.inf)
        print(
            f"  {parameter:>9}: std {row['std']:.3g}, {std_ratio:.2f} of Fisher's; "
            f"truth at {offset:+.1f}"
        )
    compare_with_fft(posterior, data, prior)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for case in arguments.cases or CASES:
        run_case(case, arguments.seed)

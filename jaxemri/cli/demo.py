"""Simulate the search paper's EMRI in half a year of LISA noise, and find it."""

import argparse
from pathlib import Path

from .options import add_seed_option
from .search import OUTPUTS, format_summary, print_sources, write_search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        default="jaxemri-demo",
        metavar="DIR",
        help="the directory for the data and results",
    )
    add_seed_option(parser, 0, "seeds the noise and the swarms (default 0)")


def run(arguments: argparse.Namespace) -> None:
    import equinox as eqx

    from ..data.config import simulate_from_config
    from ..data.formats.hdf5 import require_replaceable
    from ..data.simulation import simulate_like
    from ..likelihood.inner import inner_product, overlap
    from ..prior import Prior
    from .runs import start_run

    out, files = Path(arguments.out), Path(__file__).parent
    require_replaceable(out / "data.h5")
    print("Simulating LDC1-2 at SNR 50 in half a year of LISA noise ...", flush=True)
    prior = Prior.read(files / "demo-prior.toml")
    data, _ = simulate_from_config(files / "demo-data.toml", seed=arguments.seed)

    outputs = ("data.h5", *OUTPUTS)
    with start_run(out, "demo", inputs={}, seed=arguments.seed, outputs=outputs) as started:
        data.write(started.staging_directory / "data.h5")
        result = write_search(started, eqx.tree_at(lambda data: data.sources, data, ()), prior)
    found = result.candidates[0]

    sources = {"injected": data.sources[0], "found": found.source}
    signals = [simulate_like(data, s, prior.model) for s in sources.values()]
    snrs = [float(inner_product(data, h)) / float(inner_product(h, h)) ** 0.5 for h in signals]
    print_sources(
        sources, {"SNR in these data": [f"{snr:.2f}" for snr in snrs], "fit": ["", found.fit]}
    )
    print("The spin's direction and the phases may be an image with nearly the same signal.")
    print(format_summary(result))
    print(f"Overlap with the injection: {float(overlap(*signals)):.4f}")
    print(f"Wrote data.h5, result.json and tracks.png in {out}.")

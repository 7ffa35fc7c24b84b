"""Sample the posterior of a candidate that a search found."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import (
    add_data_options,
    add_detector_options,
    add_seed_option,
    get_data_options,
    get_detector_settings,
)
from .search import read_inputs
from .terminal import print_rows, show_progress_bars

if TYPE_CHECKING:
    from ..data.container import Data
    from ..prior import Prior
    from ..sampling.result import SourcePosterior
    from ..sampling.starts import StoredCandidate
    from .runs import Run

_UNCONVERGED_FILE = "unconverged.nc"
_OUTPUT_FILES = ("summary.json", "posterior.nc", "corner.png", "event.csv", _UNCONVERGED_FILE)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA.h5", help="a data file, as for search")
    parser.add_argument("--prior", required=True, metavar="PRIOR.toml", help="the prior")
    parser.add_argument("--start", required=True, metavar="result.json", help="a search's result")
    parser.add_argument("--out", required=True, metavar="DIR", help="the output directory")
    for option, default, description in (
        ("--candidate", 1, "which candidate to sample; 1 is the best"),
        ("--chains", 4, "the number of chains"),
        ("--min-ess", 400, "the effective samples that every parameter must reach"),
        ("--max-draws", 4000, "the limit on the length of each chain"),
    ):
        text = f"{description} (default {default})"
        parser.add_argument(option, type=int, default=default, metavar="N", help=text)
    add_seed_option(parser, 0, "seeds the chains (default 0)")
    add_data_options(parser)
    add_detector_options(parser)


def run(arguments: argparse.Namespace) -> None:
    import jax

    from ..detectors.settings import resolve_paths
    from ..errors import InputError
    from ..inference.mcmc import NotConverged, write_tree
    from ..prior import Prior
    from ..sampling.pipeline import SamplerSettings, draw_posterior
    from ..sampling.result import FORMAT_VERSION
    from ..sampling.starts import read_candidates
    from .runs import start_run

    settings = SamplerSettings(arguments.chains, arguments.min_ess, arguments.max_draws)
    # The candidates are checked before the data, which can take minutes to read.
    others = read_candidates(arguments.start, Prior.read(arguments.prior).model)
    if not 1 <= arguments.candidate <= len(others):
        raise InputError(f"--candidate must be from 1 to {len(others)}, not {arguments.candidate}")
    start = others.pop(arguments.candidate - 1)
    if start.detected is False:
        print("The search did not count this candidate as detected.")
    output_directory = Path(arguments.out)
    data, prior = read_inputs(arguments)
    data = _subtract_candidates(data, prior, others)
    inputs = {name: Path(getattr(arguments, name)) for name in ("data", "prior", "start")}
    inputs |= dataclasses.asdict(settings) | {
        "candidate": arguments.candidate,
        "detector_options": resolve_paths(get_detector_settings(arguments)),
        "data_options": get_data_options(arguments),
    }

    failure, summary = None, {}
    with start_run(
        output_directory, "sample", inputs=inputs, seed=arguments.seed, outputs=_OUTPUT_FILES
    ) as current_run:
        key, checkpoints = jax.random.key(arguments.seed), current_run.checkpoints
        try:
            with show_progress_bars() as progress:
                posterior = draw_posterior(data, prior, start, key, settings, progress, checkpoints)
            summary = _write_results(current_run, posterior, data)
        except NotConverged as error:
            tree, path = error.chains.to_tree(FORMAT_VERSION), output_directory / _UNCONVERGED_FILE
            write_tree(tree, current_run.staging_directory / _UNCONVERGED_FILE, current_run.record)
            hint = f"Raise --max-draws, or narrow the prior. The chains are in {path}"
            failure = NotConverged(f"not converged: {error}. {hint}", error.chains)
    if failure:
        raise failure
    _print_summary(summary)
    print(f"Wrote the results to {output_directory}.")


def _subtract_candidates(
    data: "Data", prior: "Prior", candidates: Sequence["StoredCandidate"]
) -> "Data":
    """Return `data` minus the best fits of those `candidates` that were detected."""
    from .._io.printing import format_count
    from ..data.simulation import simulate_like

    sources = [candidate.source for candidate in candidates if candidate.detected]
    if not sources:
        return data
    print(f"Subtracting {format_count(len(sources), 'other detected candidate')}.")
    return data.without(simulate_like(data, sources, prior.model))


def _write_results(
    current_run: "Run", posterior: "SourcePosterior", data: "Data"
) -> dict[str, Any]:
    """Write the results, and return their summary."""
    from .._io.files import write_json
    from ..inference.mcmc import write_tree
    from ..plots.figures import save_figure
    from ..plots.posterior import plot_posterior
    from ..population.event_files import write_samples

    directory, record = current_run.staging_directory, current_run.record
    summary, tree = posterior.create_summary(), posterior.to_tree()
    write_json(directory / "summary.json", summary | {"data": data.describe()} | record)
    write_tree(tree, directory / "posterior.nc", record)
    # The label distinguishes events once their files are joined. It has the median of the last
    # parameter that evolves, which is the frequency or the size of the orbit.
    declarations = posterior.best.get_declarations()
    name = max(reversed([*declarations]), key=lambda name: declarations[name].evolves)
    file, number = (record["inputs"][key] for key in ("data", "candidate"))
    label = f"{Path(file).stem}-{summary['parameters'][name]['median']:.6e}-{number}"
    write_samples(label, posterior.event, directory / "event.csv")
    save_figure(plot_posterior(tree), directory / "corner.png")
    return summary


def _print_summary(summary: dict[str, Any]) -> None:
    formats = {"median": ".9g", "std": ".3g", "fisher_std": ".3g", "r_hat": ".3f", "ess": ".0f"}
    print_rows("parameter", summary["parameters"], formats | {"unit": ""})
    weights = ", ".join(f"{mode['weight']:.3f}" for mode in summary["modes"])
    print(f"SNR {summary['snr']:.1f}, {summary['draws']} draws. The modes' weights: {weights}.")

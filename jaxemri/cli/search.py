"""Search data for EMRIs within a prior."""

import argparse
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from .options import (
    add_data_options,
    add_detector_options,
    add_seed_option,
    get_data_options,
    get_detector_settings,
)
from .terminal import print_rows, show_progress_bars

if TYPE_CHECKING:
    from ..data.container import Data
    from ..prior import Prior
    from ..searches.result import SearchResult
    from ..waveform.source import AbstractSource
    from .runs import Run

OUTPUTS = ("result.json", "tracks.png")
_TABLE_WIDTH = 3  # sources that fit side by side in 80 columns


def add_search_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that a search and its calibration must agree on."""
    layouts = "a jaxemri, Radler, Sangria, Spritz, Yorsh, Mojito, gwpy, .npy or .npz file"
    parser.add_argument("data", metavar="DATA.h5", help=layouts)
    parser.add_argument("--prior", required=True, metavar="PRIOR.toml", help="where to search")
    parser.add_argument(
        "--effort", type=float, default=1.0, help="above 1, search deeper for longer (default 1)"
    )
    parser.add_argument(
        "--calibrations", metavar="DIR", help="where calibrations are stored (default: the user's)"
    )
    add_data_options(parser)
    add_detector_options(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory for the results")
    add_seed_option(parser, 0, "seeds the search (default 0)")
    parser.add_argument(
        "--false-alarm",
        type=float,
        default=0.01,
        metavar="P",
        help="the false-alarm probability below which a candidate is a detection (default 0.01)",
    )
    parser.add_argument(
        "--most-sources",
        type=int,
        default=30,
        metavar="N",
        help="stop after this many (default 30)",
    )
    parser.add_argument(
        "--method",
        choices=("hierarchical", "paper-8d", "paper-7d"),
        default="hierarchical",
        help="the search paper's own methods need a narrow prior, and take minutes or hours",
    )


def read_inputs(arguments: argparse.Namespace) -> tuple["Data", "Prior"]:
    """Read the data and the prior, and print what was masked in the data or removed from them."""
    from ..data.reading import read
    from ..prior import Prior

    prior = Prior.read(arguments.prior)
    options = get_data_options(arguments)
    data = read(arguments.data, detector=get_detector_settings(arguments), **options)
    data.require_consistent()
    if removals := data.format_removals():
        print(removals, flush=True)
    return data, prior


def run(arguments: argparse.Namespace) -> None:
    from ..detectors.settings import resolve_paths
    from .runs import start_run

    data, prior = read_inputs(arguments)
    names = ("effort", "false_alarm", "most_sources", "method")
    options = {name: getattr(arguments, name) for name in names}
    inputs = {"data": Path(arguments.data), "prior": Path(arguments.prior)} | options
    inputs["detector_options"] = resolve_paths(get_detector_settings(arguments))
    inputs["data_options"] = get_data_options(arguments)
    out, seed = Path(arguments.out), arguments.seed
    with start_run(out, "search", inputs=inputs, seed=seed, outputs=OUTPUTS) as started:
        result = write_search(started, data, prior, calibrations=arguments.calibrations, **options)

    # Sources are numbered as in `jaxemri sample --candidate`.
    for batch in itertools.batched(enumerate(result.detections, 1), _TABLE_WIDTH):
        summaries = {
            "SNR": [f"{candidate.snr:.2f}" for _, candidate in batch],
            "fit": [str(candidate.fit) for _, candidate in batch],
            "secondary peaks": [str(len(candidate.secondary_peaks)) for _, candidate in batch],
        }
        print_sources({f"source {number}": x.source for number, x in batch}, summaries)
    print(format_summary(result))
    print(f"Wrote {out / OUTPUTS[0]} and {out / OUTPUTS[1]}.")


def format_summary(result: "SearchResult") -> str:
    faintest, runs = result.candidates[-1], result.calibration_runs
    subject = "the faintest" if faintest.detected else "the best peak"
    subject = "it" if len(result.detections) == 1 else subject
    probability = f"{max(faintest.false_alarm_probability, 1e-300):.2g}"
    probability = f"{probability}, from {runs} runs on noise" if runs else f"at most {probability}"
    figures = f"SNR {faintest.snr:.2f} and a false-alarm probability of {probability}"
    lines = [f"Result: {result.verdict}; {subject} has {figures}."]
    for number, candidate in enumerate(result.detections, 1):
        if candidate.fit == "poor":
            lines.append(
                f"Source {number} is a poor fit, so its parameters are not reliable: the signal "
                "may lie outside the prior or the model, or need a higher --effort."
            )
        if candidate.prior_edges:
            lines.append(f"Source {number} lies on {candidate.format_prior_edges()} in the prior.")
    if not (runs or faintest.detected):
        lines.append("`jaxemri calibrate` replaces that bound, and lets fainter sources count.")
    if not result.complete:
        lines.append("The search stopped before it had shown that nothing else is there.")
    return "\n".join(lines)


def format_duration(seconds: float) -> str:
    """Return a duration to one significant digit, in seconds, minutes or hours."""
    units = {"hours": 3600, "minutes": 60, "seconds": 1}
    name = next((name for name, unit in units.items() if seconds >= 1.5 * unit), "seconds")
    return f"{float(f'{seconds / units[name]:.1g}'):g} {name}"


def write_search(
    run: "Run",
    data: "Data",
    prior: "Prior",
    *,
    effort: float = 1.0,
    false_alarm: float = 0.01,
    most_sources: int = 30,
    method: str = "hierarchical",
    calibrations: str | None = None,
) -> "SearchResult":
    """Search with progress bars, and write the result and its figure."""
    import jax

    from ..models.registry import describe_model
    from ..plots.figures import save_figure
    from ..plots.time_frequency import plot_time_frequency
    from ..searches.pipeline import search

    def print_estimate(seconds: float) -> None:
        duration = format_duration(seconds)
        print(f"This will take about {duration} for one source, on a laptop.", flush=True)

    with show_progress_bars() as report_progress:
        result = search(
            data,
            prior,
            key=jax.random.key(run.record["seed"]),
            effort=effort,
            false_alarm=false_alarm,
            most_sources=most_sources,
            method=method,
            calibrations=calibrations,
            checkpoints=run.checkpoints,
            progress=report_progress,
            announce=print_estimate,
        )
    description = data.describe()
    notes = {"effort": effort, "model": describe_model(prior.model), "psd": description["psd"]}
    result.write(run.staging_directory / OUTPUTS[0], data=description, **notes, **run.record)
    figure = plot_time_frequency(data, [candidate.tracks for candidate in result.candidates])
    save_figure(figure, run.staging_directory / OUTPUTS[1])
    return result


def print_sources(sources: dict[str, "AbstractSource"], summaries: dict[str, list[str]]) -> None:
    """Print one column for each source, with the rows of `summaries` under the parameters."""
    rows: dict[str, dict[str, str]] = {}
    for title, source in sources.items():
        for name, parameter in source.get_declarations().items():
            row = rows.setdefault(name, {"unit": parameter.unit})
            row[title] = f"{float(getattr(source, name)):.8g}"
    rows |= {name: dict(zip(sources, values, strict=True)) for name, values in summaries.items()}
    print_rows("parameter", rows, dict.fromkeys([*sources, "unit"], ""))

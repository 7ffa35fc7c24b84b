"""Search noise like the data's, so that later searches give exact false-alarm probabilities."""

import argparse

from .search import add_search_options, read_inputs
from .terminal import show_progress_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_search_options(parser)
    parser.add_argument(
        "--runs",
        type=int,
        default=100,
        metavar="N",
        help="noise realisations in total (default 100)",
    )


def run(arguments: argparse.Namespace) -> None:
    from ..searches.pipeline import calibrate

    data, prior = read_inputs(arguments)
    options = {name: getattr(arguments, name) for name in ("runs", "effort", "calibrations")}
    with show_progress_bars() as report_progress:
        calibration = calibrate(data, prior, progress=report_progress, **options)
    snr = calibration.threshold(0.01) ** 0.5
    print(
        f"Noise reaches SNR {snr:.2f} in 1% of searches, by a fit to {len(calibration.rho)} runs."
    )
    print(f"They are stored in {calibration.path}.")

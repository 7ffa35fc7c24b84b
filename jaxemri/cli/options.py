"""Options that several commands share."""

import argparse
from typing import Any

# Each key of `build_detector`'s settings, and the argument that holds it.
_DETECTOR_ARGUMENTS = {
    "name": "detector",
    "psd": "psd",
    "psd_kind": "psd_kind",
    "tdi_generation": "tdi_generation",
    "foreground_years": "foreground_years",
    "schedule": "schedule",
    "orbits": "orbits",
}
# Each keyword of `read`, and the argument that holds it.
_DATA_ARGUMENTS = {
    "start": "data_start",
    "stop": "data_stop",
    "dt": "dt",
    "filter_phase": "filter_phase",
    "remove_binaries": "remove_binaries",
}


def add_detector_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_detector_settings` reads. Each is None unless it is given."""
    group = parser.add_argument_group("detector")
    group.add_argument(
        "--detector", metavar="NAME", help="lisa, taiji, tianqin or tianqin-long-wavelength"
    )
    group.add_argument(
        "--psd",
        metavar="FILE",
        help="a noise table (text, .npy or .npz): frequency, then the PSD, ASD or characteristic "
        "strain. For data also 'estimate', the default if the file states no PSD, or 'model', the "
        "design's",
    )
    group.add_argument(
        "--psd-kind",
        choices=("tdi", "tdi1", "tdi2", "sensitivity", "two-channel-sensitivity", "michelson"),
        help="what --psd contains (default: established from its header and values)",
    )
    group.add_argument("--tdi-generation", type=int, choices=(1, 2), help="the generation of TDI")
    group.add_argument(
        "--foreground-years",
        type=float,
        metavar="YEARS",
        help="add the Galactic foreground that remains after observing for this long",
    )
    group.add_argument("--orbits", metavar="FILE", help="a lisaorbits file, for LISA or Taiji")
    group.add_argument(
        "--schedule",
        action=argparse.BooleanOptionalAction,
        help="whether TianQin rests for three months in every six, as it does by default",
    )


def get_detector_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the settings for `build_detector` that the user gave, and no others."""
    given = {key: getattr(arguments, name) for key, name in _DETECTOR_ARGUMENTS.items()}
    return {key: value for key, value in given.items() if value is not None}


def add_data_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `get_data_options` reads. Each is None unless it is given."""
    group = parser.add_argument_group("data")
    for name, relation in (("--data-start", "from"), ("--data-stop", "before")):
        text = f"read only the samples {relation} this time [s], on the file's time axis"
        group.add_argument(name, type=float, metavar="TIME", help=text)
    group.add_argument(
        "--dt",
        type=float,
        metavar="SECONDS",
        help="filter and decimate to this cadence (default: the file's, or 5 for Mojito's 0.25)",
    )
    group.add_argument(
        "--filter-phase",
        choices=("zero", "causal"),
        help="how a high-pass, low-pass or notch filter was applied to the data",
    )
    group.add_argument(
        "--keep-binaries",
        dest="remove_binaries",
        action="store_false",
        default=None,
        help="do not find and remove the Galactic binaries",
    )


def get_data_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `read` that the user gave, and no others."""
    given = {key: getattr(arguments, name) for key, name in _DATA_ARGUMENTS.items()}
    return {name: value for name, value in given.items() if value is not None}


def add_seed_option(parser: argparse.ArgumentParser, default: int | None, help_text: str) -> None:
    def parse_seed(text: str) -> int:
        if not (text.isdecimal() and int(text) < 2**63):
            raise argparse.ArgumentTypeError(f"invalid seed value: {text!r}")
        return int(text)

    parser.add_argument("--seed", type=parse_seed, default=default, metavar="N", help=help_text)

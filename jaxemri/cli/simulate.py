"""Simulate TDI data from a config file."""

import argparse
from pathlib import Path

from .options import add_detector_options, add_seed_option, get_detector_settings
from .terminal import back_up_outputs, show_progress_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG.toml", help="the sources and the sampling")
    parser.add_argument("--out", required=True, metavar="DATA.h5", help="the file to write")
    parser.add_argument(
        "--layout",
        choices=("jaxemri", "radler"),
        default="jaxemri",
        help="jaxemri's own (the default), or that of the LISA Data Challenge's first round",
    )
    add_seed_option(parser, None, "seeds the noise, in place of the config's seed")
    add_detector_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..data.config import simulate_from_config
    from ..data.formats.hdf5 import require_replaceable
    from ..detectors.settings import resolve_paths
    from .runs import make_record

    require_replaceable(arguments.out)
    with show_progress_bars() as report:
        report("Simulating", 0)
        detector = get_detector_settings(arguments)
        data, snrs = simulate_from_config(arguments.config, seed=arguments.seed, detector=detector)
        report("Simulating", 1)
    inputs = {"config": Path(arguments.config), "detector_options": resolve_paths(detector)}
    record = make_record(inputs, arguments.seed)
    back_up_outputs(Path(arguments.out).parent, [Path(arguments.out).name])
    data.write(arguments.out, arguments.layout, **record)
    content = f"SNR {', '.join(f'{snr:.4g}' for snr in snrs)}" if snrs else "no source"
    sampling = f"{data.samples:,} samples of {data.channels} at {data.dt:g} s"
    print(f"Wrote {arguments.out}: {sampling}; {content}.")
    if data.binaries is not None:
        print(f"Analyses of this file will remove:\n{data.format_removals()}")

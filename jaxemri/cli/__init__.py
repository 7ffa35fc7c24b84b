"""The `jaxemri` command.

Each subcommand is a module whose docstring is its help, with `add_arguments(parser)` and
`run(arguments)`. It imports the library inside `run`.
"""

import argparse
import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import InputError
from ..version import __version__
from .cluster import add_cluster_options, join_cluster

_COMMANDS = ("demo", "simulate", "search", "calibrate", "sample", "forecast", "population")
_SINGLE_PROCESS_COMMANDS = ("demo", "simulate")  # these gain nothing from a cluster


def _reduce_compile_time() -> None:
    """Compiling is most of a first run, so do less of it and keep the result for the next."""
    import jax

    from .._jax.program_cache import configure_jax_cache

    # Tracing makes millions of small objects, and records a stack trace for each operation.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or Python takes a second to collect them as it exits
    jax.config.update("jax_include_full_tracebacks_in_locations", False)
    configure_jax_cache()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="jaxemri", description="Waveforms, searches and forecasts for EMRIs."
    )
    parser.add_argument("--version", action="version", version=f"jaxemri {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in _COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        if name not in _SINGLE_PROCESS_COMMANDS:
            add_cluster_options(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    os.environ["MPLBACKEND"] = "agg"  # figures go to files, so no display is needed
    warnings.formatwarning = lambda message, *_, **__: f"jaxemri: warning: {message}\n"
    try:
        _reduce_compile_time()
        with join_cluster(arguments):
            arguments.run(arguments)
    except (InputError, OSError) as error:
        has_filename = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if has_filename else str(error)  # pyright: ignore
        print(f"jaxemri: error: {' '.join(message.split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("jaxemri: interrupted", file=sys.stderr)
        return 130
    return 0

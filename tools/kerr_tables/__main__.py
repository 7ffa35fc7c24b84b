"""The command line: python -m tools.kerr_tables {generate,pack,unpack,fit,validate}."""

import argparse
import itertools
import logging
import math
from pathlib import Path

import numpy as np
import platformdirs

from . import validate
from .domain import EQUATORIAL, FAMILIES, INCLINED
from .fit import fit_table, select_training_samples
from .samples import copy_samples, read_samples
from .tables import read_table, write_table


def print_validation(
    sample_directory: Path, table_directory: Path, reference_directory: Path | None
) -> None:
    """Print the errors of both tables."""
    samples = {family: read_samples(sample_directory, family) for family in FAMILIES}
    tables = {family: read_table(table_directory, family) for family in FAMILIES}
    reports = {}
    for family, table in tables.items():
        reports[f"{family.name}, held out"] = validate.compute_held_out_errors(
            table, samples[family]
        )
        differences = np.array([sample.reference_error for sample in samples[family]])
        reports[f"{family.name} samples"] = {
            "mode against pybhpt": differences[~np.isnan(differences)]
        }
    boundary_errors = validate.compute_boundary_errors(tables, samples[EQUATORIAL])
    reports["inclined against equatorial"] = boundary_errors
    if reference_directory is not None:
        few_errors = validate.compute_few_errors(tables[EQUATORIAL], reference_directory)
        reports["equatorial against FEW"] = few_errors
        for name in ("equatorial", "inclined", "inclined_retrograde"):
            table = tables[EQUATORIAL if name == "equatorial" else INCLINED]
            errors = validate.compute_inspiral_errors(table, reference_directory, name)
            reports[f"pybhpt inspiral: {name}"] = errors
    print(*itertools.starmap(validate.format_errors, reports.items()), sep="\n")


def parse_arguments() -> argparse.Namespace:
    """Return the command and its options."""
    parser = argparse.ArgumentParser(prog="python -m tools.kerr_tables")
    parser.add_argument(
        "--samples",
        type=Path,
        default=platformdirs.user_cache_path("jaxemri") / "kerr-samples",
        help="the sample directory (default: %(default)s)",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", help="solve the orbits that are not yet stored")
    generate.add_argument("--time-limit", type=float, default=math.inf, metavar="SECONDS")
    for name, description in [
        ("pack", "copy the samples to a few files in DIRECTORY"),
        ("unpack", "add the samples packed in DIRECTORY to the sample directory"),
        ("fit", "write the tables to DIRECTORY"),
        ("validate", "print the errors of the tables in DIRECTORY"),
    ]:
        command = commands.add_parser(name, help=description)
        command.add_argument("directory", type=Path, metavar="DIRECTORY")
        if name == "validate":
            command.add_argument("--reference", type=Path, help="a directory of outside values")
    return parser.parse_args()


def main() -> None:
    """Run one command."""
    arguments = parse_arguments()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    match arguments.command:
        case "generate":
            from .generate import STAGES, generate_samples  # needs Numba and pybhpt

            generate_samples(arguments.samples, STAGES, arguments.time_limit)
        case "pack":
            copy_samples(arguments.samples, arguments.directory)
        case "unpack":
            copy_samples(arguments.directory, arguments.samples)
        case "fit":
            samples = {family: read_samples(arguments.samples, family) for family in FAMILIES}
            for family in FAMILIES:
                table = fit_table(family, select_training_samples(family, samples))
                path = write_table(arguments.directory, family, table)
                print(f"{path}: {table.sample_count} orbits, {path.stat().st_size / 1e6:.1f} MB")
        case "validate":
            print_validation(arguments.samples, arguments.directory, arguments.reference)


if __name__ == "__main__":
    main()

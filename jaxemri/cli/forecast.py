"""Forecast the SNR and the parameter errors of every source in a CSV catalogue."""

import argparse
import itertools
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError, format_spelling_hint
from .options import add_detector_options, get_detector_settings
from .terminal import show_progress_bars

if TYPE_CHECKING:
    from ..catalogues.file import CatalogueFile
    from ..cosmology import Cosmology

_MAX_PRINTED_ERROR_COUNT = 20
_COLUMNS_HELP = """
Columns: mu, M and dist_gpc, or mu_source, M_source and z; e0 and nu0, or e_plunge and t_plunge;
lam, spin, ecl_lat, ecl_lon, theta_k and phi_k; optionally phi0, gamma0, alpha0 and t_ref.
Units are solar masses, Gpc, Hz, seconds and radians, unless a heading says otherwise: "lam [deg]".
The names of the LISA Data Challenge and of the catalogues of Babak et al. (2017) are accepted too.
FastEMRIWaveforms' names (m1, m2, a, p0, e0, x0, dist, qS, ...) or Mojito's select the Kerr model.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _COLUMNS_HELP
    parser.add_argument("catalogue", metavar="CATALOG.csv")
    parser.add_argument("--out", required=True, metavar="FORECAST.csv")
    parser.add_argument("--snr-only", action="store_true", help="skip the Fisher matrices")
    parser.add_argument(
        "--duration-years",
        type=float,
        metavar="YEARS",
        help="observe for this long (default: until the last t_plunge, or else 2)",
    )
    parser.add_argument(
        "--start",
        type=float,
        metavar="SECONDS",
        help="the catalogue's time at which observation starts (default: 0). An orbit file that "
        "does not contain that time is shifted to begin then",
    )
    parser.add_argument(
        "--plunge",
        type=str.lower,
        choices=("aks", "akk"),
        help="Schwarzschild or Kerr (default: akk for the columns of Babak et al., or else aks)",
    )
    parser.add_argument(
        "--n-max", type=int, metavar="N", help="keep N harmonics (default: all that matter)"
    )
    parser.add_argument(
        "--cosmology",
        default="Planck18",
        metavar="NAME",
        help="for a column z: one of astropy's, or H0,OMEGA_M of a flat one (default: Planck18)",
    )
    parser.add_argument("--encoding", help="the catalogue's text encoding (default: detected)")
    parser.conflict_handler = "resolve"  # here --detector may name several
    add_detector_options(parser)
    parser.add_argument_group("detector or network").add_argument(
        "--detector",
        action="extend",
        type=lambda names: re.split(r"\s*[,+]\s*", names.lower()),
        metavar="NAME",
        help="lisa (default), taiji, tianqin or tianqin-long-wavelength; repeat it for a network",
    )


def run(arguments: argparse.Namespace) -> None:
    from .._io.files import write_json
    from ..catalogues.epoch import align_orbits
    from ..catalogues.file import CatalogueFile
    from ..catalogues.output import FORMAT_VERSION, write_forecast
    from ..constants import YEAR
    from ..detectors.settings import build_network, resolve_paths
    from ..forecast.observation import ObservationConfig
    from ..models.registry import build_model
    from .runs import start_run

    members = _get_member_settings(get_detector_settings(arguments))
    unaligned_network = build_network(members)
    catalogue = CatalogueFile(arguments.catalogue, encoding=arguments.encoding)
    out = Path(arguments.out)
    outputs = (out.name, f"{out.stem}.run.json")
    files = {
        "catalogue": arguments.catalogue,
        "noise table": arguments.psd,
        "orbit file": arguments.orbits,
    }
    _require_writable(out, files)
    model_settings = _get_model_settings(arguments, catalogue)
    model = build_model(model_settings)
    model_label = model_settings.get("plunge", model.name)
    summary = catalogue.scan_rows()
    network, start = align_orbits(unaligned_network, summary.times, arguments.start)
    duration = summary.compute_duration(start)
    if (years := arguments.duration_years) is not None:
        if not 0 < years <= 100:
            raise InputError(f"--duration-years must be above 0 and at most 100, not {years:g}")
        duration = years * YEAR
    campaign = ObservationConfig.from_window(network, model, start, duration)
    cosmology = _parse_cosmology(arguments.cosmology) if catalogue.uses_redshift else None
    settings = {
        "catalogue": f"{summary.row_count} rows, {_format_columns(catalogue)}",
        "detector": " + ".join(map(_format_member, members)),
        "window": f"{start / YEAR:g} to {(start + duration) / YEAR:g} years"
        + ("" if network is unaligned_network else ", from the first position of the orbits"),
        "model": f"{model_label}, {arguments.n_max or 'all'} harmonics",
    } | ({"cosmology": arguments.cosmology} if catalogue.uses_redshift else {})
    print("\n".join(f"{name:>9}: {text}" for name, text in settings.items()), flush=True)

    inputs = {
        "catalogue": Path(arguments.catalogue),
        "encoding": catalogue.table.encoding,
        "detectors": [resolve_paths(member) for member in members],
        "start": start,
        "duration": duration,
        "model": model_settings,
        "cosmology": settings.get("cosmology"),
        "snr_only": arguments.snr_only,
    }
    completed_count, error_numbers = 0, itertools.count(1)

    def print_row_error(message: str) -> None:
        if (number := next(error_numbers)) <= _MAX_PRINTED_ERROR_COUNT + 1:
            if number > _MAX_PRINTED_ERROR_COUNT:
                message = "more bad rows; the forecast's message column names them all"
            print(f"jaxemri: {message}", file=sys.stderr)

    with (
        start_run(out.parent, "forecast", inputs=inputs, seed=None, outputs=outputs) as job,
        show_progress_bars() as report,
    ):

        def report_rows(row_count: int) -> None:
            nonlocal completed_count
            completed_count += row_count
            report("forecasting", completed_count / summary.row_count)

        counts = write_forecast(
            catalogue,
            job.staging_directory / outputs[0],
            campaign,
            with_errors=not arguments.snr_only,
            cosmology=cosmology,
            checkpoints=job.checkpoints,
            on_progress=report_rows,
            on_row_error=print_row_error,
        )
        write_json(
            job.staging_directory / outputs[1], {"format_version": FORMAT_VERSION} | job.record
        )
    count_text = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    print(f"wrote {arguments.out}: {count_text}")


def _get_model_settings(
    arguments: argparse.Namespace, catalogue: "CatalogueFile"
) -> dict[str, Any]:
    if name := catalogue.model_settings.get("name"):
        if arguments.plunge or arguments.n_max is not None:
            raise InputError(f"--plunge and --n-max are AK's, but the columns select {name!r}")
        return catalogue.model_settings
    plunge = arguments.plunge or catalogue.model_settings.get("plunge", "aks")
    return {"plunge": plunge, "n_max": arguments.n_max}


def _require_writable(out: Path, inputs: dict[str, str | None]) -> None:
    from .._io.files import require_file_path

    require_file_path(out)
    for name, path in inputs.items():
        if path and out.exists() and out.samefile(path):
            raise InputError(f"{out} is the {name} itself; write the forecast to another file")


def _get_member_settings(shared: dict[str, Any]) -> list[dict[str, Any]]:
    from ..detectors.settings import merge_member_settings

    options = {key: value for key, value in shared.items() if key != "name"}
    return merge_member_settings([{"name": name} for name in shared.get("name", ["lisa"])], options)


def _format_member(member: dict[str, Any]) -> str:
    options = ", ".join(f"{key} {value}" for key, value in member.items() if key != "name")
    return f"{member['name']} ({options})" if options else member["name"]


def _format_columns(catalogue: "CatalogueFile") -> str:
    schema, mappings = catalogue.schema, catalogue.mappings
    columns = dict.fromkeys(name for mapping in mappings.values() for name in mapping.columns)
    omitted = [name for name in schema.optional_names if name not in mappings]
    text = f"read from {', '.join(columns)}"
    if omitted_phases := [name for name in omitted if name != "t_ref"]:
        text += f"; {', '.join(omitted_phases)} taken as 0"
    unknown = [heading for heading in catalogue.table.names if schema.find_column(heading) is None]
    return text + "".join(format_spelling_hint(name, unknown) for name in omitted)


def _parse_cosmology(text: str) -> "Cosmology":
    from ..cosmology import Cosmology

    flat = re.fullmatch(r"(\d+\.?\d*),\s*(\d*\.?\d+)", text)
    return Cosmology.flat(float(flat[1]), float(flat[2])) if flat else Cosmology(text)

"""Events to and from CSV files.

A file of Gaussians has a row for each event, with columns `x` and `sigma_x` for each coordinate x,
and `corr_x_y` for any correlations. A file of samples has a row for each sample, with the columns
`event`, the coordinates, and `prior` or `ln_prior`.
"""

import collections
import csv
import itertools
import os
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from .._io.files import write_atomically
from .._io.table import Table
from .._io.table_cells import escape_formula, normalize_name, parse_numbers, split_unit
from .._io.table_units import get_unit_scale
from ..errors import InputError, prefix_errors, require_known
from ..models.registry import DEFAULT_MODEL
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .events import AbstractEvents, GaussianEvents, SampledEvents, get_coordinate_units
from .mock import MockCatalogue
from .schema import get_schema

FORMAT_VERSION = 1
_PRIORS = ("prior", "ln_prior")
_SUMMARY_LABELS = ("total", "totals", "sum", "mean", "average")


class _EventColumns:
    """The columns that a file of events can have, for one source class."""

    def __init__(self, source_class: type[AbstractSource]) -> None:
        schema, units = get_schema(source_class), get_coordinate_units(source_class)
        self.coordinates = list(schema.coordinates)
        self.sigmas = {f"sigma_{name}": name for name in self.coordinates}
        pairs = itertools.permutations(self.coordinates, 2)
        self.correlations = {f"corr_{x}_{y}": (x, y) for x, y in pairs}
        self.units = units | {sigma: units.get(name, "") for sigma, name in self.sigmas.items()}
        names = ("format_version", "event", *_PRIORS, *self.coordinates, *self.sigmas)
        self._names = {normalize_name(name): name for name in (*names, *self.correlations)}
        mass = schema.redshifted_masses[schema.central_mass]
        self.hint = (
            f"events need {mass}, sigma_{mass}, z and sigma_z, or event, {mass}, z and prior, "
            "or equivalent columns"
        )

    def find_name(self, heading: str) -> str | None:
        return self._names.get(normalize_name(split_unit(heading)[0]))

    def find_indices(self, headings: list[str]) -> dict[str, int]:
        """Return the index of each column to read, by its standard name."""
        indices = {}
        for index, heading in enumerate(headings):
            name = self.find_name(heading)
            if name is None and heading.lower().startswith("corr_"):  # ignoring it would mean 0
                require_known([heading], self.correlations, "the header")
            if name in indices:
                raise InputError(f"two columns are named {name}")
            if name is not None:
                indices[name] = index
        if indices.keys() & _PRIORS:
            return indices
        # A coordinate without its error is only informative, such as z beside a distance.
        unmeasured = [name for name in self.coordinates if f"sigma_{name}" not in indices]
        return {name: index for name, index in indices.items() if name not in unmeasured}


def read_events(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    model: AbstractModel = DEFAULT_MODEL,
) -> AbstractEvents:
    """Read Gaussian events or posterior samples. Columns that are no coordinates are ignored.

    An invalid row is an error, because omitting an event would bias the population.
    """
    known = _EventColumns(model.source_class)
    table = Table(path, lambda cell: known.find_name(cell) is not None, encoding, known.hint)
    with prefix_errors(path):
        indices = known.find_indices(table.names)
    labels, columns = _parse_rows(table, indices, known)
    with prefix_errors(path):
        if versions := set(columns.pop("format_version", [])) - {FORMAT_VERSION}:
            raise InputError(
                f"its format_version is {versions.pop():g}, but only {FORMAT_VERSION} can be read"
            )
        if not indices.keys() & _PRIORS:
            return _create_gaussian_events(labels, columns, known)
        if "event" not in indices:
            raise InputError("samples need a column 'event' with the label of their event")
        return _create_sampled_events(labels, columns)


def _parse_rows(
    table: Table, indices: Mapping[str, int], known: _EventColumns
) -> tuple[list[str], dict[str, np.ndarray]]:
    """Return each row's label, and the numeric columns in the package's units."""
    numeric = {name: index for name, index in indices.items() if name != "event"}
    labels, rows = [], []
    for row in table.iter_rows():
        with prefix_errors(f"{table.path}: line {row.line}"):
            label = row.cells[indices["event"]] if "event" in indices else f"on line {row.line}"
            if row.error or not label:
                raise InputError(row.error or "event is empty")
            if label.casefold() in _SUMMARY_LABELS:
                raise InputError(
                    f"{label!r} is no event; remove the row that summarises the others"
                )
            numbers = parse_numbers({i: row.cells[i] for i in numeric.values()}, table.names)
        labels.append(unicodedata.normalize("NFKC", label))
        rows.append(list(numbers.values()))
    columns = {name: np.array([row[i] for row in rows]) for i, name in enumerate(numeric)}
    with prefix_errors(table.path):
        for name, index in numeric.items():
            columns[name] *= get_unit_scale(name, table.units[index], known.units.get(name, ""))
    return labels, columns


def _create_sampled_events(labels: list[str], columns: Mapping[str, np.ndarray]) -> SampledEvents:
    rows_by_label = collections.defaultdict(list)
    for row, label in enumerate(labels):
        rows_by_label[label].append(row)
    events = [{k: values[rows] for k, values in columns.items()} for rows in rows_by_label.values()]
    return SampledEvents(events, rows_by_label)


def _create_gaussian_events(
    labels: list[str], columns: Mapping[str, np.ndarray], known: _EventColumns
) -> GaussianEvents:
    names = [name for name in known.coordinates if name in columns]
    if repeated := [label for label, count in collections.Counter(labels).items() if count > 1]:
        raise InputError(f"event {repeated[0]} has several rows; samples need a column 'prior'")
    requirements = known.correlations | {sigma: (name,) for sigma, name in known.sigmas.items()}
    for heading in columns:
        if missing := [name for name in requirements.get(heading, ()) if name not in names]:
            raise InputError(f"{heading} needs the columns {missing[0]} and sigma_{missing[0]}")
    if not names:
        raise InputError(known.hint)
    correlation = np.tile(np.eye(len(names)), (len(labels), 1, 1))
    for heading in columns.keys() & known.correlations.keys():
        x, y = known.correlations[heading]
        if not np.array_equal(columns.get(f"corr_{y}_{x}", columns[heading]), columns[heading]):
            raise InputError(f"{heading} and corr_{y}_{x} disagree")
        i, j = names.index(x), names.index(y)
        correlation[:, i, j] = correlation[:, j, i] = columns[heading]
    centre = np.stack([columns[name] for name in names], -1)
    sigma = np.stack([columns[f"sigma_{name}"] for name in names], -1)
    if (sigma <= 0).any():
        row, index = np.argwhere(sigma <= 0)[0]
        raise InputError(f"sigma_{names[index]} of event {labels[row]} must be positive")
    return GaussianEvents(names, centre, correlation * sigma[:, None] * sigma[..., None], labels)


def write_catalogue(catalogue: MockCatalogue, path: str | os.PathLike[str]) -> None:
    """Write the detections, as `read_events` reads them, with each one's true parameters."""
    events, is_detected = catalogue.events, catalogue.detected
    names, sigma = events.coordinates, events.sigma
    columns: dict[str, Iterable] = {"event": events.labels}
    for i, name in enumerate(names):
        columns |= {name: events.centre[:, i], f"sigma_{name}": sigma[:, i]}
    for (i, x), (j, y) in itertools.combinations(enumerate(names), 2):
        columns[f"corr_{x}_{y}"] = events.covariance[:, i, j] / (sigma[:, i] * sigma[:, j])
    columns["observed_snr"] = catalogue.observed_snr[is_detected]
    truth = {"snr": catalogue.snr, **catalogue.plunges}
    _write_columns(columns | {f"true_{k}": x[is_detected] for k, x in truth.items()}, path)


def write_plunges(catalogue: MockCatalogue, path: str | os.PathLike[str]) -> None:
    """Write every plunge, detected or not."""
    snrs = {"snr": catalogue.snr, "observed_snr": catalogue.observed_snr}
    _write_columns({**catalogue.plunges, **snrs, "detected": catalogue.detected.astype(int)}, path)


def write_samples(
    label: str, event: Mapping[str, np.ndarray], path: str | os.PathLike[str]
) -> None:
    """Write one event's samples with their `ln_prior`. Such files may be concatenated."""
    _write_columns({"event": [escape_formula(label)] * len(event["ln_prior"]), **event}, path)


def _write_columns(columns: Mapping[str, Iterable], path: str | os.PathLike[str]) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*columns, "format_version"])
        writer.writerows([*row, FORMAT_VERSION] for row in zip(*columns.values(), strict=True))

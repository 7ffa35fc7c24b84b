"""Converts the rows of a catalogue file to sources. A bad row gets an error and the rest go on."""

import array
import itertools
import math
import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from .._io.table import Row, Table
from .._io.table_cells import parse_numbers, split_unit
from .._io.table_units import UNIT_CHECKS, get_unit_scale
from ..constants import YEAR
from ..cosmology import Cosmology, default_cosmology
from ..detectors.view import MAX_DELAY
from ..errors import InputError, prefix_errors
from ..models.registry import DEFAULT_MODEL, Kerr
from ..waveform.model import AbstractModel
from ..waveform.parameters import ANGLE_ROUNDING_TOLERANCE
from ..waveform.source import AbstractSource
from .columns import REDSHIFT, ColumnSchema

BLOCK_SIZE = 1024  # rows in memory at once
_DEFAULT_DURATION = 2 * YEAR
_MAX_DURATION = 10 * YEAR  # so that one mistyped plunge time does not set the window
_HEADER_HINT = "see 'jaxemri forecast --help' for the columns"


class Block(NamedTuple):
    """Consecutive rows and their sources. A row with an error has NaN for every parameter."""

    rows: list[Row]
    source: AbstractSource


class RowSummary(NamedTuple):
    """The number of rows, and the `t_plunge` or `t_ref` [s] of those that parse."""

    row_count: int
    times: np.ndarray
    is_at_plunge: bool

    def compute_duration(self, start: float = 0.0) -> float:
        """Return whole half years [s] from `start` that contain the plunges of ten years."""
        offsets = self.times - start
        latest = offsets[offsets <= _MAX_DURATION].max(initial=0) if self.is_at_plunge else 0
        half_year_count = math.ceil((latest + MAX_DELAY) / (YEAR / 2))
        return half_year_count * YEAR / 2 if latest else _DEFAULT_DURATION


class CatalogueFile:
    """A catalogue of `model`'s sources on disk, read a block at a time.

    Attributes:
        mappings: the columns that give each parameter.
        model_settings: the settings of the model that these columns assume. Without a `model`,
            that is the default one, or `Kerr` if only that has such columns.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        model: AbstractModel | None = None,
        *,
        encoding: str | None = None,
    ) -> None:
        self.schema, model_name = ColumnSchema(model or DEFAULT_MODEL), {}
        self.table = Table(path, self.schema.is_known, encoding, _HEADER_HINT)
        if model is None and self.schema.needs_kerr_model(self.table.names):
            self.schema, model_name = ColumnSchema(Kerr()), {"name": Kerr.name}
            self.table = Table(path, self.schema.is_known, encoding, _HEADER_HINT)
        with prefix_errors(path):
            self.mappings = self.schema.select_mappings(self.table.names)
            columns = {name for mapping in self.mappings.values() for name in mapping.columns}
            self._indices = {name: self._find_indices(name) for name in columns}
            self._scales = {
                index: get_unit_scale(name, self.table.units[index], self.schema.units[name])
                for name, indices in self._indices.items()
                for index in indices
            }
        settings = (mapping.model_settings.items() for mapping in self.mappings.values())
        self.model_settings = model_name | dict(itertools.chain(*settings))
        self.uses_redshift = any(mapping is REDSHIFT for mapping in self.mappings.values())

    def _find_indices(self, column: str) -> list[int]:
        """Return the indices of `column`; only exact matches if there are any, as with m and M."""
        headings = self.table.names
        indices = [i for i, text in enumerate(headings) if self.schema.find_column(text) == column]
        return [i for i in indices if split_unit(headings[i])[0] == column] or indices

    def _parse_row(self, row: Row) -> tuple[Row, dict[str, float]]:
        """Return the row, with its numbers in plain notation or with its error, and its values."""
        try:
            if row.error:
                raise InputError(row.error)
            parsed = parse_numbers(
                {i: row.cells[i] for i in sorted(self._scales)}, self.table.names
            )
            values = {}
            for name, indices in self._indices.items():
                values[name], *others = (parsed[i] * self._scales[i] for i in indices)
                if not all(math.isclose(other, values[name]) for other in others):
                    raise InputError(f"{len(indices)} columns are named {name}, and they disagree")
        except InputError as error:
            return row._replace(error=str(error)), dict.fromkeys(self._indices, math.nan)
        cells = [
            repr(parsed[i]) if i in parsed and cell.strip("0123456789.+-eE") else cell
            for i, cell in enumerate(row.cells)
        ]
        return row._replace(cells=cells), values

    def scan_rows(self) -> RowSummary:
        """Read the whole file once, which raises any error that is not confined to one row."""
        is_at_plunge = "t_plunge" in self.mappings
        mapping = self.mappings.get("t_plunge" if is_at_plunge else "t_ref")
        row_count, times = 0, array.array("d")
        for row in self.table.iter_rows():
            row_count += 1
            if mapping is not None:
                time = mapping.compute_parameter(self._parse_row(row)[1])
                times.extend([time] if math.isfinite(time) else [])
        return RowSummary(row_count, np.array(times), is_at_plunge)

    def iter_blocks(
        self, model: AbstractModel, cosmology: Cosmology | None = None, size: int = BLOCK_SIZE
    ) -> Iterator[Block]:
        """Yield the sources in order. `model` sets the plunge of those that are given by it."""
        remaining_rows = self.table.iter_rows()
        while parsed := [self._parse_row(row) for row in itertools.islice(remaining_rows, size)]:
            rows = [row for row, _ in parsed]
            # Every block is padded to one size, so nothing is compiled twice.
            columns = {
                name: np.resize([values[name] for _, values in parsed], size)
                for name in self._indices
            }
            values = {
                name: np.zeros(size) for name in self.schema.optional_names if name != "t_ref"
            }
            with np.errstate(all="ignore"):
                for name, mapping in self.mappings.items():
                    values[name] = mapping.compute_parameter(columns)
                    if mapping is REDSHIFT:
                        distance = (cosmology or default_cosmology()).distance_gpc(values[name])
                        values[name] = np.asarray(distance)
                for names, is_bad, reason in self._iter_checks(model, columns, values):
                    self._set_errors(rows, names, is_bad, reason)
            yield Block(rows, _mask_bad_rows(model.make_source(**values), rows))

    def _iter_checks(
        self,
        model: AbstractModel,
        columns: Mapping[str, np.ndarray],
        values: Mapping[str, np.ndarray],
    ) -> Iterator[tuple[tuple[str, ...], np.ndarray, str]]:
        """Yield the columns that each check concerns, the rows that fail it, and the reason."""
        for name, mapping in self.mappings.items():
            if mapping.is_ambiguous is not None:
                arguments = (columns[column] for column in mapping.columns)
                yield mapping.columns, mapping.is_ambiguous(*arguments), mapping.ambiguity
            column = mapping.columns[0]
            unit, index = self.schema.units[column], self._indices[column][0]
            is_stated = self.table.units[index] or column.lower().endswith(f"_{unit.lower()}")
            if unit in UNIT_CHECKS and not is_stated:
                check, heading = UNIT_CHECKS[unit], self.table.names[index]
                hint = f"state the unit in the heading, as in '{heading} [{check.likely_unit}]'"
                reason = f"that is {check.reason}; {hint}"
                yield (column,), check.is_implausible(columns[column]), reason
            parameter = self.schema.declarations[name]
            tolerance = ANGLE_ROUNDING_TOLERANCE if parameter.unit == "rad" else 0.0
            is_valid = parameter.contains(values[name], tolerance)
            yield mapping.columns, ~is_valid, f"{name} must be {parameter.format_limits()}"
        for low, high in model.source_class.list_ordered_pairs():
            if low in self.mappings and high in self.mappings:
                reason = f"{low} must be smaller than {high}"
                yield self.mappings[low].columns, ~(values[low] < values[high]), reason

    def _set_errors(
        self, rows: list[Row], columns: tuple[str, ...], is_bad: np.ndarray, reason: str
    ) -> None:
        indices = [self._indices[column][0] for column in columns]
        for row_index in np.flatnonzero(is_bad[: len(rows)]):
            row = rows[row_index]
            cells = " and ".join(f"{self.table.names[i]} is {row.cells[i]}" for i in indices)
            rows[row_index] = row._replace(error=row.error or f"{cells}; {reason}")


def _mask_bad_rows(source: AbstractSource, rows: list[Row]) -> AbstractSource:
    is_bad = np.array([bool(row.error) for row in rows])
    return jax.tree.map(
        lambda leaf: np.where(is_bad, np.nan, np.asarray(leaf)[: len(rows)]), source
    )

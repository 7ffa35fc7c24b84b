"""A text table with named columns, read a row at a time."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ..errors import InputError, prefix_errors
from .table_cells import is_number, normalize_name, split_unit
from .table_text import DELIMITERS, Record, TableText, attach_units, split_records
from .table_units import is_unit

_MIN_KNOWN_NAME_COUNT = 4  # a title may contain a column's name by chance, but not this many
_TRAILING_COMMENT = re.compile(r"\s+#")


class Row(NamedTuple):
    line: int  # where it starts in the file, from 1
    cells: list[str]  # one for each of the table's names
    error: str


class _Header(NamedTuple):
    line: int
    names: list[str]
    units: list[str]
    is_comment: bool

    def list_keys(self) -> list[tuple[str, str]]:
        columns = zip(self.names, self.units, strict=True)
        return [(normalize_name(split_unit(name)[0]), unit.lower()) for name, unit in columns]


class Table:
    """A file whose headers are the rows with several cells that `is_known` accepts.

    Lines that start with "#" are comments, but one may be the header, as NumPy writes it. Rows
    below a later header are reordered to match the first.

    Attributes:
        names: the headings.
        units: of each column, from brackets in its heading or from a row of units below it.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        is_known: Callable[[str], bool],
        encoding: str | None,
        hint: str,
    ) -> None:
        self.path, self._is_known = path, is_known
        with prefix_errors(path):
            self._text = TableText(path, encoding)
            self.encoding, sample = self._text.encoding, self._text.sample_lines
            known_counts = {
                delimiter: max(map(self._count_known, split_records(sample, delimiter)), default=0)
                for delimiter in DELIMITERS
            }
            self._delimiter = max(known_counts, key=known_counts.__getitem__)
            self._max_known_count = known_counts[self._delimiter]
            if self._max_known_count < _MIN_KNOWN_NAME_COUNT:
                raise InputError(f"it has no header with enough known columns; {hint}")
            sample_rows = list(self._pair_with_headers(split_records(sample, self._delimiter)))
            if not sample_rows:
                raise InputError("it has no rows below the header")
        self._header = sample_rows[0][0]
        self.names, self.units = self._header.names, self._header.units
        # A row may omit its last cells if they are text. A missing number shifts the others.
        numeric_indices = (
            index
            for header, record in sample_rows
            if header is self._header
            for index, cell in enumerate(record.cells)
            if is_number(cell)
        )
        self._min_cell_count = min(max(numeric_indices, default=0) + 1, len(self.names))

    def iter_rows(self) -> Iterator[Row]:
        """Yield every row but titles, headers, comments, rules and blank ones."""
        width, current_header, order = len(self.names), None, []
        with prefix_errors(self.path):
            records = self._text.iter_records(self._delimiter)
            for header, (line, cells, *_) in self._pair_with_headers(records):
                if header is not current_header:
                    current_header, order = header, self._match_columns(header)
                if any("\n" in cell and cell.count(self._delimiter) >= width - 1 for cell in cells):
                    raise InputError(f"line {line}: an open quote includes the next rows")
                cells = _remove_trailing_comment(cells, width)
                min_count = max(order[: self._min_cell_count]) + 1
                is_complete = min_count <= len(cells) <= width
                error = "" if is_complete else f"{len(cells)} cells, but the header has {width}"
                padded = cells + [""] * width
                yield Row(line, [padded[index] for index in order], error)

    def _count_known(self, record: Record) -> int:
        return sum(not is_number(cell) and self._is_known(cell) for cell in record.cells)

    def _parse_header(self, record: Record) -> _Header | None:
        if 2 * sum(map(is_number, record.cells)) >= len(record.cells):
            return None
        names = attach_units(record.cells) if self._delimiter == " " else record.cells
        # Prose may name a few columns, but a header has mostly known names, or the most of all.
        min_count = min(self._max_known_count, max(_MIN_KNOWN_NAME_COUNT, len(names) / 2))
        if self._count_known(record) < min_count:
            return None
        return _Header(record.line, names, [split_unit(x)[1] for x in names], record.is_comment)

    def _pair_with_headers(self, records: Iterable[Record]) -> Iterator[tuple[_Header, Record]]:
        """Yield each data record with the header that applies to it."""
        # `alternative` is a comment that may be the header instead.
        header, alternative, has_rows = None, None, False
        for record in records:
            if (new := self._parse_header(record)) is not None:
                if header is None or not new.is_comment or (header.is_comment and has_rows):
                    header, alternative, has_rows = new, None, False
                elif (header.is_comment or has_rows) and _have_conflicting_columns(new, header):
                    alternative = new
            elif header is None:
                number_count = sum(map(is_number, record.cells))
                if not record.is_comment and number_count >= max(4, len(record.cells) / 2):
                    raise InputError(f"line {record.line} is a row of numbers above the header")
            elif not has_rows and (units := _parse_units(record, header)):
                header = header._replace(units=units)
            elif not record.is_comment and "".join(record.cells).strip("-=_`:"):
                if alternative is not None:
                    raise InputError(
                        f"line {record.line} may belong to the header on line {header.line} or to "
                        f"the commented-out one on line {alternative.line}; "
                        "delete or uncomment the latter"
                    )
                has_rows = True
                yield header, record

    def _match_columns(self, header: _Header) -> list[int]:
        """Return the index under `header` of each of the table's columns."""
        expected, keys = self._header.list_keys(), header.list_keys()
        if keys == expected:
            return list(range(len(keys)))
        if sorted(keys) != sorted(expected) or len(set(keys)) < len(keys):
            raise InputError(
                f"the header on line {header.line} has other columns or units than the one on "
                f"line {self._header.line}; split the file there"
            )
        return [keys.index(key) for key in expected]


def _have_conflicting_columns(first: _Header, second: _Header) -> bool:
    """Whether the two could each describe the same rows, but differently."""
    return len(first.names) == len(second.names) and first.list_keys() != second.list_keys()


def _parse_units(record: Record, header: _Header) -> list[str]:
    """Return the units of the columns if `record` is a row of units, and otherwise nothing."""
    cells = [cell.strip("()[]-") for cell in record.cells]
    unit_count = sum(map(is_unit, cells))
    if record.is_comment and 2 * unit_count <= sum(map(bool, cells)):
        return []  # prose that mentions a unit
    if unit_count <= sum(map(is_number, cells)):
        return []
    cells += [""] * len(header.units)
    return [unit or cell for unit, cell in zip(header.units, cells, strict=False)]


def _remove_trailing_comment(cells: list[str], width: int) -> list[str]:
    if len(cells) > width and cells[width].startswith("#"):
        return cells[:width]
    if len(cells) >= width and is_number(last := _TRAILING_COMMENT.split(cells[width - 1])[0]):
        return cells if last == cells[width - 1] else [*cells[: width - 1], last]
    return cells

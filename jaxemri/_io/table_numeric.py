"""A table of numbers with optional headings: delimited text, .npy or .npz."""

import array
import os
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .table_cells import is_number, parse_numbers
from .table_text import DELIMITERS, Record, TableText, attach_units, split_records

MAX_FILE_SIZE = 256e6  # bytes; a two-year periodogram at 15 s takes 105 MB as text
_TRAILING_COMMENT = re.compile(r"(^|\s+)#(?!N/A|[A-Z/0]+[!?]).*")
_MAX_PREAMBLE_LINE_COUNT = 3  # the header is one of the last lines above the numbers


class NumericTable(NamedTuple):
    """Columns of numbers.

    Attributes:
        columns: (column, row).
        headings: one for each column; empty strings if they cannot be assigned.
        preamble: the text above the first row.
    """

    columns: np.ndarray
    headings: list[str]
    preamble: list[str]


def read_numeric_table(path: str | os.PathLike[str]) -> NumericTable:
    """Read at least two columns. Errors do not name the file."""
    _require_size(Path(path).stat().st_size)
    if Path(path).suffix.lower() in (".npy", ".npz"):
        return _read_arrays(path)
    text = TableText(path)
    samples = {each: _list_data_rows(text.sample_lines, each) for each in DELIMITERS}
    delimiter = max(samples, key=lambda each: _score_rows(samples[each]))
    # Columns that are empty or text in every row of the sample are ignored.
    indices = sorted({i for row in samples[delimiter] for i, x in enumerate(row) if is_number(x)})
    if len(indices) < 2:
        raise InputError("it has no rows of two or more numbers")
    names = [f"column {index + 1}" for index in range(max(map(len, samples[delimiter])))]
    preamble: list[Record] = []
    numbers = array.array("d")
    for record in text.iter_records(delimiter):
        cells = _list_data_cells(record)
        if not numbers and not _is_data(cells):
            preamble.append(record)
        elif "".join(cells).strip("-=_`"):
            numbers.extend(_parse_row(record.line, cells, names, indices))
    headings = _find_headings(preamble[-_MAX_PREAMBLE_LINE_COUNT:], len(names))
    return NumericTable(
        np.reshape(numbers, (-1, len(indices))).T,
        [headings[index] for index in indices],
        [record.text for record in preamble],
    )


def _require_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_SIZE:
        raise InputError(
            f"it has {byte_count / 1e6:,.0f} MB, above the limit of {MAX_FILE_SIZE / 1e6:.0f} MB; "
            "average it over fewer rows"
        )


def _list_data_cells(record: Record) -> list[str]:
    """Return the cells before any comment."""
    cells = [] if record.is_comment else record.cells
    for index, cell in enumerate(cells):
        if "#" in cell and (content := _TRAILING_COMMENT.sub("", cell)) != cell:
            return cells[:index] + ([content] if content else [])
    return cells


def _is_data(cells: list[str]) -> bool:
    """Whether a row has a real number, unlike a title's year or pandas' column labels 0, 1."""
    if len(cells) < 2:
        return False
    cells = list(filter(None, cells))
    has_real = [is_number(cell) and not cell.isdigit() for cell in cells]
    return 2 * sum(map(is_number, cells)) >= len(cells) and any(has_real)


def _list_data_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(filter(_is_data, map(_list_data_cells, split_records(lines, delimiter))))


def _score_rows(rows: list[list[str]]) -> float:
    """Return a score that is highest for the delimiter that splits off whole numbers."""
    return sum(1 if is_number(cell) else -0.5 for cells in rows for cell in cells if cell)


def _parse_row(line: int, cells: list[str], names: list[str], indices: list[int]) -> list[float]:
    if len(cells) > len(names):
        raise InputError(f"line {line}: {len(cells)} cells, but earlier rows have {len(names)}")
    padded = cells + [""] * len(names)
    try:
        # Spectra have no thousands separators, so a comma is a decimal mark.
        numbers = parse_numbers({i: padded[i].replace(",", ".") for i in indices}, names)
    except InputError as error:
        raise InputError(f"line {line}: {error}") from None
    return list(numbers.values())


def _find_headings(records: list[Record], count: int) -> list[str]:
    """Return the cells of the `records` that have `count` of them, joined by column."""
    rows = []
    for record in (record for record in records if re.search(r"[^\W_]", record.text)):
        splits = [record.cells, *(re.split(mark, record.text) for mark in (",", r"\t|\s{2,}"))]
        splits.append(attach_units(record.text.split()))
        rows += [cells for cells in splits if len(cells) == count][:1]
    is_units = bool(rows) and re.fullmatch(r"[(\[]?\w?Hz[)\]]?", rows[-1][0].strip(), re.IGNORECASE)
    rows = rows[-2:] if is_units else rows[-1:]
    return [" ".join(row[index].strip() for row in rows) for index in range(count)]


def _read_arrays(path: str | os.PathLike[str]) -> NumericTable:
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            named = {name: content[name] for name in content.dtype.names or ()} or {"": content}
        else:
            with content:
                _require_size(sum(member.file_size for member in content.zip.infolist()))
                named = {name: value for name, value in content.items() if value.ndim}
        columns = np.squeeze(np.array(list(named.values())).astype(float, casting="same_kind"))
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(f"it is not a NumPy file of equally long real columns ({error})") from None
    if columns.ndim != 2:
        raise InputError(f"it has the shape {columns.shape}, not two or more columns")
    if len(named) > 1:
        return NumericTable(columns, list(named), [])
    columns = columns.T if len(columns) >= columns.shape[1] else columns
    return NumericTable(columns, [""] * len(columns), [])

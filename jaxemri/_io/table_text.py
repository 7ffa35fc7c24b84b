"""The lines and records of a delimited text file, read with bounded memory."""

import csv
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError

DELIMITERS = ";\t|, "  # in order of preference: a comma may be a decimal mark, and a space padding
MAX_LINE_LENGTH = 100_000  # characters; enough for 4,000 columns of doubles
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_SAMPLE_BYTE_COUNT = 2**20
_SAMPLE_LINE_COUNT = 1000
# Spreadsheets write failed formulas as #N/A, #REF! and the like, which are data and not comments.
_COMMENT_MARK = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])[#\s]*")
_SIGNATURES = {
    "JSON": rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])',
    "HDF5": rb"\x89HDF",
    "a ZIP archive, such as an Excel workbook": rb"PK\x03\x04",
    "gzip-compressed": rb"\x1f\x8b",
    "Parquet": rb"PAR1",
    "FITS": rb"SIMPLE  =",
    "a NumPy array": rb"\x93NUMPY",
}


class Record(NamedTuple):
    line: int  # where it starts in the file, from 1
    cells: list[str]  # stripped, without trailing empty ones
    text: str  # its first line, without a comment mark
    is_comment: bool


class TableText:
    """A text file that holds a table. Its errors do not name the file."""

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_file():
            raise InputError("it is not a regular file")
        with self.path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTE_COUNT)
        for name, signature in _SIGNATURES.items():
            if re.match(signature, sample):
                raise InputError(f"it is {name}, not delimited text; convert it to CSV")
        self.encoding = encoding or _detect_encoding(sample)
        self.sample_lines = list(itertools.islice(self._iter_lines(), _SAMPLE_LINE_COUNT))
        if not any(map(str.strip, self.sample_lines)):
            raise InputError("it is empty")

    def iter_records(self, delimiter: str) -> Iterator[Record]:
        """Yield each record that is not blank."""
        return split_records(self._iter_lines(), delimiter)

    def _iter_lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                lines = iter(lambda: file.readline(MAX_LINE_LENGTH), "")
                for number, line in enumerate(lines, 1):
                    if len(line) == MAX_LINE_LENGTH:
                        raise InputError(
                            f"line {number} has {MAX_LINE_LENGTH:,} characters or more; "
                            "a table needs a line break after each row"
                        )
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except UnicodeError:
            raise InputError(f"it is not {self.encoding}; name its encoding") from None
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}") from None


def _detect_encoding(sample: bytes) -> str:
    import chardet

    result = chardet.detect(sample, max_bytes=_SAMPLE_BYTE_COUNT, include_encodings=_ENCODINGS)
    if result["encoding"] is None:
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV")
    return result["encoding"]


def split_records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Yield each record that is not blank. A quoted cell may span lines, except in a comment."""
    if delimiter == " ":
        lines = (line.replace("\t", " ") for line in lines)
    remaining_lines, line_number = iter(lines), 1
    for line in remaining_lines:
        comment_mark = _COMMENT_MARK.match(line)
        text = line[comment_mark.end() :] if comment_mark else line
        record_lines = itertools.chain([text], () if comment_mark else remaining_lines)
        reader = csv.reader(record_lines, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error as error:
            raise InputError(f"line {line_number}: {error}; is a quote left open?") from None
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Record(line_number, cells, text.strip(), comment_mark is not None)
        line_number += reader.line_num


def attach_units(cells: list[str]) -> list[str]:
    """Rejoin headings such as "f [Hz]" that a space delimiter has split."""
    headings: list[str] = []
    for cell in cells:
        if headings and cell.startswith(("[", "(")) and not headings[-1].endswith(("]", ")")):
            headings[-1] += f" {cell}"
        else:
            headings.append(cell)
    return headings

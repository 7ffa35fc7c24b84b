"""Numbers and names from the cells of a table, and cells that are safe in a spreadsheet."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from ..errors import InputError

_TRANSLATIONS = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019dD", "--   'ee")
_TRANSLATIONS |= {ord(plain) + 0xFEE0: ord(plain) for plain in "0123456789.+-eE"}  # full width
_GROUP_MARKS = {".": ", '", ",": ". '"}  # by decimal mark
_GRAMMARS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([{groups}])\d{{3}}(\2\d{{3}})*)"
        rf"(\{mark}\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, groups in _GROUP_MARKS.items()
}
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_HEADING_WITH_UNIT = re.compile(r"([^(\[]*)[(\[](.*)[)\]]\s*", re.DOTALL)


def parse_number_candidates(cell: str) -> dict[str, float]:
    """Return the number in `cell` under each decimal mark that makes it one."""
    text = cell.strip().translate(_TRANSLATIONS)
    return {
        mark: float(re.sub(f"[{_GROUP_MARKS[mark]}]", "", text).replace(",", "."))
        for mark, grammar in _GRAMMARS.items()
        if grammar.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    return bool(_PLAIN_NUMBER.fullmatch(cell) or parse_number_candidates(cell))


def parse_numbers(cells: Mapping[int, str], names: Sequence[str]) -> dict[int, float]:
    """Return the numbers in one row's `cells`, by column index.

    An ambiguous cell, such as 1,234, takes the decimal mark of the row's other cells.
    """
    if all(map(_PLAIN_NUMBER.fullmatch, cells.values())):  # ten times faster
        return {column: float(cell) for column, cell in cells.items()}
    candidates = {column: parse_number_candidates(cell) for column, cell in cells.items()}
    marks = {mark for by_mark in candidates.values() if len(by_mark) == 1 for mark in by_mark}
    if not any("," in cell for cell in cells.values()):
        marks = {"."}
    numbers = {}
    for column, by_mark in candidates.items():
        name, cell = names[column], cells[column].strip()
        if not by_mark:
            raise InputError(f"{name} is {cell!r}, not a number" if cell else f"{name} is empty")
        values = set(by_mark.values())
        if len(values) > 1:
            values = {by_mark[mark] for mark in marks}
        if len(values) != 1:
            either = " or ".join(f"{value:g}" for value in by_mark.values())
            raise InputError(f"{name} is {cell!r}, either {either}; use one decimal mark in a row")
        numbers[column] = values.pop()
    return numbers


def escape_formula(cell: str) -> str:
    """Return `cell`, after an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = cell.lstrip().startswith(_FORMULA_PREFIXES) and not is_number(cell)
    return f"'{cell}" if is_formula else cell


def split_unit(heading: str) -> tuple[str, str]:
    """Return the name and the unit of a heading such as "lam [deg]"."""
    match = _HEADING_WITH_UNIT.fullmatch(heading)
    return (match[1].rstrip(), match[2]) if match else (heading, "")


def normalize_name(name: str) -> str:
    """Return `name` without its case, spaces and punctuation."""
    return re.sub(r"[\s_#'-]", "", unicodedata.normalize("NFKC", name).casefold())

"""Selects the frequency and noise columns of a file, and parses what its header states."""

import os
import re
import unicodedata

import numpy as np

from .._io.table_numeric import read_numeric_table
from ..errors import InputError
from .noise_kinds import Form, StatedConvention

_FREQUENCY_HEADING = re.compile(r"(f|fr|freq\w*|nu)(?![a-z])", re.IGNORECASE)
_FREQUENCY_UNIT = re.compile(r"(?<![a-z])([mkuμ]?) ?hz(?![a-z])")
_FREQUENCY_SCALES = {"": 1.0, "m": 1e-3, "k": 1e3, "u": 1e-6, "μ": 1e-6}
_UNSUPPORTED_UNIT = re.compile(
    r"omega|ω|(?<![a-z])(rad|cycles?|displacement|two[- ]sided)(?![a-z])|/\s*mhz"
    r"|[\[(]\s*([pn]?m|hz)\s*(\^?2\s*)?/"
)
_CHANNEL = re.compile(r"(?<![a-z])(?:s|psd|asd)?([aetxyz])(?:\1)?([12]?)(?![a-z0-9])")
_GENERATIONS = {
    1: r"tdi[\s_-]*(gen\w*[\s_-]*)?1|(first|1st)[\s_-]*gen|gen(eration)?[\s_=:-]*1",
    2: r"tdi[\s_-]*(gen\w*[\s_-]*)?2|(second|2nd)[\s_-]*gen|gen(eration)?[\s_=:-]*2",
}
_FORMS = {
    Form.CHARACTERISTIC_STRAIN: r"characteristic|(?<![a-z])h_?[cn](?![a-z])",
    Form.ASD: r"asd|amplitude|(sqrt|rt|√)\W*hz|hz\W*-\s*(1\W2|0\.5)",
}
# A and E, or X, Y and Z, differ by a few per cent with unequal arms, and T by orders of magnitude.
_MAX_CHANNEL_LOG_RATIO = 0.2


def read_noise_file(
    path: str | os.PathLike[str],
) -> tuple[np.ndarray, np.ndarray, StatedConvention]:
    """Return the frequencies (in Hz, if their unit is stated), the noise, and its description."""
    columns, headings, preamble = read_numeric_table(path)
    headings = [_normalize_text(heading) for heading in headings]
    preamble = [_normalize_text(line) for line in preamble]
    indices = [index for index, column in enumerate(columns) if not _is_row_index(column)]
    if len(indices) < 2:
        raise InputError("it needs a column of frequencies and one of noise, besides row numbers")
    named = (index for index in indices if _FREQUENCY_HEADING.match(headings[index]))
    f_index = next(named, indices[0])
    indices.remove(f_index)
    selected = _select_noise_columns(columns, headings, indices)
    f_heading, heading = headings[f_index], headings[selected[0]]
    if not any(headings) and preamble and re.match(r"f(req\w*)?\b", preamble[-1]):
        # A header whose cells cannot be told apart, such as "frequency in mHz and strain ASD".
        f_heading = heading = preamble[-1]
    if unsupported := _UNSUPPORTED_UNIT.search(f"{f_heading} {heading}"):
        raise InputError(
            f"its header has {unsupported[0]!r}; give the frequency in Hz, and one-sided noise as "
            "fractional frequency or strain"
        )
    unit = _FREQUENCY_UNIT.search(f_heading)
    f = columns[f_index] * (_FREQUENCY_SCALES[unit[1]] if unit else 1.0)
    stated = _parse_convention(heading, " ".join(preamble))
    return f, columns[selected].mean(0), stated._replace(is_in_hertz=unit is not None)


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")


def _is_row_index(column: np.ndarray) -> bool:
    is_consecutive = np.array_equal(np.sort(column), column.min() + np.arange(len(column)))
    return len(column) > 1 and column.min() in (0, 1) and is_consecutive


def _get_channel(heading: str) -> tuple[str, str]:
    """Return the letter of the TDI channel that `heading` names, and the digit after it."""
    match = _CHANNEL.search(re.sub(r"[\[(].*?[\])]", "", heading))
    return (match[1], match[2]) if match else ("", "")


def _select_noise_columns(
    columns: np.ndarray, headings: list[str], indices: list[int]
) -> list[int]:
    """Return the `indices` of the columns to average: the total, A and E, or X, Y and Z."""
    groups = [
        [index for index in indices if "total" in headings[index]],
        *([i for i in indices if _get_channel(headings[i])[0] in set(x)] for x in ("ae", "xyz")),
        indices[:2] if len(indices) == 3 and not any(headings) else indices,  # A, E and T
    ]
    selected = next(filter(None, groups))
    with np.errstate(all="ignore"):
        log_ratios = np.nan_to_num(np.log(columns[selected] / columns[selected[0]]))
    if np.abs(log_ratios).mean(1).max() > _MAX_CHANNEL_LOG_RATIO:
        names = ", ".join(repr(headings[i]) if headings[i] else str(i + 1) for i in selected)
        raise InputError(
            f"the columns {names} differ, and any may be the noise; keep one, or head it 'total'"
        )
    return selected


def _parse_convention(heading: str, preamble: str) -> StatedConvention:
    channel, digit = _get_channel(heading)
    if channel == "t":
        raise InputError("it has the noise of the null channel T; give that of A or E")
    generations = [int(digit)] if digit else []
    for text in (heading, preamble):
        generations = generations or [
            g for g, regex in _GENERATIONS.items() if re.search(regex, text)
        ]
    kinds: tuple[str, ...] = ()
    if re.search("sensitivity|strain", heading):
        kinds = ("sensitivity", "two-channel-sensitivity", "michelson")
    elif len(generations) == 1 and (channel or "gen" in heading or "tdi" in heading):
        kinds = (f"tdi{generations[0]}",)
    elif channel or "tdi" in heading:
        kinds = ("tdi1", "tdi2")
    form = next((form for form, regex in _FORMS.items() if re.search(regex, heading)), None)
    return StatedConvention(kinds, form, {"": None, "a": "A", "e": "A"}.get(channel, "X"))

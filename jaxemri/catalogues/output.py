"""Writes a forecast: the catalogue's own columns, then the results for each row."""

import collections
import csv
import functools
import math
import os
from collections.abc import Callable, Sequence

import numpy as np

from .._io.checkpoints import Checkpoints
from .._io.files import write_atomically
from .._io.table import Row
from .._io.table_cells import escape_formula
from .._jax.devices import get_full_batch_size
from ..cosmology import Cosmology
from ..errors import InputError
from ..forecast.observation import ObservationConfig
from ..forecast.snr import compute_observed_snr
from ..waveform.status import Status
from .file import BLOCK_SIZE, CatalogueFile
from .forecast import forecast_block, list_result_columns

FORMAT_VERSION = 1
BAD_ROW = "bad_row"
_UNOBSERVED = ("unobserved", "the detector is off for as long as the signal lasts")
_SINGULAR = ("singular", "the data leave some parameters free; their errors are infinite")
_NOT_FINITE = ("outside_model", "the model's signal or the detector's response is not finite")
_STATUS_COLUMNS = ("status", "message", "format_version")


def write_forecast(
    catalogue: CatalogueFile,
    path: str | os.PathLike[str],
    campaign: ObservationConfig,
    *,
    with_errors: bool,
    cosmology: Cosmology | None,
    checkpoints: Checkpoints,
    on_progress: Callable[[int], None],
    on_row_error: Callable[[str], None],
) -> collections.Counter[str]:
    """Write one row for each of the catalogue's, and count them by status.

    `on_progress` receives the number of newly completed rows, and `on_row_error` each bad row's
    error.
    """
    iter_blocks = functools.partial(catalogue.iter_blocks, campaign.model, cosmology)
    preferred_size = max(BLOCK_SIZE, get_full_batch_size(compute_observed_snr.chunk))
    if all(row.error for block in iter_blocks(preferred_size) for row in block.rows):
        first_error = _format_row_error(next(iter_blocks(preferred_size)).rows[0])
        raise InputError(f"{catalogue.table.path} has no row that can be used; {first_error}")
    # A block fills every device. Its size is stored, so that a run can resume on other devices.
    size = checkpoints.step("block", lambda: preferred_size)
    result_names = (*list_result_columns(campaign.model, with_errors), *_STATUS_COLUMNS)
    input_names = _rename_duplicates(catalogue.table.names, result_names)
    counts = collections.Counter[str]()
    with (
        write_atomically(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*map(escape_formula, input_names), *result_names])
        for index, (rows, source) in enumerate(iter_blocks(size)):
            for error in (_format_row_error(row) for row in rows if row.error):
                on_row_error(error)
            steps = checkpoints.create_namespace(f"block-{index}")
            results, codes = forecast_block(source, campaign, with_errors, steps, on_progress)
            status = Status(codes)  # pyright: ignore[reportArgumentType]
            for row, values, *texts in zip(rows, results, status.name, status.message, strict=True):
                name, message = _get_row_status(row, values, *texts)
                counts[name] += 1
                numbers = ("" if math.isnan(value) else f"{value:.8g}" for value in values)
                cells = map(escape_formula, row.cells)
                writer.writerow([*cells, *numbers, name, message, FORMAT_VERSION])
    return counts


def _format_row_error(row: Row) -> str:
    return f"line {row.line}: {row.error}"


def _get_row_status(row: Row, values: np.ndarray, name: str, message: str) -> tuple[str, str]:
    if row.error:
        return BAD_ROW, _format_row_error(row)
    if name != "ok":
        return name, message
    snr = values[0]
    if not np.isfinite(snr):
        return _NOT_FINITE
    if snr == 0:
        return _UNOBSERVED
    return _SINGULAR if np.isinf(values).any() else (name, "")


def _rename_duplicates(headings: Sequence[str], result_names: Sequence[str]) -> list[str]:
    """Return `headings`, with "input_" before any that a result or an earlier heading has."""
    reserved, renamed = {name.casefold() for name in result_names}, []
    for heading in headings:
        while heading and (heading.casefold() in reserved or heading in renamed):
            heading = f"input_{heading}"
        renamed.append(heading)
    return renamed

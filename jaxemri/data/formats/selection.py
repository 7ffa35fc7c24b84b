"""Loads a time window of a file's series, decimated in blocks so that memory stays bounded."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import scipy.fft
import scipy.ndimage

from ...errors import InputError, convert_real_numbers, require_positive
from ..limits import require_readable

# The anti-aliasing filter is a Kaiser-window FIR filter (Oppenheim and Schafer, Discrete-Time
# Signal Processing, section 7.5.3) whose stopband begins at the new Nyquist frequency.
_PASSBAND_FRACTION = 0.8  # of that frequency
# In dB. Second-generation TDI noise is 115 dB louder at 1 Hz than at 0.1 mHz.
_ATTENUATION = 200.0
_MAX_BLOCK_SIZE = 2**14  # output samples; larger FFTs no longer fit in the CPU's cache
_MAX_FACTOR = 1000  # keeps a block within 400 MB
_COPY_BLOCK_SIZE = 2**20  # samples


@dataclasses.dataclass(frozen=True)
class LazySeries:
    """Series in a file. `read_range(start, stop)` returns (channel, sample), with NaN in gaps."""

    shape: tuple[int, int]
    read_range: Callable[[int, int], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Selection:
    """The times from `start` up to `stop` [s], at the cadence `dt` [s]. None keeps the file's."""

    start: float | None = None
    stop: float | None = None
    dt: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("start", self.start), ("stop", self.stop)):
            if value is not None and (convert_real_numbers(name, value).ndim or np.isnan(value)):
                raise InputError(f"{name} must be one time in seconds, not {value}")
        if self.dt is not None:
            require_positive("dt", self.dt)


def load_selection(
    series: np.ndarray | LazySeries, dt: float, t0: float, selection: Selection
) -> tuple[np.ndarray, float, float]:
    """Return the selected values, with their `dt` and `t0`.

    Decimation drops the samples whose filter would extend past an end of the file, and sets those
    to NaN whose filter would extend into a gap.
    """
    require_positive("the file's dt", dt)
    if not isinstance(series, LazySeries):
        if selection == Selection():
            return series, dt, t0
        array = series
        series = LazySeries((len(array), array.shape[1]), lambda start, stop: array[:, start:stop])
    channel_count, sample_count = series.shape
    factor = _compute_factor(dt, selection.dt or dt)
    margin = _compute_filter_margin() if factor > 1 else 0

    # Output sample k is the file's sample k * factor, whichever window is selected.
    start = -np.inf if selection.start is None else selection.start
    stop = np.inf if selection.stop is None else selection.stop
    positions = (np.array([start, stop]) - t0) / (factor * dt) - 1e-6
    positions = np.clip(np.ceil(positions), margin, sample_count // factor - margin)
    start_index, stop_index = positions.astype(int).tolist()
    if start_index >= stop_index:
        raise InputError(
            f"start = {start:.9g} s and stop = {stop:.9g} s select none of its samples at dt = "
            f"{factor * dt:g} s; they span t = {t0:.9g} to {t0 + sample_count * dt:.9g} s"
        )
    require_readable(stop_index - start_index)

    values = np.empty((channel_count, stop_index - start_index))
    block_size, response = _COPY_BLOCK_SIZE, np.ones(1)
    if factor > 1:
        block_size = min(_MAX_BLOCK_SIZE, values.shape[1] + 2 * margin)
        response = _compute_filter_response(factor, block_size)
    for offset in range(0, values.shape[1], block_size - 2 * margin):
        output = values[:, offset : offset + block_size - 2 * margin]
        block_start = start_index + offset - margin
        block_stop = block_start + output.shape[1] + 2 * margin
        block = series.read_range(block_start * factor, block_stop * factor)
        output[:] = _decimate_block(block, factor, block_size, response) if factor > 1 else block
    return values, factor * dt, t0 + start_index * factor * dt


def _compute_factor(file_dt: float, dt: float) -> int:
    factor = round(dt / file_dt)
    if not (1 <= factor <= _MAX_FACTOR and math.isclose(factor * file_dt, dt, rel_tol=1e-6)):
        raise InputError(
            f"dt must be its cadence, {file_dt:g} s, times 1, 2, ... or {_MAX_FACTOR}, not {dt:g}"
        )
    return factor


def _compute_filter_margin() -> int:
    """Return half of the filter's length, in output samples, by Kaiser's formula."""
    return math.ceil((_ATTENUATION - 7.95) / (2.285 * np.pi * (1 - _PASSBAND_FRACTION)) / 2)


def _compute_filter_response(factor: int, block_size: int) -> np.ndarray:
    """Return the filter's gain at the frequencies of a decimated block's DFT. Its phase is zero."""
    half_length = _compute_filter_margin() * factor
    lags = np.arange(-half_length, half_length + 1)
    taps = np.sinc(lags * (1 + _PASSBAND_FRACTION) / 2 / factor)
    taps *= np.kaiser(len(lags), 0.1102 * (_ATTENUATION - 8.7))
    centred = np.zeros(block_size * factor)
    centred[lags] = taps / taps.sum()
    return np.fft.rfft(centred).real[: block_size // 2 + 1]


def _decimate_block(
    block: np.ndarray, factor: int, block_size: int, response: np.ndarray
) -> np.ndarray:
    """Filter and decimate by overlap-save, and return the samples between the margins."""
    margin, is_valid = _compute_filter_margin(), np.isfinite(block).all(0)
    has_gap = not is_valid.all()
    spectrum = scipy.fft.rfft(
        np.where(is_valid, block, 0) if has_gap else block, block_size * factor
    )
    spectrum = np.asarray(spectrum)[:, : len(response)] * (response / factor)
    decimated = np.asarray(scipy.fft.irfft(spectrum, block_size))[:, : block.shape[1] // factor]
    # Zeros may be a filled gap, which conditioning recognises only if they stay exact.
    decimated[:, ~block[:, ::factor].any(0)] = 0
    if has_gap:
        is_gap = ~is_valid.reshape(-1, factor).all(1)
        decimated[:, scipy.ndimage.maximum_filter1d(is_gap, 2 * margin + 1)] = np.nan
    return decimated[:, margin:-margin]

"""A test for Galactic binaries that costs two FFTs and compiles nothing.

A binary is a narrow line that is present in both halves of the data. The harmonics of an EMRI
that does not chirp are such lines too, but they are evenly spaced.
"""

import math

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.special

from .spectrum import MAX_FREQUENCY, MIN_FREQUENCY

# Fewer and fainter lines do not disturb a search, and may be the harmonics of one EMRI.
MIN_LINE_COUNT, MIN_SINGLE_LINE_SNR = 10, 100.0
_CELL_WIDTH = 2.5e-7  # Hz; the Doppler shift at 2.5 mHz
_BLOCK_CELLS, _NOISE_QUANTILE = 128, 0.3
_MIN_NOISE_RATIO = 0.1  # to the PSD by which the data were whitened
# Noise exceeds 5 times its lower quantile in both halves once in 1e7 cells; it is an SNR near 11.
_LINE_THRESHOLD = 5.0
_MIN_POWER_BALANCE = 0.05  # the antenna pattern changes a line's power by less between the halves
# Above this level the units are wrong, and single precision would overflow.
_MAX_WHITENED_STD, _STD_STRIDE = 1e5, 16
_MAX_COMB_LINES = 200
_MIN_COMB_FRACTION, _COMB_FALSE_ALARM_PROBABILITY = 0.25, 0.01


def has_binaries(whitened: np.ndarray, weight: np.ndarray, dt: float, sideband: float) -> bool:
    """Return whether A and E contain lines that the F-statistic should examine.

    `whitened` has unit variance and has been multiplied by `weight`. `sideband` is the detector's.
    """
    if np.std(whitened[0, ::_STD_STRIDE]) > _MAX_WHITENED_STD:
        return False
    cells, snrs, cell_count = _find_lines(whitened, weight, dt, sideband)
    if len(cells) < MIN_LINE_COUNT and snrs.max(initial=0) < MIN_SINGLE_LINE_SNR / 2:
        return False
    return not _is_comb(np.sort(cells[np.argsort(-snrs)[:_MAX_COMB_LINES]]), cell_count)


def _find_lines(
    whitened: np.ndarray, weight: np.ndarray, dt: float, sideband: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return (the cell of each persistent line, its approximate SNR, the number of cells)."""
    exposure = np.cumsum(weight, dtype=float)
    start, middle, stop = np.searchsorted(exposure, exposure[-1] * np.array([1e-4, 0.5, 1 - 1e-4]))
    size = scipy.fft.next_fast_len(max(middle - start, stop - middle)) or 0
    cell_bins = max(2, round(_CELL_WIDTH * size * dt))
    block_count = int(min(0.45 * size, MAX_FREQUENCY * size * dt)) // (cell_bins * _BLOCK_CELLS)
    cell_count = block_count * _BLOCK_CELLS
    if block_count < 3:
        return np.zeros(0, int), np.zeros(0), cell_count

    powers, levels = np.empty((2, 2, cell_count), np.float32)
    for index, half in enumerate((slice(start, middle), slice(middle, stop))):
        window = np.hanning(half.stop - half.start).astype(np.float32)
        analytic = np.empty(len(window), np.complex64)
        analytic.real, analytic.imag = whitened[:, half] * window
        power = np.abs(np.asarray(scipy.fft.fft(analytic, size))) ** 2
        # The two streams are the positive and negative frequencies of A + iE.
        power = np.roll(power, -round(sideband * size * dt))
        power = (power[1:] + power[:0:-1])[: cell_count * cell_bins]
        power /= 4 * np.sum(np.square(window * weight[half]))
        cell_powers = power.reshape(cell_count, cell_bins).mean(1)
        powers[index] = scipy.ndimage.uniform_filter1d(cell_powers, 3)
        level = np.quantile(powers[index].reshape(block_count, -1), _NOISE_QUANTILE, axis=1)
        # The maximum over neighbours keeps the edge of a broad band from passing for a line.
        level = scipy.ndimage.maximum_filter1d(np.maximum(level, _MIN_NOISE_RATIO), 3)
        levels[index] = np.repeat(level, _BLOCK_CELLS)

    persistent = (powers / levels).min(0)
    is_line = persistent == scipy.ndimage.maximum_filter1d(persistent, 5)
    is_line &= persistent > _LINE_THRESHOLD
    is_line &= powers.min(0) > _MIN_POWER_BALANCE * scipy.ndimage.maximum_filter1d(powers.max(0), 9)
    is_line[: math.ceil(MIN_FREQUENCY * size * dt / cell_bins)] = False
    cells = np.flatnonzero(is_line)
    # Each half has 3 cells of bins, each with four degrees of freedom.
    return cells, np.sqrt(2 * 3 * cell_bins * 4 * persistent[cells]), cell_count


def _is_comb(cells: np.ndarray, cell_count: int) -> bool:
    """Return whether many of the sorted `cells` have a partner at one common spacing."""
    if len(cells) < 3:
        return False
    spacings = np.subtract.outer(cells, cells)[np.tril_indices(len(cells), -1)]
    counts = np.convolve(np.bincount(spacings, minlength=cell_count), np.ones(3), "same")
    spacing = int(counts.argmax())
    # The expected count, from the density of the other spacings within a factor of 2.
    neighbours = counts[spacing // 2 : 2 * spacing + 8]
    expected = (neighbours.sum() - 3 * counts[spacing] + 3) / len(neighbours)
    # One pair defines the spacing, and each pair is a trial for the others.
    probability = len(spacings) * scipy.special.gammainc(max(counts[spacing] - 1, 1), expected)
    is_common = counts[spacing] >= max(_MIN_COMB_FRACTION * len(cells), 2)
    return bool(is_common and probability < _COMB_FALSE_ALARM_PROBABILITY)

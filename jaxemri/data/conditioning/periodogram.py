"""Measures the noise in data, as a multiple of a detector's, without the signals' tracks."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.special

from ...detectors.estimated import LOG_FREQUENCIES, compute_grid_position
from ..mask import Taper, find_runs
from ..whitening import MIN_ANALYSIS_FREQUENCY
from .flattening import MEDIAN_POWER, NULL_FILL, BlockWhiteningFilter

_SEGMENT_DURATION = 3e5  # s; resolves a multiplet's tracks, which chirp little in it
_NULL_CORE_GAIN = 3e-4
_MAX_SIGNAL_NULL_FILL = 0.02  # the most that counts, where a track passes through
_MAX_BINS_PER_NODE = 256  # more would add cost but no accuracy that matters
# A pixel is the mean of two exponentials. Those above `_CLIP_RATIO` times the level, and their
# neighbours in frequency, count as tracks. The rest of pure noise has the mean `_CLIPPED_MEAN`.
_CLIP_RATIO, _CLIPPED_MEAN = 4.0, 0.9826
_STEADY_TRACK_THRESHOLD = 4.0  # standard deviations above the lowest quartile
_MAX_SEGMENT_COUNT = 64  # for judging the spread of the pixels
_POOL_SIZE = 150  # pixels, from which that is judged
_MAX_DECILE_RATIO = 6.0  # of the sixth decile over the first, which for noise is 3.8
_MAX_LEVEL_RATIO = 2.5  # times that sixth decile, which for noise is its mean
_MIN_NOISE_RUN_LENGTH = 5  # nodes
_MIN_SIGNAL_LOG_RATIO = np.log(1.2)
_TRACK_HALF_WIDTH = 2  # bins
_PASSBAND_FRACTION = 0.7  # of the Nyquist frequency; above it an anti-aliasing filter may act


@dataclasses.dataclass(frozen=True)
class Periodogram:
    """The data's noise over the detector's.

    Attributes:
        log_ratio, count: at `LOG_FREQUENCIES`, with the number of independent values in each.
        gaussian: whether the pixels about each node are spread as those of noise alone are.
        contrast: a typical segment's mean power over its lowest decile. It is huge without noise.
        null_fill: the noise at the nulls of the TDI filter, as a fraction of that between them.
        band: the frequencies [Hz] that neither the gaps nor an anti-aliasing filter has changed.
    """

    log_ratio: np.ndarray
    count: np.ndarray
    gaussian: np.ndarray
    contrast: float
    null_fill: float
    band: tuple[float, float]

    @classmethod
    def from_whitened(
        cls,
        whitened: np.ndarray,
        flattening: BlockWhiteningFilter,
        taper: Taper,
        excluded_samples: list[int],
    ) -> "Periodogram":
        """Measure tapered and whitened A and E, in segments without the `excluded_samples`."""
        weight, dt = taper.weight, flattening.dt
        size = int(min(_SEGMENT_DURATION / dt, taper.observed_fraction * len(weight) / 4))
        size = scipy.fft.prev_fast_len(max(size, 64), real=True) or 0
        f = np.fft.rfftfreq(size, dt)
        gain, fill = (
            flattening.gain[flattening.get_bin_indices(f)],
            flattening.fill[flattening.get_bin_indices(f)],
        )
        nodes = np.rint(compute_grid_position(np.log(np.maximum(f, 1e-9)))).astype(int)
        useful = (f > max(MIN_ANALYSIS_FREQUENCY, 2.5 * f[1])) & (f < min(1, f[-2])) & (gain > fill)
        bins = _select_central_bins(np.flatnonzero(useful), nodes)
        core = (gain < _NULL_CORE_GAIN) & (fill > NULL_FILL / 2) & (f < 0.95 * f[-1])

        power, exposure, starts = compute_spectrogram(
            whitened, weight, size, np.r_[bins, np.flatnonzero(core)]
        )
        clean = (np.abs(starts[:, None] + size / 2 - excluded_samples) > size / 2).all(1)
        power, exposure = (power[clean], exposure[clean]) if clean.any() else (power, exposure)
        pixels, in_nulls = np.split(power, [len(bins)], axis=1)
        # An edge within a segment spreads loud tracks, so complete segments are preferred.
        is_complete = exposure >= min(0.98, np.quantile(exposure, 0.4))
        pixels = pixels[is_complete] * (1 + fill / np.maximum(gain, 1e-300))[bins]
        level, count = _measure_levels(pixels, nodes[bins])
        count *= exposure[is_complete].mean()
        log_ratio = np.log(np.maximum(level, 1e-300)) + _compute_log_bias(count)
        gaussian = _find_gaussian_nodes(pixels, nodes[bins], level)
        count[_find_signal_dominated_nodes(log_ratio, gaussian)] = 0
        subset = pixels[:: math.ceil(len(pixels) / _MAX_SEGMENT_COUNT)]
        contrast = np.median(subset.mean(1) / np.maximum(np.quantile(subset, 0.1, 1), 1e-300))

        between = np.median(level[nodes[bins[gain[bins] >= gain[bins].max() / 2]]])
        # A low-pass filter leaves nothing between the nulls to compare them with.
        between = max(between, np.quantile(level[count > 0], 0.85) / 10, 1e-300)
        null_fill = _measure_null_fill(
            in_nulls * (gain + fill)[core] / between, gain[core], find_runs(core)
        )
        band = (
            2 * len(taper.segments) / (taper.observed_fraction * len(weight) * dt),
            _PASSBAND_FRACTION / 2 / dt,
        )
        return cls(log_ratio, count, gaussian, float(contrast), null_fill, band)


def _measure_null_fill(pixels: np.ndarray, gain: np.ndarray, nulls: np.ndarray) -> float:
    """The most noise that any null holds beyond its design's, from the pixels of their cores."""
    fills, edges = [0.0], np.cumsum(nulls[:, 1] - nulls[:, 0])
    for part, designed in zip(np.split(pixels, edges, 1)[:-1], np.split(gain, edges), strict=False):
        # The design's is counted twice over, so that chance alone fills no null.
        fill = float(np.median(np.median(part, 0) / MEDIAN_POWER - 2 * designed))
        fills.append(fill if _is_distributed_as_noise(part) else min(fill, _MAX_SIGNAL_NULL_FILL))
    return max(fills)


def _select_central_bins(bins: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """At most `_MAX_BINS_PER_NODE` of each node's bins, from its middle."""
    first, stop = (np.searchsorted(nodes[bins], nodes[bins], side) for side in ("left", "right"))
    return bins[np.abs(np.arange(len(bins)) - (first + stop - 1) / 2) < _MAX_BINS_PER_NODE / 2]


def compute_spectrogram(
    series: np.ndarray, weight: np.ndarray, size: int, bins: np.ndarray | slice = np.s_[:]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The power (segment, bin) in overlapping Hann windows, each one's exposure, and its start."""
    window = np.hanning(size + 1)[:-1]
    count = math.ceil(2 * len(weight) / size) - 1 if len(weight) >= size else 0
    starts = np.linspace(0, len(weight) - size, count).astype(int)
    energy = np.array([np.linalg.norm(window * weight[i : i + size]) ** 2 for i in starts])
    kept = energy > 0.2 * energy.max(initial=0)
    power = np.empty((kept.sum(), len(np.arange(size // 2 + 1)[bins])))
    for row, start, scale in zip(power, starts[kept], energy[kept], strict=True):
        spectrum: Any = scipy.fft.rfft(series[:, start : start + size] * window)
        spectrum = spectrum[:, bins]
        row[:] = (spectrum.real**2 + spectrum.imag**2).sum(0) / (2 * scale)
    return power, energy[kept] / (window @ window), starts[kept]


def _measure_levels(pixels: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node the mean of its pixels that lie off every track, and how many do."""
    level, count = np.zeros((2, len(LOG_FREQUENCIES)))
    present, first = np.unique(nodes, return_index=True)
    for node, part in zip(present, np.split(pixels, first[1:], axis=1), strict=True):
        # A few pixels cannot tell a track from chance.
        mean, kept = part.mean(), np.ones(part.shape, bool)
        if part.size >= 30:
            mean = np.median(part) / MEDIAN_POWER
            # A steady track may be too faint for any one pixel, and show in the mean over time.
            steady, spread = part.mean(0), (2 * len(part)) ** -0.5
            steady = steady > np.quantile(steady, 0.25) * (1 + spread) ** _STEADY_TRACK_THRESHOLD
            for _ in range(5):
                loud = (part > _CLIP_RATIO * mean) | steady
                clear = ~loud
                for shift in range(1, _TRACK_HALF_WIDTH + 1):
                    clear[:, shift:] &= ~loud[:, :-shift]
                    clear[:, :-shift] &= ~loud[:, shift:]
                if clear.any():
                    mean, kept = part[clear].mean() / _CLIPPED_MEAN, clear
        # There are two channels, and the window makes half of the pixels independent.
        level[node], count[node] = mean, kept.sum()
    return level, count


def _find_gaussian_nodes(pixels: np.ndarray, nodes: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Whether the pixels about each node, and its `level`, are those of noise alone."""
    pixels = pixels[:: math.ceil(len(pixels) / _MAX_SEGMENT_COUNT)]
    gaussian, min_half_width = (
        np.zeros(len(LOG_FREQUENCIES), bool),
        math.ceil(_POOL_SIZE / len(pixels) / 2),
    )
    present, first, width = np.unique(nodes, return_index=True, return_counts=True)
    for node, middle, half in zip(
        present, first + width // 2, np.maximum(width, min_half_width), strict=True
    ):
        pool = pixels[:, max(middle - half, 0) : middle + half + 1]
        gaussian[node] = _is_distributed_as_noise(pool, float(level[node]))
    return gaussian


def _is_distributed_as_noise(pixels: np.ndarray, level: float = 0) -> bool:
    """Whether the quieter pixels are like those of noise, with a mean not far below `level`."""
    low, high = np.sort(pixels, axis=None)[[pixels.size // 10, pixels.size * 6 // 10]]
    return high < _MAX_DECILE_RATIO * low and level < _MAX_LEVEL_RATIO * high


def _find_signal_dominated_nodes(log_ratio: np.ndarray, gaussian: np.ndarray) -> np.ndarray:
    """The nodes that a signal fills: not Gaussian, and above the nearest that are."""
    is_dominated = np.zeros(len(gaussian), bool)
    # Dense tracks can pass for noise at a few nodes.
    gaussian = scipy.ndimage.binary_opening(gaussian, np.ones(_MIN_NOISE_RUN_LENGTH))
    for first, stop in find_runs(~gaussian):
        sides = (
            np.r_[:first][gaussian[:first]][-11:],
            np.r_[stop : len(gaussian)][gaussian[stop:]][:11],
        )
        levels = [np.median(log_ratio[side]) for side in sides if side.size]
        is_dominated[first:stop] = (
            log_ratio[first:stop] > max(levels, default=np.inf) + _MIN_SIGNAL_LOG_RATIO
        )
    return is_dominated


def _compute_log_bias(count: np.ndarray) -> np.ndarray:
    """How far the logarithm of a mean of so many exponentials falls short, on average."""
    count = np.maximum(count, 2)
    return np.log(count) - scipy.special.digamma(count)

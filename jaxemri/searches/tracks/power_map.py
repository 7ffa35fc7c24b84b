"""The data's power by time segment, chirp rate and frequency, and its sums along tracks.

A bin is one cycle per segment. A map's frequency axis has `COLUMNS_PER_BIN` columns to a bin.
"""

from __future__ import annotations

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array

from ..._jax.batching import map_in_batches, scale_batch_size
from ..._jax.compiling import jit, jit_unoptimized
from ..._jax.numerics import materialize
from ...data.container import Data
from ...data.mask import Exposure
from ...likelihood.tables import compute_band_streams

COLUMNS_PER_BIN = 3  # a track midway between two columns loses under 10% of its power
BINS_PER_ROW = 2  # the step in sweep per segment; a track midway between rows loses 5%
PADDING_COLUMNS = 256  # filled with `NOISE_LEVEL`, on either side of the band
NOISE_LEVEL = 16  # the byte that encodes the mean power of the noise
RESOLUTION_BINS = 1.2  # tracks that are nearer than this share their power
MIN_TRACK_SEGMENTS = 4  # a cubic spline needs as many
_MAX_LINEAR_POWER = 8.0  # times the noise's mean; above it the levels are logarithmic
_MIN_OBSERVED_FRACTION = 0.3  # of a segment; with less, leakage from the gap dominates
_SUB_BAND_COUNT = 16
_TRACK_BATCH_SIZE, _TRIAL_BATCH_SIZE = 5, 512
_COUNT_RADIX = 4096  # exceeds the largest number of segments
_get_observed_seconds = jit_unoptimized(Exposure.integrate_between)


def compute_significance(power: np.ndarray, segment_count: np.ndarray) -> np.ndarray:
    """Convert summed power, of mean 1 per segment, to a Gaussian deviate.

    The sum is chi-squared with four degrees of freedom per segment (Wilson and Hilferty 1931).
    """
    count = np.maximum(segment_count, 1)
    variance = 1 / (18 * count)
    return np.where(segment_count > 0, (np.cbrt(power / count) - 1 + variance) / variance**0.5, 0)


def bound_side_lobe(score: np.ndarray, segment_count: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return the most significance that a track with this `score` leaks to a line `bins` away."""
    level = (1 + np.maximum(score, 0) / np.sqrt(18 * segment_count)) ** 3
    power = np.minimum(level, _MAX_LINEAR_POWER) * np.exp(np.clip(level - _MAX_LINEAR_POWER, 0, 8))
    # Twice the envelope of sinc^2, since a track's score understates its loudest segments.
    leakage = 2 * (power - 1) / (np.pi * np.maximum(np.abs(bins), 1)) ** 2
    return np.sqrt(18 * segment_count) * (np.cbrt(1 + leakage) - 1)


@jit
def _compute_levels(segments: Array, scale: Array, noise_deficit: Array, row_count: int) -> Array:
    size = segments.shape[-1]
    x = (2 * np.arange(size) + 1) / size - 1

    def compute_row(index: Array) -> Array:
        chirp = jnp.exp(-2j * np.pi * (index * BINS_PER_ROW / 8) * x**2).astype(np.complex64)
        spectra = jnp.fft.fft(segments * materialize(chirp), COLUMNS_PER_BIN * size)
        power = spectra.real**2 + spectra.imag**2
        power = jnp.where(scale > 0, (power[0] + power[1]) * scale + noise_deficit, 1).clip(0)
        compressed = _MAX_LINEAR_POWER + jnp.log(jnp.maximum(power / _MAX_LINEAR_POWER, 1))
        level = jnp.minimum(jnp.round(NOISE_LEVEL * jnp.minimum(power, compressed)), 255)
        padding = ((0, 0), (PADDING_COLUMNS, PADDING_COLUMNS))
        return jnp.pad(level.astype(np.uint8), padding, constant_values=NOISE_LEVEL)

    return jax.lax.map(compute_row, jnp.arange(row_count))


class PowerMap(eqx.Module):
    """Whitened power, one byte per cell, so that sums along tracks stay in the CPU's cache."""

    levels: Array  # (row, segment, column)
    is_observed: Array  # (segment,)
    noise_deficit: np.float32  # the fraction of the noise's mean power that the data lack
    start: np.float64  # s
    segment_duration: np.float64  # s
    first_column: np.float32  # the lowest frequency, in columns

    def __init__(
        self, data: Data, low: float, high: float, row_count: int, segment_count: int
    ) -> None:
        first_bin = max(int(low * data.duration), 0)
        size = math.ceil((high * data.duration - first_bin) / segment_count)
        size = scipy.fft.next_fast_len(max(size, 2), real=True) or 0
        duration = data.duration / segment_count
        self.start, self.segment_duration = np.float64(data.t0), np.float64(duration)
        self.first_column = np.float32(COLUMNS_PER_BIN * first_bin / segment_count)
        streams = compute_band_streams(data, first_bin, size * segment_count)
        segments = streams.reshape(2, segment_count, size)

        # A segment that lies partly in a gap has less noise, and one mostly in a gap is skipped.
        edges = data.t0 + duration * np.arange(segment_count + 1)
        fraction = (
            np.asarray(_get_observed_seconds(data.exposure, edges[:-1], edges[1:])) / duration
        )
        is_observed = fraction > _MIN_OBSERVED_FRACTION
        scale = is_observed * duration / (4 * size**2 * fraction.clip(_MIN_OBSERVED_FRACTION))
        self.is_observed = jax.device_put(is_observed)

        # Every threshold assumes the noise's mean power, so noise-free data have it added. A filter
        # may have emptied part of the band, so the mean is measured in the upper quartile of bands.
        spectrum = scale @ (np.abs(np.fft.fft(segments, norm="ortho")) ** 2).sum(0)
        means = [part.mean() for part in np.array_split(spectrum, min(_SUB_BAND_COUNT, size))]
        mean = size * np.quantile(means, 0.75) / max(np.count_nonzero(scale), 1)
        self.noise_deficit = np.float32(np.clip(1 - mean, -0.1, 1))
        scale = scale.astype(np.float32)[:, None]
        segments = segments.astype(np.complex64)
        self.levels = _compute_levels(segments, scale, self.noise_deficit, row_count)

    @property
    def segment_count(self) -> int:
        return len(self.is_observed)

    @property
    def t(self) -> np.ndarray:
        """The middle of each segment [s]."""
        return self.start + self.segment_duration * (np.arange(self.segment_count) + 0.5)

    @property
    def bin_width(self) -> float:
        return 1 / float(self.segment_duration)

    @property
    def columns_per_hz(self) -> float:
        return COLUMNS_PER_BIN * float(self.segment_duration)

    def locate_cells(self, segment: Array, f: Array, sweep: Array) -> tuple[Array, Array]:
        """Return indices into the flattened map, and whether the tracks are inside it.

        The frequency `f` and its `sweep` per segment are in columns. A track that is outside the
        map gets an index in the padding.
        """
        row_count, segment_count, column_count = self.levels.shape
        column = jnp.round(f - self.first_column)
        row = jnp.round(sweep / (COLUMNS_PER_BIN * BINS_PER_ROW))
        is_inside = (column >= 0) & (column < column_count - 2 * PADDING_COLUMNS)
        is_inside &= (row >= 0) & (row < row_count) & self.is_observed[segment]
        row, column = (jnp.where(is_inside, x, 0).astype(np.int32) for x in (row, column))
        index = (row * segment_count + jnp.asarray(segment, np.int32)) * column_count + column
        return jnp.where(is_inside, index + PADDING_COLUMNS, PADDING_COLUMNS // 2), is_inside

    def read_levels(self, index: Array, width: int = 1) -> Array:
        """Return `width` consecutive levels from each index: (..., width)."""
        dimensions = jax.lax.GatherDimensionNumbers((index.ndim,), (), (0,))
        flat, starts = self.levels.ravel(), index[..., None]
        return jax.lax.gather(flat, starts, dimensions, (width,), mode="promise_in_bounds")

    def score_tracks(
        self, tracks: np.ndarray, steps: np.ndarray, spacings: np.ndarray, is_included: np.ndarray
    ) -> np.ndarray:
        """Return the significance (track, trial) along tracks[i] + steps[i] * spacings[trial].

        Each track and each spacing is a frequency [Hz] in every segment. `is_included` selects the
        segments that are summed.
        """
        tracks, spacings = (
            (self.columns_per_hz * np.stack([x, np.gradient(x, axis=1)], 1)).astype(np.float32)
            for x in (tracks, spacings)
        )

        def score_batch(batch: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
            sums = map_in_batches(
                lambda trials: _sum_levels(self, *batch, trials, is_included),
                spacings,
                scale_batch_size(_TRIAL_BATCH_SIZE),
            )
            return compute_significance(sums[..., 0] / NOISE_LEVEL, sums[..., 1]).T

        return map_in_batches(
            score_batch, (tracks, np.asarray(steps, np.float32)), _TRACK_BATCH_SIZE
        )


@jit
def _sum_levels(
    power_map: PowerMap, tracks: Array, steps: Array, spacings: Array, is_included: Array
) -> Array:
    """Return the summed levels and the number of segments summed: (trial, track, 2)."""

    def add_segment(total: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        segment, track, spacing, is_segment_included = inputs
        f, sweep = track[..., None] + steps[:, None] * spacing[:, None]
        index, is_inside = power_map.locate_cells(segment, f, sweep)
        # Unresolved tracks would count the same power twice.
        is_inside &= (spacing[0] > RESOLUTION_BINS * COLUMNS_PER_BIN) | (steps[:, None] == 0)
        # One integer carries the level and, in its low bits, the count.
        level = _COUNT_RADIX * power_map.read_levels(index)[..., 0].astype(np.int32) + 1
        return total + jnp.where(is_inside & is_segment_included, level, 0), None

    inputs = (jnp.arange(len(is_included)), tracks.T, spacings.T, is_included)
    total, _ = jax.lax.scan(add_segment, jnp.zeros((len(steps), len(spacings)), np.int32), inputs)
    return jnp.stack(jnp.divmod(total.T, _COUNT_RADIX), -1)


@dataclasses.dataclass(frozen=True)
class Track:
    """A rising line of excess power in a map."""

    power_map: PowerMap
    f: np.ndarray  # Hz, in every segment
    is_included: np.ndarray  # the contiguous range of segments in which it was detected
    score: float  # its significance

    @classmethod
    def from_frequencies(cls, power_map: PowerMap, f: np.ndarray, is_included: np.ndarray) -> Track:
        score = power_map.score_tracks(f[None], np.zeros(1), f[None], is_included).item()
        return cls(power_map, f, is_included, score)

    @property
    def t(self) -> np.ndarray:
        """The times of the included segments [s]."""
        return self.power_map.t[self.is_included]

    def trim_ends(self, start_fraction: float, end_fraction: float) -> Track:
        """Return the track without these fractions of its segments, if enough remain."""
        progress = (np.cumsum(self.is_included) - 0.5) / self.is_included.sum()
        is_kept = self.is_included & (progress > start_fraction) & (progress < 1 - end_fraction)
        if is_kept.sum() < MIN_TRACK_SEGMENTS:
            return self
        return Track.from_frequencies(self.power_map, self.f, is_kept)

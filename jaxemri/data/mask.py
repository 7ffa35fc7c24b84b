"""What is left out of data, and the observed time that remains."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..detectors.detector import AbstractDetector

Intervals = tuple[tuple[int, int], ...]  # each a first sample, and the one after the last

# Near a null of the TDI filter the noise is taken to be no lower than this fraction of its
# level between nulls. What is left there is leakage, not signal.
NULL_FLOOR = 1e-4
# Tapers are as long as they can be while they cover this fraction of the data. The shortest still
# keeps the high noise above 10 mHz from leaking into the band below.
_TAPERED_FRACTION = 0.01
_MIN_TAPER_DURATION, _MAX_TAPER_DURATION = 500.0, 2000.0  # s
_EXPOSURE_CELL_COUNT = 2**15


def find_runs(flags: np.ndarray) -> np.ndarray:
    """The first and the one-past-last index of each run of true values: (run, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def as_intervals(pairs: np.ndarray) -> Intervals:
    return tuple(map(tuple, pairs.tolist()))


def merge_intervals(intervals: Iterable[tuple[int, int]], gap: float) -> Intervals:
    """Return `intervals` sorted, with those less than `gap` apart merged."""
    spans: list[tuple[int, int]] = []
    for first, stop in sorted(intervals):
        if spans and first - spans[-1][1] < gap:
            first, stop = spans[-1][0], max(stop, spans.pop()[1])
        spans.append((first, stop))
    return tuple(spans)


def intervals_to_flags(intervals: Intervals, samples: int) -> np.ndarray:
    flags = np.zeros(samples, bool)
    for first, stop in intervals:
        flags[first:stop] = True
    return flags


@dataclasses.dataclass(frozen=True)
class Mask:
    """The parts of data that no likelihood sees.

    Attributes:
        open_ends: whether the data are tapered at their ends even if they have no gap, as noise
            that is not periodic needs.
        null_floor: as `NULL_FLOOR`, and higher where the data's nulls are filled in.
        filtered: the bands [Hz] that a filter has taken out.
    """

    gaps: Intervals = ()
    glitches: Intervals = ()
    open_ends: bool = False
    null_floor: float = NULL_FLOOR
    filtered: tuple[tuple[float, float], ...] = ()

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(
            tuple(sorted({*self.gaps, *other.gaps})),
            tuple(sorted({*self.glitches, *other.glitches})),
            self.open_ends or other.open_ends,
            max(self.null_floor, other.null_floor),
            tuple(sorted({*self.filtered, *other.filtered})),
        )


def get_observing_intervals(
    samples: int, dt: float, t0: float, detector: AbstractDetector
) -> Intervals:
    """The samples in which the detector is meant to observe."""
    duration = samples * dt
    limits: Any = np.array([t0, t0 + duration])
    with jax.ensure_compile_time_eval():
        windows = detector.windows(limits[0, ...], limits[1, ...], duration)
    return as_intervals(np.ceil((np.array(windows).T - t0) / dt - 1e-6).astype(int))


@dataclasses.dataclass(frozen=True)
class Taper:
    """The contiguous segments of data, and a `weight` for each sample that is 0 between them.

    Data and templates are both multiplied by the weight, so its square is the exposure.
    """

    segments: Intervals
    weight: np.ndarray
    width: int  # samples, over which the weight rises
    detrend_sample_count: int  # samples, over which the drift at a segment's end is fitted

    @staticmethod
    def from_mask(
        mask: Mask, samples: int, dt: float, t0: float, detector: AbstractDetector
    ) -> "Taper":
        return _build_taper(
            mask,
            samples,
            dt,
            get_observing_intervals(samples, dt, t0, detector),
            detector.drift_time,
        )

    @property
    def is_periodic(self) -> bool:
        """Whether every sample has its full weight. Any taper begins with the first sample."""
        return bool(self.weight[0] == 1)

    @functools.cached_property
    def cumulative_exposure(self) -> np.ndarray:
        """The exposure, in samples, up to the edges of `_EXPOSURE_CELL_COUNT` equal cells."""
        squares = np.square(self.weight)
        edges = np.linspace(0, len(squares), _EXPOSURE_CELL_COUNT + 1)
        sample = np.minimum(edges.astype(int), len(squares) - 1)
        return np.cumsum(squares, dtype=float)[sample] + (edges - sample - 1) * squares[sample]

    @property
    def observed_fraction(self) -> float:
        """The exposure over the duration."""
        return float(self.cumulative_exposure[-1] / len(self.weight))


@functools.lru_cache(maxsize=2)
def _build_taper(
    mask: Mask, samples: int, dt: float, observing: Intervals, drift_time: float
) -> Taper:
    straight = round(drift_time / dt)
    usable = intervals_to_flags(observing, samples) & ~intervals_to_flags(
        mask.gaps + mask.glitches, samples
    )
    if usable.all() and not mask.open_ends:
        return Taper(((0, samples),), np.ones(samples, np.float32), 0, straight)
    spells = find_runs(usable)
    seconds = _TAPERED_FRACTION * usable.sum() * dt / max(spells.size, 1)
    width = math.ceil(np.clip(seconds, _MIN_TAPER_DURATION, _MAX_TAPER_DURATION) / dt)
    spells = as_intervals(spells[spells[:, 1] - spells[:, 0] >= 2 * width])
    weight = intervals_to_flags(spells, samples).astype(np.float32)
    rise = np.sin(np.pi / 2 * (np.arange(width) + 0.5) / width) ** 2
    for first, stop in spells:
        weight[first : first + width], weight[stop - width : stop] = rise, rise[::-1]
    return Taper(spells, weight, width, straight)


class Exposure(eqx.Module):
    """The seconds observed since the data began. Its shape is the same whatever the gaps."""

    start: Array
    step: Array
    seconds: Array

    @classmethod
    def from_taper(cls, taper: Taper, dt: float, t0: float) -> "Exposure":
        step = dt * len(taper.weight) / _EXPOSURE_CELL_COUNT
        return cls(*jax.device_put((np.array(t0), np.array(step), dt * taper.cumulative_exposure)))

    def integrate_between(self, start: ArrayLike, stop: ArrayLike) -> Array:
        """The seconds observed from each `start` to its `stop`."""
        position = jnp.clip(
            (jnp.stack([start, stop]) - self.start) / self.step, 0, _EXPOSURE_CELL_COUNT
        )
        cell = jnp.minimum(position.astype(jnp.int32), _EXPOSURE_CELL_COUNT - 1)
        before, after = self.seconds[cell], self.seconds[cell + 1]
        first, last = before + (position - cell) * (after - before)
        return last - first

"""How the data are cut into segments, and which segments a source uses.

Each level cuts the whole data into equal segments. A source takes the longest segments that its
chirp allows, and ever shorter ones towards its plunge. In a segment, x runs from -1 to 1.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import materialize, sum_unrolled
from ..waveform.inspiral import LogTimeMap

NODES = 4  # a track is interpolated through this many times in a segment, from as many table bins
OVERSAMPLING = 3  # table bins for each cycle a segment
CURVATURE_STEP = 0.085  # between table rows, in cycles of the x^2 term of the phase
# f'' T^3 of a typical track, at which the cubic term of its phase costs 0.3% of the template.
MAX_JERK = 1.0


def compute_table_row(chirp: np.ndarray | float, length: np.ndarray | float) -> np.ndarray:
    """The (fractional) table row of a chirp rate [Hz/s], in a segment of this length [s]."""
    return np.asarray(chirp * length**2 / 8 / CURVATURE_STEP)


def compute_segment_progress(t: np.ndarray, time_map: LogTimeMap) -> np.ndarray:
    """Rises from 0 to 1 over even times `t`: half evenly, and half crowding towards the plunge."""
    e_folds = np.log1p((t[-1] - t) / (time_map.timescale + max(time_map.stop - t[-1], 0)))
    return (np.linspace(0, 1, len(t)) + 1 - e_folds / e_folds[0]) / 2


class Layout(eqx.Module):
    """The shape of the tables. Its fields are static."""

    start: float = eqx.field(static=True)
    duration: float = eqx.field(static=True)
    first_bin: int = eqx.field(static=True)  # of the data's DFT, where the band begins
    samples: int = eqx.field(static=True)  # of the band, over the whole duration
    counts: tuple[int, ...] = eqx.field(static=True)  # segments in each level, fewest first
    rows: tuple[tuple[int, int], ...] = eqx.field(static=True)  # first and last of each level
    segment_capacity: int = eqx.field(static=True)  # the most segments that one source may use

    @property
    def band(self) -> tuple[float, float]:
        return self.first_bin / self.duration, (self.first_bin + self.samples) / self.duration

    @property
    def lengths(self) -> np.ndarray:
        return self.duration / np.array(self.counts)

    @property
    def shapes(self) -> np.ndarray:
        """Segments, rows and frequency bins of each level."""
        counts, (first, last) = np.array(self.counts), np.array(self.rows).T
        return np.c_[counts, last - first + 1, OVERSAMPLING * (self.samples // counts) + NODES - 1]

    @property
    def bytes(self) -> int:
        return 16 * int(self.shapes.prod(1).sum())

    @property
    def steepest_chirps(self) -> np.ndarray:
        """The chirp rate [Hz/s] at which a source leaves each level, well inside its last row."""
        return 0.9 * (np.abs(self.rows).max(1) + 0.5) / compute_table_row(1.0, self.lengths)

    def compute_usage(
        self, t: Array, chirp: Array, jerk: Array, first: Array, last: Array
    ) -> Array:
        """For each level, the first segment that a source uses and the one after its last.

        `chirp` and `jerk` are its largest f' and typical f'' at rising times `t`. Its signal lasts
        from `first` to `last`. The result is (2, level).
        """
        lengths = self.lengths
        limit_ratio = jnp.maximum(
            chirp / self.steepest_chirps[:, None], jerk * lengths[:, None] ** 3 / MAX_JERK
        )
        before, after = limit_ratio[:, :-1], limit_ratio[:, 1:]
        fraction = jnp.clip((1 - before) / jnp.where(after > before, after - before, 1), 0, 1)
        exit_times = jnp.where(after > 1, t[:-1] + fraction * jnp.diff(t), np.inf).min(1)
        exit_times = jnp.where(limit_ratio[:, 0] > 1, first, exit_times).at[-1].set(np.inf)
        stops = jnp.floor((jnp.minimum(exit_times, last) - self.start) / lengths + 1e-9)
        first_segments = jnp.round((first - self.start) / lengths)
        bounds, covered_time = [], -np.inf
        for level, length in enumerate(lengths):
            # The first level in use starts with the signal, and each other where the last stopped.
            begin = jnp.where(
                covered_time > 0, jnp.round(covered_time / length), first_segments[level]
            )
            stop = jnp.maximum(stops[level], begin)
            covered_time = jnp.where(stop > begin, stop * length, covered_time)
            bounds.append(jnp.stack([begin, stop]))
        return jnp.stack(bounds, 1)


class Segments(eqx.Module):
    """The segments of one source in order of time, padded with unused ones. Fields are (slot,)."""

    middle: Array  # s
    length: Array  # s
    is_used: Array

    def compute_times(self, x: np.ndarray) -> Array:
        """The times at positions `x` in each segment: (x, slot)."""
        return self.middle + x[:, None] * self.length / 2


class TableSegments(Segments):
    """`Segments`, with their places in the tables."""

    origin: Array  # the table entry of this segment's row 0 and bin 0
    bins: Array
    first_row: Array
    last_row: Array

    @classmethod
    def from_usage(cls, layout: Layout, usage: Array) -> "TableSegments":
        slot = np.arange(layout.segment_capacity)
        used_counts = usage[1] - usage[0]
        ends = [sum_unrolled(used_counts[: level + 1]) for level in range(len(layout.counts))]
        level = sum_unrolled([0 * slot, *(1 * (slot >= end) for end in ends[:-1])])
        used = slot < ends[-1]
        segment = jnp.where(used, slot + (usage[1] - jnp.stack(ends))[level], 0)
        sizes = layout.shapes.prod(1)
        per_level = np.c_[
            layout.lengths, np.cumsum(sizes) - sizes, layout.shapes[:, 1:], layout.rows
        ]
        length, offset, rows, bins, first_row, last_row = jnp.asarray(per_level.T)[:, level]
        middle = layout.start + (segment + 0.5) * length
        origin = offset + (segment * rows - first_row) * bins
        return materialize(
            cls(middle, length, jnp.asarray(used), origin, bins, first_row, last_row)
        )

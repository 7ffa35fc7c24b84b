"""Finds track seeds, by sliding every template that a prior allows along a map's frequency axis.

The prior is divided into cells: a time window, a frequency slice and one template. A fixed number
of cells is searched at a time and only the best are kept, so memory does not grow with the prior.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.batching import map_in_batches, map_in_chunks
from ..._jax.compiling import jit
from ..._jax.numerics import materialize, sum_unrolled
from .power_map import (
    BINS_PER_ROW,
    COLUMNS_PER_BIN,
    NOISE_LEVEL,
    PADDING_COLUMNS,
    PowerMap,
    compute_significance,
)
from .templates import TYPICAL_CUBIC_TERM, evaluate_template

SLICE_COLUMNS = PADDING_COLUMNS  # so that no slice reads beyond the padding
UNROLL_COUNT = 4  # a window is a multiple of this many segments
_CELL_BATCH_SIZE = 8192
_TEMPLATE_SPACING = 0.8 * COLUMNS_PER_BIN  # between neighbouring templates, at a window's ends
# The prior is known from a few hundred draws. Those within this distance in ln f of a slice set its
# range of r, which is then widened by this factor.
_NEIGHBOUR_LOG_DISTANCE, _GROWTH_MARGIN = 0.15, 1.25


def compute_max_growth(f0: float, window: float) -> float:
    """Return the largest r at which a template with c = d = 0 fits a track throughout `window`."""
    return 2 / window * min(np.cbrt(2 * COLUMNS_PER_BIN / (TYPICAL_CUBIC_TERM * f0)), 0.2)


@dataclasses.dataclass(frozen=True)
class FrequencySlice:
    """The templates about the frequency `f0`, in the window about the segment `centre`."""

    centre: float
    f0: float
    r: np.ndarray
    braking_counts: np.ndarray  # the number of values of b, for each r
    braking_range: np.ndarray

    def list_templates(self) -> np.ndarray:
        counts = self.braking_counts
        r = np.repeat(self.r, counts)
        rank = np.arange(len(r)) - np.repeat(np.cumsum(counts) - counts, counts)
        fraction = (rank + 0.5) / np.repeat(counts, counts)
        b = self.braking_range[0] + np.ptp(self.braking_range) * fraction
        return np.stack(np.broadcast_arrays(self.f0, r, b, 0, 0, self.centre), 1)


@dataclasses.dataclass(frozen=True)
class Lattice:
    """Every cell of a prior, for one map and one window length."""

    window: int  # segments
    slices: tuple[FrequencySlice, ...]

    @classmethod
    def from_prior_tracks(
        cls,
        get_tracks: Callable[[float], tuple[np.ndarray, np.ndarray]],
        braking_range: np.ndarray,
        segment_count: int,
        row_count: int,
        window: int,
        longer_window: float,
    ) -> Lattice:
        """`get_tracks(segment)` returns f0 and r of loud tracks from all over the prior.

        Templates that fit throughout `longer_window` are left to that window's lattice.
        """
        window_count = math.ceil(2 * (segment_count - window) / window) + 1
        starts = np.round(np.linspace(0, segment_count - window, window_count))
        slices = []
        for centre in starts + (window - 1) / 2:
            f, r = get_tracks(centre)
            low, high = f.min(initial=np.inf) / 1.05, f.max(initial=0) * 1.05
            for f0 in np.arange(min(low, high), high, SLICE_COLUMNS) + SLICE_COLUMNS / 2:
                near = r[np.abs(np.log(f / f0)) < _NEIGHBOUR_LOG_DISTANCE + SLICE_COLUMNS / f0]
                map_limit = (row_count - 0.5) * BINS_PER_ROW * COLUMNS_PER_BIN / f0
                max_r = _GROWTH_MARGIN * near.max(initial=0)
                max_r = min(max_r, compute_max_growth(f0, window), map_limit)
                min_r = near.min(initial=np.inf) / _GROWTH_MARGIN
                min_r = max(min_r, compute_max_growth(f0, longer_window))
                growth = np.arange(min(min_r, max_r), max_r, _TEMPLATE_SPACING / (f0 * window / 2))
                curvature_range = np.ptp(braking_range) * f0 * (growth * window / 2) ** 2 / 2
                counts = (curvature_range / (2 * _TEMPLATE_SPACING)).astype(int) + 1
                slices.append(FrequencySlice(centre, f0, growth, counts, braking_range))
        return cls(window, tuple(slices))

    @functools.cached_property
    def cell_count(self) -> int:
        return int(sum(part.braking_counts.sum() for part in self.slices))

    @property
    def addition_count(self) -> int:
        return self.cell_count * SLICE_COLUMNS * self.window

    def iterate_batches(self) -> Iterator[np.ndarray]:
        pending = np.empty((0, 6))
        for part in self.slices:
            pending = np.concatenate([pending, part.list_templates()])
            complete_count = len(pending) // _CELL_BATCH_SIZE * _CELL_BATCH_SIZE
            yield from pending[:complete_count].reshape(-1, _CELL_BATCH_SIZE, 6)
            pending = pending[complete_count:]
        if len(pending):
            yield pending


@jit
def _slide_templates(power_map: PowerMap, templates: Array, window: int) -> Array:
    """Return each cell's best sum of levels times `SLICE_COLUMNS`, plus the offset of that sum."""

    def slide_template(template: Array) -> Array:
        segment = template[5] + np.arange(window, dtype=np.float32) - (window - 1) / 2
        track = evaluate_template(template, segment, jnp)
        index, _ = power_map.locate_cells(jnp.round(segment).astype(np.int32), *track)

        def add_segments(total: Array, starts: Array) -> tuple[Array, None]:
            rows = (power_map.read_levels(i, SLICE_COLUMNS).astype(np.uint16) for i in starts)
            return total + sum_unrolled(rows), None

        starts = materialize(index - SLICE_COLUMNS // 2).reshape(-1, UNROLL_COUNT)
        total, _ = jax.lax.scan(add_segments, jnp.zeros(SLICE_COLUMNS, np.uint16), starts)
        offsets = np.arange(SLICE_COLUMNS, dtype=np.int32)
        return (SLICE_COLUMNS * total.astype(np.int32) + offsets).max()

    return map_in_chunks(slide_template, templates, 128)


def find_seeds(
    power_map: PowerMap,
    lattices: Sequence[Lattice],
    seed_count: int,
    on_progress: Callable[[float], None],
) -> np.ndarray:
    """Return the `seed_count` templates with the most significant power within their windows."""
    best, searched_count = np.empty((0, 8)), 0  # a template, its offset and its score
    cell_count = sum(lattice.cell_count for lattice in lattices)
    for lattice in lattices:
        slide = functools.partial(_slide_templates, power_map, window=lattice.window)
        for batch in lattice.iterate_batches():
            on_progress(searched_count / cell_count)
            searched_count += len(batch)
            packed = map_in_batches(slide, batch.astype(np.float32), _CELL_BATCH_SIZE)
            sums, offsets = np.divmod(packed, SLICE_COLUMNS)
            scores = compute_significance(sums / NOISE_LEVEL, np.array(lattice.window))
            best = np.r_[best, np.c_[batch, offsets - SLICE_COLUMNS // 2, scores]]
            if len(best) > 4 * seed_count or searched_count == cell_count:
                best = best[np.argsort(-best[:, 7], kind="stable")[:seed_count]]
    seeds = best[:, :6]
    # The offset in frequency leaves f' and f'' unchanged.
    ratio = np.maximum(1 + best[:, 6] / seeds[:, 0], 0.1)
    seeds[:, :3] = np.c_[seeds[:, 0] * ratio, seeds[:, 1] / ratio, (seeds[:, 2] + 1) * ratio - 1]
    return seeds

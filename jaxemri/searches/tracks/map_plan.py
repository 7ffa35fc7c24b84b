"""Chooses the power maps and lattices that cover a prior's tracks."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np

from ...constants import YEAR
from ...data.container import Data
from .lattice import SLICE_COLUMNS, UNROLL_COUNT, Lattice
from .power_map import BINS_PER_ROW, COLUMNS_PER_BIN
from .prior_tracks import PriorTracks

MAX_ROW_COUNT = 64
ORBITAL_SPEED = 1e-4  # of the detector, over that of light
NARROW_CELL_COUNT = 20_000  # a prior with fewer cells has few false tracks
_DEEP_SEGMENT_COUNT = 65_536  # summed over the tracks of the deep beam search; it sets the cost
_EVIDENCE_MARGIN = 15.0  # above the log of the trials; noise hardly reaches it
# Few distinct sizes, so that similar priors share compiled programs.
_SEGMENT_COUNTS = np.array([32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048])
_MAX_MAP_BYTES = 1e9
_MAX_JERK = 15.0  # f'' T^3, at which a segment loses a tenth of its power
_MAX_DOPPLER_BINS = 0.37  # the sky is unknown, so its Doppler shift must stay within a bin
_MAX_SEGMENT_DURATION = YEAR / 30  # leaves a lattice's windows enough segments in half a year
_COVERED_FRACTIONS = (0.8, 0.99)  # of the prior's power, that the first and second maps resolve
_MAX_WINDOW = 96  # segments; the sum of their bytes fits in 16 bits
_ADDITION_BUDGET = 6e10  # for all lattices at an effort of 1: some ten seconds of one core


class BeamSize(NamedTuple):
    seed_count: int  # that are extended
    track_count: int  # that are searched for sidebands


@dataclasses.dataclass(frozen=True)
class MapPlan:
    segment_count: int
    row_count: int
    lattices: list[Lattice]
    effort: float

    @property
    def cell_count(self) -> int:
        return sum(lattice.cell_count for lattice in self.lattices)

    @property
    def beam_sizes(self) -> list[BeamSize]:
        """A quick beam search, and a deep one for a source whose tracks are each insignificant."""
        deep = _DEEP_SEGMENT_COUNT / self.segment_count
        is_narrow = self.cell_count < NARROW_CELL_COUNT
        sizes = [(512, 20)] if is_narrow else [(8192, 64), (16 * deep, deep)]
        return [
            BeamSize(max(int(self.effort * seeds), 256), math.ceil(self.effort * tracks))
            for seeds, tracks in sizes
            if tracks >= sizes[0][1]
        ]

    @property
    def evidence_threshold(self) -> float:
        """The log evidence of a track and its sidebands that makes a deeper search needless."""
        return math.log(SLICE_COLUMNS * self.cell_count + 1) + _EVIDENCE_MARGIN


def compute_max_segment_duration(chirp: np.ndarray, jerk: np.ndarray, row_count: int) -> np.ndarray:
    """Return the longest segment [s] that resolves a track and its faster sidebands."""
    row_limit = np.sqrt(row_count * BINS_PER_ROW / (1.3 * np.abs(chirp) + 1e-30))
    return np.minimum(row_limit, np.cbrt(_MAX_JERK / (np.abs(jerk) + 1e-40)))


def plan_maps(
    tracks: PriorTracks, data: Data, band: tuple[float, float], max_chirp: float, effort: float
) -> list[MapPlan]:
    """Return one map with the longest segments that suit most sources, and one for far faster."""
    max_rows = _MAX_MAP_BYTES / (COLUMNS_PER_BIN * (band[1] - band[0]) * data.duration)
    max_rows = int(np.clip(max_rows, 1, MAX_ROW_COUNT))
    limit = np.minimum(_MAX_DOPPLER_BINS / (ORBITAL_SPEED * tracks.f), _MAX_SEGMENT_DURATION)
    limit = np.minimum(limit, compute_max_segment_duration(tracks.chirp, tracks.jerk, max_rows))
    limit = np.minimum(limit, np.ptp(tracks.t, axis=1)[:, None] / (3 * UNROLL_COUNT))
    required = data.duration / tracks.compute_quantile(limit, [1 - x for x in _COVERED_FRACTIONS])
    slow, fast = _SEGMENT_COUNTS.take(np.searchsorted(_SEGMENT_COUNTS, 0.9 * required), mode="clip")
    counts = [slow] if fast < 2 * slow else [slow, fast]
    plans, budget = [], effort * _ADDITION_BUDGET / len(counts)
    for segment_count in map(int, counts):
        duration = data.duration / segment_count
        row_count = min(math.ceil(max_chirp * duration**2 / BINS_PER_ROW) + 1, max_rows)
        lattices = _plan_lattices(tracks, data, segment_count, row_count, budget)
        plans.append(MapPlan(segment_count, row_count, lattices, effort))
    return plans


def _plan_lattices(
    tracks: PriorTracks, data: Data, segment_count: int, row_count: int, addition_budget: float
) -> list[Lattice]:
    """Return the longest windows within the budget, and shorter ones for faster tracks."""
    duration = data.duration / segment_count

    def get_tracks(segment: float) -> tuple[np.ndarray, np.ndarray]:
        f, growth = tracks.interpolate_tracks(data.t0 + (segment + 0.5) * duration)
        return COLUMNS_PER_BIN * duration * f, duration * growth

    short_signal = np.quantile(np.ptp(tracks.t, axis=1), 0.1) / duration
    window = min(short_signal + 1, segment_count, _MAX_WINDOW)
    while True:
        sizes = {max(int(window / 2**k / UNROLL_COUNT), 2) * UNROLL_COUNT for k in range(5)}
        lattices = [
            Lattice.from_prior_tracks(
                get_tracks, tracks.braking_range, segment_count, row_count, int(size), longer
            )
            for longer, size in itertools.pairwise([np.inf, *sorted(sizes, reverse=True)])
        ]
        if sum(x.addition_count for x in lattices) <= addition_budget or len(sizes) == 1:
            return [lattice for lattice in lattices if lattice.cell_count]
        window *= 0.8

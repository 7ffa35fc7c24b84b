"""Ranks tracks by their sidebands in m and n, taking each spacing as a power law of the track."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .power_map import RESOLUTION_BINS, Track, bound_side_lobe

SPACING_STEP_BINS = 0.35  # between trial spacings; a sideband then loses under 10% of its power
N_STEPS = np.array([-2, -1, 1, 2])  # harmonics further from the loudest one are too faint to help
_M_STEPS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])
_MAX_EXPONENT_COUNT = 12
_N_SEARCH_FRACTION = 1 / 8  # of the tracks; spacings in n have many more trials than those in m
_DETECTION_SCORE = 2.0  # a sideband above this significance predicts the power of further ones


class PowerLaw(NamedTuple):
    """The ranges of spacing / f, and of the exponent of the spacing in the track's frequency f."""

    ratios: np.ndarray
    exponents: np.ndarray


def compute_sideband_evidence(scores: np.ndarray) -> np.ndarray:
    """Return the log odds of a sideband at each score, allowing that half are too faint to see."""
    return np.logaddexp(np.log(0.5), np.maximum(scores, 0) ** 2 / 2 + np.log(0.15))


@dataclasses.dataclass(frozen=True)
class SidebandGroup:
    """A track, the sidebands detected so far, and the log evidence of them all."""

    track: Track
    evidence: float
    frequencies: np.ndarray  # (member, segment) [Hz]; the first member is the track
    scores: np.ndarray  # (member,)

    @classmethod
    def from_track(cls, track: Track) -> SidebandGroup:
        return cls(track, track.score**2 / 2, track.f[None], np.array([max(track.score, 1)]))

    def add_sidebands(
        self, steps: np.ndarray, spacing: np.ndarray, scores: np.ndarray
    ) -> SidebandGroup:
        """Return the group with those sidebands, `steps` spacings away, that were detected."""
        is_detected = scores > _DETECTION_SCORE
        frequencies = np.r_[self.frequencies, self.track.f + np.outer(steps[is_detected], spacing)]
        scores = np.r_[self.scores, scores[is_detected]]
        return dataclasses.replace(self, frequencies=frequencies, scores=scores)

    def search_m_sidebands(self, law: PowerLaw) -> SidebandGroup:
        if not len(spacings := _list_spacings(self.track, law)):
            return self
        scores = self.score_sidebands(_M_STEPS, spacings)
        # The track may be any of the five m, which leaves four consecutive steps.
        windows = np.lib.stride_tricks.sliding_window_view(compute_sideband_evidence(scores), 4, 0)
        evidence = windows.sum(-1)
        first, best = np.unravel_index(evidence.argmax(), evidence.shape)
        rows = slice(first, first + 4)
        group = self.add_sidebands(_M_STEPS[rows], spacings[best], scores[rows, best])
        return group._add_evidence(evidence.max(), len(spacings))

    def search_n_sidebands(self, law: PowerLaw) -> SidebandGroup:
        if not len(spacings := _list_spacings(self.track, law)):
            return self
        evidence = compute_sideband_evidence(self.score_sidebands(N_STEPS, spacings)).sum(0)
        return self._add_evidence(evidence.max(), len(spacings))

    def _add_evidence(self, evidence: float, trial_count: int) -> SidebandGroup:
        gain = np.logaddexp(0, evidence - np.log(trial_count))
        return dataclasses.replace(self, evidence=self.evidence + gain)

    def score_sidebands(self, steps: np.ndarray, spacings: np.ndarray) -> np.ndarray:
        """Return the significance (step, trial) of the group, shifted by `steps` of each spacing.

        Every n divides its power among m alike, so each member's score weights its shifted copy.
        """
        power_map, is_included = self.track.power_map, self.track.is_included
        count = len(self.scores)
        shifted = np.tile(self.frequencies, (len(steps), 1)), np.repeat(steps, count)
        scores = power_map.score_tracks(*shifted, spacings, is_included)
        scores = scores.reshape(len(steps), count, -1)
        bins = steps[:, None, None] * spacings[:, is_included].mean(1) / power_map.bin_width
        scores -= bound_side_lobe(self.scores[:, None], is_included.sum(), bins)
        return self.scores @ scores / np.linalg.norm(self.scores)


def _list_spacings(track: Track, law: PowerLaw) -> np.ndarray:
    """Return the spacings (trial, segment) [Hz] that `law` allows."""
    bin_width, f = track.power_map.bin_width, track.f[track.is_included]
    middle = np.median(f)
    low, high = middle * law.ratios
    values = np.arange(low, high, SPACING_STEP_BINS * bin_width)
    values = values[values > RESOLUTION_BINS * bin_width]
    range_bins = np.ptp(law.exponents) * np.ptp(f) * law.ratios.mean() / bin_width
    count = int(min(range_bins / 1.5, _MAX_EXPONENT_COUNT)) + 1
    exponents = law.exponents[0] + np.ptp(law.exponents) * (np.arange(count) + 0.5) / count
    curves = (track.f / middle) ** exponents[:, None]
    return (values[:, None, None] * curves).reshape(-1, len(track.f))


def rank_tracks(
    tracks: Sequence[Track], m_law: PowerLaw, n_law: PowerLaw, min_count: int
) -> list[SidebandGroup]:
    """Return the groups with the most evidence, best first; `min_count` or more if possible."""

    def get_sort_key(group: SidebandGroup) -> float:
        return -group.evidence

    groups = [SidebandGroup.from_track(track).search_m_sidebands(m_law) for track in tracks]
    count = max(math.ceil(len(groups) * _N_SEARCH_FRACTION), min_count)
    best = sorted(groups, key=get_sort_key)[:count]
    return sorted((group.search_n_sidebands(n_law) for group in best), key=get_sort_key)

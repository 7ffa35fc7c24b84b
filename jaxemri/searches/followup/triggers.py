"""The points of parameter space that the follow-up passes between its stages."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable

import numpy as np

from ...inference.phase_metric import ALPHA, LinearizedOrbit
from ...waveform.parameters import Role
from ...waveform.source import AbstractSource
from ..peaks import Peak
from ..settings import FollowUpSettings


@dataclasses.dataclass(frozen=True)
class InitialOrbit:
    """An orbit that was fitted to tracks in a map of `segment_count` segments."""

    position: np.ndarray  # in the prior's unit cube
    segment_count: int
    evidence: float = 0.0
    interval: tuple[float, float] = (-np.inf, np.inf)  # in which the tracks were detected [s]
    is_precise: bool = False  # known to far better than one bin of the map


@dataclasses.dataclass(frozen=True, eq=False)
class Trigger:
    """The best point of one swarm, and the SNR^2 last measured in each of its `tracks`."""

    statistic: float  # the power in blocks, or the coherent rho
    position: np.ndarray  # of its orbit, in the prior's unit cube
    source: AbstractSource
    tracks: np.ndarray  # (track, 3): n, l and m
    power: np.ndarray
    linearize_orbit: Callable[[np.ndarray], LinearizedOrbit | None]
    interval: tuple[float, float] = (-np.inf, np.inf)  # in which its power was detected [s]

    @functools.cached_property
    def orbit(self) -> LinearizedOrbit | None:
        """Computed only for the triggers that are followed up."""
        return self.linearize_orbit(self.position)

    @property
    def sky(self) -> np.ndarray:
        return get_sky_position(self.source)

    def get_resolved_power(self, settings: FollowUpSettings) -> np.ndarray:
        """Return `power`, with that of unresolved sidebands assigned to the likeliest m alone."""
        orbit = self.orbit
        if orbit is None:
            return self.power
        if np.trapezoid(orbit.frequencies[ALPHA], orbit.t) > settings.merged_precession_cycles:
            return self.power
        n, l, _ = self.tracks[self.power.argmax()]
        return self.power * (self.tracks[:, 2] == orbit.find_corotating_m(n, l))

    def list_detected_tracks(self, settings: FollowUpSettings) -> np.ndarray:
        return self.tracks[self.get_resolved_power(settings) > settings.detected_track_rho]

    def lacks_sidebands(self, settings: FollowUpSettings) -> bool:
        """Whether its detected tracks all have one n, or all have one m."""
        n, _, m = self.list_detected_tracks(settings).T
        return min(len(set(n)), len(set(m))) < 2

    def to_peak(self) -> Peak:
        snr = max(float(self.statistic), 0) ** 0.5
        return Peak(self.source, snr, self.tracks, self.power, self.position)


# The triggers of one orbit at different sky positions, best first.
type TriggerGroup = list[Trigger]


def get_sky_position(source: AbstractSource) -> np.ndarray:
    """Return the ecliptic latitude and longitude."""
    return np.array(source.get_direction(Role.SKY))


def sort_groups(groups: Iterable[TriggerGroup]) -> list[TriggerGroup]:
    """Return the groups that are not empty, best first."""
    return sorted(filter(None, groups), key=lambda group: -group[0].statistic)

"""The number of independent templates in a prior, which bounds what noise can give any search."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np
from scipy.optimize import brentq

from ..data.container import Data
from ..inference.orbit_fit import OrbitSolver
from ..inference.phase_metric import LinearizedOrbit

_DRAW_COUNT = 8
_SAFETY_FACTOR = 10.0  # for the corners of the prior that the draws miss
# Radians of phase across the three initial phases, the inclination and the polarisation angle.
_ANGLE_LENGTHS = np.pi * np.array([2.0, 2.0, 3.0, 1.5, 1.0])
_ANTENNA_PHASE = 2.0  # rad for each radian on the sky, in addition to the Doppler shift


@dataclasses.dataclass(frozen=True)
class TemplateVolume:
    """The lengths (draw, axis) of a prior's axes in radians of phase, at a few points within it."""

    lengths: np.ndarray

    @classmethod
    def from_prior(cls, data: Data, solver: OrbitSolver, tracks: np.ndarray) -> TemplateVolume:
        """`tracks` lists the (n, l, m) that may contain power."""
        positions = solver.draw_positions(np.random.default_rng(0), 4 * _DRAW_COUNT)
        orbits = filter(None, (LinearizedOrbit.from_position(data, solver, x) for x in positions))
        lengths = []
        for orbit in itertools.islice(orbits, _DRAW_COUNT):
            intrinsic, sky = orbit.compute_metric_factor(tracks, np.ones(len(tracks)), 1)
            # Only the Doppler shift that no change of the orbit cancels distinguishes directions.
            doppler = np.linalg.norm(sky[solver.axis_count :], 2)
            sky_length = np.sqrt(4 * np.pi) * np.hypot(doppler, _ANTENNA_PHASE)
            lengths.append([*np.linalg.svdvals(intrinsic), sky_length, sky_length, *_ANGLE_LENGTHS])
        return cls(np.reshape(lengths, (-1, solver.axis_count + 2 + len(_ANGLE_LENGTHS))))

    def bound_log_probability(self, rho: float) -> float:
        """Return a bound on ln P(noise reaches `rho` anywhere in the prior), if that is small.

        It is the mean Euler characteristic of a Gaussian field on a box (Adler and Taylor 2007).
        """
        resolution = np.sqrt(max(rho, 16.0) / (2 * np.pi))
        log_peak_count = np.log1p(self.lengths * resolution).sum(1).max(initial=0)
        return float(np.log(_SAFETY_FACTOR / (2 * np.pi * resolution)) + log_peak_count - rho / 2)

    def find_threshold(self, probability: float) -> float:
        """Return the rho at which the bound equals `probability`."""
        root = brentq(lambda rho: self.bound_log_probability(rho) - np.log(probability), 0, 1e4)
        return float(root)  # pyright: ignore[reportArgumentType]

"""Peaks of the likelihood: their canonical and stored forms, and whether two share a source."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .._jax.compiling import jit_unoptimized
from ..inference.orbit_fit import ChebyshevGrid, OrbitSolver
from ..inference.phase_metric import PHI
from ..inference.symmetries import normalize_angles
from ..likelihood.spectrogram import Tracks
from ..waveform.source import AbstractSource
from ..waveform.trajectory import shift_reference_time
from .plan import SearchPlan

_COINCIDENT_CYCLES = 12.0  # over a signal; tracks that are nearer in frequency are one
_COINCIDENT_FRACTION = 1e-3  # of the orbital frequency; with more, unrelated harmonics would meet
_SHARED_POWER_FRACTION = 0.3  # a wrong assignment matches only some of a source's tracks
_MAX_N = 40  # the data may contain harmonics that the model omits
_shift_reference_time = jit_unoptimized(shift_reference_time)


@dataclasses.dataclass(frozen=True)
class Peak:
    """A fit, and the SNR^2 that was measured in each of its `tracks` (n, l, m)."""

    source: AbstractSource
    snr: float
    tracks: np.ndarray
    power: np.ndarray
    position: np.ndarray  # of its orbit, in the prior's unit cube

    def to_dict(self) -> dict[str, Any]:
        """Return plain values for a checkpoint."""
        return vars(self) | {"source": {k: float(v) for k, v in self.source.to_dict().items()}}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any], source_class: type[AbstractSource]) -> Peak:
        source = jax.tree.map(np.asarray, source_class(**fields["source"]))
        return cls(**{**fields, "source": source})

    def normalize_source(self, solver: OrbitSolver) -> Peak:
        """Return the peak with `t_ref` at the data's start, and every angle in its usual range."""
        inspiral, model = solver.solve_orbits(self.position).inspiral, solver.prior.model
        source = _shift_reference_time(self.source, model, inspiral, np.asarray(solver.start))
        return dataclasses.replace(self, source=normalize_angles(source, model))

    def _build_grid(self, solver: OrbitSolver) -> ChebyshevGrid:
        inspiral = solver.solve_orbits(self.position).inspiral
        return ChebyshevGrid(
            float(max(inspiral.begin, solver.start)), float(min(inspiral.end, solver.stop))
        )

    def compute_tracks(self, plan: SearchPlan) -> Tracks:
        """Return its multiplets' frequencies through the data, the loudest first."""
        grid, m_count = self._build_grid(plan.solver), len(plan.m_values)
        t = np.linspace(grid.first, grid.last, 256)
        orbit = plan.solver.solve_orbits(self.position, grid.t)
        order = np.argsort(-self.power.reshape(-1, m_count).sum(1), kind="stable")
        harmonics = self.tracks.reshape(-1, m_count, 3)[order].astype(int)
        frequencies = harmonics @ orbit.frequencies @ grid.build_interpolation(t)
        return Tracks(t, frequencies, tuple(map(tuple, harmonics[:, 0, :2].tolist())))

    def shares_harmonics_with(self, other: Peak, plan: SearchPlan) -> bool:
        """Whether much of its power lies along harmonics of `other`, detected there or not."""
        grid, positions = self._build_grid(plan.solver), np.array([self.position, other.position])
        own, others = plan.solver.solve_orbits(positions, grid.t).frequencies
        l_values = np.unique(np.outer(plan.multiplets[:, 1], [-1, 0, 1]))
        harmonics = list(itertools.product(range(1, _MAX_N + 1), l_values, plan.m_values))
        distances = np.abs((self.tracks @ own)[:, None] - np.array(harmonics) @ others)
        tolerance = _COINCIDENT_CYCLES / (grid.last - grid.first)
        tolerance = min(tolerance, _COINCIDENT_FRACTION * others[PHI].mean())
        is_shared = ((distances < tolerance) @ grid.weights).max(1) > 0.5
        return bool(np.average(is_shared, weights=self.power) > _SHARED_POWER_FRACTION)

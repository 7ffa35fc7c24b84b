"""Integration over the time for which a detector sees a source."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import sinc
from .._jax.split_complex import SplitComplex
from ..constants import YEAR
from ..waveform.inspiral import LogTimeMap, Orbit
from .detector import AbstractDetector

_ORDER = 8
_RESOLVED_CYCLES = 0.6  # of alpha in one panel
_MAX_PANEL_DURATION = 0.51 * YEAR  # resolves the annual motion


def make_gauss_cells(order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on [-1, 1], and the middle of the cell that each owns."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return nodes, weights, np.cumsum(weights) - weights / 2 - 1


class Quadrature(eqx.Module):
    """Nodes `t` and weights [s]. Each node owns a cell of that width about `middle`."""

    t: Array
    weight: Array
    middle: Array

    @classmethod
    def from_span(
        cls,
        time_map: LogTimeMap,
        detector: AbstractDetector,
        first: Array,
        last: Array,
        max_duration: float,
        panel_fraction: Array | tuple[float, float] = (0.0, 1.0),
    ) -> "Quadrature":
        """Gauss panels for the observed part of [first, last], denser near a plunge.

        `max_duration` is a concrete bound on last - first, which fixes the number of nodes.
        `panel_fraction` keeps only that part of each panel, so that several grids make up a finer
        one.
        """
        time_map = time_map.restrict_to_interval(first, jnp.maximum(last, first + 1))
        starts, stops = detector.windows(first, last, max_duration)
        by_season = math.ceil(max_duration / _MAX_PANEL_DURATION) if len(starts) == 1 else 1
        by_chirp = 3 if max_duration < YEAR else 5
        cuts = jnp.concatenate(
            [
                first + (last - first) * np.arange(1, by_season) / by_season,
                jnp.minimum(time_map.to_time(np.linspace(-1, 1, by_chirp + 1)[1:-1]), last),
            ]
        )
        # A cut inside an observing segment splits it; one in a gap pairs with itself and is empty.
        low, high = (
            time_map.to_position(jnp.sort(jnp.r_[ends, cuts]))[:, None] for ends in (starts, stops)
        )
        low, high = (low + (high - low) * fraction for fraction in panel_fraction)
        nodes, weights, middles = make_gauss_cells(_ORDER)
        t, middle = (
            time_map.to_time((low + high + (high - low) * x) / 2) for x in (nodes, middles)
        )
        weight = time_map.compute_time_derivative(t) * weights * (high - low) / 2
        return cls(t.ravel(), weight.ravel(), middle.ravel())

    def narrow_cells(self, orbit: Orbit) -> "Quadrature":
        """Cells for `average_precession`, shrunk to their nodes where panels resolve alpha.

        There the plain Gauss rule is far more exact than an average over cells, whose error would
        pass for information about a slowly spinning black hole. For a grid from `from_span`.
        """
        cycles = (orbit.frequencies[2] * self.weight).reshape(-1, _ORDER).sum(1)
        steepness = (cycles / _RESOLVED_CYCLES) ** 6
        panel_fraction = jnp.repeat(steepness / (1 + steepness), _ORDER)
        return Quadrature(
            self.t, panel_fraction * self.weight, self.t + panel_fraction * (self.middle - self.t)
        )

    def average_precession(self, orbit: Orbit, sideband_count: int) -> tuple[Array, Array]:
        """For tracks of one multiplet, exp(i k alpha) averaged over a cell is c_k exp(2 pi i k x).

        Returns x (T,), in cycles since `t_ref`, and c_k (k, T) for k below `sideband_count`.
        These carry the interference between the m, which merge as the spin tends to 0.
        """
        rate = orbit.frequencies[2]
        coherence = sinc(np.arange(float(sideband_count))[:, None] * rate * self.weight / 2)
        return orbit.phase_cycles[2] + rate * (self.middle - self.t), coherence

    def compute_pair_weights(self, cycles: Array, coherence: Array) -> SplitComplex:
        """From `average_precession`, the weights (k, T) for two m that are k apart."""
        # Unequal m count twice, once in each order.
        k = np.arange(len(coherence))[:, None]
        weight = np.where(k == 0, 1, 2) * coherence * self.weight
        return SplitComplex.from_phase_cycles(k * cycles) * weight

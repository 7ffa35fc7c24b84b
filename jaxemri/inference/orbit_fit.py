"""Solves the orbits of a prior, and fits them to measured frequencies or phases on the device.

An orbit is a point of the unit cube over the prior's intrinsic parameters, so the prior's ranges
and fixed values hold by construction. Its cuts enter the fit as residuals.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebder, chebval

from .._jax.batching import map_in_batches, scale_batch_size
from .._jax.compiling import jit
from .._jax.numerics import chebyshev_fit, chebyshev_nodes
from ..detectors.view import MAX_DELAY
from ..prior import Prior
from ..waveform.inspiral import Inspiral
from ..waveform.source import AbstractSource
from .gauss_newton import LeastSquaresFit, build_stencil, clip_to_interior, minimize_least_squares

NODE_COUNT = 24  # Chebyshev nodes resolve the phases of an inspiral up to its plunge
# The `step_scales` of `minimize_least_squares`, from a draw of the prior and from a nearby orbit.
GLOBAL_STEP_SCALES = (0.3, 0.3, 0.3, 0.2, 0.2, 0.1, 0.1, 0.05, 0.03, 0.01, 0.003, 0.001)
LOCAL_STEP_SCALES = (0.003, 0.01, 0.03, 0.03, 0.02, 0.01, 0.003, 0.001, 3e-4, 1e-4, 1e-5)
_MAX_STEP_COUNT = 16
_BATCH_SIZE = 4  # problems; most fits are of three orbits or fewer, and the rest would be padding
_CUT_SOFTNESS = 1e-3  # the fraction of a cut's range beyond it that costs 1 in chi-squared
_EARLY_END_SOFTNESS = 0.02  # the same, of the fitted interval, for a plunge within it
_OVERSAMPLING = 32  # draws for each point kept, so that cuts that leave 3% of the box are met


class Orbits(NamedTuple):
    """Solved orbits, with the same leading axes in every field."""

    source: AbstractSource
    inspiral: Inspiral
    cut_fractions: Any  # (..., cut): in [0, 1] where an orbit passes that cut of the prior
    phase_cycles: Any  # (..., phase, time)
    frequencies: Any  # (..., phase, time) [Hz]

    @property
    def cut_violations(self) -> np.ndarray:
        """The signed distance outside each cut, as a fraction of its range."""
        return self.cut_fractions - self.cut_fractions.clip(0, 1)


class OrbitFit(NamedTuple):
    """The best orbit from each initial position."""

    position: np.ndarray  # (orbit, axis), in the unit cube
    chi_squared: np.ndarray
    orbits: Orbits


class OrbitTarget(NamedTuple):
    """What orbits are fitted to. Each field has a first axis over the orbits, or broadcasts to it.

    For frequencies the residuals are `combinations @ frequencies - values`, and the first of them
    is compared as a logarithm, in which a track is nearly linear in the parameters. For phases they
    are `combinations @ (values - phases)`, less their mean over time.
    """

    is_phase: Any
    combinations: Any  # (orbit, phase, phase), divided by the errors
    values: Any  # (orbit, phase, time)
    time_weights: Any  # (orbit, time)
    min_end_time: Any  # an earlier plunge is penalised [s]
    end_time: Any = 0.0  # a measured time of plunge [s] ...
    end_time_error: Any = np.inf  # ... and its error

    def broadcast_to(self, count: int) -> OrbitTarget:
        """Return a copy in which every field has a first axis of length `count`."""
        ranks = OrbitTarget(0, 2, 2, 1, 0, 0, 0)
        return jax.tree.map(
            lambda x, rank: np.broadcast_to(
                np.asarray(x, float), (count, *np.shape(x)[np.ndim(x) - rank :])
            ),
            self,
            ranks,
        )


class OrbitSolver(eqx.Module):
    """Solves and fits the orbits of `prior` for data that last from `start` to `stop` [s].

    One compiled program does both, for any number of orbits and any duration. It returns NumPy
    arrays.
    """

    prior: Prior
    start: np.float64 = eqx.field(converter=np.float64)
    stop: np.float64 = eqx.field(converter=np.float64)
    knots: int = eqx.field(static=True)

    @property
    def axis_count(self) -> int:
        return len(self.prior.intrinsic_names)

    @property
    def even_times(self) -> np.ndarray:
        return np.linspace(self.start, self.stop, NODE_COUNT)

    def solve_orbits(self, position: np.ndarray, t: np.ndarray | None = None) -> Orbits:
        """Return the orbits at `position` (..., axis) and at `NODE_COUNT` times (`even_times`)."""
        shape, width = position.shape[:-1], self.axis_count + 1
        count = int(np.prod(shape))
        # A fit of one evaluation returns the orbits at the points of its first stencils.
        stencils = np.resize(position, (-(-count // width), width, self.axis_count))
        zeros = np.zeros((3, NODE_COUNT))
        target = OrbitTarget(False, np.eye(3), zeros, zeros[0], 0.0)
        orbits = self._run_fits(stencils, self.even_times if t is None else t, target, (1.0,)).aux
        return jax.tree.map(
            lambda x: x.reshape(len(x) * width, *x.shape[2:])[:count].reshape(shape + x.shape[2:]),
            orbits,
        )

    def fit_orbits(
        self, initial: np.ndarray, t: np.ndarray, target: OrbitTarget, scales: tuple[float, ...]
    ) -> OrbitFit:
        """Fit one orbit from each row of `initial` to `target`, which is given at the times `t`."""
        fit = self._run_fits(build_stencil(clip_to_interior(initial)), t, target, scales)
        position, chi_squared = np.asarray(fit.position), np.asarray(fit.chi_squared)
        return OrbitFit(position, chi_squared, jax.tree.map(lambda leaf: leaf[:, 0], fit.aux))

    def _run_fits(
        self, stencils: np.ndarray, t: np.ndarray, target: OrbitTarget, scales: tuple[float, ...]
    ) -> LeastSquaresFit[Orbits]:
        schedule = np.resize(scales, _MAX_STEP_COUNT), np.array(len(scales))
        problems = (stencils, target.broadcast_to(len(stencils)))
        return map_in_batches(
            lambda batch: _fit_batch(self, *batch, t, *schedule),
            problems,
            scale_batch_size(_BATCH_SIZE),
        )

    def draw_positions(self, random: np.random.Generator, count: int) -> np.ndarray:
        """Return points whose orbits pass the cuts and reach the data, or come nearest to it."""
        position = random.random((_OVERSAMPLING * count, self.axis_count))
        orbits = self.solve_orbits(position)
        penalty = np.abs(orbits.cut_violations).sum(1) + (orbits.inspiral.end < self.start)
        return position[np.argsort(penalty, kind="stable")[:count]]


def _solve_orbit(solver: OrbitSolver, position: Array, t: Array) -> Orbits:
    prior = solver.prior
    start = jnp.minimum(solver.start, prior.t_ref) - MAX_DELAY
    stop = np.inf if prior.has_plunge_range else jnp.maximum(solver.stop, prior.t_ref) + MAX_DELAY
    extrinsic_count = len(prior.names) - solver.axis_count
    source = prior.from_unit(jnp.pad(position, (0, extrinsic_count), constant_values=0.5))
    inspiral = prior.model.solve_inspiral(source, start, jnp.asarray(stop), solver.knots)
    values, fractions = prior.compute_values(source, inspiral), []
    for name in prior.cut_names:
        cut = prior.ranges[name]
        is_open = cut.high == np.inf
        # An open range has no width, and its lower limit may be an epoch far from 0.
        width = max(cut.low - prior.t_ref, 1.0) if is_open and name == "t_plunge" else cut.width
        fraction = (values[name] - cut.low) / width
        fractions.append(jnp.tanh(fraction) / 2 if is_open else fraction)
    orbit = inspiral(t)
    return Orbits(source, inspiral, jnp.array(fractions), orbit.phase_cycles, orbit.frequencies)


def _compute_residuals(orbits: Orbits, target: OrbitTarget, t: Array, horizon: Array) -> Array:
    """Return the residuals (point, residual) of one problem's stencil of orbits."""
    end = orbits.inspiral.end
    # The whole stencil uses the times of its first orbit, which keeps the differences smooth.
    weights = target.time_weights * (t < end[0])

    model, first = target.combinations @ orbits.frequencies, target.values[0]
    logarithmic = first * jnp.log(jnp.maximum(model[:, 0], 1e-3 * first) / first)
    frequency = (model - target.values).at[:, 0].set(logarithmic) * jnp.sqrt(weights)

    weights /= jnp.maximum(weights.sum(), 1e-30)
    offsets = target.values - orbits.phase_cycles
    offsets -= (offsets * weights).sum(-1, keepdims=True)
    phase = target.combinations @ offsets * jnp.sqrt(weights)

    early = jnp.maximum(target.min_end_time - end, 0) / (_EARLY_END_SOFTNESS * jnp.ptp(t))
    late = (jnp.minimum(end, horizon) - target.end_time) / target.end_time_error
    measured = jnp.where(target.is_phase, phase, frequency).reshape(len(end), -1)
    return jnp.column_stack([measured, early**2, late, orbits.cut_violations / _CUT_SOFTNESS])


@jit
def _fit_batch(
    solver: OrbitSolver,
    stencils: Array,
    target: OrbitTarget,
    t: Array,
    step_scales: Array,
    step_count: Array,
) -> LeastSquaresFit[Orbits]:
    horizon = 2 * solver.stop - solver.start  # replaces the infinite end of a late plunge

    def evaluate_stencils(points: Array) -> tuple[Array, Orbits]:
        # One flat batch vectorises better than two nested ones.
        flat = jax.vmap(lambda x: _solve_orbit(solver, x, t))(jax.lax.collapse(points, 0, 2))
        orbits = jax.tree.map(lambda x: x.reshape(points.shape[:2] + x.shape[1:]), flat)
        residuals = jax.vmap(_compute_residuals, (0, 0, None, None))(
            orbits, target, t, jnp.asarray(horizon)
        )
        return residuals, orbits

    return minimize_least_squares(evaluate_stencils, stencils, step_scales, step_count)


@dataclasses.dataclass(frozen=True)
class ChebyshevGrid:
    """`NODE_COUNT` Chebyshev nodes between the times `first` and `last` [s]."""

    first: float
    last: float

    @functools.cached_property
    def t(self) -> np.ndarray:
        return self.first + (self.last - self.first) * (chebyshev_nodes(NODE_COUNT) + 1) / 2

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """The quadrature weights of a mean over time."""
        weights = np.sqrt(1 - chebyshev_nodes(NODE_COUNT) ** 2)
        return weights / weights.sum()

    def build_interpolation(self, t: np.ndarray) -> np.ndarray:
        """Return the matrix from values at `self.t` to values at `t`; it extrapolates linearly."""
        x = 2 * (t - self.first) / (self.last - self.first) - 1
        inside, terms = x.clip(-1, 1), np.eye(NODE_COUNT)
        slopes = chebval(inside, chebder(terms))
        return chebyshev_fit(NODE_COUNT) @ (chebval(inside, terms) + slopes * (x - inside))

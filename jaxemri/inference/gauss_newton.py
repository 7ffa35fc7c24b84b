"""Bounded, damped Gauss-Newton least squares in the unit cube, for a batch of problems.

Each step solves

    minimise |r + J step|^2 + |step / step_scale|^2

where `step_scale` follows a fixed schedule. Every step is accepted, and the best point is kept: a
step that leaves a curved valley is corrected by the next, whereas a line search would stall in it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

# Of the unit cube. Phases of 1e5 cycles are linear over it, and differ by 1e9 rounding errors.
FINITE_DIFFERENCE_STEP = 3e-6
_MAX_STEP = 0.3  # of the unit cube; no linearisation is valid over more
_ACTIVE_SET_PASSES = 3  # more than two further coordinates rarely reach a bound in one step
_BOUND_WEIGHT = 100.0  # relative to the largest element of J, so that an active bound dominates
_INVALID_RESIDUAL = 1e6  # replaces NaN and inf, so that an invalid point is never the best


class LeastSquaresFit[Aux](NamedTuple):
    """The best point of each problem, its sum of squares, and the `aux` of its stencil."""

    position: Float[Array, "problem axis"]
    chi_squared: Float[Array, " problem"]
    aux: Aux


def clip_to_interior[Points: (Array, np.ndarray)](position: Points) -> Points:
    """Clip to the part of the unit cube in which central differences stay inside it."""
    return position.clip(FINITE_DIFFERENCE_STEP, 1 - FINITE_DIFFERENCE_STEP)


def build_stencil[Points: (Array, np.ndarray)](position: Points) -> Points:
    """Return (problem, 1 + axis, axis): each position, then one step inwards along each axis."""
    axis_count = position.shape[-1]
    steps = FINITE_DIFFERENCE_STEP * (1 - 2 * (position > 0.5))
    return position[:, None] + steps[:, None] * np.eye(axis_count + 1, axis_count, -1)


def minimize_least_squares[Aux](
    compute_residuals: Callable[[Array], tuple[Array, Aux]],
    first_stencil: Float[Array, "problem point axis"],
    step_scales: Float[Array, " step"],
    step_count: Int[Array, ""],
) -> LeastSquaresFit[Aux]:
    """Minimise each problem's sum of squared residuals, in one loop on the device.

    Args:
        compute_residuals: maps a stencil to residuals (problem, point, residual) and to further
            arrays `aux`, whose first axis is the problem. It is compiled once.
        first_stencil: `build_stencil` of the initial positions.
        step_scales: the longest step, at each iteration, along an unconstrained direction.
        step_count: the number of evaluations, at most `len(step_scales)`. It may be traced.
    """
    compute_residuals = jax.jit(compute_residuals)  # traced once, for its shape and for its use

    def iterate(
        index: Array, state: tuple[Array, LeastSquaresFit[Aux]]
    ) -> tuple[Array, LeastSquaresFit[Aux]]:
        stencil, best = state
        residuals, aux = compute_residuals(stencil)
        residuals = jnp.where(jnp.isfinite(residuals), residuals, _INVALID_RESIDUAL)
        current = LeastSquaresFit(stencil[:, 0], (residuals[:, 0] ** 2).sum(1), aux)
        is_better = (current.chi_squared < best.chi_squared) | (index == 0)
        best = jax.tree.map(lambda new, old: jnp.where(is_better, new.T, old.T).T, current, best)
        position = jax.vmap(_take_step, (0, 0, None))(stencil, residuals, step_scales[index])
        return build_stencil(position), best

    aux_shapes = jax.eval_shape(compute_residuals, first_stencil)[1]
    aux = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), aux_shapes)
    initial = LeastSquaresFit(first_stencil[:, 0], jnp.zeros(len(first_stencil)), aux)
    return jax.lax.fori_loop(0, step_count, iterate, (first_stencil, initial))[1]


def _take_step(
    stencil: Float[Array, "point axis"], residuals: Float[Array, "point residual"], scale: Array
) -> Float[Array, " axis"]:
    """Return the next position. A coordinate that would leave the cube is fixed at its bound.

    No bound is released within one step, so in a corner of the cube the minimum is approximate.
    """
    position, axis_count = stencil[0], stencil.shape[1]
    jacobian = (residuals[1:] - residuals[0]).T / jnp.diagonal(stencil[1:] - position)
    bound_weight = _BOUND_WEIGHT * (jnp.abs(jacobian).max() + 1)
    # QR, because the normal equations would square a condition number of up to 1e9.
    reduced = jnp.linalg.qr(jnp.c_[jacobian, -residuals[0]], mode="r")

    def solve_with_active_bounds(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        is_active, target = state
        weights = bound_weight * is_active
        damping = jnp.c_[jnp.diag(1 / scale + weights), weights * (target - position)]
        factor = jnp.linalg.qr(jnp.vstack([reduced, damping]), mode="r")[:axis_count]
        step = jax.scipy.linalg.solve_triangular(factor[:, :-1], factor[:, -1])
        step /= jnp.maximum(jnp.abs(step).max() / _MAX_STEP, 1)
        target = clip_to_interior(position + step)
        return is_active | (jnp.abs(target - position - step) > 1e-9), target

    state = (jnp.zeros(axis_count, bool), position)
    return jax.lax.fori_loop(0, _ACTIVE_SET_PASSES, solve_with_active_bounds, state)[1]

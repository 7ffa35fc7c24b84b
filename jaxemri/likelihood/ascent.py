"""Newton's method for many starts at once, from a few values around each."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import materialize, sum_unrolled

_MAX_STEP = 0.5


def _make_stencil(dimensions: int) -> np.ndarray:
    """The centre, a step each way along each axis, and one along each pair: (dimension, point)."""
    axes = np.eye(dimensions)
    pairs = [a + b for a, b in itertools.combinations(axes, 2)]
    return np.array([np.zeros(dimensions), *axes, *-axes, *pairs]).T


def _compute_newton_step(values: Array, dimensions: int) -> Array:
    """The step (dimension, start) to the maximum of the quadric through a stencil's values.

    Where the quadric curves upwards it is taken to curve down as much, so the step still ascends.
    """
    axes = range(dimensions)
    centre, forward, backward = values[0], values[1:], values[1 + dimensions :]
    gradient = [(forward[i] - backward[i]) / 2 for i in axes]
    hessian = {(i, i): 2 * centre - forward[i] - backward[i] for i in axes}
    for k, (i, j) in enumerate(itertools.combinations(axes, 2)):
        hessian[i, j] = forward[i] + forward[j] - centre - backward[dimensions + k]
    floor = 1e-3 * sum_unrolled(jnp.abs(x) for x in (*hessian.values(), *gradient)) + 1e-30
    for i in axes:
        hessian[i, i] = 1 / jnp.maximum(jnp.abs(hessian[i, i]), floor)
        for j in axes[i + 1 :]:
            gradient[j] -= hessian[i, j] * hessian[i, i] * gradient[i]
            for k in axes[j:]:
                hessian[j, k] -= hessian[i, j] * hessian[i, i] * hessian[i, k]
    for i in reversed(axes):
        gradient[i] = hessian[i, i] * (
            gradient[i] - sum(hessian[i, j] * gradient[j] for j in axes[i + 1 :])
        )
    return jnp.stack(gradient)


def maximize_newton(
    objective: Callable[..., Array], start: Array, spacings: Sequence[float], *per_start: Any
) -> tuple[Array, Array]:
    """The highest point (dimension, start) met from each start, and its value.

    `objective(points, *per_start)` maps (dimension, point) to (point,), and should change by about
    its own size over a unit distance. It is called once for each of the stencil's `spacings`, with
    the last axes of `per_start` repeated to match the points.
    """
    stencil = _make_stencil(len(start)).astype(start.dtype)[..., None]
    # All points lie along one axis, as the starts alone are too few to vectorise.
    per_point = materialize(jax.tree.map(lambda x: jnp.tile(x, stencil.shape[1]), per_start))

    def take_step(state: tuple[Array, ...], spacing: Array) -> tuple[tuple[Array, ...], None]:
        point, best, best_value = state
        points = materialize((point[:, None] + spacing * stencil).reshape(len(start), -1))
        values = materialize(objective(points, *per_point)).reshape(-1, start.shape[1])
        step = materialize(spacing * _compute_newton_step(values, len(start)))
        step *= jnp.minimum(1, _MAX_STEP * jax.lax.rsqrt(sum_unrolled(step**2) + 1e-30))
        # After a step that lowered the value, try again a third of the way from the best point.
        has_increased = values[0] >= best_value * (1 - 1e-6)
        next_point = jnp.where(has_increased, point + step, best + (point - best) / 3)
        return (
            next_point,
            jnp.where(has_increased, point, best),
            jnp.where(has_increased, values[0], best_value),
        ), None

    state = (start, start, jnp.full(start.shape[1:], -np.inf, start.dtype))
    (_, best, best_value), _ = jax.lax.scan(take_step, state, jnp.array(spacings, start.dtype))
    return best, best_value

"""The local maximiser of ln L for the search and the sampler: optax's L-BFGS, with backtracking.

The iterations run on the host around the caller's compiled value and gradient, so that the
likelihood, which is slow to compile, is not compiled into a second program.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from .._jax.compiling import jit_unoptimized

# The coordinates are whitened, so the initial inverse Hessian is the identity.
_LBFGS = optax.scale_by_lbfgs(memory_size=12, scale_init_precond=False)
_STEP_FRACTIONS = 0.3 ** np.arange(5)
_MIN_GAIN = 0.01  # in ln L, far below its statistical scatter
_MAX_SMALL_GAIN_COUNT = 3  # consecutive; L-BFGS may need two steps to learn a flat direction
_HESSIAN_STEP = 1e-4  # standard deviations
_MIN_CURVATURE = 3e-3  # limits a whitened axis to about 20 times its initial length

_create_memory = jit_unoptimized(_LBFGS.init)
_compute_direction = jit_unoptimized(_LBFGS.update)


class Objective[Aux](NamedTuple):
    """The value to maximise at one point. A non-finite value or gradient rejects the point."""

    value: float
    gradient: np.ndarray
    aux: Aux

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


def maximize_lbfgs[Aux](
    evaluate: Callable[[np.ndarray], Objective[Aux]],
    start: np.ndarray,
    *,
    axes: np.ndarray | None = None,
    gradient_tolerance: float = 0.0,
    max_step_length: float = 5.0,
    max_iterations: int = 60,
) -> tuple[np.ndarray, Objective[Aux]]:
    """Return the local maximum of `evaluate` above `start`, and the objective there.

    Args:
        axes: the columns along which to move, each about one standard deviation long. The default
            is the identity.
        gradient_tolerance: stop when the slope along every axis is at most this.
        max_step_length: of one iteration, in units of the axes.
    """
    size = len(start)
    # Zero columns give every subspace the same shapes, and so the same compiled update.
    axes = np.eye(size) if axes is None else np.pad(axes, ((0, 0), (0, size - axes.shape[1])))
    position, best = np.zeros(size), evaluate(start)
    memory, small_gain_count = _create_memory(position), 0
    for _ in range(max_iterations if best.is_finite else 0):
        slope = best.gradient @ axes
        if np.abs(slope).max() <= gradient_tolerance:
            break
        direction, memory = _compute_direction(-slope, memory, position)
        direction = np.asarray(direction)
        # Where the curvature has the wrong sign, the L-BFGS direction is reversed.
        step = np.sign(direction @ slope) * direction
        step /= max(1, np.linalg.norm(step) / max_step_length)
        for fraction in _STEP_FRACTIONS:
            trial = evaluate(start + axes @ (position + fraction * step))
            if trial.is_finite and trial.value > best.value:
                break
        else:
            break
        small_gain_count = small_gain_count + 1 if trial.value - best.value < _MIN_GAIN else 0
        position, best = position + fraction * step, trial
        if small_gain_count == _MAX_SMALL_GAIN_COUNT:
            break
    return start + axes @ position, best


def compute_whitening_axes(
    evaluate: Callable[[np.ndarray], Objective], x: np.ndarray
) -> np.ndarray:
    """Return the principal axes of the finite-difference Hessian at x, one sigma long."""
    gradient = evaluate(x).gradient
    steps = _HESSIAN_STEP * np.eye(len(x))
    differences = np.array([evaluate(x + step).gradient - gradient for step in steps])
    hessian = np.nan_to_num(differences / _HESSIAN_STEP, posinf=0, neginf=0)
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return axes / np.sqrt(np.maximum(np.abs(curvatures), _MIN_CURVATURE))


type ObjectiveFunction[Aux] = Callable[[Array], tuple[Array, Aux]]


def evaluate_objective[Aux](function: ObjectiveFunction[Aux], x: np.ndarray) -> Objective[Aux]:
    """Evaluate a pytree that maps x to (ln L, aux). Its arrays can change without recompiling."""
    (value, aux), gradient = jax.tree.map(np.asarray, _compute_value_and_gradient(function, x))
    return Objective(float(value) if np.isfinite(gradient).all() else -np.inf, gradient, aux)


def maximize_objective[Aux](
    function: ObjectiveFunction[Aux], start: np.ndarray
) -> tuple[np.ndarray, Objective[Aux]]:
    """Apply `maximize_lbfgs` to a function for `evaluate_objective`, whitened at `start`."""
    evaluate = functools.partial(evaluate_objective, function)
    return maximize_lbfgs(evaluate, start, axes=compute_whitening_axes(evaluate, start))


@jit_unoptimized
def _compute_value_and_gradient[Aux](
    function: ObjectiveFunction[Aux], x: Array
) -> tuple[tuple[Array, Aux], Array]:
    return jax.value_and_grad(function, has_aux=True)(x)

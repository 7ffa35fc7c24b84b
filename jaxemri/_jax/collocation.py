"""An ODE solver that evaluates the vector field at all the nodes of a step at once.

A Runge-Kutta step is a long sequence of scalar operations, and on a GPU each is a kernel launch.
Picard iteration on Chebyshev nodes (Clenshaw and Norton 1963) needs one vector operation and one
matrix product per iteration instead:

    y[j] <- y0 + (t1 - t0) sum over k of integration_matrix[k, j] f(t[k], y[k])

The unknowns are two lists of scalars: the state, and integrals of functions of the state, such as
phases. The integrals do not enter the vector field, so they are evaluated once per step.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
from numpy.polynomial import chebyshev

from .numerics import chebyshev_fit, chebyshev_nodes, chebyshev_sum, materialize, sum_unrolled

type Unknowns = tuple[list[Float[Array, ""]], list[Float[Array, ""]]]

# Absolute for the state, and relative for the integrals. The error estimate includes the last
# Picard update, which is about 20 times the remaining error.
_TOLERANCE = 1e-11
# A polynomial of degree 16 amplifies errors 5 times at this fraction of a step beyond its ends.
_MAX_EXTRAPOLATION = 5e-3
_MAX_STEP_COUNT = 400  # the longest orbits take about 30


def _stack_unknowns(unknowns: Unknowns) -> Array:
    return jnp.stack(jax.tree.leaves(unknowns))


def _unstack_like(values: Array, like: Unknowns) -> Unknowns:
    return jax.tree.unflatten(jax.tree.structure(like), jnp.unstack(values))


class ChebyshevInterpolation(diffrax.AbstractLocalInterpolation):
    """The dense output of one step: a Chebyshev series for each unknown's change since `t0`."""

    t0: Any
    t1: Any
    y0: Unknowns
    coefficients: Float[Array, "degree unknown"]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Unknowns:
        if t1 is not None:
            return jax.tree.map(jnp.subtract, self.evaluate(t1), self.evaluate(t0))
        return _unstack_like(self.evaluate_many(jnp.reshape(t0, 1))[:, 0], self.y0)

    def evaluate_many(self, t: Float[Array, " time"]) -> Float[Array, "unknown time"]:
        """Return the state's rows and then the integrals' rows, at the times `t`."""
        position = 2 * (t - self.t0) / jnp.where(self.t1 == self.t0, 1, self.t1 - self.t0) - 1
        changes = chebyshev_sum(self.coefficients[..., None], position)
        return _stack_unknowns(self.y0)[:, None] + changes


class ChebyshevPicard(diffrax.AbstractAdaptiveSolver):
    """Collocation at `node_count` Chebyshev nodes, by `iteration_count` Picard iterations.

    `y0` is the pair (state, integrals), and the vector field must not depend on the integrals.
    """

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar = ChebyshevInterpolation

    node_count: int = eqx.field(default=16, static=True)
    iteration_count: int = eqx.field(default=12, static=True)

    def order(self, terms: diffrax.AbstractTerm) -> int:
        return self.iteration_count

    def init(self, terms: diffrax.AbstractTerm, t0: Any, t1: Any, y0: Unknowns, args: Any) -> None:
        return None

    def func(self, terms: diffrax.AbstractTerm, t0: Any, y0: Unknowns, args: Any) -> Unknowns:
        return terms.vf(t0, y0, args)

    def step(
        self,
        terms: diffrax.AbstractTerm,
        t0: Any,
        t1: Any,
        y0: Unknowns,
        args: Any,
        solver_state: None = None,
        made_jump: Any = False,
    ) -> tuple[Unknowns, Unknowns, dict[str, Any], None, diffrax.RESULTS]:
        to_nodes, to_series = _compute_integration_matrices(self.node_count)
        weights = to_series.sum(1)
        t = t0 + (t1 - t0) * (chebyshev_nodes(self.node_count) + 1) / 2

        @jax.jit  # traced once for its two uses
        def compute_changes(states: list[Array]) -> tuple[list[Array], list[Array]]:
            def evaluate_node(t: Array, *state: Array) -> Unknowns:
                return terms.vf_prod(t, (list(state), y0[1]), args, terms.contr(t0, t1))

            return jax.vmap(evaluate_node)(t, *states)

        def apply_iteration(
            carry: tuple[list[Array], Any], _: None
        ) -> tuple[tuple[Any, Any], None]:
            changes = materialize(compute_changes(carry[0])[0])
            states = [
                y + _multiply_unrolled(c, to_nodes) for y, c in zip(y0[0], changes, strict=True)
            ]
            return (states, changes), None

        constant = [jnp.broadcast_to(y, self.node_count) for y in y0[0]]
        (states, changes), _ = jax.lax.scan(
            apply_iteration, (constant, constant), length=self.iteration_count - 1
        )
        final_changes = materialize(compute_changes(states))
        y1 = jax.tree.map(lambda y, change: y + (change * weights).sum(), y0, final_changes)
        final_changes = materialize(_stack_unknowns(final_changes))
        coefficients = materialize((final_changes @ to_series).T)

        last_update = jnp.abs(final_changes[: len(changes)] - jnp.stack(changes)).mean(1)
        truncation = jnp.abs(coefficients[-2:]).sum(0)
        error = _unstack_like(truncation + jnp.pad(last_update, (0, len(y0[1]))), y0)
        return y1, error, {"y0": y0, "coefficients": coefficients}, None, diffrax.RESULTS.successful


def _multiply_unrolled(vector: Array, matrix: np.ndarray) -> Array:
    """Return `vector @ matrix`, unrolled: for so small a matrix, a library call is slower."""
    return sum_unrolled(value * row for value, row in zip(jnp.unstack(vector), matrix, strict=True))


@functools.cache
def _compute_integration_matrices(node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return matrices from a function's node values to its integral's node values and series.

    They multiply from the right, and the step has unit length.
    """
    series = chebyshev.chebint(chebyshev_fit(node_count), lbnd=-1, scl=0.5, axis=1)
    return series @ chebyshev.chebvander(chebyshev_nodes(node_count), node_count).T, series


class _Progress(NamedTuple):
    t: Float[Array, ""]
    y: Float[Array, " unknown"]
    step_size: Float[Array, ""]
    values: Float[Array, "unknown time"]
    is_pending: Bool[Array, " time"]
    step_count: Array


def solve_from_origin(
    terms: diffrax.AbstractTerm,
    y0: Unknowns,
    times: Float[Array, " time"],
    *,
    max_step_size: float,
    solver: ChebyshevPicard | None = None,
    tolerance: float = _TOLERANCE,
) -> Float[Array, "unknown time"]:
    """Return the state's rows and then the integrals' rows at `times`, given `y0` at t = 0.

    `times` may lie on both sides of 0, and are held fixed in derivatives. The state's error is
    absolute, so it should hold logarithms. Values that cannot be reached are NaN.
    Wrap the caller in `differentiate_forward` for reverse-mode derivatives.
    """
    solver, times = solver or ChebyshevPicard(), jax.lax.stop_gradient(times)
    is_state = np.repeat([True, False], [len(y0[0]), len(y0[1])])

    def attempt_step(progress: _Progress) -> _Progress:
        # The side with the farthest pending time is finished first. The other restarts from 0.
        distances = jnp.where(progress.is_pending, times, 0)
        target = jnp.where(distances.max() > -distances.min(), distances.max(), distances.min())
        t0, y, step_size = jax.tree.map(
            functools.partial(jnp.where, target * progress.t < 0),
            (0.0, _stack_unknowns(y0), max_step_size),
            (progress.t, progress.y, progress.step_size),
        )
        t1 = t0 + jnp.clip(target - t0, -step_size, step_size)
        y1, error, dense_info, _, _ = solver.step(terms, t0, t1, _unstack_like(y, y0), None)
        y1 = _stack_unknowns(y1)

        scale = jnp.where(is_state, 1, jnp.maximum(jnp.abs(y), jnp.abs(y1)))
        error_ratio = jax.lax.stop_gradient(_stack_unknowns(error) / (tolerance * scale + 1e-300))
        error_ratio = jnp.where(jnp.isnan(error_ratio), np.inf, error_ratio).max()
        is_accepted = error_ratio <= 1
        growth = jnp.clip(0.85 * error_ratio ** (-1 / solver.order(terms)), 0.25, 2)

        length = jnp.abs(t1 - t0)
        is_in_step = jnp.abs(times - (t0 + t1) / 2) <= (0.5 + _MAX_EXTRAPOLATION) * length
        is_solved = is_accepted & is_in_step & progress.is_pending
        interpolation = ChebyshevInterpolation(t0=t0, t1=t1, **dense_info)
        values = interpolation.evaluate_many(jnp.where(is_solved, times, t0))
        return _Progress(
            *jax.tree.map(functools.partial(jnp.where, is_accepted), (t1, y1), (t0, y)),
            step_size=jnp.minimum(growth * length, max_step_size),
            values=jnp.where(is_solved, values, progress.values),
            is_pending=progress.is_pending & ~is_solved,
            step_count=progress.step_count + 1,
        )

    def is_running(progress: _Progress) -> Array:
        return progress.is_pending.any() & (progress.step_count < _MAX_STEP_COUNT)

    initial = _Progress(
        t=jnp.zeros(()),
        y=_stack_unknowns(y0),
        step_size=jnp.array(max_step_size, float),
        values=jnp.full((len(is_state), len(times)), np.nan),
        is_pending=jnp.isfinite(times),
        step_count=jnp.array(0),
    )
    return jax.lax.while_loop(is_running, attempt_step, initial).values


def differentiate_forward(function: Callable[[Array, Any], Any]) -> Callable[[Array, Any], Any]:
    """Return `function(inputs, constants)`, with every derivative taken from its forward Jacobian.

    A `while_loop` has no reverse-mode derivative. With this it has, to any order, for the cost of
    one forward derivative for each element of the vector `inputs`. `constants` are held fixed.
    """
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def apply_jacobian(primals: tuple[Array, Any], tangents: tuple[Array, Any]) -> Any:
        def compute_jacobian(inputs: Array, constants: Any) -> Any:
            return jax.jacfwd(lambda x: (function(x, constants),) * 2, has_aux=True)(inputs)

        jacobian, value = differentiate_forward(compute_jacobian)(*primals)
        return value, jax.tree.map(lambda leaf: (leaf * tangents[0]).sum(-1), jacobian)

    return wrapped

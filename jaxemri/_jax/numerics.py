"""Small numerical kernels that know no physics."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.experimental.layout import Layout, with_layout_constraint
from numpy.polynomial import Chebyshev, Polynomial, chebyshev


def evaluate_polynomial(x: Any, *coefficients: Any) -> Array:
    """Horner's rule, lowest power first, unrolled so that it fuses with its neighbours."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


@functools.cache
def _fit_cos_sin_series(is_double: bool) -> tuple[list[float], list[float]]:
    """cos(2 pi x) and sin(2 pi x) / x as polynomials in x^2, for |x| <= 1/2."""

    def fit_polynomial(function: Any, degree: int) -> list[float]:
        series = Chebyshev.interpolate(lambda y: function(np.sqrt(y)), degree, domain=[0, 0.25])
        return series.convert(kind=Polynomial).coef.tolist()

    degree = 9 if is_double else 5
    return (
        fit_polynomial(lambda x: np.cos(2 * np.pi * x), degree + 1),
        fit_polynomial(lambda x: 2 * np.pi * np.sinc(2 * x), degree),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
@functools.partial(jax.jit, static_argnums=1)
def cos_sin(turns: Array, dtype: Any = None) -> tuple[Array, Array]:
    """Cosine and sine of 2 pi `turns`, reduced at full precision and evaluated in `dtype`.

    XLA calls the C library for each sine on a CPU, whereas these polynomials vectorise.
    """
    x = (turns - jnp.round(turns)).astype(dtype or turns.dtype)
    cos, sin = _fit_cos_sin_series(x.dtype == jnp.float64)
    return evaluate_polynomial(x * x, *cos), x * evaluate_polynomial(x * x, *sin)


@cos_sin.defjvp
def _cos_sin_jvp(dtype: Any, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    cos, sin = cos_sin(primals[0], dtype)
    radians = 2 * np.pi * tangents[0].astype(cos.dtype)
    return (cos, sin), (-sin * radians, cos * radians)


_QUARTER_SINE = Chebyshev.interpolate(lambda y: 2 * np.pi * np.sinc(2 * y**0.5), 5, [0, 1 / 16])


def approximate_cos(turns: Array) -> Array:
    """cos(2 pi `turns`) to 3e-11, in half the time that `cos_sin` takes for it."""
    x = 0.25 - jnp.abs(turns - jnp.round(turns))
    return x * evaluate_polynomial(x * x, *_QUARTER_SINE.convert(kind=Polynomial).coef.tolist())


def sum_unrolled[Tree](terms: Iterable[Tree]) -> Tree:
    """An unrolled sum. For a few terms it fuses with its neighbours, as a reduction does not."""
    return functools.reduce(operator.add, terms)  # pyright: ignore[reportArgumentType]


def join_trees[Tree](join: Callable[..., Any], trees: Iterable[Tree], axis: int = 0) -> Tree:
    """One tree from several alike, by NumPy's or JAX's `stack` or `concatenate`."""
    return jax.tree.map(lambda *leaves: join(leaves, axis), *trees)


def sinc(turns: Any) -> Array:
    """sin(2 pi x) / (2 pi x) at x = `turns`, with right derivatives at 0."""
    nearest_integer = jnp.round(turns)
    x = turns - nearest_integer
    series = evaluate_polynomial(x * x, *_fit_cos_sin_series(turns.dtype == jnp.float64)[1])
    return (
        series
        * jnp.where(nearest_integer == 0, 1, x / jnp.where(nearest_integer == 0, 1, turns))
        / (2 * np.pi)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def sum_axis_unrolled(x: Array, axis: int) -> Array:
    """`sum_unrolled` along an axis. Its transpose is one broadcast, not a pad for each term."""
    return sum_unrolled(
        jax.lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])
    )


@sum_axis_unrolled.defjvp
def _short_sum_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> Any:
    return sum_axis_unrolled(primals[0], axis), tangents[0].sum(axis)


def chebyshev_nodes(count: int) -> np.ndarray:
    """Interior Chebyshev points of [-1, 1], in rising order."""
    return chebyshev.chebpts1(count)


def chebyshev_fit(count: int) -> np.ndarray:
    """The matrix that takes values at `chebyshev_nodes` (from the left) to series coefficients."""
    return np.linalg.inv(chebyshev.chebvander(chebyshev_nodes(count), count - 1)).T


def chebyshev_basis(x: Array, count: int) -> Array:
    """Return T_0(x) to T_(count - 1)(x) along a new first axis, in log2(`count`) operations."""
    basis = jnp.stack([jnp.ones_like(x), x])
    while len(basis) < count:  # T_(m + k) = 2 T_m T_k - T_(m - k)
        basis = materialize(
            jnp.concatenate([basis, 2 * basis[-1] * basis[1:] - basis[-2::-1]])[:count]
        )
    return basis[:count]


@jax.jit
def _evaluate_clenshaw(coefficients: Array, x: Array) -> Array:
    upper = lower = 0.0
    x = materialize(x)
    twice = 2 * x
    first, *others = jnp.unstack(coefficients)
    for coefficient in reversed(others):
        upper, lower = twice * upper + (coefficient - lower), upper
    return materialize(x * upper + (first - lower))


@jax.custom_jvp
def chebyshev_sum(coefficients: Array, x: Array) -> Array:
    """Clenshaw's rule along the first axis of `coefficients`; the rest broadcasts with `x`."""
    return _evaluate_clenshaw(coefficients, x)


def _compute_x_tangent(change: Array, _value: Array, coefficients: Array, x: Array) -> Array:
    derivative = chebyshev.chebder(np.eye(len(coefficients)))
    return chebyshev_sum(materialize(jnp.tensordot(derivative, coefficients, 1)), x) * change


def _compute_coefficient_tangent(
    change: Array, value: Array, coefficients: Array, x: Array
) -> Array:
    # One product with the basis. Through Clenshaw's rule, reverse mode makes a kernel a term.
    basis = chebyshev_basis(x, len(coefficients))
    change, basis = (
        z.reshape(len(z), *(1,) * (value.ndim + 1 - z.ndim), *z.shape[1:]) for z in (change, basis)
    )
    return materialize(jnp.einsum("k...,k...->...", change, basis))


@functools.partial(chebyshev_sum.defjvp, symbolic_zeros=True)
def _chebyshev_sum_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> Any:
    value = chebyshev_sum(*primals)
    rules = zip((_compute_coefficient_tangent, _compute_x_tangent), tangents, strict=True)
    nonzero = [(rule, change) for rule, change in rules if not isinstance(change, SymbolicZero)]
    return value, sum_unrolled(rule(change, value, *primals) for rule, change in nonzero)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Array) -> Array:
    """True if `flag` is true for any element of the enclosing `vmap`s.

    `lax.cond` on a batched flag runs both branches. On this one it still skips work.
    """
    return flag


@any_in_batch.def_vmap
def _any_in_batch_rule(_size: int, _batched: Any, flag: Array) -> tuple[Array, bool]:
    return any_in_batch(jnp.any(flag)), False


def materialize[Tree](tree: Tree) -> Tree:
    """The same values, computed once and kept in memory with the last axis contiguous.

    On a CPU, XLA would otherwise fuse their computation into each consumer, and repeat it for
    every element that they are broadcast to.
    """
    # A GPU's compiler weighs the cost of repeating work, and each extra kernel is a launch.
    return jax.tree.map(_constrain_layout, tree) if jax.default_backend() == "cpu" else tree


@jax.jit  # traced once for each shape
def _constrain_layout(x: Array) -> Array:
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))

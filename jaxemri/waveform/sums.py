"""The arithmetic at the data's cadence: the sum of one group's tracks in each block of a chunk.

Each sum takes the phases as `Blocks.fit_phases` gives them, and returns (block, channel, sample).
The m enter through as many real functions of alpha, which halves the work.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.devices import get_chunk_factor
from .._jax.numerics import (
    any_in_batch,
    approximate_cos,
    evaluate_polynomial,
    join_trees,
    materialize,
    sum_unrolled,
)
from .._jax.split_complex import SplitComplex
from .blocks import Blocks, compute_lagrange_weights, make_power_matrix
from .harmonics import Multiplets

# XLA divides a kernel among threads once it touches about 20 kB. That costs CPU time, so the light
# kernels stay under that size, and the heavy ones far above it.
_PRODUCT_BLOCKS, _MATRIX_BLOCKS = 2, 64
_LINEAR_TERM_COUNT = 8  # of the series over a chunk, that amplitudes linear in a block need
_TRUNCATION_WEIGHT = 0.03  # the sum of four terms of every track overstates their effect so much


class FactoredAmplitudes(eqx.Module):
    """Amplitudes that factor as `angular` (channel, l, m) times real `radial` (n, l, time)."""

    angular: SplitComplex
    radial: Array


def compute_track_weights(group: Multiplets, frequencies: Array, f_max: Any) -> Array:
    """Each track's weight (multiplet, m, T), which is 0 above `f_max`."""
    return jnp.where(
        jnp.abs(group.combine_fundamentals(frequencies)) < f_max, group.weight[:, None, None], 0
    )


def sum_factored(
    factors: FactoredAmplitudes, group: Multiplets, blocks: Blocks, phases: Array
) -> tuple[Array, Array]:
    """A sum over n, and then over l and m; and a bound on its error."""
    count, width, _ = factors.radial.shape
    radial = blocks.fit_series(factors.radial * group.weight.reshape(count, width, 1))
    powers = jnp.einsum("pq,bqnl->bnpl", make_power_matrix(4), blocks.evaluate_series(radial, 4))
    lowest, l = group.n[0], group.l[:width, None]
    angular = materialize(_to_precession_basis(factors.angular))

    def sum_batch(cycles: Array, x: Array, powers: Array) -> Array:
        phi, gamma, alpha = cycles[:, :, None]
        waves = [SplitComplex(1.0, 0.0), step := _compute_phasor(phi)]
        while len(waves) < count:
            waves.append(waves[-1] * (2 * step.real) - waves[-2])
        amplitude_values = (
            evaluate_polynomial(x[:, None], *power[..., None])
            for power in jnp.moveaxis(powers, 0, 2)
        )
        sums = materialize(
            sum_unrolled(wave * size for wave, size in zip(waves, amplitude_values, strict=False))
        )
        sums = materialize(sums * _compute_phasor(materialize(lowest * phi + l * gamma)))
        functions = list(enumerate(_compute_precession_basis(alpha, group.max_m)))
        return sum_unrolled(
            (sums[:, j, None] * sum_unrolled(angular[:, j, k, None] * f for k, f in functions)).real
            for j in range(width)
        )

    error = blocks.estimate_cubic_error(radial) * jnp.abs(angular.real).sum(-1).max()
    return _map_block_batches(sum_batch, _PRODUCT_BLOCKS, phases, blocks.x, powers), error


def sum_general(
    amplitudes: SplitComplex,
    frequencies: Array,
    f_max: Any,
    group: Multiplets,
    blocks: Blocks,
    phases: Array,
    tolerance: float,
) -> tuple[Array, Array]:
    """For amplitudes (channel, multiplet, m, node), by one matrix product in each block.

    Amplitudes whose relative nonlinearity is below `tolerance` are linear in a block.
    The second result bounds the error from amplitudes that change too fast for the nodes or blocks.
    """
    weights = materialize(compute_track_weights(group, frequencies, f_max))
    terms = materialize(_compute_real_terms(materialize(amplitudes) * weights))
    series = blocks.fit_series(terms)

    def sum_with_linear_amplitudes() -> tuple[Array, Array]:
        node_terms = blocks.evaluate_series(series[:_LINEAR_TERM_COUNT], 2)
        return _sum_terms(node_terms, group, blocks, phases), jnp.zeros(())

    def sum_with_cubic_amplitudes() -> tuple[Array, Array]:
        def evaluate_in_blocks(series: Array) -> Array:
            values = blocks.evaluate_series(series, 4)
            return jnp.moveaxis(values.reshape(-1, *values.shape[2:]), 0, -1)

        # A track is cut off block by block, so that no series has to follow the cut.
        uncut = (amplitudes * weights.any(-1, keepdims=True)).map(blocks.fit_series)
        in_band = uncut.map(evaluate_in_blocks) * compute_track_weights(
            group, evaluate_in_blocks(blocks.fit_series(frequencies)), f_max
        )
        node_terms = jnp.moveaxis(_compute_real_terms(in_band), -1, 0)
        sums = _sum_terms(node_terms.reshape(-1, 4, *node_terms.shape[1:]), group, blocks, phases)
        truncation_error = _TRUNCATION_WEIGHT * jnp.abs(uncut.real[-4:]).sum()
        return sums, truncation_error + blocks.estimate_cubic_error(uncut.real)

    error = blocks.estimate_nonlinearity(terms.reshape(-1, terms.shape[-1]))
    error += jnp.abs(series[_LINEAR_TERM_COUNT : 3 * _LINEAR_TERM_COUNT]).sum()
    is_nonlinear = error > tolerance * jnp.abs(series[0]).sum()
    return jax.lax.cond(
        any_in_batch(is_nonlinear), sum_with_cubic_amplitudes, sum_with_linear_amplitudes
    )


def _sum_terms(terms: Array, group: Multiplets, blocks: Blocks, phases: Array) -> Array:
    """From `_compute_real_terms` at each block's nodes: (block, node, channel, function, wave)."""
    n, l = (jnp.tile(index, 2)[:, None] for index in (group.n, group.l))
    quarter = np.repeat([0, 0.25], len(group.n))[:, None]
    nodes = terms.shape[1]

    def sum_batch(cycles: Array, x: Array, terms: Array) -> Array:
        phi, gamma, alpha = cycles[:, :, None]
        carrier = n * phi + l * gamma
        if group.m_offset is not None:
            carrier += jnp.tile(group.m_offset, 2)[:, None] * alpha
        waves = materialize(approximate_cos(carrier - quarter))
        sums = materialize(terms.reshape(len(x), -1, len(n)) @ waves).reshape(*terms.shape[:-1], -1)
        weights = compute_lagrange_weights(x, nodes)
        return sum_unrolled(
            function * sum_unrolled(sums[:, q, :, k] * weights[:, q, None] for q in range(nodes))
            for k, function in enumerate(_compute_precession_basis(alpha, group.max_m))
        )

    return _map_block_batches(sum_batch, _MATRIX_BLOCKS, phases, blocks.x, terms)


def _map_block_batches(
    function: Callable[..., Array], count: int, phases: Array, x: Array, rows: Array
) -> Array:
    """`function(the three phases, x, rows)`, for `count` blocks at a time."""

    def sum_batch(blocks: tuple[Array, Array, Array]) -> Array:
        powers, x, rows = materialize(blocks)
        return function(materialize(evaluate_polynomial(x, *powers.T[..., None])), x, rows)

    count = math.gcd(count * get_chunk_factor(), len(x))
    batches = tuple(
        array.reshape(-1, count, *array.shape[1:]) for array in (phases, x, materialize(rows))
    )
    return jax.lax.map(sum_batch, batches).reshape(len(x), -1, x.shape[1])


def _compute_phasor(cycles: Array) -> SplitComplex:
    return materialize(SplitComplex(approximate_cos(cycles), approximate_cos(cycles - 0.25)))


def _compute_precession_basis(alpha: Array, max_m: int) -> list[Any]:
    """1, then cos(m alpha), then sin(m alpha), for m = 1..`max_m`."""
    first = _compute_phasor(alpha)
    powers = [SplitComplex(1.0, 0.0), first]
    while len(powers) <= max_m:
        powers.append(powers[-1] * (2 * first.real) - powers[-2])
    powers = powers[1 : max_m + 1]
    return [1.0, *(z.real for z in powers), *(z.imag for z in powers)]


def _to_precession_basis(z: SplitComplex) -> SplitComplex:
    """From factors of exp(i m alpha), along the third axis, to those of the real basis."""
    max_m = z.real.shape[2] // 2
    pairs = [(z[:, :, max_m + m], z[:, :, max_m - m]) for m in range(1, max_m + 1)]
    sines = (SplitComplex(b.imag - a.imag, a.real - b.real) for a, b in pairs)
    return join_trees(jnp.stack, [z[:, :, max_m], *(a + b for a, b in pairs), *sines], 2)


def _compute_real_terms(amplitudes: SplitComplex) -> Array:
    """(channel, function of alpha, wave, T), where the waves are all cosines and then all sines."""
    z = _to_precession_basis(amplitudes)
    return jnp.concatenate([z.real, -z.imag], 1).swapaxes(1, 2)

"""Neighbouring samples in blocks, within which phases and amplitudes are polynomials in time.

A chunk is up to 128 blocks. Amplitudes are expensive and vary slowly, so they are computed at a few
nodes of each chunk only, which are denser near a plunge. Phases are computed at a few nodes of each
block.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import (
    chebyshev_fit,
    chebyshev_nodes,
    cos_sin,
    evaluate_polynomial,
    materialize,
)
from ..errors import is_concrete
from .inspiral import LogTimeMap

_BLOCK_SIZES = (128, 32)
_MAX_BLOCK_DURATION = 2048.0  # s
_BLOCKS_PER_CHUNK = 128  # in a chunk
_UNBLOCKED_CHUNK_LENGTH = 64  # in a chunk without blocks
_MIN_BLOCKED_SAMPLE_COUNT = 1024  # fewer are quicker without blocks
_PHASE_NODE_COUNT = 8  # in a block
AMPLITUDE_NODES = 48  # in a chunk


@dataclasses.dataclass(frozen=True)
class BlockPlan:
    """How an array of times is partitioned. This is static, so each choice compiles once."""

    block_size: int = 1  # samples; 1 if no neighbours are close enough to share anything
    skip_accuracy_check: bool = (
        True  # or else each chunk is checked, and may be summed sample by sample
    )
    parallel_chunk_count: int = 1  # chunks that are summed at once

    @classmethod
    def from_times(cls, t: Array) -> "BlockPlan":
        if t.size < _MIN_BLOCKED_SAMPLE_COUNT:
            return cls()
        if not is_concrete(t):
            return cls(_BLOCK_SIZES[0], skip_accuracy_check=False)
        times, dense_fractions = np.asarray(t).ravel(), {cls(): 0.0}
        for block in _BLOCK_SIZES:
            plan = cls(block, skip_accuracy_check=False)
            length = plan.get_chunk_length(t.size)
            full_chunks = times[: t.size - t.size % length].reshape(-1, length)
            last = np.pad(times[-length:], (0, max(length - t.size, 0)), "edge")
            is_dense = np.append(plan.is_dense(full_chunks), plan.is_dense(last))
            if is_dense.all():
                return cls(block)
            dense_fractions[plan] = is_dense.mean()
        return max(dense_fractions, key=dense_fractions.__getitem__)

    def get_chunk_length(self, size: int) -> int:
        if self.block_size == 1:
            return min(size, _UNBLOCKED_CHUNK_LENGTH)
        return self.block_size * min(8 * math.ceil(size / self.block_size / 8), _BLOCKS_PER_CHUNK)

    def is_dense(self, t: Any) -> Any:
        """Whether the times of a chunk (last axis) are close enough for blocks."""
        rows = t.reshape(*t.shape[:-1], t.shape[-1] // self.block_size, self.block_size)
        first, last = rows.min(-1), rows.max(-1)
        are_blocks_short = (last - first).max(-1) <= _MAX_BLOCK_DURATION
        return are_blocks_short & (
            last.max(-1) - first.min(-1) <= _BLOCKS_PER_CHUNK * _MAX_BLOCK_DURATION
        )


def make_power_matrix(count: int) -> np.ndarray:
    """The matrix from values at `chebyshev_nodes` to a polynomial's coefficients (first axis)."""
    return np.linalg.inv(np.vander(chebyshev_nodes(count), increasing=True))


def compute_lagrange_weights(x: Array, count: int) -> Array:
    """The weight of each of `count` Chebyshev nodes at x (block, sample): (block, node, sample)."""
    return materialize(evaluate_polynomial(x[:, None], *make_power_matrix(count)[..., None]))


class Blocks(eqx.Module):
    """One chunk. In a block, x runs from -1 to 1 over the times that have signal."""

    x: Array  # (block, sample)
    middle: Array  # s, (block, 1)
    half_width: Array
    time_map: LogTimeMap
    nodes: Array  # the times at which amplitudes are needed

    def __init__(self, rows: Array, span: Array, time_map: LogTimeMap) -> None:
        """From times (block, sample), the signal's `span`, and its inspiral's time map."""
        fixed, span, time_map = jax.lax.stop_gradient((rows, span, time_map))
        # Polynomials must not reach past the signal's ends, where the orbit has a kink.
        last = jnp.minimum(jnp.maximum(fixed.max(1), span[0] + 1), span[1])
        first, last = materialize((jnp.minimum(jnp.maximum(fixed.min(1), span[0]), last - 1), last))
        self.middle, self.half_width = (last + first)[:, None] / 2, (last - first)[:, None] / 2
        self.x = materialize(
            jnp.clip((rows - self.middle) * materialize(1 / self.half_width), -2, 2)
        )
        self.time_map = materialize(time_map.restrict_to_interval(first.min(), last.max()))
        self.nodes = materialize(self.time_map.to_time(chebyshev_nodes(AMPLITUDE_NODES)))

    def _compute_node_times(self, count: int) -> Array:
        return self.middle + self.half_width * chebyshev_nodes(count)

    def fit_series(self, values: Array) -> Array:
        """Chebyshev series on the chunk's time map (term, ...), from values (..., node)."""
        return materialize(jnp.einsum("nk,...n->k...", chebyshev_fit(AMPLITUDE_NODES), values))

    def evaluate_series(self, series: Array, count: int) -> Array:
        """The leading terms of `series`, at `count` Chebyshev nodes a block: (block, node, ...)."""
        position = jnp.clip(self.time_map.to_position(self._compute_node_times(count)), -1, 1)
        cycles = materialize(jnp.arccos(position) / (2 * np.pi))
        basis = materialize(cos_sin(cycles[..., None] * np.arange(len(series)))[0])
        return materialize(jnp.tensordot(basis, series, 1))

    def estimate_nonlinearity(self, values: Array) -> Array:
        """The summed deviation of rows of values (row, node) from linearity within a block."""
        t, values = self.nodes[2::4], values[:, 2::4]
        curvature = jnp.diff(jnp.diff(values) / jnp.diff(t)) / (t[2:] - t[:-2])
        return jnp.abs(curvature).sum(0).max() * self.half_width.max() ** 2 / 2

    def estimate_cubic_error(self, series: Array) -> Array:
        """The summed error of cubics for `series` (term, ...) in the block nearest to the plunge.

        That is the size of the quartic Chebyshev term, which a cubic omits.
        """
        t = self.time_map.stop - self.half_width.max() * (1 - chebyshev_nodes(5))
        angles = jnp.arccos(jnp.clip(self.time_map.to_position(t), -1, 1))
        quartic = chebyshev_fit(5)[:, 4] @ jnp.cos(angles[:, None] * np.arange(len(series)))
        return jnp.abs(jnp.tensordot(materialize(quartic), series, 1)).sum()

    def fit_phases(self, cycles: Callable[[Array], Array]) -> Array:
        """Polynomials in x for three phases, without their whole cycles: (block, 3, power)."""
        values = cycles(self._compute_node_times(_PHASE_NODE_COUNT))
        values -= jnp.round(values[..., :1])
        return materialize(jnp.einsum("qn,pbn->bpq", make_power_matrix(_PHASE_NODE_COUNT), values))

"""Sums tracks into time series, a chunk at a time."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import is_eager
from .._jax.devices import get_chunk_factor
from .._jax.numerics import any_in_batch, materialize
from .._jax.split_complex import SplitComplex
from ..errors import InputError, as_float64, is_concrete
from .blocks import BlockPlan, Blocks
from .harmonics import Multiplets, reduce_groups
from .inspiral import Inspiral, LogTimeMap
from .source import AbstractSource
from .sums import FactoredAmplitudes, compute_track_weights, sum_factored, sum_general

PRECISE_KNOT_COUNT = 48

# From times to their series (channel, time), and whether it is inaccurate.
ChunkFunction = Callable[[Array], tuple[Array, Array]]


def convert_times(t: Any) -> Array:
    t = as_float64("t", t)
    if t.size == 0:
        raise InputError("t is empty")
    if is_concrete(t) and not np.isfinite(t).all():
        raise InputError("t must be finite")
    return t


@dataclasses.dataclass(frozen=True)
class Envelope:
    """What varies slowly, at some times (T,).

    A `factors` is a faster form of the amplitudes, for a signal without an `f_max`.
    """

    amplitudes: Callable[[Multiplets], SplitComplex]  # (channel, multiplet, m, T)
    frequencies: Array  # of Phi, gamma and alpha: (3, T)
    factored_amplitudes: Callable[[Multiplets], FactoredAmplitudes | None] = lambda group: None


@dataclasses.dataclass(frozen=True)
class Signal:
    """Re sum of envelope(t) exp(i Phase(t - delay(t))), over the tracks below `f_max` [Hz]."""

    inspiral: Inspiral
    initial_phase_cycles: Array
    delay: Callable[[Array], Array]
    envelope: Callable[[Array], Envelope]
    channels: int
    groups: Multiplets
    max_n: Array
    amplitude_tolerance: float  # of a chunk's peak, for the error of its amplitudes
    f_max: Array | float = np.inf
    observing: Callable[[Array], Array | bool] = lambda t: True  # the series is zero elsewhere

    def sample_series(self, t: Array, plan: BlockPlan) -> tuple[Array, Array]:
        """The series (channel, *t.shape), and whether an unchecked `plan` was inaccurate."""
        inspiral, time_map = self.inspiral, self.inspiral.time_map
        arrivals = self._compute_arrival_times(
            jnp.stack([inspiral.begin, inspiral.end, time_map.stop])
        )
        span, time_map = arrivals[:2], LogTimeMap(time_map.start, arrivals[2], time_map.timescale)
        sum_samples = functools.partial(self._map_chunks, self._sum_samples, BlockPlan())

        def has_signal(t: Array) -> Array:
            return (t >= span[0]) & (t < span[1]) & self.observing(t)

        def sum_blocks(t: Array) -> tuple[Array, Array]:
            series, is_inaccurate = self._sum_blocks(
                Blocks(t.reshape(-1, plan.block_size), span, time_map)
            )
            if plan.skip_accuracy_check:
                return series, is_inaccurate
            needs_sample_sum = any_in_batch(is_inaccurate | ~plan.is_dense(t))
            return jax.lax.cond(
                needs_sample_sum, sum_samples, lambda _: (series, jnp.array(False)), t
            )

        def sum_blocks_with_signal(t: Array) -> tuple[Array, Array]:
            zeros = jnp.zeros((self.channels, len(t))), jnp.array(False)
            return jax.lax.cond(any_in_batch(has_signal(t).any()), sum_blocks, lambda _: zeros, t)

        if plan.block_size == 1:
            series, is_inaccurate = sum_samples(t.ravel())
        else:
            series, is_inaccurate = self._map_chunks(sum_blocks_with_signal, plan, t.ravel())
        return jnp.where(has_signal(t), series.reshape(-1, *t.shape), 0), is_inaccurate

    def _compute_arrival_times(self, emitted: Array) -> Array:
        """The arrival times of a wave that was `emitted` at these times, which may be infinite."""
        t = finite = jnp.where(jnp.isfinite(emitted), emitted, self.inspiral.time_map.start)
        t = jax.lax.fori_loop(0, 3, lambda _, t: finite + self.delay(t), t)  # four digits a pass
        return jax.lax.stop_gradient(jnp.where(jnp.isfinite(emitted), t, emitted))

    def _compute_phase_cycles(self, t: Array) -> Array:
        initial = self.initial_phase_cycles.reshape(3, *(1,) * t.ndim)
        return materialize(
            self.inspiral.evaluate_phase_cycles(materialize(t - self.delay(t))) + initial
        )

    def _map_chunks(
        self, function: ChunkFunction, plan: BlockPlan, t: Array
    ) -> tuple[Array, Array]:
        """The result is filled in place, as two copies would cost as much as the sums."""
        chunk_length = plan.get_chunk_length(len(t))
        parallel_count = min(plan.parallel_chunk_count, len(t) // chunk_length) or 1
        length = parallel_count * chunk_length
        padded = jnp.pad(t, (0, max(length - len(t), 0)), "edge")

        @jax.checkpoint
        def sum_chunks(t: Array) -> tuple[Array, Array]:
            if parallel_count == 1:
                return function(t)
            return jax.vmap(function, out_axes=(1, 0))(t.reshape(parallel_count, -1))

        def write_chunk(series: Array, start: Array) -> tuple[Array, Array]:
            part, is_inaccurate = sum_chunks(jax.lax.dynamic_slice(padded, [start], [length]))
            part = part.reshape(-1, length)
            return jax.lax.dynamic_update_slice_in_dim(series, part, start, 1), is_inaccurate

        # The last chunks overlap those before them.
        starts = jnp.asarray(np.minimum(np.arange(0, len(t), length), len(padded) - length))
        series, is_inaccurate = jax.lax.scan(
            write_chunk, jnp.zeros((self.channels, len(padded))), starts
        )
        return series[:, : len(t)], is_inaccurate.any()

    def _sum_samples(self, t: Array) -> tuple[Array, Array]:
        cycles, envelope = self._compute_phase_cycles(t), self.envelope(t)

        def add_group(total: Array, group: Multiplets) -> Array:
            weights = compute_track_weights(group, envelope.frequencies, self.f_max)
            waves = materialize(
                SplitComplex.from_phase_cycles(group.combine_fundamentals(cycles)) * weights
            )
            return total + materialize((materialize(envelope.amplitudes(group)) * waves).real).sum(
                (1, 2)
            )

        total = reduce_groups(
            add_group, jnp.zeros((self.channels, len(t))), self.groups, self.max_n
        )
        return total, jnp.array(False)

    def _sum_blocks(self, blocks: Blocks) -> tuple[Array, Array]:
        phases, envelope = (
            blocks.fit_phases(self._compute_phase_cycles),
            self.envelope(blocks.nodes),
        )

        def add_group(state: tuple[Array, Array], group: Multiplets) -> tuple[Array, Array]:
            if factors := envelope.factored_amplitudes(group):
                sums, error = sum_factored(factors, group, blocks, phases)
            else:
                envelope_values = (envelope.amplitudes(group), envelope.frequencies, self.f_max)
                sums, error = sum_general(
                    *envelope_values, group, blocks, phases, self.amplitude_tolerance
                )
            return state[0] + sums, state[1] + error

        zeros = jnp.zeros((len(blocks.x), self.channels, blocks.x.shape[1])), jnp.zeros(())
        total, error = reduce_groups(add_group, zeros, self.groups, self.max_n)
        is_inaccurate = error > self.amplitude_tolerance * jnp.abs(total[:, :, 0]).max()
        return total.swapaxes(0, 1).reshape(self.channels, -1), is_inaccurate


def synthesize_series(
    kernel: Callable[..., Any], source: AbstractSource, t: Array, *args: Any
) -> Array:
    """The series from `kernel(source, t, sampling, *args)`, which returns `Signal.sample_series`.

    Code that checks each chunk takes longer to compile. So a plain call first goes without, and
    starts again in the rare case that it must: a light black hole's plunge, as TDI sees it.
    """
    plan = BlockPlan.from_times(t)
    if is_eager():
        # What a batch of sources leaves of a GPU goes to the chunks of each.
        source_count = math.prod(getattr(source, "shape", ()))
        plan = dataclasses.replace(
            plan, parallel_chunk_count=max(get_chunk_factor() // max(source_count, 1), 1)
        )
        series, is_inaccurate = kernel(source, t, plan, *args)
        if not np.any(np.asarray(is_inaccurate)):
            return series
    return kernel(
        source, t, dataclasses.replace(plan, skip_accuracy_check=plan.block_size == 1), *args
    )[0]

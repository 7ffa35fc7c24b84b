"""The search paper's 7-D statistic: the 8-D one at the best of many shifts in time.

A shift turns each track by its frequency times the lag. The three initial phases absorb the mean
frequencies, so what is left varies only as fast as the tracks sweep. A scan therefore steps
through the lags in long strides, many to one table look-up, and a few exact evaluations follow.
"""

import numbers
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..errors import InputError, as_float64, is_concrete
from ..waveform.inspiral import Inspiral
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from ..waveform.status import Cause
from .angles import compute_inner_products, maximize_angles
from .filters import AbstractBank, Filters
from .quadrupole_angles import AngleGrid
from .segments import NODES

# In cycles of the tracks' rms sweep. A signal's rho falls by 14% over half a stride.
_STRIDE = 0.125
_STRIDES_PER_LOOKUP = 7  # a look-up is valid this far each way, as a segment then turns but little
_MAX_STRIDE_FRACTION = 1e-3  # of the data, for tracks that hardly sweep or have no signal
_PEAK_COUNT = 3  # of the scan, that are evaluated exactly
_SIDE_OFFSET = 0.1  # strides, between the exact evaluations that place the best peak
_DEFAULT_LAGS = 1000
_STENCIL = np.array([-1.0, 0.0, 1.0])


class _Likelihood(Protocol):
    """The part of a likelihood that the scan uses."""

    @property
    def bank(self) -> AbstractBank: ...

    @property
    def grid(self) -> AngleGrid: ...

    def maximize_single(
        self, source: AbstractSource, inspiral: Inspiral
    ) -> tuple[tuple[Array, AbstractSource], Array]: ...


def convert_lags(lags: Any, dt: float) -> Array:
    """Shifts [s], from an array of them or from a number of samples about 0."""
    lags = _DEFAULT_LAGS if lags is None else lags
    if isinstance(lags, numbers.Integral) and not isinstance(lags, bool):
        lags = dt * (np.arange(int(lags)) - int(lags) // 2)
    lags = as_float64("lags", lags)
    if lags.ndim != 1 or not lags.size or (is_concrete(lags) and not np.isfinite(lags).all()):
        raise InputError("lags must be a positive count, or a vector of finite shifts in seconds")
    return lags


def _shift_source(source: AbstractSource, lag: Array) -> AbstractSource:
    return eqx.tree_at(lambda s: s.t_ref, source, source.t_ref + lag)


class _ShiftableFilters(eqx.Module):
    """The filters of a source, node by node, so that they can follow a small shift in time."""

    filters: Filters
    outputs: SplitComplex  # (polarisation, multiplet, m, node)
    sweeps: Array  # Hz; each track's frequency less what the phases absorb: (multiplet, m, node)
    stride: Array  # s
    covered: Array

    def __init__(self, bank: AbstractBank, source: AbstractSource) -> None:
        inspiral = bank.solve_inspiral(source)
        self.filters, self.covered = bank.compute_filters(source, inspiral, jnp.float32)
        segmented = bank.segment_orbit(source, inspiral)
        weights = materialize(
            bank.compute_interpolation_weights(segmented.position.ravel(), jnp.float32)
        )

        def interpolate_to_nodes(x: Array) -> Array:
            return materialize(jnp.matmul(x.astype(jnp.float32), weights, precision="highest"))

        tracks = segmented.view.compute_basis_tracks(bank.multiplets, jnp.float32).map(
            interpolate_to_nodes
        )
        terms = bank.look_up(segmented, jnp.float32)[0].map(lambda x: x.reshape(*x.shape[:3], -1))
        self.outputs = materialize((tracks * materialize(terms)[:, None]).sum(0))

        in_band = terms.real[0] != 0
        seconds = bank.compute_observed_time(segmented.segments).ravel().astype(jnp.float32)
        power = materialize(sum_unrolled(sum_unrolled(tracks.dot(tracks))) * seconds * in_band)
        power = materialize(power / (power.sum() + 1e-30))
        frequencies = interpolate_to_nodes(segmented.view.orbit.frequencies)
        means = (frequencies * power.sum((0, 1))).sum(-1, keepdims=True)
        self.sweeps = materialize(
            bank.multiplets.combine_fundamentals(frequencies - means).astype(jnp.float32)
        )
        rms_sweep = jnp.sqrt((power * self.sweeps**2).sum()).astype(float)
        self.stride = jnp.fmin(_STRIDE / rms_sweep, _MAX_STRIDE_FRACTION * bank.duration)

    def compute_outputs(self, shifts: Array) -> SplitComplex:
        """The filters' outputs after each of some `shifts` [s], which make the first axis."""
        cycles = -shifts.astype(jnp.float32)[:, None, None, None] * self.sweeps
        rotated = self.outputs[None] * materialize(SplitComplex.from_phase_cycles(cycles))[:, None]
        # A reduction is slow in XLA, so an unrolled sum does most of it.
        rotated = materialize(rotated.map(lambda x: x.reshape(*x.shape[:-1], NODES, -1)).sum(4))
        return materialize(rotated.map(lambda x: x.sum(-1)))

    def compute_stride_snr(
        self, grid: AngleGrid, source: AbstractSource, model: AbstractModel, shift: Array
    ) -> Array:
        """The SNR at the ends and middle of a stride, for the best angles at its middle."""

        def make_filters(outputs: SplitComplex) -> Filters:
            return eqx.tree_at(lambda filters: filters.outputs, self.filters, outputs)

        outputs = self.compute_outputs(shift + self.stride / 2 * _STENCIL)
        best = maximize_angles(make_filters(outputs[1]), grid, source, model, is_coarse=True)
        correlation, norm = jax.vmap(
            lambda x: compute_inner_products(make_filters(x), best, model)
        )(outputs)
        return correlation * jax.lax.rsqrt(norm + 1e-30)


def _find_parabola_vertex(values: Array) -> Array:
    """Where the parabola through values at -1, 0 and 1 is highest; far off if it has no maximum."""
    before, here, after = values
    return (after - before) / 2 / jnp.maximum(2 * here - before - after, 1e-30)


def _find_last_index(lags: Array, limit: Array) -> Array:
    return jnp.searchsorted(lags, limit, side="right") - 1


def _find_nearest_lag(lags: Array, lag: Array) -> Array:
    return lags[jnp.searchsorted((lags[1:] + lags[:-1]) / 2, lag)]


def _scan_lags(likelihood: _Likelihood, source: AbstractSource, lags: Array) -> tuple[Array, Array]:
    """The highest peaks, as rows of (value, lag, stride), and if every look-up was covered."""

    def scan_lookup(state: tuple) -> tuple:
        index, stride, peaks, is_covered = state
        farthest = lags[_find_last_index(lags, lags[index] + 2 * _STRIDES_PER_LOOKUP * stride)]
        centre_lag = (lags[index] + farthest) / 2
        shiftable = _ShiftableFilters(likelihood.bank, _shift_source(source, centre_lag))
        last = jnp.maximum(
            _find_last_index(lags, centre_lag + _STRIDES_PER_LOOKUP * shiftable.stride), index
        )

        def scan_stride(state: tuple[Array, Array]) -> tuple[Array, Array]:
            index, peaks = state
            # rho can be highest at either end of the lags without a peak, so each stands alone.
            limit = jnp.where(index == 0, 0, jnp.minimum(last, len(lags) - 2))
            end = jnp.minimum(_find_last_index(lags, lags[index] + shiftable.stride), limit)
            end = jnp.maximum(end, index)
            middle, half = (lags[index] + lags[end]) / 2, shiftable.stride / 2
            values = shiftable.compute_stride_snr(
                likelihood.grid, source, likelihood.bank.model, middle - centre_lag
            )
            vertex = middle + half * _find_parabola_vertex(values)
            lag = _find_nearest_lag(lags, jnp.clip(vertex, lags[index], lags[end]))
            x = (lag - middle) / half
            peak_value = values @ jnp.stack([x * (x - 1) / 2, 1 - x**2, x * (x + 1) / 2])
            # The flank of a peak that lies in another stride should not crowd out other peaks.
            is_on_flank = jnp.abs(_find_nearest_lag(lags, vertex) - lag) > half / 2
            peak = jnp.stack([jnp.where(is_on_flank, 0.95, 1) * peak_value, lag, shiftable.stride])
            lowest = peaks[:, 0].argmin()
            return end + 1, peaks.at[lowest].set(
                jnp.where(peak[0] > peaks[lowest, 0], peak, peaks[lowest])
            )

        index, peaks = jax.lax.while_loop(
            lambda state: state[0] <= last, scan_stride, (index, peaks)
        )
        return index, shiftable.stride, peaks, is_covered & shiftable.covered

    peaks = jnp.tile(jnp.stack([-np.inf, lags[0], 1.0]), (_PEAK_COUNT, 1))
    first = (jnp.zeros((), jnp.int32), jnp.zeros(()), peaks, jnp.array(True))
    return jax.lax.while_loop(lambda state: state[0] < len(lags), scan_lookup, first)[2:]


def maximize_over_lags(
    likelihood: _Likelihood, source: AbstractSource, lags: Array
) -> tuple[tuple[Array, AbstractSource], Array]:
    """The 8-D statistic at the best of `lags` [s], for one valid source."""
    lags = jnp.sort(jax.lax.stop_gradient(lags))
    peaks, is_covered = _scan_lags(likelihood, jax.lax.stop_gradient(source), lags)

    def evaluate_lag(rho_values: Array, step: Array) -> tuple[Array, Any]:
        # First the peaks, then each side of the highest, then the vertex of their parabola.
        best_peak = rho_values[:_PEAK_COUNT].argmax()
        centre, side_offset = peaks[best_peak, 1], _SIDE_OFFSET * peaks[best_peak, 2]
        offset = _find_parabola_vertex(
            jnp.stack([rho_values[_PEAK_COUNT], rho_values[best_peak], rho_values[_PEAK_COUNT + 1]])
        )
        vertex = _find_nearest_lag(lags, centre + side_offset * jnp.clip(offset, -3, 3))
        shifted = _shift_source(
            source, jnp.r_[peaks[:, 1], centre - side_offset, centre + side_offset, vertex][step]
        )
        found = likelihood.maximize_single(shifted, likelihood.bank.solve_inspiral(shifted))
        return rho_values.at[step].set(jax.lax.stop_gradient(found[0][0])), found

    rho_values, found = jax.lax.scan(
        evaluate_lag, jnp.zeros(_PEAK_COUNT + 3), jnp.arange(_PEAK_COUNT + 3)
    )
    best_index = (
        rho_values.at[_PEAK_COUNT:-1].set(-1).argmax()
    )  # the two sides need not be among the lags
    maximum, cause = jax.tree.map(lambda leaf: leaf[best_index], found)
    return maximum, jnp.maximum(cause, jnp.where(is_covered, Cause.OK, Cause.OUTSIDE_TABLES))

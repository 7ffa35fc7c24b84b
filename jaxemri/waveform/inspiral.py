"""A solved inspiral: smooth series in time for the orbit's phases, frequencies and eccentricity."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import chebyshev_fit, chebyshev_nodes, chebyshev_sum, materialize


class LogTimeMap(eqx.Module):
    """Maps the times [start, stop] onto [-1, 1], stretching the fast approach to a plunge.

    The map is logarithmic in the time left until `stop + timescale`.
    """

    start: Array
    stop: Array
    timescale: Array

    @property
    def _e_fold_count(self) -> Array:
        return jnp.log1p((self.stop - self.start) / self.timescale)

    def to_position(self, t: Array) -> Array:
        return 1 - 2 * jnp.log1p((self.stop - t) / self.timescale) / self._e_fold_count

    def to_time(self, position: Array | np.ndarray) -> Array:
        return self.stop - self.timescale * jnp.expm1((1 - position) / 2 * self._e_fold_count)

    def compute_time_derivative(self, t: Array) -> Array:
        """dt / d(position)."""
        return (self.stop - t + self.timescale) * self._e_fold_count / 2

    def restrict_to_interval(self, start: Array, stop: Array) -> "LogTimeMap":
        """About the same stretching, on a part of the interval.

        The timescale is rounded, so that nodes from this map are fixed for small changes of
        the source, as its derivatives assume.
        """
        timescale = jax.lax.stop_gradient(self.timescale + jnp.maximum(self.stop - stop, 0))
        return LogTimeMap(start, stop, jnp.exp2(jnp.round(2 * jnp.log2(timescale)) / 2))


class Orbit(eqx.Module):
    """The orbit at some times. The first axis of phases and frequencies is Phi, gamma, alpha."""

    phase_cycles: Array  # phase gained since the source's t_ref, in cycles
    frequencies: Array  # Hz
    rapidity: Array  # artanh(e), which keeps its digits as e nears 1
    elements: tuple[Array, ...] = ()  # any other orbital elements that the model needs

    @property
    def e(self) -> Array:
        return jnp.tanh(self.rapidity)


class Inspiral(eqx.Module):
    """An orbit as a function of barycentric time, within the span for which it was solved."""

    time_map: LogTimeMap
    series: Array  # (degree, row): three phases, ln(nu), two frequency ratios, rapidity, elements
    begin: Array  # the signal lasts from here, or from before the span if -inf ...
    end: Array  # ... to here, or beyond the span if +inf
    cause: Array  # a Cause

    @classmethod
    def from_samples(cls, t: Array, orbit: Orbit, timescale: Array, **fields: Array) -> "Inspiral":
        """Interpolate an orbit known at times that are a smooth image of Chebyshev extrema."""
        time_map = jax.lax.stop_gradient(LogTimeMap(t[0], t[-1], timescale))
        nu = orbit.frequencies[:1]
        elements = jnp.stack([orbit.rapidity, *orbit.elements])
        values = [orbit.phase_cycles, jnp.log(nu), orbit.frequencies[1:] / nu, elements]
        # Barycentric interpolation stays spectrally accurate on mapped nodes
        # (Baltensperger, Berrut and Noel 1999), so no root of t(s) is needed.
        signs = (-1.0) ** np.arange(len(t))
        signs[[0, -1]] /= 2
        weights = signs[:, None] / (chebyshev_nodes(len(t)) - time_map.to_position(t)[:, None])
        resampled = jnp.concatenate(values) @ weights / weights.sum(0)
        series = materialize((resampled @ chebyshev_fit(len(t))).T)
        return cls(time_map, series, **fields)

    def _evaluate_rows(self, rows: slice, t: Array) -> Array:
        first = jnp.where(self.begin > -jnp.inf, self.begin, self.time_map.start)
        last = jnp.where(self.end < jnp.inf, self.end, self.time_map.stop)
        clipped_times = jnp.where(t < first, first, jnp.where(t > last, last, t))
        series = self.series[:, rows].reshape(len(self.series), -1, *(1,) * t.ndim)
        return chebyshev_sum(series, self.time_map.to_position(clipped_times))

    def evaluate_phase_cycles(self, t: Array) -> Array:
        """The phases alone."""
        return self._evaluate_rows(slice(0, 3), t)

    def __call__(self, t: Array) -> Orbit:
        """The orbit at times of any shape. Outside [begin, end] it keeps the nearest values."""
        rows = self._evaluate_rows(slice(None), t)
        nu = jnp.exp(rows[3:4])
        return Orbit(rows[:3], jnp.concatenate([nu, nu * rows[4:6]]), rows[6], tuple(rows[7:]))

    def is_active(self, t: Array) -> Array:
        return (t >= self.begin) & (t < self.end)

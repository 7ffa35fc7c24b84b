"""The adiabatic equations of a Kerr inspiral, and the boundaries of the tables' domain.

The independent variable is s = ln(initial delta / delta), with delta = p - p_sep. The state is the
change in ln(e) and in artanh(x), so circular and equatorial orbits stay so exactly.
"""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.collocation import Unknowns
from ..._jax.numerics import materialize
from ...waveform.parameters import Role
from ..adiabatic import AbstractAdiabaticEquations
from ..effects import Effect, apply_effects, replace_zero
from .fluxes import FluxSeries, compute_element_rates, compute_fluxes, evaluate_series
from .geodesics import (
    Elements,
    compute_constants,
    compute_frequencies,
    compute_separatrix,
    make_average_grid,
)
from .source import PLUNGE_DELTA, KerrSource, is_equatorial

MAX_DELTA = 200.0
# The fits' samples reach this far in. Initial values here are followed back to the plunge.
_MIN_INITIAL_DELTA = 0.0015
_MAX_SPINS, _MAX_ECCENTRICITIES = (0.998, 0.99), (0.8, 0.7)  # equatorial, inclined
# Finite differences step across the limits, and a window starts some minutes before its first
# sample. This far beyond a limit the fits' errors are at most 1.5 times those on it.
_SPIN_MARGIN, _ECCENTRICITY_MARGIN = 2e-5, 1e-3
_BOUNDARY_TOLERANCE = 1e-5  # relative; `at_time` can put initial values on a boundary
_MIN_ECCENTRICITY = 1e-12  # keeps the logarithm finite for a circular orbit


class InitialOrbit(NamedTuple):
    a: Array
    delta: Array
    e: Array
    x: Array


_PLACEHOLDER = InitialOrbit._make(np.array([0.5, 4.0, 0.1, 1.0]))


class KerrEquations(AbstractAdiabaticEquations):
    """The equations of one source. Without `inclined` fluxes, it must be equatorial."""

    state_size: ClassVar[int] = 2

    inputs: tuple[InitialOrbit, dict[str, Array]]  # and the parameters that effects may read
    source: KerrSource
    is_in_domain: Array
    equatorial: FluxSeries
    inclined: FluxSeries | None
    effects: tuple[Effect, ...] = eqx.field(static=True)

    def __init__(
        self,
        source: KerrSource,
        equatorial: FluxSeries,
        inclined: FluxSeries | None,
        effects: tuple[Effect, ...],
    ) -> None:
        self.source, self.effects = source, effects
        self.equatorial, self.inclined = equatorial, inclined
        is_planar = is_equatorial(source.x0)
        max_spin = jnp.where(is_planar, *_MAX_SPINS) + _SPIN_MARGIN
        max_eccentricity = self._get_max_eccentricity() + _BOUNDARY_TOLERANCE
        is_tabulated = (jnp.abs(source.a) <= max_spin) & (source.e0 <= max_eccentricity)
        # Beyond the inclined family's domain, an equatorial orbit has no derivative in x.
        has_neighbours = (jnp.abs(source.a) <= _MAX_SPINS[1]) & (
            source.e0 <= _MAX_ECCENTRICITIES[1]
        )
        x_change = jnp.where(has_neighbours, source.x0 - jax.lax.stop_gradient(source.x0), 0)
        x = jnp.sign(source.x0) if inclined is None else jnp.sign(source.x0) + x_change
        x = jnp.where(is_planar, x, source.x0)
        a, e = (jnp.where(is_tabulated, value, 0.1) for value in (source.a, source.e0))
        delta = source.p0 - compute_separatrix(a, e, x)
        is_in_range = (delta >= _MIN_INITIAL_DELTA) & (
            delta <= MAX_DELTA * (1 + _BOUNDARY_TOLERANCE)
        )
        self.is_in_domain = is_tabulated & is_in_range & (is_planar | (inclined is not None))
        initial = jax.tree.map(
            lambda value, placeholder: jnp.where(self.is_in_domain, value, placeholder),
            InitialOrbit(a, delta, e, x),
            _PLACEHOLDER,
        )
        self.inputs = initial, source.get_values(Role.INTRINSIC) if effects else {}

    def _get_max_eccentricity(self) -> Array:
        limit = jnp.where(is_equatorial(self.source.x0), *_MAX_ECCENTRICITIES)
        return limit + _ECCENTRICITY_MARGIN

    def _convert_state(self, s: Array, state: list[Array]) -> InitialOrbit:
        (a, delta, e, x), tilt = self.inputs[0], jnp.tanh(state[1])
        x += (1 - x) * (1 + x) * tilt / (1 + x * tilt)
        return materialize(InitialOrbit(a, delta * jnp.exp(-s), e * jnp.exp(state[0]), x))

    def compute_rates(self, s: Array, state: list[Array]) -> Unknowns:
        a, delta, e, x = self._convert_state(s, state)
        separatrix, compute_separatrix_change = jax.linearize(
            lambda e, x: compute_separatrix(a, e, x), e, x
        )
        elements = Elements(a, materialize(separatrix + delta), e, x)
        is_planar = is_equatorial(self.source.x0)
        series = evaluate_series(self.equatorial, self.inclined, is_planar, elements)
        rates = materialize(
            compute_element_rates(elements, materialize(compute_fluxes(elements, series)))
        )
        p_rate, log_e_rate, tilt_rate = (
            self._add_effects(elements, rates) if self.effects else rates
        )
        separatrix_rate = compute_separatrix_change(
            e * log_e_rate, elements.sine_square * tilt_rate
        )
        time_rate = delta / (separatrix_rate - p_rate)
        phase_rates = _compute_fundamentals(elements) * time_rate
        return [log_e_rate * time_rate, tilt_rate * time_rate], [time_rate, *phase_rates]

    def _add_effects(self, elements: Elements, rates: Array) -> Any:
        source = self.source.replace_unchecked(**self.inputs[1])
        e, sine_square = replace_zero(elements.e), replace_zero(elements.sine_square)
        factors = (
            jnp.stack([jnp.ones(()), e, sine_square]) * source.mass_ratio / source.mass_seconds
        )
        orbit = elements._replace(e=e)._asdict()
        changed = apply_effects(
            self.effects, source, orbit, dict(zip("pex", rates * factors, strict=True))
        )
        return jnp.stack([changed[name] for name in "pex"]) / factors

    def compute_margins(self, s: Array, state: list[Array]) -> Array:
        _, delta, e, _ = self.inputs[0]
        log_delta, log_e = jnp.log(delta) - s, jnp.log(jnp.maximum(e, _MIN_ECCENTRICITY)) + state[0]
        to_eccentricity_limit = jnp.log(self._get_max_eccentricity()) - log_e
        return jnp.stack(
            [log_delta - np.log(PLUNGE_DELTA), np.log(MAX_DELTA) - log_delta, to_eccentricity_limit]
        )

    def compute_orbit(self, s: Array, state: list[Array]) -> tuple[Array, Array, tuple[Array, ...]]:
        a, delta, e, x = self._convert_state(s, state)
        elements = Elements(a, compute_separatrix(a, e, x) + delta, e, x)
        return _compute_fundamentals(elements), jnp.arctanh(e), (elements.p, x, jnp.log(delta))


def _compute_fundamentals(elements: Elements) -> Array:
    """Return the angular frequencies of Phi = Phi_r, gamma = Phi_theta - Phi_r, and alpha."""
    constants = compute_constants(elements)
    grid = make_average_grid(elements, constants)
    node, polar, radial = compute_frequencies(elements, constants, grid)
    return jnp.stack([radial, polar - radial, node])

"""Solves an adiabatic inspiral from its rates, its frequencies and the boundaries of its domain.

The independent variable s is 0 at the reference time. It counts e-folds of the distance from the
last stable orbit, so that dt / ds falls as exp(-2 s) to exp(-4 s). A first, approximate pass finds
the span in s. The second gives the orbit at Chebyshev knots of that span.
"""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from .._jax.collocation import ChebyshevPicard, Unknowns, differentiate_forward, solve_from_origin
from .._jax.numerics import materialize
from ..waveform.inspiral import Inspiral, Orbit
from ..waveform.status import Cause

_SPAN_SOLVER, _MAX_SPAN_STEP = ChebyshevPicard(node_count=6, iteration_count=4), 0.8
_SPAN_MARGIN_FACTOR = 1.01  # of the time from t_ref; the first pass is good to about 1e-3
_MAX_SPAN_STEP_COUNT = 60
_SOLVER, _MAX_STEP = ChebyshevPicard(node_count=16, iteration_count=8), 1.5
_TOLERANCE = 1e-8  # of the solver's error estimate, which is about 100 times the error
_TIME_RATE_GROWTH = -3.0  # a typical d ln(dt / ds) / ds, which only aims Newton's steps
_MIN_SPAN = 1e-6  # in s
_DIFFERENCE_STEP = 1e-3  # in s; it must change t by far more than rounding does
# Chebyshev knots in s are not Chebyshev knots in ln(time to plunge), so more of them are needed
# than the series in that variable has terms.
_KNOT_FACTOR = 2
_MIN_RELATIVE_TIMESCALE = 1e-13  # of the span's duration; rounding hides a shorter one
_DIRECTIONS = np.array([-1.0, 1.0])


class AbstractAdiabaticEquations(eqx.Module):
    """The equations of `state_size` scalars that are 0 at s = 0, in dimensionless time.

    Attributes:
        inputs: the scalars that the solution is differentiated with respect to. Each costs one
            forward derivative, however many parameters it depends on.
    """

    state_size: ClassVar[int]
    inputs: eqx.AbstractVar[Any]

    @abc.abstractmethod
    def compute_rates(self, s: Array, state: list[Array]) -> Unknowns:
        """Return the rates in s of the state; and of the time and of Phi, gamma and alpha [rad]."""

    @abc.abstractmethod
    def compute_margins(self, s: Array, state: list[Array]) -> Float[Array, " boundary"]:
        """Return distances from the plunge and then from the other boundaries, linear in s."""

    @abc.abstractmethod
    def compute_orbit(self, s: Array, state: list[Array]) -> tuple[Array, Array, tuple[Array, ...]]:
        """Return the angular frequencies of Phi, gamma and alpha, artanh(e), and other elements."""


def _estimate_steps_to_boundaries(margins: Array, rates: Array) -> Array:
    """Return Newton's estimate of the step that takes each margin to 0; inf if it is growing."""
    is_shrinking = rates < 0
    return jnp.where(is_shrinking, -margins / jnp.where(is_shrinking, rates, -1), jnp.inf)


class _SpanSearch(NamedTuple):
    unknowns: Unknowns  # the state and the time
    rates: Array  # of the unknowns
    s: Array
    last_step: Array
    is_at_boundary: Array
    step_count: Array


def _find_span_end(
    equations: AbstractAdiabaticEquations, target_time: Array, direction: Array
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """Return the s at which `target_time` or a boundary is reached, and whether the latter is."""

    def compute_vector_field(s: Any, unknowns: Unknowns, _args: None) -> Unknowns:
        state_rates, integrands = equations.compute_rates(s, unknowns[0])
        return state_rates, integrands[:1]

    def take_step(search: _SpanSearch) -> _SpanSearch:
        (state, [time]), (*state_rates, time_rate) = search.unknowns, search.rates
        linear_step = (target_time - time) / time_rate
        to_time = jnp.log1p(jnp.maximum(_TIME_RATE_GROWTH * linear_step, -1)) / _TIME_RATE_GROWTH
        margins, rates = jax.jvp(
            equations.compute_margins, (search.s, state), (jnp.ones(()), state_rates)
        )
        to_boundary = _estimate_steps_to_boundaries(margins, direction * rates).min()
        step = jnp.minimum(direction * to_time, to_boundary).clip(-_MAX_SPAN_STEP, _MAX_SPAN_STEP)
        # The first step only measures the rates, which spares compiling the equations once more.
        step = direction * jnp.where(search.step_count == 0, _MIN_SPAN, step)
        term, end = diffrax.ODETerm(compute_vector_field), search.s + step
        unknowns, _, dense_info, _, _ = _SPAN_SOLVER.step(
            term, search.s, end, search.unknowns, None
        )
        coefficients = dense_info["coefficients"]
        return _SpanSearch(
            unknowns,
            rates=2 * np.arange(len(coefficients)) ** 2 @ coefficients / (end - search.s),
            s=end,
            last_step=step,
            is_at_boundary=to_boundary < direction * to_time,
            step_count=search.step_count + 1,
        )

    def is_running(search: _SpanSearch) -> Array:
        tolerance = jnp.where(search.is_at_boundary, 1e-4, 1e-2 * jnp.abs(search.s).clip(1e-9, 0.1))
        is_moving = (jnp.abs(search.last_step) > tolerance) | (search.step_count < 2)
        return is_moving & (search.step_count < _MAX_SPAN_STEP_COUNT)

    zero = jnp.zeros_like(target_time)
    unknowns, rates = ([zero] * equations.state_size, [zero]), jnp.ones(equations.state_size + 1)
    initial = _SpanSearch(unknowns, rates, zero, zero, jnp.array(False), jnp.array(0))
    search = jax.lax.while_loop(is_running, take_step, initial)
    s = jnp.where(search.step_count < _MAX_SPAN_STEP_COUNT, search.s, np.nan)
    return s, search.is_at_boundary


@differentiate_forward
def _integrate_orbit(
    inputs: Float[Array, " input"], constants: tuple[AbstractAdiabaticEquations, Array]
) -> tuple[Float[Array, "unknown knot"], Any]:
    """Return the state, the time and the phases at the fixed knots s; and `compute_orbit` there."""
    equations, s = constants
    unravel = ravel_pytree(equations.inputs)[1]
    equations = eqx.tree_at(lambda tree: tree.inputs, equations, unravel(inputs))
    term = diffrax.ODETerm(lambda s, unknowns, _args: equations.compute_rates(s, unknowns[0]))
    initial = [jnp.zeros(())] * equations.state_size, [jnp.zeros(())] * 4
    solution = solve_from_origin(
        term, initial, s, max_step_size=_MAX_STEP, solver=_SOLVER, tolerance=_TOLERANCE
    )
    state = list(solution[: equations.state_size])
    return materialize((solution, jax.vmap(equations.compute_orbit, out_axes=-1)(s, state)))


@eqx.filter_jit  # traced once for all the programs that use it
def solve_adiabatic_inspiral(
    equations: AbstractAdiabaticEquations,
    *,
    mass: Array,
    mass_ratio: Array,
    t_ref: Array,
    is_in_domain: Array,
    start: Array,
    stop: Array,
    knots: int,
) -> Inspiral:
    """Solve the orbit over [start, stop], or between the boundaries that it meets.

    Frequencies are in units of 1 / `mass` [s], and the time in units of `mass` / `mass_ratio`.
    The orbit's last element is the barycentric time. `equations` must have a solution even where
    `is_in_domain` is false.
    """
    time_unit = mass / mass_ratio
    fixed_equations = jax.lax.stop_gradient(equations)
    # The span in s only places the knots, so no derivative need pass through it.
    offsets = jnp.stack([jnp.minimum(start - t_ref, 0), jnp.maximum(stop - t_ref, 0)])
    target_times = jax.lax.stop_gradient((_SPAN_MARGIN_FACTOR * offsets + _DIRECTIONS) / time_unit)
    span, is_at_boundary = jax.vmap(_find_span_end, (None, 0, 0))(
        fixed_equations, target_times, jnp.asarray(_DIRECTIONS)
    )
    span = jnp.where(is_at_boundary, span, _DIRECTIONS * (_DIRECTIONS * span).clip(_MIN_SPAN))
    # An orbit followed back to its plunge can end before `start`. Its last part is then solved.
    is_overtaken = span[1] - span[0] < _MIN_SPAN / 2
    span = span.at[0].set(jnp.where(is_overtaken, span[1] - _DIFFERENCE_STEP, span[0]))

    knot_count = _KNOT_FACTOR * knots
    fractions = (1 - np.cos(np.linspace(0, np.pi, knot_count))) / 2
    pairs = span[:, None] + _DIFFERENCE_STEP * _DIRECTIONS
    s = jnp.concatenate([span[0] + (span[1] - span[0]) * fractions, pairs.ravel()])
    solution, orbit_values = _integrate_orbit(
        ravel_pytree(equations.inputs)[0], (fixed_equations, s)
    )
    state, (time, *phases) = solution[: equations.state_size], solution[equations.state_size :]
    t = t_ref + time_unit * time[:knot_count]

    # One more Newton step finds each boundary, and carries its derivative.
    def differentiate_pairs(values: Array) -> Array:
        return (values[1::2] - values[::2]) / (2 * _DIFFERENCE_STEP)

    ends = np.r_[0, knot_count - 1, knot_count : len(s)]
    margins = jax.vmap(equations.compute_margins)(s[ends], list(state[:, ends]))
    margin_rates = jnp.asarray(_DIRECTIONS[:, None] * differentiate_pairs(margins[2:]))
    steps = _estimate_steps_to_boundaries(margins[:2], margin_rates)
    seconds_per_s = time_unit * differentiate_pairs(time[knot_count:])
    corrections = _DIRECTIONS * jnp.where(is_at_boundary, steps.min(1), 0) * seconds_per_s
    begin, end = jnp.where(is_at_boundary, t[ends[:2]] + corrections, _DIRECTIONS * np.inf)

    is_solved = is_in_domain & jnp.isfinite(solution).all() & (seconds_per_s >= 0).all()
    cause = jnp.where((steps[1].argmin() > 0) & (end < stop), Cause.MODEL_ENDS_EARLY, Cause.OK)
    cause = jnp.where(begin > start, Cause.MODEL_STARTS_LATE, cause)
    cause = jnp.where(end <= start, Cause.ALREADY_PLUNGED, cause)
    cause = jnp.where(is_solved, cause, Cause.OUTSIDE_MODEL)

    frequencies, rapidity, elements = jax.tree.map(lambda x: x[..., :knot_count], orbit_values)
    cycles = jnp.stack(phases)[:, :knot_count] / (2 * np.pi * mass_ratio)
    orbit = Orbit(cycles, frequencies / (2 * np.pi * mass), rapidity, (*elements, t))
    # Next to the last stable orbit, the distance from it would vanish so long after the last knot.
    timescale = jnp.maximum(seconds_per_s[1] / 2, _MIN_RELATIVE_TIMESCALE * (t[-1] - t[0]))
    inspiral = Inspiral.from_samples(t, orbit, timescale, begin=begin, end=end, cause=cause)
    return dataclasses.replace(inspiral, series=inspiral.series[:knots])

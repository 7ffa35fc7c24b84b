"""Integrates the orbital equations from a reference time, forwards and backwards.

The independent variable s counts e-folds of frequency, and is 0 at the reference time. A first,
approximate pass finds the span in s. The second gives the orbit at Chebyshev knots of that span.
"""

from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from ..._jax.collocation import ChebyshevPicard, Unknowns, differentiate_forward, solve_from_origin
from ..._jax.numerics import materialize
from ...constants import SOLAR_MASS
from ...waveform.inspiral import Inspiral, Orbit
from ...waveform.parameters import Role
from ...waveform.status import Cause
from ..effects import Effect, apply_effects, replace_zero
from . import equations
from .equations import MAX_Q, MIN_CHIRP, OrbitalElements
from .plunge import AbstractPlunge
from .source import Source

# Steps in s. Over these, the Picard iterations of each pass converge for a typical orbit.
_MAX_SPAN_STEP, _MAX_STEP = 0.7, 1.2
_SPAN_SOLVER = ChebyshevPicard(node_count=8, iteration_count=6)  # accurate to about 1e-5
_MAX_SPAN_STEP_COUNT = 100
_DIFFERENCE_STEP = 1e-6  # half the span in s of a central difference
_DIRECTIONS = np.array([-1.0, 1.0])

# Initial values beyond a boundary are followed back to it, if each margin is at least this.
# Rounding and measurement errors move nu0 far less than 25%. Below half of MIN_CHIRP,
# `_compute_rates` is not smooth.
_MIN_MARGINS = np.array([-np.log(1.25), -MIN_CHIRP / 2])
_MARGIN_TOLERANCE = 1e-5  # a margin this near 0 is on its boundary
_MIN_SPAN = 1e-3  # in s, for an orbit that lies wholly outside the requested times
_MAX_WINDOW_PADDING = 1e4  # seconds; more than callers add to a window for light travel times


class Perturbation(eqx.Module):
    """The effects that were added to the model, and the source whose parameters they read."""

    source: Source
    effects: tuple[Effect, ...] = eqx.field(static=True)

    def get_inputs(self) -> list[Array]:
        return list(self.source.get_values(Role.INTRINSIC).values())

    def replace_inputs(self, inputs: Array) -> "Perturbation":
        values = dict(zip(self.source.get_names(Role.INTRINSIC), inputs, strict=True))
        return Perturbation(self.source.replace_unchecked(**values), self.effects)

    def apply_effects(self, shape: OrbitalElements, log_rates: list[Array]) -> list[Array]:
        """Return `equations.compute_log_rates`, after the effects on the rates of nu and e."""
        M, (log_v_rate, log_q_rate) = self.source.M * SOLAR_MASS, log_rates
        seconds_per_s = M * self.source.M / self.source.mu * equations.compute_time_rate(shape)
        nu, e = shape.x / (2 * np.pi * M), replace_zero(shape.e)
        # ln(nu) changes by 3 (d ln(v) - e^2 d ln(q)), and ln(e) by (1 - e^2) d ln(q).
        nu_factor, e_factor = 3 * nu / seconds_per_s, e * shape.w / seconds_per_s
        e_square = 1 - shape.w
        rates = {"nu": nu_factor * (log_v_rate - e_square * log_q_rate), "e": e_factor * log_q_rate}
        orbit = {"nu": nu, "e": e, "p": shape.v**-2}
        rates = apply_effects(self.effects, self.source, orbit, rates)
        log_q_rate = rates["e"] / e_factor
        return [rates["nu"] / nu_factor + e_square * log_q_rate, log_q_rate]


class Binary(eqx.Module):
    """The constants of the motion, with masses in seconds."""

    mu: Array
    M: Array
    spin: Array
    lam: Array
    aligned_spin: Array
    perturbation: Perturbation | None

    def __init__(
        self, mu: Array, M: Array, spin: Array, lam: Array, perturbation: Perturbation | None = None
    ) -> None:
        self.perturbation = perturbation
        self.mu, self.M, self.spin, self.lam = mu, M, spin, lam
        self.aligned_spin = materialize(spin * jnp.cos(lam))


def _compute_rates(
    shape: OrbitalElements, aligned_spin: Array, perturbation: Perturbation | None
) -> tuple[list[Array], Array]:
    """Return the rates of ln(v) and ln(q), and of the time (in M^2 / mu), in this module's s.

    That is the equations' s for a circular orbit. An eccentric one changes far more slowly in
    theirs, above all where the chirp is weak, so there it counts the e-folds of q instead.
    """
    chirp = jnp.maximum(equations.compute_chirp(shape, aligned_spin), MIN_CHIRP / 2)
    stretch = 1 / (shape.w + (1 - shape.w) * chirp / 3)
    log_rates = list(equations.compute_log_rates(shape, aligned_spin))
    if perturbation is not None:
        log_rates = perturbation.apply_effects(shape, log_rates)
    rates = log_rates, equations.compute_time_rate(shape)
    return jax.tree.map(lambda rate: rate * stretch, rates)


def _scale_shape(shape: OrbitalElements, log_factors: list[Array]) -> OrbitalElements:
    return OrbitalElements(shape.v * jnp.exp(log_factors[0]), shape.q * jnp.exp(log_factors[1]))


def _make_term(
    initial: OrbitalElements,
    spin: Array,
    aligned_spin: Array,
    perturbation: Perturbation | None,
    *,
    with_phases: bool,
) -> diffrax.ODETerm:
    """Return the equations of ln(v) and ln(q), relative to `initial`, and of their integrals.

    The integrals are the time and, if `with_phases`, the three phases, in mass-free units.
    """

    def compute_vector_field(_s: Any, unknowns: Unknowns, _args: None) -> Unknowns:
        shape = _scale_shape(initial, unknowns[0])
        log_rates, time_rate = _compute_rates(shape, aligned_spin, perturbation)
        integrands = [time_rate]
        if with_phases:
            ratios = equations.compute_precession(shape, spin, aligned_spin)
            integrands += [ratio * shape.x * time_rate for ratio in (1, *ratios)]
        return log_rates, integrands

    return diffrax.ODETerm(compute_vector_field)


def _compute_margins(
    shape: OrbitalElements, binary: Binary, plunge: AbstractPlunge
) -> tuple[Float[Array, " 2"], Float[Array, " 2"]]:
    """Return the distances from the plunge and from the equations' failure, and their rates in s.

    The rates only aim Newton's steps. A central difference spares compiling the rule's derivative.
    """
    aligned_spin = binary.aligned_spin
    rates = _compute_rates(shape, aligned_spin, binary.perturbation)[0]
    pair = _scale_shape(shape, [rate * (_DIFFERENCE_STEP * _DIRECTIONS) for rate in rates])
    to_plunge = jnp.log(plunge.compute_frequency(pair.e, binary.spin, binary.lam) / pair.x)
    to_stall = equations.compute_chirp(pair, aligned_spin) - MIN_CHIRP
    to_failure = jnp.minimum(to_stall, 1 - pair.q / MAX_Q)
    before, after = jnp.stack([to_plunge, to_failure], axis=1)
    return (before + after) / 2, (after - before) / (2 * _DIFFERENCE_STEP)


def _estimate_step_to_boundary(margins: Array, rates: Array) -> Array:
    """Return Newton's estimate of the step that takes each margin to 0; inf if it is growing."""
    is_shrinking = rates < 0
    return jnp.where(is_shrinking, -margins / jnp.where(is_shrinking, rates, -1), jnp.inf)


class _SpanSearch(NamedTuple):
    unknowns: Unknowns  # those of `_make_term`
    s: Array
    last_step: Array
    is_at_boundary: Array
    is_past_plunge: Array
    step_count: Array


def _find_span_end(
    shape: OrbitalElements,
    binary: Binary,
    plunge: AbstractPlunge,
    target_time: Array,
    direction: Array,
) -> tuple[Float[Array, ""], Bool[Array, ""], Bool[Array, ""]]:
    """Return the s at which `target_time` (in M^2 / mu) or a boundary is reached, whether it was a
    boundary, and whether `shape` is past the plunge.

    If `shape` is beyond a boundary, s has the sign opposite to `direction`, or is NaN if the
    boundary is too far.
    """
    term = _make_term(
        shape, binary.spin, binary.aligned_spin, binary.perturbation, with_phases=False
    )

    def take_step(search: _SpanSearch) -> _SpanSearch:
        current, time = _scale_shape(shape, search.unknowns[0]), search.unknowns[1][0]
        # Locally dt/ds = time_rate exp(growth s), which integrates in closed form.
        (log_v_rate, log_q_rate), time_rate = _compute_rates(
            current, binary.aligned_spin, binary.perturbation
        )
        shape_rate = OrbitalElements(current.v * log_v_rate, current.q * log_q_rate)
        unstretched, change = jax.jvp(equations.compute_time_rate, (current,), (shape_rate,))
        growth = jnp.minimum(change / unstretched, -0.1)
        to_time = jnp.log1p(jnp.maximum(growth * (target_time - time) / time_rate, -1)) / growth
        margins, rates = _compute_margins(current, binary, plunge)
        to_boundary = _estimate_step_to_boundary(margins, direction * rates).min()
        # Retrograde orbits chirp twice as fast as at leading order, and deep ones turn sharply.
        step_reduction = jnp.maximum(-growth / (8 / 3), 6 * current.v**2)
        max_step = _MAX_SPAN_STEP / jnp.maximum(step_reduction, 1)
        step = jnp.clip(jnp.minimum(direction * to_time, to_boundary), -max_step, max_step)
        is_first = search.step_count == 0
        step = jnp.where(is_first & (margins < _MIN_MARGINS).any(), np.nan, direction * step)
        return _SpanSearch(
            _SPAN_SOLVER.step(term, 0.0, materialize(step), search.unknowns, None)[0],
            s=search.s + step,
            last_step=step,
            is_at_boundary=to_boundary < direction * to_time,
            is_past_plunge=search.is_past_plunge | (is_first & (margins[0] < -_MARGIN_TOLERANCE)),
            step_count=search.step_count + 1,
        )

    def is_running(search: _SpanSearch) -> Array:
        time_tolerance = 1e-2 * jnp.minimum(jnp.abs(search.s), 0.1)
        tolerance = jnp.where(search.is_at_boundary, 1e-6, time_tolerance)
        return (jnp.abs(search.last_step) > tolerance) & (search.step_count < _MAX_SPAN_STEP_COUNT)

    zero, no = jnp.zeros_like(target_time), jnp.array(False)
    unknowns = [zero, zero], [zero]
    initial = _SpanSearch(unknowns, zero, zero + 1, no, no, jnp.array(0))
    search = jax.lax.while_loop(is_running, take_step, initial)
    s = jnp.where(search.step_count < _MAX_SPAN_STEP_COUNT, search.s, np.nan)
    return s, search.is_at_boundary, search.is_past_plunge


@differentiate_forward
def _integrate_orbit(
    inputs: Float[Array, " input"], constants: tuple[Float[Array, " knot"], Perturbation | None]
) -> Float[Array, "6 knot"]:
    """Return the unknowns of `_make_term` at the fixed knots s.

    `inputs` are v and q at s = 0, the spin and the aligned spin. These four forward derivatives
    serve however many parameters the inputs depend on. Those of a perturbation follow them.
    """
    s, perturbation = constants
    perturbation = perturbation and perturbation.replace_inputs(inputs[4:])
    initial, zero = OrbitalElements(inputs[0], inputs[1]), jnp.zeros(())
    term = _make_term(initial, inputs[2], inputs[3], perturbation, with_phases=True)
    return materialize(
        solve_from_origin(term, ([zero] * 2, [zero] * 4), s, max_step_size=_MAX_STEP)
    )


@eqx.filter_jit  # traced once for all the programs that use it
def evolve_orbit(
    binary: Binary,
    nu: Array,
    e: Array,
    t_ref: Array,
    *,
    start: Array,
    stop: Array,
    plunge: AbstractPlunge,
    knots: int,
) -> Inspiral:
    """Solve the orbit that has `nu` and `e` at `t_ref`, over [start, stop] or until it ends."""
    initial = OrbitalElements.from_frequency(2 * np.pi * binary.M * nu, e)
    time_unit = binary.M**2 / binary.mu

    # The span in s only places the knots, so no derivative need pass through it.
    offsets = jnp.stack([jnp.minimum(start - t_ref, 0), jnp.maximum(stop - t_ref, 0)])
    target_times = (1.002 * offsets + _DIRECTIONS) / time_unit
    span, is_at_boundary, is_past_plunge = jax.vmap(
        lambda orbit, time, direction: _find_span_end(orbit[0], orbit[1], plunge, time, direction),
        (None, 0, 0),
    )(*jax.lax.stop_gradient(((initial, binary), target_times)), _DIRECTIONS)
    # An orbit followed back to its plunge can end before `start`. Its last part is then solved.
    is_overtaken = (span[0] >= span[1]) & ~is_at_boundary & is_at_boundary[::-1]
    span = jnp.where(is_overtaken, span[::-1] + _MIN_SPAN * _DIRECTIONS, span)
    # A placeholder keeps values and gradients finite for a source that has no inspiral.
    is_absent = ~(span[0] < span[1])
    initial = OrbitalElements(
        jnp.where(is_absent, 0.2, initial.v), jnp.where(is_absent, 0.1, initial.q)
    )
    span, is_at_boundary = (
        jnp.where(is_absent, 0.1 * _DIRECTIONS, span),
        is_at_boundary & ~is_absent,
    )

    fractions = (1 - np.cos(np.linspace(0, np.pi, knots))) / 2
    inputs = [initial.v, initial.q, binary.spin, binary.aligned_spin]
    inputs += binary.perturbation.get_inputs() if binary.perturbation else []
    s = span[0] + (span[1] - span[0]) * fractions
    constants = s, jax.lax.stop_gradient(binary.perturbation)
    solution = _integrate_orbit(materialize(jnp.stack(inputs)), constants)
    shapes, integrals = _scale_shape(initial, list(solution[:2])), solution[2:]
    t = t_ref + time_unit * integrals[0]

    # One more Newton step finds each boundary, and carries its derivative.
    end_shapes = jax.tree.map(lambda leaf: leaf[:: knots - 1], shapes)
    margins, rates = jax.vmap(lambda shape: _compute_margins(shape, binary, plunge))(end_shapes)
    steps = _estimate_step_to_boundary(margins, rates * _DIRECTIONS[:, None])
    ends_by_failure = steps[1, 1] < steps[1, 0]
    seconds_per_s = (
        time_unit * _compute_rates(end_shapes, binary.aligned_spin, binary.perturbation)[1]
    )
    corrections = _DIRECTIONS * jnp.where(is_at_boundary, steps.min(1), 0) * seconds_per_s
    boundary_times = jnp.where(is_at_boundary, t[:: knots - 1] + corrections, _DIRECTIONS * np.inf)
    begin, end = jnp.where(is_absent, t_ref, boundary_times)

    # With no orbit to follow back, the signal is known only from `t_ref` on, where it is zero.
    has_plunged = is_past_plunge[0] & (start > t_ref - _MAX_WINDOW_PADDING)
    cause = jnp.where(ends_by_failure & (end < stop), Cause.MODEL_ENDS_EARLY, Cause.OK)
    cause = jnp.where(begin > start, Cause.MODEL_STARTS_LATE, cause)
    cause = jnp.where(jnp.where(is_absent, has_plunged, end <= start), Cause.ALREADY_PLUNGED, cause)
    cause = jnp.where(is_absent & ~has_plunged, Cause.OUTSIDE_MODEL, cause)

    ratios = equations.compute_precession(shapes, binary.spin, binary.aligned_spin)
    orbit = Orbit(
        phase_cycles=integrals[1:] * binary.M / (2 * np.pi * binary.mu),
        frequencies=jnp.stack([jnp.ones(knots), *ratios]) * shapes.x / (2 * np.pi * binary.M),
        rapidity=jnp.arcsinh(shapes.q),
    )
    # At leading order the frequency diverges 3/8 of an e-folding time after the last knot.
    return Inspiral.from_samples(
        t, orbit, 3 / 8 * seconds_per_s[1], begin=begin, end=end, cause=cause
    )

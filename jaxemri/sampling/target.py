"""The density that NUTS explores: a mixture of modes, each in its own whitened coordinates.

Three things make each component smooth and unimodal without changing the posterior:

- Each bound of the prior is soft, with a Gaussian tail. Draws beyond it are omitted.
- Each mode has a responsibility for every point. Over all modes and their images these sum to 1.
- Where the prior fixes parameters, a point is projected onto those constraints.

A smooth penalty is the surrogate for the signal's abrupt end, which delayed acceptance replaces.
A jump keeps z and changes the mode, so the time spent in each mode is its exact weight.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..detectors.view import MAX_DELAY
from ..inference.coordinates import Directions
from ..inference.nuts import AbstractDensity, Jump
from ..likelihood.statistics import AbstractLikelihood
from ..waveform.inspiral import Inspiral
from ..waveform.parameters import Role
from ..waveform.polarisation import WaveFrame
from ..waveform.source import AbstractSource
from ..waveform.status import Cause
from ..waveform.trajectory import shift_reference_time
from .mode import Mode
from .prior_density import PriorDensity

MAX_MODE_COUNT = 16  # every target is padded to this, so that one compiled program serves all
_MAX_NEWTON_STEPS = 10
_CONSTRAINT_TOLERANCE = 1e-4  # standard deviations from the fixed values
_PENALTY_DEGREES_OF_FREEDOM = 4  # of Student's t, whose tails allow for a poor surrogate


class Component(NamedTuple):
    """One mode of a `Target`."""

    mode: Mode
    likelihood_index: Any = 0
    log_likelihood_offset: Any = 0.0
    jump_weight: Any = 0.0  # jumps are proposed in proportion to it; with 0 none leave this mode
    # For end times [s] in this interval, the smooth ln L is exact.
    min_smooth_end_time: Any = -np.inf
    max_smooth_end_time: Any = np.inf


class PointRecord(NamedTuple):
    """What a `Target` reports about a point. Slopes are derivatives along x, on a last axis."""

    is_inside: Any
    log_likelihood: Any
    snr: Any
    source: Any  # at its emission time
    initial_source: Any  # at the data's first time
    initial_source_slopes: Any
    values: Any  # of the `PriorDensity`
    value_slopes: Any
    excess: Any  # of the values, beyond their bounds
    end_time: Any  # at the detector, or else some time after the data
    end_time_slopes: Any
    plunge_penalty: Any
    squared_distances: Any  # from each mode


class _Point(NamedTuple):
    """What varies smoothly with the coordinates x."""

    x: Array
    source: AbstractSource
    initial_source: AbstractSource
    directions: Directions
    values: Array
    inspiral_arrays: tuple[Array, Array, Array]
    end_time: Array


class _Projection(NamedTuple):
    """The state of Newton's method on the fixed values."""

    x: Array
    solution: tuple[_Point, _Point, Inspiral]
    step_length: Any
    step_count: Any


class Target(AbstractDensity):
    prior: PriorDensity
    likelihoods: tuple[AbstractLikelihood, ...]  # one for each orbit, all of the same data
    components: Component  # along a first axis
    is_present: Array

    max_tree_depth: ClassVar[int] = 7
    full_tree_fraction: ClassVar[float] = 0.25

    @classmethod
    def from_components(
        cls,
        prior: PriorDensity,
        likelihoods: Sequence[AbstractLikelihood],
        components: Sequence[Component],
    ) -> "Target":
        padding = [components[0]._replace(jump_weight=0.0)] * (MAX_MODE_COUNT - len(components))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *components, *padding)
        is_present = np.arange(MAX_MODE_COUNT) < len(components)
        return cls(prior, tuple(likelihoods), *jax.device_put((stacked, is_present)))

    @property
    def dimension(self) -> int:
        return len(self.prior.free_indices)

    @property
    def mode_count(self) -> int:
        return MAX_MODE_COUNT

    @property
    def jump_count(self) -> int:
        return 1

    def _get_component(self, mode_index: Array) -> Component:
        return jax.tree.map(lambda leaf: leaf[mode_index], self.components)

    def create_empty_record(self) -> PointRecord:
        source_class, scalar = self.prior.model.source_class, np.zeros(())
        names, quantity_count = source_class.get_names(), len(self.prior.names)
        source, source_slopes = (
            source_class.from_unchecked(dict.fromkeys((*names, "t_ref"), leaf))
            for leaf in (scalar, np.zeros(len(names)))
        )
        return PointRecord(
            is_inside=np.zeros((), bool),
            log_likelihood=scalar,
            snr=scalar,
            source=source,
            initial_source=source,
            initial_source_slopes=source_slopes,
            values=np.zeros(quantity_count),
            value_slopes=np.zeros((quantity_count, len(names))),
            excess=np.zeros(quantity_count),
            end_time=scalar,
            end_time_slopes=np.zeros(len(names)),
            plunge_penalty=scalar,
            squared_distances=np.zeros(MAX_MODE_COUNT),
        )

    def is_in_support(self, record: PointRecord) -> Array:
        return record.is_inside

    def get_log_correction(self, record: PointRecord, mode_index: Array) -> Array:
        component, end_time = self._get_component(mode_index), record.end_time
        is_exact = (end_time > component.min_smooth_end_time) & (
            end_time < component.max_smooth_end_time
        )
        return jnp.where(is_exact, record.plunge_penalty, jnp.nan)

    def wrap_position(self, z: Array, mode_index: Array) -> Array:
        return self._get_component(mode_index).mode.wrap_position(z, self.prior.symmetries)

    def propose_jump(self, z: Array, mode_index: Array, key: Array) -> Jump:
        weights = self.components.jump_weight
        index = jax.random.choice(key, MAX_MODE_COUNT, p=weights)
        # A point beyond the other mode's own period would have no reverse jump.
        is_allowed = (index != mode_index) & jnp.all(self.wrap_position(z, index) == z)
        is_allowed &= weights[mode_index] > 0
        log_ratio = jnp.log(weights[mode_index] / weights[index])
        return Jump(z, index, jnp.where(is_allowed, log_ratio, -jnp.inf))

    def __call__(self, z: Array, mode_index: Array) -> tuple[Array, PointRecord]:
        prior, component = self.prior, self._get_component(mode_index)
        mode, size = component.mode, len(prior.parameter_names)
        x = mode.compute_coordinates(z)
        point, slopes, inspiral, has_converged = self._project_point(mode, jax.lax.stop_gradient(x))
        log_volume, projector = self._compute_volume_element(mode, slopes.values)
        projector = jnp.where(has_converged, projector, 0)  # the record must stay finite

        # Those slopes give the gradient too, so the orbit is solved once. The gradient of the
        # volume element is small and omitted, which costs NUTS a little speed and no accuracy.
        change = projector @ (x - jax.lax.stop_gradient(x))
        point = jax.tree.map(lambda value, slope: value + slope @ change, point, slopes)
        inspiral = eqx.tree_at(_get_inspiral_arrays, inspiral, point.inspiral_arrays)
        branches = [
            lambda *args, x=x: x.compute_inner_products(*args)[:2] for x in self.likelihoods
        ]
        correlation, norm = jax.lax.switch(
            component.likelihood_index, branches, point.source, inspiral
        )
        log_likelihood = correlation - norm / 2 + component.log_likelihood_offset

        # The maps of directions have equal areas: there the volume element cancels the density.
        direction_names = point.source.get_names(Role.SKY, Role.ORIENTATION)
        is_direction = np.isin(prior.names, direction_names)
        values = jnp.where(is_direction, jax.lax.stop_gradient(point.values), point.values)
        excess = prior.compute_excess(point.values)
        log_prior = prior.compute_log_density(values) + log_volume
        log_prior -= jnp.sum((excess / mode.soft_bound_widths) ** 2) / 2

        distances = jax.vmap(
            lambda each: each.compute_squared_distances(point.x, point.directions, prior.symmetries)
        )(self.components.mode)
        # Heavy tails keep the responsibilities smooth where a mode is far from Gaussian.
        scores = jnp.where(self.is_present[:, None], -size * jnp.log1p(distances / size), -np.inf)
        log_responsibility = scores[mode_index, 0] - jax.nn.logsumexp(scores)

        residual = mode.plunge_constraint.compute_residual(point.end_time)
        freedom = _PENALTY_DEGREES_OF_FREEDOM
        plunge_penalty = (freedom + 1) / 2 * jnp.log1p(residual**2 / freedom)
        total = log_likelihood + log_prior + log_responsibility - plunge_penalty
        is_valid = has_converged & (inspiral.cause < Cause.ALREADY_PLUNGED) & jnp.isfinite(total)
        return jnp.where(is_valid, -total, np.inf), PointRecord(
            is_inside=is_valid & jnp.all(excess == 0),
            log_likelihood=log_likelihood,
            snr=jnp.sqrt(norm),
            source=point.source,
            initial_source=point.initial_source,
            initial_source_slopes=slopes.initial_source,
            values=point.values,
            value_slopes=slopes.values,
            excess=excess,
            end_time=point.end_time,
            end_time_slopes=slopes.end_time,
            plunge_penalty=plunge_penalty,
            squared_distances=distances.min(1),
        )

    def _compute_volume_element(self, mode: Mode, value_slopes: Array) -> tuple[Array, Array]:
        """Return ln |d(free parameters)/dz|, and the projector of dx onto the fixed values."""
        size, fixed = len(self.prior.parameter_names), self.prior.fixed_indices
        whitened = value_slopes[:size] @ mode.basis
        log_volume = jnp.linalg.slogdet(whitened)[1]
        if not len(fixed):
            return log_volume, jnp.eye(size)
        constraints, normal_axes = (
            whitened[fixed, self.dimension :],
            mode.basis[:, self.dimension :],
        )
        projector = jnp.eye(size) - normal_axes @ jnp.linalg.solve(constraints, value_slopes[fixed])
        return log_volume - jnp.linalg.slogdet(constraints)[1], projector

    def _compute_point(self, mode: Mode, x: Array) -> tuple[_Point, Inspiral]:
        prior, bank = self.prior, self.likelihoods[0].bank
        start, stop = bank.window
        # The prior holds at its t_ref, and perhaps at the plunge.
        first = jnp.minimum(start, prior.t_ref) - MAX_DELAY
        last = jnp.maximum(np.inf if prior.has_plunge_range else stop, prior.t_ref) + MAX_DELAY
        knot_count = max(each.bank.resolution.orbit_knots for each in self.likelihoods)
        source = mode.chart.make_source(prior.model, x)
        inspiral = prior.model.solve_inspiral(source, first, last, knot_count)
        end_time = jnp.where(inspiral.end < np.inf, inspiral.end, stop + MAX_DELAY)
        delay = bank.detector.delay(jnp.clip(end_time, start, stop), WaveFrame.from_source(source))
        return _Point(
            x=x,
            source=source,
            initial_source=shift_reference_time(source, prior.model, inspiral, start),
            directions=mode.chart.extrinsic.compute_directions(x),
            values=prior.compute_values(source, inspiral),
            inspiral_arrays=_get_inspiral_arrays(inspiral),
            end_time=end_time + delay,
        ), inspiral

    def _project_point(self, mode: Mode, x: Array) -> tuple[_Point, _Point, Inspiral, Array]:
        """Return the point with the fixed values, its slopes, its inspiral, and if it converged."""

        @jax.jit
        def linearize_point(x: Array) -> tuple[_Point, _Point, Inspiral]:
            slopes, (point, inspiral) = jax.jacfwd(
                lambda x: ((result := self._compute_point(mode, x))[0], result), has_aux=True
            )(x)
            return point, slopes, inspiral

        fixed, normal_axes = self.prior.fixed_indices, mode.basis[:, self.dimension :]
        if not len(fixed):
            return *linearize_point(x), jnp.array(True)

        def take_newton_step(state: _Projection) -> _Projection:
            solution = point, slopes, _ = linearize_point(state.x)
            residuals = point.values[fixed] - self.prior.lower[fixed]
            step = jnp.linalg.solve(slopes.values[fixed] @ normal_axes, residuals)
            x = state.x - normal_axes @ step
            return _Projection(x, solution, jnp.abs(step).max(), state.step_count + 1)

        def should_continue(state: _Projection) -> Array:
            is_moving = (state.step_length > _CONSTRAINT_TOLERANCE) & (state.step_length < np.inf)
            return is_moving & (state.step_count < _MAX_NEWTON_STEPS)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(linearize_point, x))
        final = jax.lax.while_loop(should_continue, take_newton_step, _Projection(x, zeros, 1.0, 0))
        return *final.solution, final.step_length <= _CONSTRAINT_TOLERANCE


def _get_inspiral_arrays(inspiral: Inspiral) -> tuple[Array, Array, Array]:
    """Return the parts of an inspiral that have derivatives."""
    return inspiral.series, inspiral.begin, inspiral.end

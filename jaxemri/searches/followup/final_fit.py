"""The final fit: every parameter, with every harmonic, by the maximiser of ln L."""

import dataclasses
import logging
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.numerics import sum_axis_unrolled
from ...inference.coordinates import EXTRINSIC, LOG_DISTANCE, ExtrinsicChart
from ...inference.maximizer import evaluate_objective, maximize_objective
from ...inference.phase_metric import LinearizedOrbit
from ...inference.plunge_time import (
    NO_CONSTRAINT,
    PlungeTimeConstraint,
    compute_plunge_time_resolution,
    fit_plunge_time,
)
from ...inference.symmetries import flip_faint_harmonics
from ...inference.tangent import Box, TangentSpace, compute_bound_violation
from ...likelihood.heterodyne import LocalLikelihood
from ...waveform.parameters import Role
from ...waveform.source import AbstractSource
from ..peaks import Peak
from .swarms import SwarmStages
from .triggers import Trigger, TriggerGroup, get_sky_position

logger = logging.getLogger(__name__)


class FitPoint(NamedTuple):
    snr: Array
    source: AbstractSource  # at its best distance
    step: Array  # in the tangent space


class SkyBounds(NamedTuple):
    """Of the latitude and the longitude. `softness` is a fraction of `width`, or inf."""

    low: np.ndarray
    width: np.ndarray
    softness: np.ndarray


class LocalLogPosterior(eqx.Module):
    """ln L near the tangent space's source, with soft bounds at the prior's limits.

    A point has the coordinates of `box`, the sky's last, and then the remaining six of an
    `ExtrinsicChart`. Each has an error of about 1.
    """

    likelihood: LocalLikelihood
    tangent: TangentSpace
    box: Box
    extrinsic_scale: np.ndarray  # of the angles [rad] and of ln(distance)
    range_softness: np.ndarray  # for each of the tangent space's `fractions`
    sky_bounds: SkyBounds
    end_residual: np.ndarray  # of the time of plunge, in units of its error
    end_residual_slopes: np.ndarray

    def __call__(self, x: Array) -> tuple[Array, FitPoint]:
        model = self.likelihood.bank.model
        step, sky = self.box.map_point(x[: len(self.box.centre) + 2])
        source, inspiral, fractions = self.tangent.move_orbit(step, sky)
        # The sky comes from `box`, which compensates its Doppler shift, and not from the chart.
        chart, centre = ExtrinsicChart.from_source(self.tangent.source, model)
        extrinsic = centre + self.extrinsic_scale * x[EXTRINSIC] * (np.arange(len(centre)) >= 2)
        source = chart.apply(source, model, extrinsic).replace_direction(Role.SKY, sky[0], sky[1])
        correlation, norm, _ = self.likelihood.compute_inner_products(source, inspiral)

        low, width, softness = self.sky_bounds
        residuals = [
            compute_bound_violation(fractions, self.range_softness),
            compute_bound_violation((sky - low) / width, softness),
            (self.end_residual + sum_axis_unrolled(self.end_residual_slopes * step, 0))[None],
        ]
        value = correlation - norm / 2 - sum_axis_unrolled(jnp.concatenate(residuals) ** 2, 0) / 2
        best = source.replace_distance(jnp.exp(extrinsic[LOG_DISTANCE]) * norm / correlation)
        point = FitPoint(correlation / jnp.sqrt(norm), best, step)
        return jnp.where(correlation > 0, value, -np.inf), point


def fit_best_triggers(stages: SwarmStages, groups: list[TriggerGroup]) -> list[Peak]:
    """Return the peaks of the best triggers, then the next best triggers unfitted; best first."""
    settings = stages.settings
    triggers = [trigger for group in groups for trigger in group[:2]]
    triggers = sorted(triggers, key=lambda x: -x.statistic)[: settings.max_fitted_triggers + 1]
    if triggers and triggers[0].statistic <= stages.plan.follow_up_threshold:
        triggers = triggers[:1]
    fitted = [
        trigger
        for trigger in triggers[: settings.max_fitted_triggers]
        if trigger.statistic > triggers[0].statistic - settings.rho_tolerance
    ]
    peaks = [peak for trigger in fitted if (peak := _fit_trigger(stages, trigger))]
    logger.info(
        "final fit: rho %s",
        [round(peak.snr**2, 1) for peak in peaks],
        extra={"stage": "final fit", "sources": [peak.source for peak in peaks]},
    )
    best_snr = max((peak.snr for peak in peaks), default=0)
    others = [trigger.to_peak() for trigger in triggers[len(fitted) :]]
    return sorted(peaks + [x for x in others if x.snr < best_snr], key=lambda peak: -peak.snr)


def _fit_trigger(stages: SwarmStages, trigger: Trigger) -> Peak | None:
    """Return the peak nearest to a coherent trigger. Each round is linearised at a real orbit."""
    settings, model = stages.settings, stages.plan.prior.model
    trigger, plunge = _constrain_plunge_time(stages, trigger)
    best, origin = None, np.zeros(len(trigger.position) + 8)
    for _ in range(settings.max_fit_rounds):
        if (orbit := trigger.orbit) is None:
            break
        objective = _build_objective(stages, trigger, orbit, plunge)
        initial = evaluate_objective(objective, origin)
        if best is None:
            # The swarms use one l, and so cannot distinguish this image of the source.
            image = flip_faint_harmonics(trigger.source, model)
            alternative = eqx.tree_at(lambda x: x.tangent.source, objective, image)
            if (other := evaluate_objective(alternative, origin)).value > initial.value:
                objective, initial = alternative, other
        snr = float(initial.aux.snr)
        if not initial.is_finite or (best and snr < best.snr):
            break
        best = Peak(initial.aux.source, snr, trigger.tracks, trigger.power, trigger.position)
        maximum = maximize_objective(objective, origin)[1].aux
        if maximum.snr**2 < snr**2 + settings.min_fit_gain:
            break
        power, steps = trigger.power + settings.min_track_rho, np.array([maximum.step])
        [fit] = orbit.fit_orbits(steps, [maximum.source], trigger.tracks, power, plunge)
        trigger = dataclasses.replace(trigger, position=fit.position, source=fit.source)
    return best


def _build_objective(
    stages: SwarmStages, trigger: Trigger, orbit: LinearizedOrbit, plunge: PlungeTimeConstraint
) -> LocalLogPosterior:
    plan, settings, sky = stages.plan, stages.settings, get_sky_position(trigger.source)
    (n, l), rho = plan.list_fit_multiplets(orbit).T, max(trigger.statistic, 1.0)
    bank = orbit.build_heterodyne(stages.band, sky, n, l, plan.fine_resolution, plan.slot_count)
    # The box is one standard deviation wide.
    power = trigger.power + settings.min_track_rho
    shape = orbit.compute_box_shape(trigger.tracks, power, 1 / rho, 1, 1, plan.slot_count)
    fraction_errors = np.linalg.norm(orbit.tangent.fraction_slopes @ shape.axes, axis=1)

    limits = plan.sky_limits
    sky_errors = (limits[1] > limits[0]) / rho**0.5
    # A pole is no bound, as the sky continues beyond it.
    is_bounded = (sky_errors > 0) & (np.abs(limits) < [np.pi / 2, np.inf]).any(0)
    low, high = np.where(is_bounded, limits, [[0], [1]])
    sky_softness = np.where(is_bounded, settings.bound_softness * sky_errors / (high - low), np.inf)

    end = orbit.tangent.inspiral.end
    end, error = (end, plunge.error) if np.isfinite(float(end)) else (0.0, np.inf)
    return LocalLogPosterior(
        LocalLikelihood.from_bank(bank),
        eqx.tree_at(lambda tangent: tangent.source, orbit.tangent, trigger.source),
        Box(np.zeros(len(orbit.position)), shape, sky, sky_errors),
        extrinsic_scale=np.asarray(rho**-0.5),
        range_softness=settings.bound_softness * fraction_errors.clip(1e-9, 0.2),
        sky_bounds=SkyBounds(low, high - low, sky_softness),
        end_residual=np.asarray((end - plunge.time) / error),
        end_residual_slopes=orbit.end_slopes / error,
    )


def _constrain_plunge_time(
    stages: SwarmStages, trigger: Trigger
) -> tuple[Trigger, PlungeTimeConstraint]:
    """Move a trigger to end when the data's signal does, if that adds to the phases' constraint."""
    plan, orbit = stages.plan, trigger.orbit
    if orbit is None or trigger.statistic < plan.follow_up_threshold:
        return trigger, NO_CONSTRAINT
    rate = trigger.statistic * orbit.power_weights[-1] / (orbit.t[1] - orbit.t[0])
    shape = orbit.compute_box_shape(trigger.tracks, trigger.power, 1 / trigger.statistic, 1, 1)
    error = np.linalg.norm(orbit.end_slopes @ shape.axes)
    is_precise = error < plan.settings.plunge_error_rho * compute_plunge_time_resolution(rate)
    if is_precise or orbit.tangent.inspiral.end - 10 * error > plan.solver.stop:
        return trigger, NO_CONSTRAINT

    def move_end(trigger: Trigger, plunge: PlungeTimeConstraint) -> Trigger:
        if trigger.orbit is None:
            return trigger
        steps, sources = np.zeros((1, len(trigger.position))), [trigger.source]
        [fit] = trigger.orbit.fit_orbits(steps, sources, trigger.tracks, trigger.power, plunge)
        return dataclasses.replace(trigger, position=fit.position, source=fit.source)

    trigger, plunge = fit_plunge_time(
        stages.band,
        trigger,
        lambda x: x.source,
        lambda x: None if x.orbit is None else float(x.orbit.tangent.inspiral.end),
        move_end,
        model=plan.prior.model,
        power_rate=rate,
    )
    return trigger, plunge or NO_CONSTRAINT

"""The proposers of the follow-up loop."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from ...constants import YEAR
from ...inference.phase_metric import LinearizedOrbit
from ...inference.tangent import Box
from ..plan import COHERENT, SWARM_COUNT
from ..tracks.beam_search import TRACK_ERROR_BINS
from ..tracks.map_plan import MAX_ROW_COUNT, compute_max_segment_duration
from ..tracks.power_map import BINS_PER_ROW, MIN_TRACK_SEGMENTS, PowerMap, Track
from .identification import SPACING_PHASES, HarmonicAssignment, HarmonicIdentifier
from .loop import FollowUpState, Proposal, Proposer
from .swarms import SwarmStages
from .triggers import InitialOrbit, Trigger

logger = logging.getLogger(__name__)
_STAGE_NAME = "Gathering harmonics"
_MAX_FINE_SEGMENT_DURATION = YEAR / 8  # the antenna pattern turns by a quarter cycle in it


def propose_from_tracks(
    tracks: Sequence[Track], random: np.random.Generator, state: FollowUpState
) -> Proposal:
    """Identify the harmonics of the best tracks, until one identification is certain."""
    refiner, orbits, identified_count = state.refiner, [], 0
    plan, settings = refiner.plan, refiner.settings
    trim = settings.trim_fraction
    for track in tracks:
        refiner.progress(_STAGE_NAME, identified_count / plan.max_identified_tracks)
        # A track's ends may stray, so one that is not noise is also tried without them.
        trims = [(0, 0), (0, trim), (trim, 0), (trim, trim)]
        best = None
        for fractions in trims if track.score > settings.trim_track_score else trims[:1]:
            trimmed = track.trim_ends(*fractions)
            error = TRACK_ERROR_BINS * track.power_map.bin_width
            assignments = HarmonicIdentifier(trimmed, error, plan, random).list_assignments()
            _log_assignments(trimmed, assignments)
            orbits += [assignment.to_initial_orbit(trimmed) for assignment in assignments]
            best = assignments[0] if assignments else best
            if assignments and assignments[0].chi_squared < settings.good_track_chi_squared:
                break
        identified_count += best is not None
        is_certain = best is not None and best.is_certain(settings.certain_spacing_evidence)
        if is_certain or identified_count == plan.max_identified_tracks:
            break
    refiner.progress(_STAGE_NAME, 1)
    return Proposal(refiner.select_orbits(orbits))


def propose_from_positions(positions: np.ndarray, state: FollowUpState) -> Proposal:
    """Start from given points of the prior's unit cube."""
    orbits = [InitialOrbit(x, state.power_maps[0].segment_count) for x in positions]
    return Proposal(state.refiner.select_orbits(orbits))


def propose_from_prior(random: np.random.Generator, state: FollowUpState) -> Proposal:
    """If there is no trigger, draw orbits from the prior: any of them measures the noise level."""
    if state.groups:
        return Proposal()
    plan = state.refiner.plan
    return propose_from_positions(plan.solver.draw_positions(random, plan.max_orbits), state)


def reidentify_best_trigger(state: FollowUpState) -> Proposal:
    """Identify the best trigger's harmonics again, now that its tracks are known far better."""
    return Proposal(_reidentify_first(state, [state.best]), state.best)


def reidentify_excess_trigger(state: FollowUpState) -> Proposal:
    """Identify again the harmonics of a trigger that had more power in blocks than the best has."""
    if not (triggers := state.list_excess_triggers()):
        return Proposal()
    return Proposal(_reidentify_first(state, triggers), triggers[0])


def restart_from_partial_signal(state: FollowUpState) -> Proposal:
    """Restart each trigger with excess power in blocks from a random part of its signal."""
    refiner, orbits = state.refiner, []
    for trigger in state.list_excess_triggers()[: refiner.settings.restart_count]:
        if (orbit := trigger.orbit) is not None:
            # The range extends beyond the signal, so that its ends are drawn as often as the rest.
            first = refiner.random.uniform(-0.1, 0.8)
            fractions = [first, first + refiner.settings.restart_power_fraction]
            start, stop = np.interp(fractions, np.cumsum(orbit.power_weights), orbit.t)
            segment_count = state.power_maps[0].segment_count
            initial = InitialOrbit(trigger.position, segment_count, interval=(start, stop))
            orbits.append(refiner.maximize_harmonic_sum(initial))
    return Proposal(orbits)


def search_along_ridge(state: FollowUpState) -> Proposal:
    """As a last resort, search the ridge of the best trigger whose sidebands are undetected."""
    if state.has_round_gained or state.list_excess_triggers():
        return Proposal()
    settings = state.refiner.settings
    threshold = settings.ridge_competitor_fraction * state.best.statistic
    competitors = (group[0] for group in state.groups if group[0].statistic > threshold)
    trigger = next((x for x in competitors if x.lacks_sidebands(settings)), None)
    if trigger is None or trigger in state.ridge_searched or state.proposed_by[trigger] == "ridge":
        return Proposal()
    state.ridge_searched.append(trigger)
    return Proposal(triggers=_find_ridge_peaks(state.refiner.stages, trigger))


RESCUE_PROPOSERS: dict[str, Proposer] = {
    "reidentify-best": reidentify_best_trigger,
    "reidentify-excess": reidentify_excess_trigger,
    "partial-signal": restart_from_partial_signal,
    "ridge": search_along_ridge,
}


def _log_assignments(track: Track, assignments: Sequence[HarmonicAssignment]) -> None:
    logger.info(
        "identification: track of score %.1f, (n, m, evidence) %s",
        track.score,
        [(x.n, x.m, round(float(x.evidence), 1)) for x in assignments[:5]],
        extra={"stage": "identification", "tracks": [track]},
    )


def _reidentify_first(state: FollowUpState, triggers: Sequence[Trigger]) -> list[InitialOrbit]:
    """Return orbits from the first of `triggers` that has not been identified again yet."""
    trigger = next((x for x in triggers if x not in state.reidentified), None)
    if trigger is None or (orbit := trigger.orbit) is None:
        return []
    state.reidentified.append(trigger)
    refiner, settings = state.refiner, state.refiner.settings
    frequencies = CubicSpline(orbit.t, orbit.frequencies, -1)(orbit.grid.t)
    indices, power_maps = trigger.tracks[trigger.power.argmax()], state.power_maps
    if trigger.lacks_sidebands(settings):
        power_maps = [*_build_finer_maps(refiner.stages, trigger, orbit), *power_maps]
    options = []
    for power_map in power_maps:
        is_included = (power_map.t > orbit.t[0]) & (power_map.t < orbit.t[-1])
        f = indices @ frequencies @ orbit.grid.build_interpolation(power_map.t)
        doppler = np.interp(power_map.t, orbit.t, orbit.compute_doppler_factor(trigger.sky))
        if is_included.sum() >= MIN_TRACK_SEGMENTS:
            options.append((Track.from_frequencies(power_map, f * doppler, is_included), doppler))
    if not options:
        return []
    # The maps are in order of frequency resolution: take the first that shows the track well.
    top = max(track.score for track, _ in options)
    threshold = min(settings.min_track_evidence_fraction * top, top)
    track, doppler = next(option for option in options if option[0].score >= threshold)
    power = np.interp(track.power_map.t, orbit.t, orbit.power_weights * len(orbit.t))
    error = min(np.mean(power**2) / np.ptp(orbit.t), TRACK_ERROR_BINS * track.power_map.bin_width)
    identifier = HarmonicIdentifier(track, error, refiner.plan, refiner.random, doppler, power)

    curves = frequencies @ orbit.grid.build_interpolation(identifier.grid.t)
    detected = trigger.list_detected_tracks(settings)
    known = {phase: curves[phase] for phase in SPACING_PHASES if len(set(detected[:, phase])) > 1}
    assignments = identifier.list_assignments((int(indices[0]), int(indices[2])), known)
    _log_assignments(track, assignments)
    return refiner.select_orbits([x.to_initial_orbit(track) for x in assignments])


def _build_finer_maps(
    stages: SwarmStages, trigger: Trigger, orbit: LinearizedOrbit
) -> list[PowerMap]:
    """Return a map with longer segments, which shows fainter sidebands, if the chirp allows one."""
    data, f = stages.data, trigger.tracks @ orbit.frequencies
    chirp = np.gradient(f[trigger.power.argmax()], orbit.t)
    limits = compute_max_segment_duration(1.3 * chirp, np.gradient(chirp, orbit.t), MAX_ROW_COUNT)
    # It resolves 80% of the power, in at least 7 segments.
    duration = np.quantile(limits, 0.2, weights=orbit.power_weights, method="inverted_cdf")
    duration = min(duration, _MAX_FINE_SEGMENT_DURATION, np.ptp(orbit.t) / 7)
    segment_count = 4 * math.ceil(data.duration / duration / 4)
    if segment_count > 0.8 * stages.plan.maps[-1].segment_count:
        return []
    row_count = min(2 * math.ceil(chirp.max() * duration**2 / BINS_PER_ROW) + 2, MAX_ROW_COUNT)
    low, high = max(0.8 * f.min(), 0), min(1.2 * f.max(), stages.plan.band[1])
    return [PowerMap(data, low, high, row_count, segment_count)]


def _find_ridge_peaks(stages: SwarmStages, trigger: Trigger) -> list[Trigger]:
    """Return the maxima of rho among the orbits that keep the phases of the detected tracks.

    Those orbits lie on a curve, along which the undetected tracks cover many frequencies.
    """
    plan, settings = stages.plan, stages.settings
    power = trigger.get_resolved_power(settings)
    trigger = dataclasses.replace(trigger, power=power)
    detected = np.where(power >= min(settings.detected_track_rho, power.max()), power, 0)
    prominences: dict[Trigger, float] = {}
    for sign in (1, -1):
        current, previous_step = trigger, None
        for _ in range(math.ceil(settings.max_ridge_steps * plan.effort)):
            if (orbit := current.orbit) is None:
                break
            step = orbit.compute_ridge_step(trigger.tracks, detected, plan.slot_count)
            step *= sign if previous_step is None else np.sign(step @ previous_step)
            boxes = Box.divide_step(step, trigger.sky, SWARM_COUNT)
            results = stages.run_swarms(current, boxes, COHERENT, 1)
            best = max(results, key=lambda result: result.statistic)
            following, fit = orbit.fit_orbits(
                np.array([step, best.step]), [trigger.source, best.source], trigger.tracks, detected
            )
            peak = dataclasses.replace(
                trigger, statistic=best.statistic, position=fit.position, source=fit.source
            )
            prominences[peak] = best.statistic - np.median([x.statistic for x in results])
            # The ridge ends where a bound of the prior blocks it, or no orbit keeps the phases.
            has_advanced = (following.position - current.position) @ step > 0.3 * step @ step
            if not has_advanced or following.rho_loss > settings.detected_track_rho:
                break
            current, previous_step = dataclasses.replace(current, position=following.position), step
    # A sideband makes a narrow peak, and the right inclination without sidebands a broad one.
    peaks = sorted(prominences, key=lambda peak: -prominences[peak])
    return peaks[:2] + sorted(peaks[2:], key=lambda peak: -peak.statistic)[:1]

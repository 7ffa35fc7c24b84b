"""Each stage and proposer of the follow-up, started from known points near an injection."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.searches.followup import proposers
from jaxemri.searches.followup.final_fit import fit_best_triggers
from jaxemri.searches.followup.identification import HarmonicIdentifier
from jaxemri.searches.followup.loop import FollowUpState
from jaxemri.searches.followup.refinement import HierarchicalRefiner
from jaxemri.searches.followup.triggers import InitialOrbit, get_sky_position
from jaxemri.searches.plan import SearchPlan
from jaxemri.searches.single_pass import SearchPass
from jaxemri.searches.tracks.power_map import Track

from support import EXAMPLES, LDC_MODEL


@pytest.fixture(scope="module")
def data(ldc1_2):
    return je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL, key=jax.random.key(0))


@pytest.fixture(scope="module")
def search_pass(data):
    plan = SearchPlan.from_data(data, je.Prior.read(EXAMPLES / "paper.toml"), 1.0)
    return SearchPass(data, plan, jax.random.key(1), lambda *_: None)


@pytest.fixture(scope="module")
def true_orbit(search_pass, ldc1_2):
    return search_pass.stages.linearize_orbit(search_pass.plan.prior.to_unit(ldc1_2))


@pytest.fixture(scope="module")
def true_rho(data, ldc1_2):
    signal = data.observe(je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL))
    return float(je.inner_product(data, signal) ** 2 / je.inner_product(signal, signal))


def make_state(search_pass, groups=()):
    random, maps = np.random.default_rng(0), search_pass.maps
    refiner = HierarchicalRefiner(search_pass.stages, maps[0], random, lambda *_: None)
    state = FollowUpState(refiner, maps, list(groups))
    state.proposed_by = {group[0]: "test" for group in groups}
    return state


@pytest.fixture(scope="module")
def groups(search_pass, true_orbit):
    initial = InitialOrbit(true_orbit.position, search_pass.maps[0].segment_count)
    return make_state(search_pass).refiner.refine_orbits([initial])


def measure_offset_bins(search_pass, position, true_orbit, track):
    """Return the largest frequency difference of one track from the true orbit's, in map bins."""
    orbits = search_pass.plan.solver.solve_orbits(np.array([position, true_orbit.position]))
    return np.abs(np.diff(track @ orbits.frequencies, axis=0)).max() / search_pass.maps[0].bin_width


def test_refinement_finds_sky_and_nearly_all_power(groups, true_rho, ldc1_2):
    [[best, *_]] = groups
    assert 0.93 * true_rho < best.statistic < true_rho + 30
    assert np.abs(np.sin((best.sky - get_sky_position(ldc1_2)) / 2)).max() < 0.05


def test_final_fit_reaches_true_rho(search_pass, groups, true_rho, data, ldc1_2):
    best, *_ = fit_best_triggers(search_pass.stages, groups)
    assert true_rho - 1 < best.snr**2 < true_rho + 35
    assert je.overlap(best.source, ldc1_2, duration=data.duration, model=LDC_MODEL) > 0.99


def test_identifier_recovers_indices_of_true_track(search_pass, true_orbit, groups):
    power_map, best = search_pass.maps[0], groups[0][0]
    indices = best.tracks[best.power.argmax()]
    f = np.interp(power_map.t, true_orbit.t, indices @ true_orbit.frequencies)
    track = Track.from_frequencies(power_map, f, np.ones(len(f), bool))
    error, random = 0.1 * power_map.bin_width, np.random.default_rng(0)
    assignment, *_ = HarmonicIdentifier(track, error, search_pass.plan, random).list_assignments()
    assert (assignment.n, assignment.m) == (indices[0], indices[2])
    assert measure_offset_bins(search_pass, assignment.positions[0], true_orbit, indices) < 0.5


def test_harmonic_sum_moves_orbit_onto_missed_tracks(search_pass, true_orbit, groups):
    best, power_map = groups[0][0], search_pass.maps[0]
    # The offset keeps the first fifth of the loudest track, and misses the rest by more than a bin.
    loudest, interval = best.power == best.power.max(), (0, je.HALF_YEAR / 5)
    shape = true_orbit.restrict_power(*interval).compute_box_shape(
        best.tracks, loudest, 0.05, 32, 32
    )
    position = true_orbit.position + shape.axes[:, 1]
    initial = InitialOrbit(position, power_map.segment_count, interval=interval)
    moved = make_state(search_pass).refiner.maximize_harmonic_sum(initial)
    before, after = (
        measure_offset_bins(search_pass, x.position, true_orbit, best.tracks[loudest][0])
        for x in (initial, moved)
    )
    assert after < 1 < before


def test_refined_orbit_is_not_selected_again(search_pass, true_orbit):
    refiner = make_state(search_pass).refiner
    initial = InitialOrbit(true_orbit.position, 32, is_precise=True)
    assert len(refiner.select_orbits([initial, initial])) == 1
    refiner.refined_positions.append(true_orbit.position)
    assert refiner.select_orbits([initial]) == []


def test_rescues_propose_nothing_at_main_peak_once_it_is_reidentified(search_pass, groups):
    state = make_state(search_pass, groups)
    state.round_initial_rho = state.best.statistic
    assert proposers.reidentify_best_trigger(state).orbits
    for propose in proposers.RESCUE_PROPOSERS.values():
        proposal = propose(state)
        assert not (proposal.orbits or proposal.triggers)


def test_excess_power_in_blocks_is_restarted_and_recovered(search_pass, groups, true_rho):
    secondary = dataclasses.replace(groups[0][0], statistic=0.5 * true_rho)
    state = make_state(search_pass, [[secondary]])
    state.refiner.block_triggers.append(groups[0][0])
    assert proposers.reidentify_excess_trigger(state).competitor is groups[0][0]
    [initial] = proposers.restart_from_partial_signal(state).orbits
    assert state.refiner.refine_orbits([initial])[0][0].statistic > 0.93 * true_rho


def test_ridge_search_recovers_missing_sidebands(search_pass, true_orbit, groups, true_rho):
    best, plan = groups[0][0], search_pass.plan
    power = np.where(best.tracks[:, 0] == best.tracks[best.power.argmax(), 0], best.power, 0)
    step = 0.6 * best.orbit.compute_ridge_step(best.tracks, power, plan.slot_count)
    [fit] = best.orbit.fit_orbits(step[None], [best.source], best.tracks, power)
    trigger = dataclasses.replace(
        best, statistic=power.sum(), position=fit.position, source=fit.source, power=power
    )
    state = make_state(search_pass, [[trigger]])
    state.round_initial_rho = trigger.statistic
    triggers = proposers.search_along_ridge(state).triggers
    assert power.sum() < 0.8 * true_rho
    assert state.refiner.refine_triggers(triggers)[0][0].statistic > 0.93 * true_rho
    assert not proposers.search_along_ridge(state).triggers

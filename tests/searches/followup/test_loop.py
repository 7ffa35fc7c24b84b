"""The follow-up loop, with a refiner that returns the evidence of each proposal as its rho."""

import logging
import types

import numpy as np

from jaxemri.searches.followup.loop import FollowUpState, Proposal, run_follow_up
from jaxemri.searches.followup.triggers import InitialOrbit, Trigger
from jaxemri.searches.settings import FollowUpSettings

SETTINGS = FollowUpSettings()
THRESHOLD = 100.0


def make_trigger(rho):
    return Trigger(rho, np.zeros(6), None, np.zeros((1, 3)), np.ones(1), lambda _: None)


def make_state(block_rho=()):
    refiner = types.SimpleNamespace(
        settings=SETTINGS,
        plan=types.SimpleNamespace(settings=SETTINGS, effort=1, follow_up_threshold=THRESHOLD),
        progress=lambda *_: None,
        block_triggers=[make_trigger(rho) for rho in block_rho],
        refine_orbits=lambda orbits, _: [[make_trigger(x.evidence)] for x in orbits],
        refine_triggers=lambda triggers: [[trigger] for trigger in triggers],
    )
    return FollowUpState(refiner, [])


def make_proposer(*values):
    """Return a proposer of one of `values` at each call, and the list of those not yet proposed."""
    remaining = list(values)
    return lambda _: Proposal([InitialOrbit(np.zeros(6), 32, remaining.pop(0))]), remaining


def run_loop(state, initial_rho, rescue_values):
    rescue, remaining = make_proposer(*rescue_values)
    groups = run_follow_up(state, {"initial": make_proposer(initial_rho)[0]}, {"rescue": rescue})
    return [group[0].statistic for group in groups], remaining


def test_rounds_continue_until_gain_is_small_and_best_is_kept(caplog):
    caplog.set_level(logging.INFO, "jaxemri.searches")
    state = make_state()
    assert run_loop(state, 200, [300, 400, 150, 900]) == ([400, 300, 200, 150], [900])
    assert state.proposed_by[state.best] == "rescue"
    assert [record.stage for record in caplog.records] == ["initial"] + 3 * ["rescue"]


def test_noise_trigger_gets_no_rescue():
    assert run_loop(make_state(), THRESHOLD - 1, [900]) == ([THRESHOLD - 1], [900])


def test_excess_power_in_blocks_forces_rounds_until_it_is_explained():
    statistics, remaining = run_loop(make_state(block_rho=[500]), 50, [51, 52, 480, 481, 900])
    assert statistics[0] == 481 and remaining == [900]


def test_round_count_is_limited():
    _, remaining = run_loop(make_state(block_rho=[500]), 50, range(20))
    assert len(remaining) == 20 - SETTINGS.max_rounds


def test_no_proposal_gives_no_trigger():
    rescue, remaining = make_proposer(900)
    assert run_follow_up(make_state(), {"empty": lambda _: Proposal()}, {"rescue": rescue}) == []
    assert remaining == [900]

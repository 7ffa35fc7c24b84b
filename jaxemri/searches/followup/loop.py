"""The follow-up loop: propose orbits, refine them, and keep the best.

The initial proposers run once. The rescue proposers, which lead from a secondary peak to the main
one, run in rounds until a round gains little.
"""

from __future__ import annotations

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..tracks.power_map import PowerMap
from .refinement import HierarchicalRefiner
from .triggers import InitialOrbit, Trigger, TriggerGroup, sort_groups

logger = logging.getLogger(__name__)
_STAGE_NAME = "Trying other labels"


class Proposal(NamedTuple):
    orbits: Sequence[InitialOrbit] = ()  # to be refined through every stage
    competitor: Trigger | None = None  # it supplies their sky position, and a statistic to approach
    triggers: Sequence[Trigger] = ()  # coherent already, to be refined by the last stage only


@dataclasses.dataclass
class FollowUpState:
    """What the proposers read. They add to the two lists of visited triggers."""

    refiner: HierarchicalRefiner
    power_maps: Sequence[PowerMap]
    groups: list[TriggerGroup] = dataclasses.field(default_factory=list)  # coherent, best first
    round_initial_rho: float = 0.0
    proposed_by: dict[Trigger, str] = dataclasses.field(default_factory=dict)
    reidentified: list[Trigger] = dataclasses.field(default_factory=list)
    ridge_searched: list[Trigger] = dataclasses.field(default_factory=list)

    @property
    def best(self) -> Trigger:
        return self.groups[0][0]

    @property
    def has_round_gained(self) -> bool:
        gain = self.best.statistic - self.round_initial_rho
        return gain >= self.refiner.settings.min_round_gain

    def list_excess_triggers(self) -> list[Trigger]:
        """Return those with more power in blocks than the best has coherently, loudest first.

        The main peak contains all of a source's power, so any of them shows that it is not found.
        """
        settings = self.refiner.settings
        threshold = (1 + settings.block_excess_fraction) * self.best.statistic
        threshold += settings.block_excess_rho
        excess = [x for x in self.refiner.block_triggers if x.statistic > threshold]
        return sorted(excess, key=lambda trigger: -trigger.statistic)


type Proposer = Callable[[FollowUpState], Proposal]


def run_follow_up(
    state: FollowUpState, initial: Mapping[str, Proposer], rescues: Mapping[str, Proposer]
) -> list[TriggerGroup]:
    """Return the coherent triggers that the named proposers lead to, best first."""
    plan, progress = state.refiner.plan, state.refiner.progress
    _run_round(state, initial)
    for _ in range(math.ceil(plan.settings.max_rounds * plan.effort) if state.groups else 0):
        if state.best.statistic < plan.follow_up_threshold and not state.list_excess_triggers():
            break
        state.round_initial_rho = state.best.statistic
        progress(_STAGE_NAME, 0)
        _run_round(state, rescues)
        progress(_STAGE_NAME, 1)
        if not (state.has_round_gained or state.list_excess_triggers()):
            break
    return state.groups


def _run_round(state: FollowUpState, proposers: Mapping[str, Proposer]) -> None:
    for name, propose in proposers.items():
        orbits, competitor, triggers = propose(state)
        if not (orbits or triggers):
            logger.debug("proposer %s: no proposal", name)
            continue
        groups = state.refiner.refine_orbits(orbits, competitor)
        groups = sort_groups(groups + state.refiner.refine_triggers(triggers))
        state.proposed_by |= {trigger: name for group in groups for trigger in group}
        state.groups = sort_groups(state.groups + groups)
        logger.info(
            "proposer %s: %d proposed, rho %s, best so far %.1f",
            name,
            len(orbits) + len(triggers),
            [round(float(group[0].statistic), 1) for group in groups],
            state.best.statistic if state.groups else math.nan,
            extra={"stage": name, "sources": [group[0].source for group in groups]},
        )

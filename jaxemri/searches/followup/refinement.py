"""Refines competing orbits through stages of increasing coherence, and prunes them at each."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from ..._io.progress import Progress
from ...inference.phase_metric import ALPHA
from ..plan import COHERENT
from ..tracks.power_map import PowerMap
from .harmonic_sum import HarmonicPowerSum
from .swarms import SwarmStages
from .triggers import InitialOrbit, Trigger, TriggerGroup, sort_groups

logger = logging.getLogger(__name__)
_STAGE_NAME = "Climbing to coherence"


class HierarchicalRefiner:
    """Takes initial orbits to coherent triggers, and records the orbits that it has refined."""

    def __init__(
        self,
        stages: SwarmStages,
        power_map: PowerMap,
        random: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.stages, self.plan, self.settings = stages, stages.plan, stages.settings
        self.power_map, self.random, self.progress = power_map, random, progress
        self.refined_positions: list[np.ndarray] = []
        self.block_triggers: list[Trigger] = []  # those above the noise at their first stage

    def select_orbits(self, orbits: Sequence[InitialOrbit]) -> list[InitialOrbit]:
        """Return the orbits worth refining, each moved to the maximum of its harmonic sum."""
        distinct = self._select_distinct(orbits)
        # Distinct orbits can move to one maximum.
        moved = [x if x.is_precise else self.maximize_harmonic_sum(x) for x in distinct]
        return self._select_distinct(moved)

    def _select_distinct(self, orbits: Sequence[InitialOrbit]) -> list[InitialOrbit]:
        """Return the likeliest orbits that differ from each other and from those refined."""
        if not orbits:
            return []
        orbits, settings = sorted(orbits, key=lambda orbit: -orbit.evidence), self.settings
        positions = np.array([orbit.position for orbit in orbits] + self.refined_positions)
        cycles = self.plan.solver.solve_orbits(positions).frequencies * self.stages.data.duration
        # Orbits that agree for 30% of the data lead to the same peak.
        distances = np.quantile(np.abs(cycles[:, None] - cycles), 0.3, -1).max(-1)
        min_evidence = orbits[0].evidence - settings.start_evidence_margin
        min_evidence -= settings.start_evidence_fraction * abs(orbits[0].evidence)
        refined, kept = list(range(len(orbits), len(positions))), []
        for index, orbit in enumerate(orbits):
            # At a low spin, assignments differ by less than a bin.
            resolution = min(orbit.segment_count, cycles[index, ALPHA].min() / 4)
            min_distance = max(resolution, settings.duplicate_cycles)
            if orbit.is_precise:
                min_distance = settings.precise_duplicate_cycles
            is_new = np.all(distances[index, refined + kept] > min_distance)
            if is_new and orbit.evidence > min_evidence and len(kept) < self.plan.max_orbits:
                kept.append(index)
        return [orbits[index] for index in kept]

    def maximize_harmonic_sum(self, initial: InitialOrbit) -> InitialOrbit:
        """Move an orbit if the map has clearly more power along the tracks of one near it."""
        for _ in range(self.settings.max_harmonic_sum_steps):
            if (orbit := self.stages.linearize_orbit(initial.position)) is None:
                break
            power_sum = HarmonicPowerSum(self.power_map, orbit, self.plan)
            if (position := power_sum.find_better_orbit(initial.interval, self.random)) is None:
                break
            initial = InitialOrbit(position, self.power_map.segment_count, initial.evidence)
        return initial

    def refine_orbits(
        self, orbits: Sequence[InitialOrbit], competitor: Trigger | None = None
    ) -> list[TriggerGroup]:
        """Return coherent triggers of the orbits that keep up with each other and `competitor`."""
        if not orbits:
            return []
        self.progress(_STAGE_NAME, 0)
        # Blocks shorter than a map's segments would lose the faint tracks that it showed.
        max_count = max(4, *(orbit.segment_count // 2 for orbit in orbits))
        schedule = [count for count in self.plan.block_counts if count <= max_count]
        groups = [self.stages.run_first_stage(x, schedule[0], competitor) for x in orbits]
        for index, count in enumerate(schedule):
            if index and not groups:
                self.progress(_STAGE_NAME, 1)
                break
            if index:
                groups = [self.stages.run_next_stage(x, schedule[index - 1], count) for x in groups]
            kept = self._prune_groups(groups, count, competitor)
            self._log_stage(count, sort_groups(groups), len(kept))
            groups = [self.converge_stage(group, count) for group in kept]
            if not index:
                self.block_triggers += [x[0] for x in groups if self._is_above_noise(x[0], count)]
            self.progress(_STAGE_NAME, (index + 1) / len(schedule))
        self.refined_positions += [group[0].position for group in groups]
        return sort_groups(groups)

    def refine_triggers(self, triggers: Sequence[Trigger]) -> list[TriggerGroup]:
        """Return the coherent maxima nearest to triggers that are coherent already."""
        groups = sort_groups(map(self.stages.run_constrained_stage, triggers))
        return [self.converge_stage(group, COHERENT) for group in groups[:1]] + groups[1:]

    def converge_stage(self, group: TriggerGroup, block_count: int) -> TriggerGroup:
        """Repeat a stage until it gains little, if the group is well above the noise."""
        settings = self.settings
        fraction = 0 if block_count == COHERENT else settings.min_block_gain_fraction
        for _ in range(settings.max_stage_repeats):
            if not self._is_above_noise(group[0], block_count):
                break
            before, group = group[0].statistic, self.stages.repeat_stage(group, block_count)
            if group[0].statistic < before + max(settings.rho_tolerance, fraction * before):
                break
        return group

    def _is_above_noise(self, trigger: Trigger, block_count: int) -> bool:
        noise = self.settings.block_noise_sigmas * np.sqrt(8 * block_count)
        return trigger.statistic > self.plan.follow_up_threshold + noise

    def _prune_groups(
        self, groups: list[TriggerGroup], block_count: int, competitor: Trigger | None
    ) -> list[TriggerGroup]:
        if not (groups := sort_groups(groups)):
            return []
        settings, best = self.settings, groups[0][0]
        top = max(best.statistic, competitor.statistic if competitor else -np.inf)
        threshold = min(settings.competitor_fraction * top, top - settings.competitor_margin)
        breadth = 1 if self._is_above_noise(best, block_count) else settings.faint_breadth
        breadth *= settings.coherent_breadth if block_count == COHERENT else 1
        count = math.ceil(self.plan.max_orbits * breadth)
        return [group for group in groups[:count] if group[0].statistic > threshold]

    def _log_stage(self, block_count: int, groups: list[TriggerGroup], kept_count: int) -> None:
        stage = "coherent" if block_count == COHERENT else f"{block_count} blocks"
        triggers = [group[0] for group in groups]
        logger.info(
            "swarms, %s: statistics %s, %d kept",
            stage,
            [round(float(trigger.statistic), 1) for trigger in triggers],
            kept_count,
            extra={"stage": stage, "sources": [trigger.source for trigger in triggers]},
        )

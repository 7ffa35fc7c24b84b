"""One stage of the follow-up: particle swarms about one orbit, with one for each patch of sky."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ..._jax.numerics import join_trees
from ...data.container import Data
from ...inference.phase_metric import LinearizedOrbit
from ...inference.swarm import SwarmSettings, swarm
from ...inference.symmetries import list_sky_mirrors
from ...inference.tangent import Box
from ...likelihood.heterodyne import Band, LocalLikelihood
from ...waveform.source import AbstractSource
from ..plan import COHERENT, SWARM_COUNT, SearchPlan
from .statistics import SwarmObjective
from .triggers import InitialOrbit, Trigger, TriggerGroup, get_sky_position

# For each swarm: whether its box keeps the undetected tracks within the heterodyne's bandwidth, so
# that they can be found. The other swarms follow the detected tracks further.
_KEEPS_ALL_TRACKS = (True, False, True, False, False, True, False, True)


class SwarmBest(NamedTuple):
    statistic: float
    source: AbstractSource
    step: np.ndarray  # in the tangent space
    power: np.ndarray  # of each track; zero if the statistic was coherent


class SkyPatch(NamedTuple):
    centre: np.ndarray  # latitude and longitude
    half_width: np.ndarray


class SwarmStages:
    """The swarms of one pass. A stage takes the triggers of one orbit, and returns better ones."""

    def __init__(self, data: Data, plan: SearchPlan, key: Array, noise_level: float) -> None:
        self.data, self.plan, self.settings = data, plan, plan.settings
        self.noise_level = np.float32(noise_level)
        self.linearize_orbit = functools.partial(LinearizedOrbit.from_position, data, plan.solver)
        self.band = Band.from_data(data, *plan.band)
        self.keys = (jax.random.fold_in(key, count) for count in itertools.count())
        self.evaluation_count = 0

    def run_swarms(
        self, trigger: Trigger, boxes: Sequence[Box], block_count: int, iteration_count: int
    ) -> list[SwarmBest]:
        """Run one swarm in each of `SWARM_COUNT` boxes, with `block_count` blocks."""
        orbit, plan, settings = trigger.orbit, self.plan, self.settings
        assert orbit is not None
        n, l, _ = trigger.tracks[:: len(plan.m_values)].T
        bank = orbit.build_heterodyne(
            self.band, trigger.sky, n, l, plan.resolution, plan.slot_count
        )
        block = np.arange(plan.slot_count) * block_count // plan.slot_count
        is_member = (block[:, None] == np.arange(plan.slot_count // 2)) & (block_count != COHERENT)
        inputs = jax.device_put((orbit.tangent, is_member.astype(np.float32), self.noise_level))
        corner = np.ones(plan.solver.axis_count + 2)
        result = swarm(
            SwarmObjective(LocalLikelihood.from_bank(bank), *inputs),
            -corner,
            corner,
            key=next(self.keys),
            runs=SWARM_COUNT,
            settings=SwarmSettings(
                settings.particle_count,
                iteration_count,
                None,
                settings.inertia,
                settings.attraction,
            ),
            start=np.zeros((SWARM_COUNT, 1, len(corner))),
            per_run=join_trees(np.stack, boxes),
            has_aux=True,
        )
        self.evaluation_count += SWARM_COUNT * settings.particle_count * iteration_count
        values, points = jax.device_get((result.particle_fitness, result.particle_aux))
        return [
            SwarmBest(values[index], *jax.tree.map(lambda x, i=index: np.asarray(x[i]), points))
            for index in enumerate(values.argmax(1))
        ]

    def _build_boxes(
        self,
        trigger: Trigger,
        patches: Sequence[SkyPatch],
        block_counts: tuple[int, int],
        mismatch: float,
    ) -> list[Box]:
        """`block_counts` are those in which the trigger's power is known, and those to search."""
        assert trigger.orbit is not None
        orbit, (known_count, target_count) = trigger.orbit, block_counts
        shapes = [
            orbit.restrict_power(*trigger.interval).compute_box_shape(
                trigger.tracks, trigger.power, mismatch, known_count, max(target_count, 1), slots
            )
            for slots in (None, self.plan.slot_count)
        ]
        corners = [(centre - half_width, centre + half_width) for centre, half_width in patches]
        return [
            Box.from_sky_patch(shapes[keeps_all], trigger.sky, np.clip(x, *self.plan.sky_limits))
            for keeps_all, x in zip(_KEEPS_ALL_TRACKS, corners, strict=True)
        ]

    def _run_stage(
        self, trigger: Trigger, patches: Sequence[SkyPatch], known_count: int, target_count: int
    ) -> TriggerGroup:
        if trigger.orbit is None:
            return []
        settings, is_coherent = self.settings, target_count == COHERENT
        counts = (known_count, target_count)
        boxes = self._build_boxes(trigger, patches, counts, settings.box_mismatch)
        results = self.run_swarms(trigger, boxes, target_count, settings.iteration_count)
        if not (results := self._select_distinct_skies(results)):
            return []
        power = trigger.power if is_coherent else self._subtract_noise(results[0], target_count)
        steps, sources = np.array([x.step for x in results]), [x.source for x in results]
        fits = trigger.orbit.fit_orbits(steps, sources, trigger.tracks, power)
        triggers = [
            Trigger(
                best.statistic - (fit.rho_loss if is_coherent else 0),
                fit.position,
                fit.source,
                trigger.tracks,
                power,
                self.linearize_orbit,
            )
            for best, fit in zip(results, fits, strict=True)
        ]
        return sorted(triggers, key=lambda x: -x.statistic)

    def run_first_stage(
        self, initial: InitialOrbit, block_count: int, competitor: Trigger | None
    ) -> TriggerGroup:
        """A `competitor` has the same tracks with other indices, and supplies the sky position."""
        if (orbit := self.linearize_orbit(initial.position)) is None:
            return []
        tracks = self.plan.select_tracks(orbit)
        source = orbit.get_source(competitor.sky) if competitor else orbit.tangent.source
        trigger = Trigger(
            0.0, initial.position, source, tracks, np.ones(len(tracks)), lambda _: orbit
        )
        # One iteration in boxes of no size measures each track's power at the initial orbit.
        points = [SkyPatch(trigger.sky, np.zeros(2))] * SWARM_COUNT
        boxes = self._build_boxes(trigger, points, (1, block_count), 1e-9)
        measured = self._select_distinct_skies(self.run_swarms(trigger, boxes, block_count, 1))
        power = self._subtract_noise(measured[0], block_count) if measured else trigger.power
        trigger = dataclasses.replace(trigger, power=power, interval=initial.interval)
        patches = _list_wide_patches(competitor) if competitor else self._divide_sky()
        # A map's segments divide the whole data, but a box's blocks divide only the signal.
        in_signal = round(2 * initial.segment_count * np.ptp(orbit.t) / self.data.duration)
        known_count = min(initial.segment_count, max(in_signal, 4))
        return self._run_stage(trigger, patches, known_count, block_count)

    def run_next_stage(
        self, group: TriggerGroup, known_count: int, target_count: int
    ) -> TriggerGroup:
        """Go from the statistic in `known_count` blocks to that in `target_count`."""
        return self._run_stage(group[0], _list_wide_patches(group[0]), known_count, target_count)

    def repeat_stage(self, group: TriggerGroup, block_count: int) -> TriggerGroup:
        """Search nearer to the group's best two sky positions, and keep the best of old and new."""
        best, second = group[0], group[:2][-1]
        patches = _list_mirror_patches(best, 0.3) + _list_mirror_patches(best, 0.9)[:2]
        patches += _list_mirror_patches(second, 0.5)[:2]
        triggers = self._run_stage(best, patches, max(2 * block_count, 2), block_count)
        return self._select_distinct_skies(triggers + group)

    def run_constrained_stage(self, trigger: Trigger) -> TriggerGroup:
        """Run coherent swarms that keep the phases of all tracks, whether detected or not."""
        power = trigger.power + 0.03 * trigger.power.sum()
        patches = _list_mirror_patches(trigger, 0.3)[:2] * (SWARM_COUNT // 2)
        triggers = self._run_stage(dataclasses.replace(trigger, power=power), patches, 2, COHERENT)
        return [dataclasses.replace(x, power=trigger.power) for x in triggers]

    def _select_distinct_skies[T: (SwarmBest, Trigger)](self, results: Sequence[T]) -> list[T]:
        """Return the result with the best statistic, then the best at other sky positions."""
        kept: list[T] = []
        for result in sorted(results, key=lambda x: -x.statistic):
            offsets = [get_sky_position(result.source) - get_sky_position(x.source) for x in kept]
            separation = min((np.abs(np.sin(x / 2)).max() for x in offsets), default=1)
            if separation > self.settings.min_sky_separation and np.isfinite(result.statistic):
                kept.append(result)
        return kept[: self.settings.max_sky_positions]

    def _subtract_noise(self, best: SwarmBest, block_count: int) -> np.ndarray:
        """Return a lower limit on each track's power. Each block adds four degrees of freedom."""
        excess = best.power - self.settings.track_noise_sigmas * np.sqrt(8 * block_count)
        return excess.clip(0) if excess.max() > 0 else best.power.clip(1e-3)

    def _divide_sky(self) -> list[SkyPatch]:
        """Return the prior's sky, in two bands of latitude and four of longitude."""
        low, high = self.plan.sky_ranges
        half_width = (high - low) / [4, 8]
        offsets = itertools.product((1, 3), (1, 3, 5, 7))
        return [SkyPatch(low + half_width * offset, half_width) for offset in offsets]


def _list_wide_patches(trigger: Trigger) -> list[SkyPatch]:
    """Return its mirror patches, and the sky's northern and southern quarters on either side."""
    longitudes = trigger.sky[1] + np.pi * np.array([-0.5, 0.5])
    centres = np.array(list(itertools.product((-np.pi / 4, np.pi / 4), longitudes)))
    quarters = [SkyPatch(centre, np.array([np.pi / 4, np.pi / 2])) for centre in centres]
    return _list_mirror_patches(trigger, 0.6) + quarters


def _list_mirror_patches(trigger: Trigger, radius: float) -> list[SkyPatch]:
    """Return patches of `radius` [rad] at the trigger, its ecliptic mirror and their antipodes."""
    half_width = radius * np.array([1, 1 / max(np.cos(trigger.sky[0]), 0.2)])
    return [SkyPatch(centre, half_width) for centre in list_sky_mirrors(*trigger.sky)]

"""One pass of the search: the loudest source in the data, from its tracks to its coherent peak."""

import functools
import logging
from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax import Array

from .._io.checkpoints import Checkpoints
from .._io.progress import Progress
from ..data.container import Data
from ..prior import make_numpy_generator
from .followup.final_fit import fit_best_triggers
from .followup.loop import FollowUpState, Proposer, run_follow_up
from .followup.proposers import (
    RESCUE_PROPOSERS,
    propose_from_positions,
    propose_from_prior,
    propose_from_tracks,
)
from .followup.refinement import HierarchicalRefiner
from .followup.swarms import SwarmStages
from .peaks import Peak
from .plan import SearchPlan
from .tracks.beam_search import extend_tracks
from .tracks.lattice import find_seeds
from .tracks.power_map import PowerMap, Track
from .tracks.sidebands import rank_tracks

logger = logging.getLogger(__name__)
# Each step has its own random stream, so that it gives the same result after a restart.
_SWARM_STREAM, _INITIAL_STREAM, _FIRST_MAP_STREAM, _RESCUE_STREAM = 0, 1, 2, 9
_TRACK_SURPLUS = 3  # tracks kept for each one identified, as some match no orbit of the prior


class SearchPass:
    def __init__(self, data: Data, plan: SearchPlan, key: Array, progress: Progress) -> None:
        self.plan, self.key, self.progress = plan, key, progress
        progress("Mapping the power", 0)
        self.maps = [PowerMap(data, *plan.band, x.row_count, x.segment_count) for x in plan.maps]
        noise_level = 1 - float(self.maps[0].noise_deficit)
        self.stages = SwarmStages(data, plan, jax.random.fold_in(key, _SWARM_STREAM), noise_level)
        progress("Mapping the power", 1)

    def _create_generator(self, stream: int) -> np.random.Generator:
        return make_numpy_generator(jax.random.fold_in(self.key, stream))

    def find_peaks(self, checkpoints: Checkpoints) -> list[Peak]:
        """Return the peaks that the data's best tracks lead to, best first."""
        tracks, random = self._find_tracks(checkpoints), self._create_generator(_INITIAL_STREAM)
        proposers = {
            "tracks": functools.partial(propose_from_tracks, tracks, random),
            "prior": functools.partial(propose_from_prior, random),
        }
        return self._follow_up(proposers)

    def find_peaks_near(self, position: np.ndarray) -> list[Peak]:
        """Return the peaks that one point of the prior's unit cube leads to, best first."""
        proposer = functools.partial(propose_from_positions, position[None])
        return self._follow_up({"subtraction-residual": proposer})

    def _follow_up(self, initial_proposers: Mapping[str, Proposer]) -> list[Peak]:
        random = self._create_generator(_RESCUE_STREAM)
        refiner = HierarchicalRefiner(self.stages, self.maps[0], random, self.progress)
        state = FollowUpState(refiner, self.maps)
        groups = run_follow_up(state, initial_proposers, RESCUE_PROPOSERS)
        self.progress("Fitting all parameters", 0)
        peaks = fit_best_triggers(self.stages, groups)
        self.progress("Fitting all parameters", 1)
        return peaks

    def _find_tracks(self, checkpoints: Checkpoints) -> list[Track]:
        """Return the tracks that have the most evidence together with their sidebands."""
        plan, ranked = self.plan, []
        for index, (power_map, part) in enumerate(zip(self.maps, plan.maps, strict=True)):

            def report_progress(fraction: float, map_index: int = index) -> None:
                self.progress("Finding tracks", (map_index + fraction) / len(self.maps))

            is_found = any(evidence > part.evidence_threshold for evidence, _ in ranked)
            compute = functools.partial(self._search_map, index, is_found, report_progress)
            for row in checkpoints.step(f"tracks-{index}", compute):
                track = Track.from_frequencies(power_map, row["f"], row["is_included"])
                ranked.append((row["evidence"], track))
            report_progress(1)
        ranked = sorted(ranked, key=lambda pair: -pair[0])
        ranked = ranked[: _TRACK_SURPLUS * plan.max_identified_tracks]
        fraction = plan.settings.min_track_evidence_fraction
        tracks = [track for evidence, track in ranked if evidence >= fraction * ranked[0][0]]
        logger.info(
            "tracks: evidence %s, %d kept",
            [round(float(evidence), 1) for evidence, _ in ranked],
            len(tracks),
            extra={"stage": "tracks", "tracks": tracks},
        )
        return tracks

    def _search_map(
        self, index: int, is_found: bool, on_progress: Callable[[float], None]
    ) -> list[dict[str, np.ndarray | float]]:
        """Run ever deeper beam searches, until a track of this map or another is beyond doubt."""
        power_map, part = self.maps[index], self.plan.maps[index]
        random = self._create_generator(_FIRST_MAP_STREAM + index)
        laws = (self.plan.tracks.m_spacing_law, self.plan.tracks.n_spacing_law)
        count, groups = _TRACK_SURPLUS * self.plan.max_identified_tracks, []
        seed_count = part.beam_sizes[-1].seed_count
        seeds = find_seeds(power_map, part.lattices, seed_count, lambda x: on_progress(0.3 * x))
        for size in part.beam_sizes:
            tracks = extend_tracks(power_map, seeds[: size.seed_count], size.track_count, random)
            groups = rank_tracks(tracks, *laws, min(count, size.track_count))[:count]
            if is_found or (groups and groups[0].evidence > part.evidence_threshold):
                break
        return [
            {"evidence": x.evidence, "f": x.track.f, "is_included": x.track.is_included}
            for x in groups
        ]

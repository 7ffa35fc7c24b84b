"""Derives a search's maps, harmonics and stages from the prior and the data's description."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math

import numpy as np

from .._jax.batching import scale_batch_size
from .._jax.memory import require_memory
from ..data.container import Data
from ..errors import InputError, require_positive
from ..inference.orbit_fit import OrbitSolver
from ..inference.phase_metric import LinearizedOrbit
from ..likelihood.planning import Resolution, choose_resolution, compute_prior_statistics
from ..prior import Prior
from ..waveform.parameters import Role
from .settings import FollowUpSettings
from .tracks.beam_search import list_beam_widths
from .tracks.map_plan import NARROW_CELL_COUNT, ORBITAL_SPEED, MapPlan, plan_maps
from .tracks.power_map import COLUMNS_PER_BIN
from .tracks.prior_tracks import PriorTracks
from .volume import TemplateVolume

SWARM_COUNT = 8  # at each stage, one for each patch of the sky
COHERENT = 0  # the block count that selects the coherent statistic
_COMPILE_SECONDS = 20.0
_VAST_CELL_COUNT = 500_000  # in a prior with more cells, each track is expensive to follow up
_MAX_EFFORT = 1000
_MAX_PARTICLE_FACTOR = 4  # on a GPU, where an iteration's time hardly depends on its width
_SWARM_POWER_LOSS = 0.02  # in the harmonics that the swarms omit; the final fit has them all
_MAX_N_RATIO = 1.5  # so much padding costs the final fit far less than compiling again
_MULTIPLET_LIMITS = (3, 8)  # a track and both neighbours in n; more would slow every swarm


@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """Everything that a search decides before it reads the data's values."""

    prior: Prior
    effort: float
    settings: FollowUpSettings
    tracks: PriorTracks
    band: tuple[float, float]  # Hz
    maps: list[MapPlan]
    multiplets: np.ndarray  # (multiplet, 2): each n and l that a source of the prior may have
    n_values: np.ndarray  # of the multiplets with the loudest l, in rising order
    m_values: np.ndarray
    multiplet_count: int  # in the swarms
    resolution: Resolution  # of the swarms
    fine_resolution: Resolution  # of the final fit
    solver: OrbitSolver
    volume: TemplateVolume

    @classmethod
    def from_data(cls, data: Data, prior: Prior, effort: float) -> SearchPlan:
        if not (isinstance(data, Data) and isinstance(prior, Prior)):
            raise InputError("a search needs a jaxemri.Data and then a jaxemri.Prior")
        require_positive("effort", effort)
        if effort > _MAX_EFFORT:
            raise InputError(f"effort must be at most {_MAX_EFFORT}, not {effort}")
        data.require_consistent()
        statistics = compute_prior_statistics(data, prior)
        tracks, every = PriorTracks.from_statistics(statistics), statistics.select_loudest(0)
        f, offset = (
            statistics.combine_fundamentals(every, statistics.frequencies),
            abs(data.detector.sideband),
        )
        band = (max(0.9 * f.min() - offset, 0.0), min(1.1 * f.max() + offset, 0.5 / data.dt))
        loudest = statistics.select_loudest(_SWARM_POWER_LOSS)
        max_chirp = statistics.combine_fundamentals(
            loudest, statistics.compute_time_derivative(statistics.frequencies)
        ).max()
        n_values = np.unique(statistics.n[statistics.l == tracks.l])
        multiplet_count = np.clip(np.sum(statistics.l[loudest] == tracks.l), *_MULTIPLET_LIMITS)

        fine = choose_resolution(statistics, every, data)
        fine = dataclasses.replace(fine, eccentricities=(0, 1))
        coarse_knots = 8 * math.ceil(fine.response_knots / 16 + 0.5)
        solver = OrbitSolver(prior, data.t0, data.t0 + data.duration, fine.orbit_knots + 4)
        sidebands = list(itertools.product(tracks.sideband_n, [tracks.l], statistics.m))
        count = FollowUpSettings().particle_count
        plan = cls(
            prior,
            effort,
            FollowUpSettings(
                particle_count=min(scale_batch_size(count), _MAX_PARTICLE_FACTOR * count)
            ),
            tracks,
            band,
            maps=plan_maps(tracks, data, band, max_chirp, effort),
            multiplets=np.c_[statistics.n, statistics.l],
            n_values=n_values,
            m_values=statistics.m,
            multiplet_count=min(int(multiplet_count), len(n_values)),
            resolution=dataclasses.replace(fine, response_knots=coarse_knots),
            fine_resolution=fine,
            solver=solver,
            volume=TemplateVolume.from_prior(data, solver, np.array(sidebands)),
        )
        plan._require_memory(data)
        return plan

    def _require_memory(self, data: Data) -> None:
        map_bytes = COLUMNS_PER_BIN * self._band_samples * sum(x.row_count for x in self.maps)
        seed_count = max(part.beam_sizes[-1].seed_count for part in self.maps)
        require_memory(
            "this search",
            "use less data or a narrower prior",
            host=100 * data.samples + 1500 * seed_count,
            device=2 * map_bytes + 200 * self._band_samples,
        )

    @property
    def _duration(self) -> float:
        return float(self.solver.stop - self.solver.start)

    @property
    def _band_samples(self) -> float:
        return (self.band[1] - self.band[0]) * self._duration

    @functools.cached_property
    def follow_up_threshold(self) -> float:
        """The rho above which a trigger is unlikely to be noise, and gets further stages."""
        return self.settings.follow_up_fraction * self.volume.find_threshold(0.01)

    @functools.cached_property
    def slot_count(self) -> int:
        """The segments of a heterodyne, whose bandwidth must cover the map and Doppler errors."""
        segment_count, tracks = self.maps[-1].segment_count, self.tracks
        doppler_cycles = ORBITAL_SPEED * tracks.compute_quantile(tracks.f, 0.5) * self._duration
        required = max(segment_count / 3, 1.5 * doppler_cycles, 32 if segment_count < 64 else 64)
        return 2 ** math.ceil(math.log2(required))

    @property
    def block_counts(self) -> list[int]:
        """The number of blocks at each stage. Each is at least a quarter of the one before."""
        step_count = math.ceil(math.log(self.slot_count / 8, 4))
        counts = np.geomspace(self.slot_count // 2, 4, step_count + 1)
        return [*counts.round().astype(int).tolist(), COHERENT]

    @property
    def _breadth(self) -> float:
        cell_count = max(part.cell_count for part in self.maps)
        is_narrow, is_vast = cell_count < NARROW_CELL_COUNT, cell_count >= _VAST_CELL_COUNT
        return self.effort * (0.4 if is_narrow else 1.0 if is_vast else 1.5)

    @property
    def max_identified_tracks(self) -> int:
        return math.ceil(4 * self._breadth)

    @property
    def max_orbits(self) -> int:
        """The number of orbits that one proposal sends to the swarms."""
        return math.ceil(3 * self.effort + 4 * self._breadth)

    @functools.cached_property
    def sky_ranges(self) -> np.ndarray:
        """The prior's ranges: (low or high, ecliptic latitude or longitude)."""
        source_class = self.prior.source_class
        ranges = [self.prior.ranges[name] for name in source_class.get_names(Role.SKY)]
        # The conversion between a latitude and a colatitude is its own inverse.
        angles = source_class.convert_direction(
            Role.SKY, *np.array([(r.low, r.high) for r in ranges])
        )
        return np.sort(list(angles.values())).T

    @functools.cached_property
    def sky_limits(self) -> np.ndarray:
        """`sky_ranges`, in which a full circle of longitude has infinite limits."""
        limits = self.sky_ranges.copy()
        if np.ptp(limits[:, 1]) > 2 * np.pi - 1e-3:
            limits[:, 1] = -np.inf, np.inf
        return limits

    def select_tracks(self, orbit: LinearizedOrbit) -> np.ndarray:
        """Return (n, l, m) of the consecutive multiplets that contain most of an orbit's power."""
        statistics, l, count = orbit.statistics, self.tracks.l, self.multiplet_count
        is_member = (self.n_values[:, None] == statistics.n) & (statistics.l == l)
        power = is_member @ statistics.power[0].sum(1)
        first = np.convolve(power, np.ones(count), "valid").argmax()
        return np.array(list(itertools.product(self.n_values[first:][:count], [l], self.m_values)))

    def list_fit_multiplets(self, orbit: LinearizedOrbit) -> np.ndarray:
        """Return (n, l) of all multiplets of `orbit`, padded to one of a few sizes."""
        n, required = self.multiplets[:, 0], orbit.statistics.n.max()
        step_count = max(math.floor(math.log(n.max() / required, _MAX_N_RATIO)), 0)
        return self.multiplets[n <= math.ceil(n.max() / _MAX_N_RATIO**step_count)]

    def estimate_seconds(self) -> float:
        """For one pass that finds a source and one that does not, from costs measured on a CPU."""
        maps = sum(
            4e-8 * self._band_samples * part.row_count
            + 2e-10 * sum(lattice.addition_count for lattice in part.lattices)
            + 2e-7 * sum(list_beam_widths(*part.beam_sizes[0])) * part.segment_count
            + 1e-4 * part.beam_sizes[-1].track_count * part.segment_count
            for part in self.maps
        )
        per_stage = SWARM_COUNT * self.settings.particle_count * self.settings.iteration_count
        evaluation_count = 0.6 * len(self.block_counts) * self.max_orbits * per_stage
        work = self.multiplet_count * (self.slot_count + 2 * self.resolution.response_knots)
        swarms = evaluation_count * (3e-5 + 3e-7 * work)
        multiplets = 40 * self.multiplet_count + 10 * len(self.n_values)
        heterodynes = 2e-8 * self._band_samples * multiplets
        return _COMPILE_SECONDS + 2 * (maps + self.max_identified_tracks + swarms + heterodynes)

"""Finds the modes of significant weight around all starting points."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..data.container import Data
from ..errors import InputError
from ..inference.orbit_coordinates import OrbitChart
from ..inference.plunge_time import NO_CONSTRAINT, PlungeTimeConstraint
from ..inference.symmetries import clip_to_limits, compute_sky_direction
from ..likelihood.heterodyne import LocalLikelihood
from ..likelihood.planning import TrackStatistics, compute_prior_statistics
from ..prior import Prior
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from ..waveform.trajectory import at_time
from .mode import Mode
from .optimizer import LocalOptimizer, Peak
from .peaks import find_peaks, sort_by_weight
from .prior_density import PriorDensity
from .profiles import WeightedMode, profile_end_time, profile_sky_position
from .target import MAX_MODE_COUNT

_MIN_LOG_RELATIVE_WEIGHT = np.log(3e-4)  # a lighter mode would get under one draw
_MAX_OMITTED_WEIGHT = 0.01  # in the modes beyond `MAX_MODE_COUNT`
_MAX_PATCH_GAIN = 3.0  # in log weight; a broad patch of the sky may outweigh its peak by this
_SAME_PATCH_SQUARED_DISTANCE = 1.0
_MIN_LOG_EVIDENCE = 5.0  # ln(Bayes factor); below it the rest of the prior shares the posterior
_MAX_REFERENCE_OFFSET = 30.0  # in ln L; a peak further from the heterodyne's reference gets its own
_MAX_REFERENCE_UPDATES = 2
_TIME_SAMPLE_COUNT = 256


class Reference(NamedTuple):
    """The best fit with a mode's orbit. It is hashable, as modes with one orbit share it."""

    values: tuple[tuple[str, float], ...]  # the parameters and `t_ref`, by name
    earliest_end_time: float  # at the detector
    latest_end_time: float

    def make_source(self, source_class: type[AbstractSource]) -> AbstractSource:
        return source_class.from_unchecked({name: np.asarray(x) for name, x in self.values})


class FoundMode(NamedTuple):
    mode: Mode
    log_weight: float
    reference: Reference

    def to_dict(self) -> dict[str, Any]:
        """Return nested dicts of arrays, for a checkpoint."""
        return self._asdict() | {"mode": self.mode.to_dict(), "reference": self.reference._asdict()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "FoundMode":
        mode, reference = Mode.from_dict(fields["mode"]), Reference(**fields["reference"])
        return cls(mode, fields["log_weight"], reference)


class ModeFinder:
    def __init__(self, data: Data, prior: Prior) -> None:
        self.data, self.prior, self.prior_density = data, prior, PriorDensity(prior)
        self.prior_statistics: TrackStatistics | None = None
        with contextlib.suppress(InputError):  # a prior too wide for these can still be sampled
            self.prior_statistics = compute_prior_statistics(data, prior)

    def find_modes(self, starts: Sequence[AbstractSource]) -> list[FoundMode]:
        """Return the modes around `starts`, the heaviest first."""
        orbit_chart = self._create_orbit_chart(starts[0])
        modes: list[FoundMode] = []
        known: list[Peak] = []
        for index, start in enumerate(starts):
            direction = compute_sky_direction(*start.get_direction(Role.SKY))
            time = orbit_chart.compute_emission_time(direction)
            start = jax.device_get(at_time(start, time, model=self.prior.model))
            if start.t_ref != time:  # it plunges long before the first start, so it cannot compete
                continue
            optimizer, peaks = self._find_peaks(start, orbit_chart, is_required=index == 0)
            is_detected = peaks and peaks[0].log_weight > 0
            profile = profile_end_time(optimizer, peaks[0]) if is_detected else None
            if profile:
                optimizer, peaks = self._find_peaks(
                    profile.best_source, orbit_chart, profile.constraint
                )
            peaks = [peak for peak in peaks if not optimizer.is_known_peak(peak.mode, known)]
            known += peaks
            best = max((peak.log_weight for peak in known), default=-np.inf)
            threshold = best + _MIN_LOG_RELATIVE_WEIGHT - _MAX_PATCH_GAIN
            peaks = [peak for peak in peaks if peak.log_weight > threshold]
            if peaks and best + _MAX_PATCH_GAIN > _MIN_LOG_EVIDENCE:
                modes += _merge_sky_patches(optimizer, peaks, profile.interval if profile else ())
        return _select_modes(modes, known)

    def _create_orbit_chart(self, source: AbstractSource) -> OrbitChart:
        data, stop = self.data, self.data.t0 + self.data.duration
        inspiral: Any = self.prior.solve_inspirals(jax.tree.map(np.atleast_1d, source), data.t0)[0]
        first, last = max(inspiral.begin[0], data.t0), min(inspiral.end[0], stop)
        t = np.linspace(first, max(first, last), _TIME_SAMPLE_COUNT)
        observed = (t[1:] + t[:-1])[
            np.asarray(data.exposure.integrate_between(t[:-1], t[1:])) > 0
        ] / 2
        if len(observed) < 3:
            raise InputError(
                f"start has no signal in data: its signal ends at t = {inspiral.end[0]:.9g} s, and "
                f"data spans t = {data.t0:.9g} to {stop:.9g} s"
            )
        return OrbitChart.from_times(observed, data.detector, self.prior, source)

    def _find_peaks(
        self,
        start: AbstractSource,
        orbit_chart: OrbitChart,
        constraint: PlungeTimeConstraint = NO_CONSTRAINT,
        is_required: bool = False,
    ) -> tuple[LocalOptimizer, list[Peak]]:
        """Return the peaks near `start`. For distant ones the data are heterodyned again."""
        update_count = 0
        while True:
            likelihood = LocalLikelihood.from_source(
                self.data, self.prior, start, prior_statistics=self.prior_statistics
            )
            optimizer = LocalOptimizer(
                self.data, self.prior_density, likelihood, orbit_chart, constraint
            )
            peaks, start_log_likelihood = find_peaks(optimizer, start)
            gain = peaks[0].record.log_likelihood - start_log_likelihood if peaks else -np.inf
            if gain < -_MAX_REFERENCE_OFFSET and is_required and not update_count:
                self._require_within_prior(optimizer, start)
            is_near = abs(gain) < _MAX_REFERENCE_OFFSET
            if not peaks or is_near or update_count == _MAX_REFERENCE_UPDATES:
                return optimizer, peaks
            start = clip_to_limits(optimizer.evaluate_within_bounds(peaks[0].mode).source)
            update_count += 1

    def _require_within_prior(self, optimizer: LocalOptimizer, start: AbstractSource) -> None:
        record = optimizer.evaluate_source(start)
        for name, allowed in self.prior.orbital_ranges.items():
            if record.excess[index := self.prior_density.names.index(name)] > 0:
                raise InputError(
                    f"the start lies far outside the prior: its {name} is "
                    f"{record.values[index]:.8g}, but the range is "
                    f"[{allowed.low:.8g}, {allowed.high:.8g}]"
                )


def _merge_sky_patches(
    optimizer: LocalOptimizer, peaks: Sequence[Peak], end_times: tuple[float, ...]
) -> list[FoundMode]:
    """Return the modes of peaks with one orbit. Those on one patch of the sky become one mode."""
    prior, patches = optimizer.prior, []
    has_free_sky = not {*prior.model.source_class.get_names(Role.SKY)} & {*prior.fixed_names}
    for peak in peaks:
        patch = WeightedMode(peak.mode, peak.log_weight)
        if has_free_sky:
            patch = profile_sky_position(optimizer.create_target(peak.mode), peak)
        separation = optimizer.compute_separation(patch.mode, [each.mode for each in patches])
        if separation > _SAME_PATCH_SQUARED_DISTANCE:
            patches.append(patch)
    record = optimizer.evaluate_within_bounds(max(patches, key=lambda each: each.log_weight).mode)
    values = tuple((k, float(x)) for k, x in clip_to_limits(record.source).to_dict().items())
    end_times = (*end_times, float(record.end_time))
    reference = Reference(values, min(end_times), max(end_times))
    return [FoundMode(patch.mode, patch.log_weight, reference) for patch in patches]


def _select_modes(modes: Sequence[FoundMode], peaks: Sequence[Peak]) -> list[FoundMode]:
    modes = sorted(modes, key=lambda each: -each.log_weight)
    if not modes or modes[0].log_weight < _MIN_LOG_EVIDENCE:
        best_fit = f" (SNR {sort_by_weight(peaks)[0].record.snr:.1f})" if peaks else ""
        raise InputError(
            f"no signal within the prior stands out from the noise near the start{best_fit}; "
            "check that the start, the prior and the data belong together"
        )
    log_weights = np.array([each.log_weight for each in modes]) - modes[0].log_weight
    weights = np.exp(log_weights[log_weights > _MIN_LOG_RELATIVE_WEIGHT])
    if weights[MAX_MODE_COUNT:].sum() > _MAX_OMITTED_WEIGHT * weights.sum():
        raise InputError(
            f"the posterior has {len(weights)} modes of significant weight, and at most "
            f"{MAX_MODE_COUNT} can be sampled; narrow the prior's angles or use more data"
        )
    return modes[: min(len(weights), MAX_MODE_COUNT)]

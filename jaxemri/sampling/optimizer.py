"""Finds the local maximum of the posterior above a source, and whitens it by its Fisher matrix."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.linalg

from ..data.container import Data
from ..forecast.fisher import Fisher, fisher
from ..inference.coordinates import ANGLES, LocalChart, create_local_chart
from ..inference.maximizer import Objective, maximize_lbfgs
from ..inference.nuts import AbstractDensity, Evaluation, evaluate_density
from ..inference.orbit_coordinates import OrbitChart
from ..inference.plunge_time import NO_CONSTRAINT, PlungeTimeConstraint
from ..inference.symmetries import clip_to_limits
from ..likelihood.statistics import AbstractLikelihood
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .mode import Mode
from .prior_density import PriorDensity
from .target import MAX_MODE_COUNT, Component, PointRecord, Target

_SOFT_BOUND_WIDTH = 0.5  # of the posterior's width; a narrower one would shorten NUTS's steps
_SAME_PEAK_SQUARED_DISTANCE = 16.0  # 4 standard deviations, the radius of a typical draw
_GRADIENT_TOLERANCE = 0.2  # in whitened coordinates, this leaves 0.02 of ln L along an axis
_MAX_WHITENING_COUNT = 5
_MAX_INWARD_STEP_COUNT = 5
_INWARD_OVERSHOOT = 1.1  # the bounds are curved in z, so a linear step would stop just outside


@dataclasses.dataclass(frozen=True)
class Peak:
    """A mode, with the target's evaluation at its centre."""

    mode: Mode
    evaluation: Evaluation

    @property
    def record(self) -> PointRecord:
        return self.evaluation.record

    @property
    def log_weight(self) -> float:
        """Laplace's estimate of the mode's evidence against noise."""
        potential = self.evaluation.potential - self.record.plunge_penalty
        return float(len(self.evaluation.z) * np.log(2 * np.pi) / 2 - potential)


def compute_fisher(
    data: Data, source: AbstractSource, model: AbstractModel, names: Sequence[str] | None = None
) -> Fisher:
    """Return the Fisher matrix of the nearest valid source, over the span of `data`."""
    return fisher(
        clip_to_limits(source).replace(),
        duration=data.duration,
        start=data.t0,
        detector=data.detector,
        model=model,
        parameters=names,
    )


def maximize_density(density: AbstractDensity, z: np.ndarray, axes: np.ndarray) -> Evaluation:
    """Return the local maximum of the first mode that is reached from z along columns `axes`."""

    def evaluate_objective(z: np.ndarray) -> Objective[Evaluation]:
        evaluation = evaluate_density(density, z)
        return Objective(-evaluation.potential, -evaluation.gradient, evaluation)

    _, best = maximize_lbfgs(
        evaluate_objective, z, axes=axes, gradient_tolerance=_GRADIENT_TOLERANCE
    )
    return best.aux


@dataclasses.dataclass(frozen=True)
class LocalOptimizer:
    """Maximises one local likelihood times the prior. Each `t_ref` is an emission time."""

    data: Data
    prior: PriorDensity
    likelihood: AbstractLikelihood
    orbit_chart: OrbitChart
    plunge_constraint: PlungeTimeConstraint = NO_CONSTRAINT

    @property
    def dimension(self) -> int:
        return len(self.prior.free_indices)

    def create_target(self, *modes: Mode) -> Target:
        return Target.from_components(self.prior, [self.likelihood], [*map(Component, modes)])

    def create_chart(self, source: AbstractSource) -> tuple[LocalChart, np.ndarray]:
        return jax.device_get(create_local_chart(source, self.prior.model, self.orbit_chart))

    def evaluate_centre(self, *modes: Mode) -> Evaluation:
        """Evaluate the mixture of `modes` at the centre of the first."""
        return evaluate_density(self.create_target(*modes), np.zeros(self.dimension))

    def evaluate_source(self, source: AbstractSource) -> PointRecord:
        """With a zero basis, the source is not projected onto the prior's fixed values."""
        chart, centre = self.create_chart(source)
        basis, widths = np.zeros((len(centre),) * 2), np.ones(len(self.prior.names))
        return self.evaluate_centre(Mode.from_basis(chart, centre, basis, basis, widths)).record

    def create_mode(self, source: AbstractSource, bound_slopes: Any = 0.0) -> Mode | None:
        """Return the whitened mode centred on `source`, or None if that has no valid signal.

        `bound_slopes` is the slope of ln L against each bound. The posterior is no wider than its
        inverse.
        """
        record, values = self.evaluate_source(clip_to_limits(source)), source.to_dict()
        slopes, fixed = record.value_slopes, self.prior.fixed_indices
        is_ordered = all(values[low] < values[high] for low, high in source.list_ordered_pairs())
        if not (record.snr > 0 and np.isfinite(slopes).all() and is_ordered):
            return None
        triangle = np.linalg.qr(self._stack_information_rows(record, bound_slopes), mode="r")
        inverse = scipy.linalg.solve_triangular(triangle, np.eye(len(triangle)))
        constraints = slopes[fixed] @ inverse
        rotation = np.roll(np.linalg.qr(constraints.T, "complete")[0], -len(fixed), axis=1)
        basis = inverse @ rotation
        widths = np.linalg.norm(slopes @ basis[:, : self.dimension], axis=1)
        # For a quantity that the free parameters hardly move, rounding must not become a force.
        widths = np.maximum(widths, 1e-6 * np.linalg.norm(slopes @ basis, axis=1))
        return Mode.from_basis(
            *self.create_chart(source),
            basis=basis,
            inverse_basis=rotation.T @ triangle,
            soft_bound_widths=_SOFT_BOUND_WIDTH * widths,
            plunge_constraint=self.plunge_constraint,
        )

    def _stack_information_rows(self, record: PointRecord, bound_slopes: Any) -> np.ndarray:
        """Return R (row, coordinate), where R.T @ R is the information from the data and prior."""
        prior, source = self.prior, record.initial_source
        source = source.replace_unchecked(t_ref=np.asarray(self.data.t0))
        source_slopes = record.initial_source_slopes.to_dict()
        forecast = compute_fisher(self.data, source, prior.model)
        axes = np.asarray(forecast.axes)
        scale = np.linalg.norm(axes, axis=1, keepdims=True)
        jacobian = np.array([source_slopes[name] for name in forecast.names])
        data_rows = np.linalg.solve(axes / scale, jacobian / scale)

        # A uniform range has the variance width^2 / 12. A polar angle's full range bounds nothing.
        widths = prior.upper - prior.lower
        is_direction = np.isin(prior.names, source.get_names(Role.SKY, Role.ORIENTATION))
        is_informative = prior.is_bounded & ~(is_direction & (widths >= np.pi))
        precisions = np.hypot(np.sqrt(12) / np.where(is_informative, widths, np.inf), bound_slopes)
        # No angle, and no parameter with finite limits, has a standard deviation much above 1.
        limited_rows = [
            source_slopes[name] / min(width, 1)
            for name in source.get_names(Role.INTRINSIC)
            if np.isfinite(width := np.ptp(source.get_declarations()[name].range))
        ]
        return np.vstack(
            [
                data_rows,
                precisions[:, None] * record.value_slopes,
                *limited_rows,
                np.eye(len(jacobian))[ANGLES],
                record.end_time_slopes / self.plunge_constraint.error,
            ]
        )

    def find_peak(self, source: AbstractSource, min_log_weight: float = -np.inf) -> Peak | None:
        """Return the peak above `source`, or None if its log weight is below `min_log_weight`."""
        peak, bound_slopes, axes = None, 0.0, np.eye(self.dimension)
        for attempt in range(_MAX_WHITENING_COUNT):
            if (mode := self.create_mode(source, bound_slopes)) is None:
                return None
            best = maximize_density(self.create_target(mode), np.zeros(self.dimension), axes)
            peak = Peak(mode.transform_basis(best.z, axes), best)
            if not peak.log_weight > min_log_weight:
                return None
            excess = peak.record.excess / mode.soft_bound_widths
            if attempt and best.z @ best.z < 1 and excess.max() < 1:
                break
            source, bound_slopes = peak.record.source, excess / mode.soft_bound_widths
        return peak

    def evaluate_within_bounds(self, mode: Mode) -> PointRecord:
        """Evaluate the centre of `mode` or, if that is beyond a bound, a close point inside."""
        target, z = self.create_target(mode), np.zeros(self.dimension)
        record = evaluate_density(target, z).record
        for _ in range(_MAX_INWARD_STEP_COUNT):
            if not (is_crossed := record.excess > 0).any():
                break
            offsets = record.values - np.clip(record.values, self.prior.lower, self.prior.upper)
            slopes = record.value_slopes @ mode.basis[:, : len(z)]
            step = np.linalg.pinv(slopes[is_crossed] / offsets[is_crossed, None]).sum(1)
            z = z - _INWARD_OVERSHOOT * step
            record = evaluate_density(target, z).record
        return record

    def compute_separation(self, mode: Mode, others: Sequence[Mode]) -> float:
        """Return the squared distance from the nearest of `others`, in its standard deviations."""
        distances = (
            self.evaluate_centre(mode, *group).record.squared_distances[1 : 1 + len(group)].min()
            for group in itertools.batched(others, MAX_MODE_COUNT - 1)
        )
        return min(distances, default=np.inf)

    def is_known_peak(self, mode: Mode, peaks: Sequence[Peak]) -> bool:
        """Whether the centre of `mode` lies on one of `peaks`."""
        separation = self.compute_separation(mode, [peak.mode for peak in peaks])
        return separation < _SAME_PEAK_SQUARED_DISTANCE

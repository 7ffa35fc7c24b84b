"""Identifies a track's harmonic indices (n, m), by searching for the sidebands that each implies.

One track leaves a family of orbits. Their orbital frequencies are the spacing of its sidebands in
n, and their precession frequencies the spacing in m. Each detected spacing narrows the family.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from ...inference.orbit_fit import GLOBAL_STEP_SCALES, NODE_COUNT, ChebyshevGrid, OrbitTarget
from ...inference.phase_metric import ALPHA, PHI
from ..plan import SearchPlan
from ..tracks.power_map import Track
from ..tracks.sidebands import (
    N_STEPS,
    SPACING_STEP_BINS,
    SidebandGroup,
    compute_sideband_evidence,
)
from .triggers import InitialOrbit

SPACING_PHASES = (PHI, ALPHA)  # whose frequencies are the spacings in n and in m
_FAMILY_DIMENSION = 4  # one track fixes two of an orbit's six parameters


@dataclasses.dataclass(frozen=True)
class Spacing:
    frequency: np.ndarray  # Hz, at the grid's times
    evidence: float  # log odds, after the trials factor
    steps: np.ndarray  # in n or m, of the sidebands
    scores: np.ndarray  # of each sideband
    is_inherited: bool = False  # from a trigger, which measured it as precisely as its track


@dataclasses.dataclass(frozen=True)
class HarmonicAssignment:
    """Indices for a track, the spacings found with them, and the orbits that fit, best first."""

    n: int
    m: int
    track_evidence: float
    positions: np.ndarray  # (member, axis), in the prior's unit cube
    frequencies: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    chi_squared: float = 0.0
    spacings: dict[int, Spacing] = dataclasses.field(default_factory=dict)  # by SPACING_PHASES

    @property
    def evidence(self) -> float:
        sidebands = sum(np.logaddexp(0, spacing.evidence) for spacing in self.spacings.values())
        return self.track_evidence + sidebands - self.chi_squared / 2

    def is_certain(self, threshold: float) -> bool:
        """Whether both spacings have more evidence than `threshold`, and one orbit fits them."""
        evidence = min(spacing.evidence for spacing in self.spacings.values())
        return self.chi_squared < threshold < evidence

    def to_initial_orbit(self, track: Track) -> InitialOrbit:
        is_precise = any(spacing.is_inherited for spacing in self.spacings.values())
        interval = (track.t[0], track.t[-1])
        return InitialOrbit(self.positions[0], len(track.f), self.evidence, interval, is_precise)


class HarmonicIdentifier:
    """Identifies one track, whose barycentric frequency is known to within `error` [Hz].

    `doppler` is its received frequency over that one, where the sky position is known.
    `relative_power` is the SNR^2 in each segment over its mean.
    """

    def __init__(
        self,
        track: Track,
        error: float,
        plan: SearchPlan,
        random: np.random.Generator,
        doppler: np.ndarray | float = 1.0,
        relative_power: np.ndarray | float = 1.0,
    ) -> None:
        self.track, self.error, self.random = track, error, random
        self.plan, self.settings = plan, plan.settings
        self.grid = grid = ChebyshevGrid(track.t[0], track.t[-1])
        self.frequency = CubicSpline(track.t, (track.f / doppler)[track.is_included])(grid.t)
        power = np.broadcast_to(relative_power, track.f.shape)
        self.time_weights = grid.weights * np.interp(grid.t, track.power_map.t, power)
        self.to_segments = grid.build_interpolation(track.power_map.t)
        self.bin_width = track.power_map.bin_width

    def list_assignments(
        self,
        current: tuple[int, int] | None = None,
        known_spacings: dict[int, np.ndarray] | None = None,
    ) -> list[HarmonicAssignment]:
        """Return the likeliest assignments, best first.

        Args:
            current: a trigger's own (n, m), which also gets its next best spacings.
            known_spacings: frequencies that the trigger measured. Every assignment is also tried
                with them.
        """
        settings, counts = self.settings, self.settings.max_assignments
        fitted = self._fit_orbits(self._draw_assignments(), counts[0], spans_family=True)
        scanned = [
            dataclasses.replace(x, spacings={k: self._scan_spacing(x, k) for k in SPACING_PHASES})
            for x in fitted
            if x.chi_squared < settings.max_track_chi_squared
        ]
        if not scanned:
            return []
        # The more certain spacing narrows the family, in which the other is then searched again.
        # One track cannot distinguish the next n from that n's neighbour in m, so a likely spacing
        # in m is kept as well.
        partial = [
            dataclasses.replace(assignment, spacings={phase: spacing})
            for assignment in self._select_likeliest(scanned, counts[1])
            for phase, spacing in assignment.spacings.items()
            if spacing is max(assignment.spacings.values(), key=lambda x: x.evidence)
            or (phase == ALPHA and spacing.evidence > settings.likely_spacing_evidence)
        ]
        partial += self._share_n_spacing(scanned)
        partial = self._fit_orbits(partial, 2 * counts[1], spans_family=True)
        complete = [x for each in partial for x in self._add_second_spacing(each, current)]
        if known_spacings:
            best = {(x.n, x.m): x for x in sorted(complete, key=lambda x: x.evidence)}
            complete += [self._inherit_spacings(x, known_spacings) for x in best.values()]
        return self._fit_orbits(complete, counts[2], spans_family=False)

    def _add_second_spacing(
        self, assignment: HarmonicAssignment, current: tuple[int, int] | None
    ) -> list[HarmonicAssignment]:
        settings = self.settings
        [phase] = set(SPACING_PHASES) - assignment.spacings.keys()
        guesses = [self._scan_spacing(assignment, phase)]
        is_current, evidence = (assignment.n, assignment.m) == current, guesses[0].evidence
        is_uncertain = is_current and evidence < settings.certain_spacing_evidence
        has_alternatives = current and (is_uncertain or evidence > 0)
        while has_alternatives and len(guesses) < settings.max_spacing_guesses:
            guess = self._scan_spacing(assignment, phase, guesses)
            # A single sideband may be one step away, or two steps of half the size.
            if (
                not is_uncertain
                and guess.evidence < settings.min_track_evidence_fraction * evidence
            ):
                break
            guesses.append(guess)
        credited = assignment.track_evidence + settings.current_assignment_evidence * is_current
        return [
            dataclasses.replace(
                assignment, track_evidence=credited, spacings=assignment.spacings | {phase: guess}
            )
            for guess in guesses
        ]

    def _inherit_spacings(
        self, assignment: HarmonicAssignment, known_spacings: dict[int, np.ndarray]
    ) -> HarmonicAssignment:
        spacings = dict(assignment.spacings)
        for phase, frequency in known_spacings.items():
            evidence = max(spacings[phase].evidence, self.settings.certain_spacing_evidence)
            spacings[phase] = Spacing(frequency, evidence, np.empty(0), np.empty(0), True)
        return dataclasses.replace(assignment, spacings=spacings)

    def _share_n_spacing(self, scanned: Sequence[HarmonicAssignment]) -> list[HarmonicAssignment]:
        """Give the best spacing in n, which no assignment changes, to those that missed it."""
        best = max((x.spacings[PHI] for x in scanned), key=lambda spacing: spacing.evidence)
        threshold = best.evidence - self.settings.certain_spacing_evidence
        return [
            dataclasses.replace(assignment, spacings={PHI: best})
            for assignment in scanned
            if max(assignment.spacings[PHI].evidence, 0) < threshold
        ]

    def _draw_assignments(self) -> list[HarmonicAssignment]:
        """Return, for each (n, m) that the prior allows, the draws whose track is nearest."""
        plan, settings = self.plan, self.settings
        shape = (settings.prior_draw_count, plan.solver.axis_count)
        positions = self.random.uniform(-0.1, 1.1, shape).clip(0, 1)  # extremes lie on the faces
        orbits = plan.solver.solve_orbits(positions, self.grid.t)
        violation, ranked = np.abs(orbits.cut_violations).sum(1), []
        for n, m in itertools.product(np.unique(plan.tracks.n), plan.m_values):
            ratio = [n, plan.tracks.l, m] @ orbits.frequencies / self.frequency
            log_ratio = np.log(np.maximum(ratio, 1e-3))
            distance = np.abs(log_ratio.mean(1)) + 2 * log_ratio.std(1) + violation
            nearest = np.argsort(distance)[: settings.ensemble_size]
            evidence = self.track.score**2 / 2
            assignment = HarmonicAssignment(int(n), int(m), evidence, positions[nearest])
            ranked.append((distance[nearest[0]], assignment))
        # The nearest draw of all shows how finely the draws cover the prior.
        threshold = 3 * min(distance for distance, _ in ranked) + 0.05
        return [assignment for distance, assignment in ranked if distance < threshold]

    def _fit_orbits(
        self, assignments: Sequence[HarmonicAssignment], max_count: int, *, spans_family: bool
    ) -> list[HarmonicAssignment]:
        """With `spans_family`, each member is fitted to its own draw of the measurement errors."""
        settings, count = self.settings, len(assignments)
        # The rows are the track, the spacing in n and the spacing in m, over their errors.
        combinations, values = np.zeros((count, 3, 3)), np.zeros((count, 3, NODE_COUNT))
        for index, assignment in enumerate(assignments):
            indices = np.array([assignment.n, self.plan.tracks.l, assignment.m])
            combinations[index, 0], values[index, 0] = indices, self.frequency
            errors = np.array([self.error, np.inf, np.inf])
            for phase, spacing in assignment.spacings.items():
                row = 1 + SPACING_PHASES.index(phase)
                combinations[index, row, phase], values[index, row] = 1, spacing.frequency
                errors[row] = self._estimate_error(spacing)
            combinations[index] /= errors[:, None]
            values[index] /= errors[:, None]
        size = settings.ensemble_size
        combinations, values = np.repeat(combinations, size, 0), np.repeat(values, size, 0)
        # The errors are cubic polynomials in time, of 1.5 standard deviations in each term.
        basis = np.polynomial.legendre.legvander(np.polynomial.chebyshev.chebpts1(NODE_COUNT), 3).T
        noise = self.random.normal(size=(len(values), 3, 4)) * np.sqrt([1, 3, 5, 7]) @ basis
        values += 1.5 * spans_family * noise * combinations.any(-1, keepdims=True)

        solver = self.plan.solver
        initial = [np.resize(x.positions, (size, solver.axis_count)) for x in assignments]
        target = OrbitTarget(False, combinations, values, self.time_weights, self.grid.last)
        fit = solver.fit_orbits(np.vstack(initial), self.grid.t, target, GLOBAL_STEP_SCALES)

        fitted = []
        for index, assignment in enumerate(assignments):
            chi_squared = fit.chi_squared[index * size :][:size]
            # Members far above the best have not converged.
            converged_count = np.sum(chi_squared < 1.5 * chi_squared.min() + 30)
            members = index * size + np.argsort(chi_squared)[:converged_count]
            fitted.append(
                dataclasses.replace(
                    assignment,
                    chi_squared=chi_squared.min(),
                    positions=fit.position[members],
                    frequencies=fit.orbits.frequencies[members],
                )
            )
        return self._select_likeliest(fitted, max_count)

    def _estimate_error(self, spacing: Spacing) -> float:
        settings = self.settings
        is_detected = spacing.evidence > 0
        bins = settings.detected_spacing_error if is_detected else settings.guessed_spacing_error
        return min(bins * self.bin_width, 3 * self.error if spacing.is_inherited else np.inf)

    def _scan_spacing(
        self, assignment: HarmonicAssignment, phase: int, excluded: Sequence[Spacing] = ()
    ) -> Spacing:
        """Return the spacing, within an assignment's family, with the most power in sidebands.

        It is more than one bin from each of `excluded`.
        """
        if phase == ALPHA:
            steps = np.setdiff1d(self.plan.m_values - assignment.m, 0)
        else:
            steps = N_STEPS[np.isin(assignment.n + N_STEPS, self.plan.tracks.sideband_n)]
        curves, root_weights = assignment.frequencies[:, phase], np.sqrt(self.grid.weights)
        mean = curves.mean(0)
        if not len(steps):
            return Spacing(mean, -np.inf, steps, np.empty(0))
        group = SidebandGroup.from_track(self.track)
        for other in assignment.spacings.values():
            if other.evidence > 0:
                frequency = other.frequency @ self.to_segments
                group = group.add_sidebands(other.steps, frequency, other.scores)

        # One bin of the mean is included, so that even a family of one orbit can be scaled.
        scaling = mean * self.bin_width / max(mean.mean(), 1e-12)
        deviations = np.r_[curves - mean, [scaling]] * root_weights
        axes = np.linalg.svd(deviations, full_matrices=False)[2][:_FAMILY_DIMENSION]
        projections = deviations @ axes.T
        centre = (projections.max(0) + projections.min(0)) / 2
        half_width = 0.9 * np.ptp(projections, axis=0)  # a small ensemble understates the range
        basis, step = np.vstack([mean, axes / root_weights]), SPACING_STEP_BINS * self.bin_width

        def score_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            spacings = np.c_[np.ones(len(points)), points] @ (basis @ self.to_segments)
            scores = group.score_sidebands(steps, spacings)
            for earlier in excluded:
                distance = np.abs(spacings - earlier.frequency @ self.to_segments)
                scores *= distance[:, self.track.is_included].mean(1) > self.bin_width
            return compute_sideband_evidence(scores).sum(0), scores

        trial_count = np.prod(1 + 2 * half_width / step)
        count = int(np.clip(2 * trial_count, 64, self.settings.max_spacing_trials))
        points = centre + half_width * self.random.uniform(-1, 1, (count, len(axes)))
        evidence, scores = score_points(points)
        # Refine the 8 best points, with 64 ever smaller perturbations each, of which one is zero.
        for scale in (1.5, 0.6, 0.25):
            points = np.repeat(points[np.argsort(-evidence)[:8]], 64, 0)
            moves = np.minimum(scale * step, half_width) * self.random.normal(size=points.shape)
            points = points + moves * (np.arange(len(points)) % 64 > 0)[:, None]
            evidence, scores = score_points(points)
        best = evidence.argmax()
        net_evidence = evidence[best] - np.log(trial_count)
        return Spacing(np.r_[1, points[best]] @ basis, net_evidence, steps, scores[:, best])

    def _select_likeliest(
        self, assignments: Sequence[HarmonicAssignment], max_count: int
    ) -> list[HarmonicAssignment]:
        ranked = sorted(assignments, key=lambda assignment: -assignment.evidence)[:max_count]
        sideband_evidence = max(ranked[0].evidence - ranked[0].track_evidence, 0)
        threshold = ranked[0].evidence - self.settings.pruning_margin - sideband_evidence / 2
        return [assignment for assignment in ranked if assignment.evidence > threshold]

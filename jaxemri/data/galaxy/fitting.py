"""Least-squares fits of single binaries to heterodyned series, a batch at a time.

The two complex amplitudes are solved exactly, which gives the F-statistic (Jaranowski, Krolak and
Schutz 1998, gr-qc/9804014). Frequency, drift and sky position take Gauss-Newton steps on the
projected problem (variable projection; Kaufman 1975, BIT 15, 49).
"""

import dataclasses
import math

import numpy as np

from .spectrum import get_local_times
from .templates import BinaryTemplates, compute_wave_vectors

_FINITE_DIFFERENCE_STEP = 1e-5  # rad
# Regularises (bin, drift, latitude, longitude), where a faint binary does not constrain them.
_DAMPING = np.diag(np.array([10.0, 10.0, 0.6, 0.6]) ** -2)
_MAX_PHASE_STEP = 0.8  # rad rms; the linearisation fails beyond it
_MAX_SKY_STEP = 0.6  # rad
_MIN_IMPROVEMENT = 0.5  # in chi-squared; smaller steps are within the noise
_BACKTRACKING_FACTOR = 0.3
_GRAM_REGULARIZATION = 1e-6  # TianQin measures one polarisation only at some sky positions


@dataclasses.dataclass(frozen=True)
class Bands:
    """Heterodyned data for a batch of fits.

    Attributes:
        series: (binary, stream, size), from `heterodyne_bands`.
        center_bins: (binary,), the heterodyne frequencies.
        noise: (binary,), the variance of the real part of a fully observed sample.
        window: (size,), the weight that multiplies `series` and so each template.
    """

    series: np.ndarray
    center_bins: np.ndarray
    noise: np.ndarray
    window: np.ndarray

    def select_rows(self, indices: np.ndarray) -> "Bands":
        """Return the bands at `indices`."""
        return Bands(
            self.series[indices], self.center_bins[indices], self.noise[indices], self.window
        )

    def restrict_span(self, span: slice) -> "Bands":
        """Return these bands with zeros outside the samples `span`."""
        inside = np.zeros(len(self.window), np.float32)
        inside[span] = 1
        return Bands(self.series * inside, self.center_bins, self.noise, self.window * inside)


def move_binaries(binaries: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return `binaries` moved by `steps` (binary, 4): bin, drift, and radians north and east."""
    moved = binaries.copy()
    moved["bin"] += steps[:, 0]
    moved["drift"] += steps[:, 1]
    direction = -compute_wave_vectors(binaries["latitude"], binaries["longitude"])
    direction += np.einsum("bi,bij->bj", steps[:, 2:], _compute_tangents(binaries))
    moved["latitude"] = np.arctan2(direction[:, 2], np.hypot(direction[:, 0], direction[:, 1]))
    moved["longitude"] = np.arctan2(direction[:, 1], direction[:, 0])
    return moved


def _compute_tangents(binaries: np.ndarray) -> np.ndarray:
    """Return the unit vectors (binary, north or east, 3) on the sky."""
    latitude, longitude = binaries["latitude"], binaries["longitude"]
    north = -compute_wave_vectors(latitude + np.pi / 2, longitude)
    east = -compute_wave_vectors(0 * latitude, longitude + np.pi / 2)
    return np.stack([north, east], 1)


def _compute_gram(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left.conj() @ right.swapaxes(1, 2)).astype(complex)


def _linearize_model(
    templates: BinaryTemplates, binaries: np.ndarray, bands: Bands
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (`binaries` with their best amplitudes, chi-squared, the Gauss-Newton step)."""
    count, size = len(binaries), len(bands.window)
    times = get_local_times(size)
    offsets = _FINITE_DIFFERENCE_STEP * np.eye(4)[2:, None].repeat(count, 1)
    displaced = [move_binaries(binaries, offset) for offset in offsets]
    patterns = templates.evaluate_patterns(np.concatenate([binaries, *displaced]))
    patterns = patterns.reshape(3, count, *patterns.shape[1:])
    carriers = templates.compute_carriers(binaries, bands.center_bins, size)
    carriers = (carriers * (bands.window / math.sqrt(size)))[:, None, None]
    basis = (templates.interpolate_nodes(patterns[0], size) * carriers).reshape(count, 2, -1)
    data = bands.series.reshape(count, 1, -1)

    gram = _compute_gram(basis, basis)
    scale = np.trace(gram, axis1=1, axis2=2)[:, None, None]
    inverse_gram = np.linalg.inv(gram + _GRAM_REGULARIZATION * scale * np.eye(2))
    amplitudes = (inverse_gram @ _compute_gram(basis, data))[:, :, 0]
    model = amplitudes[:, None].astype(np.complex64) @ basis
    residual = data - model

    tangents = _compute_tangents(binaries)
    phase_slopes = np.empty((count, 4, size), np.float32)
    phase_slopes[:, 0], phase_slopes[:, 1] = times, times**2 / 2
    frequency = (binaries["bin"] / templates.axis.period)[:, None, None]
    phase_slopes[:, 2:] = frequency * tangents @ templates.get_positions(size)
    jacobian = phase_slopes[:, :, None] * (
        np.complex64(2j * np.pi) * model.reshape(count, 1, 2, -1)
    )
    pattern_slopes = np.einsum("bp,dbpsn->bdsn", amplitudes, patterns[1:] - patterns[0])
    pattern_slopes /= _FINITE_DIFFERENCE_STEP
    jacobian[:, 2:] += templates.interpolate_nodes(pattern_slopes, size) * carriers
    jacobian = jacobian.reshape(count, 4, -1)
    jacobian -= (inverse_gram @ _compute_gram(basis, jacobian)).astype(np.complex64).mT @ basis

    noise = bands.noise[:, None, None]
    fisher = _compute_gram(jacobian, jacobian).real / noise
    gradient = _compute_gram(jacobian, residual).real / noise
    # The slopes of the intrinsic drift, whose limits act as a prior on the step.
    drift_slopes = np.einsum("bij,bj->bi", tangents, templates.get_drift_slopes(binaries["bin"]))
    drift_slopes = np.c_[np.zeros(count), np.ones(count), drift_slopes]
    drift_slopes *= (3 * ~binaries["is_chirping"] / templates.get_drift_limits(binaries["bin"])[1])[
        :, None
    ]
    prior = _DAMPING + drift_slopes[:, :, None] * drift_slopes[:, None]
    step = np.linalg.solve(fisher + prior, gradient)[:, :, 0]

    fitted = binaries.copy()
    fitted["amplitudes"] = amplitudes
    fitted["snr"] = np.sqrt(_compute_gram(model, model).real / noise)[:, 0, 0]

    improvement = (step * gradient[:, :, 0]).sum(1)
    phase_step = np.sqrt(np.abs(improvement)) / np.maximum(fitted["snr"], 1e-9)
    excess = np.maximum(phase_step / _MAX_PHASE_STEP, np.hypot(*step[:, 2:].T) / _MAX_SKY_STEP)
    fraction = 1 / np.maximum(excess, 1)
    chi_squared = _compute_gram(residual, residual).real[:, 0, 0] / bands.noise
    return fitted, chi_squared, fraction[:, None] * np.c_[step, improvement]


def _clip_drifts(templates: BinaryTemplates, binaries: np.ndarray) -> np.ndarray:
    """Return `binaries` with intrinsic drifts within their limits, unless they are chirping."""
    doppler, clipped = templates.compute_doppler_drift(binaries), binaries.copy()
    intrinsic = np.clip(binaries["drift"] - doppler, *templates.get_drift_limits(binaries["bin"]))
    clipped["drift"] = np.where(binaries["is_chirping"], binaries["drift"], doppler + intrinsic)
    return clipped


def fit_binaries(
    templates: BinaryTemplates, binaries: np.ndarray, bands: Bands, max_iterations: int = 16
) -> np.ndarray:
    """Return the best fits to `bands` near `binaries`, with their amplitudes and SNRs."""
    # The last column of `steps` is the improvement in chi-squared that the step predicts.
    best, chi_squared, steps = _linearize_model(templates, binaries, bands)
    max_offset = len(bands.window) / 4
    for _ in range(max_iterations):
        active = np.flatnonzero(steps[:, -1] > _MIN_IMPROVEMENT)
        if not active.size:
            break
        moved = _clip_drifts(templates, move_binaries(best[active], steps[active, :4]))
        trial, trial_chi_squared, trial_steps = _linearize_model(
            templates, moved, bands.select_rows(active)
        )
        is_better = trial_chi_squared < chi_squared[active]
        is_better &= np.abs(trial["bin"] - bands.center_bins[active]) < max_offset
        is_better &= np.abs(trial["drift"]) < 6 * max_offset
        steps[active] *= _BACKTRACKING_FACTOR
        accepted = active[is_better]
        best[accepted], steps[accepted] = trial[is_better], trial_steps[is_better]
        chi_squared[accepted] = trial_chi_squared[is_better]
    return best

"""A smooth PSD through a periodogram: the least detail that its values call for."""

import dataclasses

import numpy as np
import scipy.linalg

from ...detectors.estimated import (
    LOG_FREQUENCIES,
    EstimatedPSD,
    compute_grid_position,
    compute_log_psd,
)
from ...detectors.triangle import AbstractTriangle
from .periodogram import Periodogram

_STIFFNESSES = np.geomspace(3e2, 3e9, 15)
_OUTLIER_THRESHOLD = 2.0  # standard deviations above the curve; such a node may contain a signal
_MIN_LOG_RATIO = np.log(0.1)  # below the typical ratio to the design
_MAX_LOG_PSD_INFLATION = np.log(1e6)


def smooth_psd(
    periodogram: Periodogram, design: AbstractTriangle, loss: np.ndarray
) -> EstimatedPSD:
    """`periodogram` is relative to the detector as designed, and `loss` is the attenuation."""
    count = np.where(loss == 0, periodogram.count, 0)
    measured = np.flatnonzero(count)
    last = min(measured[-1], int(compute_grid_position(np.log(periodogram.band[1]))))
    span = slice(measured[0], max(last, measured[0] + 2) + 1)
    values, count = periodogram.log_ratio[span], count[span]
    values = np.maximum(values, np.median(values[count > 0]) + _MIN_LOG_RATIO)
    # The curve is fitted about a model of the foreground if that lets it be stiffer.
    foregrounds = [None, *np.geomspace(*design.foreground.years, 33).tolist()]
    shapes = [compute_log_psd(dataclasses.replace(design, foreground_years=y)) for y in foregrounds]
    shapes = np.array(shapes) - shapes[0]

    candidates = values - shapes[:, span]
    best, curve = _fit_best_candidate(candidates, count)
    for _ in range(2):
        above = (candidates[best] - curve) * np.sqrt(count)
        best, curve = _fit_best_candidate(
            candidates, count / np.maximum(above / _OUTLIER_THRESHOLD, 1) ** 2
        )
    beyond = (span.start, len(LOG_FREQUENCIES) - span.stop)
    # What a filter took from the noise it took from the signal, so those frequencies count less.
    return EstimatedPSD(
        shapes[best]
        + np.pad(curve, np.array(beyond), "edge")
        + np.minimum(2 * loss, _MAX_LOG_PSD_INFLATION)
    )


def _fit_best_candidate(candidates: np.ndarray, weight: np.ndarray) -> tuple[int, np.ndarray]:
    """The row, and its penalised least-squares curve, with the highest marginal likelihood."""
    size = len(weight)
    slope, curvature = (np.diff(np.eye(size), order, axis=0) for order in (1, 2))
    roughness = curvature.T @ curvature + 1e-4 * slope.T @ slope
    fits = []
    for stiffness in _STIFFNESSES:
        factor = scipy.linalg.cho_factor(np.diag(weight) + stiffness * roughness)
        curves = scipy.linalg.cho_solve(factor, (weight * candidates).T).T
        complexity = 2 * np.log(np.diag(factor[0])).sum() - (size - 1) * np.log(stiffness)
        costs = (weight * candidates * (candidates - curves)).sum(1) + complexity
        fits.append((costs.min(), int(costs.argmin()), curves[costs.argmin()]))
    return min(fits, key=lambda fit: fit[0])[1:]

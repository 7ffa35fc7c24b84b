"""Profiles a peak along what its Fisher matrix misjudges: a broad sky, and the signal's end.

Each holds one or two coordinates, and maximises over all the others.
"""

import dataclasses
import heapq
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import logsumexp, softmax

from ..inference.coordinates import SKY
from ..inference.nuts import AbstractDensity, Evaluation
from ..inference.plunge_time import (
    PROFILE_HALF_WIDTH,
    PlungeTimeProfile,
    ProfilePoint,
    profile_plunge_time,
)
from ..inference.symmetries import clip_to_limits
from .mode import SHEAR_TERM_COUNT, Mode
from .optimizer import LocalOptimizer, Peak, maximize_density
from .residual_likelihood import compute_misfit

# A step of s rad on the sky curves the other coordinates by about SNR s^2 / 2 of their widths.
_MIN_BROAD_CURVATURE = 0.2  # SNR s^2, at one standard deviation
_MAX_CELL_SIZE = 0.2  # rad; the scale on which the antenna pattern varies is about 1
_MAX_MAP_RADIUS = 1.5  # Lambert's map is singular at its rim, which is at 2
_MAX_CELL_COUNT = 400  # covers the whole of that map
_MAX_BARRIER = 3.0  # in ln L; NUTS seldom crosses a deeper valley
_PROFILE_DEPTH = 7.0  # in ln L; lower cells hold 0.1% of the posterior


class WeightedMode(NamedTuple):
    mode: Mode
    log_weight: float


def profile_sky_position(density: AbstractDensity, peak: Peak) -> WeightedMode:
    """Return the mode that covers the whole sky patch of `peak`, the first mode of `density`.

    A detector with a fixed orientation, such as TianQin, may allow a plateau 1 rad across. At each
    position on it the other coordinates are Gaussian, about means that the mode's shear follows.
    """
    mode = peak.mode
    basis = mode.basis[:, : density.dimension]
    _, widths, axes = np.linalg.svd(basis[SKY])
    if not peak.record.snr * widths[0] ** 2 > _MIN_BROAD_CURVATURE:
        return WeightedMode(mode, peak.log_weight)

    sky_axes, other_axes, steps = axes[:2].T, axes[2:].T, np.minimum(1, _MAX_CELL_SIZE / widths)
    cells, own_count = _flood_fill_sky(density, mode, sky_axes * steps, other_axes)
    z, potential = np.array([c.z for c in cells]), np.array([c.potential for c in cells])
    depth = potential - potential.min()

    sky = mode.centre[SKY] + z @ basis[SKY].T
    is_term = np.add.outer(range(SHEAR_TERM_COUNT), range(SHEAR_TERM_COUNT)) < SHEAR_TERM_COUNT
    powers = np.prod(sky[:, None] ** np.argwhere(is_term), axis=2)
    fit_weights = 1 / (2 + depth[:, None])
    coefficients = np.linalg.lstsq(fit_weights * powers, fit_weights * z @ other_axes)[0]
    shear = np.zeros_like(mode.shear_coefficients)
    shear[:, is_term] = basis @ other_axes @ coefficients.T
    shear[SKY] = 0

    positions, weights = z[:own_count] @ sky_axes, softmax(-depth[:own_count])
    covariance = np.cov(positions.T, aweights=weights, ddof=0) + np.diag(steps**2 / 12)
    factor = sky_axes @ scipy.linalg.sqrtm(covariance) @ sky_axes.T + other_axes @ other_axes.T
    patch = mode.transform_basis(sky_axes @ (weights @ positions), factor)
    log_area = logsumexp(potential[0] - potential[:own_count]) + np.log(steps.prod() / (2 * np.pi))
    patch = dataclasses.replace(patch, shear_coefficients=shear)
    return WeightedMode(patch, peak.log_weight + float(log_area))


def _flood_fill_sky(
    density: AbstractDensity, mode: Mode, steps: np.ndarray, other_axes: np.ndarray
) -> tuple[list[Evaluation], int]:
    """Return the maxima along `other_axes` in the cells of a lattice, highest first from z = 0.

    The second result counts those that were found before a deep valley had to be crossed.
    """
    basis = mode.basis[:, : len(steps)]
    cells = {(0, 0): maximize_density(density, np.zeros(len(steps)), other_axes)}
    frontier, min_potential, own_count = [(cells[0, 0].potential, (0, 0))], np.inf, None
    while frontier and len(cells) < _MAX_CELL_COUNT:
        potential, (i, j) = heapq.heappop(frontier)
        min_potential = min(min_potential, potential)
        if potential > min_potential + _MAX_BARRIER:
            own_count = own_count or len(cells)
        if potential > min_potential + _PROFILE_DEPTH:
            break
        for move in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            cell, z = (i + move[0], j + move[1]), cells[i, j].z + steps @ move
            is_on_map = np.linalg.norm((mode.centre + basis @ z)[SKY]) < _MAX_MAP_RADIUS
            if cell not in cells and is_on_map:
                maximum = maximize_density(density, z, other_axes)
                if np.isfinite(maximum.potential):
                    cells[cell] = maximum
                    heapq.heappush(frontier, (maximum.potential, cell))
    return list(cells.values()), own_count or len(cells)


def profile_end_time(optimizer: LocalOptimizer, peak: Peak) -> PlungeTimeProfile | None:
    """Profile the end of the signal with the FFT's ln L, or return None if it is not observed."""
    data, model, end_time = optimizer.data, optimizer.prior.model, float(peak.record.end_time)
    slopes = peak.record.end_time_slopes @ peak.mode.basis[:, : optimizer.dimension]
    sigma = float(np.linalg.norm(slopes))
    if (
        not data.exposure.integrate_between(
            *end_time + PROFILE_HALF_WIDTH * sigma * np.array([-1, 1])
        )
        > 0
    ):
        return None
    target, other_axes = optimizer.create_target(peak.mode), scipy.linalg.null_space(slopes[None])

    def fit_at_offset(offset: float) -> ProfilePoint:
        maximum = maximize_density(target, offset * slopes / sigma, other_axes)
        record, log_posterior = maximum.record, -np.inf
        source = clip_to_limits(record.source)
        if np.isfinite(maximum.potential):
            log_prior = -maximum.potential - record.log_likelihood
            log_posterior = log_prior - compute_misfit(data, source, model)
        return ProfilePoint(source, float(record.end_time), log_posterior)

    return profile_plunge_time(fit_at_offset, end_time, sigma)

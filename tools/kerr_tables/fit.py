"""Least-squares fits of the samples to Chebyshev series."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxemri.models.kerr.envelopes import compute_factor_powers

from .domain import EQUATORIAL, FIRST_TEST_INDEX, INCLINED, MAX_DELTA, MIN_DELTA, Family
from .envelopes import convert_to_envelopes
from .geodesics import compute_separatrix
from .samples import Sample, decode_harmonics, encode_harmonics, sum_shells
from .tables import (
    FLUX_OFFSETS,
    Table,
    compute_amplitude_coordinates,
    compute_amplitude_factors,
    compute_basis,
    compute_flux_coordinates,
    compute_flux_factors,
)


class FitSettings(NamedTuple):
    """Terms enter in the order of their degrees' weighted sum. The weights were chosen on held-out
    orbits; an infinite one excludes a coordinate."""

    flux_weights: tuple[float, ...]
    max_flux_term_count: int
    clearance_power: float  # the weights of the fluxes fall with this power of the clearance
    flux_noise: float  # the relative residual that the first iteration assumes
    amplitude_weights: tuple[float, ...]
    max_amplitude_term_count: int
    term_penalty: float  # the mean fraction of the power that each stored term must explain


FIT_SETTINGS = {
    EQUATORIAL: FitSettings((1, 2.5, 1.2, np.inf), 700, 6, 1e-7, (1, 2.5, 1, np.inf), 1200, 1e-10),
    INCLINED: FitSettings((1, 2, 1.4, 2.5), 1600, 2, 1e-5, (1, 2.2, 1.3, 2.2), 1800, 1e-9),
}
# Rounding 3e6 coefficients to this step adds about 1e-6 of the power as error.
AMPLITUDE_UNIT = 1e-5
# The second flux series is small, and needs only this fraction of the first one's terms.
SECOND_SERIES_FRACTION = 0.5


def list_degrees(weights: tuple[float, ...], count: int) -> np.ndarray:
    """Return the `count` rows of four degrees that have the smallest weighted sums."""
    degrees = np.indices([1 if np.isinf(w) else int(45 / w) for w in weights]).reshape(4, -1).T
    order = np.argsort(degrees @ np.nan_to_num(weights, posinf=0), kind="stable")
    return degrees[order[:count]].astype(np.int8)


def _compute_limits(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """Return the ranges of the flux and of the amplitude coordinates over a family's samples."""
    a, e, x, delta = np.reshape(
        np.meshgrid(
            family.max_spin, [0, family.max_eccentricity], [-1, 0, 1], [MIN_DELTA, MAX_DELTA]
        ),
        (4, -1),
    )
    corners = np.stack([a, compute_separatrix(a, e, x) + delta, e, x])
    flux_limits, amplitude_limits = (
        np.stack([values.min(axis=1), values.max(axis=1)], axis=1)
        for values in (compute_flux_coordinates(corners), compute_amplitude_coordinates(corners))
    )
    flux_limits[0, 0] = 0.0  # p = infinity, where the fluxes are Newtonian by construction
    return flux_limits, amplitude_limits


def _compute_horizon_clearance(elements: np.ndarray) -> np.ndarray:
    """Return 1 - (horizon radius) / periapsis. Orbits that graze the horizon vary fastest."""
    a, p, e, _ = elements
    return 1 - (1 + np.sqrt(1 - a * a)) * (1 + e) / p


def _solve_robustly(
    matrix: np.ndarray, target: np.ndarray, prior_scales: np.ndarray, noise: float
) -> np.ndarray:
    """Return coefficients that minimise a Huber loss, with a Gaussian prior on each.

    Next to the separatrix at a > 0.99 and high e, residuals are a hundred times the median. A
    quadratic loss would spread them over the domain.
    """
    sigma, coefficients = np.full(len(target), 10 * noise), np.zeros(len(prior_scales))
    for _ in range(4):
        weighted = matrix / sigma[:, None]
        normal = weighted.T @ weighted
        # The relative term keeps the matrix positive definite in spite of rounding.
        np.fill_diagonal(normal, normal.diagonal() * (1 + 1e-13) + prior_scales**-2)
        factors = linalg.cho_factor(normal, overwrite_a=True, check_finite=False)
        coefficients = linalg.cho_solve(factors, weighted.T @ (target / sigma), check_finite=False)
        residuals = np.abs(matrix @ coefficients - target)
        sigma = np.sqrt(noise * np.maximum(residuals, noise))
    return coefficients


def fit_fluxes(
    samples: list[Sample], limits: np.ndarray, settings: FitSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Table.flux_degrees` and `Table.flux_coefficients`."""
    elements = np.array([sample.elements for sample in samples]).T
    fluxes = np.array([sum_shells(sample.shells) for sample in samples]).T
    scales, factors = compute_flux_factors(elements)
    count = min(settings.max_flux_term_count, int(0.32 * len(samples)))
    second_count = int(SECOND_SERIES_FRACTION * count)
    degrees = list_degrees(settings.flux_weights, count)
    basis = compute_basis(compute_flux_coordinates(elements), limits, degrees)
    order = degrees @ np.nan_to_num(settings.flux_weights, posinf=0)
    prior_scales = 10 ** (1 - order / order.max())
    prior_scales = np.concatenate([prior_scales, prior_scales[:second_count]])

    # Without these weights, errors at a = 0.998 are 50 times larger far from the horizon too.
    weights = np.minimum(2 * _compute_horizon_clearance(elements), 1) ** settings.clearance_power

    coefficients = np.zeros((3, 2, count))
    for index in range(3):
        rows = scales[index] != 0  # the third flux vanishes on the equator
        if not rows.any():
            continue
        target, first = (fluxes[i, rows] / scales[i, rows] for i in (index, 0))
        # The errors are relative, but the second flux has zeros and the third is small.
        size = (first, np.hypot(target, first / 2), first)[index] / weights[rows]
        blocks = [
            basis * factors[index, 0, :, None],
            basis[:, :second_count] * factors[index, 1, :, None],
        ]
        matrix = np.hstack(blocks)[rows] / size[:, None]
        target = (target - FLUX_OFFSETS[index]) / size
        solution = _solve_robustly(matrix, target, prior_scales, settings.flux_noise)
        coefficients[index, 0], coefficients[index, 1, :second_count] = np.split(solution, [count])
    return degrees, coefficients


def _compute_envelopes(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and values of the envelopes that exceed the sample's rounding error."""
    harmonics, envelopes = convert_to_envelopes(
        sample.elements, decode_harmonics(sample.keys), sample.amplitudes
    )
    is_resolved = np.abs(envelopes) > sample.amplitude_unit / 2
    return encode_harmonics(harmonics[is_resolved]), envelopes[is_resolved]


def fit_amplitudes(
    samples: list[Sample], limits: np.ndarray, settings: FitSettings
) -> tuple[np.ndarray, ...]:
    """Return `Table.amplitude_degrees`, `harmonics`, `term_counts` and `amplitude_coefficients`.

    The loss is a weighted mean of each orbit's squared error over its power. In the basis that
    the samples make orthonormal, truncating a solution gives the solution for fewer terms, so each
    harmonic keeps only the terms that reduce the loss by `settings.term_penalty`.
    """
    elements = np.array([sample.elements for sample in samples]).T
    keys, values = zip(*map(_compute_envelopes, samples), strict=True)
    weights = 1 / np.array([np.linalg.norm(v) for v in values]) / np.sqrt(len(samples))
    # Less weight keeps the error next to the horizon from spreading.
    weights *= _compute_horizon_clearance(elements) ** 0.7
    columns = np.repeat(np.arange(len(samples)), list(map(len, keys)))
    keys, rows = np.unique(np.concatenate(keys), return_inverse=True)
    targets = sparse.csr_array((np.concatenate(values) * weights[columns], (rows, columns)))
    is_significant = abs(targets).power(2).sum(axis=1) > 10 * settings.term_penalty
    targets, harmonics = targets[is_significant], decode_harmonics(keys[is_significant])

    count = min(settings.max_amplitude_term_count, int(0.3 * len(samples)))
    degrees = list_degrees(settings.amplitude_weights, count)
    basis = compute_basis(compute_amplitude_coordinates(elements), limits, degrees)
    powers = compute_factor_powers(harmonics)
    blocks = [np.empty((0, 2), np.int32)] * len(harmonics)
    for power in np.unique(powers, axis=0):
        matrix = basis * (compute_amplitude_factors(elements, power[None]) * weights).T
        normal = matrix.T @ matrix
        # The ridge bounds the coefficients that the samples leave undetermined.
        normal += 1e-7 * normal.diagonal().mean() * np.eye(count)
        upper = linalg.cholesky(normal)
        orthonormal = linalg.solve_triangular(upper, matrix.T, trans="T").T.copy()
        (indices,) = np.nonzero((powers == power).all(axis=1))
        for batch in np.array_split(indices, len(indices) // 2000 + 1):  # bounds the memory
            parts = np.stack([targets[batch].real @ orthonormal, targets[batch].imag @ orthonormal])
            gains = np.cumsum((parts**2).sum(axis=0) - settings.term_penalty, axis=1)
            counts = np.argmax(np.pad(gains, ((0, 0), (1, 0))), axis=1)
            parts *= np.arange(count) < counts[:, None]
            solution = linalg.solve_triangular(upper, parts.reshape(-1, count).T).T
            quantized = np.rint(solution / AMPLITUDE_UNIT).astype(np.int32).reshape(parts.shape)
            for row, index in enumerate(batch):
                blocks[index] = quantized[:, row, : counts[row]].T.copy()
    counts = np.array(list(map(len, blocks)), np.int32)
    kept = counts > 0
    return degrees, harmonics[kept].astype(np.int16), counts[kept], np.concatenate(blocks)


def select_training_samples(family: Family, samples: dict[Family, list[Sample]]) -> list[Sample]:
    """Return a family's samples but the held-out ones, and the equatorial ones in its domain.

    The latter, at most half as many, tie the inclined fit to the equatorial one.
    """
    selected = [sample for sample in samples[family] if sample.sequence_index < FIRST_TEST_INDEX]
    if family == EQUATORIAL:
        return selected
    boundary = [
        sample
        for sample in select_training_samples(EQUATORIAL, samples)
        if sample.elements[0] <= family.max_spin and sample.elements[2] <= family.max_eccentricity
    ]
    return selected + boundary[: len(selected) // 2]


def fit_table(family: Family, samples: list[Sample]) -> Table:
    """Fit fluxes and amplitudes. The number of terms grows with the number of `samples`."""
    if len(samples) < 20:
        raise ValueError(f"a fit needs at least 20 {family.name} samples, not {len(samples)}")
    settings, (flux_limits, amplitude_limits) = FIT_SETTINGS[family], _compute_limits(family)
    return Table(
        np.array([family.max_spin, family.max_eccentricity, 200.0, 0.002]),
        flux_limits,
        *fit_fluxes(samples, flux_limits, settings),
        amplitude_limits,
        *fit_amplitudes(samples, amplitude_limits, settings),
        np.array(AMPLITUDE_UNIT),
        np.array(len(samples)),
    )

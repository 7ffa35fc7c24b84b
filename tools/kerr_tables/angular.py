"""Spheroidal harmonics of spin weight -2, expanded in spherical ones (Hughes, gr-qc/9910091)."""

import math

import numpy as np

from .radial import compile_kernel


@compile_kernel
def _compute_cosine_elements(l: int, m: int, mu: int) -> tuple[float, float]:
    """Return <l|cos(theta)|l> and <l+1|cos(theta)|l> for the Wigner functions d^l_(m, mu)."""
    square = (l + 1.0) ** 2
    upper = math.sqrt((square - m * m) * (square - mu * mu) / (square * (4 * square - 1)))
    return m * mu / max(l * (l + 1), 1), upper


@compile_kernel
def build_spherical_basis(m: int, max_l: int, cosines: np.ndarray) -> np.ndarray:
    """Return Y_lm, lowered 0, 1 and 2 times in spin, shaped (l - max(|m|, 2), 3 x point).

    The lowering operator is d/d(theta) - m / sin(theta) + mu cot(theta), for mu = 2 and then 1.
    """
    min_l, count = max(abs(m), 2), len(cosines)
    basis = np.empty((max_l - min_l + 1, 3 * count))
    previous, current = np.empty(count), np.empty(count)
    for order in range(3):
        mu = 2 - order
        start, north, south = max(abs(m), mu), abs(m - mu), abs(m + mu)
        logarithm = math.lgamma(2 * start + 2) - math.lgamma(north + 1) - math.lgamma(south + 1)
        norm = math.sqrt(math.exp(logarithm) / (4 * math.pi)) * (-1) ** max(m - mu, 0)
        for i in range(count):
            z = cosines[i]
            previous[i] = 0.0
            current[i] = norm * math.sqrt(((1 - z) / 2) ** north * ((1 + z) / 2) ** south)
        lower = 0.0
        for l in range(start, max_l + 1):
            if l >= min_l:
                square = (1, (l + 2) * (l - 1), (l + 2) * (l - 1) * (l + 1) * l)[order]
                for i in range(count):
                    basis[l - min_l, order * count + i] = math.sqrt(square) * current[i]
            diagonal, upper = _compute_cosine_elements(l, m, mu)
            for i in range(count):
                following = ((cosines[i] - diagonal) * current[i] - lower * previous[i]) / upper
                previous[i], current[i] = current[i], following
            lower = upper
    return basis


@compile_kernel
def build_cosine_bands(m: int, max_l: int) -> np.ndarray:
    """Return the 2 upper bands of cos(theta) and the 3 of its square, shaped (l - min_l, 5)."""
    min_l = max(abs(m), 2)
    bands, lower = np.empty((max_l - min_l + 1, 5)), 0.0
    diagonal, upper = _compute_cosine_elements(min_l, m, 2)
    for i in range(len(bands)):
        next_diagonal, next_upper = _compute_cosine_elements(min_l + i + 1, m, 2)
        bands[i, 0], bands[i, 1] = diagonal, upper
        bands[i, 2] = lower**2 + diagonal**2 + upper**2
        bands[i, 3], bands[i, 4] = upper * (diagonal + next_diagonal), upper * next_upper
        lower, diagonal, upper = upper, next_diagonal, next_upper
    return bands


@compile_kernel
def count_extra_multipoles(spheroidicity: float) -> int:
    """Return how many spherical multipoles above j give the harmonic to about 1e-9."""
    return int(4 + 3.5 * math.sqrt(abs(spheroidicity)) + 0.3 * abs(spheroidicity))


@compile_kernel
def _factorize_shifted(matrix: np.ndarray, shift: float, factors: np.ndarray) -> int:
    """Write L D L^T of a pentadiagonal matrix - shift; return the count of lower eigenvalues."""
    negative_count = 0
    pivot1 = pivot2 = first1 = second1 = second2 = 0.0
    for i in range(len(matrix)):
        pivot = matrix[i, 0] - shift - first1**2 * pivot1 - second2**2 * pivot2
        if abs(pivot) < 1e-13:  # a shift equal to an eigenvalue
            pivot = 1e-13
        negative_count += pivot < 0
        inverse = 1 / pivot
        first, second = (matrix[i, 1] - first1 * second1 * pivot1) * inverse, matrix[i, 2] * inverse
        factors[i, 0], factors[i, 1], factors[i, 2] = inverse, first, second
        pivot2, pivot1, first1, second2, second1 = pivot1, pivot, first, second1, second
    return negative_count


@compile_kernel
def solve_spheroidal(j: int, m: int, c: float, bands: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the radial equation's lambda and the spherical coefficients, for c = a omega.

    Rayleigh quotient iteration is tried first, and its eigenvalue's rank verified by Sylvester's
    law of inertia. A dense solver, 30 times slower, handles strong mixing.
    """
    min_l = max(abs(m), 2)
    rank = j - min_l
    size = min(rank + 1 + count_extra_multipoles(c), len(bands))
    matrix, factors = np.empty((size, 3)), np.empty((size, 3))
    for i in range(size):
        l = min_l + i
        matrix[i, 0] = l * (l + 1) - 2 - c * c * bands[i, 2] - 4 * c * bands[i, 0]
        matrix[i, 1] = -c * c * bands[i, 3] - 4 * c * bands[i, 1]
        matrix[i, 2] = -c * c * bands[i, 4]
    vector, solution = np.zeros(size), np.zeros(size + 2)
    vector[rank], eigenvalue, converged = 1.0, matrix[rank, 0], False
    for _ in range(8):
        shift = eigenvalue + 1e-7  # the offset keeps the pivots away from 0
        lower_count = _factorize_shifted(matrix, shift, factors)
        carry1 = carry2 = 0.0
        for i in range(size):
            value = vector[i] - carry1
            carry1, carry2 = carry2 + factors[i, 1] * value, factors[i, 2] * value
            solution[i] = value * factors[i, 0]
        square = overlap = 0.0
        for i in range(size - 1, -1, -1):
            solution[i] -= factors[i, 1] * solution[i + 1] + factors[i, 2] * solution[i + 2]
            square += solution[i] ** 2
            overlap += solution[i] * vector[i]
        for i in range(size):
            vector[i] = solution[i] / math.sqrt(square)
        eigenvalue = shift + overlap / square
        if square > 1e12:  # the residual is below 1e-6, so the vector's error is below 1e-10
            converged = lower_count == rank + (eigenvalue < shift)
            break
    if not converged:
        dense = np.zeros((size, size))
        for i in range(size):
            for offset in range(min(3, size - i)):
                dense[i, i + offset] = dense[i + offset, i] = matrix[i, offset]
        eigenvalues, vectors = np.linalg.eigh(dense)
        eigenvalue = eigenvalues[rank]
        for i in range(size):
            vector[i] = vectors[i, rank]
    return eigenvalue + c * c - 2 * m * c, vector

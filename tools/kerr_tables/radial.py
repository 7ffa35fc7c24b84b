"""Homogeneous solutions of the radial Teukolsky equation for spin weight -2, by Taylor series.

With W = (r^2 + a^2) omega - a m, Delta = r^2 - 2 r + a^2 and Phi the integral of W / Delta,
R_up = exp(i Phi) f and R_in = Delta^2 exp(-i Phi) h turn the equation (Teukolsky 1973, eq. 4.9)
into two with polynomial coefficients, whose series obey four-term recurrences:

    Delta f'' + (2 i W - Delta') f' - (6 i omega r + lambda) f = 0,         f -> r^3 at infinity
    Delta h'' + (3 Delta' - 2 i W) h' - (10 i omega r + lambda - 4) h = 0,  h = 1 at the horizon
"""

import math

import numba
import numpy as np

compile_kernel = numba.njit(
    cache=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"}
)

MAX_TERM_COUNT = 160
# The integration of f amplifies an error by up to 1e4 between its start and the potential barrier.
SERIES_TOLERANCE = 1e-12
# A step spans at most this fraction of the distance to the horizon, the nearest singular point,
MAX_STEP_FRACTION = 0.4
# and at most this many radians or e-folds, which bounds the cancellation within a series.
MAX_STEP_EXPONENT = 6.0


@compile_kernel
def _compute_norm(value: complex) -> float:
    return abs(value.real) + abs(value.imag)


@compile_kernel
def _compute_equation(
    is_up: bool, a: float, m: int, omega: float, eigenvalue: float, r: float
) -> tuple[complex, complex, complex, complex, complex]:
    """Return the Taylor coefficients at r of the factors of y' (three) and of y (two)."""
    wave = (r * r + a * a) * omega - a * m
    if is_up:
        b0, b1 = complex(2 - 2 * r, 2 * wave), complex(-2, 4 * omega * r)
        return b0, b1, 2j * omega, complex(-eigenvalue, -6 * omega * r), -6j * omega
    b0, b1 = complex(6 * r - 6, -2 * wave), complex(6, -4 * omega * r)
    return b0, b1, -2j * omega, complex(4 - eigenvalue, -10 * omega * r), -10j * omega


@compile_kernel
def _evaluate_series(terms: np.ndarray, count: int, t: float) -> tuple[complex, complex]:
    """Return a polynomial and its derivative, in real arithmetic because t is real."""
    real = imaginary = real_slope = imaginary_slope = 0.0
    for j in range(count - 1, -1, -1):
        real_slope, imaginary_slope = real_slope * t + real, imaginary_slope * t + imaginary
        real, imaginary = real * t + terms[j].real, imaginary * t + terms[j].imag
    return complex(real, imaginary), complex(real_slope, imaginary_slope)


@compile_kernel
def _start_at_horizon(
    a: float, m: int, omega: float, eigenvalue: float, periapsis: float
) -> tuple[float, complex, complex]:
    """Return r, h and h' from the Frobenius series at the horizon."""
    gap = 2 * math.sqrt(1 - a * a)
    horizon = 1 + gap / 2
    b0, b1, b2, c0, c1 = _compute_equation(False, a, m, omega, eigenvalue, horizon)
    step = gap * min(MAX_STEP_FRACTION, 16 / _compute_norm(c0), 5 / _compute_norm(b1))
    step = min(step, periapsis - horizon)
    previous, term, value, slope = 0j, 1 + 0j, 1 + 0j, 0j
    for j in range(MAX_TERM_COUNT):
        total = (j * (j - 1) + b1 * j + c0) * term + (b2 * (j - 1) + c1) * step * previous
        previous, term = term, -step * total / ((j + 1) * (gap * j + b0))
        value += term
        slope += (j + 1) * term
        if _compute_norm(term) + _compute_norm(previous) < SERIES_TOLERANCE * _compute_norm(value):
            return horizon + step, value, slope / step
    raise ArithmeticError("the series at the horizon did not converge")


@compile_kernel
def _start_at_infinity(
    a: float, m: int, omega: float, eigenvalue: float, apoapsis: float
) -> tuple[float, complex, complex]:
    """Return r, f / r^3 and f' / r^3 from the asymptotic series, at an r where it converges."""
    r = max(apoapsis, 3 + max(12.0, abs(eigenvalue) / 14) / abs(omega))
    b0 = complex(2, 2 * (a * a * omega - a * m))
    for _ in range(40):
        older, previous, term, value, slope = 0j, 0j, 1 + 0j, 1 + 0j, 3 + 0j
        for j in range(1, MAX_TERM_COUNT):
            power = 4 - j  # of r in the latest term
            total = (power * (power - 3) - eigenvalue) * term
            total += (power + 1) * (b0 - 2 * power) * previous * (1 / r)
            total += a * a * (power + 2) * (power + 1) / (r * r) * older
            older, previous, term = previous, term, total * complex(0, -0.5 / (omega * r * j))
            value += term
            slope += (3 - j) * term
            if _compute_norm(term) + _compute_norm(previous) < SERIES_TOLERANCE:
                return r, value, slope / r
            if j > 2 * abs(omega) * r + math.sqrt(abs(eigenvalue)) + 8:  # past the smallest term
                break
        r *= 1.3
    raise ArithmeticError("the series at infinity did not converge")


@compile_kernel
def solve_radial(
    is_up: bool,
    a: float,
    m: int,
    omega: float,
    eigenvalue: float,
    radii: np.ndarray,
    output: np.ndarray,
) -> float:
    """Write c (f, f') or c (h, h') at the ascending `radii` to `output`'s rows, and return c.

    The factor c keeps the values near 1, so that r^l does not overflow.
    """
    horizon = 1 + math.sqrt(1 - a * a)
    if is_up:
        r, value, slope = _start_at_infinity(a, m, omega, eigenvalue, radii[-1])
        scale, direction, index, end = 1 / r**3, -1, len(radii) - 1, radii[0]
    else:
        r, value, slope = _start_at_horizon(a, m, omega, eigenvalue, radii[0])
        scale, direction, index, end = 1.0, 1, 0, radii[-1]
    first_index = index
    terms = np.empty(MAX_TERM_COUNT, np.complex128)
    while 0 <= index < len(radii):
        if index == first_index:
            factor = 1 / _compute_norm(value)
            scale, value, slope = scale * factor, value * factor, slope * factor
        delta, delta_slope = r * r - 2 * r + a * a, 2 * r - 2
        b0, b1, b2, c0, c1 = _compute_equation(is_up, a, m, omega, eigenvalue, r)
        rate = max(abs(b0.imag) / delta, math.sqrt(_compute_norm(c0) / delta))
        length = min(MAX_STEP_FRACTION * (r - horizon), MAX_STEP_EXPONENT / rate)
        is_last = length >= abs(end - r)
        step = direction * (max(abs(end - r), 1e-6 * length) if is_last else length)

        u = -step / delta
        d1, d2 = delta_slope * u, step * u
        b0, b1, c0, b2, c1 = b0 * u, b1 * d2, c0 * d2, b2 * (d2 * step), c1 * (d2 * step)
        older, previous, term = 0j, value, slope * step
        terms[0], terms[1], count = previous, term, 0
        value, slope = previous + term, term
        for j in range(MAX_TERM_COUNT - 2):
            v, w = 1 / (j + 2), 1 / ((j + 2) * (j + 1))
            k0 = complex((d1 * j + b0.real) * v, b0.imag * v)
            k1 = complex((j * ((j - 1) * d2 + b1.real) + c0.real) * w, (b1.imag * j + c0.imag) * w)
            k2 = (b2.imag * (j - 1) + c1.imag) * w
            total = k1 * previous + complex(-k2 * older.imag, k2 * older.real)
            older, previous, term = previous, term, total + k0 * term
            terms[j + 2] = term
            value += term
            slope += complex((j + 2) * term.real, (j + 2) * term.imag)
            size = _compute_norm(term) + _compute_norm(previous)
            if size < SERIES_TOLERANCE * _compute_norm(value):
                count = j + 3
                break
        if count == 0:
            raise ArithmeticError("a Taylor step of the radial equation did not converge")
        while 0 <= index < len(radii) and (is_last or (radii[index] - r) / step <= 1):
            point_value, point_slope = _evaluate_series(terms, count, (radii[index] - r) / step)
            output[0, index], output[1, index] = point_value, point_slope * (1 / step)
            index += direction
        r, slope = r + step, slope * (1 / step)
    return scale

"""Teukolsky modes of a geodesic, and the search for those that matter in one shell j.

The source integral is that of Drasco and Hughes, gr-qc/0509101, section III, with its powers of
rho collected. With g = 1 / (r + i a cos(theta)), D = d/dr - i W / Delta, L the spin-lowering
operator, U = (P + dr/dl) / Delta, T = d(theta)/dl + i (a E sin(theta) - Lz / sin(theta)) and
b = i a sin(theta), a mode's Z is -pi / (Wronskian <dt/dl>) times the Mino-time (l) average of

    exp(i omega t - i m phi) { U^2 R [(1 - 2 r g) LLS + 2 g b LS]
        + 2 U T [LS ((2 r g - 1) DR - 2 r g^2 R) + 2 b S DR (r g^2 - g)]
        - T^2 S [(2 r g - 1) DDR - 2 g DR] }
"""

import math

import numpy as np

from .angular import (
    build_cosine_bands,
    build_spherical_basis,
    count_extra_multipoles,
    solve_spheroidal,
)
from .geodesics import MAX_POLAR_POINT_COUNT, RADIAL_INTERVAL_COUNT, Geodesic
from .radial import compile_kernel, solve_radial

MAX_AMPLITUDE_L = 12
# Columns of a mode: m, K, n, omega, then P / omega at infinity and at the horizon, where P is the
# power of the mode and of its mirror image (-m, -K, -n), then Re and Im of A_l for l = 2, 3, ...
MODE_COLUMN_COUNT = 6 + 2 * (MAX_AMPLITUDE_L - 1)
# Slower modes carry only a tidal torque, below 1e-8 of the flux.
MIN_FREQUENCY = 1e-9
INTERVAL_COUNTS = np.flatnonzero(RADIAL_INTERVAL_COUNT % np.arange(1, 8000) == 0) + 1


@compile_kernel
def _select_radial_stride(
    orbit: Geodesic, j: int, m: int, n: int, omega: float, resolution: float
) -> int:
    """Return the stride of the coarsest trapezoidal rule that resolves the integrand's phase."""
    bandwidth = 0.0
    for i in range(len(orbit.radial_slopes)):
        s = orbit.radial_slopes[i]
        rate = abs(n * s[0] + omega * s[1] - m * s[2]) + abs(omega * s[3] - m * s[4])
        bandwidth = max(bandwidth, rate)
    # The margin was calibrated against doubled grids, for fluxes to 1e-7.
    margin = 1.5 * math.sqrt(bandwidth * orbit.radial_bandwidth)
    margin += orbit.radial_bandwidth * (0.8 + 0.02 * j) + 2
    index = np.searchsorted(INTERVAL_COUNTS, resolution * (1.15 * bandwidth + margin) / 2)
    if index == len(INTERVAL_COUNTS):
        raise ArithmeticError("a mode needs more than RADIAL_INTERVAL_COUNT intervals")
    return RADIAL_INTERVAL_COUNT // INTERVAL_COUNTS[index]


@compile_kernel
def _select_polar_grid(
    orbit: Geodesic, j: int, m: int, K: int, omega: float, resolution: float
) -> np.ndarray:
    """Return the midpoint rule that resolves harmonics up to j + |K| and the spheroidal mixing."""
    if abs(orbit.x) == 1:
        return orbit.polar[:1]
    margin = 4 + math.sqrt(1 - orbit.x**2) * (3 + 4 * math.sqrt(abs(orbit.a * omega)))
    count = min(int(resolution * (j + abs(K) + margin) / 2) + 1, MAX_POLAR_POINT_COUNT)
    return orbit.polar[count * (count - 1) // 2 : count * (count + 1) // 2]


@compile_kernel
def _compute_polar_terms(
    a: float, m: int, K: int, omega: float, grid: np.ndarray, basis: np.ndarray, mixing: np.ndarray
) -> np.ndarray:
    """Return LLS, b LS, T LS, b T S and T^2 S with their phases, averaged over both directions."""
    count = len(grid)
    harmonic = np.zeros(3 * count)
    for l in range(len(mixing)):
        for i in range(3 * count):
            harmonic[i] += mixing[l] * basis[l, i]
    terms = np.empty((count, 5), np.complex128)
    for i in range(count):
        sine, weight, speed, twist = grid[i, 1], grid[i, 2] / count, grid[i, 6], grid[i, 7]
        phase = K * grid[i, 3] + omega * grid[i, 4] - m * grid[i, 5]
        even, odd = weight * math.cos(phase), weight * math.sin(phase)
        linear = 1j * (twist * even + speed * odd)
        quadratic = (speed**2 - twist**2) * even - 2 * speed * twist * odd
        shift, b = a * omega * sine, 1j * a * sine
        s0, s1, s2 = harmonic[i], harmonic[count + i], harmonic[2 * count + i]
        lowered = s1 + shift * s0
        terms[i, 0] = even * (s2 + shift * (s1 + lowered))
        terms[i, 1], terms[i, 2] = b * (even * lowered), linear * lowered
        terms[i, 3], terms[i, 4] = b * linear * s0, quadratic * s0
    return terms


@compile_kernel
def _sum_polar_terms(
    a: float, radii: np.ndarray, grid: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    """Return Re and Im, at each radius, of the polar sums of the four brackets that multiply
    U^2 R, U R, U DR and DR. The bracket of DDR follows in rows 8 and 9.

    The five terms are real, imaginary, imaginary, real and real, which halves the arithmetic.
    """
    sums = np.zeros((10, len(radii)))
    for i in range(len(grid)):
        y = a * grid[i, 0]
        p0, p1, p2 = terms[i, 0].real, terms[i, 1].imag, terms[i, 2].imag
        p3, p4 = terms[i, 3].real, terms[i, 4].real
        for k in range(len(radii)):
            r = radii[k]
            inverse = 1 / (r * r + y * y)
            g_re, g_im = r * inverse, -y * inverse
            q_re, q_im = 2 * r * g_re - 1, 2 * r * g_im  # 2 r g - 1
            h_re, h_im = r * (g_re**2 - g_im**2), q_im * g_re  # r g^2
            sums[0, k] -= q_re * p0 + 2 * g_im * p1
            sums[1, k] += 2 * g_re * p1 - q_im * p0
            sums[2, k] += 4 * h_im * p2
            sums[3, k] -= 4 * h_re * p2
            sums[4, k] += 4 * (h_re - g_re) * p3 - 2 * q_im * p2
            sums[5, k] += 4 * (h_im - g_im) * p3 + 2 * q_re * p2
            sums[6, k] += 2 * g_re * p4
            sums[7, k] += 2 * g_im * p4
            sums[8, k] -= q_re * p4
            sums[9, k] -= q_im * p4
    return sums


@compile_kernel
def compute_horizon_factor(a: float, m: int, omega: float, eigenvalue: float) -> float:
    """Return the horizon's power per |Z|^2 over infinity's (Hughes, gr-qc/9910091, eq. 4.17)."""
    horizon, c = 1 + math.sqrt(1 - a * a), a * omega
    k, epsilon = omega - m * a / (2 * horizon), (horizon - 1) / (4 * horizon)
    starobinsky = (
        ((eigenvalue + 2) ** 2 + 4 * c * (m - c)) * (eigenvalue**2 + 36 * c * (m - c))
        + 48 * (2 * eigenvalue + 3) * c * (2 * c - m)
        + 144 * omega**2 * (1 - a * a)
    )
    product = k * (k * k + 4 * epsilon**2) * (k * k + 16 * epsilon**2)
    return 256 * (2 * horizon) ** 5 * product * omega**3 / starobinsky


@compile_kernel
def _integrate_source(
    a: float,
    m: int,
    n: int,
    omega: float,
    eigenvalue: float,
    grid: np.ndarray,
    polar_grid: np.ndarray,
    polar_terms: np.ndarray,
) -> tuple[complex, complex]:
    """Return Z <dt/dl> at infinity and, up to a phase, at the horizon."""
    radii = grid[:, 0].copy()
    count = len(radii)
    ingoing, outgoing = np.empty((2, count), np.complex128), np.empty((2, count), np.complex128)
    ingoing_scale = solve_radial(False, a, m, omega, eigenvalue, radii, ingoing)
    outgoing_scale = solve_radial(True, a, m, omega, eigenvalue, radii, outgoing)
    sums = _sum_polar_terms(a, radii, polar_grid, polar_terms)
    infinity = horizon = wronskian = 0j
    for i in range(count):
        r, mean, speed = radii[i], grid[i, 2], grid[i, 3]
        delta, wave = r * r - 2 * r + a * a, (r * r + a * a) * omega - a * m
        weight = grid[i, 1] * (0.5 if i == 0 or i == count - 1 else 1.0)
        phase = n * grid[i, 4] + omega * grid[i, 5] - m * grid[i, 6]
        even, odd = weight * math.cos(phase), weight * math.sin(phase)
        linear = complex(mean * even, speed * odd)
        quadratic = complex((mean**2 + speed**2) * even, 2 * mean * speed * odd)
        # The radial equation expresses DDR by R and DR.
        second = complex(sums[8, i], sums[9, i]) * (even / delta)
        value_factor = quadratic * complex(sums[0, i], sums[1, i])
        value_factor += linear * complex(sums[2, i], sums[3, i])
        value_factor += second * complex(eigenvalue, 6 * omega * r)
        slope_factor = linear * complex(sums[4, i], sums[5, i])
        slope_factor += even * complex(sums[6, i], sums[7, i])
        slope_factor += second * complex(2 * r - 2, -2 * wave)

        value = delta * ingoing[0, i]
        slope = delta * ingoing[1, i] + complex(4 * r - 4, -2 * wave) * ingoing[0, i]
        tortoise_phase = omega * grid[i, 7] - m * grid[i, 8]
        rotation = complex(math.cos(tortoise_phase), math.sin(tortoise_phase))
        infinity += delta * rotation.conjugate() * (value_factor * value + slope_factor * slope)
        horizon += rotation * (value_factor * outgoing[0, i] + slope_factor * outgoing[1, i])
        if i == 0:
            wronskian = value * outgoing[1, i] - slope * outgoing[0, i]
    factor = -math.pi / (count - 1) / wronskian
    return infinity * factor * outgoing_scale, horizon * factor * ingoing_scale


@compile_kernel
def _solve_row(
    orbit: Geodesic,
    j: int,
    m: int,
    K: int,
    peak_n: int,
    threshold: float,
    resolution: float,
    modes: list[np.ndarray],
) -> tuple[float, int]:
    """Append the modes (j, m, K, n) with omega > 0. Return their summed importance and peak's n.

    The power oscillates in n up to a peak near the frequency at periapsis, and may be faint on the
    way. So that range is always solved, given the `peak_n` of the row K = j, and beyond it only a
    run of modes below `threshold` ends the scan.
    """
    a, e, x, step = orbit.a, orbit.e, orbit.x, orbit.frequencies[2]
    base = m * orbit.frequencies[0] + K * orbit.frequencies[1]
    min_n = math.ceil((MIN_FREQUENCY - base) / step)
    start = max(min_n, 0)
    required_n = start + round(peak_n * max(K / j, 0.7))
    required_run = 2 + (peak_n > 1) + peak_n // 12
    peak_frequency = base + (required_n + 1) * step
    polar_grid = _select_polar_grid(orbit, j, m, K, 1.3 * peak_frequency, resolution)
    max_l = j + count_extra_multipoles(2 * a * peak_frequency) + 2
    bands, min_l = build_cosine_bands(m, max_l), max(abs(m), 2)
    basis = build_spherical_basis(m, max_l, polar_grid[:, 0].copy())
    # The rates of the polar and radial actions are fitted over 1 - x^2 and e^2.
    row_weight = 1 + abs(K) + (0.0 if abs(x) == 1 else abs(m - x * K) / (1 - x * x))
    n_weight = step / (orbit.frequencies[1] * e * e)
    total, peak, best_n = 0.0, 0.0, start
    for direction in (1, -1):
        n, run = (start if direction == 1 else start - 1), 0
        while n >= min_n and (run < required_run or start <= n <= required_n + 1):
            omega = base + n * step
            eigenvalue, mixing = solve_spheroidal(j, m, a * omega, bands)
            terms = _compute_polar_terms(a, m, K, omega, polar_grid, basis, mixing)
            grid = orbit.radial[:: _select_radial_stride(orbit, j, m, n, omega, resolution)]
            far, near = _integrate_source(a, m, n, omega, eigenvalue, grid, polar_grid, terms)
            factor = 1 / (2 * math.pi * omega**3 * orbit.mean_time_rate**2)
            mode = np.zeros(MODE_COLUMN_COUNT)
            mode[0], mode[1], mode[2], mode[3], mode[4] = m, K, n, omega, factor * abs(far) ** 2
            mode[5] = factor * abs(near) ** 2 * compute_horizon_factor(a, m, omega, eigenvalue)
            amplitude = far * (-2 / (omega**2 * orbit.mean_time_rate))
            for l in range(min_l, min(min_l + len(mixing), MAX_AMPLITUDE_L + 1)):
                mode[2 * l + 2] = mixing[l - min_l] * amplitude.real
                mode[2 * l + 3] = mixing[l - min_l] * amplitude.imag
            modes.append(mode)

            importance = (mode[4] + abs(mode[5])) * (row_weight + abs(n) * n_weight)
            if not math.isfinite(importance):
                raise ArithmeticError("a mode's flux is not finite")
            total += importance
            if mode[4] * omega > peak:
                peak, best_n = mode[4] * omega, n
            run = run + 1 if importance < threshold else 0
            n += direction
    return total, max(best_n, 0)


@compile_kernel
def solve_shell(
    orbit: Geodesic, j: int, peak_n: int, threshold: float, resolution: float
) -> tuple[np.ndarray, float, int]:
    """Return the modes of spheroidal index j, their summed importance and the n of their peak.

    Rows (m, K) are visited breadth first from the dominant one, K = j and m = x j, for which
    `peak_n` is an estimate. A row whose importance exceeds `threshold` enqueues its neighbours,
    including those two steps away because odd j - K is suppressed. `resolution` scales the number
    of quadrature points.
    """
    sense, max_K = (1 if orbit.x >= 0 else -1), 2 * j + 8
    offsets = [(sense, 1), (2 * sense, 2)]
    if abs(orbit.x) < 1:
        offsets += [(1, 0), (0, 1), (0, 2)]
    queue = [(round(orbit.x * j), j)]
    visited = np.zeros((2 * j + 1, 2 * max_K + 1), np.bool_)
    visited[queue[0][0] + j, j + max_K] = True
    modes = [np.zeros(MODE_COLUMN_COUNT) for _ in range(0)]
    total, head = 0.0, 0
    while head < len(queue):
        m, K = queue[head]
        importance, best_n = _solve_row(orbit, j, m, K, peak_n, threshold, resolution, modes)
        total += importance
        if head == 0:
            peak_n = best_n
        if importance > 3 * threshold or head == 0:
            for m_offset, K_offset in offsets:
                for sign in (-1, 1):
                    next_m, next_K = m + sign * m_offset, K + sign * K_offset
                    in_range = abs(next_m) <= j and abs(next_K) <= max_K
                    if in_range and not visited[next_m + j, next_K + max_K]:
                        visited[next_m + j, next_K + max_K] = True
                        queue.append((next_m, next_K))
        head += 1
    table = np.empty((len(modes), MODE_COLUMN_COUNT))
    for i in range(len(modes)):
        for column in range(MODE_COLUMN_COUNT):
            table[i, column] = modes[i][column]
    return table, total, peak_n

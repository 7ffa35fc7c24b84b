"""Bound Kerr geodesics with G = c = M = 1, regular at a = 0, e = 0 and x = 0, 1, -1.

The azimuth is split as phi = atan2(sin chi, x cos chi) + alpha, where cos(theta) =
sqrt(1 - x^2) cos(chi). The node angle alpha advances at Omega_phi - sign(x) Omega_theta, which is
smooth through x = 0, so a mode has frequency m Omega_alpha + K Omega_theta + n Omega_r with
K = k + sign(x) m. A retrograde orbit therefore starts at azimuth pi, not at 0 as in pybhpt and
FastEMRIWaveforms, whose amplitudes are sign(x)^m times ours and jump at x = 0.
Equations: Schmidt, gr-qc/0202090; Fujita and Hikida, arXiv:0906.1420.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

# 7680 has many divisors, each of which is a coarser trapezoidal rule on the same points.
RADIAL_INTERVAL_COUNT = 7680
MAX_POLAR_POINT_COUNT = 64
# The polar functions' Fourier coefficients fall by a factor of 50 or more per even harmonic.
POLAR_HARMONIC_COUNT = 20

type Values = np.ndarray | float


class Constants(NamedTuple):
    """The energy, L = Lz / x, and the roots r1 >= r2 > r3 >= r4 of the radial potential."""

    energy: np.ndarray
    momentum: np.ndarray
    r1: np.ndarray
    r2: np.ndarray
    r3: np.ndarray
    r4: np.ndarray


class Geodesic(NamedTuple):
    """One orbit on quadrature grids, from periapsis to apoapsis and from north to south."""

    a: float
    e: float
    x: float
    mean_time_rate: float  # dt / d(Mino time)
    frequencies: np.ndarray  # Omega_alpha, Omega_theta, Omega_r
    radial: np.ndarray  # (RADIAL_INTERVAL_COUNT + 1, 9); columns as in `build_geodesic`
    radial_slopes: np.ndarray  # (48, 5): derivatives of the five phase columns of `radial`
    radial_bandwidth: int  # harmonics that dt / d(grid angle) needs for 1e-7
    polar: np.ndarray  # the N-point midpoint rule starts at row N (N - 1) / 2


def compute_constants(a: Values, p: Values, e: Values, x: Values) -> Constants:
    """Solve R(r1) = R(r2) = 0, with a divided difference that is regular at e = 0."""
    r1, r2 = np.asarray(p / (1 - e)), np.asarray(p / (1 + e))
    a2, az2 = a * a, a * a * (1 - x * x)

    def compute_terms(r_0: Values, r_1: Values, r_2: Values, r_3: Values, r_4: Values) -> tuple:
        """f, g, h, d of R = f E^2 - 2 g E L - h L^2 - d, from the powers of r."""
        return (
            r_4 + (a2 + az2) * r_2 + 2 * (a2 - az2) * r_1 + a2 * az2 * r_0,
            2 * a * x * r_1,
            r_2 - 2 * r_1 + az2 * r_0,
            r_4 - 2 * r_3 + (a2 + az2) * r_2 - 2 * az2 * r_1 + a2 * az2 * r_0,
        )

    total = r1 + r2
    f1, g1, h1, d1 = compute_terms(1, r2, r2**2, r2**3, r2**4)
    f2, g2, h2, d2 = compute_terms(0, 1, total, total**2 - r1 * r2, total * (r1**2 + r2**2))
    f, g, h = f1 * d2 - f2 * d1, g1 * d2 - g2 * d1, h1 * d2 - h2 * d1
    ratio = f / (g + np.sqrt(g * g + f * h))
    energy = np.sqrt(d2 / (f2 - 2 * g2 * ratio - h2 * ratio**2))
    momentum, binding = ratio * energy, 1 - energy**2
    carter = (1 - x * x) * (a2 * binding + momentum**2)
    half_sum, product = 1 / binding - total / 2, a2 * carter / (binding * r1 * r2)
    r3 = half_sum + np.sqrt(np.maximum(half_sum**2 - product, 0))
    return Constants(energy, momentum, r1, r2, r3, product / r3)


def compute_separatrix(a: Values, e: Values, x: Values) -> np.ndarray:
    """Return the p at which r2 = r3, by bisection between the horizon and p = 12."""
    a, e, x = np.broadcast_arrays(a, e, x)
    lower, upper = (1 + np.sqrt(1 - a * a)) * (1 + e), np.full(a.shape, 12.0)
    with np.errstate(invalid="ignore", divide="ignore"):
        for _ in range(54):
            p = (lower + upper) / 2
            orbit = compute_constants(a, p, e, x)
            stable = (orbit.r2 > orbit.r3) & (orbit.energy < 1) & (orbit.momentum > 0)
            lower, upper = np.where(stable, lower, p), np.where(stable, p, upper)
    return upper


def compute_elliptic_parameter(orbit: Constants) -> np.ndarray:
    """Return the parameter k^2 of the radial motion's Jacobi functions."""
    _, _, r1, r2, r3, r4 = orbit
    return (r1 - r2) * (r3 - r4) / ((r1 - r3) * (r2 - r4))


def compute_mino_frequencies(a: Values, x: Values, orbit: Constants) -> tuple[np.ndarray, ...]:
    """Return the polar and radial frequencies in Mino time."""
    energy, momentum, r1, r2, r3, r4 = orbit
    binding = 1 - energy**2
    peak_square = momentum**2 + a * a * binding
    polar = np.sqrt(peak_square) / special.ellipk(a * a * binding * (1 - x * x) / peak_square)
    radial = np.sqrt(binding * (r1 - r3) * (r2 - r4))
    return np.pi / 2 * polar, np.pi / 2 * radial / special.ellipk(compute_elliptic_parameter(orbit))


def compute_sine_square(orbit: Constants, mino_phase: np.ndarray) -> np.ndarray:
    """Return Jacobi's sn^2 at a Mino phase that is 0 at periapsis and pi at apoapsis."""
    parameter = compute_elliptic_parameter(orbit)
    return special.ellipj(special.ellipk(parameter) * mino_phase / np.pi, parameter)[0] ** 2


def _compute_radius(orbit: Constants, mino_phase: np.ndarray) -> np.ndarray:
    _, _, r1, r2, r3, _ = orbit
    sn2 = compute_sine_square(orbit, mino_phase)
    return r2 + (r2 - r3) * (r1 - r2) * sn2 / (r1 - r3 - (r1 - r2) * sn2)


def _compute_radial_rates(
    a: Values, x: Values, orbit: Constants, r: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return P / Delta, and the radial parts of dt and d(alpha) per Mino time."""
    energy, momentum = orbit.energy, orbit.momentum
    potential = (energy * (r * r + a * a) - a * x * momentum) / (r * r - 2 * r + a * a)
    return potential, (r * r + a * a) * potential, a * potential


def _compute_polar_rates(
    a: Values, x: Values, orbit: Constants, chi: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return d(chi), and the polar parts of dt and d(alpha), per Mino time."""
    energy, momentum = orbit.energy, orbit.momentum
    spin_term, sine_square = a * a * (1 - energy**2), 1 - (1 - x * x) * np.cos(chi) ** 2
    rate = np.sqrt(momentum**2 + spin_term * sine_square)
    time_rate = a * x * momentum - a * a * energy * sine_square
    return rate, time_rate, -a * energy - x * spin_term / (rate + momentum)


def compute_midpoints(count: int) -> np.ndarray:
    """Return the nodes of the midpoint rule on [0, pi]."""
    return np.pi * (np.arange(count) + 0.5) / count


def compute_frequencies(a: np.ndarray, x: np.ndarray, orbit: Constants) -> np.ndarray:
    """Return Omega_alpha, Omega_theta and Omega_r, shaped (3, orbit), to 1e-12 in the domain."""
    polar, radial = compute_mino_frequencies(a, x, orbit)
    rate, *polar_rates = _compute_polar_rates(a, x, orbit, compute_midpoints(8)[:, None])
    r = _compute_radius(orbit, compute_midpoints(128)[:, None])
    _, *radial_rates = _compute_radial_rates(a, x, orbit, r)
    time, node = np.mean(radial_rates, axis=1) + np.mean(polar_rates / rate, axis=1) * polar
    return np.stack([node / time, polar / time, radial / time])


def _integrate_periodic(values: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the mean of an even function on [0, pi], and the integral of the remainder."""
    count = len(values) - 1
    coefficients = fft.dct(values, type=1) / (2 * count)
    integral = fft.dst(coefficients[1:-1] / np.arange(1, count), type=1)
    return coefficients[0], np.pad(integral, 1)


def compute_anomaly_phases(a: float, p: float, e: float, x: float, count: int) -> np.ndarray:
    """Return chi, w, psi and dw / d(chi) of envelopes.py, at `count` uniform steps in chi."""
    orbit = compute_constants(a, p, e, x)
    node, polar, radial = compute_frequencies(np.array([a]), np.array([x]), orbit)[:, 0]
    chi = np.linspace(0, np.pi, count // 2 + 1)
    r = p / (1 + e * np.cos(chi))
    mino_slope = (
        r / p * np.sqrt((1 - e * e) / (1 - orbit.energy**2) / (r - orbit.r3) / (r - orbit.r4))
    )
    time_rate, node_rate = (
        rate - np.trapezoid(rate * mino_slope) / np.trapezoid(mino_slope)
        for rate in _compute_radial_rates(a, x, orbit, r)[1:]
    )
    w_slope = (compute_mino_frequencies(a, x, orbit)[0] / polar + time_rate) * radial * mino_slope
    _, w = _integrate_periodic(w_slope)
    _, psi = _integrate_periodic((x * node_rate - (polar + x * node) * time_rate) * mino_slope)
    outward = np.stack([chi, chi + w, psi, w_slope])
    inward = np.stack([2 * np.pi - chi, 2 * np.pi - chi - w, -psi, w_slope])
    return np.concatenate([outward, inward[:, -2:0:-1]], axis=1)


def _build_polar_grids(
    a: float, x: float, orbit: Constants, frequency: float
) -> tuple[float, float, np.ndarray]:
    """Return the polar means of dt and d(alpha) per Mino time, and every midpoint grid."""
    energy, momentum = float(orbit.energy), float(orbit.momentum)
    max_z = np.sqrt(1 - x * x)
    chi = compute_midpoints(POLAR_HARMONIC_COUNT)
    rate, time_rate, node_rate = _compute_polar_rates(a, x, orbit, chi)
    mean_time, mean_node = (np.mean(f * frequency / rate) for f in (time_rate, node_rate))
    slopes = np.stack([np.full_like(rate, frequency), time_rate - mean_time, node_rate - mean_node])
    coefficients = fft.dct(slopes / rate)[:, 2::2] / POLAR_HARMONIC_COUNT
    harmonics = np.arange(2, POLAR_HARMONIC_COUNT, 2)

    counts = range(1, 2 if abs(x) == 1 else MAX_POLAR_POINT_COUNT + 1)
    chi = np.concatenate([compute_midpoints(count) for count in counts])
    phase, time, node = (coefficients / harmonics) @ np.sin(np.outer(harmonics, chi))
    rate, z = _compute_polar_rates(a, x, orbit, chi)[0], max_z * np.cos(chi)
    sine = np.hypot(np.sin(chi), x * np.cos(chi))
    columns = [
        z,
        sine,
        frequency / rate,  # quadrature weight
        chi + phase,  # Mino phase
        time,
        node + np.arctan2(np.sin(chi), x * np.cos(chi)),  # azimuth
        max_z * np.sin(chi) * rate / sine,  # d(theta) / d(Mino time)
        a * energy * sine - x * momentum / sine,
    ]
    return mean_time, mean_node, np.stack(columns, axis=1)


def build_geodesic(a: float, p: float, e: float, x: float) -> Geodesic:
    """Tabulate one stable orbit. The radial grid is denser at apoapsis, where dt is large."""
    orbit = compute_constants(a, p, e, x)
    energy, _, r1, r2, r3, r4 = map(float, orbit)
    if not (r2 > r3 and energy < 1):
        raise ValueError(f"(a, p, e, x) = {(a, p, e, x)} is not a stable bound orbit")
    polar_frequency, radial_frequency = map(float, compute_mino_frequencies(a, x, orbit))
    polar_time, polar_node, polar = _build_polar_grids(a, x, orbit, polar_frequency)

    # Far out, the grid angle is the eccentric anomaly. The offset bounds the stretch at the
    # separatrix; it was tuned for the fewest points that give an amplitude to 3e-7.
    offset = (0.12 + 0.3 * r2 / r1) * (r1 - r2) * (r3 / r2) ** 2
    stretch = np.sqrt((r1 - r3) / (r2 - r3 + offset))
    half_angle = np.linspace(0, np.pi / 2, RADIAL_INTERVAL_COUNT + 1)
    cosine, sine = np.cos(half_angle), stretch * np.sin(half_angle)
    phase, weight = 2 * np.arctan2(sine, cosine), stretch / (cosine**2 + sine**2)
    r = _compute_radius(orbit, phase)
    potential, time_rate, node_rate = _compute_radial_rates(a, x, orbit, r)
    radial_time, radial_node = (
        np.trapezoid(f * weight) / RADIAL_INTERVAL_COUNT for f in (time_rate, node_rate)
    )
    _, time = _integrate_periodic((time_rate - radial_time) * weight / radial_frequency)
    _, node = _integrate_periodic((node_rate - radial_node) * weight / radial_frequency)
    speed = np.sqrt(np.abs((1 - energy**2) * (r1 - r) * (r - r2) * (r - r3) * (r - r4)))
    gap = 2 * np.sqrt(1 - a * a)
    outer, inner = np.log((r - 1 - gap / 2) / 2), np.log((r - 1 + gap / 2) / 2)
    tortoise = r + ((2 + gap) * outer - (2 - gap) * inner) / gap
    tortoise_azimuth = a * (outer - inner) / gap
    phases = np.stack([phase, time, node, tortoise, tortoise_azimuth], axis=1)
    radial = np.column_stack([r, weight, potential, speed / (r * r - 2 * r + a * a), phases])

    stride = RADIAL_INTERVAL_COUNT // 48
    spectrum = np.abs(fft.dct((time_rate * weight)[:: RADIAL_INTERVAL_COUNT // 256], type=1))
    mean_time_rate = radial_time + polar_time
    frequencies = np.array([radial_node + polar_node, polar_frequency, radial_frequency])
    return Geodesic(
        a=float(a),
        e=float(e),
        x=float(x),
        mean_time_rate=float(mean_time_rate),
        frequencies=frequencies / mean_time_rate,
        radial=radial,
        radial_slopes=np.diff(phases[::stride], axis=0) * 48 / np.pi,
        radial_bandwidth=int(np.flatnonzero(spectrum > 1e-7 * spectrum[0])[-1]),
        polar=polar,
    )

"""The two families of orbits, their accuracy settings, and their sequences of sample orbits."""

from dataclasses import dataclass

import numpy as np

from .geodesics import Values, compute_separatrix

# The samples overhang the domain of the tables, which is p - p_sep >= 0.002 and p <= 200.
MIN_DELTA, MAX_DELTA = 0.0015, 400.0
# Below this the rate of the radial action, which is fitted over e^2, loses digits.
MIN_ECCENTRICITY = 0.002
# Orbits from this index on are held out: they never enter a fit.
FIRST_TEST_INDEX = 1_000_000


@dataclass(frozen=True)
class Family:
    """A part of the domain, and the accuracy of its samples."""

    name: str
    max_spin: float
    max_eccentricity: float
    mode_tolerance: float  # a mode below this fraction of the flux ends a scan
    tail_tolerance: float  # a shell that moves the extrapolated flux by less ends the sum
    max_shell: int  # bounds the cost at high spin, prograde, next to the separatrix
    max_amplitude_l: int
    amplitude_step: float  # amplitudes are rounded to this fraction of their Euclidean norm


EQUATORIAL = Family("equatorial", 0.998, 0.8, 1e-9, 1e-6, 64, 12, 2e-4)
INCLINED = Family("inclined", 0.99, 0.7, 3e-8, 3e-5, 20, 8, 5e-4)
FAMILIES = (EQUATORIAL, INCLINED)


def compute_distance_coordinate(delta: Values) -> np.ndarray:
    """Return sqrt(ln(1 + 3 / delta)), which is proportional to the velocity at large p."""
    return np.sqrt(np.log1p(3 / delta))


def _compute_kronecker_point(index: int, dimension: int) -> np.ndarray:
    """Return a point of the unit cube, from a sequence of which every prefix is evenly spread."""
    root = 2.0  # converges to the positive root of t^(dimension + 1) = t + 1
    for _ in range(60):
        root = (1 + root) ** (1 / (dimension + 1))
    return (0.5 + (index + 1) / root ** np.arange(1, dimension + 1)) % 1


def _map_to_chebyshev(t: float, lower: Values, upper: Values) -> Values:
    """Map a uniform t to the arcsine density, on which polynomial least squares is stable."""
    return lower + (upper - lower) * np.sin(np.pi * t / 2) ** 2


def compute_sample_elements(family: Family, index: int) -> np.ndarray:
    """Return (a, p, e, x) of a sample orbit.

    Held-out orbits are uniform in a, e, x and ln(p - p_sep), from 0.002 to 188.
    """
    t = _compute_kronecker_point(index, 3 if family == EQUATORIAL else 4)
    if index >= FIRST_TEST_INDEX:
        delta, e = 0.002 * (188 / 0.002) ** t[0], family.max_eccentricity * t[1]
        spin = family.max_spin * (2 * t[2] - 1 if family == EQUATORIAL else t[2])
        x = np.copysign(1.0, spin) if family == EQUATORIAL else 2 * t[3] - 1
    else:
        limits = compute_distance_coordinate(np.array([MAX_DELTA, MIN_DELTA]))
        delta = 3 / np.expm1(_map_to_chebyshev(t[0], *limits) ** 2)
        # Denser at small e than the arcsine law in e^2, for the structure at e ~ delta.
        e = family.max_eccentricity * np.sin(np.pi * t[1] / 2) ** 1.5
        min_spin = -family.max_spin if family == EQUATORIAL else 0.0
        spin = 1 - _map_to_chebyshev(t[2], np.cbrt(1 - family.max_spin), np.cbrt(1 - min_spin)) ** 3
        # The exponent favours prograde orbits, which vary faster with x.
        x = np.copysign(1.0, spin) if family == EQUATORIAL else np.cos(np.pi * t[3] ** 1.1)
    if family == INCLINED:
        x = np.clip(x, -0.9999, 0.9999)  # the rate of x is fitted over 1 - x^2
    a, e = abs(spin), max(e, MIN_ECCENTRICITY)
    return np.array([a, compute_separatrix(a, e, x) + delta, e, x])

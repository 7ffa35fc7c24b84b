"""One bound Kerr geodesic with G = c = M = 1, regular at a = 0, e = 0 and x = 0, 1, -1.

The turning points are p / (1 +- e), and r = p / (1 + e cos(chi)). The highest latitude has sine
sqrt(1 - x^2). The node angle alpha advances at Omega_phi - sign(x) Omega_theta, which is smooth
through x = 0. A negative `a` is a spin along -z.
Equations: Schmidt, gr-qc/0202090; Fujita and Hikida, arXiv:0906.1420.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..._jax.numerics import materialize
from ..geodesic import find_root_from_above

# At e = 0.8, averages are good to 1e-6 at p - p_sep = 0.002, and to 1e-12 from 0.05 on.
_ANOMALY_COUNT = 48
# The polar functions' Fourier coefficients fall by a factor of 50 or more per even harmonic.
_POLAR_SINE_SQUARES = np.sin(np.pi * (np.arange(4) + 0.5) / 8) ** 2


class Elements(NamedTuple):
    """The spin, the semi-latus rectum, the eccentricity and the cosine of the inclination."""

    a: Array
    p: Array
    e: Array
    x: Array

    @property
    def sine_square(self) -> Array:
        """1 - x^2, which is exactly 0 on the equator."""
        return (1 - self.x) * (1 + self.x)


class Constants(NamedTuple):
    """The energy, L = Lz / x, 1 - energy^2, and the inner roots of the radial potential."""

    energy: Array
    momentum: Array
    binding: Array
    r3: Array
    r4: Array


class AnomalyGrid(NamedTuple):
    """Midpoint nodes of an angle theta in [0, pi], where tan(chi / 2) = stretch tan(theta / 2)."""

    haversine: Float[Array, " anomaly"]  # sin^2(chi / 2)
    slope: Float[Array, " anomaly"]  # d(chi) / d(theta)
    r: Float[Array, " anomaly"]
    mino_slope: Float[Array, " anomaly"]  # d(Mino time) / d(theta)


def _solve_turning_points(elements: Elements) -> tuple[Array, Array]:
    """Return E^2 and L^2 from R(r1) = R(r2) = 0, by a divided difference regular at e = 0."""
    a, p, e, x = elements
    r1, r2 = p / (1 - e), p / (1 + e)
    a2, az2 = a * a, a * a * elements.sine_square

    def compute_terms(r_0: Any, r_1: Any, r_2: Array, r_3: Array, r_4: Array) -> tuple[Any, ...]:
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
    ratio = f / (g + jnp.sqrt(g * g + f * h))
    energy_square = d2 / (f2 - 2 * g2 * ratio - h2 * ratio**2)
    return energy_square, ratio**2 * energy_square


def compute_constants(elements: Elements) -> Constants:
    """Return the constants of a stable orbit."""
    a, p, e, _ = elements
    energy_square, momentum_square = _solve_turning_points(elements)
    binding, semi_major_axis = 1 - energy_square, p / (1 - e * e)
    carter = elements.sine_square * (a * a * binding + momentum_square)
    half_sum = 1 / binding - semi_major_axis
    product = a * a * carter / (binding * p * semi_major_axis)
    r3 = half_sum + jnp.sqrt(half_sum**2 - product)
    return Constants(jnp.sqrt(energy_square), jnp.sqrt(momentum_square), binding, r3, product / r3)


def compute_separatrix(a: Array, e: Array, x: Array) -> Array:
    """Return the p at which the root r3 reaches the periapsis. The function is elementwise."""

    def compute_stability(p: Array) -> Array:
        elements = Elements(a, p, e, x)
        energy_square, momentum_square = _solve_turning_points(elements)
        binding, r1, r2 = 1 - energy_square, p / (1 - e), p / (1 + e)
        carter = elements.sine_square * (a * a * binding + momentum_square)
        # (r2 - r3)(r2 - r4), times factors that make it convex, so that Newton's steps from above
        # never cross the root.
        stability = r1 * r2 * (binding * (r1 + 2 * r2) - 2) + a * a * carter / r2
        return stability * (r2 - 1) / momentum_square

    upper_bound = jax.lax.stop_gradient(6 + 2 * e + jnp.abs(a) - 4 * a * x)
    return jax.lax.custom_root(
        compute_stability,
        upper_bound,
        find_root_from_above,
        lambda linear, y: y / linear(jnp.ones_like(y)),
    )


def compute_singularity_distances(elements: Elements, constants: Constants) -> tuple[Array, Array]:
    """Return the imaginary tan(chi / 2) at which r = r3, and at which r is infinite."""
    _, p, e, _ = elements
    inner = (p - constants.r3 * (1 + e)) / (p - constants.r3 * (1 - e))
    return jax.lax.stop_gradient((jnp.sqrt(inner), jnp.sqrt((1 + e) / (1 - e))))


def make_anomaly_grid(
    elements: Elements, constants: Constants, stretch: Array, count: int
) -> AnomalyGrid:
    """Return `count` nodes from periapsis to apoapsis."""
    _, p, e, _ = elements
    sine_square = np.sin(np.pi * (np.arange(count) + 0.5) / (2 * count)) ** 2
    slope = stretch / (1 - sine_square + stretch**2 * sine_square)
    haversine = stretch * sine_square * slope
    u = (1 + e - 2 * e * haversine) / p
    potential = constants.binding / (1 - e * e) * (1 - constants.r3 * u) * (1 - constants.r4 * u)
    return materialize(AnomalyGrid(haversine, slope, 1 / u, slope * jax.lax.rsqrt(potential) / p))


def make_average_grid(elements: Elements, constants: Constants) -> AnomalyGrid:
    """Return the grid for averages, which is equally far from both singularities."""
    inner, outer = compute_singularity_distances(elements, constants)
    return make_anomaly_grid(elements, constants, jnp.sqrt(inner * outer), _ANOMALY_COUNT)


def compute_radial_rates(elements: Elements, constants: Constants, r: Array) -> tuple[Array, Array]:
    """Return the radial parts of dt and d(alpha) per Mino time."""
    a, _, _, x = elements
    potential = constants.energy * (r * r + a * a) - a * x * constants.momentum
    potential /= r * r - 2 * r + a * a
    return (r * r + a * a) * potential, a * potential


def _compute_polar_rate(elements: Elements, constants: Constants) -> tuple[Array, Array]:
    """Return sin^2(theta), and the Mino rate of the polar anomaly, at the polar nodes."""
    sine_square = 1 - elements.sine_square * (1 - _POLAR_SINE_SQUARES)
    spin_term = elements.a**2 * constants.binding
    return sine_square, jnp.sqrt(constants.momentum**2 + spin_term * sine_square)


def compute_frequencies(
    elements: Elements, constants: Constants, grid: AnomalyGrid
) -> tuple[Array, Array, Array]:
    """Return Omega_alpha, Omega_theta and Omega_r."""
    (a, _, _, x), (energy, momentum, binding, _, _) = elements, constants
    sine_square, rate = _compute_polar_rate(elements, constants)
    polar_time = a * x * momentum - a * a * energy * sine_square
    polar_node = -a * energy - x * a * a * binding / (rate + momentum)
    polar_means = (jnp.stack([jnp.ones(len(rate)), polar_time, polar_node]) / rate).mean(1)
    radial_rates = jnp.stack(
        [jnp.ones(len(grid.r)), *compute_radial_rates(elements, constants, grid.r)]
    )
    radial_means = (radial_rates * grid.mino_slope).mean(1)
    _, time, node = polar_means / polar_means[0] + radial_means / radial_means[0]
    return node / time, 1 / (polar_means[0] * time), 1 / (radial_means[0] * time)


def compute_actions(elements: Elements, constants: Constants, grid: AnomalyGrid) -> Array:
    """Return J = J_theta + |Lz|, J_r / e^2, and (J - Lz / x) / (1 - x^2).

    Each is smooth, since the zeros at e = 0 and x = 1, -1 are divided out analytically.
    """
    a, p, _, _ = elements
    rate = _compute_polar_rate(elements, constants)[1]
    excess = a * a * constants.binding * (_POLAR_SINE_SQUARES / (rate + constants.momentum)).mean()
    # J_r is the integral of sqrt(R) / Delta dr / pi, with dr = r^2 e sin(chi) d(chi) / p.
    r, haversine = grid.r, grid.haversine
    speed = 4 * haversine * (1 - haversine) * (r * r * grid.slope / p) ** 2 / grid.mino_slope
    radial = (speed / (r * r - 2 * r + a * a)).mean()
    return jnp.stack([constants.momentum + elements.sine_square * excess, radial, excess])

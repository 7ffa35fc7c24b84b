"""Bound geodesics of the Kerr metric, with M = 1: their separatrix and azimuthal frequency.

An orbit has turning points r = p / (1 -+ e), and an inclination cos(lam) = L / J, J^2 = L^2 + Q.
Every function is elementwise, for 0 <= a < 1 and 0 <= e < 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

_MOST_NEWTON_STEPS = 40
_LANDEN_STEPS = 7  # full precision down to a complementary modulus of 1e-6


class _Constants(NamedTuple):
    """In u = 1/r, Mino time has u'^2 = J^2 (u - u_apo)(u_peri - u)(w0 - w1 u + w2 u^2)."""

    energy_ratio: Array  # E / J
    inverse_j2: Array  # 1 / J^2, which stays finite at the light ring
    w0: Array
    w1: Array
    w2: Array


def _compute_constants(p: Array, e: Array, a: Array, cos: Array) -> _Constants:
    """Solve u'^2 = f E^2 - 2 g E J - h J^2 - d = 0 at both turning points.

    Each polynomial in u is reduced to a line through its two values, so e = 0 is no special case.
    """
    total, product = 2 / p, (1 - e**2) / p**2
    a2, w2 = a**2, a**2 * (1 - cos**2)

    def compute_coefficients(u0: float, u1: float, u2: Array) -> tuple[Array, ...]:
        u3 = total * u2 - product * u1
        u4 = total * u3 - product * u2
        return (
            u0 + a2 * (u2 + 2 * u3),
            2 * a * cos * u3,
            u2 - 2 * u3 + w2 * u4,
            u0 - 2 * u1 + a2 * u2,
        )

    f0, g0, h0, d0 = compute_coefficients(1, 0, -product)  # intercepts
    f1, g1, h1, d1 = compute_coefficients(0, 1, total)  # slopes
    f, g, h = f1 * d0 - f0 * d1, g1 * d0 - g0 * d1, h1 * d0 - h0 * d1
    ratio = (g + jnp.sqrt(g**2 + f * h)) / f
    inverse_j2 = (f1 * ratio**2 - 2 * g1 * ratio - h1) / d1
    w1 = 2 * (a2 * ratio**2 - 2 * a * cos * ratio + 1) - w2 * total
    w0 = 1 + a2 * (inverse_j2 - ratio**2) - total * w1 - product * w2
    return _Constants(ratio, inverse_j2, w0, w1, w2)


def compute_separatrix(e: Array, a: Array, cos: Array) -> Array:
    """The p below which the orbit plunges: a third root of u'^2 has reached the pericentre."""

    def compute_stability(p: Array) -> Array:
        constants, r = _compute_constants(p, e, a, cos), p / (1 + e)
        # The last factor makes this convex, so Newton's steps from above never cross the root.
        return (constants.w0 * r - constants.w1 + constants.w2 / r) * (r - 1)

    above = 6 + 2 * e + a * (1 - 4 * cos)
    return jax.lax.custom_root(
        compute_stability,
        above,
        find_root_from_above,
        lambda linear, y: y / linear(jnp.ones_like(y)),
    )


def find_root_from_above(function: Callable[[Array], Array], start: Array) -> Array:
    """Newton's method from above a root. It is done once a step fails to go down."""

    def take_newton_step(carry: tuple) -> tuple:
        x, _, count = carry
        value, slope = jax.jvp(function, (x,), (jnp.ones_like(x),))
        return x - value / slope, jnp.any(value / slope > 1e-9), count + 1

    def is_unconverged(carry: tuple) -> Array:
        return carry[1] & (carry[2] < _MOST_NEWTON_STEPS)

    return jax.lax.while_loop(is_unconverged, take_newton_step, (start, jnp.array(True), 0))[0]


def _compute_elliptic_means(*rows: tuple[Array | float, ...]) -> tuple[Array, Array]:
    """For each row (1 - m, n, x, y), the mean of (x cn^2 + y sn^2) / (cn^2 + n sn^2), and AGM.

    The mean is Bulirsch's complete integral cel over K(m) = pi / (2 AGM), by Landen's steps.
    """
    modulus2, n, x, y = (jnp.stack(jnp.broadcast_arrays(*row)) for row in zip(*rows, strict=True))

    def apply_landen_transformation(carry: tuple, _: None) -> tuple[tuple, None]:
        large, small, root, x, y = carry
        product = large * small
        shift = product / root
        means = (large + small) / 2, jnp.sqrt(product)
        return (*means, (root + shift) / 2, (x + y / root) / 2, (y + x * shift) / 2), None

    root = jnp.sqrt(n)
    first = (jnp.ones_like(n), jnp.sqrt(modulus2), root, x, y / root)
    (agm, _, root, x, y), _ = jax.lax.scan(apply_landen_transformation, first, length=_LANDEN_STEPS)
    return (y + x * agm) / (agm + root), agm


def compute_azimuthal_frequency(p: Array, e: Array, a: Array, cos: Array) -> Array:
    """Omega_phi: the mean of dphi over the mean of dt, in Mino time (Fujita and Hikida 2009).

    It is negative for retrograde orbits, so it jumps at cos(lam) = 0.
    """
    ratio, inverse_j2, w0, w1, w2 = _compute_constants(p, e, a, cos)
    r1, r2 = p / (1 - e), p / (1 + e)
    r3 = (w1 + jnp.sqrt(w1**2 - 4 * w0 * w2)) / (2 * w0)
    r4 = w2 / (w0 * r3)
    gap = (r2 - r3) / (r1 - r3)  # r = (r2 cn^2 + r1 gap sn^2) / (cn^2 + gap sn^2)
    radial = gap * (r1 - r4) / (r2 - r4)
    split = jnp.sqrt(1 - a**2)
    outer, inner = 1 + split, 1 - split  # the horizons

    # z'^2 / J^2 = (sin^2(lam) / d - z^2)(d - b z^2), for z = cos(theta).
    b, sin2 = a**2 * (inverse_j2 - ratio**2), 1 - cos**2
    d = (1 + b + jnp.sqrt((1 + b) ** 2 - 4 * b * sin2)) / 2
    polar = 1 - b * sin2 / d**2

    means, agm = _compute_elliptic_means(
        (radial, gap, r2, r1 * gap),
        (radial, 1.0, 1.0, radial),
        *(
            (radial, gap * (r1 - h) / (r2 - h), 1 / (r2 - h), gap / (r2 - h))
            for h in (outer, inner)
        ),
        (polar, 1.0, 0.0, sin2 / d),
        (polar, 1 - b / d, 0.0, -b / d),
    )
    r, dn2, outer_pole, inner_pole, z2, polar_remainder = means
    r_squared = ((r1 + r2 + r3 + r4) * r - r1 * r2 - r3 * r4 + (r1 - r3) * (r2 - r4) * dn2) / 2
    over_delta = (outer_pole - inner_pole) / (2 * split)
    r_over_delta = over_delta + (outer_pole + inner_pole) / 2

    # Both rates are over J. The polar frequency is the singular part of <L / (1 - z^2)>.
    polar_rate = cos * polar_remainder + jnp.where(cos < 0, -1, 1) * jnp.sqrt(d) * agm[-1]
    phi_rate = polar_rate + a * (2 * ratio * r_over_delta - a * cos * over_delta)
    t_rate = ratio * (r_squared + 2 * r + 4 + a**2 * (z2 - 4 * over_delta))
    return phi_rate / (t_rate + (8 * ratio - 2 * a * cos) * r_over_delta)

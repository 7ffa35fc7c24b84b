"""The Teukolsky fluxes, to infinity plus the horizon, and the rates of p, e and x that they drive.

The tables hold the fluxes of J = J_theta + |Lz|, of J_r and of Lz - x J, over the mass ratio
squared. Here the second is divided by e^2 and the third by 1 - x^2, so that none vanishes.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..._jax.numerics import any_in_batch, materialize
from .geodesics import (
    AnomalyGrid,
    Constants,
    Elements,
    compute_actions,
    compute_constants,
    compute_frequencies,
    make_average_grid,
)
from .tables import Basis, Table, compute_spin_coordinates

FLUX_OFFSETS = np.array([1.0, 1.0, 0.0])


class FluxSeries(eqx.Module):
    """One family's two series for each flux."""

    basis: Basis
    coefficients: Float[Array, "3 2 term"]

    @classmethod
    def from_table(cls, table: Table) -> "FluxSeries":
        basis = Basis.from_degrees(table.flux_limits, table.flux_degrees)
        return cls(basis, jnp.asarray(table.flux_coefficients))

    def evaluate(self, coordinates: Float[Array, " 4"]) -> Float[Array, "3 2"]:
        return self.coefficients @ self.basis.evaluate(coordinates)


def compute_flux_coordinates(elements: Elements) -> Float[Array, " 4 *orbit"]:
    """Return the coordinates of the flux series."""
    velocity = jax.lax.rsqrt(elements.p)
    return jnp.stack([velocity, elements.e**2, *compute_spin_coordinates(elements)])


def evaluate_series(
    equatorial: FluxSeries,
    inclined: FluxSeries | None,
    is_equatorial: Bool[Array, ""],
    elements: Elements,
) -> Float[Array, "3 2"]:
    """Return the values of the orbit's own family.

    On the equator the inclined family supplies only the derivatives with respect to x.
    """
    coordinates = compute_flux_coordinates(elements)
    if inclined is None:
        return equatorial.evaluate(coordinates)

    def compute_correction() -> Array:
        difference = equatorial.evaluate(coordinates) - inclined.evaluate(coordinates.at[3].set(1))
        return jnp.where(is_equatorial, difference * FLUX_OFFSETS[:, None], 0)

    has_equatorial = any_in_batch(is_equatorial)
    correction = jax.lax.cond(has_equatorial, compute_correction, lambda: jnp.zeros((3, 2)))
    return inclined.evaluate(coordinates) + correction


def compute_flux_factors(
    elements: Elements, constants: Constants, grid: AnomalyGrid
) -> tuple[Float[Array, " 3"], Float[Array, "3 2"]]:
    """Return `scales` and `factors`: a flux is scale (offset + sum of factor x series).

    An average over the radial motion is analytic in (a, p, e, x) but for terms in E(k) / K(k),
    which are logarithmic at the separatrix. Moments of Jacobi's sn^2 supply those terms exactly, so
    that the series converge geometrically up to the separatrix.
    """
    a, p, e, _ = elements
    _, polar_frequency, radial_frequency = compute_frequencies(elements, constants, grid)
    cosine = 1 - 2 * (1 - constants.r3 * (1 - e) / p) * grid.haversine / (1 - constants.r3 / grid.r)
    moments = (jnp.stack([cosine**k for k in range(4)]) * grid.mino_slope).sum(1)
    _, mean, second, third = moments / moments[0]
    variance = second - mean**2
    skew = (third - mean * second) / variance
    amplitude = e * (constants.r3 - constants.r4) / p

    # The fluxes of Peters and Mathews, Phys. Rev. 131, 435, are the scales' limits at large p.
    scale, root = 6.4 * polar_frequency / p**2, jnp.sqrt(1 - e * e)
    radial = (73 / 24 + 37 / 96 * e * e + 1 + root**2 / (1 + root)) / root**3 - 7 / 8
    radial *= 2 * variance * polar_frequency / radial_frequency
    # L^2 has the flux's pole at the light ring. Dividing it out makes the errors 5 times smaller.
    angular = (1 + 7 / 8 * e * e) * constants.momentum**2 / p
    spin_term = a / (p * jnp.sqrt(p))
    factors = [
        [1 / p, amplitude * mean],
        [1 / p, amplitude * skew],
        [spin_term, spin_term * amplitude * mean],
    ]
    return scale * jnp.stack([angular, radial, angular]), jnp.array(factors)


def compute_fluxes(elements: Elements, series: Float[Array, "3 2"]) -> Float[Array, " 3"]:
    """Return the three fluxes, from the values of their series."""
    constants = compute_constants(elements)
    scales, factors = compute_flux_factors(
        elements, constants, make_average_grid(elements, constants)
    )
    return scales * (FLUX_OFFSETS + (factors * series).sum(1))


def compute_element_rates(elements: Elements, fluxes: Float[Array, " 3"]) -> Float[Array, " 3"]:
    """Return the rates of p, ln(e) and artanh(x), per M / (symmetric mass ratio)."""
    a, p, e, x = elements

    def compute_shifted_actions(shifts: Array) -> tuple[Array, Array]:
        varied = Elements(a, p + shifts[0], e + e * shifts[1], x + elements.sine_square * shifts[2])
        constants = compute_constants(varied)
        actions = compute_actions(varied, constants, make_average_grid(varied, constants))
        return actions, actions

    slopes, actions = materialize(jax.jacfwd(compute_shifted_actions, has_aux=True)(jnp.zeros(3)))
    total, radial, excess = actions
    # The rates of J, of J_r = e^2 radial, and of Lz = x J - x (1 - x^2) excess less x that of J.
    first = slopes[0]
    second = slopes[1].at[1].add(2 * radial)
    third = (-x * slopes[2]).at[2].add(total - (1 - 3 * x * x) * excess)
    cofactors = jnp.cross(jnp.stack([second, third, first]), jnp.stack([third, first, second]))
    return -(fluxes[:, None] * cofactors).sum(0) / (first * cofactors[0]).sum()

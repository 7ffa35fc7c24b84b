"""One mode of the posterior: its coordinates, and the transformation that whitens them."""

import dataclasses
import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..inference.coordinates import PHASES, SKY, Directions, LocalChart
from ..inference.plunge_time import NO_CONSTRAINT, PlungeTimeConstraint
from ..inference.symmetries import Symmetries, wrap_angle

SHEAR_TERM_COUNT = 5  # powers of each sky coordinate; a quartic follows a plateau 1 rad across
# A ridge may be oblique in the phases, so the nearest image need not have the nearest phases.
_NEIGHBOUR_OFFSETS = np.array(list(itertools.product((0.0, -1.0, 1.0), repeat=3)))


class Mode(eqx.Module):
    """x = centre + basis @ z + shear, for z distributed nearly as a unit normal.

    The first columns of `basis` preserve the prior's fixed parameters, and the others change them.
    The shear is a polynomial in the sky's coordinates. It moves only the others, so it preserves
    volume.
    """

    chart: LocalChart
    centre: Any
    basis: Any
    inverse_basis: Any
    soft_bound_widths: Any  # for each quantity of the `PriorDensity`
    shear_coefficients: Any  # (coordinate, power, power)
    plunge_constraint: PlungeTimeConstraint

    @classmethod
    def from_basis(
        cls,
        chart: LocalChart,
        centre: Any,
        basis: np.ndarray,
        inverse_basis: np.ndarray,
        soft_bound_widths: np.ndarray,
        plunge_constraint: PlungeTimeConstraint = NO_CONSTRAINT,
    ) -> "Mode":
        """A mode without shear."""
        shear = np.zeros((len(centre), SHEAR_TERM_COUNT, SHEAR_TERM_COUNT))
        return cls(chart, centre, basis, inverse_basis, soft_bound_widths, shear, plunge_constraint)

    def to_dict(self) -> dict[str, Any]:
        """Return nested dicts of arrays, for a checkpoint."""
        return dataclasses.asdict(self) | {"plunge_constraint": self.plunge_constraint._asdict()}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Mode":
        chart = LocalChart.from_dict(fields["chart"])
        constraint = PlungeTimeConstraint(**fields["plunge_constraint"])
        return cls(**fields | {"chart": chart, "plunge_constraint": constraint})

    def compute_shear(self, x: Float[Array, " coordinate"]) -> Float[Array, " coordinate"]:
        first, second = jnp.stack([x[SKY] ** power for power in range(SHEAR_TERM_COUNT)], 1)
        return self.shear_coefficients @ second @ first

    def compute_coordinates(self, z: Float[Array, " dimension"]) -> Float[Array, " coordinate"]:
        x = self.centre + self.basis[:, : len(z)] @ z
        return x + self.compute_shear(x)

    def transform_basis(self, mean: np.ndarray, factor: np.ndarray) -> "Mode":
        """Return the mode with whitened coordinates z', where z = mean + factor @ z'."""
        change = np.eye(len(self.centre))
        change[: len(mean), : len(mean)] = factor
        return dataclasses.replace(
            self,
            centre=self.centre + self.basis[:, : len(mean)] @ mean,
            basis=self.basis @ change,
            inverse_basis=np.linalg.inv(change) @ self.inverse_basis,
        )

    def wrap_position(
        self, z: Float[Array, " dimension"], symmetries: Symmetries
    ) -> Float[Array, " dimension"]:
        """Return the image of z, under whole periods of the phases, that is nearest to 0."""
        periods = np.array(symmetries.phase_periods)
        counts = jnp.round(self.basis[PHASES, : len(z)] @ z / periods) + _NEIGHBOUR_OFFSETS
        shifts = counts * (periods * symmetries.wraps_phase)
        images = z - shifts @ self.inverse_basis[: len(z), PHASES].T
        return images[jnp.sum(images**2, axis=1).argmin()]

    def compute_squared_distances(
        self, x: Float[Array, " coordinate"], directions: Directions, symmetries: Symmetries
    ) -> Float[Array, " image"]:
        """From the centre, in standard deviations, to a point and to its half-turn image if any.

        x and `directions` may be those of any mode's chart.
        """
        periods = np.array(symmetries.phase_periods)
        neighbours = (_NEIGHBOUR_OFFSETS * periods) @ self.inverse_basis[:, PHASES].T

        def compute_squared_distance(directions: Directions) -> Array:
            point = self.chart.extrinsic.convert_point(x, directions)
            offset = point - self.compute_shear(point) - self.centre
            offset = offset.at[PHASES].set(wrap_angle(offset[PHASES], periods))
            return jnp.sum((self.inverse_basis @ offset - neighbours) ** 2, axis=1).min()

        images = [directions, directions.rotate_half_turn()][: 1 + symmetries.has_half_turn]
        return jax.vmap(compute_squared_distance)(jax.tree.map(lambda *v: jnp.stack(v), *images))

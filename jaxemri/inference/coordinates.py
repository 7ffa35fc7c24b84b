"""Local coordinates around one source, in which its posterior is nearly Gaussian.

A point x has the orbit's coordinates, one for each intrinsic parameter, and then eight extrinsic
ones: an equal-area map of the sky, one of the spin's direction, the phases Phi, gamma and alpha,
and ln(distance). Each map is centred on the source, so no pole is near, and an isotropic prior is
flat in them. The spin and alpha are parallel-transported with the line of sight, so a move on the
sky changes only the detector's response.
"""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.compiling import jit
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.polarisation import WaveFrame, compute_spin_axes
from ..waveform.source import AbstractSource
from .orbit_coordinates import OrbitChart

# They count from the end, so they index both a whole point and its extrinsic part.
ORBIT, EXTRINSIC, ANGLES = slice(None, -8), slice(-8, None), slice(-8, -1)
SKY, SPIN, PHASES, LOG_DISTANCE = slice(-8, -6), slice(-6, -4), slice(-4, -1), -1
_ALPHA = -2


class Directions(eqx.Module):
    """Ecliptic unit vectors."""

    sky: Float[Array, " 3"]  # to the source
    spin: Float[Array, " 3"]
    tilt: Float[Array, " 3"]  # in which the orbit's axis tilts from the spin

    def rotate_half_turn(self) -> "Directions":
        """Rotate by pi about the line of sight, which leaves the signal unchanged."""
        spin, tilt = (2 * (v @ self.sky) * self.sky - v for v in (self.spin, self.tilt))
        return Directions(self.sky, spin, tilt)


class ExtrinsicChart(eqx.Module):
    """The eight extrinsic coordinates."""

    sky_axes: Float[Array, "3 3"]  # rows: two axes across the line of sight, and that line
    body_axes: Float[Array, "3 3"]  # rows, on `sky_axes`: the tilt, its derivative, and the spin

    @classmethod
    def from_source(
        cls, source: AbstractSource, model: AbstractModel
    ) -> tuple["ExtrinsicChart", Float[Array, " 8"]]:
        """Return the chart centred on `source`, and the source's coordinates in it."""
        frame = WaveFrame.from_source(source)
        e1, e2, spin = compute_spin_axes(*source.get_direction(Role.ORIENTATION))
        phi, gamma, alpha = 2 * np.pi * model.get_initial_phases(source)
        cos, sin = jnp.cos(alpha), jnp.sin(alpha)
        sky_axes = jnp.stack([frame.u, frame.v, -frame.k])
        body_axes = jnp.stack([cos * e1 + sin * e2, cos * e2 - sin * e1, spin]) @ sky_axes.T
        centre = jnp.array([0, 0, 0, 0, phi, gamma, 0, jnp.log(source.get_distance())])
        return cls(sky_axes, body_axes), centre

    def compute_directions(self, x: Float[Array, " coordinate"]) -> Directions:
        sky_axes = _rotate_axes(x[SKY]) @ self.sky_axes
        first, second, spin = _rotate_axes(x[SPIN]) @ self.body_axes @ sky_axes
        tilt = jnp.cos(x[_ALPHA]) * first + jnp.sin(x[_ALPHA]) * second
        return Directions(sky_axes[2], spin, tilt)

    def apply[S: AbstractSource](
        self, source: S, model: AbstractModel, x: Float[Array, " coordinate"]
    ) -> S:
        """Return `source` with the extrinsic parameters at x. Call it under `jit`."""
        directions = self.compute_directions(x)
        spin_angles = _compute_angles(directions.spin)
        along, across, _ = compute_spin_axes(*spin_angles) @ directions.tilt
        source = source.replace(
            **source.convert_direction(Role.SKY, *_compute_angles(directions.sky)),
            **source.convert_direction(Role.ORIENTATION, *spin_angles),
        ).replace_distance(jnp.exp(x[LOG_DISTANCE]))
        phases = x.at[_ALPHA].set(jnp.arctan2(across, along))[PHASES]
        return model.replace_initial_phases(source, phases / (2 * np.pi))

    def convert_point(
        self, x: Float[Array, " coordinate"], directions: Directions
    ) -> Float[Array, " coordinate"]:
        """Return this chart's coordinates of a point that has x and `directions` in another."""
        sky = _project_direction(self.sky_axes @ directions.sky)
        body_axes = self.body_axes @ _rotate_axes(sky) @ self.sky_axes
        spin = _project_direction(body_axes @ directions.spin)
        along, across, _ = _rotate_axes(spin) @ (body_axes @ directions.tilt)
        alpha = jnp.arctan2(across, along)[None]
        return jnp.concatenate([x[ORBIT], sky, spin, x[PHASES][:2], alpha, x[LOG_DISTANCE:]])


class LocalChart(eqx.Module):
    """All coordinates. They hold at the middle of the signal."""

    orbit: OrbitChart
    extrinsic: ExtrinsicChart

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "LocalChart":
        """Invert `dataclasses.asdict`."""
        return cls(OrbitChart(**fields["orbit"]), ExtrinsicChart(**fields["extrinsic"]))

    def make_source(self, model: AbstractModel, x: Float[Array, " coordinate"]) -> AbstractSource:
        """Return the source at x, which may be outside its limits. Call it under `jit`."""
        source_class, direction = model.source_class, self.extrinsic.compute_directions(x).sky
        values = dict.fromkeys(source_class.get_names(), jnp.ones(()))
        values |= self.orbit.compute_parameters(model, x[ORBIT], direction)
        return self.extrinsic.apply(source_class.from_unchecked(values), model, x)


@jit
def create_local_chart(
    source: AbstractSource, model: AbstractModel, orbit_chart: OrbitChart
) -> tuple[LocalChart, Float[Array, " coordinate"]]:
    """Return the chart centred on `source`, and the source's coordinates in it.

    `source.t_ref` must be the emission time that `orbit_chart` gives for its sky position.
    """
    extrinsic, centre = ExtrinsicChart.from_source(source, model)
    orbit = orbit_chart.compute_coordinates(source, model)
    return LocalChart(orbit_chart, extrinsic), jnp.concatenate([orbit, centre])


def _compute_angles(direction: Array) -> tuple[Array, Array]:
    """Return the latitude and longitude of a vector."""
    x, y, z = direction
    return jnp.arctan2(z, jnp.hypot(x, y)), jnp.arctan2(y, x)


def _rotate_axes(point: Float[Array, " 2"]) -> Float[Array, "3 3"]:
    """Return rows x, y and z after the shortest rotation of z to a point of Lambert's map."""
    a, b = point
    cos_half = jnp.sqrt(1 - (a**2 + b**2) / 4)
    return jnp.array(
        [
            [1 - a**2 / 2, -a * b / 2, -a * cos_half],
            [-a * b / 2, 1 - b**2 / 2, -b * cos_half],
            [a * cos_half, b * cos_half, 1 - (a**2 + b**2) / 2],
        ]
    )


def _project_direction(direction: Float[Array, " 3"]) -> Float[Array, " 2"]:
    """Project a unit vector on Lambert's map. The antipode, the whole rim, goes just inside it."""
    across = direction[:2] + np.array([1e-9, 0]) * (direction[2] < 0)
    length = jnp.sqrt(jnp.sum(across**2) + (1 + direction[2]) ** 2)
    return 2 * across / length * (1 - 1e-12)

"""The orbits near one, with phases that are linear in the parameters, and boxes among them.

The likelihood's ridge curves by hundreds of radians across the orbits that a stage must try, but
almost all of that lies along directions in which some parameter can compensate. So the swarms and
the final fit move in the tangent space, where the ridge is straight and no orbit need be solved,
and a real orbit is then fitted to the phases that they found.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._jax.numerics import materialize, sum_axis_unrolled
from ..ranges import Range
from ..waveform.inspiral import Inspiral
from ..waveform.parameters import Role
from ..waveform.polarisation import WaveFrame
from ..waveform.source import AbstractSource
from .symmetries import compute_sky_direction

_POLE_MARGIN = 1e-9  # of a range; an isotropic angle has an infinite derivative at its limits


def compute_bound_violation(fractions: Array, softness: ArrayLike) -> Array:
    """Return the distance of each of `fractions` outside [0, 1], in units of `softness`."""
    return jnp.maximum(jnp.maximum(-fractions, fractions - 1), 0) / softness


class BoxShape(NamedTuple):
    axes: np.ndarray  # (axis, axis): each column is a half-width, in the prior's unit cube
    doppler_compensation: np.ndarray  # (axis, 3): the step that cancels a change of the wave vector


class Box(NamedTuple):
    """Maps a cube [-1, 1] onto steps in the prior's unit cube, and its last two axes to the sky."""

    centre: np.ndarray
    shape: BoxShape
    sky_centre: np.ndarray  # ecliptic latitude and longitude
    sky_half_width: np.ndarray

    @classmethod
    def from_sky_patch(cls, shape: BoxShape, sky: np.ndarray, corners: np.ndarray) -> Box:
        """Return the box between `corners` (2, 2), for an orbit that was fitted at `sky`."""
        middle = corners.mean(0)
        wave_vector_change = compute_sky_direction(*sky) - compute_sky_direction(*middle)
        centre = shape.doppler_compensation @ wave_vector_change
        return cls(centre, shape, middle, np.ptp(corners, axis=0) / 2)

    @classmethod
    def divide_step(cls, step: np.ndarray, sky: np.ndarray, count: int) -> list[Box]:
        """Return `count` one-dimensional boxes that cover the line from 0 to `step`."""
        axes = np.outer(step / (2 * count), np.eye(len(step))[0])
        shape = BoxShape(axes, np.zeros((len(step), 3)))
        return [cls(step * (i + 0.5) / count, shape, sky, np.zeros(2)) for i in range(count)]

    def map_point(self, point: Array) -> tuple[Array, Array]:
        """Return the step and the sky position at `point`."""
        sky = materialize(self.sky_centre + self.sky_half_width * point[-2:])
        change = materialize(
            WaveFrame.from_direction(*sky).k - WaveFrame.from_direction(*self.sky_centre).k
        )
        shift = sum_axis_unrolled(self.shape.axes * point[:-2], 1)
        shift += sum_axis_unrolled(self.shape.doppler_compensation * change, 1)
        return materialize(self.centre + shift), jnp.asarray(sky)


class TangentSpace(eqx.Module):
    """One orbit, and its derivatives along the axes of the prior's unit cube."""

    source: AbstractSource
    inspiral: Inspiral
    series_slopes: Array  # (axis, degree, row), of the inspiral's series; mean phases do not move
    fractions: Array  # the orbit's position in each of the prior's `orbital_ranges`
    fraction_slopes: Array  # (range, axis)
    # The name, axis and range of each parameter that the amplitudes may read from the source.
    constants: tuple[tuple[str, int, Range], ...] = eqx.field(static=True)

    def move_orbit(self, step: Array, sky: Array) -> tuple[AbstractSource, Inspiral, Array]:
        """Return the source, inspiral and `fractions` after `step`, at the sky position `sky`.

        The source keeps its masses, which only scale the amplitudes, and its initial values.
        """
        change = sum_axis_unrolled(step[:, None, None] * self.series_slopes, 0)
        inspiral = eqx.tree_at(
            lambda x: x.series, self.inspiral, materialize(self.inspiral.series + change)
        )
        fractions = self.fractions + sum_axis_unrolled(self.fraction_slopes * step, 1)
        clipped = jnp.clip(fractions, _POLE_MARGIN, 1 - _POLE_MARGIN)
        values = {
            name: materialize(allowed.compute_quantile(clipped[axis]))
            for name, axis, allowed in self.constants
        }
        values |= self.source.convert_direction(Role.SKY, sky[0], sky[1])
        return self.source.replace_unchecked(**values), inspiral, fractions

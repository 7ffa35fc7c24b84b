"""A model's own coordinates for its orbit, which make the posterior easier to sample."""

import abc
from collections.abc import Mapping
from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float


class AbstractPhaseCoordinates(eqx.Module):
    """An invertible map of intrinsic parameters at `t_ref`, in which phases are nearly linear.

    The first coordinate is the frequency of a loud track [Hz], and the second its rate [Hz/s].

    Attributes:
        names: the parameters that the map replaces. Other intrinsic ones are sampled as declared.
        doppler_powers: the power of a Doppler factor in each coordinate.
    """

    names: ClassVar[tuple[str, ...]]
    doppler_powers: ClassVar[tuple[int, ...]]

    @abc.abstractmethod
    def compute_coordinates(self, parameters: Mapping[str, Array]) -> Float[Array, " coordinate"]:
        """Map the parameters `names` to the coordinates."""

    @abc.abstractmethod
    def compute_parameters(self, coordinates: Float[Array, " coordinate"]) -> dict[str, Array]:
        """Invert `compute_coordinates`. The parameters may be outside their limits, or NaN."""

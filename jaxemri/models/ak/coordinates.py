"""AK's phase coordinates: six numbers that set an orbit, in which the tracks are nearly linear.

At one time they are the frequency of the track (2, 2, 0), its rate, the precession frequency, the
orbital frequency, e and lam. The likelihood's ridge, which is long and curved in the masses and
spin, is short and straight in these.
"""

from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...constants import SOLAR_MASS
from ...waveform.phase_coordinates import AbstractPhaseCoordinates
from . import equations
from .equations import OrbitalElements


class AKPhaseCoordinates(AbstractPhaseCoordinates):
    names: ClassVar[tuple[str, ...]] = ("mu", "M", "lam", "spin", "e0", "nu0")
    doppler_powers: ClassVar[tuple[int, ...]] = (1, 2, 1, 1, 0, 0)

    def compute_coordinates(self, parameters: Mapping[str, Array]) -> Float[Array, " 6"]:
        lam, spin, e, nu = (parameters[name] for name in ("lam", "spin", "e0", "nu0"))
        mass = parameters["M"] * SOLAR_MASS
        elements = OrbitalElements.from_frequency(2 * np.pi * mass * nu, e)
        frequency, rate = _compute_track_frequency(elements, spin, lam, mass)
        precession = 2 * spin * elements.v**3 * nu
        return jnp.stack([frequency, rate * parameters["mu"] * SOLAR_MASS, precession, nu, e, lam])

    def compute_parameters(self, coordinates: Float[Array, " 6"]) -> dict[str, Array]:
        frequency, rate, precession, nu, e, lam = coordinates
        # The pericentre's advance without its spin term is a quadratic in v^2
        # (Barack and Cutler 2004, Eq. 29).
        advance = (frequency / 2 - nu + 3 * jnp.cos(lam) * precession) / nu
        v = jnp.sqrt(2 * advance / (3 + jnp.sqrt(9 + 3 * (26 - 15 * e**2) * advance)))
        elements = OrbitalElements(v, e / jnp.sqrt(1 - e**2))
        mass, spin = elements.x / (2 * np.pi * nu), precession / (2 * nu * v**3)
        mu = rate / _compute_track_frequency(elements, spin, lam, mass)[1]
        masses = {"mu": mu / SOLAR_MASS, "M": mass / SOLAR_MASS}
        return masses | {"lam": lam, "spin": spin, "e0": e, "nu0": nu}


def _compute_track_frequency(
    elements: OrbitalElements, spin: Array, lam: Array, mass: Array
) -> tuple[Array, Array]:
    """Return the frequency of the track (2, 2, 0), and its rate for mu = 1 s. `mass` is in s."""
    aligned_spin = spin * jnp.cos(lam)

    def compute_frequency(elements: OrbitalElements) -> Array:
        gamma = equations.compute_precession(elements, spin, aligned_spin)[0]
        return elements.x * (1 + gamma) / (np.pi * mass)

    rates = equations.compute_element_rates(elements, aligned_spin)
    frequency, change = jax.jvp(compute_frequency, (elements,), (rates,))
    return frequency, change / (mass**2 * equations.compute_time_rate(elements))

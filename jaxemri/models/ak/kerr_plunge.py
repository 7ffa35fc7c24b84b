"""The plunge at the Kerr separatrix."""

import jax
import jax.numpy as jnp
from jax import Array

from ..geodesic import compute_azimuthal_frequency, compute_separatrix
from .plunge import AbstractPlunge

_SEPARATRIX_OFFSET = 1e-4  # in p; on the separatrix itself the orbit never leaves its pericentre
_MAX_SPIN = 1 - 1e-7  # at 1 the separatrix meets the horizon, with an infinite derivative
_MAX_ECCENTRICITY = 1 - 1e-14


class KerrPlunge(AbstractPlunge):
    """2 pi nu = |Omega_phi| of the inclined Kerr geodesic just outside its separatrix ("AKK").

    The frequency jumps at lam = pi/2, where frame dragging turns from adding to subtracting.
    """

    def compute_frequency(self, e: Array, spin: Array, lam: Array) -> Array:
        return _compute_frequency(e, spin, lam)


@jax.jit  # traced once, however many places call it
def _compute_frequency(e: Array, spin: Array, lam: Array) -> Array:
    e, spin = jnp.minimum(jnp.abs(e), _MAX_ECCENTRICITY), jnp.minimum(spin, _MAX_SPIN)
    orbit = jnp.broadcast_arrays(e, spin, jnp.cos(lam))
    return jnp.abs(
        compute_azimuthal_frequency(compute_separatrix(*orbit) + _SEPARATRIX_OFFSET, *orbit)
    )

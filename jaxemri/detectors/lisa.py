"""LISA and Taiji: triangles that cartwheel around the Sun, behind and ahead of Earth."""

from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import cos_sin
from .._jax.split_complex import SplitComplex
from ..constants import AU, SPEED_OF_LIGHT, YEAR
from ..errors import InputError
from .constellation import AbstractConstellation
from .foreground import LISA_FOREGROUND, TAIJI_FOREGROUND, Foreground
from .orbits import Orbits, convert_to_orbits
from .triangle import SPACECRAFT_PHASE_CYCLES, require_between

_ARM_TOLERANCE = 0.02


class AbstractCartwheel(AbstractConstellation):
    """Keplerian orbits, to the first or second `orbit_order` in their eccentricity.

    Attributes:
        rotation: turns the triangle in its plane [rad], as the LDC's `initial_rotation` does.
        orbits: `Orbits` or a lisaorbits file, to replace these orbits.
    """

    longitude_offset: ClassVar[float]  # rad ahead of Earth
    metrology: ClassVar[float]  # m^2/Hz
    orbit_order: eqx.AbstractVar[int]
    rotation: float = eqx.field(default=0.0, static=True, kw_only=True)
    orbits: Orbits | None = eqx.field(default=None, converter=convert_to_orbits, kw_only=True)

    def __check_init__(self) -> None:
        if self.orbit_order not in (1, 2):
            raise InputError(f"orbit_order must be 1 or 2, not {self.orbit_order!r}")
        require_between("rotation", self.rotation)
        if self.orbits is not None and abs(self.orbits.arm / self.arm - 1) > _ARM_TOLERANCE:
            file_arm, design_arm = (arm * SPEED_OF_LIGHT for arm in (self.orbits.arm, self.arm))
            name = type(self).__name__
            raise InputError(
                f"the orbits have arms of {file_arm:.3g} m, and {name} {design_arm:.3g} m"
            )

    def require_known_orbit(self, start: float, stop: float) -> None:
        first, last = self.orbits.span if self.orbits is not None else (-np.inf, np.inf)
        if start - self._mean_tdi_delay < first or stop > last:
            raise InputError(
                f"the orbits cover t = {first:.9g} to {last:.9g} s, but {start:.9g} to "
                f"{stop:.9g} s is needed; orbits and data must count time from the same epoch"
            )

    def _compute_orbital_phase(self, t: Array) -> Array:
        return t / YEAR + (self.earth_longitude + self.longitude_offset) / (2 * np.pi)

    def compute_centre(self, t: Array) -> Array:
        if self.orbits is not None:
            return self.orbits.compute_centre(t)
        return AU * jnp.stack([*cos_sin(self._compute_orbital_phase(t)), jnp.zeros_like(t)])

    def compute_offsets(self, t: Array) -> Array:
        if self.orbits is not None:
            return self.orbits.compute_offsets(t)
        a = self._compute_orbital_phase(t)
        b = SPACECRAFT_PHASE_CYCLES.reshape(3, *(1,) * t.ndim) + self.rotation / (2 * np.pi)
        eccentricity = self.arm / (2 * np.sqrt(3) * AU)
        plane = (
            SplitComplex.from_phase_cycles(2 * a - b)
            - SplitComplex.from_complex(3 * np.exp(2j * np.pi * b))
        ) * 0.5
        cos, sin = cos_sin(a - b)
        height = -cos
        if self.orbit_order == 2:
            second = (
                SplitComplex.from_phase_cycles(3 * a - 2 * b) * 3
                - SplitComplex.from_phase_cycles(2 * b - a) * 5
            )
            plane += (second - SplitComplex.from_phase_cycles(a) * 10) * (eccentricity / 8)
            height += eccentricity * (1 + sin**2)
        return AU * eccentricity * jnp.stack([plane.real, plane.imag, np.sqrt(3) * height])

    def compute_displacement_noise(self, f: Array) -> tuple[Array, Array]:
        inverse = 1 / f
        acceleration = 9e-30 * (1 + (4e-4 * inverse) ** 2) * (1 + (f / 8e-3) ** 4)
        metrology = self.metrology * (1 + (2e-3 * inverse) ** 4)
        return acceleration * (inverse / (2 * np.pi)) ** 4, metrology


class LISA(AbstractCartwheel):
    """LISA. The defaults are the data challenges': first-order orbits and SciRDv1 noise.

    Takes `generation`, `foreground_years`, `noise`, `earth_longitude`, `orbit_order`, `rotation`
    and `orbits`.
    """

    arm: ClassVar[float] = 2.5e9 / SPEED_OF_LIGHT
    longitude_offset: ClassVar[float] = -np.pi / 9
    metrology: ClassVar[float] = 2.25e-22
    foreground: ClassVar[Foreground] = LISA_FOREGROUND
    orbit_order: int = eqx.field(default=1, static=True, kw_only=True)


class Taiji(AbstractCartwheel):
    """Taiji, with the options of `LISA`."""

    arm: ClassVar[float] = 3e9 / SPEED_OF_LIGHT
    longitude_offset: ClassVar[float] = np.pi / 9
    metrology: ClassVar[float] = 6.4e-23
    foreground: ClassVar[Foreground] = TAIJI_FOREGROUND
    orbit_order: int = eqx.field(default=2, static=True, kw_only=True)

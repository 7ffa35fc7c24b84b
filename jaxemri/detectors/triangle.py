"""What every triangle of spacecraft has: its geometry and its sources of noise."""

import abc
import dataclasses
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..constants import SPEED_OF_LIGHT
from ..errors import InputError, as_float64
from .detector import AbstractDetector
from .foreground import Foreground
from .noise_kinds import DesignCurves
from .tabulated import Noise, TabulatedPSD, convert_to_table

# A sensitivity curve is one Michelson's noise over the sky's mean of (3/4) F+^2.
_SKY_AVERAGE = 3 / 20
SPACECRAFT_PHASE_CYCLES = np.arange(3) / 3


def project_positions(vector: Array, positions: Array) -> Array:
    return vector[0] * positions[0] + vector[1] * positions[1] + vector[2] * positions[2]


class AbstractTriangle(AbstractDetector):
    """Three spacecraft. Lengths are in light-seconds, on heliocentric ecliptic axes.

    Attributes:
        foreground_years: add the Galactic foreground that remains after this many years.
        noise: a `TabulatedPSD`, its file or `(f, psd)`, to replace the instrument's noise.
        earth_longitude: Earth's mean ecliptic longitude at t = 0 [rad]. The default puts LISA on
            the x axis, as the data challenges do. Detectors in a network should share it.
    """

    arm: ClassVar[float]
    foreground: ClassVar[Foreground]
    foreground_years: float | None = eqx.field(default=None, static=True, kw_only=True)
    noise: Noise = eqx.field(default=None, converter=convert_to_table, kw_only=True)
    earth_longitude: float = eqx.field(default=np.pi / 9, static=True, kw_only=True)

    def __post_init__(self) -> None:
        with jax.ensure_compile_time_eval():
            noise = convert_to_table(self.noise)
            self.noise = noise.convert_for(self) if isinstance(noise, TabulatedPSD) else noise

    def __check_init__(self) -> None:
        require_between("earth_longitude", self.earth_longitude)
        if self.foreground_years is not None:
            name = f"foreground_years for {type(self).__name__}"
            require_between(name, self.foreground_years, *self.foreground.years)

    @abc.abstractmethod
    def compute_centre(self, t: Array) -> Array:
        """The point from which `compute_offsets` are measured: (axis, *t.shape)."""

    @abc.abstractmethod
    def compute_offsets(self, t: Array) -> Array:
        """The spacecraft about the centre: (axis, spacecraft, *t.shape)."""

    @abc.abstractmethod
    def compute_displacement_noise(self, f: Array) -> tuple[Array, Array]:
        """Test-mass and metrology noise [m^2/Hz]."""

    @abc.abstractmethod
    def compute_instrument_psd(self, f: Array, null: bool = False) -> Array:
        """`reduced_psd` for the instrument alone, as designed."""

    @abc.abstractmethod
    def compute_strain_gain(self, f: Array) -> Array:
        """The power in A, before the filter, for unit power in a Michelson's strain."""

    @property
    def output_kind(self) -> str:
        """The kind of noise table that `psd` gives."""
        return "michelson"

    def compute_design_curves(self, f: np.ndarray) -> DesignCurves:
        """Return the design's noise at `f` [Hz] in each convention that a table may have."""
        frequencies = jnp.asarray(f)
        psd, null_psd = (
            np.asarray(self.compute_instrument_psd(frequencies, t)) for t in (False, True)
        )
        times = np.geomspace(*self.foreground.years, 4).tolist()
        foregrounds = [self.compute_foreground_psd(frequencies, years) for years in times]
        noise = {"sensitivity": psd / np.asarray(self._compute_sky_gain(frequencies))}
        if self.output_kind != "michelson":
            x = 2 * np.pi * self.arm * f
            noise["tdi1"] = psd * np.sin(x) ** 2
            noise["tdi2"] = noise["tdi1"] * 4 * np.sin(2 * x) ** 2
        return DesignCurves(noise, (2 + null_psd / psd) / 3, np.array(foregrounds) / psd)

    @property
    def has_explicit_noise(self) -> bool:
        """Whether the noise is anything but the bare design."""
        return self.noise is not None or self.foreground_years is not None

    def as_designed(self) -> Self:
        return dataclasses.replace(self, noise=None, foreground_years=None)

    def compute_positions(self, t: Array) -> Array:
        """Where the spacecraft are [m]: (axis, spacecraft, *t.shape)."""
        return (self.compute_centre(t)[:, None] + self.compute_offsets(t)) * SPEED_OF_LIGHT

    def reduced_psd(self, f: Array, null: bool = False) -> Array:
        psd = self.compute_instrument_psd(f, null)
        if null:
            return psd
        if self.noise is not None:
            psd *= self.noise.compute_ratio(f, self._compute_nominal_psd)
        if self.foreground_years is not None:
            psd += self.compute_foreground_psd(f, self.foreground_years)
        return psd

    def compute_foreground_psd(self, f: Array, years: float) -> Array:
        """Return the Galactic foreground's term of `reduced_psd` after `years` of observation."""
        return self.foreground(f, years, self.compute_roll_off(f)) * self.compute_strain_gain(f)

    def sensitivity(self, f: ArrayLike) -> Array:
        """One channel's noise as sky-averaged strain [1/Hz]."""
        f = as_float64("f", f)
        return self.reduced_psd(f) / self._compute_sky_gain(f)

    def compute_roll_off(self, f: Array) -> Array:
        """The usual fit to the power that is lost once the waves are shorter than the arms."""
        return 1 + 0.6 * (2 * np.pi * self.arm * f) ** 2

    def _compute_sky_gain(self, f: Array) -> Array:
        return _SKY_AVERAGE * self.compute_strain_gain(f) / self.compute_roll_off(f)

    def _compute_nominal_psd(self, f: Array, kind: str) -> Array:
        if kind == "sensitivity":
            return self.compute_instrument_psd(f) / self._compute_sky_gain(f)
        return self.compute_instrument_psd(f) * self.compute_filter_gain(f)


def require_between(name: str, value: object, low: float = -np.inf, high: float = np.inf) -> None:
    """Check a setting that must be one plain, finite number."""
    is_number = isinstance(value, int | float | np.integer) and not isinstance(value, bool)
    number = float(np.asarray(value)) if is_number else np.nan
    if not (np.isfinite(number) and low <= number <= high):
        limits = f" from {low:g} to {high:g}" if np.isfinite(low) else ""
        raise InputError(f"{name} must be a number{limits}, not {value!r}")

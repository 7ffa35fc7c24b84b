"""TianQin: a triangle that turns about Earth in 3.64 days, always facing RX J0806.3+1527."""

import math
from typing import ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import cos_sin, materialize
from .._jax.split_complex import SplitComplex
from ..constants import AU, SPEED_OF_LIGHT, YEAR
from ..errors import InputError
from ..waveform.polarisation import WaveFrame
from .constellation import AbstractConstellation
from .detector import SIDEBAND_SIGNS
from .foreground import TIANQIN_FOREGROUND, Foreground
from .triangle import SPACECRAFT_PHASE_CYCLES, AbstractTriangle, project_positions, require_between

_RADIUS = 1e8  # m
_KEPLER_PERIOD = 2 * math.pi * math.sqrt(_RADIUS**3 / 3.986004418e14)  # s, from Earth's GM
_EARTH_ECCENTRICITY = 0.01671022
_LONGITUDE, _LATITUDE = np.radians([120.5, -4.7])  # of J0806
_X_AXIS = np.array([np.sin(_LONGITUDE), -np.cos(_LONGITUDE), 0])
_Y_AXIS = np.array(
    [*np.sin(_LATITUDE) * np.array([np.cos(_LONGITUDE), np.sin(_LONGITUDE)]), -np.cos(_LATITUDE)]
)
_SCHEDULE_PERIOD, _SEGMENT_DURATION = YEAR / 2, YEAR / 4


class AbstractTianQin(AbstractTriangle):
    """TianQin's orbit, noise and schedule.

    Attributes:
        schedule: observe only while the Sun is within 45 degrees of the triangle's axis.
        perihelion: the ecliptic longitude of Earth's perihelion [rad].
        period: of one turn about Earth [s].
    """

    arm: ClassVar[float] = math.sqrt(3) * _RADIUS / SPEED_OF_LIGHT
    foreground: ClassVar[Foreground] = TIANQIN_FOREGROUND
    schedule: bool = eqx.field(default=True, static=True, kw_only=True)
    perihelion: float = eqx.field(default=math.radians(102.947), static=True, kw_only=True)
    period: float = eqx.field(default=_KEPLER_PERIOD, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if not isinstance(self.schedule, bool):
            raise InputError(f"schedule must be true or false, not {self.schedule!r}")
        require_between("perihelion", self.perihelion)
        # Sums over time assume many turns in a season, and many waves in a turn.
        require_between("period [s]", self.period, 1e5, 1e6)

    def compute_centre(self, t: Array) -> Array:
        c, s = cos_sin(t / YEAR + (self.earth_longitude - self.perihelion) / (2 * np.pi))
        e = _EARTH_ECCENTRICITY
        x = c - e * (1 + s**2) - 1.5 * e**2 * c * s**2
        y = s + e * s * c + 0.5 * e**2 * s * (1 - 3 * s**2)
        earth = SplitComplex(x, y) * SplitComplex.from_complex(AU * np.exp(1j * self.perihelion))
        return jnp.stack([earth.real, earth.imag, jnp.zeros_like(t)])

    def compute_offsets(self, t: Array) -> Array:
        cos, sin = cos_sin(t / self.period + SPACECRAFT_PHASE_CYCLES.reshape(3, *(1,) * t.ndim))
        axes = zip(_X_AXIS, _Y_AXIS, strict=True)
        return _RADIUS / SPEED_OF_LIGHT * jnp.stack([x * cos + y * sin for x, y in axes])

    def compute_displacement_noise(self, f: Array) -> tuple[Array, Array]:
        inverse = 1 / f
        test_mass = 1e-30 * (1 + 1e-4 * inverse) * (inverse / (2 * np.pi)) ** 4
        return test_mass, jnp.full_like(f, 1e-24)

    @property
    def sideband(self) -> float:
        return 2 / self.period

    @property
    def _segment_start_time(self) -> float:
        """A time at which an observing segment begins."""
        return float(_LONGITUDE - self.earth_longitude) / (2 * np.pi) * YEAR - _SEGMENT_DURATION / 2

    def windows(self, start: Array, stop: Array, longest: float) -> tuple[Array, Array]:
        if not self.schedule:
            return super().windows(start, stop, longest)
        first = (
            jnp.floor((start - self._segment_start_time - _SEGMENT_DURATION) / _SCHEDULE_PERIOD) + 1
        )
        count = math.ceil((longest + _SEGMENT_DURATION) / _SCHEDULE_PERIOD)
        starts = self._segment_start_time + _SCHEDULE_PERIOD * (first + np.arange(count))
        return jnp.clip(starts, start, stop), jnp.clip(starts + _SEGMENT_DURATION, start, stop)

    def observing(self, t: Array) -> Array:
        return (
            (t - self._segment_start_time) % _SCHEDULE_PERIOD < _SEGMENT_DURATION
            if self.schedule
            else super().observing(t)
        )


class TianQin(AbstractTianQin, AbstractConstellation):
    """TianQin with its full TDI response.

    Takes `generation`, `foreground_years`, `noise`, `schedule`, `earth_longitude`, `perihelion`
    and `period`.
    """

    @property
    def averaging_time_offsets(self) -> tuple[float, ...]:
        # The response repeats three times a turn, so two times a sixth of a turn apart average it.
        return (-self.period / 12, self.period / 12)


class LongWavelengthTianQin(AbstractTianQin):
    """TianQin as arXiv:2410.12408 models it: antenna patterns, and the noise of its Eq. 9.

    A and E are the two Michelson channels h_II and h_I, in strain. T holds no signal.
    It takes the options of `TianQin`, except `generation`.
    """

    @property
    def drift_time(self) -> float:
        return 1000.0  # as strain, the noise is far redder than in TDI

    def delay(self, t: Array, frame: WaveFrame) -> Array:
        return project_positions(frame.k, self.compute_centre(t))

    def streams(
        self, t: Array, f: Array, frame: WaveFrame, wave: SplitComplex, count: int
    ) -> SplitComplex:
        # h_II +- i h_I = (sqrt(3)/4) exp(+-2i alpha_1) z z : h, where z = e_x -+ i e_y.
        signs = SIDEBAND_SIGNS[:count]
        z = _X_AXIS[:, None] - 1j * signs * _Y_AXIS[:, None]
        u, v = (
            project_positions(frame.u, jnp.asarray(z)),
            project_positions(frame.v, jnp.asarray(z)),
        )
        patterns = np.abs(signs) * np.sqrt(3 / 128) * jnp.stack([u - 1j * v, u + 1j * v]) ** 2
        shape = (count, *(1,) * (f.ndim - 1), -1)
        first, second = (
            SplitComplex.from_complex(pattern.reshape(shape)) for pattern in materialize(patterns)
        )
        turning = materialize(
            SplitComplex.from_phase_cycles((self.sideband * signs[:, None] * t).reshape(shape))
        )
        streams = materialize(
            (materialize(first * wave[0] + second * wave[1]) * turning).astype(f.dtype)
        )
        return streams.map(lambda part: jnp.broadcast_arrays(part, f)[0])

    def filter(self, f: Array) -> SplitComplex:
        return SplitComplex(jnp.ones_like(f), jnp.zeros_like(f))

    def compute_instrument_psd(self, f: Array, null: bool = False) -> Array:
        test_mass, metrology = self.compute_displacement_noise(f)
        return (
            (metrology + 4 * test_mass)
            * (self.arm * SPEED_OF_LIGHT) ** -2
            * self.compute_roll_off(f)
        )

    def compute_strain_gain(self, f: Array) -> Array:
        # The loss at short wavelengths is part of this model's noise, not of its response.
        return self.compute_roll_off(f)

"""Time-delay interferometry for three spacecraft with equal arms, in fractional frequency."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import cos_sin, evaluate_polynomial, materialize, sinc, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..constants import SPEED_OF_LIGHT
from ..errors import InputError
from ..waveform.polarisation import WaveFrame
from .detector import AET_TO_STREAMS, XYZ_TO_AET
from .triangle import AbstractTriangle, project_positions

# Arm i runs from spacecraft i to i + 1. A Michelson at vertex i compares arms i - 1 and i.
_ARRIVING, _LEAVING = np.roll(np.eye(3), -1, axis=1), np.eye(3)
# A stream takes _MIX * (odd + _EVEN_WEIGHT * even) from each arm, where even and odd are the parts
# of the arm's response that keep and change their sign when the arm is reversed.
_MIX = 1j * AET_TO_STREAMS @ XYZ_TO_AET @ (_ARRIVING + _LEAVING)
_EVEN_WEIGHT = (AET_TO_STREAMS @ XYZ_TO_AET @ (_ARRIVING - _LEAVING) / _MIX).real[:, :1]


class AbstractConstellation(AbstractTriangle):
    """A triangle read out by TDI of the first or second `generation`."""

    generation: int = eqx.field(default=1, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if self.generation not in (1, 2):
            raise InputError(f"the TDI generation must be 1 or 2, not {self.generation!r}")

    @property
    def _mean_tdi_delay(self) -> float:
        """The middle of the delays in a TDI combination. About it the filter has no phase ramp."""
        return 2 * self.generation * self.arm

    @property
    def output_kind(self) -> str:
        return f"tdi{self.generation}"

    @property
    def drift_time(self) -> float:
        return 8000.0 if self.generation == 1 else 32000.0  # only the first's noise is red

    def delay(self, t: Array, frame: WaveFrame) -> Array:
        return self._mean_tdi_delay + project_positions(
            frame.k, self.compute_centre(t - self._mean_tdi_delay)
        )

    def streams(
        self, t: Array, f: Array, frame: WaveFrame, wave: SplitComplex, count: int
    ) -> SplitComplex:
        def expand_axes(x: Any) -> Any:
            return x.reshape(*x.shape, *(1,) * f.ndim).astype(f.dtype)

        offsets = materialize(self.compute_offsets(t - self._mean_tdi_delay) / self.arm)
        along = materialize(
            project_positions(jnp.stack([frame.k, frame.u, frame.v], 1)[..., None, None], offsets)
        )
        ends = materialize(along[:, np.array([1, 2, 0])])
        shape = (3, *(1,) * (f.ndim - 1), -1)
        slant, u, v = (x.astype(f.dtype).reshape(shape) for x in ends - along)
        middle = ((ends[0] + along[0]) / 2).astype(f.dtype).reshape(shape)
        pattern = SplitComplex((u**2 - v**2) / 2, u * v)
        stretch = pattern.conj() * wave[0] + pattern * wave[1]
        slant, middle, stretch = materialize((slant, middle, stretch))
        # One arm at a time keeps arrays to five axes. A batched gradient sums over them with one
        # more, and JAX 0.10 crashes on a sum of products with seven.
        mixed = materialize(
            [
                SplitComplex.from_complex(_MIX[:count, arm]).map(expand_axes) * stretch[arm]
                for arm in range(3)
            ]
        )

        cycles = materialize(f * self.arm)  # waves along one arm
        out, back = sinc(cycles * (1 - slant) / 2), sinc(cycles * (1 + slant) / 2)
        half, delayed = (
            SplitComplex.from_phase_cycles(cycles / 2),
            materialize(SplitComplex.from_phase_cycles(-cycles * middle)),
        )
        half, out, back = materialize((half * (2 * np.pi * cycles), out, back))
        even, odd = half.real * (out + back), half.imag * (out - back)
        even_weight = expand_axes(_EVEN_WEIGHT[:count, 0])
        return sum_unrolled(
            mixed[arm] * delayed[arm] * (even_weight * even[arm] + odd[arm]) for arm in range(3)
        )

    def filter(self, f: Array) -> SplitComplex:
        first = cos_sin(f * self.arm)[1]
        if self.generation == 1:
            return SplitComplex(first, jnp.zeros_like(first))
        return SplitComplex(jnp.zeros_like(first), 2 * first * cos_sin(2 * f * self.arm)[1])

    def compute_instrument_psd(self, f: Array, null: bool = False) -> Array:
        test_mass, metrology = self.compute_displacement_noise(f)
        to_frequency = (2 * np.pi * f / SPEED_OF_LIGHT) ** 2
        versine = 2 * cos_sin(f * self.arm / 2)[1] ** 2  # 1 - cos(2 pi f L)
        if null:
            return 16 * to_frequency * versine * (metrology + 2 * versine * test_mass)
        test_mass = 4 * evaluate_polynomial(versine, 3, -3, 1) * test_mass
        return 8 * to_frequency * ((3 - versine) * metrology + test_mass)

    def compute_strain_gain(self, f: Array) -> Array:
        return 24 * (2 * np.pi * self.arm * f) ** 2

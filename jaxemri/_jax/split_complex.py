"""Complex numbers kept as two real arrays. XLA vectorises these on a CPU, but not its own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from .numerics import cos_sin, sum_axis_unrolled


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SplitComplex:
    """Supports +, - and * with another `SplitComplex`, and * with a real array on the right."""

    real: Any
    imag: Any

    @classmethod
    def from_complex(cls, z: Any) -> "SplitComplex":
        return cls(z.real, z.imag)

    @classmethod
    def from_phase_cycles(cls, turns: Any, dtype: Any = None) -> "SplitComplex":
        """exp(2 pi i `turns`)."""
        return cls(*cos_sin(turns, dtype))

    def __add__(self, other: "SplitComplex") -> "SplitComplex":
        return SplitComplex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "SplitComplex") -> "SplitComplex":
        return SplitComplex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> "SplitComplex":
        if not isinstance(other, SplitComplex):
            return SplitComplex(self.real * other, self.imag * other)
        return SplitComplex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )

    def __getitem__(self, index: Any) -> "SplitComplex":
        return SplitComplex(self.real[index], self.imag[index])

    def map(self, linear: Callable[[Any], Any]) -> "SplitComplex":
        """Apply a real linear operation, such as a reshape or a sum."""
        return SplitComplex(linear(self.real), linear(self.imag))

    def sum(self, axis: int) -> "SplitComplex":
        """The sum along a short axis."""
        return self.map(lambda part: sum_axis_unrolled(part, axis))

    def astype(self, dtype: Any) -> "SplitComplex":
        return self.map(lambda part: part.astype(dtype))

    def conj(self) -> "SplitComplex":
        return SplitComplex(self.real, -self.imag)

    def dot(self, other: "SplitComplex") -> Array:
        """Re(self conj(other)), elementwise."""
        return self.real * other.real + self.imag * other.imag

    def complex(self) -> Array:
        return jax.lax.complex(self.real, self.imag)

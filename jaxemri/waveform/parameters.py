"""Declarations of a source's parameters, which priors, forecasts, samplers and files read."""

import dataclasses
import enum
import math
from typing import Any, Literal

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike

from ..errors import InputError, is_concrete

ANGLE_ROUNDING_TOLERANCE = 1e-4  # angles are often typed as 3.1416 or 1.5708
_ROUNDOFF_TOLERANCE = 1e-12  # an inverse trigonometric function can exceed a closed limit by this
_NAMED_LIMITS = {np.pi: "pi", np.pi / 2: "pi/2", -np.pi / 2: "-pi/2"}


class Role(enum.Enum):
    """What a parameter affects. Parameters are ordered by role, in this order."""

    INTRINSIC = enum.auto()  # the orbit's frequencies and the harmonics' amplitudes
    SKY = enum.auto()  # the source's ecliptic direction: a polar angle, then a longitude
    ORIENTATION = enum.auto()  # the polarisations only
    PHASE = enum.auto()  # the phases at t_ref only
    DISTANCE = enum.auto()  # the luminosity distance [Gpc]; amplitudes scale with its inverse


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parameter:
    """The declaration of one parameter.

    Attributes:
        unit: as printed. Parameters in "Msun" are redshifted masses.
        range: the limits of its physical values.
        closed: whether each finite limit is itself allowed.
        role: what it affects.
        angle: its kind, if it is an angle or the "cosine" of a colatitude. Priors that omit an
            angle make it isotropic.
        evolves: whether it is an intrinsic parameter whose value holds at `t_ref` only.
        plunge_name: the argument of `from_plunge` that replaces it: "t_plunge", or the name of its
            own value at the plunge.
        placeholder: a valid value that is computed with where a batch element is invalid. The
            default is the value nearest to 0.5 that is well within `range`.
    """

    unit: str = ""
    range: tuple[float, float] = (-math.inf, math.inf)
    closed: tuple[bool, bool] = (True, True)
    role: Role = Role.INTRINSIC
    angle: Literal["azimuth", "colatitude", "latitude", "cosine"] | None = None
    evolves: bool = False
    plunge_name: str | None = None
    placeholder: float | None = None

    def __post_init__(self) -> None:
        if len(self.range) != 2 or not self.range[0] < self.range[1]:
            raise InputError(f"range must be (low, high) with low < high, not {self.range!r}")
        object.__setattr__(self, "range", tuple(map(float, self.range)))

    @property
    def is_periodic(self) -> bool:
        """Whether the signal has period 2 pi in this parameter."""
        return self.angle == "azimuth"

    @property
    def is_scale(self) -> bool:
        """Whether the parameter is any positive number, so that relative changes are natural."""
        return self.range == (0, math.inf) and not self.closed[0]

    def get_placeholder(self) -> float:
        if self.placeholder is not None:
            return self.placeholder
        low, high = self.range
        margin = min((high - low) / 2, 0.5)
        return min(max(0.5, low + margin), high - margin)

    def contains(self, value: Any, tolerance: float = 0.0) -> Any:
        """Whether `value` is within the limits, elementwise.

        Closed limits are widened by `tolerance`, times the range's width if that is below 1.
        """
        low, high = self.range
        tolerance *= min(high - low, 1.0)
        closed_low, closed_high = self._get_closed_limits()
        is_above = value >= low - tolerance if closed_low else value > low
        return is_above & (value <= high + tolerance if closed_high else value < high)

    def format_limits(self) -> str:
        """The limits as text that can follow "must be"."""
        if self.range == (-math.inf, math.inf):
            return "finite"
        if self.is_scale:
            return "positive and finite"
        low, high = (_NAMED_LIMITS.get(limit, f"{limit:g}") for limit in self.range)
        closed_low, closed_high = self._get_closed_limits()
        interval = f"in {'[' if closed_low else '('}{low}, {high}{']' if closed_high else ')'}"
        return f"a latitude {interval}" if self.angle == "latitude" else interval

    def require_valid(self, name: str, value: ArrayLike) -> None:
        """Reject one concrete value outside the limits. Batch elements get a status instead."""
        if np.ndim(value) == 0 and is_concrete(value):
            number = float(np.asarray(value))  # several times faster than JAX's own conversion
            if not self.contains(number, _ROUNDOFF_TOLERANCE):
                raise InputError(f"{name} must be {self.format_limits()}, not {number}")

    def _get_closed_limits(self) -> list[bool]:
        return [c and math.isfinite(x) for c, x in zip(self.closed, self.range, strict=True)]

    @classmethod
    def from_angle(
        cls, angle: Literal["azimuth", "colatitude", "latitude"], role: Role
    ) -> "Parameter":
        """An angle [rad], with the limits of its kind."""
        limits = {"colatitude": (0, np.pi), "latitude": (-np.pi / 2, np.pi / 2)}
        return cls(unit="rad", range=limits.get(angle, cls.range), role=role, angle=angle)

    @classmethod
    def from_scale(cls, unit: str, placeholder: float, role: Role = Role.INTRINSIC) -> "Parameter":
        """Any positive number, such as a mass or a distance."""
        limits = {"range": (0, math.inf), "closed": (False, False)}
        return cls(unit=unit, role=role, placeholder=placeholder, **limits)


TIME = Parameter(unit="s")  # the declaration of t_ref and t_plunge


def declare_field(parameter: Parameter) -> Any:
    """The field of a source class that holds `parameter`."""
    return eqx.field(metadata={"parameter": parameter})

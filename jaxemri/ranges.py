"""The prior distribution of one parameter."""

import dataclasses
import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .errors import InputError, require_known
from .waveform.parameters import ANGLE_ROUNDING_TOLERANCE, Parameter, Role

_FULL_CIRCLE_TOLERANCE = 0.02  # 2 pi is often typed as 6.3

# Each scale is uniform in its first function. Then come that one's inverse, and its derivative.
_SCALES = {
    "uniform": (lambda x, _: x, lambda x, _: x, lambda x, xp: xp.ones_like(x)),
    "log_uniform": (lambda x, xp: xp.log(x), lambda x, xp: xp.exp(x), lambda x, _: 1 / x),
    "cos_uniform": (lambda x, xp: -xp.cos(x), lambda x, xp: xp.arccos(-x), lambda x, xp: xp.sin(x)),
    "sin_uniform": (lambda x, xp: xp.sin(x), lambda x, xp: xp.arcsin(x), lambda x, xp: xp.cos(x)),
}


@dataclasses.dataclass(frozen=True)
class Range:
    """The values of one parameter, uniform on a `scale`."""

    low: float
    high: float
    scale: str = "uniform"

    def compute_quantile(self, fraction: Array) -> Array:
        """The value below which this `compute_fraction` of the probability lies."""
        forward, inverse, _ = _SCALES[self.scale]
        low, high = forward(self.low, np), forward(self.high, np)
        return jnp.clip(inverse(low + fraction * (high - low), jnp), self.low, self.high)

    def compute_fraction(self, value: float) -> float:
        """The fraction of the probability below `value`, continued beyond the limits."""
        low, here, high = _SCALES[self.scale][0](np.array([self.low, value, self.high]), np)
        return (here - low) / (high - low) if high > low else 0.5

    def log_density(self, value: Any, xp: ModuleType = jnp) -> Any:
        """The logarithm of the normalised density, continued beyond the limits."""
        forward, _, slope = _SCALES[self.scale]
        return xp.log(xp.abs(slope(value, xp)) / (forward(self.high, np) - forward(self.low, np)))

    @property
    def width(self) -> float:
        """The size of the range; for an unbounded one, that of its lower limit."""
        return self.high - self.low if math.isfinite(self.high) else max(self.low, 1.0)


def get_default_range(parameter: Parameter) -> Range | None:
    """The range of a parameter that a prior omits: isotropic for an angle, 1 Gpc for a distance."""
    if parameter.role is Role.DISTANCE:
        return Range(1, 1)
    return {
        "azimuth": Range(0, 2 * np.pi),
        "colatitude": Range(0, np.pi, "cos_uniform"),
        "latitude": Range(-np.pi / 2, np.pi / 2, "sin_uniform"),
        "cosine": Range(-1, 1),
        None: None,
    }[parameter.angle]


def parse_range(name: str, setting: Any, parameter: Parameter, *, is_cut: bool) -> Range:
    """The range that a user's `setting` states, checked against the parameter's limits."""
    scale = "uniform"
    limits: Any = setting
    if isinstance(setting, Range):
        scale, limits = setting.scale, (setting.low, setting.high)
    elif isinstance(setting, Mapping) and len(setting) == 1:
        require_known(setting, ("uniform", "log_uniform"), f"the range of {name}")
        [(scale, limits)] = setting.items()
    is_sequence = isinstance(limits, list | tuple) or np.ndim(limits)
    limits = list(limits) if is_sequence else [limits, limits]
    if len(limits) != 2 or not all(
        np.ndim(x) == 0 and np.asarray(x).dtype.kind in "fiu" for x in limits
    ):
        forms = "[low, high], { log_uniform = [low, high] } or one number"
        raise InputError(f"{name} must be {forms}, not {setting!r}")
    low, high = np.array(limits, float).tolist()
    if low > high:
        hint = "; to cross 0, add 2 pi to the upper end" if parameter.is_periodic else ""
        raise InputError(f"the prior is empty: {name} runs from {low} down to {high}{hint}")
    span = max(high - low, abs(low) / 2, abs(high) / 2)
    if parameter.is_periodic and span > 2 * np.pi + _FULL_CIRCLE_TOLERANCE:
        raise InputError(f"{name} is in radians and spans at most 2 pi, not [{low}, {high}]")
    if is_cut and low == high:
        raise InputError(f"the prior is empty: {name} only cuts the box here, so it needs a range")
    if high == np.inf and not is_cut:
        raise InputError(f"{name} needs a finite upper end, as sources are drawn from its range")
    for limit in (low,) if high == np.inf else (low, high):
        if not parameter.contains(limit, ANGLE_ROUNDING_TOLERANCE if parameter.angle else 0):
            raise InputError(
                f"{name} must be {parameter.format_limits()}, but its range reaches {limit}"
            )
    if scale == "log_uniform" and low <= 0:
        raise InputError(f"a log_uniform range of {name} must start above 0")
    low, high = np.clip([low, high], *parameter.range).tolist()
    return Range(low, high, scale)

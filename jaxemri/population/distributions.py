"""The population paper's densities in mass and redshift (arXiv:2410.12408), for numpyro.

Its first redshift model is numpyro's own `TruncatedNormal`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.util import promote_shapes

from .._jax.numerics import evaluate_polynomial

_SERIES_THRESHOLD = (
    1e-3  # below this the series are exact to rounding, and the closed forms lose digits
)


def _compute_exprel(x: Any) -> Array:
    """(exp(x) - 1) / x, with correct derivatives at 0."""
    is_small = jnp.abs(x) < _SERIES_THRESHOLD
    safe = jnp.where(is_small, 1, x)
    return jnp.where(
        is_small, evaluate_polynomial(x, 1, 1 / 2, 1 / 6, 1 / 24, 1 / 120), jnp.expm1(safe) / safe
    )


def _integrate_exponential(slope: Any, length: Any) -> Array:
    """The integral of exp(slope x) from 0 to `length`."""
    return length * _compute_exprel(slope * length)


def _compute_exponential_quantile(slope: Any, length: Any, level: Array) -> Array:
    """Return the quantile at `level` of the density exp(slope x) on [0, `length`]."""
    growth = slope * length
    is_small = jnp.abs(growth) < 1e-6
    safe = jnp.where(is_small, 1, growth)
    curved = jnp.log1p(level * jnp.expm1(safe)) / safe
    return length * jnp.where(is_small, level * (1 + growth * (1 - level) / 2), curved)


class _BoundedDistribution(dist.Distribution):
    """A density on [low, high] whose parameters are its `arg_constraints`, in order."""

    low: Any
    high: Any

    def __init__(self, *values: Any, validate_args: bool | None) -> None:
        for name, value in zip(self.arg_constraints, promote_shapes(*values), strict=True):
            setattr(self, name, value)
        shape = jnp.broadcast_shapes(*map(jnp.shape, values))
        super().__init__(batch_shape=shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)  # pyright: ignore
    def support(self) -> constraints.Constraint:  # pyright: ignore[reportIncompatibleMethodOverride]
        return constraints.interval(self.low, self.high)

    def _restrict_to_support(self, value: Any, log_density: Array) -> Array:
        return jnp.where((value >= self.low) & (value <= self.high), log_density, -jnp.inf)


class BrokenPowerLaw(_BoundedDistribution):
    """A continuous density per ln M with slope `alpha1` below a break and `alpha2` above it.

    The break lies at the fraction `b` of the way from ln(`low`) to ln(`high`). `log_prob` is per
    unit of M, so it goes as M^(alpha - 1).
    """

    arg_constraints = {  # noqa: RUF012
        "alpha1": constraints.real,
        "alpha2": constraints.real,
        "b": constraints.unit_interval,
        "low": constraints.positive,
        "high": constraints.positive,
    }
    alpha1: Any
    alpha2: Any
    b: Any

    def __init__(
        self,
        alpha1: Any,
        alpha2: Any,
        b: Any,
        low: Any = 3e3,
        high: Any = 1e7,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(alpha1, alpha2, b, low, high, validate_args=validate_args)

    def _measure_segments(self) -> tuple[Array, Array, Array, Array]:
        """The lengths in ln M below and above the break, and the areas there."""
        length = jnp.log(self.high / self.low)
        below, above = self.b * length, (1 - self.b) * length
        return (
            below,
            above,
            _integrate_exponential(-self.alpha1, below),
            _integrate_exponential(self.alpha2, above),
        )

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        below, _, area_below, area_above = self._measure_segments()
        log_mass = jnp.log(jnp.where(value > 0, value, 1))
        log_offset = log_mass - (jnp.log(self.low) + below)
        slope = jnp.where(log_offset < 0, self.alpha1, self.alpha2)
        return self._restrict_to_support(
            value, slope * log_offset - log_mass - jnp.log(area_below + area_above)
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        segment_level, level = jax.random.uniform(key, (2, *sample_shape, *self.batch_shape))
        below, above, area_below, area_above = self._measure_segments()
        log_offset = jnp.where(
            segment_level * (area_below + area_above) < area_below,
            -_compute_exponential_quantile(-self.alpha1, below, level),
            _compute_exponential_quantile(self.alpha2, above, level),
        )
        return jnp.clip(self.low * jnp.exp(below + log_offset), self.low, self.high)


class PowerLawPlusNormal(_BoundedDistribution):
    """A normal density with weight `fraction`, and (1 + z)^`slope` with the rest.

    Each component is normalised on [`low`, `high`].
    """

    arg_constraints = {  # noqa: RUF012
        "fraction": constraints.unit_interval,
        "slope": constraints.real,
        "loc": constraints.real,
        "scale": constraints.positive,
        "low": constraints.nonnegative,
        "high": constraints.positive,
    }
    fraction: Any
    slope: Any
    loc: Any
    scale: Any

    def __init__(
        self,
        fraction: Any,
        slope: Any,
        loc: Any,
        scale: Any,
        low: Any = 0.0,
        high: Any = 4.5,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(fraction, slope, loc, scale, low, high, validate_args=validate_args)

    def _create_normal(self) -> dist.Distribution:
        limits = {"low": self.low, "high": self.high}
        return dist.TruncatedNormal(self.loc, self.scale, **limits, validate_args=False)

    def _compute_log_width(self) -> Array:
        return jnp.log((1 + self.high) / (1 + self.low))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        z = jnp.where(value > -1, value, 0)
        area = (1 + self.low) * _integrate_exponential(self.slope + 1, self._compute_log_width())
        power = self.slope * jnp.log((1 + z) / (1 + self.low)) - jnp.log(area)
        normal = self._create_normal().log_prob(z)
        # The weights stay outside the logarithms, so that a fraction of 0 or 1 has a gradient.
        peak = jax.lax.stop_gradient(jnp.maximum(power, normal))
        mixed = (1 - self.fraction) * jnp.exp(power - peak) + self.fraction * jnp.exp(normal - peak)
        return self._restrict_to_support(value, peak + jnp.log(mixed))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        uniform_key, normal_key = jax.random.split(key)
        component_level, level = jax.random.uniform(
            uniform_key, (2, *sample_shape, *self.batch_shape)
        )
        power = (1 + self.low) * jnp.exp(
            _compute_exponential_quantile(self.slope + 1, self._compute_log_width(), level)
        ) - 1
        normal = self._create_normal().expand(self.batch_shape).sample(normal_key, sample_shape)
        return jnp.clip(
            jnp.where(component_level < self.fraction, normal, power), self.low, self.high
        )

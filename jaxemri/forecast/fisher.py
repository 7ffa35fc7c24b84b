"""Fisher matrices, and the errors that they forecast."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._io.printing import format_fields, format_range, has_concrete_values
from .._jax.compiling import jit
from ..detectors.network import Detectors
from ..detectors.tdi import DEFAULT_DETECTOR
from ..errors import InputError, as_float64, require_known, require_positive
from ..waveform.model import AbstractModel, resolve_model
from ..waveform.parameters import Role
from ..waveform.per_source import mask_with_nan, per_source
from ..waveform.source import AbstractSource
from .information import compute_derivatives, compute_information_root, perturb_source
from .observation import ObservationConfig, safe_sqrt

# The derivatives are good to about this fraction of their size, so a weaker direction is
# unmeasured.
_RESOLUTION = 1e-10


class Errors(eqx.Module):
    """One standard deviation for each parameter, in its own unit: `errors.M` or `errors["M"]`."""

    names: tuple[str, ...] = eqx.field(static=True)
    values: Array  # (..., parameter)
    units: tuple[str, ...] = eqx.field(static=True)

    def __getitem__(self, name: str) -> Array:
        require_known([name], self.names, "the Fisher matrix's parameters")
        return self.values[..., self.names.index(name)]

    def __getattr__(self, name: str) -> Array:
        if name in vars(self).get("names", ()):
            return self[name]
        raise AttributeError(f"{name!r} is not among the Fisher matrix's parameters")

    def to_dict(self) -> dict[str, Array]:
        return {name: self[name] for name in self.names}

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        lines = {name: format_range(x, ".3g") for name, x in self.to_dict().items()}
        return format_fields(
            "Standard deviations", lines, dict(zip(self.names, self.units, strict=True))
        )


class Fisher(eqx.Module):
    """The Fisher forecast for one source, or for a batch along the leading axes.

    Attributes:
        names: the parameters, in the order of the matrices' rows.
        matrix: the Fisher matrix, with the priors added.
        condition: its condition number once its diagonal is scaled to 1; inf if it is singular.
        axes: (parameter, axis), the principal axes of the error ellipsoid, one sigma long.
        measured: for each axis, false if the data leave it free. Its length is then a lower bound.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    source: AbstractSource
    snr: Array
    matrix: Array
    condition: Array
    axes: Array
    measured: Array

    @property
    def singular(self) -> Array:
        """Whether some combination of the parameters cannot be measured."""
        return ~self.measured.all(-1)

    @property
    def sigma(self) -> Errors:
        """The errors, with every other parameter marginalised; inf for those that are free."""
        units = tuple(map(self.source.get_units().__getitem__, self.names))
        return Errors(
            self.names, _compute_marginal_std(self.axes, self.measured[..., None, :]), units
        )

    @property
    def covariance(self) -> Array:
        """The inverse of `matrix`; inf in the rows and columns of parameters that are free."""
        return _compute_covariance(self.axes, self.measured)

    @property
    def sky_area(self) -> Array:
        """2 pi cos(latitude) sqrt(det Cov) [deg^2], which holds 63% of the probability."""
        sky_names = self.source.get_names(Role.SKY)
        if not {*sky_names} <= {*self.names}:
            raise InputError(f"the sky area needs {' and '.join(sky_names)} among the parameters")
        rows = np.array([self.names.index(name) for name in sky_names])
        latitude, _ = self.source.get_direction(Role.SKY)
        return _compute_sky_area(self.axes[..., rows, :], self.measured, latitude)

    def error(self, quantity: Callable[[AbstractSource], Any]) -> Any:
        """The error on `quantity(source)`, a differentiable function of one source.

        It may return an array or any pytree of arrays. It can be finite though its parts are free.
        """

        def propagate_errors(source: AbstractSource, axes: Array, measured: Array) -> Any:
            slopes = compute_derivatives(
                lambda shifts: (quantity(perturb_source(source, shifts)), None), self.names
            )[1]
            return jax.tree.map(
                lambda x: _compute_marginal_std(jnp.tensordot(x, axes, (0, 0)), measured), slopes
            )

        for _ in self.source.shape:
            propagate_errors = jax.vmap(propagate_errors)
        return propagate_errors(self.source, self.axes, self.measured)

    def __getitem__(self, index: Any) -> "Fisher":
        """Elements of a batch."""
        self.source[index]  # rejects a single source, and an index beyond the batch
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        snr = f"at SNR {format_range(self.snr, '.4g')}"
        if self.source.shape:
            return f"Fisher(batch of shape {self.source.shape}) {snr}\n{self.sigma}"
        state = "singular" if self.singular else f"condition number {self.condition:.2g}"
        errors = self.sigma.to_dict().items()
        lines = {name: f"{getattr(self.source, name):.10g} +- {x:.3g}" for name, x in errors}
        return format_fields(f"Fisher {snr}, {state}", lines, self.source.get_units())


@jit
def _compute_marginal_std(along_axes: Array, measured: Array) -> Array:
    """The error on quantities that change by this much along each axis (last)."""
    variance = jnp.where(measured, along_axes**2, 0).sum(-1)
    # Rounding tilts the free axes a little towards every quantity, but by less than this.
    is_free = jnp.where(measured, 0, along_axes**2).sum(-1) > 1e-2 * variance
    std = jnp.where(is_free, jnp.inf, safe_sqrt(variance))
    return jnp.where(jnp.isnan(along_axes).any(-1), jnp.nan, std)


@jit
def _compute_covariance(axes: Array, measured: Array) -> Array:
    is_free = jnp.isinf(_compute_marginal_std(axes, measured[..., None, :]))
    known = axes * measured[..., None, :]
    return jnp.where(is_free[..., None] | is_free[..., None, :], jnp.inf, known @ known.mT)


@jit
def _compute_sky_area(axes: Array, measured: Array, latitude: Array) -> Array:
    covariance = _compute_covariance(axes, measured)
    is_free = jnp.isinf(covariance).any((-2, -1))
    determinant = jnp.linalg.det(jnp.where(is_free[..., None, None], jnp.eye(2), covariance))
    steradians = 2 * np.pi * jnp.abs(jnp.cos(latitude)) * safe_sqrt(determinant)
    return jnp.where(is_free, jnp.inf, steradians * np.degrees(1) ** 2)


def fisher(
    source: AbstractSource,
    *,
    duration: Any,
    detector: Detectors = DEFAULT_DETECTOR,
    model: AbstractModel | None = None,
    start: Any = 0.0,
    parameters: Sequence[str] | None = None,
    priors: Mapping[str, Any] | None = None,
) -> Fisher:
    """The Fisher forecast from A and E, over `duration` [s] from `start`.

    `parameters` names those that are unknown (all by default); the rest are held fixed.
    `priors` maps names to the standard deviations of Gaussian priors. Errors on the initial
    values are for those at `source.t_ref`.
    """
    model = resolve_model(source, model)
    names = source.get_names() if parameters is None else parameters
    names = (names,) if isinstance(names, str) else tuple(names)
    require_known(map(str, names), source.get_names(), "parameters")
    if not names or len(set(names)) < len(names):
        raise InputError(f"parameters must list at least one name, each once, not {list(names)}")
    config = ObservationConfig.from_window(detector, model, start, duration)
    return compute_observed_fisher(source, config, names, _parse_prior_widths(priors or {}, names))


def _parse_prior_widths(priors: Mapping[str, Any], names: tuple[str, ...]) -> Array:
    if not isinstance(priors, Mapping):
        raise InputError(f"priors must map names to standard deviations, not {priors!r}")
    require_known(map(str, priors), names, "priors")
    for name, width in priors.items():
        require_positive(f"the prior's width for {name}", width)
    return as_float64("priors", [priors.get(name, np.inf) for name in names])


@per_source(chunk=4)
def compute_observed_fisher(
    source: AbstractSource, config: ObservationConfig, names: tuple[str, ...], prior_widths: Array
) -> tuple[Fisher, Array]:
    root, snr, cause = compute_information_root(source, config, names)
    root = jnp.concatenate([root, jnp.diag(1 / prior_widths)])
    # Each column is scaled to length 1, but one that holds only rounding must stay small.
    declarations = source.get_declarations()
    units = jnp.array([getattr(source, k) if declarations[k].is_scale else 1.0 for k in names])
    scale = jnp.maximum(safe_sqrt((root**2).sum(0)), 1e-2 * snr / units)
    scale = jnp.where(scale > 0, scale, 1)
    _, singular_values, directions = jnp.linalg.svd(root / scale, full_matrices=False)
    measured = singular_values > _RESOLUTION
    axes = directions.T / scale[:, None] / jnp.maximum(singular_values, _RESOLUTION)
    min_singular_value = jnp.maximum(singular_values[-1], _RESOLUTION)
    condition = jnp.where(measured.all(), (singular_values[0] / min_singular_value) ** 2, jnp.inf)
    matrix, condition, axes = mask_with_nan(jnp.isfinite(snr), (root.T @ root, condition, axes))
    return Fisher(names, source, snr, matrix, condition, axes, measured), cause

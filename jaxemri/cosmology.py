"""Redshift and luminosity distance, and sources given by their masses in their own frame."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev

from ._io.printing import has_concrete_values
from ._jax.compiling import jit
from ._jax.numerics import chebyshev_nodes, chebyshev_sum
from .constants import SPEED_OF_LIGHT
from .errors import InputError, as_float64, is_concrete, require_known, require_positive
from .models.registry import DEFAULT_MODEL
from .waveform.model import AbstractModel
from .waveform.parameters import Parameter, Role
from .waveform.source import AbstractSource

HIGHEST_REDSHIFT = 1000.0
_TERM_COUNT = 48
_NODES = np.r_[chebyshev_nodes(3 * _TERM_COUNT), 1]
_SAMPLE_REDSHIFTS = np.expm1((1 + _NODES) / 2 * np.log1p(HIGHEST_REDSHIFT))
_QUADRATURE_ORDER = 64  # Gauss-Legendre; converged to rounding error for every omega_m
_POSITIVE = Parameter.from_scale("", placeholder=1.0)


class _DistanceSamples(NamedTuple):
    """Luminosity distances [Gpc] at `_SAMPLE_REDSHIFTS`, which may be traced."""

    distance: Array


class _Curve(eqx.Module):
    """A function y(x) that starts as a proportion: ln(y / x) is a series in ln(1 + x / knee)."""

    knee: np.ndarray | Array
    highest: np.ndarray | Array
    series: np.ndarray | Array

    @classmethod
    def from_samples(cls, x: Any, y: Any, knee: Any, highest: Any) -> "_Curve":
        """Fit the series by least squares, in NumPy (which compiles nothing) unless traced."""
        xp = np if is_concrete(x, y) else jnp
        position = 2 * xp.log1p(x / knee) / xp.log1p(highest / knee) - 1
        if xp is np:
            series = chebyshev.chebfit(position, np.log(y / x), _TERM_COUNT - 1)
        else:
            basis = jax.vmap(chebyshev_sum, (0, None), 1)(jnp.eye(_TERM_COUNT), position)
            q, r = jnp.linalg.qr(basis)
            series = jnp.linalg.solve(r, q.T @ jnp.log(y / x))
        return cls(xp.array(knee), xp.array(highest), series)

    def __call__(self, name: str, value: ArrayLike) -> Array:
        x = as_float64(name, value)
        if is_concrete(self, x) and x.ndim == 0 and not 0 <= float(x) <= self.highest:
            raise InputError(f"{name} must be in [0, {self.highest:.6g}], not {float(x)}")
        return self._evaluate_series(x)

    @jit
    def _evaluate_series(self, x: Array) -> Array:
        inside = (x >= 0) & (x <= self.highest * (1 + 1e-6))
        x = jnp.where(inside, x, 0)
        position = 2 * jnp.log1p(x / self.knee) / jnp.log1p(self.highest / self.knee) - 1
        y = x * jnp.exp(chebyshev_sum(jnp.asarray(self.series), position))
        return jnp.where(inside, y, jnp.nan)


class Cosmology(eqx.Module):
    """An astropy cosmology, or the name of a built-in one, as smooth functions that JAX can trace.

    Both directions are elementwise and hold for 0 <= z <= 1000. Beyond that an array has NaN.
    """

    _distance: _Curve
    _redshift: _Curve

    def __init__(self, cosmology: Any = "Planck18") -> None:
        is_sampled = isinstance(cosmology, _DistanceSamples)
        z, distance = (
            _SAMPLE_REDSHIFTS,
            cosmology.distance if is_sampled else _sample_astropy(cosmology),
        )
        self._distance = _Curve.from_samples(z, distance, 1.0, HIGHEST_REDSHIFT)
        self._redshift = _Curve.from_samples(distance, z, distance[0] / z[0], distance[-1])

    @classmethod
    def flat(cls, h0: ArrayLike, omega_m: ArrayLike) -> "Cosmology":
        """Flat Lambda-CDM without radiation, differentiable in `h0` [km/s/Mpc] and `omega_m`."""
        require_positive("h0", h0)
        if is_concrete(omega_m) and not 0 <= float(np.asarray(omega_m)) <= 1:
            raise InputError(f"omega_m must be in [0, 1], not {omega_m}")
        if not is_concrete(h0, omega_m):
            return cls(_DistanceSamples(_integrate_flat_distance(h0, omega_m)))
        from astropy.cosmology import FlatLambdaCDM

        return cls(FlatLambdaCDM(float(h0), float(omega_m)))  # pyright: ignore

    def distance_gpc(self, z: ArrayLike) -> Array:
        """The luminosity distance [Gpc] at redshift `z`."""
        return self._distance("z", z)

    def redshift(self, dist_gpc: ArrayLike) -> Array:
        """The redshift at a luminosity distance [Gpc]."""
        return self._redshift("dist_gpc", dist_gpc)

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        near, far = np.asarray(self.distance_gpc(np.array([1e-9, 1.0])))
        h0 = 1e-15 * SPEED_OF_LIGHT / near
        return f"Cosmology(H0 = {h0:.4g} km/s/Mpc; z = 1 at {far:.4g} Gpc)"


def _sample_astropy(cosmology: Any) -> np.ndarray:
    import astropy.cosmology  # takes a second, so it is imported on first use

    if isinstance(cosmology, str):
        require_known([cosmology], astropy.cosmology.available, "the cosmologies")
        cosmology = getattr(astropy.cosmology, cosmology)
    if not hasattr(cosmology, "luminosity_distance"):
        raise InputError(f"expected an astropy cosmology or its name, not {cosmology!r}")
    distance = cosmology.luminosity_distance(_SAMPLE_REDSHIFTS).to_value("Gpc")
    if not np.all(np.diff(distance) > 0):
        raise InputError("this cosmology's luminosity distance does not rise with redshift")
    return distance


def _integrate_flat_distance(h0: ArrayLike, omega_m: ArrayLike) -> Array:
    """Return (1 + z) (c / H0) times the integral of dz / E(z): Hogg (1999), Eqs. 14, 15 and 21."""
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_ORDER)
    log_limits = np.log1p(_SAMPLE_REDSHIFTS)
    one_plus_z = np.exp(np.outer(log_limits, (1 + nodes) / 2))
    integrand = one_plus_z / jnp.sqrt(1 + jnp.asarray(omega_m) * (one_plus_z**3 - 1))
    hubble_distance = 1e-6 * SPEED_OF_LIGHT / jnp.asarray(h0)
    return hubble_distance * (1 + _SAMPLE_REDSHIFTS) * log_limits / 2 * (integrand @ weights)


@functools.cache
def default_cosmology() -> Cosmology:
    """Planck 2018. It is a cached function so that importing the package does not load astropy."""
    return Cosmology()


def from_source_frame(
    *,
    z: ArrayLike,
    cosmology: Cosmology | None = None,
    model: AbstractModel | None = None,
    **parameters: ArrayLike,
) -> Any:
    """The source of `model` (by default AK) at redshift `z`, from its masses in its own frame.

    Each mass [solar masses] has the suffix "_source", as in `mu_source` and `M_source`. The other
    parameters are those of `model.make_source`, so they may hold at the plunge. Times and
    frequencies are the observer's.
    """
    model = DEFAULT_MODEL if model is None else model
    mass_names = model.source_class.get_mass_names()
    [distance_name] = model.source_class.get_names(Role.DISTANCE)
    source_frame_names = [f"{name}_source" for name in mass_names]
    if conflicts := sorted(parameters.keys() & {*mass_names, distance_name}):
        given = ", ".join(source_frame_names)
        raise InputError(f"{', '.join(conflicts)} cannot be given with {given} and z")
    if missing := [name for name in source_frame_names if name not in parameters]:
        raise InputError(f"the source lacks {', '.join(missing)}")
    z = _convert_positive("z", z)
    observed = {distance_name: (cosmology or default_cosmology()).distance_gpc(z)}
    for name, key in zip(mass_names, source_frame_names, strict=True):
        observed[name] = _convert_positive(key, parameters.pop(key)) * (1 + z)
    return model.make_source(**parameters, **observed)


def _convert_positive(name: str, value: ArrayLike) -> Array:
    converted = as_float64(name, value)
    _POSITIVE.require_valid(name, converted)
    return converted


def to_source_frame(source: AbstractSource, cosmology: Cosmology | None = None) -> dict[str, Array]:
    """The arguments from which `from_source_frame`, given the model, makes this source again."""
    values = source.to_dict()
    [distance_name] = source.get_names(Role.DISTANCE)
    z = (cosmology or default_cosmology()).redshift(values.pop(distance_name))
    masses = {f"{name}_source": values.pop(name) / (1 + z) for name in source.get_mass_names()}
    return {**masses, "z": z, **values}

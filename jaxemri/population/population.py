"""A population: a distribution for each intrinsic parameter, and the hyperparameters' priors."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from .._io.printing import format_fields
from .._jax.compiling import jit
from ..errors import InputError, is_concrete, require_known
from ..waveform.source import AbstractSource
from .schema import DEFAULT_SOURCE_CLASS, PopulationSchema, get_schema

Hyperparameters = Mapping[str, Any]
Distributions = Mapping[str, dist.Distribution]

RATE = "rate"  # plunges per year of the observer's time, over the whole range of redshift
_SUPPORT_CHECK_DRAW_COUNT = 10_000  # their extremes are within about 1e-4 of a prior's ends


class Family(eqx.Module):
    """`build(**arguments)`, a numpyro distribution. A string argument names a hyperparameter.

    For example, `Family(dist.TruncatedNormal, loc="mu_z", scale="sigma_z", low=0, high=4.5)`.
    """

    build: Callable[..., dist.Distribution] = eqx.field(static=True)
    fixed: dict[str, Any]
    free: tuple[tuple[str, str], ...] = eqx.field(static=True)  # (argument, hyperparameter)

    def __init__(self, build: Callable[..., dist.Distribution], /, **arguments: Any) -> None:
        signature = inspect.signature(build)
        label = getattr(build, "__name__", "the distribution")
        if all(p.kind != p.VAR_KEYWORD for p in signature.parameters.values()):
            require_known(arguments, signature.parameters, f"the arguments of {label}")
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise InputError(f"{label}: {error}") from None
        self.build = build
        self.fixed = {k: value for k, value in arguments.items() if not isinstance(value, str)}
        self.free = tuple((k, value) for k, value in arguments.items() if isinstance(value, str))

    @property
    def hyperparameters(self) -> list[str]:
        return [name for _, name in self.free]

    def __call__(self, hyper: Hyperparameters) -> dist.Distribution:
        return self.build(**self.fixed, **{argument: hyper[name] for argument, name in self.free})


type Part = Family | dist.Distribution | float


class Population(eqx.Module):
    """Independent distributions of the plunges' intrinsic parameters. Other angles are isotropic.

    Each parameter is a `Family`, a numpyro distribution or a number. The masses, the redshift and
    the parameters that are constant along an inspiral can have hyperparameters.

    Attributes:
        priors: a numpyro distribution for each hyperparameter. With one for "rate" the rate is
            sampled; without, it is marginalised under a prior 1 / rate.
        names: the hyperparameters, in the order of `priors`.
        source_class: of the survey's model. It determines the parameters and their defaults.
    """

    parts: dict[str, Part]
    priors: dict[str, dist.Distribution]
    names: tuple[str, ...] = eqx.field(static=True)
    source_class: type[AbstractSource] = eqx.field(static=True)
    _supports: tuple[tuple[str, tuple[float, float]], ...] = eqx.field(static=True)

    def __init__(
        self,
        *,
        priors: Distributions,
        source_class: type[AbstractSource] = DEFAULT_SOURCE_CLASS,
        **parts: Part,
    ) -> None:
        schema = get_schema(source_class)
        require_known(parts, schema.limits, "the population's parameters")
        defaults: dict[str, Part] = {
            name: dist.Uniform(*default) if isinstance(default, tuple) else default
            for name, default in schema.defaults.items()
        }
        self.parts, self.source_class = defaults | parts, source_class
        if missing := [name for name in schema.limits if name not in self.parts]:
            raise InputError(f"the population lacks a distribution for {' and '.join(missing)}")
        self.priors, self.names = dict(priors), tuple(priors)
        _check_priors(self.parts, self.priors, schema)
        self._supports = tuple(_find_supports(self).items())

    @property
    def schema(self) -> PopulationSchema:
        return get_schema(self.source_class)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The support of each parameter that has a density, with or without hyperparameters."""
        return {name: (low, high) for name, (low, high) in self._supports if low < high}

    @property
    def constants(self) -> dict[str, float]:
        """The parameters that are one number, and on which the events are conditioned.

        The companion's mass is excluded: its one value would determine every event's redshift.
        """
        constants = {name: low for name, (low, high) in self._supports if low == high}
        constants.pop(self.schema.companion_mass, None)
        return constants

    @property
    def inferred(self) -> list[str]:
        """The parameters that selection is a function of. It is averaged over the others."""
        return [
            name
            for name in self.schema.inferable_names
            if name in self.schema.required_names or list_hyperparameters(self.parts[name])
        ]

    def distribution(self, name: str, hyper: Hyperparameters) -> dist.Distribution:
        part = self.parts[name]
        if isinstance(part, Family):
            return part(hyper)
        return part if isinstance(part, dist.Distribution) else dist.Delta(part * 1.0)

    def __call__(self, hyper: Hyperparameters) -> Distributions:
        """Return the distributions of the parameters in `ranges`, at these hyperparameters."""
        return {name: self.distribution(name, hyper) for name in self.ranges}

    def require_values(self, hyper: Hyperparameters, location: str) -> None:
        """Check that `hyper` has every hyperparameter, each within the support of its prior."""
        require_known(hyper, {*self.names, RATE}, location)
        if missing := [name for name in self.names if name not in hyper]:
            raise InputError(f"{location} lacks {', '.join(missing)}")
        for name, prior in self.priors.items():
            if not prior.support(np.asarray(hyper[name])):  # pyright: ignore[reportOptionalCall]
                raise InputError(f"{name} = {hyper[name]} in {location} is outside its prior")

    def __repr__(self) -> str:
        if not is_concrete(self):
            return super().__repr__()
        sections = {"Population": self.parts, "Priors": self.priors}
        return "\n".join(
            format_fields(title, {name: _format_part(part) for name, part in section.items()})
            for title, section in sections.items()
        )

    @jit
    def sample_prior(self, key: Array, count: int) -> dict[str, Array]:
        """Return `count` draws of the hyperparameters."""
        return _sample_priors(self.priors, key, count)


def _format_part(part: object) -> str:
    if isinstance(part, Family):
        name, arguments = getattr(part.build, "__name__", "Family"), dict(part.free) | part.fixed
    elif isinstance(part, dist.Distribution):
        name, arguments = type(part).__name__, part.get_args()
    else:
        return str(part)
    return f"{name}({', '.join(f'{k}={_format_part(value)}' for k, value in arguments.items())})"


def _sample_priors(priors: Distributions, key: Array, count: int) -> dict[str, Any]:
    keys = jax.random.split(key, len(priors))
    return {name: priors[name].sample(k, (count,)) for name, k in zip(priors, keys, strict=True)}


def list_hyperparameters(part: Part) -> list[str]:
    return part.hyperparameters if isinstance(part, Family) else []


def _check_priors(
    parts: Mapping[str, Part], priors: Distributions, schema: PopulationSchema
) -> None:
    used_names = []
    for name, part in parts.items():
        if isinstance(part, bool) or not isinstance(
            part, Family | dist.Distribution | numbers.Real
        ):
            raise InputError(f"{name} must be a Family, a distribution or a number, not {part!r}")
        if list_hyperparameters(part) and name not in schema.inferable_names:
            allowed = ", ".join(schema.inferable_names)
            raise InputError(f"only {allowed} can have hyperparameters, not {name}")
        used_names += list_hyperparameters(part)
    if RATE in used_names:
        raise InputError(f"{RATE!r} names the rate of plunges; rename that hyperparameter")
    if not used_names:
        raise InputError("the population has no hyperparameters, so there is nothing to infer")
    require_known(priors, dict.fromkeys([*used_names, RATE]), "the priors")
    if missing := [name for name in used_names if name not in priors]:
        raise InputError(f"the priors lack {', '.join(missing)}")
    for name, prior in priors.items():
        if not _is_scalar_density(prior):
            raise InputError(f"the prior of {name} must be a numpyro distribution of one real")


def _is_scalar_density(value: object) -> bool:
    return isinstance(value, dist.Distribution) and not (value.shape() or value.is_discrete)


def _find_support(population: Population, name: str, hyper: Hyperparameters) -> tuple[float, float]:
    part = population.parts[name]
    if isinstance(part, numbers.Real):
        return float(part), float(part)
    try:
        with numpyro.validation_enabled():
            distribution = population.distribution(name, hyper)
    except (TypeError, ValueError) as error:
        values = ", ".join(f"{key} = {hyper[key]:.3g}" for key in list_hyperparameters(part))
        location = f" at {values}, which the priors allow" if values else ""
        raise InputError(f"the distribution of {name} fails{location}: {error}") from error
    if not _is_scalar_density(distribution):
        raise InputError(f"the distribution of {name} must be a numpyro distribution of one real")
    low = float(getattr(distribution.support, "lower_bound", -np.inf))
    high = float(getattr(distribution.support, "upper_bound", np.inf))
    if not -np.inf < low < high < np.inf:
        raise InputError(
            f"the distribution of {name} spans [{low:g}, {high:g}]; give it finite low < high"
        )
    return low, high


def _find_supports(population: Population) -> dict[str, tuple[float, float]]:
    schema, key = population.schema, jax.random.key(0)
    draws = jax.device_get(_sample_priors(population.priors, key, _SUPPORT_CHECK_DRAW_COUNT))
    corners = [{name: reduce(x) for name, x in draws.items()} for reduce in (np.min, np.max)]
    supports = {}
    for name, (min_value, max_value) in schema.limits.items():
        (low, high), other = (_find_support(population, name, corner) for corner in corners)
        # Events are nearly exact, so a moving bound would make ln L discontinuous for NUTS.
        if (low, high) != other:
            raise InputError(f"the range of {name} must not depend on a hyperparameter")
        if not min_value <= low <= high <= max_value:
            is_mass = name in schema.redshifted_masses
            allowed = "positive" if is_mass else f"in [{min_value:g}, {max_value:g}]"
            raise InputError(f"{name} must be {allowed}, but it spans [{low:g}, {high:g}]")
        if name in schema.required_names and low == high:
            raise InputError(f"{name} needs a distribution, not one value")
        supports[name] = (low, high)
    return supports

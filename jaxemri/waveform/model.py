"""The interface of a waveform model."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Inexact

from .._io.table_columns import ColumnConventions
from .._jax.split_complex import SplitComplex
from ..errors import InputError, convert_real_numbers, require_known
from .harmonics import Multiplets
from .inspiral import Inspiral, Orbit
from .parameters import Role
from .phase_coordinates import AbstractPhaseCoordinates
from .polarisation import compute_quadrupole_polarisations, rotate_orientation
from .source import AbstractSource
from .status import Cause

# Defining a model class records it here, so that files can name it and sources can default to it.
MODEL_CLASSES: dict[str, type["AbstractModel"]] = {}
_DEFAULT_MODEL_CLASSES: dict[type[AbstractSource], type["AbstractModel"]] = {}


class AbstractModel(eqx.Module):
    """A waveform model: an inspiral, and the amplitude of each track along it.

    With y the polarisations and A the amplitudes, each circular polarisation of a track is
    sum over multipoles of y A exp(2 pi i (n Phi + l gamma + m alpha)), with phases in cycles.

    A subclass sets `source_class`. The first model to name a source class is that class's default.
    Files identify a model by the `name` that its class sets, or else by the class's own name.
    """

    source_class: ClassVar[type[AbstractSource]]
    name: ClassVar[str]
    # Of a time series' peak: the error that interpolating its amplitudes may add.
    amplitude_tolerance: ClassVar[float] = 3e-7
    # Forecasts place no extra nodes within this fraction of the window before a plunge.
    min_relative_timescale: ClassVar[float] = 0.0
    # Whether `plan_harmonics` fills `Multiplets.amplitude_table`.
    has_amplitude_table: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.name = vars(cls).get("name", cls.__qualname__)
        MODEL_CLASSES[cls.name] = cls
        if source_class := vars(cls).get("source_class"):
            default = _DEFAULT_MODEL_CLASSES.get(source_class)
            if default is None or default.name == cls.name:  # a notebook cell may be run again
                _DEFAULT_MODEL_CLASSES[source_class] = cls

    @abc.abstractmethod
    def solve_inspiral(self, source: Any, start: Array, stop: Array, knots: int) -> Inspiral:
        """The orbit over barycentric times [start, stop]. More knots are more precise.

        `stop` may be inf, for the whole inspiral.
        """

    @abc.abstractmethod
    def list_harmonics(self, sparse: bool) -> Multiplets:
        """Every multiplet, in equal groups (first axis) of rising n; padding has weight 0.

        If `sparse`, a weighted sample may replace high n. That is valid for sums of power only.
        """

    @abc.abstractmethod
    def compute_amplitudes(
        self, source: Any, orbit: Orbit, multiplets: Multiplets
    ) -> Inexact[Array, "multipole multiplet m time"]:
        """Real or complex strain amplitudes. Multipoles share a frequency, and add in amplitude."""

    @abc.abstractmethod
    def get_evolving_parameters(self, orbit: Orbit) -> dict[str, Array]:
        """The parameters that are declared to evolve, by name, at each of the orbit's times."""

    def plan_harmonics(
        self, source: Any, inspiral: Inspiral, start: Array, stop: Array, *, sparse: bool
    ) -> tuple[Multiplets, Array, Array]:
        """The groups that one source needs over [start, stop], the highest n, and the cause.

        Time series and forecasts call this once for each source. A model may choose the source's
        harmonics here, and tabulate their amplitudes.
        """
        max_n, cause = find_max_harmonic(self, inspiral, start, stop, sparse=sparse)
        return self.list_harmonics(sparse), max_n, cause

    def specialize(self, source: Any) -> Self:
        """An equivalent model that is cheaper for these sources, whose values may be traced."""
        return self

    def get_discrete_flags(self, source: Any) -> dict[str, Array]:
        """By name, whether a parameter's value is a discrete choice, which `fisher` holds fixed."""
        return {}

    def compute_polarisations(self, source: Any, multiplets: Multiplets) -> SplitComplex:
        """Factors (circular polarisation, multipole, multiplet or 1, m) from the viewing angles.

        They may depend on the `SKY` and `ORIENTATION` parameters only. The default is the pattern
        of one quadrupole that precesses about the spin.
        """
        return compute_quadrupole_polarisations(source)[:, None, None]

    @property
    def has_quadrupole_pattern(self) -> bool:
        """Whether the polarisations are the default's, which have a faster angle maximiser."""
        return type(self).compute_polarisations is AbstractModel.compute_polarisations

    def factor_amplitudes(
        self, source: Any, orbit: Orbit, group: Multiplets
    ) -> tuple[Float[Array, "l m"], Float[Array, "n l time"]] | None:
        """Optionally, the real single-multipole amplitudes of one group as a product of two arrays.

        n must rise by 1, with the same l for each. `strain` is then three times faster.
        """
        return None

    def select_harmonics(self, n: np.ndarray, l: np.ndarray) -> Multiplets:
        """The multiplets with these indices, each of weight 1."""
        with jax.ensure_compile_time_eval():
            groups = jax.tree.map(np.asarray, self.list_harmonics(sparse=False))
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), groups)
        matches = (flat.n == n[..., None]) & (flat.l == l[..., None]) & (flat.weight > 0)
        if not matches.any(-1).all():
            raise InputError(f"the model lacks some of the harmonics with n = {n} and l = {l}")
        return jax.tree.map(lambda leaf: jnp.asarray(leaf[matches.argmax(-1)]), flat)

    def get_max_harmonic(self, orbit: Orbit) -> Array:
        """The largest n that belongs to the signal, at each of the orbit's times."""
        return jnp.full_like(orbit.rapidity, self.list_harmonics(sparse=False).n.max())

    def estimate_relative_cost(self, source: Any, start: float) -> np.ndarray:
        """For each element of a batch, a number that rises with the harmonics needed at `start`.

        A batch sums as many harmonics as any element needs, so callers sort batches by this.
        """
        return np.zeros(source.shape)

    def get_initial_phases(self, source: Any) -> Float[Array, " 3"]:
        """Phi, gamma and alpha at `t_ref`, in cycles."""
        return jnp.stack(list(source.get_values(Role.PHASE).values())) / (2 * np.pi)

    def replace_initial_phases[S: AbstractSource](self, source: S, cycles: Array) -> S:
        """The source for which `get_initial_phases` returns `cycles`, modulo 1."""
        phases = 2 * np.pi * (cycles % 1)
        return source.replace(**dict(zip(source.get_names(Role.PHASE), phases, strict=True)))

    def move_reference_time[S: AbstractSource](self, source: S, orbit: Orbit, t: Array) -> S:
        """The same EMRI with `t_ref` = `t`, given its `orbit` at that one time."""
        moved = source.replace(t_ref=t, **self.get_evolving_parameters(orbit))
        return self.replace_initial_phases(
            moved, orbit.phase_cycles + self.get_initial_phases(source)
        )

    def rotate_source[S: AbstractSource](self, source: S, angle: float | Array) -> S:
        """The source rotated about the line of sight. A quarter turn negates the signal."""
        phases = self.get_initial_phases(source)
        orientation, alpha = rotate_orientation(source, phases[2], angle)
        before, after = (
            self.replace_initial_phases(source, cycles).get_values(Role.PHASE)
            for cycles in (phases, phases.at[2].set(alpha))
        )
        # Phases that the rotation does not change keep their exact values.
        changes = {k: jnp.where(after[k] == before[k], getattr(source, k), after[k]) for k in after}
        return source.replace(**orientation, **changes)

    def get_phase_coordinates(self) -> AbstractPhaseCoordinates | None:
        """Optionally, coordinates in which to sample the orbit, in place of its parameters."""
        return None

    def get_phase_periods(self) -> tuple[float, float, float]:
        """The signal's periods in Phi, gamma and alpha [rad]. Samplers fold by shorter ones."""
        return 2 * np.pi, 2 * np.pi, 2 * np.pi

    def list_trajectory_quantities(
        self, orbit: Orbit, phases: Float[Array, " 3 *time"]
    ) -> list[tuple[str, str, Array]]:
        """The name, unit and values of each attribute of `jaxemri.trajectory`'s result.

        By default these are the evolving parameters and the `phases` [rad], without a final "0".
        """
        values = self.get_evolving_parameters(orbit)
        values |= dict(zip(self.source_class.get_names(Role.PHASE), phases, strict=True))
        units = self.source_class.get_units()
        return [(name.removesuffix("0"), units[name], value) for name, value in values.items()]

    def compute_plunge_parameter(self, source: Any) -> Array:
        """The value, for a plunge at `t_ref`, of the parameter that `t_plunge` replaces."""
        raise InputError(f"the model {self.name} cannot make a source from its plunge")

    def make_source(self, **values: ArrayLike) -> Any:
        """A source from its parameters, or from its values at the plunge and the other ones."""
        source_class = self.source_class
        plunge_names = source_class.get_plunge_names()
        missing = [name for name in plunge_names.values() if name not in values]
        if len(missing) == len(plunge_names):
            return source_class(**values)
        if missing:
            raise InputError(f"the source lacks {', '.join(missing)}")
        if conflicts := sorted(values.keys() & {*plunge_names, "t_ref"}):
            given = " and ".join(plunge_names.values())
            raise InputError(f"{', '.join(conflicts)} cannot be given with {given}")
        for name, parameter in source_class.get_plunge_declarations().items():
            parameter.require_valid(name, convert_real_numbers(name, values[name]))
        [derived] = [old for old, new in plunge_names.items() if new == "t_plunge"]
        values |= {old: values.pop(new) for old, new in plunge_names.items()}
        placeholder = source_class.get_declarations()[derived].get_placeholder()
        source = source_class(**values | {"t_ref": values[derived], derived: placeholder})
        return source.replace(**{derived: self.compute_plunge_parameter(source)})

    def get_column_conventions(self) -> ColumnConventions:
        """Other names and forms under which catalogues give this model's parameters."""
        return ColumnConventions()

    def get_typical_parameters(self) -> dict[str, float]:
        """Defaults for `jaxemri.horizon`: the small mass, and the other intrinsic parameters."""
        return {}

    def require_suitable_default(self, source: Any) -> None:
        """Raise if `source`, which was given without a model, was evidently made by another."""

    def require_likelihood_support(self) -> None:
        """Raise if `Likelihood`, `search` and `sample` cannot use this model."""

    def get_settings(self) -> dict[str, Any]:
        """Values fit for JSON, from which `from_settings` makes this model again."""
        settings = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if eqx.is_array(value):
                settings[field.name] = {"array": np.asarray(value).tolist()}
            elif all(isinstance(x, int | float | str) for x in jax.tree.leaves(value)) and (
                not isinstance(value, eqx.Module)
            ):
                settings[field.name] = value
            elif not eqx.tree_equal(value, field.default):
                raise InputError(
                    f"the model {self.name} cannot be stored in a file: {field.name} is a "
                    f"{type(value).__name__}; override get_settings and from_settings"
                )
        return settings

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """The model that a file's [model] table describes."""
        require_known(settings, [f.name for f in dataclasses.fields(cls)], "the model's settings")

        def decode_value(value: Any) -> Any:
            if isinstance(value, Mapping) and value.keys() == {"array"}:
                return jnp.asarray(value["array"])
            return tuple(value) if isinstance(value, list) else value

        return cls(**{name: decode_value(value) for name, value in settings.items()})


def get_default_model(source_class: type[AbstractSource]) -> AbstractModel:
    """The model that is used for a source class where none is given."""
    for base in source_class.__mro__:
        if base in _DEFAULT_MODEL_CLASSES and base.get_names() == source_class.get_names():
            return _DEFAULT_MODEL_CLASSES[base]()
    raise InputError(f"no model has source_class = {source_class.__name__}")


def resolve_model(source: AbstractSource, model: AbstractModel | None) -> AbstractModel:
    """`model`, checked against the source's class, or else that class's default model."""
    if not isinstance(source, AbstractSource):
        raise InputError(f"expected a jaxemri.Source, not {type(source).__name__}")
    if model is None:
        model = get_default_model(type(source))
        model.require_suitable_default(source)
    if not isinstance(model, AbstractModel):
        raise InputError(f"model must be a waveform model, such as jaxemri.AK(), not {model!r}")
    if differing := sorted({*source.get_names()} ^ {*model.source_class.get_names()}):
        raise InputError(
            f"the model {model.name} takes a {model.source_class.__name__}, not a "
            f"{type(source).__name__}: they differ in {', '.join(differing)}"
        )
    return model.specialize(source)


def find_max_harmonic(
    model: AbstractModel, inspiral: Inspiral, start: Array, stop: Array, *, sparse: bool
) -> tuple[Array, Array]:
    """The highest n needed in a window, and the cause: the inspiral's, or too many harmonics."""
    needed = model.get_max_harmonic(jax.lax.stop_gradient(inspiral(jnp.stack([start, stop]))))
    available = model.list_harmonics(sparse).n.max()
    # Power per unit time falls as 1/n on a widening ellipse, so the roundest part decides a sum.
    is_supported = (needed.min() if sparse else needed.max()) <= available
    has_no_signal = inspiral.cause >= Cause.ALREADY_PLUNGED
    cause = jnp.where(is_supported | has_no_signal, inspiral.cause, Cause.TOO_ECCENTRIC)
    return jnp.where(is_supported & ~has_no_signal, needed.max(), 0), cause

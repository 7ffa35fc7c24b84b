"""The base class of sources: one EMRI's parameters, or a batch of them."""

import dataclasses
import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._io.printing import format_fields, format_range, has_concrete_values
from ..errors import InputError, convert_real_numbers, is_concrete, require_known
from .parameters import TIME, Parameter, Role

# Finite differences step across closed limits, where the equations are still smooth.
_LIMIT_TOLERANCE = 1e-4


class AbstractSource(eqx.Module):
    """One EMRI, or a batch of them if any parameter is an array.

    A subclass declares each parameter with `declare_field`, and then `t_ref: Array`. It needs two
    `SKY` parameters and one `DISTANCE`. The default methods of `AbstractModel` also need two
    `ORIENTATION` parameters (the spin's polar angle and longitude) and three `PHASE` parameters
    (Phi, gamma and alpha).

    Attributes:
        t_ref: barycentric time at which the initial values hold [s].
    """

    t_ref: eqx.AbstractVar[Array]

    def __init__(self, *, t_ref: ArrayLike = 0.0, **parameters: ArrayLike) -> None:
        declarations = self.get_declarations()
        require_known(parameters, declarations, "the source's parameters")
        if missing := [name for name in declarations if name not in parameters]:
            raise InputError(f"the source lacks {', '.join(missing)}")
        values = {k: convert_real_numbers(k, v) for k, v in (parameters | {"t_ref": t_ref}).items()}
        try:
            shape = np.broadcast_shapes(*{value.shape for value in values.values()})
        except ValueError:
            shapes = ", ".join(f"{k} {v.shape}" for k, v in values.items() if v.ndim)
            raise InputError(f"the parameters' shapes do not broadcast: {shapes}") from None
        for name, value in values.items():
            declarations.get(name, TIME).require_valid(name, value)
        if not shape:
            for low, high in self.list_ordered_pairs():
                pair = values[low], values[high]
                if is_concrete(pair) and np.asarray(pair[0]) >= np.asarray(pair[1]):
                    raise InputError(f"{low} ({pair[0]}) must be smaller than {high} ({pair[1]})")
        # One transfer for all costs a fraction of one for each.
        on_host = {k: np.full(shape, v) for k, v in values.items() if isinstance(v, np.ndarray)}
        for name, value in (values | jax.device_put(on_host)).items():
            setattr(self, name, value if value.shape == shape else jnp.broadcast_to(value, shape))

    @classmethod
    def get_declarations(cls) -> Mapping[str, Parameter]:
        """Every parameter but `t_ref`, ordered by role and then as declared."""
        return _collect_declarations(cls)

    @classmethod
    def get_names(cls, *roles: Role) -> tuple[str, ...]:
        """The names of the parameters with these roles, or of all of them."""
        declarations = cls.get_declarations().items()
        return tuple(name for name, p in declarations if not roles or p.role in roles)

    @classmethod
    def get_mass_names(cls) -> tuple[str, ...]:
        """The names of the redshifted masses, the lightest body's first."""
        masses = {k: p for k, p in cls.get_declarations().items() if p.unit == "Msun"}
        return tuple(sorted(masses, key=lambda name: masses[name].get_placeholder()))

    @classmethod
    def get_plunge_names(cls) -> dict[str, str]:
        """For each parameter that `from_plunge` replaces, the name of the replacing argument."""
        return {k: p.plunge_name for k, p in cls.get_declarations().items() if p.plunge_name}

    @classmethod
    def get_plunge_declarations(cls) -> dict[str, Parameter]:
        """The declarations of the values at the plunge, and of `t_plunge`, which any source has."""
        declarations = cls.get_declarations()
        at_plunge = {new: declarations[old] for old, new in cls.get_plunge_names().items()}
        return at_plunge | {"t_plunge": TIME}

    @classmethod
    def get_units(cls) -> dict[str, str]:
        """The unit of each parameter, plunge value and source-frame mass, and of `t_ref`."""
        declarations = {**cls.get_declarations(), **cls.get_plunge_declarations(), "t_ref": TIME}
        masses = {f"{name}_source": "Msun" for name in cls.get_mass_names()}
        return {name: parameter.unit for name, parameter in declarations.items()} | masses

    @classmethod
    def get_population_defaults(cls) -> dict[str, float | tuple[float, float]]:
        """A number or a uniform range for each parameter that a population may omit."""
        return {}

    @classmethod
    def list_ordered_pairs(cls) -> list[tuple[str, str]]:
        """Pairs of parameters of which the first must be smaller: by default, the two masses."""
        masses = cls.get_mass_names()
        return [(masses[0], masses[1])] if len(masses) == 2 else []

    @classmethod
    def from_unchecked(cls, values: Mapping[str, Any]) -> Self:
        """From every parameter and `t_ref`, without checks, conversion or broadcasting."""
        structure, leaf_names = _get_tree_layout(cls)
        return jax.tree.unflatten(structure, [values[name] for name in leaf_names])

    def replace(self, **changes: ArrayLike) -> Self:
        """A copy with some parameters changed."""
        return type(self)(**(self.to_dict() | changes))

    def replace_unchecked(self, **changes: Any) -> Self:
        """`replace` without checks or conversion, so that NumPy values stay on the host."""
        return self.from_unchecked(self.to_dict() | changes)

    def to_dict(self) -> dict[str, Array]:
        """The parameters and `t_ref`, by name."""
        return {name: getattr(self, name) for name in (*self.get_declarations(), "t_ref")}

    def get_values(self, role: Role) -> dict[str, Array]:
        """The parameters with this role, by name."""
        return {name: getattr(self, name) for name in self.get_names(role)}

    def get_distance(self) -> Array:
        """The luminosity distance [Gpc]."""
        return getattr(self, self.get_names(Role.DISTANCE)[0])

    def replace_distance(self, distance: ArrayLike) -> Self:
        return self.replace(**{self.get_names(Role.DISTANCE)[0]: distance})

    def get_direction(self, role: Role) -> tuple[Array, Array]:
        """The ecliptic latitude and longitude of the source (`SKY`) or spin (`ORIENTATION`)."""
        polar_name, longitude_name = self.get_names(role)[:2]
        latitude = self._convert_polar_angle(polar_name, getattr(self, polar_name))
        return latitude, getattr(self, longitude_name)

    @classmethod
    def convert_direction(cls, role: Role, latitude: Any, longitude: Any) -> dict[str, Any]:
        """The parameters, by name, for which `get_direction(role)` returns these angles."""
        polar_name, longitude_name = cls.get_names(role)[:2]
        return {
            polar_name: cls._convert_polar_angle(polar_name, latitude),
            longitude_name: longitude,
        }

    def replace_direction(self, role: Role, latitude: ArrayLike, longitude: ArrayLike) -> Self:
        return self.replace(**self.convert_direction(role, latitude, longitude))

    @classmethod
    def _convert_polar_angle(cls, name: str, angle: Any) -> Any:
        return np.pi / 2 - angle if cls.get_declarations()[name].angle == "colatitude" else angle

    def replace_invalid(self) -> tuple[Self, Array]:
        """The source with placeholders for each invalid batch element, and which are valid."""
        values, declarations = self.to_dict(), {**self.get_declarations(), "t_ref": TIME}
        checks = [p.contains(values[name], _LIMIT_TOLERANCE) for name, p in declarations.items()]
        checks += [values[low] < values[high] for low, high in self.list_ordered_pairs()]
        is_valid = jnp.all(jnp.stack(checks), axis=0)
        kept = {
            k: jnp.where(is_valid, values[k], p.get_placeholder()) for k, p in declarations.items()
        }
        return self.from_unchecked(kept), is_valid

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch; () for one source."""
        return jnp.shape(getattr(self, self.get_names()[0]))

    def __getitem__(self, index: Any) -> Self:
        """Elements of a batch."""
        if not self.shape:
            raise TypeError("a single source has no members")
        if isinstance(index, int) and not -self.shape[0] <= index < self.shape[0]:
            raise IndexError(f"no source {index} in a batch of {self.shape[0]}")
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        title = type(self).__name__ + (f"(batch of shape {self.shape})" if self.shape else "")
        lines = {name: format_range(value, ".10g") for name, value in self.to_dict().items()}
        return format_fields(title, lines, self.get_units())


@functools.cache
def _collect_declarations(source_class: type[AbstractSource]) -> Mapping[str, Parameter]:
    fields = [field for field in dataclasses.fields(source_class) if field.name != "t_ref"]
    if undeclared := [field.name for field in fields if "parameter" not in field.metadata]:
        raise InputError(
            f"{source_class.__name__}.{undeclared[0]} must be declared with "
            "declare_field(Parameter(...))"
        )
    fields.sort(key=lambda field: field.metadata["parameter"].role.value)
    roles = [field.metadata["parameter"].role for field in fields]
    if (roles.count(Role.SKY), roles.count(Role.DISTANCE)) != (2, 1):
        raise InputError(f"{source_class.__name__} must declare two SKY and one DISTANCE parameter")
    return MappingProxyType({field.name: field.metadata["parameter"] for field in fields})


@functools.cache
def _get_tree_layout(source_class: type[AbstractSource]) -> tuple[Any, list[str]]:
    """The pytree structure of a source class, and the name of each leaf."""
    placeholders = {k: p.get_placeholder() for k, p in source_class.get_declarations().items()}
    paths, structure = jax.tree.flatten_with_path(source_class(**placeholders))
    return structure, [path[0].name for path, _ in paths]

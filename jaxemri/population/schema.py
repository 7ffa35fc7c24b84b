"""The parameters of a population, derived from the declarations of a source class.

A population describes each source at its plunge and in its own frame. A redshifted mass `x` becomes
`x_source`, the distance becomes the redshift `z`, an evolving parameter becomes its value at the
plunge, and an inclination `x` becomes `cos_x`.
"""

import dataclasses
import functools
from collections.abc import Mapping

from ..cosmology import HIGHEST_REDSHIFT
from ..errors import InputError
from ..models.registry import DEFAULT_MODEL
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource

DEFAULT_SOURCE_CLASS = DEFAULT_MODEL.source_class
REDSHIFT = "z"
PLUNGE_TIME = "t_plunge"
_MASS_LIMITS = (1e-300, float("inf"))


@dataclasses.dataclass(frozen=True)
class PopulationSchema:
    """The names and limits of a population's parameters.

    Attributes:
        limits: of every intrinsic parameter and the redshift, in the order of their random draws.
        defaults: a number or a uniform range, for the parameters that the user may omit.
        redshifted_masses: the source's field for the central mass, then for the companion's.
        constant_names: the other fields that do not evolve and are no angles, such as a spin.
        inclinations: the source's field for each cosine.
        distance: the source's field for the luminosity distance.
    """

    limits: Mapping[str, tuple[float, float]]
    defaults: Mapping[str, float | tuple[float, float]]
    redshifted_masses: Mapping[str, str]
    constant_names: tuple[str, ...]
    inclinations: Mapping[str, str]
    distance: str

    @property
    def central_mass(self) -> str:
        return next(iter(self.redshifted_masses))

    @property
    def companion_mass(self) -> str:
        return list(self.redshifted_masses)[1]

    @property
    def inverse_distance(self) -> str:
        return f"inverse_{self.distance}"

    @property
    def required_names(self) -> tuple[str, str]:
        """The parameters that every event measures and that always have a density."""
        return self.central_mass, REDSHIFT

    @property
    def inferable_names(self) -> tuple[str, ...]:
        """The parameters that can have hyperparameters. Mock events measure all of them."""
        return (*self.required_names, *self.constant_names, self.companion_mass)

    @property
    def coordinates(self) -> dict[str, str]:
        """For each coordinate that events may have, the parameter that it measures."""
        coordinates = dict.fromkeys((REDSHIFT, self.distance, self.inverse_distance), REDSHIFT)
        for name, field in self.redshifted_masses.items():
            coordinates |= {field: name, name: name}
        return coordinates | {name: name for name in self.limits if name not in coordinates}


@functools.cache
def get_schema(source_class: type[AbstractSource]) -> PopulationSchema:
    declarations, mass_fields = source_class.get_declarations(), source_class.get_mass_names()
    if len(mass_fields) != 2 or PLUNGE_TIME not in source_class.get_plunge_names().values():
        raise InputError(
            f"a population needs two masses and a parameter with plunge_name={PLUNGE_TIME!r}, "
            f"which {source_class.__name__} does not declare"
        )
    masses = {f"{field}_source": field for field in reversed(mass_fields)}
    constants, plunge_values, inclinations = {}, {}, {}
    for field in source_class.get_names(Role.INTRINSIC):
        parameter = declarations[field]
        if field in mass_fields or parameter.plunge_name == PLUNGE_TIME:
            continue
        if parameter.plunge_name:
            plunge_values[parameter.plunge_name] = parameter.range
        elif parameter.angle == "colatitude":
            inclinations[f"cos_{field}"] = field
        else:
            constants[field] = parameter.range
    central_mass, companion_mass = masses
    isotropic = dict.fromkeys(inclinations, (-1.0, 1.0))
    limits = {central_mass: _MASS_LIMITS, REDSHIFT: (0.0, HIGHEST_REDSHIFT), **constants}
    return PopulationSchema(
        limits=limits | {companion_mass: _MASS_LIMITS} | plunge_values | isotropic,
        defaults=isotropic | source_class.get_population_defaults(),
        redshifted_masses=masses,
        constant_names=tuple(constants),
        inclinations=inclinations,
        distance=source_class.get_names(Role.DISTANCE)[0],
    )

"""The coordinates in which events are measured, and their conversion to a population's."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit
from ..cosmology import Cosmology
from ..errors import InputError, require_known
from .population import Population
from .schema import REDSHIFT, PopulationSchema


def select_coordinates(population: Population, coordinates: Sequence[str]) -> list[str]:
    """Return those of the events' `coordinates` that have a density, in the order of integration.

    The distance is first, because the masses' ranges depend on it. The central mass is last,
    because its range is the least likely to truncate an event.
    """
    schema = population.schema
    require_known(coordinates, schema.coordinates, "the events' coordinates")
    selected = {}
    for parameter in schema.limits:
        options = [name for name, measured in schema.coordinates.items() if measured == parameter]
        given = [name for name in coordinates if name in options]
        if len(given) > 1:
            raise InputError(f"the events have both {' and '.join(given)}; keep only one")
        if not given and parameter in population.inferred:
            raise InputError(f"the events lack {' or '.join(options)}, which the population needs")
        if given and parameter in population.ranges:
            selected[parameter] = given[0]
    ranks = {REDSHIFT: -1, schema.companion_mass: 1, schema.central_mass: 2}
    return [selected[name] for name in sorted(selected, key=lambda name: ranks.get(name, 0))]


def compute_distance_limits(name: str, population: Population, cosmology: Cosmology) -> np.ndarray:
    """Return the population's range of redshift in the distance coordinate `name`."""
    redshifts = np.array(population.ranges[REDSHIFT])
    if name == REDSHIFT:
        return redshifts
    distances = np.asarray(cosmology.distance_gpc(redshifts))
    with np.errstate(divide="ignore"):
        return distances if name == population.schema.distance else 1 / distances[::-1]


@jit
def _compute_redshift_and_slope(cosmology: Cosmology, distance: Array) -> tuple[Array, Array]:
    return jax.jvp(cosmology.redshift, (distance,), (jnp.ones_like(distance),))


def convert_to_redshift(
    name: str, values: np.ndarray, schema: PopulationSchema, cosmology: Cosmology
) -> tuple[np.ndarray, np.ndarray]:
    """Return z and |dz / d(value)| for the distance coordinate `name`; NaN for invalid values."""
    if name == REDSHIFT:
        return np.where(values >= 0, values, np.nan), np.ones_like(values)
    is_inverse = name == schema.inverse_distance
    with np.errstate(divide="ignore"):
        distance = 1 / values if is_inverse else values
    z, slope = jax.device_get(_compute_redshift_and_slope(cosmology, jax.device_put(distance)))
    return z, np.where(np.isnan(z), np.nan, slope) * (distance**2 if is_inverse else 1)


def convert_to_source_frame(
    nodes: Mapping[str, np.ndarray], schema: PopulationSchema, cosmology: Cosmology
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the parameters at `nodes`, and ln |d(parameters) / d(coordinates)|."""
    distance_name, *other_names = nodes
    z, jacobian = convert_to_redshift(distance_name, nodes[distance_name], schema, cosmology)
    points = {REDSHIFT: z}
    for name in other_names:
        scale = 1 + z if name in schema.redshifted_masses.values() else 1
        points[schema.coordinates[name]], jacobian = nodes[name] / scale, jacobian / scale
    return points, np.log(jacobian)

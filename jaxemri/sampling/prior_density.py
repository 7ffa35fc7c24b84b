"""A `Prior` as a density for compiled code: its values for a source, its bounds and symmetries."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..errors import InputError
from ..inference.symmetries import Symmetries, wrap_angle
from ..prior import Prior
from ..ranges import Range
from ..waveform.inspiral import Inspiral
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from ..waveform.trajectory import shift_reference_time

DEFAULT_DISTANCE_RANGE = Range(1e-6, 1e3, "log_uniform")  # Gpc; from the Galaxy to z = 100
_STANDARD_LIMITS = (0.5, 1.0)  # valid on every scale


def add_default_distance(prior: Prior) -> Prior:
    """Return `prior`, with `DEFAULT_DISTANCE_RANGE` if it has no range of the distance."""
    if not isinstance(prior, Prior):
        raise InputError(f"expected a jaxemri.Prior, not {type(prior).__name__}")
    [name] = prior.source_class.get_names(Role.DISTANCE)
    return (
        prior
        if name in dict(prior.stated_ranges)
        else prior.replace(**{name: DEFAULT_DISTANCE_RANGE})
    )


class PriorDensity(eqx.Module):
    """The quantities that a prior bounds: its parameters, `Prior.names`, and then its cuts.

    The limits and the reference time are arrays, so priors that differ only in those share
    compiled programs.
    """

    model: AbstractModel
    t_ref: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    log_normalization: np.ndarray
    parameter_names: tuple[str, ...] = eqx.field(static=True)
    cut_names: tuple[str, ...] = eqx.field(static=True)
    fixed_names: tuple[str, ...] = eqx.field(static=True)
    scales: tuple[str, ...] = eqx.field(static=True)  # of the free parameters
    has_plunge_range: bool = eqx.field(static=True)
    symmetries: Symmetries = eqx.field(static=True)

    def __init__(self, prior: Prior) -> None:
        source_class, ranges = prior.source_class, prior.ranges
        counts = [len(source_class.get_names(role)) for role in (Role.ORIENTATION, Role.PHASE)]
        if counts != [2, 3]:
            raise InputError(
                "sampling needs two ORIENTATION and three PHASE parameters, but "
                f"{source_class.__name__} declares {counts[0]} and {counts[1]}"
            )
        self.model, self.t_ref = prior.model, np.asarray(prior.t_ref)
        self.parameter_names, self.cut_names = prior.names, prior.cut_names
        self.lower = np.array([ranges[name].low for name in self.names], float)
        self.upper = np.array([ranges[name].high for name in self.names], float)
        self.fixed_names = tuple(k for k in prior.names if ranges[k].low == ranges[k].high)
        free_ranges = [ranges[name] for name in prior.names if name not in self.fixed_names]
        self.scales = tuple(each.scale for each in free_ranges)
        self.log_normalization = np.asarray(
            sum(
                each.log_density(1.0, np)
                - Range(*_STANDARD_LIMITS, each.scale).log_density(1.0, np)
                for each in free_ranges
            ),
            float,
        )
        self.has_plunge_range, self.symmetries = (
            prior.has_plunge_range,
            Symmetries.from_prior(prior),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.parameter_names, *self.cut_names)

    @property
    def fixed_indices(self) -> np.ndarray:
        return np.flatnonzero([name in self.fixed_names for name in self.parameter_names])

    @property
    def free_indices(self) -> np.ndarray:
        return np.flatnonzero([name not in self.fixed_names for name in self.parameter_names])

    @property
    def is_bounded(self) -> np.ndarray:
        """For each quantity, whether it has limits that a source can cross."""
        return ~np.isin(self.names, [*self.fixed_names, *self.symmetries.periodic_names])

    def list_azimuths(self) -> list[str]:
        declarations = self.model.source_class.get_declarations()
        return [name for name, parameter in declarations.items() if parameter.is_periodic]

    def wrap_azimuth(self, name: str, angles: Any) -> Any:
        """Return the images of `angles` nearest to the range of the azimuth `name`."""
        index = self.names.index(name)
        middle = (self.lower[index] + self.upper[index]) / 2
        return middle + wrap_angle(angles - middle)

    def compute_values(
        self, source: AbstractSource, inspiral: Inspiral
    ) -> Float[Array, " quantity"]:
        """Of one source, whose `inspiral` includes `t_ref`, and its end if `has_plunge_range`."""

        def compute_parameters(time: Any) -> dict[str, Array]:
            return shift_reference_time(source, self.model, inspiral, time).to_dict()

        values = compute_parameters(self.t_ref)
        if self.has_plunge_range:
            clock = inspiral.time_map
            final = compute_parameters(jnp.minimum(inspiral.end, 2 * clock.stop - clock.start))
            values |= {new: final[old] for old, new in source.get_plunge_names().items()}
            values["t_plunge"] = inspiral.end
            if "t_plunge" in self.parameter_names:
                values |= {name: final[name] for name in source.get_names(Role.PHASE)}
        values |= {name: self.wrap_azimuth(name, values[name]) for name in self.list_azimuths()}
        return jnp.stack([values[name] for name in self.names])

    def compute_excess(self, values: Float[Array, " quantity"]) -> Float[Array, " quantity"]:
        """Return how far each quantity is beyond its bounds."""
        excess = jnp.maximum(jnp.maximum(self.lower - values, values - self.upper), 0)
        return jnp.where(self.is_bounded, excess, 0)

    def compute_log_density(self, values: Float[Array, " quantity"]) -> Float[Array, ""]:
        """Of the free parameters, continued beyond the bounds and cuts."""
        terms = [
            Range(*_STANDARD_LIMITS, scale).log_density(values[index])
            for index, scale in zip(self.free_indices, self.scales, strict=True)
        ]
        return jnp.stack(terms).sum() + self.log_normalization

    def find_constant_parameters(self, time: float) -> dict[str, float | None]:
        """Return the parameters of a source with `t_ref` = `time` that the prior determines.

        The value is None where it follows from values that are fixed at another time.
        """
        source_class = self.model.source_class
        fixed: dict[str, Any] = {self.names[i]: self.lower[i] for i in self.fixed_indices}
        if time == self.t_ref and "t_plunge" not in self.parameter_names:
            return fixed
        declarations, phases = source_class.get_declarations(), source_class.get_names(Role.PHASE)
        evolving = [name for name, parameter in declarations.items() if parameter.evolves]
        constants = {
            k: v for k, v in fixed.items() if k in declarations.keys() - {*evolving, *phases}
        }
        intrinsic_count = len(source_class.get_names(Role.INTRINSIC))
        if fixed.keys() >= set(self.parameter_names[:intrinsic_count]):
            return constants | dict.fromkeys([*evolving, *(k for k in phases if k in fixed)])
        return constants

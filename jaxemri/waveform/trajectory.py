"""The orbit of a source, for users."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._io.printing import format_fields, format_range, has_concrete_values
from ..errors import InputError, as_float64, require_positive
from .inspiral import Inspiral
from .model import AbstractModel, resolve_model
from .per_source import per_source
from .source import AbstractSource
from .status import Status
from .synthesis import PRECISE_KNOT_COUNT, convert_times


class Trajectory(eqx.Module):
    """The orbit at each requested time. The model names its quantities, which are attributes.

    Phases are in radians, and not wrapped. Where `active` is false, as it is from the plunge on,
    the quantities keep their nearest values.
    """

    units: tuple[tuple[str, str], ...] = eqx.field(static=True)
    values: dict[str, Array]
    active: Array

    def __getattr__(self, name: str) -> Array:
        if name not in vars(self).get("values", ()):
            raise AttributeError(f"the trajectory has no {name!r}")
        return self.values[name]

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        active = f"{np.count_nonzero(self.active):,} of {np.size(self.active):,}"
        lines = {name: format_range(self.values[name], ".7g") for name, _ in self.units}
        title = f"Trajectory(shape {np.shape(self.active)}, active at {active})"
        return format_fields(title, lines, dict(self.units))


def trajectory(
    source: AbstractSource, t: ArrayLike, *, model: AbstractModel | None = None
) -> Trajectory:
    """The orbit at barycentric times `t` [s], in any order, before or after `source.t_ref`."""
    return _compute_trajectory(source, convert_times(t), resolve_model(source, model))


@per_source(chunk=64, any_size=False)
def _compute_trajectory(
    source: AbstractSource, t: Array, model: AbstractModel
) -> tuple[Trajectory, Array]:
    inspiral = model.solve_inspiral(source, t.min(), t.max(), PRECISE_KNOT_COUNT)
    orbit = inspiral(t)
    phases = (
        2
        * np.pi
        * (orbit.phase_cycles + model.get_initial_phases(source).reshape(3, *(1,) * t.ndim))
    )
    quantities = model.list_trajectory_quantities(orbit, phases)
    units = tuple((name, unit) for name, unit, _ in quantities)
    values = {name: value for name, _, value in quantities}
    return Trajectory(units, values, inspiral.is_active(t)), inspiral.cause


def plunge_time(source: AbstractSource, *, model: AbstractModel | None = None) -> Array:
    """The barycentric time [s] at which the signal ends."""
    return _compute_plunge_time(source, resolve_model(source, model))


@per_source(chunk=64)
def _compute_plunge_time(source: AbstractSource, model: AbstractModel) -> tuple[Array, Array]:
    inspiral = model.solve_inspiral(source, source.t_ref, jnp.array(np.inf), PRECISE_KNOT_COUNT)
    return inspiral.end, inspiral.cause


def at_time[S: AbstractSource](
    source: S, t_ref: ArrayLike, *, model: AbstractModel | None = None
) -> S:
    """The same EMRI, with its initial values moved to `t_ref` [s], or to its end if earlier.

    An array of times broadcasts with the shape of a batch.
    """
    model, t_ref = resolve_model(source, model), as_float64("t_ref", t_ref)
    if not t_ref.ndim:
        return _move_to_time(source, t_ref, model)
    try:
        shape = np.broadcast_shapes(source.shape, t_ref.shape)
    except ValueError:
        raise InputError(
            f"t_ref has shape {t_ref.shape}, which does not broadcast with the source's "
            f"{source.shape}"
        ) from None
    batch = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape).ravel(), (source, t_ref))
    moved = jax.vmap(lambda source, t: _move_to_time(source, t, model))(*batch)
    return jax.tree.map(lambda leaf: leaf.reshape(shape), moved)


@per_source(chunk=64)
def _move_to_time[S: AbstractSource](
    source: S, t_ref: Array, model: AbstractModel
) -> tuple[S, Array]:
    inspiral = model.solve_inspiral(source, t_ref, t_ref, PRECISE_KNOT_COUNT)
    return shift_reference_time(source, model, inspiral, t_ref), inspiral.cause


def shift_reference_time[S: AbstractSource](
    source: S, model: AbstractModel, inspiral: Inspiral, t_ref: Array
) -> S:
    """`at_time` for one valid source, whose `inspiral` includes `t_ref`."""
    t_ref = jnp.clip(t_ref, inspiral.begin, inspiral.end)
    return model.move_reference_time(source, inspiral(t_ref), t_ref)


def status(
    source: AbstractSource,
    *,
    duration: ArrayLike,
    start: ArrayLike = 0.0,
    model: AbstractModel | None = None,
) -> Status:
    """Why the signal in a window of `duration` [s] is cut short, absent or NaN, if it is."""
    require_positive("duration", duration)
    start = as_float64("start", start)
    stop = start + as_float64("duration", duration)
    return _compute_status(source, start, stop, resolve_model(source, model))[1]


@per_source(chunk=64, strict=False)
def _compute_status(
    source: AbstractSource, start: Array, stop: Array, model: AbstractModel
) -> tuple[None, Array]:
    inspiral = model.solve_inspiral(source, start, stop, PRECISE_KNOT_COUNT)
    return None, model.plan_harmonics(source, inspiral, start, stop, sparse=False)[2]

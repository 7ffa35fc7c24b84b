"""Exact and approximate symmetries of a signal, from the declarations of its source class.

A half turn about the line of sight leaves any gravitational wave unchanged, and so does a shift of
Phi, gamma or alpha by the model's period in it. The loud harmonics are also unchanged by some
quarter turns and half periods, and the detector's response is nearly even on the sky.
"""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._jax.batching import map_in_batches
from .._jax.compiling import jit
from ..prior import Prior
from ..ranges import get_default_range
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource

_FULL_CIRCLE = 2 * np.pi - 0.02  # 2 pi is often typed as 6.28
_BATCH_SIZE = 64  # the largest number of images of one source
# The shifts of Phi, gamma and alpha that can leave a quadrupole's loud tracks unchanged up to a
# common sign, which a quarter turn about the line of sight then removes.
_IMAGE_SHIFTS = np.array([np.pi, np.pi / 2, np.pi])


def wrap_angle(angle: Any, period: Any = 2 * np.pi) -> Any:
    """Return the angle's image nearest to 0, for NumPy or JAX arrays."""
    return angle - period * (angle / period).round()


def compute_sky_direction(latitude: ArrayLike, longitude: ArrayLike) -> np.ndarray:
    """Return the ecliptic unit vectors (..., 3) to these sky positions."""
    cos = np.cos(latitude)
    return np.stack([cos * np.cos(longitude), cos * np.sin(longitude), np.sin(latitude)], -1)


def list_sky_mirrors(latitude: float, longitude: float) -> np.ndarray:
    """Return rows (latitude, longitude): this position, its mirror in the ecliptic, and both + pi.

    The mirror has the same Roemer delay, and the antipode the same long-wavelength response.
    """
    return np.array([(sign * latitude, longitude + x) for x in (0, np.pi) for sign in (1, -1)])


def transform_source[S: AbstractSource](
    source: S, model: AbstractModel, rotation: Float[Array, ""], phase_shifts: Float[Array, " 3"]
) -> S:
    """Rotate one source about the line of sight, then shift Phi, gamma and alpha [rad]."""
    source = model.rotate_source(source, rotation)
    cycles = model.get_initial_phases(source) + phase_shifts / (2 * np.pi)
    return model.replace_initial_phases(source, cycles)


def transform_sources[S: AbstractSource](
    sources: S, model: AbstractModel, rotations: ArrayLike, phase_shifts: ArrayLike = 0.0
) -> S:
    """Apply `transform_source` along one broadcast axis. The result has NumPy arrays."""
    shape = np.broadcast_shapes(
        (1,), sources.shape, np.shape(rotations), np.shape(phase_shifts)[:-1]
    )
    rows = jax.tree.map(lambda x: np.full(shape, x, float), (sources, np.asarray(rotations)))
    rows = (*rows, np.full((*shape, 3), phase_shifts, float))
    return map_in_batches(lambda batch: _transform_batch(model, *batch), rows, _BATCH_SIZE)


@jit
def _transform_batch[S: AbstractSource](
    model: AbstractModel, sources: S, rotations: Array, phase_shifts: Array
) -> S:
    return jax.vmap(lambda source, *change: transform_source(source, model, *change))(
        sources, rotations, phase_shifts
    )


def flip_faint_harmonics[S: AbstractSource](source: S, model: AbstractModel) -> S:
    """Return the image in which l = 2 and l = -2 are unchanged, and l = 0 changes sign."""
    images = transform_sources(source, model, np.pi / 2, np.array([0, np.pi / 2, 0]))
    return jax.tree.map(lambda leaf: np.asarray(leaf[0]), images)


@dataclasses.dataclass(frozen=True)
class Symmetries:
    """The exact symmetries of a model that a prior shares.

    Attributes:
        periodic_names: the azimuths whose range is a full circle.
        wraps_phase: for Phi, gamma and alpha, whether the prior is invariant under a shift.
        phase_periods: of the posterior in those three [rad].
        folded_periods: the azimuths in which the posterior has a period below 2 pi, with it.
        has_half_turn: whether the prior is invariant under a half turn about the line of sight.
    """

    periodic_names: tuple[str, ...]
    wraps_phase: tuple[bool, ...]
    phase_periods: tuple[float, ...]
    folded_periods: tuple[tuple[str, float], ...]
    has_half_turn: bool

    @classmethod
    def from_prior(cls, prior: Prior) -> "Symmetries":
        ranges, declarations = prior.ranges, prior.source_class.get_declarations()
        periodic = [k for k, p in declarations.items() if p.is_periodic]
        periodic = [name for name in periodic if ranges[name].width > _FULL_CIRCLE]
        dependents = _list_phase_dependents(prior.model)
        wraps_phase = [set(names) <= set(periodic) for names in dependents]
        # A period that shifts several parameters at once is sampled as separate modes.
        periods = [
            period if wraps and len(names) == 1 else 2 * np.pi
            for period, wraps, names in zip(
                prior.model.get_phase_periods(), wraps_phase, dependents, strict=True
            )
        ]
        folded = [(k[0], x) for k, x in zip(dependents, periods, strict=True) if x < _FULL_CIRCLE]
        polar, longitude = prior.source_class.get_names(Role.ORIENTATION)
        is_isotropic = ranges[polar] == get_default_range(declarations[polar])
        has_half_turn = is_isotropic and longitude in periodic and wraps_phase[2]
        return cls(
            tuple(periodic), tuple(wraps_phase), tuple(periods), tuple(folded), has_half_turn
        )


def _list_phase_dependents(model: AbstractModel) -> list[list[str]]:
    """Return, for Phi, gamma and alpha, the `PHASE` parameters that a shift of it changes."""
    declarations = model.source_class.get_declarations()
    values = {name: parameter.get_placeholder() for name, parameter in declarations.items()}
    source = model.source_class.from_unchecked(values | {"t_ref": 0.0})
    phases = transform_sources(source, model, 0.0, np.eye(4, 3, -1)).get_values(Role.PHASE)
    changes = {name: np.abs(wrap_angle(x[1:] - x[0])) for name, x in phases.items()}
    return [[name for name in changes if changes[name][index] > 1e-6] for index in range(3)]


def list_symmetry_images[S: AbstractSource](
    source: S, model: AbstractModel, symmetries: Symmetries
) -> list[S]:
    """Return the sources with this orbit and sky position whose loud harmonics may be the same.

    Images under the exact `symmetries` are listed once.
    """
    rotations = np.pi / 2 * np.arange(2 if symmetries.has_half_turn else 4)
    shifts = [
        np.arange(0, period - 1e-6, step)
        for period, step in zip(symmetries.phase_periods, _IMAGE_SHIFTS, strict=True)
    ]
    changes = np.array(list(itertools.product(rotations, *shifts)))
    images = transform_sources(source, model, changes[:, 0], changes[:, 1:])
    return [jax.tree.map(lambda x, i=i: np.asarray(x[i]), images) for i in range(len(changes))]


def clip_to_limits[S: AbstractSource](source: S) -> S:
    """Return the nearest source within the intrinsic parameters' limits, with NumPy values.

    An evolving parameter is reflected at its lower limit instead. That limit, a circular orbit,
    is degenerate in the phases.
    """
    values = {name: np.asarray(value) for name, value in source.to_dict().items()}
    for name in source.get_names(Role.INTRINSIC):
        parameter, value = source.get_declarations()[name], values[name]
        low, high = parameter.range
        if parameter.evolves and np.isfinite(low):
            value = np.where(value < low, 2 * low - value, value)
        values[name] = np.asarray(np.clip(value, low, high))
    return source.from_unchecked(values)


def normalize_angles[S: AbstractSource](source: S, model: AbstractModel) -> S:
    """Return the same source with every angle in its usual range, and `clip_to_limits` applied."""
    # Beyond a pole of the sky both polarisation axes change sign, which leaves the signal. Beyond
    # a pole of the spin the origin of alpha does, and a rotation by 0 accounts for that.
    source = jax.tree.map(lambda leaf: leaf[0], transform_sources(source, model, 0.0))
    latitude, longitude = source.get_direction(Role.SKY)
    longitude = (longitude + np.pi * (np.cos(latitude) < 0)) % (2 * np.pi)
    sky = source.convert_direction(Role.SKY, np.arcsin(np.sin(latitude)), longitude)
    return clip_to_limits(source.replace_unchecked(**sky))

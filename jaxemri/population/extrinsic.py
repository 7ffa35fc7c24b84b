"""Uniform plunge times and isotropic angles, from coordinates in a unit cube.

Each coordinate changes one thing that the SNR depends on: the season of the plunge, the source's
angle from the detector's axis, the spin's angle from the line of sight. Any mapping would give the
same distribution, but this one makes quasi-random and importance sampling effective per coordinate.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit
from ..constants import YEAR
from ..detectors.network import Network
from ..detectors.triangle import AbstractTriangle
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .schema import PLUNGE_TIME
from .survey import Survey

_GEOMETRY = ("off_axis", "season", "half_year", "view", "side", "around_axis", "around_view")


def list_extrinsic_coordinates(source_class: type[AbstractSource]) -> tuple[str, ...]:
    """Return the names of the unit cube's axes, by decreasing effect on the SNR."""
    # The last phase is that of the precession, which changes the angle of view.
    *orbital_phases, precession_phase = source_class.get_names(Role.PHASE)
    return (*_GEOMETRY, precession_phase, *orbital_phases)


def compute_extrinsic_parameters(
    uniforms: Mapping[str, np.ndarray], survey: Survey
) -> dict[str, np.ndarray]:
    """Return plunge times, directions and phases, from an array in [0, 1) for each coordinate."""
    source_class = survey.model.source_class
    half_year_count = max(round(2 * survey.duration / YEAR), 1)
    half_years = np.floor(uniforms["half_year"] * half_year_count) + uniforms["season"]
    cos_off_axis = np.where(uniforms["side"] < 0.5, -1, 1) * uniforms["off_axis"]
    detector_axis = np.asarray(_compute_detector_axis(survey.detector))
    sky = _compute_cone_direction(detector_axis, cos_off_axis, uniforms["around_axis"])
    spin = _compute_cone_direction(sky, 2 * uniforms["view"] - 1, uniforms["around_view"])

    parameters = {PLUNGE_TIME: survey.duration * half_years / half_year_count}
    for role, direction in ((Role.SKY, sky), (Role.ORIENTATION, spin)):
        latitude = np.arcsin(np.clip(direction[..., 2], -1, 1))
        longitude = np.arctan2(direction[..., 1], direction[..., 0]) % (2 * np.pi)
        parameters |= source_class.convert_direction(role, latitude, longitude)
    phase_names = list_extrinsic_coordinates(source_class)[len(_GEOMETRY) :]
    return parameters | {name: 2 * np.pi * uniforms[name] for name in phase_names}


@jit
def _compute_detector_axis(network: Network) -> Array:
    """Return the normal to the first detector's plane, averaged over a year."""
    detector = network.detectors[0]
    if not isinstance(detector, AbstractTriangle):
        return jnp.array([0.0, 0.0, 1.0])
    offsets = detector.compute_offsets(jnp.arange(4) * YEAR / 4)
    normal = jnp.cross(offsets[:, 0], offsets[:, 1], axis=0).sum(-1)
    return normal / jnp.linalg.norm(normal)


def _compute_cone_direction(
    axis: np.ndarray, cos_angle: np.ndarray, azimuth_cycles: np.ndarray
) -> np.ndarray:
    """Return unit vectors (last axis) with this polar angle and azimuth about `axis`."""
    reference = np.cross(axis, [1.0, 2.0, 3.0])  # any vector that is not parallel to `axis`
    reference /= np.linalg.norm(reference, axis=-1, keepdims=True)
    cos, azimuth = cos_angle[..., None], 2 * np.pi * azimuth_cycles[..., None]
    transverse = np.cos(azimuth) * reference + np.sin(azimuth) * np.cross(axis, reference)
    return cos * axis + np.sqrt(1 - cos**2) * transverse

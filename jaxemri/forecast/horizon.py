"""How far a detector sees an EMRI of a given mass."""

from typing import Any

import numpy as np

from ..cosmology import Cosmology, from_source_frame
from ..detectors.network import Detectors
from ..detectors.tdi import DEFAULT_DETECTOR
from ..errors import InputError, as_float64, require_known, require_positive
from ..models.registry import DEFAULT_MODEL
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .snr import snr

_REDSHIFTS = np.geomspace(1e-3, 30, 10)
_ORIENTATION_COUNT = 32
_REFINEMENT_COUNT = 2


def horizon(
    masses: Any,
    *,
    duration: float,
    detector: Detectors = DEFAULT_DETECTOR,
    model: AbstractModel = DEFAULT_MODEL,
    threshold: float = 20.0,
    cosmology: Cosmology | None = None,
    **parameters: float,
) -> np.ndarray:
    """The redshift at which the SNR falls to `threshold`, for each of these masses.

    `masses` are the black hole's, in the source's frame [solar masses]. Each source plunges as the
    window closes, and its SNR^2 is averaged over the sky, the spin's direction and the inclination.
    The result is 0 below z = 0.001 and inf beyond z = 30.

    Args:
        parameters: the other intrinsic parameters, with the small mass in the source's frame. For
            AK the defaults are `mu=10`, `spin=0.9` and `e_plunge=0.1`.
    """
    require_positive("threshold", threshold)
    source_class = model.source_class
    declarations = {**source_class.get_declarations(), **source_class.get_plunge_declarations()}
    small_name, large_name = source_class.get_mass_names()
    excluded = {large_name, "t_plunge", *source_class.get_plunge_names()}
    known = [k for k, p in declarations.items() if p.role is Role.INTRINSIC and k not in excluded]
    require_known(parameters, known, "the arguments of horizon")
    fixed = _make_isotropic_angles(source_class) | model.get_typical_parameters() | parameters
    for name in fixed.keys() & known:
        declarations[name].require_valid(name, as_float64(name, fixed[name]))
    masses, small_mass = np.asarray(as_float64("masses", masses)), fixed.pop(small_name, np.nan)
    if not (masses.size and np.all((masses > small_mass) & np.isfinite(masses))):
        raise InputError(
            f"masses must be finite and larger than {small_name} ({small_mass} solar masses)"
        )
    fixed |= {f"{small_name}_source": small_mass, f"{large_name}_source": masses[..., None]}
    fixed |= {"t_plunge": duration}

    def compute_log_snr_ratio(log_z: np.ndarray) -> np.ndarray:
        source = from_source_frame(
            z=np.exp(log_z)[..., None], cosmology=cosmology, model=model, **fixed
        )
        power = np.asarray(snr(source, duration=duration, detector=detector, model=model)) ** 2
        return np.log(np.maximum(power.mean(-1), 1e-100) / threshold**2)

    # Redshift can move a light source into the band, so take the last crossing, not the first.
    grid = np.log(_REDSHIFTS)
    scan = np.stack([compute_log_snr_ratio(np.full(masses.shape, log_z)) for log_z in grid])
    is_detectable = scan > 0
    last = np.minimum(len(grid) - 1 - is_detectable[::-1].argmax(0), len(grid) - 2)
    near, far = (
        np.stack([grid[i], np.take_along_axis(scan, i[None], 0)[0]]) for i in (last, last + 1)
    )
    for _ in range(_REFINEMENT_COUNT):
        log_z = _interpolate_root(near, far)
        trial = np.stack([log_z, compute_log_snr_ratio(log_z)])
        near, far = np.where(trial[1] > 0, trial, near), np.where(trial[1] > 0, far, trial)
    return np.select(
        [np.isnan(scan).any(0), is_detectable[-1], is_detectable.any(0)],
        [np.nan, np.inf, np.exp(_interpolate_root(near, far))],
    )


def _interpolate_root(near: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Where the line between two points (x, y) meets y = 0, if that is between them."""
    fraction = np.clip(np.nan_to_num(near[1] / np.maximum(near[1] - far[1], 1e-12)), 0, 1)
    return near[0] + fraction * (far[0] - near[0])


def _make_isotropic_angles(source_class: type[AbstractSource]) -> dict[str, Any]:
    """Isotropic angles, evenly spread and the same at each call. The phases are 0."""
    from scipy.stats import qmc  # slow to import

    declarations = source_class.get_declarations()
    names = [name for name, p in declarations.items() if p.angle and p.role is not Role.PHASE]
    names.sort(key=lambda name: declarations[name].is_periodic)
    points = (
        qmc.Sobol(len(names), scramble=False).random(_ORIENTATION_COUNT).T
        + 0.5 / _ORIENTATION_COUNT
    )
    transforms = {
        "azimuth": lambda u: 2 * np.pi * u,
        "colatitude": lambda u: np.arccos(1 - 2 * u),
        "latitude": lambda u: np.arcsin(1 - 2 * u),
        "cosine": lambda u: 1 - 2 * u,
    }
    angles = {
        k: transforms[str(declarations[k].angle)](u) for k, u in zip(names, points, strict=True)
    }
    return angles | dict.fromkeys(source_class.get_names(Role.PHASE), 0.0)

"""The Kerr parameters under FastEMRIWaveforms' earlier names, and in Mojito's catalogues.

Mojito gives the sky position in the ICRS. Its validation scripts and lisa-analysis-tools pass the
spin's angles to FastEMRIWaveforms as ecliptic ones, without conversion, and so does this module.
"""

import numpy as np

from ..._io.table_columns import ColumnConventions, ColumnMapping
from ...constants import ICRS_TO_ECLIPTIC

_ALIASES = {
    "m1": ("M", "PrimaryMassSSBFrame"),
    "m2": ("mu", "SecondaryMassSSBFrame"),
    "a": ("PrimarySpinParameter",),
    "p0": ("SemiLatusRectum",),
    "e0": ("Eccentricity",),
    "x0": ("xI0",),
    "qK": ("PolarAnglePrimarySpin",),
    "phiK": ("AzimuthalAnglePrimarySpin",),
    "Phi_phi0": ("AzimuthalPhase",),
    "Phi_theta0": ("PolarPhase",),
    "Phi_r0": ("RadialPhase",),
}
_ICRS_COLUMNS = ("RightAscension", "Declination")


def _compute_ecliptic_direction(right_ascension: np.ndarray, declination: np.ndarray) -> np.ndarray:
    """Return unit vectors (first axis), or NaN where `declination` is no latitude."""
    cosine = np.where(np.abs(declination) <= np.pi / 2 + 1e-4, np.cos(declination), np.nan)
    icrs = [cosine * np.cos(right_ascension), cosine * np.sin(right_ascension), np.sin(declination)]
    return np.tensordot(ICRS_TO_ECLIPTIC, icrs, 1)


def _compute_colatitude(right_ascension: np.ndarray, declination: np.ndarray) -> np.ndarray:
    x, y, z = _compute_ecliptic_direction(right_ascension, declination)
    return np.arctan2(np.hypot(x, y), z)


def _compute_longitude(right_ascension: np.ndarray, declination: np.ndarray) -> np.ndarray:
    x, y, _ = _compute_ecliptic_direction(right_ascension, declination)
    return np.arctan2(y, x) % (2 * np.pi)


_CONVERSIONS = {
    "x0": [ColumnMapping(("InclinationAngle",), np.cos, ("rad",))],
    "qS": [ColumnMapping(_ICRS_COLUMNS, _compute_colatitude, ("rad", "rad"))],
    "phiS": [ColumnMapping(_ICRS_COLUMNS, _compute_longitude, ("rad", "rad"))],
    "dist": [
        ColumnMapping(("dist_gpc",)),
        ColumnMapping(("LuminosityDistance",), lambda distance: distance / 1e3, ("Mpc",)),
    ],
}
KERR_COLUMNS = ColumnConventions(
    common={
        name: [*(ColumnMapping((x,)) for x in _ALIASES.get(name, ())), *_CONVERSIONS.get(name, ())]
        for name in _ALIASES | _CONVERSIONS
    }
)

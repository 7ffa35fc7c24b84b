"""The units that files state for source parameters."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..constants import YEAR
from ..errors import InputError

# For each of the package's units: its spellings and multiples in lower case, with their scales.
_UNIT_SCALES = {
    "Msun": dict.fromkeys(("msun", "solarmass", "solmass", "m_sun", "m☉"), 1.0),
    "rad": dict.fromkeys(("rad", "radian", "radians"), 1.0)
    | dict.fromkeys(("deg", "degree", "degrees"), math.pi / 180),
    "s": dict.fromkeys(("s", "sec", "second", "seconds"), 1.0)
    | dict.fromkeys(("day", "days"), 86400.0)
    | dict.fromkeys(("yr", "year", "years"), YEAR),
    "Hz": {"hz": 1.0, "hertz": 1.0, "mhz": 1e-3},
    "Gpc": {"gpc": 1.0, "gigaparsec": 1.0, "mpc": 1e-3, "megaparsec": 1e-3}
    | {"kpc": 1e-6, "kiloparsec": 1e-6, "pc": 1e-9, "parsec": 1e-9},
    "": dict.fromkeys(("1", "unit", "unitless", "dimensionless", "none", "masssquared"), 1.0),
}


class UnitCheck(NamedTuple):
    """Detects values that were given without a unit, and are implausible in the default one."""

    is_implausible: Callable[[Any], Any]
    reason: str
    likely_unit: str


# By default unit. 250 Gpc is z = 21, before any massive black hole. The heaviest known black holes
# have under 1e11 solar masses, and only those under 1e4 have orbits of 0.2 Hz.
# Ten years are 3653 days, and an hour of signal has no SNR.
UNIT_CHECKS = {
    "Gpc": UnitCheck(lambda x: x > 250, "beyond z = 20 in Gpc, so it may be in Mpc or pc", "Mpc"),
    "Msun": UnitCheck(lambda x: x > 1e12, "too large in solar masses, so it may be in kg", "Msun"),
    "Hz": UnitCheck(lambda x: x > 0.2, "far above the band in Hz, so it may be in mHz", "mHz"),
    "s": UnitCheck(
        lambda x: (x != 0) & (np.abs(x) <= 3653),
        "about an hour or less in seconds, so it may be in years or days",
        "yr",
    ),
}


def is_unit(text: str) -> bool:
    """Whether `text` is a known unit of some dimensional quantity."""
    return any(text.lower() in scales for unit, scales in _UNIT_SCALES.items() if unit)


def get_unit_scale(name: str, stated_unit: str, default_unit: str) -> float:
    """Return the factor that converts the quantity `name` from `stated_unit` to `default_unit`."""
    scales = _UNIT_SCALES.get(default_unit, {}) | {"": 1.0, default_unit.lower(): 1.0}
    if (scale := scales.get(stated_unit.strip().lower())) is None:
        raise InputError(f"{name} is in {stated_unit!r}; give it in {default_unit or 'no unit'}")
    return scale

"""Sources to and from the parameter names of the LISA Data Challenge."""

from collections.abc import Mapping

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..._io.table_units import UNIT_CHECKS, get_unit_scale
from ...errors import InputError, as_float64, is_concrete
from .columns import LDC_NAMES
from .source import Source

_MLDC_NAMES = {"SMBHspin": "Spin"}  # where the Mock LISA Data Challenges differ


def from_ldc(
    parameters: Mapping[str, ArrayLike], units: Mapping[str, str | bytes] | None = None
) -> Source:
    """The source with these LDC or MLDC parameters, which hold at t = 0. Other keys are ignored.

    Values are in redshifted solar masses, radians, Hz and Gpc, unless `units` gives a key's
    `Units` attribute from the file.
    """
    keys = {
        name: _MLDC_NAMES[key]
        if key not in parameters and _MLDC_NAMES.get(key) in parameters
        else key
        for name, key in LDC_NAMES.items()
    }
    if missing := [key for key in keys.values() if key not in parameters]:
        raise InputError(f"the LDC source lacks {', '.join(missing)}")
    values = {}
    for name, key in keys.items():
        stated_unit = np.asarray((units or {}).get(key, "")).astype(str).item()
        unit, value = Source.get_declarations()[name].unit, as_float64(key, parameters[key])
        check = None if stated_unit else UNIT_CHECKS.get(unit)
        if check is not None and is_concrete(value) and check.is_implausible(value).any():
            raise InputError(
                f"{key} is {np.nanmax(value):g}; that is {check.reason}; state its unit, as in "
                f"units={{{key!r}: {check.likely_unit!r}}}"
            )
        values[name] = value * get_unit_scale(key, stated_unit, unit)
    return Source(**values)


def to_ldc(source: Source) -> dict[str, Array]:
    """The parameters under the LDC's names, in redshifted solar masses, radians, Hz and Gpc."""
    if is_concrete(source.t_ref) and (source.t_ref != 0).any():
        raise InputError("the LDC's parameters hold at t = 0; convert at_time(source, 0.0)")
    return {key: getattr(source, name) for name, key in LDC_NAMES.items()}

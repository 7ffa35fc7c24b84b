"""What the LISA Data Challenge's layouts share: tables of TDI, and catalogues of EMRIs."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import InputError
from ...models.ak.ldc_names import from_ldc
from ...models.ak.source import Source
from ..limits import measure_sampling, require_readable
from .contents import decode_text

_FRACTIONAL_UNITS = ("", "1", "dimensionless", "fractional frequency", "relative frequency")


def require_fractional_frequency(dataset: Any, attribute: str) -> None:
    """Raise if the `attribute` of `dataset` names other units."""
    units = decode_text(dataset.attrs.get(attribute, ""))
    if units.lower() not in _FRACTIONAL_UNITS:
        raise InputError(f"{dataset.name} has the units {units!r}, not fractional frequency")


def read_tdi_table(table: Any) -> tuple[np.ndarray, float, float]:
    """Return X, Y, Z with `dt` and `t0`, from records as `ldc.common.series.TDI` saves them."""
    names = getattr(getattr(table, "dtype", None), "names", None) or ()
    if not {*"tXYZ"} <= {*names} or table.size not in table.shape:
        raise InputError(f"{table.name} must be one column of records with the fields t, X, Y, Z")
    require_fractional_frequency(table, "units")
    require_readable(table.size)
    rows = table[()].ravel()
    dt, t0 = measure_sampling(rows["t"], table.name)
    for name, value in (("dt", dt), ("t0", t0)):
        if abs(float(np.squeeze(table.attrs.get(name, value))) - value) > 1e-3 * dt:
            stated = f"{name} = {table.attrs[name]}"
            raise InputError(f"{table.name} states {stated}, but its times give {value:.9g}")
    return np.array([rows[name] for name in "XYZ"], float), dt, t0


def convert_source(name: str, values: Mapping[str, Any], units: Mapping[str, str]) -> list[Source]:
    """Return the source with these LDC parameters, or none: the data are usable without it."""
    try:
        return [from_ldc({key: np.squeeze(value) for key, value in values.items()}, units)]
    except InputError as error:
        warnings.warn(f"the file's source {name} is left out: {error}", stacklevel=5)
        return []

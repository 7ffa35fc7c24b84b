"""The layout of the LISA Data Challenge's second round, "Sangria" and "Spritz"."""

from typing import Any

import h5py
import numpy as np

from ..._io.table_units import get_unit_scale
from ...constants import SPEED_OF_LIGHT
from ...detectors.lisa import LISA
from ...errors import InputError
from ...models.ak.columns import LDC_NAMES
from ...models.ak.source import Source
from ..provenance import Origin
from .contents import Contents, decode_text
from .ldc import convert_source, read_tdi_table

TDI_PATH = "/obs/tdi"
_GENERATION_PATH = "/instru/config/TDI_GENERATION"
_GENERATIONS = {1.0: 1, 1.5: 1, 2.0: 2}  # the first and the modified first are one for equal arms
# The names that lisa-data-challenge 1.2.5 and its notebooks map to `AnalyticOrbits`.
_ANALYTIC_ORBIT_TYPES = ("analytic", "equal_armlength", "equalarmlength", "equalarmlength-orbits")


def read_sangria(file: Any) -> Contents:
    values, dt, t0 = read_tdi_table(file[TDI_PATH])
    detector, origins, orbits_error = _read_orbit_settings(file.get("/obs/config", {}))
    if _GENERATION_PATH in file:
        generation = float(np.squeeze(file[_GENERATION_PATH][()]))
        if generation not in _GENERATIONS:
            raise InputError(f"{_GENERATION_PATH} must be 1, 1.5 or 2, not {generation}")
        detector["tdi_generation"], origins["generation"] = _GENERATIONS[generation], Origin.FILE
    return Contents(
        values,
        dt,
        t0,
        detector=detector,
        origins=origins,
        sources=_read_sources(file.get("sky", {})),
        orbits_error=orbits_error,
    )


def _read_orbit_settings(config: Any) -> tuple[dict[str, Any], dict[str, Origin], str | None]:
    """Return the detector's settings, their origins, and why the analytic orbits are invalid."""

    def read_number(name: str, unit: str, default: float) -> float:
        if name not in config:
            return default
        scale = get_unit_scale(name, decode_text(config[name].attrs.get("units", "")), unit)
        return scale * float(np.squeeze(config[name][()]))

    arm = read_number("nominal_arm_length", "m", LISA.arm * SPEED_OF_LIGHT)
    if abs(arm / SPEED_OF_LIGHT / LISA.arm - 1) > 1e-3:
        raise InputError(f"its arms are {arm:g} m long, and LISA's 2.5e9 m")
    position, rotation = (
        read_number(f"initial_{name}", "rad", 0) for name in ("position", "rotation")
    )
    orbit_type = decode_text(config["orbit_type"][()]) if "orbit_type" in config else "analytic"
    if orbit_type not in _ANALYTIC_ORBIT_TYPES:
        # Spritz's orbits are within 0.04 light-seconds of the analytic ones, which replace them.
        is_close = orbit_type == "keplerian" and position == rotation == 0
        return (
            {},
            {},
            None if is_close else f"the data were made with orbits of the type {orbit_type!r}",
        )
    origin = Origin.FILE if "initial_position" in config else Origin.SANGRIA_LAYOUT
    settings = {"earth_longitude": position - LISA.longitude_offset, "rotation": rotation}
    return settings if position or rotation else {}, {"orbits": origin}, None


def _read_sources(sky: Any) -> tuple[Source, ...]:
    """Return the EMRIs in /sky/cat and /sky/<class>/cat."""
    groups = [sky, *(item for item in sky.values() if isinstance(item, h5py.Group))]
    sources = []
    for table in (group["cat"] for group in groups if "cat" in group):
        keys = [key for key in LDC_NAMES.values() if key in (table.dtype.names or ())]
        if LDC_NAMES["mu"] in keys:
            units = {key: decode_text(table.attrs.get(key, "")) for key in keys}
            for row in table[()].ravel():
                sources += convert_source(table.name, {key: row[key] for key in keys}, units)
    return tuple(sources)

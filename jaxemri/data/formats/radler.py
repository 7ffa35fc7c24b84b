"""The layout of the LISA Data Challenge's first round, "Radler"."""

import contextlib
import os
from typing import Any

import numpy as np

from ...errors import InputError
from ...models.ak.columns import LDC_NAMES
from ...models.ak.ldc_names import to_ldc
from ...models.ak.model import AK, PLUNGE_RULES
from ...models.ak.source import Source
from ...waveform.model import AbstractModel
from ...waveform.source import AbstractSource
from ...waveform.trajectory import at_time
from ..channels import build_conversion_with_zero_t
from ..limits import measure_sampling, require_readable
from ..protocol import DataView
from ..provenance import Origin
from .contents import Contents, decode_text
from .hdf5 import create_file, read_description, write_description
from .ldc import convert_source

TDI_PATH = "/H5LISA/PreProcess/TDIdata"
_SOURCES_PATH = "/H5LISA/GWSources"
_UNIT_NAMES = {"Msun": "SolarMass", "rad": "Radian", "": "Unitless"}


def read_radler(file: Any) -> Contents:
    table = file[TDI_PATH]
    shape = getattr(table, "shape", ())
    if len(shape) != 2 or shape[1] != 4:
        raise InputError(f"{TDI_PATH} must have the columns t, X, Y, Z, but its shape is {shape}")
    require_readable(shape[0])
    columns = table[()].T
    implied = dict.fromkeys(("generation", "orbits"), Origin.RADLER_LAYOUT)
    description: dict[str, Any] = (
        read_description(file["jaxemri"]) if "jaxemri" in file else {"origins": implied}
    )
    sources: list[Source] = []
    for name, group in file.get(_SOURCES_PATH, {}).items():
        if name.startswith("EMRI"):
            stored = {key: group[key] for key in LDC_NAMES.values() if key in group}
            units = {key: decode_text(item.attrs.get("Units", "")) for key, item in stored.items()}
            sources += convert_source(name, {key: item[()] for key, item in stored.items()}, units)
    dt, t0 = measure_sampling(columns[0], TDI_PATH)
    return Contents(columns[1:], dt, t0, sources=(*sources,), **description)


def _move_to_time_zero(source: AbstractSource, model: AbstractModel | None) -> Source:
    """Return `source` at t = 0, by `model` or else by any plunge rule that lets it reach there."""
    if type(source) is not Source:
        name = type(source).__name__
        raise InputError(f"the Radler layout stores only AK's parameters, not those of a {name}")
    if not source.t_ref:
        return source
    for candidate in [model] if model else [AK(plunge=rule()) for rule in PLUNGE_RULES.values()]:
        with contextlib.suppress(InputError):
            if not (moved := at_time(source, 0.0, model=candidate)).t_ref:
                return moved
    raise InputError("the Radler layout gives sources at t = 0, but one has no inspiral there")


def write_radler(path: str | os.PathLike[str], data: DataView, notes: dict[str, Any]) -> None:
    """The layout has no field for the detector, so a group that other readers skip has it."""
    xyz = np.asarray(data.values)
    if data.channels != "XYZ":
        xyz = build_conversion_with_zero_t(data.channels, "XYZ") @ xyz
    with create_file(path) as file:
        write_description(file.create_group("jaxemri"), data, notes)
        file[TDI_PATH] = np.c_[data.t, xyz.T]
        file[TDI_PATH].attrs["struct"] = "t, value"
        for index, source in enumerate(data.sources):
            values, units = to_ldc(_move_to_time_zero(source, data.model)), Source.get_units()
            rows = {key: (float(values[key]), units[name]) for name, key in LDC_NAMES.items()}
            rows["Cadence"] = (data.dt, "Seconds")
            rows["ObservationDuration"] = (data.duration, "Seconds")
            for key, (value, unit) in rows.items():
                item = file.create_dataset(f"{_SOURCES_PATH}/EMRI-{index}/{key}", data=value)
                item.attrs["Units"] = _UNIT_NAMES.get(unit, unit)

"""jaxemri's own HDF5 layout. docs/data-files.md describes it."""

import contextlib
import io
import json
import os
import warnings
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from ..._io.files import require_file_path, write_bytes
from ...detectors.migration import migrate_foreground
from ...detectors.settings import describe_detector
from ...errors import InputError
from ...models.registry import DEFAULT_MODEL, build_model, describe_model
from ...waveform.model import AbstractModel, get_default_model
from ..limits import require_readable
from ..protocol import DataView
from ..provenance import Origin
from .contents import Contents

FORMAT = "jaxemri-data"
FORMAT_VERSION = 3


@contextlib.contextmanager
def create_file(path: str | os.PathLike[str]) -> Iterator[Any]:
    """Yield an HDF5 file that appears at `path` only once it is complete."""
    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        yield file
    write_bytes(path, content.getbuffer())


def write_native(path: str | os.PathLike[str], data: DataView, notes: dict[str, Any]) -> None:
    with create_file(path) as file:
        write_description(file, data, notes)
        tdi = file.create_dataset("tdi", data=np.asarray(data.values), fletcher32=True)
        tdi.attrs.update(dt=data.dt, t0=data.t0, channels=data.channels)
        for name in data.sources[0].to_dict() if data.sources else ():
            file[f"sources/{name}"] = [float(getattr(source, name)) for source in data.sources]


def write_description(group: Any, data: DataView, notes: dict[str, Any]) -> None:
    """Write the format's version, the detector, the origins, the sources' model and `notes`."""
    group.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
    settings = describe_detector(data.detector)
    group["detector"] = json.dumps(settings, default=lambda value: value.item())
    group["origins"] = json.dumps(data.origins.to_keys())
    if data.sources:
        model = data.model or get_default_model(type(data.sources[0]))
        group["model"] = json.dumps({"name": model.name} | _describe_storable_model(model))
        group["model"].attrs["is_stated"] = data.model is not None
    if notes:
        group["record"] = json.dumps(notes)


def _describe_storable_model(model: AbstractModel) -> dict[str, Any]:
    try:
        return describe_model(model)
    except InputError as error:
        message = f"{error}; the file has the sources' parameters, but `read` will leave them out"
        warnings.warn(message, stacklevel=5)
        return {"unstored_settings": str(error)}


def _read_model(group: Any) -> AbstractModel | None:
    """Return the model of a file's sources, or None if this process cannot build it."""
    if "model" not in group:  # before version 3, all sources were AK's
        return DEFAULT_MODEL
    settings = json.loads(group["model"][()])
    try:
        if "unstored_settings" in settings:
            raise InputError(settings["unstored_settings"])
        return build_model(settings)
    except InputError as error:
        warnings.warn(f"the file's injected sources are left out: {error}", stacklevel=6)
        return None


def _read_stated_parts(group: Any) -> tuple[dict[str, Any], AbstractModel | None]:
    """Return (the `detector`, `origins` and `model` of `Contents`, the model of the sources)."""
    if (version := group.attrs["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"its format version is {version}, which needs a newer jaxemri")
    origins = dict.fromkeys(("generation", "orbits", "psd"), Origin.STATED)
    origins |= json.loads(group["origins"][()]) if "origins" in group else {}
    detector = json.loads(group["detector"][()])
    if version < 3:
        detector = migrate_foreground(detector)
    model = _read_model(group)
    is_stated = "model" in group and group["model"].attrs["is_stated"]
    return {"detector": detector, "origins": origins, "model": model if is_stated else None}, model


def read_description(group: Any) -> dict[str, Any]:
    """Return the `detector`, `origins` and `model` of `Contents`."""
    return _read_stated_parts(group)[0]


def read_native(file: Any) -> Contents:
    (description, model), tdi = _read_stated_parts(file), file["tdi"]
    require_readable(tdi.shape[-1])
    columns = {name: column[()] for name, column in file.get("sources", {}).items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return Contents(
        tdi[()],
        **{name: tdi.attrs[name] for name in ("dt", "t0", "channels")},
        **description,
        sources=tuple(model.source_class(**row) for row in rows) if model else (),
    )


def require_replaceable(path: str | os.PathLike[str]) -> None:
    """Raise unless `path` is free, an empty file, or a jaxemri data file."""
    require_file_path(path)
    if os.path.isfile(path) and os.path.getsize(path):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                if is_native(file.get("jaxemri", file)):
                    return
        raise InputError(f"{path} exists and is not jaxemri data; choose another name")


def is_native(file: Any) -> bool:
    return str(file.attrs.get("format")) == FORMAT

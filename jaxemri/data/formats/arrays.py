"""Plain arrays, in NumPy's files or in HDF5 datasets such as gwpy writes."""

import contextlib
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import IO, Any

import h5py
import numpy as np

from ..._jax.memory import require_memory
from ...errors import InputError
from ..limits import measure_sampling, require_readable
from .contents import Contents, decode_text, find_channels
from .ldc import require_fractional_frequency
from .selection import LazySeries

SUFFIXES = (".npy", ".npz")
_MEMBER_NAMES = "tXYZAET"


def read_numpy(path: str | os.PathLike[str]) -> Contents:
    """Read named arrays or fields (t with X, Y, Z or A, E), or one table with such columns."""
    try:
        arrays = _load_arrays(path)
    except InputError:
        raise
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"it is not a complete NumPy file of numbers ({error})") from None
    if len(arrays) == 1:
        [table] = arrays.values()
        if table.dtype.names:
            arrays = {name: table[name] for name in table.dtype.names}
        elif table.ndim == 2 and min(table.shape) in (3, 4):
            columns = table.T if len(table) > 4 else table
            arrays = dict(zip("tXYZ" if len(columns) == 4 else "tAE", columns, strict=True))
    return _read_with_times(arrays)


def _load_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Load the file's only array or those with a known name, once their sizes are checked."""
    with contextlib.ExitStack() as stack:
        if zipfile.is_zipfile(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            names = [name for name in members if len(members) == 1 or name in {*_MEMBER_NAMES}]
            streams = {name: stack.enter_context(archive.open(members[name])) for name in names}
        else:
            streams = {"": stack.enter_context(open(path, "rb"))}
        byte_count = sum(_check_header(stream) for stream in streams.values())
        require_memory("reading its arrays", "use less data", host=2 * byte_count)
        return {name: np.lib.format.read_array(stream) for name, stream in streams.items()}


def _check_header(stream: IO[bytes]) -> int:
    """Raise if the array in `stream` is too long, or else rewind it and return its bytes."""
    is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
    npy = np.lib.format
    shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(
        stream
    )
    require_readable(max(shape, default=1))
    stream.seek(0)
    return math.prod(shape) * dtype.itemsize


def _read_with_times(arrays: Mapping[str, Any]) -> Contents:
    channels = find_channels(arrays)
    if not channels or "t" not in arrays:
        raise InputError("it must contain t with X, Y, Z or with A, E: by name, or as columns")
    t, *columns = (arrays[name] for name in f"t{channels}")
    _require_columns(f"t and {', '.join(channels)}", [t, *columns])
    require_readable(t.size)
    dt, t0 = measure_sampling(np.ravel(t), "its first column, t,")
    return Contents(np.array([np.ravel(column) for column in columns]), dt, t0, channels)


def _require_columns(names: str, columns: list[Any]) -> None:
    size = columns[0].size
    if any(x.size != size or size not in x.shape or x.dtype.kind not in "fiu" for x in columns):
        raise InputError(f"{names} must be real, one-dimensional and equally long")


def read_datasets(file: Any) -> Contents:
    """Read one dataset for each channel, with gwpy's attributes `x0` and `dx` or a dataset `t`."""
    datasets = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
    if not (channels := find_channels(datasets)):
        raise InputError("its X, Y, Z or A, E must be datasets, not groups")
    columns = [datasets[name] for name in channels]
    for column in columns:
        require_fractional_frequency(column, "unit")
        if (unit := decode_text(column.attrs.get("xunit", "s"))) != "s":
            raise InputError(f"{column.name} has xunit = {unit!r}, but must be a series in seconds")
    if "t" in datasets:
        return _read_with_times(datasets)
    if not all("dx" in column.attrs for column in columns):
        raise InputError(f"{', '.join(channels)} have no times: no dataset t, and no attribute dx")
    _require_columns(", ".join(channels), columns)
    samplings = {
        (np.asarray(x.attrs["dx"]).item(), np.asarray(x.attrs.get("x0", 0.0)).item())
        for x in columns
    }
    if len(samplings) > 1:
        raise InputError(f"{', '.join(channels)} differ in (dx, x0): {sorted(samplings)}")

    def read_range(start: int, stop: int) -> np.ndarray:
        return np.array([column[start:stop].ravel() for column in columns], float)

    return Contents(
        LazySeries((len(columns), len(columns[0])), read_range), *samplings.pop(), channels
    )

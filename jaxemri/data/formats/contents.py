"""What a reader finds in a file, whatever its layout."""

import dataclasses
from typing import Any

import numpy as np

from ...waveform.model import AbstractModel
from ...waveform.source import AbstractSource
from .selection import LazySeries


@dataclasses.dataclass(frozen=True)
class Contents:
    """The series in fractional frequency, and as much of their description as the file has.

    Attributes:
        values: shape (channel, sample). A `LazySeries` can be read only while the file is open.
        detector: settings for `build_detector`.
        origins: fields of `Origins`, for those parts that the file or its layout states.
        model: the waveform model of `sources`.
        orbits_error: why the analytic orbits are invalid for these data, if they are.
        default_dt: the cadence [s] to which the series are decimated, unless the user gives one.
    """

    values: np.ndarray | LazySeries
    dt: float
    t0: float
    channels: str = "XYZ"
    detector: dict[str, Any] = dataclasses.field(default_factory=dict)
    origins: dict[str, Any] = dataclasses.field(default_factory=dict)
    sources: tuple[AbstractSource, ...] = ()
    model: AbstractModel | None = None
    orbits_error: str | None = None
    default_dt: float | None = None


def decode_text(value: Any) -> str:
    """Return a string that h5py has read as `str`, as `bytes` or as an array of one."""
    value = np.asarray(value).item()
    return value.decode() if isinstance(value, bytes) else str(value)


def find_channels(names: Any) -> str:
    """Return the first set of TDI channels that `names` contains, or ""."""
    complete = (channels for channels in ("XYZ", "AET", "AE") if all(c in names for c in channels))
    return next(complete, "")

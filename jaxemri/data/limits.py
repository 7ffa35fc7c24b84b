"""The limits on a data set's size, sampling and amplitude."""

import numpy as np

from .._jax.memory import require_memory
from ..errors import InputError

MAX_SAMPLE_COUNT = 2**27
MIN_SAMPLE_COUNT = 64
_READ_BYTES_PER_SAMPLE = 88  # a table of t, X, Y, Z, and two copies of the channels
# LISA's noise has an rms of 1e-20, and the loudest merger peaks near 1e-17. The same in Hz, cycles
# or metres is at least 1e10 times larger.
_MAX_FRACTIONAL_FREQUENCY = 1e-12


def require_length(sample_count: int) -> None:
    if not MIN_SAMPLE_COUNT <= sample_count <= MAX_SAMPLE_COUNT:
        raise InputError(
            f"data must have {MIN_SAMPLE_COUNT} to {MAX_SAMPLE_COUNT:,} samples, not "
            f"{sample_count:,}; times are in seconds"
        )


def require_readable(sample_count: int) -> None:
    """Raise unless `sample_count` is within the limits and fits in memory."""
    require_length(sample_count)
    required_bytes = _READ_BYTES_PER_SAMPLE * sample_count
    require_memory(f"reading {sample_count:,} samples", "use less data", host=required_bytes)


def measure_sampling(t: np.ndarray, location: str) -> tuple[float, float]:
    """Return `dt` and `t0` of the times `t`, which are found at `location` in a file."""
    t = np.asarray(t, float)
    dt = (t[-1] - t[0]) / (len(t) - 1)
    if not (dt > 0 and np.abs(t - t[0] - dt * np.arange(len(t))).max() < 1e-3 * dt):
        raise InputError(f"the times in {location} do not rise in equal steps; mark gaps with NaN")
    return float(dt), float(t[0])


def find_unit_error(series: np.ndarray) -> str | None:
    """Return a message if `series` is too large to be TDI in fractional frequency."""
    peak = np.max(np.abs(series), where=np.isfinite(series), initial=0)
    if peak < _MAX_FRACTIONAL_FREQUENCY:
        return None
    return (
        f"the data reach {peak:.2g}, so their units are not fractional frequency, which is "
        f"below {_MAX_FRACTIONAL_FREQUENCY:g}; divide data in Hz by the laser's frequency, 2.816e14"
    )

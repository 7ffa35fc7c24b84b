"""Spacecraft orbits from a table of positions, such as a lisaorbits file."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import h5py
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._jax.numerics import evaluate_polynomial, materialize
from ..constants import ICRS_TO_ECLIPTIC, SPEED_OF_LIGHT, YEAR
from ..errors import InputError, prefix_errors, require_known, require_positive

_TO_ECLIPTIC = {"ecliptic": np.eye(3), "icrs": np.array(ICRS_TO_ECLIPTIC)}
_DEGREE = 5
_MIN_STEP = 2e4  # s
_MAX_READ_ROW_COUNT = 100_000  # of a longer file, every n-th row is read
_MAX_ERROR = 1e-3  # the step in radians of the year, to the order of the spline's error
_MAX_LATITUDE = 0.05  # rad; a constellation that trails Earth stays this near the ecliptic


class Orbits(eqx.Module):
    """The three spacecraft's `positions` [m], as (time, spacecraft, axis), every `dt` from `t0`.

    The `frame` is "icrs" or "ecliptic", about the barycentre. Positions are kept on ecliptic axes.
    """

    positions: Array
    t0: float = eqx.field(static=True)
    dt: float = eqx.field(static=True)
    spline_coefficients: (
        Array  # (power, axis, spacecraft and then centre, interval), in light-seconds
    )

    def __init__(self, positions: ArrayLike, *, t0: float, dt: float, frame: str) -> None:
        from scipy.interpolate import make_interp_spline

        require_known([frame], _TO_ECLIPTIC, "the frames of orbits")
        require_positive("the orbits' dt", dt)
        positions = np.asarray(positions, float)
        if positions.shape[1:] != (3, 3) or len(positions) < 2:
            raise InputError(f"orbits need the shape (2 or more, 3, 3), not {positions.shape}")
        if not (np.isfinite(positions).all() and np.isfinite(t0)):
            raise InputError("the orbits hold NaN or infinite values")
        degree = min(_DEGREE, len(positions) - 1)
        if dt > (max_step := YEAR / (2 * np.pi) * _MAX_ERROR ** (1 / (degree + 1))):
            raise InputError(f"these orbits need a position every {max_step:.2g} s, not {dt:g} s")
        stride = max(min(math.ceil(_MIN_STEP / dt), (len(positions) - 1) // _DEGREE), 1)
        positions = _rotate_to_ecliptic(positions[::stride], frame)
        centre = positions.mean(1, keepdims=True)
        points = np.concatenate([positions - centre, centre], 1).swapaxes(1, 2) / SPEED_OF_LIGHT
        steps = np.arange(len(points))
        spline = make_interp_spline(steps, points, degree)
        pieces = [spline(steps[:-1], k) / math.factorial(k) for k in range(degree + 1)]
        self.positions, self.t0, self.dt = jnp.asarray(positions), float(t0), float(dt * stride)
        self.spline_coefficients = jnp.asarray(np.moveaxis(np.array(pieces), 1, -1))

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Orbits":
        """From a lisaorbits file. Its version 3 is in the ICRS, and earlier ones are ecliptic."""
        with open(path, "rb"):  # names a missing or unreadable file better than HDF5 does
            pass
        try:
            with h5py.File(path) as file, prefix_errors(path):
                return cls(**_read_lisaorbits_arguments(file))
        except InputError:
            raise
        except (OSError, KeyError, ValueError, IndexError, TypeError) as error:
            raise InputError(f"{path} is not a complete lisaorbits file ({error})") from None

    def __repr__(self) -> str:
        return (
            f"Orbits({len(self.positions):,} positions, every {self.dt:g} s from {self.t0:.9g} s)"
        )

    def get_settings(self) -> dict[str, Any]:
        positions = self.positions.tolist()
        return {"positions": positions, "t0": self.t0, "dt": self.dt, "frame": "ecliptic"}

    def replace_epoch(self, t0: float) -> "Orbits":
        """Return the same orbits on a time axis on which the first position is at `t0` [s]."""
        return Orbits(self.positions, t0=t0, dt=self.dt, frame="ecliptic")

    @property
    def span(self) -> tuple[float, float]:
        """The supported times [s], which reach one step past either end of the table."""
        return self.t0 - self.dt, self.t0 + self.dt * len(self.positions)

    @property
    def arm(self) -> float:
        """The mean length of the arms [s]."""
        positions = np.asarray(self.positions)
        return np.linalg.norm(positions - np.roll(positions, 1, 1), axis=2).mean() / SPEED_OF_LIGHT

    def compute_centre(self, t: Array) -> Array:
        """(axis, *t.shape). It stands still outside the span, as delays are asked for anywhere."""
        return self._evaluate_spline(self.spline_coefficients[:, :, 3], t)

    def compute_offsets(self, t: Array) -> Array:
        """(axis, spacecraft, *t.shape), and NaN outside the span."""
        inside = (t >= self.span[0]) & (t <= self.span[1])
        return jnp.where(
            inside, self._evaluate_spline(self.spline_coefficients[:, :, :3], t), np.nan
        )

    def _evaluate_spline(self, pieces: Array, t: Array) -> Array:
        steps = (jnp.clip(t, *self.span) - self.t0) / self.dt
        index = jnp.clip(jnp.floor(steps), 0, pieces.shape[-1] - 1).astype(jnp.int32)
        return materialize(evaluate_polynomial(steps - index, *pieces[..., index]))


def _read_lisaorbits_arguments(file: h5py.File) -> dict[str, Any]:
    """Return the arguments of `Orbits`. The datasets show the layout, and `version` the frame."""
    version = np.asarray(file.attrs.get("version", "1")).astype(str).item()
    major = int(version.lstrip("v").split(".")[0])
    if major > 3:
        raise InputError(f"it is from lisaorbits {major}, which needs a newer jaxemri")
    has_array = "tcb/x" in file
    names = ["tcb/x"] if has_array else [f"tcb/sc_{index}" for index in (1, 2, 3)]
    has_sampling = has_array and file.attrs.keys() >= {"t0", "dt"}
    if missing := [name for name in names + ["tcb/t"] * (not has_sampling) if name not in file]:
        raise InputError(
            f"it is not a complete lisaorbits file: {missing[0]} is missing, and the positions "
            "must be in tcb/x with the attributes t0 and dt, or in tcb/sc_1 to tcb/sc_3 with tcb/t"
        )
    datasets: Any = file
    rows = slice(None, None, max(len(datasets[names[0]]) // _MAX_READ_ROW_COUNT, 1))
    if has_array:
        positions = datasets["tcb/x"][rows]
    else:
        columns = [[datasets[name][rows][axis] for axis in "xyz"] for name in names]
        positions = np.moveaxis(np.array(columns), 2, 0)
    if has_sampling:
        t0, dt = float(datasets.attrs["t0"]), float(datasets.attrs["dt"]) * rows.step
    else:
        t = datasets["tcb/t"][rows]
        t0, dt = t[0], (t[-1] - t[0]) / max(len(t) - 1, 1)
        if len(t) != len(positions) or not np.allclose(np.diff(t), dt, rtol=1e-6, atol=0):
            raise InputError("tcb/t must have one time for each position, at equal intervals")
    return {
        "positions": positions,
        "t0": t0,
        "dt": dt,
        "frame": "icrs" if major == 3 else "ecliptic",
    }


def _rotate_to_ecliptic(positions: np.ndarray, frame: str) -> np.ndarray:
    """The frames differ by 23 degrees, so the orbit's own plane shows if the wrong one is named."""
    for name in sorted(_TO_ECLIPTIC, key=lambda name: name != frame):
        rotated = positions @ _TO_ECLIPTIC[name].T
        x, y, z = rotated.mean(1).T
        if (np.abs(z) <= _MAX_LATITUDE * np.hypot(x, y) + 1e3).all():
            if name != frame:
                warnings.warn(
                    f"the orbits should be in the {frame} frame, but lie in the ecliptic only if "
                    f"their frame is {name}, so they are read as that",
                    stacklevel=3,
                )
            return rotated
    raise InputError("the orbits leave the ecliptic, whether their frame is the ICRS or ecliptic")


def convert_to_orbits(
    orbits: Orbits | Mapping[str, Any] | str | os.PathLike[str] | None,
) -> Orbits | None:
    """`Orbits` from whatever a detector's `orbits` accepts."""
    if orbits is None or isinstance(orbits, Orbits):
        return orbits
    if isinstance(orbits, str | os.PathLike):
        return Orbits.read(orbits)
    if isinstance(orbits, Mapping) and orbits.keys() == {"positions", "t0", "dt", "frame"}:
        return Orbits(**orbits)
    raise InputError("orbits must be a lisaorbits file, or have positions, t0, dt and frame")

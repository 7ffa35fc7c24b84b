"""A noise spectrum that the user gives as a table."""

import contextlib
import os
import warnings
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from .._io.printing import format_range, has_concrete_values
from ..errors import InputError, prefix_errors, require_known
from .estimated import EstimatedPSD
from .noise_files import read_noise_file
from .noise_kinds import KINDS, MIN_AMPLITUDE, DesignProvider, StatedConvention, convert_noise_table

_EMRI_BAND = (3e-4, 3e-2)  # Hz; most of an EMRI's SNR lies here


class TabulatedPSD(eqx.Module):
    """One-sided noise `values` at frequencies `f`: a PSD, an ASD or a characteristic strain.

    `kind` is "tdi", for A and E as `detector.psd` gives them, "sensitivity", for one channel's
    sky-averaged strain, or "tdi1", "tdi2", "two-channel-sensitivity" or "michelson". The detector
    that takes the table establishes what is not stated, and converts it to a PSD [1/Hz] of one of
    the first two kinds. Between rows and beyond the table's ends the spectrum has the shape of the
    detector's own, scaled to meet the table.
    """

    f: Array
    values: Array
    kind: str | None = eqx.field(static=True)
    # Until a detector has converted the table: what is stated about it, and its file.
    _stated: StatedConvention | None = eqx.field(static=True)
    _path: str | None = eqx.field(static=True)

    def __init__(
        self,
        f: ArrayLike,
        values: ArrayLike,
        *,
        kind: str | None = None,
        _header: StatedConvention | None = None,
        _path: str | None = None,
    ) -> None:
        if kind is not None:
            require_known([str(kind)], KINDS, "the kinds of PSD")
        f, values = _sort_rows(f, values)
        is_psd = values.min() <= MIN_AMPLITUDE
        if is_converted := is_psd and _header is None and kind in ("tdi", "sensitivity"):
            _check_band(f)
        stated = (_header or StatedConvention())._replace(user_kind=kind)
        self.f, self.values, self.kind = jnp.asarray(f), jnp.asarray(values), kind
        self._stated, self._path = None if is_converted else stated, _path

    @classmethod
    def read(cls, path: str | os.PathLike[str], *, kind: str | None = None) -> "TabulatedPSD":
        """From a text, .npy or .npz file with a column of frequencies and one of noise."""
        with prefix_errors(path):
            f, values, header = read_noise_file(path)
            return cls(f, values, kind=kind, _header=header, _path=str(path))

    def convert_for(self, detector: DesignProvider) -> "TabulatedPSD":
        """Return this table as a PSD [1/Hz] of the kind "tdi" or "sensitivity", with f in Hz."""
        if self._stated is None:
            return self
        with prefix_errors(self._path) if self._path else contextlib.nullcontext():
            columns = np.asarray(self.f), np.asarray(self.values)
            f, psd, kind = convert_noise_table(*columns, self._stated, detector)
            if psd.min() > MIN_AMPLITUDE:
                raise InputError(f"the PSD never falls below {psd.min():.1e} 1/Hz; check its unit")
            return TabulatedPSD(f, psd, kind=kind)

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        kind = self.kind or "kind not stated"
        return f"TabulatedPSD({kind}, {len(self.f):,} rows, {format_range(self.f, '.3g')} Hz)"

    def compute_ratio(self, f: Array, nominal: Callable[[Array, str], Array]) -> Array:
        """The table over `nominal(f, kind)`: a power law between rows, constant beyond them."""
        assert self.kind is not None  # the detector has converted the table
        above = jnp.clip(jnp.searchsorted(self.f, f), 1, len(self.f) - 1)
        low, high = self.f[above - 1], self.f[above]
        fraction = jnp.clip(jnp.log(f / low) / jnp.log(high / low), 0, 1)
        at_low = jnp.log(self.values[above - 1] / nominal(low, self.kind))
        at_high = jnp.log(self.values[above] / nominal(high, self.kind))
        return jnp.exp(at_low + fraction * (at_high - at_low))


def _sort_rows(f: ArrayLike, values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the validated rows by rising f, without the one at f = 0 that a periodogram has."""
    try:
        table = np.array([f, values], float)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2:
        raise InputError("a PSD table needs two equally long lists of numbers: f and the spectrum")
    table = np.unique(table[:, table[0] != 0], axis=1)
    frequencies, noise = table
    if len(noise) < 2:
        raise InputError(f"a PSD table needs at least two rows with f > 0, not {len(noise)}")
    if (is_bad := ~(np.isfinite(table) & (table > 0)).all(0)).any():
        bad_f, bad_value = table[:, is_bad][:, 0]
        raise InputError(f"a PSD must be positive and finite, not {bad_value} at {bad_f} Hz")
    if (is_repeated := np.diff(frequencies) == 0).any():
        raise InputError(f"the PSD table has two values at {frequencies[1:][is_repeated][0]} Hz")
    if frequencies[-1] < 1e-5:
        raise _make_frequency_error(frequencies)
    return frequencies, noise


def _make_frequency_error(f: np.ndarray) -> InputError:
    return InputError(
        f"the PSD table's first column must be the frequency in Hz, not {f[0]:g} to {f[-1]:g}"
    )


def _check_band(f: np.ndarray) -> None:
    if f[0] > _EMRI_BAND[1]:
        raise _make_frequency_error(f)
    if f[0] > _EMRI_BAND[0] or f[-1] < _EMRI_BAND[1]:
        warnings.warn(
            f"the PSD table covers only {f[0]:g} to {f[-1]:g} Hz; beyond that the detector's "
            "own spectrum is used, scaled to meet the table's ends",
            stacklevel=3,
        )


Noise = TabulatedPSD | EstimatedPSD | None


def convert_to_table(noise: Noise | str | os.PathLike[str] | tuple[ArrayLike, ArrayLike]) -> Noise:
    """Return a table from any value that a detector's `noise` accepts."""
    if noise is None or isinstance(noise, TabulatedPSD | EstimatedPSD):
        return noise
    if isinstance(noise, str | os.PathLike):
        return TabulatedPSD.read(noise)
    if isinstance(noise, list | tuple) and len(noise) == 2:
        return TabulatedPSD(*noise)
    kind = type(noise).__name__
    raise InputError(f"noise must be a TabulatedPSD, a file or a pair (f, psd), not a {kind}")

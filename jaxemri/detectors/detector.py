"""What a detector must supply.

Its response to a track of frequency f is `filter(f) * streams(...)`, and its noise is
`|filter(f)|^2 reduced_psd(f)`. The filter holds the nulls and the TDI generation, and so cancels
from every SNR.

The three streams are (A + iE)/sqrt 2, (A - iE)/sqrt 2 and T. In these a steady rotation of the
detector is a pure shift of frequency, by +`sideband`, -`sideband` and 0.
"""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.split_complex import SplitComplex
from ..errors import InputError, as_float64
from ..waveform.polarisation import WaveFrame

XYZ_TO_AET = np.array([[-1, 0, 1], [1, -2, 1], [1, 1, 1]]) / np.sqrt([[2], [6], [3]])
AET_TO_STREAMS = np.array([[1, 1j, 0], [1, -1j, 0], [0, 0, np.sqrt(2)]]) / np.sqrt(2)
SIDEBAND_SIGNS = np.array([1.0, -1.0, 0.0])
_FROM_AET = dict(zip("AETXYZ", [*np.eye(3), *XYZ_TO_AET.T], strict=True))


def make_channel_matrix(channels: str) -> np.ndarray:
    """The rows that make these channels from A, E and T."""
    if not channels or not all(name in _FROM_AET for name in channels):
        raise InputError(f"channels must be letters from 'XYZAET', such as 'AE', not {channels!r}")
    return np.array([_FROM_AET[name] for name in channels])


class AbstractDetector(eqx.Module):
    @abc.abstractmethod
    def delay(self, t: Array, frame: WaveFrame) -> Array:
        """The time [s] since the wave seen at `t` passed the barycentre, elementwise."""

    @abc.abstractmethod
    def streams(
        self, t: Array, f: Array, frame: WaveFrame, wave: SplitComplex, count: int
    ) -> SplitComplex:
        """The first `count` streams' complex amplitudes, before the filter: (count, ..., T).

        `t` is (T,), the frequencies `f` are (..., T), and `wave` is (2, ..., T or 1): the two
        circular polarisations. The last two have the same rank after `wave`'s first axis, and
        broadcast. The result has the precision of `f`.
        """

    @abc.abstractmethod
    def filter(self, f: Array) -> SplitComplex:
        """The factor common to signal and noise in every channel."""

    @abc.abstractmethod
    def reduced_psd(self, f: Array, null: bool = False) -> Array:
        """The one-sided noise of A and E (or T, if `null`) before the filter, for f > 0."""

    @property
    def sideband(self) -> float:
        """The shift in frequency [Hz] of the first stream."""
        return 0.0

    @property
    def averaging_time_offsets(self) -> tuple[float, ...]:
        """Offsets in time [s] over which to average the response of a fast-turning detector."""
        return (0.0,)

    @property
    def drift_time(self) -> float:
        """The time [s] over which the slow drift of the noise is close to a straight line."""
        return 32000.0

    def windows(self, start: Array, stop: Array, longest: float) -> tuple[Array, Array]:
        """Starts and stops, in order, of the observing segments within [start, stop].

        `longest` bounds stop - start and is concrete. Segments may be empty.
        """
        return start[None], stop[None]

    def observing(self, t: Array) -> Array:
        """Whether the detector is on, elementwise."""
        return jnp.ones(t.shape, bool)

    def require_known_orbit(self, start: float, stop: float) -> None:
        """Reject times [s] for which the spacecraft's positions are not known."""

    def as_designed(self) -> Self:
        """This detector with the instrument's own noise, and no foreground."""
        return self

    def compute_filter_gain(self, f: Any) -> Array:
        """The power that the `filter` passes."""
        common = self.filter(f)
        return common.dot(common)

    def compute_delay_gradient(self, t: Array) -> Array:
        """The slopes (axis, *t.shape) of the `delay`, which is linear in the direction k."""
        delays = jax.vmap(lambda k: self.delay(t, WaveFrame(k, k, k)))(jnp.eye(4, 3))
        return delays[:3] - delays[3]

    def psd(self, f: Any, channel: str = "A") -> Array:
        """The one-sided noise spectrum [1/Hz] of one channel, at frequencies `f` [Hz]."""
        if len(channel) != 1:
            raise InputError(f"channel must be one letter from 'XYZAET', not {channel!r}")
        f = as_float64("f", f)
        null_fraction = make_channel_matrix(channel)[0, 2] ** 2
        parts = ((False, 1 - null_fraction), (True, null_fraction))
        reduced = sum(
            fraction * self.reduced_psd(f, null) for null, fraction in parts if fraction > 1e-9
        )
        return self.compute_filter_gain(f) * reduced

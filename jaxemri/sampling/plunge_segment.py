"""The part of ln L that comes from the last hours of a signal, at the data's own cadence.

Each template stops abruptly at its own plunge, which no track can follow. With h0 the reference's
signal, r = d - h0 and a weight w that falls smoothly from 1 to 0 around the likely plunges,

    ln L - ln L0 = (r w|h - h0) + (r (1 - w)|h - h0) - (h - h0|h - h0)/2

Tracks give the first term, and the last up to their own end time. This module gives the rest.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from ..data.container import Data
from ..data.simulation import compute_sampled_tdi
from ..data.whitening import apply_taper, apply_whitening
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource

_RINGING_TIME = 4000.0  # s; the whitening filter's response to an edge, and the tapers' length
_MARGIN = 4 * _RINGING_TIME  # before `track_end_time`, and after the latest end


def _compute_taper(seconds: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip(seconds / _RINGING_TIME, 0, 1)) ** 2


@dataclasses.dataclass(frozen=True)
class PlungeSegment:
    """Some hours or days of data about the end of a signal. Whitened series have unit variance."""

    early_residual: Data  # r w
    track_end_time: float  # tracks must extend to this time
    t: np.ndarray
    late_residual: np.ndarray  # r (1 - w), whitened
    compute_difference: Callable[[AbstractSource], np.ndarray]  # h - h0, whitened

    @classmethod
    def from_residual(
        cls,
        residual: Data,
        reference: AbstractSource,
        model: AbstractModel,
        end_times: tuple[float, float],
    ) -> "PlungeSegment | None":
        """Return None if the interval `end_times` is unobserved, or too near an end of the data."""
        dt, detector, taper = residual.dt, residual.detector, residual.taper
        track_end_time = end_times[0] - 3 * _RINGING_TIME
        times = (track_end_time - _MARGIN, *end_times, end_times[1] + _MARGIN)
        first, earliest, latest, stop = (int((t - residual.t0) / dt) for t in times)
        if first < 0 or stop > residual.samples or not taper.weight[earliest : latest + 1].any():
            return None
        sample_count = min(1 << (stop - first).bit_length(), residual.samples)  # few to compile
        indices = np.arange(sample_count) + min(first, residual.samples - sample_count)
        t = residual.t[indices]
        impulse, floor = np.eye(1, sample_count), np.array(residual.mask.null_floor)
        response = np.asarray(apply_whitening(impulse, dt, detector, floor)) * np.sqrt(2 * dt)

        def whiten_series(series: np.ndarray) -> np.ndarray:
            return np.fft.irfft(np.fft.rfft(series) * response, sample_count)

        weight = taper.weight[indices] * _compute_taper(t - t[0]) * _compute_taper(t[-1] - t)

        def compute_signal(source: AbstractSource) -> np.ndarray:
            return np.asarray(compute_sampled_tdi(source, t, dt, detector, model)) * weight

        late_weight = _compute_taper(residual.t - track_end_time + 2 * _RINGING_TIME)
        late_weight *= _compute_taper(t[-1] - residual.t)
        late = np.asarray(residual.series(residual.channels)) * late_weight
        tapered = apply_taper(np.asarray(residual.observe(late).series()), taper)
        reference_signal = compute_signal(reference)
        return cls(
            early_residual=residual.without(late),
            track_end_time=track_end_time,
            t=t,
            late_residual=whiten_series(tapered[:, indices]),
            compute_difference=lambda x: whiten_series(compute_signal(x) - reference_signal),
        )

    def is_valid_for(self, end_time: float, track_end_time: float) -> bool:
        """Whether a template may stop at `end_time`, if tracks extend to `track_end_time`."""
        return track_end_time + _RINGING_TIME < end_time < self.t[-1] - 3 * _RINGING_TIME

    def compute_log_likelihood(self, source: AbstractSource, track_end_time: float) -> float:
        """Return what tracks that extend to `track_end_time` omit from ln L."""
        difference = self.compute_difference(source)
        norm = np.sum(difference[:, self.t >= track_end_time] ** 2)
        return float(np.sum(self.late_residual * difference) - norm / 2)

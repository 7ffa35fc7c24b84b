"""A local likelihood that is exact at one source, and whose errors are of second order near it.

(h|h) from tracks omits the terms between tracks that cross, some tenths in ln L at SNR 50.
With h0 the source's exact signal and d - h0 the residual,

    ln L = (d - h0|h) - (h - h0|h - h0)/2 + (h0|h0)/2

so they are omitted only from the small difference h - h0.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit_unoptimized
from .._jax.split_complex import SplitComplex
from ..data.container import Data
from ..data.simulation import simulate_like
from ..inference.symmetries import clip_to_limits
from ..likelihood.filters import AbstractBank
from ..likelihood.heterodyne import LocalLikelihood
from ..likelihood.inner import inner_product
from ..likelihood.planning import TrackStatistics
from ..prior import Prior
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .plunge_segment import PlungeSegment
from .target import PointRecord


def compute_misfit(data: Data, source: AbstractSource, model: AbstractModel) -> float:
    """Return (d - h|d - h)/2 by the FFT, which is a constant minus ln L."""
    residual = data.without(simulate_like(data, source, model))
    return float(inner_product(residual, residual)) / 2


class ResidualLikelihood:
    """ln L near a source that fits the data.

    Attributes:
        smooth_likelihood: the part of ln L that has a gradient, apart from a constant.
        smooth_end_times: the interval of end times [s] for which that part is all of ln L.
    """

    def __init__(
        self,
        data: Data,
        prior: Prior,
        source: AbstractSource,
        end_times: tuple[float, float],
        prior_statistics: TrackStatistics | None = None,
    ) -> None:
        """`end_times` are the earliest and latest times at which the signal is likely to stop."""
        self._data, self._model = data, prior.model
        residual = data.without(simulate_like(data, source, prior.model))
        segment = PlungeSegment.from_residual(residual, source, prior.model, end_times)
        early = segment.early_residual if segment else residual
        stop = segment.track_end_time if segment else np.inf
        likelihood: Any = LocalLikelihood.from_source(early, prior, source, stop, prior_statistics)
        self._segment, self._track_end_time = segment, float(likelihood.bank.time_map.stop)
        self.smooth_end_times = (
            (np.inf, -np.inf) if segment else _find_unobserved_interval(data, self._track_end_time)
        )

        tracks, kernel = jax.tree.map(np.asarray, _compute_node_tracks(likelihood.bank, source))
        # These weights give (h0|h) by the same quadrature that gives (h|h).
        signal = kernel[0] * tracks.conj()
        for offset in range(1, len(kernel)):
            signal[:, :, offset:] += kernel[offset] / 2 * tracks[:, :, :-offset].conj()
            signal[:, :, :-offset] += (kernel[offset] / 2 * tracks[:, :, offset:]).conj()
        noise = jax.device_get(likelihood.bank.weights)
        weights = jax.device_put(noise + SplitComplex.from_complex(signal))
        self.smooth_likelihood = eqx.tree_at(lambda x: x.bank.weights, likelihood, weights)

        self._null_misfit = float(inner_product(data, data)) / 2
        exact = self._null_misfit - float(inner_product(residual, residual)) / 2
        smooth = np.sum((noise.real + 1j * noise.imag + signal / 2) * tracks).real
        self._reference_offset = exact - float(smooth)

    def compute_offset(self, record: PointRecord) -> float:
        """Return the constant that makes the smooth ln L exact at a point near a mode's centre.

        Modes differ by 0.1 or 0.2 in what tracks omit, such as TianQin's faint sidebands.
        """
        if not record.is_inside:
            return self._reference_offset
        record = record._replace(log_likelihood=record.log_likelihood + self._reference_offset)
        error = self._compute_by_fft(record) - self.compute_log_likelihood(record)
        return self._reference_offset + error

    def compute_log_likelihood(self, record: PointRecord) -> float:
        """Return ln L of the source in `record`, including its abrupt end."""
        end_time, smooth = float(record.end_time), float(record.log_likelihood)
        if self.smooth_end_times[0] < end_time < self.smooth_end_times[1]:
            return smooth
        if self._segment and self._segment.is_valid_for(end_time, self._track_end_time):
            source = clip_to_limits(record.source)
            return smooth + self._segment.compute_log_likelihood(source, self._track_end_time)
        return self._compute_by_fft(record)

    def _compute_by_fft(self, record: PointRecord) -> float:
        source = clip_to_limits(record.source)
        return self._null_misfit - compute_misfit(self._data, source, self._model)


def _find_unobserved_interval(data: Data, time: float) -> tuple[float, float]:
    """Return the times [s] that no observed sample separates from `time`."""
    observed = np.r_[-np.inf, np.flatnonzero(data.taper.weight > 0), np.inf]
    following = np.searchsorted(observed, round((time - data.t0) / data.dt))
    first, last = data.t0 + data.dt * (observed[following - 1 : following + 1] + 0.5)
    return float(first), float(last)


@jit_unoptimized
def _compute_node_tracks(bank: AbstractBank, source: AbstractSource) -> tuple[Array, Array]:
    """Return tracks (stream, multiplet, m, node, slot) and (h|h) weights (offset, node, slot)."""
    segmented = bank.segment_orbit(source, bank.solve_inspiral(source))
    tracks = segmented.view.compute_tracks(bank.multiplets).complex().mean(0)
    tracks *= bank.compute_in_band_fraction(segmented.view)
    phases = bank.multiplets.combine_fundamentals(bank.model.get_initial_phases(source))
    tracks *= jnp.exp(2j * np.pi * phases)[..., None] / source.get_distance()
    interpolation = bank.compute_interpolation_weights(segmented.position, jnp.float64)
    return jnp.tensordot(tracks, interpolation, 1), bank.compute_pair_weights(segmented).complex()

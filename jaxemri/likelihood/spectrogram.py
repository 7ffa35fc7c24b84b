"""The whitened power of data over time and frequency, and where a source's tracks lie in it."""

import math
from collections.abc import Sequence

import equinox as eqx
import numpy as np

from ..data.container import Data
from .tables import compute_band_streams

_MAX_ROW_COUNT = 500


class Tracks(eqx.Module):
    """The frequencies [Hz] of a source's loudest harmonics, as (multiplet, m, time)."""

    t: np.ndarray
    frequencies: np.ndarray
    multiplets: tuple[tuple[int, int], ...] = eqx.field(static=True)  # n and l of each


def compute_spectrogram(
    data: Data, low: float, high: float, tracks: Sequence[Tracks]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of the time and frequency axes, and power (frequency, time) with mean 1 in noise."""
    high = min(high, 0.5 / data.dt)
    low = min(max(low, 0.0), high / 2)
    first, samples = int(low * data.duration), math.ceil((high - low) * data.duration)
    streams = compute_band_streams(data, first, samples)
    # Pixels about as tall as the loudest track sweeps in their width show it best.
    chirp = np.median(np.abs(np.gradient(tracks[0].frequencies[0], tracks[0].t, axis=-1)))
    seconds = np.clip(1.5 / np.sqrt(chirp + 1e-30), data.duration / 400, data.duration / 16)
    size = max(int(samples * seconds / data.duration), 2)
    window, hop = np.hanning(size + 2)[1:-1], size // 2
    segments = np.lib.stride_tricks.sliding_window_view(streams, size, axis=1)[:, ::hop]
    step = data.duration / samples
    power = (np.abs(np.fft.fft(segments * window)) ** 2).mean(0).T * step / (2 * window @ window)
    pooled = math.ceil(size / _MAX_ROW_COUNT)
    rows = size // pooled
    power = power[: rows * pooled].reshape(rows, pooled, -1).mean(1)
    t = data.t0 + step * (size / 2 + hop * np.array([-0.5, power.shape[1] - 0.5]))
    f = first / data.duration + np.array([-0.5, rows * pooled - 0.5]) / (size * step)
    return t, f, power

"""Finds bursts of power that exceed both the noise and any long-lived signal."""

import dataclasses
import math

import numpy as np
import scipy.ndimage

from ..mask import find_runs, merge_intervals
from .flattening import MEDIAN_POWER, BandPower

MIN_BURST_SEPARATION = 4000.0  # s; the data between closer peaks would all lie under the taper
NEIGHBOUR_POWER_RATIO = 4.0  # by which a burst exceeds the peaks of a signal around it
# Powers are in units of the noise's mean or, if that is higher, the design's.
_MIN_POWER = 16.0  # Gaussian noise exceeds this once in 2e12 samples; it is an SNR of 8
_MAX_THRESHOLD = 1e6  # so that frequent fill values do not hide each other
_MIN_WRAP_AROUND_POWER = 6.5  # exceeded once in 30,000 samples
_CELL_DURATION = 2.5e4  # s; most EMRIs have several peaks in each cell
_NEIGHBOUR_CELL_COUNT = 11  # on each side
# Power below these fractions of a nearby burst's, or of any, may be ringing or rounding error.
_RINGING_FRACTION, _ROUNDING_FRACTION = 1e-3, 1e-12
_NOISE_SAMPLE_COUNT = 2**15  # times at which the median power is measured


@dataclasses.dataclass(frozen=True)
class Burst:
    """Excess power in the samples from `start` up to `stop`.

    Attributes:
        peak_index, band_index: the sample and the `BandPower` in which it is most significant.
        power: its peak there, in the units of that band.
        impulse_amplitude: the value of one sample that would have the same peak.
        duration: its energy over its peak power [s].
    """

    start: int
    stop: int
    peak_index: int
    band_index: int
    power: float
    impulse_amplitude: float
    duration: float


def has_wrap_around_jump(bands: list[BandPower], weight: np.ndarray) -> bool:
    """Return whether the jump from the last sample back to the first is a burst."""
    return any(b.power[0] > _MIN_WRAP_AROUND_POWER * measure_noise_power(b, weight) for b in bands)


def find_bursts(bands: list[BandPower], weight: np.ndarray, dt: float) -> list[Burst]:
    """Return the bursts in order of time. Masking them may reveal fainter ones nearby."""
    parts = []  # each with its significance
    for band_index, band in enumerate(bands):
        noise_power = measure_noise_power(band, weight)
        for start, stop in find_runs(_flag_excess_power(band, noise_power, weight, dt)):
            power = band.power[start:stop]
            burst = Burst(
                start=max(int((start - 1) * band.step), 0),
                stop=min(math.ceil(stop * band.step), len(weight)),
                peak_index=int((start + power.argmax()) * band.step),
                band_index=band_index,
                power=power.max(),
                impulse_amplitude=math.sqrt(power.max() / band.impulse_power),
                duration=power.sum() / power.max() * band.step * dt,
            )
            parts.append((burst, burst.power / noise_power))
    parts.sort(key=lambda part: part[0].start)
    spans = merge_intervals(
        [(burst.start, burst.stop) for burst, _ in parts], MIN_BURST_SEPARATION / dt
    )
    part_ranges = np.searchsorted([burst.start for burst, _ in parts], spans).reshape(-1, 2)
    bursts = []
    for (start, stop), (low, high) in zip(spans, part_ranges, strict=True):
        main, _ = max(parts[low:high], key=lambda part: part[1])
        same_band = [burst for burst, _ in parts[low:high] if burst.band_index == main.band_index]
        duration = sum(burst.duration * burst.power for burst in same_band) / main.power
        bursts.append(dataclasses.replace(main, start=start, stop=stop, duration=duration))
    return bursts


def measure_noise_power(band: BandPower, weight: np.ndarray) -> float:
    """Return the mean power of the noise in `band`, from its median, and at least the design's."""
    indices = np.arange(0, len(band.power), math.ceil(len(band.power) / _NOISE_SAMPLE_COUNT))
    powers = band.power[indices[_is_observed(band, weight, indices)]]
    return max(float(np.median(powers)) / MEDIAN_POWER, 1) if powers.size else np.inf


def _is_observed(band: BandPower, weight: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return weight.take((indices * band.step).astype(int), mode="clip") > 0.5


def _flag_excess_power(
    band: BandPower, noise_power: float, weight: np.ndarray, dt: float
) -> np.ndarray:
    cell_size = math.ceil(_CELL_DURATION / dt / band.step)
    starts = np.arange(0, len(band.power), cell_size)
    peaks = np.maximum.reduceat(band.power, starts)
    probe_indices = starts[:, None] + np.linspace(0, cell_size - 1, 32)
    is_observed = _is_observed(band, weight, probe_indices).mean(1) > 0.25
    thresholds = NEIGHBOUR_POWER_RATIO * _compute_neighbour_peaks(peaks, is_observed)
    thresholds = np.clip(thresholds, _MIN_POWER * noise_power, _MAX_THRESHOLD * noise_power)
    nearby_peaks = scipy.ndimage.maximum_filter1d(peaks, _NEIGHBOUR_CELL_COUNT, mode="wrap")
    thresholds = np.maximum(thresholds, _RINGING_FRACTION * nearby_peaks)
    thresholds = np.maximum(thresholds, _ROUNDING_FRACTION * peaks.max())
    flags = np.zeros(len(band.power), bool)
    for cell_index in np.flatnonzero(peaks > thresholds):
        cell = slice(starts[cell_index], starts[cell_index] + cell_size)
        flags[cell] = band.power[cell] > thresholds[cell_index]
    return flags


def _compute_neighbour_peaks(peaks: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Return the median peak before each cell or after it, whichever is higher."""
    if not is_observed.any():
        return np.zeros(len(peaks))
    count = _NEIGHBOUR_CELL_COUNT
    padded = np.pad(peaks[is_observed], count, "reflect")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, count), 1)
    higher = np.maximum(medians[: -count - 1], medians[count + 1 :])
    return np.interp(np.arange(len(peaks)), np.flatnonzero(is_observed), higher)

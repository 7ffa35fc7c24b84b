"""Whitens data a block at a time, so that the cost of examining them is linear in their length."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.fft
from jax import Array

from ..._jax.compiling import jit
from ...detectors.detector import AbstractDetector
from ..whitening import MIN_ANALYSIS_FREQUENCY, remove_drift

NULL_FILL = 0.03  # of the filter's peak power; the noise is not measured where it has less
MEDIAN_POWER = 0.839  # over the mean, for Gaussian noise in two channels
_MIN_BLOCK_DURATION = 9e5  # s
_BLOCK_PART_COUNT = 16  # the first and last parts overlap other blocks, and outlast any ringing
_CUTOFFS = np.array(
    [1e-3, 4e-3, 16e-3, 64e-3]
)  # Hz; each band reaches down to `_MIN_BAND_FREQUENCY`
_MIN_BAND_FREQUENCY = 1e-4  # Hz
_BAND_EXTENT = 1.6  # times the cutoff, where a band's response is negligible


@jit
def _compute_gain_and_noise(detector: AbstractDetector, f: Array) -> tuple[Array, Array]:
    return detector.compute_filter_gain(f), detector.reduced_psd(f)


@dataclasses.dataclass(frozen=True)
class BandPower:
    """The `power` of A and E together below a cutoff frequency, once in every `step` samples.

    The detector's own noise has a mean power of 1. A unit impulse peaks at `impulse_power`.
    """

    power: np.ndarray
    step: float
    impulse_power: float


@dataclasses.dataclass(frozen=True)
class BlockWhiteningFilter:
    """A filter that whitens a detector's noise but for its nulls, and so rings only briefly."""

    dt: float
    block: int  # samples
    margin: int  # samples at either end of a block; none if one block holds all of the data
    detrend_sample_count: int  # as in `Taper`
    gain: np.ndarray  # the TDI filter's power over its peak's, at each frequency of a block's DFT
    fill: np.ndarray  # added to `gain`, so that the filter has no pole at a null
    weight: np.ndarray  # makes the variance of each sample 1

    @classmethod
    def from_detector(
        cls, detector: AbstractDetector, sample_count: int, dt: float
    ) -> "BlockWhiteningFilter":
        block = min(2 ** math.ceil(math.log2(max(_MIN_BLOCK_DURATION / dt, 2**12))), sample_count)
        f = np.maximum(np.fft.rfftfreq(block, dt), MIN_ANALYSIS_FREQUENCY / 4)
        gain, reduced_psd = map(np.asarray, _compute_gain_and_noise(detector, f))
        peak = gain.max()
        roll_on = (f / f[np.argmax(gain > peak / 2)]) ** 8
        fill = NULL_FILL * roll_on / (1 + roll_on)
        weight = np.sqrt(2 * dt / (reduced_psd * (gain + peak * fill)))
        margin = block // _BLOCK_PART_COUNT if block < sample_count else 0
        return cls(dt, block, margin, round(detector.drift_time / dt), gain / peak, fill, weight)

    def get_bin_indices(self, f: np.ndarray) -> np.ndarray:
        """Return the index of each of `f` in `gain`, `fill` and `weight`."""
        return np.minimum(np.rint(f * self.block * self.dt).astype(int), len(self.gain) - 1)

    def __call__(self, series: np.ndarray) -> tuple[np.ndarray, list[BandPower]]:
        """Return A and E whitened, and their power in low-pass bands. `series` is periodic."""
        sample_count, hop = series.shape[1], self.block - 2 * self.margin
        starts, passbands = range(0, sample_count, hop), self._build_passbands()
        sizes = [
            _BLOCK_PART_COUNT * _find_fft_size(len(response) / _BLOCK_PART_COUNT)
            for response in passbands
        ]
        whitened = np.empty((2, len(starts), hop))
        powers = [np.empty((len(starts), size * hop // self.block)) for size in sizes]
        for index, start in enumerate(starts):
            spectrum = np.asarray(scipy.fft.rfft(self._extract_block(series, start))) * self.weight
            whitened[:, index] = _crop_centre(scipy.fft.irfft(spectrum, self.block), hop)
            for response, size, power in zip(passbands, sizes, powers, strict=True):
                band = scipy.fft.ifft(spectrum[:, : len(response)] * response, size, norm="forward")
                band = _crop_centre(band, power.shape[1])
                (band.real**2 + band.imag**2).sum(0, out=power[index])
        bands = []
        for response, size, power in zip(passbands, sizes, powers, strict=True):
            step, impulse_power = (
                self.block / size,
                float(response @ self.weight[: len(response)]) ** 2,
            )
            bands.append(
                BandPower(power.ravel()[: math.ceil(sample_count / step)], step, impulse_power)
            )
        return whitened.reshape(2, -1)[:, :sample_count], bands

    def _extract_block(self, series: np.ndarray, start: int) -> np.ndarray:
        if not self.margin:
            return series
        begin, stop = start - self.margin, start - self.margin + self.block
        is_interior = begin >= 0 and stop <= series.shape[1]
        block = (
            series[:, begin:stop]
            if is_interior
            else series.take(range(begin, stop), 1, mode="wrap")
        )
        block = remove_drift(block, self.detrend_sample_count)
        ramp = np.hanning(self.margin)[: self.margin // 2]
        block[:, : len(ramp)] *= ramp
        block[:, -len(ramp) :] *= ramp[::-1]
        return block

    def _build_passbands(self) -> list[np.ndarray]:
        duration, max_cutoff = self.block * self.dt, min(0.5 / self.dt / _BAND_EXTENT, _CUTOFFS[-1])
        passbands = []
        for cutoff in (*_CUTOFFS[max_cutoff / 1.5 > _CUTOFFS], max_cutoff):
            f = np.arange(int(_BAND_EXTENT * cutoff * duration)) / duration
            response = np.exp(-((f / cutoff) ** 4)) * -np.expm1(-((f / _MIN_BAND_FREQUENCY) ** 4))
            passbands.append(response / np.sqrt(2 * self.block * (response @ response)))
        return passbands


def _find_fft_size(min_size: float) -> int:
    return scipy.fft.next_fast_len(math.ceil(min_size), real=True) or 0


def _crop_centre(rows: Any, count: int) -> Any:
    return rows[:, (rows.shape[1] - count) // 2 :][:, :count]

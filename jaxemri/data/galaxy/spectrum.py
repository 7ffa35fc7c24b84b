"""Whitened spectra of the two complex streams, on a zero-padded time axis.

A binary is not periodic in the data's duration, so its spectrum has 1/f tails. On a longer period
it can be tapered to zero outside the data. It then occupies a few dozen bins, and a whole
catalogue is synthesised with one inverse FFT.
"""

import functools

import numpy as np
import scipy.fft
import scipy.special
from jax import Array

from ..._jax.compiling import jit_unoptimized
from ...detectors.detector import AET_TO_STREAMS, SIDEBAND_SIGNS, AbstractDetector

MIN_FREQUENCY, MAX_FREQUENCY = 1e-4, 3e-2  # Hz; white-dwarf binaries merge near the second
_PADDING_FACTOR = 1.25
_MIN_FILTER_AMPLITUDE = 0.03  # of the TDI filter's peak; limits the whitening gain at a null
_TRANSFER_NODE_COUNT = 2**14
_NOISE_BLOCK_BINS, _NOISE_SMOOTHING_BINS = 512, 8
# The noise level is a low quantile of the smoothed power, because lines raise the upper ones.
_NOISE_QUANTILE = 0.25
_MIN_NOISE_RATIO = 0.1  # to the design; below it the band is filtered or free of noise
_AE_TO_STREAMS = AET_TO_STREAMS[:2, :2]


@jit_unoptimized
def _evaluate_transfer(detector: AbstractDetector, f: Array) -> tuple[Array, Array]:
    return detector.filter(f).complex(), detector.reduced_psd(f)


class PaddedAxis:
    """The time and frequency axes of `sample_count` samples, zero-padded at both ends.

    Stream spectra have shape (2, bin_count). They are whitened by the design PSD, so that the
    design's noise has a mean power of 1 in each bin, and shifted by the detector's sideband, so
    that a binary has the same bin in both.

    Attributes:
        period: the padded duration [s]. One bin is 1 / period.
        start, stop: the times [s] of the first and last samples.
    """

    def __init__(self, sample_count: int, dt: float, t0: float, detector: AbstractDetector) -> None:
        self.sample_count, self.dt, self.detector = sample_count, dt, detector
        self.padded_count = scipy.fft.next_fast_len(int(_PADDING_FACTOR * sample_count), True) or 0
        self.offset = (self.padded_count - sample_count) // 2
        self.period = self.padded_count * dt
        self.start, self.stop = t0, t0 + (sample_count - 1) * dt
        self.center_time = t0 - self.offset * dt + self.period / 2
        max_bin_count = min(self.padded_count // 2, int(MAX_FREQUENCY * self.period))
        self.bin_count = scipy.fft.prev_fast_len(max_bin_count) or 0
        self.sideband_bins = round(detector.sideband * self.period)

    @functools.cached_property
    def _transfer(self) -> np.ndarray:
        """The factor (bin,) from a whitened spectrum to the DFT of the data."""
        nodes = np.linspace(MIN_FREQUENCY / 4, MAX_FREQUENCY, _TRANSFER_NODE_COUNT)
        response, psd = map(np.asarray, _evaluate_transfer(self.detector.as_designed(), nodes))
        amplitude = np.abs(response)
        is_past_peak = np.arange(len(nodes)) > np.argmax(amplitude > amplitude.max() / 2)
        floor = _MIN_FILTER_AMPLITUDE * amplitude.max() * is_past_peak
        transfer = response / amplitude * np.maximum(amplitude, floor) * np.sqrt(psd)
        transfer *= np.sqrt(self.sample_count / (2 * self.dt))
        f = np.arange(self.bin_count) / self.period
        return np.interp(f, nodes, transfer).astype(np.complex64)

    def _shift_sidebands(self, streams: np.ndarray, direction: int) -> np.ndarray:
        if not self.sideband_bins:
            return streams
        shifts = (direction * self.sideband_bins * SIDEBAND_SIGNS[:2]).astype(int)
        return np.array([np.roll(row, shift) for row, shift in zip(streams, shifts, strict=True)])

    def to_streams(self, series: np.ndarray) -> np.ndarray:
        """Return the stream spectra of tapered A and E, which have shape (2, sample_count)."""
        spectra = np.empty((2, self.bin_count), np.complex64)
        padded = np.zeros(self.padded_count)
        for spectrum, channel in zip(spectra, series, strict=True):
            padded[self.offset : self.offset + self.sample_count] = channel
            spectrum[:] = np.asarray(scipy.fft.rfft(padded))[: self.bin_count] / self._transfer
        spectra[:, : int(MIN_FREQUENCY / 2 * self.period)] = 0
        return self._shift_sidebands(_AE_TO_STREAMS.astype(np.complex64) @ spectra, -1)

    def to_series(self, streams: np.ndarray) -> np.ndarray:
        """Return A and E (2, sample_count) for stream spectra: the inverse of `to_streams`."""
        spectra = _AE_TO_STREAMS.conj().T @ self._shift_sidebands(streams, 1) * self._transfer
        inside = slice(self.offset, self.offset + self.sample_count)
        return np.array([scipy.fft.irfft(row, self.padded_count)[inside] for row in spectra])

    def resample_window(self, weight: np.ndarray) -> np.ndarray:
        """Return a weight for each sample at `bin_count` equal steps over the period."""
        position = np.arange(self.bin_count) * (self.padded_count / self.bin_count) - self.offset
        return np.interp(position, np.arange(self.sample_count), weight, 0, 0).astype(np.float32)

    def apply_window(self, streams: np.ndarray, window: np.ndarray) -> np.ndarray:
        """Return `streams` multiplied in time by a `window` from `resample_window`."""
        # The window acts on the data before whitening. The scale keeps float32 in range.
        transfer = self._transfer / np.abs(self._transfer).max()
        series = scipy.fft.ifft(self._shift_sidebands(streams, 1) * transfer, overwrite_x=True)
        spectra = scipy.fft.fft(series * window, overwrite_x=True) / transfer
        spectra[:, : int(MIN_FREQUENCY / 2 * self.period)] = 0
        return self._shift_sidebands(spectra, -1)


def get_local_times(size: int) -> np.ndarray:
    """Return the times of a heterodyned series of `size` samples, in periods from the centre."""
    return np.arange(size) / size - 0.5


def _get_band_indices(center_bins: np.ndarray, size: int) -> np.ndarray:
    return center_bins[:, None] + np.fft.fftfreq(size, 1 / size).astype(int)


def heterodyne_bands(streams: np.ndarray, center_bins: np.ndarray, size: int) -> np.ndarray:
    """Return series (band, stream, size) of the `size` bins about each even `center_bins`."""
    bands = streams.take(_get_band_indices(center_bins, size), axis=1, mode="wrap")
    return np.asarray(scipy.fft.ifft(bands.swapaxes(0, 1), norm="ortho"))


def add_bands(streams: np.ndarray, center_bins: np.ndarray, series: np.ndarray) -> None:
    """Add heterodyned `series` to `streams` in place: the inverse of `heterodyne_bands`."""
    indices = _get_band_indices(center_bins, series.shape[-1]).ravel() % streams.shape[1]
    bands = np.asarray(scipy.fft.fft(series, norm="ortho"), streams.dtype)
    for index, stream in enumerate(streams):
        np.add.at(stream, indices, bands[:, index].ravel())


def compute_power(streams: np.ndarray) -> np.ndarray:
    """Return the power (bin,), averaged over the two streams."""
    return (streams.real**2 + streams.imag**2).mean(0)


def estimate_noise_level(power: np.ndarray, exposure: float) -> np.ndarray:
    """Return the smooth noise level (bin,) under the lines of `power`.

    `exposure` is the fraction of the period that is observed. Neighbouring bins are correlated
    over 1 / exposure bins.
    """
    block_count = max(len(power) // _NOISE_BLOCK_BINS, 1)
    blocks = np.resize(power, (block_count, _NOISE_BLOCK_BINS))
    smoothed = blocks.reshape(block_count, -1, _NOISE_SMOOTHING_BINS).mean(2)
    # The mean of n independent exponentials follows a gamma distribution of shape n.
    shape = 2 * (1 + (_NOISE_SMOOTHING_BINS - 1) * exposure)
    expected_quantile = scipy.special.gammaincinv(shape, _NOISE_QUANTILE) / shape
    levels = np.quantile(smoothed, _NOISE_QUANTILE, axis=1) / expected_quantile
    log_levels = np.log(np.maximum(levels, _MIN_NOISE_RATIO * exposure))
    log_levels = np.convolve(np.pad(log_levels, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    centers = (np.arange(block_count) + 0.5) * _NOISE_BLOCK_BINS
    return np.interp(np.arange(len(power)), centers, np.exp(log_levels)).astype(np.float32)

"""Finds and subtracts the lines of a spectrum, loudest first, and refits them as it goes.

Each round searches the peaks of the residual's power that are within a factor of the loudest, so
that side lobes are not fitted. All earlier fits are then repeated against the new residual, which
separates binaries that overlap (block coordinate descent).
"""

import itertools
import logging

import numpy as np
import scipy.fft
import scipy.ndimage

from ..mask import as_intervals, intervals_to_flags
from .fitting import Bands, fit_binaries
from .grid_search import GridSearch, replace_with_chirps
from .spectrum import (
    MIN_FREQUENCY,
    add_bands,
    compute_power,
    estimate_noise_level,
    heterodyne_bands,
)
from .templates import BINARY_DTYPE, MAX_DOPPLER_SHIFT, BinaryTemplates, get_center_bins

_LOGGER = logging.getLogger(__name__)
# Noise exceeds this F-statistic about once in half a year of data, over all templates.
MIN_SNR = 6.0
_MIN_REFIT_SNR = 4.5  # a fit that falls below it was a part of its neighbours
_MIN_PEAK_SIGNIFICANCE = 4.0  # standard deviations of the power in a line's width
_MAX_POWER_RANGE = 10.0  # within one round; side lobes beyond a line's width are 100 times weaker
_MAX_ROUND_COUNT = 20
_MIN_ROUND_YIELD = 0.01  # new binaries as a fraction of all; below it the search stops
_RETRY_POWER_CHANGE = 0.25  # relative; a peak without a fit is searched again after this change
_BASE_LINE_WIDTH = 6  # bins
_OCTAVE_DIVISIONS = 4  # frequency ranges per octave, each with one line width
_REFIT_GROUP_COUNT = 3  # neighbours in frequency are in different groups, which are fitted in turn
_BLEND_REFIT_COUNT = 6  # overlapping fits converge slowly
_SEGMENT_COUNT, _MIN_SEGMENT_AMPLITUDE = 4, 0.3


def compute_line_widths(templates: BinaryTemplates, bins: np.ndarray) -> np.ndarray:
    """Return the number of bins that contain most of a typical binary's power."""
    drift = templates.compute_intrinsic_drift(bins, 0.5)
    return (_BASE_LINE_WIDTH + 1.3 * MAX_DOPPLER_SHIFT * bins + drift).astype(int)


def list_frequency_ranges(templates: BinaryTemplates) -> list[tuple[int, int, int]]:
    """Return (start bin, stop bin, line width) for ranges that cover the binaries' band."""
    axis = templates.axis
    first = max(MIN_FREQUENCY * axis.period, 128)
    last = axis.bin_count - 2 * int(templates.get_band_sizes(np.array(axis.bin_count)))
    if last <= first:
        return []
    edges = np.geomspace(first, last, 2 + int(_OCTAVE_DIVISIONS * np.log2(last / first)))
    widths = compute_line_widths(templates, edges[1:]).tolist()
    pairs = itertools.pairwise(edges.astype(int).tolist())
    return [(*pair, width) for pair, width in zip(pairs, widths, strict=True)]


class LineSubtraction:
    """The state of the subtraction.

    Attributes:
        binaries: the fits so far. They include any slowly chirping harmonics of EMRIs.
        residual: the stream spectra of the data minus `binaries`.
    """

    def __init__(self, templates: BinaryTemplates, streams: np.ndarray, window: np.ndarray) -> None:
        """`streams` are those of data that were multiplied by `window` (`resample_window`)."""
        self.templates, self._streams, self._window = templates, streams, window
        self.binaries, self.residual = np.zeros(0, BINARY_DTYPE), streams.copy()
        self._exposure = float(np.mean(window**2, dtype=float))
        self._window_spectrum = np.asarray(scipy.fft.rfft(window, norm="forward"))
        self._search = GridSearch(templates)
        self._failed_power = np.zeros(streams.shape[1], np.float32)
        self._noise_level = np.ones(0, np.float32)

    def fit_lines(self) -> np.ndarray:
        """Return the fits, in order of frequency."""
        self._run_rounds(np.ones(len(self._failed_power), bool), allow_chirps=True)
        if self.binaries["is_chirping"].any():
            self._resolve_blends()
        return self.binaries[np.argsort(self.binaries["bin"])]

    def _run_rounds(self, is_searched: np.ndarray, allow_chirps: bool) -> None:
        """Add and refit binaries in the bins `is_searched`, until few are added."""
        for round_index in range(_MAX_ROUND_COUNT):
            power = compute_power(self.residual)
            self._noise_level = estimate_noise_level(power, self._exposure)
            peaks, is_last_level = self._find_peaks(power, is_searched)
            new_count = self._add_binaries(*peaks, allow_chirps=allow_chirps)
            self._refit_binaries(is_searched)
            self._update_residual()
            counts = (round_index, len(peaks[0]), new_count, len(self.binaries))
            _LOGGER.debug("round %d: %d peaks, %d new binaries, %d in all", *counts)
            if (
                is_last_level
                and new_count <= _MIN_ROUND_YIELD * self._get_at_binaries(is_searched).sum()
            ):
                break

    def _get_at_binaries(self, flags: np.ndarray) -> np.ndarray:
        """Return the value of `flags` (bin,) at each binary."""
        return flags.take(self.binaries["bin"].astype(int), mode="clip")

    def _update_residual(self) -> None:
        model = self.templates.synthesize_streams(self.binaries)
        self.residual = self._streams - self.templates.axis.apply_window(model, self._window)

    def _resolve_blends(self) -> None:
        """Refit the band of each chirp with binaries alone, and keep the better description.

        Two binaries a few bins apart can resemble one chirp. The descriptions are compared by
        chi-squared plus a penalty for each fit.
        """
        chirps = self.binaries[self.binaries["is_chirping"]]
        half_widths = np.abs(chirps["drift"]) / 2 + compute_line_widths(
            self.templates, chirps["bin"]
        )
        edges = np.maximum(chirps["bin"][:, None] + np.outer(half_widths, [-1, 1]), 0).astype(int)
        is_searched = intervals_to_flags(as_intervals(edges), len(self._failed_power))
        labels, band_count = scipy.ndimage.label(is_searched)  # pyright: ignore
        noise = self._noise_level / (4 * self._exposure)

        def compute_costs() -> np.ndarray:
            chi_squared = np.bincount(labels, compute_power(self.residual) / noise)
            fit_counts = np.bincount(self._get_at_binaries(labels), minlength=band_count + 1)
            return chi_squared + MIN_SNR**2 * fit_counts

        previous, previous_labels = self.binaries, self._get_at_binaries(labels)
        previous_costs = compute_costs()
        self.binaries = previous[previous_labels == 0]
        self._failed_power[:] = 0
        self._update_residual()
        self._run_rounds(is_searched, allow_chirps=False)
        for _ in range(_BLEND_REFIT_COUNT):
            self._refit_binaries(is_searched)
        is_blend = compute_costs() < previous_costs
        is_blend[0] = True
        resolved = self.binaries[is_blend[self._get_at_binaries(labels)]]
        self.binaries = np.concatenate([resolved, previous[~is_blend[previous_labels]]])
        self._update_residual()

    def _find_peaks(
        self, power: np.ndarray, is_searched: np.ndarray
    ) -> tuple[tuple[np.ndarray, ...], bool]:
        """Return ((bins, widths, powers) of the peaks to search, whether these are all)."""
        found: list[np.ndarray] = [np.zeros((4, 0))]
        for start, stop, width in list_frequency_ranges(self.templates):
            margin = min(3 * width, start)
            part = slice(start - margin, stop + margin)
            smoothed = scipy.ndimage.uniform_filter1d(power[part], width)
            # Each independent bin of the two streams has four degrees of freedom.
            freedom = 4 * width * self._exposure
            snr_squared = freedom * (smoothed / self._noise_level[part] - 1)
            threshold = max(_MIN_PEAK_SIGNIFICANCE * (2 * freedom) ** 0.5, 0.7 * MIN_SNR**2)
            is_new = np.abs(smoothed - self._failed_power[part]) > _RETRY_POWER_CHANGE * smoothed
            local_maximum = scipy.ndimage.maximum_filter1d(smoothed, 2 * width + 1)
            is_peak = (smoothed == local_maximum) & (snr_squared > threshold) & is_new
            is_peak &= is_searched[part]
            index = margin + np.flatnonzero(is_peak[margin : margin + stop - start])
            columns = (index + part.start, 0 * index + width, smoothed[index], snr_squared[index])
            found.append(np.array(columns))
        bins, widths, powers, snr_squared = np.concatenate(found, 1)
        chosen = snr_squared >= snr_squared.max(initial=0) / _MAX_POWER_RANGE
        # The side lobes of a line below this SNR^2 are under the noise.
        chosen |= snr_squared.max(initial=0) < 100 * MIN_SNR**2 / 4
        peaks = (bins[chosen].astype(int), widths[chosen].astype(int), powers[chosen])
        return peaks, bool(chosen.all())

    def _get_local_window(self, size: int) -> np.ndarray:
        spectrum = self._window_spectrum[: size // 2]
        return np.asarray(scipy.fft.irfft(spectrum, size, norm="forward"), np.float32)

    def _extract_bands(self, bins: np.ndarray, size: int) -> Bands:
        center_bins = get_center_bins(bins)
        noise = self._noise_level.take(center_bins, mode="clip") / (2 * self._exposure)
        series = heterodyne_bands(self.residual, center_bins, size)
        return Bands(series, center_bins, noise, self._get_local_window(size))

    def _compute_models(self, binaries: np.ndarray, bands: Bands) -> np.ndarray:
        size = len(bands.window)
        return self.templates.compute_signals(binaries, bands.center_bins, size) * bands.window

    def _add_binaries(
        self, bins: np.ndarray, widths: np.ndarray, powers: np.ndarray, allow_chirps: bool
    ) -> int:
        """Search these peaks, subtract the significant fits, and return their number."""
        previous_count = len(self.binaries)
        for peak, width, power in zip(bins, widths, powers, strict=True):
            self._failed_power[peak - width // 2 : peak + width // 2 + 1] = power
        for indices, size in self.templates.iterate_batches(bins):
            # Peaks that are searched together may converge on one line, so neighbours take turns.
            for group in filter(len, (indices[::2], indices[1::2])):
                bands = self._extract_bands(bins[group], size)
                fits, rows = self._search.find_binaries(
                    bands, np.minimum(0.75 * widths[group], size / 4 - 2)
                )
                if not len(fits):
                    continue
                bands = bands.select_rows(rows)
                if allow_chirps:
                    fits = replace_with_chirps(self.templates, fits, bands)
                models = self._compute_models(fits, bands)
                accepted = (fits["snr"] >= MIN_SNR) & _is_persistent(models, bands)
                add_bands(self.residual, bands.center_bins[accepted], -models[accepted])
                self.binaries = np.concatenate([self.binaries, fits[accepted]])
        return len(self.binaries) - previous_count

    def _refit_binaries(self, is_searched: np.ndarray) -> None:
        binaries = self.binaries = self.binaries[np.argsort(self.binaries["bin"])]
        selected = np.flatnonzero(self._get_at_binaries(is_searched))
        for first in range(_REFIT_GROUP_COUNT):
            group = selected[first::_REFIT_GROUP_COUNT]
            for batch, size in self.templates.iterate_batches(binaries["bin"][group]):
                indices = group[batch]
                bands = self._extract_bands(binaries["bin"][indices], size)
                previous = self._compute_models(binaries[indices], bands)
                bands.series[:] += previous
                binaries[indices] = fit_binaries(self.templates, binaries[indices], bands, 3)
                change = previous - self._compute_models(binaries[indices], bands)
                add_bands(self.residual, bands.center_bins, change)
        binaries["is_chirping"] &= self.templates.exceeds_drift_limit(binaries)
        self.binaries = binaries[binaries["snr"] > _MIN_REFIT_SNR]


def _is_persistent(models: np.ndarray, bands: Bands) -> np.ndarray:
    """Return whether each model is present in at least three quarters of its exposure.

    A transient, or a fast chirp that crosses the model's frequency, is present in one only.
    """
    cumulative = np.cumsum(bands.window**2) / np.sum(bands.window**2)
    segment = np.minimum(_SEGMENT_COUNT * cumulative, _SEGMENT_COUNT - 1).astype(int)
    membership = np.eye(_SEGMENT_COUNT)[segment]
    correlation, norm = (
        (x * models.conj()).real.sum(1) @ membership for x in (bands.series, models)
    )
    return (correlation < _MIN_SEGMENT_AMPLITUDE * norm).sum(1) <= 1

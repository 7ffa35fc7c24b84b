"""The F-statistic on a grid in sky position and drift, with one FFT over frequency for each node.

The grid's size grows with frequency and duration. Where it would be too large, only a part of the
data is searched, and the fit is extended from there by doubling that span.
"""

import dataclasses
import math

import numpy as np
import scipy.fft

from ...constants import YEAR
from .fitting import Bands, fit_binaries
from .spectrum import get_local_times
from .templates import (
    BINARY_DTYPE,
    TYPICAL_CHIRP_MASS,
    BinaryTemplates,
    compute_phasors,
    compute_wave_vectors,
)

_SUB_BAND_WIDTH = 2e-4  # Hz; one grid is valid over it, with Doppler phase errors under 0.3 rad
_SKY_CELL_SIZE = 1.1  # rad of rms phase; the mean loss of SNR^2 is about 15%
_PATTERN_PHASE_SLOPE = 1.2  # rad of equivalent rms phase per rad on the sky
_DRIFT_STEP = 3.0  # bins of the span; half of it is 0.35 rad of rms phase
_MAX_GRID_SIZE = 500
_MIN_SPAN = 0.45 * YEAR  # s; a shorter one does not localise a binary on the sky
_SKY_REGION_COUNT = 4
_MULTISTART_SNR = 15.0  # above it, a secondary maximum on the sky leaves a significant residual
_DENSE_MULTISTART_SNR, _LOUD_STARTS_PER_REGION = 35.0, 4
_MIN_GRID_SNR = 4.5
_MAX_SCANNED_DRIFT, _SCAN_DRIFT_STEP = 96, 4  # bins
# A faster chirp replaces a fit if it raises SNR^2 by this much, and by this fraction.
_MIN_CHIRP_GAIN, _MIN_CHIRP_GAIN_FRACTION = 16.0, 0.03


@dataclasses.dataclass(frozen=True)
class _Grid:
    """Templates for one sub-band.

    Attributes:
        nodes: binaries, whose `bin` is the sub-band's centre.
        filters: (node, polarisation, stream, sample), conjugated and orthonormal over `spans[0]`.
        regions: for each sky region, the indices of its nodes.
        spans: sample ranges that double in length up to the whole band.
    """

    nodes: np.ndarray
    filters: np.ndarray
    regions: list[np.ndarray]
    spans: list[slice]


def _orthonormalize_basis(basis: np.ndarray) -> np.ndarray:
    """Return `basis` (binary, 2, stream, sample) after Gram-Schmidt along its second axis."""

    def compute_dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return (a.conj() * b).sum((1, 2), keepdims=True)

    floor = 1e-6 * (np.abs(basis) ** 2).sum((1, 2, 3))[:, None, None]
    first = basis[:, 0] / np.sqrt(compute_dot(basis[:, 0], basis[:, 0]).real + floor)
    second = basis[:, 1] - compute_dot(first, basis[:, 1]) * first
    return np.stack([first, second / np.sqrt(compute_dot(second, second).real + floor)], 1)


def _make_filters(
    templates: BinaryTemplates, binaries: np.ndarray, window: np.ndarray, span: slice
) -> np.ndarray:
    """Return matched filters for `binaries`, each heterodyned to zero frequency."""
    basis = templates.interpolate_nodes(templates.evaluate_patterns(binaries), len(window))
    carriers = templates.compute_carriers(binaries, binaries["bin"], len(window)) * window
    return _orthonormalize_basis((basis * carriers[:, None, None])[..., span]).conj()


def _compute_f_statistic(demodulated: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (frequency offsets [bins], power (..., offset)) for (..., polarisation, sample)."""
    length = scipy.fft.next_fast_len(2 * demodulated.shape[-1]) or 0
    spectra = np.asarray(scipy.fft.fft(demodulated, length))
    power = spectra.real**2 + spectra.imag**2
    return np.fft.fftfreq(length, 1 / size), power[..., 0, :] + power[..., 1, :]


def _select_sky_nodes(
    positions: np.ndarray, weight: np.ndarray, frequency: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (latitudes, longitudes, region indices) that cover the sky in the phase metric."""
    root = np.sqrt(weight / weight.sum())[:, None]
    trend = root * np.vander(np.linspace(-1, 1, len(weight)), 2)
    phase = 2 * np.pi * frequency * positions.T * root
    phase -= trend @ np.linalg.lstsq(trend, phase)[0]
    variances, axes = np.linalg.eigh(phase.T @ phase)
    scales = np.sqrt(variances + _PATTERN_PHASE_SLOPE**2) / _SKY_CELL_SIZE
    # A Fibonacci lattice, thinned to the point nearest to the centre of each cell.
    index = np.arange(int(60 * scales[1] * scales[2]) + 200)
    latitude = np.arcsin(2 * (index + 0.5) / len(index) - 1)
    longitude = np.pi * (3 - math.sqrt(5)) * index % (2 * np.pi)
    coordinates = compute_wave_vectors(latitude, longitude) @ axes * scales
    cells = np.floor(coordinates).astype(int)
    order = np.argsort(((coordinates - cells - 0.5) ** 2).sum(1))
    chosen = order[np.unique(cells[order] @ [1, 2**10, 2**20], return_index=True)[1]]
    # The Doppler phase is least sensitive to the first two axes, so secondary maxima differ there.
    return latitude[chosen], longitude[chosen], (cells[chosen, :2] >= 0) @ [1, 2]


class GridSearch:
    """Finds the binary that best fits each band. It caches one grid for each sub-band."""

    def __init__(self, templates: BinaryTemplates) -> None:
        self.templates = templates
        self._grids: dict[tuple[int, int], _Grid] = {}

    def _get_grid(self, center_bin: int, window: np.ndarray) -> _Grid:
        sub_band = int(center_bin / self.templates.axis.period / _SUB_BAND_WIDTH)
        if (key := (sub_band, len(window))) not in self._grids:
            self._grids[key] = self._build_grid((sub_band + 0.5) * _SUB_BAND_WIDTH, window)
        return self._grids[key]

    def _build_grid(self, frequency: float, window: np.ndarray) -> _Grid:
        templates, size, period = self.templates, len(window), self.templates.axis.period
        max_drift = float(templates.compute_intrinsic_drift(frequency * period, TYPICAL_CHIRP_MASS))
        spans, positions = [slice(0, size)], templates.get_positions(size)
        length = size * (templates.axis.stop - templates.axis.start) / period
        while True:
            span = spans[0]
            sky = _select_sky_nodes(positions[:, span], window[span] ** 2, frequency)
            drift_step = _DRIFT_STEP * (size / length) ** 2
            drifts = np.arange(0, max_drift + drift_step / 2, drift_step)
            if (
                len(sky[0]) * len(drifts) <= _MAX_GRID_SIZE
                or length / 2 * period / size < _MIN_SPAN
            ):
                break
            length /= 2
            # The half with the most exposure; the Hann weights prefer the middle among equals.
            exposure = np.convolve(window[span] ** 2, np.ones(math.ceil(length)), "valid")
            start = span.start + int(np.argmax(exposure * (10 + np.hanning(len(exposure)))))
            spans.insert(0, slice(start, start + math.ceil(length)))
        nodes = np.zeros((len(drifts), len(sky[0])), BINARY_DTYPE)
        nodes["bin"], nodes["latitude"], nodes["longitude"] = frequency * period, *sky[:2]
        nodes["drift"] = drifts[:, None] + templates.compute_doppler_drift(nodes)
        nodes, region_indices = nodes.ravel(), np.tile(sky[2], len(drifts))
        regions = [np.flatnonzero(region_indices == index) for index in range(_SKY_REGION_COUNT)]
        return _Grid(nodes, _make_filters(templates, nodes, window, spans[0]), regions, spans)

    def _find_starts(self, bands: Bands, index: int, max_offset: float) -> np.ndarray:
        """Return the best node of the grid or, for a loud binary, of each sky region."""
        grid = self._get_grid(bands.center_bins[index], bands.window)
        series = bands.series[index, :, grid.spans[0]]
        demodulated = grid.filters[:, :, 0] * series[0] + grid.filters[:, :, 1] * series[1]
        offsets, power = _compute_f_statistic(demodulated, len(bands.window))
        is_near = np.abs(offsets) <= max_offset
        offsets, power = offsets[is_near], power[:, is_near]
        peaks = power.max(1)
        is_loud = peaks.max() > _DENSE_MULTISTART_SNR**2 * bands.noise[index]
        count = _LOUD_STARTS_PER_REGION if is_loud else 1
        best = np.concatenate([nodes[np.argsort(-peaks[nodes])[:count]] for nodes in grid.regions])
        starts = grid.nodes[best]
        starts["bin"] = bands.center_bins[index] + offsets[power[best].argmax(1)]
        starts["snr"] = np.sqrt(peaks[best] / bands.noise[index])
        loudest = starts["snr"].max()
        if loudest > _MULTISTART_SNR or len(grid.spans) > 1:
            return starts[starts["snr"] > max(0.6 * loudest, _MIN_GRID_SNR)]
        return starts[starts["snr"] >= max(loudest, _MIN_GRID_SNR)]

    def find_binaries(self, bands: Bands, max_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (fits, their indices in `bands`), within `max_offsets` bins of each centre.

        A band in which the grid finds nothing has no fit.
        """
        starts = [self._find_starts(bands, *item) for item in enumerate(max_offsets)]
        indices = np.repeat(np.arange(len(starts)), [len(each) for each in starts])
        fits = np.concatenate(starts)
        if not indices.size:
            return fits, indices
        schedules = [self._get_grid(bands.center_bins[i], bands.window).spans for i in indices]
        for level in range(max(map(len, schedules)), 0, -1):
            groups: dict[slice, list[int]] = {}
            for position, spans in enumerate(schedules):
                if len(spans) >= level:
                    groups.setdefault(spans[-level], []).append(position)
            for span, members in groups.items():
                part = bands.select_rows(indices[members]).restrict_span(span)
                fits[members] = fit_binaries(self.templates, fits[members], part)
        order = np.argsort(-fits["snr"], kind="stable")
        best = order[np.unique(indices[order], return_index=True)[1]]
        return fits[best], indices[best]


def replace_with_chirps(templates: BinaryTemplates, fits: np.ndarray, bands: Bands) -> np.ndarray:
    """Return `fits`, each replaced by a chirp beyond the drift's limit if that is much better.

    Such a chirp may be the harmonic of an EMRI, of which a binary's template matches a part.
    """
    size = len(bands.window)
    times = get_local_times(size)
    shift = compute_phasors(-np.outer(fits["bin"] - bands.center_bins, times))
    filters = _make_filters(templates, fits, bands.window, slice(None))
    demodulated = (filters * bands.series[:, None]).sum(2) * shift[:, None]
    best_power, chirps = np.zeros(len(fits)), fits.copy()
    for drift in range(0, min(size, _MAX_SCANNED_DRIFT) + 1, _SCAN_DRIFT_STEP):
        dechirped = demodulated * compute_phasors(-drift / 2 * times**2)
        offsets, power = _compute_f_statistic(dechirped, size)
        power *= np.abs(offsets) <= min(0.4 * drift, size / 4)  # the chirp crosses the fit
        is_better = power.max(1) > best_power
        best_power = np.maximum(best_power, power.max(1))
        chirps["bin"][is_better] = (fits["bin"] + offsets[power.argmax(1)])[is_better]
        chirps["drift"][is_better] = fits["drift"][is_better] + drift
    chirps["is_chirping"] = True
    chirps = fit_binaries(templates, chirps, bands)
    min_gain = np.maximum(_MIN_CHIRP_GAIN, _MIN_CHIRP_GAIN_FRACTION * fits["snr"] ** 2)
    is_better = chirps["snr"] ** 2 > fits["snr"] ** 2 + min_gain
    return np.where(is_better & templates.exceeds_drift_limit(chirps), chirps, fits)

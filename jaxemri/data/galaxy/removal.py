"""Removes the Galactic binaries from data: subtraction first, then weights for what is left."""

import dataclasses

import equinox as eqx
import jax
import numpy as np
import scipy.fft
import scipy.ndimage
from jax import Array

from ...detectors.detector import AbstractDetector
from ..mask import Intervals, Mask, Taper, merge_intervals
from ..whitening import apply_taper
from .blends import find_blended_chirps
from .evidence import has_independent_binaries
from .spectrum import PaddedAxis, compute_power
from .subtraction import LineSubtraction
from .templates import BinaryTemplates
from .weighting import compute_filter, compute_line_weights

# The fits are tapered over this fraction of the data at each end. That costs 2% of their SNR and
# lowers the side lobes, and frequency-domain generators are inaccurate there.
_FIT_TAPER_FRACTION = 0.03
_END_BLOCK_COUNT = 512
# A block at an end is masked if its residual exceeds the median by this fraction of the noise's
# power, and by this fraction of the binaries'.
_MAX_END_EXCESS, _MAX_END_MISFIT = 0.25, 2e-3


class RemovedBinaries(eqx.Module):
    """The Galactic binaries that were removed from data, in order of frequency.

    Attributes:
        frequency, frequency_derivative: at the detector [Hz], and intrinsic [Hz/s]. Both hold at
            the middle of the data.
        ecl_lat, ecl_lon: the best-fitting sky position [rad]. It is poor for faint binaries.
        snr: against the noise that is left.
        downweighted_bandwidth: the integral of 1 - weight over frequency [Hz].
        chirp_frequency: of the lines that chirp too fast for a binary, and stay in the data [Hz].
        correction: what `Data.series` subtracts from A and E, with shape (2, samples).
    """

    frequency: Array
    frequency_derivative: Array
    ecl_lat: Array
    ecl_lon: Array
    snr: Array
    downweighted_bandwidth: float = eqx.field(static=True)
    chirp_frequency: Array
    correction: Array


def remove_binaries(
    series: np.ndarray, dt: float, t0: float, detector: AbstractDetector, mask: Mask
) -> tuple[RemovedBinaries, Intervals] | None:
    """Return (the binaries in A and E, the data's ends that they do not fit), if there are any.

    `series` is used only where `mask` leaves it.
    """
    sampling = (series.shape[1], dt, t0, detector)
    mask = dataclasses.replace(mask, open_ends=True)
    taper, axis = Taper.from_mask(mask, *sampling), PaddedAxis(*sampling)
    templates = BinaryTemplates(axis)
    fits = _fit_lines(templates, series, taper)
    if not has_independent_binaries(templates, fits):
        return None
    fits["is_chirping"] &= ~find_blended_chirps(templates, fits)
    binaries = fits[~fits["is_chirping"]]
    model = templates.synthesize_streams(binaries)
    all_lines = model + templates.synthesize_streams(fits[fits["is_chirping"]])

    def compute_residual(taper: Taper) -> tuple[np.ndarray, np.ndarray]:
        window = axis.resample_window(taper.weight)
        return axis.to_streams(apply_taper(series, taper)) - axis.apply_window(
            all_lines, window
        ), window

    residual, window = compute_residual(taper)
    if ends := _find_misfit_ends(axis, residual, model, window):
        glitches = merge_intervals([*mask.glitches, *ends], 0)
        taper = Taper.from_mask(dataclasses.replace(mask, glitches=glitches), *sampling)
        residual, window = compute_residual(taper)
    weights = compute_line_weights(templates, residual, window)
    gain = compute_filter(weights, binaries["bin"], float(np.mean(window**2, dtype=float)))
    drift = binaries["drift"] - templates.compute_doppler_drift(binaries)
    removed = RemovedBinaries(
        frequency=jax.device_put(binaries["bin"] / axis.period),
        frequency_derivative=jax.device_put(drift / axis.period**2),
        ecl_lat=jax.device_put(binaries["latitude"].copy()),
        ecl_lon=jax.device_put(binaries["longitude"] % (2 * np.pi)),
        snr=jax.device_put(binaries["snr"].copy()),
        downweighted_bandwidth=float(np.sum(1 - weights, dtype=float) / axis.period),
        chirp_frequency=jax.device_put(fits["bin"][fits["is_chirping"]] / axis.period),
        correction=jax.device_put(axis.to_series(model + (1 - gain) * residual)),
    )
    return removed, ends


def _fit_lines(templates: BinaryTemplates, series: np.ndarray, taper: Taper) -> np.ndarray:
    (start, _), (_, stop), axis = taper.segments[0], taper.segments[-1], templates.axis
    width = int(_FIT_TAPER_FRACTION * (stop - start))
    window = np.ones(series.shape[1], np.float32)
    window[start : start + width] = np.hanning(2 * width)[:width]
    window[stop - width : stop] = np.hanning(2 * width)[width:]
    streams = axis.to_streams(apply_taper(series, taper) * window)
    return LineSubtraction(
        templates, streams, axis.resample_window(taper.weight * window)
    ).fit_lines()


def _find_misfit_ends(
    axis: PaddedAxis, residual: np.ndarray, model: np.ndarray, window: np.ndarray
) -> Intervals:
    """Return the samples at either end of the data in which `residual` has excess power.

    Generators that truncate each binary's spectrum, as FastGB does, are wrong in the first and last
    0.5% of the data.
    """
    # Only the bands in which the binaries are louder than the residual are compared.
    model_power, residual_power = (
        scipy.ndimage.uniform_filter1d(compute_power(x).astype(float), 256)
        for x in (model, residual)
    )
    scale = (model_power > residual_power) / np.sqrt(np.abs(residual_power) + 1e-9)
    inside = np.linspace(axis.offset, axis.offset + axis.sample_count, _END_BLOCK_COUNT + 1)
    edges = (inside * axis.bin_count / axis.padded_count).astype(int)

    def sum_blocks(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.astype(float), edges)[:-1]

    exposure = sum_blocks(window**2)
    residual_blocks, model_blocks = (
        sum_blocks(compute_power(np.asarray(scipy.fft.ifft(x * scale.astype(np.float32)))))
        for x in (residual, model)
    )
    is_observed = exposure > exposure.max() / 2
    noise = np.median(residual_blocks[is_observed] / exposure[is_observed]) * exposure
    limit = np.maximum(_MAX_END_EXCESS * noise, _MAX_END_MISFIT * np.median(model_blocks))
    is_misfit = residual_blocks - noise > limit
    max_count = int(_FIT_TAPER_FRACTION * _END_BLOCK_COUNT)
    first, last = (int(np.cumprod(x[:max_count]).sum()) for x in (is_misfit, is_misfit[::-1]))
    block_size = axis.sample_count // _END_BLOCK_COUNT
    ends = ((0, first * block_size), (axis.sample_count - last * block_size, axis.sample_count))
    return tuple((start, stop) for start, stop in ends if stop > start)

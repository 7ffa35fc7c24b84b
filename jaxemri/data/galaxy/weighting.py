"""The filter that is applied to the residual after the binaries are subtracted.

Fast likelihoods need a smooth PSD, so the weights of the remaining lines go into the data. With w
the weight of a bin and <w> its smooth mean, the data are multiplied by w / <w>. A broadband signal
then keeps its correlation with its template, and the filtered noise has the smooth PSD S / <w>,
so that (h|h) equals that of the weighted inner product.

Fitting the binaries also removes a fraction of any other signal in their band: their parameters
over the band's degrees of freedom. The filter divides by the rest, so distances have no bias.
"""

import numpy as np
import scipy.ndimage

from .spectrum import compute_power, estimate_noise_level
from .subtraction import list_frequency_ranges
from .templates import MAX_DOPPLER_SHIFT, TYPICAL_CHIRP_MASS, BinaryTemplates

_SMOOTHING_BINS = 9
_POWER_THRESHOLD = 2.0  # times the noise level; 0.3% of the bins of pure noise exceed it
_SEGMENT_COUNT = 3
_MEAN_BINS = 1024  # the width over which <w> is taken
_PARAMETERS_PER_BINARY = 7  # the drift is fixed by its limits, but for the highest frequencies
_MIN_RETAINED_FRACTION = 0.3


def compute_line_weights(
    templates: BinaryTemplates, residual: np.ndarray, window: np.ndarray
) -> np.ndarray:
    """Return the weight (bin,) of `residual`: noise level / power at its lines, and otherwise 1.

    A line must be present in every third of the data. A chirping signal is not, and is kept.
    """

    def compute_power_ratio(streams: np.ndarray, window: np.ndarray, width: int) -> np.ndarray:
        power = compute_power(streams)
        level = estimate_noise_level(power, float(np.mean(window**2, dtype=float)))
        return scipy.ndimage.uniform_filter1d(power / level, width)

    ratio = compute_power_ratio(residual, window, _SMOOTHING_BINS)
    persistent = np.full_like(ratio, np.inf)
    progress = _SEGMENT_COUNT * np.cumsum(window, dtype=float) / np.sum(window, dtype=float)
    for index in range(_SEGMENT_COUNT):
        taper = np.sin(np.pi * np.clip(progress - index, 0, 1)).astype(np.float32)
        streams = templates.axis.apply_window(residual, taper)
        segment_ratio = compute_power_ratio(streams, taper * window, _SMOOTHING_BINS)
        is_searched = np.zeros(len(ratio), bool)
        for start, stop, _ in list_frequency_ranges(templates):
            # A binary moves by this many bins from one segment to another.
            shift = 2 * MAX_DOPPLER_SHIFT * stop
            shift += templates.compute_intrinsic_drift(stop, TYPICAL_CHIRP_MASS)
            nearby = scipy.ndimage.maximum_filter1d(segment_ratio[start:stop], 2 * int(shift) + 1)
            segment_ratio[start:stop], is_searched[start:stop] = nearby, True
        persistent = np.minimum(persistent, segment_ratio * is_searched)
    # The antenna pattern can make one segment's excess power several times lower than the mean.
    ratio = np.minimum(ratio, np.maximum(persistent, 1) ** 2)
    return 1 / np.where(ratio > _POWER_THRESHOLD, ratio, 1)


def compute_filter(weights: np.ndarray, binary_bins: np.ndarray, exposure: float) -> np.ndarray:
    """Return the gain (bin,) for line `weights` and binaries subtracted at `binary_bins`."""

    def compute_smooth_mean(values: np.ndarray) -> np.ndarray:
        once = scipy.ndimage.uniform_filter1d(values.astype(float), _MEAN_BINS)
        return scipy.ndimage.uniform_filter1d(once, _MEAN_BINS)

    counts = np.bincount(binary_bins.astype(int), minlength=len(weights))[: len(weights)]
    # An independent bin of the two streams has four degrees of freedom.
    retained = compute_smooth_mean(weights) * (
        1 - _PARAMETERS_PER_BINARY * compute_smooth_mean(counts) / (4 * exposure)
    )
    return (weights / np.maximum(retained, _MIN_RETAINED_FRACTION)).astype(np.float32)

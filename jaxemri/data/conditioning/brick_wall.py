"""Distinguishes a cut in the frequency domain from the edge of a steep recursive filter.

Both look alike at the resolution of the noise's periodogram. But no causal filter has zero gain in
a band (the Paley-Wiener criterion): an elliptic one leaves a floor, and the others fall gradually.
"""

import numpy as np
import scipy.fft
import scipy.special
from jaxtyping import Float

from ..mask import find_runs

_MAX_SEGMENT_DURATION = 3e6  # s; a longer one adds cost, and no resolution that matters
_KAISER_BETA, _MAIN_LOBE_BINS = 14.0, 5  # the sidelobes are below -105 dB
# Recursive filters up to order 12 need over 10% in f to reach this power gain, if they ever do.
_MAX_STOPBAND_GAIN = 1e-9
_MIN_PASSBAND_GAIN = 0.03
# These are fractions of the edge's frequency.
_MAX_EDGE_ERROR, _MAX_MAIN_LOBE_WIDTH, _STOPBAND_OFFSET, _STOPBAND_WIDTH = 0.15, 0.15, 0.01, 0.04
_MIN_STOPBAND_BINS = 4


def is_brick_wall(
    series: Float[np.ndarray, "channel sample"],
    weight: Float[np.ndarray, " sample"],
    dt: float,
    *,
    edge_f: float,
    is_rising: bool,
) -> bool:
    """Return whether the noise vanishes just beyond the edge near `edge_f` [Hz].

    Only the longest segment with a `weight` of 1 is used, because gaps leak power into a stopband.
    The result is False if that segment is too short to resolve the edge.
    """
    start, stop = max(find_runs(weight > 0.999), key=lambda run: run[1] - run[0], default=(0, 0))
    size = int(min(stop - start, _MAX_SEGMENT_DURATION / dt))
    if _MAX_MAIN_LOBE_WIDTH * edge_f * size * dt < _MAIN_LOBE_BINS:
        return False
    size = scipy.fft.prev_fast_len(size, real=True) or size
    window = scipy.special.i0(_KAISER_BETA * np.sqrt(1 - np.linspace(-1, 1, size) ** 2))
    spectrum = np.asarray(scipy.fft.rfft(series[:, start : start + size] * window))
    power = np.square(np.abs(spectrum)).sum(0)
    edge_bin = edge_f * size * dt
    # In bins from the edge, and positive in the stopband.
    offset = (np.arange(len(power)) - edge_bin) * (-1 if is_rising else 1)
    is_near = np.abs(offset) < _MAX_EDGE_ERROR * edge_bin + _MAIN_LOBE_BINS
    level = np.quantile(power[is_near], 0.8)
    # A notch may have its second passband nearby, so the first bin below the limit ends the search.
    first_empty = offset[is_near & (power < _MAX_STOPBAND_GAIN * level)].min(initial=np.inf)
    is_passed = is_near & (offset < first_empty) & (power > _MIN_PASSBAND_GAIN * level)
    last_passed = offset[is_passed].max(initial=offset[is_near].min())
    low = last_passed + _MAIN_LOBE_BINS + _STOPBAND_OFFSET * edge_bin
    high = low + max(_STOPBAND_WIDTH * edge_bin, _MIN_STOPBAND_BINS)
    stopband = power[(offset >= low) & (offset <= high)]
    return bool(stopband.size and np.median(stopband) < _MAX_STOPBAND_GAIN * level)

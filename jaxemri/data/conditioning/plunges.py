"""Distinguishes the abrupt end of a long-lived signal, such as a plunge, from a glitch.

A wave of amplitude a that stops leaves samples whose sum is up to a / (2 sin(pi f dt)). At low
frequencies, where TDI noise is weakest, that acts as an impulse of this amplitude. So a burst is a
plunge transient if tracks that run up to it are absent after it, and are loud enough to have caused
it. A faint impulse is one too, because the tracks that could cause it are below the noise.
"""

import functools

import numpy as np
import scipy.fft

from ..mask import Taper
from .flattening import BlockWhiteningFilter
from .glitches import Burst
from .periodogram import compute_spectrogram

_WINDOW_DURATIONS = (8e3, 3.2e4)  # s; for fast chirps and for slow ones
_MIN_WINDOW_SIZE = 32  # samples
_CLEARANCE, _SPAN = 1500.0, 6.4e4  # s; from the burst to each spectrogram, and the length of that
# Times the noise, before the burst and after it. One pixel of noise in 2e7 exceeds the first.
_TRACK_THRESHOLD, _REMNANT_THRESHOLD = 10.0, 5.0
_MAX_REMNANT_FRACTION = 0.1  # of a track's power
_CELL_WIDTH, _MIN_CELL_BINS = 0.02, 3  # how far a track may move: a fraction of f, and in bins
_CELLS_PER_NOISE_LEVEL = 8
_CREST_FACTOR = 8.0  # the peak of many tracks over their rms, with their last rise
_MIN_TRACK_FREQUENCY, _TAPER_BURST_FREQUENCY = 2e-4, 3e-3  # Hz; a taper's burst is below the second
# A transient lasts as long as the whitening filter rings, about 1000 s. The chirp of a massive
# binary whose tracks are loud enough to pass for an EMRI's lasts longer, and is masked.
_MAX_DURATION = 3000.0  # s
_IMPULSE_HALF_WINDOW, _IMPULSE_BAND = 1e4, (1e-4, 4e-3)  # s, and Hz
_IMPULSE_SUBBAND_COUNT = 4
_MAX_IMPULSE_CHI_SQUARED = 35.0  # for 13 degrees of freedom; an impulse exceeds it once in 1000
_MAX_UNEXPLAINED_SNR = 28.0  # the tracks of a louder impulse are visible, even at M = 3e4
_HIDDEN_TRACK_FRACTION = 0.01  # of the loud tracks' amplitude; their sidelobes hide a weaker track


def find_plunge_transients(
    bursts: list[Burst], whitened: np.ndarray, taper: Taper, flattening: BlockWhiteningFilter
) -> list[Burst]:
    """Return those of `bursts` that a signal's end explains. `whitened` is tapered A and E."""
    plunges = [burst for burst in bursts if _is_plunge(burst, whitened, taper, flattening)]

    def is_taper_artefact(burst: Burst, plunge: Burst) -> bool:
        """A plunge biases the detrending of a nearby edge, which leaves a burst at its taper."""
        distance = abs(burst.peak_index - plunge.peak_index)
        is_near = min(distance, len(taper.weight) - distance) < 1.5 * taper.detrend_sample_count
        is_smaller = burst.impulse_amplitude < plunge.impulse_amplitude
        return is_near and is_smaller and _is_at_taper(burst, taper, flattening.dt)

    return [b for b in bursts if b in plunges or any(is_taper_artefact(b, p) for p in plunges)]


def _is_at_taper(burst: Burst, taper: Taper, dt: float) -> bool:
    half_width = round(_CLEARANCE / dt)
    indices = range(burst.peak_index - half_width, burst.peak_index + half_width + 1)
    return taper.weight.take(indices, mode="wrap").min() < 1


def _is_plunge(
    burst: Burst, whitened: np.ndarray, taper: Taper, flattening: BlockWhiteningFilter
) -> bool:
    dt = flattening.dt
    if burst.duration > _MAX_DURATION:
        return False
    near, far = round(_CLEARANCE / dt), round((_CLEARANCE + _SPAN) / dt)
    ranges = np.maximum(burst.peak_index + np.array([[-far, -near], [near, far]]), 0)
    sides = [(whitened[:, start:stop], taper.weight[start:stop]) for start, stop in ranges]
    for duration in _WINDOW_DURATIONS:
        size = min(round(duration / dt), max(len(weight) for _, weight in sides))
        size = max(size, _MIN_WINDOW_SIZE)
        before, after = (compute_spectrogram(*side, size)[0] for side in sides)
        predict = functools.partial(_predict_impulse_variance, size=size, flattening=flattening)
        # Tracks that have only moved appear at one frequency as they disappear at another.
        variance = predict(before, after) - 2 * (predict(after, before) if len(before) else 0)
        if _is_at_taper(burst, taper, dt):  # which ends every track, but gradually
            variance = max(variance, predict(np.r_[before, after], after[:0], width=taper.width))
        variance = max(variance, _HIDDEN_TRACK_FRACTION**2 * predict(before, after[:0]))
        if burst.impulse_amplitude**2 < _CREST_FACTOR**2 * variance:
            return True
    return _is_faint_impulse(burst, whitened, flattening)


def _predict_impulse_variance(
    before: np.ndarray,
    after: np.ndarray,
    *,
    size: int,
    flattening: BlockWhiteningFilter,
    width: int = 0,
) -> float:
    """Return the mean square impulse of tracks that end between two spectrograms.

    `size` is their window, and `width` the samples over which the tracks end.
    """
    if not len(before):
        return 0.0
    f = np.fft.rfftfreq(size, flattening.dt)
    cell = (np.log1p(_CELL_WIDTH / _MIN_CELL_BINS * np.arange(len(f))) / _CELL_WIDTH).astype(int)
    group, pixels = cell // _CELLS_PER_NOISE_LEVEL, after if len(after) else before
    noise = np.array([np.median(pixels[:, group == each]) for each in range(group[-1] + 1)])
    tracks, remnants = (
        (side * (side > threshold * np.maximum(noise[group], 1))).sum(0) / max(len(side), 1)
        for side, threshold in ((before, _TRACK_THRESHOLD), (after, _REMNANT_THRESHOLD))
    )
    remaining = np.convolve(np.bincount(cell, remnants), np.ones(3), "same")
    has_ended = (remaining < _MAX_REMNANT_FRACTION * np.bincount(cell, tracks))[cell]
    has_ended &= f > _MIN_TRACK_FREQUENCY
    response = (
        flattening.weight[flattening.get_bin_indices(f)] * 2 * np.sin(np.pi * f * flattening.dt)
    )
    response *= 1 + (np.maximum(f - _TAPER_BURST_FREQUENCY, 0) * width * flattening.dt) ** 2
    # Each pixel is a mean over the two channels, and represents two of the DFT's bins.
    return float(4 / size * np.sum(tracks[has_ended] / response[has_ended] ** 2))


def _is_faint_impulse(burst: Burst, whitened: np.ndarray, flattening: BlockWhiteningFilter) -> bool:
    """Return whether `burst` is faint and has an impulse's spectrum, by Allen's chi^2 test.

    The test is that of Phys. Rev. D 71, 062001. A glitch in the instrument passes through the TDI
    delays, so unlike an impulse it has no power at zero frequency.
    """
    half_size = round(_IMPULSE_HALF_WINDOW / flattening.dt)
    indices = range(burst.peak_index - half_size, burst.peak_index + half_size)
    window = np.minimum(2 * np.hanning(2 * half_size), 1)
    segment = scipy.fft.ifftshift(whitened.take(indices, 1, mode="wrap") * window, axes=1)
    f = np.fft.rfftfreq(2 * half_size, flattening.dt)
    in_band = (f > _IMPULSE_BAND[0]) & (f < _IMPULSE_BAND[1])
    # In these units the real and imaginary parts of the design's noise have unit variance.
    spectrum = np.asarray(scipy.fft.rfft(segment))[:, in_band] / np.sqrt(half_size)
    f, template = f[in_band], flattening.weight[flattening.get_bin_indices(f[in_band])]
    template = template / np.linalg.norm(template)
    delays = np.arange(-_CLEARANCE, _CLEARANCE, 10.0)
    products = (spectrum * template)[..., None] * np.exp(2j * np.pi * np.outer(f, delays))
    snr_squared = np.square(products.sum(1).real).sum(0)
    if snr_squared.max() > _MAX_UNEXPLAINED_SNR**2:
        return False
    subband = ((np.cumsum(template**2) - template**2 / 2) * _IMPULSE_SUBBAND_COUNT).astype(int)
    is_member = subband[:, None] == np.unique(subband)
    subband_outputs = products[..., snr_squared.argmax()] @ is_member
    total = (np.abs(subband_outputs) ** 2 / (template**2 @ is_member)).sum()
    # The second condition rejects a burst at higher frequencies, which this band does not contain.
    return total - snr_squared.max() < _MAX_IMPULSE_CHI_SQUARED and snr_squared.max() > burst.power

"""Weighting by the noise, and the plain FFT inner product."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit
from ..detectors.detector import AbstractDetector
from ..errors import is_concrete
from .mask import Mask, Taper

MIN_ANALYSIS_FREQUENCY = 2e-5  # Hz; no detector is sensitive below it
# The powers of u in the cubic with a given level and inward slope at u = 0, and at u = 1.
_HERMITE = np.array([[[1, 0, -3, 2], [0, 1, -2, 1]], [[0, 0, 3, -2], [0, 0, 1, -1]]])


def remove_drift(segment: Any, width: int) -> Any:
    """Brings both ends to 0. The slow drift of red noise would make a burst of each edge."""
    samples = segment.shape[-1]
    if not 8 <= width <= samples / 8:
        window = np.hanning(samples + 2)[1:-1]
        return segment - (segment @ (window / window.sum()))[..., None]
    # A weighted straight line gives each end's level and slope, and a cubic joins the two.
    x, root = (np.arange(width) + 0.5) / width, np.hanning(width + 2)[1:-1]
    fit = (np.linalg.pinv(np.c_[root, root * x]) * root).T * [1, samples / width]
    first, last = segment[..., None, :width] @ fit, segment[..., None, -width:] @ fit[::-1]
    cubic = first @ _HERMITE[0] + last @ _HERMITE[1]
    u = (segment.__array_namespace__().arange(samples) + 0.5) / samples
    return segment - (((cubic[..., 3] * u + cubic[..., 2]) * u + cubic[..., 1]) * u + cubic[..., 0])


def apply_taper(series: Any, taper: Taper, power: int = 1) -> Any:
    """Each segment without its drift, times the weight to this power, and zeros in between."""
    if taper.is_periodic:
        return series
    xp = np if is_concrete(series) else jnp
    series, pieces, position = xp.asarray(series), [], 0
    for first, stop in taper.segments:
        segment = (
            remove_drift(series[..., first:stop], taper.detrend_sample_count)
            * taper.weight[first:stop] ** power
        )
        pieces += [xp.zeros((*series.shape[:-1], first - position)), segment]
        position = stop
    pieces.append(xp.zeros((*series.shape[:-1], series.shape[-1] - position)))
    return xp.concatenate(pieces, axis=-1)


def compute_whitened_spectrum(
    series: Array, dt: float, t0: float, detector: AbstractDetector, mask: Mask, power: int = 1
) -> Array:
    """The real DFT of A and E, over the TDI filter and the root of the reduced noise.

    With `power` 2 the data take the templates' taper too, for templates that have none.
    """
    taper = Taper.from_mask(mask, series.shape[-1], dt, t0, detector)
    return apply_whitening(
        apply_taper(series, taper, power), dt, detector, np.array(mask.null_floor)
    )


@jit
def apply_whitening(
    series: Array, dt: float, detector: AbstractDetector, floor: np.ndarray
) -> Array:
    """`compute_whitened_spectrum` without a taper. Near a null the filter's gain has `floor`."""
    samples = series.shape[-1]
    f = jnp.arange(1, samples // 2 + 1) / (samples * dt)
    common = detector.filter(f)
    gain = common.dot(common)
    past_peak = jnp.arange(len(f)) > jnp.argmax(gain > gain.max() / 2)
    gain = jnp.where(past_peak, jnp.maximum(gain, floor * gain.max()), gain)
    size = jnp.where(f < MIN_ANALYSIS_FREQUENCY, 0, jax.lax.rsqrt(detector.reduced_psd(f)) / gain)
    return jnp.fft.rfft(series) * jnp.pad((common.conj() * size).complex(), (1, 0))


def fft_inner_product(
    a: Array, b: Array, dt: float, t0: float, detector: AbstractDetector, mask: Mask
) -> Array:
    """(a|b) = 4 Re sum of a~ conj(b~) / S df, for two pairs of A and E series (..., 2, N)."""
    first = compute_whitened_spectrum(a, dt, t0, detector, mask)
    second = first if b is a else compute_whitened_spectrum(b, dt, t0, detector, mask)
    return 4 * dt / a.shape[-1] * _real_dot(first, second)


@jit
def _real_dot(first: Array, second: Array) -> Array:
    return (first * second.conj()).real.sum((-2, -1))

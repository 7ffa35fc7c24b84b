"""Finds the frequencies that a high-pass, low-pass or notch filter has removed from the data."""

import numpy as np
import scipy.optimize
from jaxtyping import Float

from ...detectors.estimated import LOG_FREQUENCIES
from ..mask import find_runs

ANALYSIS_BAND = (1.5e-4, 2.6e-2)  # Hz
# Where a transition band begins and ends, in ln of the typical ratio of the noise to the design.
_PASSBAND_LEVEL, _STOPBAND_LEVEL = np.log(0.7), np.log(1 / 30)
# In ln f. A second-order filter's transition spans a factor of 2.9, and the ratio of the two TDI
# generations, which is no filter, a factor of 4.6.
_MAX_TRANSITION_WIDTH = np.log(4)
_REFERENCE_BAND = (6e-3, ANALYSIS_BAND[1])  # Hz; above the foreground and a high-pass filter's edge
_MAX_LOG_SCALE = np.log(30)  # of the noise there; beyond it the units or the detector are wrong
# In this band [Hz] the ratio of the TDI generations is 0.45 of that in the whole `_REFERENCE_BAND`,
# and more if the Nyquist frequency truncates that. The gain of a first-order filter is over 0.7 of
# it, if its edge is at 4 mHz or below. The margin separates the two.
_PLATEAU_BAND, _MIN_PLATEAU_MARGIN = (4.5e-3, 6.5e-3), np.log(0.62 / 0.45)


def measure_attenuation(
    log_ratio: Float[np.ndarray, " node"], count: Float[np.ndarray, " node"]
) -> Float[np.ndarray, " node"]:
    """Return ln of the factor by which a filter has lowered the noise, or 0 where none has.

    `log_ratio` is over a detector's design at `LOG_FREQUENCIES`, from `count` values each.
    """
    nodes = np.flatnonzero(count)
    log_f, values = LOG_FREQUENCIES[nodes], log_ratio[nodes]
    in_band = values[(log_f > np.log(ANALYSIS_BAND[0])) & (log_f < np.log(ANALYSIS_BAND[1]))]
    if not in_band.size:
        return np.zeros(len(count))
    # A foreground raises up to half of the band, and filters may remove most of it.
    unfiltered = in_band[in_band > np.quantile(in_band, 0.8) + _STOPBAND_LEVEL]
    level = values - np.quantile(unfiltered, 0.3)
    loss = np.zeros(len(nodes))
    for start, stop in find_runs(level < _PASSBAND_LEVEL):
        is_stopband = level[start:stop] + 2 / count[nodes[start:stop]] < _STOPBAND_LEVEL
        stopband = log_f[start:stop][is_stopband]
        edges = [log_f[node] for node in (start - 1, stop) if 0 <= node < len(nodes)]
        if stopband.size and all(np.abs(stopband - e).min() < _MAX_TRANSITION_WIDTH for e in edges):
            loss[start:stop] = -level[start:stop]
    return np.interp(LOG_FREQUENCIES, log_f, loss)


def measure_gradual_attenuation(
    log_ratio: Float[np.ndarray, " node"],
    count: Float[np.ndarray, " node"],
    loss: Float[np.ndarray, " node"],
    *,
    generation_log_ratio: Float[np.ndarray, " node"] | None,
) -> Float[np.ndarray, " node"]:
    """Return the attenuation by a high-pass filter that is too gradual to be in `loss`.

    That is a first-order filter's. Second-generation TDI has nearly the same shape relative to the
    first. If the other generation fits, `generation_log_ratio` is ln of its PSD over the design's,
    and the gain must level off at a lower frequency than that does.
    """
    nodes = np.flatnonzero(count)
    f, is_passed = np.exp(LOG_FREQUENCIES[nodes]), loss[nodes] == 0
    in_reference_band = is_passed & (f > _REFERENCE_BAND[0]) & (f < _REFERENCE_BAND[1])
    gradual_loss = np.zeros(len(nodes))
    if is_passed[0] and in_reference_band.any():
        scale = np.median(log_ratio[nodes[in_reference_band]])
        level = log_ratio[nodes] - scale
        stop = np.argmax(level >= _PASSBAND_LEVEL)
        is_stopband = level[:stop] + 2 / count[nodes[:stop]] < _STOPBAND_LEVEL
        is_filter = True
        if generation_log_ratio is not None:
            expected = generation_log_ratio[nodes]
            excess = level - (expected - np.median(expected[in_reference_band]))
            plateau = excess[(f > _PLATEAU_BAND[0]) & (f < _PLATEAU_BAND[1])]
            is_filter = plateau.size and plateau.mean() > _MIN_PLATEAU_MARGIN
        if is_filter and is_stopband.any() and abs(scale) < _MAX_LOG_SCALE:
            # A monotonic fit, or scatter about the half-power point would split the stopband.
            fit = scipy.optimize.isotonic_regression(level[:stop], weights=count[nodes[:stop]])
            gradual_loss[:stop] = -fit.x
    return np.interp(LOG_FREQUENCIES, LOG_FREQUENCIES[nodes], gradual_loss)


def find_stopbands(loss: Float[np.ndarray, " node"]) -> tuple[tuple[float, float], ...]:
    """Return the ranges [Hz] in which `loss`, from `measure_attenuation`, halves the noise."""
    edges = np.exp(np.r_[-np.inf, (LOG_FREQUENCIES[1:] + LOG_FREQUENCIES[:-1]) / 2, np.log(1e3)])
    return tuple(
        (float(f"{a:.3g}"), float(f"{b:.3g}")) for a, b in edges[find_runs(loss > np.log(2))]
    )

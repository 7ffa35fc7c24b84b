"""Distinguishes the pericentre passages of a very eccentric orbit from glitches.

Each passage is a burst, but the passages recur with the radial period and with similar power.
Glitches arrive at random times, so a burst is a passage if more peaks of comparable power lie on a
lattice through it than a Poisson process would put there.
"""

import numpy as np
import scipy.ndimage
import scipy.special

from .flattening import BandPower
from .glitches import MIN_BURST_SEPARATION, NEIGHBOUR_POWER_RATIO, Burst, measure_noise_power

_MIN_PEAK_POWER = 5.0  # over the noise's mean; one independent sample in 2000 exceeds it
_MIN_POWER_FRACTION = 1 / 30  # of the burst's; precession modulates an edge-on orbit's passages
# A passage's peak moves with its polarisation, and the period with the inspiral and LISA's orbit.
_TIME_TOLERANCE, _PERIOD_TOLERANCE = 1000.0, 2e-3  # s, and a fraction of the period
_LATTICE_HALF_SIZE = 12  # periods on each side
# The trial periods are the intervals to so many peaks on each side, over each of these divisors.
_TRIAL_PEAK_COUNT, _DIVISORS = 3, np.array([1, 2, 3])
_FALSE_ALARM_PROBABILITY = 0.03  # a bound for keeping any glitch in the data


def find_pericentre_passages(
    bursts: list[Burst], bands: list[BandPower], weight: np.ndarray, dt: float
) -> list[Burst]:
    """Return those of `bursts` that belong to a periodic train."""
    band_indices = {burst.band_index for burst in bursts}
    peaks = {index: _find_peaks(bands[index], weight, dt) for index in band_indices}
    passages = []
    for burst in bursts:
        times, powers = peaks[burst.band_index]
        is_comparable = powers > _MIN_POWER_FRACTION * burst.power
        is_comparable &= np.abs(times - burst.peak_index * dt) > MIN_BURST_SEPARATION
        comparable = (times[is_comparable], powers[is_comparable])
        if _compute_p_value(burst, *comparable, weight, dt) < _FALSE_ALARM_PROBABILITY / len(
            bursts
        ):
            passages.append(burst)
    return passages


def _find_peaks(band: BandPower, weight: np.ndarray, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the times [s] and powers of the local maxima of `band` that exceed the noise."""
    window_size = 2 * round(MIN_BURST_SEPARATION / dt / band.step) + 1
    is_peak = band.power == scipy.ndimage.maximum_filter1d(band.power, window_size)
    is_peak &= band.power > _MIN_PEAK_POWER * measure_noise_power(band, weight)
    return np.flatnonzero(is_peak) * band.step * dt, band.power[is_peak]


def _compute_p_value(
    burst: Burst, times: np.ndarray, powers: np.ndarray, weight: np.ndarray, dt: float
) -> float:
    """Bound the probability that random `times` fit a lattice through `burst` as well."""
    if len(times) < 2:
        return 1.0
    burst_time, duration = burst.peak_index * dt, len(weight) * dt
    position = np.searchsorted(times, burst_time)
    nearest = times[max(position - _TRIAL_PEAK_COUNT, 0) : position + _TRIAL_PEAK_COUNT]
    periods = (np.abs(nearest - burst_time) / _DIVISORS[:, None]).ravel()
    periods = periods[periods > MIN_BURST_SEPARATION]
    if not periods.size:
        return 1.0
    tolerances = _TIME_TOLERANCE + _PERIOD_TOLERANCE * periods
    orbit_numbers, is_observed, peak_indices = _match_lattices(
        burst_time, periods, tolerances, times, weight, dt
    )
    is_match = peak_indices >= 0

    span = np.clip(burst_time + np.outer([-1, 1], _LATTICE_HALF_SIZE * periods), 0, duration)
    rates = np.ptp(np.searchsorted(times, span), axis=0) / np.ptp(span, axis=0)
    # One match defines the period, so it is no evidence.
    match_counts, trial_counts = is_match.sum(0) - 1, (is_observed | is_match).sum(0) - 1
    p_values = scipy.special.bdtrc(
        match_counts - 1, trial_counts, np.minimum(2 * tolerances * rates, 1)
    )

    # A glitch halfway between two passages matches every other point of a lattice of half the
    # period, and one on top of a passage is louder than every match.
    numbers = np.where(is_match, orbit_numbers[:, None], 0)
    offsets = np.where(is_match, numbers - orbit_numbers[is_match.argmax(0)], 0)
    is_on_lattice = np.gcd.reduce(offsets) == np.gcd.reduce(numbers)
    max_power = np.where(is_match, powers[peak_indices], 0).max(0)
    is_valid = (
        (match_counts > 0) & is_on_lattice & (burst.power < NEIGHBOUR_POWER_RATIO * max_power)
    )
    return float(np.min(p_values, where=is_valid, initial=1)) * len(periods)


def _match_lattices(
    origin_time: float,
    periods: np.ndarray,
    tolerances: np.ndarray,
    times: np.ndarray,
    weight: np.ndarray,
    dt: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow each of `periods` outwards from `origin_time`, and refine it at every match.

    Returns the orbit numbers 1, -1, 2, -2, ..., and for each (orbit, period) whether it is observed
    and the index of the matching item of `times`, or -1.
    """
    orbit_numbers = np.outer(np.arange(1, _LATTICE_HALF_SIZE + 1), [1, -1]).ravel()
    # The outermost match before the origin, and after it.
    end_times, end_numbers = np.full((2, len(periods)), origin_time), np.zeros((2, len(periods)))
    is_observed, peak_indices = [], []
    for number in orbit_numbers:
        side = int(number > 0)
        predicted = end_times[side] + (number - end_numbers[side]) * periods
        index = np.searchsorted((times[1:] + times[:-1]) / 2, predicted)
        is_match = np.abs(times[index] - predicted) < tolerances
        end_times[side, is_match], end_numbers[side, is_match] = times[index[is_match]], number
        orbit_counts = np.maximum(end_numbers[1] - end_numbers[0], 1)
        periods = np.where(is_match, (end_times[1] - end_times[0]) / orbit_counts, periods)
        is_inside = (predicted >= 0) & (predicted < len(weight) * dt)
        is_observed.append(
            is_inside & (weight.take((predicted / dt).astype(int), mode="clip") > 0.5)
        )
        peak_indices.append(np.where(is_match, index, -1))
    return orbit_numbers, np.array(is_observed), np.array(peak_indices)

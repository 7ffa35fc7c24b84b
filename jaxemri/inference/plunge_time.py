"""Fits the time at which a signal ends.

For a slow chirp the phases hardly constrain that time, but the abrupt end does. `fit_plunge_time`
locates it from far away, by truncating a template. `profile_plunge_time` measures its distribution,
by an exact ln L. Each returns a `PlungeTimeConstraint` for the smooth likelihoods, which lack it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from ..data.simulation import simulate_like
from ..detectors.view import MAX_DELAY
from ..likelihood.heterodyne import Band
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource

_EXTENSION_POWER = 100.0  # SNR^2 by which one attempt lengthens the template: a 5 sigma gain
_SIGNIFICANT_POWER = 20.0  # SNR^2; noise seldom moves the best truncation further than this
_MAX_EXTENSION_COUNT = 6

PROFILE_HALF_WIDTH = 5.0  # standard deviations of the end time that the phases allow
_PROFILE_POINT_COUNT = 21
_PROFILE_DEPTH = 7.0  # in ln L; lower points hold under 0.1% of the posterior
_MAX_REFINEMENT_COUNT = 5
_WIDTH_INFLATION = 1.5  # a surrogate that is too narrow would make a chain stick in its tails


class PlungeTimeConstraint(NamedTuple):
    """When a signal ends [s], and the offset that costs 1 in rho = 2 ln L [s]; inf for none."""

    time: Any
    error: Any

    def compute_residual(self, end_time: Any) -> Any:
        return (end_time - self.time) / self.error


NO_CONSTRAINT = PlungeTimeConstraint(np.zeros(()), np.full((), np.inf))


class Truncation(NamedTuple):
    time: float  # at the detector [s]
    rho: float


def compute_plunge_time_resolution(power_rate: float) -> float:
    """Return the time [s] in which SNR^2 grows by 1, or the uncertainty of the Roemer delay."""
    return max(1 / power_rate, 2 * MAX_DELAY)


def find_best_truncation(band: Band, source: AbstractSource, model: AbstractModel) -> Truncation:
    """Return the time at which to truncate the template of `source` for the largest rho."""
    signal = band.data.observe(simulate_like(band.data, source, model))
    # The limits move inwards by a fraction of a bin, so that rounding selects the same bins.
    low, high = band.limits + np.array([0.25, -0.25]) / band.data.duration
    template = Band.from_data(signal, low, high)
    data_blocks, template_blocks = (jax.tree.map(np.asarray, x.blocks) for x in (band, template))
    correlation, norm = (
        np.cumsum([a.dot(b).sum((0, 1), float) for a, b in zip(x, template_blocks, strict=True)])
        for x in (data_blocks, template_blocks)
    )
    # Each sample of a band includes its interval, so the products include it twice.
    interval = (band.edges[1] - band.edges[0]) / len(data_blocks[0].real)
    rho = correlation.clip(0) ** 2 / (norm + 1e-9 * norm[-1]) / interval
    return Truncation(float(template.edges[1 + rho.argmax()]), float(rho.max()))


def fit_plunge_time[State](
    band: Band,
    state: State,
    get_source: Callable[[State], AbstractSource],
    get_end_time: Callable[[State], float | None],
    move_end: Callable[[State, PlungeTimeConstraint], State],
    *,
    model: AbstractModel,
    power_rate: float,
) -> tuple[State, PlungeTimeConstraint | None]:
    """Return the fit moved to end when the data do, and that constraint if the end is observed.

    The template is lengthened until its best truncation lies before its own end.

    Args:
        state: a fit to the data of `band`, in the caller's form.
        get_end_time: returns None for a fit that cannot be moved.
        move_end: refits the orbit to its phases under a constraint.
        power_rate: d(SNR^2)/dt near the end [1/s].
    """
    data, margin = band.data, _SIGNIFICANT_POWER / power_rate
    best, extended, stop = Truncation(0.0, 0.0), state, data.t0 + data.duration
    for _ in range(_MAX_EXTENSION_COUNT):
        truncation = find_best_truncation(band, get_source(extended), model)
        if truncation.rho <= best.rho:
            break
        best, state = truncation, extended
        # A signal that seems to end where a gap begins may end anywhere in it.
        if data.exposure.integrate_between(*best.time + np.array([0, margin])) < margin / 2:
            return state, None
        if (end_time := get_end_time(state)) is None or best.time < min(end_time, stop) - margin:
            break
        if best.time > stop - margin:
            return state, None
        extension, error = _EXTENSION_POWER / power_rate, _EXTENSION_POWER**0.5 / power_rate
        extended = move_end(state, PlungeTimeConstraint(best.time + extension, error))
    constraint = PlungeTimeConstraint(best.time, compute_plunge_time_resolution(power_rate))
    return move_end(state, constraint), constraint


class ProfilePoint(NamedTuple):
    """The best fit with one end time."""

    source: AbstractSource
    end_time: float
    log_posterior: float


class PlungeTimeProfile(NamedTuple):
    best_source: AbstractSource
    interval: tuple[float, float]  # the earliest and latest likely end times
    constraint: PlungeTimeConstraint


def profile_plunge_time(
    fit_at_offset: Callable[[float], ProfilePoint], end_time: float, sigma: float
) -> PlungeTimeProfile:
    """Scan the exact posterior on grids that narrow until they resolve its peak.

    Args:
        fit_at_offset: maximises over the other parameters at end_time + offset * sigma.
        end_time, sigma: the mean and standard deviation [s] that the phases alone give.
    """

    def scan_offsets(low: float, high: float, round_count: int) -> tuple[list[ProfilePoint], float]:
        offsets, spacing = np.linspace(low, high, _PROFILE_POINT_COUNT, retstep=True)
        points = [fit_at_offset(offset) for offset in offsets]
        values = np.array([point.log_posterior for point in points])
        likely = np.flatnonzero(values >= values.max() - _PROFILE_DEPTH)
        if len(likely) < _PROFILE_POINT_COUNT / 3 and round_count > 1:
            low, high = offsets[likely[0]] - spacing, offsets[likely[-1]] + spacing
            return scan_offsets(low, high, round_count - 1)
        return [points[index] for index in likely], float(spacing) * sigma

    points, spacing = scan_offsets(-PROFILE_HALF_WIDTH, PROFILE_HALF_WIDTH, _MAX_REFINEMENT_COUNT)
    ends = np.array([point.end_time for point in points])
    weights = softmax([point.log_posterior for point in points])
    mean = weights @ ends
    width = _WIDTH_INFLATION * np.sqrt(weights @ (ends - mean) ** 2 + spacing**2)
    # The phases draw the end towards `end_time`, so the constraint is centred beyond the mean.
    centre = mean + (mean - end_time) * (width / sigma) ** 2
    return PlungeTimeProfile(
        points[weights.argmax()].source,
        (float(ends.min() - spacing), float(ends.max() + spacing)),
        PlungeTimeConstraint(np.asarray(centre), np.asarray(width)),
    )

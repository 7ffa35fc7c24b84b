"""Finds the peaks that share one orbit: around the sky, and at the symmetry images of each."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..inference.symmetries import list_symmetry_images
from ..waveform.source import AbstractSource
from .optimizer import LocalOptimizer, Peak
from .sky_scan import is_near_any, scan_sky
from .target import MAX_MODE_COUNT

# A start is maximised if its log weight is below the best by less than a constant plus a fraction
# of ln L. The fraction allows for the mismatch of a point of the sky grid.
_START_MARGIN, _START_MARGIN_FRACTION = 25.0, 0.04
_MIRROR_MARGIN = 15.0  # in log weight; the mirror images of lighter peaks are not tried
_MAX_NOISE_LOG_LIKELIHOOD = 30.0  # noise does not reach it by the angles alone
_NOISE_LOG_WEIGHT = -5.0
_NOISE_TRIAL_COUNT = 2


class PeakSet(NamedTuple):
    peaks: list[Peak]  # the heaviest first
    start_log_likelihood: float  # with the best orientation, phases and distance


def sort_by_weight(peaks: Iterable[Peak]) -> list[Peak]:
    return sorted(peaks, key=lambda peak: -peak.log_weight)


def find_peaks(optimizer: LocalOptimizer, start: AbstractSource) -> PeakSet:
    """Return the peaks whose orbit is about that of `start`."""
    prior, peaks = optimizer.prior, []
    log_likelihood, fits = scan_sky(optimizer.likelihood, optimizer.orbit_chart, start)
    margin = _START_MARGIN + _START_MARGIN_FRACTION * log_likelihood

    def get_min_log_weight() -> float:
        return max((peak.log_weight for peak in peaks), default=-np.inf) - margin

    def add_peak(source: AbstractSource) -> None:
        peak = optimizer.find_peak(source, get_min_log_weight())
        if peak and not optimizer.is_known_peak(peak.mode, peaks):
            peaks.append(peak)

    # Of two images under an exact symmetry, the one that was given is reported.
    if optimizer.evaluate_source(start).log_likelihood > log_likelihood / 2:
        add_peak(start)
    for index, source in enumerate(fits):
        is_noise = index == _NOISE_TRIAL_COUNT and log_likelihood < _MAX_NOISE_LOG_LIKELIHOOD
        if is_noise and all(peak.log_weight < _NOISE_LOG_WEIGHT for peak in peaks):
            return PeakSet(sort_by_weight(peaks), log_likelihood)
        add_peak(source)

    # A peak elsewhere on the sky has its own orbit, with which its own mirror images may fit.
    mirrored = [start]
    while len(mirrored) <= MAX_MODE_COUNT:
        if (source := _find_unmirrored_source(peaks, mirrored)) is None:
            break
        mirrored.append(source)
        for image in scan_sky(optimizer.likelihood, optimizer.orbit_chart, source, 0).fits[1:]:
            if not is_near_any(image, [peak.record.source for peak in peaks]):
                add_peak(image)

    for peak in sort_by_weight(peaks)[:MAX_MODE_COUNT]:
        for image in list_symmetry_images(peak.record.source, prior.model, prior.symmetries):
            # With the peak's own whitening, one evaluation rejects most images.
            chart, centre = optimizer.create_chart(image)
            mode = dataclasses.replace(peak.mode, chart=chart, centre=centre)
            log_weight = Peak(mode, optimizer.evaluate_centre(mode)).log_weight
            if log_weight > get_min_log_weight() and not optimizer.is_known_peak(mode, peaks):
                add_peak(image)
    return PeakSet(sort_by_weight(peaks), log_likelihood)


def _find_unmirrored_source(
    peaks: list[Peak], mirrored: list[AbstractSource]
) -> AbstractSource | None:
    """Return the source of the heaviest significant peak that is far from all of `mirrored`."""
    threshold = max((peak.log_weight for peak in peaks), default=0) - _MIRROR_MARGIN
    sources = (peak.record.source for peak in sort_by_weight(peaks) if peak.log_weight > threshold)
    return next((source for source in sources if not is_near_any(source, mirrored)), None)

"""Masks the glitches in data, and keeps the transients that an EMRI causes."""

import dataclasses

import numpy as np

from ...detectors.detector import AbstractDetector
from ..mask import Intervals, Mask, Taper, merge_intervals
from ..whitening import apply_taper
from .flattening import BlockWhiteningFilter
from .glitches import MIN_BURST_SEPARATION, Burst, find_bursts, has_wrap_around_jump
from .pericentres import find_pericentre_passages
from .plunges import find_plunge_transients

_MAX_PASS_COUNT = 8  # each reaches bursts a thousand times fainter in power
_MIN_KEPT_FRACTION = 0.05  # of the exposure; a pass that would leave less is not applied
_GATE_RAMP = 1500.0  # s; covers the part of a passage that is below the threshold for a burst
_MAX_GATED_FRACTION = 0.7  # of the exposure; with more, too little is left to measure the noise


@dataclasses.dataclass(frozen=True)
class Transients:
    """The result of `mask_transients`.

    Attributes:
        mask, taper: the gaps and glitches, and the weights that exclude them.
        whitened, noise_taper: A and E for measuring the noise, and their weights, which also
            exclude the `pericentre_intervals`.
        plunge_indices: the samples at which a signal ends abruptly.
    """

    mask: Mask
    taper: Taper
    whitened: np.ndarray
    noise_taper: Taper
    plunge_indices: list[int]
    pericentre_intervals: Intervals


def mask_transients(
    series: np.ndarray,
    sampling: tuple[int, float, float, AbstractDetector],
    mask: Mask,
    flattening: BlockWhiteningFilter,
    mask_glitches: bool,
) -> Transients:
    """Extend `mask` until `series`, which are A and E, hold no burst but a signal's.

    `sampling` is the sample count, dt, t0 and the detector.
    """
    dt, taper = flattening.dt, Taper.from_mask(mask, *sampling)
    pass_count, plunges, passages = 0, [], []
    while True:
        whitened, bands = flattening(apply_taper(series, taper))
        next_mask = mask
        if taper.is_periodic and has_wrap_around_jump(bands, taper.weight):
            next_mask = dataclasses.replace(mask, open_ends=True)
        elif mask_glitches:
            bursts = find_bursts(bands, taper.weight, dt)
            passages = find_pericentre_passages(bursts, bands, taper.weight, dt)
            bursts = [burst for burst in bursts if burst not in passages]
            plunges = find_plunge_transients(bursts, whitened, taper, flattening)
            glitches = _clip_to_observed([b for b in bursts if b not in plunges], taper.weight)
            glitches = merge_intervals([*mask.glitches, *glitches], MIN_BURST_SEPARATION / dt)
            next_mask = dataclasses.replace(mask, glitches=glitches)
        pass_count += 1
        if next_mask == mask or pass_count == _MAX_PASS_COUNT:
            break
        next_taper = Taper.from_mask(next_mask, *sampling)
        if next_taper.observed_fraction < _MIN_KEPT_FRACTION * taper.observed_fraction:
            break
        mask, taper = next_mask, next_taper

    intervals, noise_taper = tuple((burst.start, burst.stop) for burst in passages), taper
    if intervals:
        gate = _build_gate(intervals, len(taper.weight), round(_GATE_RAMP / dt))
        gated_taper = dataclasses.replace(taper, weight=taper.weight * gate)
        if gated_taper.observed_fraction > (1 - _MAX_GATED_FRACTION) * taper.observed_fraction:
            whitened, noise_taper = whitened * gate, gated_taper
    plunge_indices = [burst.peak_index for burst in plunges]
    return Transients(mask, taper, whitened, noise_taper, plunge_indices, intervals)


def _clip_to_observed(bursts: list[Burst], weight: np.ndarray) -> list[tuple[int, int]]:
    """Return the range of each burst's samples whose weight is not yet zero."""
    return [
        (burst.start + int(offsets[0]), burst.start + int(offsets[-1]) + 1)
        for burst in bursts
        if (offsets := np.flatnonzero(weight[burst.start : burst.stop])).size
    ]


def _build_gate(intervals: Intervals, sample_count: int, ramp_size: int) -> np.ndarray:
    """Return weights that are 0 in `intervals` and rise to 1 over `ramp_size` samples."""
    gate = np.ones(sample_count, np.float32)
    for start, stop in intervals:
        indices = np.arange(max(start - ramp_size, 0), min(stop + ramp_size, sample_count))
        distance = np.maximum(np.maximum(start - indices, indices - stop), 0)
        gate[indices] *= np.sin(np.pi / 2 * distance / ramp_size) ** 2
    return gate

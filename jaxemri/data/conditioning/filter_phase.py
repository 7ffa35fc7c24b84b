"""Establishes whether a filter has shifted the phase of the data, and removes that shift.

Stationary Gaussian noise shows a filter's gain but not its phase. The phase is taken to be zero
only where the gain has a shape that no causal filter gives, or a backward pass has left a transient
at the end of the data. A gain that a causal filter does give may also have been applied in the
frequency domain, so there the user must state the phase.
"""

import dataclasses
import enum
from typing import NamedTuple

import numpy as np
import scipy.fft
from jaxtyping import Float

from ...detectors.detector import AbstractDetector
from ...detectors.estimated import LOG_FREQUENCIES, compute_log_psd
from ...detectors.triangle import AbstractTriangle
from ..mask import Intervals, Taper, find_runs
from ..whitening import apply_taper
from .brick_wall import is_brick_wall
from .filter_fit import TRANSFORMS, FilterFit, fit_filter
from .passband import ANALYSIS_BAND

_F = np.exp(LOG_FREQUENCIES)
# Beyond this loss, spectral leakage hides a filter's gain. It is worst at the lowest frequencies.
_MAX_FITTED_LOSS = np.interp(LOG_FREQUENCIES, np.log([5e-5, 3e-4]), np.log([1e2, 1e5]))
_LEAKAGE_MARGIN = np.log(8)  # above the leakage, which then biases a node by 12% at most
_FIT_HALF_WIDTH = 1.5  # in ln f, about each edge
# A steep edge reaches the leakage, or a loss of 35 dB, within two nodes plus the two bins of a Hann
# window's main lobe.
_STEEP_EDGE_LOSS_RANGE = (np.log(30), np.log(3e3))
_STEEP_EDGE_FRACTION, _STEEP_EDGE_BINS = 0.1, 2
_MIN_CHI_SQUARED_MARGIN = 6.0  # odds of 20 to 1 for two passes against one
_END_TRANSIENT_DURATION = 5000.0  # s; a burst that reaches this close to an end may be a filter's
_MAX_REDUCED_CHI_SQUARED = 2.5  # 4 standard deviations, for 15 nodes
# A phase is negligible if it costs a signal that fills this band [Hz] under 1% of its SNR.
_SIGNAL_BAND, _MIN_OVERLAP = (1e-3, 1e-2), 0.99
_MIN_RESOLVED_EDGE = 1e-4  # Hz; below it the bins are too wide to judge a fit by chi^2
# The unfiltered noise departs from the design by this much in ln S, over this range of ln f.
_NOISE_MODEL_STD, _NOISE_MODEL_CORRELATION_LENGTH = 0.3, 1.0
_NODE_STD, _SLOPE_FRACTION = 0.03, 0.15  # the error of a node's value, from averaging over its bins


class FilterPhase(enum.StrEnum):
    """How a filter was applied: with zero phase (forward and backward, or by FFT), or once."""

    ZERO = "zero"
    CAUSAL = "causal"


@dataclasses.dataclass(frozen=True)
class FilterAssessment:
    """The filter whose phase must be removed, or why the data cannot be analysed, or neither."""

    causal_filter: FilterFit | None = None
    error: str | None = None


class _Edge(NamedTuple):
    f: float  # Hz, at half power
    is_rising: bool
    is_steep: bool  # if so, the nodes do not resolve its shape


def assess_filter_phase(
    log_ratio: Float[np.ndarray, " node"],
    count: Float[np.ndarray, " node"],
    loss: Float[np.ndarray, " node"],
    design: AbstractDetector,
    *,
    dt: float,
    series: Float[np.ndarray, "channel sample"],
    weight: Float[np.ndarray, " sample"],
    glitches: Intervals,
    stated_phase: FilterPhase | None,
) -> FilterAssessment:
    """Decide what to do about the filter that `measure_attenuation` found as `loss`.

    `log_ratio` is ln of the noise over `design`'s at `LOG_FREQUENCIES`, from `count` values each.
    `series` is A and E, and `weight` is their taper.
    """
    if stated_phase == FilterPhase.ZERO:
        return FilterAssessment()
    edges, is_fitted = _find_edges(loss, count > 0, dt)
    edges = [
        edge
        for edge in edges
        if not edge.is_steep
        or not is_brick_wall(series, weight, dt, edge_f=edge.f, is_rising=edge.is_rising)
    ]
    if not edges:
        return FilterAssessment()
    subject = f"the data were filtered at {' and '.join(f'{1e3 * e.f:.2g}' for e in edges)} mHz"
    unidentified_error = (
        f"{subject}, but the gain fits no standard causal filter, so the filter's phase cannot be "
        "removed; use the unfiltered data, or filter them with zero phase"
    )
    unstated_error = (
        f"{subject}, and the filter's phase is unknown; state it as filter_phase (--filter-phase): "
        "'causal' for one pass (sosfilt, lfilter), or 'zero' (sosfiltfilt, or by FFT)"
    )
    transforms = TRANSFORMS.get(tuple(edge.is_rising for edge in edges))
    if not transforms or any(edge.is_steep for edge in edges):
        return FilterAssessment(error=unidentified_error if stated_phase else unstated_error)

    covariance = _build_covariance(loss, count, is_fitted, design)
    max_chi_squared = _MAX_REDUCED_CHI_SQUARED * is_fitted.sum()

    def fit_passes(pass_count: int) -> FilterFit:
        spectrum = (_F[is_fitted], log_ratio[is_fitted], covariance)
        edge_f = [edge.f for edge in edges]
        return fit_filter(
            *spectrum, edges=edge_f, transforms=transforms, dt=dt, pass_count=pass_count
        )

    causal = fit_passes(1)
    if stated_phase == FilterPhase.CAUSAL:
        if causal.chi_squared > max_chi_squared:
            return FilterAssessment(error=unidentified_error)
        return FilterAssessment(causal)
    is_reliable = causal.chi_squared < max_chi_squared or edges[-1].f < _MIN_RESOLVED_EDGE
    if is_reliable and _compute_overlap(causal) > _MIN_OVERLAP:
        return FilterAssessment()
    margin = _MIN_CHI_SQUARED_MARGIN - _compute_backward_pass_evidence(glitches, len(weight), dt)
    limit = min(causal.chi_squared - margin, max_chi_squared)
    return FilterAssessment(error=None if fit_passes(2).chi_squared < limit else unstated_error)


def _compute_backward_pass_evidence(glitches: Intervals, sample_count: int, dt: float) -> float:
    """Return -2 ln of the probability of a random glitch at the end, or 0 if there is none."""
    end_size = _END_TRANSIENT_DURATION / dt
    if not glitches or glitches[-1][1] < sample_count - end_size:
        return 0.0
    interior = [stop - start for start, stop in glitches[:-1] if start > end_size]
    return -2 * np.log(min((sum(interior) + (len(interior) + 0.5) * end_size) / sample_count, 1))


def _find_edges(
    loss: np.ndarray, is_measured: np.ndarray, dt: float
) -> tuple[list[_Edge], np.ndarray]:
    """Return the filters' edges, and the nodes that determine the shape of those not steep.

    That excludes anti-aliasing filters, whose delay is by convention part of the time stamps.
    """
    nodes = np.flatnonzero(is_measured)
    bin_width = _F[nodes[0]] / 3  # the periodogram's lowest node is its third bin or higher
    edges, is_near_edge, is_excluded = [], np.zeros(len(_F), bool), ~is_measured
    for start, stop in find_runs(loss[nodes] > 0):
        # From the passband into the stopband, on each side that has a passband.
        paths = {False: nodes[start - 1 : stop]} if start else {}
        paths |= {True: nodes[start : stop + 1][::-1]} if stop < len(nodes) else {}
        is_transition = np.zeros(len(_F), bool)
        # Leakage from gaps limits the loss that can be measured. A notch has few nodes.
        max_loss = (np.max if len(paths) == 2 else np.median)(loss[nodes[start:stop]])
        steep_edge_loss = np.clip(max_loss - _LEAKAGE_MARGIN, *_STEEP_EDGE_LOSS_RANGE)
        max_fitted_loss = np.clip(max_loss - _LEAKAGE_MARGIN, np.log(10), _MAX_FITTED_LOSS)
        for is_rising, path in paths.items():
            f = _F[path[np.argmax(loss[path] > np.log(2)) - 1]]
            width = np.abs(_F[path] - f).min(where=loss[path] > steep_edge_loss, initial=np.inf)
            is_steep = width < _STEEP_EDGE_FRACTION * f + _STEEP_EDGE_BINS * bin_width
            is_anti_aliasing = f > min(0.25 / dt, ANALYSIS_BAND[1])
            if not is_anti_aliasing:
                edges.append(_Edge(f, is_rising, bool(is_steep)))
            if not (is_steep or is_anti_aliasing):
                is_near_edge |= np.abs(np.log(_F / f)) < _FIT_HALF_WIDTH
                is_deep = np.logical_or.accumulate(loss[path] > max_fitted_loss[path])
                is_transition[path[~is_deep]] = True
        is_excluded[nodes[start:stop]] = ~is_transition[nodes[start:stop]]
    return edges, is_near_edge & ~is_excluded


def _build_covariance(
    loss: np.ndarray, count: np.ndarray, is_fitted: np.ndarray, design: AbstractDetector
) -> np.ndarray:
    """Return the covariance of the fitted nodes' ln S, with the unfiltered noise marginalised."""
    log_f = LOG_FREQUENCIES[is_fitted]
    slope_error = _SLOPE_FRACTION * np.gradient(loss)[is_fitted]
    covariance = np.diag(1 / count[is_fitted] + _NODE_STD**2 + slope_error**2)
    distance = (log_f[:, None] - log_f) / _NOISE_MODEL_CORRELATION_LENGTH
    covariance += _NOISE_MODEL_STD**2 * np.exp(-(distance**2) / 2) + 3.0**2  # and any scale
    if isinstance(design, AbstractTriangle):
        for years in np.geomspace(*design.foreground.years, 5).tolist():
            shape = compute_log_psd(
                dataclasses.replace(design, foreground_years=years)
            ) - compute_log_psd(design)
            covariance += np.outer(shape[is_fitted], shape[is_fitted])
    return covariance


def _compute_overlap(causal_filter: FilterFit) -> float:
    """Return the overlap of a signal in `_SIGNAL_BAND`, filtered with and without the phase."""
    response = causal_filter.compute_response(np.geomspace(*_SIGNAL_BAND, 256))
    return float((np.abs(response) * response.real).sum() / np.square(np.abs(response)).sum())


def remove_filter_phase(
    values: Float[np.ndarray, "channel sample"], causal_filter: FilterFit, taper: Taper
) -> Float[np.ndarray, "channel sample"]:
    """Return `values` as the same filter would have left them with zero phase.

    The all-pass correction is computed from the tapered series, so that neither a gap's edge nor a
    glitch spreads. Samples of zero weight, NaN included, are unchanged.
    """
    sample_count = values.shape[-1]
    f = np.fft.rfftfreq(sample_count, causal_filter.dt)
    all_pass = np.exp(-1j * np.angle(causal_filter.compute_response(f)))
    spectrum = np.asarray(scipy.fft.rfft(apply_taper(values, taper))) * (all_pass - 1)
    return values + taper.weight * np.asarray(scipy.fft.irfft(spectrum, sample_count))

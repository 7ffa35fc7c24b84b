"""Conditions data once: masks gaps and glitches, removes the Galaxy, and measures the noise."""

import dataclasses
import enum
import functools

import numpy as np

from ..._jax.memory import require_memory
from ...detectors.detector import AbstractDetector
from ...detectors.estimated import compute_log_psd
from ...detectors.triangle import AbstractTriangle
from ...errors import InputError
from ..channels import build_conversion_matrix
from ..galaxy.removal import RemovedBinaries, remove_binaries
from ..galaxy.screening import has_binaries
from ..limits import find_unit_error
from ..mask import (
    NULL_FLOOR,
    Intervals,
    Mask,
    Taper,
    as_intervals,
    find_runs,
    get_observing_intervals,
    intervals_to_flags,
    merge_intervals,
)
from ..provenance import DESIGN_PSD_ORIGINS, NoiseState, Origin
from .consistency import Conflict, find_conflict, has_excess_foreground
from .filter_fit import FilterFit
from .filter_phase import FilterPhase, assess_filter_phase, remove_filter_phase
from .flattening import BlockWhiteningFilter
from .passband import find_stopbands, measure_attenuation, measure_gradual_attenuation
from .periodogram import Periodogram
from .smoothing import smooth_psd
from .transients import Transients, mask_transients

_BYTES_PER_SAMPLE = 160
_FRAGMENTED_MESSAGE = (
    "the data's gaps leave too few contiguous segments of 1000 s or more; fill the shortest gaps "
    "by interpolation"
)
_NO_FILTER_MESSAGE = (
    "filter_phase is 'causal', but the data's noise shows no filter that can be causal, so no "
    "phase can be removed; use the unfiltered data, or filter them with zero phase"
)
_MIN_SAMPLE_COUNT, _MIN_DURATION = 2048, 2e4  # samples and seconds, to measure the noise
_MIN_ZERO_GAP_LENGTH = 4  # samples
_MIN_USABLE_FRACTION = 0.05  # of the samples that are present
# Data without noise have their power in tracks, and are far below the detector's PSD in between.
_MIN_LOG_PSD_RATIO, _MAX_NOISE_CONTRAST = np.log(0.03), 1e3
_MIN_NOISE_NODE_COUNT = 20  # they span a factor 2.5 in frequency
_MAX_LOG_SIGNAL_RATIO = np.log(1e12)  # no signal is so far above the design: the units are wrong
_MAX_EDGE_POWER_RATIO = 100.0  # the power of the jump between the ends, over that of the rest
_MAX_NULL_FLOOR = 0.1


class PsdMode(enum.StrEnum):
    """Which PSD the analysis uses."""

    ESTIMATE = "estimate"
    MODEL = "model"  # the detector's
    AUTO = "auto"  # the detector's, unless the data contain a Galaxy that it omits


@dataclasses.dataclass(frozen=True)
class ConditioningOptions:
    """The arguments of `Data` that control `condition_data`."""

    psd_mode: PsdMode
    mask_glitches: bool = True
    remove_binaries: bool = True
    filter_phase: FilterPhase | None = None


@dataclasses.dataclass(frozen=True)
class ConditioningResult:
    """What `condition_data` found. Unless `noise` is MEASURED, no PSD was compared or estimated.

    Attributes:
        detector: with the PSD to use.
        causal_filter: a filter whose phase is still in the data.
        corrected_values: the values without that phase, if it was removed.
    """

    mask: Mask
    detector: AbstractDetector
    noise: NoiseState
    psd_origin: Origin
    conflict: Conflict | None = None
    binaries: RemovedBinaries | None = None
    causal_filter: FilterFit | None = None
    corrected_values: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class _Measurement:
    """The transients of A and E, and their noise relative to the PSD of `detector`."""

    detector: AbstractDetector
    flattening: BlockWhiteningFilter
    transients: Transients
    periodogram: Periodogram


def condition_data(
    values: np.ndarray,
    channels: str,
    dt: float,
    t0: float,
    detector: AbstractDetector,
    options: ConditioningOptions,
) -> ConditioningResult:
    """Condition `values` (len(channels), samples), which are not finite in their gaps."""
    sample_count = values.shape[1]
    operation = f"examining {sample_count:,} samples"
    require_memory(operation, "use less data", host=_BYTES_PER_SAMPLE * sample_count)
    if not isinstance(detector, AbstractTriangle):  # whose noise cannot be replaced
        options = dataclasses.replace(options, psd_mode=PsdMode.MODEL)
    series = values
    if channels != "AE":
        series = build_conversion_matrix(channels, "AE") @ np.where(
            np.isfinite(values), values, np.nan
        )
    result = _condition_series(series, dt, t0, detector, options)
    if result.causal_filter:
        taper = Taper.from_mask(result.mask, sample_count, dt, t0, detector)
        values = remove_filter_phase(values, result.causal_filter, taper)
        options = dataclasses.replace(options, filter_phase=FilterPhase.ZERO)
        result = condition_data(values, channels, dt, t0, detector, options)
        return dataclasses.replace(result, corrected_values=values)
    if options.filter_phase is FilterPhase.CAUSAL:
        raise InputError(result.conflict.message if result.conflict else _NO_FILTER_MESSAGE)
    return result


def _condition_series(
    series: np.ndarray,
    dt: float,
    t0: float,
    detector: AbstractDetector,
    options: ConditioningOptions,
) -> ConditioningResult:
    sampling = (series.shape[1], dt, t0, detector)
    is_estimated = options.psd_mode is PsdMode.ESTIMATE

    def skip_noise(mask: Mask, noise: NoiseState, error: Conflict | None) -> ConditioningResult:
        origin = DESIGN_PSD_ORIGINS[noise] if is_estimated else Origin.STATED
        return ConditioningResult(mask, detector, noise, origin, error)

    def measure_series(series: np.ndarray, mask: Mask, is_estimated: bool) -> _Measurement:
        reference = detector.as_designed() if is_estimated else detector
        flattening = BlockWhiteningFilter.from_detector(reference, series.shape[1], dt)
        found = mask_transients(series, sampling, mask, flattening, options.mask_glitches)
        noise = Periodogram.from_whitened(
            found.whitened, flattening, found.noise_taper, found.plunge_indices
        )
        return _Measurement(reference, flattening, found, noise)

    is_observing = intervals_to_flags(get_observing_intervals(*sampling), series.shape[1])
    is_missing = ~np.isfinite(series).all(0)
    if is_missing.all():
        raise InputError("every sample of the data is NaN or infinite")
    gaps = Mask(as_intervals(find_runs(is_missing & is_observing)))
    min_fraction = _MIN_USABLE_FRACTION * (is_observing & ~is_missing).mean()
    if gaps.gaps and Taper.from_mask(gaps, *sampling).observed_fraction <= min_fraction:
        return skip_noise(gaps, NoiseState.TOO_SHORT, Conflict(_FRAGMENTED_MESSAGE, clear=False))
    # Noise is never exactly zero for long, so there a run of zeros is a gap that was filled.
    zeros = find_runs(~series.any(0) & is_observing)
    mask = gaps | Mask(as_intervals(zeros[zeros[:, 1] - zeros[:, 0] >= _MIN_ZERO_GAP_LENGTH]))
    if Taper.from_mask(mask, *sampling).observed_fraction * series.shape[1] < max(
        _MIN_SAMPLE_COUNT, _MIN_DURATION / dt
    ):
        noise = NoiseState.TOO_SHORT if series.any() else NoiseState.ABSENT
        return skip_noise(gaps, noise, _check_units(series))

    measurement = measure_series(series, mask, is_estimated)
    found, noise = measurement.transients, _classify_noise(measurement.periodogram)
    if noise is not NoiseState.MEASURED:
        # A signal alone is used whole, as `simulate` gives it. A drift is only a jump at the ends.
        has_drift = found.mask.open_ends and (
            np.var(measurement.flattening(series)[0])
            > _MAX_EDGE_POWER_RATIO * np.var(found.whitened)
        )
        return skip_noise(gaps | Mask(open_ends=bool(has_drift)), noise, _check_units(series))
    # Only these glitches can be a filter's transients: the Galaxy's removal may mask the ends too.
    describe_noise = functools.partial(
        _describe_noise,
        series=series,
        glitches=found.mask.glitches,
        filter_phase=options.filter_phase,
    )
    result = describe_noise(measurement, is_estimated)
    if result.causal_filter:
        return result

    mask, binaries = found.mask, None
    omits_galaxy = options.psd_mode is PsdMode.AUTO and has_excess_foreground(
        measurement.periodogram
    )
    if options.remove_binaries and has_binaries(
        found.whitened, found.noise_taper.weight, dt, detector.sideband
    ):
        # An EMRI's pericentre passages are periodic, and so would be fitted as lines.
        passages = Mask(glitches=found.pericentre_intervals)
        fit_mask = mask if found.noise_taper is found.taper else mask | passages
        del measurement, found  # frees the whitened series
        if removal := remove_binaries(series, dt, t0, detector, fit_mask):
            binaries, ends = removal
            series = series - np.asarray(binaries.correction)
            glitches = merge_intervals([*mask.glitches, *ends], 0)
            mask = dataclasses.replace(mask, glitches=glitches, open_ends=True)
    if binaries is None and not omits_galaxy:
        return result
    is_estimated = options.psd_mode is not PsdMode.MODEL
    result = describe_noise(measure_series(series, mask, is_estimated), is_estimated)
    return dataclasses.replace(result, binaries=binaries)


def _classify_noise(periodogram: Periodogram) -> NoiseState:
    """Return whether enough of `periodogram` is Gaussian noise to measure it, and if not, why."""
    levels = periodogram.log_ratio[periodogram.count > 0]
    is_sparse = not 0 < periodogram.contrast < _MAX_NOISE_CONTRAST
    min_level = _MIN_LOG_PSD_RATIO if is_sparse else -np.inf
    noise_node_count = np.count_nonzero(periodogram.gaussian & (periodogram.log_ratio > min_level))
    if noise_node_count >= _MIN_NOISE_NODE_COUNT or levels.min() >= _MAX_LOG_SIGNAL_RATIO:
        return NoiseState.MEASURED
    is_absent = np.quantile(levels, 0.1) < _MIN_LOG_PSD_RATIO
    return NoiseState.ABSENT if is_absent else NoiseState.SIGNAL_DOMINATED


def _describe_noise(
    measurement: _Measurement,
    is_estimated: bool,
    series: np.ndarray,
    glitches: Intervals,
    filter_phase: FilterPhase | None,
) -> ConditioningResult:
    """Compare the measured noise with the detector's, find filters, and estimate the PSD."""
    detector, periodogram = measurement.detector, measurement.periodogram
    mask, design = measurement.transients.mask, detector.as_designed()
    conflict = find_conflict(periodogram, detector, psd_is_stated=not is_estimated)
    over_design = periodogram.log_ratio + compute_log_psd(detector) - compute_log_psd(design)
    loss = measure_attenuation(over_design, periodogram.count)
    generation_log_ratio = None
    if conflict and conflict.generation:
        other = dataclasses.replace(design, generation=conflict.generation)
        generation_log_ratio = compute_log_psd(other) - compute_log_psd(design)
    gradual_loss = measure_gradual_attenuation(
        over_design, periodogram.count, loss, generation_log_ratio=generation_log_ratio
    )
    if gradual_loss.any():
        loss = np.maximum(loss, gradual_loss)
        passband = dataclasses.replace(periodogram, count=periodogram.count * (gradual_loss == 0))
        conflict = find_conflict(passband, detector, psd_is_stated=not is_estimated)
    phase = assess_filter_phase(
        over_design,
        periodogram.count,
        loss,
        design,
        dt=measurement.flattening.dt,
        series=series,
        weight=measurement.transients.taper.weight,
        glitches=glitches,
        stated_phase=filter_phase,
    )
    if phase.error and not conflict:
        conflict = Conflict(phase.error)
    if is_estimated and isinstance(detector, AbstractTriangle):
        detector = dataclasses.replace(detector, noise=smooth_psd(periodogram, detector, loss))
    # At five times the fill, the whitened noise in a null is no louder than elsewhere.
    floor = np.clip(5 * periodogram.null_fill, NULL_FLOOR, _MAX_NULL_FLOOR)
    mask = dataclasses.replace(
        mask, null_floor=float(f"{floor:.0e}"), filtered=find_stopbands(loss)
    )
    origin = Origin.ESTIMATED if is_estimated else Origin.STATED
    return ConditioningResult(
        mask, detector, NoiseState.MEASURED, origin, conflict, causal_filter=phase.causal_filter
    )


def _check_units(series: np.ndarray) -> Conflict | None:
    """Return a conflict for data whose noise cannot show their units, if their amplitude does."""
    message = find_unit_error(series)
    return Conflict(message) if message else None

"""Whether the noise in data is what their description says, and if not, why."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from ...constants import SPEED_OF_LIGHT
from ...detectors.constellation import AbstractConstellation
from ...detectors.detector import AbstractDetector
from ...detectors.estimated import LOG_FREQUENCIES, EstimatedPSD, compute_log_psd
from ...detectors.lisa import LISA, Taiji
from ...detectors.tianqin import TianQin
from ...detectors.triangle import AbstractTriangle
from .passband import ANALYSIS_BAND, measure_attenuation
from .periodogram import Periodogram

_MIN_VALUE_COUNT, _MIN_NODE_COUNT = 100, 5  # in each band that is compared
_MIN_BAND_COUNT = 3
_LASER_FREQUENCY = 2.816e14  # Hz
_MAX_FOREGROUND_RATIO = 10.0  # times the model's, to allow for binaries that were not subtracted
# Misfits are mean distances in ln S.
_MAX_LOG_SCALE = np.log(30)  # by which a real instrument may differ from its design
_MIN_MISFIT_DIFFERENCE, _MAX_SHAPE_MISFIT, _MAX_EXPLANATION_MISFIT, _MAX_DESIGN_MISFIT = (
    0.06,
    0.4,
    0.6,
    0.8,
)
_MAX_MISFIT_RATIO = 0.4  # the fraction of a misfit that an explanation may leave
_MAX_OVERALL_LOG_RATIO, _MAX_LOCAL_LOG_RATIO = np.log(1.7), np.log(2.5)
_LEVEL_WEIGHT = 0.05
_MAX_NULL_FILL = 0.1
_FOREGROUND_BANDS = ((5e-4, 3e-3), (6e-3, 2e-2))  # Hz; where the foreground is, and above it
_MAX_FOREGROUND_EXCESS = 0.1  # in ln S; the tracks of a loud EMRI raise the estimate by less
_PSD_HINT = 'state the right PSD, or have it estimated (--psd estimate, or psd="estimate")'


@dataclasses.dataclass(frozen=True)
class Conflict:
    """Why data cannot be analysed, whether the cause is clear, and any generation that fits."""

    message: str
    clear: bool = True
    generation: int | None = None


@dataclasses.dataclass(frozen=True)
class _Spectrum:
    """ln S as measured at `LOG_FREQUENCIES`, from `count` values each."""

    measured: np.ndarray
    count: np.ndarray
    band: tuple[float, float]  # Hz

    def select_passband(
        self, design: AbstractDetector, units: np.ndarray | float = 0.0
    ) -> "_Spectrum":
        """Return the unfiltered nodes, if the data's PSD is this design's times exp(`units`)."""
        measured = self.measured - units
        passed = measure_attenuation(measured - compute_log_psd(design), self.count) == 0
        return _Spectrum(measured, self.count * passed, self.band)

    @functools.cached_property
    def bands(self) -> "_Bands":
        f = np.exp(LOG_FREQUENCIES)
        inside = (f > self.band[0]) & (f < self.band[1])
        rows, row = [], np.zeros(len(f))
        for node in np.flatnonzero(inside * self.count):
            row[node] = self.count[node]
            if row.sum() >= _MIN_VALUE_COUNT and np.count_nonzero(row) >= _MIN_NODE_COUNT:
                rows, row = [*rows, row / row.sum()], np.zeros(len(f))
        average = np.reshape(rows, (-1, len(f)))
        return _Bands(average, average @ self.measured)

    def compute_misfit(self, design: AbstractTriangle, units: np.ndarray | float = 0.0) -> float:
        """Return the mean distance in ln S from a design, at the best scale and foreground."""
        bands = self.select_passband(design, units).bands
        if len(bands.measured) < _MIN_BAND_COUNT:
            return np.inf
        excess, with_foreground = (
            bands.compute_log_ratio(design),
            dataclasses.replace(design, foreground_years=1.0),
        )
        max_excess = np.log1p(
            _MAX_FOREGROUND_RATIO * np.expm1(excess - bands.compute_log_ratio(with_foreground))
        )
        scaled = excess - np.linspace(-_MAX_LOG_SCALE, _MAX_LOG_SCALE, 69)[:, None]
        return float(np.abs(scaled - np.clip(scaled, 0, max_excess)).mean(1).min())


@dataclasses.dataclass(frozen=True)
class _Bands:
    """The measured spectrum, in bands that are wide enough to have small statistical errors."""

    average: np.ndarray  # (band, node)
    measured: np.ndarray  # ln S

    @property
    def f(self) -> np.ndarray:
        return np.exp(self.average @ LOG_FREQUENCIES)

    def compute_log_ratio(self, detector: AbstractDetector) -> np.ndarray:
        return self.measured - self.average @ compute_log_psd(detector)


def find_conflict(
    periodogram: Periodogram, detector: AbstractDetector, psd_is_stated: bool
) -> Conflict | None:
    """`periodogram` is relative to `detector`."""
    band = (max(ANALYSIS_BAND[0], periodogram.band[0]), min(ANALYSIS_BAND[1], periodogram.band[1]))
    spectrum = _Spectrum(periodogram.log_ratio + compute_log_psd(detector), periodogram.count, band)
    design = detector.as_designed()
    bands = spectrum.select_passband(design).bands
    if len(bands.measured) < _MIN_BAND_COUNT:
        return None
    psd_conflict = _check_against_stated_psd(bands, detector) if psd_is_stated else None
    if isinstance(detector, AbstractTriangle) and isinstance(design, AbstractTriangle):
        # A table may describe any instrument, but even one that fits cannot change the generation.
        is_confirmed = (
            psd_is_stated and not psd_conflict and not isinstance(detector.noise, EstimatedPSD)
        )
        conflict = _check_against_design(spectrum, design)
        if conflict and (conflict.generation or not is_confirmed):
            return conflict
    if not psd_conflict and periodogram.null_fill > _MAX_NULL_FILL:
        return Conflict(
            "the data's spectrum lacks the nulls of the stated TDI; the likely cause is a wrong "
            "detector, TDI generation or cadence"
        )
    return psd_conflict


def has_excess_foreground(periodogram: Periodogram) -> bool:
    """Return whether the noise exceeds the stated PSD in the Galaxy's band, and not above it."""
    f = np.exp(LOG_FREQUENCIES)
    counts = [periodogram.count * (f > low) * (f < high) for low, high in _FOREGROUND_BANDS]
    inside, above = (count @ periodogram.log_ratio / max(count.sum(), 1) for count in counts)
    error = max(counts[0].sum(), 1) ** -0.5
    return bool(inside - max(above, 0) > _MAX_FOREGROUND_EXCESS + 4 * error)


def _check_against_design(spectrum: _Spectrum, design: AbstractTriangle) -> Conflict | None:
    if isinstance(design, AbstractConstellation) and (
        conflict := _check_generation(spectrum, design)
    ):
        return conflict
    bands = spectrum.select_passband(design).bands
    own_misfit, ratio = (
        spectrum.compute_misfit(design),
        np.exp(np.median(bands.compute_log_ratio(design))),
    )
    if own_misfit <= _MAX_DESIGN_MISFIT and abs(np.log(ratio)) < _MAX_LOG_SCALE + 0.5:
        return None
    # The first explanation that fits is given, so the likelier come first.
    for misfit, conflict in _list_explanations(spectrum, design):
        if misfit < min(_MAX_MISFIT_RATIO * own_misfit, _MAX_EXPLANATION_MISFIT):
            return conflict
    size = f"the data's noise is {ratio:.2g} times {type(design).__name__}'s in power"
    if spectrum.compute_misfit(design, np.log(ratio)) < _MAX_SHAPE_MISFIT:
        return Conflict(f"{size}; the likely cause is units other than fractional frequency")
    causes = "the units (fractional frequency), the cadence, the TDI generation and any aliasing"
    return Conflict(f"{size}, and has another shape; check {causes}", clear=False)


def _check_generation(spectrum: _Spectrum, design: AbstractConstellation) -> Conflict | None:
    """The other generation can pass for a filter, so both are judged in a band that both pass."""
    other = _swap_generation(design)
    common = spectrum.select_passband(design).select_passband(other)
    if len(common.bands.measured) < _MIN_BAND_COUNT:
        common = spectrum
    # In a narrow band the shapes differ little, so the level counts too.
    own_misfit, other_misfit = (
        common.compute_misfit(each)
        + _LEVEL_WEIGHT * np.abs(common.bands.compute_log_ratio(each)).mean()
        for each in (design, other)
    )
    if other_misfit >= min(
        own_misfit - _MIN_MISFIT_DIFFERENCE,
        max(_MAX_MISFIT_RATIO * own_misfit, 0.75 * _MAX_SHAPE_MISFIT),
        _MAX_EXPLANATION_MISFIT,
    ):
        return None
    message = (
        f"the data's spectrum is that of TDI generation {other.generation}, not "
        f"{design.generation}; set the generation (--tdi-generation {other.generation})"
    )
    return Conflict(message, generation=other.generation)


def _swap_generation(design: AbstractConstellation) -> AbstractConstellation:
    return dataclasses.replace(design, generation=3 - design.generation)


def _list_explanations(
    spectrum: _Spectrum, design: AbstractTriangle
) -> Iterator[tuple[float, Conflict]]:
    generations = [design]
    if isinstance(design, AbstractConstellation):
        generations.append(_swap_generation(design))
    angular, laser = 2 * np.pi * np.exp(LOG_FREQUENCIES), _LASER_FREQUENCY
    units = {
        f"Hz; divide them by the laser's frequency, about {laser:g} Hz": laser,
        "phase (radians or cycles), not fractional frequency": 2.5 * laser / angular,
        "metres, not fractional frequency": SPEED_OF_LIGHT / angular,
        "strain, not fractional frequency": 1 / (2 * angular * design.arm),
    }
    for name, factor in units.items():
        misfit = min(spectrum.compute_misfit(member, 2 * np.log(factor)) for member in generations)
        yield misfit, Conflict(f"the data's spectrum shows that their units are {name}")
    for kind in (LISA, Taiji, TianQin):
        misfit = min(spectrum.compute_misfit(kind(generation=generation)) for generation in (1, 2))
        names = f"{kind.__name__}'s, not {type(design).__name__}'s"
        yield misfit, Conflict(f"the data's spectrum is like {names}; set the detector")


def _check_against_stated_psd(bands: _Bands, detector: AbstractDetector) -> Conflict | None:
    excess = bands.compute_log_ratio(detector)
    overall = np.median(excess)
    # Two neighbouring bands must agree, so that one loud source cannot cause a conflict.
    shared = np.where(excess[1:] > 0, 1, -1) * np.minimum(np.abs(excess[1:]), np.abs(excess[:-1]))
    worst = np.abs(shared).argmax()
    if abs(overall) < _MAX_OVERALL_LOG_RATIO and abs(shared[worst]) < _MAX_LOCAL_LOG_RATIO:
        return None
    f = np.sqrt(bands.f[worst] * bands.f[worst + 1])
    found = f"{np.exp(shared[worst]):.2g} times the stated PSD near {1e3 * f:.2g} mHz"
    if np.quantile(np.abs(excess - overall), 0.9) < 0.35:
        found = f"{np.exp(overall):.2g} times the stated PSD throughout"
        cause = "a PSD that is two-sided, in other units, or for A and E normalised otherwise"
    elif shared[worst] > 0 and 3e-4 < f < 4e-3 and abs(excess[-1]) < _MAX_LOCAL_LOG_RATIO:
        cause = "a Galactic foreground that the PSD leaves out"
    else:
        cause = "a PSD of another TDI generation, instrument or kind (--psd-kind)"
    return Conflict(f"the data's noise is {found}; the likely cause is {cause}; {_PSD_HINT}")

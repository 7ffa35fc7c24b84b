"""Establishes what a noise table holds, by comparing each reading with the detector's design.

From 0.1 to 20 mHz the two TDI generations differ by a factor that runs from 4e-4 to 4, an ASD and a
characteristic strain by f, and TDI and strain by f^4. No real instrument differs so much from its
design, so the shape of a table identifies these. Conventions of one shape differ only by their
level, and are accepted only where that is the design's.
"""

import enum
import itertools
from typing import NamedTuple, Protocol

import numpy as np

from ..errors import InputError

# The level of each strain convention, relative to one channel's sky-averaged sensitivity.
STRAIN_LEVELS = {"sensitivity": 1.0, "two-channel-sensitivity": 1 / 2, "michelson": 3 / 20}
KINDS = ("tdi", "tdi1", "tdi2", *STRAIN_LEVELS)
MIN_AMPLITUDE = 1e-28  # PSDs [1/Hz] fall far below this, and their square roots stay far above
_DESCRIPTIONS = {
    "tdi1": "first-generation TDI",
    "tdi2": "second-generation TDI",
    "sensitivity": "sky-averaged strain of one channel, with 20/3",
    "two-channel-sensitivity": "sky-averaged strain of two channels, with 10/3",
    "michelson": "one Michelson's strain, not sky-averaged",
}
_BAND = (1e-4, 2e-2)  # Hz; below every detector's first TDI null
_SAMPLE_COUNT = 64
_MIN_MILLIHERTZ_END = 3.0  # a table in mHz that ends below this omits the band of EMRIs
_MAX_HERTZ_START = 9e-3  # and so does a table in Hz that starts above this
_MAX_LOG_OFFSET = np.log(100)  # a table further from the design is probably in other units
_OFFSET_WEIGHT = 1 / 3  # users scale a design more often than they reshape it
_MAX_MISFIT = 2.5  # the rms difference between the logarithms of the two generations is about 2.5
_MAX_UNSTATED_MISFIT = 1.0  # for a conversion that nothing but the values supports
_CLOSE_MISFIT = 0.35  # published variants of one design are within this
_LEVEL_TOLERANCE = 0.15  # the nearest strain conventions differ by a factor of 2
_CHANNEL_TOLERANCE = 0.05  # X is 0.67 of A at 0.1 mHz and 0.8 at 20 mHz
_MIN_MATCH_FRACTION = 0.9
_MAX_LEVEL_FREQUENCY = 1.2e-2  # Hz; above this, published approximations of the response differ


class Form(enum.Enum):
    """How a table's values depend on the PSD S."""

    PSD = "PSD"
    ASD = "ASD"  # sqrt(S)
    CHARACTERISTIC_STRAIN = "characteristic strain"  # sqrt(f S)

    def convert_to_psd(self, f: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values if self is Form.PSD else values**2 / (1 if self is Form.ASD else f)


class StatedConvention(NamedTuple):
    """What a file's header, or the user's `kind`, states. Empty fields are not stated."""

    kinds: tuple[str, ...] = ()
    form: Form | None = None
    channel: str | None = None
    is_in_hertz: bool = False
    user_kind: str | None = None


class DesignCurves(NamedTuple):
    """A detector's design at some frequencies.

    Attributes:
        noise: by kind ("sensitivity", and "tdi1" and "tdi2" for A if the detector has TDI).
        x_over_a: the noise of X over that of A.
        foregrounds: (observing time, f), relative to the instrument's noise; the highest first.
    """

    noise: dict[str, np.ndarray]
    x_over_a: np.ndarray
    foregrounds: np.ndarray


class DesignProvider(Protocol):
    @property
    def output_kind(self) -> str: ...

    def compute_design_curves(self, f: np.ndarray) -> DesignCurves: ...


class _Reading(NamedTuple):
    kind: str  # a key of `DesignCurves.noise`
    form: Form
    frequency_scale: float
    misfit: float
    f: np.ndarray  # the sampled rows
    ratio: np.ndarray  # of the table to the design
    design: DesignCurves

    def __str__(self) -> str:
        quantity = "strain" if self.kind == "sensitivity" else _DESCRIPTIONS[self.kind]
        unit = "Hz" if self.frequency_scale == 1 else "mHz"
        return (
            f"the {self.form.value} of {quantity} with f in {unit} "
            f"({np.median(self.ratio):.2g} times the design)"
        )

    def matches_level(
        self, level: float | np.ndarray, tolerance: float, max_f: float = np.inf
    ) -> bool:
        """Whether the table is `level` times the design, plus up to twice the foreground."""
        ratio = self.ratio / level
        max_ratio = 1 + tolerance + 2 * self.design.foregrounds[0]
        is_within = (ratio > 1 - tolerance) & (ratio < max_ratio)
        is_used = self.f <= max_f
        return bool(is_used.any() and is_within[is_used].mean() >= _MIN_MATCH_FRACTION)


def convert_noise_table(
    f: np.ndarray, values: np.ndarray, stated: StatedConvention, detector: DesignProvider
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return frequencies [Hz], a PSD [1/Hz], and its kind: "tdi" or "sensitivity"."""
    kinds = stated.kinds
    if stated.user_kind is not None:
        kinds = (stated.user_kind,) if stated.user_kind != "tdi" else _list_tdi_kinds(detector)
    reading = _select_reading(_list_readings(f, values, stated, detector), kinds, stated, detector)
    f = f * reading.frequency_scale
    psd = reading.form.convert_to_psd(f, values)
    kind, is_x = reading.kind, False
    if kind == "sensitivity":
        kind = kinds[0] if len(kinds) == 1 else _select_strain_convention(reading)
    elif stated.channel is not None or stated.user_kind is not None:
        is_x = stated.channel == "X"
    else:
        matches_x = reading.matches_level(reading.design.x_over_a, _CHANNEL_TOLERANCE)
        is_x = matches_x and not reading.matches_level(1.0, _CHANNEL_TOLERANCE)
    if kind == detector.output_kind and not is_x:
        return f, psd, "tdi"
    if kind in STRAIN_LEVELS:
        return f, psd / STRAIN_LEVELS[kind], "sensitivity"
    design = detector.compute_design_curves(f)
    nominal = design.noise[kind] * (design.x_over_a if is_x else 1)
    return f, psd / nominal * design.noise["sensitivity"], "sensitivity"


def _list_tdi_kinds(detector: DesignProvider) -> tuple[str, ...]:
    return ("michelson",) if detector.output_kind == "michelson" else ("tdi1", "tdi2")


def _list_readings(
    f: np.ndarray, values: np.ndarray, stated: StatedConvention, detector: DesignProvider
) -> list[_Reading]:
    """Return every reading that the table's magnitudes allow, the closest to the design first."""
    is_amplitude = values.min() > MIN_AMPLITUDE
    forms = [Form.ASD, Form.CHARACTERISTIC_STRAIN] if is_amplitude else [Form.PSD]
    scales = [1.0]
    if not stated.is_in_hertz and f[-1] >= _MIN_MILLIHERTZ_END:
        scales = [1e-3] if f[0] >= _MAX_HERTZ_START else [1.0, 1e-3]
    readings = []
    for scale in scales:
        low, high = np.clip(_BAND, f[0] * scale, f[-1] * scale)
        rows = np.interp(np.geomspace(low, high, _SAMPLE_COUNT), f * scale, np.arange(len(f)))
        rows = np.round(rows).astype(int)
        sampled_f = f[rows] * scale
        design = detector.compute_design_curves(sampled_f)
        for (kind, nominal), form in itertools.product(design.noise.items(), forms):
            if form is not Form.CHARACTERISTIC_STRAIN or kind == "sensitivity":
                ratio = form.convert_to_psd(sampled_f, values[rows]) / nominal
                misfit = min(map(_compute_misfit, [ratio, *ratio / (1 + design.foregrounds)]))
                readings.append(_Reading(kind, form, scale, misfit, sampled_f, ratio, design))
    return sorted(readings, key=lambda reading: reading.misfit)


def _compute_misfit(ratio: np.ndarray) -> float:
    log_ratio = np.log(ratio)
    return float(np.hypot(log_ratio.std(), _OFFSET_WEIGHT * log_ratio.mean()))


def _select_reading(
    readings: list[_Reading],
    kinds: tuple[str, ...],
    stated: StatedConvention,
    detector: DesignProvider,
) -> _Reading:
    shapes = {"sensitivity" if kind in STRAIN_LEVELS else kind for kind in kinds}
    allowed = [
        reading
        for reading in readings
        if (not shapes or reading.kind in shapes) and stated.form in (None, reading.form)
    ]
    closest = readings[0]
    if not allowed or (closest.misfit < _CLOSE_MISFIT and allowed[0].misfit > closest.misfit + 1):
        claim = " or ".join(kinds) + (f" ({stated.form.value})" if stated.form else "")
        raise InputError(
            f"the table is stated to hold {claim.strip()}, but its values are those of {closest}; "
            "correct its header or psd_kind"
        )
    best = allowed[0]
    default = (detector.output_kind, Form.PSD, 1.0)
    is_default = best[:3] == default
    # A reading must be clearly the closest, unless it is the detector's own output.
    comparable_misfit = best.misfit + 0.15 if is_default else 1.5 * best.misfit + 0.25
    comparable = [reading for reading in allowed if reading.misfit <= comparable_misfit]
    max_misfit = _MAX_MISFIT if is_default or len(shapes) == 1 else _MAX_UNSTATED_MISFIT
    is_plausible = best.misfit < max_misfit and abs(np.log(best.ratio).mean()) < _MAX_LOG_OFFSET
    if stated.user_kind == "tdi" and (len(comparable) > 1 or not is_plausible):
        comparable = [reading for reading in allowed if reading[:3] == default] or comparable
    is_stated = stated.user_kind is not None and comparable[0].form is Form.PSD
    if len(comparable) == 1 and (is_plausible or is_stated):
        return comparable[0]
    problem = (
        "is ambiguous" if is_plausible else "is unlike this detector's noise in any convention"
    )
    raise InputError(
        f"the table {problem}: it may be {', or '.join(map(str, allowed[:3]))}; state psd_kind "
        f"(one of {', '.join(KINDS)}), and head its columns with their quantity and unit"
    )


def _select_strain_convention(reading: _Reading) -> str:
    kinds = [
        kind
        for kind, level in STRAIN_LEVELS.items()
        if reading.matches_level(level, _LEVEL_TOLERANCE, _MAX_LEVEL_FREQUENCY)
    ]
    if len(kinds) != 1:
        options = "; ".join(f"{kind!r} ({_DESCRIPTIONS[kind]})" for kind in STRAIN_LEVELS)
        raise InputError(
            f"the table is {reading}, which does not show its convention; "
            f"state psd_kind as one of: {options}"
        )
    return kinds[0]

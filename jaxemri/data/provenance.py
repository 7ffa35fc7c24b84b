"""Where each part of a data set's description came from.

The value of each enum member is its display text. Files store its lower-case name, so the text
can change without a new format version.
"""

import dataclasses
import enum
from collections.abc import Mapping

from ..errors import InputError


class NoiseState(enum.StrEnum):
    """The outcome of the noise measurement in `condition_data`."""

    NOT_EXAMINED = "not examined"
    MEASURED = "measured"
    ABSENT = "absent"
    TOO_SHORT = "too brief to measure"
    SIGNAL_DOMINATED = "hidden by a signal"


class Origin(enum.StrEnum):
    """The source of the TDI generation, the orbits or the PSD."""

    STATED = "stated"
    USER = "stated by the user"
    FILE = "stated in the file"
    DEFAULT_DETECTOR = "the default detector's"
    RADLER_LAYOUT = "implied by the Radler layout"
    SANGRIA_LAYOUT = "implied by the Sangria layout"
    YORSH_LAYOUT = "implied by the Yorsh layout"
    INFERRED = "inferred from the spectrum"
    ESTIMATED = "estimated from the data"
    NOT_STATED = "not stated"
    ANALYTIC_ORBITS = "not stated, so the detector's analytic ones"
    DESIGN_NOISE_ABSENT = "not stated, and the noise is absent"
    DESIGN_NOISE_TOO_SHORT = "not stated, and the noise is too brief to measure"
    DESIGN_NOISE_SIGNAL_DOMINATED = "not stated, and the noise is hidden by a signal"

    @property
    def is_fallback(self) -> bool:
        """Whether the value is a fallback, because nothing stated or measured it."""
        return self in _FALLBACKS


# The origin of the design PSD, where an estimate was requested and the noise was not measurable.
DESIGN_PSD_ORIGINS = {
    NoiseState.ABSENT: Origin.DESIGN_NOISE_ABSENT,
    NoiseState.TOO_SHORT: Origin.DESIGN_NOISE_TOO_SHORT,
    NoiseState.SIGNAL_DOMINATED: Origin.DESIGN_NOISE_SIGNAL_DOMINATED,
}
_FALLBACKS = {Origin.NOT_STATED, Origin.ANALYTIC_ORBITS, *DESIGN_PSD_ORIGINS.values()}


@dataclasses.dataclass(frozen=True)
class Origins:
    """The `Origin` of each part of the description, and the state of the noise."""

    generation: Origin = Origin.STATED
    orbits: Origin = Origin.STATED
    psd: Origin = Origin.STATED
    # Once it is stated, any filter in the values has zero phase: a causal one is corrected.
    filter_phase: Origin = Origin.NOT_STATED
    # Not compared: simulated data are not examined until they are read from a file.
    noise: NoiseState = dataclasses.field(default=NoiseState.NOT_EXAMINED, compare=False)

    def __post_init__(self) -> None:
        for field, member in parse_origins(vars(self)).items():
            object.__setattr__(self, field, member)

    def to_keys(self) -> dict[str, str]:
        """Return the stable key of each field's value, for a file's /origins."""
        return {field: member.name.lower() for field, member in vars(self).items()}


def parse_origins(stored: Mapping[str, str]) -> dict[str, Origin | NoiseState]:
    """Return the enum members for a file's /origins.

    Format version 3 stores the keys of `Origins.to_keys`, and version 2 the display texts.
    """
    parsed = {}
    for field, text in stored.items():
        members = NoiseState if field == "noise" else Origin
        by_text = {key: member for member in members for key in (member.name.lower(), member.value)}
        if text not in by_text:
            raise InputError(f"/origins has the unknown value {text!r} for {field!r}")
        parsed[field] = by_text[text]
    return parsed

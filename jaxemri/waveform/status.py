"""Why a source gave the result that it did. One member of a batch never stops the rest."""

import enum

import equinox as eqx
import numpy as np
from jax import Array

from .._io.printing import has_concrete_values


class Cause(enum.IntEnum):
    """The codes of a `Status`, in rising order of severity."""

    OK = 0
    MODEL_ENDS_EARLY = 1
    MODEL_STARTS_LATE = 2
    ALREADY_PLUNGED = 3
    TOO_ECCENTRIC = 4
    OUTSIDE_TABLES = 5
    OUTSIDE_MODEL = 6
    INVALID_PARAMETERS = 7


_MESSAGES = {
    Cause.OK: "ok",
    Cause.MODEL_ENDS_EARLY: "the orbital equations fail before the plunge; the signal ends there",
    Cause.MODEL_STARTS_LATE: "the orbital equations fail in the past; the signal starts there",
    Cause.ALREADY_PLUNGED: "the orbit has plunged before the window opens; there is no signal",
    Cause.TOO_ECCENTRIC: (
        "the orbit is too eccentric for the harmonics that the model has; by default, AK's time "
        "series need e <= 0.9"
    ),
    Cause.OUTSIDE_TABLES: "the source is too far outside the prior that the tables were built for",
    Cause.OUTSIDE_MODEL: (
        "the initial values lie beyond the end of this model's inspirals, or outside its domain; "
        "lower the frequency, the eccentricity or the spin, or give the model that the source was "
        "made with"
    ),
    Cause.INVALID_PARAMETERS: "a parameter is outside its physical range",
}


class Status(eqx.Module):
    """A `Cause` for one source, or an array of them for a batch."""

    code: Array

    @property
    def ok(self) -> Array:
        return self.code == Cause.OK

    @property
    def name(self) -> str | np.ndarray:
        return np.array([cause.name.lower() for cause in Cause], object)[np.asarray(self.code)]

    @property
    def message(self) -> str | np.ndarray:
        return np.array([_MESSAGES[cause] for cause in Cause], object)[np.asarray(self.code)]

    def __repr__(self) -> str:
        if not has_concrete_values(self):
            return super().__repr__()
        if not np.ndim(self.code):
            return f"{self.name}: {self.message}"
        counts = zip(*np.unique(self.name, return_counts=True), strict=True)
        tally = ", ".join(f"{count:,} {name}" for name, count in counts)
        return f"Status(batch of shape {self.code.shape}): {tally}"

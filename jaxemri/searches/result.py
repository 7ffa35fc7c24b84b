"""The result of a search, and its file."""

import enum
import os
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax

from .._io.files import write_json
from ..likelihood.spectrogram import Tracks
from ..version import __version__
from ..waveform.source import AbstractSource

FORMAT_VERSION = 2  # version 1 lacks "fit" and "prior_edges"


class Fit(enum.StrEnum):
    """Whether a candidate's template accounts for the data along its tracks."""

    GOOD = "good"
    POOR = "poor"

    __repr__ = str.__repr__


def _encode_peak(source: AbstractSource, snr: float) -> dict[str, Any]:
    return {"source": {name: float(x) for name, x in source.to_dict().items()}, "snr": snr}


class SecondaryPeak(eqx.Module):
    """A lower peak of the likelihood that one source causes, such as its mirror on the sky."""

    source: AbstractSource
    snr: float


class Candidate(eqx.Module):
    """A peak of the likelihood.

    Attributes:
        source: the best fit, with `t_ref` at the data's first time.
        snr: the square root of rho.
        tracks: the frequencies of its loudest harmonics, for `plot_time_frequency`.
        false_alarm_probability: that the same search of pure noise finds a peak as high.
        detected: whether that is below the search's threshold.
        secondary_peaks: best first.
        fit: "good", or "poor" if its SNR is not divided among its tracks and times as its template
            predicts, or if significant power is left along its tracks.
        prior_edges: "lower" or "upper", for each range of the prior on whose limit it lies.
    """

    source: AbstractSource
    snr: float
    tracks: Tracks = eqx.field(repr=False)
    false_alarm_probability: float
    detected: bool
    secondary_peaks: tuple[SecondaryPeak, ...] = eqx.field(default=(), repr=False)
    fit: Fit = eqx.field(kw_only=True, static=True)
    prior_edges: Mapping[str, str] = eqx.field(kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        return _encode_peak(self.source, self.snr) | {
            "false_alarm_probability": self.false_alarm_probability,
            "detected": self.detected,
            "fit": self.fit.value,
            "prior_edges": dict(self.prior_edges),
            "secondary_peaks": [_encode_peak(x.source, x.snr) for x in self.secondary_peaks],
        }

    def format_prior_edges(self) -> str:
        """Return text such as "the upper limit of M and the lower limit of spin"."""
        return " and ".join(f"the {side} limit of {k}" for k, side in self.prior_edges.items())

    def __repr__(self) -> str:
        probability = f"false-alarm probability {self.false_alarm_probability:.2g}"
        edges = f", on {self.format_prior_edges()} in the prior" if self.prior_edges else ""
        return f"SNR {self.snr:.2f}, {probability}, fit {self.fit}{edges}\n{self.source}"


class SearchResult(eqx.Module):
    """The outcome of a search.

    Attributes:
        candidates: one for each source detected, best first. If none was, the noise's best peak.
        evaluations: the number of templates that the swarms evaluated.
        calibration_runs: the searches of noise that the false-alarm probabilities are based on.
            With 0 those are upper bounds.
        complete: false if the search stopped while something significant may have been left.
    """

    candidates: tuple[Candidate, ...]
    evaluations: int
    calibration_runs: int
    complete: bool

    @property
    def detections(self) -> tuple[Candidate, ...]:
        return tuple(candidate for candidate in self.candidates if candidate.detected)

    @property
    def verdict(self) -> str:
        count = len(self.detections)
        return f"{count} source{'s' * (count > 1)} detected" if count else "no detection"

    def __repr__(self) -> str:
        return "\n\n".join([f"Search: {self.verdict}", *map(str, self.candidates)])

    def write(self, path: str | os.PathLike[str], **notes: object) -> None:
        """Save as JSON, with any `notes` as further keys."""
        document = {
            "format_version": FORMAT_VERSION,
            "verdict": self.verdict,
            "candidates": [candidate.to_dict() for candidate in self.candidates],
            "complete": self.complete,
            "calibration_runs": self.calibration_runs,
            "evaluations": self.evaluations,
            "versions": {"jaxemri": __version__, "jax": jax.__version__},
        }
        write_json(path, document | notes)

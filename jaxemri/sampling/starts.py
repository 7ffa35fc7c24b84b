"""Where sampling begins: sources, candidates and a search's result file."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from .._io.files import read_text
from ..errors import InputError
from ..models.registry import DEFAULT_MODEL
from ..searches.result import FORMAT_VERSION as SEARCH_FORMAT_VERSION
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource

_MAX_LOG_LIKELIHOOD_DEFICIT = 30.0  # a secondary peak further below the best has no weight
_MAX_SECONDARY_PEAK_COUNT = 4  # each costs a search for modes


class CandidateLike(Protocol):
    """A search's `Candidate`, or a `StoredCandidate`."""

    @property
    def source(self) -> Any: ...


type StartingPoints = AbstractSource | CandidateLike | Sequence[AbstractSource | CandidateLike]


class StoredCandidate(NamedTuple):
    """A candidate of a search's result file, with the attributes of its `Candidate`."""

    source: AbstractSource
    snr: float
    detected: bool | None = None
    secondary_peaks: Sequence["StoredCandidate"] = ()


def list_starting_sources(start: Any) -> list[AbstractSource]:
    """Return single sources from `StartingPoints`, with a candidate's close secondary peaks."""
    if isinstance(start, AbstractSource):
        sources = [start[i] for i in np.ndindex(start.shape)] if start.shape else [start]
        return [jax.device_get(source.replace()) for source in sources]  # `replace` validates each
    if isinstance(getattr(start, "source", None), AbstractSource):
        peaks = sorted(getattr(start, "secondary_peaks", ()), key=lambda peak: -peak.snr)
        close = [
            x.source for x in peaks if start.snr**2 - x.snr**2 < 2 * _MAX_LOG_LIKELIHOOD_DEFICIT
        ]
        return list_starting_sources([start.source, *close[:_MAX_SECONDARY_PEAK_COUNT]])
    if isinstance(start, list | tuple) and start:
        return [source for each in start for source in list_starting_sources(each)]
    kind = type(start).__name__
    raise InputError(f"start must be a Source, a search's candidate or a list of them, not {kind}")


def read_candidates(
    path: str | os.PathLike[str], model: AbstractModel = DEFAULT_MODEL
) -> list[StoredCandidate]:
    """Return the candidates in a search's result.json, best first, as sources of `model`."""
    text = read_text(path, "JSON")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    try:
        if not isinstance(document, dict) or not isinstance(document.get("candidates"), list):
            raise InputError('it has no list of "candidates", as a search\'s result.json does')
        if (version := document.get("format_version", 1)) not in range(
            1, SEARCH_FORMAT_VERSION + 1
        ):
            raise InputError(
                f"it has format version {version!r}, and the latest is {SEARCH_FORMAT_VERSION}"
            )
        if not document["candidates"]:
            raise InputError("the search found no candidate to sample")
        return [_parse_candidate(entry, model.source_class) for entry in document["candidates"]]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_candidate(entry: Any, source_class: type[AbstractSource]) -> StoredCandidate:
    if not (isinstance(entry, Mapping) and isinstance(entry.get("source"), Mapping)):
        count = len(source_class.get_names())
        raise InputError(f'each candidate needs a "source" with its {count} parameters')
    source, snr = source_class(**entry["source"]), entry.get("snr") or 0.0
    peaks = entry.get("secondary_peaks") or []
    if source.shape or not isinstance(snr, int | float) or not isinstance(peaks, list):
        raise InputError("a candidate's parameters and its snr must each be one number")
    if not isinstance(detected := entry.get("detected"), bool | None):
        raise InputError(f'"detected" must be true or false, not {detected!r}')
    return StoredCandidate(
        source, snr, detected, [_parse_candidate(x, source_class) for x in peaks]
    )

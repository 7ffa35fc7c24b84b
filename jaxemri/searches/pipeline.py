"""The public functions of the search."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._io.checkpoints import NO_CHECKPOINTS, Checkpoints
from .._io.progress import Progress, ignore_progress
from ..data.container import Data
from ..errors import InputError, require_key, require_known, require_positive
from ..prior import Prior
from .goodness_of_fit import find_prior_edges
from .paper import PAPER_TRACKS, paper_method
from .peaks import Peak
from .plan import SearchPlan
from .result import Candidate, Fit, SearchResult, SecondaryPeak
from .significance import MIN_RUN_COUNT, Calibration, Directory, FalseAlarmModel
from .subtraction import FoundSource, SourceSubtractor

_PAPER_DIMENSIONS = {"paper-8d": 8, "paper-7d": 7}
METHODS = ("hierarchical", *_PAPER_DIMENSIONS)
_CALIBRATION_SEED = 0x5EED_CA11


def search(
    data: Data,
    prior: Prior,
    *,
    key: Array,
    effort: float = 1.0,
    false_alarm: float = 0.01,
    most_sources: int = 30,
    method: str = METHODS[0],
    calibrations: Directory = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    progress: Progress = ignore_progress,
    announce: Callable[[float], object] = lambda _seconds: None,
) -> SearchResult:
    """Find every source within `prior`. The logger "jaxemri.searches" reports each stage.

    Args:
        effort: trades time for depth. It multiplies the numbers of templates, tracks and orbits.
        false_alarm: a candidate whose false-alarm probability is below this is a detection.
        most_sources: stop after this many, without searching for another.
        method: "paper-8d" and "paper-7d" are the search paper's own, for one source.
        calibrations: the directory that `calibrate` wrote to, if not its default.
        checkpoints: where finished steps are stored, so that an interrupted search can resume.
        progress: called with the name of a stage and the fraction of it that is done.
        announce: called with the `search_time`, before the hierarchical search begins.
    """
    require_key(key)
    require_known([method], METHODS, "the methods of search")
    require_positive("most_sources", most_sources)
    if not 0 < false_alarm < 1:
        raise InputError(f"false_alarm is a probability between 0 and 1, not {false_alarm}")
    plan = SearchPlan.from_data(data, prior, effort)
    subtractor = SourceSubtractor(data, plan, key, checkpoints, progress)
    if method in _PAPER_DIMENSIONS:
        # Calibrations are of the hierarchical method, but the bound is valid for any.
        false_alarms, is_complete = FalseAlarmModel(plan, None), False
        dimensions = _PAPER_DIMENSIONS[method]
        runs, subtractor.evaluation_count = paper_method(
            data, prior, dimensions=dimensions, key=key, effort=effort, progress=progress
        )
        power = np.ones(len(PAPER_TRACKS))
        peaks = [Peak(x, snr, PAPER_TRACKS, power, prior.to_unit(x)) for x, snr in runs]
        subtractor.add_source(peaks[0], peaks[1:])
    else:
        false_alarms = FalseAlarmModel(plan, Calibration.find_matching(data, plan, calibrations))
        announce(plan.estimate_seconds())
        is_complete = subtractor.find_sources(
            lambda peak: false_alarms.compute_probability(peak.snr**2) < false_alarm, most_sources
        )
    if not subtractor.sources:
        raise InputError("no template in the prior correlates with the data; are they all zero?")

    def build_candidate(found: FoundSource) -> Candidate:
        best, probability = found.best, false_alarms.compute_probability(found.best.snr**2)
        # A secondary peak's SNR is approximate, and may exceed the exact one of the best.
        others = [
            dataclasses.replace(peak, snr=min(peak.snr, best.snr))
            for peak in sorted(found.secondary_peaks + found.residual_peaks, key=lambda x: -x.snr)
        ]
        source, *sources = (jax.tree.map(jnp.asarray, peak.source) for peak in (best, *others))
        return Candidate(
            source,
            best.snr,
            best.compute_tracks(plan),
            false_alarm_probability=probability,
            detected=probability < false_alarm,
            secondary_peaks=tuple(map(SecondaryPeak, sources, (peak.snr for peak in others))),
            fit=Fit.GOOD if subtractor.has_good_fit(found, subtractor.residual) else Fit.POOR,
            prior_edges=find_prior_edges(best, plan),
        )

    candidates = sorted(map(build_candidate, subtractor.sources), key=lambda x: -x.snr)
    evaluation_count = subtractor.evaluation_count
    return SearchResult(tuple(candidates), evaluation_count, false_alarms.run_count, is_complete)


def calibrate(
    data: Data,
    prior: Prior,
    *,
    runs: int = 100,
    effort: float = 1.0,
    calibrations: Directory = None,
    progress: Progress = ignore_progress,
) -> Calibration:
    """Search `runs` realisations of Gaussian noise with the sampling, gaps and PSD of `data`.

    Each run is saved as it ends, and those on disk are not repeated. Later searches with this
    prior and effort, of similar data, take their false-alarm probabilities from the runs.

    Args:
        calibrations: a directory. The default is `JAXEMRI_CALIBRATIONS`, or else the user's data
            directory.
    """
    if runs < MIN_RUN_COUNT:
        raise InputError(f"a calibration needs at least {MIN_RUN_COUNT} runs, not {runs}")
    plan = SearchPlan.from_data(data, prior, effort)
    calibration = Calibration.find_matching(data, plan, calibrations)
    for run in range(len(calibration.rho), runs):
        progress("Searching noise", run / runs)
        noise_key, key = jax.random.split(
            jax.random.fold_in(jax.random.key(_CALIBRATION_SEED), run)
        )
        noise = data.noise_like(noise_key)
        peaks = SourceSubtractor(noise, plan, key, NO_CHECKPOINTS, ignore_progress).run_pass(noise)
        calibration = calibration.add_run(peaks[0].snr ** 2 if peaks else 0.0)
    progress("Searching noise", 1)
    return calibration


def search_time(data: Data, prior: Prior, *, effort: float = 1.0) -> float:
    """Estimate the seconds that `search` takes on a laptop, for data that contain one source."""
    return SearchPlan.from_data(data, prior, effort).estimate_seconds()

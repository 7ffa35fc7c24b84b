"""Finds the loudest source, subtracts it, and repeats while the residual has a significant peak."""

import dataclasses
import logging
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from .._io.checkpoints import Checkpoints
from .._io.progress import Progress
from ..data.container import Data
from ..data.simulation import simulate_like
from ..likelihood.inner import inner_product
from .goodness_of_fit import MISMATCH_TOLERANCE, compute_fit_statistics
from .peaks import Peak
from .plan import SearchPlan
from .single_pass import SearchPass

logger = logging.getLogger(__name__)
_MAX_REFIT_COUNT = 4  # of one source; each costs two passes


@dataclasses.dataclass
class FoundSource:
    best: Peak
    secondary_peaks: list[Peak] = dataclasses.field(default_factory=list)
    residual_peaks: list[Peak] = dataclasses.field(default_factory=list)  # subtracted with `best`
    refit_count: int = 0


class SourceSubtractor:
    """The sources found so far, and the `residual` of the data without them."""

    def __init__(
        self, data: Data, plan: SearchPlan, key: Array, checkpoints: Checkpoints, progress: Progress
    ) -> None:
        self.residual, self.plan, self.key = data, plan, key
        self.checkpoints, self.progress = checkpoints, progress
        self.sources: list[FoundSource] = []
        self.pass_count = self.evaluation_count = 0

    def find_sources(self, is_significant: Callable[[Peak], bool], max_sources: int) -> bool:
        """Return whether nothing significant is left. Without any, keep the noise's best peak."""
        while len(self.sources) < max_sources:
            peaks = self.run_pass(self.residual)
            if not (peaks and is_significant(peaks[0])):
                if peaks and not self.sources:
                    self.add_source(peaks[0], [])
                return True
            if (parent := self._find_parent(peaks[0])) is None:
                # A peak of another source gets a pass of its own.
                own = [x for x in peaks[1:] if x.shares_harmonics_with(peaks[0], self.plan)]
                self.add_source(peaks[0], own)
                continue
            self._refit_source(parent, peaks[0])
            if parent.refit_count == _MAX_REFIT_COUNT:
                warnings.warn(
                    "a source leaves significant power however it is fitted, so fainter ones may "
                    "be missed; it may lie outside the prior or the model",
                    stacklevel=3,
                )
                break
        return False

    def add_source(self, best: Peak, secondary_peaks: list[Peak]) -> None:
        best, self.residual = self._subtract_peak(self.residual, best)
        self.sources.append(FoundSource(best, secondary_peaks))

    def has_good_fit(self, source: FoundSource, residual: Data) -> bool:
        """Whether its best peak alone accounts for the source, given the data without it."""
        left_rho = sum(peak.snr**2 for peak in source.residual_peaks)
        is_complete = left_rho <= MISMATCH_TOLERANCE * source.best.snr**2
        return is_complete and self._passes_fit_tests(residual, source.best)

    def _passes_fit_tests(self, residual: Data, peak: Peak) -> bool:
        statistics = compute_fit_statistics(residual, self._simulate_peak(peak), peak, self.plan)
        extra = {"stage": "goodness of fit", "sources": [peak.source]}
        logger.info("goodness of fit at rho %.1f: %s", peak.snr**2, statistics, extra=extra)
        return statistics is not None and statistics.is_good

    def _find_parent(self, peak: Peak) -> FoundSource | None:
        """Return the source of which `peak` is a subtraction residual, if there is one."""
        for source in self.sources:
            if peak.shares_harmonics_with(source.best, self.plan):
                return source
        if not self.sources:
            return None
        # Poor fits to one signal can match different tracks, or different parts of one. So after a
        # poor fit, only a peak that accounts for its own tracks counts as another source.
        peak, residual = self._subtract_peak(self.residual, peak)
        if self._passes_fit_tests(residual, peak):
            return None
        poor = (x for x in self.sources if not self.has_good_fit(x, residual))
        return next(poor, None)

    def _refit_source(self, source: FoundSource, residual_peak: Peak) -> None:
        """Search from `residual_peak` with the source restored, and keep the better fit."""
        source.refit_count += 1
        restored = self.residual
        for peak in (source.best, *source.residual_peaks):
            restored = restored.without(-self._simulate_peak(peak).values)
        if peaks := self.run_pass(restored, residual_peak.position):
            best, residual = self._subtract_peak(restored, peaks[0])
            if best.snr**2 > source.best.snr**2 + 1:  # the old fit was a secondary peak
                source.secondary_peaks += [source.best, *source.residual_peaks, *peaks[1:]]
                source.best, source.residual_peaks, self.residual = best, [], residual
                return
        residual_peak, self.residual = self._subtract_peak(self.residual, residual_peak)
        source.residual_peaks.append(residual_peak)

    def _subtract_peak(self, data: Data, peak: Peak) -> tuple[Peak, Data]:
        """Return the peak with its exact SNR, in which harmonics interfere, and the residual."""
        signal = self._simulate_peak(peak)
        template = data.observe(signal)
        correlation, norm = (float(inner_product(x, template)) for x in (data, template))
        return dataclasses.replace(peak, snr=correlation / norm**0.5), data.without(signal)

    def _simulate_peak(self, peak: Peak) -> Data:
        return simulate_like(self.residual, peak.source, self.plan.prior.model)

    def run_pass(self, data: Data, position: np.ndarray | None = None) -> list[Peak]:
        """Return the peaks of one pass over `data`, from its tracks or else from `position`."""
        self.pass_count += 1
        plan, key = self.plan, jax.random.fold_in(self.key, self.pass_count)
        inputs = (data, plan.prior, plan.effort, plan.settings, key, position)
        steps = self.checkpoints.bind_inputs(f"search-pass-{self.pass_count}", *inputs)
        suffix = f" (pass {self.pass_count})" if self.pass_count > 1 else ""

        def compute_pass() -> dict[str, Any]:
            logger.info("pass %d", self.pass_count, extra={"stage": "pass"})
            search = SearchPass(data, plan, key, lambda stage, x: self.progress(stage + suffix, x))
            peaks = (
                search.find_peaks(steps) if position is None else search.find_peaks_near(position)
            )
            rows = [peak.normalize_source(plan.solver).to_dict() for peak in peaks]
            return {"peaks": rows, "evaluation_count": search.stages.evaluation_count}

        result = steps.step("peaks", compute_pass)
        self.evaluation_count += result["evaluation_count"]
        return [Peak.from_dict(row, plan.prior.source_class) for row in result["peaks"]]

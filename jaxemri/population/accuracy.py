"""Refines the Monte Carlo estimate of the likelihood until it is accurate over the posterior."""

import numbers
from collections.abc import Mapping

import equinox as eqx
import jax
import numpy as np
from jax import Array

from .._io.checkpoints import Checkpoints
from .._io.progress import Progress
from .._jax.compiling import jit
from ..errors import InputError, require_positive
from ..inference.mcmc import Chains, NotConverged
from .events import AbstractEvents, GaussianEvents
from .integrals import Integrals
from .likelihood import HierarchicalLikelihood
from .population import Population
from .sampler import MAX_DRAW_COUNT
from .selection import INJECTIONS_PER_BLOCK, Selection
from .survey import Survey
from .tails import suppress_undetectable_tails

_CHECKED_DRAW_COUNT = 256
_INITIAL_INJECTION_COUNT = 2 * INJECTIONS_PER_BLOCK
_MAX_GRID_ERROR = 0.1  # in ln L; a hundredth of the default limit on the variance
_EVENT_VARIANCE_FRACTION = 0.1  # of the allowed variance; nodes cost less than injections
_QUADRUPLING_THRESHOLD = 6  # at this multiple of the allowed variance, doubling seldom suffices
_EVENT_COUNT_MULTIPLE = 64  # padded catalogues of similar size share their compiled code
_MAX_REFINEMENT = 256


class FitSettings(eqx.Module):
    """The effort of `infer`. It lengthens chains from `draws`, and adds injections, as needed."""

    chains: int = 4
    draws: int = 1500
    min_ess: float = 1000
    max_variance: float = 1.0
    max_injections: int = 2**20

    def __check_init__(self) -> None:
        limits = {"chains": (2, 64), "draws": (100, MAX_DRAW_COUNT), "max_injections": (1, 2**24)}
        for name, (low, high) in limits.items():
            value = getattr(self, name)
            if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
                raise InputError(f"{name} must be an integer from {low} to {high}, not {value!r}")
        require_positive("min_ess", self.min_ess)
        require_positive("max_variance", self.max_variance)


class LikelihoodEstimator:
    """The likelihood at its current number of nodes and injections.

    Attributes:
        exact: sums every node and injection.
        for_sampling: the compressed form of `exact`, or `exact` if that is too inaccurate.
    """

    def __init__(
        self,
        population: Population,
        events: AbstractEvents,
        survey: Survey,
        selection: Selection | Integrals,
        settings: FitSettings,
        progress: Progress,
        checkpoints: Checkpoints,
    ) -> None:
        self.population, self.events, self.survey = population, events, survey
        self.selection, self.settings = selection, settings
        self.progress, self.checkpoints = progress, checkpoints
        self.refinement, self.uses_grid = 1, True
        self.injection_count = (
            _INITIAL_INJECTION_COUNT if isinstance(selection, Selection) else None
        )
        self._build_likelihood()

    def _build_likelihood(self) -> None:
        events = self.events.integrals(self.population, self.survey.cosmology, self.refinement)
        selection = self.selection
        if isinstance(selection, Selection):
            selection = selection.integral(self.injection_count or 0, self.progress)
            if isinstance(self.events, GaussianEvents):
                events = suppress_undetectable_tails(events, selection, self.population.schema)
        events = events.pad_to(
            -(-len(self.events) // _EVENT_COUNT_MULTIPLE) * _EVENT_COUNT_MULTIPLE
        )
        self.exact = HierarchicalLikelihood(self.population, events, selection, self.survey.years)
        self.for_sampling = self.exact.compressed() if self.uses_grid else self.exact

    def refine_for(self, chains: Chains) -> bool:
        """Raise the accuracy until it suffices at these draws. Return whether it had to rise."""
        draws = thin_samples(chains.samples, _CHECKED_DRAW_COUNT)
        is_refined = False
        while self._choose_refinement(draws, chains):
            self._build_likelihood()
            is_refined = True
        return is_refined

    def _choose_refinement(self, draws: Mapping[str, np.ndarray], chains: Chains) -> bool:
        """Measure the errors at `draws`. If one is too large, change a setting and return True."""
        steps = self.checkpoints.bind_inputs("accuracy", self.exact, draws)
        exact, event_variance, selection_variance = steps.step(
            "exact", lambda: _map_value_and_variances(self.exact, draws)
        )
        total, limit = event_variance + selection_variance, self.settings.max_variance
        worst = np.argmax(total)
        self.variance = {
            "median": float(np.median(total)),
            "largest": float(total[worst]),
            "events": float(event_variance[worst]),
            "selection": float(selection_variance[worst]),
        }
        if not total.max() < limit:
            can_refine = (
                isinstance(self.events, GaussianEvents) and self.refinement < _MAX_REFINEMENT
            )
            if can_refine and not event_variance.max() < _EVENT_VARIANCE_FRACTION * limit:
                self.refinement *= 2
            else:
                self._add_injections(event_variance.max(), chains)
            return True
        self.grid_error = None
        if self.uses_grid:
            gridded = steps.step("gridded", lambda: _map_value(self.for_sampling, draws))
            self.grid_error = float(np.std(gridded - exact))
            self.uses_grid = self.grid_error < _MAX_GRID_ERROR
            return not self.uses_grid
        return False

    def _add_injections(self, event_variance: float, chains: Chains) -> None:
        variance, limit = self.variance["largest"], self.settings.max_variance
        if not event_variance < limit:
            hint = "the events need more samples, or the population is narrower than they resolve"
        elif self.injection_count is None:
            hint = "the selection needs more injections"
        elif 2 * self.injection_count > self.settings.max_injections:
            hint = f"raise max_injections above {self.settings.max_injections}"
        else:
            can_quadruple = 4 * self.injection_count <= self.settings.max_injections
            should_quadruple = variance > _QUADRUPLING_THRESHOLD * limit
            self.injection_count *= 4 if can_quadruple and should_quadruple else 2
            return
        message = f"the Monte Carlo variance of ln L reaches {variance:.3g}, over {limit:g}; {hint}"
        raise NotConverged(message, chains)


def thin_samples(samples: Mapping[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
    """Return `count` evenly spaced draws."""
    return {
        name: values.ravel()[np.linspace(0, values.size - 1, count).astype(int)]
        for name, values in samples.items()
    }


@jit
def _map_value(likelihood: HierarchicalLikelihood, draws: Mapping[str, np.ndarray]) -> Array:
    return jax.lax.map(likelihood, draws)


@jit
def _map_value_and_variances(
    likelihood: HierarchicalLikelihood, draws: Mapping[str, np.ndarray]
) -> tuple[Array, Array, Array]:
    return jax.lax.map(lambda hyper: (likelihood(hyper), *likelihood.variances(hyper)), draws)

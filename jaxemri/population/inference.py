"""From events and a selection function to a hyperposterior that has passed every check."""

from collections.abc import Mapping

import jax
import numpy as np
from jax import Array

from .._io.checkpoints import NO_CHECKPOINTS, Checkpoints
from .._io.progress import Progress, ignore_progress
from .._jax.compiling import jit
from ..inference.mcmc import Chains, Diagnostics, NotConverged
from ..prior import make_numpy_generator
from .accuracy import FitSettings, LikelihoodEstimator
from .events import AbstractEvents
from .integrals import Integrals
from .likelihood import HierarchicalLikelihood
from .population import RATE, Population
from .posterior import Posterior
from .sampler import MAX_DRAW_COUNT, run_nuts
from .selection import Selection
from .survey import Survey

_PILOT_DRAW_COUNT = 256
_MAX_ATTEMPTS = 4


def infer(
    population: Population,
    events: AbstractEvents,
    survey: Survey,
    *,
    key: Array,
    selection: Selection | Integrals | None = None,
    settings: FitSettings | None = None,
    progress: Progress = ignore_progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Posterior:
    """Return the hyperposterior, or raise `NotConverged` if it fails a check at the maximum effort.

    By default a new `selection` is computed. Pass a `Selection` to reuse or cache one, or
    `found_injections` for a campaign of your own. `checkpoints` stores each finished chain.
    """
    settings = settings or FitSettings()
    if selection is None:
        selection = Selection(population, survey)
    elif isinstance(selection, Selection):
        selection.require_valid_for(population, survey)
    estimator = LikelihoodEstimator(
        population, events, survey, selection, settings, progress, checkpoints
    )
    progress("Pilot chain", 0)
    keys = (jax.random.fold_in(key, index) for index in range(2, 2**31))
    estimator.refine_for(
        run_nuts(
            estimator.for_sampling,
            next(keys),
            chains=1,
            draws=_PILOT_DRAW_COUNT,
            checkpoints=checkpoints,
        )
    )
    progress("Pilot chain", 1)

    draws, target_accept, attempts, guide = settings.draws, 0.9, 0, None
    while True:
        stage = f"NUTS, {settings.chains} chains of {draws}"
        progress(stage, 0)
        chains = run_nuts(
            estimator.for_sampling,
            next(keys),
            chains=settings.chains,
            draws=draws,
            target_accept=target_accept,
            guide=guide,
            progress=lambda done, stage=stage: progress(stage, done),
            checkpoints=checkpoints,
        )
        if estimator.refine_for(chains):
            continue
        chains = _add_rate(chains, estimator.for_sampling, next(keys))
        diagnostics = Diagnostics.from_chains(chains)
        if not (failures := diagnostics.list_failures(settings.min_ess)):
            accuracy = estimator.variance, estimator.grid_error
            return Posterior(chains, diagnostics, *accuracy, len(events), estimator.injection_count)
        if (attempts := attempts + 1) == _MAX_ATTEMPTS:
            message = f"{stage} draws did not converge: {'; '.join(failures)}"
            raise NotConverged(f"{message}. Try narrower priors or more draws", chains)
        draws, guide = min(2 * draws, MAX_DRAW_COUNT), chains
        if diagnostics.has_diverged:
            target_accept = 1 - (1 - target_accept) / 3


def _add_rate(chains: Chains, likelihood: HierarchicalLikelihood, key: Array) -> Chains:
    """Add draws of the rate: under a prior 1 / rate, the expected count is always Gamma(N)."""
    if RATE in chains.samples:
        return chains
    shape = chains.statistics["lp"].shape
    flat = {name: values.ravel() for name, values in chains.samples.items()}
    detection_fraction = np.exp(_map_log_detection_fraction(likelihood, flat)).reshape(shape)
    rate = (
        make_numpy_generator(key).gamma(int(likelihood.events.count), size=shape)
        / detection_fraction
        / likelihood.years
    )
    return Chains(chains.samples | {RATE: rate}, chains.statistics)


@jit
def _map_log_detection_fraction(
    likelihood: HierarchicalLikelihood, draws: Mapping[str, np.ndarray]
) -> Array:
    return jax.lax.map(likelihood.log_detection_fraction, draws)

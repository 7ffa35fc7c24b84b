"""Warm-up for NUTS: Stan's windows for any density, and a correction for a whitened one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .nuts import INITIAL_STEP_SIZE, AbstractDensity, Chain, StepSizeAdaptation, run_chains

# Stan's shrinkage of a window's covariance, as this many draws of this variance.
_PRIOR_DRAW_COUNT, _PRIOR_VARIANCE = 5, 1e-3
_AUTOCORRELATION_TIME = 3  # of warm-up draws, in transitions
_MIN_VARIANCE_RATIO = 1e-2  # a window in which the chain stuck must not collapse an axis


def run_windowed_warmup(
    density: AbstractDensity,
    chains: Sequence[Chain],
    generators: Sequence[np.random.Generator],
    *,
    draw_count: int = 400,
    target_acceptance: float = 0.9,
) -> list[Chain]:
    """Adapt the step size and a dense mass matrix of each chain, in windows that double."""
    from numpyro.infer.hmc_util import build_adaptation_schedule

    windows, adaptation = (
        build_adaptation_schedule(draw_count),
        StepSizeAdaptation(target_acceptance),
    )
    for index, window in enumerate(windows):
        length = window.end - window.start + 1
        results = run_chains(density, chains, length, generators, adaptation=adaptation)
        # The first window holds the transient, and the last one sets the final step size.
        adapts_metric = 0 < index < len(windows) - 1
        chains = [_adapt_metric(chain, x.z) if adapts_metric else chain for chain, x in results]
    return list(chains)


def _adapt_metric(chain: Chain, z: np.ndarray) -> Chain:
    scatter = len(z) * np.atleast_2d(np.cov(z.T))
    scatter += _PRIOR_DRAW_COUNT * _PRIOR_VARIANCE * np.eye(len(chain.z))
    factor = np.linalg.cholesky(scatter / (len(z) + _PRIOR_DRAW_COUNT))
    step_sizes = np.full_like(chain.step_sizes, INITIAL_STEP_SIZE)
    return chain._replace(factor=factor, step_sizes=step_sizes)


class WhiteningCorrection(NamedTuple):
    """The draws z are whitened by z' in z = mean + factor @ z'."""

    mean: np.ndarray
    factor: np.ndarray
    is_white: bool  # then `factor` is the identity


def estimate_whitening_correction(z: np.ndarray) -> WhiteningCorrection:
    """Correct only the axes along which draws (draw, dimension) differ from N(0, 1) significantly.

    A correction by sampling noise would degrade a good initial whitening, and the match between
    modes on which jumps rely.
    """
    draw_count, dimension = z.shape
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    # The Marchenko-Pastur edges are (1 +- radius)^2. A further 30% hardly changes the step size.
    radius = min(np.sqrt(_AUTOCORRELATION_TIME * dimension / draw_count), 0.75) + 0.05
    is_outlier = (variances > 1.3 * (1 + radius) ** 2) | (variances < 0.7 * (1 - radius) ** 2)
    scales = np.sqrt(np.where(is_outlier, np.maximum(variances, _MIN_VARIANCE_RATIO), 1))
    mean = z.mean(0)
    mean = np.where(np.abs(mean) > 3 / np.sqrt(draw_count), mean, 0)
    return WhiteningCorrection(mean, axes * scales @ axes.T, not is_outlier.any())

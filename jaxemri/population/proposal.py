"""An independence proposal for Metropolis jumps, fitted to clusters of earlier draws.

A small catalogue can give the break of a power law two modes, between which NUTS seldom moves. The
proposal is fixed before a chain starts, so the chain's stationary distribution stays exact.
"""

import warnings

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float
from scipy.cluster.vq import kmeans2

_CLUSTER_COUNT = 16
_DEGREES_OF_FREEDOM = 6.0  # heavy tails keep a chain from stalling in the posterior's tails
_SHRINKAGE = 1.0  # each cluster gains this many pseudo-draws with the whole posterior's variances


class IndependenceProposal(eqx.Module):
    """A mixture of Student's t distributions, with one component for each cluster."""

    weights: Float[Array, " cluster"]
    centres: Float[Array, "cluster parameter"]
    cholesky_factors: Float[Array, "cluster parameter parameter"]

    @classmethod
    def from_draws(cls, draws: np.ndarray) -> "IndependenceProposal | None":
        """Fit unconstrained `draws` (draw, parameter). Return None if too few are finite."""
        if len(draws := draws[np.isfinite(draws).all(1)]) < _CLUSTER_COUNT:
            return None
        scale = draws.std(0) + 1e-12
        with warnings.catch_warnings(action="ignore"):  # an empty cluster is valid
            centres, labels = kmeans2(draws / scale, _CLUSTER_COUNT, minit="points", rng=0)
        centres, counts = centres * scale, np.bincount(labels, minlength=_CLUSTER_COUNT)
        offsets = (draws[labels == index] - centre for index, centre in enumerate(centres))
        scatter = np.array([x.T @ x for x in offsets]) + _SHRINKAGE * np.diag(scale**2)
        factors = np.linalg.cholesky(scatter / (counts + _SHRINKAGE)[:, None, None])
        # The earlier chains' time in each mode is a poor estimate of its weight.
        weights = (counts / counts.sum() + 1 / _CLUSTER_COUNT) / 2
        return cls(*jax.device_put((weights, centres, factors)))

    def create_distribution(self) -> dist.Distribution:
        components = dist.MultivariateStudentT(
            _DEGREES_OF_FREEDOM, self.centres, self.cholesky_factors
        )
        return dist.MixtureSameFamily(dist.CategoricalProbs(self.weights), components)

"""Integrals of a population's density, as weighted sums with their Monte Carlo variance."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit
from .._jax.numerics import materialize, sum_unrolled
from .population import Distributions


class Integrals(eqx.Module):
    """Several integrals, each the mean of independent, unbiased replicates.

    A replicate is a sum of weight x density over nodes. Plain Monte Carlo has one node a replicate.

    Attributes:
        points: each parameter's source-frame values, (replicate, node, integral).
        log_weight: of the same shape; -inf where a node is unused.
        replicates: how many each integral has, counting those left out because they are zero. An
            integral with none is padding.
    """

    points: dict[str, Array]
    log_weight: Array
    replicates: Array

    @classmethod
    def from_points(
        cls,
        ranges: Mapping[str, tuple[float, float]],
        points: Mapping[str, np.ndarray],
        log_weight: np.ndarray,
        replicates: np.ndarray,
    ) -> "Integrals":
        """Points outside `ranges` get no weight and move inside, where gradients are finite."""
        is_used = log_weight > -np.inf
        for name, values in points.items():
            is_used &= (values >= ranges[name][0]) & (values <= ranges[name][1])
        points = {k: np.where(is_used, v, np.mean(ranges[k])) for k, v in points.items()}
        return jax.device_put(
            cls(points, np.where(is_used, log_weight, -np.inf), np.asarray(replicates, float))  # pyright: ignore
        )

    @property
    def count(self) -> Array:
        return jnp.sum(self.replicates > 0)

    def pad_to(self, size: int) -> "Integrals":
        """Return the same sums as `size` integrals, so that catalogues can share compiled code."""
        extra = (0, size - len(self.replicates))
        points, log_weight = jax.tree.map(
            lambda leaf: np.pad(leaf, [(0, 0), (0, 0), extra], "edge"),
            (self.points, self.log_weight),
        )
        return jax.device_put(Integrals(points, log_weight, np.pad(self.replicates, extra)))  # pyright: ignore

    @jit
    def absorb_densities(self, distributions: Distributions) -> "Integrals":
        """Return the same sums, with these parameters' fixed densities moved into the weights."""
        points, log_weight = dict(self.points), self.log_weight
        for name, distribution in distributions.items():
            log_weight += distribution.log_prob(points.pop(name))
        return Integrals(points, log_weight, self.replicates)

    def _compute_terms(self, distributions: Distributions) -> tuple[Array, Array]:
        """Return weight x density at each node over its integral's maximum, and ln of that."""
        log_densities = (
            distributions[name].log_prob(values) for name, values in self.points.items()
        )
        log_terms = materialize(sum_unrolled(log_densities) + self.log_weight)
        peak = jax.lax.stop_gradient(log_terms).max((0, 1))
        peak = jnp.where(jnp.isfinite(peak), peak, 0)
        return jnp.exp(log_terms - peak), peak

    def log_product(self, distributions: Distributions) -> Array:
        """Return the sum of the logarithms of the integrals."""
        terms, peak = self._compute_terms(distributions)
        is_event = self.replicates > 0
        mean = terms.sum((0, 1)) / jnp.where(is_event, self.replicates, 1)
        return jnp.where(is_event, peak + jnp.log(mean), 0).sum()

    def compute_variance(self, distributions: Distributions) -> Array:
        """Return the Monte Carlo variance of `log_product`, from the scatter between replicates."""
        sums, n = self._compute_terms(distributions)[0].sum(1), self.replicates
        relative = (n * (sums**2).sum(0) / sums.sum(0) ** 2 - 1) / (n - 1)
        return jnp.where(n > 0, jnp.maximum(relative, 0), 0).sum()

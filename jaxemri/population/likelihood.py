"""The hierarchical likelihood (Mandel, Farr and Gair 2019), and its numpyro model.

With I_i the integral of event i's likelihood over the population, and xi the fraction of plunges
that are detected, both functions of the hyperparameters:

    ln L = sum ln I_i + N ln(rate T) - rate T xi      with the rate
    ln L = sum ln I_i - N ln xi                       marginalised under a prior 1 / rate
"""

import equinox as eqx
import jax.numpy as jnp
import numpyro
from jax import Array

from .._jax.compiling import jit
from ..errors import convert_real_numbers
from .grid import GridIntegral, compress_to_dense_grid, compress_to_sparse_grid
from .integrals import Integrals
from .population import RATE, Hyperparameters, Population


class HierarchicalLikelihood(eqx.Module):
    """ln L of the hyperparameters, given by name. It has the rate if they include "rate".

    Attributes:
        events: the I_i, from the events' `integrals`.
        selection: xi, from `Selection.integral` or `found_injections`. None takes every plunge to
            be detected.
        years: T, the length of the survey.
    """

    population: Population
    events: Integrals
    selection: Integrals | GridIntegral | None
    years: float

    def __call__(self, hyper: Hyperparameters) -> Array:
        # As arrays, new values do not compile again.
        return self._compute_value(
            {name: convert_real_numbers(name, value) for name, value in hyper.items()}
        )

    @jit
    def _compute_value(self, hyper: Hyperparameters) -> Array:
        log_events = self.events.log_product(self.population(hyper))
        log_fraction, count = self.log_detection_fraction(hyper), self.events.count
        if RATE not in hyper:
            return log_events - count * log_fraction
        plunges = hyper[RATE] * self.years
        return log_events + count * jnp.log(plunges) - plunges * jnp.exp(log_fraction)

    def log_detection_fraction(self, hyper: Hyperparameters) -> Array:
        """Return ln xi."""
        if self.selection is None:
            return jnp.zeros(())
        return self.selection.log_product(self.population(hyper))

    def variances(self, hyper: Hyperparameters) -> tuple[Array, Array]:
        """Return the Monte Carlo variance of ln L: the events' part, and the selection's."""
        distributions = self.population(hyper)
        events = self.events.compute_variance(distributions)
        if self.selection is None:
            return events, jnp.zeros(())
        if not isinstance(self.selection, Integrals):
            raise TypeError("ask for variances before the likelihood is compressed")
        count = self.events.count
        if RATE in hyper:
            count = hyper[RATE] * self.years * jnp.exp(self.log_detection_fraction(hyper))
        return events, count**2 * self.selection.compute_variance(distributions)

    def compressed(self) -> "HierarchicalLikelihood":
        """Return nearly the same function, with its densities interpolated from a grid."""
        selection, schema = self.selection, self.population.schema
        if isinstance(selection, Integrals):
            selection = compress_to_dense_grid(self._absorb_fixed_densities(selection), schema)
        events = compress_to_sparse_grid(self._absorb_fixed_densities(self.events), schema)
        return HierarchicalLikelihood(self.population, events, selection, self.years)

    def _absorb_fixed_densities(self, integrals: Integrals) -> Integrals:
        """Evaluate the densities without hyperparameters once, so that they need no grid axis."""
        fixed = {
            name: self.population.distribution(name, {})
            for name in sorted(integrals.points.keys() - self.population.inferred)
        }
        return integrals.absorb_densities(fixed) if fixed else integrals

    def model(self) -> None:
        """The priors and this likelihood as a numpyro model, for any of numpyro's samplers."""
        priors = self.population.priors
        hyper = {name: numpyro.sample(name, priors[name]) for name in self.population.names}
        numpyro.factor("ln_likelihood", self(hyper))

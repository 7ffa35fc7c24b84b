"""The hyperposterior as a density for the NUTS driver, and its chains."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import biject_to
from numpyro.infer.util import potential_energy

from .._io.checkpoints import NO_CHECKPOINTS, Checkpoints
from .._jax.compiling import jit
from ..errors import InputError, require_key
from ..inference.density import AbstractDensity, Jump
from ..inference.mcmc import Chains
from ..inference.nuts import Chain, get_chain_batch_size, run_chains
from ..inference.warmup import run_windowed_warmup
from ..prior import make_numpy_generator
from .likelihood import HierarchicalLikelihood
from .population import RATE, Hyperparameters, Population
from .proposal import IndependenceProposal

MAX_DRAW_COUNT = 16_000  # in one chain
_START_CANDIDATE_COUNT = 2048  # draws from the prior, the best of which starts a chain
_JUMP_COUNT = 4  # before each NUTS transition
_STATISTICS = ("lp", "energy", "diverging", "n_steps")


class HyperposteriorDensity(AbstractDensity):
    """The density of the unconstrained hyperparameters. Its record is their constrained values."""

    likelihood: HierarchicalLikelihood
    proposal: IndependenceProposal | None

    @property
    def dimension(self) -> int:
        return len(self.likelihood.population.names)

    @property
    def jump_count(self) -> int:
        return _JUMP_COUNT if self.proposal else 0

    def create_empty_record(self) -> np.ndarray:
        return np.zeros(self.dimension)

    def __call__(
        self, z: Float[Array, " dimension"], mode_index: Int[Array, ""]
    ) -> tuple[Float[Array, ""], Float[Array, " dimension"]]:
        population = self.likelihood.population
        unconstrained = dict(zip(population.names, z, strict=True))
        potential = potential_energy(self.likelihood.model, (), {}, unconstrained)
        values = [biject_to(population.priors[k].support)(x) for k, x in unconstrained.items()]
        # Far outside the posterior the detection fraction can underflow, which makes ln L infinite.
        return jnp.where(jnp.isfinite(potential), potential, jnp.inf), jnp.stack(values)

    def propose_jump(
        self, z: Float[Array, " dimension"], mode_index: Int[Array, ""], key: PRNGKeyArray
    ) -> Jump:
        if self.proposal is None:
            return super().propose_jump(z, mode_index, key)
        distribution = self.proposal.create_distribution()
        proposed = jnp.asarray(distribution.sample(key))
        log_densities = jnp.asarray(distribution.log_prob(jnp.stack([z, proposed])))
        return Jump(proposed, mode_index, log_densities[0] - log_densities[1])


def run_nuts(
    likelihood: HierarchicalLikelihood,
    key: Array,
    *,
    chains: int,
    draws: int,
    target_accept: float = 0.9,
    guide: Chains | None = None,
    progress: Callable[[float], None] | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Chains:
    """Run independent chains, with no convergence check. `infer` makes the checks.

    With earlier chains as `guide`, these also jump among the regions that those visited.
    """
    require_key(key)
    if chains < 1 or not 1 <= draws <= MAX_DRAW_COUNT:
        limits = f"at least 1, and draws from 1 to {MAX_DRAW_COUNT}"
        raise InputError(f"chains must be {limits}, not {chains} and {draws}")
    population, proposal = likelihood.population, None
    if guide:
        if missing := set(population.names) - guide.samples.keys():
            raise InputError(f"the guide has no draws of {', '.join(sorted(missing))}")
        unconstrained = np.asarray(_unconstrain_draws(population, guide.samples))
        proposal = IndependenceProposal.from_draws(unconstrained)
    density = HyperposteriorDensity(likelihood, proposal)
    checkpoints = checkpoints.bind_inputs("nuts", density, key, draws, target_accept)

    results = []
    for indices in itertools.batched(range(chains), get_chain_batch_size()):
        compute = functools.partial(_sample_chains, density, key, indices, draws, target_accept)
        results += checkpoints.step(f"chains-{indices[0]}-to-{indices[-1]}", compute)
        if progress:
            progress(len(results) / chains)
    values, statistics = jax.tree.map(lambda *leaves: np.stack(leaves), *results)
    return Chains(dict(zip(population.names, np.moveaxis(values, -1, 0), strict=True)), statistics)


def _sample_chains(
    density: HyperposteriorDensity,
    key: Array,
    indices: Sequence[int],
    draw_count: int,
    target_acceptance: float,
) -> list[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Return the draws (draw, hyperparameter) and the statistics of the chains with `indices`."""
    keys = [jax.random.fold_in(key, index) for index in indices]
    starts = jax.device_get([_find_start(density.likelihood, chain_key) for chain_key in keys])
    if not all(np.isfinite(log_likelihood) for _, log_likelihood in starts):
        raise InputError("the likelihood is zero or not finite throughout the priors")
    chains = [Chain.from_position(z) for z, _ in starts]
    generators = list(map(make_numpy_generator, keys))
    chains = run_windowed_warmup(density, chains, generators, target_acceptance=target_acceptance)
    return [
        (draws.record, {name: draws.statistics[name] for name in _STATISTICS})
        for _, draws in run_chains(density, chains, draw_count, generators)
    ]


@jit
def _unconstrain_draws(
    population: Population, hyper: Hyperparameters
) -> Float[Array, "draw dimension"]:
    columns = (biject_to(population.priors[k].support).inv(hyper[k]) for k in population.names)
    return jnp.stack([jnp.ravel(values) for values in columns], -1)


@jit
def _find_start(
    likelihood: HierarchicalLikelihood, key: Array
) -> tuple[Float[Array, " dimension"], Float[Array, ""]]:
    """Return the best of many prior draws, and its ln L. Wide priors contain low local maxima."""
    candidates = likelihood.population.sample_prior(key, _START_CANDIDATE_COUNT)
    scores = jax.lax.map(likelihood, {k: x for k, x in candidates.items() if k != RATE})
    best = jnp.argmax(jnp.where(jnp.isfinite(scores), scores, -jnp.inf))
    return _unconstrain_draws(likelihood.population, candidates)[best], scores[best]

"""From a candidate to a posterior that has passed every convergence check."""

import dataclasses
import enum
import functools
import itertools
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from .._io.checkpoints import NO_CHECKPOINTS, Checkpoints
from .._io.progress import Progress, ignore_progress
from .._jax.memory import require_memory
from ..data.container import Data
from ..errors import InputError, require_key, require_positive
from ..inference.mcmc import MAX_R_HAT, Chains, Diagnostics, NotConverged
from ..inference.nuts import Chain, get_chain_batch_size
from ..prior import Prior, make_numpy_generator
from ..waveform.model import resolve_model
from ..waveform.source import AbstractSource
from .chains import BLOCK_LENGTH, BlockSampler, warm_up_modes
from .mode import Mode
from .mode_finder import FoundMode, ModeFinder
from .optimizer import LocalOptimizer, compute_fisher
from .prior_density import PriorDensity, add_default_distance
from .residual_likelihood import ResidualLikelihood
from .result import SourcePosterior, fold_samples
from .starts import StartingPoints, list_starting_sources
from .target import Component, PointRecord, Target

if TYPE_CHECKING:
    import xarray

_MIN_CHAIN_LENGTH = 200  # R-hat and the effective sample size are unreliable for shorter chains
_MIN_LENGTH_TO_ABORT = 500  # from this length the effective sample size can be extrapolated
_MAX_STEP_HALVINGS = 3  # each follows divergences, and restarts the chains
_MAX_IGNORED_DIVERGENCES = 2  # in a short run, these exceed the allowed fraction by chance
_JUMP_WEIGHT_FLOOR = 0.1  # Laplace's weights may be wrong, so even the lightest mode is tried often
_BYTES_PER_DRAW = 1000


class _Stream(enum.IntEnum):
    """Each step has its own random stream, so a resumed run draws what a complete one would."""

    UNFOLDING = 0
    WARM_UP = 1
    DRAWS = 2


def sample(
    data: Data,
    prior: Prior,
    *,
    start: StartingPoints,
    key: Array,
    chains: int = 4,
    min_ess: float = 400,
    max_draws: int = 4000,
    progress: Progress = ignore_progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> "xarray.DataTree":
    """Return the posterior of one source as ArviZ data, or raise `NotConverged`.

    Args:
        start: a search's candidate or a source near the peak, or a list of competing ones.
        min_ess: the effective samples that every parameter must reach, with R-hat below 1.01.
        max_draws: the limit on the length of each chain.
    """
    settings = SamplerSettings(chains, min_ess, max_draws)
    return draw_posterior(data, prior, start, key, settings, progress, checkpoints).to_tree()


@dataclasses.dataclass(frozen=True)
class SamplerSettings:
    """The options of `sample`."""

    chains: int = 4
    min_ess: float = 400
    max_draws: int = 4000

    def __post_init__(self) -> None:
        require_positive("min_ess", self.min_ess)
        for name, minimum in (("chains", 2), ("max_draws", BLOCK_LENGTH)):
            if not (
                isinstance(value := getattr(self, name), numbers.Integral) and int(value) >= minimum
            ):
                raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")
        byte_count = _BYTES_PER_DRAW * self.chains * self.max_draws
        require_memory("keeping the chains", "lower max_draws", host=byte_count)


def draw_posterior(
    data: Data,
    prior: Prior,
    start: StartingPoints,
    key: Array,
    settings: SamplerSettings | None = None,
    progress: Progress = ignore_progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> SourcePosterior:
    """Run chains until they converge, or raise `NotConverged`. `sample` describes the arguments."""
    if not isinstance(data, Data):
        raise InputError("sampling needs a jaxemri.Data and then a jaxemri.Prior")
    data.require_consistent()
    require_key(key)
    prior, starts = add_default_distance(prior), list_starting_sources(start)
    prior.model.require_likelihood_support()
    prior.require_reference_time(data.t0)
    for source in starts:
        resolve_model(source, prior.model)
    if all(prior.ranges[name].low == prior.ranges[name].high for name in prior.names):
        raise InputError("the prior fixes every parameter, so there is nothing to sample")
    settings = settings or SamplerSettings()
    checkpoints = checkpoints.bind_inputs("sample", data, prior, starts, key, settings)
    run = _Run(settings, int(make_numpy_generator(key).integers(2**63)), progress, checkpoints)

    progress("Finding the modes", 0)
    finder = ModeFinder(data, prior)
    stored = checkpoints.step("modes", lambda: [x.to_dict() for x in finder.find_modes(starts)])
    mixture = _Mixture(finder, [FoundMode.from_dict(fields) for fields in stored])
    progress("Finding the modes", 1)

    best = mixture.find_best_source()
    chains, diagnostics = run.run_until_converged(run.warm_up(mixture), finder.prior_density, best)
    forecast = compute_fisher(data, best, prior.model, list(diagnostics.r_hat))
    return SourcePosterior.from_chains(
        chains,
        diagnostics,
        prior,
        finder.prior_density,
        best,
        np.asarray(forecast.covariance),
        run.create_generator(_Stream.UNFOLDING),
    )


class _Mixture:
    """The modes, with one residual likelihood for each distinct orbit among them."""

    def __init__(self, finder: ModeFinder, found: Sequence[FoundMode]) -> None:
        self.finder, self.found = finder, found
        references = list(dict.fromkeys(each.reference for each in found))
        self.likelihood_indices = [references.index(each.reference) for each in found]
        self.likelihoods = [
            ResidualLikelihood(
                finder.data,
                finder.prior,
                reference.make_source(finder.prior.source_class),
                (reference.earliest_end_time, reference.latest_end_time),
                finder.prior_statistics,
            )
            for reference in references
        ]
        self.compute_offsets = [self._compute_offset(index) for index in range(len(found))]

    def _get_likelihood(self, mode_index: int) -> ResidualLikelihood:
        return self.likelihoods[self.likelihood_indices[mode_index]]

    def _create_optimizer(self, mode_index: int) -> LocalOptimizer:
        likelihood = self._get_likelihood(mode_index).smooth_likelihood
        orbit_chart = self.found[mode_index].mode.chart.orbit
        return LocalOptimizer(self.finder.data, self.finder.prior_density, likelihood, orbit_chart)

    def _compute_offset(self, mode_index: int) -> float:
        optimizer = self._create_optimizer(mode_index)
        record = optimizer.evaluate_within_bounds(self.found[mode_index].mode)
        return self._get_likelihood(mode_index).compute_offset(record)

    def find_best_source(self) -> AbstractSource:
        """Return the peak of the heaviest mode, at the data's first time."""
        source = self.found[0].reference.make_source(self.finder.prior.source_class)
        initial = self._create_optimizer(0).evaluate_source(source).initial_source
        return initial.replace_unchecked(t_ref=np.asarray(self.finder.data.t0))

    def create_target(self, modes: Sequence[Mode], has_jumps: bool = False) -> Target:
        log_weights = np.array([each.log_weight for each in self.found])
        jump_weights = has_jumps * (np.exp(log_weights - log_weights.max()) + _JUMP_WEIGHT_FLOOR)
        components = [
            Component(
                mode=mode,
                likelihood_index=self.likelihood_indices[index],
                log_likelihood_offset=self.compute_offsets[index],
                jump_weight=jump_weights[index],
                min_smooth_end_time=self._get_likelihood(index).smooth_end_times[0],
                max_smooth_end_time=self._get_likelihood(index).smooth_end_times[1],
            )
            for index, mode in enumerate(modes)
        ]
        likelihoods = [each.smooth_likelihood for each in self.likelihoods]
        return Target.from_components(self.finder.prior_density, likelihoods, components)

    def compute_correction(self, mode_index: int, record: PointRecord) -> float:
        """Return ln(exact posterior / target) at the point of `record`."""
        exact = self._get_likelihood(mode_index).compute_log_likelihood(record)
        return exact - record.log_likelihood + record.plunge_penalty


@dataclasses.dataclass(frozen=True)
class _Run:
    settings: SamplerSettings
    entropy: int
    progress: Progress
    checkpoints: Checkpoints

    def create_generator(self, stream: _Stream, *indices: int) -> np.random.Generator:
        seed = np.random.SeedSequence(self.entropy, spawn_key=(stream.value, *indices))
        return np.random.default_rng(seed)

    def warm_up(self, mixture: _Mixture) -> BlockSampler:
        def compute_tuning() -> dict[str, Any]:
            modes = [each.mode for each in mixture.found]
            generators = [self.create_generator(_Stream.WARM_UP, i) for i in range(len(modes))]
            modes, step_sizes = warm_up_modes(
                mixture.create_target, modes, generators, self.progress
            )
            return {"modes": [mode.to_dict() for mode in modes], "step_sizes": step_sizes}

        tuning = self.checkpoints.step("warm-up", compute_tuning)
        target = mixture.create_target([*map(Mode.from_dict, tuning["modes"])], has_jumps=True)
        return BlockSampler(target, tuning["step_sizes"], mixture.compute_correction)

    def run_until_converged(
        self, sampler: BlockSampler, prior: PriorDensity, best: AbstractSource
    ) -> tuple[Chains, Diagnostics]:
        """Return the folded chains, and the diagnostics of the parameters that vary."""
        settings, halving_count = self.settings, 0
        constants = prior.find_constant_parameters(float(best.t_ref))
        blocks: list[list[dict[str, Any]]] = []  # by block, and then by chain
        while True:
            blocks.append(self._draw_next_blocks(sampler, blocks, halving_count))
            samples, statistics = (_join_blocks(blocks, key) for key in ("samples", "statistics"))
            samples = fold_samples(samples, prior, best)
            varying = {name: values for name, values in samples.items() if name not in constants}
            diagnostics = Diagnostics.from_chains(Chains(varying, statistics))
            failures, length = (
                diagnostics.list_failures(settings.min_ess),
                BLOCK_LENGTH * len(blocks),
            )
            if not failures and length >= min(_MIN_CHAIN_LENGTH, settings.max_draws):
                self.progress("NUTS", 1)
                return Chains(samples, statistics), diagnostics
            has_diverged = (
                diagnostics.has_diverged and diagnostics.divergences > _MAX_IGNORED_DIVERGENCES
            )
            if has_diverged and halving_count < _MAX_STEP_HALVINGS:
                sampler = dataclasses.replace(sampler, step_sizes=sampler.step_sizes / 2)
                blocks, halving_count = [], halving_count + 1
            elif self._should_abort(diagnostics, length):
                summary = ", ".join(failures[:3]) + (", and more" if len(failures) > 3 else "")
                message = f"after {length} draws in each chain, {summary}"
                raise NotConverged(message, Chains(samples, statistics))
            # R-hat - 1 falls as the inverse of the length.
            excess = np.nan_to_num(list(diagnostics.r_hat.values())).max() - 1
            self.progress("NUTS", 1 / max(excess / (MAX_R_HAT - 1), 1.01))

    def _draw_next_blocks(
        self, sampler: BlockSampler, blocks: list[list[dict[str, Any]]], halving_count: int
    ) -> list[dict[str, Any]]:
        """Return one more block of each chain. Each batch of chains is one checkpoint."""
        following = []
        for indices in itertools.batched(range(self.settings.chains), get_chain_batch_size()):
            chains = [Chain(**blocks[-1][i]["chain"]) for i in indices] if blocks else None
            generators = [
                self.create_generator(_Stream.DRAWS, halving_count, len(blocks), i) for i in indices
            ]
            following += self.checkpoints.step(
                f"draws-{halving_count}-{len(blocks)}-{indices[0]}-{indices[-1]}",
                functools.partial(sampler.draw_blocks, chains, generators),
            )
        return following

    def _should_abort(self, diagnostics: Diagnostics, length: int) -> bool:
        """Whether the chains are at `max_draws`, or would there have a third of `min_ess`."""
        settings = self.settings
        expected_ess = np.min(list(diagnostics.ess.values())) * settings.max_draws / length
        is_too_slow = length >= _MIN_LENGTH_TO_ABORT and not expected_ess > settings.min_ess / 3
        return is_too_slow or length + BLOCK_LENGTH > settings.max_draws


def _join_blocks(blocks: list[list[dict[str, Any]]], group: str) -> dict[str, np.ndarray]:
    """Return each array of `group` as (chain, draw)."""
    return {
        name: np.hstack([np.stack([chain[group][name] for chain in block]) for block in blocks])
        for name in blocks[0][0][group]
    }

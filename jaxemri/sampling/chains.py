"""The chains of one source's posterior: their warm-up, initial points and resumable blocks."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._io.progress import Progress
from ..errors import InputError
from ..inference.nuts import (
    Chain,
    CorrectionFunction,
    StepSizeAdaptation,
    evaluate_density,
    run_chains,
)
from ..inference.warmup import estimate_whitening_correction
from .mode import Mode
from .target import MAX_MODE_COUNT, Target

BLOCK_LENGTH = 50  # draws of each chain between convergence checks and checkpoints
_BURN_IN_LENGTH = 15  # several autocorrelation times
# A density with a hard edge would shorten the step without limit.
_ADAPTATION = StepSizeAdaptation(target_acceptance=0.85, min_step_size=0.03)
# Warm-up ends after the first window whose draws are white. The last only sets the step size.
_WINDOW_LENGTHS = (80, 200, 400, 800, 60)
_INITIAL_STD = 1.5  # overdispersed, so that R-hat detects a chain that sticks
_MAX_INITIAL_POTENTIAL = 10.0  # above the mode's centre, for each dimension
_STATISTICS = ("mode", "diverging", "n_steps", "acceptance_rate", "lp")


def warm_up_modes(
    create_target: Callable[[Sequence[Mode]], Target],
    modes: Sequence[Mode],
    generators: Sequence[np.random.Generator],
    progress: Progress,
) -> tuple[list[Mode], np.ndarray]:
    """Return the modes with their whitening corrected, and a step size for each.

    `create_target` must give a target without jumps. Each mode has one chain and one generator.
    """
    modes, step_sizes = list(modes), np.ones(MAX_MODE_COUNT)
    origin = np.zeros(create_target(modes).dimension)
    active = [Chain.from_position(origin, index, MAX_MODE_COUNT) for index in range(len(modes))]
    for window_index, length in enumerate(_WINDOW_LENGTHS):
        progress("Warming up", 1 - len(active) / len(modes))
        streams = [generators[chain.mode_index] for chain in active]
        results = run_chains(create_target(modes), active, length, streams, adaptation=_ADAPTATION)
        active = []
        for chain, draws in results:
            index = chain.mode_index
            step_sizes[index] = chain.step_sizes[index]
            if window_index == len(_WINDOW_LENGTHS) - 1:
                continue
            mean, factor, is_white = estimate_whitening_correction(draws.z)
            modes[index] = modes[index].transform_basis(mean, factor)
            if not is_white:
                active.append(chain._replace(z=np.linalg.solve(factor, chain.z - mean)))
    progress("Warming up", 1)
    return modes, step_sizes


@dataclasses.dataclass(frozen=True)
class BlockSampler:
    """A target after its warm-up."""

    target: Target
    step_sizes: np.ndarray
    compute_correction: CorrectionFunction

    def draw_blocks(
        self, chains: Sequence[Chain] | None, generators: Sequence[np.random.Generator]
    ) -> list[dict[str, Any]]:
        """Advance each chain by `BLOCK_LENGTH` draws; with None, start one for each generator.

        Returns, for each, its "chain", "samples" and "statistics" as dicts fit for a checkpoint.
        """
        discarded = _BURN_IN_LENGTH if chains is None else 0
        chains = chains or [self._create_chain(generator) for generator in generators]
        length, blocks = discarded + BLOCK_LENGTH, []
        for chain, draws in run_chains(
            self.target, chains, length, generators, correct=self.compute_correction
        ):
            if len(draws.z) < length:
                raise InputError("the peak is so far outside the prior that no draws fall in it")
            record = draws.record
            log_likelihood = record.log_likelihood + draws.log_correction - record.plunge_penalty
            statistics = {name: draws.statistics[name] for name in _STATISTICS}
            statistics |= {"log_likelihood": log_likelihood, "snr": record.snr}
            source = record.initial_source
            blocks.append(
                {
                    "chain": chain._asdict(),
                    "samples": {k: getattr(source, k)[discarded:] for k in source.get_names()},
                    "statistics": {k: values[discarded:] for k, values in statistics.items()},
                }
            )
        return blocks

    def _create_chain(self, generator: np.random.Generator) -> Chain:
        target = self.target
        mode_index = int(generator.integers(np.count_nonzero(np.asarray(target.is_present))))
        z = _INITIAL_STD * generator.normal(size=target.dimension)
        limit = evaluate_density(target, 0 * z, mode_index).potential
        limit += _MAX_INITIAL_POTENTIAL * target.dimension
        while not evaluate_density(target, z, mode_index).potential < limit and z.any():
            z = np.trunc(700 * z) / 1000  # 0.7 z, which reaches 0 in a finite number of steps
        return Chain(z, mode_index, self.step_sizes, np.eye(target.dimension))

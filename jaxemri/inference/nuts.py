"""The NUTS driver for sources and populations. `nuts_kernel` has its compiled loop."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .density import AbstractDensity as AbstractDensity
from .density import Jump as Jump
from .nuts_kernel import (
    EVALUATION_PHASE,
    Correction,
    LoopSettings,
    LoopState,
    Point,
    TreeStatistics,
    advance_chains,
    is_unfinished,
    unflatten_record,
)

INITIAL_STEP_SIZE = 0.5  # stable for a whitened density
_MIN_SUPPORT_FRACTION = 0.02  # of the transitions; a chain below it returns too few draws
# A GPU evaluates this many chains in the time of one. Fewer are padded, to compile one program.
_ACCELERATOR_BATCH_SIZE = 8

type CorrectionFunction = Callable[[int, Any], float]


class Chain(NamedTuple):
    """The position and tuning of one chain, from which it can resume."""

    z: np.ndarray
    mode_index: int
    step_sizes: np.ndarray  # one for each mode; its length is part of the compiled program
    factor: np.ndarray  # factor @ factor.T is the inverse mass matrix

    @classmethod
    def from_position(cls, z: np.ndarray, mode_index: int = 0, mode_count: int = 1) -> "Chain":
        step_sizes = np.full(mode_count, INITIAL_STEP_SIZE)
        return cls(np.asarray(z, float), mode_index, step_sizes, np.eye(len(z)))


class Draws(NamedTuple):
    """Arrays along the draws of one chain. `statistics` has ArviZ's names, and "mode"."""

    z: np.ndarray
    record: Any
    log_correction: np.ndarray
    statistics: dict[str, np.ndarray]


class Evaluation(NamedTuple):
    z: np.ndarray
    potential: float
    gradient: np.ndarray
    record: Any


class StepSizeAdaptation(NamedTuple):
    target_acceptance: float
    min_step_size: float = 0.0


def get_chain_batch_size() -> int:
    """Return how many chains run at once. On a CPU, a batch would wait for its deepest tree."""
    return 1 if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_SIZE


def evaluate_density(density: AbstractDensity, z: np.ndarray, mode_index: int = 0) -> Evaluation:
    """Evaluate the potential, its gradient and the record with the program of `run_chains`."""
    chain = Chain.from_position(z, mode_index, density.mode_count)
    [(state, _)] = _run_batch(density, [_create_loop_inputs(density, chain, 0, 0)], None)
    record = unflatten_record(density.create_empty_record(), state.point.record)
    return Evaluation(chain.z, float(state.point.potential), state.point.gradient, record)


def run_chains(
    density: AbstractDensity,
    chains: Sequence[Chain],
    draw_count: int,
    generators: Sequence[np.random.Generator],
    *,
    adaptation: StepSizeAdaptation | None = None,
    correct: CorrectionFunction | None = None,
) -> list[tuple[Chain, Draws]]:
    """Advance each of `chains` by `draw_count` draws, each with its own generator.

    A chain that is almost never in the density's support returns fewer draws.

    Args:
        adaptation: adapt the step size during these draws, which then include the states outside
            the support. The returned chain has the geometric mean over their second half.
        correct: maps a mode index and a record to the delayed-acceptance term, wherever
            `density.get_log_correction` is NaN. Without it, no correction is applied.
    """
    inputs = [
        _create_loop_inputs(
            density, chain, draw_count, generator.integers(2**62), adaptation, bool(correct)
        )
        for chain, generator in zip(chains, generators, strict=True)
    ]
    batches = itertools.batched(inputs, get_chain_batch_size())
    outputs = [output for batch in batches for output in _run_batch(density, batch, correct)]
    results = []
    for chain, (state, (points, statistics)) in zip(chains, outputs, strict=True):
        mode_index, step_sizes = int(state.point.mode_index), chain.step_sizes.copy()
        if adaptation:
            step_sizes[mode_index] = np.exp(np.log(statistics.step_size[draw_count // 2 :]).mean())
        draws = Draws(
            z=points.z,
            record=unflatten_record(density.create_empty_record(), points.record),
            log_correction=points.log_correction,
            statistics=statistics._asdict()
            | {"lp": points.log_correction - points.potential, "mode": points.mode_index},
        )
        results.append((Chain(state.point.z, mode_index, step_sizes, chain.factor), draws))
    return results


def _create_loop_inputs(
    density: AbstractDensity,
    chain: Chain,
    draw_count: int,
    seed: int | np.integer,
    adaptation: StepSizeAdaptation | None = None,
    uses_correction: bool = False,
) -> tuple[LoopState, LoopSettings]:
    record_size = sum(leaf.size for leaf in jax.tree.leaves(density.create_empty_record()))
    point = Point(
        z=chain.z,
        mode_index=chain.mode_index,
        potential=0.0,
        gradient=np.zeros(density.dimension),
        record=np.zeros(record_size),
        log_correction=0.0,
    )
    state = LoopState(
        point=point,
        proposal=point,
        statistics=TreeStatistics(0.0, diverging=False, energy=0.0, n_steps=0, step_size=0.0),
        correction=Correction.NOT_NEEDED.value,
        phase=EVALUATION_PHASE,
        seed=seed,
        step_sizes=chain.step_sizes,
        has_diverged=False,
        transition_count=0,
        remaining_draws=draw_count,
    )
    settings = LoopSettings(
        factor=chain.factor,
        is_adapting=adaptation is not None,
        target_acceptance=float(adaptation.target_acceptance if adaptation else 0),
        min_step_size=float(adaptation.min_step_size if adaptation else 0),
        uses_correction=uses_correction,
        max_transitions=round(draw_count / _MIN_SUPPORT_FRACTION),
    )
    return jax.tree.map(np.asarray, (state, settings))


def _run_batch(
    density: AbstractDensity,
    inputs: Sequence[tuple[LoopState, LoopSettings]],
    correct: CorrectionFunction | None,
) -> list[tuple[LoopState, tuple[Point, TreeStatistics]]]:
    """Call the compiled loop until every chain is finished, and join the draws of each."""
    states, settings = ([*column] for column in zip(*inputs, strict=True))
    blocks: list[list] = [[] for _ in inputs]
    while any(map(is_unfinished, states, settings)):
        for index, (state, buffer) in enumerate(_call_kernel(density, states, settings)):
            count = states[index].remaining_draws - state.remaining_draws
            blocks[index].append(jax.tree.map(lambda rows, n=count: rows[:n].copy(), buffer))
            if correct and state.correction == Correction.REQUESTED:
                state = _supply_correction(density, state, correct)
            states[index] = state
    return [
        (state, jax.tree.map(lambda *parts: np.concatenate(parts), *chain_blocks))
        for state, chain_blocks in zip(states, blocks, strict=True)
    ]


def _call_kernel(
    density: AbstractDensity, states: list[LoopState], settings: list[LoopSettings]
) -> list[tuple[LoopState, Any]]:
    inputs, batch_size = list(zip(states, settings, strict=True)), get_chain_batch_size()
    if batch_size == 1:
        return [jax.tree.map(np.asarray, advance_chains(density, *inputs[0]))]
    padded = inputs + inputs[:1] * (batch_size - len(inputs))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
    outputs = jax.device_get(advance_chains(density, *stacked))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], outputs) for i in range(len(inputs))]


def _supply_correction(
    density: AbstractDensity, state: LoopState, correct: CorrectionFunction
) -> LoopState:
    proposal = state.proposal
    record = unflatten_record(density.create_empty_record(), proposal.record)
    log_correction = np.asarray(correct(int(proposal.mode_index), record), float)
    return state._replace(
        proposal=proposal._replace(log_correction=log_correction),
        correction=np.asarray(Correction.SUPPLIED.value),
    )

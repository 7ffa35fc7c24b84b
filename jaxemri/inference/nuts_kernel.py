"""The compiled loop of the NUTS driver: many transitions of one chain in one call.

Compiling a waveform likelihood takes far longer than sampling it, so the loop calls the density at
one call site only: the leapfrog step inside numpyro's `build_tree`. A plain evaluation, as for the
initial point or for a jump, is a tree of one step of size 0.
"""

import enum
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit
from .density import AbstractDensity

MAX_DRAWS_PER_CALL = 100  # the length of the draw buffer; a call costs about one gradient
EVALUATION_PHASE = -1  # then come the jumps, as phases 0 to jump_count - 1, and one NUTS transition
# A quarter period of a unit normal is pi / 2. This is sqrt(2) longer, so that rounding
# log2(step count) to the nearest integer never gives a shorter trajectory.
_QUARTER_PERIOD = 2.2
_MIN_TREE_DEPTH = 2


class Correction(enum.IntEnum):
    """The progress of the delayed-acceptance term of `LoopState.proposal`."""

    NOT_NEEDED = 0
    REQUESTED = 1
    SUPPLIED = 2


class Point(NamedTuple):
    z: Any
    mode_index: Any
    potential: Any
    gradient: Any
    record: Any  # as one vector; see `unflatten_record`
    log_correction: Any


class TreeStatistics(NamedTuple):
    """Of one NUTS transition, by ArviZ's names."""

    acceptance_rate: Any
    diverging: Any
    energy: Any
    n_steps: Any
    step_size: Any


class LoopSettings(NamedTuple):
    factor: Any  # (dimension, dimension); factor @ factor.T is the inverse mass matrix
    is_adapting: Any  # then the step size adapts, and states outside the support are draws too
    target_acceptance: Any
    min_step_size: Any
    uses_correction: Any
    max_transitions: Any


class LoopState(NamedTuple):
    point: Point
    proposal: Point
    statistics: TreeStatistics  # of `proposal`
    correction: Any  # a `Correction`
    phase: Any
    seed: Any  # incremented by each iteration
    step_sizes: Any  # one for each mode
    has_diverged: Any  # since the last draw
    transition_count: Any
    remaining_draws: Any


def flatten_record(record: Any) -> Array:
    leaves = (jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(record))
    return jnp.concatenate([jnp.zeros(0), *leaves])


def unflatten_record(template: Any, vectors: Any) -> Any:
    """Invert `flatten_record` for NumPy or JAX arrays (..., size), given a record's shapes."""
    leaves, structure = jax.tree.flatten(template)
    parts, offset = [], 0
    for leaf in leaves:
        part = vectors[..., offset : (offset := offset + math.prod(leaf.shape))]
        parts.append(part.reshape((*vectors.shape[:-1], *leaf.shape)).astype(leaf.dtype))
    return jax.tree.unflatten(structure, parts)


def is_unfinished(state: LoopState, settings: LoopSettings) -> Any:
    can_draw = (state.remaining_draws > 0) & (state.transition_count < settings.max_transitions)
    return can_draw | (state.phase == EVALUATION_PHASE)


@jit
def advance_chains(
    density: AbstractDensity, state: LoopState, settings: LoopSettings
) -> tuple[LoopState, tuple[Point, TreeStatistics]]:
    """Run one chain, or a batch of them along a first axis, and return the draw buffer.

    A chain stops when it is finished, when the buffer is full, or when it requests a correction.
    """
    if state.phase.ndim:
        return jax.vmap(lambda *chain: _advance_chain(density, *chain))(state, settings)
    return _advance_chain(density, state, settings)


def _advance_chain(
    density: AbstractDensity, initial: LoopState, settings: LoopSettings
) -> tuple[LoopState, tuple[Point, TreeStatistics]]:
    def should_continue(carry: tuple[LoopState, Any]) -> Array:
        state = carry[0]
        has_capacity = initial.remaining_draws - state.remaining_draws < MAX_DRAWS_PER_CALL
        is_blocked = state.correction == Correction.REQUESTED
        return is_unfinished(state, settings) & has_capacity & ~is_blocked

    def run_iteration(carry: tuple[LoopState, Any]) -> tuple[LoopState, Any]:
        state, buffer = carry
        index = initial.remaining_draws - state.remaining_draws
        state, draw = _run_operation(density, state, settings)
        # The row is overwritten until a draw is counted.
        return state, jax.tree.map(lambda rows, row: rows.at[index].set(row), buffer, draw)

    buffer = jax.tree.map(
        lambda leaf: jnp.zeros((MAX_DRAWS_PER_CALL, *leaf.shape), leaf.dtype),
        (initial.point, initial.statistics),
    )
    return jax.lax.while_loop(should_continue, run_iteration, (initial, buffer))


def _select_tree[Tree](condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def _run_operation(
    density: AbstractDensity, state: LoopState, settings: LoopSettings
) -> tuple[LoopState, tuple[Point, TreeStatistics]]:
    """Propose a point for `state.phase`, and accept or reject it unless it needs a correction."""
    point, template = state.point, density.create_empty_record()
    uniform_key, *keys = jax.random.split(jax.random.key(state.seed), 4)
    depth_uniform, jump_uniform, correction_uniform = jax.random.uniform(uniform_key, (3,))
    is_evaluation, is_nuts = state.phase == EVALUATION_PHASE, state.phase == density.jump_count
    is_jump, is_resumed = ~is_evaluation & ~is_nuts, state.correction == Correction.SUPPLIED

    jump = density.propose_jump(point.z, point.mode_index, keys[0])
    start = point._replace(
        z=jnp.where(is_jump, jump.z, point.z),
        mode_index=jnp.where(is_jump, jump.mode_index, point.mode_index).astype(int),
        potential=jnp.where(is_nuts, point.potential, 0),
        gradient=jnp.where(is_nuts, point.gradient, 0),
    )
    step_size = state.step_sizes[point.mode_index]
    is_skipped = is_resumed | (is_jump & ~(jump.log_proposal_ratio > -jnp.inf))
    depth = jnp.where(is_nuts, _choose_tree_depth(density, step_size, depth_uniform), 1)
    proposal, statistics = _build_tree(
        density,
        start,
        settings.factor,
        jnp.where(is_nuts, step_size, 0),
        jnp.where(is_skipped, 0, depth),
        keys[1:],
    )

    log_odds = point.potential - proposal.potential + jump.log_proposal_ratio
    has_jumped = jnp.isfinite(proposal.potential) & (jnp.log(jump_uniform) < log_odds)
    has_moved = jnp.where(is_nuts, jnp.any(proposal.z != point.z), is_evaluation | has_jumped)
    has_moved &= ~is_skipped
    log_correction = density.get_log_correction(
        unflatten_record(template, proposal.record), proposal.mode_index
    )
    proposal = proposal._replace(
        z=jnp.where(is_nuts, density.wrap_position(proposal.z, proposal.mode_index), proposal.z),
        log_correction=jnp.where(settings.uses_correction, log_correction, 0),
    )
    is_blocked = has_moved & jnp.isnan(proposal.log_correction)
    proposal, statistics = _select_tree(
        is_resumed, (state.proposal, state.statistics), (proposal, statistics)
    )

    is_confirmed = jnp.log(correction_uniform) < proposal.log_correction - point.log_correction
    is_accepted = (has_moved | is_resumed) & ~is_blocked & (is_confirmed | is_evaluation)
    point = _select_tree(is_accepted, proposal, point)
    is_transition = is_nuts & ~is_blocked
    is_in_support = density.is_in_support(unflatten_record(template, point.record))
    is_draw = is_transition & (is_in_support | settings.is_adapting)
    has_diverged = state.has_diverged | (is_transition & statistics.diverging)
    adapted = _adapt_step_size(step_size, statistics, state.transition_count, settings)
    following = LoopState(
        point=point,
        proposal=proposal,
        statistics=statistics,
        correction=jnp.where(is_blocked, Correction.REQUESTED.value, Correction.NOT_NEEDED.value),
        phase=jnp.where(is_blocked, state.phase, (state.phase + 1) % (density.jump_count + 1)),
        seed=state.seed + 1,
        step_sizes=state.step_sizes.at[state.point.mode_index].set(
            jnp.where(is_transition & settings.is_adapting, adapted, step_size)
        ),
        has_diverged=has_diverged & ~is_draw,
        transition_count=state.transition_count + is_transition,
        remaining_draws=state.remaining_draws - is_draw,
    )
    return following, (point, statistics._replace(diverging=has_diverged))


def _choose_tree_depth(density: AbstractDensity, step_size: Array, uniform: Array) -> Array:
    """A full tree crosses a Gaussian to the mirror point, which says little about its variance.

    A quarter period gives an independent draw at half the cost.
    """
    quarter = jnp.round(jnp.log2(_QUARTER_PERIOD / step_size))
    quarter = jnp.clip(quarter, _MIN_TREE_DEPTH, density.max_tree_depth).astype(int)
    return jnp.where(uniform < density.full_tree_fraction, density.max_tree_depth, quarter)


def _adapt_step_size(
    step_size: Array, statistics: TreeStatistics, transition_count: Array, settings: LoopSettings
) -> Array:
    """One Robbins-Monro update of ln(step_size), whose first gain is 1."""
    gain = 2 / jnp.sqrt(transition_count + 4)
    step_size *= jnp.exp(gain * (statistics.acceptance_rate - settings.target_acceptance))
    return jnp.maximum(step_size, settings.min_step_size)


def _build_tree(
    density: AbstractDensity,
    start: Point,
    factor: Array,
    step_size: Array,
    depth: Array,
    keys: list[Array],
) -> tuple[Point, TreeStatistics]:
    """Return the proposal of one NUTS tree, or the density at `start.z` if `step_size` is 0."""
    from numpyro.infer import hmc_util

    # The tree carries each point's gradient without reading it, so the record is stored beside it.
    def integrate_step(step: Array, _inverse_mass: Array, state: tuple) -> tuple:
        z, momentum, _, (gradient, _) = state
        momentum -= step / 2 * gradient @ factor
        z += step * factor @ momentum
        evaluate = jax.value_and_grad(density.__call__, has_aux=True)
        (potential, record), gradient = evaluate(z, start.mode_index)
        payload = jnp.concatenate([potential[None], gradient, flatten_record(record)])
        return z, momentum - step / 2 * gradient @ factor, potential, (gradient, payload)

    size = len(start.z)
    payload = jnp.zeros(1 + size + len(start.record))
    momentum = jax.random.normal(keys[0], (size,))
    initial: Any = (start.z, momentum, start.potential, (start.gradient, payload))
    depths: Any = (depth, density.max_tree_depth)
    tree: Any = hmc_util.build_tree(
        integrate_step,
        hmc_util.euclidean_kinetic_energy,
        initial,
        np.ones(size),
        step_size,
        keys[1],
        max_tree_depth=depths,
    )
    # One end of a one-step tree is the start, whose payload is zero.
    only_leaf = tree.z_left_grad[1] + tree.z_right_grad[1]
    payload = jnp.where(step_size == 0, only_leaf, tree.z_proposal_grad[1])
    proposal = start._replace(
        z=tree.z_proposal,
        potential=payload[0],
        gradient=payload[1 : 1 + size],
        record=payload[1 + size :],
    )
    return proposal, TreeStatistics(
        acceptance_rate=tree.sum_accept_probs / jnp.maximum(tree.num_proposals, 1),
        diverging=tree.diverging,
        energy=tree.z_proposal_energy,
        n_steps=tree.num_proposals,
        step_size=step_size,
    )

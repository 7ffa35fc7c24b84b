"""Particle swarm optimisation of any fitness over a box, as in the search paper."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.batching import map_in_chunks
from .._jax.compiling import jit
from .._jax.devices import call_sharded
from .._jax.memory import require_memory
from ..errors import InputError, is_concrete, require_key

_FLOATS_PER_DIMENSION = 10  # that each particle needs at once: its state, and the next


class SwarmSettings(eqx.Module):
    """The search paper's settings, but for its 15,000 iterations.

    Attributes:
        neighbours: how many particles of a ring share their best (lbest), counting the particle
            itself. `None` is the whole swarm (gbest).
        inertia: falls linearly from the first value to the second.
        attraction: towards a particle's own best and its neighbourhood's (c1, c2).
        top_speed: the longest step, as a fraction of each range.
    """

    particles: int = eqx.field(default=40, static=True)
    iterations: int | Array = 1000
    neighbours: int | None = eqx.field(default=3, static=True)
    inertia: tuple[Any, Any] = (0.9, 0.4)
    attraction: tuple[Any, Any] = (2.0, 2.0)
    top_speed: Any = 0.5

    def __check_init__(self) -> None:
        counts = {"particles": self.particles, "iterations": self.iterations}
        for name, count in (counts | {"neighbours": self.neighbours}).items():
            if count is not None and is_concrete(count) and count < 1:
                raise InputError(f"{name} must be at least 1, not {count}")


class SwarmResult(eqx.Module):
    """Each particle's best position (run, particle, dimension) and its fitness (run, particle)."""

    particle_positions: Array
    particle_fitness: Array
    particle_aux: Any  # what a fitness with `has_aux` returned there

    @property
    def fitness(self) -> Array:
        """The best of each run; -inf if it met no finite value."""
        return self.particle_fitness.max(-1)

    @property
    def position(self) -> Array:
        """Where each run found its best: (run, dimension)."""
        best = self.particle_fitness.argmax(-1)
        return self.particle_positions[np.arange(len(best)), best]


def swarm(
    fitness: Callable[..., Any],
    low: Any,
    high: Any,
    *,
    key: Array,
    runs: int = 1,
    settings: SwarmSettings = SwarmSettings(),  # noqa: B008 (immutable)
    start: Any = None,
    per_run: Any = None,
    has_aux: bool = False,
) -> SwarmResult:
    """Maximise `fitness(position)` over the box [low, high], in independent runs.

    Particles outside the box keep moving, with a fitness of -inf, and NaN never becomes a best.

    Args:
        fitness: a JAX function of one position. If it is a pytree, such as an `equinox.Partial`,
            its arrays can change without compiling again.
        start: positions (run, some particles, dimension) for the first particles of each run.
        per_run: arrays with one row for each run. The fitness gets its row as a second argument.
        has_aux: the fitness returns its value and further arrays, which are kept with each best.
    """
    if is_concrete(low, high):
        low, high = np.asarray(low, float), np.asarray(high, float)
        if low.ndim != 1 or low.shape != high.shape or not np.all(np.isfinite(high - low)):
            raise InputError("low and high must be finite vectors of one length")
        if np.any(low > high):
            raise InputError(f"the box is empty: low > high in dimension {np.argmax(low > high)}")
    require_key(key)
    if runs < 1:
        raise InputError(f"runs must be at least 1, not {runs}")
    float_count = _FLOATS_PER_DIMENSION * len(low) + 2 * _get_ring_size(settings)
    operation_name = f"a swarm of {runs * settings.particles:,} particles"
    require_memory(
        operation_name,
        "use fewer runs or particles",
        device=8 * runs * settings.particles * float_count,
    )
    traced = jax.tree.map(lambda x: x if eqx.is_array(x) else np.asarray(x), settings)
    return call_sharded(_run_swarm, fitness, low, high, key, runs, traced, start, per_run, has_aux)


def _get_ring_size(settings: SwarmSettings) -> int:
    """Return how many particles share their best, or 0 if all do."""
    size = settings.neighbours or settings.particles
    return size if size < settings.particles else 0


@jit
def _run_swarm(
    fitness: Callable[..., Any],
    low: Array,
    high: Array,
    key: Array,
    runs: int,
    settings: SwarmSettings,
    start: Array | None,
    per_run: Any,
    has_aux: bool,
    shard: bool,
) -> SwarmResult:
    particles = settings.particles
    shape = (runs, particles, len(low))
    own_index = np.arange(particles)
    size = _get_ring_size(settings)
    ring = (
        (own_index[:, None] + np.arange(size) - size // 2) % particles if size else own_index[None]
    )
    run_indices = np.repeat(np.arange(runs), particles)

    @jax.jit  # traced once, for its shape and for its use
    def evaluate_particle(particle: tuple[Array, Array]) -> tuple[Array, Any]:
        unit, run = particle
        row = () if per_run is None else (jax.tree.map(lambda rows: rows[run], per_run),)
        value = fitness(low + (high - low) * jnp.clip(unit, 0, 1), *row)
        value, aux = value if has_aux else (value, None)
        inside = jnp.all((unit >= 0) & (unit <= 1))
        return jnp.where(inside & ~jnp.isnan(value), value, -jnp.inf).astype(float), aux

    def update_particles(step: Array, state: tuple) -> tuple:
        position, velocity, bests = state
        own_weight, shared_weight = jax.random.uniform(
            jax.random.fold_in(iteration_key, step), (2, *shape)
        )
        flat = (position.reshape(-1, shape[-1]), jnp.asarray(run_indices))
        scores = map_in_chunks(evaluate_particle, flat, 32, shard=shard)
        value, aux = jax.tree.map(lambda x: x.reshape(*shape[:2], *x.shape[1:]), scores)
        improved = value > bests[1]
        best, best_value, _ = bests = jax.tree.map(
            lambda new, old: jnp.where(improved.T, new.T, old.T).T, (position, value, aux), bests
        )
        best_neighbour = jnp.take_along_axis(
            ring[None], best_value[:, ring].argmax(-1)[..., None], -1
        )

        first, last = settings.inertia
        velocity *= first + (last - first) * step / jnp.maximum(settings.iterations - 1, 1)
        velocity += settings.attraction[0] * own_weight * (best - position)
        velocity += (
            settings.attraction[1]
            * shared_weight
            * (jnp.take_along_axis(best, best_neighbour, 1) - position)
        )
        velocity = jnp.clip(velocity, -settings.top_speed, settings.top_speed)
        return position + velocity, velocity, bests

    initial_key, iteration_key = jax.random.split(key)
    position, target = jax.random.uniform(initial_key, (2, *shape))
    if start is not None:
        given = (start - low) / jnp.where(high > low, high - low, 1)
        position = position.at[:, : given.shape[1]].set(given)
    aux = jax.eval_shape(evaluate_particle, (position[0, 0], jnp.asarray(run_indices)[0]))[1]
    aux = jax.tree.map(lambda x: jnp.zeros((*shape[:2], *x.shape), x.dtype), aux)
    state = (position, target - position, (position, jnp.full(shape[:2], -np.inf, float), aux))
    best, best_value, aux = jax.lax.fori_loop(0, settings.iterations, update_particles, state)[2]
    return SwarmResult(low + (high - low) * best, best_value, aux)

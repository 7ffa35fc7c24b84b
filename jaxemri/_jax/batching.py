"""Evaluates a function on batches of any size, with bounded memory and few compilations.

A chunk is the part of a batch that one device evaluates at once. Callers state the chunk size that
fits a CPU's cache, and a GPU's is `get_chunk_factor()` times larger.

| Function | Use |
|---|---|
| `map_in_chunks` | within a compiled function; compiles again for each batch size |
| `chunked_under_vmap` | within a function of one element, in case a user applies `vmap` to it |
| `map_any_size` | from Python, for a function of one row that has a small result |
| `map_in_batches` | from Python, for a compiled function of a batch |
| `map_with_checkpoints` | the same, with checkpoints and progress |
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .compiling import jit
from .devices import count_usable_devices, get_chunk_factor, get_full_batch_size, map_over_devices
from .memory import require_memory
from .numerics import join_trees

_WORKING_COPY_COUNT = 2  # of a chunk's results while they are made, as measured for time series
_CHUNKS_PER_CALL = 32  # so that the dispatch takes under 5% of a call
_BATCHES_PER_CHECKPOINT = 16
_MAX_PADDING_FACTOR = 16  # most of a short batch is padding, which a GPU must also evaluate


def scale_batch_size(size: int) -> int:
    """Return the batch `size` for a CPU, enlarged where a call costs more than its rows do."""
    return size * min(get_chunk_factor(), _MAX_PADDING_FACTOR)


def map_in_chunks(
    function: Callable[[Any], Any], batch: Any, chunk: int, *, shard: bool = True
) -> Any:
    """`vmap` over the first axis, a chunk at a time, compiling `function` once.

    With `shard`, a batch of more than `chunk` elements is sharded over all devices.
    """
    size = len(jax.tree.leaves(batch)[0])
    device_count = count_usable_devices() if shard and size > chunk else 1
    chunk_count = math.ceil(size / (device_count * chunk * get_chunk_factor()))  # for each device
    if device_count == 1 and chunk_count <= 1:
        results = jax.vmap(function)(batch)
        _require_result_memory(results, size, 1 + _WORKING_COPY_COUNT)
        return results
    shard_size = chunk_count * math.ceil(size / (device_count * chunk_count))

    def evaluate_shard(device_index: Any) -> Any:
        indices = jnp.minimum(device_index * shard_size + jnp.arange(shard_size), size - 1)
        chunks = jax.tree.map(lambda leaf: leaf[indices.reshape(chunk_count, -1)], batch)
        return _merge_chunk_axes(jax.lax.map(jax.vmap(function), chunks))

    padded = evaluate_shard(0) if device_count == 1 else map_over_devices(evaluate_shard)
    results = jax.tree.map(lambda leaf: leaf[:size], padded)
    copy_count = 1 if device_count * shard_size == size else 2
    copy_count += _WORKING_COPY_COUNT / (device_count * chunk_count)
    _require_result_memory(results, size, copy_count)
    return results


def _merge_chunk_axes(results: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), results)


def _require_result_memory(results: Any, size: int, copy_count: float) -> None:
    """Under `jit` this knows the results' size before anything is compiled or computed."""
    byte_count = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(results))
    hint = "split it into smaller ones"
    require_memory(f"a batch of {size:,}", hint, device=copy_count * byte_count)


@eqx.filter_custom_jvp
def chunked_under_vmap(arguments: tuple, *, function: Callable[..., Any], chunk: int) -> Any:
    """`function(*arguments)`, which a user's `vmap` runs in chunks: faster, in bounded memory."""
    arrays, static = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    @jax.jit
    def evaluate_element(*leaves: Array) -> Any:
        return function(*eqx.combine(jax.tree.unflatten(structure, leaves), static))

    def evaluate_batch(_size: int, is_batched: list[bool], *leaves: Array) -> tuple[Any, Any]:
        rows, shared = eqx.partition(list(leaves), list(is_batched))
        results = map_in_chunks(
            lambda row: evaluate_element(*eqx.combine(row, shared)),
            rows,
            chunk,
            shard=False,
        )
        return results, jax.tree.map(lambda _: True, results)

    wrapped = jax.custom_batching.custom_vmap(evaluate_element)
    wrapped.def_vmap(evaluate_batch)
    return wrapped(*leaves)


@chunked_under_vmap.def_jvp
def _differentiate_unchunked(primals: tuple, tangents: tuple, *, function: Any, chunk: int) -> Any:
    # A custom vmap rule cannot be differentiated in reverse, so derivatives bypass it.
    return eqx.filter_jvp(function, primals[0], tangents[0])


def map_any_size(function: Callable[..., Any], rows: np.ndarray, chunk: int, *args: Any) -> Any:
    """`function(row, *args)` for rows (..., column), by one compiled program whatever their number.

    Results must be small, because each call allocates them for many chunks.
    """
    shape, rows = rows.shape[:-1], rows.reshape(-1, rows.shape[-1])
    capacity, parts = _CHUNKS_PER_CALL * chunk, []
    for start in range(0, len(rows), capacity):
        batch = rows[start : start + capacity]
        chunks = batch.take(np.arange(capacity).reshape(-1, chunk), 0, mode="clip")
        parts.append(_map_first_chunks(function, chunks, np.array(-(-len(batch) // chunk)), args))
        if not start and len(rows) > capacity:
            _require_result_memory(parts[0], len(rows), 3 * len(rows) / capacity)

    def join_parts(*leaves: Array) -> np.ndarray:
        return np.concatenate(leaves)[: len(rows)].reshape(shape + leaves[0].shape[1:])

    return jax.device_put(jax.tree.map(join_parts, *parts))


@jit
def _map_first_chunks(
    function: Callable[..., Any], chunks: Array, count: Array, args: tuple
) -> Any:
    evaluate_chunk = jax.jit(jax.vmap(lambda row: function(row, *args)))  # traced once, used twice

    def fill_chunk(index: Array, results: Any) -> Any:
        values = evaluate_chunk(chunks[index])
        return jax.tree.map(lambda buffer, value: buffer.at[index].set(value), results, values)

    shapes = jax.eval_shape(evaluate_chunk, chunks[0])
    zeros = jax.tree.map(lambda x: jnp.zeros((len(chunks), *x.shape), x.dtype), shapes)
    return _merge_chunk_axes(jax.lax.fori_loop(0, count, fill_chunk, zeros))


def map_in_batches(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """`function` of exactly `size` rows at a time, joined as NumPy arrays along the first axis."""
    row_count = len(jax.tree.leaves(rows)[0])
    batches = np.arange(row_count + -row_count % size).reshape(-1, size) % row_count
    parts = [function(_take_rows(rows, indices)) for indices in batches]
    return _take_rows(join_trees(np.concatenate, parts), slice(row_count))


def _take_rows(rows: Any, indices: np.ndarray | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[indices], rows)


class _Checkpoints(Protocol):
    def step[Result](self, name: str, compute: Callable[[], Result], /) -> Result: ...


def map_with_checkpoints(
    function: Callable[[Any], Any],
    rows: Any,
    order: np.ndarray,
    chunk: int,
    checkpoints: _Checkpoints,
    on_progress: Callable[[int], None],
) -> Any:
    """`function(rows[order])` as NumPy arrays, from batches that give each device one `chunk`.

    `on_progress` receives the number of rows in each finished step.
    """
    batch_size = get_full_batch_size(chunk)

    def compute_step(indices: np.ndarray) -> Any:
        return map_in_batches(function, _take_rows(rows, indices), batch_size)

    # The step size is stored, so that a run can resume on other devices.
    step_size, parts = checkpoints.step("length", lambda: _BATCHES_PER_CHECKPOINT * batch_size), []
    for start in range(0, len(order), step_size):
        indices = order[start : start + step_size]
        parts.append(checkpoints.step(str(start), functools.partial(compute_step, indices)))
        on_progress(len(indices))
    return join_trees(np.concatenate, parts)

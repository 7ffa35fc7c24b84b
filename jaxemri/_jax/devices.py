"""The devices that batches run on, and the processes that share them.

Every process runs the same program on the same inputs. Only batches are divided, and each process
gets all of a batch's results, so the code around a batch need not know where it ran.
"""

import math
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, PartitionSpec

from ..errors import InputError
from .compiling import is_eager

_CHUNK_BYTES = 128e6  # twice the working memory of the largest chunk on a CPU, Fisher matrices'
_MAX_CHUNK_FACTOR = 256


def get_chunk_factor() -> int:
    """Return how many times larger than on a CPU a chunk of a batch is."""
    if setting := os.environ.get("JAXEMRI_CHUNK_FACTOR"):
        if not (setting.isdecimal() and int(setting) > 0):
            raise InputError(f"JAXEMRI_CHUNK_FACTOR must be a positive integer, not {setting!r}")
        return int(setting)
    if jax.default_backend() == "cpu":
        return 1
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8e9)
    return min(2 ** int(math.log2(max(limit / _CHUNK_BYTES, 1))), _MAX_CHUNK_FACTOR)


def is_single_cpu() -> bool:
    return jax.device_count() == 1 and get_chunk_factor() == 1


def get_full_batch_size(chunk: int) -> int:
    """Return the batch size that gives one chunk to every device."""
    return chunk * get_chunk_factor() * jax.device_count()


def count_usable_devices() -> int:
    """Return the number of devices, or 1 within a mesh: this package's, or the user's own."""
    return jax.device_count() if jax.sharding.get_abstract_mesh().empty else 1


def map_over_devices(evaluate_shard: Callable[[Array], Any]) -> Any:
    """`evaluate_shard(index)` on each device, joined along the first axis. Needs a `jit`."""

    def gather_shards() -> Any:
        results = evaluate_shard(jax.lax.axis_index("batch"))
        return jax.lax.all_gather(results, "batch", tiled=True)

    mesh = Mesh(np.array(jax.devices()), ("batch",))
    options = {"in_specs": (), "out_specs": PartitionSpec(), "check_vma": False}
    return jax.shard_map(gather_shards, mesh=mesh, **options)()


def call_sharded(compiled: Callable[..., Any], *args: Any) -> Any:
    """`compiled(*args, shard=True)`, with its results placed as one device's would be.

    `shard` is false where the caller controls placement: under their `jit`, `vmap` or `grad`,
    or with arrays that they have committed to devices.
    """
    shard = (
        count_usable_devices() > 1
        and is_eager()
        and not any(map(_is_committed, jax.tree.leaves(args)))
    )
    results = compiled(*args, shard=shard)
    if not shard:
        return results
    return jax.tree.map(lambda x: jax.device_put(np.asarray(x)) if _is_committed(x) else x, results)


def _is_committed(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf.committed


def is_first_process() -> bool:
    return jax.process_index() == 0


def is_same_in_every_process(digest: bytes) -> bool:
    if jax.process_count() == 1:
        return True
    digests = multihost_utils.process_allgather(np.frombuffer(digest, np.uint8))
    return bool((digests == digests[0]).all())


def run_in_first_process(action: Callable[[], bytes | None]) -> bytes:
    """Run `action` in the first process alone. All get its bytes, or else its error."""
    if jax.process_count() == 1:
        return action() or b""
    content, failure = b"", None
    if is_first_process():
        try:
            content = action() or b""
        except (InputError, OSError) as error:
            content, failure = str(error).encode(errors="replace"), error
    size, failed = multihost_utils.broadcast_one_to_all(np.array([len(content), bool(failure)]))
    if size:
        padded = content.ljust(2 ** int(size).bit_length(), b"\0")  # few sizes, few compilations
        content = multihost_utils.broadcast_one_to_all(np.frombuffer(padded, np.uint8))[
            :size
        ].tobytes()
    if failed:
        raise failure or InputError(f"the first process failed: {content.decode()}")
    return content

"""Joins the processes of a cluster job, so that a command's batches spread over all of them."""

import argparse
import contextlib
import functools
import os
import socket
from collections.abc import Iterator

from ..errors import InputError

_EXCHANGE_TIMEOUT_MS = 60_000  # every process has connected by then, so this is generous


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several processes")
    group.add_argument(
        "--cluster",
        metavar="METHOD",
        help="join the job's other processes: slurm, or HOST:PORT of the one with rank 0",
    )
    group.add_argument("--processes", type=int, metavar="N", help="with HOST:PORT: how many")
    group.add_argument(
        "--rank", type=int, metavar="I", help="with HOST:PORT: which this is, from 0"
    )


@contextlib.contextmanager
def join_cluster(arguments: argparse.Namespace) -> Iterator[None]:
    """Return a context in which JAX sees every process's devices, and only rank 0 prints."""
    import jax

    method, count, rank = (
        getattr(arguments, key, None) for key in ("cluster", "processes", "rank")
    )
    with contextlib.ExitStack() as stack:
        if (method, count, rank) != (None, None, None):
            _initialize_distributed(method or "", count, rank)
            if jax.process_index():
                null_stream = stack.enter_context(open(os.devnull, "w"))
                stack.enter_context(contextlib.redirect_stdout(null_stream))
        yield


def _initialize_distributed(method: str, count: int | None, rank: int | None) -> None:
    import jax

    # JAX would otherwise catch the scheduler's SIGTERM and run on.
    jax.config.update("jax_enable_preemption_service", False)
    # A process that fails alone waits this long for the others before it ends the job.
    start = functools.partial(jax.distributed.initialize, shutdown_timeout_seconds=30)
    if method == "slurm" and count is None and rank is None:
        if "SLURM_STEP_NODELIST" not in os.environ:
            raise InputError("--cluster slurm works only under srun")
        start(cluster_detection_method=method)
    elif method.rpartition(":")[2].isdecimal() and ":" in method and count and rank in range(count):
        start(method, count, rank, cluster_detection_method="deactivate")
        _assign_gpu(count, rank or 0)
    else:
        raise InputError(
            "give --cluster slurm alone, or else --cluster HOST:PORT with "
            "--processes N and a --rank from 0 to N - 1"
        )


def _assign_gpu(process_count: int, rank: int) -> None:
    """Give each of the processes that see the same GPUs one of them, in order of rank.

    JAX does this itself under SLURM. It must precede the first use of a device, so the processes
    exchange their host names through the coordinator's key-value store, which JAX does not export.
    """
    import jax
    from jax._src.distributed import global_state

    store = global_state.client
    assert store is not None
    gpu_group = repr((socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")))
    store.key_value_set(f"jaxemri/gpu_group/{rank}", gpu_group)
    keys = [f"jaxemri/gpu_group/{index}" for index in range(process_count)]
    gpu_groups = [store.blocking_key_value_get(key, _EXCHANGE_TIMEOUT_MS) for key in keys]
    for setting in ("jax_cuda_visible_devices", "jax_rocm_visible_devices"):
        if gpu_groups.count(gpu_group) > 1 and jax.config.values[setting] == "all":
            jax.config.update(setting, str(gpu_groups[:rank].count(gpu_group)))

"""Rejects an operation that cannot fit in memory, before it starts."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import jax

from ..errors import InputError

_ROOT = Path("/")
# By the controllers that /proc/self/cgroup names: the mount, the limit, and the memory in use that
# cannot be given back. Batch schedulers and containers set their limits here.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def require_memory(operation_name: str, hint: str, *, host: float = 0, device: float = 0) -> None:
    """Raise "`operation_name` needs about ... GB ...; `hint`" unless the bytes are free.

    `host` is for NumPy's arrays and `device` for JAX's. On a CPU they share one memory.
    """
    if jax.default_backend() == "cpu":
        host, device = host + device, 0
    for required, get_free_bytes, kind in (
        (host, get_free_host_bytes, ""),
        (device, get_free_device_bytes, "GPU "),
    ):
        if required and required > (available := get_free_bytes()):
            raise InputError(
                f"{operation_name} needs about {_format_bytes(required)} of {kind}memory, "
                f"but {_format_bytes(available)} is available; {hint}"
            )


def get_free_device_bytes() -> float:
    """The bytes that JAX can still allocate on each of this process's devices."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return get_free_host_bytes()


def get_free_host_bytes() -> float:
    """The bytes that this process can still take, under every limit that the system shows."""
    return max(min(_list_free_bytes(), default=math.inf), 0)


def _list_free_bytes() -> Iterator[float]:
    if hasattr(os, "sysconf"):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if kilobytes := _read_number(_ROOT / "proc/meminfo", "MemAvailable:"):
        yield 1024 * kilobytes
    for limit, used in (("Max address space", "VmSize:"), ("Max data size", "VmData:")):  # ulimit
        if max_bytes := _read_number(_ROOT / "proc/self/limits", limit):
            yield max_bytes - 1024 * _read_number(_ROOT / "proc/self/status", used)
    for line in _read_file(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers in _CGROUPS:
            mount, limit, used = _CGROUPS[controllers]
            group = Path(name.lstrip("/"))
            for directory in (_ROOT / mount / level for level in (group, *group.parents)):
                if max_bytes := _read_number(directory / limit, ""):
                    yield max_bytes - _read_number(directory / "memory.stat", used)


def _read_file(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""


def _read_number(path: Path, label: str) -> int:
    """The number after `label` at the start of a line, or 0 where there is none ("unlimited")."""
    found = re.search(rf"^{label}[ \t]*(\d+)", _read_file(path), re.MULTILINE)
    return int(found[1]) if found else 0


def _format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

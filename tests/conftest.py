import gc
import os
import tempfile
from pathlib import Path

import jax
import pytest

from support import get_reference_source

# Workers and subprocesses share compiled code on disk, but must not fill the user's own cache.
_CACHE = tempfile.TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _CACHE.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
os.environ["JAXEMRI_CALIBRATIONS"] = f"{_CACHE.name}/calibrations"
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each worker has one core
gc.set_threshold(100_000)  # tracing makes millions of small objects


@pytest.fixture(autouse=True)
def _limit_memory_mappings():
    """Each compiled kernel is a memory mapping, and Linux allows a process 65,530 of them."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def ldc1_2():
    """The search paper's source, at the distance that gives it SNR 50 in half a year."""
    return get_reference_source("ldc1_2").replace(dist_gpc=1.5353)

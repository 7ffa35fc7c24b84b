"""Keeps executables on disk, so that a later process neither traces nor compiles them.

JAX's own cache is keyed by the traced program, and tracing is half of a short run. The key here is
everything that tracing depends on: the package's files, the libraries' versions, the hardware,
JAX's settings, the function, its static arguments and its arrays' types. A call that involves code
from outside those packages, such as a user's model, has no such key and is not stored.

The cache is an optimisation only. An entry that cannot be read is compiled and written again.
"""

import contextlib
import functools
import glob
import hashlib
import importlib.metadata
import logging
import math
import os
import pickle
import re
import sys
import tempfile
import time
import types
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib.xla_client
from jax.experimental import serialize_executable

_IMPORT_TIME = time.time()  # every module that has kernels imports this one first
_LOGGER = logging.getLogger(__name__)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "equinox", "diffrax", "optax", "numpyro", "numpy", "scipy")
_STANDARD_MODULES = ("builtins", "collections", "copyreg", "enum", "functools", "_operator")
_VERSIONED_PACKAGES = {"jaxemri", *_LIBRARIES, *_STANDARD_MODULES}
_JAX_READ_WARNING = "Error reading persistent compilation cache entry for '(.*?)'"
_MIN_COMPILE_TIME = "jax_persistent_cache_min_compile_time_secs"
_SUFFIX = ".jaxemri-program"
_DEFAULT_MAX_CACHE_BYTES = 2 * 10**9  # some hundreds of searches in different priors
# Tracing checks that the results fit in memory, so a program with large results is always traced.
_MAX_RESULT_BYTES = 10**8


class Program:
    """An executable from arrays to arrays, and its result with `ARRAY` in place of each array."""

    ARRAY = Ellipsis

    def __init__(self, executable: jax.stages.Compiled, template: Any) -> None:
        self.executable, self.template = executable, template
        self._leaves, self._structure = jax.tree.flatten(template)

    def __call__(self, arrays: list[Any]) -> Any:
        results = iter(self.executable(*arrays))
        leaves = [next(results) if leaf is self.ARRAY else leaf for leaf in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)


class LoweredProgram(NamedTuple):
    """A traced `Program`, with the options for its compiler."""

    lowered: jax.stages.Lowered
    template: Any
    options: dict[str, Any]

    def compile(self) -> Program:
        return Program(self.lowered.compile(self.options), self.template)


def load_or_compile(description: Any, lower_program: Callable[[], LoweredProgram]) -> Program:
    """Return the stored program for `description`, or else trace, compile and store it."""
    path = None
    with _log_failure("load"):
        path = _get_entry_path(description)
        if path and path.exists():
            return _read_program(path)
    lowered = lower_program()
    if path is None:
        return lowered.compile()
    with _watch_jax_cache() as jax_events:
        program = lowered.compile()
    # A CPU executable that JAX has loaded from its own cache serialises without its machine code.
    is_complete = "/jax/compilation_cache/cache_hits" not in jax_events
    with _log_failure("store"):
        result_bytes = sum(x.size * x.dtype.itemsize for x in program.executable.out_info)
        if is_complete and result_bytes <= _MAX_RESULT_BYTES and _is_source_unchanged():
            _write_program(path, program)
            _limit_cache_size(path.parent)
    return program


@contextlib.contextmanager
def _watch_jax_cache() -> Iterator[list[str]]:
    """Yield JAX's events. Meanwhile it adds no duplicate to the cache that the commands turn on."""
    events, min_compile_time = [], jax.config.values[_MIN_COMPILE_TIME]

    def record_event(event: str, **_metadata: str | int) -> None:
        events.append(event)

    with contextlib.ExitStack() as stack:
        jax.monitoring.register_event_listener(record_event)
        stack.callback(jax.monitoring.unregister_event_listener, record_event)
        if min_compile_time == 0 and _MIN_COMPILE_TIME.upper() not in os.environ:
            jax.config.update(_MIN_COMPILE_TIME, math.inf)
            stack.callback(jax.config.update, _MIN_COMPILE_TIME, min_compile_time)
        yield events


@contextlib.contextmanager
def _log_failure(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # unpickling a damaged entry can raise anything
        _LOGGER.debug("cannot %s a compiled program: %r", action, error)


def configure_jax_cache() -> None:
    """Turn on JAX's own cache too, for single operations and for calls on several devices.

    This changes JAX's settings for the whole process, so only the command line calls it.
    """
    jax.config.update("jax_compilation_cache_dir", _get_cache_directory())
    if _MIN_COMPILE_TIME.upper() not in os.environ:
        jax.config.update(_MIN_COMPILE_TIME, 0.0)
    with _log_failure("evict"):
        _limit_cache_size(Path(_get_cache_directory()))
    show_warning = warnings.showwarning

    def remove_damaged_entries(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        # JAX warns, compiles, and then stores the result only if the damaged file is gone.
        if match := re.match(_JAX_READ_WARNING, str(message)):
            with _log_failure("remove"):
                for path in Path(_get_cache_directory()).glob(f"{glob.escape(match[1])}-*-cache"):
                    path.unlink()
        else:
            show_warning(message, *args, **kwargs)

    warnings.showwarning = remove_damaged_entries
    warnings.filterwarnings("always", _JAX_READ_WARNING)


def _get_cache_directory() -> str:
    return str(jax.config.values["jax_compilation_cache_dir"] or _get_default_cache_directory())


def _get_default_cache_directory() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("jaxemri")


def _get_entry_path(description: Any) -> Path | None:
    """Return the entry's path, in JAX's cache directory if one is set; None if caching is off."""
    settings, directory = jax.config.values, _get_cache_directory()
    is_enabled = settings["jax_enable_compilation_cache"] and "://" not in directory
    if not (is_enabled and _is_source_unchanged()):
        return None
    settings = {name: str(value) for name, value in get_tracing_settings()}
    variables = [os.environ.get(name) for name in ("XLA_FLAGS", "JAXEMRI_CHUNK_FACTOR")]
    digest = hashlib.sha256(_hash_installation())
    stream: Any = types.SimpleNamespace(write=digest.update)
    pickler = _KeyPickler(stream)
    pickler.fast = True  # no back references, which would depend on objects' identities
    pickler.dump((sorted(settings.items()), variables, description))
    return Path(directory, digest.hexdigest() + _SUFFIX)


def get_tracing_settings() -> tuple[tuple[str, Any], ...]:
    """Return the name and value of each of JAX's settings that can change a program."""
    return tuple(item for item in jax.config.values.items() if not _is_irrelevant_setting(item[0]))


@functools.cache
def _is_irrelevant_setting(name: str) -> bool:
    return any(word in name for word in ("cache", "traceback", "log_compiles"))


class _KeyPickler(pickle.Pickler):
    """Describes local functions by their closures, and rejects code that has no known version."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            module, code = value.__globals__["__name__"], value.__code__
            _require_versioned(module)
            if module == f"{__package__}.compiling":  # the wrapper that `compiling.jit` returns
                return tuple, ([vars(value)["__wrapped__"]],)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            location = module, code.co_qualname, list(code.co_positions())
            return tuple, ([location, value.__defaults__, value.__kwdefaults__, closure],)
        # A class or a wrapper such as `functools.cache` is pickled by name, from its own module.
        _require_versioned(getattr(value, "__module__", None) or type(value).__module__)
        return NotImplemented


def _require_versioned(module: str) -> None:
    if module.partition(".")[0] not in _VERSIONED_PACKAGES:
        raise pickle.PicklingError(f"the code in module {module} has no known version")


@functools.cache
def _list_source_files() -> list[Path]:
    paths = _PACKAGE_DIRECTORY.rglob("*")
    return sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)


def _is_source_unchanged() -> bool:
    """Return False if a file was edited after import, so that it may not be the running code."""
    return all(path.stat().st_mtime < _IMPORT_TIME for path in _list_source_files())


@functools.cache
def _hash_installation() -> bytes:
    """Hash the package's files, the versions of Python and the libraries, and the hardware."""
    devices = jax.devices()
    # As in JAX's own key. It includes the CPU's instruction sets, which vary across a cluster.
    hardware = jaxlib.xla_client.get_topology_for_devices(devices).fingerprint()
    versions = [sys.version, *map(importlib.metadata.version, _LIBRARIES)]
    digest = hashlib.sha256(repr([hardware, devices[0].client.platform_version, versions]).encode())
    for path in _list_source_files():
        digest.update(bytes(path.relative_to(_PACKAGE_DIRECTORY)) + path.read_bytes())
    return digest.digest()


def _read_program(path: Path) -> Program:
    serialized, template = pickle.loads(zlib.decompress(path.read_bytes()))  # verifies a checksum
    program = Program(serialize_executable.deserialize_and_load(*serialized), template)
    with contextlib.suppress(OSError):  # a read-only cache is still of use
        path.touch()
    return program


def _write_program(path: Path, program: Program) -> None:
    content = pickle.dumps((serialize_executable.serialize(program.executable), program.template))
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        temporary_path = Path(directory, "entry")
        temporary_path.write_bytes(zlib.compress(content, level=1))
        temporary_path.replace(path)


def _limit_cache_size(directory: Path) -> None:
    """Delete the least recently used entries beyond JAX's `compilation_cache_max_size`, or 2 GB.

    JAX's own entries count too, unless `directory` is the user's choice.
    """
    remaining_bytes = jax.config.values["jax_compilation_cache_max_size"]
    remaining_bytes = _DEFAULT_MAX_CACHE_BYTES if remaining_bytes < 0 else remaining_bytes
    paths = list(directory.glob(f"*{_SUFFIX}"))
    if directory == _get_default_cache_directory():
        paths += directory.glob("*-cache")
    entries = [(path.stat(), path) for path in paths]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        remaining_bytes -= status.st_size
        if remaining_bytes < 0:
            path.unlink(missing_ok=True)

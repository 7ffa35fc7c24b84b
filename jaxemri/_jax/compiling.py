"""Compiles kernels with XLA options chosen for them, and keeps the executables on disk.

Nothing here changes JAX's configuration, so a user's own code compiles as it otherwise would.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax.core import eval_context
from jax.extend.backend import register_backend_cache
from jax.extend.core import get_opaque_trace_state

from . import program_cache
from .program_cache import LoweredProgram, Program

_CPU_OPTIONS = {
    # The kernels are long chains of small loops, which gain nothing from LLVM's later passes.
    "xla_backend_optimization_level": 1,
    "xla_cpu_prefer_vector_width": 512,
    # On one core, YNNPACK's sums keep their scratch memory until a whole loop ends.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_MAX_PROGRAM_COUNT = 256  # in memory, for each function

with eval_context():  # the package may be first used under a `jit`
    _EAGER = get_opaque_trace_state()


def is_eager() -> bool:
    """Return whether this call is outside every `jit`, `vmap` and `grad`."""
    return get_opaque_trace_state() == _EAGER


def jit[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`equinox.filter_jit`, with faster code on a CPU, and no tracing in later processes."""
    return _wrap_function(function, _CPU_OPTIONS)


def jit_unoptimized[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`jit` for code that runs a few times: faster to compile, and slower to run."""
    return _wrap_function(function, _CPU_OPTIONS | {"xla_backend_optimization_level": 0})


def _wrap_function[Result](
    function: Callable[..., Result], cpu_options: dict[str, Any]
) -> Callable[..., Result]:
    nested = eqx.filter_jit(function)

    @functools.cache
    def get_options() -> dict[str, Any]:
        is_cpu = jax.default_backend() == "cpu"
        return dict(filter(_is_known_option, cpu_options.items())) if is_cpu else {}

    @functools.cache
    def get_outermost() -> Callable[..., Result]:
        return eqx.filter_jit(function, compiler_options=get_options())  # pyright: ignore

    @functools.lru_cache(_MAX_PROGRAM_COUNT)
    def get_program(signature: _Signature, _jax_settings: tuple) -> Program:
        description = function, cpu_options, signature.describe_arguments()
        return program_cache.load_or_compile(
            description, lambda: _lower_program(function, signature, get_options())
        )

    register_backend_cache(get_program, "jaxemri programs")  # for `jax.clear_caches`

    @functools.wraps(function)
    def call_compiled(*args: Any, **kwargs: Any) -> Result:
        if not is_eager():  # JAX allows options on the outermost `jit` only
            return nested(*args, **kwargs)
        leaves, structure = jax.tree.flatten((args, kwargs))
        arrays = list(filter(eqx.is_array, leaves))
        if _needs_jax_dispatch(arrays):
            return get_outermost()(*args, **kwargs)
        signature = _Signature(structure, tuple(map(_describe_leaf, leaves)))
        return get_program(signature, program_cache.get_tracing_settings())(arrays)

    return call_compiled


def _needs_jax_dispatch(arrays: list[Any]) -> bool:
    """Return whether placement or debugging needs more than one fixed executable provides."""
    settings: Any = jax.config
    return (
        jax.device_count() > 1
        or settings.jax_disable_jit
        or settings.jax_debug_nans
        or settings.jax_debug_infs
        or settings.jax_default_device is not None
        or any(getattr(array, "committed", False) for array in arrays)
    )


def _describe_leaf(leaf: Any) -> tuple[type, Any]:
    """Return (jax.Array, abstract value) or (type, static value), so that 1 is not 1.0."""
    return (jax.Array, jax.typeof(leaf)) if eqx.is_array(leaf) else (type(leaf), leaf)


@dataclasses.dataclass(frozen=True)
class _Signature:
    """All that tracing can see of a call's `(args, kwargs)`."""

    structure: Any
    leaves: tuple[tuple[type, Any], ...]

    def build_arguments(self, arrays: list[Any]) -> tuple[tuple, dict[str, Any]]:
        remaining = iter(arrays)
        leaves = [next(remaining) if kind is jax.Array else value for kind, value in self.leaves]
        return jax.tree.unflatten(self.structure, leaves)

    def get_array_types(self) -> list[jax.ShapeDtypeStruct]:
        types = [value for kind, value in self.leaves if kind is jax.Array]
        return [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types]

    def describe_arguments(self) -> tuple[tuple, dict[str, Any]]:
        types = self.get_array_types()
        return self.build_arguments([("array", x.shape, str(x.dtype), x.weak_type) for x in types])


def _lower_program(
    function: Callable[..., Any], signature: _Signature, options: dict[str, Any]
) -> LoweredProgram:
    templates = []

    def call_flat(*arrays: jax.Array) -> list[jax.Array]:
        args, kwargs = signature.build_arguments(list(arrays))
        result = function(*args, **kwargs)
        templates.append(eqx.filter(result, eqx.is_array, inverse=True, replace=Program.ARRAY))
        return list(filter(eqx.is_array, jax.tree.leaves(result)))

    call_flat.__name__ = getattr(function, "__name__", "function")  # for logs and profiles
    lowered = jax.jit(call_flat).lower(*signature.get_array_types())
    return LoweredProgram(lowered, templates[0], options)


@functools.cache
def _is_known_option(option: tuple[str, Any]) -> bool:
    """XLA's options change between its releases, and it rejects any that it does not have."""
    try:
        jax.jit(lambda: ()).lower().compile(dict([option]))
    except jax.errors.JaxRuntimeError:
        return False
    return True

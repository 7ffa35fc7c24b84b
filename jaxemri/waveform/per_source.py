"""Turns a kernel for one source into a public function: compiled, batched and checked."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.batching import chunked_under_vmap, map_any_size, map_in_chunks
from .._jax.compiling import is_eager, jit
from .._jax.devices import call_sharded, is_single_cpu
from ..errors import InputError, as_float64, is_concrete
from .source import AbstractSource
from .status import Cause, Status

type Kernel = Callable[..., tuple[Any, Array]]


class PerSource:
    """A function of one source or a batch, made from `kernel(source, *args) -> (result, cause)`.

    For a cause from `TOO_ECCENTRIC` on, a source's result is NaN; a single concrete one raises.
    Arguments that are not arrays are static. With `any_size`, which suits a kernel whose result is
    small, a plain call on one CPU does not compile again for a batch of a new size.
    """

    def __init__(self, kernel: Kernel, chunk: int, any_size: bool) -> None:
        def evaluate_source(source: AbstractSource, args: tuple) -> tuple[Any, Status]:
            source, is_valid = source.replace_invalid()
            result, cause = kernel(source, *args)
            cause = jnp.where(is_valid, cause, Cause.INVALID_PARAMETERS)
            return mask_with_nan(cause < Cause.TOO_ECCENTRIC, result), Status(cause)

        @jit
        def evaluate_batch(source: AbstractSource, *args: Any, shard: bool) -> tuple[Any, Status]:
            if not source.shape:
                return chunked_under_vmap((source, args), function=evaluate_source, chunk=chunk)
            flat = jax.tree.map(jnp.ravel, source)
            results = map_in_chunks(
                lambda element: evaluate_source(element, args), flat, chunk, shard=shard
            )
            return jax.tree.map(lambda leaf: leaf.reshape(source.shape + leaf.shape[1:]), results)

        def evaluate_row(
            row: Array, source_class: type[AbstractSource], *args: Any
        ) -> tuple[Any, Status]:
            values = dict(zip((*source_class.get_names(), "t_ref"), row, strict=True))
            return evaluate_source(source_class.from_unchecked(values), args)

        self.chunk, self._evaluate_batch = chunk, evaluate_batch
        self._evaluate_row = evaluate_row if any_size else None

    def __call__(self, source: AbstractSource, *args: Any) -> Any:
        result, status = self.with_status(source, *args)
        is_single = is_concrete(status) and status.code.ndim == 0
        if is_single and int(status.code) >= Cause.TOO_ECCENTRIC:
            raise InputError(str(status.message))
        return result

    def with_status(self, source: AbstractSource, *args: Any) -> tuple[Any, Status]:
        """Return the result and its `Status`, from one pass. No source makes this raise."""
        source = _convert_to_arrays(source)
        shape = source.shape
        if self._evaluate_row and shape and all(shape) and is_eager() and is_single_cpu():
            rows = np.stack(list(source.to_dict().values()), -1)
            return map_any_size(self._evaluate_row, rows, self.chunk, type(source), *args)
        if math.prod(shape) <= self.chunk:
            return self._evaluate_batch(source, *args, shard=False)
        return call_sharded(self._evaluate_batch, source, *args)


def per_source(
    chunk: int, *, strict: bool = True, any_size: bool = True
) -> Callable[[Kernel], Any]:
    """Make a kernel into a `PerSource`, or with `strict=False` into its `with_status`.

    `chunk` of its sources fit a CPU's cache.
    """

    def wrap_kernel(kernel: Kernel) -> Any:
        function = PerSource(kernel, chunk, any_size)
        return function if strict else function.with_status

    return wrap_kernel


def mask_with_nan(keep: Array, tree: Any) -> Any:
    """Return `tree`, with NaN for every floating-point number unless `keep`."""
    return jax.tree.map(
        lambda leaf: jnp.where(keep, leaf, jnp.nan) if eqx.is_inexact_array(leaf) else leaf, tree
    )


def _convert_to_arrays(source: AbstractSource) -> AbstractSource:
    """Undo what `tree_at` or `tree.map` can do: plain floats, mixed shapes, lost precision."""
    if not isinstance(source, AbstractSource):
        raise InputError(f"expected a jaxemri.Source, not {type(source).__name__}")
    values, shape = source.to_dict(), source.shape
    if all(
        isinstance(value, Array) and value.dtype == jnp.float64 and value.shape == shape
        for value in values.values()
    ):
        return source
    arrays = jnp.broadcast_arrays(*(as_float64(name, value) for name, value in values.items()))
    return source.from_unchecked(dict(zip(values, arrays, strict=True)))

"""The error raised for bad input, and the checks that several layers share.

JAX is imported where it is used, so that `jaxemri --help` does not wait for it.
"""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jax import Array


class InputError(ValueError):
    """Input that cannot be used. The message is one line and names the cause."""


@contextlib.contextmanager
def prefix_errors(error_location: object) -> Iterator[None]:
    """Put the file or the setting that is being read before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error_location}: {error}") from None


def is_concrete(*trees: Any) -> bool:
    """Whether every value is known now, rather than traced by `jit`, `vmap` or `grad`."""
    import jax.core

    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def convert_real_numbers(name: str, value: Any) -> "Array | np.ndarray":
    """As `as_float64`, but what is not JAX's stays on the host, where it is cheap to check."""
    import jax
    import jax.numpy as jnp

    if not isinstance(value, jax.Array):
        value = np.asarray(value) if is_concrete(value) else jnp.asarray(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "fiu":
        given = value if value.ndim else repr(value.item())
        raise InputError(f"{name} must be a real number or an array of them, not {given}")
    if value.dtype == np.float64 and not getattr(value, "weak_type", False):
        return value
    if jnp.issubdtype(value.dtype, jnp.inexact) and value.dtype != np.float64:
        raise InputError(f"{name} is {value.dtype}, but phases reach 1e6 rad and need float64")
    return value.astype(np.float64)


def as_float64(name: str, value: Any) -> "Array":
    """Convert numbers to float64, rejecting those that have already lost the digits."""
    import jax

    value = convert_real_numbers(name, value)
    # On a CPU, JAX may go on using the memory that it is given, and the caller may change theirs.
    return jax.device_put(value.copy()) if isinstance(value, np.ndarray) else value


def require_positive(name: str, value: Any) -> None:
    """Check a concrete setting, such as a duration."""
    number = convert_real_numbers(name, value)
    if is_concrete(value) and not (number.ndim == 0 and 0 < np.asarray(value) < np.inf):
        raise InputError(f"{name} must be one positive, finite number, not {value}")


def require_key(key: Any) -> None:
    import jax

    if not isinstance(key, jax.Array | np.ndarray):
        raise InputError(f"key must be a JAX random key, such as jax.random.key(0), not {key!r}")


def require_known(names: Iterable[str], known: Iterable[str], where: str) -> None:
    """Reject an unknown name, suggesting the closest known one."""
    known = list(known)
    by_lowercase = {name.lower(): name for name in known}
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
            hint = (
                f"did you mean {by_lowercase[close[0]]!r}?"
                if close
                else f"expected one of {', '.join(dict.fromkeys(known))}"
            )
            raise InputError(f"unknown name {name!r} in {where}; {hint}")


def format_spelling_hint(missing: str, given: Iterable[str]) -> str:
    """The end of a message about a `missing` name, if one of those given looks like it."""
    by_lowercase = {name.lower(): name for name in given}
    close = difflib.get_close_matches(missing.lower(), by_lowercase, n=1, cutoff=0.75)
    return f"; by {by_lowercase[close[0]]!r}, did you mean {missing!r}?" if close else ""

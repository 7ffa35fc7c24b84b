"""A noise spectrum that was measured from data."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..errors import InputError
from .detector import AbstractDetector

# One grid for every estimate, so that they share compiled code. Nodes are 4.6% apart.
LOG_FREQUENCIES = np.linspace(np.log(1e-5), 0, 256)


def compute_grid_position(log_f: Any) -> Any:
    return (log_f - LOG_FREQUENCIES[0]) / (LOG_FREQUENCIES[1] - LOG_FREQUENCIES[0])


def compute_log_psd(detector: AbstractDetector) -> np.ndarray:
    """The logarithm of the noise of A and E at `LOG_FREQUENCIES`."""
    tables, settings = jax.tree.flatten(detector)
    return _compute_log_psd(detector) if tables else _get_cached_log_psd(settings).copy()


@functools.lru_cache(maxsize=256)
def _get_cached_log_psd(settings: Any) -> np.ndarray:
    """Conditioning data evaluates the same few dozen designs many times."""
    return _compute_log_psd(jax.tree.unflatten(settings, []))


def _compute_log_psd(detector: AbstractDetector) -> np.ndarray:
    return np.log(np.asarray(detector.psd(np.exp(LOG_FREQUENCIES))) + 1e-300)


class EstimatedPSD(eqx.Module):
    """The logarithm of the noise over the instrument's design, at `LOG_FREQUENCIES`."""

    log_ratio: Array

    def __init__(self, log_ratio: Any) -> None:
        values = np.asarray(log_ratio, float)
        if values.shape != LOG_FREQUENCIES.shape or not np.isfinite(values).all():
            raise InputError(f"an estimated PSD needs {len(LOG_FREQUENCIES)} finite numbers")
        self.log_ratio = jnp.asarray(values)

    def compute_ratio(self, f: Array, _nominal: Callable[[Array, str], Array]) -> Array:
        """As `TabulatedPSD.compute_ratio`, with no search for the row."""
        last = len(LOG_FREQUENCIES) - 1
        position = jnp.clip(compute_grid_position(jnp.log(f)), 0, last)
        below = jnp.minimum(position.astype(jnp.int32), last - 1)
        low, high = self.log_ratio[below], self.log_ratio[below + 1]
        return jnp.exp(low + (position - below) * (high - low)).astype(f.dtype)

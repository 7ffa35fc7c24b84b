"""Formatting of results, for terminals and notebooks."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..errors import is_concrete

_LEVELS = {"low": 0.16, "median": 0.5, "high": 0.84}


def has_concrete_values(module: Any) -> bool:
    """Return False if `module` is traced, or only marks the fields to map or differentiate."""
    leaves = jax.tree.leaves(module, is_leaf=lambda leaf: leaf is None)
    return is_concrete(leaves) and all(map(eqx.is_array_like, leaves))


def format_range(values: Any, number_format: str) -> str:
    """Format one number, or the range of a batch."""
    values = np.unique(values)
    numbers = values[~np.isnan(values)]
    ends = [format(x, number_format) for x in (numbers[[0, -1]] if len(numbers) > 1 else numbers)]
    return " or ".join(filter(None, [" to ".join(ends), "nan" * (len(numbers) < len(values))]))


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_fields(title: str, values: Mapping[str, str], units: Mapping[str, str] = {}) -> str:
    """Format a line for each name, with its unit if it has one."""
    width = max([9, *map(len, values)])
    lines = (f"{k:>{width}} = {value} {units.get(k, '')}".rstrip() for k, value in values.items())
    return "\n".join([title, *lines])


def summarize_interval(draws: np.ndarray) -> dict[str, float]:
    """Return the `median`, and the `low` and `high` ends of the central 68%."""
    return {name: float(np.quantile(draws, level)) for name, level in _LEVELS.items()}

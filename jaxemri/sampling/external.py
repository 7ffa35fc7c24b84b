"""The likelihood in the forms that other samplers call."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._jax.batching import map_in_batches
from .._jax.compiling import jit
from ..errors import InputError
from ..likelihood.statistics import AbstractLikelihood
from ..prior import Prior
from ..ranges import Range
from ..waveform.source import AbstractSource
from .prior_density import add_default_distance

_BATCH_SIZE = 32


class BatchedLikelihood:
    """ln L of a prior's free parameters: by name, as an array, or on the unit cube.

    Each form takes any batch and returns NumPy values. A point that is invalid, outside the
    likelihood's tables or removed by the prior's cuts gives -inf. The distance has the default
    range of `sample` unless the prior gives one. Initial values hold at the prior's `t_ref`.

    Attributes:
        names: the free parameters, in the order of an array's last axis.
        ranges: the `low`, `high` and `scale` of each.
    """

    def __init__(self, likelihood: AbstractLikelihood, prior: Prior) -> None:
        if not isinstance(likelihood, AbstractLikelihood):
            raise InputError("a BatchedLikelihood needs a jaxemri.Likelihood and then its prior")
        self.likelihood, self._prior = likelihood, add_default_distance(prior)
        ranges = self._prior.ranges
        self.names = tuple(k for k in self._prior.names if ranges[k].low < ranges[k].high)
        self.ranges = {name: ranges[name] for name in self.names}

    def __call__(self, array: ArrayLike) -> Any:
        """Return ln L at points (..., len(names))."""
        points = self._validate_points(array)
        rows = points.reshape(-1, len(self.names))
        if not len(rows):
            return np.zeros(points.shape[:-1])
        # Two batch sizes are enough for every caller, so nothing is compiled again.
        batch_size = 1 if len(rows) == 1 else _BATCH_SIZE
        sources = map_in_batches(self.source, rows, batch_size)
        values = map_in_batches(self.likelihood, sources, batch_size)
        is_valid = ~np.isnan(values)
        if self._prior.cut_names and is_valid.any():
            is_valid[is_valid] = self._passes_cuts(sources[is_valid])
        return np.where(is_valid, values, -np.inf).reshape(points.shape[:-1])[()]

    def named(self, parameters: Mapping[str, ArrayLike]) -> Any:
        """Return ln L at numbers or arrays by name. Other entries are ignored."""
        if missing := [name for name in self.names if name not in parameters]:
            raise InputError(f"the parameters lack {', '.join(missing)}")
        return self(np.stack(np.broadcast_arrays(*(parameters[name] for name in self.names)), -1))

    def unit(self, cube: ArrayLike) -> Any:
        """Return ln L at points (..., len(names)) of the unit cube, where the prior is uniform."""
        points = self._validate_points(cube)
        is_inside = np.all((points >= 0) & (points <= 1), -1)
        return np.where(is_inside, self(self.from_unit(points)), -np.inf)[()]

    def from_unit(self, cube: ArrayLike) -> np.ndarray:
        """The prior transform: return the array of parameters at points of the unit cube."""
        points = self._validate_points(cube)
        rows, ranges = points.reshape(-1, len(self.names)), tuple(self.ranges.values())
        if not len(rows):
            return points
        values = map_in_batches(
            lambda batch: _transform_unit_cube(ranges, batch), rows, _BATCH_SIZE
        )
        return values.reshape(points.shape)

    def source(self, array: ArrayLike) -> Any:
        """Return the sources at points (..., len(names))."""
        return _make_sources(self._prior, self.names, self._validate_points(array))

    def _passes_cuts(self, sources: AbstractSource) -> np.ndarray:
        ranges = self._prior.orbital_ranges
        values = dict(zip(ranges, self._prior.solve_inspirals(sources)[1].T, strict=True))
        checks = [
            (values[name] >= ranges[name].low) & (values[name] <= ranges[name].high)
            for name in self._prior.cut_names
        ]
        return np.asarray(np.all(checks, axis=0))

    def _validate_points(self, array: ArrayLike) -> np.ndarray:
        points = np.asarray(array)
        if points.shape[-1:] != (len(self.names),):
            order = ", ".join(self.names)
            raise InputError(f"the last axis must hold {order}, but the shape is {points.shape}")
        if points.dtype.kind not in "iu" and points.dtype != np.float64:
            raise InputError(f"the points are {points.dtype}, but phases need float64")
        return points.astype(float)


@jit
def _make_sources(
    prior: Prior, names: tuple[str, ...], points: Float[Array, "*batch parameter"]
) -> AbstractSource:
    fixed = {name: prior.ranges[name].low for name in prior.names}
    return prior.make_source(fixed | {name: points[..., i] for i, name in enumerate(names)})


@jit
def _transform_unit_cube(
    ranges: tuple[Range, ...], cube: Float[Array, "point parameter"]
) -> Float[Array, "point parameter"]:
    return jnp.stack(
        [each.compute_quantile(cube[:, index]) for index, each in enumerate(ranges)], 1
    )

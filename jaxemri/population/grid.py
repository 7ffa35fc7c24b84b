"""Compresses weighted sums onto a grid, on which a density costs far less than at every point.

Each point divides its weight among the corners of its cell. The sum over the grid is then exactly
the original sum of the linearly interpolated density, and is never negative.
"""

import itertools
from collections.abc import Iterator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.memory import require_memory
from .integrals import Integrals
from .population import Distributions
from .schema import REDSHIFT, PopulationSchema

# Nodes along the central mass, the redshift and each other axis, by the number of axes. A fit that
# finds them too few sums every point instead.
_NODE_COUNTS = {2: (256, 96, 0), 3: (96, 48, 48), 4: (64, 24, 20)}
_COARSEST_NODE_COUNTS = (48, 16, 10)
_BYTES_PER_CORNER = 100  # at the peak, while the occupied nodes are sorted


class GridIntegral(eqx.Module):
    """One integral: `weights` has an axis for each of the `names`, with its nodes in `axes`."""

    names: tuple[str, ...] = eqx.field(static=True)
    axes: tuple[Array, ...]
    weights: Array

    def log_product(self, distributions: Distributions) -> Array:
        total, log_scale = self.weights.ravel(), 0.0
        for name, nodes in zip(self.names, self.axes, strict=True):
            log_density = jnp.asarray(distributions[name].log_prob(nodes))
            peak = jax.lax.stop_gradient(log_density).max()
            total = jnp.exp(log_density - peak) @ total.reshape(len(nodes), -1)
            log_scale += peak
        return log_scale + jnp.log(total[0])


class _GridAssignment:
    """The positions of the used points of some integrals, on the smallest grid that spans them."""

    def __init__(self, integrals: Integrals, schema: PopulationSchema) -> None:
        log_weight = np.asarray(integrals.log_weight)
        is_used = log_weight > -np.inf
        self.names = tuple(name for name in schema.limits if name in integrals.points)
        *leading_counts, other_count = _NODE_COUNTS.get(len(self.names), _COARSEST_NODE_COUNTS)
        self.shape = (*leading_counts, *[other_count] * (len(self.names) - 2))
        self.integral_index = np.nonzero(is_used)[2]
        self.log_scale = log_weight.max((0, 1))
        self._masses = schema.redshifted_masses.keys()
        self._weight = np.exp(log_weight[is_used] - self.log_scale[self.integral_index])
        self._values = [np.asarray(integrals.points[name])[is_used] for name in self.names]
        self.axes, self._positions = [], []
        transforms = dict.fromkeys(self._masses, (np.log, np.exp)) | {
            REDSHIFT: (np.log1p, np.expm1)
        }
        for name, values, size in zip(self.names, self._values, self.shape, strict=True):
            forward, inverse = transforms.get(name, (np.positive, np.positive))
            x = forward(values)
            nodes = np.linspace(x.min(), x.max(), size)
            self.axes.append(np.clip(inverse(nodes), values.min(), values.max()))
            self._positions.append(np.interp(x, nodes, np.arange(size)))

    def iterate_corners(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each corner of a cell, every point's flat grid index and its weight there."""
        for steps in itertools.product((0, 1), repeat=len(self.names)):
            weight, index = self._weight, []
            for axis, step in enumerate(steps):
                position = self._positions[axis]
                index.append(np.minimum(position.astype(int), self.shape[axis] - 2) + step)
                weight = weight * (1 - np.abs(position - index[-1]))
                if self.names[axis] in self._masses:  # the density per ln(mass) is smoother
                    weight = weight * self.axes[axis][index[-1]] / self._values[axis]
            yield np.asarray(np.ravel_multi_index(index, self.shape)), weight


def compress_to_dense_grid(integral: Integrals, schema: PopulationSchema) -> GridIntegral:
    """Compress one integral whose points fill a volume, as the selection's do."""
    grid = _GridAssignment(integral, schema)
    size = int(np.prod(grid.shape))
    weights = sum(np.bincount(index, weight, size) for index, weight in grid.iterate_corners())
    weights *= np.exp(grid.log_scale[0]) / float(integral.replicates[0])
    return jax.device_put(GridIntegral(grid.names, tuple(grid.axes), weights.reshape(grid.shape)))


def compress_to_sparse_grid(integrals: Integrals, schema: PopulationSchema) -> Integrals:
    """Compress integrals that each occupy few nodes, as events do, if that halves their size."""
    point_count, corner_count = (
        int(np.isfinite(np.asarray(integrals.log_weight)).sum()),
        2 ** len(integrals.points),
    )
    byte_count = point_count * corner_count * _BYTES_PER_CORNER
    require_memory(
        f"a fit to {point_count:,} samples of events", "thin the samples", host=byte_count
    )
    grid = _GridAssignment(integrals, schema)
    size = int(np.prod(grid.shape))
    node, weight = (np.concatenate(parts) for parts in zip(*grid.iterate_corners(), strict=True))
    event = np.tile(grid.integral_index, corner_count)
    occupied, inverse = np.unique(event * size + node, return_inverse=True)
    event, node = np.divmod(occupied, size)
    row = np.arange(len(event)) - np.searchsorted(event, event)
    shape = (1, int(row.max()) + 1, len(integrals.replicates))
    if 2 * np.prod(shape) > integrals.log_weight.size:
        return integrals
    log_weight, flat_index = np.full(shape, -np.inf), np.full(shape, node[0])
    with np.errstate(divide="ignore"):
        log_weight[0, row, event] = np.log(np.bincount(inverse, weight)) + grid.log_scale[event]
    flat_index[0, row, event] = node
    axes = zip(grid.names, grid.axes, np.unravel_index(flat_index, grid.shape), strict=True)
    points = {name: axis[index] for name, axis, index in axes}
    return jax.device_put(Integrals(points, log_weight, integrals.replicates))  # pyright: ignore

"""Finds the other sky positions from which nearly the same signal could have come."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from .._jax.batching import map_in_batches
from .._jax.compiling import jit_unoptimized
from ..inference.orbit_coordinates import OrbitChart
from ..inference.symmetries import compute_sky_direction, list_sky_mirrors
from ..likelihood.statistics import AbstractLikelihood
from ..waveform.parameters import Role
from ..waveform.polarisation import WaveFrame
from ..waveform.source import AbstractSource

_GRID_POINT_COUNT = 636  # about 8 degrees apart
_BATCH_SIZE = 32
_COS_CELL_RADIUS, _COS_NEIGHBOUR_RADIUS = np.cos([0.1, 0.25])  # one cell, and its neighbours
_MAX_GRID_PEAK_COUNT = 12
_MIN_POWER_FRACTION = 0.7  # of the source's own SNR^2; a peak loses less at its nearest grid point


class SkyScan(NamedTuple):
    log_likelihood: float  # at the source's own position
    fits: list[AbstractSource]  # at that position, and then at the promising ones, best first


def scan_sky(
    likelihood: AbstractLikelihood,
    orbit_chart: OrbitChart,
    source: AbstractSource,
    grid_point_count: int = _GRID_POINT_COUNT,
) -> SkyScan:
    """Fit the orientation, phases and distance at the sky mirrors and on a Fibonacci grid."""
    mirrors = list_sky_mirrors(*map(float, source.get_direction(Role.SKY)))
    index = np.arange(grid_point_count)
    grid = np.c_[np.arcsin((2 * index + 1) / grid_point_count - 1), np.pi * (3 - 5**0.5) * index]
    positions = np.vstack([mirrors, grid])
    rho, fits = map_in_batches(
        lambda batch: _fit_positions(likelihood, orbit_chart, source, batch), positions, _BATCH_SIZE
    )
    rho = np.nan_to_num(rho)

    directions = compute_sky_direction(*positions.T)
    is_peak = rho >= np.where(directions @ directions.T > _COS_NEIGHBOUR_RADIUS, rho, 0).max(1)
    peaks = [i for i in np.argsort(-rho) if is_peak[i] and i >= len(mirrors)]
    others = sorted((*range(1, len(mirrors)), *peaks[:_MAX_GRID_PEAK_COUNT]), key=lambda i: -rho[i])
    chosen = [i for i in (0, *others) if rho[i] > _MIN_POWER_FRACTION * rho[0]]
    sources = [jax.tree.map(lambda leaf, i=i: np.asarray(leaf[i]), fits) for i in chosen]
    return SkyScan(float(rho[0] / 2), sources)


def is_near_any(source: AbstractSource, others: Sequence[AbstractSource]) -> bool:
    """Whether one of `others` lies within about one grid cell of `source` on the sky."""
    positions = np.array([each.get_direction(Role.SKY) for each in (source, *others)])
    directions = compute_sky_direction(*positions.T)
    return bool(np.any(directions[1:] @ directions[0] > _COS_CELL_RADIUS))


@jit_unoptimized
def _fit_positions(
    likelihood: AbstractLikelihood,
    orbit_chart: OrbitChart,
    source: AbstractSource,
    positions: Float[Array, "position 2"],
) -> tuple[Float[Array, " position"], AbstractSource]:
    """Return rho and the best source at each position, for the orbit received as `source`'s is."""
    model = likelihood.bank.model
    coordinates = orbit_chart.compute_coordinates(source, model)

    def fit_position(position: Array) -> tuple[Array, AbstractSource]:
        orbit = orbit_chart.compute_parameters(
            model, coordinates, -WaveFrame.from_direction(*position).k
        )
        moved = source.replace(**orbit, **source.convert_direction(Role.SKY, *position))
        return likelihood.maximize_single(moved, likelihood.bank.solve_inspiral(moved))[0]

    return jax.vmap(fit_position)(positions)

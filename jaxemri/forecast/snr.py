"""The optimal signal-to-noise ratio, integrated along each track."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from .._jax.numerics import materialize, sum_unrolled
from ..detectors.network import Detectors
from ..detectors.quadrature import Quadrature
from ..detectors.tdi import DEFAULT_DETECTOR
from ..detectors.view import DetectorFrameOrbit
from ..waveform.harmonics import Multiplets, reduce_groups
from ..waveform.model import AbstractModel, resolve_model
from ..waveform.per_source import per_source
from ..waveform.source import AbstractSource
from .observation import ObservationConfig, compute_precession_coherence, safe_sqrt


def snr(
    source: AbstractSource,
    *,
    duration: Any,
    detector: Detectors = DEFAULT_DETECTOR,
    model: AbstractModel | None = None,
    start: Any = 0.0,
) -> Array:
    """The SNR in A and E together, over `duration` [s] from `start`, in a detector or network."""
    return compute_observed_snr(
        source,
        ObservationConfig.from_window(detector, resolve_model(source, model), start, duration),
    )


@per_source(chunk=16)
def compute_observed_snr(source: AbstractSource, config: ObservationConfig) -> tuple[Array, Array]:
    inspiral = config.solve_inspiral(source)
    groups, max_n, cause = config.plan_harmonics(source, inspiral)

    def accumulate_power(total: Array, view: DetectorFrameOrbit, grid: Quadrature) -> Array:
        return total + _integrate_power(view, grid, groups, max_n)

    return safe_sqrt(config.reduce_nodes(accumulate_power, jnp.zeros(()), source, inspiral)), cause


def _integrate_power(
    view: DetectorFrameOrbit, grid: Quadrature, groups: Multiplets, max_n: Array
) -> Array:
    kernel = materialize(
        grid.compute_pair_weights(*compute_precession_coherence(view, grid, len(groups.m)))
    )

    def accumulate_power(total: Array, group: Multiplets) -> Array:
        tracks = view.compute_tracks(group)
        indices = [(m, n) for m in range(len(group.m)) for n in range(m + 1)]
        pairs = ((kernel[m - n] * tracks[..., m, :]).dot(tracks[..., n, :]) for m, n in indices)
        return total + materialize(sum_unrolled(pairs) * group.weight[:, None]).sum()

    total = reduce_groups(accumulate_power, jnp.zeros(()), groups, max_n)
    return total / len(view.detector.averaging_time_offsets)

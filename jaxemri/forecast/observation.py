"""The set-up that SNRs and Fisher matrices share: a window, and each detector's nodes in it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import any_in_batch
from ..constants import YEAR
from ..detectors.detector import AbstractDetector
from ..detectors.network import Detectors, Network
from ..detectors.quadrature import Quadrature
from ..detectors.view import (
    DetectorFrameOrbit,
    compute_wave_frame,
    find_visible_span,
    solve_window_inspiral,
)
from ..errors import InputError, as_float64, is_concrete, require_positive
from ..waveform.harmonics import Multiplets
from ..waveform.inspiral import Inspiral
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource

_KNOT_COUNT = 32
_UNDAMPED_CYCLES, _DAMPING_CYCLES = (
    50.0,
    200.0,
)  # cycles of alpha before and while its beats are damped
_MAX_TRACED_DURATION = 10 * YEAR
# With this many cycles of alpha the m are neither merged nor resolved, and their beats need more
# nodes.
_BEATING_CYCLES, _BEATING_PARTS = (0.5, 25.0), 4


def parse_window(start: Any, duration: Any) -> tuple[Array, Array, float]:
    """A window's start and stop, and a concrete bound on its length that few windows change."""
    require_positive("duration", duration)
    max_duration = _MAX_TRACED_DURATION
    if is_concrete(duration):
        max_duration = float(np.ceil(2 * float(duration) / YEAR)) * YEAR / 2
        if max_duration > 10 * _MAX_TRACED_DURATION:
            raise InputError(f"duration is in seconds and at most 100 years, not {duration}")
    start = as_float64("start", start)
    if start.ndim or (is_concrete(start) and not np.isfinite(start)):
        raise InputError(f"start must be one finite number, not {start}")
    return start, start + as_float64("duration", duration), max_duration


class ObservationConfig(eqx.Module):
    """The detectors, the window and the model. `refinement` multiplies the knots and nodes."""

    network: Network
    model: AbstractModel
    start: Array
    stop: Array
    max_duration: float = eqx.field(static=True)
    refinement: int = eqx.field(default=1, static=True)

    @classmethod
    def from_window(
        cls,
        detector: Detectors,
        model: AbstractModel,
        start: Any,
        duration: Any,
        refinement: int = 1,
    ) -> "ObservationConfig":
        network, (start, stop, max_duration) = Network(detector), parse_window(start, duration)
        if is_concrete(network, start, stop):
            for member in network.detectors:
                member.require_known_orbit(float(start), float(stop))
        return cls(network, model, start, stop, max_duration, refinement)

    def solve_inspiral(self, source: AbstractSource) -> Inspiral:
        knots = _KNOT_COUNT * min(self.refinement, 2)
        return solve_window_inspiral(source, self.model, self.start, self.stop, knots)

    def plan_harmonics(
        self, source: AbstractSource, inspiral: Inspiral
    ) -> tuple[Multiplets, Array, Array]:
        """The groups to sum, the highest harmonic, and the source's cause."""
        return self.model.plan_harmonics(source, inspiral, self.start, self.stop, sparse=True)

    def reduce_nodes[Total](
        self,
        add_nodes: Callable[[Total, DetectorFrameOrbit, Quadrature], Total],
        total: Total,
        source: AbstractSource,
        inspiral: Inspiral,
    ) -> Total:
        """Accumulate over each detector's nodes, and its view of the source at them."""

        def add_detector(total: Total, detector: AbstractDetector) -> Total:
            span = find_visible_span(
                inspiral, detector, compute_wave_frame(source), self.start, self.stop
            )
            cycles = jnp.abs(jnp.diff(inspiral.evaluate_phase_cycles(jnp.stack(span))[2])[0])
            min_timescale = self.model.min_relative_timescale * (span[1] - span[0])
            timescale = jnp.maximum(inspiral.time_map.timescale, min_timescale)
            time_map = dataclasses.replace(inspiral.time_map, timescale=timescale)
            has_slow_beats = (cycles > _BEATING_CYCLES[0]) & (cycles < _BEATING_CYCLES[1])
            parts = self.refinement * jnp.where(has_slow_beats, _BEATING_PARTS, 1)

            def add_part(total: Total, part: Array) -> Total:
                panel_fraction = jnp.minimum(jnp.stack([part, part + 1]) / parts, 1)
                grid = Quadrature.from_span(
                    time_map, detector, *span, self.max_duration, panel_fraction
                )
                return add_nodes(
                    total, DetectorFrameOrbit(source, self.model, detector, inspiral, grid.t), grid
                )

            def visit_part(total: Total, part: Array) -> tuple[Total, None]:
                is_needed = any_in_batch(part < parts)
                return jax.lax.cond(is_needed, add_part, lambda total, _: total, total, part), None

            every_part = jnp.arange(float(self.refinement * _BEATING_PARTS))
            return jax.lax.scan(visit_part, total, every_part)[0]

        return functools.reduce(add_detector, self.network.detectors, total)


def compute_precession_coherence(
    view: DetectorFrameOrbit, grid: Quadrature, count: int
) -> tuple[Array, Array]:
    """`Quadrature.average_precession` for `count` sidebands, with alpha's initial value added."""
    alpha_cycles, coherence = grid.narrow_cells(view.orbit).average_precession(view.orbit, count)
    # Over many cycles the beats are a ripple of under 5e-4 in the SNR, but one so fast in the
    # parameters that it would swamp the SNR's derivatives. It is averaged out.
    cycles = jnp.abs((view.orbit.frequencies[2] * grid.weight).sum())
    cycles = jnp.maximum(cycles - _UNDAMPED_CYCLES, 0)
    coherence *= jnp.exp(-((np.arange(count)[:, None] * cycles / _DAMPING_CYCLES) ** 2))
    return alpha_cycles + view.model.get_initial_phases(view.source)[2], coherence


def safe_sqrt(x: Array) -> Array:
    """The square root, but 0 with a derivative of 0 at or below 0."""
    is_not_positive = x <= 0
    return jnp.where(is_not_positive, 0, jnp.sqrt(jnp.where(is_not_positive, 1, x)))

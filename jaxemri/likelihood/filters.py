"""Matched filters for each track: all that the data say about one orbit and sky position."""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import chebyshev_fit, chebyshev_nodes, chebyshev_sum, cos_sin, materialize
from .._jax.split_complex import SplitComplex
from ..data.mask import Exposure
from ..detectors.detector import AbstractDetector
from ..detectors.quadrature import Quadrature
from ..detectors.view import (
    DetectorFrameOrbit,
    compute_wave_frame,
    find_visible_span,
    solve_window_inspiral,
)
from ..waveform.harmonics import Multiplets
from ..waveform.inspiral import Inspiral, LogTimeMap, Orbit
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .planning import NYQUIST_MARGIN_FACTOR, Resolution, compute_typical_jerk
from .segments import Segments, TableSegments
from .tables import CELL_MIDDLES, NODE_POSITIONS, NODE_WEIGHTS, Tables


def _compute_frequency_change(f: Array) -> Array:
    """How far a frequency moves from one knot to the next."""
    return jnp.abs(jnp.asarray(jnp.gradient(f, axis=-1))) + 1e-12


class Filters(eqx.Module):
    """(d|h) and (h|h) at 1 Gpc, before the orientation and the initial phases enter.

    Let p and q run over each circular polarisation's multipoles, and j over the multiplets. With
    y the model's polarisation factors times exp(i m alpha), and the initial phases Phi and gamma:

        (d|h) = Re sum of outputs[p, j, m] y[p, j, m] exp(i (n Phi + l gamma))
        (h|h) = Re sum of gram[k][p, q, j, m] y[p, j, m + k] conj(y[q, j, m])

    Where y does not depend on j, the Gram matrices are already summed over it.
    """

    outputs: SplitComplex
    gram: tuple[SplitComplex, ...]
    multiplets: Multiplets


class SegmentedOrbit(eqx.Module):
    """One source's orbit at a few knots, and its segments of the data."""

    view: DetectorFrameOrbit  # at the knots
    segments: Segments
    position: Array  # of each (node, slot) on the clock of the knots
    phase_cycles: Array  # (3, node, slot)
    is_covered: Array  # whether the segments and harmonics contain the whole signal


class AbstractBank(eqx.Module):
    """One data set, condensed for filtering, with the harmonics to look for in it."""

    resolution: Resolution
    model: AbstractModel
    detector: AbstractDetector
    multiplets: Multiplets
    power_fractions: Array  # the largest fraction of SNR^2 that each multiplet may take
    start: float = eqx.field(static=True)  # of the data [s]
    duration: float = eqx.field(static=True)
    exposure: Exposure = eqx.field(kw_only=True)

    @abc.abstractmethod
    def segment_orbit(self, source: AbstractSource, inspiral: Inspiral) -> SegmentedOrbit: ...

    @abc.abstractmethod
    def look_up(self, segmented: SegmentedOrbit, dtype: Any) -> tuple[SplitComplex, Array]:
        """Weights times exp(i Phase) as (stream, multiplet, m, node, slot), and their validity."""

    @property
    def window(self) -> tuple[Array, Array]:
        return jnp.array(self.start), jnp.array(self.start + self.duration)

    def observe_orbit(
        self, source: AbstractSource, inspiral: Inspiral, time_map: LogTimeMap
    ) -> DetectorFrameOrbit:
        """The source at 1 Gpc, at the knots of a clock."""
        at_one_gpc = source.replace_unchecked(**{source.get_names(Role.DISTANCE)[0]: jnp.ones(())})
        t = materialize(time_map.to_time(chebyshev_nodes(self.resolution.response_knots)))
        return DetectorFrameOrbit(at_one_gpc, self.model, self.detector, inspiral, t)

    def compute_interpolation_weights(self, position: Array, dtype: Any) -> Array:
        """The weights (knot, ...) that interpolate from the knots to positions on their clock."""
        knots = self.resolution.response_knots
        angles = materialize(jnp.arccos(jnp.clip(position, -1, 1)) / (2 * np.pi))
        chebyshevs = cos_sin(np.arange(knots).reshape(-1, *(1,) * angles.ndim) * angles, dtype)[0]
        return jnp.tensordot(chebyshev_fit(knots).astype(dtype), chebyshevs, 1, precision="highest")

    def solve_inspiral(self, source: AbstractSource) -> Inspiral:
        return solve_window_inspiral(source, self.model, *self.window, self.resolution.orbit_knots)

    def compute_filters(
        self, source: AbstractSource, inspiral: Inspiral, dtype: Any
    ) -> tuple[Filters, Array]:
        """The filters of a source, and whether the tables cover it."""
        segmented = self.segment_orbit(source, inspiral)
        terms, is_covered = self.look_up(segmented, dtype)

        # Amplitudes are known at the knots only, so sums over the nodes are moved onto the knots.
        lagrange = materialize(
            self.compute_interpolation_weights(segmented.position.ravel(), dtype).T
        )

        def project_onto_knots(x: Array) -> Array:
            rows = x.reshape(*x.shape[:-2], -1)
            if rows.size == len(lagrange):  # XLA is slow at a matrix product with one row
                return materialize((rows[..., None] * lagrange).sum(-2))
            return materialize(jnp.matmul(rows, lagrange, precision="highest"))

        tracks = segmented.view.compute_basis_tracks(self.multiplets, dtype)
        terms = materialize(terms).map(project_onto_knots)
        outputs = materialize((tracks * terms[:, None]).sum(0)).map(lambda x: x.sum(-1))

        kernel = self.compute_pair_weights(segmented).astype(dtype).map(project_onto_knots)
        in_band = materialize(jnp.sqrt(self.compute_in_band_fraction(segmented.view).astype(dtype)))
        gram, count = [], len(self.multiplets.m)
        is_shared = self.model.compute_polarisations(source, self.multiplets).real.shape[2] == 1
        for offset in range(self.resolution.m_offset_count):
            upper, lower = (
                tracks[:, :, None, :, offset:],
                tracks[:, None, :, :, : count - offset].conj(),
            )
            pair_in_band = in_band[:, offset:] * in_band[:, : count - offset]
            pairs = (upper[0] * lower[0] + upper[1] * lower[1]) * pair_in_band
            pairs = pairs.sum(2)[:, :, None] if is_shared else pairs
            gram.append(materialize(materialize(pairs) * kernel[offset]).map(lambda x: x.sum(-1)))

        has_no_signal = inspiral.end <= self.window[0]
        outputs, gram = materialize(
            jax.tree.map(lambda x: jnp.where(has_no_signal, 0, x), (outputs, gram))
        )
        return Filters(outputs, tuple(gram), self.multiplets), is_covered | has_no_signal

    def compute_in_band_fraction(self, view: DetectorFrameOrbit) -> Array:
        """The fraction of each knot's neighbourhood in which a track is within the data's band."""
        f = jax.lax.stop_gradient(self.multiplets.combine_fundamentals(view.frequencies))
        low, high = self.resolution.analysis_band
        return jnp.clip(0.5 + jnp.minimum(f - low, high - f) / _compute_frequency_change(f), 0, 1)

    def compute_observed_time(self, segments: Segments) -> Array:
        """The seconds of data in the cell of each node: (node, slot)."""
        middle, half = (
            segments.compute_times(CELL_MIDDLES),
            NODE_WEIGHTS[:, None] * segments.length / 4,
        )
        return self.exposure.integrate_between(middle - half, middle + half) * segments.is_used

    def compute_pair_weights(self, segmented: SegmentedOrbit) -> SplitComplex:
        """Quadrature weights (offset, node, slot) for the product of two m, by their offset."""
        segments, offset_count = segmented.segments, self.resolution.m_offset_count
        weight = self.compute_observed_time(segments)
        if offset_count == 1:
            return SplitComplex(weight[None], jnp.zeros_like(weight)[None])
        t, alpha = segments.compute_times(NODE_POSITIONS), segmented.phase_cycles[2]
        rate = jnp.broadcast_to((alpha[-1] - alpha[0]) / (t[-1] - t[0]), (3, *t.shape))
        cells = Quadrature(t.ravel(), weight.ravel(), segments.compute_times(CELL_MIDDLES).ravel())
        orbit = Orbit(segmented.phase_cycles.reshape(3, -1), rate.reshape(3, -1), jnp.zeros(t.size))
        kernel = cells.compute_pair_weights(*cells.average_precession(orbit, offset_count))
        return kernel.map(lambda x: x.reshape(offset_count, *t.shape))


class FilterBank(AbstractBank):
    """Filters for every source of a prior, from its `Tables`."""

    tables: Tables

    def segment_orbit(self, source: AbstractSource, inspiral: Inspiral) -> SegmentedOrbit:
        layout, knots = self.tables.layout, self.resolution.response_knots
        start, stop = self.window
        fixed = jax.lax.stop_gradient((inspiral, compute_wave_frame(source)))
        first, last = find_visible_span(fixed[0], self.detector, fixed[1], start, stop)
        has_no_plunge = len(layout.counts) == 1  # no source of the prior ends in the data
        if has_no_plunge:
            time_map = LogTimeMap(start, stop, stop - start)
        else:
            time_map = fixed[0].time_map.restrict_to_interval(first, jnp.maximum(last, first + 1))
        view = self.observe_orbit(source, inspiral, time_map)

        if has_no_plunge:
            usage, is_covered = (
                jnp.array([[0.0], [layout.segment_capacity]]),
                (first == start) & (last == stop),
            )
        else:
            usage = layout.compute_usage(
                view.t, *self._compute_chirp_and_jerk(view, time_map), first, last
            )
            is_covered = (usage[1] - usage[0]).sum() <= layout.segment_capacity
        min_e, max_e = self.resolution.eccentricities
        is_covered &= jnp.all((view.orbit.e >= min_e) & (view.orbit.e <= max_e))
        segments = TableSegments.from_usage(layout, usage)
        position = materialize(
            time_map.to_position(
                jnp.clip(segments.compute_times(NODE_POSITIONS), time_map.start, time_map.stop)
            )
        )
        series = materialize((view.orbit.phase_cycles @ chebyshev_fit(knots)).T)
        return SegmentedOrbit(
            view, segments, position, chebyshev_sum(series[..., None, None], position), is_covered
        )

    def _compute_chirp_and_jerk(
        self, view: DetectorFrameOrbit, time_map: LogTimeMap
    ) -> tuple[Array, Array]:
        """The steepest chirp and the typical f'' among the tracks in band, at the knots."""
        knots = self.resolution.response_knots
        slopes = np.polynomial.chebyshev.chebder(chebyshev_fit(knots).T)
        derivative = np.polynomial.chebyshev.chebval(chebyshev_nodes(knots), slopes)
        frequencies = jax.lax.stop_gradient(view.orbit.frequencies)
        chirps = frequencies @ derivative / time_map.compute_time_derivative(view.t)
        jerks = chirps @ derivative / time_map.compute_time_derivative(view.t)
        f, chirp, jerk = (
            self.multiplets.combine_fundamentals(x) for x in (frequencies, chirps, jerks)
        )
        # A track counts until it is well clear of the band, as it may leave between two knots.
        frequency_change = _compute_frequency_change(f)
        in_band = (f + frequency_change > self._lookup_band[0]) & (
            f - frequency_change < self._lookup_band[1]
        )
        return jnp.abs(chirp * in_band).max((0, 1)), compute_typical_jerk(
            self.power_fractions, jerk * in_band
        )

    @property
    def _lookup_band(self) -> tuple[float, float]:
        low, high = self.resolution.analysis_band
        return low, NYQUIST_MARGIN_FACTOR * high

    def look_up(self, segmented: SegmentedOrbit, dtype: Any) -> tuple[SplitComplex, Array]:
        assert isinstance(segmented.segments, TableSegments)
        terms, found = self.tables.look_up(
            segmented.segments, segmented.phase_cycles, self.multiplets, self._lookup_band, dtype
        )
        return terms, found & segmented.is_covered

"""The likelihood near one source, from the data heterodyned by that source's tracks.

    weight[node] = integral over a segment of conj(data) exp(i reference Phase) Lagrange[node] dt

A nearby track differs from the reference by a slow factor, which the segment's Gauss nodes
interpolate. So these tables are small, smooth in every parameter and indifferent to the chirp, and
their shapes do not depend on the source.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit
from .._jax.numerics import materialize
from .._jax.split_complex import SplitComplex
from ..data.container import Data
from ..data.whitening import MIN_ANALYSIS_FREQUENCY
from ..detectors.detector import AbstractDetector
from ..detectors.view import MAX_DELAY, DetectorFrameOrbit, compute_wave_frame
from ..errors import InputError
from ..prior import Prior
from ..waveform.harmonics import Multiplets
from ..waveform.inspiral import Inspiral, LogTimeMap
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .filters import AbstractBank, SegmentedOrbit
from .planning import Resolution, TrackStatistics, compute_track_statistics, match_shapes
from .quadrupole_angles import AngleGrid
from .segments import NODES, Segments, compute_segment_progress
from .statistics import AbstractLikelihood
from .tables import NODE_POSITIONS, compute_band_streams

_CHUNK = 16  # samples, over which a track's frequency is taken as constant
_BLOCK = 4096  # chunks that are filtered at once
# Four nodes follow half a cycle a segment. Further from the reference a track is tapered to 0.
_BANDWIDTH_TAPER = (0.7, 1.3)  # cycles a segment
_SEGMENT_COUNT = 16  # enough across a posterior
_PARTS_PER_SEGMENT = 1024  # of a segment, in which its gaps are resolved
_LAGRANGE = np.linalg.inv(np.vander(NODE_POSITIONS))


@dataclasses.dataclass(frozen=True)
class Band:
    """The whitened data between two frequencies, cut into chunks."""

    data: Data
    limits: np.ndarray  # Hz
    blocks: list[SplitComplex]  # each (sample, stream, chunk): conj(data) dt

    @classmethod
    def from_data(cls, data: Data, low: float, high: float) -> "Band":
        first_bin = max(math.floor(low * data.duration), 0)
        bins = min(high, 0.5 / data.dt) * data.duration - first_bin
        samples = _CHUNK * _BLOCK * max(math.ceil(bins / (_CHUNK * _BLOCK)), 2)
        streams = compute_band_streams(data, first_bin, samples).conj() * (data.duration / samples)
        blocks = streams.astype(np.complex64).reshape(2, -1, _BLOCK, _CHUNK).transpose(1, 3, 0, 2)
        limits = np.array([first_bin, min(first_bin + samples, data.samples / 2)]) / data.duration
        return cls(
            data, limits, [jax.device_put(SplitComplex.from_complex(block)) for block in blocks]
        )

    @property
    def edges(self) -> np.ndarray:
        """The times between the chunks."""
        return self.data.t0 + np.linspace(0, self.data.duration, len(self.blocks) * _BLOCK + 1)


@jit
def _filter_chunks(
    block: SplitComplex,
    t: Array,
    grid: Array,
    reference: tuple[AbstractSource, AbstractModel, AbstractDetector, Inspiral],
    multiplets: Multiplets,
) -> tuple[SplitComplex, Array, Array]:
    """Each track's filter (stream, multiplet, m, chunk), the phases, and if the source emits."""
    source, _, detector, inspiral = reference
    start, step, low, high = grid
    view = DetectorFrameOrbit(*reference, t)
    f = multiplets.combine_fundamentals(view.frequencies)
    cycles = multiplets.combine_fundamentals(view.orbit.phase_cycles) - low * (t - start)
    cycles_per_sample = (f - low) * step
    is_in_band = (f > jnp.maximum(low, MIN_ANALYSIS_FREQUENCY)) & (f < high)
    first = (
        SplitComplex.from_phase_cycles(cycles - cycles_per_sample * (_CHUNK - 1) / 2, jnp.float32)
        * is_in_band
    )
    first, rotation = materialize(
        (first, SplitComplex.from_phase_cycles(cycles_per_sample, jnp.float32))
    )
    total = block[-1, :, None, None]
    for sample in reversed(range(_CHUNK - 1)):
        total = total * rotation + block[sample, :, None, None]
    is_active = inspiral.is_active(t - detector.delay(t, compute_wave_frame(source)))
    return total * first, view.orbit.phase_cycles, is_active


class HeterodyneBank(AbstractBank):
    """Filters for the sources near one reference. Each is taken to end when the reference does."""

    time_map: LogTimeMap
    segments: Segments
    phase_cycles: Array  # the reference's phases (3, node, slot)
    weights: SplitComplex  # (stream, multiplet, m, node, slot)

    @classmethod
    def from_band(
        cls,
        band: Band,
        source: AbstractSource,
        inspiral: Inspiral,
        model: AbstractModel,
        multiplets: Multiplets,
        power_fractions: np.ndarray,
        resolution: Resolution,
        segment_count: int,
    ) -> "HeterodyneBank":
        data, edges = band.data, band.edges
        t, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
        grid = np.array([data.t0, width / _CHUNK, *band.limits])
        fixed = (grid, (source, model, data.detector, inspiral), multiplets)

        def evaluate_reference(times: np.ndarray) -> tuple[np.ndarray, ...]:
            """The reference's phases, and whether it emits."""
            found = _filter_chunks(band.blocks[0], np.resize(times, _BLOCK), *fixed)
            return tuple(np.asarray(x)[..., : times.size] for x in found[1:])

        # Only near its ends does the delay decide whether the signal is present.
        is_active = (t > inspiral.begin) & (t < inspiral.end)
        is_near_edge = np.minimum(np.abs(t - inspiral.begin), np.abs(t - inspiral.end)) < MAX_DELAY
        if is_near_edge.any():
            is_active[is_near_edge] = evaluate_reference(t[is_near_edge])[1]
        if not is_active.any():
            raise InputError(
                f"the source has no signal in these data: it spans t = {inspiral.begin:.9g} to "
                f"{inspiral.end:.9g} s, and the data span t = {edges[0]:.9g} to {edges[-1]:.9g} s"
            )
        first, stop = np.flatnonzero(is_active)[[0, -1]] + [0, 1]

        ends = edges[first : stop + 1]
        progress = compute_segment_progress(ends, inspiral.time_map)
        cuts = first + np.searchsorted(progress, np.linspace(0, 1, segment_count + 1) - 1e-9)
        length, middle = np.diff(edges[cuts]), (edges[cuts[1:]] + edges[cuts[:-1]]) / 2
        segments: Any = Segments(middle, np.maximum(length, 1e-3 * width), length > 0)  # pyright: ignore

        weights = np.zeros((2, 2, len(power_fractions), len(multiplets.m), NODES, segment_count))
        for index in range(first // _BLOCK, (stop - 1) // _BLOCK + 1):
            times = t[index * _BLOCK :][:_BLOCK]
            sums = _filter_chunks(band.blocks[index], times, *fixed)[0].map(np.asarray)
            inside = np.clip(cuts - index * _BLOCK, 0, _BLOCK)
            for segment in np.flatnonzero(np.diff(inside)):
                chunks = slice(*inside[segment : segment + 2])
                x = 2 * (times[chunks] - middle[segment]) / segments.length[segment]
                lagrange = np.vander(x, NODES) @ _LAGRANGE
                weights[..., segment] += [z[..., chunks] @ lagrange for z in (sums.real, sums.imag)]
        cycles = evaluate_reference(segments.compute_times(NODE_POSITIONS))[0].reshape(
            3, NODES, segment_count
        )
        timescale = inspiral.time_map.timescale + max(inspiral.time_map.stop - ends[-1], 0)
        time_map = LogTimeMap(*map(np.asarray, (ends[0], ends[-1], timescale)))  # pyright: ignore
        own = jax.device_put((time_map, segments, cycles, SplitComplex(*weights)))
        common = (
            model,
            data.detector,
            multiplets,
            jax.device_put(power_fractions),
            data.t0,
            data.duration,
        )
        return cls(resolution, *common, *own, exposure=data.exposure)

    def segment_orbit(self, source: AbstractSource, inspiral: Inspiral) -> SegmentedOrbit:
        t = self.segments.compute_times(NODE_POSITIONS)
        emitted = materialize(t - self.detector.delay(t, compute_wave_frame(source)))
        # An orbit that ends a little before the reference is extrapolated linearly, which keeps ln
        # L smooth.
        view = self.observe_orbit(source, inspiral, self.time_map)
        overrun = jnp.maximum(emitted - jnp.minimum(inspiral.end, t[-1, -1] + self.duration), 0)
        cycles = (
            inspiral.evaluate_phase_cycles(emitted)
            + overrun * view.orbit.frequencies[:, -1, None, None]
        )
        used = self.segments.is_used & (overrun[0] == 0)
        segments = Segments(self.segments.middle, self.segments.length, used)
        return SegmentedOrbit(
            view, segments, self.time_map.to_position(t), materialize(cycles), jnp.array(True)
        )

    def compute_bandwidth_weights(self, segmented: SegmentedOrbit) -> Array:
        """1 where a track (multiplet, m, slot) is near the reference's, tapered to 0."""
        change = materialize(segmented.phase_cycles - self.phase_cycles)
        drift = materialize((change[:, -1] - change[:, 0]) * (2 / np.ptp(NODE_POSITIONS)))
        cycles = jnp.abs(self.multiplets.combine_fundamentals(jax.lax.stop_gradient(drift)))
        return (
            jnp.clip(
                (_BANDWIDTH_TAPER[1] - cycles) / (_BANDWIDTH_TAPER[1] - _BANDWIDTH_TAPER[0]), 0, 1
            )
            * segmented.segments.is_used
        )

    def look_up(self, segmented: SegmentedOrbit, dtype: Any) -> tuple[SplitComplex, Array]:
        change, bandwidth_weights = (
            materialize(segmented.phase_cycles - self.phase_cycles),
            self.compute_bandwidth_weights(segmented),
        )
        # Whole cycles drop out of every track, so single precision suffices for what is left.
        change = materialize((change - jnp.round(change)).astype(dtype))
        multiplets = jax.tree.map(lambda x: x.astype(dtype), self.multiplets)
        waves = SplitComplex.from_phase_cycles(
            multiplets.combine_fundamentals(change).astype(dtype)
        )
        waves = materialize(waves * materialize(bandwidth_weights.astype(dtype))[:, :, None])
        return self.weights.astype(dtype) * waves, segmented.is_covered


class _PreciseBank(HeterodyneBank):
    """Weighs (h|h) as (d|h) is weighed: by each node's polynomial, over the time observed.

    Beside a long gap, the seconds in a node's cell misjudge differences in ln L by some tenths.
    """

    seconds: Array  # (node, slot)

    @classmethod
    def from_bank(cls, bank: HeterodyneBank) -> "_PreciseBank":
        x = np.linspace(-1, 1, _PARTS_PER_SEGMENT + 1)
        t = jax.device_get(bank.segments).compute_times(x)
        lagrange = np.vander((x[1:] + x[:-1]) / 2, NODES) @ _LAGRANGE
        seconds = lagrange.T @ np.asarray(bank.exposure.integrate_between(t[:-1], t[1:]))
        fields = {field.name: getattr(bank, field.name) for field in dataclasses.fields(bank)}
        return cls(**fields, seconds=jax.device_put(seconds))

    def compute_observed_time(self, segments: Segments) -> Array:
        return self.seconds * segments.is_used


class LocalLikelihood(AbstractLikelihood):
    """The likelihood of sources whose tracks stay within half a cycle a segment of a reference."""

    @classmethod
    def from_bank(cls, bank: HeterodyneBank) -> "LocalLikelihood":
        return cls(
            bank,
            AngleGrid.from_harmonics(np.asarray(bank.multiplets.n), np.asarray(bank.multiplets.l)),
        )

    @classmethod
    def from_source(
        cls,
        data: Data,
        prior: Prior,
        source: AbstractSource,
        stop: float = np.inf,
        prior_statistics: TrackStatistics | None = None,
    ) -> "LocalLikelihood":
        """With every harmonic that `source` has in the prior's model.

        The data count up to `bank.time_map.stop`, which is the source's end or soon after `stop`.
        With `prior_statistics`, the sources of a narrow prior share compiled code.
        """
        prior.model.require_likelihood_support()
        prior.require_reference_time(data.t0)
        source = jax.tree.map(np.asarray, source)
        sources = jax.tree.map(np.atleast_1d, source)
        inspirals, _ = prior.solve_inspirals(sources, data.t0)
        statistics = compute_track_statistics(data, prior.model, sources, inspirals)
        statistics, resolution = match_shapes(statistics, prior_statistics or statistics, data)
        all_multiplets = np.arange(len(statistics.n))
        band = Band.from_data(
            data,
            0,
            1.02 * statistics.combine_fundamentals(all_multiplets, statistics.frequencies).max(),
        )
        resolution = dataclasses.replace(resolution, eccentricities=(0.0, 1.0))
        harmonics = (
            prior.model.select_harmonics(statistics.n, statistics.l),
            statistics.power[0].sum(1),
        )
        inspiral = jax.tree.map(lambda leaf: np.asarray(leaf[0]), inspirals)
        stop += MAX_DELAY + (band.edges[1] - band.edges[0]) / 2
        inspiral = dataclasses.replace(inspiral, end=np.asarray(min(inspiral.end, stop)))
        bank = HeterodyneBank.from_band(
            band, source, inspiral, prior.model, *harmonics, resolution, _SEGMENT_COUNT
        )
        return cls.from_bank(_PreciseBank.from_bank(bank))

    __hash__, __eq__ = AbstractLikelihood.__hash__, AbstractLikelihood.__eq__

"""Tables of the whitened data's short chirp transforms, and the look-up of a track in them.

    table[segment, row, bin] = integral over the segment of conj(data) exp(2 pi i grid phase) dt

Within a segment a track, with its amplitude, is close to a sum of `NODES` neighbouring grid
waves. Matching the two at the Gauss nodes turns the table's entries into quadrature weights, so
that (d|h) = Re sum over nodes of weight * amplitude * exp(i Phase).
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array

from .._jax.memory import require_memory
from .._jax.numerics import materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..data.container import Data
from ..data.whitening import compute_whitened_spectrum
from ..detectors.detector import AET_TO_STREAMS, SIDEBAND_SIGNS
from ..detectors.quadrature import make_gauss_cells
from ..waveform.harmonics import Multiplets
from .segments import CURVATURE_STEP, NODES, OVERSAMPLING, Layout, TableSegments

NODE_POSITIONS, NODE_WEIGHTS, CELL_MIDDLES = make_gauss_cells(NODES)
_SLOPE = 1.5 * NODE_WEIGHTS * NODE_POSITIONS  # the least-squares x and x^2 terms, from the nodes
_CURVATURE = 15 / 8 * NODE_WEIGHTS * (3 * NODE_POSITIONS**2 - 1)
BINS_BELOW = NODES // 2 - 1
_MISSING, _NOT_REQUIRED = -1, -2  # in place of an index
_BYTES_PER_SAMPLE = 100  # for the transforms, beside the tables


def _to_weights(entries: SplitComplex) -> SplitComplex:
    """From entries (bin, stream, multiplet, m, slot) to (stream, multiplet, m, node, slot)."""
    offsets = (np.arange(NODES) - (NODES - 1) / 2) / OVERSAMPLING
    inverse = np.linalg.inv(np.exp(1j * np.pi * np.outer(NODE_POSITIONS, offsets)))
    mix = SplitComplex.from_complex(inverse[..., None]).astype(entries.real.dtype)
    return sum_unrolled(entries[k, :, :, :, None] * mix[k] for k in range(NODES))


def compute_band_streams(data: Data, first_bin: int, samples: int) -> np.ndarray:
    """Whitened analytic streams (2, samples) in a band, shifted down by its lowest frequency.

    The samples lie in the middles of equal cells. The detector's rotation is taken out. A
    signal's amplitude in them is scaled by the density of `data.exposure`.
    """
    data.require_consistent()
    described = (data.dt, data.t0, data.detector, data.mask)
    spectrum = np.asarray(compute_whitened_spectrum(data.series(), *described, power=2))
    band = AET_TO_STREAMS[:2, :2] @ spectrum[:, first_bin : first_bin + samples]
    band *= 2 / data.samples * np.exp(1j * np.pi * np.arange(band.shape[1]) / samples)
    t = data.t0 + data.duration * (np.arange(samples) + 0.5) / samples
    rotation = np.exp(-2j * np.pi * data.detector.sideband * SIDEBAND_SIGNS[:2, None] * t)
    return np.asarray(scipy.fft.ifft(band, samples, norm="forward")) * rotation


def _aligned_empty(count: int) -> np.ndarray:
    """Complex entries on a 64-byte boundary, which JAX can adopt on a CPU without a copy."""
    raw = np.empty(count + 8, np.complex64)
    return raw[-raw.ctypes.data % 64 // 8 :][:count]


class Tables(eqx.Module):
    layout: Layout
    entries: Array  # flat (level, segment, row, bin, stream, real or imaginary), float32

    def __init__(self, data: Data, layout: Layout) -> None:
        operation = f"building the tables for {data.samples:,} samples"
        scratch = _BYTES_PER_SAMPLE * max(data.samples, OVERSAMPLING * layout.samples)
        require_memory(
            operation, "narrow the prior or use less data", host=scratch, device=layout.bytes
        )
        streams = compute_band_streams(data, layout.first_bin, layout.samples).conj()
        streams *= layout.duration / layout.samples
        entries = _aligned_empty(layout.bytes // 8)
        levels = np.split(entries, 2 * np.cumsum(layout.shapes.prod(1))[:-1])
        for level, shape, (first, last) in zip(levels, layout.shapes, layout.rows, strict=True):
            count, _, bins = shape
            size = layout.samples // count
            x = (2 * np.arange(size) + 1) / size - 1
            shift = np.exp(-2j * np.pi * layout.first_bin * (np.arange(count) + 0.5) / count)
            segment_samples = (streams.reshape(2, count, size) * shift[:, None]).transpose(1, 2, 0)
            segment_samples = np.ascontiguousarray(segment_samples, np.complex64)
            k = np.arange(bins) - BINS_BELOW
            centring = np.exp(1j * np.pi * k * x[0] / OVERSAMPLING).astype(np.complex64)[:, None]
            for row in range(first, last + 1):
                chirp = np.exp(2j * np.pi * row * CURVATURE_STEP * x**2).astype(np.complex64)
                spectra = scipy.fft.ifft(
                    segment_samples * chirp[:, None], OVERSAMPLING * size, 1, "forward"
                )
                wrapped = np.take(np.asarray(spectra), k, axis=1, mode="wrap")
                np.multiply(wrapped, centring, out=level.reshape(*shape, 2)[:, row - first])
        self.layout, self.entries = layout, jax.device_put(entries.view(np.float32))

    def look_up(
        self,
        segments: TableSegments,
        phase_cycles: Array,
        multiplets: Multiplets,
        analysis_band: tuple,
        dtype: Any,
    ) -> tuple[SplitComplex, Array]:
        """Weights times exp(i Phase) as (stream, multiplet, m, node, slot), and if all were found.

        `phase_cycles` are the three phases (3, node, slot). A track outside the `analysis_band`
        counts as found, and gives zero.
        """
        low, high = self.layout.band
        fixed = jax.lax.stop_gradient(phase_cycles)
        terms = [
            sum_unrolled(w * fixed[:, q] for q, w in enumerate(ws)) for ws in (_SLOPE, _CURVATURE)
        ]
        slope, curvature = (multiplets.combine_fundamentals(term) for term in materialize(terms))
        f = 2 * slope / segments.length
        column = jnp.floor(OVERSAMPLING * (2 * slope - low * segments.length))
        row = jnp.round(curvature / CURVATURE_STEP)
        is_required = segments.is_used & (f > analysis_band[0]) & (f < analysis_band[1])
        is_found = (f > low) & (f < high) & (row >= segments.first_row) & (row <= segments.last_row)
        index = jnp.where(is_found, 4 * (segments.origin + row * segments.bins + column), _MISSING)
        index = jnp.where(is_required, index, _NOT_REQUIRED).astype(jnp.int32)
        column, row, index = materialize((column, row, index))

        dimensions = jax.lax.GatherDimensionNumbers((index.ndim,), (), (0,))
        entries = jax.lax.gather(
            self.entries, index[..., None], dimensions, (4 * NODES,), mode="clip"
        )
        # Slots go last, to vectorise; tracks stay first, so each cache line is fetched once.
        entries = materialize(entries.swapaxes(-1, -2)).reshape(*index.shape[:2], NODES, 2, 2, -1)
        weights = materialize(
            _to_weights(SplitComplex(*entries.transpose(4, 2, 3, 0, 1, 5)).astype(dtype))
        )

        x = NODE_POSITIONS[:, None]
        cycles = low * segments.length + (column + 0.5) / OVERSAMPLING
        grid = cycles[:, :, None] * (x / 2) + row[:, :, None] * (CURVATURE_STEP * x**2)
        residual = multiplets.combine_fundamentals(phase_cycles) - grid
        residual = materialize((residual - jnp.round(residual)).astype(dtype))
        waves = materialize(
            SplitComplex.from_phase_cycles(residual) * (index >= 0)[:, :, None].astype(dtype)
        )
        return weights * waves, jnp.all(index != _MISSING)

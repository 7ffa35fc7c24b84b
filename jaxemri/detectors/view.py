"""An inspiral as a detector sees it: delayed, Doppler-shifted and weighted by the noise."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import join_trees, materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..waveform.harmonics import Multiplets
from ..waveform.inspiral import Inspiral, Orbit
from ..waveform.model import AbstractModel
from ..waveform.polarisation import WaveFrame, combine_multipoles
from ..waveform.source import AbstractSource
from .detector import SIDEBAND_SIGNS, AbstractDetector

MAX_DELAY = 700.0  # s, from the barycentre to any detector, TDI included
_MIN_FREQUENCY = 1e-7  # Hz; keeps the noise finite for a track that crosses f = 0
EACH_POLARISATION = SplitComplex(np.eye(2)[..., None], np.zeros((2, 2, 1)))


def compute_wave_frame(source: AbstractSource) -> WaveFrame:
    return WaveFrame.from_source(source)


def solve_window_inspiral(
    source: AbstractSource, model: AbstractModel, start: Array, stop: Array, knots: int
) -> Inspiral:
    """The inspiral behind a window of detector time."""
    return model.solve_inspiral(source, start - MAX_DELAY, stop + MAX_DELAY, knots)


def find_visible_span(
    inspiral: Inspiral, detector: AbstractDetector, frame: WaveFrame, start: Array, stop: Array
) -> tuple[Array, Array]:
    """The part of [start, stop] in which the signal reaches the detector; it may be empty."""
    edges = jnp.stack([inspiral.begin, inspiral.end])
    edges = jnp.clip(edges, start - 2 * MAX_DELAY, stop + 2 * MAX_DELAY)
    first, last = jnp.clip(edges + detector.delay(edges, frame), start, stop)
    return first, jnp.maximum(first, last)


class DetectorFrameOrbit(eqx.Module):
    """The orbit behind what a detector sees at the times `t` (T,)."""

    source: AbstractSource
    model: AbstractModel
    detector: AbstractDetector
    t: Array
    orbit: Orbit
    frequencies: Array  # of Phi, gamma and alpha, as received

    def __init__(
        self,
        source: AbstractSource,
        model: AbstractModel,
        detector: AbstractDetector,
        inspiral: Inspiral,
        t: Array,
    ) -> None:
        frame = compute_wave_frame(source)
        delay, drift = jax.jvp(lambda t: detector.delay(t, frame), (t,), (jnp.ones_like(t),))
        self.source, self.model, self.detector, self.t = source, model, detector, t
        self.orbit = materialize(inspiral(t - delay))
        self.frequencies = materialize(self.orbit.frequencies * (1 - drift))

    def compute_stream_frequencies(self, multiplets: Multiplets, count: int) -> Array:
        """Where each track lies in the first `count` streams: (count or 1, multiplet, m, T)."""
        f = multiplets.combine_fundamentals(self.frequencies)[None]
        sideband = self.detector.sideband
        return f + sideband * SIDEBAND_SIGNS[:count, None, None, None] if sideband else f

    def compute_wave(self, multiplets: Multiplets) -> tuple[SplitComplex, Array]:
        """The source's circular polarisations, as `combine_multipoles` returns them."""
        amplitudes = self.model.compute_amplitudes(self.source, self.orbit, multiplets)
        polarisations = self.model.compute_polarisations(self.source, multiplets)
        return combine_multipoles(polarisations, amplitudes)

    def _compute_inverse_asd(self, multiplets: Multiplets) -> Array:
        """1 over the root of the noise: (stream or 1, multiplet, m, T)."""
        observed = jnp.maximum(
            jnp.abs(self.compute_stream_frequencies(multiplets, 2)), _MIN_FREQUENCY
        )
        return jax.lax.rsqrt(self.detector.reduced_psd(observed))

    def compute_whitened_amplitudes(self, multiplets: Multiplets) -> Array:
        """Real amplitudes over the root of the noise: (stream or 1, multiplet, m, T).

        Complex amplitudes give their modulus, and several multipoles are added in power.
        """
        amplitudes = self.model.compute_amplitudes(self.source, self.orbit, multiplets)
        if len(amplitudes) > 1 or jnp.iscomplexobj(amplitudes):
            amplitudes = jnp.linalg.norm(amplitudes, axis=0, keepdims=True)
        return amplitudes[0] * self._compute_inverse_asd(multiplets)

    def compute_tracks(self, multiplets: Multiplets, dtype: Any = jnp.float64) -> SplitComplex:
        """The source's slowly varying, whitened amplitudes, whose squares are d(SNR^2)/dt.

        The result is (time offset, stream, multiplet, m, T), with the detector's rotation taken
        out. The offsets average coherently to the main sideband, and in power to all of them.
        """
        wave, magnitude = self.compute_wave(multiplets)
        weight = materialize((magnitude * self._compute_inverse_asd(multiplets)).astype(dtype))
        return self._apply_response(multiplets.combine_fundamentals(self.frequencies), wave, weight)

    def compute_basis_tracks(self, multiplets: Multiplets, dtype: Any) -> SplitComplex:
        """The coefficient of each of the model's polarisation factors in the main sideband.

        The result is (stream, circular polarisation and multipole, multiplet, m, T).
        """
        amplitudes = self.model.compute_amplitudes(self.source, self.orbit, multiplets)
        if self.model.compute_polarisations(self.source, multiplets).real.shape[1] == 1:
            amplitudes = sum_unrolled(amplitudes)[None]
        is_scalar = len(amplitudes) == 1 and not jnp.iscomplexobj(amplitudes)
        weight = self._compute_inverse_asd(multiplets) * (amplitudes[0] if is_scalar else 1)
        f, weight = (
            multiplets.combine_fundamentals(self.frequencies),
            materialize(weight.astype(dtype))[:, None],
        )
        tracks = self.compute_response(f, EACH_POLARISATION, weight)
        tracks = materialize(tracks.sum(0) * (1 / len(self.detector.averaging_time_offsets)))
        if is_scalar:
            return tracks
        tracks = tracks[:, :, None] * materialize(
            SplitComplex.from_complex(amplitudes).astype(dtype)
        )
        return materialize(tracks.map(lambda x: x.reshape(len(x), -1, *x.shape[3:])))

    def compute_response(self, f: Array, wave: SplitComplex, weight: Array) -> SplitComplex:
        """Tracks (time offset, stream, wave, multiplet, m, T) of real amplitude `weight`.

        `f` is (multiplet, m, T), and `wave` is (circular polarisation, wave, m).
        """
        return self._apply_response(f[None], wave[:, :, None, :, None], weight)

    def _apply_response(self, f: Array, wave: SplitComplex, weight: Array) -> SplitComplex:
        detector, dtype = self.detector, weight.dtype
        f, wave = f.astype(dtype), wave.astype(dtype)

        def compute_streams(t: Array) -> SplitComplex:
            streams = detector.streams(t, f, compute_wave_frame(self.source), wave, 2)
            if detector.sideband:
                cycles = -detector.sideband * SIDEBAND_SIGNS[:2, None] * t
                streams *= materialize(SplitComplex.from_phase_cycles(cycles, dtype))[
                    :, *(None,) * (f.ndim - 1)
                ]
            return streams * weight

        # Not a `vmap`, which would add an axis to every product.
        tracks = [
            materialize(compute_streams(self.t + offset))
            for offset in detector.averaging_time_offsets
        ]
        return materialize(join_trees(jnp.stack, tracks))

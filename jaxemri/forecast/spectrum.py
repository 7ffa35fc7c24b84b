"""How a source's SNR is spread over its harmonics and over frequency."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..detectors.network import require_single
from ..detectors.triangle import AbstractTriangle
from ..detectors.view import DetectorFrameOrbit, compute_wave_frame, find_visible_span
from ..waveform.harmonics import Multiplets
from ..waveform.model import AbstractModel
from ..waveform.per_source import per_source
from ..waveform.source import AbstractSource
from .observation import ObservationConfig

_TIME_COUNT = 400


class Spectrum(eqx.Module):
    """Each multiplet (n, l) at times (last axis) that run from the window's start to the end.

    `strain` is the characteristic strain h_c as the detector receives it, NaN while that is off:
    the multiplet's SNR^2 is the integral of h_c^2 / (f sensitivity) over ln f.
    """

    n: Array
    l: Array
    snr: Array
    f: Array  # Hz, of the multiplet's loudest m
    strain: Array


def compute_harmonic_spectrum(
    source: AbstractSource,
    *,
    duration: Any,
    detector: AbstractTriangle,
    model: AbstractModel,
    start: Any,
) -> Spectrum:
    """The multiplets that `snr` sums, without the interference between their m."""
    require_single(detector, "a spectrum")
    return _compute_spectrum(
        source, ObservationConfig.from_window(detector, model, start, duration), detector
    )


@per_source(chunk=1, any_size=False)
def _compute_spectrum(
    source: AbstractSource, config: ObservationConfig, detector: AbstractTriangle
) -> tuple[Spectrum, Array]:
    inspiral = config.solve_inspiral(source)
    groups, max_n, cause = config.plan_harmonics(source, inspiral)
    span = find_visible_span(
        inspiral, detector, compute_wave_frame(source), config.start, config.stop
    )
    t = inspiral.time_map.restrict_to_interval(span[0], jnp.maximum(span[1], span[0] + 1)).to_time(
        np.linspace(-1, 1, _TIME_COUNT)
    )
    view = DetectorFrameOrbit(source, config.model, detector, inspiral, t)
    seconds, observing = jnp.asarray(jnp.gradient(t)), detector.observing(t)

    def compute_group_spectrum(group: Multiplets) -> Spectrum:
        tracks = view.compute_tracks(group)
        power = tracks.dot(tracks).mean(0).sum(0) * observing
        power *= ((group.weight > 0) & (group.n <= max_n))[:, None, None]
        snr_squared = (power * seconds).sum(-1)
        # The source's own frequencies, since the Doppler drift can outrun a slow chirp.
        f = jnp.abs(group.combine_fundamentals(view.orbit.frequencies))
        f = f[np.arange(len(f)), snr_squared.argmax(1)]
        per_hertz = power.sum(1) * seconds / jnp.abs(jnp.asarray(jnp.gradient(f, axis=-1)))
        strain = jnp.where(observing, f * jnp.sqrt(per_hertz * detector.sensitivity(f)), jnp.nan)
        return Spectrum(group.n, group.l, jnp.sqrt(snr_squared.sum(1)), f, strain)

    spectra = jax.lax.map(compute_group_spectrum, groups)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), spectra), cause

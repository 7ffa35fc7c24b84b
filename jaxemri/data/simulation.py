"""Simulated data: EMRIs and Galactic binaries in stationary Gaussian noise."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import scipy.fft
import scipy.special
from jax import Array
from jax.typing import ArrayLike

from .._jax.compiling import jit
from .._jax.memory import require_memory
from ..detectors.constellation import AbstractConstellation
from ..detectors.detector import AbstractDetector
from ..detectors.network import require_single
from ..detectors.tdi import DEFAULT_DETECTOR, tdi
from ..errors import InputError, as_float64, is_concrete, require_key, require_positive
from ..waveform.model import AbstractModel, resolve_model
from ..waveform.source import AbstractSource
from .channels import build_conversion_matrix, build_conversion_with_zero_t
from .container import Data
from .galaxy.population import Galaxy
from .limits import require_length
from .mask import Mask
from .noise import draw_noise
from .provenance import NoiseState
from .whitening import fft_inner_product

_BYTES_PER_SAMPLE = 104  # at the peak, for two channels
_PADDING_COUNT = 256  # samples; a taper over so many is narrower than 3% of the Nyquist frequency


def compute_sample_times(duration: float, dt: float, t0: float) -> np.ndarray:
    """Return the times [s] of a data set, after checking its size."""
    if not is_concrete(duration, dt, t0):
        raise InputError("duration, dt and start fix the data's shape, so they cannot be traced")
    require_positive("duration", duration)
    require_positive("dt", dt)
    count = round(float(duration) / float(dt))
    require_length(count)
    operation, hint = f"simulating {count:,} samples", "shorten the duration or raise dt"
    require_memory(operation, hint, host=16 * count, device=_BYTES_PER_SAMPLE * count)
    return float(t0) + float(dt) * np.arange(count)


def compute_sampled_tdi(
    source: AbstractSource,
    t: np.ndarray,
    dt: float,
    detector: AbstractDetector,
    model: AbstractModel | None,
    channels: str = "AE",
) -> Array:
    """Return the signal (len(channels), len(t)) that data contain at times `t`, `dt` apart.

    `tdi` cuts each harmonic off after the TDI filter. In the second generation that step would be
    a loud burst at low frequencies, which the real filter suppresses. So here the second generation
    is made from the first, as X2(t) = X1(t) - X1(t - 4 L).
    """
    if not (isinstance(detector, AbstractConstellation) and detector.generation == 2):
        return tdi(source, t, detector=detector, model=model, channels=channels, f_max=0.5 / dt)
    padding = dt * np.arange(1, _PADDING_COUNT + 1)
    before, after = (
        times if _has_orbits(detector, times) else times[:0]
        for times in (t[0] - padding[::-1], t[-1] + padding)
    )
    first_generation = dataclasses.replace(detector, generation=1)
    padded_times = np.concatenate([before, t, after])
    series = compute_sampled_tdi(source, padded_times, dt, first_generation, model, channels)
    filtered = _subtract_delayed(series, 4 * detector.arm / dt, len(before), len(after))
    return jnp.where(detector.observing(jnp.asarray(t)), filtered, 0)


def _has_orbits(detector: AbstractDetector, times: np.ndarray) -> bool:
    try:
        if is_concrete(detector):
            detector.require_known_orbit(times[0], times[-1])
    except InputError:
        return False
    return True


@jit
def _subtract_delayed(series: Array, delay: float, before_count: int, after_count: int) -> Array:
    """Return series[n] - series[n - delay], without the padding at each end, which is tapered."""
    count = series.shape[-1]
    rise = scipy.special.ndtr(np.linspace(-6, 6, _PADDING_COUNT))
    series = series.at[:, :before_count].multiply(rise[:before_count])
    series = series.at[:, count - after_count :].multiply(rise[:after_count][::-1])
    size = scipy.fft.next_fast_len(count + _PADDING_COUNT, real=True) or 0
    response = 1 - jnp.exp(-2j * np.pi * delay * jnp.fft.rfftfreq(size))
    filtered = jnp.fft.irfft(jnp.fft.rfft(series, size) * response, size)
    return filtered[:, before_count : count - after_count]


def simulate(
    source: AbstractSource | Sequence[AbstractSource] | None,
    *,
    duration: float,
    dt: float = 15.0,
    detector: AbstractDetector = DEFAULT_DETECTOR,
    model: AbstractModel | None = None,
    key: Array | None = None,
    snr: ArrayLike | Sequence[ArrayLike | None] | None = None,
    start: float = 0.0,
    channels: str = "AE",
    galaxy: Galaxy | None = None,
) -> Data:
    """Return data that contain one source, several, or none.

    Args:
        model: the waveform model of every source. The default is that of their class.
        key: seeds the noise. Without one the data are free of noise.
        snr: moves each source to the distance at which it has this SNR against the detector's PSD.
            One number, or one for each source, where `None` keeps that source's distance.
        channels: "AE", "AET" or "XYZ".
        galaxy: adds Galactic binaries. With noise, the data are then conditioned as a file's are.

    Harmonics are left out while they are above the Nyquist frequency.
    """
    require_single(detector, "simulate")
    if not isinstance(galaxy, Galaxy | None):
        raise InputError(f"galaxy must be a jaxemri.Galaxy, such as Galaxy(3000), not {galaxy!r}")
    t = compute_sample_times(duration, dt, start)
    detector.require_known_orbit(t[0], t[-1])
    dt, t0, to_ae = float(dt), float(t[0]), build_conversion_matrix(channels, "AE")
    batches = [] if source is None else [source] if isinstance(source, AbstractSource) else source
    models = [resolve_model(batch, model) for batch in batches]
    if len({type(each) for each in models}) > 1:
        raise InputError("the sources of one data set must have one model")
    model = models[0] if models else None
    sources = [s[i] if s.shape else s for s in batches for i in np.ndindex(s.shape)]
    is_per_source = isinstance(snr, Sequence) or np.ndim(snr) > 0  # pyright: ignore
    target_snrs = list(snr) if is_per_source else [snr] * len(sources)  # pyright: ignore
    if len(target_snrs) != len(sources):
        raise InputError(f"snr has {len(target_snrs)} values for {len(sources)} sources")

    total = np.zeros((len(channels), len(t)))
    if key is not None:
        require_key(key)
        total = draw_noise(key, jnp.asarray(t), dt, detector, channels)
    if galaxy is not None:
        total += build_conversion_with_zero_t("AE", channels) @ galaxy.compute_series(
            len(t), dt, t0, detector
        )
    injected = []
    for member, target_snr in zip(sources, target_snrs, strict=True):
        signal = compute_sampled_tdi(member, t, dt, detector, model, channels)
        if target_snr is not None:
            require_positive("snr", target_snr)
            ae = signal if channels == "AE" else jnp.matmul(to_ae, signal)
            snr_squared = fft_inner_product(ae, ae, dt, t0, detector, Mask())
            scale = jnp.sqrt(snr_squared) / as_float64("snr", target_snr)
            if is_concrete(scale) and not float(scale) > 0:
                raise InputError("no distance gives this SNR: the source is silent in these data")
            member, signal = member.replace_distance(member.get_distance() * scale), signal / scale
        total = signal + total
        injected.append(member)
    data = Data(
        total,
        dt=dt,
        t0=t0,
        channels=channels,
        detector=detector,
        sources=tuple(injected),
        model=model,
        psd="auto",
        mask=None if galaxy is not None and key is not None else Mask(open_ends=galaxy is not None),
    )
    return data.replace_origins({"noise": NoiseState.ABSENT}, None) if key is None else data


def simulate_like(
    data: Data, source: AbstractSource | Sequence[AbstractSource], model: AbstractModel | None
) -> Data:
    """Return these sources without noise, with the sampling, channels and detector of `data`."""
    return simulate(
        source,
        duration=data.duration,
        dt=data.dt,
        start=data.t0,
        detector=data.detector,
        model=model,
        channels=data.channels,
    )

"""Stationary Gaussian noise with a detector's spectrum."""

import jax
import jax.numpy as jnp
from jax import Array

from .._jax.compiling import jit
from ..detectors.detector import AbstractDetector
from .channels import build_conversion_matrix


@jit
def draw_noise(
    key: Array,
    t: Array,
    dt: float,
    detector: AbstractDetector,
    channels: str,
    filtered: tuple[tuple[float, float], ...] = (),
) -> Array:
    """The `filtered` bands [Hz] are left empty."""
    independent = "AE" if set(channels) <= set("AE") else "AET"
    f = jnp.arange(1, len(t) // 2 + 1) / (len(t) * dt)
    psd = jnp.stack([detector.psd(f, channel) for channel in independent])
    for low, high in filtered:
        psd = jnp.where((f > low) & (f < high), 0, psd)
    # A key for each channel keeps A and E the same whether or not T is drawn.
    keys = jax.random.split(key, 3)[: len(independent)]
    white = jax.vmap(lambda key: jax.random.normal(key, t.shape))(keys)
    colour = jnp.pad(jnp.sqrt(psd / (2 * dt)), ((0, 0), (1, 0)))
    noise = jnp.fft.irfft(jnp.fft.rfft(white) * colour, len(t))
    return jnp.where(
        detector.observing(t), build_conversion_matrix(independent, channels) @ noise, 0
    )

"""Wigner functions, and the viewing angles in FastEMRIWaveforms' source frame.

That frame has z along (qK, phiK), and the observer at polar angle theta and azimuth -pi / 2.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._jax.numerics import cos_sin, materialize
from ..._jax.split_complex import SplitComplex
from .envelopes import MAX_L
from .source import KerrSource

_MIN_SINE_SQUARE = 1e-30  # below this the spin lies along the line of sight, within rounding


@functools.cache
def make_wigner_coefficients() -> np.ndarray:
    """Return d^l_m'm in `compute_fourier_basis`, indexed by (l, MAX_L + m', MAX_L + m, term)."""
    coefficients = np.zeros((MAX_L + 1, 2 * MAX_L + 1, 2 * MAX_L + 1, 2, MAX_L + 1))
    for l in range(2, MAX_L + 1):
        m = np.arange(-l, l)
        # The eigenvectors of J_y, whose eigenvalues are -l..l.
        _, vectors = np.linalg.eigh(np.diag(-0.5j * np.sqrt((l - m) * (l + m + 1)), -1))
        products = (vectors[:, None] * vectors.conj())[..., l:] * np.r_[1, [2] * l]
        block = slice(MAX_L - l, MAX_L + l + 1)
        coefficients[l, block, block, :, : l + 1] = np.stack([products.real, products.imag], 2)
    return coefficients.reshape(*coefficients.shape[:3], -1)


def compute_fourier_basis(cosine: Array, sine: Array) -> Float[Array, " term *angle"]:
    """Return the cosines and then the sines of 0..MAX_L times an angle."""
    cycles = materialize(jnp.arctan2(sine, cosine) / (2 * np.pi))
    multiples = np.arange(MAX_L + 1.0).reshape(-1, *(1,) * cycles.ndim)
    return materialize(jnp.concatenate(cos_sin(multiples * cycles)))


def _compute_projected_spin(source: KerrSource) -> tuple[Array, Array, Array]:
    """Return cos(theta), sin(theta), and exp(-i psi) for the polarisation angle psi."""
    cos_s, sin_s, cos_k, sin_k = (f(q) for q in (source.qS, source.qK) for f in (jnp.cos, jnp.sin))
    longitude = source.phiS - source.phiK
    real = sin_k * jnp.sin(longitude)
    imaginary = cos_s * sin_k * jnp.cos(longitude) - cos_k * sin_s
    is_aligned = real**2 + imaginary**2 < _MIN_SINE_SQUARE
    imaginary = jnp.where(is_aligned, imaginary + _MIN_SINE_SQUARE**0.25, imaginary)
    sine = jnp.sqrt(real**2 + imaginary**2)
    cosine = -(cos_s * cos_k + sin_s * sin_k * jnp.cos(longitude))
    return cosine, sine, (real + 1j * imaginary) / sine


def compute_spherical_harmonics(source: KerrSource) -> Float[Array, "l m"]:
    """Return Y_lm(theta, 0) of spin weight -2, indexed by (l, MAX_L + m)."""
    basis = compute_fourier_basis(*_compute_projected_spin(source)[:2])
    norms = np.sqrt((2 * np.arange(MAX_L + 1) + 1) / (4 * np.pi))[:, None, None]
    return materialize((norms * make_wigner_coefficients()[:, :, MAX_L + 2]) @ basis)


def compute_polarisation_rotation(source: KerrSource) -> SplitComplex:
    """Return the matrix from the source frame's circular polarisations to the ecliptic ones."""
    factor = -(_compute_projected_spin(source)[2] ** 2)
    return materialize(SplitComplex.from_complex(jnp.diag(jnp.stack([factor.conj(), factor]))))

"""The geometry of the wave: its frame on the sky, and each m's two circular polarisations.

The circular polarisations are h+ + i hx and h+ - i hx, in that order.
"""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact

from .._jax.numerics import materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from .parameters import Role
from .source import AbstractSource


class WaveFrame(eqx.Module):
    """Ecliptic unit vectors: the direction of propagation k, and the polarisation axes u, v."""

    k: Array
    u: Array
    v: Array

    @classmethod
    def from_direction(cls, latitude: Array, longitude: Array) -> "WaveFrame":
        cos_b, sin_b = jnp.cos(latitude), jnp.sin(latitude)
        cos_l, sin_l = jnp.cos(longitude), jnp.sin(longitude)
        return cls(
            -jnp.stack([cos_b * cos_l, cos_b * sin_l, sin_b]),
            jnp.stack([sin_l, -cos_l, jnp.zeros_like(cos_l)]),
            jnp.stack([-sin_b * cos_l, -sin_b * sin_l, cos_b]),
        )

    @classmethod
    def from_source(cls, source: AbstractSource) -> "WaveFrame":
        return cls.from_direction(*source.get_direction(Role.SKY))


def compute_spin_axes(latitude: Array, longitude: Array) -> Float[Array, "3 3"]:
    """Rows e1, e2 and the spin's direction. Alpha is measured from e1 towards e2."""
    frame = WaveFrame.from_direction(latitude, longitude)
    return jnp.stack([frame.v, frame.u, -frame.k])


def compute_quadrupole_polarisations(source: AbstractSource) -> SplitComplex:
    """The factors (circular polarisation, m) of a quadrupole that precesses about the spin."""
    frame = WaveFrame.from_source(source)
    axes = compute_spin_axes(*source.get_direction(Role.ORIENTATION))
    e1, e2, s = materialize(
        sum_unrolled(axes[:, i] * (frame.u[i] + 1j * frame.v[i]) for i in range(3))
    )
    up, down = e1 - 1j * e2, e1 + 1j * e2
    first = jnp.stack([down**2, down * s, s**2, up * s, up**2])
    return materialize(SplitComplex.from_complex(jnp.stack([first, first[::-1].conj()])))


def combine_multipoles(
    polarisations: SplitComplex, amplitudes: Inexact[Array, "multipole multiplet m time"]
) -> tuple[SplitComplex, Array]:
    """Each track's circular polarisations, as a complex and a real factor.

    They broadcast to (circular polarisation, multiplet, m, time). For one real multipole the
    complex factor is constant in time, which makes the detector's response cheaper.
    """
    if len(amplitudes) == 1 and not jnp.iscomplexobj(amplitudes):
        return polarisations[:, 0, ..., None], amplitudes[0]
    terms = polarisations[..., None] * materialize(SplitComplex.from_complex(amplitudes))
    return materialize(terms.sum(1)), jnp.ones((1, 1, 1))


def compute_orientation(
    source: AbstractSource, spin: Float[Array, " 3"], tilt: Float[Array, " 3"]
) -> tuple[dict[str, Array], Array]:
    """The `ORIENTATION` parameters, and alpha [cycles], from the spin and the orbit's tilt from it.

    Both are given by their components along u, v and k, and need not be unit vectors.
    """
    frame = WaveFrame.from_source(source)
    spin, tilt = materialize(
        [x[0] * frame.u + x[1] * frame.v + x[2] * frame.k for x in (spin, tilt)]
    )
    latitude = jnp.arctan2(spin[2], jnp.hypot(spin[0], spin[1]))
    longitude = jnp.arctan2(spin[1], spin[0]) % (2 * jnp.pi)
    e1, e2, _ = sum_unrolled(compute_spin_axes(latitude, longitude).T * tilt[:, None])
    parameters = source.convert_direction(Role.ORIENTATION, latitude, longitude)
    return parameters, jnp.arctan2(e2, e1) / (2 * jnp.pi)


def rotate_orientation(
    source: AbstractSource, alpha_cycles: Array, angle: float | Array
) -> tuple[dict[str, Array], Array]:
    """`compute_orientation` after a rotation by `angle` [rad] about the line of sight."""
    frame = WaveFrame.from_source(source)
    e1, e2, spin = compute_spin_axes(*source.get_direction(Role.ORIENTATION))
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    axes = jnp.stack([cos * frame.u - sin * frame.v, sin * frame.u + cos * frame.v, frame.k])
    tilt = jnp.cos(2 * jnp.pi * alpha_cycles) * e1 + jnp.sin(2 * jnp.pi * alpha_cycles) * e2
    return compute_orientation(source, axes @ spin, axes @ tilt)

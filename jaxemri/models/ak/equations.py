"""The analytic-kludge orbital equations (Barack and Cutler 2004), with M = 1.

They are written for v = p^(-1/2) and q = e / sqrt(1 - e^2), which keep every real value a bound
orbit, and advance in a variable s that counts e-folds of the orbital frequency at leading order.
In s the orbit changes evenly from a wide ellipse to the plunge, so steps of one size suit it.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..._jax.numerics import evaluate_polynomial

# The post-Newtonian series has failed once it cancels this much of the leading-order chirp.
# Beyond that the orbit lingers at one frequency and gathers an SNR that is not real.
MIN_CHIRP = 0.1
# Traced backwards, an orbit can become unbound in a finite time. By this q (1 - e = 5e-7) one
# period lasts centuries, so equations averaged over it have lost their meaning.
MAX_Q = 1e3


class OrbitalElements(eqx.Module):
    """The size and eccentricity of an orbit."""

    v: Array
    q: Array

    @classmethod
    def from_frequency(cls, x: Array, e: Array) -> "OrbitalElements":
        """From x = 2 pi M nu and the eccentricity."""
        root_w = jnp.sqrt(1 - e**2)
        return cls(jnp.cbrt(x) / root_w, e / root_w)

    @property
    def w(self) -> Array:
        return 1 / (1 + self.q**2)

    @property
    def e(self) -> Array:
        return self.q * jnp.sqrt(self.w)

    @property
    def x(self) -> Array:
        return self.v**3 * self.w * jnp.sqrt(self.w)


def _compute_enhancement(e2: Array) -> Array:
    return evaluate_polynomial(e2, 1, 73 / 24, 37 / 96)


def compute_chirp(shape: OrbitalElements, aligned_spin: Array) -> Array:
    """d ln(nu) / ds: the chirp over its leading-order value. `aligned_spin` is spin cos(lam)."""
    v, e2 = shape.v, 1 - shape.w
    first = evaluate_polynomial(e2, 1273 / 336, -2561 / 224, -3885 / 128, -13147 / 5376)
    spin_orbit = evaluate_polynomial(e2, 73 / 12, 1211 / 24, 3143 / 96, 65 / 64)
    return 1 + v**2 * (first - v * aligned_spin * spin_orbit) / _compute_enhancement(e2)


def compute_log_rates(shape: OrbitalElements, aligned_spin: Array) -> tuple[Array, Array]:
    """Return d ln(v) / ds and d ln(q) / ds."""
    v, w = shape.v, shape.w
    e2 = 1 - w
    decay = (304 + 121 * e2) * (1 + 12 * v**2 * w) - v**2 / 56 * evaluate_polynomial(
        e2, 133640, 108984, -25211
    )
    spin_orbit = v**3 * aligned_spin * evaluate_polynomial(e2, 1364 / 5, 5032 / 15, 263 / 10)
    log_q_rate = (spin_orbit - decay / 15) * (5 / 96) / _compute_enhancement(e2)
    return compute_chirp(shape, aligned_spin) / 3 + e2 * log_q_rate, log_q_rate


def compute_element_rates(shape: OrbitalElements, aligned_spin: Array) -> OrbitalElements:
    """Return d(v, q) / ds."""
    log_v_rate, log_q_rate = compute_log_rates(shape, aligned_spin)
    return OrbitalElements(shape.v * log_v_rate, shape.q * log_q_rate)


def compute_time_rate(shape: OrbitalElements) -> Array:
    """dt / ds, in units of M^2 / mu."""
    return (5 / 96) / (shape.v**8 * jnp.sqrt(shape.w) * _compute_enhancement(1 - shape.w))


def compute_precession(
    shape: OrbitalElements, spin: Array, aligned_spin: Array
) -> tuple[Array, Array]:
    """The rates of gamma and alpha, over that of the mean anomaly."""
    v = shape.v
    periapsis = 3 * v**2 * (1 + v**2 * (26 - 15 * (1 - shape.w)) / 4) - 6 * aligned_spin * v**3
    return periapsis, 2 * spin * v**3


def find_last_valid_frequency(x: Array, e: Array, aligned_spin: Array) -> Array:
    """`x` if the equations hold there, or else the lower x at which they fail for this `e`.

    If no inspiral runs into that failure, `x` stays, and so lies outside the model.
    """
    start = OrbitalElements.from_frequency(x, e)

    def compute_margin(at: OrbitalElements) -> Array:
        return compute_chirp(at, aligned_spin) - MIN_CHIRP

    def take_newton_step(v: Array, _: None) -> tuple[Array, None]:
        value, slope = jax.jvp(
            lambda v: compute_margin(OrbitalElements(v, start.q)), (v,), (jnp.ones_like(v),)
        )
        return v - jnp.where(fails, value / jnp.where(fails, slope, 1), 0), None

    fails = compute_margin(start) < 0
    v, _ = jax.lax.scan(take_newton_step, start.v, length=10)
    end = OrbitalElements(v, start.q)
    residual, change = jax.jvp(compute_margin, (end,), (compute_element_rates(end, aligned_spin),))
    reached = (change < 0) & (jnp.abs(residual) < 1e-9) & (v > 0) & (v < start.v)
    return jnp.where(reached, x * (v / start.v) ** 3, x)

"""A waveform model defined outside the package, with its own source class.

It is a slowly spinning, nearly circular inspiral by the quadrupole formula, which a drag speeds up.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

import jaxemri as je
from jaxemri.constants import GIGAPARSEC, SOLAR_MASS
from jaxemri.waveform.harmonics import Multiplets
from jaxemri.waveform.inspiral import Inspiral, Orbit

FINAL_VELOCITY_CUBED = 6**-1.5  # 2 pi M f at the innermost stable circular orbit


def declare_angle(kind, role):
    return je.declare_field(je.Parameter.from_angle(kind, role))


class DragSource(je.AbstractSource):
    """`drag` is the fraction by which the chirp at 1 mHz exceeds the quadrupole formula's."""

    m1: jax.Array = je.declare_field(je.Parameter.from_scale("Msun", placeholder=1e6))
    m2: jax.Array = je.declare_field(je.Parameter.from_scale("Msun", placeholder=10.0))
    chi: jax.Array = je.declare_field(je.Parameter(range=(0, 1)))
    f0: jax.Array = je.declare_field(
        je.Parameter(
            unit="Hz", range=(0, np.inf), closed=(False, False), evolves=True, placeholder=1e-3
        )
    )
    drag: jax.Array = je.declare_field(je.Parameter(range=(-0.5, 0.5)))
    sky_theta: jax.Array = declare_angle("colatitude", je.Role.SKY)
    sky_phi: jax.Array = declare_angle("azimuth", je.Role.SKY)
    spin_theta: jax.Array = declare_angle("colatitude", je.Role.ORIENTATION)
    spin_phi: jax.Array = declare_angle("azimuth", je.Role.ORIENTATION)
    radial_phase0: jax.Array = declare_angle("azimuth", je.Role.PHASE)
    apsidal_phase0: jax.Array = declare_angle("azimuth", je.Role.PHASE)
    nodal_phase0: jax.Array = declare_angle("azimuth", je.Role.PHASE)
    distance: jax.Array = je.declare_field(je.Parameter.from_scale("Gpc", 1.0, je.Role.DISTANCE))
    t_ref: jax.Array


class DragModel(je.AbstractModel):
    """df/dt = (quadrupole formula) (1 + drag) (f / 1 mHz)^(-drag), which has a closed solution."""

    name: ClassVar[str] = "drag"
    source_class: ClassVar = DragSource

    def solve_inspiral(self, source, start, stop, knots):
        mass, exponent = source.m1 * SOLAR_MASS, 8 / 3 - source.drag
        x0 = 2 * np.pi * mass * source.f0
        rate = 96 / 5 * source.m2 / source.m1 / mass * x0 ** (8 / 3)
        rate *= (1 + source.drag) * (source.f0 / 1e-3) ** -source.drag
        lifetime = 1 / (exponent * rate)  # until the frequency diverges
        merger = source.t_ref + lifetime
        end = merger - lifetime * (x0 / FINAL_VELOCITY_CUBED) ** exponent

        # The knots are Chebyshev extrema in the logarithm of the time that is left.
        span = jnp.stack([jnp.minimum(start, end) - 1, jnp.minimum(stop + 1, end)])
        first, last = jax.lax.stop_gradient(merger - span)
        left = first * (last / first) ** ((1 - np.cos(np.linspace(0, np.pi, knots))) / 2)
        t = jax.lax.stop_gradient(merger) - left
        fraction = (merger - t) / lifetime

        # Phi, gamma and alpha advance at f, 3 x^(2/3) f and 2 chi x f, with x = 2 pi M f.
        initial = source.f0 * jnp.stack([1, 3 * x0 ** (2 / 3), 2 * source.chi * x0])[:, None]
        powers = np.array([1, 5 / 3, 2])[:, None] / exponent
        cycles = initial * lifetime * (1 - fraction ** (1 - powers)) / (1 - powers)
        orbit = Orbit(cycles, initial * fraction**-powers, jnp.zeros(knots))
        cause = jnp.where(end <= start, je.Cause.ALREADY_PLUNGED, je.Cause.OK)
        end = jnp.where(end <= stop, end, np.inf)
        return Inspiral.from_samples(t, orbit, last, begin=jnp.array(-np.inf), end=end, cause=cause)

    def get_evolving_parameters(self, orbit):
        return {"f0": orbit.frequencies[0]}

    def list_harmonics(self, sparse):
        return Multiplets(jnp.array([[2.0, 3.0]]), jnp.array([[2.0, 2.0]]), jnp.ones((1, 2)))

    def compute_amplitudes(self, source, orbit, multiplets):
        x = 2 * np.pi * source.m1 * SOLAR_MASS * orbit.frequencies[0]
        magnitude = 2 * source.m2 * SOLAR_MASS / (source.distance * GIGAPARSEC) * x ** (2 / 3)
        by_n = jnp.where(multiplets.n == 2, 1, 0.5)[:, None, None]
        by_m = np.array([0.0, 0.05, 0.3, -0.7, 0.8])[:, None]
        return (by_n * by_m * magnitude)[None]


def make_drag_source(**changes):
    intrinsic = {"m1": 1e6, "m2": 25.0, "chi": 0.8, "f0": 1e-3, "drag": 0.1}
    directions = {"sky_theta": 1.1, "sky_phi": 2.0, "spin_theta": 0.6, "spin_phi": 4.0}
    phases = {"radial_phase0": 0.3, "apsidal_phase0": 1.2, "nodal_phase0": 5.0}
    return DragSource(**intrinsic | directions | phases | {"distance": 0.5} | changes)

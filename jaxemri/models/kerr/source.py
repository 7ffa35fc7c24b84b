"""The 14 parameters of a Kerr inspiral, with FastEMRIWaveforms' names and conventions."""

import dataclasses

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ...waveform.model import AbstractModel, get_default_model
from ...waveform.parameters import Parameter, Role, declare_field
from ...waveform.source import AbstractSource

# FastEMRIWaveforms' value. The package's differs by 5e-10, which is 1e-4 rad in a year's phase.
SOLAR_MASS = 4.9254909476412675e-6  # s
PLUNGE_DELTA = 0.002  # the p - p_sep at which FastEMRIWaveforms ends an inspiral
# An x within this of 1 or -1 is equatorial, and one within it of 0 counts as prograde.
X_TOLERANCE = 1e-12

_ECCENTRICITY = Parameter(range=(0, 1), closed=(True, False), evolves=True, plunge_name="e_plunge")
_SEMI_LATUS_RECTUM = dataclasses.replace(
    Parameter.from_scale("", placeholder=10.0), evolves=True, plunge_name="t_plunge"
)
_PHASE = Parameter.from_angle("azimuth", Role.PHASE)


def is_equatorial(x: Array) -> Array:
    """Return whether each cosine of an inclination is 1 or -1."""
    return abs(x) >= 1 - X_TOLERANCE


def compute_rotation_sense(x: Array) -> Array:
    """Return sign(x), with +1 for a polar orbit."""
    return jnp.where(x < -X_TOLERANCE, -1.0, 1.0)


class KerrSource(AbstractSource):
    """One EMRI on a Kerr orbit, or a batch of them if any parameter is an array.

    Attributes:
        m1, m2: redshifted masses of the black hole and the compact object [solar masses].
        a: dimensionless spin of the black hole. A negative one points away from (qK, phiK).
        p0, e0: semi-latus rectum, in units of m1 + m2, and eccentricity at `t_ref`.
        x0: cosine of the inclination at `t_ref`; the highest latitude has sine sqrt(1 - x0^2).
            1 and -1 are prograde and retrograde equatorial orbits.
        qS, phiS: ecliptic colatitude and longitude of the source [rad].
        qK, phiK: ecliptic colatitude and longitude of the spin [rad].
        Phi_phi0, Phi_theta0, Phi_r0: azimuthal, polar and radial phases at `t_ref` [rad].
        dist: luminosity distance [Gpc].
        t_ref: barycentric time at which the initial values hold [s].
    """

    m1: Array = declare_field(Parameter.from_scale("Msun", placeholder=1e6))
    m2: Array = declare_field(Parameter.from_scale("Msun", placeholder=10.0))
    a: Array = declare_field(Parameter(range=(-1, 1)))
    p0: Array = declare_field(_SEMI_LATUS_RECTUM)
    e0: Array = declare_field(_ECCENTRICITY)
    x0: Array = declare_field(Parameter(range=(-1, 1), angle="cosine", evolves=True))
    qS: Array = declare_field(Parameter.from_angle("colatitude", Role.SKY))
    phiS: Array = declare_field(Parameter.from_angle("azimuth", Role.SKY))
    qK: Array = declare_field(Parameter.from_angle("colatitude", Role.ORIENTATION))
    phiK: Array = declare_field(Parameter.from_angle("azimuth", Role.ORIENTATION))
    Phi_phi0: Array = declare_field(_PHASE)
    Phi_theta0: Array = declare_field(_PHASE)
    Phi_r0: Array = declare_field(_PHASE)
    dist: Array = declare_field(Parameter.from_scale("Gpc", 0.5, Role.DISTANCE))
    t_ref: Array

    def __init__(self, *, t_ref: ArrayLike = 0.0, **parameters: ArrayLike) -> None:
        """The three phases are 0 by default, as in FastEMRIWaveforms."""
        phases = dict.fromkeys(self.get_names(Role.PHASE), 0.0)
        super().__init__(t_ref=t_ref, **phases | parameters)

    @property
    def mass_seconds(self) -> Array:
        """m1 + m2 [s], the unit of time and length."""
        return (self.m1 + self.m2) * SOLAR_MASS

    @property
    def mass_ratio(self) -> Array:
        """The symmetric mass ratio, m1 m2 / (m1 + m2)^2."""
        return self.m1 * self.m2 / (self.m1 + self.m2) ** 2

    @classmethod
    def get_population_defaults(cls) -> dict[str, float | tuple[float, float]]:
        """AK's defaults, with the spins cut at the limit for inclined orbits."""
        return {"a": (0.96, 0.99), "m2_source": 10.0, "e_plunge": (0.0, 0.2), "x0": (-1.0, 1.0)}

    @classmethod
    def from_plunge(
        cls,
        *,
        e_plunge: ArrayLike,
        t_plunge: ArrayLike,
        model: AbstractModel | None = None,
        **parameters: ArrayLike,
    ) -> "KerrSource":
        """The source that plunges at `t_plunge` [s] with eccentricity `e_plunge`.

        Give every parameter but `e0` and `p0`; `x0` and the three phases hold at the plunge.
        """
        model = get_default_model(cls) if model is None else model
        return model.make_source(e_plunge=e_plunge, t_plunge=t_plunge, **parameters)

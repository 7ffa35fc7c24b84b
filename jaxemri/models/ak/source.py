"""The 14 parameters of the analytic kludge."""

import dataclasses

from jax import Array
from jax.typing import ArrayLike

from ...waveform.model import AbstractModel, get_default_model
from ...waveform.parameters import Parameter, Role, declare_field
from ...waveform.source import AbstractSource
from .population import POPULATION_DEFAULTS

_ECCENTRICITY = Parameter(range=(0, 1), closed=(True, False), evolves=True, plunge_name="e_plunge")
_FREQUENCY = dataclasses.replace(
    Parameter.from_scale("Hz", placeholder=3e-4), evolves=True, plunge_name="t_plunge"
)
_PHASE = Parameter.from_angle("azimuth", Role.PHASE)


class Source(AbstractSource):
    """One EMRI, or a batch of them if any parameter is an array.

    Attributes:
        mu, M: redshifted masses of the compact object and the black hole [solar masses].
        lam: angle between the orbital angular momentum and the spin [rad].
        spin: dimensionless spin of the black hole.
        e0, nu0: eccentricity and orbital frequency [Hz] at `t_ref`.
        ecl_lat, ecl_lon: ecliptic latitude and longitude of the source [rad].
        theta_k, phi_k: ecliptic colatitude and longitude of the spin [rad].
        phi0, gamma0, alpha0: mean anomaly, pericentre and precession angles at `t_ref` [rad].
        dist_gpc: luminosity distance [Gpc].
        t_ref: barycentric time at which the initial values hold [s].
    """

    mu: Array = declare_field(Parameter.from_scale("Msun", placeholder=10.0))
    M: Array = declare_field(Parameter.from_scale("Msun", placeholder=1e6))
    lam: Array = declare_field(Parameter.from_angle("colatitude", Role.INTRINSIC))
    spin: Array = declare_field(Parameter(range=(0, 1)))
    e0: Array = declare_field(_ECCENTRICITY)
    nu0: Array = declare_field(_FREQUENCY)
    ecl_lat: Array = declare_field(Parameter.from_angle("latitude", Role.SKY))
    ecl_lon: Array = declare_field(Parameter.from_angle("azimuth", Role.SKY))
    theta_k: Array = declare_field(Parameter.from_angle("colatitude", Role.ORIENTATION))
    phi_k: Array = declare_field(Parameter.from_angle("azimuth", Role.ORIENTATION))
    phi0: Array = declare_field(_PHASE)
    gamma0: Array = declare_field(_PHASE)
    alpha0: Array = declare_field(_PHASE)
    dist_gpc: Array = declare_field(Parameter.from_scale("Gpc", 0.5, Role.DISTANCE))
    t_ref: Array

    def __init__(self, *, t_ref: ArrayLike = 0.0, **parameters: ArrayLike) -> None:
        super().__init__(t_ref=t_ref, **parameters)  # or type checkers would require `t_ref`

    @classmethod
    def get_population_defaults(cls) -> dict[str, float | tuple[float, float]]:
        return dict(POPULATION_DEFAULTS)

    @classmethod
    def from_plunge(
        cls,
        *,
        e_plunge: ArrayLike,
        t_plunge: ArrayLike,
        model: AbstractModel | None = None,
        **parameters: ArrayLike,
    ) -> "Source":
        """The source that plunges at `t_plunge` [s] with eccentricity `e_plunge`.

        Give every parameter but `e0` and `nu0`; the three phases hold at the plunge. Where the
        orbital equations fail before the model's plunge rule is met, the orbit ends there instead.
        """
        model = get_default_model(cls) if model is None else model
        return model.make_source(e_plunge=e_plunge, t_plunge=t_plunge, **parameters)


PARAMETERS = Source.get_names()

"""The AK parameters in the catalogues of the LISA Data Challenge and of Babak et al. (2017)."""

import numpy as np

from ..._io.table_columns import ColumnConventions, ColumnMapping
from ...constants import GIGAPARSEC, SOLAR_MASS

LDC_NAMES = {
    "mu": "MassOfCompactObject",
    "M": "MassOfSMBH",
    "lam": "LambdaAngle",
    "spin": "SMBHspin",
    "e0": "InitialEccentricity",
    "nu0": "InitialAzimuthalOrbitalFrequency",
    "ecl_lat": "EclipticLatitude",
    "ecl_lon": "EclipticLongitude",
    "theta_k": "PolarAngleOfSpin",
    "phi_k": "AzimuthalAngleOfSpin",
    "phi0": "InitialAzimuthalOrbitalPhase",
    "gamma0": "InitialTildeGamma",
    "alpha0": "InitialAlphaAngle",
    "dist_gpc": "Distance",
}
_PLUNGE_PHASES = {"phi0": "phiPlunge", "gamma0": "gamPlunge", "alpha0": "alpPlunge"}
# As ln(seconds), -4 is 3,700 solar masses. As a logarithm of solar masses it is below any star.
_MAX_LOG_MU = -4.0
# As a logarithm of solar masses, 3 is at most 1,000: below any massive black hole.
_MAX_UNAMBIGUOUS_LOG_M = 3.0


def _convert_log_seconds(log_mass: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return np.exp(log_mass) / SOLAR_MASS


def _format_log_ambiguity(name: str) -> str:
    return (
        f"log{name} is ln(mass in seconds), as in Babak et al., but this may be a logarithm of "
        f"solar masses; for those, name the column log10_{name} or ln_{name}"
    )


_BABAK_MASS = ColumnMapping(("logM",), _convert_log_seconds, model_settings={"plunge": "akk"})
_BABAK_COLUMNS = {
    "mu": [
        ColumnMapping(
            ("logmu",),
            _convert_log_seconds,
            is_ambiguous=lambda log_mu: log_mu > _MAX_LOG_MU,
            ambiguity=_format_log_ambiguity("mu"),
        )
    ],
    "M": [
        _BABAK_MASS._replace(
            columns=("logM", "logmu"),  # logmu shows the convention
            is_ambiguous=lambda _, log_mu: log_mu > _MAX_LOG_MU,
            ambiguity=_format_log_ambiguity("M"),
        ),
        _BABAK_MASS._replace(
            is_ambiguous=lambda log_mass: log_mass >= _MAX_UNAMBIGUOUS_LOG_M,
            ambiguity=_format_log_ambiguity("M"),
        ),
    ],
    "lam": [ColumnMapping(("cosLambda",), np.arccos)],
    "ecl_lat": [ColumnMapping(("costhetaSky",), np.arcsin)],
    "ecl_lon": [ColumnMapping(("phiSky",))],
    "theta_k": [ColumnMapping(("costhetaSpin",), np.arccos)],
    "phi_k": [ColumnMapping(("phiSpin",))],
    "dist_gpc": [
        ColumnMapping(("Zeta", "logmu"), lambda zeta, log_mu: np.exp(log_mu) / zeta / GIGAPARSEC),
        ColumnMapping(("D_L_Gpc",)),
    ],
}
AK_COLUMNS = ColumnConventions(
    common={
        name: [ColumnMapping((column,)), *_BABAK_COLUMNS.get(name, [])]
        for name, column in LDC_NAMES.items()
        if name not in _PLUNGE_PHASES
    },
    initial={name: [ColumnMapping((LDC_NAMES[name],))] for name in _PLUNGE_PHASES},
    at_plunge={name: [ColumnMapping((column,))] for name, column in _PLUNGE_PHASES.items()},
)

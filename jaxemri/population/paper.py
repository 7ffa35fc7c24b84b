"""The populations that the population paper simulates (arXiv:2410.12408)."""

import numpyro.distributions as dist

from ..errors import InputError
from .distributions import BrokenPowerLaw, PowerLawPlusNormal
from .population import RATE, Distributions, Family, Part, Population, list_hyperparameters
from .schema import DEFAULT_SOURCE_CLASS, REDSHIFT, get_schema

_PAPER = {  # the value that the paper simulates, and its flat prior
    "alpha1": (0.7, -10.0, 10.0),
    "alpha2": (-0.98, -10.0, 10.0),
    "b": (0.5, 0.0, 1.0),
    "mu_z": (2.69, 0.0, 4.5),
    "sigma_z": (1.35, 0.0, 5.0),
}
_PAPER_MIXED = _PAPER | {
    "mu_z": (2.38, 0.0, 4.5),
    "sigma_z": (1.12, 0.0, 5.0),
    "lambda_z": (0.78, 0.0, 1.0),
    "alpha_z": (2.2, 0.0, 10.0),
}


def paper_population(
    model: int = 1, *, priors: Distributions | None = None, **parts: Part
) -> tuple[Population, dict[str, float]]:
    """Return the paper's population with redshift model 1 or 2, and its true hyperparameters.

    `parts` and `priors` replace the paper's or add to them.
    """
    if model not in (1, 2):
        raise InputError(f"the paper's redshift model is 1 or 2, not {model!r}")
    normal = {"loc": "mu_z", "scale": "sigma_z", "low": 0.0, "high": 4.5}
    schema = get_schema(DEFAULT_SOURCE_CLASS)
    parts = {
        schema.central_mass: Family(BrokenPowerLaw, alpha1="alpha1", alpha2="alpha2", b="b"),
        REDSHIFT: Family(dist.TruncatedNormal, **normal)
        if model == 1
        else Family(PowerLawPlusNormal, fraction="lambda_z", slope="alpha_z", **normal),
    } | parts
    used = {name for part in parts.values() for name in list_hyperparameters(part)}
    table = {k: v for k, v in (_PAPER if model == 1 else _PAPER_MIXED).items() if k in used}
    flat = {name: dist.Uniform(low, high) for name, (_, low, high) in table.items()}
    truth = {name: value for name, (value, _, _) in table.items()} | {RATE: 1600.0}
    priors = flat | dict(priors or {})
    return Population(priors=priors, source_class=DEFAULT_SOURCE_CLASS, **parts), truth

"""The surveys, directories and the M1 catalogue that the population benchmarks share."""

from pathlib import Path

import numpy as np

import jaxemri as je
import jaxemri.population as jp

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results" / "population"
PLUNGE_RULES = {"akk": je.KerrPlunge(), "aks": je.SchwarzschildPlunge()}


def paper_survey(rule="akk"):
    return jp.Survey(
        detector=je.LongWavelengthTianQin(),
        model=je.AK(plunge=PLUNGE_RULES[rule]),
        cosmology=je.Cosmology.flat(70.96, 0.27),
    )


def read_m1_plunges(path, survey, rng):
    """The one-year M1 catalogue of Babak et al. (2017), once for each year, at new plunge times."""
    rows = np.tile(np.genfromtxt(path, delimiter=",", names=True), round(survey.years))
    columns = {
        "M_source": "M_source",
        "z": "z",
        "spin": "SMBHspin",
        "e_plunge": "ePlunge",
        "cos_lam": "cosLambda",
        "ecl_lon": "phiSky",
        "phi_k": "phiSpin",
        "phi0": "phiPlunge",
        "gamma0": "gamPlunge",
        "alpha0": "alpPlunge",
    }
    return {name: rows[column] for name, column in columns.items()} | {
        "mu_source": np.full(len(rows), 10.0),
        "ecl_lat": np.arcsin(rows["costhetaSky"]),
        "theta_k": np.arccos(rows["costhetaSpin"]),
        "t_plunge": rng.uniform(0, survey.duration, len(rows)),
    }


def compute_half_widths(posterior):
    rows = posterior.summary()["parameters"]
    return {name: (row["high"] - row["low"]) / 2 for name, row in rows.items()}

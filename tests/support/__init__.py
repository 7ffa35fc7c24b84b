"""Paths and reference sources that many tests share."""

import json
from pathlib import Path

import pytest

import jaxemri as je

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXAMPLES = Path(__file__).parents[2] / "examples"
REFERENCE = json.loads((FIXTURES / "sources.json").read_text())
LDC_MODEL = je.AK(n_max=5)
BABAK_M1 = Path(__file__).parents[3] / "shared/reference/detectors/babak2017_M1.csv"
requires_babak_m1 = pytest.mark.skipif(
    not BABAK_M1.exists(), reason="the M1 catalogue of Babak et al. (2017) is not distributed"
)


def get_reference_source(name):
    return je.Source(**REFERENCE[name]["params"])

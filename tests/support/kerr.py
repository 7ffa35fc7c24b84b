"""The Kerr model's reference sources."""

import json

import numpy as np

import jaxemri as je

from support import FIXTURES

KERR_FIXTURES = FIXTURES / "kerr"
KERR_REFERENCE = json.loads((KERR_FIXTURES / "sources.json").read_text())


class GeneralKerr(je.Kerr):
    """Takes the path of traced values of x0, so that all orbits share one compiled program."""

    def specialize(self, source):
        return self


def get_kerr_source(name="inclined", **changes):
    return je.KerrSource(**KERR_REFERENCE[name]["params"] | changes)


def read_kerr_rows(name):
    return np.genfromtxt(KERR_FIXTURES / f"{name}.csv", delimiter=",", names=True)


def read_kerr_arrays(name):
    with np.load(KERR_FIXTURES / f"{name}.npz") as file:
        return dict(file)


def compute_mismatch(a, b):
    """1 less the overlap of two series, with no maximisation."""
    return 1 - np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b))

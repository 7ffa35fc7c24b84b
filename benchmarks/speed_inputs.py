"""What `speed.py` measures: a case, and the sources, priors and data of each size."""

import dataclasses
import functools
import json
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import jaxemri as je
from jaxemri.constants import HALF_YEAR, SOLAR_MASS, YEAR

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
DT = 15.0
AZIMUTHS = ("ecl_lon", "phi_k", "phi0", "gamma0", "alpha0")


@dataclasses.dataclass(frozen=True)
class Case:
    """`prepare(random)` draws new inputs, and returns the call to time.

    That call handles `count` sources. One that `times_itself` returns what `speed.timed` would.
    """

    name: str
    group: str
    prepare: Callable[[np.random.Generator], Callable[[], object]]
    count: int = 1
    times_itself: bool = False


def key(random):
    return jax.random.key(random.integers(2**31))


def draw_angles(random, count):
    """Isotropic directions and uniform phases."""
    uniform = functools.partial(random.uniform, size=count)
    return {
        "ecl_lat": np.arcsin(uniform(-1, 1)),
        **{name: np.arccos(uniform(-1, 1)) for name in ("lam", "theta_k")},
        **{name: uniform(0, 2 * np.pi) for name in AZIMUTHS},
    }


def frequency_before_plunge(mu, M, e, seconds):
    """nu [Hz] so long before p = 6 + 2e, at leading order and for a constant eccentricity."""
    shrinkage = 256 / 5 * (1 - e**2) ** 1.5 * (1 + 7 / 8 * e**2) * mu / (M**2 * SOLAR_MASS)
    p = ((6 + 2 * e) ** 4 + shrinkage * seconds) ** 0.25
    return ((1 - e**2) / p) ** 1.5 / (2 * np.pi * M * SOLAR_MASS)


@dataclasses.dataclass(frozen=True)
class Size:
    """An observation, and the eccentricity of its sources. They use the default model."""

    name: str
    duration: float
    e0: float
    detector_name: str

    @property
    def detector(self):
        return getattr(je, self.detector_name)()

    @property
    def model(self):
        return je.AK()

    @property
    def setting(self):
        return {"duration": self.duration, "detector": self.detector, "model": self.model}

    @property
    def t(self):
        return DT * np.arange(round(self.duration / DT))

    def parameters(self, random, count=None):
        """Python floats, or NumPy arrays for a batch. Some of the sources plunge in the data."""
        uniform = functools.partial(random.uniform, size=count)
        mu, M, e0 = uniform(10, 30), 10 ** uniform(5.7, 6.3), self.e0 * uniform(0.98, 1)
        nu0 = frequency_before_plunge(mu, M, e0, self.duration * uniform(1, 3))
        values = {"mu": mu, "M": M, "spin": uniform(0.1, 0.99), "e0": e0, "nu0": nu0}
        values |= draw_angles(random, count) | {"dist_gpc": uniform(1, 3)}
        return values if count else {name: float(value) for name, value in values.items()}

    def sources(self, random, count=None):
        return je.Source(**self.parameters(random, count))

    @property
    def ranges(self):
        """A box about as narrow as the search paper's, whose sources outlast the data."""
        nu0 = frequency_before_plunge(17.0, 8e5, self.e0, 4 * self.duration)
        box = {"mu": (16.7, 17.3), "M": (7.7e5, 8.3e5), "lam": (0.9, 1.1), "spin": (0.6, 0.7)}
        return box | {"e0": (self.e0 - 0.005, self.e0), "nu0": (nu0, 1.0004 * nu0)}

    @functools.cached_property
    def prior(self):
        return je.Prior(**self.ranges, model=self.model)

    def noise(self, random):
        return je.simulate(None, key=key(random), **self.setting)

    @functools.cached_property
    def likelihood(self):
        return je.Likelihood(self.noise(np.random.default_rng(1)), self.prior)


class PaperCase(Size):
    """LDC1-2 and the search paper's box, for which the targets are stated."""

    @property
    def model(self):
        return je.AK(n_max=5)

    def parameters(self, random, count=None):
        """LDC1-2, with each parameter moved by up to 1%."""
        sources = json.loads((ROOT / "tests/fixtures/sources.json").read_text())
        values = sources["ldc1_2"]["params"].items()
        return {name: value * random.uniform(0.99, 1.01, count) for name, value in values}

    @functools.cached_property
    def prior(self):
        return je.Prior.read(EXAMPLES / "paper.toml")


class CatalogueCase(Size):
    """Plunges at the Kerr cut-off, spread over the data. Many start with e above 0.99."""

    @property
    def model(self):
        return je.AK(plunge=je.KerrPlunge())

    def parameters(self, random, count=None):
        uniform = functools.partial(random.uniform, size=count)
        return draw_angles(random, count) | {
            "mu": uniform(10, 40),
            "M": 10 ** uniform(4.5, 7),
            "spin": uniform(0.96, 0.998),
            "e_plunge": uniform(0, 0.2),
            "t_plunge": uniform(0, self.duration),
            "dist_gpc": uniform(1, 10),
        }

    def sources(self, random, count=None):
        return je.Source.from_plunge(**self.parameters(random, count), model=self.model)


SMALL = Size("small", 0.1 * YEAR, 0.1, "LISA")
MEDIUM = Size("medium", YEAR, 0.4, "Taiji")
LARGE = Size("large", 5 * YEAR, 0.7, "TianQin")
PAPER = PaperCase("LDC1-2", HALF_YEAR, 0.23, "LISA")
CATALOGUE = CatalogueCase("catalogue", 5 * YEAR, 0.99, "TianQin")
LONG_WAVES = CatalogueCase("long-wavelength catalogue", 5 * YEAR, 0.99, "LongWavelengthTianQin")


def write_catalogue(random, rows):
    """A file of plunges, as `jaxemri forecast` takes it."""
    columns = CATALOGUE.parameters(random, rows)
    path = Path(f"catalogue-{random.integers(2**31)}.csv")
    table = np.column_stack(list(columns.values()))
    np.savetxt(path, table, delimiter=",", header=",".join(columns), comments="")
    return path

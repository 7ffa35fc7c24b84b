"""The unresolved Galactic binaries, as the strain PSD [1/Hz] of one 60-degree Michelson.

Each fit is published in a different convention, and is converted here. At 1 mHz after two years
the three give 2.1e-38 (LISA), 2.5e-38 (Taiji) and 4.0e-38 (TianQin, whose fixed axis points 34
degrees from the line to the Galactic centre, which raises its response by about 1.75).
"""

import dataclasses
import itertools
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import evaluate_polynomial

# Increment when a level changes: results that are stored under a detector's digest depend on it.
FOREGROUND_REVISION = 2


class Foreground(Protocol):
    @property
    def years(self) -> tuple[float, float]:
        """The range of observing times for which the fit is valid."""
        ...

    def __call__(self, f: Array, years: float, roll_off: Array) -> Array:
        """Return the PSD. `roll_off` is the factor 1 + 0.6 x^2 of the sensitivity curve."""
        ...


class _LdcForeground:
    """The LISA Data Challenge's fit S for six links, with binaries above SNR 7 subtracted.

    The constants are those of `GalNoise` in lisa-data-challenge 1.2.5. That package and lisatools
    add 6 x^2 sin^2(x) S to A, with x = 2 pi f L. A Michelson's strain enters A with
    24 x^2 sin^2(x), so its PSD is S / 4.
    """

    years = (0.25, 10.0)

    def __call__(self, f: Array, years: float, roll_off: Array) -> Array:
        decay_frequency = 10**-2.70408439 * years**-0.223499956
        knee_frequency = 10**-2.37822436 * years**-0.360976122
        log_f = jnp.log(f)
        decay = jnp.exp(-7 / 3 * log_f - jnp.exp(1.629667 * (log_f - np.log(decay_frequency))))
        cutoff = (1 + jnp.tanh((knee_frequency - f) / 4.81078093e-4)) / 2
        return 1.28265531e-44 * decay * cutoff / 4


@dataclasses.dataclass(frozen=True)
class PolynomialForeground:
    """ln S as a polynomial in ln(f / 1 mHz) within `band`, for 1, 2 and 4 years.

    S is a term of a sensitivity curve, which is a Michelson's PSD times roll_off / `sky_average`.
    """

    band: tuple[float, float]
    sky_average: float
    coefficients: np.ndarray
    years = (1.0, 4.0)

    def __call__(self, f: Array, years: float, roll_off: Array) -> Array:
        # The three fits are independent and cross, but more data never resolve fewer binaries:
        # use their running minimum.
        position = float(np.log2(years))
        fits = (self.evaluate_log_fit(f, row) for row in self.coefficients)
        levels = list(itertools.accumulate(fits, jnp.minimum))
        index = min(int(position), 1)
        log_psd = levels[index] + (position - index) * (levels[index + 1] - levels[index])
        return self.sky_average * jnp.exp(log_psd) / roll_off

    def evaluate_log_fit(self, f: Array, series: np.ndarray) -> Array:
        x = jnp.log(f / 1e-3)
        clipped = jnp.clip(x, *np.log(np.array(self.band) / 1e-3))
        # A polynomial diverges outside the band, so continue along its tangent with a Gaussian.
        value, tangent = jax.jvp(
            lambda x: evaluate_polynomial(x, *series), (clipped,), (x - clipped,)
        )
        return value + tangent - 10 * (x - clipped) ** 2


LISA_FOREGROUND = _LdcForeground()
# Liu, Ruan and Guo, Phys. Rev. D 107, 064021, Table I: a term of the curve for two channels.
TAIJI_FOREGROUND = PolynomialForeground(
    (1e-4, 1e-2),
    3 / 10,
    np.array(
        [
            [-85.4336, -2.46276, -0.183175, -0.884147, -0.427176, 0.128666],
            [-85.3919, -2.69735, -0.749294, -1.15302, -0.302761, 0.175521],
            [-85.5448, -3.23671, -1.64187, -1.14711, 0.0325887, 0.187854],
        ]
    ),
)
# Fitted to GWSpace's tables (Li et al., arXiv:2309.15020): a term of the one-channel curve.
TIANQIN_FOREGROUND = PolynomialForeground(
    (3e-4, 1e-2),
    3 / 20,
    np.array(
        [
            [-84.2195548, -2.6799858, -0.4455677, 0.0057488, -0.2506533, 0.3408024, -0.1548035],
            [-84.2195548, -2.7799858, -0.5298208, 0.2176729, 0.000397, 0.0411239, -0.1356458],
            [-84.2195548, -2.5999858, -0.7573911, 0.1003565, -0.8387888, 1.1099204, -0.4789393],
        ]
    ),
)

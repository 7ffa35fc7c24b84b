"""Migrates detector settings that jaxemri 0.4.0 or earlier stored with simulated data."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .foreground import PolynomialForeground
from .settings import build_detector
from .triangle import AbstractTriangle

# Rows are 0.7% apart, so that interpolation is accurate to 1e-4 at the foreground's knee.
_FREQUENCIES = np.geomspace(1e-6, 1.0, 2048)


def migrate_foreground(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with `foreground_years` replaced by a table of the noise that it meant.

    Those versions had a lower foreground for LISA and Taiji, and stored noise has that level.
    """
    migrated = dict(settings)
    if (years := migrated.pop("foreground_years", None)) is None:
        return migrated
    detector = build_detector(migrated)
    assert isinstance(detector, AbstractTriangle)
    f = jnp.asarray(_FREQUENCIES)
    values = detector.sensitivity(f) + _compute_stored_foreground(detector, f, years)
    return migrated | {
        "psd": {"f": f.tolist(), "values": values.tolist()},
        "psd_kind": "sensitivity",
    }


def _compute_stored_foreground(detector: AbstractTriangle, f: Array, years: float) -> Array:
    """Return the term that 0.4.0 added to `sensitivity`: GWSpace's, arXiv:2309.15020."""
    if isinstance(fit := detector.foreground, PolynomialForeground):
        series = [np.interp(np.log2(years), [0, 1, 2], power) for power in fit.coefficients.T]
        return jnp.exp(fit.evaluate_log_fit(f, np.array(series)))
    decay = f ** (-7 / 3) * jnp.exp(-((f / (10**-2.7 * years**-0.25)) ** 1.8))
    return 0.57e-44 * decay * (1 + jnp.tanh((10**-2.47 * years**-0.27 - f) / 3.1e-4))

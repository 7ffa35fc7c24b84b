"""The format of the fitted tables, and the Chebyshev bases of their series.

tools/kerr_tables writes the files. Its README has the equations of the fits.
"""

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..._jax.numerics import chebyshev_basis, materialize
from .geodesics import Elements

FORMAT_VERSION = 1
TABLE_DIRECTORY = Path(__file__).with_name("data")


class Table(NamedTuple):
    """One family's fits. A series has a row of `degrees` per term and of `limits` per coordinate.

    The coefficients of an envelope are a prefix of its series, and the prefixes are concatenated.
    """

    domain: np.ndarray  # the maxima of a, e and p, and the minimum of p - p_sep
    flux_limits: np.ndarray  # (4, 2)
    flux_degrees: np.ndarray  # (term, 4)
    flux_coefficients: np.ndarray  # (flux, factor, term)
    amplitude_limits: np.ndarray
    amplitude_degrees: np.ndarray
    harmonics: np.ndarray  # (harmonic, 4): l, K', K, h
    term_counts: np.ndarray  # (harmonic,)
    amplitude_coefficients: np.ndarray  # (sum of term_counts, 2): Re and Im over amplitude_unit
    amplitude_unit: np.ndarray
    sample_count: np.ndarray


def compute_content_hash(table: Table) -> str:
    """Return the SHA-256 of every array's name, type, shape and values."""
    digest = hashlib.sha256()
    for name, array in table._asdict().items():
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def read_table(path: str | os.PathLike[str]) -> Table:
    """Read a table, and verify its format version and content hash."""
    with np.load(path) as file:
        if (version := file["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"{path} has format_version {version}, not {FORMAT_VERSION}")
        table = Table(*(file[name] for name in Table._fields))
        if file["content_hash"] != compute_content_hash(table):
            raise ValueError(f"the arrays in {path} do not match its content_hash")
    return table


@functools.cache
def load_table(family: str) -> Table:
    """Return the package's "equatorial" or "inclined" table."""
    return read_table(TABLE_DIRECTORY / f"{family}.npz")


class Basis(eqx.Module):
    """Products of Chebyshev polynomials in four coordinates."""

    limits: Float[Array, "4 2"]
    indices: Int[Array, "4 term"]  # 4 degree + coordinate
    degree_count: int = eqx.field(static=True)

    @classmethod
    def from_degrees(cls, limits: np.ndarray, degrees: np.ndarray) -> "Basis":
        indices = (4 * degrees.astype(np.int32) + np.arange(4, dtype=np.int32)).T
        return cls(jnp.asarray(limits), jnp.asarray(indices), int(degrees.max()) + 1)

    def evaluate(self, coordinates: Float[Array, " 4 *orbit"]) -> Float[Array, " term *orbit"]:
        lower, upper = self.limits.T.reshape(2, 4, *(1,) * (coordinates.ndim - 1))
        polynomials = chebyshev_basis(
            2 * (coordinates - lower) / (upper - lower) - 1, self.degree_count
        )
        rows = polynomials.reshape(-1, *coordinates.shape[1:])
        first, second, third, fourth = (
            rows.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for indices in self.indices
        )
        return materialize(first * second * third * fourth)


def compute_spin_coordinates(elements: Elements) -> tuple[Array, Array]:
    """Return functions of the spin's components along and across the orbit's axis.

    Both are independent of x at a = 0, and the second is 1 on the equator.
    """
    a, _, _, x = elements
    return jnp.cbrt(1 - a * x), jnp.sqrt(1 - a * a * elements.sine_square / (1 - (a * x) ** 2))

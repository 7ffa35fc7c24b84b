"""NumPy interfaces to the package's table format and evaluation. README.md has the equations.

`elements` is always an array (a, p, e, x) shaped (4, orbit).
"""

from pathlib import Path

import jax
import numpy as np

from jaxemri.models.kerr import envelopes, fluxes, geodesics, tables
from jaxemri.models.kerr.geodesics import Elements
from jaxemri.models.kerr.tables import Table

from .domain import Family
from .geodesics import compute_constants, compute_frequencies
from .samples import write_arrays

FLUX_OFFSETS = fluxes.FLUX_OFFSETS[:, None]


def write_table(directory: Path, family: Family, table: Table) -> Path:
    """Write `table` with its format version and content hash."""
    content_hash = tables.compute_content_hash(table)
    header = {"format_version": tables.FORMAT_VERSION, "content_hash": content_hash}
    path = directory / f"{family.name}.npz"
    write_arrays(path, {name: np.array(value) for name, value in header.items()} | table._asdict())
    return path


def read_table(directory: Path, family: Family) -> Table:
    """Read a table, and verify its format version and content hash."""
    return tables.read_table(directory / f"{family.name}.npz")


def compute_basis(coordinates: np.ndarray, limits: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return products of Chebyshev polynomials, shaped (orbit, term)."""
    basis = tables.Basis.from_degrees(limits, degrees)
    return np.array(jax.jit(tables.Basis.evaluate)(basis, coordinates)).T


def compute_flux_coordinates(elements: np.ndarray) -> np.ndarray:
    """Return the four coordinates of the flux series."""
    return np.array(fluxes.compute_flux_coordinates(Elements(*elements)))


@jax.jit
@jax.vmap
def _compute_reduced_factors(elements: Elements) -> tuple[jax.Array, jax.Array]:
    constants = geodesics.compute_constants(elements)
    grid = geodesics.make_average_grid(elements, constants)
    return fluxes.compute_flux_factors(elements, constants, grid)


def compute_flux_factors(elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `scales` (3, orbit), with their zeros restored, and `factors` (3, 2, orbit)."""
    _, _, e, x = elements
    scales, factors = (
        np.moveaxis(y, 0, -1)
        for y in map(np.asarray, _compute_reduced_factors(Elements(*elements)))
    )
    return scales * np.stack([e**0, e * e, 1 - x * x]), factors


def evaluate_fluxes(table: Table, elements: np.ndarray) -> np.ndarray:
    """Return the fluxes of J, J_r and Lz - x J over the mass ratio squared, shaped (3, orbit)."""
    scales, factors = compute_flux_factors(elements)
    basis = compute_basis(compute_flux_coordinates(elements), table.flux_limits, table.flux_degrees)
    return scales * (FLUX_OFFSETS + np.sum(factors * (table.flux_coefficients @ basis.T), axis=1))


def convert_fluxes(elements: np.ndarray, fluxes: np.ndarray) -> np.ndarray:
    """Return the fluxes of E and Lz, from those of `evaluate_fluxes`."""
    a, p, e, x = elements
    node, polar, radial = compute_frequencies(a, x, compute_constants(a, p, e, x))
    axial_flux = fluxes[2] + x * fluxes[0]
    return np.stack([node * axial_flux + polar * fluxes[0] + radial * fluxes[1], axial_flux])


@jax.jit
def _compute_amplitude_coordinates(elements: Elements) -> jax.Array:
    delta = elements.p - geodesics.compute_separatrix(elements.a, elements.e, elements.x)
    return envelopes.compute_amplitude_coordinates(elements, delta)


def compute_amplitude_coordinates(elements: np.ndarray) -> np.ndarray:
    """Return the four coordinates of the amplitude series."""
    return np.array(_compute_amplitude_coordinates(Elements(*elements)))


def compute_amplitude_factors(elements: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Return what multiplies the series of harmonics with `powers`, shaped (harmonic, orbit)."""
    factors = jax.jit(envelopes.compute_amplitude_factors)(Elements(*elements))
    return np.asarray(factors)[*powers.T]


def evaluate_envelopes(table: Table, elements: np.ndarray) -> np.ndarray:
    """Return the G of envelopes.py for `table.harmonics`, shaped (harmonic, orbit)."""
    coordinates = compute_amplitude_coordinates(elements)
    basis = compute_basis(coordinates, table.amplitude_limits, table.amplitude_degrees).T.copy()
    blocks = np.split(table.amplitude_coefficients, np.cumsum(table.term_counts)[:-1])
    series = np.array([block.T.astype(float) @ basis[: len(block)] for block in blocks])
    factors = compute_amplitude_factors(elements, envelopes.compute_factor_powers(table.harmonics))
    return table.amplitude_unit * factors * (series[:, 0] + 1j * series[:, 1])

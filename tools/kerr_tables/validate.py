"""Errors of the tables, on held-out orbits and against outside values. Each is per orbit."""

import json
from pathlib import Path

import numpy as np
from scipy.interpolate import make_interp_spline

from .domain import EQUATORIAL, FIRST_TEST_INDEX, INCLINED, Family
from .envelopes import convert_to_amplitudes
from .geodesics import compute_constants
from .samples import Sample, decode_harmonics, encode_harmonics, sum_shells
from .tables import Table, convert_fluxes, evaluate_envelopes, evaluate_fluxes

SOLAR_MASS_SECONDS = 4.9254909476412675e-6

type Errors = dict[str, np.ndarray]


def _compare_fluxes(elements: np.ndarray, fluxes: np.ndarray, expected: np.ndarray) -> Errors:
    """Return relative errors. That of Lz is relative to the flux of J, as Lz's own has zeros."""
    (energy, axial), (expected_energy, expected_axial) = (
        convert_fluxes(elements, values) for values in (fluxes, expected)
    )
    return {
        "flux of E": energy / expected_energy - 1,
        "flux of Lz": (axial - expected_axial) / expected[0],
        "flux of J": fluxes[0] / expected[0] - 1,
        "flux of J_r": fluxes[1] / expected[1] - 1,
    }


def compute_held_out_errors(table: Table, samples: list[Sample]) -> Errors:
    """Return errors on the held-out samples. The mismatch is averaged over time and the sky, with
    no noise weighting, and counts the harmonics that the table omits but the sample has."""
    samples = [sample for sample in samples if sample.sequence_index >= FIRST_TEST_INDEX]
    if not samples:
        return {}
    elements = np.array([sample.elements for sample in samples]).T
    expected_fluxes = np.array([sum_shells(sample.shells) for sample in samples]).T
    errors = _compare_fluxes(elements, evaluate_fluxes(table, elements), expected_fluxes)
    mismatches, norm_errors = [], []
    for sample, envelopes in zip(samples, evaluate_envelopes(table, elements).T, strict=True):
        expected, n = sample.amplitudes, decode_harmonics(sample.keys)[:, 3]
        n = np.arange(n.min() - 3, n.max() + 4)
        harmonics, fitted = convert_to_amplitudes(sample.elements, table.harmonics, envelopes, n)
        _, in_table, in_sample = np.intersect1d(
            encode_harmonics(harmonics), sample.keys, assume_unique=True, return_indices=True
        )
        norm, expected_norm = np.linalg.norm(fitted), np.linalg.norm(expected)
        overlap = np.vdot(fitted[in_table], expected[in_sample]).real
        mismatches.append(1 - overlap / (norm * expected_norm))
        norm_errors.append(norm / expected_norm - 1)
    return errors | {"mismatch": np.array(mismatches), "amplitude norm": np.array(norm_errors)}


def compute_boundary_errors(tables: dict[Family, Table], samples: list[Sample]) -> Errors:
    """Return the inclined table's difference from the equatorial one, at x = 1 and -1."""
    elements = np.array([s.elements for s in samples if s.sequence_index >= FIRST_TEST_INDEX]).T
    in_domain = (elements[0] <= INCLINED.max_spin) & (elements[2] <= INCLINED.max_eccentricity)
    elements = elements[:, in_domain]
    fluxes = (evaluate_fluxes(tables[family], elements) for family in (INCLINED, EQUATORIAL))
    return _compare_fluxes(elements, *fluxes)


def compute_few_errors(table: Table, directory: Path) -> Errors:
    """Return the equatorial table's errors against FastEMRIWaveforms' fluxes and amplitudes."""
    rows = np.genfromtxt(directory / "equatorial_fluxes.csv", delimiter=",", names=True)
    elements = np.stack([rows[name] for name in "apex"])
    energy, axial = convert_fluxes(elements, evaluate_fluxes(table, elements))
    errors = {"flux of E": energy / rows["Edot"] - 1, "flux of Lz": axial / rows["Ldot"] - 1}

    rows = np.genfromtxt(directory / "few_amplitudes.csv", delimiter=",", names=True)
    # A_221 is 0 at e = 0, where it has no relative error.
    rows = rows[(np.abs(rows["a"]) <= EQUATORIAL.max_spin) & (rows["real"] != 0)]
    elements = np.stack([np.abs(rows["a"]), rows["p"], rows["e"], np.copysign(1, rows["a"])])
    is_quadrupole, differences = (table.harmonics[:, :3] == 2).all(axis=1), []
    envelopes = evaluate_envelopes(table, elements)[is_quadrupole].T
    for row, orbit, values in zip(rows, elements.T, envelopes, strict=True):
        n = np.array([row["n"]], int)
        _, (amplitude,) = convert_to_amplitudes(orbit, table.harmonics[is_quadrupole], values, n)
        differences.append(amplitude / complex(row["real"], row["imaginary"]) - 1)
    return errors | {"amplitudes A_220 and A_221": np.array(differences)}


def compute_inspiral_errors(table: Table, directory: Path, name: str) -> Errors:
    """Return errors against the slopes of E and Lz along an inspiral computed with pybhpt."""
    source = json.loads((directory / "sources.json").read_text())[name]["params"]
    with np.load(directory / f"{name}.npz") as file:
        # The inspiral's last third accelerates too fast for the slope of a spline.
        t, p, e, x = (file[column][: 2 * len(file["t"]) // 3] for column in "tpex")
    x = np.clip(x, -1, 1)
    elements = np.stack([np.full_like(p, source["a"]), p, e, x])
    orbit = compute_constants(*elements)
    scaled_time = t * source["m1"] * source["m2"] / (source["m1"] + source["m2"]) ** 3
    scaled_time /= SOLAR_MASS_SECONDS
    spline = make_interp_spline(scaled_time, np.stack([orbit.energy, x * orbit.momentum], 1), k=7)
    ratios = convert_fluxes(elements, evaluate_fluxes(table, elements)) / -spline(scaled_time, 1).T
    energy, axial = ratios[:, 1:-1] - 1
    return {"flux of E": energy, "flux of Lz": axial}


def format_errors(title: str, errors: Errors) -> str:
    """Return a line of absolute values' median, 95th percentile and maximum per quantity."""
    lines = [f"{title:<40} count   median      95%      max"]
    for name, values in errors.items():
        statistics = np.percentile(np.abs(values), [50, 95, 100])
        lines.append(f"  {name:<38} {len(values):5}" + "".join(f"{s:9.1e}" for s in statistics))
    return "\n".join(lines)

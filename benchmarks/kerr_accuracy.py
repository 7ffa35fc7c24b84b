"""The Kerr model's errors on held-out orbits and against Mojito: python -m benchmarks.kerr_accuracy

Run it in the repository's root. Each held-out orbit of tools/kerr_tables/packed is summed directly
from its modes, with no fit, for half a day and from a random direction.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import jaxemri as je
from jaxemri.constants import GIGAPARSEC
from jaxemri.models.kerr import angles
from jaxemri.models.kerr.envelopes import MAX_L
from tools.kerr_tables import geodesics
from tools.kerr_tables.domain import FAMILIES, FIRST_TEST_INDEX
from tools.kerr_tables.samples import decode_harmonics, read_samples
from tools.kerr_tables.validate import format_errors

ROOT = Path(__file__).parents[1]
TIMES = np.arange(2048) * 21.0
MIN_DELTA = 0.003  # a source must outlast the window
compute_spherical_harmonics = jax.jit(angles.compute_spherical_harmonics)


class GeneralKerr(je.Kerr):
    """Compiles one program for both families."""

    def specialize(self, source):
        return self


def sum_modes(sample, source):
    """h+ - i hx of a geodesic whose phases start at 0, by the equation in docs/kerr.md."""
    a, p, e, x = sample.elements[:, None]
    frequencies = geodesics.compute_frequencies(a, x, geodesics.compute_constants(a, p, e, x))[:, 0]
    l, m, K, n = decode_harmonics(sample.keys).T
    amplitudes = np.sign(x) ** m * sample.amplitudes
    harmonics = np.asarray(compute_spherical_harmonics(source))
    tracks, indices = np.unique([m, K, n], axis=1, return_inverse=True)
    direct, mirror = np.zeros((2, tracks.shape[1]), complex)
    np.add.at(direct, indices, amplitudes * harmonics[l, MAX_L + m] * (-1j) ** m)
    mirrored = (-1.0) ** (l + K + m) * amplitudes.conj()
    np.add.at(mirror, indices, mirrored * harmonics[l, MAX_L - m] * 1j**m)
    # exp(-i omega t) is a product of a coarse and a fine factor, so a matrix product sums it.
    rates = -1j * (frequencies @ tracks) / float(source.mass_seconds)
    coarse, fine = (np.exp(np.outer(t, rates)) for t in (TIMES[::32], TIMES[:32]))
    series = (coarse * direct) @ fine.T + ((coarse * mirror.conj()) @ fine.T).conj()
    rotation = np.asarray(angles.compute_polarisation_rotation(source).complex())[1, 1]
    return rotation * float(source.mass_ratio * source.mass_seconds) / GIGAPARSEC * series.ravel()


def compare_held_out_orbits(family, sample_directory, model):
    """Rows of (a, p - p_sep, e, x, mismatch, relative error of the norm)."""
    random, rows = np.random.default_rng(0), []
    for sample in read_samples(sample_directory, family):
        a, p, e, x = sample.elements
        if sample.sequence_index < FIRST_TEST_INDEX:
            continue
        if (delta := p - geodesics.compute_separatrix(a, e, x)) < MIN_DELTA:
            continue
        directions = {"qS": 1.0, "phiS": 0.0, "qK": np.arccos(random.uniform(-1, 1))}
        directions["phiK"] = random.uniform(0, 2 * np.pi)
        m1 = 1e6 * min(1, 10 / p) ** 1.5  # in the band, and with many cycles in the window
        source = je.KerrSource(m1=m1, m2=1e-6, a=a, p0=p, e0=e, x0=x, dist=1, **directions)
        plus, cross = np.asarray(je.strain(source, TIMES, model=model))
        strain, expected = plus - 1j * cross, sum_modes(sample, source)
        norm, expected_norm = np.linalg.norm(strain), np.linalg.norm(expected)
        mismatch = 1 - np.vdot(strain, expected).real / (norm * expected_norm)
        rows.append((a, delta, e, x, mismatch, norm / expected_norm - 1))
    return np.array(rows)


def print_strain_errors(sample_directory):
    for family in FAMILIES:
        rows = compare_held_out_orbits(family, sample_directory, GeneralKerr())
        a, delta, e, x, mismatch, norm_error = rows.T
        regions = {
            "all": delta > 0,
            "p - p_sep > 0.5": delta > 0.5,
            "p - p_sep < 0.5, a x < 0.7": (delta < 0.5) & (a * x < 0.7),
            "p - p_sep < 0.5, a x > 0.7": (delta < 0.5) & (a * x > 0.7),
            "e > 0.5": e > 0.5,
        }
        errors = {f"mismatch, {name}": mismatch[is_inside] for name, is_inside in regions.items()}
        print(format_errors(family.name, errors | {"norm": norm_error}))
        print("  worst (a, p - p_sep, e, x, mismatch, norm):")
        print(rows[np.argsort(-mismatch)[:4]].round(4), flush=True)


def print_mojito_snrs():
    catalogue = je.read_catalogue(ROOT / "tests/fixtures/kerr/mojito_emris.csv")
    for index, published in enumerate(map(float, catalogue.columns["SNR"])):
        source = catalogue.source[index]
        snr, complete = (
            je.snr(source, duration=731 * 86400.0, model=model)
            for model in (je.Kerr(), je.Kerr(max_omitted_power=1e-7))
        )
        print(
            f"Mojito {index}: SNR {snr:.1f}, published {published}, ratio {snr / published:.3f}; "
            f"the modes left out hold {1 - (snr / complete) ** 2:.1e} of SNR^2"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=Path, default=ROOT / "tools/kerr_tables/packed")
    print_strain_errors(parser.parse_args().samples)
    print_mojito_snrs()

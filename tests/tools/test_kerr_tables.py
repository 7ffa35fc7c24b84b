"""The Kerr table generator, against pybhpt and exact limits."""

import importlib.util

import numpy as np
import pytest

from tools.kerr_tables import envelopes, fit, geodesics, samples, tables
from tools.kerr_tables.domain import EQUATORIAL, INCLINED, compute_sample_elements

requires_generator = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["numba", "pybhpt"])),
    reason="the generator needs the optional packages numba and pybhpt",
)
RETROGRADE_ORBIT = np.array([0.9, 9.5, 0.3, -0.3])


def make_sample(index, flux_ratio=0.3):
    """A sample of one harmonic, whose shells 2, 3, 4, 6 and 8 are in geometric progression."""
    j = np.array([2.0, 3, 4, 6, 8])
    flux = flux_ratio**j
    shells = np.column_stack([j, flux, j * flux, 0.1 * flux, np.zeros((5, 3))]).astype(np.float32)
    keys = samples.encode_harmonics(np.array([[2, -2, 2, -index]]))
    elements = compute_sample_elements(EQUATORIAL, index)
    return samples.Sample(index, elements, shells, keys, np.int16([[5, -index]]), 0.5, 0.0, 1.0)


def test_separatrix_matches_closed_forms():
    assert geodesics.compute_separatrix(0.0, 0.4, 0.3) == pytest.approx(6.8, abs=1e-10)
    # The innermost stable circular orbits of Bardeen, Press and Teukolsky (1972) at a = 0.9.
    radii = geodesics.compute_separatrix(0.9, 0.0, np.array([1.0, -1.0]))
    np.testing.assert_allclose(radii, [2.320883042, 8.717352280], atol=1e-8)


def test_shell_sum_interpolates_and_extrapolates_a_geometric_series():
    q = 0.3
    total = q**2 / (1 - q)
    expected = [total, total * (2 - q) / (1 - q), 0.1 * total]
    np.testing.assert_allclose(samples.sum_shells(make_sample(0, q).shells), expected, rtol=1e-6)


def test_packing_preserves_samples_and_adds_only_missing_ones(tmp_path):
    expected = [make_sample(index) for index in range(4)]
    samples.write_samples(tmp_path / "cache", EQUATORIAL, expected[:3])
    samples.copy_samples(tmp_path / "cache", tmp_path / "packed")
    samples.write_samples(tmp_path / "cache", EQUATORIAL, expected[2:])
    samples.copy_samples(tmp_path / "cache", tmp_path / "packed")
    assert sorted(path.name for path in (tmp_path / "packed").iterdir()) == [
        "equatorial-0000000-0000002.npz",
        "equatorial-0000003-0000003.npz",
    ]
    np.testing.assert_equal(samples.read_samples(tmp_path / "packed", EQUATORIAL), expected)


def test_modified_table_is_rejected(tmp_path):
    table = tables.Table(*(np.arange(3.0) for _ in tables.Table._fields))
    path = tables.write_table(tmp_path, INCLINED, table)
    np.testing.assert_equal(tables.read_table(tmp_path, INCLINED), table)
    with np.load(path) as file:
        arrays = dict(file) | {"flux_coefficients": np.ones(3)}
    samples.write_arrays(path, arrays)
    with pytest.raises(ValueError, match="content_hash"):
        tables.read_table(tmp_path, INCLINED)


@pytest.mark.parametrize("e", [0.0, 0.6])
def test_fluxes_tend_to_peters_and_mathews(e):
    p, degrees = 1e7, fit.list_degrees((1, 1, 1, 1), 5)
    table = tables.Table(*[None] * len(tables.Table._fields))._replace(
        flux_limits=np.tile([0.0, 1.0], (4, 1)),
        flux_degrees=degrees,
        flux_coefficients=np.ones((3, 2, 5)),
    )
    elements = np.array([[0.9], [p], [e], [0.4]])
    energy, axial = tables.convert_fluxes(elements, tables.evaluate_fluxes(table, elements))
    scale = 6.4 * (1 - e * e) ** 1.5
    np.testing.assert_allclose(energy * p**5, scale * (1 + 73 / 24 * e**2 + 37 / 96 * e**4), 1e-5)
    np.testing.assert_allclose(axial * p**3.5, 0.4 * scale * (1 + 7 / 8 * e**2), 1e-5)


@requires_generator
def test_shell_matches_a_direct_pybhpt_sum():
    from tools.kerr_tables.generate import reduce_fluxes, solve_orbit
    from tools.kerr_tables.reference import solve_reference_modes

    shells, mode_tables = solve_orbit(INCLINED, RETROGRADE_ORBIT)
    modes = mode_tables[0]
    expected = solve_reference_modes(RETROGRADE_ORBIT, 2, modes)
    np.testing.assert_allclose(modes[:, 6:], expected[:, 6:], atol=1e-7)
    np.testing.assert_allclose(shells[0], reduce_fluxes(2, -0.3, expected), rtol=1e-6)


@requires_generator
def test_envelopes_invert_and_are_independent_of_inclination_at_zero_spin():
    from tools.kerr_tables.generate import reduce_amplitudes, solve_orbit

    dominant = []
    for x in (1.0, -0.3, -1.0):
        elements = np.array([0.0, 9.0, 0.3, x])
        keys, expected = reduce_amplitudes(solve_orbit(INCLINED, elements)[1], 4)
        indices = samples.decode_harmonics(keys)
        harmonics, values = envelopes.convert_to_envelopes(elements, indices, expected)
        n = np.arange(-40, 41)
        restored_indices, restored = envelopes.convert_to_amplitudes(elements, harmonics, values, n)
        positions = np.searchsorted(samples.encode_harmonics(restored_indices), keys)
        np.testing.assert_allclose(restored[positions], expected, atol=2e-4)
        dominant.append(values[(harmonics[:, :3] == 3).all(axis=1)])
    np.testing.assert_allclose(dominant[1:], [dominant[0]] * 2, atol=2e-4)


@requires_generator
def test_generator_resumes_from_packed_samples(tmp_path):
    from tools.kerr_tables.generate import generate_samples

    samples.write_samples(tmp_path / "cache", EQUATORIAL, [make_sample(0)])
    samples.copy_samples(tmp_path / "cache", tmp_path / "packed")
    generate_samples(tmp_path / "packed", [(EQUATORIAL, 2)], time_limit=0)
    assert len(samples.read_samples(tmp_path / "packed", EQUATORIAL)) == 1
    generate_samples(tmp_path / "packed", [(EQUATORIAL, 2)])
    first, second = samples.read_samples(tmp_path / "packed", EQUATORIAL)
    np.testing.assert_equal(first, make_sample(0))
    assert second.sequence_index == 1
    assert second.reference_error < 1e-7

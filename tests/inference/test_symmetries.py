"""The symmetries, against the waveform."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.inference.symmetries import (
    Symmetries,
    clip_to_limits,
    flip_faint_harmonics,
    list_symmetry_images,
    normalize_angles,
    transform_sources,
)

from support import EXAMPLES, LDC_MODEL

PRIOR = je.Prior.read(EXAMPLES / "paper.toml")
TIMES = 1e6 + 15.0 * np.arange(512)


def compute_strain(source):
    return np.array(je.strain(source.replace(), TIMES, model=LDC_MODEL))


def compute_relative_difference(source, expected):
    return np.linalg.norm(compute_strain(source) - expected) / np.linalg.norm(expected)


def test_half_turn_and_phase_periods_leave_strain_unchanged(ldc1_2):
    shifts = np.vstack([np.zeros(3), np.diag(LDC_MODEL.get_phase_periods())])
    images = transform_sources(ldc1_2, LDC_MODEL, np.array([np.pi, 0, 0, 0]), shifts)
    assert abs(images.theta_k[0] - ldc1_2.theta_k) > 0.1
    expected = compute_strain(ldc1_2)
    assert max(compute_relative_difference(images[i], expected) for i in range(4)) < 1e-5


def test_flipped_harmonics_have_under_one_percent_of_power(ldc1_2):
    flipped = flip_faint_harmonics(ldc1_2, LDC_MODEL)
    flipped_amplitude = compute_relative_difference(flipped, compute_strain(ldc1_2)) / 2
    assert 1e-4 < flipped_amplitude**2 < 0.01
    images = list_symmetry_images(ldc1_2, LDC_MODEL, Symmetries.from_prior(PRIOR))
    assert len(images) == 16
    rows = np.array([jax.tree.leaves(image) for image in images])
    assert np.isclose(rows, jax.tree.leaves(flipped), rtol=1e-6, atol=1e-12).all(1).sum() == 1


def test_angles_beyond_poles_are_normalized_to_same_source(ldc1_2):
    values = {name: float(x) for name, x in ldc1_2.to_dict().items()}
    beyond = {"ecl_lat": np.pi - values["ecl_lat"], "ecl_lon": values["ecl_lon"] - 3 * np.pi}
    beyond |= {"theta_k": -values["theta_k"], "phi_k": values["phi_k"] + np.pi}
    beyond |= {"alpha0": values["alpha0"] + np.pi, "phi0": values["phi0"] - 4 * np.pi}
    normalized = normalize_angles(ldc1_2.replace_unchecked(**beyond), LDC_MODEL)
    assert {k: float(x) for k, x in normalized.to_dict().items()} == pytest.approx(values)


def test_clip_to_limits_clips_spin_and_reflects_eccentricity(ldc1_2):
    clipped = clip_to_limits(ldc1_2.replace_unchecked(spin=1.01, e0=-0.02))
    assert (clipped.spin, clipped.e0, clipped.M) == (1, 0.02, ldc1_2.M)


@pytest.mark.parametrize(
    ("ranges", "has_half_turn", "folded_periods"),
    [
        ({}, True, {"gamma0": np.pi}),
        ({"gamma0": (0, 6.28), "phi_k": (-np.pi, np.pi)}, True, {"gamma0": np.pi}),
        ({"gamma0": (0, 4)}, True, {}),
        ({"theta_k": (0, np.pi)}, False, {"gamma0": np.pi}),
        ({"alpha0": 1.0}, False, {"gamma0": np.pi}),
    ],
)
def test_only_symmetries_that_prior_shares_are_folded(ranges, has_half_turn, folded_periods):
    symmetries = Symmetries.from_prior(PRIOR.replace(**ranges))
    assert symmetries.has_half_turn == has_half_turn
    assert dict(symmetries.folded_periods) == folded_periods

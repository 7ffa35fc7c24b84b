"""The goodness-of-fit statistics, on synthetic heterodyned samples."""

import numpy as np
import pytest
from scipy import stats

from jaxemri.searches.goodness_of_fit import evaluate_samples

SHAPE = (5, 2, 4, 16)  # track, stream, node, segment
RHO = 900.0
ALL_RESOLVED = ~np.eye(5, dtype=bool)


def draw_noise(seed):
    return np.random.default_rng(seed).normal(size=(*SHAPE, 2)) @ [1, 1j]


@pytest.fixture(scope="module")
def template():
    samples = draw_noise(1000)
    return samples * np.sqrt(RHO) / np.linalg.norm(samples)


def test_chi_squared_in_noise_has_two_degrees_of_freedom_per_cell(template):
    results = [evaluate_samples(draw_noise(i), template, ALL_RESOLVED, RHO) for i in range(300)]
    assert all(result.is_good for result in results)
    values = [result.chi_squared for result in results]
    assert stats.kstest(values, stats.chi2(2 * 5 * 4).cdf).pvalue > 0.01


@pytest.mark.parametrize("axis", [0, 3], ids=["tracks", "times"])
def test_signal_in_half_of_template_fails_chi_squared(template, axis):
    signal = template * (np.indices(SHAPE)[axis] < SHAPE[axis] // 2)
    fit = template * np.vdot(template, signal).real / RHO
    result = evaluate_samples(
        draw_noise(0) + signal - fit, fit, ALL_RESOLVED, np.vdot(fit, fit).real
    )
    assert result.chi_squared > result.chi_squared_limit


def test_power_orthogonal_to_template_fails_only_residual_test(template):
    orthogonal = np.zeros(SHAPE, complex)
    orthogonal[0] = template[0, ::-1].conj() * np.array([1.2, -1.2])[:, None, None]
    result = evaluate_samples(draw_noise(0) + orthogonal, template, ALL_RESOLVED, RHO)
    assert result.chi_squared < result.chi_squared_limit and not result.is_good


def test_unresolved_tracks_count_once(template):
    residual, merged = (np.repeat(x[:1], 5, 0) for x in (draw_noise(0), template))
    result = evaluate_samples(residual, merged, np.zeros((5, 5), bool), RHO)
    expected = evaluate_samples(residual[:1], merged[:1], np.zeros((1, 1), bool), RHO)
    assert result[:2] == pytest.approx(expected[:2])

"""Series summed in blocks, against the same samples summed one by one."""

import numpy as np
import pytest

import jaxemri as je

from support import LDC_MODEL

SAMPLE_COUNT = 20_001  # one chunk, and another that overlaps it
# Too few for blocks.
SPARSE_INDICES = np.r_[0:SAMPLE_COUNT:41, SAMPLE_COUNT - 900 : SAMPLE_COUNT - 400]


def compute_tdi(source, t, **options):
    return je.tdi(source, t, model=LDC_MODEL, channels="AE", **options)


def compute_strain(source, t):
    return je.strain(source, t, model=LDC_MODEL)


def compute_relative_error(function, source, t):
    blocked = np.asarray(function(source, t))
    return (
        np.abs(blocked[:, SPARSE_INDICES] - function(source, t[SPARSE_INDICES])).max()
        / np.abs(blocked).max()
    )


@pytest.mark.parametrize("function", [compute_strain, compute_tdi])
@pytest.mark.parametrize("change", [{}, {"M": 1e5, "mu": 10.0, "nu0": 5e-3, "e0": 0.4}])
def test_far_from_the_plunge_and_through_it(ldc1_2, function, change):
    source = ldc1_2.replace(**change)
    steps = 15.0 * np.arange(SAMPLE_COUNT) + np.random.default_rng(0).uniform(0, 10, SAMPLE_COUNT)
    through = float(je.plunge_time(source)) + steps - steps[-700]
    mostly_after = through + steps[-3000]  # the second chunk has no signal
    for t in (steps, steps[::-1], through, mostly_after):
        assert compute_relative_error(function, source, t) < 3e-7


def test_a_gap_and_a_plunge_too_fast_for_blocks(ldc1_2):
    source = ldc1_2.replace(M=1e4, mu=10.0, nu0=1e-2, e0=0.6)
    t = 15.0 * np.arange(SAMPLE_COUNT)
    assert (
        compute_relative_error(compute_tdi, source, float(je.plunge_time(source)) + t - t[-700])
        < 3e-7
    )
    assert compute_relative_error(compute_tdi, ldc1_2, t + 1e6 * (t > t[1000])) < 3e-7


@pytest.mark.parametrize("function", [compute_strain, compute_tdi])
@pytest.mark.parametrize(("M", "mu"), [(1e5, 30.0), (1e5, 100.0), (3e4, 10.0), (3e4, 1.4)])
def test_last_block_before_light_plunge_has_full_accuracy(ldc1_2, function, M, mu):
    source = ldc1_2.replace(M=M, mu=mu, nu0=500 / M, e0=0.4)
    t = float(je.plunge_time(source)) + 15.0 * (np.arange(SAMPLE_COUNT) - SAMPLE_COUNT + 700)
    assert compute_relative_error(function, source, t) < 3e-7


def test_a_track_stops_at_f_max(ldc1_2):
    """Only the block in which it crosses differs from the exact cut."""
    t = 15.0 * np.arange(SAMPLE_COUNT)
    path = je.trajectory(ldc1_2, t[SPARSE_INDICES])
    f = np.gradient(2 * path.phi + 2 * path.gamma, t[SPARSE_INDICES])[200] / (2 * np.pi)
    cut, exact = (
        compute_tdi(ldc1_2, t, f_max=f)[:, SPARSE_INDICES],
        compute_tdi(ldc1_2, t[SPARSE_INDICES], f_max=f),
    )
    differs = np.abs(cut - exact).max(0) > 1e-6 * np.abs(exact).max()
    assert 0 < differs.sum() <= 4 and np.ptp(t[SPARSE_INDICES][differs]) < 2048

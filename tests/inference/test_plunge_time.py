"""The fits of a signal's end, on signals and profiles whose end is known."""

import numpy as np
import pytest

import jaxemri as je
from jaxemri.inference.plunge_time import ProfilePoint, find_best_truncation, profile_plunge_time
from jaxemri.likelihood.heterodyne import Band

from support import LDC_MODEL


def test_best_truncation_is_where_data_stop(ldc1_2):
    signal = je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL)
    stop = 9e6
    data = signal.observe(np.where(signal.t < stop, signal.values, 0))
    truncation = find_best_truncation(Band.from_data(data, 1e-3, 8e-3), ldc1_2, LDC_MODEL)
    assert truncation.time == pytest.approx(stop, abs=1e4)
    assert truncation.rho == pytest.approx(float(je.inner_product(data, data)), rel=0.03)


def test_profile_resolves_peak_100_times_narrower_than_phases_allow():
    end_time, sigma, true_end, width = 1e7, 1e4, 1e7 + 2.3e4, 100.0

    def fit_at_offset(offset):
        time = end_time + offset * sigma
        return ProfilePoint(time, time, -(((time - true_end) / width) ** 2) / 2)

    profile = profile_plunge_time(fit_at_offset, end_time, sigma)
    assert profile.best_source == pytest.approx(true_end, abs=width)
    assert profile.interval[0] < true_end - 3 * width < true_end + 3 * width < profile.interval[1]
    assert profile.constraint.time == pytest.approx(true_end, abs=width / 3)
    assert width < profile.constraint.error < 3 * width

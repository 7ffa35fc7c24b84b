"""Time windows, and decimation in blocks."""

import numpy as np
import pytest

from jaxemri import InputError
from jaxemri.data.formats.selection import LazySeries, Selection, load_selection


@pytest.mark.parametrize("seed", range(4))
def test_decimation_keeps_passband_and_removes_aliases(seed):
    rng = np.random.default_rng(seed)
    factor, t0, sample_count = [2, 3, 20, 7][seed], rng.uniform(-1e4, 1e4), rng.integers(4e5, 5e5)
    dt, nyquist = 0.25, 2 / factor
    passband_f, stopband_f = rng.uniform(0, 0.8 * nyquist, (2, 1)), rng.uniform(nyquist, 2, (2, 1))
    t = t0 + dt * np.arange(sample_count)
    values = np.cos(2 * np.pi * passband_f * t) + np.cos(2 * np.pi * stopband_f * t)
    start, stop = np.sort(rng.uniform(t[0], t[-1], 2))
    for selection in (Selection(dt=factor * dt), Selection(start, stop, factor * dt)):
        decimated, new_dt, new_t0 = load_selection(values, dt, t0, selection)
        new_t = new_t0 + new_dt * np.arange(decimated.shape[1])
        np.testing.assert_allclose(decimated, np.cos(2 * np.pi * passband_f * new_t), atol=2e-9)
    assert start <= new_t[0] < start + new_dt and stop - new_dt <= new_t[-1] < stop


def test_gaps_do_not_leak_into_decimated_samples():
    values = np.ones((2, 20_000))
    values[1, 5003], values[:, 12_000:13_000] = np.nan, 0
    decimated, _, t0 = load_selection(values, 1.0, 0.0, Selection(dt=10))
    t = t0 + 10 * np.arange(decimated.shape[1])
    assert np.array_equal(np.isnan(decimated[0]), np.abs(t - 5000) <= 670)
    np.testing.assert_allclose(decimated[:, (t < 11_000) & (np.abs(t - 5000) > 670)], 1, atol=1e-12)
    assert not decimated[:, (t >= 12_000) & (t < 13_000)].any()


def test_only_selected_blocks_of_oversized_series_are_read():
    ranges = []

    def read_range(start, stop):
        ranges.append((start, stop))
        return np.ones((3, stop - start))

    series = LazySeries((3, 252_465_200), read_range)
    with pytest.raises(InputError, match="not 252,465,200"):
        load_selection(series, 0.25, 0.0, Selection())
    assert not ranges
    assert load_selection(series, 0.25, 0.0, Selection(1e6, 1.2e6, 5.0))[0].shape == (3, 40_000)
    assert np.ptp(ranges) < 810_000 and np.diff(ranges).max() < 400_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dt": 7.0}, "cadence, 5 s, times"),
        ({"dt": 1.0}, "cadence, 5 s, times"),
        ({"dt": -5.0}, "dt must be one positive"),
        ({"start": np.nan}, "start must be one time"),
        ({"start": 900.0, "stop": 100.0}, "select none"),
        ({"stop": 100.0}, "not 20"),
    ],
)
def test_invalid_selection_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        load_selection(np.ones((2, 1000)), 5.0, 0.0, Selection(**options))

"""Glitches and mergers are masked, and the transients of EMRIs are not."""

import json

import numpy as np
import pytest

import jaxemri as je

from support.conditioning import (
    DT,
    TDI2_WITH_FOREGROUND,
    F,
    N,
    make_data,
    measure_whitened_powers,
)
from support.instrument import (
    draw_aperiodic_noise,
    draw_gaps,
    draw_glitches,
    make_glitch,
    make_merger,
)


@pytest.mark.parametrize(("seed", "count"), [(0, 3), (1, 30), (2, 200)])
def test_gaps_and_glitches_leave_white_noise(noise, seed, count):
    rng = np.random.default_rng(seed)
    bursts, times = draw_glitches(TDI2_WITH_FOREGROUND, N, DT, 10, rng)
    is_gap = draw_gaps(N, count, 0.1, rng)
    data = make_data(np.where(is_gap, np.nan, noise + bursts))
    assert np.array_equal(np.isnan(data.values[0]), is_gap)
    assert data.taper.weight[(times / DT).astype(int) + 2].max() < 0.1
    assert len(data.mask.glitches) <= 12 and data.taper.observed_fraction > 0.85 - count * 700 / (
        N * DT
    )
    bands, peak_power = measure_whitened_powers(data, [3e-4, 1e-3, 3e-3, 1e-2, 0.028, 0.032, 0.09])
    assert max(bands) < 1.08 and min(bands[:4]) > 0.92 and peak_power < 14
    summary = json.loads(json.dumps(data.describe()))
    assert summary["gaps"]["seconds"] == DT * is_gap.sum()


@pytest.mark.parametrize("detector", [je.LISA(), je.LongWavelengthTianQin(schedule=False)])
def test_red_noise_makes_no_glitches_at_the_edges_of_gaps(detector):
    rng = np.random.default_rng(7)
    values = draw_aperiodic_noise(detector, 2**17, 15.0, rng)[:2]
    values[:, draw_gaps(2**17, 12, 0.1, rng)] = np.nan
    data, f = make_data(values, dt=15.0, detector=detector), np.minimum(F, 0.02)
    assert not data.mask.glitches
    assert np.abs(data.detector.psd(f) / detector.psd(f) - 1).max() < 0.08


def test_zeros_spikes_and_steps_are_masked(noise):
    values = noise.copy()
    values[:, 1000:9000], values[0, 200_000], values[1, 300_000] = 0, 1e-12, np.inf
    values[1, 400_000:] += 1e-19
    data = make_data(values)
    assert data.mask.gaps == ((1000, 9000), (300_000, 300_001))
    assert not data.taper.weight[[200_000, 400_000]].any() and data.taper.observed_fraction > 0.96
    assert measure_whitened_powers(data, [0, 1])[1] < 12
    assert not make_data(values, mask_glitches=False, check=False).mask.glitches


@pytest.mark.parametrize(("mass", "e"), [(2e5, 0.15), (1e6, 0.4), (5e6, 0.3)])
def test_plunge_is_not_masked_but_earlier_glitch_is(noise, simulate_plunge, mass, e):
    signal = simulate_plunge(M=mass, e_plunge=e)
    for snr in (1000, 100_000):
        data = make_data(noise + snr * signal)
        assert not data.mask.glitches and not data.conflict
    burst = make_glitch(TDI2_WITH_FOREGROUND, N, DT, 0.7 * N * DT, 100.0, 300, 1.0)
    [(first, stop)] = make_data(noise + 1000 * signal + burst).mask.glitches
    assert first <= 0.7 * N + 20 < stop < first + 3000


def test_fill_value_is_masked_without_neighbouring_data(noise):
    data = make_data(np.where(np.arange(N) == 300_000, -999.0, noise))
    assert (
        not data.taper.weight[300_000] and data.taper.observed_fraction > 0.98 and not data.conflict
    )


@pytest.mark.parametrize("is_cut_after_tdi", [False, True])
@pytest.mark.parametrize(("mass", "mu"), [(1e5, 50), (2e5, 10), (4.1e5, 133)])
def test_light_plunge_is_not_masked_at_any_snr(noise, simulate_plunge, mass, mu, is_cut_after_tdi):
    signal = simulate_plunge(is_cut_after_tdi, M=mass, mu=mu, e_plunge=0.15)
    for snr in (70, 100, 200, 3000):
        assert not make_data(noise + snr * signal).mask.glitches, snr


def test_faint_glitches_are_not_mistaken_for_plunges(noise):
    times = np.array([0.11, 0.2, 0.33, 0.47, 0.54, 0.72]) * N * DT
    rise_times = (10, 50, 200, 300, 500, 1000)
    glitches = [
        make_glitch(TDI2_WITH_FOREGROUND, N, DT, time, rise_time, 20, 1.0)
        for time, rise_time in zip(times, rise_times, strict=True)
    ]
    assert len(make_data(noise + sum(glitches)).mask.glitches) == len(times)


@pytest.mark.parametrize(("total_mass", "snr"), [(1e5, 3000), (5e5, 300), (3e6, 3000)])
def test_massive_black_hole_merger_is_masked(noise, total_mass, snr):
    merger = make_merger(TDI2_WITH_FOREGROUND, N, DT, 0.8 * N * DT, total_mass, snr)
    data = make_data(noise + merger)
    assert not data.taper.weight[int(0.8 * N) - 100] and data.taper.observed_fraction > 0.94


@pytest.fixture(scope="module")
def simulate_eccentric(ldc1_2):
    """A function that returns 30 days of noise, and of an orbit with separate pericentre bursts."""
    noise = draw_aperiodic_noise(je.LISA(), 172_800, 15.0, np.random.default_rng(1))[:2]

    def simulate(**orbit):
        source = ldc1_2.replace(M=4.3e6, mu=0.6, **orbit)
        return noise, np.asarray(je.simulate(source, duration=30 * 86400.0, snr=1).values)

    return simulate


@pytest.mark.parametrize(
    "orbit",
    [
        {"e0": 0.8, "nu0": 1.5e-5},
        {"e0": 0.8, "nu0": 1.5e-5, "lam": 1.4, "theta_k": 0.2},
        {"e0": 0.75, "nu0": 4e-5},
        {"e0": 0.85, "nu0": 6e-6},
    ],
)
def test_pericentre_passages_are_not_masked(simulate_eccentric, orbit):
    noise, signal = simulate_eccentric(**orbit)
    for snr in (45, 70, 300, 3000):
        data = je.Data(noise + snr * signal, dt=15.0, psd="model")
        assert not data.mask.glitches and not data.conflict, snr


def test_pericentre_passages_cost_little_snr_through_estimated_psd(simulate_eccentric):
    noise, signal = simulate_eccentric(e0=0.8, nu0=1.5e-5)
    observed = je.Data(noise + 300 * signal, dt=15.0).observe(300 * signal)
    assert float(je.inner_product(observed, observed)) ** 0.5 == pytest.approx(300, rel=0.05)


@pytest.mark.parametrize(("orbit_fraction", "snr"), [(0.5, 50), (1 / 3, 50), (0.2, 15), (0, 1000)])
def test_glitch_among_pericentre_passages_is_masked(simulate_eccentric, orbit_fraction, snr):
    noise, signal = simulate_eccentric(e0=0.8, nu0=1.5e-5)
    pericentre_index = 80_000 + np.abs(signal[0, 80_000:85_000]).argmax()
    index = pericentre_index + round(orbit_fraction / 1.5e-5 / 15)
    glitch = make_glitch(je.LISA(), signal.shape[1], 15.0, 15.0 * index, 300.0, snr, 1.0)
    [(start, stop)] = je.Data(noise + 300 * signal + glitch, dt=15.0).mask.glitches
    assert start <= index + 20 < stop


def test_frequent_random_glitches_are_not_mistaken_for_passages(noise):
    rng = np.random.default_rng(2)
    glitches, times = draw_glitches(TDI2_WITH_FOREGROUND, N, DT, 25, rng, snr_range=(40, 60))
    assert make_data(noise + glitches).taper.weight[(times / DT).astype(int) + 2].max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("mu", "e"), [(1, 0.15), (10, 0.4)])
def test_nyquist_crossings_of_light_source_are_not_masked(noise, simulate_plunge, mu, e):
    signal = simulate_plunge(M=3e4, mu=mu, e_plunge=e)
    for snr in (80, 130, 200):
        assert not make_data(noise + snr * signal).mask.glitches, snr

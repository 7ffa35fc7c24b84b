"""Gaps, aperiodic ends, the estimated PSD, and spectra that contradict their description."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.likelihood.heterodyne import LocalLikelihood
from jaxemri.likelihood.tables import compute_band_streams

from support import EXAMPLES, LDC_MODEL
from support.conditioning import (
    DT,
    TDI2,
    TDI2_WITH_FOREGROUND,
    F,
    N,
    make_data,
    measure_whitened_powers,
)
from support.instrument import draw_aperiodic_noise, draw_gaps


def test_periodic_noise_is_unchanged():
    for seed in range(3):
        data = je.simulate(None, duration=N * DT, dt=DT, detector=TDI2, key=jax.random.key(seed))
        reloaded = make_data(data.values, psd="model")
        assert reloaded == data and reloaded.describe()["observed_share"] == 1


def test_aperiodic_noise_is_tapered_only_at_its_ends(noise):
    data = make_data(noise)
    assert data.mask.open_ends and not data.mask.glitches and data.taper.observed_fraction > 0.999
    assert measure_whitened_powers(data, [0, 1])[1] < 12


@pytest.mark.parametrize("snr", [0, 20, 300, 10_000])
def test_emri_is_not_masked_and_does_not_bias_psd(noise, signal, snr):
    """SNR 20 in this month is as bright as 50 in half a year."""
    data = make_data(noise + snr * signal.values)
    assert not data.mask.glitches and not data.conflict
    assert np.abs(data.detector.psd(F) / TDI2_WITH_FOREGROUND.psd(F) - 1).max() < 0.08
    assert data.describe()["psd"]["kind"] == "estimated"


def test_estimated_psd_follows_noise_that_differs_from_design():
    bump = 1 + 2 * np.exp(-((np.log(F / 8e-3) / 0.3) ** 2))
    actual = je.LISA(
        generation=2, noise=(np.r_[F, 0.04], np.r_[bump, 1] * 0.4 * TDI2.psd([*F, 0.04]))
    )
    data = make_data(draw_aperiodic_noise(actual, N, DT, np.random.default_rng(1))[:2])
    assert not data.conflict
    assert np.abs(data.detector.psd(F) / actual.psd(F) - 1).max() < 0.08


def test_shifted_tdi_nulls_have_no_excess_whitened_power(noise):
    """Played 1% slower, the noise has its nulls 1% lower."""
    data = make_data(noise, dt=1.01 * DT)
    bands, _ = measure_whitened_powers(data, np.arange(0.027, 0.033, 1e-4))
    assert not data.conflict and max(bands) < 1.5


def test_densely_gapped_data_are_rejected(noise):
    with pytest.raises(je.InputError, match="too few contiguous segments"):
        make_data(np.where(np.arange(N) % 20, noise, np.nan)).require_consistent()


def test_template_norm_excludes_gaps(signal):
    """Without noise, ln L at the truth is half the SNR^2 that was observed."""
    is_gap = draw_gaps(N, 12, 0.3, np.random.default_rng(3))
    data = make_data(np.where(is_gap, np.nan, 50 * signal.values), detector=TDI2_WITH_FOREGROUND)
    [truth] = signal.sources
    truth = truth.replace(dist_gpc=truth.dist_gpc / 50)
    observed = float(je.inner_product(data, truth, model=LDC_MODEL))
    assert observed == pytest.approx(0.7 * 50**2, rel=0.05)
    prior = je.Prior.read(EXAMPLES / "paper.toml")
    value = float(LocalLikelihood.from_source(data, prior, truth)(truth))
    assert value == pytest.approx(observed / 2, rel=0.01)


@pytest.mark.parametrize(
    ("transform", "options", "cause"),
    [
        (lambda x: x, {"detector": je.LISA()}, "TDI generation 2, not 1"),
        (
            lambda x: x,
            {"detector": je.LISA(noise=(F * 1.3, TDI2_WITH_FOREGROUND.psd(F * 1.3)))},
            "generation 2",
        ),
        (lambda x: x, {"detector": je.TianQin(generation=2, schedule=False)}, "like LISA's"),
        (lambda x: x, {"dt": 2.5}, "cadence"),
        (lambda x: x, {"psd": "model"}, "Galactic foreground"),
        (lambda x: x * 2**0.5, {"detector": TDI2_WITH_FOREGROUND}, "two-sided"),
        (lambda x: x * 2.8e14, {}, "units are Hz"),
        (lambda x: x / 2.8e14, {}, "units other than"),
        (lambda x: x.cumsum(1) * DT * 2.8e14, {}, "units are phase"),
    ],
)
def test_spectrum_mismatch_names_its_cause(noise, transform, options, cause):
    data = make_data(transform(noise), **options)
    with pytest.raises(je.InputError, match=cause):
        je.inner_product(data, data)
    with pytest.raises(je.InputError, match=cause):
        compute_band_streams(data, 0, 64)


def test_data_without_noise_keep_the_model(signal):
    data = make_data(50 * signal.values)
    assert data.detector == TDI2 and not data.conflict and data.taper.observed_fraction == 1
    assert data.describe()["psd"]["origin"] == "not stated, and the noise is absent"
    assert "units" in make_data(2.8e14 * data.values).conflict.message


@pytest.mark.parametrize(("dt", "generation"), [(2.5, 2), (60.0, 1), (60.0, 2)])
def test_conditioning_supports_any_cadence_and_length(dt, generation):
    actual, other = je.LISA(generation=generation), je.LISA(generation=3 - generation)
    values = draw_aperiodic_noise(actual, 50_021, dt, np.random.default_rng(4))[:2]
    data = je.Data(values, dt=dt, t0=-1234.5, detector=actual)
    f = F[0.3 / dt > F]
    assert not data.conflict and np.abs(data.detector.psd(f) / actual.psd(f) - 1).max() < 0.1
    assert je.Data(values, dt=dt, detector=other).conflict.generation == generation


def test_time_window_equals_simulation_of_that_window(signal):
    start = 12_345 * DT
    sampling = {"dt": DT, "detector": TDI2_WITH_FOREGROUND, "model": LDC_MODEL}
    later = je.simulate(signal.sources, duration=N * DT, start=start, **sampling)
    window, shifted = signal.between(start, np.inf), later.between(0, N * DT)
    assert (window.t0, window.samples) == (shifted.t0, shifted.samples) == (start, N - 12_345)
    np.testing.assert_allclose(
        window.values, shifted.values, atol=1e-6 * np.abs(window.values).max()
    )


def test_subtraction_and_new_noise_keep_description(noise, signal):
    is_gap = draw_gaps(N, 5, 0.1, np.random.default_rng(5))
    data = make_data(np.where(is_gap, np.nan, noise + signal.values))
    residual, new_noise = data.without(signal), data.noise_like(jax.random.key(0))
    np.testing.assert_allclose(residual.values, np.where(is_gap, np.nan, noise), atol=1e-30)
    assert np.array_equal(np.isnan(new_noise.values[1]), is_gap)
    observed_signal = data.observe(signal)
    slope = jax.jit(
        jax.grad(lambda x: je.inner_product(observed_signal, data.without(x * signal.values)))
    )
    assert float(slope(1.0)) == pytest.approx(
        -float(je.inner_product(observed_signal, observed_signal))
    )
    assert float(je.inner_product(observed_signal, observed_signal)) == pytest.approx(0.9, abs=0.05)
    assert residual.describe() == new_noise.describe() == data.describe()
    assert measure_whitened_powers(new_noise, [1e-3, 3e-3, 1e-2])[0] == pytest.approx(
        [1, 1], abs=0.04
    )


@pytest.mark.parametrize("mass", [2e5, 1e6, 5e6])
def test_psd_is_measurable_in_four_days_of_very_loud_source(simulate_plunge, mass):
    start = int(0.8 * N) - 63_000
    signal = simulate_plunge(M=mass, e_plunge=0.2)[:, start : start + 2**16]
    values = draw_aperiodic_noise(TDI2, 2**16, DT, np.random.default_rng(6))[:2] + 20_000 * signal
    assert not make_data(values, psd="model").conflict
    data = make_data(values)
    assert not data.conflict and np.abs(np.log(data.detector.psd(F) / TDI2.psd(F))).max() < 0.35


@pytest.mark.parametrize("snr", [10, 1e4, 1e6])
def test_noise_free_array_has_inner_product_of_simulated_signal(signal, snr):
    """Its ends do not meet, and fading them would cost 1.5% of these two days."""
    values = snr * np.asarray(signal.values)[:, : 2**15]
    f = np.fft.rfftfreq(2**15, DT)[1:]
    power = np.abs(np.fft.rfft(values)[:, 1:]) ** 2 / np.asarray(TDI2_WITH_FOREGROUND.psd(f))
    data = make_data(values, detector=TDI2_WITH_FOREGROUND)
    expected = 4 * DT / 2**15 * power[:, (f > 2e-5) & (f < 0.025)].sum()
    assert float(je.inner_product(data, data)) == pytest.approx(expected, rel=2e-3)
    assert data.taper.observed_fraction == 1


def test_short_array_in_hz_is_rejected_by_its_amplitude():
    burst = 1e-4 * np.exp(-(np.linspace(-100, 100, 4096) ** 2)) * np.ones((2, 1))
    assert "units are not fractional frequency" in make_data(burst).conflict.message
    assert not make_data(burst / 2.816e14).conflict

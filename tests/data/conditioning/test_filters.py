"""Data that a high-pass, low-pass or notch filter has changed."""

import jax
import numpy as np
import pytest
import scipy.signal

import jaxemri as je

from support.conditioning import (
    DT,
    TDI2_WITH_FOREGROUND,
    N,
    make_data,
    measure_whitened_powers,
)
from support.instrument import draw_aperiodic_noise, draw_gaps


def make_brick_wall(low, high):
    f = np.fft.rfftfreq(N, DT)
    return lambda x: np.fft.irfft(np.fft.rfft(x) * ((f > low) ^ (f > high)))


def make_butterworth(order, edges, kind):
    sections = scipy.signal.butter(order, edges, kind, fs=1 / DT, output="sos")
    return lambda x: scipy.signal.sosfiltfilt(sections, x)


@pytest.mark.parametrize(
    ("transform", "passband", "stopband_f"),
    [
        (make_brick_wall(5e-4, 1), (6e-4, 2.5e-2), 4e-4),
        (make_butterworth(4, 5e-4, "highpass"), (1e-3, 2.5e-2), 3e-4),
        (make_butterworth(8, [1e-3, 1e-2], "bandpass"), (1.4e-3, 7e-3), 1.4e-2),
        (lambda x: x - make_brick_wall(2e-3, 2.6e-3)(x), (3e-3, 2.5e-2), 2.3e-3),
    ],
)
def test_zero_phase_filtered_data_are_used_in_passband(noise, transform, passband, stopband_f):
    data, f = make_data(values := transform(noise)), np.geomspace(*passband, 100)
    stopband_f = np.full_like(f, stopband_f)
    assert not data.conflict and not make_data(values, detector=TDI2_WITH_FOREGROUND).conflict
    assert np.abs(data.detector.psd(f) / TDI2_WITH_FOREGROUND.psd(f) - 1).max() < 0.1
    assert (data.detector.psd(stopband_f) > 1000 * TDI2_WITH_FOREGROUND.psd(stopband_f)).all()
    assert make_data(values, detector=je.LISA()).conflict.generation == 2


def test_new_noise_and_written_file_keep_stopband(noise, tmp_path):
    is_gap = draw_gaps(N, 5, 0.1, np.random.default_rng(8))
    data = make_data(np.where(is_gap, np.nan, make_brick_wall(5e-4, 1)(noise)))
    assert data.describe()["filtered"] == [[0, pytest.approx(5e-4, rel=0.1)]]
    data.write(tmp_path / "data.h5")
    reloaded = je.read(tmp_path / "data.h5")
    assert (
        not reloaded.conflict and reloaded.detector == data.detector and not reloaded.mask.glitches
    )
    for dataset in (data, reloaded.noise_like(jax.random.key(0))):
        bands, peak_power = measure_whitened_powers(dataset, [1e-4, 4e-4, 6e-4, 1e-3, 3e-3])
        assert bands[0] < 0.01 and bands[2:] == pytest.approx([1, 1], abs=0.08) and peak_power < 14


def design_filter(design, *arguments):
    return design(*arguments, fs=1 / DT, output="sos")


def measure_snr(data, signal):
    template = data.observe(signal)
    return float(je.inner_product(data, template) / je.inner_product(template, template) ** 0.5)


CAUSAL_FILTERS = {
    "order 1": design_filter(scipy.signal.butter, 1, 1e-3, "highpass"),
    "order 2": design_filter(scipy.signal.butter, 2, 3e-4, "highpass"),
    "order 4": design_filter(scipy.signal.butter, 4, 1e-3, "highpass"),
    "Chebyshev": design_filter(scipy.signal.cheby1, 5, 1, 1e-3, "highpass"),
    "band-pass": design_filter(scipy.signal.butter, 8, [7e-4, 1.2e-2], "bandpass"),
}


@pytest.mark.parametrize("sections", CAUSAL_FILTERS.values(), ids=CAUSAL_FILTERS)
def test_causal_filter_is_an_error_until_stated_and_then_keeps_snr(noise, signal, sections):
    values = noise + 100 * np.asarray(signal.values)
    filtered = scipy.signal.sosfilt(sections, values)
    with pytest.raises(je.InputError, match=r"phase is unknown.*filter_phase"):
        measure_snr(make_data(filtered), signal)
    gain = np.abs(scipy.signal.freqz_sos(sections, np.fft.rfftfreq(N, DT), fs=1 / DT)[1])
    zero_phase = make_data(np.fft.irfft(np.fft.rfft(values) * gain), filter_phase="zero")
    snr = measure_snr(make_data(filtered, filter_phase="causal"), signal)
    assert snr == pytest.approx(measure_snr(zero_phase, signal), rel=0.01) and snr > 90


@pytest.mark.parametrize("generation", [1, 2])
def test_first_order_filter_is_an_error_unless_its_phase_is_negligible(generation):
    detector = je.LISA(generation=generation)
    noise = draw_aperiodic_noise(detector, N // 4, DT, np.random.default_rng(3))[:2]
    for cutoff in (1e-4, 2e-4, 6e-4, 2e-3, 3e-3):
        sections = design_filter(scipy.signal.butter, 1, cutoff, "highpass")
        conflict = make_data(scipy.signal.sosfilt(sections, noise), detector=detector).conflict
        assert "phase is unknown" in conflict.message if cutoff > 4e-4 else not conflict, cutoff


def test_first_order_filter_is_an_error_at_low_sampling_rate():
    noise = draw_aperiodic_noise(je.LISA(), 50_000, 60.0, np.random.default_rng(3))[:2]
    for cutoff in (6e-4, 2e-3):
        sections = scipy.signal.butter(1, cutoff, "highpass", fs=1 / 60, output="sos")
        conflict = je.Data(scipy.signal.sosfilt(sections, noise), dt=60.0).conflict
        assert "phase is unknown" in conflict.message, cutoff


@pytest.mark.parametrize(
    "sections",
    [
        design_filter(scipy.signal.ellip, 8, 0.1, 80, 5e-4, "highpass"),
        design_filter(scipy.signal.ellip, 12, 1, 40, 1e-3, "highpass"),
        design_filter(scipy.signal.ellip, 12, 1, 120, 1e-3, "highpass"),
        design_filter(scipy.signal.cheby1, 12, 3, 1e-3, "highpass"),
    ],
)
def test_steep_causal_filter_is_not_mistaken_for_brick_wall(noise, sections):
    filtered = scipy.signal.sosfilt(sections, noise)
    is_gap = draw_gaps(N, 5, 0.1, np.random.default_rng(8))
    for values in (filtered, np.where(is_gap, np.nan, filtered)):
        assert "phase is unknown" in make_data(values).conflict.message


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("transition_f", [2e-4, 2e-3])
def test_smooth_departure_from_design_is_no_filter(noise, sign, transition_f):
    """The PSD is 4 times higher or lower below `transition_f`."""
    f = np.fft.rfftfreq(N, DT)
    gain = 2 ** (sign / (1 + (f / transition_f) ** 2))
    data = make_data(np.fft.irfft(np.fft.rfft(noise) * gain))
    assert not data.conflict and not data.mask.filtered


def test_causal_phase_is_removed_around_gaps_and_only_once(noise, signal, tmp_path):
    is_gap = draw_gaps(N, 5, 0.1, np.random.default_rng(8))
    filtered = scipy.signal.sosfilt(CAUSAL_FILTERS["order 4"], noise + 100 * signal.values)
    data = make_data(np.where(is_gap, np.nan, filtered), filter_phase="causal")
    assert np.array_equal(np.isnan(data.values[0]), is_gap) and data.taper.observed_fraction > 0.88
    assert measure_snr(data, signal) > 0.95 * 100 * data.taper.observed_fraction**0.5
    data.write(tmp_path / "data.h5")
    for options in ({}, {"filter_phase": "causal"}):
        reloaded = je.read(tmp_path / "data.h5", **options)
        np.testing.assert_array_equal(reloaded.values, data.values)
        assert not reloaded.conflict


@pytest.mark.parametrize(("order", "cutoff"), [(2, 1e-3), (4, 1e-4), (4, 2e-3)])
def test_forward_backward_filter_needs_no_statement(noise, order, cutoff):
    assert not make_data(make_butterworth(order, cutoff, "highpass")(noise)).conflict


def test_anti_aliasing_filter_and_negligible_phase_need_no_statement(noise):
    taps = scipy.signal.firwin(65, 0.07, window=("kaiser", 20), fs=1 / DT)
    assert not make_data(scipy.signal.oaconvolve(noise, taps[None], "valid")).conflict
    high_pass = design_filter(scipy.signal.butter, 4, 8e-5, "highpass")
    assert not make_data(scipy.signal.sosfilt(high_pass, noise)).conflict


def test_causal_phase_without_measurable_filter_is_an_error(noise):
    with pytest.raises(je.InputError, match="shows no filter"):
        make_data(noise, filter_phase="causal")
    with pytest.raises(je.InputError, match="did you mean 'causal'"):
        make_data(noise, filter_phase="casual")

"""The Galaxy's removal, through `Data`, `simulate` and `read`."""

import json

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.data.config import simulate_from_config
from jaxemri.data.whitening import compute_whitened_spectrum

from support import FIXTURES

SLOW_EMRI = {"mu": 1.0, "M": 1e6, "e0": 0.3, "nu0": 4.5e-4}  # n = 2 drifts by 18 bins
SMALL_GALAXY = je.Galaxy(60, min_snr=20, seed=1)


def compute_snrs(data, signal):
    """Return (the optimal SNR, the matched filter's) of `signal` in `data`."""
    template = data.observe(signal)
    optimal = float(je.inner_product(template, template)) ** 0.5
    return optimal, float(je.inner_product(data, template)) / optimal


def compute_peak_power(data):
    """Return the largest whitened power in 16 bins from 0.3 to 8 mHz; noise has a mean of 1.

    The bands of the chirps that the removal retains are excluded.
    """
    spectrum = compute_whitened_spectrum(data.series(), data.dt, data.t0, data.detector, data.mask)
    power = (
        (np.abs(np.asarray(spectrum)) ** 2).mean(0)
        * 2
        * data.dt
        / data.samples
        / data.taper.observed_fraction
    )
    for frequency in np.asarray(getattr(data.binaries, "chirp_frequency", [])):
        power[int(frequency * data.duration) - 25 : int(frequency * data.duration) + 25] = 1
    band = power[int(3e-4 * data.duration) : int(8e-3 * data.duration)]
    return np.convolve(band, np.ones(16) / 16, "valid").max()


@pytest.fixture(scope="module")
def galaxy_in_noise(sampling, noise):
    return noise + np.asarray(je.simulate(None, galaxy=je.Galaxy(2000), **sampling).values)


@pytest.fixture(scope="module")
def signals(make_signal):
    return make_signal(40), make_signal(40, **SLOW_EMRI)


@pytest.fixture(scope="module")
def data(galaxy_in_noise, signals):
    return je.Data(galaxy_in_noise + sum(np.asarray(x.values) for x in signals), dt=60.0)


def test_binaries_of_another_code_are_found_and_subtracted(noise):
    reference = np.load(FIXTURES / "data" / "jaxgb-binaries.npz")
    spectra = np.zeros((2, noise.shape[1] // 2 + 1), complex)
    for bins, spectrum in zip(reference["bins"], reference["spectra"], strict=True):
        spectra[:, bins] += spectrum / 60.0
    data = je.Data(noise + np.fft.irfft(spectra), dt=60.0)
    found, is_loud = data.binaries, np.asarray(data.binaries.snr) > 15
    np.testing.assert_allclose(found.frequency[is_loud], reference["frequency"], rtol=1e-4)
    np.testing.assert_allclose(found.snr[is_loud], reference["snr"], rtol=0.08)
    np.testing.assert_allclose(found.ecl_lat[is_loud], reference["ecl_lat"], atol=0.08)
    np.testing.assert_allclose(found.ecl_lon[is_loud], reference["ecl_lon"], atol=0.08)
    assert compute_peak_power(data) < 3


def test_no_line_is_left_and_values_are_unchanged(data, galaxy_in_noise, signals):
    assert 1400 < len(data.binaries.snr) < 2000
    assert len(data.binaries.chirp_frequency) < 30  # the slow EMRI's harmonics, and a few blends
    assert compute_peak_power(data) < 4  # the loudest binary had 10,000
    expected = galaxy_in_noise + sum(np.asarray(x.values) for x in signals)
    np.testing.assert_array_equal(data.values, expected)


@pytest.mark.parametrize("index", [0, 1], ids=["fast", "slow"])
def test_emri_keeps_its_snr(data, signals, noise, index):
    optimal, matched = compute_snrs(data, signals[index])
    without_galaxy = je.Data(noise + signals[index].values, dt=60.0, psd="model")
    assert optimal > 0.88 * 40
    assert matched > 0.88 * compute_snrs(without_galaxy, signals[index])[1]


def test_subtraction_does_not_bias_distance(galaxy_in_noise, make_signal):
    """The fits absorb 5% of a broadband signal, which the filter must restore."""
    signal = make_signal(100)
    data = [je.Data(galaxy_in_noise + sign * signal.values, dt=60.0) for sign in (1, -1)]
    difference = data[0].observe(np.asarray(data[0].series() - data[1].series()) / 2)
    optimal, matched = compute_snrs(difference, signal)
    assert matched / optimal == pytest.approx(1, abs=0.02)


def test_removal_is_reported(data):
    description = json.loads(json.dumps(data.describe()))
    assert description["galaxy"]["binary_count"] == len(data.binaries.frequency)
    assert f"Galactic binaries: {len(data.binaries.snr):,} subtracted" in data.format_removals()


def test_derived_data_stay_free_of_binaries(data, signals):
    window = data.between(6e6, 9e6)
    np.testing.assert_array_equal(window.series(), data.series()[:, 100_000:150_000])
    assert compute_peak_power(data.without(signals[0]).without(signals[1])) < 4
    assert compute_peak_power(data.noise_like(jax.random.key(0))) < 3


@pytest.mark.parametrize("snr", [50, 500, 5000])
@pytest.mark.parametrize(
    "changes",
    [{}, SLOW_EMRI, SLOW_EMRI | {"mu": 0.01}],
    ids=["fast", "slow", "stationary"],
)
def test_emri_in_clean_data_is_unchanged(noise, make_signal, changes, snr):
    data = je.Data(noise + make_signal(snr, **changes).values, dt=60.0)
    assert data.binaries is None and data.series() is data.values


@pytest.mark.parametrize("sample_count", [2**13, 2**14, 2**16])
@pytest.mark.parametrize(
    "changes",
    [{"mu": 0.05, "e0": 0.02}, {"mu": 1.0, "e0": 0.02}, {"mu": 1.0, "e0": 0.6, "nu0": 3e-4}],
    ids=["stationary", "slow", "eccentric"],
)
def test_precession_multiplet_in_short_data_is_unchanged(noise, make_signal, changes, sample_count):
    signal = make_signal(150 * (noise.shape[1] / sample_count) ** 0.5, **changes)
    assert je.Data((noise + signal.values)[:, :sample_count], dt=60.0).binaries is None


@pytest.mark.parametrize("galaxy", [je.Galaxy(1, 200, 200), je.Galaxy(15, 20, seed=2)])
def test_few_binaries_in_short_data_are_removed(noise, galaxy):
    binaries = je.simulate(None, galaxy=galaxy, duration=2**14 * 60.0, dt=60.0)
    data = je.Data(noise[:, : 2**14] + binaries.values, dt=60.0)
    assert np.count_nonzero(data.binaries.snr > 15) == galaxy.count


def test_removal_can_be_disabled(galaxy_in_noise):
    assert je.Data(galaxy_in_noise, dt=60.0, remove_binaries=False).binaries is None


def test_gaps_do_not_leave_side_lobes(sampling, noise):
    values = noise + np.asarray(je.simulate(None, galaxy=SMALL_GALAXY, **sampling).values)
    values[:, np.arange(values.shape[1]) % 20_000 > 18_500] = np.nan
    data = je.Data(values, dt=60.0)
    assert 50 <= np.count_nonzero(data.binaries.snr > 15) <= 62
    assert data.binaries.downweighted_bandwidth < 5e-5 and compute_peak_power(data) < 3


@pytest.mark.parametrize("detector", [je.Taiji(generation=2), je.TianQin()], ids=type)
def test_other_detectors(sampling, detector):
    options = {"detector": detector, "key": jax.random.key(1), "channels": "XYZ"}
    data = je.simulate(None, galaxy=SMALL_GALAXY, **options, **sampling)
    assert 50 <= np.count_nonzero(data.binaries.snr > 15) <= 62
    f = np.array([1e-3, 2e-3, 4e-3])
    np.testing.assert_allclose(data.detector.psd(f) / detector.psd(f), 1, atol=0.12)


def test_simulated_binary_has_requested_snr(sampling):
    binary = je.simulate(None, galaxy=je.Galaxy(1, 50, 50), **sampling)
    assert je.inner_product(binary, binary) ** 0.5 == pytest.approx(50, rel=0.01)


def test_config_adds_galaxy_and_file_gives_same_series(tmp_path):
    config = "[data]\nduration = 15728640\ndt = 60\n[galaxy]\ncount = 60\nmin_snr = 20\n"
    (tmp_path / "galaxy.toml").write_text(config)
    data, _ = simulate_from_config(tmp_path / "galaxy.toml")
    data.write(tmp_path / "data.h5")
    stored = je.read(tmp_path / "data.h5")
    np.testing.assert_array_equal(stored.values, data.values)
    np.testing.assert_allclose(stored.series(), data.series(), atol=1e-3 * data.series().std())
    assert stored.describe()["psd"]["kind"] == "estimated"


def test_stated_psd_is_replaced_only_if_it_omits_the_foreground(sampling, noise):
    detector, f = je.LISA(foreground_years=1), np.array([1e-3, 2e-3])
    values = je.simulate(None, detector=detector, key=jax.random.key(2), **sampling).values
    data = je.Data(values, dt=60.0, psd="auto")
    np.testing.assert_allclose(data.detector.psd(f), detector.psd(f), rtol=0.08)
    assert je.Data(noise, dt=60.0, psd="auto").detector == je.LISA()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"count": -1}, "count"), ({"count": 2.5}, "count"), ({"max_snr": 2}, "below min_snr")],
)
def test_invalid_galaxy_is_rejected(options, message):
    with pytest.raises(je.InputError, match=message):
        je.Galaxy(**options)

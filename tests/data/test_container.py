"""Simulated noise and signals, the inner product, and the data files."""

import gc
import weakref

import h5py
import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.data.formats.hdf5 import require_replaceable

from support import LDC_MODEL, get_reference_source

SHORT = {"duration": 2**15 * 15.0, "model": LDC_MODEL}


def scird_psd(f):
    """The one-sided noise of A and E, as the LISA Data Challenge states it."""
    y, c = 2 * np.pi * f * 8.3391023799538, 299792458.0
    test_mass = 9e-30 / (2 * np.pi * f * c) ** 2 * (1 + (4e-4 / f) ** 2) * (1 + (f / 8e-3) ** 4)
    metrology = 2.25e-22 * (2 * np.pi * f / c) ** 2 * (1 + (2e-3 / f) ** 4)
    cos = np.cos(y)
    return 8 * np.sin(y) ** 2 * (4 * (1 + cos + cos**2) * test_mass + (2 + cos) * metrology)


def test_ldc1_2_has_snr_50(ldc1_2):
    sampling = {"duration": je.HALF_YEAR, "model": LDC_MODEL}
    assert np.sqrt(je.inner_product(ldc1_2, ldc1_2, **sampling)) == pytest.approx(50, abs=0.005)


@pytest.mark.parametrize(
    ("change", "table_1"),
    [
        ({}, [0.005, 0.654, 0.281, 0.053, 0.007]),
        ({"mu": 10.0}, [0.005, 0.583, 0.326, 0.075, 0.012]),
        ({"mu": 100.0}, [0.005, 0.855, 0.123, 0.015, 0.002]),
        ({"e0": 0.5}, [0.031, 0.362, 0.338, 0.184, 0.085]),
        # The paper's polynomial amplitudes fail at e = 0.6; these come from Bessel functions.
        ({"e0": 0.6}, [0.0329, 0.0643, 0.2564, 0.3389, 0.3076]),
    ],
)
def test_the_search_papers_power_fractions(ldc1_2, change, table_1):
    source, models = ldc1_2.replace(**change), [je.AK(n, l=(2,)) for n in range(1, 6)]
    powers = [je.inner_product(source, source, duration=je.HALF_YEAR, model=m) for m in models]
    np.testing.assert_allclose(np.diff(powers, prepend=0) / powers[-1], table_1, atol=0.004)


def test_noise_has_the_scird_spectrum_and_independent_channels():
    data = je.simulate(None, duration=2**17 * 5.0, dt=5.0, key=jax.random.key(0), channels="XYZ")
    f = np.fft.rfftfreq(data.samples, data.dt)[1:]
    a, e = np.fft.rfft(data.series("AE"))[:, 1:] * np.sqrt(2 * 5.0 / data.samples / scird_psd(f))
    for band in np.array_split(np.arange(len(f)), 8):
        assert np.mean(np.abs([a[band], e[band]]) ** 2, axis=1) == pytest.approx(1, abs=0.04)
        assert abs(np.mean(a[band] * e[band].conj())) < 0.04


def test_nothing_aliases():
    """At 75 s the Nyquist frequency lies between n = 1 and n = 2, whose aliases would be loud."""
    source = get_reference_source("light_fast")
    coarse = je.simulate(source, dt=75.0, duration=2**15 * 75.0, model=je.AK(5, l=(2,)))
    first = je.simulate(source, dt=75.0, duration=2**15 * 75.0, model=je.AK(1, l=(2,)))
    assert np.abs(first.values).max() > 0
    np.testing.assert_allclose(coarse.values, first.values, atol=1e-6 * np.abs(first.values).max())


def test_a_drift_does_not_pass_for_signal(ldc1_2):
    signal = je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL, snr=1)
    drift = je.Data(np.linspace([0, 0], [1e-18, -1e-18], signal.samples).T, dt=15.0)
    assert abs(je.inner_product(drift, signal)) < 0.01


def test_a_new_noise_table_replaces_the_files_whole_noise(tmp_path):
    f = np.geomspace(1e-4, 0.05, 200)
    old = je.TabulatedPSD(f, np.full(200, 1e-40), kind="sensitivity")
    detector = je.LISA(noise=old, foreground_years=2)
    je.Data(np.zeros((2, 64), np.float32), dt=15.0, detector=detector).write(tmp_path / "data.h5")
    data = je.read(tmp_path / "data.h5", detector={"psd": {"f": f, "values": scird_psd(f)}})
    np.testing.assert_allclose(data.detector.psd(f), scird_psd(f), rtol=1e-3)


def test_several_sources_each_at_its_snr(ldc1_2):
    other = get_reference_source("early_plunge")
    data = je.simulate([ldc1_2, other], snr=[20, None], **SHORT)
    first, second = (je.simulate(source, **SHORT) for source in data.sources)
    assert np.sqrt(je.inner_product(first, first)) == pytest.approx(20)
    assert data.sources[1].dist_gpc == other.dist_gpc
    np.testing.assert_allclose(data.values, first.values + second.values, atol=1e-33)
    assert je.overlap(first, ldc1_2, model=LDC_MODEL) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"duration": 0.5}, "times are in seconds"),
        ({"duration": 1e13}, "samples"),
        ({"dt": -1.0}, "dt must be"),
        ({"snr": -3}, "snr must be"),
        ({"channels": "XY"}, "cannot be made"),
        ({"start": 1e9, "snr": 10}, "silent"),
    ],
)
def test_impossible_simulations(ldc1_2, options, message):
    with pytest.raises(je.InputError, match=message):
        je.simulate(ldc1_2, **SHORT | options)


def test_a_file_gives_back_everything(tmp_path, ldc1_2):
    values = np.random.default_rng(0).normal(size=(3, 100))
    detector = je.TianQin(generation=2, schedule=False)
    data = je.Data(values, dt=2.5, t0=7.0, channels="XYZ", detector=detector, sources=[ldc1_2] * 2)
    data.write(tmp_path / "data.h5")
    assert je.read(tmp_path / "data.h5") == data
    with pytest.raises(je.InputError, match="is tianqin, not lisa"):
        je.read(tmp_path / "data.h5", detector={"name": "lisa"})
    with h5py.File(tmp_path / "data.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(je.InputError, match="newer jaxemri"):
        je.read(tmp_path / "data.h5")


def write_radler(path, table, source=None):
    with h5py.File(path, "w") as file:
        file["/H5LISA/PreProcess/TDIdata"] = table
        for name, value in je.to_ldc(source).items() if source else ():
            file[f"/H5LISA/GWSources/EMRI-0/{name}"] = float(value)
        if source:
            file["/H5LISA/GWSources/EMRI-0/Distance"].attrs["Units"] = np.bytes_("Gpc")
            file["/H5LISA/GWSources/EMRI-0/Approximant"] = "AK"
    return path


@pytest.mark.parametrize("with_source", [True, False])
def test_radler_layout(tmp_path, ldc1_2, with_source):
    x, y, z = np.random.default_rng(1).normal(scale=1e-21, size=(3, 129))
    table = np.c_[30 + 15.0 * np.arange(129), x, y, z]
    data = je.read(write_radler(tmp_path / "ldc.hdf5", table, ldc1_2 if with_source else None))
    assert (data.t0, data.dt, data.detector) == (30, 15, je.LISA())
    np.testing.assert_allclose(data.series("AE"), [(z - x) / 2**0.5, (x - 2 * y + z) / 6**0.5])
    assert data.sources == ((ldc1_2,) if with_source else ())


def test_wrong_files_are_named(tmp_path):
    table = np.c_[15.0 * np.arange(129), np.ones((129, 3))]
    empty = table * [1, 1, np.nan, 1]
    whole = write_radler(tmp_path / "whole.h5", table).read_bytes()
    (tmp_path / "cut.h5").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.h5").write_text("t,X,Y,Z")
    h5py.File(tmp_path / "other.h5", "w").close()
    cases = {
        tmp_path / "cut.h5": "damaged or incomplete",
        tmp_path / "text.h5": "not an HDF5 file",
        tmp_path / "other.h5": "neither",
        write_radler(tmp_path / "narrow.h5", table[:, :3]): "columns t, X, Y, Z",
        write_radler(tmp_path / "uneven.h5", np.delete(table, 5, 0)): "equal steps",
        write_radler(tmp_path / "empty.h5", empty): "every sample of the data is NaN",
    }
    for path, message in cases.items():
        with pytest.raises(je.InputError, match=f"{path.name}.*{message}"):
            je.read(path)
    with pytest.raises(FileNotFoundError):
        je.read(tmp_path / "absent.h5")


def test_data_and_files_keep_the_sources_model(tmp_path, ldc1_2):
    data = je.simulate(ldc1_2.replace(e0=0.6), **SHORT)
    for layout in ("jaxemri", "radler"):
        data.write(tmp_path / "data.h5", layout)
        stored = je.read(tmp_path / "data.h5")
        assert stored.model == data.model == LDC_MODEL
        assert je.overlap(stored, stored.sources[0]) == pytest.approx(1)


def test_file_with_unknown_model_opens_without_its_sources(tmp_path, ldc1_2):
    je.simulate(ldc1_2, **SHORT).write(tmp_path / "data.h5")
    with h5py.File(tmp_path / "data.h5", "r+") as file:
        file["model"][()] = '{"name": "unknown"}'
    with pytest.warns(UserWarning, match="sources are left out"):
        assert je.read(tmp_path / "data.h5").sources == ()


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        (je.LISA(generation=2), "TDI generation is 1, but the data's is 2"),
        (je.Taiji(), "detector is LISA, but the data's is Taiji"),
        (je.LISA(rotation=1.0), "other orbits"),
    ],
)
def test_signal_of_another_response_is_rejected(detector, message):
    signal = je.Data(np.zeros((2, 64)), dt=15.0)
    data = je.Data(np.zeros((2, 64)), dt=15.0, detector=detector)
    for method in (data.without, data.observe):
        with pytest.raises(je.InputError, match=message):
            method(signal)
    signal.without(je.Data(np.zeros((2, 64)), dt=15.0, detector=je.LISA(foreground_years=1)))


def test_second_generation_plunge_has_requested_snr(ldc1_2):
    """A cut after the TDI filter would put 10% of SNR^2 into a burst at the plunge."""
    values = {k: v for k, v in ldc1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    values |= {"M": 4.1e5, "mu": 133.0, "e_plunge": 0.3, "t_plunge": 0.9 * SHORT["duration"]}
    options = SHORT | {"detector": je.LISA(generation=2)}
    data = je.simulate(je.Source.from_plunge(**values), snr=50, **options)
    assert je.snr(data.sources[0], **options) == pytest.approx(50, rel=0.01)
    assert np.sqrt(je.inner_product(data, data)) == pytest.approx(50)


def test_second_generation_equals_tdi_without_plunge(ldc1_2):
    detector = je.LISA(generation=2)
    data = je.simulate(ldc1_2, detector=detector, **SHORT)
    expected = je.tdi(ldc1_2, data.t, detector=detector, model=LDC_MODEL, channels="AE")
    np.testing.assert_allclose(data.values, expected, atol=1e-4 * np.abs(expected).max())


def test_output_directory_is_rejected_before_simulating(tmp_path):
    with pytest.raises(je.InputError, match="is a directory"):
        require_replaceable(tmp_path)


def test_derived_data_are_freed():
    data = je.simulate(None, duration=2**12 * 15.0, key=jax.random.key(0))
    reference = weakref.ref(data.without(np.zeros(data.values.shape)))
    gc.collect()
    assert reference() is None

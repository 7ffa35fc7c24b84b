"""Mojito's L1 files: their orbits, their noise estimates and their 4 Hz sampling."""

import shutil

import h5py
import numpy as np
import pytest

import jaxemri as je
from jaxemri.detectors.detector import XYZ_TO_AET

from support import FIXTURES
from support.challenge_files import MOJITO_T0, write_mojito
from support.instrument import draw_aperiodic_noise

DATA_DIRECTORY = FIXTURES / "data"
EXPECTED = np.load(DATA_DIRECTORY / "expected.npz")
TDI2 = je.LISA(generation=2)


def test_values_agree_with_mojito_package():
    data = je.read(DATA_DIRECTORY / "mojito.h5")
    expected = np.where(EXPECTED["mojito_flags"], np.nan, EXPECTED["mojito_xyz"])
    np.testing.assert_allclose(data.values, expected, rtol=1e-15)
    np.testing.assert_array_equal(data.t, EXPECTED["mojito_t"])
    f, psd = EXPECTED["mojito_f"], EXPECTED["mojito_psd"]
    np.testing.assert_allclose(data.detector.psd(f[f < 0.025]), psd[f < 0.025], rtol=1e-9)
    orbits = je.LISA(orbits=DATA_DIRECTORY / "orbits-keplerian.h5")
    np.testing.assert_allclose(
        data.detector.compute_positions(data.t), orbits.compute_positions(data.t), atol=1e3
    )
    summary = data.describe()
    assert summary["tdi_generation"] == {"value": 2, "origin": "stated in the file"}
    assert (summary["psd"]["kind"], summary["psd"]["origin"]) == ("table", "stated in the file")
    with pytest.raises(je.InputError, match="tdi_generation is 2, not 1"):
        je.read(DATA_DIRECTORY / "mojito.h5", detector={"tdi_generation": 1})


@pytest.mark.parametrize("is_deleted", [True, False])
def test_missing_orbits_are_an_error_unless_given(tmp_path, is_deleted):
    path = shutil.copy(DATA_DIRECTORY / "mojito.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        # Mojito's writer fills what it was not given with zeros.
        for name in ("noise_estimates/AET", *(f"orbits/sc_position_{i}" for i in (1, 2, 3))):
            file[name][...] = 0
        if is_deleted:
            del file["orbits"]
    for detector in (None, TDI2):
        with pytest.raises(je.InputError, match=r"/orbits.*--orbits"):
            je.read(path, detector=detector)
    orbits = DATA_DIRECTORY / "orbits-keplerian.h5"
    assert je.read(path, detector={"orbits": orbits}).detector == je.LISA(
        generation=2, orbits=orbits
    )


def test_detector_without_orbits_keeps_those_of_file():
    path = DATA_DIRECTORY / "mojito.h5"
    assert je.read(path, detector=TDI2).detector == je.read(path).detector.as_designed()


def test_missing_laser_frequency_is_an_error(tmp_path):
    path = shutil.copy(DATA_DIRECTORY / "mojito.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        del file.attrs["laser_frequency"]
    with pytest.raises(je.InputError, match="laser_frequency"):
        je.read(path)


def test_default_psd_includes_galaxy_that_noise_estimates_omit(tmp_path):
    actual, sample_count = je.LISA(generation=2, foreground_years=1.0), 2**18
    xyz = XYZ_TO_AET.T @ draw_aperiodic_noise(actual, sample_count, 5.0, np.random.default_rng(0))
    metadata = {"positions": TDI2.compute_positions, "psd": TDI2.psd}
    path = write_mojito(tmp_path / "l1.h5", [xyz], dt=5.0, sample_count=sample_count, **metadata)
    data, f = je.read(path), np.geomspace(3e-4, 2e-2, 100)
    np.testing.assert_allclose(data.detector.psd(f), actual.psd(f), rtol=0.1)
    assert data.describe()["psd"]["origin"] == "estimated from the data"


def test_4_hz_file_is_decimated_without_phase_error(tmp_path):
    def compute_tones(t):
        return 1e-21 * np.sin(2 * np.pi * np.outer([1e-3, 1e-2, 7e-2], t - MOJITO_T0))

    t = MOJITO_T0 + 0.25 * np.arange(400_000)
    metadata = {"positions": TDI2.compute_positions, "flagged": slice(200_000, 200_010)}
    path = write_mojito(
        tmp_path / "l1.h5", [compute_tones(t)], dt=0.25, sample_count=len(t), **metadata
    )
    data = je.read(path, start=MOJITO_T0 + 1e4, stop=MOJITO_T0 + 9e4)
    assert (data.t0, data.dt, data.samples) == (MOJITO_T0 + 1e4, 5, 16_000)
    [(start, stop)] = data.mask.gaps
    assert start < 8000 < stop < start + 140
    is_valid = np.isfinite(data.values[0])
    np.testing.assert_allclose(
        data.values[:, is_valid], compute_tones(data.t)[:, is_valid], atol=1e-28
    )
    assert je.read(path, dt=0.25, stop=MOJITO_T0 + 100).samples == 400
    with pytest.raises(je.InputError, match=r"select none.*span t = 97729889"):
        je.read(path, start=0, stop=1e7)

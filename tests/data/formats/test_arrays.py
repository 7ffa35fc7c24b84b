"""Plain arrays, as NumPy and gwpy save them."""

import io
import zipfile

import h5py
import numpy as np
import pytest

import jaxemri as je
from jaxemri._jax import memory
from jaxemri.detectors.detector import XYZ_TO_AET

from support.instrument import draw_aperiodic_noise

N, DT = 4096, 15.0
T = 8899200 + DT * np.arange(N)
pytestmark = pytest.mark.filterwarnings("ignore:the file (gives no orbits|does not state)")


@pytest.fixture(scope="module")
def xyz():
    return XYZ_TO_AET.T @ draw_aperiodic_noise(je.LISA(), N, DT, np.random.default_rng(0))


def write_gwpy(path, xyz, **z_attributes):
    """Write what `gwpy.timeseries.TimeSeriesDict.write` does in gwpy 4."""
    with h5py.File(path, "w") as file:
        for name, column in zip("XYZ", xyz, strict=True):
            dataset = file.create_dataset(name, data=column, compression="gzip")
            dataset.attrs.update(dx=DT, x0=T[0], xunit="s", unit="", name=name)
        file["Z"].attrs.update(z_attributes)
    return path


def test_every_arrangement_of_arrays_gives_same_data(tmp_path, xyz):
    np.save(tmp_path / "table.npy", np.c_[T, xyz.T])
    np.save(tmp_path / "records.npy", np.rec.fromarrays([T, *xyz], names="t,X,Y,Z"))
    np.savez_compressed(tmp_path / "rows.npz", np.r_[[T], xyz])
    np.savez(tmp_path / "named.npz", t=T, dt=DT, **dict(zip("AE", XYZ_TO_AET @ xyz, strict=False)))
    with h5py.File(tmp_path / "columns.h5", "w") as file:
        file.update({name: x[:, None] for name, x in zip("tXYZ", [T, *xyz], strict=True)})
    write_gwpy(tmp_path / "gwpy.h5", xyz)
    for path in tmp_path.iterdir():
        data = je.read(path)
        np.testing.assert_allclose(data.series(), XYZ_TO_AET[:2] @ xyz, atol=1e-32)
        assert (data.t0, data.dt, data.detector.generation) == (T[0], DT, 1)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"unit": b"Hz"}, "units 'Hz'"), ({"xunit": "Hz"}, "xunit"), ({"x0": 0.0}, "differ in")],
)
def test_inconsistent_gwpy_attributes_are_rejected(tmp_path, xyz, attributes, message):
    with pytest.raises(je.InputError, match=message):
        je.read(write_gwpy(tmp_path / "gwpy.h5", xyz, **attributes))


def test_invalid_numpy_files_are_rejected(tmp_path, xyz):
    np.save(tmp_path / "no_times.npy", xyz)
    burst = np.exp(-(np.linspace(-300, 300, N) ** 2))
    np.savez(tmp_path / "hz.npz", t=T, X=burst, Y=-burst, Z=0 * burst)
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "hz.npz").read_bytes()[:5000])
    messages = {
        "no_times.npy": "first column, t, do not",
        "truncated.npz": "not a complete",
        "hz.npz": "units are not fractional frequency",
    }
    for name, message in messages.items():
        with pytest.raises(je.InputError, match=message):
            je.read(tmp_path / name, detector={"tdi_generation": 2})


@pytest.mark.parametrize(
    ("shape", "message"),
    [((10**9, 4), "not 1,000,000,000"), ((10**8, 4), "memory"), ((10**5, 10**5), "memory")],
)
def test_oversized_array_is_rejected_by_its_header(tmp_path, monkeypatch, shape, message):
    monkeypatch.setattr(memory, "get_free_host_bytes", lambda: 2e9)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    (tmp_path / "large.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive:
        archive.writestr("t.npy", header.getvalue())
    for path in tmp_path.iterdir():
        with pytest.raises(je.InputError, match=message):
            je.read(path)

"""The files of the LISA Data Challenge, and what each states about its data."""

import json

import h5py
import numpy as np
import pytest

import jaxemri as je
from jaxemri.cli import main
from jaxemri.detectors.detector import XYZ_TO_AET

from support import FIXTURES
from support.challenge_files import write_sangria, write_spritz, write_yorsh
from support.instrument import draw_aperiodic_noise

DATA_DIRECTORY = FIXTURES / "data"
N, DT = 50_021, 2.5
T = 8899200 + DT * np.arange(N)
TDI2 = je.LISA(generation=2)


@pytest.fixture(scope="module")
def xyz():
    values = XYZ_TO_AET.T @ draw_aperiodic_noise(TDI2, N, DT, np.random.default_rng(0))
    values[:, 20_000:21_000] = np.nan
    return values


def test_sangria_layout_states_generation_orbits_and_sources(tmp_path, xyz, ldc1_2):
    angles = {"initial_position": (0.5, "rad"), "initial_rotation": (0.2, "rad")}
    path = write_sangria(tmp_path / "sangria.h5", T, xyz, generation=2.0, **angles)
    with h5py.File(path, "r+") as file:
        row = {name: [float(value)] for name, value in je.to_ldc(ldc1_2).items()}
        file["sky/cat"] = np.rec.fromarrays(list(row.values()), names=list(row))[:, None]
        file["sky/mbhb/cat"] = np.rec.fromarrays([[1e6]], names=["Mass1"])
    data = je.read(path)
    np.testing.assert_array_equal(data.values, xyz)
    assert (data.t0, data.dt, data.mask.gaps) == (T[0], DT, ((20_000, 21_000),))
    assert data.sources == (ldc1_2,) and data.describe()["psd"]["kind"] == "estimated"
    # The first spacecraft, by the LDC's equations.
    a, b = 0.5 + 2 * np.pi * T[:256] / je.YEAR, 0.2
    x = 149597870700 * np.cos(a) + 2.5e9 / 12**0.5 * (
        np.sin(a) * np.cos(a) * np.sin(b) - (1 + np.sin(a) ** 2) * np.cos(b)
    )
    np.testing.assert_allclose(data.detector.compute_positions(T[:256])[0, 0], x, atol=10)
    assert je.read(path, detector={"psd": "model"}).describe()["psd"]["kind"] == "model"

    write_sangria(path, T, xyz, generation=2.0, orbit_type=b"keplerian", **angles)
    with pytest.raises(je.InputError, match=r"'keplerian'.*--orbits"):
        je.read(path)
    assert je.read(
        path, detector={"orbits": DATA_DIRECTORY / "orbits-keplerian.h5"}
    ).detector.orbits


def test_unstated_generation_is_inferred_with_warning_or_rejected(tmp_path, xyz):
    path = write_sangria(tmp_path / "unstated.h5", T, xyz, generation=None)
    with pytest.warns(UserWarning, match="spectrum shows that it is 2"):
        summary = je.read(path).describe()
    assert summary["tdi_generation"] == {"value": 2, "origin": "inferred from the spectrum"}
    with pytest.raises(je.InputError, match="generation 2, not 1"):
        je.read(path, detector={"tdi_generation": 1})
    with pytest.raises(je.InputError, match="generation 2, not 1"):
        je.read(write_sangria(tmp_path / "sangria.h5", T, xyz))
    assert je.read(tmp_path / "sangria.h5", check=False).conflict is None

    zeros = write_sangria(tmp_path / "zeros.h5", T, np.zeros_like(xyz), generation=None)
    je.read(zeros).write(tmp_path / "copy.h5")
    for path in (zeros, tmp_path / "copy.h5"):
        with pytest.raises(je.InputError, match="does not state its TDI generation"):
            je.read(path).require_consistent()
        je.read(path, detector={"tdi_generation": 2}).require_consistent()


@pytest.mark.parametrize(
    ("attribute", "message"), [({"units": "Hz"}, "units 'Hz'"), ({"dt": 5.0}, "states dt = 5.0")]
)
def test_attributes_that_contradict_layout_are_rejected(tmp_path, xyz, attribute, message):
    with h5py.File(write_spritz(tmp_path / "spritz.h5", T, xyz), "r+") as file:
        file["obs/tdi"].attrs.update(attribute)
    with pytest.raises(je.InputError, match=message):
        je.read(tmp_path / "spritz.h5")


@pytest.mark.parametrize("layout", ["jaxemri", "radler"])
def test_description_round_trips(tmp_path, xyz, ldc1_2, layout):
    detector = je.LISA(generation=2, orbits=DATA_DIRECTORY / "orbits-equal.h5")
    data = je.Data(xyz, dt=DT, t0=T[0], channels="XYZ", detector=detector, sources=[ldc1_2])
    data.write(tmp_path / "data.h5", layout)
    reloaded = je.read(tmp_path / "data.h5")
    np.testing.assert_array_equal(reloaded.values, xyz)
    assert reloaded.detector == data.detector and reloaded.sources == data.sources
    assert reloaded.describe() == data.describe()


def test_simulate_command_writes_radler_layout(tmp_path):
    (tmp_path / "noise.toml").write_text(f"[data]\nduration = {N * DT}\ndt = {DT}\nstart = 30")
    for layout in ("jaxemri", "radler"):
        out = ["--out", str(tmp_path / f"{layout}.h5"), "--layout", layout]
        assert main(["simulate", str(tmp_path / "noise.toml"), *out]) == 0
    with h5py.File(tmp_path / "radler.h5", "r+") as file:
        t, x, y, z = file["/H5LISA/PreProcess/TDIdata"][()].T
        assert json.loads(file["jaxemri/record"][()])["inputs"]["config"] == "noise.toml"
        del file["jaxemri"]
    data = je.read(tmp_path / "jaxemri.h5")
    np.testing.assert_array_equal(t, data.t)
    np.testing.assert_allclose(
        [(z - x) / 2**0.5, (x - 2 * y + z) / 6**0.5], data.values, atol=1e-32
    )
    assert je.read(tmp_path / "radler.h5").describe()["psd"]["kind"] == "estimated"
    assert data.describe()["psd"]["kind"] == "model"


def test_noise_free_file_is_not_measured_as_noise(tmp_path):
    """White noise represents a signal that fills the band."""
    empty = je.simulate(None, duration=N * DT, dt=DT)
    empty.without(np.random.default_rng(1).normal(0, 1e-25, (2, N))).write(tmp_path / "data.h5")
    data = je.read(tmp_path / "data.h5")
    assert data.conflict is None and data.describe()["psd"]["noise"] == "absent"


def test_conflict_round_trips(tmp_path, xyz):
    je.Data(2.8e14 * xyz, dt=DT, channels="XYZ", detector=TDI2).write(tmp_path / "data.h5")
    assert "units are Hz" in je.read(tmp_path / "data.h5").conflict.message


def test_version_1_opens_despite_conflict(tmp_path, xyz):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.attrs.update(format="jaxemri-data", format_version=1)
        file["tdi"], file["detector"] = xyz[:, :20_000], '{"name": "lisa", "tdi_generation": 1}'
        file["tdi"].attrs.update(dt=DT, t0=0.0, channels="XYZ")
    data = je.read(tmp_path / "old.h5")
    np.testing.assert_array_equal(data.values, xyz[:, :20_000])
    assert data.detector == je.LISA() and data.conflict.generation == 2


def test_radler_stores_source_that_is_given_at_kerr_plunge(tmp_path, ldc1_2):
    """By the default rule it would have plunged long before."""
    model = je.AK(5, plunge=je.KerrPlunge())
    orbit = {k: v for k, v in ldc1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    source = je.Source.from_plunge(e_plunge=0.1, t_plunge=3e7, model=model, **orbit | {"lam": 0.5})
    je.Data(np.zeros((2, 64)), dt=15.0, sources=[source]).write(tmp_path / "ldc.h5", "radler")
    [stored] = je.read(tmp_path / "ldc.h5").sources
    assert stored.t_ref == 0
    assert je.plunge_time(stored, model=model) == pytest.approx(3e7, abs=1)


@pytest.mark.filterwarnings("error")
def test_sangria_v2_has_analytic_orbits_and_first_generation(tmp_path):
    t = 5.0 * np.arange(N)
    xyz = XYZ_TO_AET.T @ draw_aperiodic_noise(je.LISA(), N, 5.0, np.random.default_rng(1))
    catalogues = {"mbhb": {"Mass1": [1e6, 2e6]}, "vgb": {"Name": [b"ZTFJ1539"]}}
    data = je.read(write_sangria(tmp_path / "sangria.h5", t, xyz, catalogues=catalogues))
    np.testing.assert_array_equal(data.values, xyz)
    assert data.detector.as_designed() == je.LISA() and (data.dt, data.sources) == (5, ())
    assert data.describe()["orbits"] == {"kind": "analytic", "origin": "stated in the file"}


def test_yorsh_components_are_summed(tmp_path, xyz):
    tone = 1e-23 * np.sin(0.02 * T + np.arange(3)[:, None])
    components = {"instnoise": 0.75 * xyz, "confnoise": 0.25 * xyz}
    components |= {"noisefree/emri1": tone, "noisefree/emri2": -3 * tone}
    path = write_yorsh(tmp_path / "yorsh.h5", T, components)
    data = je.read(path)
    np.testing.assert_allclose(data.values, xyz - 2 * tone, atol=1e-32)
    assert data.detector.as_designed() == TDI2 and (data.t0, data.dt) == (T[0], DT)
    with h5py.File(path, "r+") as file:
        file.move("noisefree/emri2/tdi", "noisefree/emri2/strain")
    with pytest.raises(je.InputError, match="/noisefree/emri2 is not"):
        je.read(path)


def test_time_window_is_read_from_any_layout(tmp_path, xyz):
    path = write_sangria(tmp_path / "sangria.h5", T, xyz, generation=2.0)
    data = je.read(path, start=T[15_000] - 1, stop=T[40_000])
    np.testing.assert_array_equal(data.values, xyz[:, 15_000:40_000])
    assert (data.t0, data.mask.gaps) == (T[15_000], ((5000, 6000),))

"""Orbits from lisaorbits files, against lisagwresponse and pytdi."""

import json
import shutil

import equinox as eqx
import h5py
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.detectors.orbits import Orbits
from jaxemri.detectors.settings import build_detector, describe_detector

from support import FIXTURES, LDC_MODEL, get_reference_source

DATA_DIRECTORY = FIXTURES / "data"
EXPECTED = np.load(DATA_DIRECTORY / "expected.npz")
T = -1e6 + 5e5 * np.arange(70)


def compute_analytic_positions(detector=je.LISA()):  # noqa: B008
    return np.transpose(detector.compute_positions(jnp.asarray(T)))


@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize(("orbits", "tolerance"), [("equal", 2e-4), ("keplerian", 1e-2)])
def test_tdi_matches_lisagwresponse_and_pytdi(orbits, tolerance, generation):
    """They follow the light between moving spacecraft, whose Keplerian arms differ by 0.5%."""
    detector = je.LISA(orbits=DATA_DIRECTORY / f"orbits-{orbits}.h5", generation=generation)
    for name in ("ldc1_2", "light_fast"):
        t, expected = (
            EXPECTED[f"{orbits}_{name}_t"],
            EXPECTED[f"{orbits}_{name}_xyz"][generation - 1],
        )
        actual = je.tdi(get_reference_source(name), t, detector=detector, model=LDC_MODEL)
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        print(f"{orbits}, {name}, generation {generation}: {error:.1e}")
        assert error < tolerance


def test_a_table_of_the_analytic_orbits_reproduces_them():
    model = je.LISA(earth_longitude=1.0, rotation=0.3)
    table = je.LISA(
        orbits=Orbits(compute_analytic_positions(model), t0=T[0], dt=5e5, frame="ecliptic")
    )
    t = jnp.asarray(np.random.default_rng(0).uniform(T[0], T[-1], 70))
    np.testing.assert_allclose(table.compute_positions(t), model.compute_positions(t), atol=3e3)
    assert eqx.tree_equal(build_detector(json.loads(json.dumps(describe_detector(table)))), table)


@pytest.mark.parametrize("version", ["1.0.2", "2.4.2", "3.1.0"])
def test_earlier_versions_are_ecliptic_and_a_wrong_frame_shows(tmp_path, recwarn, version):
    with h5py.File(tmp_path / "orbits.h5", "w") as file:
        file.attrs.update(version=version, t0=T[0], dt=5e5, size=len(T))
        if version < "2":
            file["tcb/t"] = T
            for i, xyz in enumerate(compute_analytic_positions().transpose(1, 2, 0)):
                file[f"tcb/sc_{i + 1}"] = np.rec.fromarrays(xyz, names="x,y,z")
        else:
            file["tcb/x"] = compute_analytic_positions()
    np.testing.assert_array_equal(
        Orbits.read(tmp_path / "orbits.h5").positions, compute_analytic_positions()
    )
    assert ["frame is ecliptic" in str(w.message) for w in recwarn] == [True] * (version > "3")


def test_unusable_orbits_are_named(tmp_path):
    path = shutil.copy(DATA_DIRECTORY / "orbits-equal.h5", tmp_path)
    with pytest.raises(je.InputError, match=r"arms of 2.5e\+09 m, and Taiji"):
        je.Taiji(orbits=path)
    with pytest.raises(je.InputError, match="same epoch"):
        je.simulate(None, duration=1e4, start=4e7, detector=je.LISA(orbits=path))
    assert np.isnan(je.LISA(orbits=path).compute_positions(jnp.full(70, 4e7))).all()
    with pytest.raises(je.InputError, match="leave the ecliptic"):
        Orbits(compute_analytic_positions()[..., ::-1], t0=0, dt=5e5, frame="icrs")
    with pytest.raises(je.InputError, match="need a position every"):
        Orbits(compute_analytic_positions()[:2], t0=0, dt=5e5, frame="ecliptic")
    with pytest.raises(je.InputError, match="not a complete lisaorbits file"):
        je.LISA(orbits=DATA_DIRECTORY / "mojito.h5")


def test_a_file_without_a_version_has_the_first_layout(tmp_path):
    positions = compute_analytic_positions(je.Taiji())
    with h5py.File(tmp_path / "orbits.h5", "w") as file:
        file["tcb/t"] = T
        for index, xyz in enumerate(positions.transpose(1, 2, 0)):
            file[f"tcb/sc_{index + 1}"] = np.rec.fromarrays(xyz, names="x,y,z")
    orbits = je.Taiji(orbits=tmp_path / "orbits.h5").orbits
    np.testing.assert_array_equal(orbits.positions, positions)
    assert (orbits.t0, orbits.dt) == (T[0], 5e5)
    with h5py.File(tmp_path / "orbits.h5", "r+") as file:
        file["tcb/t"][3] += 1e5
    with pytest.raises(je.InputError, match="at equal intervals"):
        Orbits.read(tmp_path / "orbits.h5")

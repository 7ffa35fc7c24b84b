import jax
import numpy as np
import pytest

import jaxemri as je


def test_ldc_names_round_trip_with_units(ldc1_2):
    named = je.to_ldc(ldc1_2)
    assert named["InitialAzimuthalOrbitalFrequency"] == ldc1_2.nu0
    named |= {"Distance": 1535.3, "Approximant": "AK"}
    again = je.from_ldc(named, units={"Distance": "Mpc", "MassOfSMBH": "SolarMass"})
    np.testing.assert_allclose(jax.tree.leaves(again), jax.tree.leaves(ldc1_2))
    with pytest.raises(je.InputError, match="Distance is in 'furlong'"):
        je.from_ldc(named, units={"Distance": "furlong"})
    with pytest.raises(je.InputError, match="lacks MassOfCompactObject"):
        je.from_ldc({})
    with pytest.raises(je.InputError, match="hold at t = 0"):
        je.to_ldc(ldc1_2.replace(t_ref=5.0))


def test_mldc_names_and_units_are_accepted(ldc1_2):
    parameters = je.to_ldc(ldc1_2) | {"Distance": 1.5353e9}
    parameters["Spin"] = parameters.pop("SMBHspin")
    units = {"Spin": "MassSquared", "InitialEccentricity": "Unit", "Distance": b"Parsec"}
    source = je.from_ldc(parameters, units)
    np.testing.assert_allclose(jax.tree.leaves(source), jax.tree.leaves(ldc1_2))
    with pytest.raises(je.InputError, match=r"Distance is 1.5353e\+09.*Mpc or pc"):
        je.from_ldc(parameters)

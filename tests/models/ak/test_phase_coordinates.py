"""AK's phase coordinates."""

import jax
import numpy as np
import pytest

import jaxemri as je

from support import LDC_MODEL, REFERENCE, get_reference_source

MAPPING = LDC_MODEL.get_phase_coordinates()
compute_coordinates = jax.jit(MAPPING.compute_coordinates)
compute_parameters = jax.jit(MAPPING.compute_parameters)


@pytest.mark.parametrize("name", REFERENCE)
def test_phase_coordinates_are_invertible(name):
    values = get_reference_source(name).to_dict()
    recovered = compute_parameters(compute_coordinates(values))
    assert recovered.keys() == set(MAPPING.names)
    for parameter, value in recovered.items():
        np.testing.assert_allclose(value, values[parameter], rtol=1e-10)


def test_first_coordinates_are_frequency_and_rate_of_loudest_track(ldc1_2):
    step = 1e5
    orbit = je.trajectory(ldc1_2, np.array([-step, 0, step]), model=LDC_MODEL)
    cycles = np.asarray(orbit.phi + orbit.gamma) / np.pi
    expected = (cycles[2] - cycles[0]) / (2 * step), np.diff(cycles, 2)[0] / step**2
    np.testing.assert_allclose(compute_coordinates(ldc1_2.to_dict())[:2], expected, rtol=1e-4)

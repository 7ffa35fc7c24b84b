import subprocess
import sys

import jax
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM, Flatw0waCDM, LambdaCDM, Planck18

import jaxemri as je

Z = np.geomspace(1e-5, 1000, 50)


@pytest.mark.parametrize(
    "model", [Planck18, LambdaCDM(70, 0.3, 0.6), Flatw0waCDM(68, 0.3, w0=-0.9, wa=0.2)]
)
def test_both_directions_match_astropy(model):
    cosmology, distance = je.Cosmology(model), model.luminosity_distance(Z).to_value("Gpc")
    np.testing.assert_allclose(cosmology.distance_gpc(Z), distance, rtol=1e-8)
    np.testing.assert_allclose(cosmology.redshift(distance), Z, rtol=1e-8)


def test_flat_matter_only_universe_has_its_closed_form():
    expected = 2 * 299.792458 / 70 * (1 + Z - np.sqrt(1 + Z))
    np.testing.assert_allclose(je.Cosmology.flat(70, 1).distance_gpc(Z), expected, rtol=1e-8)


def test_derivatives_follow_the_expansion_rate():
    z = np.array([0.0, 0.5, 3.0])
    comoving, hubble = Planck18.comoving_distance(z), Planck18.hubble_distance / Planck18.efunc(z)
    expected = (comoving + (1 + z) * hubble).to_value("Gpc")
    je.default_cosmology.cache_clear()  # a first use under a trace must leak nothing
    slopes = jax.jit(jax.vmap(jax.grad(lambda z: je.default_cosmology().distance_gpc(z))))(z)
    np.testing.assert_allclose(slopes, expected, rtol=1e-8)
    assert je.default_cosmology().redshift(0.0) == 0


def test_invalid_input_is_named_or_nan():
    cosmology = je.default_cosmology()
    with pytest.raises(je.InputError, match=r"z must be in \[0, 1000\]"):
        cosmology.distance_gpc(-1.0)
    with pytest.raises(je.InputError, match="did you mean 'Planck18'"):
        je.Cosmology("planck18")
    assert np.isnan(cosmology.distance_gpc(np.r_[-1, 2000, Z[2:]])).sum() == 2


def test_astropy_is_imported_only_when_a_cosmology_is_made():
    program = """
import sys, jaxemri.cosmology, jaxemri.catalogues.reader
print("astropy" in sys.modules)
jaxemri.cosmology.default_cosmology()
print("astropy" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.split() == ["False", "True"]


def test_flat_cosmology_is_differentiable_in_its_parameters():
    z, point = np.array([0.01, 0.5, 3.0, 100.0]), np.array([70.0, 0.3])

    def compute_astropy_distance(parameters):
        return FlatLambdaCDM(*parameters).luminosity_distance(z).to_value("Gpc")

    def evaluate_both_directions(parameters):
        cosmology = je.Cosmology.flat(parameters[0], parameters[1])
        distance = cosmology.distance_gpc(z)
        return (distance, cosmology.redshift(distance)), distance

    differentiate = jax.jit(jax.jacfwd(evaluate_both_directions, has_aux=True))
    (jacobian, round_trip_jacobian), distance = differentiate(point)
    np.testing.assert_allclose(distance, compute_astropy_distance(point), rtol=1e-8)
    for index, step in enumerate(np.diag(1e-4 * point)):
        difference = compute_astropy_distance(point + step) - compute_astropy_distance(point - step)
        np.testing.assert_allclose(jacobian[:, index], difference / (2 * step[index]), rtol=1e-5)
    np.testing.assert_allclose(round_trip_jacobian / z[:, None], 0, atol=1e-7)


def test_source_frame_round_trip(ldc1_2):
    values = je.to_source_frame(ldc1_2)
    np.testing.assert_allclose(Planck18.luminosity_distance(float(values["z"])).value, 1535.3)
    np.testing.assert_allclose(values["M_source"] * (1 + values["z"]), ldc1_2.M)
    again = je.from_source_frame(**values)
    np.testing.assert_allclose(jax.tree.leaves(again), jax.tree.leaves(ldc1_2), rtol=1e-9)


def test_source_frame_at_plunge(ldc1_2):
    values = je.to_source_frame(ldc1_2) | {"z": 1.0, "M_source": 5e5}
    others = {name: value for name, value in values.items() if name not in ("e0", "nu0", "t_ref")}
    source = je.from_source_frame(e_plunge=0.0, t_plunge=1e7, **others)
    np.testing.assert_allclose([source.M, source.nu0, source.t_ref], [1e6, 2.198587e-3, 1e7], 1e-6)
    with pytest.raises(je.InputError, match="lacks t_plunge"):
        je.from_source_frame(e_plunge=0.0, **others)
    with pytest.raises(je.InputError, match="dist_gpc cannot be given"):
        je.from_source_frame(dist_gpc=1.0, **values)

"""The likelihood in the forms that other samplers call."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.likelihood.heterodyne import LocalLikelihood

from support import EXAMPLES, LDC_MODEL


def test_array_named_and_unit_cube_forms_agree(ldc1_2):
    data = je.simulate(ldc1_2, key=jax.random.key(0), duration=je.HALF_YEAR, model=LDC_MODEL)
    prior = je.Prior.read(EXAMPLES / "ldc1-2-known-orbit.toml")
    local = LocalLikelihood.from_source(data, je.Prior.read(EXAMPLES / "paper.toml"), ldc1_2)
    likelihood = je.BatchedLikelihood(local, prior)
    assert likelihood.names == ("ecl_lat", "ecl_lon", "phi0", "dist_gpc")
    cube = np.random.default_rng(0).random((2, 16, 4))
    points = likelihood.from_unit(cube)
    np.testing.assert_allclose(points[..., 3], 3 ** cube[..., 3])
    named = dict(zip(likelihood.names, np.moveaxis(points, -1, 0), strict=True))
    expected = local(ldc1_2.replace(**{k: v.ravel() for k, v in named.items()})).reshape(2, 16)
    for values in (likelihood(points), likelihood.named(named), likelihood.unit(cube)):
        np.testing.assert_allclose(values, expected, rtol=1e-9)
    assert np.isneginf(likelihood([[0.5, 2.2, 2.0, -1.0], [np.nan] * 4])).all()
    assert np.isneginf(likelihood.unit(cube + 1)).all()
    with pytest.raises(je.InputError, match="last axis must hold ecl_lat"):
        likelihood(np.zeros(3))

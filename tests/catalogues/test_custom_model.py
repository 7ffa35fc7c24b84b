"""Catalogues and source-frame masses for a model that is defined outside the package."""

import csv

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri._io.checkpoints import Checkpoints
from jaxemri.catalogues.file import CatalogueFile
from jaxemri.catalogues.output import write_forecast
from jaxemri.forecast.observation import ObservationConfig

from support.custom_model import DragModel, DragSource, make_drag_source

CONTENT = """\
name,m1_source,m2_source,z,chi,f0 [mHz],drag,sky_theta,sky_phi,spin_theta,spin_phi
a,8e5,20,0.25,0.8,1,0.1,1.1,2,0.6,4
b,8e5,20,0.25,0.8,1,0.7,1.1,2,0.6,4
c,8e5,9e5,0.25,0.8,1,0.1,1.1,2,0.6,4
"""


@pytest.fixture
def catalogue_path(tmp_path):
    (tmp_path / "drag.csv").write_text(CONTENT)
    return tmp_path / "drag.csv"


@pytest.fixture
def expected_source():
    phases = dict.fromkeys(DragSource.get_names(je.Role.PHASE), 0.0)
    return make_drag_source(distance=je.default_cosmology().distance_gpc(0.25), **phases)


def test_columns_follow_the_declarations(catalogue_path, expected_source):
    catalogue = je.read_catalogue(catalogue_path, model=DragModel())
    assert type(catalogue.source) is DragSource
    np.testing.assert_allclose(*map(jax.tree.leaves, (catalogue.source[0], expected_source)))
    assert catalogue.problems == {
        3: "drag is 0.7; drag must be in [-0.5, 0.5]",
        4: "m2_source is 9e5 and z is 0.25; m2 must be smaller than m1",
    }


def test_source_frame_round_trip(expected_source):
    values = je.to_source_frame(expected_source)
    np.testing.assert_allclose([values[name] for name in ("m1_source", "z")], [8e5, 0.25])
    source = je.from_source_frame(**values, model=DragModel())
    np.testing.assert_allclose(*map(jax.tree.leaves, (source, expected_source)))


def test_forecast_has_an_error_for_each_declared_parameter(catalogue_path, expected_source):
    model, out = DragModel(), catalogue_path.with_name("forecast.csv")
    counts = write_forecast(
        CatalogueFile(catalogue_path, model),
        out,
        ObservationConfig.from_window(je.LISA(), model, 0.0, je.HALF_YEAR),
        with_errors=True,
        cosmology=None,
        checkpoints=Checkpoints(out.with_name("checkpoints")),
        on_progress=lambda row_count: None,
        on_row_error=lambda message: None,
    )
    good, bad, _ = csv.DictReader(out.read_text().splitlines())
    expected = je.fisher(
        jax.tree.map(lambda x: np.full(4, x), expected_source), duration=je.HALF_YEAR
    )
    actual = [float(good[f"sigma_{name}"]) for name in DragSource.get_names()]
    np.testing.assert_allclose(actual, expected.sigma.values[0], rtol=1e-4)
    assert 0 < float(good["sigma_drag"]) < np.inf
    assert (counts["bad_row"], bad["snr"], bad["sigma_drag"]) == (2, "", "")

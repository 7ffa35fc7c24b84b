"""A population of a model from outside the package, none of whose parameters are AK's."""

from typing import ClassVar

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxemri as je
import jaxemri.population as jp
from jaxemri.constants import SOLAR_MASS
from jaxemri.population.event_files import write_catalogue

from support.custom_model import FINAL_VELOCITY_CUBED, DragModel, DragSource


class PlungingSource(DragSource):
    f0: jax.Array = je.declare_field(
        je.Parameter(unit="Hz", range=(0, np.inf), evolves=True, plunge_name="t_plunge")
    )


class PlungingModel(DragModel):
    source_class: ClassVar = PlungingSource

    def compute_plunge_parameter(self, source):
        return FINAL_VELOCITY_CUBED / (2 * np.pi * source.m1 * SOLAR_MASS)


POPULATION = jp.Population(
    source_class=PlungingSource,
    m1_source=dist.LogUniform(3e5, 1e6),
    z=dist.Uniform(0.0, 1.0),
    m2_source=10.0,
    chi=dist.Uniform(0.5, 0.9),
    drag=jp.Family(dist.TruncatedNormal, loc="mean_drag", scale=0.05, low=-0.3, high=0.3),
    priors={"mean_drag": dist.Uniform(-0.2, 0.2)},
)
SURVEY = jp.Survey(detector=je.LISA(), duration=je.HALF_YEAR, model=PlungingModel())


@pytest.mark.slow
def test_mock_events_and_selection_recover_hyperparameter_of_new_parameter(tmp_path):
    truth = {"mean_drag": 0.1, "rate": 400.0}
    catalogue = jp.mock_catalogue(POPULATION, truth, SURVEY, key=jax.random.key(0))
    write_catalogue(catalogue, tmp_path / "events.csv")
    events = jp.read_events(tmp_path / "events.csv", model=SURVEY.model)
    assert events.coordinates == ("inverse_distance", "m1", "m2", "chi", "drag")

    selection = jp.Selection(POPULATION, SURVEY).integral(2048)
    probabilities = SURVEY.detection_probability(catalogue.snr)
    fraction = np.exp(selection.log_product(POPULATION(truth)))
    assert fraction == pytest.approx(probabilities.mean(), abs=3.5 * stats.sem(probabilities))

    integrals = events.integrals(POPULATION, SURVEY.cosmology)
    likelihood = jp.HierarchicalLikelihood(POPULATION, integrals, selection, SURVEY.years)
    means = np.linspace(-0.2, 0.2, 81)
    best = means[np.argmax([likelihood({"mean_drag": mean}) for mean in means])]
    assert len(events) > 20
    assert best == pytest.approx(0.1, abs=3.5 * 0.05 / np.sqrt(len(events)))


def test_population_of_another_source_class_is_rejected():
    with pytest.raises(je.InputError, match="source_class=PlungingSource"):
        jp.Selection(jp.paper_population()[0], SURVEY)
    with pytest.raises(je.InputError, match="DragSource does not declare"):
        jp.Population(source_class=DragSource, priors={})

"""A toy survey that detects a plunge with probability Phi((1.5 - z) / 0.3)."""

import equinox as eqx
import jax
import numpy as np
from scipy import special, stats

import jaxemri as je
import jaxemri.population as jp

POPULATION, TRUTH = jp.paper_population()
HYPER = {name: np.array(TRUTH[name]) for name in POPULATION.names}
SURVEY = jp.Survey(detector=je.LISA())

evaluate_likelihood = eqx.filter_jit(lambda likelihood, hyper: likelihood(hyper))
compute_variances = eqx.filter_jit(lambda likelihood, hyper: likelihood.variances(hyper))


def create_events(rate=60, seed=0):
    """Detection depends on the measured redshift."""
    plunges = jp.draw_plunges(POPULATION, TRUTH | {"rate": rate}, SURVEY, key=jax.random.key(seed))
    rng = np.random.default_rng(seed)
    measured_z = plunges["z"] + 0.05 * rng.standard_normal(len(plunges["z"]))
    noise = np.sqrt(0.3**2 - 0.05**2) * rng.standard_normal(len(measured_z))
    is_detected = measured_z + noise < 1.5
    mass, z = plunges["M_source"][is_detected], plunges["z"][is_detected]
    covariance = np.zeros((len(z), 2, 2))
    covariance[:, 0, 0], covariance[:, 1, 1] = (1e-6 * mass) ** 2, 0.05**2
    return jp.GaussianEvents(["M", "z"], np.c_[mass * (1 + z), measured_z[is_detected]], covariance)


def create_injections(total=100_000, seed=0):
    rng = np.random.default_rng(seed)
    mass, z = np.exp(rng.uniform(np.log(3e3), np.log(1e7), total)), rng.uniform(0, 3, total)
    is_found = rng.random(total) < special.ndtr((1.5 - z) / 0.3)
    prior = 1 / (3 * mass * np.log(1e7 / 3e3))
    return {"M_source": mass[is_found], "z": z[is_found], "prior": prior[is_found]}, total


def draw_event_samples(events, count, seed=0):
    """Yield source-frame samples under a prior that is flat in the redshifted mass."""
    rng = np.random.default_rng(seed)
    for (mass, z), (_, sigma) in zip(events.centre, events.sigma, strict=True):
        z = stats.truncnorm(-z / sigma, np.inf, z, sigma).rvs(count, random_state=rng)
        yield {"M_source": mass / (1 + z), "z": z, "prior": 1 + z}


def create_likelihood(events, selection=None, population=POPULATION, refinement=1):
    integrals = events.integrals(population, SURVEY.cosmology, refinement)
    return jp.HierarchicalLikelihood(population, integrals, selection, SURVEY.years)

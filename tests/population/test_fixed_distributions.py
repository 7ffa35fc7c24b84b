"""A distribution without hyperparameters enters ln L exactly as one with them does."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import jaxemri as je
import jaxemri.population as jp

from support.population import HYPER, create_injections, create_likelihood, evaluate_likelihood

BASE_CENTRE, BASE_SIGMA = [4e5, 0.8], [1.0, 1e-3]


def create_event(name, centre, sigma, correlation=0.0, sample_count=None):
    """Return one event in M_source, z and `name`, as a Gaussian or as samples of it."""
    names, sigmas = ["M_source", "z", name], np.array([*BASE_SIGMA, sigma])
    covariance = np.diag(sigmas**2)
    covariance[0, 2] = covariance[2, 0] = correlation * sigmas[0] * sigma
    if sample_count is None:
        return jp.GaussianEvents(names, [[*BASE_CENTRE, centre]], [covariance])
    rng = np.random.default_rng(0)
    samples = rng.multivariate_normal([*BASE_CENTRE, centre], covariance, sample_count).T
    return jp.SampledEvents([dict(zip(names, samples, strict=True)) | {"prior": 1.0}])


def compute_log_factor(event, **parts):
    """Return the event's ln L, less that of its mass and redshift."""
    population = jp.paper_population(**parts)[0]
    densities = zip(("M_source", "z"), BASE_CENTRE, strict=True)
    base = sum(population(HYPER)[name].log_prob(value) for name, value in densities)
    likelihood = create_likelihood(event, population=population, refinement=32)
    return evaluate_likelihood(likelihood, HYPER) - base


@pytest.mark.parametrize("name", ["spin", "mu_source"])
@pytest.mark.parametrize("sample_count", [None, 500])
def test_fixed_distribution_equals_family_with_same_density(name, sample_count):
    limits = {"spin": (0.5, 0.998), "mu_source": (0.5, 2.0)}[name]
    arguments = {"scale": 0.05, "low": limits[0], "high": limits[1]}
    fixed = jp.paper_population(**{name: dist.TruncatedNormal(0.9, **arguments)})[0]
    family = jp.paper_population(
        **{name: jp.Family(dist.TruncatedNormal, loc="mean", **arguments)},
        priors={"mean": dist.Uniform(0.5, 1.0)},
    )[0]
    found, total = create_injections(5000)
    found[name] = np.random.default_rng(1).uniform(*limits, len(found["z"]))
    found["prior"] /= np.ptp(limits)
    event = create_event(name, 0.93, 0.01, sample_count=sample_count)
    with_fixed, with_family = (
        create_likelihood(event, jp.found_injections(population, found, total), population)
        for population in (fixed, family)
    )
    expected = float(evaluate_likelihood(with_family, HYPER | {"mean": np.array(0.9)}))
    assert evaluate_likelihood(with_fixed, HYPER) == pytest.approx(expected, abs=1e-10)
    assert evaluate_likelihood(with_fixed.compressed(), HYPER) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", ["spin", "e_plunge", "cos_lam"])
def test_fixed_distribution_is_integrated_over_the_measurement(name):
    expected = integrate.quad(
        lambda x: stats.beta.pdf(x, 5, 2) * stats.norm.pdf(x, 0.9, 0.05), 0, 1
    )
    log_factor = compute_log_factor(create_event(name, 0.9, 0.05), **{name: dist.Beta(5.0, 2.0)})
    assert log_factor == pytest.approx(np.log(expected[0]), abs=0.02)


def test_event_beyond_range_by_its_noise_keeps_its_tail():
    event = create_event("spin", 0.998 + 3e-4, 1e-4, correlation=0.9999)
    assert compute_log_factor(event) == pytest.approx(np.log(special.ndtr(-3) / 0.038), abs=1e-3)


@pytest.mark.parametrize(("sample_count", "tolerance"), [(None, 1e-3), (20_000, 0.05)])
def test_constant_spin_evaluates_the_measurement_there(sample_count, tolerance):
    event = create_event("spin", 0.91, 0.01, correlation=0.9, sample_count=sample_count)
    expected = stats.norm.logpdf(0.9, 0.91, 0.01)
    assert compute_log_factor(event, spin=0.9) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("sample_count", [None, 100])
@pytest.mark.parametrize(
    ("name", "centre", "parts"),
    [("spin", 0.9, {}), ("spin", 0.9, {"spin": 0.8}), ("e_plunge", 0.3, {})],
)
def test_event_outside_fixed_distribution_is_rejected(name, centre, parts, sample_count):
    event = create_event(name, centre, 0.005, sample_count=sample_count)
    with pytest.raises(je.InputError, match=f"event 1 is outside the population.* {name} in"):
        compute_log_factor(event, **parts)

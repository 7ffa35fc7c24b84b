import equinox as eqx
import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxemri as je
import jaxemri.population as jp

from support.population import (
    HYPER,
    POPULATION,
    SURVEY,
    compute_variances,
    create_injections,
    create_likelihood,
    draw_event_samples,
    evaluate_likelihood,
)

OTHER_HYPER = {"alpha1": 0.0, "alpha2": -1.0, "b": 0.42, "mu_z": 2.0, "sigma_z": 0.9}
OTHER_HYPER = {name: np.array(value) for name, value in OTHER_HYPER.items()}


@pytest.mark.parametrize("coordinate", ["z", "dist_gpc", "inverse_dist_gpc"])
def test_event_equals_its_integral_over_redshift(coordinate):
    z = np.linspace(0.3, 2.5, 20_001)
    distance = np.asarray(SURVEY.cosmology.distance_gpc(z))
    x = {"z": z, "dist_gpc": distance, "inverse_dist_gpc": 1 / distance}[coordinate]
    centre, mass = np.interp(1.0, z, x), 2e6
    event = jp.GaussianEvents(
        ["M", coordinate], [[mass, centre]], [np.diag([1, 0.005 * centre**2])]
    )
    distributions = POPULATION(HYPER)
    density = np.exp(
        distributions["z"].log_prob(z) + distributions["M_source"].log_prob(mass / (1 + z))
    ) / (1 + z)
    expected = np.trapezoid(stats.norm.pdf(x, centre, 0.005**0.5 * centre) * density, z)
    assert evaluate_likelihood(create_likelihood(event), HYPER) == pytest.approx(
        np.log(expected), abs=1e-3
    )


def test_broad_correlated_errors_are_integrated_within_reported_variance():
    centre, covariance = [3e5, 1.0], np.array([[6e4**2, -0.8 * 6e3], [-0.8 * 6e3, 0.1**2]])
    draws = np.random.default_rng(0).multivariate_normal(centre, covariance, 2_000_000).T
    distributions = POPULATION(HYPER)
    truth = np.mean(
        np.exp(distributions["M_source"].log_prob(draws[0]) + distributions["z"].log_prob(draws[1]))
    )
    copies = jp.GaussianEvents(["M_source", "z"], [centre] * 200, [covariance] * 200)
    variances = []
    for refinement in 1, 32:
        likelihood = create_likelihood(copies, refinement=refinement)
        variances.append(compute_variances(likelihood, HYPER)[0])
        error = evaluate_likelihood(likelihood, HYPER) - 200 * np.log(truth) + variances[-1] / 2
        assert abs(error) < 3 * np.sqrt(variances[-1]) + 0.15  # the reference's own noise is 0.05
    assert variances[1] < variances[0] / 32


def test_samples_match_gaussians_and_compressed_form(events, selection):
    sampled = create_likelihood(jp.SampledEvents(list(draw_event_samples(events, 2000))), selection)
    compressed = sampled.compressed()
    assert compressed.events.log_weight.size < sampled.events.log_weight.size / 5
    changes = [
        float(evaluate_likelihood(each, OTHER_HYPER) - evaluate_likelihood(each, HYPER))
        for each in (create_likelihood(events, selection), sampled, compressed)
    ]
    assert changes[1] == pytest.approx(changes[0], abs=0.1)
    assert changes[2] == pytest.approx(changes[1], abs=0.02)


def test_reported_variance_matches_scatter_of_log_likelihood(events):
    values, reported = [], []
    for seed in range(100):
        found, total = create_injections(4000, seed)
        # Far outside the population, these only keep the arrays' length the same.
        found = {k: np.r_[v, np.full(2400 - len(v), 1e9)] for k, v in found.items()}
        sampled = jp.SampledEvents(list(draw_event_samples(events, 4, seed))[:20])
        likelihood = create_likelihood(sampled, jp.found_injections(POPULATION, found, total))
        values.append(evaluate_likelihood(likelihood, HYPER))
        reported.append(sum(compute_variances(likelihood, HYPER)))
    assert np.var(values) == pytest.approx(np.mean(reported), rel=0.35)


def test_marginal_likelihood_equals_integral_over_rate(events, selection):
    likelihood, rates = (
        create_likelihood(events, selection).compressed(),
        np.geomspace(10, 500, 400),
    )
    offsets = []
    for hyper in HYPER, OTHER_HYPER:
        with_rate = [
            evaluate_likelihood(likelihood, hyper | {"rate": np.array(rate)}) for rate in rates
        ]
        marginal = special.logsumexp(with_rate) + np.log(np.log(rates[1] / rates[0]))
        offsets.append(marginal - evaluate_likelihood(likelihood, hyper))
    np.testing.assert_allclose(offsets, special.gammaln(len(events)), atol=1e-6)


def test_padding_preserves_value_and_gradient(events, selection):
    plain = create_likelihood(events, selection)
    padded = eqx.tree_at(lambda each: each.events, plain, plain.events.pad_to(128))
    gradient = eqx.filter_jit(lambda each: jax.value_and_grad(each)(HYPER))
    np.testing.assert_allclose(*(jax.tree.leaves(gradient(each)) for each in (plain, padded)))


def create_reference_samples():
    """Return 30 events with 200 to 345 samples each. They involve no random numbers."""
    samples = []
    for index in range(30):
        levels = np.linspace(0, 1, 200 + 5 * index)
        z = 0.1 + 0.05 * index + 0.2 * levels**2
        samples.append({"M_source": 2e4 * 1.2**index / (1 + z), "z": z, "prior": 1 + z})
    return samples


def create_reference_injections():
    levels = (np.arange(5000) * np.sqrt([[2], [3]])) % 1
    mass, z = 3e3 * (1e7 / 3e3) ** (0.001 + 0.998 * levels[0]), 1.6 * levels[1]
    return {"M_source": mass, "z": z, "prior": 1 / (3 * mass * np.log(1e7 / 3e3))}, 9000


@pytest.mark.parametrize(
    ("hyper", "expected", "expected_variance"),
    [
        (HYPER, -446.51960888617344, 0.2862023048560418),
        (OTHER_HYPER, -464.0830053223867, 0.2942708578762213),
    ],
)
def test_likelihood_and_variance_match_gwpopulation(hyper, expected, expected_variance):
    """The values are from gwpopulation 1.4, set up as in benchmarks/population_gwpopulation.py."""
    selection = jp.found_injections(POPULATION, *create_reference_injections())
    likelihood = create_likelihood(jp.SampledEvents(create_reference_samples()), selection)
    assert evaluate_likelihood(likelihood, hyper) == pytest.approx(expected, abs=1e-9)
    assert sum(compute_variances(likelihood, hyper)) == pytest.approx(expected_variance, rel=1e-3)


@pytest.mark.parametrize(
    "create_events, message",
    [
        (lambda: jp.GaussianEvents(["M", "z"], [[1e9, 1]], [np.eye(2)]), "event 1 is outside"),
        (lambda: jp.GaussianEvents(["M", "z"], [[1e5, 1]], [np.ones((2, 2))]), "positive-definite"),
        (lambda: jp.GaussianEvents(["M", "spin"], [[1e5, 1]], [np.eye(2)]), "lack z or dist_gpc"),
        (lambda: jp.GaussianEvents(["M", "M_source"], [[1, 1]], [np.eye(2)]), "keep only one"),
        (lambda: jp.GaussianEvents(["M", "z"], np.ones((0, 2)), np.ones((0, 2, 2))), "no events"),
        (lambda: jp.SampledEvents([{"M": [1e5, 2e5], "z": [1, 2]}]), "prior's density"),
        (lambda: jp.SampledEvents([{"M": [1e5, 2e5], "z": [1, 2], "prior": 0}]), "positive prior"),
        (lambda: jp.SampledEvents([{"M": [1e5], "z": [1], "prior": 1}]), "two samples"),
    ],
)
def test_invalid_events_are_rejected(create_events, message):
    with pytest.raises(je.InputError, match=message):
        create_likelihood(create_events())

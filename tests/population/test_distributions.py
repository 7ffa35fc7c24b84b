import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

import jaxemri as je
import jaxemri.population as jp

from support import BABAK_M1, requires_babak_m1

SLOPES = (-10.0, -1.0, -1e-4, 0.0, 1e-9, 0.7, 1.0, 10.0)
NORMALS = list(itertools.product((0.0, 2.69, 4.5), (0.05, 1.35, 5.0)))


def create_truncated_normal(loc, scale):
    return dist.TruncatedNormal(loc, scale, low=0.0, high=4.5)


def create_gauss_rule(low, high, panels):
    nodes, weights = np.polynomial.legendre.leggauss(12)
    width = (high - low) / panels
    x = low + width * (np.arange(panels)[:, None] + (nodes + 1) / 2)
    return x.ravel(), np.tile(weights * width / 2, panels)


LN_MASS, LN_MASS_WEIGHTS = create_gauss_rule(
    np.log(3e3), np.log(1e7), 50
)  # each b is a panel's edge
MASS_RULE = np.exp(LN_MASS), np.exp(LN_MASS) * LN_MASS_WEIGHTS
REDSHIFT_RULE = create_gauss_rule(0, 4.5, 100)
CASES = {
    "mass": (
        jp.BrokenPowerLaw,
        list(itertools.product(SLOPES, SLOPES, (0.0, 0.02, 0.5, 1.0))),
        MASS_RULE,
    ),
    "model 1": (create_truncated_normal, NORMALS, REDSHIFT_RULE),
    "model 2": (
        jp.PowerLawPlusNormal,
        [
            (fraction, slope, *normal)
            for fraction, slope, normal in itertools.product((0.0, 0.78, 1.0), SLOPES, NORMALS)
            if fraction < 1 or normal[1] > 0.1  # a narrow normal alone underflows in its tails
        ],
        REDSHIFT_RULE,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_densities_integrate_to_one_throughout_their_priors(case):
    build, settings, (x, weights) = CASES[case]
    areas = jax.jit(jax.vmap(lambda p: jnp.exp(build(*p).log_prob(x)) @ weights))
    np.testing.assert_allclose(areas(np.array(settings)), 1, rtol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_gradients_match_finite_differences_throughout_their_priors(case):
    build, settings, (x, _) = CASES[case]
    settings = np.array(settings)

    def compute_density(p):  # not its logarithm, which is too curved where a mixture's weight is 0
        return jnp.exp(build(*p).log_prob(x[6::60])) * x[6::60]

    values, gradients = (
        jax.jit(jax.vmap(compute_density)),
        jax.jit(jax.vmap(jax.jacrev(compute_density)))(settings),
    )
    inwards = np.where(settings < 0.5, 1e-6, -1e-6)  # one-sided, to stay within the priors
    for index, step in enumerate(np.eye(settings.shape[1])[:, None] * inwards):
        terms = (c * values(settings + k * step) for k, c in enumerate((-11, 18, -9, 2)))
        expected = sum(terms) / (6 * inwards[:, index, None])
        rounding = 1e-7 * (1 + values(settings))  # of the differences
        assert np.all(np.abs(gradients[..., index] - expected) < 1e-5 * np.abs(expected) + rounding)


@pytest.mark.parametrize(
    "case, setting",
    [
        ("mass", (0.7, -0.98, 0.5)),
        ("mass", (0.0, -1.0, 0.3)),
        ("mass", (-10.0, 10.0, 0.5)),
        ("mass", (3.0, 0.0, 0.0)),
        ("model 2", (0.78, 2.2, 2.38, 1.12)),
        ("model 2", (0.2, -1.0, 0.0, 0.3)),
    ],
)
def test_draws_follow_the_density(case, setting):
    build, _, (x, weights) = CASES[case]

    @jax.jit
    def compute_draws_and_masses(setting):
        distribution = build(*setting)
        return distribution.sample(jax.random.key(0), (20_000,)), jnp.exp(
            distribution.log_prob(x)
        ) * weights

    draws, masses = compute_draws_and_masses(setting)
    cumulative = np.cumsum(masses) - masses / 2
    assert stats.kstest(draws, lambda v: np.interp(v, x, cumulative)).pvalue > 0.01


def test_mass_density_is_continuous_with_its_slopes_per_ln_m():
    distribution, break_mass = jp.BrokenPowerLaw(0.7, -0.98, 0.5), np.sqrt(3e3 * 1e7)
    masses = break_mass * np.exp([-1, -1e-12, 1e-12, 1])
    steps = np.diff(distribution.log_prob(masses) + np.log(masses))
    np.testing.assert_allclose(steps, [0.7, 0, -0.98], atol=1e-9)
    assert np.isneginf(distribution.log_prob(np.array([-1.0, 0.0, 2999.0, 1.1e7]))).all()


def test_batches_of_distributions_sample_and_score():
    for distribution in (
        jp.BrokenPowerLaw(np.zeros(3), -1.0, 0.5),
        jp.PowerLawPlusNormal(np.ones(3), 2, 2, 1),
    ):
        scores = jax.jit(
            lambda distribution: distribution.log_prob(distribution.sample(jax.random.key(0), (5,)))
        )(distribution)
        assert scores.shape == (5, 3) and np.isfinite(scores).all()


@requires_babak_m1
def test_fitting_the_m1_catalogue_gives_its_known_maximum():
    rows, population = np.genfromtxt(BABAK_M1, delimiter=",", names=True), jp.paper_population()[0]

    @jax.jit
    def compute_cost(values):
        distribution = population(dict(zip(population.names, values, strict=True)))
        return -sum(distribution[name].log_prob(rows[name]).sum() for name in ("M_source", "z"))

    best = optimize.minimize(
        compute_cost, [0.2, -0.5, 0.4, 2.0, 1.0], method="Nelder-Mead", tol=1e-6
    ).x
    np.testing.assert_allclose(best, [0.702, -0.972, 0.502, 2.70, 1.30], atol=0.02)


def test_constant_companion_mass_is_unconstrained_but_a_distribution_has_a_range():
    population = jp.paper_population()[0]
    assert "mu_source" not in population.ranges | population.constants
    population = jp.paper_population(mu_source=dist.LogUniform(5.0, 50.0))[0]
    assert population.ranges["mu_source"] == (5, 50) and population.inferred == ["M_source", "z"]


BETA = {"concentration1": "a", "concentration0": 2.0}
A_PRIOR = {"a": dist.Uniform(0.1, 0.5)}


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"spn": 0.9}, "did you mean 'spin'"),
        ({"spin": 1.5}, r"spin must be in \[0, 1\]"),
        ({"spin": "high"}, "must be a Family"),
        ({"z": 1.0}, "z needs a distribution"),
        ({"mu_source": dist.LogNormal(2.0, 1.0)}, "finite low < high"),
        ({"spin": jp.Family(dist.Beta, **BETA)}, "the priors lack a"),
        ({"priors": {"alpah1": dist.Uniform(0, 1)}}, "did you mean 'alpha1'"),
        ({"priors": {"b": dist.Uniform(0, 2)}}, "b = 2, which the priors allow"),
        ({"priors": {"b": 0.5}}, "prior of b must be"),
        ({"e_plunge": jp.Family(dist.Beta, **BETA), "priors": A_PRIOR}, "not e_plunge"),
        ({"spin": jp.Family(dist.Uniform, low="a", high=1), "priors": A_PRIOR}, "must not depend"),
    ],
)
def test_invalid_population_is_rejected(changes, message):
    with pytest.raises(je.InputError, match=message):
        jp.paper_population(**changes)

"""The 7-D statistic against the 8-D one at every lag, and the search paper's own method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.searches.paper import paper_method

from support import EXAMPLES, LDC_MODEL

LAGS = 15.0 * np.arange(-500, 500)


@pytest.fixture(scope="module")
def prior():
    return je.Prior.read(EXAMPLES / "paper.toml")


@pytest.fixture(scope="module")
def data(ldc1_2):
    return je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL, key=jax.random.key(5))


@pytest.fixture(scope="module")
def likelihood(data, prior):
    return je.Likelihood(data, prior)


@pytest.fixture(scope="module")
def sources(prior, ldc1_2):
    """Six on the peak or its flank, the first beyond the lags' reach, and ten in noise."""
    offsets = np.r_[0, 0, np.geomspace(1e-5, 5e-4, 4)]
    near = ldc1_2.replace(t_ref=[7800, -60, 3333, -7400, 0, 5000], mu=ldc1_2.mu * (1 + offsets))
    noise = prior.sample(jax.random.key(3), 10)
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), near, noise)


@pytest.fixture(scope="module")
def maximize(likelihood):
    """Compiled once, for any sources and lags of these shapes."""

    def evaluate_source(source, lags, likelihood):
        return likelihood.maximize(source, 7, lags=lags)

    compiled = jax.jit(jax.vmap(evaluate_source, (0, None, None)))
    return lambda sources, lags: compiled(sources, lags, likelihood)


def test_the_best_of_1000_lags(likelihood, sources, maximize):
    rho, best = maximize(sources, LAGS)
    lags, every = likelihood.against_lag(sources)
    np.testing.assert_array_equal(lags, LAGS)
    ratios = rho / every.max(1)
    print(f"lowest ratio {ratios[:6].min():.5f} near the signal, {ratios[6:].min():.5f} in noise")
    assert ratios[:6].min() > 0.9999 and ratios[6:].min() > 0.99 and ratios.max() < 1.0001
    assert np.isin(best.t_ref - sources.t_ref, LAGS).all()
    assert np.all(best.nu0 == sources.nu0) and abs(best.t_ref[1]) <= 45
    np.testing.assert_allclose(likelihood.against_lag(best)[1][:, 500], rho, rtol=1e-4)


def test_lags_in_any_order_and_spacing(likelihood, sources, maximize):
    """Some lie far apart, and most are repeats."""
    lags = np.resize(np.random.default_rng(0).normal(0, 1, 40) ** 3 * 4e3, 1000)
    rho, _ = maximize(sources, lags)
    np.testing.assert_allclose(rho, likelihood.against_lag(sources, lags)[1].max(1), rtol=0.01)


def test_element_outside_tables_does_not_affect_others(sources, maximize):
    rho, _ = maximize(sources.replace(nu0=sources.nu0.at[0].set(1.2e-3)), LAGS)
    assert np.isnan(rho[0])
    np.testing.assert_array_equal(rho[1:], maximize(sources, LAGS)[0][1:])


@pytest.mark.parametrize("lags", [0, -3, 15.0, [], [[15.0]], [np.nan], True])
def test_invalid_lags_are_rejected(likelihood, ldc1_2, lags):
    with pytest.raises(je.InputError, match="lags"):
        likelihood.maximize(ldc1_2, 7, lags=lags)


def test_lags_need_the_7d_statistic(likelihood, ldc1_2):
    with pytest.raises(je.InputError, match="dimensions=7"):
        likelihood.maximize(ldc1_2, lags=11)


@pytest.mark.slow
def test_paper_method_converges_in_narrow_prior(data, ldc1_2):
    names = ("mu", "M", "lam", "spin", "e0", "ecl_lat", "ecl_lon")
    ranges = {name: float(getattr(ldc1_2, name)) for name in names}
    ranges |= {"nu0": (7.3795e-4, 7.3825e-4), "ecl_lon": (1.0, 4.0)}
    prior = je.Prior(model=LDC_MODEL, **ranges)
    fits, evaluations = paper_method(data, prior, dimensions=8, key=jax.random.key(0), effort=0.004)
    assert evaluations == 4 * 40 * 60 and len(fits) == 4
    (best, snr), (_, worst) = fits[0], fits[-1]
    assert worst <= snr and abs(snr - je.inner_product(data, best, model=LDC_MODEL) / snr) < 0.1
    assert je.overlap(best, ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL) > 0.99


def test_a_prior_too_wide_for_lags(data):
    wide = je.Prior.read(EXAMPLES / "wide.toml")
    with pytest.raises(je.InputError, match="narrow the range"):
        paper_method(data, wide, dimensions=7, key=jax.random.key(0))

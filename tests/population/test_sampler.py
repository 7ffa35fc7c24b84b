import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special

import jaxemri as je
import jaxemri.population as jp
from jaxemri.inference.mcmc import Chains
from jaxemri.population import sampler

from support.population import SURVEY, create_likelihood

KEY = jax.random.key(0)
NARROW_PRIORS = {
    "alpha1": dist.Uniform(0, 2),
    "alpha2": dist.Uniform(-2, 0),
    "b": dist.Uniform(0.4, 0.6),
}
NARROW_PRIORS |= {"mu_z": dist.Uniform(1.5, 4), "sigma_z": dist.Uniform(0.8, 2)}
POPULATION = jp.paper_population(priors=NARROW_PRIORS)[0]


def fit_population(events, selection, checkpoints=None, **settings):
    options = {"settings": jp.FitSettings(**settings), "checkpoints": je.Checkpoints(checkpoints)}
    return jp.infer(POPULATION, events, SURVEY, key=KEY, selection=selection, **options)


def test_nuts_matches_importance_sampling(events, selection, tmp_path):
    import arviz

    posterior = fit_population(events, selection)
    likelihood = create_likelihood(events, selection, POPULATION).compressed()
    draws = POPULATION.sample_prior(jax.random.key(1), 40_000)
    evaluate_draws = eqx.filter_jit(
        lambda L: jax.lax.map(lambda h: (L(h), L.log_detection_fraction(h)), draws)
    )
    ln_l, log_fraction = evaluate_draws(likelihood)
    weights = special.softmax(np.asarray(ln_l))
    assert 1 / (weights @ weights) > 300
    draws = draws | {"rate": len(events) / SURVEY.years / np.exp(log_fraction)}
    for name, samples in posterior.samples.items():
        error = samples.std() * np.sqrt(weights @ weights + 1 / posterior.diagnostics.ess[name])
        assert abs(samples.mean() - weights @ np.asarray(draws[name])) < 3.5 * error
    jumping = jp.run_nuts(likelihood, KEY, chains=2, draws=1500, guide=posterior.chains)
    for name, samples in jumping.samples.items():
        error = samples.std() * np.sqrt(weights @ weights + 2 / samples.size)
        assert abs(samples.mean() - weights @ np.asarray(draws[name])) < 3.5 * error
    assert posterior.variance["largest"] < 1 and posterior.grid_error < 0.1

    posterior.write(tmp_path / "posterior.nc")
    for data in posterior.to_arviz(), arviz.from_netcdf(tmp_path / "posterior.nc"):
        assert set(arviz.summary(data).index) == {*POPULATION.names, "rate"}


class BimodalLikelihood(jp.HierarchicalLikelihood):
    def __call__(self, hyper):
        modes = dist.Normal(MODE_CENTRES, MODE_WIDTHS).to_event(1)
        density = dist.MixtureSameFamily(dist.Categorical(np.array([0.25, 0.75])), modes)
        log_density = density.log_prob(jax.numpy.stack([hyper["x"], hyper["y"]]))
        return jax.numpy.where(hyper["x"] < -5, np.inf, log_density)  # as if xi had underflowed


MODE_CENTRES, MODE_WIDTHS = np.array([[0, 0], [30.0, -5]]), np.array([[1, 1], [0.5, 2.0]])


def test_jumps_recover_mode_weights_from_unbalanced_guide():
    population = jp.Population(
        M_source=jp.Family(jp.BrokenPowerLaw, alpha1="x", alpha2="y", b=0.5),
        z=dist.Uniform(0.0, 1.0),
        priors=dict.fromkeys("xy", dist.Uniform(-50.0, 50.0)),
    )
    modes = np.repeat([0, 1], [1900, 100])
    draws = np.random.default_rng(0).normal(MODE_CENTRES[modes], MODE_WIDTHS[modes])
    draws[:3, 0] = 50, -60, np.nan
    guide = Chains({"x": draws[:, 0], "y": draws[:, 1]}, {})
    likelihood = BimodalLikelihood(population, None, None, 1.0)
    chains = jp.run_nuts(likelihood, KEY, chains=1, draws=16_000, guide=guide)
    draws = np.concatenate([chains.samples["x"], chains.samples["y"]]).T
    is_second = draws[:, 0] > 15
    assert is_second.mean() == pytest.approx(0.75, abs=0.03)
    widths = [draws[~is_second].std(0), draws[is_second].std(0)]
    np.testing.assert_allclose(widths, MODE_WIDTHS, rtol=0.08)


def test_checkpoints_resume_only_the_same_events(events, selection, tmp_path, monkeypatch):
    options = {"checkpoints": tmp_path, "chains": 2, "draws": 400, "min_ess": 100}
    first = fit_population(events, selection, **options)
    other_events = jp.GaussianEvents(
        events.coordinates, events.centre * [1.1, 1], events.covariance
    )
    other = fit_population(other_events, selection, **options)
    assert not np.array_equal(other.samples["b"], first.samples["b"])
    monkeypatch.setattr(sampler, "_sample_chains", pytest.fail)
    resumed = fit_population(events, selection, **options)
    np.testing.assert_array_equal(resumed.samples["b"], first.samples["b"])


def test_unconverged_chains_raise(events, selection):
    with pytest.raises(jp.NotConverged, match="effective samples") as caught:
        fit_population(events, selection, chains=2, draws=100, min_ess=1e5)
    assert caught.value.chains.samples["b"].shape == (2, 800)


def test_high_likelihood_variance_raises(events, selection):
    with pytest.raises(jp.NotConverged, match=r"variance of ln L .* needs more injections"):
        fit_population(events, selection, max_variance=0.03)

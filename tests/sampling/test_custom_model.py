"""A model from outside the package, with its own source class, is sampled by the defaults."""

import jax
import numpy as np
import pytest

import jaxemri as je

from support.custom_model import DragModel, make_drag_source

RANGES = {"m1": (9.9e5, 1.01e6), "m2": (24, 26), "chi": (0.7, 0.9), "drag": (0.05, 0.15)}
# Its initial values hold in the middle of the data, where f0 is 3% above its first value.
PRIOR = je.Prior(model=DragModel(), t_ref=4e6, f0=(0.99e-3, 1.01e-3), **RANGES)
SAMPLING = {"duration": 2**17 * 60.0, "dt": 60.0, "model": PRIOR.model}


@pytest.fixture(scope="module")
def data():
    return je.simulate(
        make_drag_source(t_ref=PRIOR.t_ref), snr=60, key=jax.random.key(0), **SAMPLING
    )


def compute_fft_log_likelihood(data, source):
    signal = je.simulate(source, **SAMPLING)
    return float(je.inner_product(data, signal) - je.inner_product(signal, signal) / 2)


@pytest.mark.slow
def test_sample_recovers_own_parameters_and_plots_them(data):
    truth = je.at_time(data.sources[0], 0.0)
    assert truth.f0 < PRIOR.ranges["f0"].low
    posterior = je.sample(data, PRIOR, start=truth, key=jax.random.key(1), chains=2, min_ess=200)
    draws = {name: posterior["posterior"][name].values.ravel() for name in truth.get_names()}
    sigma = je.fisher(truth, duration=data.duration).sigma
    for name in truth.get_names(je.Role.INTRINSIC, je.Role.DISTANCE):
        assert abs(np.median(draws[name]) - getattr(truth, name)) < 4 * draws[name].std()
        assert draws[name].std() == pytest.approx(float(sigma[name]), rel=0.3)
    log_likelihoods = posterior["sample_stats"]["log_likelihood"].values.ravel()
    for index in (0, 100, 200):
        source = truth.replace(**{name: values[index] for name, values in draws.items()})
        expected = compute_fft_log_likelihood(data, source)
        assert log_likelihoods[index] == pytest.approx(expected, abs=0.1)
    assert [*posterior["event"].data_vars] == ["m1", "m2", "chi", "drag", "distance", "ln_prior"]

    figure = je.plot_posterior(posterior, ["drag", "distance"], truth=truth)
    labels = " ".join(axes.get_xlabel() for axes in figure.axes)
    assert "drag" in labels and "distance [Gpc]" in labels


def test_batched_likelihood_takes_own_parameters_at_reference_time_of_prior(data):
    [truth] = data.sources
    likelihood = je.BatchedLikelihood(je.Likelihood(data, PRIOR), PRIOR)
    assert likelihood.names == truth.get_names()
    expected = compute_fft_log_likelihood(data, truth)
    assert expected > 1500 and likelihood.named(truth.to_dict()) == pytest.approx(expected, abs=1)

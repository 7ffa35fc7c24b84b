"""The likelihood near one source, against the FFT."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.likelihood.heterodyne import LocalLikelihood
from jaxemri.likelihood.planning import compute_prior_statistics
from jaxemri.likelihood.tables import NODE_POSITIONS

from support import EXAMPLES, LDC_MODEL


@pytest.mark.parametrize(("name", "seed"), [("paper", 0), ("survey", 3)])
def test_differences_in_ln_l_equal_the_ffts(name, seed):
    prior = je.Prior.read(EXAMPLES / f"{name}.toml")
    sampling = {"duration": je.HALF_YEAR, "model": LDC_MODEL}
    data = je.simulate(
        prior.sample(jax.random.key(seed)), key=jax.random.key(1), snr=50, **sampling
    )
    [truth] = data.sources
    likelihood = LocalLikelihood.from_source(data, prior, truth)

    def by_fft(source):
        h = je.simulate(source, **sampling)
        return je.inner_product(data, h) - je.inner_product(h, h) / 2

    changes = [
        {},
        {"nu0": truth.nu0 + 1e-10},
        {"ecl_lon": truth.ecl_lon + 0.01},
        {"lam": truth.lam + 1e-6},
    ]
    sources = [truth.replace(**change) for change in changes]
    ours, theirs = (np.array([f(source) for source in sources]) for f in (likelihood, by_fft))
    assert abs(ours[0] - theirs[0]) < 1 and np.ptp(theirs) > 0.3
    np.testing.assert_allclose(ours - ours[0], theirs - theirs[0], atol=0.02)


def test_nodes_integrate_a_cubic_over_just_the_time_observed(ldc1_2):
    values = np.array(je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(1)).values)
    values[:, 100_000:420_000] = np.nan
    data = je.Data(values, dt=15.0, psd="model")
    bank = LocalLikelihood.from_source(data, je.Prior.read(EXAMPLES / "paper.toml"), ldc1_2).bank

    def evaluate_cubic(t):
        return (t / 6.3e6 - 1) ** 3 + 50 * (t / 6.3e6 - 1)

    by_nodes = np.sum(
        bank.compute_observed_time(bank.segments)
        * evaluate_cubic(bank.segments.compute_times(NODE_POSITIONS))
    )
    assert by_nodes == pytest.approx(
        data.dt * data.taper.weight**2 @ evaluate_cubic(data.t), rel=1e-5
    )


def test_the_sources_of_a_narrow_prior_share_their_shapes():
    """On their own they need 8 or 9 values of n, and each shape takes half a minute to compile."""
    box = {"mu": (16.7, 17.3), "M": (7.7e5, 8.3e5), "lam": (0.9, 1.1), "spin": (0.6, 0.7)}
    prior = je.Prior(**box, e0=(0.09, 0.11), nu0=(0.0016389, 1.0004 * 0.0016389))
    data = je.simulate(None, duration=0.1 * je.YEAR, key=jax.random.key(0))
    sources = prior.sample(jax.random.key(0)).replace(e0=[0.091, 0.109])

    def collect_shapes(statistics):
        banks = [
            LocalLikelihood.from_source(data, prior, each, prior_statistics=statistics).bank
            for each in sources
        ]
        return {(bank.resolution, bank.weights.real.shape) for bank in banks}

    assert (
        len(collect_shapes(None)) == 2
        and len(collect_shapes(compute_prior_statistics(data, prior))) == 1
    )

"""The NUTS driver and its warm-up, on densities with known moments and weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxemri.inference import nuts
from jaxemri.inference.nuts import AbstractDensity, Chain, Jump, evaluate_density, run_chains
from jaxemri.inference.warmup import estimate_whitening_correction, run_windowed_warmup


class GaussianMixture(AbstractDensity):
    """Two Gaussians, each with a soft upper bound on z[0]. Arrays have a first axis of modes."""

    log_masses: np.ndarray
    widths: np.ndarray
    bounds: np.ndarray
    jump_weights: np.ndarray
    log_corrections: np.ndarray
    dimension, mode_count, jump_count = 3, 2, 1

    def __call__(self, z, mode_index):
        widths, excess = self.widths[mode_index], jnp.maximum(z[0] - self.bounds[mode_index], 0)
        potential = jnp.sum((z / widths) ** 2) / 2 + jnp.log(widths).sum() + 2 * excess**2
        return potential - self.log_masses[mode_index], {"is_inside": excess == 0, "z": z}

    def create_empty_record(self):
        return {"is_inside": np.zeros((), bool), "z": np.zeros(3)}

    def is_in_support(self, record):
        return record["is_inside"]

    def get_log_correction(self, record, mode_index):
        return self.log_corrections[mode_index]

    def propose_jump(self, z, mode_index, key):
        index = jax.random.choice(key, 2, p=self.jump_weights)
        ratio = jnp.log(self.jump_weights[mode_index] / self.jump_weights[index])
        return Jump(z, index, jnp.where(index == mode_index, -jnp.inf, ratio))


def create_mixture(
    masses=(1, 1), widths=1, bounds=(np.inf, np.inf), jump_weights=(1, 0), log_corrections=(0, 0)
):
    fields = np.log(masses), widths * np.ones((2, 3)), bounds, jump_weights, log_corrections
    return GaussianMixture(*(np.array(field, float) for field in fields))


def draw_chain(density, draw_count, start=(-1.0, 0, 0), **options):
    chain = Chain.from_position(np.array(start), mode_count=2)
    return run_chains(density, [chain], draw_count, [np.random.default_rng(0)], **options)[0][1]


def test_evaluate_density_returns_potential_gradient_and_record():
    z = np.array([1.5, -2.0, 0.5])
    evaluation = evaluate_density(create_mixture(bounds=(np.inf, 1.0)), z, 1)
    assert evaluation.potential == pytest.approx(z @ z / 2 + 0.5)
    np.testing.assert_allclose(evaluation.gradient, z + np.array([2, 0, 0]))
    assert not evaluation.record["is_inside"] and np.array_equal(evaluation.record["z"], z)


def test_modes_have_exact_weights_and_bounds_truncate_exactly():
    # The bound leaves 31% of the second mode, and the jump weights are wrong.
    widths = np.array([[1.0, 1.3, 0.8], [1, 1, 1]])
    draws = draw_chain(create_mixture((1, 2), widths, (np.inf, -0.5), (0.2, 0.8)), 12_000)
    is_second, mass = draws.statistics["mode"] == 1, 2 * stats.norm.cdf(-0.5)
    assert is_second.mean() == pytest.approx(mass / (1 + mass), abs=0.03)
    np.testing.assert_array_equal(draws.record["z"], draws.z)
    np.testing.assert_allclose(draws.z[~is_second].std(0), widths[0], rtol=0.05)
    truncated = stats.truncnorm(-np.inf, -0.5)
    assert stats.kstest(draws.z[is_second, 0][::4], truncated.cdf).pvalue > 0.01


def is_on_stripe(z):
    return np.sin(1e3 * z[..., 0]) > 0


def test_delayed_acceptance_samples_discontinuous_factor_exactly():
    """The host corrects the first mode by a factor of mean 2, and the device the second by 4."""
    density = create_mixture(jump_weights=(0.5, 0.5), log_corrections=(np.nan, np.log(4)))
    draws = draw_chain(
        density, 5000, correct=lambda _, record: np.log(3) * is_on_stripe(record["z"])
    )
    is_first = draws.statistics["mode"] == 0
    assert is_first.mean() == pytest.approx(1 / 3, abs=0.04)
    assert is_on_stripe(draws.z[is_first]).mean() == pytest.approx(3 / 4, abs=0.04)
    np.testing.assert_allclose(draws.z.std(0), 1, rtol=0.07)


def test_chain_outside_support_returns_no_draws():
    assert len(draw_chain(create_mixture(bounds=(-40, -40)), 2, start=(-32.0, 0, 0)).z) == 0


def test_one_call_runs_many_transitions(monkeypatch):
    calls, kernel = [], nuts.advance_chains
    monkeypatch.setattr(nuts, "advance_chains", lambda *args: calls.append(1) or kernel(*args))
    assert len(draw_chain(create_mixture(jump_weights=(0.5, 0.5)), 250).z) == 250
    assert len(calls) == 3


def test_batched_chains_equal_sequential_chains(monkeypatch):
    density = create_mixture(
        bounds=(np.inf, 0.0), jump_weights=(0.5, 0.5), log_corrections=(np.nan, 0)
    )

    def run_three_chains():
        chains = [Chain.from_position(np.full(3, -0.1 * i), i % 2, 2) for i in range(3)]
        generators = [np.random.default_rng(seed) for seed in range(3)]
        results = run_chains(density, chains, 30, generators, correct=lambda _, x: -x["z"][1])
        return np.array([draws.z for _, draws in results])

    expected = run_three_chains()
    monkeypatch.setattr(nuts, "get_chain_batch_size", lambda: 2)
    np.testing.assert_allclose(run_three_chains(), expected, atol=1e-9)


def test_windowed_warmup_learns_widths_that_differ_by_300():
    widths, generators = np.array([6.0, 1.0, 0.02]), [np.random.default_rng(1)]
    density, chains = create_mixture(widths=widths), [Chain.from_position(np.ones(3), 0, 2)]
    [chain] = run_windowed_warmup(density, chains, generators)
    scales = np.linalg.svd(chain.factor / widths[:, None], compute_uv=False)
    assert np.all((scales > 0.6) & (scales < 1.6)) and chain.step_sizes[0] > 0.4
    [(_, draws)] = run_chains(density, [chain], 2000, generators)
    np.testing.assert_allclose(draws.z.std(0), widths, rtol=0.07)


def test_whitening_correction_changes_only_significant_axes():
    z = np.random.default_rng(2).normal(size=(200, 3))
    assert estimate_whitening_correction(z).is_white
    correction = estimate_whitening_correction(z * [6.0, 1.0, 0.15] + [0, 2, 0])
    np.testing.assert_allclose(np.diag(correction.factor), [6.0, 1.0, 0.15], rtol=0.15)
    assert correction.mean[1] == pytest.approx(2, abs=0.2) and correction.mean[2] == 0

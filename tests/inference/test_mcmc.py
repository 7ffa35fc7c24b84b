"""The convergence checks, on chains with known properties."""

import numpy as np
import pytest

from jaxemri.inference.mcmc import Chains, Diagnostics


@pytest.mark.parametrize("correlation", [-0.3, 0.0, 0.8])
def test_effective_sample_size_matches_autoregressive_process(correlation):
    x = np.random.default_rng(2).normal(size=(4, 5000))
    for index in range(1, x.shape[1]):
        x[:, index] += correlation * x[:, index - 1]
    diagnostics = Diagnostics.from_chains(Chains({"x": x}, {"diverging": np.zeros(x.shape, bool)}))
    expected = x.size * (1 - correlation) / (1 + correlation)
    assert diagnostics.ess["x"] == pytest.approx(expected, rel=0.15)
    assert not diagnostics.list_failures(400)


def test_unequal_widths_constant_chains_and_divergences_fail():
    x = np.random.default_rng(3).normal(size=(4, 500))
    samples = {"good": x, "unequal": x * [[1], [1], [1], [2]], "constant": 0 * x}
    failures = " ".join(
        Diagnostics.from_chains(Chains(samples, {"diverging": x > 2})).list_failures(400)
    )
    assert all(word in failures for word in ("unequal", "constant", "diverged"))
    assert "good" not in failures

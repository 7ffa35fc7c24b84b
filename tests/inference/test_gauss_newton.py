"""The bounded Gauss-Newton solver, against SciPy and a known minimum."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import lsq_linear

from jaxemri.inference.gauss_newton import build_stencil, minimize_least_squares


def solve_problems(compute_residuals, initial):
    def run_solver(stencil):
        def evaluate_stencil(points):
            return compute_residuals(points), points

        return minimize_least_squares(evaluate_stencil, stencil, jnp.full(20, 10.0), jnp.array(20))

    return jax.jit(run_solver)(build_stencil(initial))


def test_linear_problems_with_one_active_bound_match_scipy():
    random = np.random.default_rng(0)
    matrices, minima = 30 * random.normal(size=(12, 20, 3)), random.uniform(0.3, 0.7, (12, 3))
    minima[:, 0] = np.linspace(-0.3, 1.3, 12)
    values = np.einsum("pra,pa->pr", matrices, minima)
    fit = solve_problems(
        lambda x: x @ matrices.swapaxes(1, 2) - values[:, None], np.full((12, 3), 0.5)
    )
    expected = np.array([lsq_linear(a, b, (0, 1)).x for a, b in zip(matrices, values, strict=True)])
    assert np.isclose(expected, expected.round(), atol=1e-6).any()
    np.testing.assert_allclose(fit.position, expected, atol=1e-3)
    np.testing.assert_array_equal(fit.aux[:, 0], fit.position)


def test_curved_valley_is_followed_and_invalid_start_is_not_best():
    def compute_residuals(x):
        valley = jnp.stack([1e4 * (x[..., 1] - x[..., 0] ** 2), 10 * (x[..., 0] - 0.7)], -1)
        return jnp.where(x[..., :1] > 0.95, np.nan, valley)

    fit = solve_problems(compute_residuals, np.array([[0.1, 0.9], [0.99, 0.5]]))
    np.testing.assert_allclose(fit.position[0], [0.7, 0.49], atol=1e-6)
    assert fit.chi_squared[0] < 1e-6 and 1e6 < fit.chi_squared[1] < np.inf

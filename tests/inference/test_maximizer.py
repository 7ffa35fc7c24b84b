"""The L-BFGS maximiser, on functions with known maxima."""

import numpy as np
from scipy.optimize import rosen, rosen_der

from jaxemri.inference.maximizer import (
    Objective,
    compute_whitening_axes,
    maximize_lbfgs,
    maximize_objective,
)

PEAK = np.array([3.0, -20.0, 0.5])
PRECISION = np.array([[50.0, 2.0, 0.0], [2.0, 0.1, 0.0], [0.0, 0.0, 1.0]])


def evaluate_gaussian(x):
    return Objective(-(x - PEAK) @ PRECISION @ (x - PEAK) / 2, -PRECISION @ (x - PEAK), x)


def test_whitened_gaussian_is_maximized():
    axes = compute_whitening_axes(evaluate_gaussian, np.zeros(3))
    np.testing.assert_allclose(axes.T @ PRECISION @ axes, np.eye(3), atol=1e-6)
    x, objective = maximize_lbfgs(evaluate_gaussian, np.zeros(3), axes=axes)
    np.testing.assert_allclose([x, objective.aux], [PEAK, PEAK], atol=1e-5)


def test_axes_restrict_maximization_to_subspace():
    x, _ = maximize_lbfgs(evaluate_gaussian, np.ones(3), axes=np.eye(3)[:, 2:])
    np.testing.assert_allclose(x, [1, 1, 0.5])


def test_curved_valley_is_followed():
    def evaluate(x):
        return Objective(-100 * rosen(x / 100), -rosen_der(x / 100), None)

    start = np.array([-50.0, 50.0, 20.0])
    assert maximize_lbfgs(evaluate, start, max_iterations=200)[1].value > -0.1


def test_non_finite_points_are_rejected():
    def evaluate(x):
        return evaluate_gaussian(x)._replace(value=np.nan) if x[0] > 2 else evaluate_gaussian(x)

    x, objective = maximize_lbfgs(evaluate, np.zeros(3))
    assert 1.5 < x[0] <= 2 and objective.is_finite
    assert np.array_equal(maximize_lbfgs(evaluate, PEAK)[0], PEAK)


def test_jax_function_is_differentiated_and_maximized():
    x, objective = maximize_objective(lambda x: (evaluate_gaussian(x).value, 2 * x), np.zeros(3))
    np.testing.assert_allclose([x, objective.aux], [PEAK, 2 * PEAK], atol=1e-4)

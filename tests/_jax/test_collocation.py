"""The Chebyshev-Picard solver against closed forms."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri  # noqa: F401 (enables float64)
from jaxemri._jax.collocation import ChebyshevPicard, differentiate_forward, solve_from_origin
from jaxemri._jax.numerics import chebyshev_basis


def make_logistic_term(rate):
    """dy/dt = rate y (1 - y), and the integral of y."""
    return diffrax.ODETerm(lambda _t, y, _args: ([rate * y[0][0] * (1 - y[0][0])], [y[0][0]]))


def solve_exactly(inputs, t):
    y0, rate = inputs
    denominator = 1 + y0 * jnp.expm1(rate * t)
    return jnp.stack([y0 * jnp.exp(rate * t) / denominator, jnp.log(denominator) / rate])


@jax.jit
@differentiate_forward
def solve_numerically(inputs, t):
    y0 = [inputs[0]], [jnp.zeros(())]
    return solve_from_origin(make_logistic_term(inputs[1]), y0, t, max_step_size=1.0)


@pytest.mark.parametrize("span", [(-6, 3), (-1e-4, 0.3), (-0.3, 1e-4), (2, 5), (-5, -2), (0, 0)])
def test_solution_matches_closed_form_on_either_side_of_the_origin(span):
    t = np.linspace(*span, 9)
    for inputs in np.random.default_rng(0).uniform([0.05, 0.1], [0.95, 4], (5, 2)):
        np.testing.assert_allclose(solve_numerically(inputs, t), solve_exactly(inputs, t), 0, 1e-11)


def test_second_reverse_derivative_matches_closed_form():
    inputs, t = np.array([0.3, 2.0]), np.linspace(-2, 3, 9)
    actual, expected = (
        jax.jit(jax.jacrev(jax.grad(lambda x, solve=solve: solve(x, t).sum())))(inputs)
        for solve in (solve_numerically, solve_exactly)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


def test_times_beyond_a_singularity_are_nan():
    inputs, t = np.array([-1.0, 1.0]), np.linspace(0, 1, 9)  # y diverges at t = ln(2)
    np.testing.assert_array_equal(np.isnan(solve_numerically(inputs, t)[0]), t > np.log(2))


def test_solver_works_in_diffeqsolve():
    inputs, t = np.array([0.3, 2.0]), np.linspace(0, 3, 9)
    solution = diffrax.diffeqsolve(
        make_logistic_term(inputs[1]),
        ChebyshevPicard(),
        *(0.0, 3.0, 0.1, ([jnp.array(inputs[0])], [jnp.zeros(())])),
        saveat=diffrax.SaveAt(ts=t),
        stepsize_controller=diffrax.PIDController(rtol=1e-11, atol=1e-11),
    )
    np.testing.assert_allclose(jax.tree.leaves(solution.ys), solve_exactly(inputs, t), 0, 1e-10)


@pytest.mark.parametrize("count", [1, 2, 17, 48])
def test_chebyshev_basis_matches_numpy(count):
    x = np.linspace(-1.001, 1.001, 11)
    expected = np.polynomial.chebyshev.chebvander(x, count - 1).T
    actual = jax.jit(chebyshev_basis, static_argnums=1)(x, count)
    np.testing.assert_allclose(actual, expected, 0, 1e-11)

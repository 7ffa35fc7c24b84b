"""Orbit fits and the phase metric, against trajectories."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.inference.orbit_fit import GLOBAL_STEP_SCALES, OrbitSolver, OrbitTarget
from jaxemri.inference.phase_metric import LinearizedOrbit

from support import EXAMPLES

TRACKS = np.array([[2.0, 2, -2], [2, 2, 0], [3, 2, -2]])
POWER = np.array([900.0, 400, 300])


@pytest.fixture(scope="module")
def solver():
    return OrbitSolver(je.Prior.read(EXAMPLES / "paper.toml"), 0.0, je.HALF_YEAR, 20)


@pytest.fixture(scope="module")
def orbit(solver, ldc1_2):
    noise = je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(0))
    return LinearizedOrbit.from_position(noise, solver, solver.prior.to_unit(ldc1_2))


def compute_phases(source, t, solver):
    trajectory = je.trajectory(source, t, model=solver.prior.model)
    return np.array([trajectory.phi, trajectory.gamma, trajectory.alpha])


def test_frequency_fit_recovers_orbit_from_any_start(solver, orbit):
    t, error = solver.even_times, 1e-8
    frequencies = solver.solve_orbits(orbit.position).frequencies
    target = OrbitTarget(False, np.eye(3) / error, frequencies / error, np.full(24, 1 / 24), t[-1])
    initial = np.random.default_rng(0).random((5, 6))
    fit = solver.fit_orbits(initial, t, target, GLOBAL_STEP_SCALES)
    assert fit.chi_squared.max() < 1  # within the stated error
    assert np.abs(fit.orbits.frequencies - frequencies).max() < error


def test_metric_predicts_phase_variance(solver, orbit):
    step = orbit.compute_box_shape(TRACKS, POWER, 0.01, 1, 1).axes[:, 0]
    sources = solver.solve_orbits(orbit.position + np.outer([0, 1], step)).source
    before, after = (TRACKS @ compute_phases(sources[i], orbit.t, solver) for i in range(2))
    variances = np.diag(np.cov(after - before, aweights=orbit.power_weights, bias=True))
    assert np.average(variances, weights=POWER) == pytest.approx(0.01, rel=0.02)


def test_fitted_orbit_has_phases_of_tangent_space(solver, orbit, ldc1_2):
    # The third-softest axis, along which real orbits curve away from the tangent space.
    step = 0.5 * orbit.compute_box_shape(TRACKS, POWER, 0.1, 1, 1).axes[:, -3]
    [fit] = orbit.fit_orbits(step[None], [ldc1_2], TRACKS, POWER)
    expected = compute_phases(ldc1_2, orbit.t, solver)
    expected += 2 * np.pi * np.tensordot(step, orbit.phase_slopes, 1)
    errors = TRACKS @ (compute_phases(fit.source, orbit.t, solver) - expected)
    assert np.abs(np.sin(errors / 2)).max() < 0.025 and fit.rho_loss < 1
    assert fit.source.ecl_lon == ldc1_2.ecl_lon

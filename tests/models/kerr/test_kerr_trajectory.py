"""Kerr inspirals, against direct pybhpt sums, FastEMRIWaveforms (FEW) and symmetries."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri._jax.compiling import jit_unoptimized
from jaxemri.models.kerr.geodesics import compute_separatrix

from support.kerr import GeneralKerr, get_kerr_source, read_kerr_arrays, read_kerr_rows

PHASES = ("Phi_phi", "Phi_theta", "Phi_r")
TIME_COUNT = 72  # every call is padded to this, so that it compiles once


def solve_trajectory(source, t):
    orbit = je.trajectory(source, np.resize(np.asarray(t, float), TIME_COUNT), model=GeneralKerr())
    return jax.tree.map(lambda leaf: np.asarray(leaf)[: len(t)], orbit)


def find_plunge_time(source):
    """By bisection of `active`, to 1e-9 of five years."""
    low, high = 0.0, 5 * je.YEAR
    for _ in range(5):
        t = np.linspace(low, high, TIME_COUNT)
        index = solve_trajectory(source, t).active.argmin()
        low, high = t[index - 1], t[index]
    return high


@pytest.mark.parametrize("name", ["inclined", "inclined_retrograde"])
def test_inclined_orbit_matches_pybhpt_up_to_90_percent_of_the_inspiral(name):
    expected = read_kerr_arrays(name)
    orbit = solve_trajectory(get_kerr_source(name), expected["t"][:22])
    for quantity in ("p", "e", "x", *PHASES):
        np.testing.assert_allclose(getattr(orbit, quantity), expected[quantity][:22], 1e-4, 1e-6)


def test_equatorial_phases_match_pybhpt_at_equal_p():
    """The file's times are good to 1e-5 only: that is how far the slope of its own Phi_phi is from
    the geodesic frequency at its own p and e. So the orbits are compared where their p agree."""
    expected, source = read_kerr_arrays("equatorial"), get_kerr_source("equatorial")
    t = expected["t"][:22]
    p, later_p = (solve_trajectory(source, t + offset).p for offset in (0, 1))
    matched_times = t + (expected["p"][:22] - p) / (later_p - p)
    np.testing.assert_allclose(matched_times, t, 1e-5, 1e-3)
    orbit = solve_trajectory(source, matched_times)
    for phase in PHASES:
        np.testing.assert_allclose(getattr(orbit, phase), expected[phase][:22], 2e-6, 1e-6)


def test_phases_match_few_at_the_largest_spin():
    rows = read_kerr_rows("few_trajectory")
    rows = rows[(rows["t"] > 0) & (rows["t"] < 0.9 * rows["t"][-1])]
    initial = {"p0": 7.806373199821455, "e0": 0.7, "x0": 1, "Phi_phi0": 0, "Phi_r0": 0}
    orbit = solve_trajectory(get_kerr_source(m1=1e6, m2=10, a=0.998, **initial), rows["t"])
    for phase in ("Phi_phi", "Phi_r"):
        np.testing.assert_allclose(getattr(orbit, phase), rows[phase], 2e-6)


def test_plunge_times_match_few():
    """The file predates FEW's symmetric mass ratio: its unit of time is m1^2 / m2."""
    errors = []
    for row in read_kerr_rows("few_plunge_times")[::20]:
        source = get_kerr_source(x0=1, **{name: row[name] for name in row.dtype.names})
        duration = find_plunge_time(source) / (1 + row["m2"] / row["m1"]) ** 3
        errors.append(abs(duration / (3.96 * je.YEAR) - 1))
    assert np.median(errors) < 2e-6 and np.percentile(errors, 95) < 2e-5


@pytest.mark.parametrize("x0", [1.0, 0.4, -0.2])
def test_negative_spin_is_the_opposite_sense_of_rotation(x0):
    t = [0, 1e5, 2e6]
    orbit = solve_trajectory(get_kerr_source(a=-0.75, x0=x0, p0=11.0), t)
    expected = solve_trajectory(get_kerr_source(a=0.75, x0=-x0, p0=11.0), t)
    for name in ("p", "e", *PHASES):
        np.testing.assert_allclose(getattr(orbit, name), getattr(expected, name), 1e-9, 1e-6)
    np.testing.assert_allclose(orbit.x, -expected.x, 1e-9)


def test_circular_and_equatorial_orbits_stay_so():
    orbit = solve_trajectory(get_kerr_source(e0=0.0, x0=-1.0, p0=11.0), np.linspace(-1e7, 1e8, 9))
    assert (orbit.e == 0).all() and (orbit.x == -1).all()


def test_schwarzschild_inspiral_is_independent_of_the_inclination():
    t = np.linspace(0, 5e6, 5)
    polar, tilted = (solve_trajectory(get_kerr_source(a=0.0, x0=x), t) for x in (0.0, 0.7))
    np.testing.assert_allclose(polar.Phi_phi, tilted.Phi_phi, 1e-10)
    np.testing.assert_allclose(tilted.x, 0.7, 1e-10)


@pytest.mark.parametrize("x0", [1.0, -1.0])
def test_inclined_fit_meets_the_equatorial_one(x0):
    t = [0, 3e6]
    planar, tilted = (
        solve_trajectory(get_kerr_source(x0=x, p0=10.5), t) for x in (x0, x0 * (1 - 1e-9))
    )
    np.testing.assert_allclose(np.diff(tilted.p), np.diff(planar.p), 3e-4)


@pytest.mark.parametrize(
    ("a", "e_plunge", "x0"), [(0.998, 0.3, 1), (0.99, 0.0, 0.95), (0.0, 0.3, 0.0), (0.9, 0.5, -1)]
)
def test_source_from_plunge_ends_at_its_plunge_and_can_be_solved_forwards(a, e_plunge, x0):
    values = get_kerr_source(a=a, x0=x0).to_dict()
    values = {k: v for k, v in values.items() if k not in ("p0", "e0", "t_ref")}
    source = je.KerrSource.from_plunge(**values, e_plunge=e_plunge, t_plunge=1e6)
    orbit = solve_trajectory(source, [0, 1e6 - 0.1, 1e6 + 0.1])
    assert orbit.active.tolist() == [True, True, False]
    assert orbit.p[2] == pytest.approx(compute_separatrix(a * 1.0, e_plunge, x0 * 1.0) + 0.002)
    earlier = source.replace(t_ref=0, p0=orbit.p[0], e0=orbit.e[0], x0=orbit.x[0])
    assert find_plunge_time(earlier) == pytest.approx(1e6, abs=0.3)


@pytest.mark.parametrize(
    "changes",
    [
        {"a": 0.995},
        {"e0": 0.72},
        {"x0": 1.0, "a": 0.999},
        {"x0": 1.0, "e0": 0.81},
        {"p0": 4.0},
        {"p0": 220.0},
    ],
)
def test_initial_values_outside_the_domain_are_rejected(changes):
    with pytest.raises(je.InputError, match="outside its domain"):
        solve_trajectory(get_kerr_source(**changes), [0, 1e5])


@pytest.mark.slow
def test_derivatives_match_finite_differences_at_special_orbits():
    """One-sided differences point into the domain, and across the fits' seam at x = 1 and -1."""
    names, t = ("a", "p0", "e0", "x0"), np.linspace(0, 2e5, TIME_COUNT)

    def compute_phase(values):
        source = get_kerr_source(**dict(zip(names, values, strict=True)))
        return je.trajectory(source, t, model=GeneralKerr()).Phi_r[-1]

    compute_gradient = jit_unoptimized(jax.grad(compute_phase))
    special = [(0, 9, 0.3, 0.5), (0.7, 9, 0, 0.5), (0.7, 9, 0.3, 0), (0.7, 9, 0.3, 1)]
    special += [(0.7, 11, 0.3, -1), (0, 6.61, 0.3, 0.5)]  # the last one plunges in the window
    for values in np.array(special, float):
        expected = []
        for step in np.diag([1e-6, 1e-6, 1e-6, -1e-4 if values[3] > 0 else 1e-4]):
            first, second, third = (compute_phase(values + k * step) for k in (1, 2, 3))
            expected.append((-5 * first + 8 * second - 3 * third) / (2 * step.sum()))
        np.testing.assert_allclose(compute_gradient(values), expected, rtol=2e-3, atol=1e-2)


def test_signal_starts_where_the_orbit_enters_the_domain():
    orbit = solve_trajectory(get_kerr_source(e0=0.65), [-1e9, 0])
    assert orbit.active.tolist() == [False, True]
    assert orbit.e[0] == pytest.approx(0.701, abs=1e-5)

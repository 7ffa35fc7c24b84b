import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq, fsolve

import jaxemri as je
from jaxemri.constants import SOLAR_MASS
from jaxemri.models.geodesic import compute_separatrix
from jaxemri.models.registry import build_model, describe_model

from support import BABAK_M1

AKK = je.AK(plunge=je.KerrPlunge())
SIZE = 2048  # every call of the rule is padded to this, so that it compiles once
WINDOW = 5 * je.YEAR


def pad_values(function, *arguments):
    arguments = np.broadcast_arrays(*(np.asarray(argument, float) for argument in arguments))
    result = function(*(np.resize(argument, SIZE) for argument in arguments))
    return np.asarray(result)[..., : arguments[0].size]


def compute_frequency(e, spin, lam):
    return pad_values(AKK.plunge.compute_frequency, e, spin, lam)


def compute_isco(a):
    """The equatorial radius of Bardeen, Press and Teukolsky; a < 0 is retrograde."""
    z1 = 1 + np.cbrt(1 - a**2) * (np.cbrt(1 + a) + np.cbrt(1 - a))
    z2 = np.sqrt(3 * a**2 + z1**2)
    return 3 + z2 - np.sign(a) * np.sqrt((3 - z1) * (3 + z1 + 2 * z2))


def test_separatrix_has_the_known_closed_forms():
    e, a = np.linspace(0, 0.999, 30), np.linspace(-0.9999, 0.9999, 30)
    solve = jax.jit(compute_separatrix)
    np.testing.assert_allclose(
        pad_values(solve, e, 0, np.linspace(-1, 1, 30)), 6 + 2 * e, rtol=1e-13
    )
    np.testing.assert_allclose(
        pad_values(solve, 0, abs(a), np.sign(a)), compute_isco(a), rtol=1e-11
    )
    marginally_bound = 2 - a + 2 * np.sqrt(1 - a)
    np.testing.assert_allclose(
        pad_values(solve, 1, abs(a), np.sign(a)), 2 * marginally_bound, 1e-11
    )


def test_circular_equatorial_orbits_turn_at_the_isco_frequency():
    a = np.linspace(-0.998, 0.998, 31)
    expected = 1 / ((compute_isco(a) + 1e-4) ** 1.5 + a)
    np.testing.assert_allclose(
        compute_frequency(0, abs(a), np.where(a < 0, np.pi, 0)), expected, 1e-9
    )


def frequency_by_scipy(e, a, lam):
    """The rule from the geodesic equations, by root finding and adaptive quadrature."""

    def constants(p):
        def compute_potential(guess):
            E, J = guess
            L, Q = J * np.cos(lam), (J * np.sin(lam)) ** 2
            r = np.polynomial.Polynomial([0, 1])
            delta = r**2 - 2 * r + a**2
            return (E * (r**2 + a**2) - a * L) ** 2 - delta * (r**2 + (L - a * E) ** 2 + Q)

        turning = np.array([p / (1 - e), p / (1 + e)])
        start = [np.sqrt(1 - (1 - e**2) / p * 0.7), np.sqrt(1.8 * p)]
        E, J = fsolve(lambda x: compute_potential(x)(turning) / turning**3, start, xtol=1e-12)
        return E, J, compute_potential([E, J]) // np.polynomial.Polynomial.fromroots(turning)

    def compute_stability(p):
        return -constants(p)[2](p / (1 + e))

    p = 12.0
    while compute_stability(p) > 0:
        p -= 0.1
    p = brentq(compute_stability, p, p + 0.1, xtol=1e-13) + 1e-4
    E, J, rest = constants(p)
    L, Q, b = J * np.cos(lam), (J * np.sin(lam)) ** 2, a**2 * (1 - E**2)
    z2_turning = 2 * Q / (J**2 + b + np.sqrt((J**2 + b) ** 2 - 4 * b * Q))

    def compute_mean(rate, position, speed):
        def integral(f):
            def compute_integrand(x):
                return f(position(x)) / speed(position(x))

            return quad(
                compute_integrand, 0, np.pi, points=[1e-3, 1e-2, 0.1], epsrel=1e-11, limit=200
            )[0]

        return integral(rate) / integral(np.ones_like)

    def compute_radial(rate):
        return compute_mean(
            rate, lambda x: p / (1 - e**2) * (1 - e * np.cos(x)), lambda r: (-rest(r)) ** 0.5
        )

    def compute_polar(rate):
        return compute_mean(
            rate, lambda x: z2_turning * np.cos(x) ** 2, lambda z2: (Q / z2_turning - b * z2) ** 0.5
        )

    def compute_drag(r):
        return (E * (r**2 + a**2) - a * L) / (r**2 - 2 * r + a**2)

    phi = compute_radial(lambda r: a * compute_drag(r)) + compute_polar(
        lambda z2: L / (1 - z2) - a * E
    )
    t = compute_radial(lambda r: (r**2 + a**2) * compute_drag(r)) + compute_polar(
        lambda z2: a * L - a**2 * E * (1 - z2)
    )
    return abs(phi / t)


def test_rule_agrees_with_an_independent_calculation():
    orbits = np.array(
        [(0.1, 0.9, 0.7), (0.2, 0.998, 1.5), (0.5, 0.5, 1.65), (0.3, 0, 1.0), (0.9, 0.98, 2.8)]
    )
    expected = [frequency_by_scipy(*orbit) for orbit in orbits]
    np.testing.assert_allclose(compute_frequency(*orbits.T), expected, rtol=1e-7)


def test_values_and_gradients_are_finite_at_every_corner():
    e, spin = [0, 1e-9, 1e-4, 0.2, 0.99, 1 - 1e-12], [0, 1e-9, 0.5, 0.998, 1 - 1e-6, 1]
    corners = np.meshgrid(e, spin, np.linspace(0, np.pi, 37))
    values = compute_frequency(*corners)
    assert np.all((values > 0) & (values <= 0.5))
    gradient = jax.jit(
        jax.grad(lambda *orbit: AKK.plunge.compute_frequency(*orbit).sum(), (0, 1, 2))
    )
    assert np.isfinite(pad_values(gradient, *corners)).all()

    orbits = np.random.default_rng(0).uniform([0.01, 0.01, 0.01], [0.9, 0.99, 3.1], (40, 3)).T
    for slope, step in zip(pad_values(gradient, *orbits), 1e-5 * np.eye(3)[..., None], strict=True):
        difference = (compute_frequency(*orbits + step) - compute_frequency(*orbits - step)) / 2e-5
        np.testing.assert_allclose(slope, difference, rtol=1e-4, atol=1e-7)


@pytest.mark.skipif(not BABAK_M1.exists(), reason="the catalogue of Babak et al. is not at hand")
def test_rule_matches_the_published_catalogue():
    rows = np.genfromtxt(BABAK_M1, delimiter=",", names=True)
    ours = compute_frequency(rows["ePlunge"], rows["SMBHspin"], np.arccos(rows["cosLambda"]))
    ratio = 2 * np.pi * rows["nuPlunge"] * np.exp(rows["logM"]) / ours
    assert abs(np.median(ratio) - 1) < 0.02


def test_settings_name_the_rule():
    assert describe_model(build_model({"plunge": "AKK"}))["plunge"] == "akk"


# M, spin, lam and the eccentricity at plunge of orbits that once troubled the solver.
ORBITS = {
    "light": (3e3, 0.98, 2.2, 0.06),
    "light, weak chirp": (2e4, 0.98, 1.0, 0.12),
    "deep": (2.5e6, 0.998, 0.2, 0.11),
    "retrograde": (1.2e6, 0.98, 2.8, 0.003),
    "extremal": (1e6, 1.0, 0.0, 0.0),
    "polar": (1e6, 0.9, np.pi / 2, 0.1),
    "stalls before the plunge": (4e5, 0.998, 0.1, 0.19),
    "stalls in the past": (6e5, 0.98, 1.0, 0.19),
    "unbound in the past": (3e3, 0.98, 2.0, 0.15),
    "unreachable": (1e6, 0.9, 0.5, 0.7),
}
STATUSES = ["ok"] * 6 + ["model_ends_early"] + ["model_starts_late"] * 2 + ["outside_model"]
REACHED = slice(0, -1)


@pytest.fixture(scope="module")
def sources(ldc1_2):
    M, spin, lam, e = np.array(list(ORBITS.values())).T
    values = ldc1_2.to_dict() | {"mu": 20.0, "M": M, "spin": spin, "lam": lam}
    others = {name: value for name, value in values.items() if name not in ("e0", "nu0", "t_ref")}
    return je.Source.from_plunge(e_plunge=e, t_plunge=WINDOW, model=AKK, **others)


def test_status_says_where_the_equations_fail(sources):
    model = je.AK(n_max=5, plunge=AKK.plunge)
    assert list(je.status(sources, duration=1.1 * WINDOW, model=model).name) == STATUSES


def test_sources_moved_into_the_past_plunge_on_time(sources):
    np.testing.assert_allclose(je.plunge_time(sources, model=AKK)[REACHED], WINDOW, 0, 1e-3)
    earlier = je.at_time(sources, 0.0, model=AKK)
    assert earlier.e0[0] > 0.997
    np.testing.assert_allclose(je.plunge_time(earlier, model=AKK)[REACHED], WINDOW, rtol=1e-8)


def orbit_by_scipy(source, t):
    """ln(nu), artanh(e) and Phi, from Barack and Cutler's equations in time."""
    mu, M = float(source.mu) * SOLAR_MASS, float(source.M) * SOLAR_MASS
    aligned = float(source.spin * jnp.cos(source.lam))

    def compute_rates(_t, state):
        nu, e, w = np.exp(state[0]), np.tanh(state[1]), np.cosh(state[1]) ** -2
        x, e2 = 2 * np.pi * M * nu, e**2
        chirp = (
            (1 + 73 / 24 * e2 + 37 / 96 * e2**2) * w
            + x ** (2 / 3) * np.polyval([-13147 / 5376, -3885 / 128, -2561 / 224, 1273 / 336], e2)
            - x * aligned / w**0.5 * np.polyval([65 / 64, 3143 / 96, 1211 / 24, 73 / 12], e2)
        )
        decay = (
            (304 + 121 * e2) * w * (1 + 12 * x ** (2 / 3)) / 15
            - x ** (2 / 3) / 840 * np.polyval([-25211, 108984, 133640], e2)
            - x * aligned / w**0.5 * np.polyval([263 / 10, 5032 / 15, 1364 / 5], e2)
        )
        scale = mu / M**2 * x ** (8 / 3) * w**-4.5
        return [96 / 5 * scale * chirp, -e * scale * decay, 2 * np.pi * nu]

    start = [np.log(source.nu0), np.arctanh(source.e0), source.phi0]
    options = {"rtol": 1e-13, "atol": 1e-13, "first_step": 1e-3}
    return solve_ivp(compute_rates, (0, t[-1]), start, "DOP853", t, **options).y


def test_five_years_before_the_plunge_agree_with_dop853(sources):
    before = -np.geomspace(1, WINDOW, 40)
    ours = je.trajectory(sources, WINDOW + before, model=AKK)
    for index in range(7):
        log_nu, rapidity, phi = orbit_by_scipy(sources[index], before)
        np.testing.assert_allclose(np.log(ours.nu[index]), log_nu, 0, 1e-7)
        np.testing.assert_allclose(np.arctanh(ours.e[index]), rapidity, 0, 1e-7)
        np.testing.assert_allclose(ours.phi[index], phi, 0, 1e-3)


@pytest.mark.parametrize(("spin", "lam"), [(0.9, 0.5), (0.05, 1.0), (0.9, 2.8)])
def test_source_at_kerr_plunge_requires_an_explicit_model(ldc1_2, spin, lam):
    model = je.AK(plunge=je.KerrPlunge())
    values = {k: v for k, v in ldc1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    values |= {"spin": spin, "lam": lam, "e_plunge": 0.1, "t_plunge": 1e7}
    source = je.Source.from_plunge(model=model, **values)
    with pytest.raises(je.InputError, match="KerrPlunge"):
        je.snr(source, duration=je.HALF_YEAR)
    assert float(je.plunge_time(source, model=model)) == pytest.approx(1e7, abs=0.1)
    assert float(je.plunge_time(je.Source.from_plunge(**values))) == pytest.approx(1e7, abs=0.1)

"""jit, vmap, grad and jacfwd against loops and finite differences, at the awkward points."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je

from support import LDC_MODEL, get_reference_source

BASE = {k: float(v) for k, v in get_reference_source("early_plunge").to_dict().items()}
DURATION = 2**18 * 15.0
SURVIVING, PLUNGING, PLUNGED = 9.3e-4, 1.5e-3, 4e-3
CASES = {
    "surviving": {},
    "plunging": {"nu0": PLUNGING},
    "already plunged": {"nu0": PLUNGED},
    "circular": {"e0": 0.0},
    "no spin": {"spin": 0.0},
    "prograde": {"lam": 0.0},
    "retrograde": {"lam": np.pi},
    "north poles": {"ecl_lat": np.pi / 2, "theta_k": 0.0},
    "south pole, spin away": {"ecl_lat": -np.pi / 2, "theta_k": 0.0},
    "spin towards us": {"theta_k": np.pi / 2 - BASE["ecl_lat"], "phi_k": BASE["ecl_lon"]},
}
POINTS = np.array([[(BASE | case)[name] for name in je.PARAMETERS] for case in CASES.values()])
# Each step moves a phase by about 1e-3 rad.
STEPS = np.array([2e-6, 2e-2, 1e-7, 1e-7, 1e-7, 1e-11, *[1e-5] * 8])
TIMES = np.linspace(0, DURATION, 12)


def source_at(point):
    return je.Source(**dict(zip(je.PARAMETERS, point, strict=True)))


def check(function, tolerance, modes=(jax.jacfwd, jax.grad)):
    """`function` maps a source to a number."""
    looped = np.array([function(source_at(point)) for point in POINTS])
    assert np.isfinite(looped).all() and np.count_nonzero(looped) >= len(POINTS) - 1

    def of_point(point):
        return function(source_at(point))

    batched = jax.jit(jax.vmap(of_point))
    np.testing.assert_allclose(batched(POINTS), looped, rtol=tolerance / 100)
    differences = (
        np.array([batched(POINTS + s) - batched(POINTS - s) for s in np.diag(STEPS)]).T / 2
    )
    for mode in modes:
        changes = jax.jit(jax.vmap(mode(of_point)))(POINTS) * STEPS
        scale = np.abs(differences) + 0.01 * np.abs(differences).max(1, keepdims=True)
        wrong = ~(np.abs(changes - differences) <= tolerance * scale)
        assert not wrong.any(), [(list(CASES)[i], je.PARAMETERS[j]) for i, j in np.argwhere(wrong)]


def test_cases_include_each_status():
    surviving, plunging, plunged = je.plunge_time(source_at(POINTS[:3].T))
    assert plunged == 0 < plunging < DURATION < surviving


def test_trajectory_and_plunge_time():
    def summary(source):
        path = je.trajectory(source, TIMES)
        phases = (path.phi + path.gamma + path.alpha + 1e7 * path.nu + 1e4 * path.e).sum()
        return phases + 1e-2 * je.plunge_time(source)

    check(summary, 1e-4)


def test_grad_outside_jit():
    """Here the forward and backward passes are separate programs that hand arrays over."""

    def plunge(point):
        return je.plunge_time(source_at(point))

    differences = [(plunge(POINTS[0] + s) - plunge(POINTS[0] - s)) / 2 for s in np.diag(STEPS)]
    np.testing.assert_allclose(jax.grad(plunge)(POINTS[0]) * STEPS, differences, atol=1e-5)


@pytest.mark.slow
def test_strain_and_tdi_with_the_default_model():
    weights = np.cos(np.arange(5 * len(TIMES))).reshape(5, -1)

    def summary(source):
        series = jnp.concatenate([1e22 * je.strain(source, TIMES), 1e24 * je.tdi(source, TIMES)])
        return (weights * series).sum()

    check(summary, 1e-3)


@pytest.mark.slow
def test_snr():
    check(lambda source: je.snr(source, duration=DURATION, model=LDC_MODEL), 1e-3)


@pytest.mark.slow
def test_simulate_under_jit_and_vmap():
    def values(point, key):
        return je.simulate(source_at(point), duration=15e3, model=LDC_MODEL, key=key).values

    keys = jax.random.split(jax.random.key(0), 3)
    looped = np.array([values(*pair) for pair in zip(POINTS, keys, strict=False)])
    batched = jax.jit(jax.vmap(values))(POINTS[:3], keys)
    np.testing.assert_allclose(batched, looped, atol=1e-9 * np.abs(looped).max())


def test_traced_times_give_the_same_series():
    source, dense = source_at(POINTS[1]), 15.0 * np.arange(2048)
    traced = jax.jit(lambda t: je.strain(source, t, model=LDC_MODEL))
    for t in (dense, 100 * dense):
        expected = je.strain(source, t, model=LDC_MODEL)
        np.testing.assert_allclose(traced(t), expected, atol=1e-7 * np.abs(expected).max())


@pytest.fixture(scope="module")
def likelihood():
    prior = je.Prior(
        mu=(59, 61),
        M=(7.9e5, 8.1e5),
        spin=(0, 0.4),
        e0=(0, 0.4),
        nu0=(9e-4, 1.6e-3),
        model=LDC_MODEL,
    )
    sources = [source_at(point) for point in POINTS]
    data = je.simulate(sources, duration=DURATION, model=LDC_MODEL, key=jax.random.key(1))
    return je.Likelihood(data, prior, power_lost=0.02, table_bytes=2e7)


@pytest.mark.slow
def test_log_likelihood(likelihood):
    check(likelihood, 1e-2)


@pytest.mark.slow
def test_maximized_statistic(likelihood):
    """Its steps are larger, as it sums in single precision."""
    rho = jax.jit(jax.vmap(lambda point: likelihood.maximize(source_at(point))[0]))
    near = POINTS + 1000 * STEPS * (np.arange(14) == 0)  # on the peak's flank
    looped = [likelihood.maximize(source_at(point))[0] for point in near]
    np.testing.assert_allclose(rho(near), looped, rtol=1e-4)
    slopes = jax.jit(jax.grad(lambda points: rho(points).sum()))(near)
    for step in 20 * np.diag(STEPS)[[0, 1, 5]]:
        differences = (rho(near + step) - rho(near - step)) / 2
        np.testing.assert_allclose(slopes @ step, differences, rtol=0.03, atol=0.02)

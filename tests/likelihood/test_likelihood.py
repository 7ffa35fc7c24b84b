"""The table likelihood against the plain FFT, and its maximisers against brute force."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.likelihood.angles import compute_inner_products

from support import EXAMPLES, LDC_MODEL

L2_MODEL = je.AK(5, l=(2,))
ANGLES = ("theta_k", "phi_k", "phi0", "gamma0", "alpha0")
PAPER = {"mu": (28.99, 29.99), "M": (1084944.9, 1184944.9), "lam": (2.044025, 2.240375)}
PAPER |= {
    "spin": (0.9197, 0.999),
    "e0": (0.22615665, 0.23115665),
    "nu0": (7.3788617e-4, 7.3820645e-4),
}
PLUNGING = {"mu": (40, 100), "M": (7e5, 1.2e6), "spin": (0, 0.95), "e_plunge": (0.05, 0.3)}
PLUNGING |= {"t_plunge": (4e6, 2e7)}
STILL = {"mu": (8, 12), "M": (4e6, 6e6), "spin": (0, 0.01), "e0": (0, 0.3), "nu0": (2.5e-4, 3e-4)}
LIGHT = {
    "mu": (1.2, 1.6),
    "M": (9e4, 1.1e5),
    "spin": (0.4, 0.6),
    "e0": (0.4, 0.5),
    "nu0": (2.5e-3, 3e-3),
}


def fft_snr(data, source, model):
    template = je.simulate(
        source,
        duration=data.duration,
        dt=data.dt,
        start=data.t0,
        detector=data.detector,
        model=model,
    )
    return je.inner_product(data, template) / np.sqrt(je.inner_product(template, template))


@pytest.mark.parametrize(
    ("ranges", "model", "sampling", "injections"),
    [
        pytest.param(PAPER, L2_MODEL, {}, 4, id="the paper's box"),
        pytest.param(PLUNGING, LDC_MODEL, {}, 5, id="plunges in the window, every l"),
        pytest.param(STILL, L2_MODEL, {}, 2, id="spin near 0"),
        pytest.param(PAPER, L2_MODEL, {"detector": je.TianQin(generation=2)}, 2, id="TianQin"),
    ],
)
def test_tables_match_the_fft_on_and_off_the_peak(ranges, model, sampling, injections):
    assert largest_difference(ranges, model, sampling, injections) < 0.05


def test_tracks_that_cross_the_nyquist_frequency():
    """Aliases would change the SNR by tens. The FFT also holds the ringing of each track's cut."""
    assert largest_difference(LIGHT, L2_MODEL, {"dt": 40.0, "start": 2e6}, 2) < 0.1


def largest_difference(ranges, model, sampling, injections):
    """Between sqrt(rho) from the tables and from the FFT, on and off the peak at SNR 50."""
    differences = []
    prior = je.Prior(model=model, **ranges)
    sources = prior.sample(jax.random.key(11), 8)
    for index in range(injections):
        data = je.simulate(
            sources[index],
            duration=je.HALF_YEAR,
            model=model,
            key=jax.random.key(index),
            snr=50,
            **sampling,
        )
        likelihood, [truth] = je.Likelihood(data, prior, power_lost=0), data.sources
        flank = truth.replace(mu=truth.mu * (1 + 3e-5), ecl_lon=truth.ecl_lon + 0.1)
        for source in (truth, flank, sources[-1 - index]):
            rho, best = likelihood.maximize(source)
            differences.append(abs(np.sqrt(rho) - fft_snr(data, best, model)))
        assert np.sqrt(likelihood.maximize(truth)[0]) > fft_snr(data, truth, model) - 0.1
    print(f"largest difference {np.max(differences):.4f}")
    return np.max(differences)


@pytest.fixture(scope="module")
def data(ldc1_2):
    return je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL, key=jax.random.key(5))


@pytest.fixture(scope="module")
def likelihood(data):
    return je.Likelihood(data, je.Prior.read(EXAMPLES / "paper.toml"))


def test_statistics_are_ordered_by_dimension(data, likelihood, ldc1_2):
    template = je.simulate(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL)
    exact = je.inner_product(data, template) - je.inner_product(template, template) / 2
    assert abs(likelihood(ldc1_2) - exact) < 1
    opposite = ldc1_2.replace(gamma0=ldc1_2.gamma0 + np.pi / 2)
    for source in (ldc1_2, opposite, ldc1_2.replace(theta_k=0.3, alpha0=4.0)):
        values = [2 * likelihood(source)]
        for dimensions, free in ((13, ANGLES[:2] + ANGLES[4:]), (10, ANGLES[2:]), (8, ANGLES)):
            rho, best = likelihood.maximize(source, dimensions)
            assert best.dist_gpc > 0
            assert 2 * float(likelihood(best)) == pytest.approx(float(rho), rel=1e-5)
            held = set(je.PARAMETERS) - {*free, "dist_gpc"}
            assert all(getattr(best, name) == getattr(source, name) for name in held)
            values.append(rho)
        assert np.all(np.diff(values) > -1e-2)


def nelder_mead(function, start, steps=250):
    """The largest value that the textbook simplex method finds."""

    def step(simplex, _):
        points, values = jax.tree.map(lambda x: x[jnp.argsort(-simplex[1])], simplex)
        centre = points[:-1].mean(0)
        moves = centre + jnp.array([1, 2, 0.5, -0.5])[:, None] * (centre - points[-1])
        shrunk = (points + points[0]) / 2
        tried = jax.vmap(function)(jnp.vstack([moves, shrunk]))
        reflected = tried[0]
        move = jnp.select(
            [reflected > values[0], reflected > values[-2], reflected > values[-1]],
            [1 * (tried[1] > reflected), 0, 2],
            3,
        )
        shrink = (move >= 2) & (tried[move] < jnp.maximum(reflected, values[-1]))
        points = jnp.where(shrink, shrunk, points.at[-1].set(moves[move]))
        return (points, jnp.where(shrink, tried[4:], values.at[-1].set(tried[move]))), None

    points = start + 0.3 * np.eye(len(start) + 1, len(start))
    return jax.lax.scan(step, (points, jax.vmap(function)(points)), length=steps)[0][1].max()


def test_the_angle_maximiser_matches_243_nelder_mead_starts(likelihood, ldc1_2):
    """On the peak, down its flank, and in pure noise, where there are many local maxima."""
    prior = je.Prior.read(EXAMPLES / "paper.toml")
    flank = ldc1_2.replace(mu=ldc1_2.mu * (1 + np.r_[0, np.geomspace(1e-5, 1e-3, 15)]))
    sky = prior.sample(jax.random.key(2), 16)
    elsewhere = ldc1_2.replace(ecl_lat=sky.ecl_lat, ecl_lon=sky.ecl_lon)
    noise = prior.sample(jax.random.key(3), 32)
    sources = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), flank, elsewhere, noise)
    thirds = (np.arange(3) + 0.5) / 3
    starts = np.array(list(itertools.product(np.pi * thirds, *[2 * np.pi * thirds] * 4)))

    @eqx.filter_jit
    def best_of_starts(bank, sources):
        def evaluate_source(source):
            filters, _ = bank.compute_filters(source, bank.solve_inspiral(source), jnp.float64)

            def rho(angles):
                turned = source.replace(**dict(zip(ANGLES, angles, strict=True)))
                correlation, norm = compute_inner_products(filters, turned, bank.model)
                return correlation**2 / norm

            return jax.vmap(lambda start: nelder_mead(rho, start))(starts).max()

        return jax.lax.map(evaluate_source, sources)

    theirs = best_of_starts(likelihood.bank, sources)
    ratios = likelihood.maximize(sources)[0] / theirs
    print(f"lowest ratio {ratios.min():.6f}")
    assert ratios.min() > 0.999
    assert np.median(ratios) < 1.0001  # the yardstick itself converged


def test_harmonics_follow_the_prior(data, likelihood):
    assert {(n, 2, m) for n in (2, 3) for m in range(-2, 3)} <= set(likelihood.harmonics)
    eccentric = je.Prior(**PAPER | {"e0": (0.55, 0.6), "nu0": (3.9e-4, 4e-4)})
    harmonics = je.Likelihood(data, eccentric, table_bytes=3e7).harmonics
    assert harmonics[0][0] > 3 and max(n for n, _, _ in harmonics) >= 17


def test_a_likelihood_prints_one_line(likelihood):
    assert repr(likelihood).startswith("Likelihood(0.498 yr of LISA data, 25 harmonics, ")
    assert repr(likelihood).endswith(" MB of tables)") and "\n" not in repr(likelihood)


def test_source_outside_tables_is_an_error_or_nan(likelihood, ldc1_2):
    with pytest.raises(je.InputError, match="outside the prior"):
        likelihood(ldc1_2.replace(nu0=1.2e-3))
    with pytest.raises(je.InputError, match="outside the prior"):
        likelihood(ldc1_2.replace(e0=0.32, nu0=6.8e-4))  # in the band, but with other harmonics
    inside, outside = likelihood(ldc1_2.replace(nu0=[float(ldc1_2.nu0), 1.2e-3]))
    assert np.isfinite(inside) and np.isnan(outside)


def test_table_powers_are_chi_squared_in_every_band():
    noise = je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(8))
    tables = je.Likelihood(noise, je.Prior(model=L2_MODEL, **PAPER), table_bytes=3e7).bank.tables
    entries = np.reshape(tables.entries, (*tables.layout.shapes[0], 4))
    power = entries.astype(float) ** 2 / tables.layout.lengths[0]
    for band in np.array_split(power[:, :, 10:-10], 8, axis=2):
        assert band.mean() == pytest.approx(1, abs=0.03)
        assert (band**2).mean() == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nu0": (5e-3, 6e-3)}, "all plunge before"),
        ({"M": (2e3, 3e3), "mu": 1e-3, "nu0": 0.1}, "Nyquist"),
    ],
)
def test_a_prior_without_signal(data, change, message):
    with pytest.raises(je.InputError, match=message):
        je.Likelihood(data, je.Prior(model=L2_MODEL, **PAPER | change))


def test_overlap_defaults_to_the_model_of_the_data(ldc1_2, tmp_path):
    source = ldc1_2.replace(e0=0.6, nu0=3e-4)
    je.simulate(source, duration=2**14 * 15.0, model=LDC_MODEL).write(tmp_path / "data.h5")
    data = je.read(tmp_path / "data.h5")
    assert float(je.overlap(data, data.sources[0])) == pytest.approx(1, abs=1e-9)

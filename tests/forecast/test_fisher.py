"""Fisher errors against time-domain calculations, and at singular points."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je

from support import FIXTURES, LDC_MODEL

REFERENCE = json.loads((FIXTURES / "detectors" / "fisher_ldc1_2.json").read_text())
HALF_YEAR = {"duration": je.HALF_YEAR, "model": LDC_MODEL}
# Changes to LDC1-2, and the parameters that each leaves free.
SINGULAR = {
    "no spin": ({"spin": 0.0}, {"lam", "theta_k", "phi_k", "gamma0", "alpha0"}),
    "circular": ({"e0": 0.0}, {"phi0", "gamma0"}),
    "equatorial": ({"lam": 0.0}, {"gamma0", "alpha0"}),
    "spin at the pole": ({"theta_k": 0.0}, {"phi_k", "alpha0"}),
    "plunged": ({"nu0": 1e-2}, set(je.PARAMETERS)),
}
NEARBY = {"circular": {"e0": 1e-6}, "equatorial": {"lam": 1e-5}}


@pytest.fixture(scope="module")
def forecasts(ldc1_2):
    """One batch, so that it compiles once."""
    early = je.Source.from_plunge(
        e_plunge=0.15,
        t_plunge=1.2e7,
        **{k: v for k, v in ldc1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")},
    )
    sources = {
        "ldc1_2": ldc1_2,
        **{name: ldc1_2.replace(**changes) for name, (changes, _) in SINGULAR.items()},
        **{f"nearly {name}": ldc1_2.replace(**changes) for name, changes in NEARBY.items()},
        "slow spin": ldc1_2.replace(spin=1e-4),
        "invalid": jax.tree.map(jnp.negative, ldc1_2),
        "at plunge": early,
        "at start": je.at_time(early, 0.0),
    }
    batch = je.fisher(jax.tree.map(lambda *x: jnp.stack(x), *sources.values()), **HALF_YEAR)
    return {name: batch[index] for index, name in enumerate(sources)}


def test_reference_errors(forecasts):
    forecast = forecasts["ldc1_2"]
    for name, expected in REFERENCE["sigma"].items():
        assert getattr(forecast.sigma, name) == pytest.approx(expected, rel=0.01)
    diagonal = [REFERENCE["sqrt_diagonal"][name] ** 2 for name in forecast.names]
    np.testing.assert_allclose(np.diag(forecast.matrix), diagonal, rtol=0.01)
    assert forecast.snr == pytest.approx(REFERENCE["snr"], rel=1e-3)
    assert forecast.condition == pytest.approx(REFERENCE["scaled_condition"], rel=0.01)
    assert not forecast.singular
    assert "M = 1134944.869 +- 5.4" in str(forecast)


def test_covariance_and_sky_area(forecasts, ldc1_2):
    forecast = forecasts["ldc1_2"]
    scale = np.sqrt(np.diag(forecast.matrix))
    product = scale[:, None] * (forecast.covariance @ forecast.matrix) / scale
    np.testing.assert_allclose(product, np.eye(14), atol=1e-5)
    determinant = np.linalg.det(forecast.covariance[6:8, 6:8])
    steradians = 2 * np.pi * np.cos(ldc1_2.ecl_lat) * np.sqrt(determinant)
    assert forecast.sky_area == pytest.approx(steradians * (180 / np.pi) ** 2)


@pytest.mark.parametrize("case", SINGULAR)
def test_only_free_parameters_have_infinite_errors(forecasts, case):
    forecast = forecasts[case]
    errors = forecast.sigma.to_dict()
    assert forecast.singular and forecast.condition == np.inf
    assert {name for name, error in errors.items() if error == np.inf} == SINGULAR[case][1]
    assert all(error > 0 for error in errors.values())
    np.testing.assert_allclose(np.diag(forecast.covariance), forecast.sigma.values**2)


@pytest.mark.parametrize("case", NEARBY)
def test_measured_errors_are_those_of_a_regular_neighbour(forecasts, case):
    singular, regular = forecasts[case].sigma, forecasts[f"nearly {case}"]
    assert not regular.singular
    for name in set(je.PARAMETERS) - SINGULAR[case][1]:
        assert singular[name] == pytest.approx(float(regular.sigma[name]), rel=0.01)


def test_invalid_element_is_nan(forecasts):
    forecast = forecasts["invalid"]
    assert np.isnan([*forecast.sigma.values, forecast.snr, forecast.sky_area]).all()


def test_errors_do_not_depend_on_the_reference_time(forecasts):
    late, early = forecasts["at plunge"], forecasts["at start"]
    for name in ("mu", "M", "lam", "spin", "dist_gpc", "theta_k"):
        assert late.sigma[name] == pytest.approx(float(early.sigma[name]), rel=1e-3)
    assert late.sky_area == pytest.approx(float(early.sky_area), rel=1e-3)


def test_derived_quantities(forecasts, ldc1_2):
    forecast = forecasts["ldc1_2"]
    errors = forecast.error(lambda s: {"ratio": s.mu / s.M, "masses": jnp.stack([s.mu, s.M])})
    slope = np.array([1, -ldc1_2.mu / ldc1_2.M]) / ldc1_2.M
    np.testing.assert_allclose(errors["ratio"] ** 2, slope @ forecast.covariance[:2, :2] @ slope)
    np.testing.assert_allclose(errors["masses"], forecast.sigma.values[:2])
    # A circular orbit fixes the sum of its two phases, though neither of them.
    total, difference = forecasts["circular"].error(
        lambda s: (s.phi0 + s.gamma0, s.phi0 - s.gamma0)
    )
    assert 0 < total < 1 and difference == np.inf


def test_slow_spin_against_the_time_series(forecasts):
    """The m nearly merge here, and the spin's direction rests on their small differences."""
    forecast, dt = forecasts["slow spin"], 60.0
    t, source = np.arange(2**18) * dt, forecast.source
    f = np.fft.rfftfreq(len(t), dt)
    band = f > 1e-4
    weight = np.sqrt(4 * dt / len(t) / je.LISA().psd(f[band]))
    steps = np.diag(0.03 / np.sqrt(np.diag(forecast.matrix)))
    changes = dict(zip(forecast.names, np.c_[steps, -steps], strict=True))
    moved = source.replace(**{k: getattr(source, k) + by for k, by in changes.items()})
    series = je.tdi(moved, t, model=LDC_MODEL, channels="AE")
    slopes = np.fft.rfft(series[:14] - series[14:])[..., band] * weight / 0.06
    slopes = slopes.reshape(14, -1)
    scaled = np.sqrt(np.diag(np.linalg.inv((slopes @ slopes.conj().T).real)))
    np.testing.assert_allclose(forecast.sigma.values, scaled * np.diag(steps) / 0.03, rtol=0.01)


def test_a_subset_with_priors_in_a_network(forecasts, ldc1_2):
    names, rows = ("dist_gpc", "alpha0", "gamma0"), np.array([13, 12, 11])
    options = {"parameters": names, "priors": {"alpha0": 0.01}, "detector": (je.LISA(),) * 2}
    forecast = je.fisher(ldc1_2, **options, **HALF_YEAR)
    expected = 2 * forecasts["ldc1_2"].matrix[np.ix_(rows, rows)] + np.diag([0, 1e4, 0])
    scale = np.outer(forecast.sigma.values, forecast.sigma.values)
    covariances = (forecast.covariance / scale, np.linalg.inv(expected) / scale)
    np.testing.assert_allclose(*covariances, rtol=1e-6, atol=1e-10)
    assert not hasattr(forecast.sigma, "M")
    with pytest.raises(je.InputError, match="needs ecl_lat and ecl_lon"):
        _ = forecast.sky_area
    silent = je.fisher(ldc1_2.replace(nu0=1e-2), **options, **HALF_YEAR)
    np.testing.assert_allclose(silent.sigma.values, [np.inf, 0.01, np.inf])


@pytest.mark.slow
def test_jit_vmap_and_grad(ldc1_2):
    def error(distance):
        source = ldc1_2.replace(dist_gpc=distance)
        return je.fisher(source, parameters=["M", "phi0"], **HALF_YEAR).sigma.M

    distances = jnp.array([1.0, 3.0])
    errors, slopes = jax.jit(jax.vmap(jax.value_and_grad(error)))(distances)
    np.testing.assert_allclose(errors, errors[0] * distances, rtol=1e-9)
    np.testing.assert_allclose(slopes, errors / distances, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": ["m"]}, "did you mean 'M'"),
        ({"parameters": []}, "at least one name"),
        ({"parameters": ["M", "M"]}, "each once"),
        ({"parameters": ["M"], "priors": {"spin": 0.1}}, "'spin' in priors"),
        ({"priors": {"spin": 0.0}}, "width for spin must be one positive"),
        ({"priors": [0.1]}, "must map names"),
    ],
)
def test_invalid_options_are_rejected(ldc1_2, options, message):
    with pytest.raises(je.InputError, match=message):
        je.fisher(ldc1_2, **options, **HALF_YEAR)


def test_element_with_nan_snr_has_nan_errors(ldc1_2):
    """The second orbit is so eccentric that no harmonic is summed, so no axis is measured."""
    sources = ldc1_2.replace(e0=[0.2, 0.999999], nu0=[7e-4, 1e-14])
    forecast = je.fisher(sources, duration=je.HALF_YEAR, parameters=["M", "dist_gpc"])
    assert np.isnan(forecast.snr).tolist() == [False, True]
    for values in (forecast.sigma.values, forecast.covariance, forecast.error(lambda s: s.M)):
        assert np.isfinite(values[0]).all() and np.isnan(values[1]).all()

"""SNRs against outside programs, the FFT of the time series, and finer sums."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.forecast.observation import ObservationConfig
from jaxemri.forecast.snr import compute_observed_snr

from support import LDC_MODEL, REFERENCE

DT = 15.0
HALF_YEAR = {"duration": je.HALF_YEAR, "model": LDC_MODEL}
DETECTORS = {
    "lisa": je.LISA(),
    "taiji": je.Taiji(foreground_years=2),
    "tianqin": je.TianQin(generation=2),
    "long-wavelength": je.LongWavelengthTianQin(schedule=False),
}


def random_parameters(count, seed):
    """Everything but the orbit's size and shape and the large mass."""
    uniform = np.random.default_rng(seed).uniform
    polar = {name: np.arccos(uniform(-1, 1, count)) for name in ("lam", "theta_k")}
    circular = ("ecl_lon", "phi_k", "phi0", "gamma0", "alpha0")
    return {
        **polar,
        **{name: uniform(0, 2 * np.pi, count) for name in circular},
        "ecl_lat": np.arcsin(uniform(-1, 1, count)),
        "mu": uniform(10, 40, count),
        "spin": uniform(0, 0.99, count),
        "dist_gpc": 1.0,
    }


@pytest.fixture(scope="module")
def sources():
    """Six sources below the Nyquist frequency. Three barely spin, and some plunge in the window."""
    uniform = np.random.default_rng(1).uniform
    source = je.Source.from_plunge(
        M=uniform(8e5, 3e6, 6),
        e_plunge=uniform(0, 0.4, 6),
        t_plunge=uniform(0.25, 1.2, 6) * je.YEAR,
        **random_parameters(6, seed=2),
    )
    return source.replace(spin=source.spin.at[:3].set([0, 1e-3, 1e-2]))


def test_reference_sources():
    entries = REFERENCE.values()
    batch = je.Source(**{k: [entry["params"][k] for entry in entries] for k in je.PARAMETERS})
    expected = [entry["snr_half_year"] for entry in entries]
    np.testing.assert_allclose(je.snr(batch, **HALF_YEAR), expected, rtol=1e-3)


@pytest.mark.parametrize("detector", DETECTORS.values(), ids=DETECTORS)
def test_snr_is_that_of_the_time_series(sources, detector):
    t = np.arange(2**20) * DT
    series = np.asarray(je.tdi(sources, t, detector=detector, model=LDC_MODEL, channels="AE"))
    assert not series[..., ~detector.observing(t)].any()
    f = np.fft.rfftfreq(len(t), DT)
    band = f > 1e-4
    power = np.abs(np.fft.rfft(series)[..., band]) ** 2 / detector.psd(f[band])
    expected = np.sqrt(4 * DT / len(t) * power.sum((1, 2)))
    np.testing.assert_allclose(je.snr(sources, detector=detector, **HALF_YEAR), expected, rtol=5e-3)


def test_a_network_adds_power_and_the_generations_agree(sources):
    others = [je.LISA(generation=2), je.TianQin(generation=1)]
    alone = [je.snr(sources, detector=DETECTORS[k], **HALF_YEAR) for k in ("lisa", "tianqin")]
    together = je.snr(sources, detector=others, **HALF_YEAR)
    np.testing.assert_allclose(together, np.hypot(*alone), rtol=1e-5)


def test_invalid_or_plunged_element_does_not_affect_others(sources):
    good = je.snr(sources, **HALF_YEAR)
    mixed = sources.replace(e0=sources.e0.at[0].set(1.5), t_ref=sources.t_ref.at[1].set(-1e6))
    np.testing.assert_allclose(je.snr(mixed, **HALF_YEAR), [np.nan, 0, *good[2:]])


def test_the_default_model_keeps_the_power():
    mass, e = (x.ravel() for x in np.meshgrid([1e5, 1e6, 1e7], [0.02, 0.1, 0.3, 0.5, 0.7, 0.85]))
    # Each orbit starts with p = 12 M, and the light companion keeps it eccentric for the window.
    nu = ((1 - e**2) / 12) ** 1.5 / (2 * np.pi * mass * je.constants.SOLAR_MASS)
    parameters = random_parameters(len(e), seed=3) | {"mu": 1e-12 * mass**2}
    source = je.Source(M=mass, e0=e, nu0=nu, **parameters)
    default, many = (je.snr(source, duration=je.HALF_YEAR, model=je.AK(n)) for n in (None, 400))
    np.testing.assert_allclose(default**2, many**2, rtol=1e-3)


def test_long_light_and_eccentric_inspirals_have_converged():
    detector, model, count = je.LongWavelengthTianQin(), je.AK(plunge=je.KerrPlunge()), 16
    uniform = np.random.default_rng(4).uniform
    source = je.Source.from_plunge(
        M=np.geomspace(1e4, 1e7, count),
        e_plunge=uniform(0, 0.2, count),
        t_plunge=uniform(0.5, 5.0, count) * je.YEAR,
        model=model,
        **random_parameters(count, seed=5),
    )
    usual = je.snr(source, duration=5 * je.YEAR, detector=detector, model=model)
    fine = compute_observed_snr(
        source, ObservationConfig.from_window(detector, model, 0.0, 5 * je.YEAR, refinement=8)
    )
    np.testing.assert_allclose(usual, fine, rtol=1e-3, equal_nan=False)


def test_gradients_under_jit_and_vmap(sources):
    def compute_snr(source):
        return je.snr(source, **HALF_YEAR)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(compute_snr)))(sources)
    np.testing.assert_allclose(values, compute_snr(sources), rtol=1e-9)
    np.testing.assert_allclose(slopes.dist_gpc, -values / sources.dist_gpc, rtol=1e-9)
    up, down = (compute_snr(sources.replace(ecl_lat=sources.ecl_lat + h)) for h in (1e-5, -1e-5))
    np.testing.assert_allclose(slopes.ecl_lat, (up - down) / 2e-5, rtol=1e-4)
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"duration": -1.0}, "duration must be one positive"),
        ({"duration": 1e12}, "at most 100 years"),
        ({"duration": 1e7, "start": np.nan}, "start must be one finite number"),
        ({"duration": 1e7, "detector": "lisa"}, "expected a detector"),
    ],
)
def test_invalid_windows_are_rejected(ldc1_2, options, message):
    with pytest.raises(je.InputError, match=message):
        je.snr(ldc1_2, **options)

"""What the forecast figures draw."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from astropy.cosmology import Planck18

import jaxemri as je
from jaxemri.cosmology import from_source_frame
from jaxemri.forecast.horizon import _make_isotropic_angles
from jaxemri.plots.population import plot_errors
from jaxemri.population import GaussianEvents, MockCatalogue

from support import LDC_MODEL


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_the_area_above_the_noise_curve_is_the_snr(ldc1_2):
    figure = je.plot_harmonics(ldc1_2, duration=je.HALF_YEAR, model=LDC_MODEL, count=4)
    *tracks, noise = (line.get_xydata().T for line in figure.axes[0].lines)
    power = sum(np.trapezoid((h / np.interp(f, *noise)) ** 2, np.log(f)) for f, h in tracks)
    assert len(tracks) == 4
    assert np.sqrt(power) == pytest.approx(50, rel=0.01)
    with pytest.raises(je.InputError, match="sees no signal"):
        je.plot_harmonics(ldc1_2.replace(nu0=1e-2), duration=je.HALF_YEAR, model=LDC_MODEL)


def test_ellipses_are_contours_of_the_covariance(ldc1_2):
    axes = jnp.array([[2.0, 1.0, 0.0], [-0.3, 0.1, 0.0], [0.0, 0.0, 1e9]])
    measured, unused = jnp.array([True, True, False]), jnp.zeros(())
    forecast = je.Fisher(("M", "mu", "lam"), ldc1_2, unused, unused, unused, axes, measured)
    drawn, _, free, _ = je.plot_ellipses({"LISA": forecast}).axes
    for patch, probability in zip(drawn.patches, (0.68, 0.95), strict=True):
        chi_squared = (np.linalg.solve(axes[:2, :2], patch.get_xy().T) ** 2).sum(0)
        np.testing.assert_allclose(1 - np.exp(-chi_squared / 2), probability)
    assert not free.patches and free.texts[0].get_text() == "lam not measured"
    with pytest.raises(je.InputError, match="unknown name 'spin'"):
        je.plot_ellipses(forecast, ["M", "spin"])


def test_sources_at_the_horizon_have_the_threshold_snr():
    masses, options = np.array([2e5, 3e6]), {"duration": je.HALF_YEAR, "model": LDC_MODEL}
    (line,) = je.plot_horizon(masses=masses, threshold=15, **options).axes[0].lines
    at_horizon = from_source_frame(
        M_source=masses[:, None],
        z=line.get_ydata()[:, None],
        **{"mu_source": 10.0, "spin": 0.9, "e_plunge": 0.1, "t_plunge": je.HALF_YEAR},
        **_make_isotropic_angles(je.Source),
    )
    np.testing.assert_allclose(np.mean(je.snr(at_horizon, **options) ** 2, 1) ** 0.5, 15, rtol=5e-3)
    assert je.horizon(masses, threshold=1e9, **options).tolist() == [0, 0]
    assert je.horizon(masses, threshold=1e-9, **options).tolist() == [np.inf, np.inf]
    with pytest.raises(je.InputError, match="larger than mu"):
        je.horizon([5.0, 6.0], **options)


def test_redshift_errors_follow_the_slope_of_the_distance():
    z, cosmology = np.array([0.01, 1.0, 2.0]), je.default_cosmology()
    centre = np.c_[1 / Planck18.luminosity_distance(z).to_value("Gpc"), 1e6 * (1 + z)]
    covariance = np.array([np.diag(row**2) for row in centre * [0.1, 1e-5]])
    events = GaussianEvents(("inverse_dist_gpc", "M"), centre, covariance)
    mock = MockCatalogue({"z": z}, 20 / z, 20 / z, z > 0, events)
    figure = plot_errors({"one": mock, "two": mock}, cosmology)
    assert figure.number in plt.get_fignums()  # or no notebook would show it
    mass, redshift = (axes.lines[1].get_ydata() for axes in figure.axes)
    np.testing.assert_allclose(mass, 1e-5)
    slope = np.log(Planck18.luminosity_distance(1.001 * z) / Planck18.luminosity_distance(z)).value
    np.testing.assert_allclose(redshift, 0.1 * np.log(1.001) / slope, rtol=1e-3)

"""What a Gaussian misses: a plateau on the sky, the abrupt end of a signal, and other modes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxemri as je
from jaxemri.data.simulation import simulate_like
from jaxemri.data.whitening import compute_whitened_spectrum
from jaxemri.inference.coordinates import SKY
from jaxemri.inference.nuts import AbstractDensity, evaluate_density
from jaxemri.inference.symmetries import compute_sky_direction
from jaxemri.sampling.mode import Mode
from jaxemri.sampling.mode_finder import ModeFinder
from jaxemri.sampling.optimizer import Peak
from jaxemri.sampling.plunge_segment import PlungeSegment
from jaxemri.sampling.prior_density import add_default_distance
from jaxemri.sampling.profiles import profile_sky_position
from jaxemri.sampling.residual_likelihood import compute_misfit

from support import LDC_MODEL

CENTRE, RADIUS = np.array([0.3, -0.1]), 0.5


class PlateauRecord(NamedTuple):
    snr: float
    plunge_penalty: float
    residuals: np.ndarray


class Plateau(AbstractDensity):
    """exp(-(r / RADIUS)^4) on the sky, and unit normals about a steep paraboloid in the rest."""

    mode: Mode
    dimension = 14

    def __call__(self, z, mode_index):
        x = self.mode.compute_coordinates(z)
        r2, others = jnp.sum((x[SKY] - CENTRE) ** 2), jnp.delete(x, np.arange(14)[SKY])
        residuals = others - np.linspace(-10, 10, 12) * r2 - 3 * x[6] * x[7] ** 2
        record = PlateauRecord(jnp.array(50.0), jnp.zeros(()), residuals)
        return (r2 / RADIUS**2) ** 2 + residuals @ residuals / 2, record

    def create_empty_record(self):
        return PlateauRecord(np.zeros(()), np.zeros(()), np.zeros(12))


def test_curved_plateau_is_straightened_and_has_exact_weight():
    widths = np.r_[np.ones(6), 0.1, 0.3, np.ones(6)]
    centre = np.insert(np.linspace(-10, 10, 12) * (CENTRE @ CENTRE), 6, [0, 0])
    start = Mode.from_basis(None, centre, np.diag(widths), np.diag(1 / widths), np.ones(1))
    peak = Peak(start, evaluate_density(Plateau(start), np.zeros(14)))
    mode, log_weight = profile_sky_position(Plateau(start), peak)

    mass = np.pi**1.5 * RADIUS**2 / 2 * (2 * np.pi) ** 6 / widths.prod()
    assert log_weight == pytest.approx(np.log(mass), abs=0.02)
    np.testing.assert_allclose(mode.centre[SKY], CENTRE, atol=0.01)
    std = RADIUS / (4 * np.pi) ** 0.25
    np.testing.assert_allclose(np.linalg.norm(mode.basis[SKY], axis=1), std, rtol=0.05)
    for sky in np.random.default_rng(0).uniform(-1.5, 1.5, (10, 2)):
        record = evaluate_density(Plateau(mode), np.insert(np.zeros(12), 6, sky)).record
        assert np.linalg.norm(record.residuals) < 0.3


@pytest.mark.parametrize("has_gap", [False, True])
def test_plunge_segment_completes_fft_likelihood(ldc1_2, has_gap):
    end = 1.3e7
    orbit = {k: v for k, v in ldc1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    truth = je.Source.from_plunge(e_plunge=0.15, t_plunge=end, model=LDC_MODEL, **orbit)
    truth = je.at_time(truth, 0.0, model=LDC_MODEL)
    data = je.simulate(truth, duration=je.HALF_YEAR, model=LDC_MODEL, key=jax.random.key(0))
    if has_gap:
        missing = np.abs(data.t - end + 9e3) < 1e3
        data = je.Data(np.where(missing, np.nan, data.values), dt=data.dt, psd="model")
    residual = data.without(simulate_like(data, truth, LDC_MODEL))
    segment = PlungeSegment.from_residual(residual, truth, LDC_MODEL, (end - 5e3, end + 5e3))
    track_end_time = segment.track_end_time

    def whiten_data(data):
        spectrum = compute_whitened_spectrum(
            data.values, data.dt, data.t0, data.detector, data.mask
        )
        return np.fft.irfft(spectrum) * np.sqrt(2 * data.dt)

    true_misfit = compute_misfit(data, truth, LDC_MODEL)
    early, noise = whiten_data(segment.early_residual), whiten_data(residual)
    for shift in (-3e3, 4e3):
        other = truth.replace(t_ref=shift, dist_gpc=1.05 * truth.dist_gpc)
        change = noise - whiten_data(data.without(simulate_like(data, other, LDC_MODEL)))
        before = np.sum(early * change) - np.sum(change[:, data.t < track_end_time] ** 2) / 2
        expected = true_misfit - compute_misfit(data, other, LDC_MODEL) - before
        assert segment.is_valid_for(end + shift, track_end_time) and abs(expected) > 1
        assert segment.compute_log_likelihood(other, track_end_time) == pytest.approx(
            expected, abs=0.03
        )
    assert not segment.is_valid_for(end - 2e4, track_end_time)
    assert PlungeSegment.from_residual(residual, truth, LDC_MODEL, (2e7, 2e7)) is None


@pytest.mark.slow
def test_antipode_of_second_peak_is_found():
    """Five weeks hardly constrain the sky. The source's own antipode is no mode; another's is."""
    box = {"mu": (16.7, 17.3), "M": (7.7e5, 8.3e5), "lam": (0.9, 1.1), "spin": (0.6, 0.7)}
    nu0 = 1.638902638334e-03
    prior = je.Prior(**box, e0=(0.095, 0.1), nu0=(nu0, 1.0004 * nu0))
    source = prior.sample(jax.random.key(161576974))
    data = je.simulate(source, key=jax.random.key(35492827), snr=40, duration=0.1 * je.YEAR)
    found = ModeFinder(data, add_default_distance(prior)).find_modes(data.sources)
    directions = np.array([each.mode.chart.extrinsic.sky_axes[2] for each in found])
    weights, second = softmax([each.log_weight for each in found]), compute_sky_direction(0.47, 0.1)
    for direction in (second, -second):
        assert weights[directions @ direction > np.cos(0.35)].sum() > 0.2

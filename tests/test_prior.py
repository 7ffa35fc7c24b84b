"""Priors: their files, their draws and their cuts."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxemri as je

from support import EXAMPLES

BOX = {"mu": (9, 11), "M": (9e5, 1.1e6), "spin": (0, 0.9), "e0": (0.1, 0.3), "nu0": (6e-4, 8e-4)}


@pytest.mark.parametrize("name", ["paper", "wide", "survey", "mldc-1e6", "mldc-5e6", "mldc-1e7"])
def test_draws_keep_to_every_range(name):
    prior = je.Prior.read(EXAMPLES / f"{name}.toml")
    sources = prior.sample(jax.random.key(0), 200)
    assert prior.model == je.AK(n_max=5) and np.all(sources.t_ref == 0)
    end = je.at_time(sources, 1e12, model=prior.model)
    values = sources.to_dict() | {"e_plunge": end.e0, "t_plunge": end.t_ref}
    for parameter, allowed in prior.ranges.items():
        assert allowed.low <= values[parameter].min() <= values[parameter].max() <= allowed.high


def test_draws_are_isotropic_and_follow_their_scale():
    s = je.Prior(**BOX | {"mu": {"log_uniform": (1, 100)}}).sample(jax.random.key(1), (40, 50))
    assert s.shape == (40, 50)
    cosines = [np.cos(s.lam), np.cos(s.theta_k), np.sin(s.ecl_lat), s.phi_k / np.pi - 1]
    for values in (*cosines, np.log10(s.mu) - 1, (s.M - 1e6) / 1e5):
        assert stats.kstest(np.ravel(values), "uniform", (-1, 2)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"M": (2e6, 1e6)}, "empty: M runs from"),
        ({"spin": (0.9, 1.1)}, r"spin must be in \[0, 1\]"),
        ({"spin": (0.1, 0.2, 0.3)}, "low, high"),
        ({"spin": "high"}, "low, high"),
        ({"spin": True}, "low, high"),
        ({"spin": {"log_uniform": (0, 1)}}, "above 0"),
        ({"mu": {"loguniform": (1, 2)}}, "did you mean 'log_uniform'"),
        ({"nu0": (1e-4, np.inf)}, "finite upper end"),
        ({"e0": (np.nan, 0.2)}, "e0 must be"),
        ({"ecl_lon": (120, 135)}, "radians"),
        ({"ecl_lon": (6, 0.3)}, "add 2 pi"),
        ({"t_plunge": 3e7}, "needs a range"),
        ({"m": (1, 2)}, "did you mean 'M'"),
        ({"mu": (1, 1e7)}, "below that of M"),
    ],
)
def test_impossible_priors(change, message):
    with pytest.raises(je.InputError, match=message):
        je.Prior(**BOX | change)


def test_ranges_about_a_source(ldc1_2):
    prior = je.Prior(**BOX | {"mu": (0.5 * ldc1_2.mu, 2 * ldc1_2.mu), "spin": ldc1_2.spin})
    assert prior.ranges["mu"].high == 2 * ldc1_2.mu and prior.ranges["spin"].width == 0


def test_cuts_that_leave_nothing():
    with pytest.raises(je.InputError, match="empty: its range of t_plunge"):
        je.Prior(**BOX, t_plunge=(0, 10)).sample(jax.random.key(0))


def test_a_file_saved_on_windows(tmp_path):
    text = (EXAMPLES / "paper.toml").read_text()
    (tmp_path / "prior.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert je.Prior.read(tmp_path / "prior.toml") == je.Prior.read(EXAMPLES / "paper.toml")


def test_initial_values_hold_at_the_stated_reference_time():
    epoch, key = 97_729_889.328, jax.random.key(0)
    prior = je.Prior(t_ref=epoch, t_plunge=(epoch + 3e7, np.inf), **BOX)
    sources = prior.sample(key, 20)
    assert np.all(sources.t_ref == epoch) and np.all(je.plunge_time(sources) > epoch + 3e7)
    assert np.all((sources.nu0 >= 6e-4) & (sources.nu0 <= 8e-4))
    with pytest.raises(je.InputError, match="not counted from t_ref"):
        je.Prior(t_ref=epoch, t_plunge=(3e7, 4e7), **BOX)


def test_data_at_a_mission_epoch_require_a_stated_reference_time():
    data = je.simulate(None, duration=2**12 * 15.0, start=97_729_889.328)
    with pytest.raises(je.InputError, match=r"add t_ref = 97729889\.328"):
        je.Likelihood(data, je.Prior(**BOX))
    je.Prior(t_ref=0, **BOX).require_reference_time(data.t0)


@pytest.mark.parametrize("cuts", [{}, {"t_plunge": (3e7, np.inf)}])
@pytest.mark.parametrize(
    ("shape", "message"), [(10**12, "memory"), (10**30, "memory"), (-1, "whole"), (2.5, "whole")]
)
def test_invalid_sample_shape_is_rejected(cuts, shape, message):
    with pytest.raises(je.InputError, match=message):
        je.Prior(**BOX, **cuts).sample(jax.random.key(0), shape)

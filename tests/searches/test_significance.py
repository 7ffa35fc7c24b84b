"""The false-alarm bound, and calibrations."""

import types

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxemri as je
from jaxemri.searches.settings import FollowUpSettings
from jaxemri.searches.significance import Calibration, compute_calibration_key
from jaxemri.searches.volume import TemplateVolume

from support import EXAMPLES


def test_bound_exceeds_probability_for_sinusoid_of_unknown_frequency():
    samples, random = 256, np.random.default_rng(0)
    rho = (np.abs(np.fft.rfft(random.normal(size=(4000, samples)), 8 * samples)) ** 2).max(1)
    rho *= 2 / samples
    # The axes are the phase and the frequency, in radians of phase.
    volume = TemplateVolume(np.array([[2 * np.pi, np.pi * samples / np.sqrt(12)]]))
    for level in (20, 24):
        assert 1 < np.exp(volume.bound_log_probability(level)) / np.mean(rho > level) < 30


def test_calibration_extrapolates_tail_and_rejects_truncated_file(tmp_path):
    truth = stats.gumbel_r(50, 4)
    calibration = Calibration(tmp_path / "runs.json", (0.0,), (0.0, *truth.rvs(400, 1).tolist()))
    assert 0.5 < calibration.compute_probability(truth.isf(1e-4)) / 1e-4 < 2
    assert calibration.compute_probability(calibration.threshold(0.01)) == pytest.approx(0.01)
    assert Calibration.read(calibration.add_run(60.0).path).rho == (*calibration.rho, 60.0)
    calibration.path.write_text(calibration.path.read_text()[:40])
    with pytest.raises(je.InputError, match="truncated"):
        Calibration.read(calibration.path)


class TabulatedAK(je.AK):
    table: jnp.ndarray = None


def compute_key(prior, effort=1.0):
    data = je.Data(np.zeros((2, 64)), dt=15.0)
    plan = types.SimpleNamespace(prior=prior, effort=effort, settings=FollowUpSettings())
    return compute_calibration_key(data, plan)


def test_calibration_key_depends_on_values_only():
    prior = je.Prior.read(EXAMPLES / "wide.toml")
    ranges = dict(prior.stated_ranges)
    reordered = je.Prior(model=je.AK(5), t_ref=0, **dict(reversed(ranges.items())))
    # Users' stored calibrations are found by this key, so it changes only with SEARCH_REVISION.
    assert compute_key(prior) == compute_key(reordered, effort=1) == "961682b64db3aa947182"

    models = [TabulatedAK(5, table=jnp.array([1.0, x])) for x in (2.0, 3.0)]
    others = [je.Prior(model=model, **ranges) for model in (je.AK(4), *models)]
    others += [prior.replace(mu=(20, 41)), je.Prior(model=prior.model, t_ref=1e6, **ranges)]
    keys = [compute_key(prior), compute_key(prior, effort=2), *map(compute_key, others)]
    assert len(set(keys)) == len(keys)

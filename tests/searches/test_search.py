"""Complete searches."""

import jax
import numpy as np
import pytest

import jaxemri as je

from support import EXAMPLES, LDC_MODEL
from support.custom_model import DragModel, DragSource, make_drag_source
from support.recovery import assert_recovered

SAMPLING = {"duration": je.HALF_YEAR, "model": LDC_MODEL}
MOJITO_START = 97_729_889.328


@pytest.fixture(scope="module")
def prior():
    return je.Prior.read(EXAMPLES / "paper.toml")


def assert_good_fit(data, truth, candidate, model=LDC_MODEL, **tolerances):
    assert_recovered(data, truth, candidate.source, candidate.snr, model, **tolerances)
    assert candidate.fit == "good"


def test_noise_gives_no_detection_and_checkpoints_are_keyed_by_data(tmp_path, prior):
    options = {"key": jax.random.key(1), "checkpoints": je.Checkpoints(tmp_path)}
    noises = [je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(k)) for k in (9, 10)]
    result, other = (je.search(noise, prior, **options) for noise in noises)
    [best] = result.candidates
    assert result.verdict == "no detection" and not result.detections and result.complete
    assert 4 < best.snr < 9 and best.false_alarm_probability == 1 and result.calibration_runs == 0
    for name, allowed in prior.orbital_ranges.items():
        assert allowed.low <= getattr(best.source, name) <= allowed.high
    assert other.candidates[0].source.M != best.source.M


def test_interrupted_search_resumes_to_same_result(tmp_path, prior, ldc1_2):
    data = je.simulate(ldc1_2, **SAMPLING)  # without noise
    options = {"key": jax.random.key(2), "most_sources": 1}

    def interrupt_follow_up(stage, fraction):
        if stage == "Climbing to coherence":
            raise KeyboardInterrupt

    checkpoints = je.Checkpoints(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        je.search(data, prior, checkpoints=checkpoints, progress=interrupt_follow_up, **options)
    assert list(tmp_path.rglob("tracks-0.npz"))
    resumed = je.search(data, prior, checkpoints=checkpoints, **options)
    [expected] = je.search(data, prior, **options).candidates
    assert resumed.candidates[0].to_dict() == expected.to_dict() and not resumed.complete
    assert_good_fit(data, ldc1_2, expected, min_overlap=0.999)


def test_gap_longer_than_block(prior, ldc1_2):
    complete = je.simulate(ldc1_2, key=jax.random.key(8), **SAMPLING)
    is_gap = np.abs(np.linspace(0, 1, complete.samples) - 0.4) < 0.2
    data = je.Data(np.where(is_gap, np.nan, complete.values), dt=complete.dt, psd="model")
    [best] = je.search(data, prior, key=jax.random.key(9), most_sources=1).detections
    assert_good_fit(data, ldc1_2, best)


def test_search_does_not_report_subtraction_residual_as_new_source(prior, ldc1_2):
    signal = je.simulate(ldc1_2, **SAMPLING)
    # No template has this envelope, so subtracting the best one leaves power along its tracks.
    noise = je.simulate(None, duration=je.HALF_YEAR, key=jax.random.key(3))
    data = noise.without(-signal.values * np.linspace(1.4, 0.4, noise.samples))
    [best] = je.search(data, prior, key=jax.random.key(4)).detections
    truth = data.observe(signal)
    assert best.fit == "poor" and best.secondary_peaks
    assert all(peak.snr < best.snr for peak in best.secondary_peaks)
    assert best.snr**2 > je.inner_product(data, truth) ** 2 / je.inner_product(truth, truth)
    assert abs(best.source.M - ldc1_2.M) < 5455  # the Fisher error at SNR 50


def test_source_far_outside_prior_is_poor_fit_on_named_edge(prior, ldc1_2):
    data = je.simulate(ldc1_2.replace(mu=32.0), snr=50, key=jax.random.key(5), **SAMPLING)
    [best] = je.search(data, prior, key=jax.random.key(6)).candidates
    assert best.fit == "poor" and best.prior_edges["mu"] == "upper"
    assert "fit poor" in repr(best) and "the upper limit of mu" in repr(best)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:a source leaves significant power")
def test_source_just_outside_prior_is_one_detection_with_poor_fit(prior, ldc1_2):
    data = je.simulate(ldc1_2.replace(nu0=7.4e-4), snr=50, key=jax.random.key(5), **SAMPLING)
    [best] = je.search(data, prior, key=jax.random.key(6)).detections
    assert best.fit == "poor"


@pytest.mark.slow
def test_prior_reference_time_is_used_and_required_for_late_data(prior, ldc1_2):
    truth = ldc1_2.replace(t_ref=MOJITO_START)
    data = je.simulate(truth, start=MOJITO_START, snr=40, key=jax.random.key(1), **SAMPLING)
    with pytest.raises(je.InputError, match="t_ref = 97729889"):
        je.search(data, prior, key=jax.random.key(2))
    shifted = je.Prior(model=prior.model, t_ref=MOJITO_START, **dict(prior.stated_ranges))
    [best] = je.search(data, shifted, key=jax.random.key(2), most_sources=1).detections
    assert_good_fit(data, truth, best)


@pytest.mark.slow
def test_custom_model_is_recovered_with_its_own_parameters():
    model, truth = DragModel(), make_drag_source()
    ranges = {"m1": (9e5, 1.1e6), "m2": (20, 30), "chi": (0.7, 0.9), "drag": (-0.2, 0.3)}
    prior = je.Prior(model=model, f0=(0.98e-3, 1.03e-3), **ranges)
    data = je.simulate(truth, duration=2**17 * 60.0, dt=60.0, snr=50, key=jax.random.key(0))
    [best] = je.search(data, prior, key=jax.random.key(1)).detections
    assert_good_fit(data, truth, best, model)
    assert type(best.source) is DragSource
    assert best.to_dict()["source"].keys() == truth.to_dict().keys()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["paper-8d", "paper-7d"])
def test_paper_method_recovers_source_in_narrow_prior(method, ldc1_2):
    ranges = {k: float(getattr(ldc1_2, k)) for k in ("mu", "M", "spin", "e0", "lam", "ecl_lat")}
    ranges["nu0"] = float(ldc1_2.nu0) + np.array([-2e-9, 2e-9])
    prior = je.Prior(
        model=LDC_MODEL, ecl_lon=float(ldc1_2.ecl_lon) + np.array([-0.3, 0.2]), **ranges
    )
    data = je.simulate(
        ldc1_2, duration=2**17 * 15.0, model=LDC_MODEL, snr=40, key=jax.random.key(0)
    )
    result = je.search(data, prior, key=jax.random.key(1), method=method, effort=0.002)
    [best] = result.detections
    assert_good_fit(data, ldc1_2, best)
    assert len(best.secondary_peaks) == 3 and result.evaluations == 4 * 40 * 30
    assert not result.complete and result.calibration_runs == 0


@pytest.mark.slow
def test_loud_pericentre_passages_are_detected_after_writing(tmp_path, ldc1_2):
    truth = ldc1_2.replace(M=4.3e6, mu=0.6, e0=0.8, nu0=1.5e-5)
    options = {"duration": 30 * 86_400.0, "snr": 300, "key": jax.random.key(0)}
    je.simulate(truth, **options).write(tmp_path / "data.h5")
    data = je.read(tmp_path / "data.h5")
    ranges = {"M": (4.2e6, 4.4e6), "mu": (0.5, 0.7), "spin": (0.9, 0.99), "e0": (0.79, 0.81)}
    prior = je.Prior(nu0=(1.49e-5, 1.51e-5), **ranges)
    [best] = je.search(data, prior, key=jax.random.key(1), most_sources=1).detections
    # The swarms' eight multiplets contain about a quarter of this signal's power.
    overlap = je.overlap(
        data.observe(je.simulate(data.sources[0], duration=data.duration)), best.source
    )
    assert best.snr > 140 and (best.fit == "poor" or overlap > 0.98)


@pytest.mark.slow
def test_two_sources_in_wide_prior():
    prior = je.Prior.read(EXAMPLES / "wide.toml")
    truths = prior.sample(jax.random.key(21), 2)
    data = je.simulate(truths, snr=[50, 35], key=jax.random.key(22), **SAMPLING)
    result = je.search(data, prior, key=jax.random.key(23), most_sources=2)
    for truth, other, candidate in zip(
        data.sources, data.sources[::-1], result.detections, strict=True
    ):
        isolated = data.without(je.simulate(other, **SAMPLING))
        assert_good_fit(isolated, truth, candidate, snr_error=0.2)
    peaks = [(x.snr, peak.snr) for x in result.detections for peak in x.secondary_peaks]
    assert peaks and all(secondary < best for best, secondary in peaks)


@pytest.mark.slow
def test_source_without_individually_significant_track():
    prior, keys = je.Prior.read(EXAMPLES / "wide.toml"), jax.random.split(jax.random.key(1006))
    data = je.simulate(prior.sample(keys[0], 1), snr=30, key=keys[1], **SAMPLING)
    [best] = je.search(data, prior, key=jax.random.key(0), most_sources=1).detections
    assert_good_fit(data, data.sources[0], best)


@pytest.mark.slow
def test_plunge_within_data_with_fixed_spin():
    ranges = {"mu": (58, 61), "M": (7.9e5, 8.3e5), "spin": 0.3, "lam": (0.9, 1.2)}
    prior = je.Prior(**ranges, e_plunge=(0.2, 0.21), t_plunge=(1.09e7, 1.11e7), model=LDC_MODEL)
    truth = prior.sample(jax.random.key(4))
    data = je.simulate(truth, key=jax.random.key(5), snr=50, start=1e6, **SAMPLING)
    [best] = je.search(data, prior, key=jax.random.key(6), most_sources=1).candidates
    assert_good_fit(data, truth, best)
    assert best.source.spin == 0.3 and "spin" not in best.prior_edges

"""Power maps and track templates, against the statistics of noise and a Newtonian chirp."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxemri as je
from jaxemri.searches.tracks.power_map import RESOLUTION_BINS, PowerMap, Track, bound_side_lobe
from jaxemri.searches.tracks.templates import evaluate_template

ALL_SEGMENTS = np.ones(32, bool)


@pytest.fixture(scope="module")
def noise():
    return je.simulate(None, duration=2**17 * 15.0, key=jax.random.key(0))


def build_map(data):
    return PowerMap(data, 1e-3, 0.03, row_count=3, segment_count=32)


def test_scores_in_noise_are_standard_normal_in_every_band(noise):
    power_map = build_map(noise)
    chirp = np.arange(32) * 2 * power_map.bin_width
    offsets = np.arange(2, 502)[:, None] * power_map.bin_width + np.zeros(32)
    for low in (1.2e-3, 1e-2, 2e-2):
        scores = power_map.score_tracks((low + chirp)[None], np.ones(1), offsets, ALL_SEGMENTS)
        assert stats.kstest(scores[0], "norm").pvalue > 1e-3


def test_template_matches_newtonian_chirp_and_its_derivative():
    segment = np.linspace(0, 90, 901)
    f, _ = evaluate_template([1000, 3 / 800, 8 / 3, 0, 0, 0], segment)
    np.testing.assert_allclose(f, 1000 * (1 - segment / 100) ** (-3 / 8))
    f, sweep = evaluate_template([1000, 3e-3, 2, 0.2, -0.1, 40], segment)
    np.testing.assert_allclose(sweep, np.gradient(f, segment, edge_order=2), rtol=1e-4)


@pytest.mark.parametrize("snr", [40, 150])
def test_side_lobes_of_loud_line_are_below_bound(noise, snr):
    f = 3e-3
    amplitude = snr * np.sqrt(noise.detector.psd(np.array([f]))[0] / noise.duration)
    line = np.outer([1, 0], amplitude * np.cos(2 * np.pi * f * noise.t))
    power_map, bins = build_map(noise.without(-line)), np.arange(0, 6, 0.25)
    spacings = (1e-9 + bins[:, None] + np.zeros(32)) * power_map.bin_width
    [scores] = power_map.score_tracks(np.full((1, 32), f), np.ones(1), spacings, ALL_SEGMENTS)
    line_score = Track.from_frequencies(power_map, np.full(32, f), ALL_SEGMENTS).score
    is_resolved = bins > RESOLUTION_BINS
    assert line_score > 18 and scores[is_resolved].max() > 4
    assert (scores - bound_side_lobe(line_score, 32, bins))[is_resolved].max() < 2.5


def test_filtered_band_does_not_count_as_missing_noise(noise):
    spectrum = np.fft.rfft(noise.values) * (np.fft.rfftfreq(noise.samples, noise.dt) < 0.015)
    filtered = noise.without(noise.values - np.fft.irfft(spectrum))
    assert abs(build_map(filtered).noise_deficit) < 0.03
    assert build_map(noise.without(noise)).noise_deficit == 1

"""Sums a map's power along all tracks of an orbit, over the orbits that keep the detected tracks.

An orbit that was fitted to the loud end of one track can miss the rest of its signal by more than
a heterodyne's bandwidth. A map is less sensitive, but has no such limit.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.interpolate import CubicSpline

from ..._jax.batching import map_in_batches, scale_batch_size
from ..._jax.compiling import jit_unoptimized
from ..._jax.numerics import materialize, sum_axis_unrolled
from ...inference.phase_metric import ALPHA, LinearizedOrbit
from ..plan import SearchPlan
from ..tracks.power_map import (
    COLUMNS_PER_BIN,
    NOISE_LEVEL,
    RESOLUTION_BINS,
    PowerMap,
    bound_side_lobe,
    compute_significance,
)
from ..tracks.sidebands import compute_sideband_evidence

_BATCH_SIZE = 256
_ELITE_COUNT = 8  # the best trials, about which the next batch is drawn


@jit_unoptimized
def _sum_weighted_levels(
    power_map: PowerMap, tracks: Array, curves: Array, weights: Array, coefficients: Array
) -> Array:
    """Return the sums (trial, track) along `tracks`, for `coefficients` (trial, curve)."""
    coefficients = materialize(coefficients.T)

    def add_segment(total: Array, inputs: tuple[Array, ...]) -> tuple[Array, None]:
        segment, curve, weight = inputs
        fundamentals = materialize(sum_axis_unrolled(curve[..., None] * coefficients, 2))
        f, sweep = sum_axis_unrolled(tracks[..., None] * fundamentals[:, None], 2)
        index = materialize(power_map.locate_cells(segment, f, sweep)[0])
        return total + weight[:, None] * materialize(power_map.read_levels(index))[..., 0], None

    initial = jnp.zeros((len(tracks), coefficients.shape[1]), np.float32)
    return jax.lax.scan(add_segment, initial, (jnp.arange(len(curves)), curves, weights))[0].T


class HarmonicPowerSum:
    """The power in a map along the tracks of the orbits in the tangent space of `orbit`."""

    def __init__(self, power_map: PowerMap, orbit: LinearizedOrbit, plan: SearchPlan) -> None:
        self.power_map, self.orbit, self.plan = power_map, orbit, plan
        self.tracks = tracks = plan.select_tracks(orbit)
        t, duration = power_map.t.clip(orbit.t[0], orbit.t[-1]), power_map.segment_duration
        f, slopes = (CubicSpline(orbit.t, x, -1) for x in (orbit.frequencies, orbit.phase_slopes))
        curves = [np.r_[[f(t, k)], slopes(t, k + 1)] * duration**k for k in (0, 1)]
        # (segment, frequency or its sweep, phase, the orbit or one of its slopes), in columns
        self.curves = power_map.columns_per_hz * np.transpose(curves, (3, 0, 2, 1))

        statistics = orbit.statistics
        is_member = (tracks[:, :1] == statistics.n) & (tracks[:, 1:2] == statistics.l)
        rates = is_member @ statistics.power[0] / np.gradient(statistics.t[0])
        weights = np.array([np.interp(t, statistics.t[0], rate) for rate in rates])
        is_included = (t == power_map.t) & np.asarray(power_map.is_observed)
        weights = weights / weights.max() * is_included + 1e-12
        # So scaled, a weighted sum has the mean and variance of a plain one over `segment_counts`.
        self.weights = weights.T * weights.sum(1) / (weights**2).sum(1)
        self.segment_counts = self.weights.sum(0)

    def score_tracks(self, steps: np.ndarray) -> np.ndarray:
        """Return the significance (trial, track) at `steps` (trial, axis) in the unit cube."""
        shared = [x.astype(np.float32) for x in (self.tracks, self.curves, self.weights)]
        shared = jax.device_put(shared)
        sums = map_in_batches(
            lambda batch: _sum_weighted_levels(self.power_map, *shared, batch),
            np.insert(steps, 0, 1, 1).astype(np.float32),
            scale_batch_size(_BATCH_SIZE),
        )
        return compute_significance(sums / NOISE_LEVEL, self.segment_counts)

    def compute_evidence(self, steps: np.ndarray) -> np.ndarray:
        m = self.plan.m_values
        spacing = np.insert(steps, 0, 1, 1) @ self.curves[:, 0, ALPHA].mean(0)
        bins = np.abs(spacing)[:, None, None] / COLUMNS_PER_BIN
        scores = self.score_tracks(steps).reshape(len(steps), -1, len(m))
        offsets = m - m[scores.argmax(2), None]
        counts = self.segment_counts[:: len(m), None]
        leakage = bound_side_lobe(scores.max(2, keepdims=True), counts, offsets * bins)
        # The loudest m of each n is real. The others may be its side lobes, or the same line.
        net = np.where(offsets == 0, scores, (scores - leakage) * (bins > RESOLUTION_BINS))
        return compute_sideband_evidence(net).sum((1, 2))

    def _compute_axes(self, orbit: LinearizedOrbit, power: np.ndarray) -> np.ndarray:
        count = max(round(np.ptp(orbit.t) / self.power_map.segment_duration), 2)
        mismatch = self.plan.settings.harmonic_sum_mismatch
        return orbit.compute_box_shape(self.tracks, power, mismatch, count, count).axes

    def find_better_orbit(
        self, interval: tuple[float, float], random: np.random.Generator
    ) -> np.ndarray | None:
        """Return an orbit with clearly more power that keeps the tracks detected in `interval`."""
        orbit, settings, origin = (
            self.orbit,
            self.plan.settings,
            np.zeros((1, len(self.orbit.position))),
        )
        scores = self.score_tracks(origin)[0]
        threshold = min(settings.constrained_track_score, scores.max() - 1)
        detected = np.maximum(scores - threshold, 0) ** 2
        wide = self._compute_axes(orbit.restrict_power(*interval), detected)
        fine = self._compute_axes(orbit, np.ones(len(self.tracks)))
        template_count = np.linalg.svdvals(np.linalg.solve(fine, wide)).clip(1).prod()
        max_count = settings.max_harmonic_sum_trials * self.plan.effort
        count = int(np.clip(32 * template_count, _BATCH_SIZE, max_count))
        group_size = _BATCH_SIZE // _ELITE_COUNT

        def draw_elite(centres: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sizes = np.exp(random.uniform(np.log(0.1), 0, (len(centres), 1)))
            steps = centres + sizes * random.normal(size=centres.shape) @ axes.T
            fractions = orbit.tangent.fractions + steps @ orbit.tangent.fraction_slopes.T
            is_in_prior = np.abs(fractions - 0.5).max(1) < 0.52  # the slopes are approximate
            steps = np.r_[centres[::group_size][:_ELITE_COUNT], steps[is_in_prior]]
            evidence = self.compute_evidence(steps)
            best = np.resize(np.argsort(-evidence)[:_ELITE_COUNT], _ELITE_COUNT)
            return steps[best], evidence[best]

        steps, evidence = draw_elite(np.repeat(origin, count, 0), wide)
        for axes in (0.2 * wide + fine, fine, fine):
            steps, evidence = draw_elite(np.repeat(steps, group_size, 0)[:-_ELITE_COUNT], axes)
        gain = evidence[0] - self.compute_evidence(origin)[0]
        if gain < settings.min_harmonic_sum_gain + np.log(count):
            return None
        power = np.maximum(self.score_tracks(steps[:1])[0], 1) ** 2
        return orbit.fit_orbits(steps[:1], [orbit.tangent.source], self.tracks, power)[0].position

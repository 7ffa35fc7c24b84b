"""Chooses harmonics, band and segments for a prior, by studying sources drawn from it."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array

from .._jax.batching import map_in_batches
from .._jax.compiling import jit_unoptimized
from .._jax.numerics import join_trees
from ..constants import YEAR
from ..data.container import Data
from ..data.whitening import MIN_ANALYSIS_FREQUENCY
from ..detectors.detector import AbstractDetector
from ..detectors.view import DetectorFrameOrbit
from ..errors import InputError
from ..prior import Prior
from ..waveform.harmonics import Multiplets
from ..waveform.inspiral import Inspiral
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .segments import MAX_JERK, Layout, compute_table_row

NYQUIST_MARGIN_FACTOR = (
    1.04  # a segment with its middle this far up may still begin within the data's band
)
MAX_TABLE_BYTES = 4e9
_DRAW_COUNT = 256
_MAX_DRAW_ROUNDS = 100
_TIME_COUNT = 32
_BATCH_SIZE = 16
_MAX_SEGMENT_DURATION = YEAR / 60  # the response must change little within one
_MAX_MULTIPLET_COUNT = 200
_MAX_PADDING_FACTOR = 1.35  # so much more work costs a sampler less than compiling again does


@dataclasses.dataclass(frozen=True)
class TrackStatistics:
    """Sources from all over a prior, as one detector receives them. Arrays are NumPy's."""

    t: np.ndarray  # (source, time), from the first to the last moment of signal
    frequencies: np.ndarray  # (source, 3, time)
    e: np.ndarray  # (source, time)
    n: np.ndarray  # (multiplet,)
    l: np.ndarray
    power: np.ndarray  # (source, multiplet, time), as a fraction of each source's SNR^2
    end: np.ndarray  # (source,), the time of plunge
    e_folds_to_plunge: np.ndarray  # (source,), e-folds of the time left, from t = 0 to the plunge
    e_folds_in_data: np.ndarray  # (source,), the same within the data
    m: np.ndarray  # the index of each sideband

    def select_loudest(self, power_lost: float) -> np.ndarray:
        """The smallest set of multiplets, loudest first, that omits at most `power_lost`."""
        power_fractions = self.power.sum(2)
        order = np.argsort(-power_fractions.max(0) - power_fractions.mean(0), kind="stable")
        lost = (1 - np.cumsum(power_fractions[:, order], 1)).max(0)
        return order[: 1 + np.sum(lost > power_lost)] if power_lost else order

    def combine_fundamentals(self, chosen: np.ndarray, fundamentals: np.ndarray) -> np.ndarray:
        """Combine (source, 3, time) into (source, multiplet, m, time)."""
        indices = np.broadcast_arrays(self.n[chosen, None], self.l[chosen, None], self.m)
        return np.einsum("kfm,skt->sfmt", indices, fundamentals)

    def compute_time_derivative(self, values: np.ndarray) -> np.ndarray:
        """The time derivative of (source, 3, time)."""
        steps = np.gradient(self.t, axis=-1, edge_order=2)[:, None]
        return np.gradient(values, axis=-1, edge_order=2) / steps


@jit_unoptimized
def _compute_track_power(
    batch: tuple[AbstractSource, Inspiral, Array],
    model: AbstractModel,
    detector: AbstractDetector,
    group: Multiplets,
    nyquist: Array,
) -> tuple[Array, ...]:
    def compute_source_power(element: tuple[AbstractSource, Inspiral, Array]) -> tuple[Array, ...]:
        view = DetectorFrameOrbit(element[0], model, detector, *element[1:])
        tracks = view.compute_tracks(group, jnp.float32)
        is_included = jnp.abs(group.combine_fundamentals(view.frequencies)) < nyquist
        power = jnp.where(is_included, tracks.dot(tracks), 0).sum((0, 1, 3))
        return power, view.frequencies, view.orbit.e, model.get_max_harmonic(view.orbit).max()

    return jax.vmap(compute_source_power)(batch)


def compute_prior_statistics(data: Data, prior: Prior) -> TrackStatistics:
    prior.model.require_likelihood_support()
    prior.require_reference_time(data.t0)
    # Extremes lie on the faces of the box. The fixed seed makes the tables repeatable.
    random, parts, is_included = np.random.default_rng(0), [], 0
    # Where most have plunged before the data begin, more are drawn.
    while is_included < _DRAW_COUNT / 2 and len(parts) < _MAX_DRAW_ROUNDS:
        parts.append(prior.draw_inspirals(random, _DRAW_COUNT, 0.3, data.t0))
        is_included += np.sum(parts[-1][1].end > data.t0 + 1e-3 * data.duration)
    drawn = join_trees(np.concatenate, parts)
    active_first = np.argsort(drawn[1].end <= data.t0 + 1e-3 * data.duration, kind="stable")
    return compute_track_statistics(
        data, prior.model, *jax.tree.map(lambda x: x[active_first[:_DRAW_COUNT]], drawn)
    )


def compute_track_statistics(
    data: Data, model: AbstractModel, sources: AbstractSource, inspirals: Inspiral
) -> TrackStatistics:
    """The statistics of a batch of sources, from their `Prior.solve_inspirals`."""
    first = np.maximum(np.asarray(inspirals.begin), data.t0)
    last = np.minimum(np.asarray(inspirals.end), data.t0 + data.duration)
    is_included = last - first > 1e-3 * data.duration
    if not is_included.any():
        raise InputError("the prior is empty: its sources all plunge before the data begin")
    # Draws without signal are replaced by copies of the rest, so that shapes do not change.
    index = np.resize(np.flatnonzero(is_included), len(is_included))
    sources, inspirals, first, last = jax.tree.map(
        lambda leaf: leaf[index], (sources, inspirals, first, last)
    )
    time_map = inspirals.time_map
    left = time_map.timescale + np.maximum(time_map.stop - last, 0)
    e_folds = np.log1p((last - first) / left)
    t = last[:, None] - left[:, None] * np.expm1(e_folds[:, None] * np.linspace(1, 0, _TIME_COUNT))

    groups = jax.tree.map(np.asarray, model.list_harmonics(sparse=False))
    nyquist, powers = np.asarray(0.5 / data.dt), []
    for row in range(len(groups.n)):
        group = jax.tree.map(lambda leaf, row=row: leaf[row], groups)
        power, frequencies, e, max_n = map_in_batches(
            lambda batch, group=group: _compute_track_power(
                batch, model, data.detector, group, nyquist
            ),
            (sources, inspirals, t),
            _BATCH_SIZE,
        )
        powers.append(power * (group.weight * (group.n <= max_n[:, None]))[..., None])
        if group.n.max() >= max_n.max():
            break
    else:
        raise InputError("the prior reaches e > 0.9, beyond the default model; narrow it")
    power = np.concatenate(powers, 1) * np.gradient(t, axis=1)[:, None]
    n, l, weight = (x.ravel()[: power.shape[1]] for x in (groups.n, groups.l, groups.weight))
    real, total = (weight > 0) & (n <= max_n.max()), power.sum((1, 2))
    if not (is_included := total > 0).any():
        raise InputError(f"the prior's sources all lie above the data's Nyquist {nyquist:.3g} Hz")
    e_folds_to_plunge = np.log1p((time_map.stop - time_map.start) / time_map.timescale)
    power_fractions = power[is_included][:, real] / total[is_included, None, None]
    rest = (np.asarray(x)[is_included] for x in (inspirals.end, e_folds_to_plunge, e_folds))
    return TrackStatistics(
        t[is_included],
        frequencies[is_included],
        e[is_included],
        n[real],
        l[real],
        power_fractions,
        *rest,
        m=groups.m,
    )


class Resolution(eqx.Module):
    """How finely a source must be sampled. Its fields are static."""

    orbit_knots: int = eqx.field(static=True)
    response_knots: int = eqx.field(static=True)
    m_offset_count: int = eqx.field(
        static=True
    )  # the sideband count if the m of a multiplet interfere, else 1
    analysis_band: tuple[float, float] = eqx.field(static=True)  # Hz
    eccentricities: tuple[float, float] = eqx.field(
        static=True
    )  # for which the harmonics are valid


def choose_resolution(statistics: TrackStatistics, chosen: np.ndarray, data: Data) -> Resolution:
    spans, e_folds = statistics.t[:, -1] - statistics.t[:, 0], statistics.e_folds_in_data
    f = statistics.combine_fundamentals(chosen, statistics.frequencies)
    nyquist = 0.5 / data.dt
    # The response has harmonics of the year, more at high frequency; the time map compresses them.
    annual_cycles = (
        spans / YEAR * np.sqrt(e_folds / -np.expm1(-e_folds)) * (1 + 33 * min(f.max(), nyquist))
    )
    knots = np.max(4 + 3 * e_folds + 15 * annual_cycles)
    if f.max() > nyquist:
        knots = max(knots, 48)
    precessions = np.trapezoid(statistics.frequencies[:, 2], statistics.t).min()
    eccentricity_margin = 0.03 + 0.1 * np.ptp(statistics.e)
    return Resolution(
        orbit_knots=min(4 * math.ceil((10 + 3 * statistics.e_folds_to_plunge.max()) / 4), 48),
        response_knots=8 * math.ceil(knots / 8),
        m_offset_count=1
        if precessions > 400
        else len(statistics.m),  # cross terms fall as 1 / (pi precessions)
        analysis_band=(MIN_ANALYSIS_FREQUENCY, nyquist),
        eccentricities=(
            float(statistics.e.min() - 2 * eccentricity_margin),
            float(statistics.e.max() + eccentricity_margin),
        ),
    )


def match_shapes(
    statistics: TrackStatistics, prior_statistics: TrackStatistics, data: Data
) -> tuple[TrackStatistics, Resolution]:
    """`statistics` and its resolution, padded to the prior's sizes if those are little larger."""

    def round_up(own: int, prior_size: int) -> int:
        return prior_size if own <= prior_size <= _MAX_PADDING_FACTOR * own else own

    if extra := round_up(len(statistics.n), len(prior_statistics.n)) - len(statistics.n):
        power = np.pad(statistics.power, ((0, 0), (0, extra), (0, 0)))
        statistics = dataclasses.replace(
            statistics, n=prior_statistics.n, l=prior_statistics.l, power=power
        )
    own, prior_size = (
        choose_resolution(x, np.arange(len(x.n)), data) for x in (statistics, prior_statistics)
    )
    return statistics, dataclasses.replace(
        own,
        orbit_knots=round_up(own.orbit_knots, prior_size.orbit_knots),
        response_knots=round_up(own.response_knots, prior_size.response_knots),
    )


def compute_typical_jerk(power_fractions: Array, jerks: Array) -> Array:
    """The f'' that limits a segment, from that of each track (multiplet, m, time).

    Faint multiplets may be followed less closely.
    """
    return (power_fractions[:, None, None] ** 0.25 * abs(jerks)).max((-3, -2))


def choose_layout(
    statistics: TrackStatistics, chosen: np.ndarray, data: Data, budget: float, power_lost: float
) -> Layout:
    """The longest segments that are accurate and whose tables fit in `budget` bytes, if any do."""
    if len(chosen) > _MAX_MULTIPLET_COUNT:
        limit = len(statistics.m) * _MAX_MULTIPLET_COUNT
        raise InputError(f"the prior needs over {limit} harmonics; narrow it or set n_max")
    chirps = statistics.compute_time_derivative(statistics.frequencies)
    f, chirp, jerk = (
        statistics.combine_fundamentals(chosen, x)
        for x in (statistics.frequencies, chirps, statistics.compute_time_derivative(chirps))
    )
    is_included = (f > MIN_ANALYSIS_FREQUENCY) & (f < NYQUIST_MARGIN_FACTOR * 0.5 / data.dt)
    chirp, jerk = chirp * is_included, jerk * is_included
    steepest = np.abs(chirp).max((1, 2))
    falling = np.max(-chirp.min((1, 2)) / np.maximum(steepest, 1e-30), initial=0)
    jerk = np.asarray(compute_typical_jerk(statistics.power.sum(2).max(0)[chosen], jerk))  # pyright: ignore

    margin = 0.08 * f[is_included].max() + 200 / data.duration + abs(data.detector.sideband)
    first_bin = max(math.floor((f[is_included].min() - margin) * data.duration), 0)
    width = (f[is_included].max() + margin) * data.duration - first_bin

    def make_layout(counts: list[int], max_row: int, segment_capacity: int) -> Layout:
        needed = np.floor(
            1.2 * compute_table_row(steepest.max(), data.duration / np.array(counts)) + 0.5
        )
        last = [*np.minimum(needed[:-1], max_row), needed[-1]]
        first = [np.floor(min(1.2 * falling, 1) * (row + 0.5) + 0.5) for row in last]
        rows = tuple((-int(a), int(b)) for a, b in zip(first, last, strict=True))
        size = scipy.fft.next_fast_len(max(math.ceil(width / counts[-1]), 2), real=True) or 0
        return Layout(
            data.t0, data.duration, first_bin, size * counts[-1], (*counts,), rows, segment_capacity
        )

    def count_segments(jerk: np.ndarray | float) -> int:
        min_count = data.duration * max(np.cbrt(jerk / MAX_JERK), 1 / _MAX_SEGMENT_DURATION)
        return 8 * math.ceil(max(min_count, 32) / 8)

    stop = data.t0 + data.duration
    if statistics.end.min() > stop + 0.1 * data.duration and statistics.t[:, 0].max() < data.t0 + 1:
        count = count_segments(jerk.max())
        while (
            make_layout([count], 0, count).bytes > budget
            and make_layout([count], 0, 0).rows[0][1] > 1
        ):
            count = 8 * math.ceil(count * 1.1 / 8)
        return _require_size_limit(make_layout([count], 0, count))

    # What is left between the last segment and the plunge is lost. A likelihood that may lose
    # more power in its harmonics stops sooner, and so has fewer segments to look up.
    parts = 8000 if power_lost > 1e-3 else 30_000
    shortest = max(
        np.quantile(statistics.t[:, -1] - statistics.t[:, 0], 0.05) / parts, data.duration / width
    )
    for max_row in (48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1, 0):
        max_length_squared = (max_row + 0.5) / compute_table_row(
            np.quantile(steepest[:, 0], 0.5), 1.0
        )
        counts = [
            max(
                count_segments(np.median(jerk[:, 0])),
                8 * math.ceil(data.duration / max_length_squared**0.5 / 8),
            )
        ]
        while (length := data.duration / counts[-1]) > 2 * shortest:
            limited = compute_table_row(steepest.max(), length) > max_row + 0.5
            exceeds_limits = limited or jerk.max() * length**3 > MAX_JERK or length < 4 * shortest
            counts.append(counts[-1] * (2 if exceeds_limits else 4))
        if (trial := make_layout(counts, max_row, 0)).bytes <= budget:
            break
    usage = np.asarray(_compute_usage(_require_size_limit(trial), statistics.t, steepest, jerk))
    segment_capacity = 1.15 * (usage[:, 1] - usage[:, 0]).sum(1).max() + 3 * len(counts)
    return make_layout(counts, max_row, 8 * math.ceil(segment_capacity / 8))


@jit_unoptimized
def _compute_usage(layout: Layout, t: np.ndarray, chirp: np.ndarray, jerk: np.ndarray) -> Array:
    return jax.vmap(layout.compute_usage)(t, chirp, jerk, t[:, 0], t[:, -1])  # pyright: ignore


def _require_size_limit(layout: Layout) -> Layout:
    if layout.bytes > MAX_TABLE_BYTES:
        raise InputError(
            f"this prior needs {layout.bytes / 1e9:.1f} GB of tables, over the limit of "
            f"{MAX_TABLE_BYTES / 1e9:.0f} GB; narrow it or use less data"
        )
    return layout

"""Extends track seeds to complete tracks by a beam search: perturb each, and keep the best."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.batching import map_in_batches, map_in_chunks, scale_batch_size
from ..._jax.compiling import jit
from ..._jax.numerics import materialize
from .power_map import COLUMNS_PER_BIN, MIN_TRACK_SEGMENTS, NOISE_LEVEL, PowerMap, Track
from .templates import (
    FREE_PARAMETER_COUNT,
    PARAMETER_LIMITS,
    TYPICAL_CUBIC_TERM,
    evaluate_template,
)

TRACK_ERROR_BINS = 0.1  # the typical frequency error of an extended track
_GROUP_SIZE = 12  # proposals; each template has two groups, and the best of each joins the beam
_TEMPLATE_BATCH_SIZE = 8192
_TARGET_SIGNIFICANCE = 6.0  # of the faintest track that stands out from the trials
_PERTURBATION_COLUMNS = 0.2 * COLUMNS_PER_BIN  # small enough to keep the power already found
_MIN_RANGE_SEGMENTS = 6  # fewer do not constrain a template's five parameters
_MIN_BEAM_WIDTH = 256
_FINAL_STEP_COUNT = 10


@jit
def _find_best_segment_ranges(power_map: PowerMap, templates: Array, penalties: Array) -> Array:
    """Return (score, start_index, stop_index) for each of `templates`.

    The score is the maximum, over contiguous segment ranges, of sum(level - penalty): a CUSUM.
    """

    def scan_template(inputs: tuple[Array, Array]) -> Array:
        template, penalty = inputs
        parameters = materialize(list(template))

        def add_segment(state: tuple[Array, ...], segment: Array) -> tuple[tuple[Array, ...], None]:
            total, opened, best, start, stop = state
            x = segment.astype(np.float32)
            track = materialize(evaluate_template(parameters, x, jnp))
            index, is_inside = materialize(power_map.locate_cells(segment, *track))
            excess = materialize(power_map.read_levels(index))[0] - penalty
            total = materialize(total + jnp.where(is_inside, excess, -1e-3))
            is_record = total > best
            current = (jnp.maximum(total, 0), jnp.where(total > 0, opened, x + 1))
            ends = (jnp.where(is_record, opened, start), jnp.where(is_record, x + 1, stop))
            return (*current, jnp.maximum(total, best), *ends), None

        initial, segments = (0 * parameters[0],) * 5, jnp.arange(power_map.segment_count)
        return jnp.stack(jax.lax.scan(add_segment, initial, segments)[0][2:])

    return map_in_chunks(scan_template, (templates, penalties), 2048)


def _compute_proposal_factors(templates: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return matrices (template, 5, 5) from unit normals to changes that `ranges` allow."""
    segments = ranges[:, :1] + np.diff(ranges) * (np.arange(8) + 0.5) / 8 - 0.5
    f0, ones = templates[:, 0], np.ones(len(templates))
    shape_scales = np.outer(ones, [0.25, TYPICAL_CUBIC_TERM, 0.05])
    scales = np.c_[30 * ones, 30 / (f0 * np.diff(ranges)[:, 0]), shape_scales]
    perturbed = templates[:, None] + 1e-4 * scales[..., None] * np.eye(FREE_PARAMETER_COUNT, 6)
    changes = evaluate_template(perturbed.T[..., None], segments)[0]
    changes -= evaluate_template(templates.T[..., None], segments)[0]
    slopes = changes.swapaxes(0, 1) / (1e-4 * _PERTURBATION_COLUMNS)
    precision = slopes @ slopes.swapaxes(1, 2) / 8
    precision += np.eye(FREE_PARAMETER_COUNT) * (1 + 1e-12 * precision.max((1, 2), keepdims=True))
    return scales[..., None] * np.linalg.inv(np.linalg.cholesky(precision)).swapaxes(1, 2)


def _select_distinct(templates: np.ndarray, results: np.ndarray, segment_count: int) -> np.ndarray:
    """Return the best index of each group that passes through the same two bins, best first."""
    eighth = np.round(results[:, 1:].mean(1, keepdims=True) * 8 / segment_count)
    segments = (eighth + np.array([-1, 1])) * segment_count / 8
    f, _ = evaluate_template(templates.T[..., None], segments)
    keys = np.c_[eighth, np.round(f / COLUMNS_PER_BIN)].astype(int) @ [1, 2**4, 2**32]
    order = np.argsort(-results[:, 0], kind="stable")
    return order[np.sort(np.unique(keys[order], return_index=True)[1])]


def list_beam_widths(seed_count: int, track_count: int) -> list[int]:
    """Return the number of templates that are perturbed at each step."""
    final_width = max(track_count, _MIN_BEAM_WIDTH)
    widths = [int(seed_count * 0.7**step) for step in range(40)]
    return [width for width in widths if width > final_width] + [final_width] * _FINAL_STEP_COUNT


def extend_tracks(
    power_map: PowerMap, seeds: np.ndarray, max_tracks: int, random: np.random.Generator
) -> list[Track]:
    """Return up to `max_tracks` distinct tracks, best first, from seeds that each fit a part."""
    segment_count, free = power_map.segment_count, slice(FREE_PARAMETER_COUNT)
    if not len(seeds):
        return []
    # Midway between the levels of the noise and of a track, the CUSUM is a likelihood ratio.
    min_penalty = NOISE_LEVEL * (1 + _TARGET_SIGNIFICANCE / np.sqrt(8 * segment_count))

    def score_templates(batch: np.ndarray, penalty: np.ndarray | float = min_penalty) -> np.ndarray:
        return map_in_batches(
            lambda rows: _find_best_segment_ranges(power_map, *rows),
            (batch.astype(np.float32), np.full(len(batch), penalty, np.float32)),
            scale_batch_size(_TEMPLATE_BATCH_SIZE),
        )

    templates = seeds.copy()
    templates[:, free] = templates[:, free].clip(*PARAMETER_LIMITS)
    results = score_templates(templates)
    sizes = np.tile(np.geomspace(0.1, 1.2, _GROUP_SIZE), 2)
    for width in list_beam_widths(len(templates), max_tracks):
        kept = _select_distinct(templates, results, segment_count)[:width]
        templates, results = templates[kept], results[kept]
        shortfall = np.maximum(_MIN_RANGE_SEGMENTS - np.diff(results[:, 1:]), 0)
        ranges = results[:, 1:] + shortfall * np.array([-1, 0])
        draws = sizes * random.normal(size=(FREE_PARAMETER_COUNT, len(sizes)))
        changes = (_compute_proposal_factors(templates, ranges) @ draws).swapaxes(1, 2)
        proposals = np.repeat(templates[:, None], len(sizes), 1)
        proposals[..., free] = (proposals[..., free] + changes).clip(*PARAMETER_LIMITS)
        proposals = proposals.reshape(-1, 6)
        scored = score_templates(proposals)
        best = scored[:, 0].reshape(-1, _GROUP_SIZE).argmax(1)
        best += np.arange(0, len(scored), _GROUP_SIZE)
        templates, results = np.r_[templates, proposals[best]], np.r_[results, scored[best]]

    order = np.argsort(-results[:, 0], kind="stable")
    # Raise each penalty to the mean of the noise level and the track's level, so that the range of
    # a high-SNR track excludes noise-only segments at both ends.
    penalties = np.full(len(templates), min_penalty)
    for _ in range(3):
        level = penalties + results[:, 0] / np.maximum(results[:, 2] - results[:, 1], 1)
        penalties = np.maximum((NOISE_LEVEL + level) / 2, min_penalty)
        results = score_templates(templates, penalties)
    return _build_distinct_tracks(power_map, templates[order], results[order, 1:], max_tracks)


def _build_distinct_tracks(
    power_map: PowerMap, templates: np.ndarray, ranges: np.ndarray, max_tracks: int
) -> list[Track]:
    """Return the first tracks that share under half of their segments with an earlier one."""
    index, bin_width = np.arange(power_map.segment_count), power_map.bin_width
    f = evaluate_template(templates.T[..., None], index)[0] / power_map.columns_per_hz
    is_included = (index >= ranges[:, :1]) & (index < ranges[:, 1:])
    is_kept = np.zeros(len(f), bool)
    for i in np.flatnonzero(is_included.sum(1) >= MIN_TRACK_SEGMENTS):
        # Only tracks that are near in the middle of its range can share most of it.
        middle = int(ranges[i].mean())
        near = np.flatnonzero(is_kept & (np.abs(f[:, middle] - f[i, middle]) < 4 * bin_width))
        is_shared = (np.abs(f[near] - f[i]) < bin_width) & is_included[near] & is_included[i]
        is_kept[i] = is_shared.sum(1).max(initial=0) < 0.5 * is_included[i].sum()
    kept = np.flatnonzero(is_kept)[:max_tracks]
    return [Track.from_frequencies(power_map, f[i], is_included[i]) for i in kept]

"""SNRs, errors and statuses for a block of sources, in batches of one size."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._io.checkpoints import Checkpoints
from .._jax.batching import map_with_checkpoints
from .._jax.compiling import jit
from ..forecast.fisher import Fisher, compute_observed_fisher
from ..forecast.observation import ObservationConfig
from ..forecast.snr import compute_observed_snr
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from ..waveform.status import Cause


def list_result_columns(model: AbstractModel, with_errors: bool) -> tuple[str, ...]:
    sigma_names = (f"sigma_{name}" for name in model.source_class.get_names())
    return ("snr", *sigma_names, "sky_area_deg2", "condition") if with_errors else ("snr",)


def _compute_snr_columns(
    campaign: ObservationConfig, sources: AbstractSource
) -> tuple[np.ndarray, Array]:
    snr, status = compute_observed_snr.with_status(jax.device_put(sources), campaign)
    return np.asarray(snr)[:, None], status.code


def _compute_fisher_columns(
    campaign: ObservationConfig, sources: AbstractSource
) -> tuple[Array, Array]:
    names = sources.get_names()
    prior_widths = np.full(len(names), np.inf)
    fisher, status = compute_observed_fisher.with_status(
        jax.device_put(sources), campaign, names, prior_widths
    )
    return _stack_columns(fisher), status.code


@jit
def _stack_columns(fisher: Fisher) -> Array:
    columns = jnp.column_stack([fisher.snr, fisher.sigma.values, fisher.sky_area, fisher.condition])
    return jnp.where(jnp.isnan(columns[:, :1]), jnp.nan, columns)


def forecast_block(
    source: AbstractSource,
    campaign: ObservationConfig,
    with_errors: bool,
    checkpoints: Checkpoints,
    on_progress: Callable[[int], None],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of `list_result_columns`, and the `Cause`, for each batch element.

    Elements that are NaN are skipped. `on_progress` receives the number of newly completed ones.
    """
    evaluate = _compute_fisher_columns if with_errors else _compute_snr_columns
    chunk = (compute_observed_fisher if with_errors else compute_observed_snr).chunk
    column_count = len(list_result_columns(campaign.model, with_errors))
    results = np.full((*source.shape, column_count), np.nan)
    codes = np.full(source.shape, Cause.INVALID_PARAMETERS)
    order = np.argsort(campaign.model.estimate_relative_cost(source, float(campaign.start)))
    order = order[np.isfinite(np.asarray(source.get_distance()))[order]]
    on_progress(len(codes) - len(order))
    if len(order):
        evaluate_batch = functools.partial(evaluate, campaign)
        results[order], codes[order] = map_with_checkpoints(
            evaluate_batch, source, order, chunk, checkpoints, on_progress
        )
    return results, codes

"""The search paper's own method, for comparison with the default.

Independent swarms maximise the fully coherent statistic of ten harmonics, in physical coordinates.
The angles and the distance of each run's best source are then fitted again, with every harmonic.
"""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._io.progress import Progress, ignore_progress
from ..data.container import Data
from ..errors import InputError, require_key, require_positive
from ..inference.swarm import SwarmSettings, swarm
from ..likelihood.lags import convert_lags, maximize_over_lags
from ..likelihood.statistics import Likelihood
from ..prior import Prior
from ..waveform.source import AbstractSource
from ..waveform.status import Cause
from ..waveform.trajectory import at_time

ITERATION_COUNT = 15_000
_MULTIPLETS = ((2, 2), (3, 2))  # n and l of the ten harmonics
PAPER_TRACKS = np.array([(*x, m) for x, m in itertools.product(_MULTIPLETS, range(-2, 3))])
_LAGGED_NAMES = ("nu0", "t_plunge")  # the 7-D statistic replaces either by a shift in time
_MAX_LAG_COUNT = 20_000  # a run then takes hours
_KNOT_COUNT = 16  # enough to decide the prior's cuts


def paper_method(
    data: Data,
    prior: Prior,
    *,
    dimensions: int,
    key: Array,
    effort: float = 1.0,
    progress: Progress = ignore_progress,
    runs: int = 4,
    lags: ArrayLike | None = None,
) -> tuple[list[tuple[AbstractSource, float]], int]:
    """Return each run's source and SNR, best first, and the number of evaluations of the statistic.

    Args:
        dimensions: 8, or 7 to fix nu0 at the middle of its range and shift the template in time.
        effort: multiplies the paper's 15,000 iterations.
        lags: as for `Likelihood.maximize`. By default they span the prior's range of nu0.
    """
    require_key(key)
    require_positive("effort", effort)
    if dimensions not in (7, 8):
        raise InputError(f"the paper's method has 7 or 8 dimensions, not {dimensions!r}")
    if dimensions == 8 and lags is not None:
        raise InputError("lags belong to the 7-D statistic; give dimensions=7")
    ranges = {name: (allowed.low, allowed.high) for name, allowed in prior.ranges.items()}
    uniform = prior.replace(**ranges)
    axis_names = prior.names[: len(prior.intrinsic_names) + 2]
    if dimensions == 7:
        lagged_name = next((name for name in _LAGGED_NAMES if name in axis_names), None)
        if lagged_name is None:
            raise InputError("the paper's 7-D method needs a prior over nu0 or t_plunge")
        axis_names = tuple(name for name in axis_names if name != lagged_name)
        lags = _count_lags(uniform, lagged_name, data.dt) if lags is None else lags
    progress("Building tables", 0)
    complete = Likelihood(data, prior, power_lost=0)
    progress("Building tables", 1)

    lag_times = None if lags is None else convert_lags(lags, data.dt)
    fitness = _PaperStatistic(complete.restricted(_MULTIPLETS), uniform, lag_times, axis_names)
    settings = SwarmSettings(iterations=max(round(effort * ITERATION_COUNT), 1))
    box = np.zeros(len(axis_names)), np.ones(len(axis_names))

    fits, stage = [], f"The paper's {dimensions}-D swarms"
    for run, run_key in enumerate(jax.random.split(key, runs)):
        progress(stage, run / runs)
        result = swarm(fitness, *box, key=run_key, settings=settings, has_aux=True)
        if np.isfinite(float(result.fitness[0])):
            source = result.particle_aux[0, int(result.particle_fitness.argmax())]
            rho, source = complete.maximize(at_time(source, data.t0, model=prior.model))
            fits.append((source, float(rho) ** 0.5))
    progress(stage, 1)
    if not fits:
        raise InputError("the swarms found no source in the prior that the tables cover")
    evaluation_count = runs * settings.particles * int(settings.iterations)
    return sorted(fits, key=lambda fit: -fit[1]), evaluation_count


class _PaperStatistic(eqx.Module):
    """rho at a point of the unit cube over `axis_names`, and the source that attains it."""

    likelihood: Likelihood
    prior: Prior
    lags: Array | None
    axis_names: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, position: Array) -> tuple[Array, AbstractSource]:
        fractions = dict(zip(self.axis_names, position, strict=True))
        source = self.prior.from_unit(jnp.array([fractions.get(k, 0.5) for k in self.prior.names]))
        if self.lags is None:
            inspiral = self.likelihood.bank.solve_inspiral(source)
            (rho, best), cause = self.likelihood.maximize_single(source, inspiral)
        else:
            (rho, best), cause = maximize_over_lags(self.likelihood, source, self.lags)
        is_valid = (cause < Cause.ALREADY_PLUNGED) & _passes_cuts(self.prior, best)
        return jnp.where(is_valid, rho, -np.inf), best


def _passes_cuts(prior: Prior, source: AbstractSource) -> Array | bool:
    if not prior.cut_names:
        return True
    inspiral = prior.model.solve_inspiral(
        source, jnp.array(prior.t_ref), jnp.array(np.inf), _KNOT_COUNT
    )
    values, ranges = prior.compute_values(source, inspiral), prior.ranges
    passes = [(values[k] >= ranges[k].low) & (values[k] <= ranges[k].high) for k in prior.cut_names]
    return jnp.all(jnp.stack(passes))


def _count_lags(prior: Prior, name: str, dt: float) -> int:
    """Return the samples in which the middle of the prior crosses the range of `name`."""
    seconds = prior.ranges[name].width
    if name != "t_plunge":
        middle = prior.from_unit(jnp.full(len(prior.names), 0.5))
        earlier = at_time(middle, prior.t_ref - dt, model=prior.model)
        change = float(getattr(middle, name) - getattr(earlier, name))
        if not change > 0:
            raise InputError("the middle of the prior has plunged, so it cannot be shifted in time")
        seconds *= dt / change
    if (count := 2 * int(seconds / dt / 2) + 1) > _MAX_LAG_COUNT:
        raise InputError(
            f"the 7-D method would need {count:,} lags to cross this range of {name}, and takes at "
            f"most {_MAX_LAG_COUNT:,}; narrow the range or use the 8-D method"
        )
    return count

"""A survey: the plunges that occur while a detector observes, and its detection rule."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from .._io.checkpoints import NO_CHECKPOINTS, Checkpoints
from .._io.printing import format_fields
from .._jax.batching import map_in_batches, map_in_chunks, map_with_checkpoints
from .._jax.compiling import jit
from .._jax.devices import call_sharded, get_chunk_factor
from ..constants import YEAR
from ..cosmology import Cosmology, default_cosmology, from_source_frame
from ..detectors.network import Network
from ..errors import InputError, is_concrete, require_positive
from ..forecast.snr import snr
from ..models.registry import DEFAULT_MODEL
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .population import Population
from .schema import REDSHIFT, PopulationSchema, get_schema

# Arrays of one length: the population's parameters, the plunge time, the directions and the phases.
Plunges = Mapping[str, np.ndarray]

_SOURCE_BATCH_SIZE = 128  # plunges converted to sources at a time
_SNR_BATCH_SIZE = 16


class Survey(eqx.Module):
    """A detector, or a network, that observes for `duration` [s].

    It counts the sources that plunge in that time, and detects one if its SNR plus a unit normal
    fluctuation exceeds `threshold`. Mock events and the selection function both use this rule.
    """

    detector: Network = eqx.field(converter=Network, kw_only=True)
    duration: float = eqx.field(default=5 * YEAR, kw_only=True)
    threshold: float = eqx.field(default=15.0, kw_only=True)
    model: AbstractModel = eqx.field(default=DEFAULT_MODEL, kw_only=True)
    cosmology: Cosmology = eqx.field(default_factory=default_cosmology, kw_only=True)

    def __check_init__(self) -> None:
        require_positive("duration", self.duration)
        require_positive("threshold", self.threshold)

    def __repr__(self) -> str:
        if not is_concrete(self):
            return super().__repr__()
        fields = {"detector": " + ".join(map(repr, self.detector.detectors))}
        fields |= {"model": repr(self.model), "cosmology": repr(self.cosmology)}
        return format_fields(
            f"Survey of {self.years:.4g} years, above SNR {self.threshold:g}", fields
        )

    @property
    def years(self) -> float:
        return self.duration / YEAR

    @property
    def schema(self) -> PopulationSchema:
        return get_schema(self.model.source_class)

    def require_source_class(self, population: Population) -> None:
        """Check that `population` describes the parameters of this survey's model."""
        if differing := sorted(population.schema.limits.keys() ^ self.schema.limits.keys()):
            raise InputError(
                f"the population and the survey's model differ in {', '.join(differing)}; give "
                f"the population source_class={self.model.source_class.__name__}"
            )

    def detection_probability(self, snr: np.ndarray) -> np.ndarray:
        return ndtr(snr - self.threshold)

    @jit
    def create_sources(self, plunges: Plunges) -> AbstractSource:
        values: dict[str, Any] = dict(plunges)
        for cosine, angle in self.schema.inclinations.items():
            values[angle] = jnp.arccos(values.pop(cosine))
        return from_source_frame(**values, model=self.model, cosmology=self.cosmology)

    def snr(
        self,
        plunges: Plunges,
        progress: Callable[[float], None] | None = None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> np.ndarray:
        """Return each plunge's optimal SNR."""
        result = self.map_plunges(snr, plunges, _SNR_BATCH_SIZE, progress, checkpoints)
        require_finite(np.isfinite(result), plunges, "SNR")
        return result

    def map_plunges(
        self,
        function: Callable[..., Array],
        plunges: Plunges,
        batch_size: int,
        progress: Callable[[float], None] | None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> np.ndarray:
        """Return `function(source, duration=, detector=, model=)` for each plunge.

        `batch_size` is the number of plunges that one CPU device evaluates at a time.
        """
        if not len(plunges[REDSHIFT]):
            return np.zeros(0)
        columns = {name: np.asarray(values, float) for name, values in plunges.items()}
        checkpoints = checkpoints.bind_inputs(function.__name__, self, columns)
        sources = map_in_batches(
            self.create_sources, columns, _SOURCE_BATCH_SIZE * get_chunk_factor()
        )
        order, done_count = np.argsort(self.model.estimate_relative_cost(sources, 0.0)), 0

        def evaluate_batch(batch: AbstractSource) -> Array:
            return call_sharded(_map_sources, function, batch, self, batch_size)

        def report_progress(count: int) -> None:
            nonlocal done_count
            done_count += count
            if progress:
                progress(done_count / len(order))

        results = map_with_checkpoints(
            evaluate_batch, sources, order, batch_size, checkpoints, report_progress
        )
        return results[np.argsort(order)]


@jit
def _map_sources(
    function: Callable[..., Array],
    sources: AbstractSource,
    survey: Survey,
    chunk_size: int,
    shard: bool,
) -> Array:
    def evaluate_source(source: AbstractSource) -> Array:
        return function(
            source, duration=survey.duration, detector=survey.detector, model=survey.model
        )

    return map_in_chunks(evaluate_source, sources, chunk_size, shard=shard)


def require_finite(is_finite: np.ndarray, plunges: Plunges, quantity: str) -> None:
    """Reject plunges for which the model is invalid: omitting them would bias the fit."""
    if not is_finite.all():
        index = np.argmin(is_finite)
        values = ", ".join(f"{name} = {column[index]:.6g}" for name, column in plunges.items())
        raise InputError(
            f"the model gives no {quantity} for {values}; narrow the population's ranges"
        )

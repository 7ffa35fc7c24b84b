"""The measurement of each detected source, and its integral over a population.

Events have any one coordinate for each parameter, named as in `PopulationSchema.coordinates`. A
mass without the suffix `_source` is redshifted, as in a source.
"""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from .._io.printing import format_count, format_fields, format_range
from ..cosmology import Cosmology
from ..errors import InputError
from ..waveform.source import AbstractSource
from .event_coordinates import (
    compute_distance_limits,
    convert_to_redshift,
    convert_to_source_frame,
    select_coordinates,
)
from .integrals import Integrals
from .population import Population
from .schema import DEFAULT_SOURCE_CLASS, get_schema

if TYPE_CHECKING:
    import xarray

# The trapezoid rule with steps of 1.5 sigma integrates a Gaussian to 3e-4.
_NODE_COUNT, _QUADRATURE_HALF_WIDTH = 6, 4.5
_REPLICATE_COUNT = 2
# In standard deviations. Noise moves an event this far outside a range with probability 3e-7.
_MAX_RANGE_EXCESS = 5.0
_MAX_NORMAL_DEVIATE = 9.0  # ndtr rounds to 1 beyond this
# Square roots of primes are rationally independent, so these steps fill a cube evenly.
_LATTICE_STEPS = np.sqrt([n for n in range(2, 100) if all(n % k for k in range(2, n))])
_NO_EVENTS = "there are no events; a population needs at least one detection"


class _Quadrature(NamedTuple):
    """Arrays (replicate, node, event), and each event's number of replicates."""

    nodes: dict[str, np.ndarray]
    log_weight: np.ndarray
    replicate_counts: np.ndarray


def get_coordinate_units(source_class: type[AbstractSource]) -> dict[str, str]:
    schema, units = get_schema(source_class), source_class.get_units()
    return units | {schema.inverse_distance: f"1/{units[schema.distance]}"}


class AbstractEvents(eqx.Module):
    """A catalogue of detections."""

    coordinates: eqx.AbstractVar[tuple[str, ...]]
    labels: eqx.AbstractVar[tuple[str, ...]]

    def __len__(self) -> int:
        return len(self.labels)

    def _format_ranges(self, kind: str, values: Mapping[str, np.ndarray]) -> str:
        ranges = {name: format_range(x[np.isfinite(x)], ".4g") for name, x in values.items()}
        title = f"{format_count(len(self), 'event')}, {kind}"
        return format_fields(title, ranges, get_coordinate_units(DEFAULT_SOURCE_CLASS))

    @abc.abstractmethod
    def _create_quadrature(
        self, names: Sequence[str], population: Population, cosmology: Cosmology, refinement: int
    ) -> _Quadrature:
        """Return a rule for integrals over the coordinates `names`, at `population.constants`."""

    @abc.abstractmethod
    def _is_consistent(self, name: str, low: float, high: float) -> np.ndarray:
        """Return, for each event, whether its coordinate `name` may lie in [low, high]."""

    def integrals(
        self, population: Population, cosmology: Cosmology, refinement: int = 1
    ) -> Integrals:
        """Return each event's likelihood as a sum over nodes, for `HierarchicalLikelihood`."""
        if not len(self):
            raise InputError(_NO_EVENTS)
        names = select_coordinates(population, self.coordinates)
        supports = population.ranges | {k: (x, x) for k, x in population.constants.items()}
        for name in self.coordinates:
            if name in supports:
                self._require_inside(self._is_consistent(name, *supports[name]), [name], supports)
        nodes, log_weight, counts = self._create_quadrature(
            names, population, cosmology, refinement
        )
        points, log_jacobian = convert_to_source_frame(nodes, population.schema, cosmology)
        result = Integrals.from_points(population.ranges, points, log_weight + log_jacobian, counts)
        self._require_inside(
            np.isfinite(np.asarray(result.log_weight)).any((0, 1)), points, supports
        )
        return result

    def _require_inside(
        self,
        is_inside: np.ndarray,
        names: Iterable[str],
        supports: Mapping[str, tuple[float, float]],
    ) -> None:
        if not is_inside.all():
            ranges = ", ".join(f"{k} in [{supports[k][0]:g}, {supports[k][1]:g}]" for k in names)
            raise InputError(
                f"event {self.labels[np.argmin(is_inside)]} is outside the population, which has "
                f"{ranges}; give it a wider distribution"
            )


class GaussianEvents(AbstractEvents):
    """Events whose likelihoods are Gaussian in the named `coordinates`.

    `centre` is (event, coordinate) and `covariance` is (event, coordinate, coordinate).
    """

    coordinates: tuple[str, ...] = eqx.field(static=True)
    centre: np.ndarray
    covariance: np.ndarray
    labels: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        coordinates: Iterable[str],
        centre: ArrayLike,
        covariance: ArrayLike,
        labels: Iterable[object] | None = None,
    ) -> None:
        self.coordinates = tuple(coordinates)
        self.centre, self.covariance = np.asarray(centre, float), np.asarray(covariance, float)
        count, size = len(self.centre), len(self.coordinates)
        if self.centre.shape != (count, size) or self.covariance.shape != (count, size, size):
            raise InputError(
                f"centre must be (events, {size}), covariance (events, {size}, {size})"
            )
        self.labels = tuple(map(str, range(1, count + 1) if labels is None else labels))
        for label, mean, matrix in zip(self.labels, self.centre, self.covariance, strict=True):
            if not (np.isfinite(mean).all() and _is_covariance(matrix)):
                raise InputError(
                    f"event {label} needs finite values and a positive-definite covariance"
                )

    def __repr__(self) -> str:
        centres = dict(zip(self.coordinates, self.centre.T, strict=True))
        return self._format_ranges("as Gaussians with centres in", centres)

    @property
    def sigma(self) -> np.ndarray:
        """The standard deviations, (event, coordinate)."""
        return np.sqrt(np.einsum("nii->ni", self.covariance))

    def _is_consistent(self, name: str, low: float, high: float) -> np.ndarray:
        index = self.coordinates.index(name)
        centre, margin = self.centre[:, index], _MAX_RANGE_EXCESS * self.sigma[:, index]
        return (centre > low - margin) & (centre < high + margin)

    def _condition_on_constants(
        self, names: Sequence[str], constants: Mapping[str, float]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean and Cholesky factor of `names` given `constants`, and their ln density.

        The event is the last axis of each.
        """
        constants = {name: value for name, value in constants.items() if name in self.coordinates}
        index = np.array([self.coordinates.index(name) for name in (*constants, *names)])
        mean, log_density = self.centre[:, index].T, np.zeros(len(self))
        factor = np.linalg.cholesky(self.covariance[:, index[:, None], index]).transpose(1, 2, 0)
        for value in constants.values():
            deviate = (value - mean[0]) / factor[0, 0]
            log_density += _compute_normal_log_density(deviate) - np.log(factor[0, 0])
            mean, factor = mean[1:] + factor[1:, 0] * deviate, factor[1:, 1:]
        return mean, factor, log_density

    def _create_quadrature(
        self, names: Sequence[str], population: Population, cosmology: Cosmology, refinement: int
    ) -> _Quadrature:
        """Apply a randomly shifted trapezoid rule to the distance, and draw the rest given it.

        Usually the rest are nearly exact, so the rule has almost no Monte Carlo variance.
        """
        mean, factor, log_weight = self._condition_on_constants(names, population.constants)
        node_count, schema = _NODE_COUNT * refinement, population.schema
        shifts = np.random.default_rng(0).random((len(names), _REPLICATE_COUNT, 1, len(self)))
        steps = np.r_[1 / node_count, _LATTICE_STEPS][: len(names), None, None, None]
        uniforms = (shifts + steps * np.arange(node_count)[:, None]) % 1

        limits = compute_distance_limits(names[0], population, cosmology)[:, None]
        half_width = _QUADRATURE_HALF_WIDTH
        low, high = np.clip((limits - mean[0]) / factor[0, 0], -half_width, half_width)
        deviates, weight = [low + (high - low) * uniforms[0]], (high - low) / node_count
        log_weight = log_weight + _compute_normal_log_density(deviates[0])
        nodes = {names[0]: mean[0] + factor[0, 0] * deviates[0]}
        z = convert_to_redshift(names[0], nodes[names[0]], schema, cosmology)[0]
        for i, name in enumerate(names[1:], 1):
            conditional_mean = mean[i] + sum(factor[i, j] * deviates[j] for j in range(i))
            scale = 1 + z if name in schema.redshifted_masses.values() else 1
            limits = population.ranges[schema.coordinates[name]]
            low, high = (ndtr((x * scale - conditional_mean) / factor[i, i]) for x in limits)
            deviate = ndtri(low + (high - low) * uniforms[i])
            deviates.append(np.clip(deviate, -_MAX_NORMAL_DEVIATE, _MAX_NORMAL_DEVIATE))
            nodes[name] = conditional_mean + factor[i, i] * deviates[i]
            weight = weight * (high - low)
        with np.errstate(divide="ignore"):
            log_weight = log_weight + np.log(weight)
        return _Quadrature(nodes, log_weight, np.full(len(self), _REPLICATE_COUNT))


class SampledEvents(AbstractEvents):
    """Events as independent posterior samples.

    Each event maps its coordinates to arrays of samples, and "prior" or "ln_prior" to the density,
    in those coordinates, of the prior that they were drawn under. Their lengths may differ.
    """

    coordinates: tuple[str, ...] = eqx.field(static=True)
    samples: dict[str, np.ndarray]  # (sample, 1, event), with NaN beyond an event's last
    ln_prior: np.ndarray
    labels: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self, events: Sequence[Mapping[str, ArrayLike]], labels: Iterable[object] | None = None
    ) -> None:
        if not len(events):
            raise InputError(_NO_EVENTS)
        self.labels = tuple(map(str, range(1, len(events) + 1) if labels is None else labels))
        priors = [name for name in ("prior", "ln_prior") if name in events[0]]
        if len(priors) != 1:
            raise InputError("samples need their prior's density, as either prior or ln_prior")
        self.coordinates = tuple(name for name in events[0] if name not in priors)
        names = (*self.coordinates, *priors)
        tables = [_stack_samples(*item, names) for item in zip(self.labels, events, strict=True)]
        max_length = max(table.shape[1] for table in tables)
        padded = np.full((len(names), max_length, 1, len(events)), np.nan)
        for index, table in enumerate(tables):
            padded[:, : table.shape[1], 0, index] = table
        self.samples = dict(zip(self.coordinates, padded, strict=False))
        self.ln_prior = padded[-1]

    def __repr__(self) -> str:
        sample_count = np.isfinite(self.ln_prior).sum()
        return self._format_ranges(f"as {sample_count:,} samples in", self.samples)

    @classmethod
    def from_posteriors(
        cls, posteriors: Iterable["xarray.DataTree"], labels: Iterable[object] | None = None
    ) -> "SampledEvents":
        """From what `jaxemri.sample` returned for each, or `arviz.from_netcdf` read of its file."""
        try:
            groups = [posterior["event"] for posterior in posteriors]
        except (KeyError, TypeError):
            raise InputError("expected a list of results of jaxemri.sample") from None
        events = [{str(k): np.asarray(x) for k, x in group.data_vars.items()} for group in groups]
        return cls(events, labels)

    def _is_consistent(self, name: str, low: float, high: float) -> np.ndarray:
        samples = self.samples[name][:, 0]
        if low < high:
            return ((samples >= low) & (samples <= high)).any(0)
        return np.abs(np.nanmean(samples, 0) - low) <= _MAX_RANGE_EXCESS * self._get_std(name)

    def _get_std(self, name: str) -> np.ndarray:
        """Return each event's standard deviation, with a floor for samples that are all equal."""
        return np.maximum(np.nanstd(self.samples[name][:, 0], 0), 1e-12)

    def _create_quadrature(
        self, names: Sequence[str], population: Population, cosmology: Cosmology, refinement: int
    ) -> _Quadrature:
        """Weight the samples by 1 / prior, and by a Gaussian kernel about each constant."""
        sample_counts, log_weight = np.isfinite(self.ln_prior).sum((0, 1)), -self.ln_prior
        for name, value in population.constants.items():
            if name in self.samples:
                bandwidth = self._get_std(name) * sample_counts**-0.2  # Scott's rule
                deviates = (self.samples[name] - value) / bandwidth
                log_weight = log_weight + _compute_normal_log_density(deviates) - np.log(bandwidth)
        return _Quadrature({name: self.samples[name] for name in names}, log_weight, sample_counts)


def _compute_normal_log_density(deviate: np.ndarray) -> np.ndarray:
    return -(deviate**2 + np.log(2 * np.pi)) / 2


def _stack_samples(label: str, event: Mapping[str, ArrayLike], names: Sequence[str]) -> np.ndarray:
    """Return one event's samples as (name, sample). The last row is the logarithm of the prior."""
    if set(event) != set(names):
        raise InputError(f"event {label} must contain {', '.join(names)}, like the first")
    try:
        values = np.array(np.broadcast_arrays(*(event[name] for name in names)), float)
    except ValueError:
        raise InputError(f"event {label} needs arrays of numbers of one length") from None
    if values.ndim != 2 or values.shape[1] < 2:
        raise InputError(f"event {label} needs at least two samples")
    if names[-1] == "prior":
        values[-1] = np.log(np.where(values[-1] > 0, values[-1], np.nan))
    if not np.isfinite(values).all():
        raise InputError(f"event {label} needs finite samples and a positive prior")
    return values


def _is_covariance(matrix: np.ndarray) -> bool:
    if not (np.isfinite(matrix).all() and (np.diag(matrix) > 0).all()):
        return False
    correlation = matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    return np.allclose(correlation, correlation.T) and np.linalg.eigvalsh(correlation)[0] > 1e-14

"""Mock catalogues: a survey's plunges, detected on a noisy SNR and measured with Fisher errors.

The signal is linear in 1 / distance, so the error of that does not depend on the true distance. An
event's Gaussian is therefore in that coordinate, where its width is independent of its centre.
"""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from threadpoolctl import threadpool_limits

from .._io.checkpoints import NO_CHECKPOINTS, Checkpoints
from .._io.printing import format_count, format_range
from .._io.progress import Progress, ignore_progress
from .._jax.compiling import jit
from .._jax.memory import require_memory
from ..detectors.network import Network
from ..errors import InputError, require_positive
from ..forecast.fisher import fisher
from ..prior import make_numpy_generator
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .events import GaussianEvents
from .extrinsic import compute_extrinsic_parameters, list_extrinsic_coordinates
from .population import RATE, Hyperparameters, Population
from .schema import REDSHIFT, get_schema
from .survey import Plunges, Survey, require_finite

_MAX_PLUNGE_COUNT = 10**7
_BYTES_PER_PLUNGE = 500
_FISHER_BATCH_SIZE = 1
_DRAW_BATCH_SIZE = 4096
# Standard deviations: of an isotropic angle [rad], and of a uniform distribution over its width.
_ANGLE_STD = {"azimuth": np.pi / 3**0.5, "colatitude": 0.7, "latitude": 0.7, "cosine": 3**-0.5}
_UNIFORM_STD = 0.3


class MockCatalogue(eqx.Module):
    """A mock survey. `events` are the elements of `plunges` that are `detected`, in their order."""

    plunges: Plunges
    snr: np.ndarray
    observed_snr: np.ndarray
    detected: np.ndarray
    events: GaussianEvents

    def __repr__(self) -> str:
        plunges = format_count(len(self.snr), "plunge")
        title = f"Mock catalogue: {plunges}, {len(self.events):,} detected"
        if not len(self.events):
            return title
        return (
            f"{title} at SNR {format_range(self.observed_snr[self.detected], '.4g')}\n{self.events}"
        )


def draw_plunges(
    population: Population, truth: Hyperparameters, survey: Survey, *, key: Array
) -> Plunges:
    """Draw a Poisson number of plunges. `truth` has each hyperparameter, and "rate" per year."""
    survey.require_source_class(population)
    population.require_values(truth, "the true values")
    if RATE not in truth:
        raise InputError(f"the true values lack {RATE}, the number of plunges a year")
    require_positive(RATE, truth[RATE])
    if truth[RATE] * survey.years > _MAX_PLUNGE_COUNT:
        raise InputError(
            f"a rate of {truth[RATE]:g} a year gives over {_MAX_PLUNGE_COUNT:g} plunges"
        )
    rng = make_numpy_generator(key)
    count = rng.poisson(truth[RATE] * survey.years)
    hint = "lower the rate or shorten the survey"
    require_memory(f"a catalogue of {count:,} plunges", hint, host=count * _BYTES_PER_PLUNGE)
    truth = {name: np.array(value, float) for name, value in truth.items()}
    batches = [
        _draw_intrinsic_batch(population, truth, key, np.array(index))
        for index in range(count // _DRAW_BATCH_SIZE + 1)
    ]
    intrinsic = {
        name: np.concatenate([batch[name] for batch in batches])[:count]
        for name in population.schema.limits
    }
    uniforms = {k: rng.random(count) for k in list_extrinsic_coordinates(population.source_class)}
    return intrinsic | compute_extrinsic_parameters(uniforms, survey)


@jit
def _draw_intrinsic_batch(
    population: Population, truth: Hyperparameters, key: Array, batch_index: np.ndarray
) -> dict[str, Array]:
    names = population.schema.limits
    keys = jax.random.split(jax.random.fold_in(key, batch_index), len(names))
    return {
        name: jnp.asarray(population.distribution(name, truth).sample(k, (_DRAW_BATCH_SIZE,)))
        for name, k in zip(names, keys, strict=True)
    }


def observe(
    plunges: Plunges,
    survey: Survey,
    *,
    key: Array,
    progress: Progress = ignore_progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> MockCatalogue:
    """Detect `plunges` in one realisation of the noise, and measure those that are detected."""
    rng = make_numpy_generator(jax.random.fold_in(key, 1))
    on_progress = functools.partial(progress, f"SNRs of {len(plunges[REDSHIFT])} plunges")
    snr = survey.snr(plunges, on_progress, checkpoints)
    observed_snr = snr + rng.standard_normal(len(snr))
    is_detected = observed_snr > survey.threshold
    detected = {name: values[is_detected] for name, values in plunges.items()}
    on_progress = functools.partial(progress, f"Fisher errors of {is_detected.sum()} events")
    covariances = compute_relative_covariances(detected, survey, on_progress, checkpoints)
    snrs = snr[is_detected], observed_snr[is_detected]
    events = draw_events(detected, survey, covariances, *snrs, rng)
    return MockCatalogue(dict(plunges), snr, observed_snr, is_detected, events)


def mock_catalogue(
    population: Population,
    truth: Hyperparameters,
    survey: Survey,
    *,
    key: Array,
    progress: Progress = ignore_progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> MockCatalogue:
    """Call `draw_plunges`, then `observe`."""
    plunges = draw_plunges(population, truth, survey, key=key)
    return observe(plunges, survey, key=key, progress=progress, checkpoints=checkpoints)


def _list_measured_fields(source_class: type[AbstractSource]) -> tuple[str, ...]:
    """Return the fields that mock events measure: the distance, the masses and the constants."""
    schema = get_schema(source_class)
    return (schema.distance, *schema.redshifted_masses.values(), *schema.constant_names)


def compute_relative_covariances(
    plunges: Plunges,
    survey: Survey,
    progress: Callable[[float], None] | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> np.ndarray:
    """Return the events' Fisher covariances, relative for the inverse distance and the masses.

    They are marginalised over all other parameters.
    """
    # The matrices are so small that BLAS's threads would only wait for each other.
    with threadpool_limits(1, "blas"):
        covariances = survey.map_plunges(
            _compute_relative_covariance, plunges, _FISHER_BATCH_SIZE, progress, checkpoints
        )
    size = len(_list_measured_fields(survey.model.source_class))
    covariances = covariances.reshape(-1, size, size)
    require_finite(np.isfinite(covariances.sum((1, 2))), plunges, "finite Fisher errors")
    return covariances


def _compute_relative_covariance(
    source: AbstractSource, *, duration: float, detector: Network, model: AbstractModel
) -> Array:
    # A Fisher matrix ignores bounds. Priors as wide as the bounded parameters' ranges keep a
    # degeneracy among them from inflating the other errors without limit.
    priors = {
        name: _ANGLE_STD[p.angle] if p.angle else _UNIFORM_STD * (p.range[1] - p.range[0])
        for name, p in source.get_declarations().items()
        if p.angle or np.isfinite(p.range).all()
    }
    forecast = fisher(source, duration=duration, detector=detector, model=model, priors=priors)
    fields, masses = _list_measured_fields(type(source)), source.get_mass_names()
    rows = np.array([forecast.names.index(name) for name in fields])
    scales = (getattr(source, name) if name in masses else 1.0 for name in fields[1:])
    scales = jnp.array([-source.get_distance(), *scales])  # d ln(1 / distance) = -d ln(distance)
    return forecast.covariance[rows[:, None], rows] / jnp.outer(scales, scales)


def draw_events(
    plunges: Plunges,
    survey: Survey,
    relative_covariances: np.ndarray,
    snr: np.ndarray,
    observed_snr: np.ndarray,
    rng: np.random.Generator,
) -> GaussianEvents:
    """Return events whose centres are displaced by the same noise that changed their SNR.

    The SNR's fluctuation is the noise parallel to the signal, so it scales 1 / distance by
    `observed_snr / snr` and changes nothing else. The orthogonal noise supplies the remainder.
    """
    z, schema = plunges[REDSHIFT], survey.schema
    padded_z = np.resize(z, 2 ** int(np.log2(2 * len(z) + 1)))  # few lengths, so few compilations
    distance = np.asarray(survey.cosmology.distance_gpc(padded_z))[: len(z)]
    truth = {schema.inverse_distance: 1 / distance}
    truth |= {field: plunges[name] * (1 + z) for name, field in schema.redshifted_masses.items()}
    scales = np.stack([*truth.values(), *(np.ones(len(z)) for _ in schema.constant_names)], -1)
    truth |= {name: plunges[name] for name in schema.constant_names}

    sigma = np.sqrt(np.einsum("nii->ni", relative_covariances))
    orthogonal_part = relative_covariances / (sigma[:, None] * sigma[..., None])
    orthogonal_part[:, 0, 0] -= (snr * sigma[:, 0]) ** -2.0
    variances, axes = np.linalg.eigh(orthogonal_part)
    deviates = np.sqrt(np.maximum(variances, 0)) * rng.standard_normal(sigma.shape)
    offsets = sigma * np.einsum("nij,nj->ni", axes, deviates)
    offsets[:, 0] += observed_snr / snr - 1
    centres = np.stack(list(truth.values()), -1) + scales * offsets
    return GaussianEvents(
        truth, centres, relative_covariances * scales[:, None] * scales[..., None]
    )

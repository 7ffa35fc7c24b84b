"""Injections for the selection function, each of which covers every redshift.

An injection fixes the redshifted central mass and every other parameter but z, so it is a line in
the plane of source-frame mass and redshift. Along it, SNR x distance changes only through the
companion's redshifted mass, nearly as a power of 1 + z. The detection probability is 0 or 1 except
near the horizon, so three SNRs that converge on the horizon determine it everywhere.

The remaining integrand is smooth, which suits quasi-random points. Independently scrambled Sobol
sequences give the variance.
"""

from collections.abc import Callable, Mapping

import jax
import numpy as np
from jax import Array
from scipy.ndimage import gaussian_filter1d
from scipy.stats import qmc

from .._jax.compiling import jit
from ..errors import InputError
from .extrinsic import compute_extrinsic_parameters, list_extrinsic_coordinates
from .integrals import Integrals
from .population import Population
from .schema import REDSHIFT
from .survey import Survey

# Arrays (replicate, injection), by the names that selection files use: the redshifted central mass,
# the other inferred parameters, `log_weight`, the `shift` of the quadrature nodes, and the `snr` at
# a reference redshift with the `slope` of ln(SNR x distance) in ln(1 + z) there.
Injections = Mapping[str, np.ndarray]
_REFERENCE_REDSHIFT = "anchor"
_STORED_NAMES = ("log_weight", "shift", _REFERENCE_REDSHIFT, "snr", "slope")

REPLICATE_COUNT = 32
BLOCK_LENGTH = 64  # injections added to each replicate at a time
_NODE_COUNT = 12  # along each injection's redshift
_SECANT_STEP_COUNT = 3
_BISECTION_STEP_COUNT = 24
_INITIAL_SLOPE = 0.4
_SLOPE_LIMITS = (-2.0, 1.3)  # the distance grows faster than this, so the SNR falls with z
_MIN_SECANT_LENGTH = 0.01  # in ln(1 + z); a shorter step hardly constrains the slope
_SNR_MARGIN = 5.0  # a source this far below the threshold is detected with probability 3e-7
_MIN_REDSHIFT = 1e-4  # at which an SNR is evaluated
_QUANTILE_COUNT = 4096
_PILOT_BLOCK = -1  # the index of the block that fits the proposal; it has its own sequences
_PROPOSAL_BIN_COUNT = 128
_DEFENSIVE_FRACTION = 0.05  # of the proposal, which stays uniform whatever the pilot found
_VERIFIED_LENGTH = 4  # stored injections of each replicate that are computed again
# Counts grow at most as SNR^3, so this biases them by 3e-4, a tenth of the usual Monte Carlo error.
_SNR_TOLERANCE = 1e-4
_HORIZON_TOLERANCE = 10 * _SNR_TOLERANCE  # the secant method amplifies differences in the SNR


class Injector:
    """Creates a survey's injections. They depend only on `ranges` and the fixed distributions."""

    def __init__(self, population: Population, survey: Survey) -> None:
        survey.require_source_class(population)
        self.survey, self._population = survey, population
        self.ranges = {name: population.ranges[name] for name in population.inferred}
        schema = self._schema = population.schema
        self._mass_field = schema.redshifted_masses[schema.central_mass]
        self._z = np.linspace(0, self.ranges[REDSHIFT][1], 4097)[1:]
        self._distance_per_z = np.asarray(survey.cosmology.distance_gpc(self._z)) / self._z

        # Sobol's first dimensions are its most uniform, so they go to what affects the SNR most.
        extrinsic = list_extrinsic_coordinates(population.source_class)
        self._adapted_dimensions = (self._mass_field, *schema.inclinations, *extrinsic[:2])
        leading = (*self._adapted_dimensions, schema.companion_mass, *extrinsic[2:4])
        others = [k for k in schema.limits if k not in (*schema.required_names, *leading)]
        self._dimensions = (*leading, *others, "shift", *extrinsic[4:])
        if reserved := schema.limits.keys() & {*_STORED_NAMES, *extrinsic}:
            raise InputError(f"a population's parameter cannot be named {reserved.pop()!r}")

    def fit_proposal(self) -> np.ndarray:
        """Return the fraction of injections (adapted dimension, bin), from a pilot block.

        Each follows the rms contribution to an approximate population, which is always the same so
        that injections can be reused: a count that grows as z^1.5 and falls as 1 / sqrt(mass).
        """
        bin_count = _PROPOSAL_BIN_COUNT
        uniform = np.full((len(self._adapted_dimensions), bin_count), 1 / bin_count)
        points, pilot = (
            self._draw_sobol_points(_PILOT_BLOCK),
            self.draw_block(uniform, _PILOT_BLOCK),
        )
        pilot |= self._fit_snr_model(pilot, 1)
        depth = self.find_horizon(pilot, self.survey.threshold) - self.get_redshift_range(pilot)[0]
        power = depth**3 / pilot[self._mass_field]
        histograms = [
            np.histogram(points[name], bin_count, (0, 1), weights=power)[0]
            for name in self._adapted_dimensions
        ]
        rms = np.sqrt(gaussian_filter1d(histograms, bin_count / 32)) + 1e-30
        adapted = rms / rms.sum(1, keepdims=True)
        return (1 - _DEFENSIVE_FRACTION) * adapted + _DEFENSIVE_FRACTION * uniform

    def compute_block(
        self, proposal: np.ndarray, block_index: int, progress: Callable[[float], None]
    ) -> Injections:
        """Return the next `BLOCK_LENGTH` injections of each replicate, with their SNR models."""
        injections = self.draw_block(proposal, block_index)
        injections |= self._fit_snr_model(injections, _SECANT_STEP_COUNT, progress)
        names = (self._mass_field, *_STORED_NAMES, *self.ranges)
        return {name: injections[name] for name in names if name in injections}

    def can_reproduce(self, proposal: np.ndarray, stored: Injections, *, horizons: bool) -> bool:
        """Return whether the first `stored` injections have this survey's parameters and SNRs.

        With `horizons`, their reference redshifts must match too, which tests the threshold.
        """
        if len(proposal) != len(self._adapted_dimensions):
            return False
        drawn, stored = (
            {name: values[:, :_VERIFIED_LENGTH] for name, values in injections.items()}
            for injections in (self.draw_block(proposal, 0), stored)
        )
        drawn_names = {self._mass_field, "log_weight", "shift", *self.ranges} & drawn.keys()
        if stored.keys() != drawn_names.union(_STORED_NAMES) or not all(
            np.allclose(drawn[name], stored[name], rtol=1e-9) for name in drawn_names
        ):
            return False
        z = stored[_REFERENCE_REDSHIFT]
        if not np.allclose(self.compute_snr(drawn, z), stored["snr"], _SNR_TOLERANCE, 1e-9):
            return False
        return not horizons or np.allclose(
            self._fit_snr_model(drawn, _SECANT_STEP_COUNT)[_REFERENCE_REDSHIFT],
            z,
            rtol=_HORIZON_TOLERANCE,
        )

    def create_integral(self, injections: Injections) -> Integrals:
        """Return the detection fraction, as a randomly shifted rule along each injection."""
        min_z = self.get_redshift_range(injections)[0]
        depth = self.find_horizon(injections, self.survey.threshold - _SNR_MARGIN) - min_z
        fractions = (np.arange(_NODE_COUNT)[:, None, None] + injections["shift"]) / _NODE_COUNT
        z = min_z + depth * fractions
        probability = self.survey.detection_probability(self.extrapolate_snr(injections, z))
        points = self._convert_to_plunges(injections, z)
        with np.errstate(divide="ignore"):
            step = depth / _NODE_COUNT / (1 + z)  # d(source-frame mass) = d(mass) / (1 + z)
            log_weight = injections["log_weight"] + np.log(probability * step / min_z.shape[1])

        def flatten_nodes(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values, z.shape).swapaxes(0, 1).reshape(REPLICATE_COUNT, -1, 1)

        points = {name: flatten_nodes(points[name]) for name in self.ranges}
        counts = np.array([REPLICATE_COUNT])
        return Integrals.from_points(self.ranges, points, flatten_nodes(log_weight), counts)

    def tabulate_quantiles(self, block_index: int) -> dict[str, np.ndarray]:
        """Return sorted draws of the fixed distributions, as not all have a quantile function.

        Each block of each replicate has its own, so their noise is included in the variance.
        """
        draws = _draw_fixed_parameters(self._population, np.array(block_index - _PILOT_BLOCK))
        return {name: np.sort(values) for name, values in draws.items()}

    def draw_block(self, proposal: np.ndarray, block_index: int) -> dict[str, np.ndarray]:
        """Return the parameters and the importance weights of one block."""
        points, weight = self._draw_sobol_points(block_index), 1.0
        bin_edges = np.linspace(0, 1, _PROPOSAL_BIN_COUNT + 1)
        for name, fractions in zip(self._adapted_dimensions, proposal, strict=True):
            adapted = np.interp(points[name], np.r_[0, np.cumsum(fractions)], bin_edges)
            points[name] = np.minimum(adapted, 1 - 1e-12)
            bin_index = (points[name] * _PROPOSAL_BIN_COUNT).astype(int)
            weight = weight / (_PROPOSAL_BIN_COUNT * fractions[bin_index])
        injections = compute_extrinsic_parameters(points, self.survey) | {"shift": points["shift"]}
        for name, quantiles in self.tabulate_quantiles(block_index).items():
            index = (points[name] * _QUANTILE_COUNT).astype(int)
            injections[name] = np.take_along_axis(quantiles, index, axis=1)
        ranges = dict(self.ranges)
        mass_range = np.multiply(
            ranges.pop(self._schema.central_mass), np.add(1, ranges.pop(REDSHIFT))
        )
        for name, (low, high) in {self._mass_field: mass_range, **ranges}.items():
            if name in (self._mass_field, self._schema.companion_mass):
                injections[name] = low * (high / low) ** points[name]
                weight = weight * injections[name] * np.log(high / low)
            else:
                injections[name], weight = low + (high - low) * points[name], weight * (high - low)
        return injections | {"log_weight": np.asarray(np.log(weight))}

    def _fit_snr_model(
        self,
        injections: Injections,
        step_count: int,
        progress: Callable[[float], None] | None = None,
    ) -> dict[str, np.ndarray]:
        """Solve SNR = threshold by the secant method, and return its last point and slope."""
        z, fit = np.clip(1.0, *self.get_redshift_range(injections)), {}
        for step in range(step_count):
            z = np.maximum(z, _MIN_REDSHIFT)
            on_progress = progress and (
                lambda done, step=step: progress((step + done) / step_count)
            )
            snr = self.compute_snr(injections, z, on_progress)
            slope = np.full(snr.shape, _INITIAL_SLOPE)
            if fit:
                length = np.log((1 + z) / (1 + fit[_REFERENCE_REDSHIFT]))
                residual = np.log((snr + 1e-30) / (self.extrapolate_snr(fit, z) + 1e-30))
                slope = fit["slope"] + residual * length / (length**2 + _MIN_SECANT_LENGTH**2)
            fit = {_REFERENCE_REDSHIFT: z, "snr": snr, "slope": np.clip(slope, *_SLOPE_LIMITS)}
            z = self.find_horizon({**injections, **fit}, self.survey.threshold)
        return fit

    def _convert_to_plunges(self, injections: Injections, z: np.ndarray) -> dict[str, np.ndarray]:
        """Return the population's parameters of `injections` at redshift `z`."""
        excluded = (self._mass_field, *_STORED_NAMES)
        parameters = {name: values for name, values in injections.items() if name not in excluded}
        central_mass = injections[self._mass_field] / (1 + z)
        return {self._schema.central_mass: central_mass, REDSHIFT: z} | parameters

    def compute_snr(
        self, injections: Injections, z: np.ndarray, progress: Callable[[float], None] | None = None
    ) -> np.ndarray:
        plunges = {name: x.ravel() for name, x in self._convert_to_plunges(injections, z).items()}
        return self.survey.snr(plunges, progress).reshape(z.shape)

    def extrapolate_snr(self, injections: Injections, z: np.ndarray) -> np.ndarray:
        def interpolate_distance(z: np.ndarray) -> np.ndarray:
            return np.maximum(z, 1e-12) * np.interp(z, self._z, self._distance_per_z)

        reference_z = injections[_REFERENCE_REDSHIFT]
        mass_factor = ((1 + z) / (1 + reference_z)) ** injections["slope"]
        distance_ratio = interpolate_distance(reference_z) / interpolate_distance(z)
        return injections["snr"] * mass_factor * distance_ratio

    def get_redshift_range(self, injections: Injections) -> tuple[np.ndarray, np.ndarray]:
        """Return the redshifts between which each injection is inside the population's ranges."""
        max_z, min_z = (
            np.clip(injections[self._mass_field] / mass - 1, *self.ranges[REDSHIFT])
            for mass in self.ranges[self._schema.central_mass]
        )
        return min_z, max_z

    def find_horizon(self, injections: Injections, snr: float) -> np.ndarray:
        """Return the redshift, within its range, at which each injection has this `snr`."""
        low, high = self.get_redshift_range(injections)
        for _ in range(_BISECTION_STEP_COUNT):
            middle = (low + high) / 2
            is_louder = self.extrapolate_snr(injections, middle) > snr
            low, high = np.where(is_louder, middle, low), np.where(is_louder, high, middle)
        return high

    def _draw_sobol_points(self, block_index: int) -> dict[str, np.ndarray]:
        """Return one block of each replicate's sequence, by dimension."""
        points = []
        for replicate in range(REPLICATE_COUNT):
            rng = np.random.default_rng([int(block_index == _PILOT_BLOCK), replicate])
            engine = qmc.Sobol(len(self._dimensions), rng=rng)
            if block_index > 0:
                engine.fast_forward(block_index * BLOCK_LENGTH)
            points.append(engine.random(BLOCK_LENGTH))
        return dict(zip(self._dimensions, np.moveaxis(np.array(points), -1, 0), strict=True))


@jit
def _draw_fixed_parameters(population: Population, seed: np.ndarray) -> dict[str, Array]:
    names = sorted(population.schema.limits.keys() - population.inferred)
    keys = jax.random.split(jax.random.key(seed), len(names))
    return {  # pyright: ignore[reportReturnType]
        name: population.distribution(name, {}).sample(key, (REPLICATE_COUNT, _QUANTILE_COUNT))
        for name, key in zip(names, keys, strict=True)
    }

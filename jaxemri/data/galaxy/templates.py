"""The heterodyned signal of a Galactic binary in any detector.

With tau the time from the centre of a `PaddedAxis`, in periods, a binary's streams are

    sum over p of amplitude[p] pattern[p](tau) exp(2 pi i (bin tau + drift tau^2 / 2 - f k.R(tau)))

(Cornish and Littenberg 2007, arXiv:0704.1808). p counts the circular polarisations, k is the
direction of propagation and R the detector's position. Here R has its quadratic trend removed, so
`bin` and `drift` are those at the detector, and are nearly uncorrelated with the sky position.
"""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy.interpolate
import scipy.special
from jax import Array

from ..._jax.compiling import jit, jit_unoptimized
from ..._jax.split_complex import SplitComplex
from ...constants import YEAR
from ...detectors.detector import SIDEBAND_SIGNS, AbstractDetector
from ...waveform.polarisation import WaveFrame
from .spectrum import PaddedAxis, add_bands, get_local_times

# The record of one binary. `bin` is its frequency and `drift` its change in one period, in bins.
BINARY_DTYPE = np.dtype(
    [
        *[(name, float) for name in ("bin", "drift", "latitude", "longitude")],
        ("amplitudes", complex, 2),
        ("snr", float),
        ("is_chirping", bool),  # faster than any Galactic binary, so its drift has no limit
    ]
)
MAX_DOPPLER_SHIFT = 1.02e-4  # the orbital speed over c
_SOLAR_MASS_SECONDS = 4.925491e-6
# The patterns have harmonics up to 4 per year, which a quintic spline then follows to 1e-4.
_NODES_PER_YEAR, _MIN_NODE_COUNT = 28, 10
_PATTERN_BATCH_SIZE = 96
_BAND_MARGIN_BINS = 20  # on each side, for the patterns' and the window's bandwidth
_MIN_BAND_SIZE = 64
_MAX_BATCH_SAMPLES = 2**15  # keeps the arrays of one batch in the processor's cache
TYPICAL_CHIRP_MASS = 0.7  # solar masses; few white-dwarf binaries exceed it
_MAX_CHIRP_MASS = 1.3  # solar masses; two white dwarfs at the Chandrasekhar limit have 1.22
_CHIRP_RATE_TOLERANCE = 2e-16  # Hz/s, for tides and accelerations at low frequency


def compute_chirp_rate(frequency: np.ndarray | float, chirp_mass: np.ndarray | float) -> np.ndarray:
    """Return df/dt [Hz/s] of a circular binary (Peters 1964). `chirp_mass` is in solar masses."""
    mass = _SOLAR_MASS_SECONDS * chirp_mass
    return 96 / 5 * np.pi ** (8 / 3) * mass ** (5 / 3) * np.power(frequency, 11 / 3)


def compute_wave_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Return the directions of propagation (..., 3) from these ecliptic coordinates."""
    cos = np.cos(latitude)
    return -np.stack([cos * np.cos(longitude), cos * np.sin(longitude), np.sin(latitude)], -1)


def compute_phasors(cycles: np.ndarray) -> np.ndarray:
    """Return exp(2 pi i `cycles`) in single precision."""
    angle = (cycles - np.rint(cycles)).astype(np.float32) * np.float32(2 * np.pi)
    phasors = np.empty(angle.shape, np.complex64)
    phasors.real, phasors.imag = np.cos(angle), np.sin(angle)
    return phasors


def get_center_bins(bins: np.ndarray) -> np.ndarray:
    """Return the even bins nearest to `bins`, about which binaries are heterodyned."""
    return 2 * np.rint(bins / 2).astype(int)


@jit
def _evaluate_patterns(
    detector: AbstractDetector, t: Array, f: Array, latitude: Array, longitude: Array, shift: Array
) -> Array:
    """Return (binary, polarisation, stream, node), without the detector's rotation at `shift`."""
    wave = SplitComplex(jnp.eye(2)[..., None], jnp.zeros((2, 2, 1)))

    def evaluate_binary(f: Array, latitude: Array, longitude: Array) -> Array:
        frame = WaveFrame.from_direction(latitude, longitude)

        def evaluate_offset(t: Array) -> Array:
            rotation = SplitComplex.from_phase_cycles(
                -shift * SIDEBAND_SIGNS[:2, None, None] * (t - t_first)
            )
            return (detector.streams(t, f[None], frame, wave, 2) * rotation).complex()

        return jnp.mean(
            jnp.stack([evaluate_offset(t + dt) for dt in detector.averaging_time_offsets]), 0
        )

    t_first = t[0]
    return jax.vmap(evaluate_binary)(f, latitude, longitude).swapaxes(1, 2)


_evaluate_delay_slopes = jit_unoptimized(AbstractDetector.compute_delay_gradient)


class BinaryTemplates:
    """Evaluates the templates of binaries on a `PaddedAxis`.

    The detector's response is evaluated at a few dozen nodes and interpolated.
    """

    def __init__(self, axis: PaddedAxis) -> None:
        self.axis, self._detector = axis, axis.detector.as_designed()
        node_count = _MIN_NODE_COUNT + math.ceil(_NODES_PER_YEAR * (axis.stop - axis.start) / YEAR)
        self._node_times = np.linspace(axis.start, axis.stop, node_count)
        self._nodes = (self._node_times - axis.center_time) / axis.period
        positions = np.asarray(_evaluate_delay_slopes(self._detector, self._node_times))
        trend = np.polynomial.polynomial.polyfit(self._nodes, positions.T, 2)
        self._position_nodes = positions - np.polynomial.polynomial.polyval(self._nodes, trend)
        self._acceleration = 2 * trend[2]  # light-seconds per period^2
        self._spline = scipy.interpolate.make_interp_spline(self._nodes, np.eye(node_count), k=5)
        self._interpolation: dict[int, np.ndarray] = {}

    def _get_interpolation(self, size: int) -> np.ndarray:
        """Return the matrix (node, size) onto local times. It is linear beyond the data."""
        if size not in self._interpolation:
            times = get_local_times(size)
            inside = np.clip(times, self._nodes[0], self._nodes[-1])
            matrix = self._spline(inside) + (times - inside)[:, None] * self._spline(inside, 1)
            self._interpolation[size] = matrix.T
        return self._interpolation[size]

    def get_positions(self, size: int) -> np.ndarray:
        """Return the detector's detrended position (3, size) [light-seconds]."""
        return self._position_nodes @ self._get_interpolation(size)

    def get_drift_slopes(self, bins: np.ndarray) -> np.ndarray:
        """Return d(drift at the detector) / d(wave vector) as (binary, 3)."""
        return -np.multiply.outer(bins / self.axis.period, self._acceleration)

    def compute_doppler_drift(self, binaries: np.ndarray) -> np.ndarray:
        """Return the part of each binary's `drift` that the detector's acceleration causes."""
        wave_vectors = compute_wave_vectors(binaries["latitude"], binaries["longitude"])
        return (self.get_drift_slopes(binaries["bin"]) * wave_vectors).sum(-1)

    def compute_intrinsic_drift(
        self, bins: np.ndarray | float, chirp_mass: np.ndarray | float
    ) -> np.ndarray:
        """Return the drift [bins] that gravitational radiation gives a binary in one period."""
        return compute_chirp_rate(bins / self.axis.period, chirp_mass) * self.axis.period**2

    def get_drift_limits(self, bins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (minimum, maximum) intrinsic drift. Mass transfer can make it negative."""
        maximum = self.compute_intrinsic_drift(bins, _MAX_CHIRP_MASS)
        maximum += _CHIRP_RATE_TOLERANCE * self.axis.period**2
        return -maximum, maximum

    def exceeds_drift_limit(self, binaries: np.ndarray) -> np.ndarray:
        """Return whether each intrinsic drift is above the maximum for a Galactic binary."""
        intrinsic = binaries["drift"] - self.compute_doppler_drift(binaries)
        return intrinsic > self.get_drift_limits(binaries["bin"])[1]

    def get_band_sizes(self, bins: np.ndarray) -> np.ndarray:
        """Return the number of bins, a power of 2, that contains a binary at each of `bins`."""
        drift = self.compute_intrinsic_drift(bins, TYPICAL_CHIRP_MASS)
        width = 2 * (MAX_DOPPLER_SHIFT * bins + _BAND_MARGIN_BINS) + drift
        return np.maximum(2 ** np.ceil(np.log2(width)).astype(int), _MIN_BAND_SIZE)

    def iterate_batches(self, bins: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
        """Yield (indices into `bins`, band size) for batches that share a band size."""
        sizes = self.get_band_sizes(bins)
        for size in np.unique(sizes).tolist():
            indices = np.flatnonzero(sizes == size)
            batch_count = min(math.ceil(len(indices) * size / _MAX_BATCH_SAMPLES), len(indices))
            for batch in np.array_split(indices, batch_count):
                yield batch, size

    def compute_frequencies(self, binaries: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the frequency [Hz] (binary, time) at local `times`."""
        return (binaries["bin"][:, None] + binaries["drift"][:, None] * times) / self.axis.period

    def evaluate_patterns(self, binaries: np.ndarray) -> np.ndarray:
        """Return the antenna patterns (binary, polarisation, stream, node)."""
        count, shift = len(binaries), np.array(self.axis.sideband_bins / self.axis.period)
        padded_count = math.ceil(count / _PATTERN_BATCH_SIZE) * _PATTERN_BATCH_SIZE
        padded = binaries.take(np.arange(padded_count), mode="clip")
        patterns = [
            _evaluate_patterns(
                self._detector,
                self._node_times,
                self.compute_frequencies(batch, self._nodes),
                np.ascontiguousarray(batch["latitude"]),
                np.ascontiguousarray(batch["longitude"]),
                shift,
            )
            for batch in padded.reshape(-1, _PATTERN_BATCH_SIZE)
        ]
        # The rotation was removed with zero phase at the first sample, not at the period's start.
        lag = self.axis.offset * self.axis.dt
        rotation = np.exp(-2j * np.pi * shift * SIDEBAND_SIGNS[:2, None] * lag)
        return np.concatenate(patterns)[:count] * rotation

    def interpolate_nodes(self, values: np.ndarray, size: int) -> np.ndarray:
        """Return complex `values` (..., node) at `size` local times, in single precision."""
        matrix = self._get_interpolation(size).astype(np.complex64)
        flat = values.reshape(-1, len(matrix)).astype(np.complex64)
        return (flat @ matrix).reshape(*values.shape[:-1], size)

    def compute_carriers(
        self, binaries: np.ndarray, center_bins: np.ndarray, size: int
    ) -> np.ndarray:
        """Return the phase factors (binary, size), heterodyned by `center_bins`."""
        times = get_local_times(size)
        wave_vectors = compute_wave_vectors(binaries["latitude"], binaries["longitude"])
        delay = wave_vectors @ self.get_positions(size)
        rate = (binaries["bin"] - center_bins)[:, None] + binaries["drift"][:, None] * (times / 2)
        return compute_phasors(rate * times - self.compute_frequencies(binaries, times) * delay)

    def compute_signals(
        self, binaries: np.ndarray, center_bins: np.ndarray, size: int
    ) -> np.ndarray:
        """Return the signals (binary, stream, size), normalised as `heterodyne_bands` is."""
        amplitudes = binaries["amplitudes"][:, :, None, None] / math.sqrt(size)
        nodes = (amplitudes * self.evaluate_patterns(binaries)).sum(1)
        carriers = self.compute_carriers(binaries, center_bins, size)
        return self.interpolate_nodes(nodes, size) * carriers[:, None]

    def synthesize_streams(self, binaries: np.ndarray) -> np.ndarray:
        """Return the stream spectra of the sum of `binaries`, tapered only in the padding."""
        streams = np.zeros((2, self.axis.bin_count), np.complex64)
        for indices, size in self.iterate_batches(binaries["bin"]):
            center_bins, times = (
                get_center_bins(binaries["bin"][indices]),
                get_local_times(2 * size),
            )
            # The taper is within 1e-4 of 1 at the data's ends, and needs twice the bandwidth.
            depth = (0.5 - np.abs(times)) / (0.5 - np.abs(self._nodes).max())
            taper = scipy.special.ndtr(7.5 * (depth - 0.5)).astype(np.float32)
            signals = self.compute_signals(binaries[indices], center_bins, 2 * size)
            add_bands(streams, center_bins, signals * taper)
        return streams

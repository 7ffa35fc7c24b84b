"""A simulated population of resolvable Galactic binaries."""

import dataclasses
import numbers

import numpy as np

from ...constants import DAY
from ...detectors.detector import AbstractDetector
from ...errors import InputError, require_positive
from .spectrum import PaddedAxis, get_local_times
from .templates import BINARY_DTYPE, BinaryTemplates, compute_wave_vectors, get_center_bins

MAX_BINARY_COUNT = 10**6
_MIN_DURATION = 3 * DAY  # s; the lowest frequency must lie above one band of `BinaryTemplates`
# A rough match to the resolved binaries of population models (Korol et al. 2022, arXiv:2109.10972).
_MEDIAN_FREQUENCY, _LOG_FREQUENCY_STD = 2.5e-3, 0.55  # Hz
_FREQUENCY_RANGE = (4e-4, 2e-2)  # Hz
_CHIRP_MASS_RANGE = (0.2, 0.8)  # solar masses
_LONGITUDE_SCALE, _LATITUDE_SCALE = 0.6, 0.1  # rad; of Laplace distributions about the centre
# Ecliptic (latitude, longitude) of the Galactic centre and of the north Galactic pole, at J2000.
_GALACTIC_AXES = np.radians([[-5.536, 266.840], [29.811, 180.023]])


@dataclasses.dataclass(frozen=True)
class Galaxy:
    """Resolvable Galactic binaries, for `simulate`.

    Attributes:
        count: the number of binaries. Those above the data's Nyquist frequency are left out.
        min_snr, max_snr: their SNRs in the data, against the instrument's design. The number
            above an SNR falls as its inverse.
        seed: selects the binaries. It is independent of the noise's key.
    """

    count: int = 3000
    min_snr: float = 5.0
    max_snr: float = 1000.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, maximum in (("count", MAX_BINARY_COUNT), ("seed", 2**63 - 1)):
            value = getattr(self, name)
            is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
            if not (is_integer and 0 <= int(value) <= maximum):
                raise InputError(f"{name} must be an integer from 0 to {maximum:,}, not {value!r}")
        require_positive("min_snr", self.min_snr)
        require_positive("max_snr", self.max_snr)
        if self.max_snr < self.min_snr:
            raise InputError(f"max_snr = {self.max_snr} is below min_snr = {self.min_snr}")

    def compute_series(
        self, sample_count: int, dt: float, t0: float, detector: AbstractDetector
    ) -> np.ndarray:
        """Return A and E, with shape (2, sample_count). They are zero while the detector is off."""
        if sample_count * dt < _MIN_DURATION:
            raise InputError(
                f"a galaxy needs duration >= {_MIN_DURATION:g} s, not {sample_count * dt:g} s"
            )
        axis = PaddedAxis(sample_count, dt, t0, detector)
        templates = BinaryTemplates(axis)
        is_observing = np.asarray(detector.observing(t0 + dt * np.arange(sample_count)))  # pyright: ignore
        window = axis.resample_window(is_observing)
        binaries = self._draw_binaries(templates)
        for indices, size in templates.iterate_batches(binaries["bin"]):
            batch = binaries[indices]
            signals = templates.compute_signals(batch, get_center_bins(batch["bin"]), size)
            cells = ((get_local_times(size) + 0.5) * len(window)).astype(int)
            exposure = np.add.reduceat(window, cells) / np.diff(cells, append=len(window))
            exposure = (exposure + np.roll(exposure, 1)) / 2  # of cells centred on the samples
            # The design's noise has a variance of padded_count / sample_count in a complex sample.
            power = (
                (np.abs(signals) ** 2).sum(1) @ exposure * (2 * sample_count / axis.padded_count)
            )
            scale = np.divide(batch["snr"], np.sqrt(power), np.zeros(len(batch)), where=power > 0)
            binaries["amplitudes"][indices] *= scale[:, None]
        return axis.to_series(templates.synthesize_streams(binaries)) * is_observing

    def _draw_binaries(self, templates: BinaryTemplates) -> np.ndarray:
        random, count, axis = np.random.default_rng(self.seed), self.count, templates.axis
        binaries = np.zeros(count, BINARY_DTYPE)
        frequency = random.lognormal(np.log(_MEDIAN_FREQUENCY), _LOG_FREQUENCY_STD, count)
        is_outside = (frequency < _FREQUENCY_RANGE[0]) | (frequency > _FREQUENCY_RANGE[1])
        frequency[is_outside] = random.uniform(*_FREQUENCY_RANGE, is_outside.sum())
        binaries["bin"] = frequency * axis.period

        center, pole = -compute_wave_vectors(*_GALACTIC_AXES.T)
        latitude, longitude = random.laplace(0, [_LATITUDE_SCALE, _LONGITUDE_SCALE], (count, 2)).T
        galactic = -compute_wave_vectors(latitude, longitude)
        x, y, z = (galactic @ [center, np.cross(pole, center), pole]).T
        binaries["latitude"], binaries["longitude"] = (
            np.arctan2(z, np.hypot(x, y)),
            np.arctan2(y, x),
        )
        chirp_mass = random.uniform(*_CHIRP_MASS_RANGE, count)
        binaries["drift"] = templates.compute_intrinsic_drift(binaries["bin"], chirp_mass)
        binaries["drift"] += templates.compute_doppler_drift(binaries)

        # The circular polarisations have amplitudes (1 +- cos(inclination))^2. The initial phase
        # and the polarisation angle give them independent phases.
        magnitudes = (1 + np.outer(random.uniform(-1, 1, count), [1, -1])) ** 2
        binaries["amplitudes"] = magnitudes * np.exp(2j * np.pi * random.random((count, 2)))
        binaries["snr"] = 1 / random.uniform(1 / self.max_snr, 1 / self.min_snr, count)
        return binaries[
            binaries["bin"] + templates.get_band_sizes(binaries["bin"]) < axis.bin_count
        ]

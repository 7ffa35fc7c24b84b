"""Evenly sampled TDI data."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..detectors.detector import AbstractDetector
from ..detectors.network import require_single
from ..detectors.tdi import DEFAULT_DETECTOR
from ..errors import (
    InputError,
    as_float64,
    is_concrete,
    require_key,
    require_known,
    require_positive,
)
from ..waveform.model import AbstractModel
from ..waveform.source import AbstractSource
from .channels import build_conversion_matrix, build_conversion_with_zero_t
from .conditioning.consistency import Conflict
from .conditioning.filter_phase import FilterPhase
from .conditioning.pipeline import ConditioningOptions, PsdMode, condition_data
from .description import describe_data, format_removals, format_summary
from .formats.hdf5 import write_native
from .formats.radler import write_radler
from .galaxy.removal import RemovedBinaries
from .limits import require_length
from .mask import Exposure, Intervals, Mask, Taper, intervals_to_flags
from .noise import draw_noise
from .provenance import NoiseState, Origin, Origins

WRITERS = {"jaxemri": write_native, "radler": write_radler}


class Data(eqx.Module):
    """TDI series in fractional frequency, with the detector that took them.

    The data are examined once, here. Gaps and glitches are masked, Galactic binaries are
    removed, and the noise is measured and compared with the detector's. Traced data are not
    examined.

    Args:
        psd: "estimate" replaces the detector's noise by the data's own, and "model" keeps it.
            "auto" keeps it unless the data contain a Galaxy that it omits. By default it is
            estimated unless the detector has a `noise` table or a foreground.
        check: refuse to analyse data whose spectrum contradicts the detector or the PSD.
        mask_glitches: leave loud bursts out, as gaps are.
        remove_binaries: subtract or down-weight the Galactic binaries, if there are any.
        filter_phase: how a high-pass, low-pass or notch filter was applied: "zero" phase, or
            "causal", whose phase is then removed from `values`.
        mask: what to leave out, if that is known. The data are then not examined.

    Attributes:
        values: shape (len(channels), samples), with NaN in gaps. Any binaries are still in them.
        dt, t0: the cadence and the time of the first sample [s].
        channels: "AE", "AET" or "XYZ".
        detector: it carries the PSD in use.
        sources: what was injected, where that is known. Likelihoods and searches never read it.
        model: the waveform model of `sources`, or None if it is their class's default.
        binaries: the Galactic binaries that `series` leaves out, or None.
        conflict: why the data cannot be analysed, if they cannot.
    """

    values: Array
    dt: float = eqx.field(static=True)
    t0: float = eqx.field(static=True)
    channels: str = eqx.field(static=True)
    detector: AbstractDetector
    sources: tuple[AbstractSource, ...]
    model: AbstractModel | None
    binaries: RemovedBinaries | None
    mask: Mask = eqx.field(static=True, repr=False)
    origins: Origins = eqx.field(static=True, repr=False)
    conflict: Conflict | None = eqx.field(static=True, repr=False)

    def __init__(
        self,
        values: Any,
        *,
        dt: float,
        t0: float = 0.0,
        channels: str = "AE",
        detector: AbstractDetector = DEFAULT_DETECTOR,
        sources: tuple[AbstractSource, ...] = (),
        model: AbstractModel | None = None,
        psd: str | None = None,
        check: bool = True,
        mask_glitches: bool = True,
        remove_binaries: bool = True,
        filter_phase: str | None = None,
        mask: Mask | None = None,
    ) -> None:
        require_positive("dt", dt)
        require_single(detector, "Data")
        modes = [mode.value for mode in PsdMode]
        require_known([] if psd is None else [str(psd)], modes, "the choices of psd")
        phases = [phase.value for phase in FilterPhase]
        require_known([] if filter_phase is None else [str(filter_phase)], phases, "filter_phase")
        build_conversion_matrix(channels, "AE")  # raises unless the channels determine A and E
        if getattr(values, "dtype", None) == np.float32:  # unlike times, samples may be single
            values = values.astype(np.float64)
        values = values.filled(np.nan) if isinstance(values, np.ma.MaskedArray) else values
        self.values, self.dt, self.t0 = as_float64("the data", values), float(dt), float(t0)
        self.channels, self.detector, self.sources = channels, detector, tuple(sources)
        self.model, self.binaries = model, None
        if not np.isfinite(self.t0):
            raise InputError(f"t0 must be finite, not {t0}")
        if self.values.ndim != 2 or len(self.values) != len(channels):
            shape = self.values.shape
            raise InputError(f"data for {channels} need shape ({len(channels)}, N), not {shape}")
        require_length(self.samples)
        detector.require_known_orbit(self.t0, self.t0 + self.duration)

        self.mask, self.origins, self.conflict = mask or Mask(), Origins(), None
        if mask is not None or not is_concrete(self.values, detector):
            return
        default_mode = (
            PsdMode.MODEL if getattr(detector, "has_explicit_noise", True) else PsdMode.ESTIMATE
        )
        phase = FilterPhase(filter_phase) if filter_phase else None
        options = ConditioningOptions(
            PsdMode(psd or default_mode), mask_glitches, remove_binaries, phase
        )
        result = condition_data(
            np.asarray(self.values), channels, self.dt, self.t0, detector, options
        )
        if result.corrected_values is not None:
            self.values = as_float64("the data", result.corrected_values)
        self.mask, self.detector, self.binaries = result.mask, result.detector, result.binaries
        origin = Origin.DEFAULT_DETECTOR if detector is DEFAULT_DETECTOR else Origin.STATED
        # A filter that passed the check of its phase is not checked again when a file is read.
        is_inferred = result.mask.filtered and not result.conflict
        phase_origin = Origin.INFERRED if is_inferred else Origin.NOT_STATED
        phase_origin = Origin.STATED if filter_phase else phase_origin
        self.origins = Origins(origin, origin, result.psd_origin, phase_origin, result.noise)
        self.conflict = result.conflict if check else None

    @property
    def samples(self) -> int:
        return self.values.shape[-1]

    @property
    def duration(self) -> float:
        return self.samples * self.dt

    @property
    def t(self) -> np.ndarray:
        return self.t0 + self.dt * np.arange(self.samples)

    @property
    def taper(self) -> Taper:
        return Taper.from_mask(self.mask, self.samples, self.dt, self.t0, self.detector)

    @property
    def exposure(self) -> Exposure:
        """The time observed, after gaps, glitches and the detector's schedule."""
        return Exposure.from_taper(self.taper, self.dt, self.t0)

    def series(self, channels: str = "AE") -> Array:
        """Return the series (len(channels), samples) to analyse: `values` without the `binaries`.

        `channels` are any of "XYZAET" that these data determine.
        """
        series = self.values
        if channels != self.channels:
            series = jnp.matmul(build_conversion_matrix(self.channels, channels), series)
        if self.binaries is None:
            return series
        correction = self.binaries.correction
        if channels != "AE":
            correction = jnp.matmul(build_conversion_with_zero_t("AE", channels), correction)
        return series - correction

    def require_consistent(self) -> None:
        """Raise if the spectrum contradicts the description. Every analysis asks this."""
        if self.conflict:
            raise InputError(self.conflict.message)

    def describe(self) -> dict[str, Any]:
        """The sampling, the detector, the PSD in use and what is masked, fit for JSON."""
        return describe_data(self)

    def format_removals(self) -> str:
        """Return lines of text that say what is masked or removed, or "" if nothing is."""
        return format_removals(describe_data(self))

    def __repr__(self) -> str:
        if not (is_concrete(self) and getattr(self.values, "ndim", 0) == 2):
            return super().__repr__()
        return format_summary(self)

    def between(self, start: float, stop: float) -> "Data":
        """The samples from `start` up to but not including `stop` [s], with the same PSD."""
        limits = np.clip((np.array([start, stop], float) - self.t0) / self.dt, 0, self.samples)
        if not limits[0] < limits[1]:
            span = f"{self.t0:.9g} to {self.t0 + self.duration:.9g} s"
            raise InputError(f"{start} to {stop} s holds none of the data, which run from {span}")
        first, end = (math.ceil(limit - 1e-6) for limit in limits)
        require_length(end - first)

        def clip_intervals(intervals: Intervals) -> Intervals:
            kept = ((a, b) for a, b in intervals if a < end and b > first)
            return tuple((max(a, first) - first, min(b, end) - first) for a, b in kept)

        old = self.mask
        mask = dataclasses.replace(
            old, gaps=clip_intervals(old.gaps), glitches=clip_intervals(old.glitches)
        )
        mask |= Mask(open_ends=end - first < self.samples)
        binaries = self.binaries
        if binaries is not None:
            binaries = dataclasses.replace(binaries, correction=binaries.correction[:, first:end])
        values, t0 = self.values[:, first:end], self.t0 + first * self.dt
        return self._copy_with(values=values, t0=t0, mask=mask, binaries=binaries)

    def without(self, signal: "Data | Array | np.ndarray") -> "Data":
        """These data minus a noise-free signal sampled alike. Gaps and the PSD stay as they are."""
        return self._copy_with(values=self.values - self._convert_signal(signal))

    def observe(self, signal: "Data | Array | np.ndarray") -> "Data":
        """A signal sampled alike, as these data would hold it: with their gaps and their PSD."""
        values = jnp.where(
            intervals_to_flags(self.mask.gaps, self.samples), np.nan, self._convert_signal(signal)
        )
        sources, model = getattr(signal, "sources", ()), getattr(signal, "model", None)
        return self._copy_with(values=values, sources=sources, model=model, binaries=None)

    def _convert_signal(self, signal: "Data | Array | np.ndarray") -> Array | np.ndarray:
        if isinstance(signal, Data):
            if (signal.samples, signal.dt, signal.t0) != (self.samples, self.dt, self.t0):
                raise InputError("the signal is sampled at other times than the data")
            _require_same_response(signal.detector, self.detector)
            signal = jnp.matmul(
                build_conversion_with_zero_t(signal.channels, self.channels), signal.values
            )
        if signal.shape != self.values.shape:
            raise InputError(f"the signal has shape {signal.shape}, not {self.values.shape}")
        return signal

    def noise_like(self, key: Array) -> "Data":
        """Fresh Gaussian noise with the sampling, gaps and PSD of these data."""
        require_key(key)
        sampling = (jnp.asarray(self.t), self.dt, self.detector, self.channels)
        noise = draw_noise(key, *sampling, self.mask.filtered)
        return self.observe(noise).replace_origins({"noise": NoiseState.MEASURED}, self.conflict)

    def replace_origins(self, origins: Mapping[str, str], conflict: Conflict | None) -> "Data":
        """The same data, with a record of where their description came from."""
        noted = dataclasses.replace(self.origins, **origins)
        return self._copy_with(origins=noted, conflict=conflict)

    def write(self, path: str | os.PathLike[str], layout: str = "jaxemri", **notes: Any) -> None:
        """Save as HDF5 for `jaxemri.read`, in its own `layout` or the LDC's "radler".

        Any `notes` on how the data were made are stored beside them, as JSON.
        """
        require_known([layout], WRITERS, "the layouts that can be written")
        if self.values.ndim != 2:
            raise InputError("a file holds one data set, not a batch")
        WRITERS[layout](path, self, notes)

    def _copy_with(self, **fields: Any) -> "Data":
        """A copy that is not conditioned again. `tree_at` cannot reach static fields."""
        # Equinox keeps a reference to whatever `copy.copy` makes, which would never be freed.
        changed = object.__new__(type(self))
        vars(changed).update(vars(self) | fields)
        return changed


def _require_same_response(of_signal: AbstractDetector, of_data: AbstractDetector) -> None:
    """Raise unless two detectors differ at most in their noise."""
    designs = (of_signal.as_designed(), of_data.as_designed())
    with jax.ensure_compile_time_eval():  # or an enclosing `jit` would trace the comparison
        if of_signal is of_data or not is_concrete(designs) or eqx.tree_equal(*designs):
            return
    names = [type(design).__name__ for design in designs]
    generations = [getattr(design, "generation", None) for design in designs]
    if names[0] != names[1]:
        cause = f"the signal's detector is {names[0]}, but the data's is {names[1]}"
    elif generations[0] != generations[1]:
        cause = (
            f"the signal's TDI generation is {generations[0]}, but the data's is {generations[1]}"
        )
    else:
        cause = f"the signal's {names[0]} has other orbits or another schedule than the data's"
    raise InputError(f"{cause}; simulate the signal with detector=data.detector")

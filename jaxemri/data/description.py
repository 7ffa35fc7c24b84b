"""Describes data: as JSON for a result's record, and as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._io.printing import format_count, format_fields
from ..constants import DAY
from ..detectors.estimated import EstimatedPSD
from ..detectors.tabulated import TabulatedPSD
from .galaxy.removal import RemovedBinaries
from .mask import Intervals
from .protocol import DataView

_REPORTED_FREQUENCIES = np.array([0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20]) * 1e-3  # Hz
_MAX_LISTED_INTERVALS = 100
_MAX_PRINTED_TIMES = 5


def describe_data(data: DataView) -> dict[str, Any]:
    """Return the sampling, the detector, the PSD, and what is masked or removed, fit for JSON."""
    detector, mask = data.detector, data.mask
    noise, orbits = getattr(detector, "noise", None), getattr(detector, "orbits", None)
    psd_kinds: dict[type, str] = {EstimatedPSD: "estimated", TabulatedPSD: "table"}
    f = _REPORTED_FREQUENCIES[0.5 / data.dt > _REPORTED_FREQUENCIES]

    def describe_intervals(intervals: Intervals) -> dict[str, Any]:
        times = data.t0 + data.dt * np.reshape(intervals, (-1, 2))
        seconds = float(np.sum(times[:, 1] - times[:, 0]))
        listed = times[:_MAX_LISTED_INTERVALS].tolist()
        return {"count": len(times), "seconds": seconds, "times": listed}

    return {
        "samples": data.samples,
        "dt": data.dt,
        "t0": data.t0,
        "detector": type(detector).__name__,
        "tdi_generation": {
            "value": getattr(detector, "generation", None),
            "origin": data.origins.generation.value,
        },
        "orbits": {
            "kind": "analytic" if orbits is None else "table",
            "origin": data.origins.orbits.value,
        },
        "psd": {
            "kind": psd_kinds.get(type(noise), "model"),
            "origin": data.origins.psd.value,
            "noise": data.origins.noise.value,
            "foreground_years": getattr(detector, "foreground_years", None),
            "f": f.tolist(),
            "values": np.asarray(detector.psd(_REPORTED_FREQUENCIES))[: len(f)].tolist(),
        },
        "gaps": describe_intervals(mask.gaps),
        "glitches": describe_intervals(mask.glitches),
        "filtered": [list(band) for band in mask.filtered],
        "galaxy": None if data.binaries is None else _describe_binaries(data.binaries),
        "ends_faded": not data.taper.is_periodic,
        "null_floor": mask.null_floor,
        "observed_share": data.taper.observed_fraction,
    }


def _describe_binaries(binaries: RemovedBinaries) -> dict[str, Any]:
    frequency, snr = np.asarray(binaries.frequency), np.asarray(binaries.snr)
    return {
        "binary_count": len(snr),
        "frequency_range": [float(frequency.min()), float(frequency.max())],
        "snr_range": [float(snr.min()), float(snr.max())],
        "downweighted_bandwidth": binaries.downweighted_bandwidth,
        "retained_chirp_count": len(binaries.chirp_frequency),
    }


def _list_removals(description: Mapping[str, Any]) -> dict[str, str]:
    """Return a text for each kind of thing that a `describe_data` says is masked or removed."""
    texts = {}
    for name in ("gaps", "glitches"):
        if count := description[name]["count"]:
            texts[name] = f"{count:,}, {description[name]['seconds']:,.0f} s in all"
    if 0 < description["glitches"]["count"] <= _MAX_PRINTED_TIMES:
        starts = ", ".join(f"{start:.9g}" for start, _ in description["glitches"]["times"])
        texts["glitches"] += f", from t = {starts} s"
    nyquist = 0.5 / description["dt"]
    if bands := [(1e3 * low, 1e3 * min(high, nyquist)) for low, high in description["filtered"]]:
        texts["filtered"] = ", ".join(f"{low:.3g} to {high:.3g} mHz" for low, high in bands)
    if galaxy := description["galaxy"]:
        (low, high), (min_snr, max_snr) = galaxy["frequency_range"], galaxy["snr_range"]
        texts["binaries"] = (
            f"{galaxy['binary_count']:,} subtracted, of SNR {min_snr:.0f} to {max_snr:,.0f} at "
            f"{1e3 * low:.3g} to {1e3 * high:.3g} mHz; "
            f"{1e3 * galaxy['downweighted_bandwidth']:.2g} mHz down-weighted"
        )
    return texts


def format_removals(description: Mapping[str, Any]) -> str:
    """Return the lines that a command prints about a `describe_data`."""
    labels = {
        "gaps": "Masked gaps",
        "glitches": "Masked glitches and other transients",
        "filtered": "Excluded filtered bands",
        "binaries": "Galactic binaries",
    }
    removals = _list_removals(description)
    return "\n".join(f"{labels[name]}: {text}." for name, text in removals.items())


def format_summary(data: DataView) -> str:
    """Return `describe_data` in a few lines."""
    description = describe_data(data)
    generation, psd = description["tdi_generation"]["value"], description["psd"]
    tdi = f", TDI generation {generation}" if generation else ""
    lines = {
        "time": f"{data.samples * data.dt / DAY:.4g} days from t = {data.t0:.9g} s, "
        f"{description['observed_share']:.1%} of it observed",
        "detector": f"{description['detector']}{tdi}",
        "PSD": psd["origin"] if psd["kind"] == "estimated" else f"{psd['kind']}, {psd['origin']}",
    }
    lines |= _list_removals(description)
    if data.sources:
        lines["injected"] = format_count(len(data.sources), "source")
    if data.conflict:
        lines["conflict"] = data.conflict.message
    return format_fields(
        f"Data: {data.samples:,} samples of {data.channels} at {data.dt:g} s", lines
    )

"""The layout of the "Mojito" L1 files, as the package mojito 0.5 writes them."""

from typing import Any

import numpy as np

from ...detectors.lisa import LISA
from ...detectors.orbits import Orbits
from ...errors import InputError, require_positive
from ..channels import build_conversion_matrix
from ..conditioning.flattening import NULL_FILL
from ..provenance import Origin
from .contents import Contents
from .selection import LazySeries

TDI_PATH = "/tdis/sampling"
_DECIMATED_DT = 5.0  # s; passes 80 mHz, above the harmonics of any EMRI that LISA can detect
# A file is decimated if its cadence [s] is shorter or it has more samples, which take 3 GB.
_MIN_UNDECIMATED_DT, _MAX_UNDECIMATED_SAMPLE_COUNT = 2.5, 2**24
_SCAN_BLOCK_SIZE = 2**20  # samples
_NO_ORBITS = "it has no spacecraft positions in /orbits, and Mojito's are not the analytic ones"


def read_mojito(file: Any) -> Contents:
    """The writer fills whatever it was not given with zeros, so those count as absent."""
    if "laser_frequency" not in file.attrs:
        raise InputError("its TDI is in Hz, but it lacks the attribute laser_frequency")
    laser_frequency = float(np.squeeze(file.attrs["laser_frequency"]))
    require_positive("laser_frequency", laser_frequency)
    tdis, sampling = file["tdis"], file[TDI_PATH].attrs
    dt, t0, sample_count = float(sampling["dt"]), float(sampling["t0"]), int(sampling["size"])
    require_positive(f"dt in {TDI_PATH}", dt)
    channels = _choose_channels(tdis)
    columns, flags = [tdis[f"{name}2"] for name in channels], tdis.get("tdi_flags")
    for dataset in columns if flags is None else [*columns, flags]:
        if dataset.shape != (sample_count,):
            raise InputError(f"{dataset.name} has the shape {dataset.shape}, not ({sample_count},)")

    def read_range(start: int, stop: int) -> np.ndarray:
        values = np.array([column[start:stop] for column in columns], float)
        values /= laser_frequency
        if flags is not None:
            values[:, flags[start:stop] != 0] = np.nan
        return values

    detector: dict[str, Any] = {"tdi_generation": 2}
    origins, orbits_error = {"generation": Origin.FILE}, None
    if psd := _read_psd(file.get("noise_estimates"), laser_frequency):
        detector |= {"psd": psd, "psd_kind": "tdi"}
        origins["psd"] = Origin.FILE
    try:
        detector["orbits"], origins["orbits"] = _read_orbits(file.get("orbits")), Origin.FILE
    except InputError as error:
        orbits_error = str(error)
    is_oversampled = dt < _MIN_UNDECIMATED_DT or sample_count > _MAX_UNDECIMATED_SAMPLE_COUNT
    return Contents(
        LazySeries((len(channels), sample_count), read_range),
        dt,
        t0,
        channels,
        detector,
        origins,
        orbits_error=orbits_error,
        default_dt=dt * max(int(_DECIMATED_DT / dt + 1e-6), 1) if is_oversampled else None,
    )


def _choose_channels(tdis: Any) -> str:
    """Return the first set of channels that is present and not all zero."""
    present = [names for names in ("XYZ", "AET", "AE") if all(f"{c}2" in tdis for c in names)]
    if not present:
        raise InputError("/tdis has neither X2, Y2, Z2 nor A2, E2")

    def has_values(dataset: Any) -> bool:
        starts = range(0, len(dataset), _SCAN_BLOCK_SIZE)
        return any(dataset[start : start + _SCAN_BLOCK_SIZE].any() for start in starts)

    return next((names for names in present if has_values(tdis[f"{names[0]}2"])), present[0])


def _read_orbits(group: Any) -> Orbits:
    names = [f"sc_position_{spacecraft}" for spacecraft in (1, 2, 3)]
    if group is None or not all(name in group for name in names):
        raise InputError(_NO_ORBITS)
    positions = np.stack([group[name][()] for name in names], axis=1)
    if not positions.any():
        raise InputError(_NO_ORBITS)
    t0, dt = (float(group["sampling"].attrs[name]) for name in ("t0", "dt"))
    return Orbits(positions, t0=t0, dt=dt, frame="icrs")


def _read_psd(group: Any, laser_frequency: float) -> dict[str, np.ndarray] | None:
    """Return the mean over time, and over A and E, of the covariances [Hz^2/Hz] as a table."""
    for channels in ("AET", "XYZ"):
        if group is not None and channels in group:
            covariance = sum(at_time.real for at_time in group[channels]) / len(group[channels])
            to_ae = build_conversion_matrix(channels, "AE")
            psd = np.einsum("ci,fij,cj->f", to_ae, covariance, to_ae) / (2 * laser_frequency**2)
            if np.sum(psd > 0) >= 2:
                grid = group["log_frequency_sampling"].attrs
                f = np.geomspace(grid["fmin"], grid["fmax"], len(psd))
                # Real arms move the nulls, which would put spikes in the ratio to the design.
                gain = np.asarray(LISA(generation=2).compute_filter_gain(f))
                is_valid = (gain > NULL_FILL * gain.max()) | (f < 1 / (8 * LISA.arm))
                is_valid &= (psd > 0) & np.isfinite(psd)
                return {"f": f[is_valid], "values": psd[is_valid]}
    return None

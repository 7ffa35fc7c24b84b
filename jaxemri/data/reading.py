"""Opens a data file of any known layout, and merges its description with the user's."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py

from ..detectors.detector import AbstractDetector
from ..detectors.lisa import LISA
from ..detectors.settings import PSD_CHOICES, build_detector, merge_settings
from ..errors import InputError, prefix_errors
from .conditioning.consistency import Conflict
from .conditioning.filter_phase import FilterPhase
from .container import Data
from .formats import arrays, mojito, radler, sangria, yorsh
from .formats.contents import Contents, find_channels
from .formats.hdf5 import is_native, read_native
from .formats.selection import Selection, load_selection
from .mask import Mask
from .provenance import NoiseState, Origin, parse_origins

# By the HDF5 path that identifies the layout.
_READERS: dict[str, Callable[[Any], Contents]] = {
    radler.TDI_PATH: radler.read_radler,
    sangria.TDI_PATH: sangria.read_sangria,
    yorsh.TDI_PATH: yorsh.read_yorsh,
    mojito.TDI_PATH: mojito.read_mojito,
}
_ORBIT_SETTINGS = ("orbits", "earth_longitude", "rotation")
_NO_ORBITS = "the file gives no orbits, so the analytic ones are used; --orbits takes others"
_NO_GENERATION = (
    "the file does not state its TDI generation, and the data have too little noise to show it; "
    "set it (--tdi-generation)"
)


@dataclasses.dataclass(frozen=True)
class _Description:
    """The file's description merged with the user's. `origins` omits what neither states."""

    detector: AbstractDetector
    origins: dict[str, Any]


def read(
    path: str | os.PathLike[str],
    *,
    detector: AbstractDetector | Mapping[str, Any] | str | None = None,
    start: float | None = None,
    stop: float | None = None,
    dt: float | None = None,
    psd: str | None = None,
    check: bool = True,
    mask_glitches: bool = True,
    remove_binaries: bool = True,
    filter_phase: str | None = None,
) -> Data:
    """Read data from `Data.write`, a LISA Data Challenge, gwpy or NumPy.

    A spectrum that clearly contradicts the description raises here, except that jaxemri's own
    files always open as they were stored.

    Args:
        detector: replaces the file's: a detector, its name, or some of its settings.
        start, stop: read only the samples from `start` up to `stop` [s], on the file's time axis.
        dt: filter and decimate to this cadence [s], a multiple of the file's. By default only
            Mojito's oversampled files are decimated, to 5 s.
        psd, check, mask_glitches, remove_binaries, filter_phase: as in `Data`.
    """
    overrides = {"name": detector} if isinstance(detector, str) else detector or {}
    if not isinstance(overrides, AbstractDetector) and str(overrides.get("psd")) in PSD_CHOICES:
        overrides = dict(overrides)
        psd = overrides.pop("psd")
    selection = Selection(start, stop, dt)
    with open(path, "rb"):  # names a missing or unreadable file better than HDF5 does
        pass
    with prefix_errors(f"cannot read {path}"):
        contents, description, is_own_file = _load_file(path, selection, overrides, psd)
        data = _build_data(contents, description, psd, mask_glitches, remove_binaries, filter_phase)
        if not check:
            return data.replace_origins({}, None)
        if data.conflict and data.conflict.clear and not (is_own_file and not overrides):
            data.require_consistent()
        return data


def _load_file(
    path: str | os.PathLike[str],
    selection: Selection,
    overrides: AbstractDetector | Mapping[str, Any],
    psd: str | None,
) -> tuple[Contents, _Description, bool]:
    """Return the selected contents, their description, and whether the file is jaxemri's own."""

    def load_contents(contents: Contents) -> tuple[Contents, _Description]:
        # The description is checked first, because a large file takes a minute to load.
        description = _merge_description(contents, overrides, psd)
        selected = dataclasses.replace(selection, dt=selection.dt or contents.default_dt)
        values, dt, t0 = load_selection(contents.values, contents.dt, contents.t0, selected)
        return dataclasses.replace(contents, values=values, dt=dt, t0=t0), description

    if Path(path).suffix.lower() in arrays.SUFFIXES:
        return *load_contents(arrays.read_numpy(path)), False
    if not h5py.is_hdf5(path):
        raise InputError("it is not an HDF5 file, nor named .npy or .npz")
    try:
        with h5py.File(path) as file:
            return *load_contents(_choose_reader(file)(file)), is_native(file)
    except (InputError, FileNotFoundError):  # the latter is for a PSD or orbits that the user gave
        raise
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"it is damaged or incomplete ({error})") from None


def _choose_reader(file: Any) -> Callable[[Any], Contents]:
    if is_native(file):
        return read_native
    for marker, reader in _READERS.items():
        if marker in file:
            return reader
    if find_channels(file):
        return arrays.read_datasets
    raise InputError(
        f"it is neither a jaxemri data file nor has it {', '.join(_READERS)}, or datasets X, Y, Z "
        "or A, E"
    )


def _merge_description(
    contents: Contents, overrides: AbstractDetector | Mapping[str, Any], psd: str | None
) -> _Description:
    stored = parse_origins(contents.origins)
    # An earlier reading may have recorded that nothing was known.
    origins = {k: v for k, v in stored.items() if not (isinstance(v, Origin) and v.is_fallback)}
    if isinstance(overrides, AbstractDetector):
        detector, origins["generation"] = overrides, Origin.USER
        # A detector that was built without a thought for its orbits does not replace the file's.
        if not (isinstance(detector, LISA) and _has_default_orbits(detector)):
            origins["orbits"] = Origin.USER
        elif stated := {k: v for k, v in contents.detector.items() if k in _ORBIT_SETTINGS}:
            detector = dataclasses.replace(detector, **stated)
        elif not contents.orbits_error:
            origins["orbits"] = Origin.USER
        if getattr(detector, "has_explicit_noise", False) or origins.get("psd") != Origin.STATED:
            origins.pop("psd", None)
    else:
        detector = build_detector(_merge_settings(contents.detector, stored, overrides, psd))
        if "tdi_generation" in overrides or not hasattr(detector, "generation"):
            origins["generation"] = Origin.USER
        if overrides.keys() & _ORBIT_SETTINGS:
            origins["orbits"] = Origin.USER
        if overrides.keys() & {"psd", "foreground_years"} or psd == "model":
            origins["psd"] = Origin.USER
    if contents.orbits_error and "orbits" not in origins:
        raise InputError(f"{contents.orbits_error}; give their lisaorbits file (--orbits)")
    if psd == "estimate":
        origins.pop("psd", None)
    return _Description(detector, origins)


def _has_default_orbits(detector: LISA) -> bool:
    default = LISA()
    angles = (detector.earth_longitude, detector.rotation)
    return detector.orbits is None and angles == (default.earth_longitude, default.rotation)


def _merge_settings(
    stated: Mapping[str, Any],
    origins: Mapping[str, Any],
    overrides: Mapping[str, Any],
    psd: str | None,
) -> dict[str, Any]:
    """Complete the file's settings by the user's, which may not contradict what took the data."""
    stated = dict(stated)
    if origins.get("generation") is Origin.NOT_STATED:
        stated.pop("tdi_generation", None)
    for name in ("name", "tdi_generation"):
        if name in stated and str(overrides.get(name, stated[name])).lower() != str(stated[name]):
            raise InputError(f"its detector's {name} is {stated[name]}, not {overrides[name]}")
    # Either choice of `psd` replaces the file's. An estimated PSD already includes the foreground.
    if psd or (origins.get("psd") is Origin.ESTIMATED and "foreground_years" in overrides):
        stated = {key: value for key, value in stated.items() if key not in ("psd", "psd_kind")}
    return merge_settings(stated, overrides)


def _build_data(
    contents: Contents,
    description: _Description,
    psd: str | None,
    mask_glitches: bool,
    remove_binaries: bool,
    filter_phase: str | None,
) -> Data:
    """Condition the data, and infer the parts of the description that are not stated."""
    origins = dict(description.origins)
    is_noise_free = origins.pop("noise", None) is NoiseState.ABSENT
    # If the phase was stated, any causal phase was removed before the file was written.
    stored_phase = origins.get("filter_phase")
    if stored_phase and not (filter_phase and stored_phase is Origin.INFERRED):
        filter_phase = FilterPhase.ZERO
    else:
        origins.pop("filter_phase", None)
    if "psd" in origins:  # a file's PSD may omit the Galaxy, as Mojito's does
        psd = "model" if origins["psd"] is Origin.USER else "auto"

    def condition(detector: AbstractDetector, mask: Mask | None = None) -> Data:
        return Data(
            contents.values,
            dt=contents.dt,
            t0=contents.t0,
            channels=contents.channels,
            detector=detector,
            sources=contents.sources,
            model=contents.model,
            psd=psd,
            mask_glitches=mask_glitches,
            remove_binaries=remove_binaries,
            filter_phase=filter_phase,
            mask=mask,
        )

    data = condition(description.detector)
    if is_noise_free and data.conflict:
        # So many harmonics fill these data that they were measured as noise.
        data = condition(description.detector, Mask(data.mask.gaps))
        data = data.replace_origins({"noise": NoiseState.ABSENT}, None)
    conflict = data.conflict
    if "generation" not in origins:
        if conflict and conflict.generation:
            data = condition(
                dataclasses.replace(description.detector, generation=conflict.generation)
            )
        origins["generation"], conflict = _infer_generation(data)
    if "orbits" not in origins:
        origins["orbits"] = Origin.ANALYTIC_ORBITS
        warnings.warn(_NO_ORBITS, stacklevel=3)
    if data.origins.psd is Origin.ESTIMATED:
        origins["psd"] = Origin.ESTIMATED
    return data.replace_origins(origins, conflict)


def _infer_generation(data: Data) -> tuple[Origin, Conflict | None]:
    if data.conflict or data.origins.noise != NoiseState.MEASURED:
        return Origin.NOT_STATED, data.conflict or Conflict(_NO_GENERATION, clear=False)
    generation = getattr(data.detector, "generation", None)
    message = "the file does not state its TDI generation; its spectrum shows that it is"
    warnings.warn(f"{message} {generation}", stacklevel=4)
    return Origin.INFERRED, None

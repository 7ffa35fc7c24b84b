"""Detectors to and from plain settings, as config files and data files hold them."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError, require_known
from .detector import AbstractDetector
from .estimated import EstimatedPSD
from .lisa import LISA, Taiji
from .network import Network
from .orbits import Orbits
from .tabulated import TabulatedPSD
from .tianqin import LongWavelengthTianQin, TianQin
from .triangle import AbstractTriangle

DETECTORS: dict[str, type[AbstractTriangle]] = {
    "lisa": LISA,
    "taiji": Taiji,
    "tianqin": TianQin,
    "tianqin-long-wavelength": LongWavelengthTianQin,
}
_RENAMED = {"generation": "tdi_generation", "noise": "psd"}
PSD_CHOICES = ("estimate", "model")  # what data take in place of a table


def _get_fields(detector_class: type[AbstractTriangle]) -> dict[str, dataclasses.Field]:
    return {
        _RENAMED.get(field.name, field.name): field for field in dataclasses.fields(detector_class)
    }


def build_detector(settings: Mapping[str, Any]) -> AbstractDetector:
    """The detector with this `name` (LISA by default) and options.

    The options are the class's own, but for `tdi_generation` and `psd`. That is a file or
    `{"f": [...], "values": [...]}`, and `psd_kind` says what it holds.
    """
    options = {key: value for key, value in settings.items() if value is not None}
    name = str(options.pop("name", "lisa")).lower()
    require_known([name], DETECTORS, "the detector's name")
    kind = options.pop("psd_kind", None)
    if "psd" in options:
        options["psd"] = _build_table(options["psd"], kind)
    elif kind is not None:
        raise InputError("psd_kind describes a table, but no psd is given")
    every_option = [key for other in DETECTORS.values() for key in _get_fields(other)]
    require_known(options, ["name", "psd_kind", *every_option], "the detector's settings")
    fields = _get_fields(DETECTORS[name])
    if unsupported := [key for key in options if key not in fields]:
        raise InputError(f"the detector {name!r} has no setting {unsupported[0]!r}")
    return DETECTORS[name](**{fields[key].name: value for key, value in options.items()})


def _build_table(psd: Any, kind: str | None) -> TabulatedPSD | EstimatedPSD:
    if isinstance(psd, str) and psd in PSD_CHOICES:
        raise InputError(f"psd = {psd!r} is for reading data; here it must be a table's file")
    if isinstance(psd, Mapping) and psd.keys() == {"log_ratio"}:
        return EstimatedPSD(psd["log_ratio"])
    if isinstance(psd, str | os.PathLike):
        return TabulatedPSD.read(psd, kind=kind)
    if not (isinstance(psd, Mapping) and psd.keys() == {"f", "values"}):
        raise InputError("psd must be a file's name, or a table with the lists 'f' and 'values'")
    return TabulatedPSD(psd["f"], psd["values"], kind=kind)


def merge_settings(stated: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A file's settings with the user's overriding them. A new table replaces all of the noise."""
    replaced = ("psd_kind", "foreground_years") if "psd" in overrides else ()
    return {key: value for key, value in stated.items() if key not in replaced} | dict(overrides)


def merge_member_settings(
    members: Sequence[Mapping[str, Any]], overrides: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """`merge_settings` for a network's detectors. With TianQin, only it takes the schedule."""
    if len(members) > 1 and "psd" in overrides:
        raise InputError("--psd is the noise of one detector, so it cannot serve a network")
    has_schedule = ["tianqin" in str(member.get("name")).lower() for member in members]
    unscheduled = {key: value for key, value in overrides.items() if key != "schedule"}
    return [
        merge_settings(member, overrides if own or not any(has_schedule) else unscheduled)
        for member, own in zip(members, has_schedule, strict=True)
    ]


def resolve_paths(settings: Mapping[str, Any], directory: Path = Path()) -> dict[str, Any]:
    """The same settings, with a `Path` for each file. Names are relative to `directory`."""
    files = [key for key in ("psd", "orbits") if isinstance(settings.get(key), str)]
    paths = {key: directory / settings[key] for key in files if settings[key] not in PSD_CHOICES}
    return {**settings, **paths}


def build_network(settings: Sequence[Mapping[str, Any]]) -> Network:
    """The network of one detector for each item of `settings`."""
    return Network([build_detector(item) for item in settings])


def describe_detector(detector: AbstractDetector) -> dict[str, Any]:
    """Settings, fit for JSON, from which `build_detector` makes this detector again."""
    names = [name for name, kind in DETECTORS.items() if type(detector) is kind]
    if not (names and isinstance(detector, AbstractTriangle)):
        raise InputError(f"a {type(detector).__name__} cannot be stored in a file")
    settings: dict[str, Any] = {"name": names[0]}
    for key, field in _get_fields(type(detector)).items():
        value = getattr(detector, field.name)
        if isinstance(value, TabulatedPSD):
            settings["psd"] = {"f": value.f.tolist(), "values": value.values.tolist()}
            settings["psd_kind"] = value.kind
        elif isinstance(value, EstimatedPSD):
            settings["psd"] = {"log_ratio": value.log_ratio.tolist()}
        elif isinstance(value, Orbits):
            settings[key] = value.get_settings()
        elif key == "tdi_generation" or value != field.default:
            settings[key] = value
    return settings

"""A population study from a TOML file. `examples/population-akk-1.toml` shows every table."""

import dataclasses
import math
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import equinox as eqx
import numpyro
import numpyro.distributions as dist

from .._io.files import read_toml
from .._io.printing import format_fields
from ..constants import YEAR
from ..cosmology import Cosmology
from ..detectors.settings import build_network, merge_member_settings, resolve_paths
from ..errors import InputError, format_spelling_hint, prefix_errors, require_known
from ..models.registry import build_model
from ..waveform.model import AbstractModel
from .accuracy import FitSettings
from .distributions import BrokenPowerLaw, PowerLawPlusNormal
from .population import Family, Population
from .schema import get_schema
from .survey import Survey

_TABLES = (
    "survey",
    "detector",
    "model",
    "cosmology",
    "population",
    "priors",
    "truth",
    "events",
    "fit",
)
_DISTRIBUTIONS = {
    "BrokenPowerLaw": BrokenPowerLaw,
    "PowerLawPlusNormal": PowerLawPlusNormal,
    **{name: getattr(dist, name) for name in dist.__all__ if name[0].isupper()},
}


class Study(eqx.Module):
    """The content of a config file. It has `truth` for a mock catalogue, or a file of `events`.

    `files` are all those that it names: events, noise tables, orbits and code.
    """

    population: Population
    survey: Survey
    fit: FitSettings
    truth: dict[str, float]
    events: Path | None
    files: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        truth = format_fields(
            "True values", {name: f"{value:g}" for name, value in self.truth.items()}
        )
        events = f"Events in {self.events}" if self.events else truth
        return "\n".join([repr(self.population), repr(self.survey), events, repr(self.fit)])

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], detector: Mapping[str, Any] | None = None
    ) -> "Study":
        """Files that it names are relative to it. `detector` overrides the detectors' settings."""
        tables, config_directory = (
            read_toml(path, _TABLES, repeatable=["detector"]),
            Path(path).parent,
        )
        with prefix_errors(path):
            model = build_model(tables["model"])
            population = _build_population(tables, model, config_directory)
            require_known(tables["events"], ["file"], "[events]")
            if not (tables["truth"] or tables["events"]):
                raise InputError("give [truth] for a mock catalogue, or [events] with a file")
            truth = _parse_numbers(tables["truth"], "[truth]")
            if truth:
                population.require_values(truth, "[truth]")
            require_known(tables["fit"], (f.name for f in dataclasses.fields(FitSettings)), "[fit]")
            _parse_numbers(tables["fit"], "[fit]")
            events = config_directory / str(tables["events"]["file"]) if tables["events"] else None
            overrides = resolve_paths(detector or {})
            detector_settings = [{}] if "name" in overrides else tables["detector"]
            detector_settings = merge_member_settings(
                [resolve_paths(settings, config_directory) for settings in detector_settings],
                overrides,
            )
            survey = _build_survey(tables, detector_settings, model)
            files = dict.fromkeys(
                [
                    *filter(None, [events]),
                    *_list_input_files(tables, detector_settings, config_directory),
                ]
            )
            return cls(population, survey, FitSettings(**tables["fit"]), truth, events, (*files,))


def _list_input_files(
    tables: Mapping[str, Any], detector_settings: list[dict[str, Any]], config_directory: Path
) -> Iterator[Path]:
    for settings in detector_settings:
        yield from (value for value in settings.values() if isinstance(value, Path))
    for value in [*tables["population"].values(), *tables["priors"].values()]:
        source = str(value["distribution"]).rpartition(":")[0] if isinstance(value, dict) else ""
        if source.endswith(".py"):
            yield config_directory / source
        elif module_file := getattr(sys.modules.get(source), "__file__", None):
            yield Path(module_file)


def _parse_numbers(table: Mapping[str, Any], location: str) -> dict[str, float]:
    for name, value in table.items():
        if type(value) not in (int, float):
            raise InputError(f"{name} in {location} must be a number, not {value!r}")
    return {name: float(value) for name, value in table.items()}


def _build_survey(
    tables: Mapping[str, Any], detector_settings: list[dict[str, Any]], model: AbstractModel
) -> Survey:
    require_known(tables["survey"], ("years", "threshold"), "[survey]")
    values = {"years": 5.0, "threshold": 15.0} | _parse_numbers(tables["survey"], "[survey]")
    if not 0 < values["years"] <= 100:
        raise InputError(f"years must be above 0 and at most 100, not {values['years']:g}")
    for settings in detector_settings or [{}]:
        if "name" not in settings:
            hint = format_spelling_hint("name", settings)
            raise InputError(f'each [detector] needs a name, such as "tianqin" or "lisa"{hint}')
    return Survey(
        detector=build_network(detector_settings),
        duration=values["years"] * YEAR,
        threshold=values["threshold"],
        model=model,
        cosmology=_build_cosmology(tables["cosmology"]),
    )


def _build_cosmology(table: Mapping[str, Any]) -> Cosmology:
    require_known(table, ("name", "h0", "omega_m"), "[cosmology]")
    if table.keys() == {"h0", "omega_m"}:
        return Cosmology.flat(**_parse_numbers(table, "[cosmology]"))
    if table.keys() - {"name"}:
        raise InputError("[cosmology] takes either a name, or both h0 and omega_m")
    return Cosmology(*map(str, table.values()))


def _build_population(
    tables: Mapping[str, Any], model: AbstractModel, config_directory: Path
) -> Population:
    require_known(tables["population"], get_schema(model.source_class).limits, "[population]")
    parts, priors = {}, {}
    for name, value in tables["population"].items():
        with prefix_errors(f"{name} in [population]"):
            parts[name] = (
                float(value)
                if type(value) in (int, float)
                else _build_family(value, config_directory)
            )
    for name, value in tables["priors"].items():
        with prefix_errors(f"{name} in [priors]"):
            family = _build_family(value, config_directory)
            if family.hyperparameters:
                raise InputError(f"{family.hyperparameters[0]!r} must be a number")
            try:
                with numpyro.validation_enabled():
                    priors[name] = family({})
            except (TypeError, ValueError) as error:
                raise InputError(str(error)) from None
    return Population(priors=priors, source_class=model.source_class, **parts)


def _build_family(value: Any, config_directory: Path) -> Family:
    """Build a family from [low, high], or from a table of a `distribution` and its arguments."""
    if isinstance(value, list) and len(value) == 2:
        limits = _parse_numbers({"low": value[0], "high": value[1]}, "the range")
        if not -math.inf < limits["low"] < limits["high"] < math.inf:
            raise InputError(f"the range {value} must be finite, with the lower end first")
        value = {"distribution": "Uniform", **limits}
    if not (isinstance(value, dict) and "distribution" in value):
        hint = format_spelling_hint("distribution", value if isinstance(value, dict) else ())
        raise InputError(
            f"expected [low, high] or a table with a 'distribution', not {value!r}{hint}"
        )
    arguments = {k: float(v) if type(v) is int else v for k, v in value.items()}
    return Family(
        _resolve_distribution(str(arguments.pop("distribution")), config_directory), **arguments
    )


def _resolve_distribution(name: str, config_directory: Path) -> Callable[..., dist.Distribution]:
    """Find a built-in distribution by name, or the user's as "file.py:name" or "module:name"."""
    source, _, attribute = name.rpartition(":")
    if not source:
        require_known([name], _DISTRIBUTIONS, "the distributions")
        return _DISTRIBUTIONS[name]
    if source.endswith(".py"):
        defined = runpy.run_path(str(config_directory / source))
        require_known([attribute], [key for key in defined if not key.startswith("__")], source)
        return defined[attribute]
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {name!r}: {error}") from None

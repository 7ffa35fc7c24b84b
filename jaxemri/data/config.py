"""Simulated data from a config file. docs/formats.md describes it."""

import dataclasses
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .._io.files import read_toml
from ..constants import HALF_YEAR
from ..detectors.settings import build_detector, merge_settings, resolve_paths
from ..errors import InputError, prefix_errors, require_known
from ..models.registry import build_model
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .container import Data
from .galaxy.population import Galaxy
from .simulation import simulate, simulate_like
from .whitening import fft_inner_product

_DATA_DEFAULTS = {
    "duration": HALF_YEAR,
    "dt": 15.0,
    "start": 0.0,
    "channels": "AE",
    "noise": True,
    "seed": 0,
}
_GALAXY_DEFAULTS = dataclasses.asdict(Galaxy())
_MIN_SIGNAL_SAMPLE_COUNT = 64
_TYPE_CHECKS = {
    float: (numbers.Real, "a number"),
    int: (numbers.Integral, "a whole number"),
    str: (str, "text in quotes"),
    bool: (bool, "true or false"),
}


def simulate_from_config(
    path: str | os.PathLike[str], *, seed: int | None = None, detector: Mapping[str, Any] = {}
) -> tuple[Data, list[float]]:
    """Return the data that a TOML file describes, and the SNR of each source in them.

    `seed` and the `detector` settings override the file's.
    """
    names = ("source", "data", "detector", "model", "galaxy")
    tables = read_toml(path, names, repeatable=("source", "galaxy"))
    with prefix_errors(path):
        options = _merge_table(tables["data"], _DATA_DEFAULTS, "[data]")
        has_noise, config_seed = options.pop("noise"), options.pop("seed")
        if len(tables["galaxy"]) > 1:
            raise InputError("write [galaxy] with single brackets; there can be only one")
        galaxy = None
        if tables["galaxy"]:  # a list, so that an empty [galaxy] selects the defaults
            galaxy = Galaxy(**_merge_table(tables["galaxy"][0], _GALAXY_DEFAULTS, "[galaxy]"))
        if not (tables["source"] or tables["data"] or galaxy):
            raise InputError("it has neither a [source] nor a [data] table")
        settings = resolve_paths(tables["detector"], Path(path).parent)
        model = build_model(tables["model"])
        if not 0 <= config_seed < 2**63:
            raise InputError(f"seed must be from 0 to 2^63 - 1, not {config_seed}")
        data = simulate(
            [_build_source(table, model) for table in tables["source"]],
            snr=[table.get("snr") for table in tables["source"]],
            detector=build_detector(merge_settings(settings, detector)),
            model=model,
            key=jax.random.key(config_seed if seed is None else seed) if has_noise else None,
            galaxy=galaxy,
            **options,
        )
        return data, [_compute_snr(source, data) for source in data.sources]


def _compute_snr(source: AbstractSource, data: Data) -> float:
    """Return the SNR. A source without signal is an error in the file, most often of units."""
    signal = simulate_like(data, source, data.model).series()
    if np.count_nonzero(np.asarray(signal)[0]) < _MIN_SIGNAL_SAMPLE_COUNT:
        raise InputError(
            "a source is silent in these data: it plunges before them, lies above their Nyquist "
            "frequency, or falls in a gap; frequencies are in Hz and t_plunge in seconds"
        )
    snr_squared = fft_inner_product(signal, signal, data.dt, data.t0, data.detector, data.mask)
    return float(snr_squared) ** 0.5


def _merge_table(table: Mapping[str, Any], defaults: Mapping[str, Any], title: str) -> dict:
    """Return `defaults` updated by `table`, whose names and types must be theirs."""
    require_known(table, defaults, title)
    for name, value in table.items():
        _require_type(type(defaults[name]), name, value)
    return {**defaults, **table}


def _require_type(expected: type, name: str, value: object) -> None:
    base_class, description = _TYPE_CHECKS[expected]
    if not isinstance(value, base_class) or isinstance(value, bool) != (expected is bool):
        raise InputError(f"{name} must be {description}, not {value!r}")


def _build_source(table: Mapping[str, Any], model: AbstractModel) -> AbstractSource:
    source_class, values = model.source_class, dict(table)
    names = (*source_class.get_names(), "t_ref", *source_class.get_plunge_names().values(), "snr")
    require_known(values, names, "[source]")
    for name, value in values.items():
        _require_type(float, name, value)
    if values.pop("snr", None) is not None:
        [distance_name] = source_class.get_names(Role.DISTANCE)
        if distance_name in values:
            raise InputError(f"give a source either snr or {distance_name}, not both")
        values[distance_name] = 1.0
    return model.make_source(**values)

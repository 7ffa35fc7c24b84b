"""A stable digest of a detector or network, for the keys of stored results."""

import dataclasses
import hashlib
import json
import numbers
from collections.abc import Mapping

import jax
import numpy as np

from .foreground import FOREGROUND_REVISION
from .network import Detectors, Network
from .settings import DETECTORS, describe_detector


def compute_detector_digest(detector: Detectors) -> str:
    """Return the SHA-256 digest of the settings of each member of `detector`, in hexadecimal.

    For the built-in detectors it depends on the keys and values of `describe_detector`, and not on
    class names, field names or reprs. A user's class is identified by its name and its fields.
    """
    members = [_encode_value(member) for member in Network(detector).detectors]
    return hashlib.sha256(json.dumps(members, sort_keys=True).encode()).hexdigest()


def _encode_value(value: object) -> object:
    if type(value) in DETECTORS.values():
        settings = describe_detector(value)  # pyright: ignore[reportArgumentType]
        if "foreground_years" in settings:
            settings["foreground_revision"] = FOREGROUND_REVISION
        return _encode_value(settings)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__qualname__, _encode_value(fields)]
    if isinstance(value, Mapping):
        return {str(key): _encode_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | jax.Array):
        return _encode_value(value.tolist())
    if isinstance(value, list | tuple):
        return [_encode_value(item) for item in value]
    if isinstance(value, numbers.Real):
        return float(value)  # 2 and 2.0 are the same setting
    return getattr(value, "__qualname__", None) or str(value)

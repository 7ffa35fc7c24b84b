"""Models to and from plain settings, as the [model] table of a config file holds them."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..errors import InputError
from ..waveform.model import MODEL_CLASSES, AbstractModel
from .ak.model import AK
from .kerr.model import Kerr as Kerr  # defining the class registers its name

DEFAULT_MODEL = AK()  # of priors, configs and catalogues that name no model


def build_model(settings: Mapping[str, Any]) -> AbstractModel:
    """The model with this `name` (AK by default) and these other settings.

    A file can only name a model whose class is already defined: nothing is imported for it.
    """
    name = str(settings.get("name", DEFAULT_MODEL.name))
    model_class = MODEL_CLASSES.get(name) or MODEL_CLASSES.get(name.lower())
    if model_class is None:
        raise InputError(
            f"unknown model {name!r}; expected one of {', '.join(MODEL_CLASSES)}. "
            "For a model of your own, import its class first"
        )
    return model_class.from_settings({k: v for k, v in settings.items() if k != "name"})


def describe_model(model: AbstractModel) -> dict[str, Any]:
    """Settings, fit for JSON, from which `build_model` makes this model again."""
    name = {} if model.name == DEFAULT_MODEL.name else {"name": model.name}
    return name | model.get_settings()


def fingerprint_model(model: AbstractModel) -> str:
    """A hash of a model's name and settings, array values included. Any model has one."""
    try:
        content = json.dumps(describe_model(model), sort_keys=True).encode()
    except InputError:
        arrays = (np.asarray(leaf) for leaf in jax.tree.leaves(model) if eqx.is_array(leaf))
        content = eqx.tree_pformat(model).encode() + b"".join(x.tobytes() for x in arrays)
    return hashlib.sha256(content).hexdigest()

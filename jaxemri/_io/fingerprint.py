"""A hash of the inputs of a computation, for the names of checkpoints and cached results."""

import dataclasses
import enum
import functools
import hashlib
import json
import os
import pickle
import types
from collections.abc import Mapping, Set

import jax
import jax.numpy as jnp
import numpy as np

_DIGIT_COUNT = 20  # hexadecimal: 80 bits, so collisions are negligible


def compute_fingerprint(*values: object) -> str:
    """Return a hash of `values` that is the same in every process.

    For None, strings, numbers, arrays, random keys, enums, and mappings and sequences of them, it
    depends only on the values: not on the order of a mapping's keys, on list or tuple, on NumPy or
    JAX, or on 1 or 1.0. These fingerprints name stored files, so they must never change.

    Any other object counts by its class and all of its fields, static ones included, and a function
    by its code, defaults and closure. Such a fingerprint changes with the code. For a file that
    must outlive a release, pass a description of the object instead.
    """
    encoded = json.dumps(_encode_value(values, ()))
    return hashlib.sha256(encoded.encode()).hexdigest()[:_DIGIT_COUNT]


def _encode_value(value: object, ancestor_ids: tuple[int, ...]) -> object:
    """Return `value` in JSON's types. `ancestor_ids` identifies the objects that contain it."""
    if id(value) in ancestor_ids:
        return {"cycle": ancestor_ids.index(id(value))}
    encode = functools.partial(_encode_value, ancestor_ids=(*ancestor_ids, id(value)))
    match value:
        case enum.Enum():
            return encode(value.value)
        case np.ndarray() | np.generic() | jax.Array():
            if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
                return encode(jax.random.key_data(value))  # pyright: ignore[reportArgumentType]
            array = np.asarray(value)
            is_numeric = array.ndim > 0 and array.dtype.kind in "biufc"
            return _encode_array(array) if is_numeric else encode(array.tolist())
        case None | bool() | str():
            return value
        case int() | float():
            return int(value) if isinstance(value, float) and value.is_integer() else value
        case complex():
            return {"complex": encode((value.real, value.imag))}
        case bytes():
            return {"bytes": hashlib.sha256(value).hexdigest()}
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return {"mapping": sorted(map(encode, value.items()), key=json.dumps)}
        case Set():
            return {"set": sorted(map(encode, value), key=json.dumps)}
        case list() | tuple() | range():
            return [encode(item) for item in value]
        case _:
            return {"object": encode(_decompose_object(value))}


def _encode_array(array: np.ndarray) -> object:
    dtype = {"b": "<i8", "i": "<i8", "u": "<u8", "f": "<f8", "c": "<c16"}[array.dtype.kind]
    digest = hashlib.sha256(np.ascontiguousarray(array, dtype).view(np.uint8).ravel().data)
    return {"array": [dtype, array.shape, digest.hexdigest()]}


def _decompose_object(value: object) -> object:
    """Return the parts that determine the behaviour of a class, a function or an instance."""
    match value:
        case type():
            members = vars(value).items()
            methods = {k: v.__code__ for k, v in members if isinstance(v, types.FunctionType)}
            return value.__qualname__, methods
        case types.FunctionType():
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return value.__code__, value.__defaults__, value.__kwdefaults__, closure
        case types.CodeType():
            return value.co_code, value.co_consts, value.co_names
        case types.MethodType():
            return value.__func__, value.__self__
        case types.ModuleType():
            return value.__name__
        case functools.partial():
            return value.func, value.args, value.keywords
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return type(value), {field.name: getattr(value, field.name, None) for field in fields}
    if jax.tree_util.is_tree_node(type(value)):
        children, static_data = jax.tree_util.flatten_one_level(value)
        return type(value), list(children), static_data
    return getattr(value, "__wrapped__", None) or pickle.dumps(value)

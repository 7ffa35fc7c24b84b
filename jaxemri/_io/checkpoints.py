"""The finished steps of a long computation, stored on disk so that it can resume."""

import io
import json
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jax
import numpy as np

from .._jax.devices import run_in_first_process
from ..errors import InputError
from ..version import __version__
from .files import write_bytes
from .fingerprint import compute_fingerprint

FORMAT_VERSION = 1


class Checkpoints:
    """A directory, `folder`, with one file for each finished step. With None, nothing is stored.

    The library keys its steps by their inputs, so any computations can share one directory.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.directory = None if folder is None else Path(folder)

    def bind_inputs(self, name: str, *inputs: object) -> "Checkpoints":
        """Return the steps of the computation `name` with these `inputs` and library versions.

        `inputs` is everything that the results depend on: arrays, data, priors, keys and options.
        """
        if self.directory is None:
            return self
        return self.create_namespace(
            f"{name}-{compute_fingerprint(inputs, __version__, jax.__version__)}"
        )

    def create_namespace(self, name: str) -> "Checkpoints":
        """Return the steps of the namespace `name`, whose names cannot collide with the others."""
        return Checkpoints(self.directory and self.directory / f"{quote(name, safe='')}.steps")

    def step(self, name: str, compute: Callable[[], Any]) -> Any:
        """Return the stored result of the step `name`, or else call `compute` and store its result.

        The result may contain dicts, lists and tuples of None, strings, numbers and arrays. Whether
        computed or loaded, JAX arrays are returned as NumPy arrays and named tuples as tuples.
        """
        path = self.directory and self.directory / f"{quote(name, safe='')}.npz"
        content = run_in_first_process(lambda: _read_archive(path))
        if not content:
            tree = compute()
            # Every process continues from the same bytes, so rounding cannot make them diverge.
            content = run_in_first_process(lambda: _store_tree(tree, path))
        return _load_tree(content, path)


def _read_archive(path: Path | None) -> bytes | None:
    if path and path.exists():
        return path.read_bytes() or b" "  # an empty file is damaged, not missing
    return None


def _store_tree(tree: object, path: Path | None) -> bytes:
    arrays: dict[str, Any] = {}
    structure, content = json.dumps(_encode_structure(tree, arrays)).encode(), io.BytesIO()
    np.savez(content, format_version=FORMAT_VERSION, outline=structure, **arrays)
    if path:
        write_bytes(path, content.getbuffer())
    return content.getvalue()


def _load_tree(content: bytes, path: Path | None) -> Any:
    try:
        with np.load(io.BytesIO(content)) as archive:
            if (version := archive["format_version"]) == FORMAT_VERSION:
                return _decode_structure(json.loads(archive["outline"].item()), archive)
        reason = f"has format version {version}, not {FORMAT_VERSION}"
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError):
        reason = "is truncated or damaged"
    raise InputError(f"the checkpoint {path} {reason}; delete it, and only its step is recomputed")


def _encode_structure(tree: object, arrays: dict[str, Any]) -> list:
    """Return `tree` as nested [kind, content] pairs for JSON, and add its arrays to `arrays`."""
    if isinstance(tree, np.ndarray | np.generic | jax.Array):
        array = np.asarray(tree)
        if array.dtype.hasobject:
            raise TypeError("a checkpoint cannot contain an array of Python objects")
        arrays[name := f"array_{len(arrays)}"] = array
        return ["scalar" if isinstance(tree, np.generic) else "array", name]
    if isinstance(tree, dict):
        return ["dict", [_encode_structure(item, arrays) for item in tree.items()]]
    if isinstance(tree, list | tuple):
        kind = "list" if isinstance(tree, list) else "tuple"
        return [kind, [_encode_structure(item, arrays) for item in tree]]
    if tree is None or isinstance(tree, str | int | float):
        return ["plain", tree]
    raise TypeError(f"a checkpoint cannot contain a {type(tree).__name__}; store its leaves")


def _decode_structure(structure: list, arrays: Mapping[str, np.ndarray]) -> Any:
    kind, content = structure
    if kind == "plain":
        return content
    if kind in ("array", "scalar"):
        return arrays[content] if kind == "array" else arrays[content][()]
    container = {"dict": dict, "list": list, "tuple": tuple}[kind]
    return container(_decode_structure(item, arrays) for item in content)


NO_CHECKPOINTS = Checkpoints()

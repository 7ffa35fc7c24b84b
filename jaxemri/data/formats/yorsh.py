"""The layout of the LISA Data Challenge 1b, "Yorsh", which stores each component of the data apart.

The paths are those that the notebook LDC1b-Yorsh-sbbh.ipynb of lisa-data-challenge 1.2.5 reads.
"""

from typing import Any

import h5py
import numpy as np

from ...errors import InputError
from ..provenance import Origin
from .contents import Contents
from .ldc import read_tdi_table

TDI_PATH = "/instnoise/tdi"
_CONFUSION_PATH, _SIGNALS_PATH = "/confnoise/tdi", "/noisefree"


def read_yorsh(file: Any) -> Contents:
    """Return the sum of the instrument's noise, the Galactic confusion noise and every signal."""
    total, dt, t0 = read_tdi_table(file[TDI_PATH])
    paths = [_CONFUSION_PATH] if _CONFUSION_PATH in file else []
    for name, group in file.get(_SIGNALS_PATH, {}).items():
        if not (isinstance(group, h5py.Group) and isinstance(group.get("tdi"), h5py.Dataset)):
            raise InputError(f"{_SIGNALS_PATH}/{name} is not a source's group with a table 'tdi'")
        paths.append(f"{_SIGNALS_PATH}/{name}/tdi")
    for path in paths:
        values, *sampling = read_tdi_table(file[path])
        if values.shape != total.shape or not np.allclose(sampling, (dt, t0), rtol=1e-9, atol=0):
            raise InputError(f"{path} is sampled at other times than {TDI_PATH}")
        total += values
    origins: dict[str, Any] = dict.fromkeys(("generation", "orbits"), Origin.YORSH_LAYOUT)
    return Contents(total, dt, t0, detector={"tdi_generation": 2}, origins=origins)

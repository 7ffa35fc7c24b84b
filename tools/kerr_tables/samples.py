"""One orbit's sample, its sum over shells, and the files that hold samples."""

import itertools
import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .domain import FAMILIES, Family

FORMAT_VERSION = 1
# A harmonic's key is the flat index of (l, m, K, n) + KEY_OFFSETS in an array of KEY_SHAPE.
KEY_SHAPE, KEY_OFFSETS = (16, 32, 64, 8192), (0, 16, 0, 4096)


class Sample(NamedTuple):
    """The fluxes and amplitudes of one orbit.

    A row of `shells` has the spheroidal index j, then the sums of (K, n, m - x K) P / omega at
    infinity, then the same at the horizon. These are the fluxes, over the mass ratio squared, of
    J = J_theta + |Lz|, of J_r and of Lz - x J. Only one of each mirror pair of harmonics is stored:
    the one whose (K, m, n) is lexicographically positive.
    """

    sequence_index: int
    elements: np.ndarray  # a, p, e, x
    shells: np.ndarray
    keys: np.ndarray  # ascending
    quantized_amplitudes: np.ndarray  # (key, 2) int16: Re and Im over `amplitude_unit`
    amplitude_unit: float
    reference_error: float  # relative difference of one mode from pybhpt's
    cpu_seconds: float

    @property
    def amplitudes(self) -> np.ndarray:
        """The complex amplitudes of `keys`."""
        return self.quantized_amplitudes @ np.array([1, 1j]) * self.amplitude_unit


def encode_harmonics(harmonics: np.ndarray) -> np.ndarray:
    """Return the keys of rows (l, m, K, n)."""
    return np.ravel_multi_index(tuple((harmonics + KEY_OFFSETS).T), KEY_SHAPE).astype(np.int32)


def decode_harmonics(keys: np.ndarray) -> np.ndarray:
    """Return the rows (l, m, K, n) of keys."""
    return np.stack(np.unravel_index(keys, KEY_SHAPE), axis=-1) - KEY_OFFSETS


def _interpolate_shells(indices: np.ndarray, fluxes: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Return the fluxes of shells `j`, from the large-j form through the given shells.

    The flux of J goes as q^j j^c (1 + O(1 / j)), and the others' ratios to it as j and 1.
    """

    def compute_basis(j: np.ndarray) -> np.ndarray:
        return np.stack([j**0, j, np.log(j), 1 / j, j**-2, j**-3][: len(indices)], axis=1)

    def compute_ratio_basis(j: np.ndarray) -> np.ndarray:
        return np.vander(1 / j, len(indices))

    ratios = fluxes[:, 1:] / fluxes[:, :1] / np.stack([indices, indices**0], axis=1)
    ratios = compute_ratio_basis(j) @ np.linalg.solve(compute_ratio_basis(indices), ratios)
    logarithm = compute_basis(j) @ np.linalg.solve(compute_basis(indices), np.log(fluxes[:, 0]))
    return np.exp(logarithm)[:, None] * np.column_stack([j**0, ratios[:, 0] * j, ratios[:, 1]])


def sum_shells(shells: np.ndarray) -> np.ndarray:
    """Return the three total fluxes. Skipped shells are interpolated, and the tail extrapolated."""
    indices, fluxes = shells[:, 0].astype(float), shells[:, 1:4].astype(float) + shells[:, 4:7]
    total = fluxes.sum(axis=0)
    for i in np.flatnonzero(np.diff(indices) > 1):
        start = max(min(i - 2, len(indices) - 6), 0)
        nearest, skipped = slice(start, start + 6), np.arange(indices[i] + 1, indices[i + 1])
        total += _interpolate_shells(indices[nearest], fluxes[nearest], skipped).sum(axis=0)
    # Fewer shells extrapolate where noise in the faint last ones makes the tail diverge.
    for count in (4, 3, 2):
        with np.errstate(over="ignore", invalid="ignore"):
            j = np.arange(indices[-1] + 1, 6 * indices[-1])
            tail = _interpolate_shells(indices[-count:], fluxes[-count:], j)
        if np.all(np.diff(tail[:, 0]) <= 0):
            return total + tail.sum(axis=0)
    raise ArithmeticError(f"the fluxes of shells {indices[-2:]} do not decrease")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an .npz atomically. LZMA makes it a quarter smaller than `numpy.savez_compressed`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
    with zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_LZMA) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, array, allow_pickle=False)
    temporary_path.replace(path)


def write_samples(directory: Path, family: Family, samples: list[Sample]) -> Path:
    """Write samples to one file, named after the first and last of them."""
    columns = Sample(*zip(*samples, strict=True))
    amplitudes = np.concatenate(columns.quantized_amplitudes)
    path = directory / f"{family.name}-{samples[0][0]:07}-{samples[-1][0]:07}.npz"
    arrays = {
        "format_version": FORMAT_VERSION,
        "sequence_index": columns.sequence_index,
        "elements": columns.elements,
        "shell_counts": list(map(len, columns.shells)),
        "shells": np.asfortranarray(np.concatenate(columns.shells)),
        "key_counts": list(map(len, columns.keys)),
        "key_differences": np.diff(np.concatenate(columns.keys), prepend=np.int32(0)),
        "quantized_amplitudes": amplitudes,
        "amplitude_unit": columns.amplitude_unit,
        "reference_error": np.array(columns.reference_error, np.float32),
        "cpu_seconds": np.array(columns.cpu_seconds, np.float32),
    }
    write_arrays(path, {name: np.asarray(values) for name, values in arrays.items()})
    return path


def _read_sample_file(path: Path) -> Iterable[Sample]:
    with np.load(path) as file:
        if file["format_version"] != FORMAT_VERSION:
            raise ValueError(
                f"{path} has format_version {file['format_version']}, not {FORMAT_VERSION}"
            )
        key_ends = np.cumsum(file["key_counts"])[:-1]
        return map(
            Sample,
            file["sequence_index"].tolist(),
            file["elements"],
            np.split(file["shells"], np.cumsum(file["shell_counts"])[:-1]),
            np.split(np.cumsum(file["key_differences"], dtype=np.int32), key_ends),
            np.split(file["quantized_amplitudes"], key_ends),
            file["amplitude_unit"],
            file["reference_error"],
            file["cpu_seconds"],
        )


def read_samples(directory: Path, family: Family) -> list[Sample]:
    """Return a family's samples in `directory`, each once, in the order of the sequence."""
    paths = sorted(directory.glob(f"{family.name}-*.npz"))
    samples = {
        sample.sequence_index: sample for path in paths for sample in _read_sample_file(path)
    }
    return [samples[index] for index in sorted(samples)]


def copy_samples(source_directory: Path, output_directory: Path) -> None:
    """Add the samples that `output_directory` lacks to it, in files of up to 4,000 orbits.

    Existing files are never rewritten, so a directory under version control only grows.
    """
    if not any(source_directory.glob("*-*.npz")):
        raise FileNotFoundError(f"{source_directory} contains no sample files")
    for family in FAMILIES:
        stored = {sample.sequence_index for sample in read_samples(output_directory, family)}
        missing = [
            s for s in read_samples(source_directory, family) if s.sequence_index not in stored
        ]
        for batch in itertools.batched(missing, 4000, strict=False):
            write_samples(output_directory, family, list(batch))

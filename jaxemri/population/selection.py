"""The selection function: injections that are added on demand and cached on disk."""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._io.files import write_atomically
from .._io.fingerprint import compute_fingerprint
from .._io.progress import Progress, ignore_progress
from .._jax.devices import run_in_first_process
from .._jax.memory import require_memory
from ..detectors.digest import compute_detector_digest
from ..errors import InputError, require_known
from ..models.registry import fingerprint_model
from .injections import BLOCK_LENGTH, REPLICATE_COUNT, Injections, Injector
from .integrals import Integrals
from .population import Population
from .survey import Survey

FORMAT_VERSION = 2
# Version 1 has the same arrays, but its file name cannot be derived from a survey's settings.
_UNKEYED_VERSION = 1
INJECTIONS_PER_BLOCK = REPLICATE_COUNT * BLOCK_LENGTH
_BYTES_PER_INJECTION = 3000  # at the peak, while its nodes are assigned to the grid


class Selection:
    """The fraction of a population's plunges that a survey detects, from computed SNRs.

    It is valid for every population with the same ranges and fixed distributions, whatever its
    families. With a `cache` directory, injections are saved as they are computed, under a hash of
    all that they depend on. Their order is fixed, so results do not depend on what was cached.
    """

    def __init__(
        self, population: Population, survey: Survey, cache: str | os.PathLike[str] | None = None
    ) -> None:
        self._injector = Injector(population, survey)
        self.key = _compute_key(self._injector)
        self.path = None if cache is None else Path(cache) / f"selection-{self.key}.npz"
        self._proposal: np.ndarray | None = None
        self._injections: Injections = {}
        if self.path:
            self._load_cache(self.path)

    def __repr__(self) -> str:
        return f"Selection({self.injections:,} injections, stored in {self.path or 'memory'})"

    @property
    def injections(self) -> int:
        """The number that have been computed or loaded."""
        return self._injections["snr"].size if self._injections else 0

    def require_valid_for(self, population: Population, survey: Survey) -> None:
        if _compute_key(Injector(population, survey)) != self.key:
            raise InputError("the selection is for another survey, range or fixed distribution")

    def integral(self, injections: int, progress: Progress = ignore_progress) -> Integrals:
        """Return the detection fraction from at least this many injections, computing any new."""
        block_count = max(-(-injections // INJECTIONS_PER_BLOCK), 1)
        count = block_count * INJECTIONS_PER_BLOCK
        hint = "raise max_variance, or fit fewer events"
        require_memory(
            f"a selection of {count:,} injections", hint, host=count * _BYTES_PER_INJECTION
        )
        first_index = self.injections // INJECTIONS_PER_BLOCK
        for index in range(first_index, block_count):

            def report_progress(fraction: float, index: int = index) -> None:
                total_fraction = (index - first_index + fraction) / (block_count - first_index)
                progress(f"Selection function, {count} injections", total_fraction)

            report_progress(0)
            if self._proposal is None:
                self._proposal = self._injector.fit_proposal()
            block = self._injector.compute_block(self._proposal, index, report_progress)
            self._injections = {
                name: np.hstack([self._injections[name], values]) if index else values
                for name, values in block.items()
            }
            run_in_first_process(self._save_cache)
        length = block_count * BLOCK_LENGTH
        return self._injector.create_integral(
            {k: x[:, :length] for k, x in self._injections.items()}
        )

    def _save_cache(self) -> None:
        if self.path is not None:
            arrays: dict[str, Any] = {"proposal": self._proposal, **self._injections}
            with write_atomically(self.path) as temporary_path:
                np.savez(temporary_path, format_version=FORMAT_VERSION, **arrays)

    def _load_cache(self, path: Path) -> None:
        """Use the first file whose injections today's code reproduces, if there is one."""
        for version, proposal, injections in _read_candidate_files(path):
            horizons = version == _UNKEYED_VERSION
            if self._injector.can_reproduce(proposal, injections, horizons=horizons):
                self._proposal, self._injections = proposal, injections
                return


def _read_candidate_files(path: Path) -> Iterator[tuple[int, np.ndarray, Injections]]:
    """Yield the content of the file at `path`, and then of each unkeyed file beside it."""

    def list_paths() -> bytes:
        paths = sorted(path.parent.glob("selection-*.npz"), key=lambda x: (x != path, x))
        return json.dumps(list(map(str, paths))).encode()

    for other_path in map(Path, json.loads(run_in_first_process(list_paths))):
        expected_version = FORMAT_VERSION if other_path == path else _UNKEYED_VERSION
        try:
            archive = np.load(io.BytesIO(run_in_first_process(other_path.read_bytes)))
            if archive["format_version"] != expected_version:
                continue
            injections = {name: archive[name] for name in archive if name != "format_version"}
            proposal = injections.pop("proposal")
        except (OSError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
            continue  # a damaged file is computed again
        yield expected_version, proposal, injections


def _compute_key(injector: Injector) -> str:
    """Return a hash of the values that the injections depend on, and of no class name or repr."""
    survey = injector.survey

    def round_values(values: ArrayLike) -> list[str]:
        """Drop the digits that differ between CPUs and between libraries' versions."""
        return [f"{value:.6e}" for value in np.ravel(values)]

    levels = np.linspace(0, 1, 33)
    return compute_fingerprint(
        {
            "detector": compute_detector_digest(survey.detector),
            "model": fingerprint_model(survey.model),
            "duration": survey.duration,
            "threshold": survey.threshold,
            "distances": round_values(survey.cosmology.distance_gpc(np.geomspace(0.01, 100, 9))),
            "ranges": injector.ranges,
            "fixed_distributions": {
                name: round_values([*np.quantile(draws, levels), draws.mean()])
                for name, draws in injector.tabulate_quantiles(0).items()
            },
        }
    )


def found_injections(
    population: Population, found: Mapping[str, ArrayLike], total: int
) -> Integrals:
    """Return the detection fraction from your own campaign of `total` independent injections.

    `found` has the detected injections' source-frame parameters, and the density `prior` that they
    were drawn from. It needs each inferred parameter. One with a fixed distribution may be omitted
    if the injections were drawn from that distribution.
    """
    require_known(found, [*population.ranges, "prior"], "the found injections")
    if missing := [name for name in (*population.inferred, "prior") if name not in found]:
        raise InputError(f"the found injections lack {', '.join(missing)}")
    points = {name: np.asarray(values, float).reshape(-1, 1, 1) for name, values in found.items()}
    prior = points.pop("prior")
    if not (0 < len(prior) <= total and (prior > 0).all()):
        raise InputError(f"found injections need a positive prior, and number from 1 to {total}")
    return Integrals.from_points(population.ranges, points, -np.log(prior), np.array([total]))

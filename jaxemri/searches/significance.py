"""False-alarm probabilities: a bound that needs no calibration, and calibrations on disk."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
import os
from pathlib import Path

import numpy as np

from .._io.files import write_json
from .._io.fingerprint import compute_fingerprint
from .._jax.devices import run_in_first_process
from ..data.container import Data
from ..errors import InputError
from ..models.registry import fingerprint_model
from .plan import SearchPlan

FORMAT_VERSION = 1
# Raise it with any change to what noise gives the search, so that older calibrations are not used.
SEARCH_REVISION = 2
MIN_RUN_COUNT = 20
_NOISE_TOLERANCE = 0.25  # in ln PSD and in the observed fraction; whitening removes most of both
_MIN_GUMBEL_SCALE = 2.0  # no tail of rho falls faster than one template's, exp(-rho / 2)
_CENSORED_FRACTION = 0.2  # runs that found no track end far below the rest

type Directory = str | os.PathLike[str] | None


def compute_calibration_key(data: Data, plan: SearchPlan) -> str:
    """Return a hash of the values that a calibration is valid for. It names the stored files."""
    prior = plan.prior
    return compute_fingerprint(
        {
            "revision": SEARCH_REVISION,
            "ranges": {name: (r.low, r.high, r.scale) for name, r in prior.stated_ranges},
            "t_ref": prior.t_ref,
            "model": fingerprint_model(prior.model),
            "effort": float(plan.effort),
            "particles": plan.settings.particle_count,
            "sampling": (data.samples, data.dt, data.t0),
            "detector": data.describe()["detector"],
        }
    )


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The best rho that complete searches found in pure noise, one for each run."""

    path: Path
    noise: tuple[float, ...]  # ln PSD at five frequencies, then the observed fraction of the time
    rho: tuple[float, ...] = ()

    @classmethod
    def find_matching(cls, data: Data, plan: SearchPlan, directory: Directory) -> Calibration:
        """Return the one for this prior, effort, sampling and noise; without runs if it is new."""
        name = compute_calibration_key(data, plan)
        f = plan.tracks.compute_quantile(plan.tracks.f, [0.02, 0.25, 0.5, 0.75, 0.98])
        log_psd = np.log(data.detector.reduced_psd(f))  # pyright: ignore[reportArgumentType]
        noise = (*log_psd.tolist(), float(data.taper.observed_fraction))
        directory = _get_default_directory() if directory is None else Path(directory)
        paths = (directory / f"{name}-{number}.json" for number in itertools.count(1))
        stored = (cls.read(path) or cls(path, noise) for path in paths)
        return next(x for x in stored if np.allclose(x.noise, noise, rtol=0, atol=_NOISE_TOLERANCE))

    @classmethod
    def read(cls, path: Path) -> Calibration | None:
        # The empty list distinguishes an empty file from a missing one.
        content = run_in_first_process(
            lambda: path.read_bytes() or b"[]" if path.exists() else None
        )
        if not content:
            return None
        try:
            stored = json.loads(content)
            if (version := stored["format_version"]) == FORMAT_VERSION:
                return cls(path, *(tuple(map(float, stored[key])) for key in ("noise", "rho")))
            reason = f"has format version {version}, not {FORMAT_VERSION}"
        except (ValueError, KeyError, TypeError):
            reason = "is truncated or damaged"
        raise InputError(f"the calibration {path} {reason}; delete it and calibrate again")

    def add_run(self, rho: float) -> Calibration:
        """Save and return the calibration with one more run."""
        extended = dataclasses.replace(self, rho=(*self.rho, rho))
        document = {"format_version": FORMAT_VERSION, "noise": self.noise, "rho": extended.rho}
        run_in_first_process(lambda: write_json(self.path, document))
        return extended

    @functools.cached_property
    def _gumbel_parameters(self) -> tuple[float, float]:
        from scipy.stats import CensoredData, gumbel_r  # slow to import

        # The lowest runs count only as being low, so that they cannot widen the tail.
        rho, floor = np.array(self.rho), np.quantile(self.rho, _CENSORED_FRACTION)
        runs = CensoredData.left_censored(np.maximum(rho, floor), rho < floor)
        location, scale = gumbel_r.fit(runs, loc=np.median(rho), scale=2 * _MIN_GUMBEL_SCALE)
        return float(location), max(float(scale), _MIN_GUMBEL_SCALE)

    def compute_probability(self, rho: float) -> float:
        """Return P(noise gives at least `rho`), by the Gumbel distribution that fits the runs."""
        location, scale = self._gumbel_parameters
        return -math.expm1(-math.exp((location - rho) / scale))

    def threshold(self, probability: float) -> float:
        """Return the rho at which `compute_probability` has this value."""
        location, scale = self._gumbel_parameters
        return location - scale * math.log(-math.log1p(-probability))


def _get_default_directory() -> Path:
    if directory := os.environ.get("JAXEMRI_CALIBRATIONS"):
        return Path(directory)
    import platformdirs

    return platformdirs.user_data_path("jaxemri") / "calibrations"


@dataclasses.dataclass(frozen=True)
class FalseAlarmModel:
    """The probability that a complete search of pure noise ends at a given rho or above."""

    plan: SearchPlan
    calibration: Calibration | None

    @property
    def run_count(self) -> int:
        """The runs that the probabilities are based on; with 0 they are upper bounds."""
        count = len(self.calibration.rho) if self.calibration else 0
        return count if count >= MIN_RUN_COUNT else 0

    def compute_probability(self, rho: float) -> float:
        bound = math.exp(min(self.plan.volume.bound_log_probability(rho), 0))
        if self.calibration and self.run_count:
            return min(bound, self.calibration.compute_probability(rho))
        return bound

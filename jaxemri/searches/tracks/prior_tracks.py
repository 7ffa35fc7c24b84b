"""The tracks that may be a source's loudest, sampled from all over a prior."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from ...constants import YEAR
from ...data.whitening import MIN_ANALYSIS_FREQUENCY
from ...likelihood.planning import TrackStatistics
from .sidebands import PowerLaw

_LOUD_FRACTION = 0.5  # of the loudest multiplet's power; the viewing angles can reverse less
_SIDEBAND_FRACTION = 0.01  # of a source's power; a fainter multiplet shows in no map


@dataclasses.dataclass(frozen=True)
class PriorTracks:
    """Arrays are (track, time), unless stated."""

    t: np.ndarray
    f: np.ndarray
    chirp: np.ndarray  # f'
    jerk: np.ndarray  # f''
    weight: np.ndarray  # the fraction of its source's power
    m_spacing: np.ndarray  # Hz, to the track's neighbours in m
    n_spacing: np.ndarray
    n: np.ndarray  # (track,)
    l: float  # of every track
    sideband_n: np.ndarray  # every n that may be detectable as a sideband

    @classmethod
    def from_statistics(cls, statistics: TrackStatistics) -> PriorTracks:
        l = statistics.l[statistics.select_loudest(0)[0]]
        fractions = statistics.power.sum(2) * (statistics.l == l)
        is_loud = fractions > _LOUD_FRACTION * fractions.max(1, keepdims=True)
        chirps = statistics.compute_time_derivative(statistics.frequencies)
        derivatives = (statistics.frequencies, chirps, statistics.compute_time_derivative(chirps))
        f, chirp, jerk = (
            statistics.combine_fundamentals(np.arange(len(statistics.n)), x) for x in derivatives
        )
        is_kept = is_loud[..., None] & (f > MIN_ANALYSIS_FREQUENCY).all(-1)

        def select_tracks(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values, f.shape)[is_kept]

        return cls(
            t=select_tracks(statistics.t[:, None, None]),
            f=f[is_kept],
            chirp=chirp[is_kept],
            jerk=jerk[is_kept],
            weight=select_tracks(statistics.power[:, :, None]),
            m_spacing=select_tracks(statistics.frequencies[:, None, None, 2]),
            n_spacing=select_tracks(statistics.frequencies[:, None, None, 0]),
            n=select_tracks(statistics.n[:, None, None])[:, 0],
            l=float(l),
            sideband_n=statistics.n[fractions.max(0) > _SIDEBAND_FRACTION],
        )

    def compute_quantile(self, values: np.ndarray, level: float | list[float]) -> np.ndarray:
        """Return quantiles of `values` (track, time), weighted by the power."""
        return np.asarray(np.quantile(values, level, weights=self.weight, method="inverted_cdf"))

    @functools.cached_property
    def braking_range(self) -> np.ndarray:
        """The range of a template's b, among the tracks that curve enough for it to matter."""
        growth = self.chirp / self.f
        b = self.jerk / (self.f * growth**2 + 1e-60) - 1
        steep = dataclasses.replace(self, weight=self.weight * np.minimum(growth * YEAR, 1) ** 2)
        return np.clip(steep.compute_quantile(b, [0.02, 0.99]) + np.array([-0.1, 0.1]), 0.5, 3.5)

    @functools.cached_property
    def m_spacing_law(self) -> PowerLaw:
        return self._fit_power_law(self.m_spacing)

    @functools.cached_property
    def n_spacing_law(self) -> PowerLaw:
        return self._fit_power_law(self.n_spacing)

    def _fit_power_law(self, spacing: np.ndarray) -> PowerLaw:
        spacing = np.maximum(spacing, 1e-12)  # an orbit without spin does not precess
        exponents = np.log(spacing[:, -1] / spacing[:, 0]) / np.log(self.f[:, -1] / self.f[:, 0])
        ratios = np.quantile(spacing / self.f, [0, 0.995])
        return PowerLaw(ratios, np.nanquantile(exponents, [0.03, 0.97]))

    def interpolate_tracks(self, t: float) -> tuple[np.ndarray, np.ndarray]:
        """Return f and f'/f at the time `t`, of the tracks that last until then."""
        rows = np.flatnonzero(self.t[:, -1] >= t)
        column = (self.t[rows] < t).sum(1).clip(1)
        before, after = (rows, column - 1), (rows, column)
        fraction = np.clip((t - self.t[before]) / (self.t[after] - self.t[before]), 0, 1)
        f, chirp = (x[before] + fraction * (x[after] - x[before]) for x in (self.f, self.chirp))
        return f, chirp / f

"""Tests whether a fit accounts for the data along its tracks, and finds the prior edges it is on.

The template h and the residual r are both heterodyned by the fit's tracks, which resolves them into
independent complex samples of variance 2 in noise. For cells c of one track and one part of time,

    chi^2 = sum over c of |(r|h_c)|^2 / (h_c|h_c)

has two degrees of freedom per cell if the SNR is divided as the template predicts (Allen 2005).
The sum of |r|^2 along a track also includes power that is orthogonal to the template.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtri

from ..data.container import Data
from ..inference.phase_metric import LinearizedOrbit
from ..likelihood.heterodyne import Band
from ..likelihood.tables import NODE_WEIGHTS
from ..waveform.parameters import Role
from .peaks import Peak
from .plan import SearchPlan

_SEGMENT_COUNT = 16  # their four nodes resolve about 30 cycles to either side of a track
_PART_COUNT = 4  # of time; more cells would add more degrees of freedom than power
_MIN_TRACK_RHO = 4.0  # a fainter track of the template adds only degrees of freedom
_MIN_SEPARATION_CYCLES = 4.0 * _SEGMENT_COUNT  # nearer tracks have the same noise samples
_FALSE_REJECTION_PROBABILITY = 1e-4  # of each test, for a true source in Gaussian noise
# Of a fit's SNR^2. So much may be left by the fit's numerical errors, or by an error in the PSD.
MISMATCH_TOLERANCE = 0.01
_EDGE_FRACTION = 2e-3  # of a range; the final fit's soft bounds leave a fit as near as this


class FitStatistics(NamedTuple):
    """The two statistics in units of SNR^2, and the values above which a fit is poor."""

    chi_squared: float
    chi_squared_limit: float
    residual_power: float  # along the track that has the most
    residual_power_limit: float

    @property
    def is_good(self) -> bool:
        is_consistent = self.chi_squared <= self.chi_squared_limit
        return is_consistent and self.residual_power <= self.residual_power_limit


def compute_fit_statistics(
    residual: Data, signal: Data, peak: Peak, plan: SearchPlan
) -> FitStatistics | None:
    """Test `peak`, given its `signal` and the data without it. None if it has no orbit in them."""
    if (orbit := LinearizedOrbit.from_position(residual, plan.solver, peak.position)) is None:
        return None
    sky = np.array(peak.source.get_direction(Role.SKY))
    n, l, _ = peak.tracks[:: len(plan.m_values)].T

    def heterodyne_data(data: Data) -> np.ndarray:
        band = Band.from_data(data, *plan.band)
        bank = orbit.build_heterodyne(band, sky, n, l, plan.resolution, _SEGMENT_COUNT)
        weights = np.asarray(bank.weights.real) + 1j * np.asarray(bank.weights.imag)
        # Gaps only lower the variance, which makes both tests conservative.
        samples = weights / np.sqrt(NODE_WEIGHTS[:, None] * np.asarray(bank.segments.length) / 2)
        return samples.reshape(2, len(peak.tracks), -1, _SEGMENT_COUNT).swapaxes(0, 1)

    cycles = peak.tracks @ orbit.frequencies * np.ptp(orbit.t)
    separations = np.median(np.abs(cycles[:, None] - cycles), -1)
    samples = heterodyne_data(residual), heterodyne_data(residual.observe(signal))
    return evaluate_samples(*samples, separations > _MIN_SEPARATION_CYCLES, peak.snr**2)


def evaluate_samples(
    residual: np.ndarray, template: np.ndarray, is_resolved: np.ndarray, rho: float
) -> FitStatistics:
    """Return the statistics of complex samples (track, stream, node, segment).

    Of tracks that are not `is_resolved` (track, track) from each other, chi^2 uses the loudest.
    """

    def sum_cells(values: np.ndarray) -> np.ndarray:
        return values.sum((1, 2)).reshape(len(values), _PART_COUNT, -1).sum(-1)

    norms, correlations = sum_cells(np.abs(template) ** 2), sum_cells(residual * template.conj())
    loudest, *others = np.argsort(-norms.sum(1))
    tested = [loudest]
    for track in others:
        if norms[track].sum() > _MIN_TRACK_RHO and is_resolved[track, tested].all():
            tested.append(track)
    chi_squared = np.abs(correlations[tested]) ** 2 / np.maximum(norms[tested], 1e-30)
    power = (np.abs(residual) ** 2).sum((1, 2, 3))
    probability, tolerance = _FALSE_REJECTION_PROBABILITY, MISMATCH_TOLERANCE * rho
    return FitStatistics(
        float(chi_squared.sum()),
        float(chdtri(2 * chi_squared.size, probability) + tolerance),
        float(power.max()),
        float(chdtri(2 * residual[0].size, probability / len(power)) + tolerance),
    )


def find_prior_edges(peak: Peak, plan: SearchPlan) -> dict[str, Literal["lower", "upper"]]:
    """Return the limits of the prior that `peak` lies on, but for those of the model itself."""
    prior, source_class = plan.prior, plan.prior.source_class
    cuts = plan.solver.solve_orbits(peak.position).cut_fractions
    fractions = dict(zip(prior.orbital_ranges, [*peak.position, *cuts], strict=True))
    declarations = {**source_class.get_declarations(), **source_class.get_plunge_declarations()}
    for name, value in peak.source.get_values(Role.SKY).items():
        allowed = prior.ranges[name]
        if declarations[name].is_periodic:
            if np.isinf(plan.sky_limits).any():
                continue
            middle = (allowed.low + allowed.high) / 2
            value = middle + (value - middle + np.pi) % (2 * np.pi) - np.pi
        fractions[name] = allowed.compute_fraction(float(value))
    edges: dict[str, Literal["lower", "upper"]] = {}
    for name, fraction in fractions.items():
        allowed, (low, high) = prior.ranges[name], declarations[name].range
        if allowed.low < allowed.high and fraction < _EDGE_FRACTION and allowed.low > low:
            edges[name] = "lower"
        if allowed.low < allowed.high and fraction > 1 - _EDGE_FRACTION and allowed.high < high:
            edges[name] = "upper"
    return edges

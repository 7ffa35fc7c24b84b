"""Fits the standard recursive filters of `scipy.signal` to a measured noise spectrum.

Each is an analog low-pass prototype H(ix) with a frequency transformation x(f) (Oppenheim and
Schafer, Discrete-Time Signal Processing, chapter 7). Run once, it is causal and multiplies the PSD
by |H|^2. Run forward and backward, it has zero phase and multiplies the PSD by |H|^4.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg
from jaxtyping import Complex, Float

MAX_ORDER = 12
_LOG_X = np.linspace(-6, 6, 2401)  # where the prototypes' gains are tabulated
# Added to chi^2: -2 ln of the prior odds of one design against Butterworth's, the usual one. The
# other families have several designs of each order, which share their odds.
_FAMILY_PENALTIES = {"Butterworth": 0.0, "Bessel": 4.0}
_DEFAULT_FAMILY_PENALTY = 8.0
# Half-widths in ln f of successive grid searches for each edge. A foreground that raises the noise
# tenfold moves the apparent edge of a second-order filter by 0.6.
_SEARCH_HALF_WIDTHS = (0.7, 0.15, 0.04, 0.02)
_SEARCH_POINTS = 31

type Transform = Callable[..., list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Prototype:
    """An analog low-pass filter whose `pass_count` passes halve the power at x = `cutoff`."""

    family: str
    zeros: np.ndarray
    poles: np.ndarray
    pass_count: int
    cutoff: float = 1.0

    def compute_response(self, x: Float[np.ndarray, " f"]) -> Complex[np.ndarray, " f"]:
        """Return H(i x cutoff) of one pass, with H(0) = 1."""
        response, s = np.ones(x.shape, complex), 1j * self.cutoff * x
        for zero in self.zeros:
            response *= 1 - s / zero
        for pole in self.poles:
            response /= 1 - s / pole
        return response

    def tabulate_log_gain(self) -> Float[np.ndarray, " x"]:
        """Return ln of the factor on the PSD at `_LOG_X`."""
        return 2 * self.pass_count * np.log(np.abs(self.compute_response(np.exp(_LOG_X))))


@dataclasses.dataclass(frozen=True)
class FilterFit:
    """A prototype with its half-power `edges` [Hz], for data with the cadence `dt`."""

    prototype: Prototype
    transform: Transform
    edges: tuple[float, ...]
    dt: float
    chi_squared: float

    def compute_response(self, f: Float[np.ndarray, " f"]) -> Complex[np.ndarray, " f"]:
        """Return the transfer function of one pass at `f` [Hz], between 0 and Nyquist's."""
        stages = self.transform(*(_prewarp_frequency(each, self.dt) for each in (f, *self.edges)))
        return np.prod([self.prototype.compute_response(x) for x in stages], axis=0)


def _prewarp_frequency(f: np.ndarray | float, dt: float) -> np.ndarray:
    """Return the analog frequency that the bilinear transform maps to `f`."""
    return np.tan(np.pi * np.clip(f * dt, 1e-9, 0.5 - 1e-9))


def _map_band(w: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (w**2 - low * high) / (w * np.maximum(high - low, 1e-3 * high)) + 1e-12


# By whether the gain rises at each edge, in order of frequency. Each returns x for its stages.
TRANSFORMS: dict[tuple[bool, ...], list[Transform]] = {
    (True,): [lambda w, edge: [-edge / w]],
    (False,): [lambda w, edge: [w / edge]],
    (True, False): [
        lambda w, low, high: [_map_band(w, low, high)],
        lambda w, low, high: [-low / w, w / high],
    ],
    (False, True): [lambda w, low, high: [-1 / _map_band(w, low, high)]],
}


def _design_prototypes(order: int) -> Iterator[tuple[str, tuple]]:
    """Yield each family's zeros, poles and gain, with the usual ripples and attenuations [dB]."""
    import scipy.signal  # takes half a second, and most data are not filtered

    yield "Butterworth", scipy.signal.buttap(order)
    if order > 1:
        yield "Bessel", scipy.signal.besselap(order)
        for ripple in (0.05, 0.5, 1, 2, 3):
            yield "Chebyshev", scipy.signal.cheb1ap(order, ripple)
        for attenuation in (40, 60, 80):
            yield "inverse Chebyshev", scipy.signal.cheb2ap(order, attenuation)
            for ripple in (0.1, 1):
                yield "elliptic", scipy.signal.ellipap(order, ripple, attenuation)


@functools.cache
def _tabulate_prototypes(pass_count: int) -> tuple[list[Prototype], np.ndarray]:
    prototypes = []
    for order in range(1, MAX_ORDER + 1):
        for family, (zeros, poles, _) in _design_prototypes(order):
            unscaled = Prototype(family, zeros, poles, pass_count)
            cutoff = np.exp(_LOG_X[unscaled.tabulate_log_gain() > -np.log(2)][-1])
            prototypes.append(dataclasses.replace(unscaled, cutoff=cutoff))
    return prototypes, np.array([prototype.tabulate_log_gain() for prototype in prototypes])


def fit_filter(
    f: Float[np.ndarray, " node"],
    log_gain: Float[np.ndarray, " node"],
    covariance: Float[np.ndarray, "node node"],
    *,
    edges: list[float],
    transforms: list[Transform],
    dt: float,
    pass_count: int,
) -> FilterFit:
    """Return the filter that best explains `log_gain`, the measured ln of the factor on the PSD.

    `edges` are first estimates [Hz], and `transforms` is a value of `TRANSFORMS`.
    """
    prototypes, tables = _tabulate_prototypes(pass_count)
    whitener = scipy.linalg.inv(np.linalg.cholesky(covariance)).T
    penalty = np.array(
        [_FAMILY_PENALTIES.get(p.family, _DEFAULT_FAMILY_PENALTY) for p in prototypes]
    )
    rows = np.arange(len(prototypes))

    def compute_chi_squared(transform: Transform, trial_edges: np.ndarray) -> np.ndarray:
        """`trial_edges` has the shape (edge, prototype, trial)."""
        residual = log_gain
        for x in transform(
            _prewarp_frequency(f, dt), *_prewarp_frequency(trial_edges[..., None], dt)
        ):
            index = np.rint((np.log(np.abs(x)) - _LOG_X[0]) / (_LOG_X[1] - _LOG_X[0])).astype(int)
            residual = residual - tables[rows[:, None, None], index.clip(0, len(_LOG_X) - 1)]
        return np.square(residual @ whitener).sum(-1) + penalty[:, None]

    fits = []
    for transform in transforms:
        best_edges = np.tile(np.array(edges)[:, None, None], (1, len(prototypes), 1))
        for half_width in _SEARCH_HALF_WIDTHS:
            for edge_index in range(len(edges)):
                trials = best_edges.repeat(_SEARCH_POINTS, axis=2)
                trials[edge_index] *= np.exp(np.linspace(-half_width, half_width, _SEARCH_POINTS))
                best_edges = trials[:, rows, compute_chi_squared(transform, trials).argmin(1), None]
        chi_squared = compute_chi_squared(transform, best_edges)[:, 0]
        best = chi_squared.argmin()
        fitted_edges = tuple(best_edges[:, best, 0].tolist())
        fits.append(FilterFit(prototypes[best], transform, fitted_edges, dt, chi_squared[best]))
    return min(fits, key=lambda fit: fit.chi_squared)

"""Figures for forecasts. Each function returns its matplotlib figure."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..detectors.network import Detectors, Network
from ..detectors.tdi import DEFAULT_DETECTOR
from ..detectors.triangle import AbstractTriangle
from ..errors import InputError, require_known
from ..forecast.fisher import Fisher
from ..forecast.horizon import horizon
from ..forecast.spectrum import compute_harmonic_spectrum
from ..waveform.model import AbstractModel, resolve_model
from ..waveform.source import AbstractSource
from .figures import compute_ellipses, create_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_HORIZON_MASSES = np.geomspace(1e4, 1e7, 19)


def _get_axes(ax: "Axes | None") -> Any:
    return create_figure(7, 4.5, layout="constrained").subplots() if ax is None else ax


def plot_harmonics(
    source: AbstractSource,
    *,
    duration: float,
    detector: AbstractTriangle = DEFAULT_DETECTOR,
    model: AbstractModel | None = None,
    start: float = 0.0,
    count: int = 6,
    ax: "Axes | None" = None,
) -> "Figure":
    """The characteristic strain of the `count` loudest harmonics (n, l), against the noise."""
    model = resolve_model(source, model)
    if source.shape:
        raise InputError("plot_harmonics draws one source; pick a member of the batch")
    tracks = compute_harmonic_spectrum(
        source, duration=duration, detector=detector, model=model, start=start
    )
    tracks = jax.device_get(tracks)
    snr = tracks.snr
    loudest = [i for i in np.argsort(-snr)[:count] if snr[i] > 0]
    if not loudest:
        raise InputError("there is no harmonic to draw: the detector sees no signal in this window")
    axes = _get_axes(ax)
    for i in sorted(loudest):
        label = f"n = {tracks.n[i]:.0f}, l = {tracks.l[i]:.0f}: SNR {snr[i]:.3g}"
        axes.loglog(tracks.f[i], tracks.strain[i], label=label)
    drawn = tracks.f[loudest]
    f = np.geomspace(np.clip(drawn.min() / 2, 1e-5, 3e-4), max(2 * drawn.max(), 0.03), 400)
    noise = np.sqrt(f * detector.sensitivity(f))
    axes.loglog(f, noise, color="black", label=f"{type(detector).__name__} noise")
    axes.set(xlabel="frequency [Hz]", ylabel="characteristic strain", xlim=(f[0], f[-1]))
    axes.set_ylim(bottom=max(axes.get_ylim()[0], np.nanmax(tracks.strain[loudest[0]]) / 1e4))
    axes.legend(fontsize="small")
    return axes.figure


def plot_ellipses(
    forecasts: Fisher | Mapping[str, Fisher], parameters: Sequence[str] | None = None
) -> "Figure":
    """The 68% and 95% ellipses of each pair of `parameters`, as offsets from the true values.

    Give one forecast, or several by label. A parameter that is not measured is marked as such.
    """
    labelled = dict(forecasts) if isinstance(forecasts, Mapping) else {"": forecasts}
    if not labelled or any(forecast.source.shape for forecast in labelled.values()):
        raise InputError("plot_ellipses draws forecasts of one source each; pick a batch's member")
    names = list(next(iter(labelled.values())).names if parameters is None else parameters)
    if len(names) < 2:
        raise InputError(f"an ellipse needs at least two parameters, not {names}")
    for forecast in labelled.values():
        require_known(names, forecast.names, "the Fisher matrix's parameters")
    units = next(iter(labelled.values())).source.get_units()
    size = len(names) - 1
    figure = create_figure(2 + 1.7 * size, 1.5 + 1.7 * size, layout="constrained")
    panels: Any = figure.subplots(size, size, squeeze=False, sharex="col", sharey="row")
    for (row, column), panel in np.ndenumerate(panels):
        if column > row:
            panel.set_axis_off()
            continue
        pair = names[column], names[row + 1]
        for index, forecast in enumerate(labelled.values()):
            _draw_ellipses(panel, forecast, pair, index)
        x, y = (f"Δ {name} [{units[name]}]".removesuffix(" []") for name in pair)
        panel.set(xlabel=x, ylabel=y)
        panel.ticklabel_format(scilimits=(-2, 3))
        panel.locator_params(nbins=3)
        panel.label_outer()
    if isinstance(forecasts, Mapping):
        keys = [panels[0, 0].plot([], [], f"C{index}")[0] for index in range(len(labelled))]
        figure.legend(keys, list(labelled), loc="upper right")
    return figure


def _draw_ellipses(panel: Any, forecast: Fisher, pair: tuple[str, str], index: int) -> None:
    rows = [forecast.names.index(name) for name in pair]
    covariance = np.asarray(forecast.covariance)[np.ix_(rows, rows)]
    sigma = np.sqrt(np.diag(covariance))
    if free := [name for name, error in zip(pair, sigma, strict=True) if not np.isfinite(error)]:
        position = {"xy": (0.05, 0.88 - 0.12 * index), "xycoords": "axes fraction"}
        panel.annotate(
            f"{', '.join(free)} not measured", color=f"C{index}", size="small", **position
        )
        return
    for outline in compute_ellipses(covariance):
        panel.fill(*outline, facecolor=(f"C{index}", 0.25), edgecolor=f"C{index}", lw=0.8)


def plot_horizon(
    detectors: Detectors | Mapping[str, Detectors] = DEFAULT_DETECTOR,
    *,
    duration: float,
    masses: Any = _HORIZON_MASSES,
    threshold: float = 20.0,
    ax: "Axes | None" = None,
    **options: Any,
) -> "Figure":
    """The `horizon` against mass, for a detector or network, or for several by label.

    `options` go to `horizon`.
    """
    if not isinstance(detectors, Mapping):
        label = " + ".join(type(member).__name__ for member in Network(detectors).detectors)
        detectors = {label: detectors}
    curves = {
        label: horizon(masses, duration=duration, detector=each, threshold=threshold, **options)
        for label, each in detectors.items()
    }
    axes = _get_axes(ax)
    for label, redshifts in curves.items():
        axes.semilogx(masses, redshifts, label=label)
    axes.set(xlabel="source-frame mass M [Msun]", ylabel=f"redshift at SNR {threshold:g}")
    axes.set_ylim(bottom=0)
    axes.legend()
    return axes.figure

"""One source's posterior as a corner plot, with the Fisher forecast over it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError, require_known
from ..models.registry import DEFAULT_MODEL
from ..waveform.model import MODEL_CLASSES
from ..waveform.source import AbstractSource
from .figures import LEVELS, compute_ellipses, create_figure

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

_COLOURS = {"posterior": "C0", "Fisher": "C3", "true": "C1"}


def plot_posterior(
    posterior: "xarray.DataTree",
    parameters: Sequence[str] | None = None,
    truth: AbstractSource | None = None,
) -> "Figure":
    """Plot the folded draws of a result of `sample`, with 68% and 95% contours and Fisher ellipses.

    `truth` must hold at the data's first time, and is drawn as it is given.
    """
    import corner
    from matplotlib.lines import Line2D

    fisher, folded = (posterior.children[name].dataset for name in ("fisher", "folded"))
    free = [str(name) for name in fisher["parameter"].values]
    names = free if parameters is None else list(parameters)
    require_known(names, free, "the posterior's free parameters")
    if not names:
        raise InputError("parameters is empty, so there is nothing to plot")
    rows = [free.index(name) for name in names]
    peak, covariance = fisher["peak"].values[rows], fisher["covariance"].values[np.ix_(rows, rows)]
    draws = np.stack([folded[name].values.ravel() for name in names], -1)
    # Ticks of seven digits would not fit, so narrow parameters are offsets from the peak.
    origin = np.where(draws.std(0) < 1e-3 * np.abs(peak), peak, 0)
    # Matplotlib would print a power of ten over the next panel, so it joins the unit.
    powers = np.floor(np.log10(np.abs(draws - origin).max(0))).astype(int)
    powers = np.where(np.abs(powers) > 2, powers, 0)
    scale = 10.0**powers
    draws = (draws - origin) / scale
    low, high = draws.min(0), draws.max(0)
    margin, size = (high - low) / 20, 1.3 * len(names) + 2
    figure = create_figure(size, size)
    corner.corner(
        draws,
        fig=figure,
        labels=list(map(_format_label, names, _find_units(posterior, names), origin, powers)),
        labelpad=0.12,
        label_kwargs={"fontsize": 9},
        truths=None if truth is None else ([getattr(truth, k) for k in names] - origin) / scale,
        truth_color=_COLOURS["true"],
        color=_COLOURS["posterior"],
        levels=LEVELS,
        range=np.c_[low - margin, high + margin],
        bins=36,
        smooth=0.8,
        plot_datapoints=False,
        max_n_ticks=3,
        use_math_text=True,
        hist_kwargs={"density": True},
        quiet=True,
    )
    figure.subplots_adjust(left=1.2 / size, bottom=1.2 / size)
    panels = np.reshape(figure.axes, (len(names),) * 2)  # pyright: ignore
    _draw_fisher(panels, (peak - origin) / scale, covariance / np.outer(scale, scale))
    legend_labels = list(_COLOURS)[: 2 if truth is None else 3]
    figure.legend(
        [Line2D([], [], color=_COLOURS[key]) for key in legend_labels],
        legend_labels,
        fontsize=size / 2 + 6,
    )
    return figure


def _find_units(posterior: "xarray.DataTree", names: Sequence[str]) -> list[str]:
    """Return each parameter's unit, from the known source class with most of the posterior's."""
    sampled = set(posterior["folded"].data_vars)
    classes = (
        getattr(x, "source_class", DEFAULT_MODEL.source_class) for x in MODEL_CLASSES.values()
    )
    units = min(classes, key=lambda each: len(sampled ^ set(each.get_names()))).get_units()
    return [units.get(name, "") for name in names]


def _format_label(name: str, unit: str, origin: float, power: int) -> str:
    unit = f"{f'1e{power}' if power else ''} {unit}".strip()
    return (f"{name} - {origin:.8g}\n" if origin else f"{name} ") + (f"[{unit}]" if unit else "")


def _draw_fisher(panels: np.ndarray, peak: np.ndarray, covariance: np.ndarray) -> None:
    sigma, style = np.sqrt(np.diag(covariance)), {"color": _COLOURS["Fisher"], "lw": 0.9}
    style |= {"scalex": False, "scaley": False}
    normal = np.linspace(-4, 4, 101)
    measured = np.flatnonzero(np.isfinite(sigma))
    for row in measured:
        density = np.exp(-(normal**2) / 2) / (np.sqrt(2 * np.pi) * sigma[row])
        panels[row, row].plot(peak[row] + sigma[row] * normal, density, **style)
        for column in measured[measured < row]:
            pair = [column, row]
            for contour in compute_ellipses(covariance[np.ix_(pair, pair)]):
                panels[row, column].plot(*(peak[pair, None] + contour), **style)

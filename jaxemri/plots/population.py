"""The population paper's figures: the hyperposterior, the densities and the catalogue."""

from collections.abc import Mapping

import corner
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from .._jax.compiling import jit
from ..cosmology import Cosmology
from ..population.accuracy import thin_samples
from ..population.mock import MockCatalogue
from ..population.population import Hyperparameters, Population
from ..population.posterior import Posterior
from ..population.schema import REDSHIFT
from .figures import LEVELS, create_figure

Catalogues = MockCatalogue | Mapping[str, MockCatalogue]

_TRUE_COLOUR = "C1"
_QUANTILES = (0.16, 0.5, 0.84)
_CURVE_COUNT, _POINT_COUNT = 1000, 300


def plot_corner(posterior: Posterior, truth: Hyperparameters | None = None) -> Figure:
    """The hyperposterior, with 68% intervals, 68% and 95% contours, and the true values."""
    samples = posterior.samples
    size = 1.9 * len(samples) + 0.5
    figure = create_figure(size, size)
    corner.corner(
        np.stack(list(samples.values()), -1),
        fig=figure,
        labels=list(samples),
        truths=[(truth or {}).get(name) for name in samples],
        truth_color=_TRUE_COLOUR,
        color="C0",
        quantiles=_QUANTILES,
        levels=LEVELS,
        smooth=1.0,
        plot_datapoints=False,
        max_n_ticks=4,
    )
    for axes, (name, draws) in zip(figure.axes[:: len(samples) + 1], samples.items(), strict=True):
        axes.set_title(f"{name} = {_format_interval(draws)}", fontsize=10)
    return figure


def _format_interval(draws: np.ndarray) -> str:
    """The median and its 68% errors, to the errors' second digit."""
    low, median, high = np.quantile(draws, _QUANTILES)
    form = f".{max(0, 1 - int(np.floor(np.log10((high - low) / 2))))}f"
    return f"${median:{form}}_{{{low - median:{form}}}}^{{+{high - median:{form}}}}$"


def plot_densities(
    population: Population, posterior: Posterior, truth: Hyperparameters | None = None
) -> Figure:
    """Each inferred density, with its 68% and 95% bands, against the true one."""
    names = population.inferred
    draws = thin_samples(posterior.samples, _CURVE_COUNT)
    if truth:  # the last curve
        draws = {name: np.r_[draws[name], truth[name]] for name in population.names}
    spacings = {
        name: np.geomspace if name in population.schema.redshifted_masses else np.linspace
        for name in names
    }
    points = {name: spacings[name](*population.ranges[name], _POINT_COUNT)[1:-1] for name in names}
    densities = jax.device_get(_compute_densities(population, draws, points))
    figure = create_figure(5 * len(names), 4, layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names)), strict=True):
        x, is_mass = points[name], name in population.schema.redshifted_masses
        curves = densities[name] * (x if is_mass else 1)
        for level, alpha in ((0.95, 0.2), (0.68, 0.4)):
            band = np.quantile(curves[:_CURVE_COUNT], [(1 - level) / 2, (1 + level) / 2], axis=0)
            axes.fill_between(x, *band, color="C0", alpha=alpha, lw=0, label=f"{level:.0%}")
        axes.plot(x, np.median(curves[:_CURVE_COUNT], axis=0), color="C0", label="median")
        if truth:
            axes.plot(x, curves[-1], "--", color=_TRUE_COLOUR, label="true")
        axes.set(
            xlabel=_format_label(name, population),
            ylabel="density per e-fold" if is_mass else "density",
        )
        axes.set(
            xscale="log" if is_mass else "linear", xlim=population.ranges[name], ylim=(0, None)
        )
    figure.axes[0].legend()
    return figure


@jit
def _compute_densities(
    population: Population, draws: Hyperparameters, points: Mapping[str, np.ndarray]
) -> dict[str, Array]:
    def evaluate_densities(hyper: Hyperparameters) -> dict[str, Array]:
        return {name: jnp.exp(population(hyper)[name].log_prob(x)) for name, x in points.items()}

    return jax.vmap(evaluate_densities)(draws)


def plot_histograms(population: Population, catalogue: Catalogues) -> Figure:
    """The true parameters of all plunges, and of those that were detected.

    Give one catalogue, or several by label. The plunges drawn are the first one's.
    """
    names, labelled = population.inferred, _label_catalogues(catalogue)
    figure = create_figure(5 * len(names), 4, layout="constrained")
    for name, axes in zip(names, figure.subplots(1, len(names)), strict=True):
        values, is_mass = (
            next(iter(labelled.values())).plunges[name],
            name in population.schema.redshifted_masses,
        )
        bins = (np.geomspace if is_mass else np.linspace)(*population.ranges[name], 31)
        axes.hist(values, bins, color="0.85", label=f"intrinsic ({len(values)})")
        for index, (label, mock) in enumerate(labelled.items()):
            detected = mock.plunges[name][mock.detected]
            style = {"histtype": "step", "color": f"C{index}", "lw": 1.5}
            axes.hist(detected, bins, label=f"{label} ({len(detected)})", **style)
        axes.set(xlabel=_format_label(name, population), ylabel="plunges", yscale="log")
        axes.set(xscale="log" if is_mass else "linear", xlim=population.ranges[name])
    figure.axes[0].legend()
    return figure


def plot_errors(catalogue: Catalogues, cosmology: Cosmology | None = None) -> Figure:
    """The detections' Fisher errors against their SNR, for one catalogue or several by label.

    With a cosmology, the error of the distance is shown as one of the redshift.
    """
    figure = create_figure(10, 4, layout="constrained")
    left, right = figure.subplots(1, 2)
    for label, mock in _label_catalogues(catalogue).items():
        events, snr = mock.events, mock.snr[mock.detected]
        errors = dict(zip(events.coordinates, np.abs(events.sigma / events.centre).T, strict=True))
        distance_name, mass_name = events.coordinates[:2]  # as `observe` orders them
        radial = errors[distance_name]
        if cosmology is not None:
            z = mock.plunges[REDSHIFT][mock.detected]
            distance, per_e_fold = jax.jvp(cosmology.distance_gpc, (z,), (z,))
            radial = radial * distance / per_e_fold
        left.loglog(snr, errors[mass_name], ".", ms=4, label=label)
        right.loglog(snr, radial, ".", ms=4)
    left.set(xlabel="SNR", ylabel="relative error of the redshifted central mass")
    title = "distance" if cosmology is None else "redshift"
    right.set(xlabel="SNR", ylabel=f"relative error of the {title}")
    left.legend()
    return figure


def _format_label(name: str, population: Population) -> str:
    if field := population.schema.redshifted_masses.get(name):
        return rf"source-frame {field} [$M_\odot$]"
    return "redshift $z$" if name == REDSHIFT else name


def _label_catalogues(catalogue: Catalogues) -> Mapping[str, MockCatalogue]:
    return catalogue if isinstance(catalogue, Mapping) else {"detected": catalogue}

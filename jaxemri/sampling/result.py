"""One source's posterior: folded and unfolded draws, their summary, and their ArviZ form."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from .._io.printing import summarize_interval
from ..inference.mcmc import Chains, Diagnostics, create_data_tree
from ..inference.symmetries import transform_sources
from ..prior import Prior
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .prior_density import PriorDensity

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1

type Samples = dict[str, np.ndarray]


def fold_samples(samples: Samples, prior: PriorDensity, best: AbstractSource) -> Samples:
    """Return `samples` with each azimuth contiguous about `best`, and each constant exact."""
    samples, periods = dict(samples), dict(prior.symmetries.folded_periods)
    for name in prior.list_azimuths():
        centre = float(prior.wrap_azimuth(name, np.asarray(getattr(best, name))))
        samples[name] = _unwrap_angles(samples[name], periods.get(name, 2 * np.pi), centre)
    for name, value in prior.find_constant_parameters(float(best.t_ref)).items():
        value = np.median(samples[name]) if value is None else value
        samples[name] = np.full_like(samples[name], value)
    return samples


def _unwrap_angles(angles: np.ndarray, period: float, centre: float) -> np.ndarray:
    """Cut the circle in the widest gap between `angles`, and take the interval with `centre`."""
    ordered = np.sort(angles % period, axis=None)
    gaps = np.diff(ordered, append=ordered[0] + period)
    cut = ordered[gaps.argmax()] + gaps.max() / 2
    return (angles - cut) % period + centre - (centre - cut) % period


def _unfold_samples(
    samples: Samples, prior: PriorDensity, varying: set[str], generator: np.random.Generator
) -> tuple[Samples, list[str]]:
    """Move each draw to a random image under the exact symmetries, and describe those."""
    samples, descriptions, source_class = dict(samples), [], prior.model.source_class
    shape = next(iter(samples.values())).shape
    for name, period in prior.symmetries.folded_periods:
        image_count = round(2 * np.pi / period)
        descriptions.append(f"{name} + " + ("pi" if image_count == 2 else f"2 pi / {image_count}"))
        samples[name] = samples[name] + period * generator.integers(image_count, size=shape)
    if prior.symmetries.has_half_turn:
        descriptions.append("a turn by pi about the line of sight")
        values = {name: x.ravel() for name, x in samples.items()}
        sources = source_class.from_unchecked(values | {"t_ref": np.zeros(shape).ravel()})
        images, is_rotated = transform_sources(sources, prior.model, np.pi), generator.random(shape)
        for name in varying.intersection(source_class.get_names(Role.ORIENTATION, Role.PHASE)):
            image = getattr(images, name).reshape(shape)
            samples[name] = np.where(is_rotated < 0.5, image, samples[name])
    wrapped = {name: prior.wrap_azimuth(name, samples[name]) for name in prior.list_azimuths()}
    return samples | wrapped, descriptions


def _select_event_samples(samples: Samples, diagnostics: Diagnostics, prior: Prior) -> Samples:
    """Return nearly independent draws of what a population can model, with their `ln_prior`.

    That is the masses, the other intrinsic constants that are not angles, and the distance.
    """
    source_class = prior.source_class
    declarations, intrinsic = (
        source_class.get_declarations(),
        source_class.get_names(Role.INTRINSIC),
    )
    constants = [k for k in intrinsic if not (declarations[k].evolves or declarations[k].angle)]
    ordered = (*source_class.get_mass_names()[::-1], *constants)
    ordered += source_class.get_names(Role.DISTANCE)
    names = [name for name in dict.fromkeys(ordered) if name in diagnostics.ess]
    min_ess = min((diagnostics.ess[name] for name in names), default=diagnostics.draws)
    indices = np.arange(0, diagnostics.draws, max(round(diagnostics.draws / min_ess), 1))
    event = {name: samples[name].ravel()[indices] for name in names}
    log_densities = (prior.ranges[name].log_density(x, np) for name, x in event.items())
    return event | {"ln_prior": sum(log_densities, np.zeros(len(indices)))}


class SourcePosterior(eqx.Module):
    """Converged chains. Initial values hold at `best.t_ref`, the data's first time.

    Attributes:
        samples: (chain, draw) of each parameter, over every image of the exact symmetries.
        chains: the same draws folded onto one image, with the sampler's statistics.
        diagnostics: of the folded draws, for the parameters that the prior leaves free.
        best: the peak of the heaviest mode.
        fisher_covariance: at that peak, for the free parameters.
        event: nearly independent draws with their `ln_prior`, for `SampledEvents`.
    """

    samples: Samples
    chains: Chains
    diagnostics: Diagnostics
    best: AbstractSource
    fisher_covariance: np.ndarray
    event: Samples
    symmetries: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def from_chains(
        cls,
        chains: Chains,
        diagnostics: Diagnostics,
        prior: Prior,
        density: PriorDensity,
        best: AbstractSource,
        fisher_covariance: np.ndarray,
        generator: np.random.Generator,
    ) -> "SourcePosterior":
        samples, symmetries = _unfold_samples(
            chains.samples, density, {*diagnostics.ess}, generator
        )
        azimuths = {k: density.wrap_azimuth(k, getattr(best, k)) for k in density.list_azimuths()}
        return cls(
            samples=samples,
            chains=chains,
            diagnostics=diagnostics,
            best=best.replace_unchecked(**azimuths),
            fisher_covariance=fisher_covariance,
            event=_select_event_samples(samples, diagnostics, prior),
            symmetries=tuple(symmetries),
        )

    def create_summary(self) -> dict[str, Any]:
        """Each parameter's median, width and diagnostics after folding, and the modes, for JSON."""
        diagnostics, statistics = self.diagnostics, self.chains.statistics
        sigma = dict(zip(diagnostics.ess, np.sqrt(np.diag(self.fisher_covariance)), strict=True))

        def describe_parameter(name: str, values: np.ndarray) -> dict[str, Any]:
            row: dict[str, Any] = summarize_interval(values)
            row["std"] = float(values.std(ddof=1)) if name in sigma else 0.0
            row["fisher_std"] = float(sigma[name]) if np.isfinite(sigma.get(name, np.inf)) else None
            row |= {"ess": diagnostics.ess.get(name), "r_hat": diagnostics.r_hat.get(name)}
            return row | {"unit": self.best.get_units()[name]}

        def describe_mode(is_member: np.ndarray) -> dict[str, Any]:
            draws = {name: values[is_member] for name, values in self.chains.samples.items()}
            return {
                "weight": float(is_member.mean()),
                "median": {name: float(np.median(values)) for name, values in draws.items()},
                "std": {name: float(np.std(x - x[0])) for name, x in draws.items()},
            }

        modes = [
            describe_mode(statistics["mode"] == index) for index in np.unique(statistics["mode"])
        ]
        return {
            "format_version": FORMAT_VERSION,
            "t_ref": float(self.best.t_ref),
            "parameters": {k: describe_parameter(k, x) for k, x in self.chains.samples.items()},
            "snr": float(np.median(statistics["snr"])),
            "symmetries": list(self.symmetries),
            "modes": sorted(modes, key=lambda each: -each["weight"]),
            "chains": len(statistics["mode"]),
            "draws": diagnostics.draws,
            "divergences": diagnostics.divergences,
        }

    def to_tree(self) -> "xarray.DataTree":
        """ArviZ's groups `posterior` and `sample_stats`, and `folded`, `fisher` and `event`."""
        import xarray

        groups = {"posterior": self.samples, "folded": self.chains.samples}
        attributes = {"format_version": FORMAT_VERSION, "t_ref": float(self.best.t_ref)}
        tree = create_data_tree(groups | {"sample_stats": self.chains.statistics}, **attributes)
        names = list(self.diagnostics.ess)
        peak = ("parameter", [float(getattr(self.best, name)) for name in names])
        tree["fisher"] = xarray.Dataset(
            {"peak": peak, "covariance": (("parameter", "other"), self.fisher_covariance)},
            coords={"parameter": names, "other": names},
        )
        tree["event"] = xarray.Dataset({k: ("sample", values) for k, values in self.event.items()})
        return tree

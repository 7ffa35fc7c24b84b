"""Markov chains of any model: their convergence diagnostics, and their ArviZ form."""

import io
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from .._io.files import write_bytes
from ..errors import InputError

if TYPE_CHECKING:
    import xarray

MAX_R_HAT = 1.01  # Vehtari et al. (2021)
MAX_DIVERGENT_FRACTION = 0.002  # of the draws; too few to move a 68% or 95% interval


class Chains(eqx.Module):
    """Arrays (chain, draw): each parameter, and the sampler's statistics by ArviZ's names."""

    samples: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]

    def to_tree(self, format_version: int) -> "xarray.DataTree":
        groups = {"posterior": self.samples, "sample_stats": self.statistics}
        return create_data_tree(groups, format_version=format_version)


class NotConverged(InputError):
    """Chains failed the convergence checks. `chains` are for diagnosis, and are not a result."""

    def __init__(self, message: str, chains: Chains) -> None:
        super().__init__(message)
        self.chains = chains


class Diagnostics(eqx.Module):
    """Rank-normalised split R-hat and bulk effective sample size by name, and divergences."""

    r_hat: dict[str, float]
    ess: dict[str, float]
    divergences: int
    draws: int

    @classmethod
    def from_chains(cls, chains: Chains) -> "Diagnostics":
        from arviz_stats.base import array_stats  # pyright: ignore[reportPrivateImportUsage]

        diverging = chains.statistics["diverging"]
        with np.errstate(all="ignore"):  # a constant chain has an R-hat of NaN, which fails
            r_hat, ess = (
                {
                    name: np.asarray(statistic(values)).item()
                    for name, values in chains.samples.items()
                }
                for statistic in (array_stats.rhat, array_stats.ess)
            )
        return cls(r_hat, ess, int(diverging.sum()), diverging.size)

    @property
    def has_diverged(self) -> bool:
        return self.divergences > MAX_DIVERGENT_FRACTION * self.draws

    def list_failures(self, min_ess: float) -> list[str]:
        """Describe each convergence check that fails."""
        return [
            *(f"R-hat of {k} is {v:.3f}" for k, v in self.r_hat.items() if not v < MAX_R_HAT),
            *(
                f"{k} has {v:.0f} effective samples"
                for k, v in self.ess.items()
                if not v >= min_ess
            ),
            *([f"{self.divergences} of {self.draws} draws diverged"] if self.has_diverged else []),
        ]


def create_data_tree(
    groups: Mapping[str, Mapping[str, np.ndarray]], **attributes: Any
) -> "xarray.DataTree":
    """ArviZ's layout, from groups of arrays (chain, draw)."""
    import xarray

    def create_dataset(arrays: Mapping[str, np.ndarray]) -> "xarray.Dataset":
        chains, draws = next(iter(arrays.values())).shape
        return xarray.Dataset(
            {name: (("chain", "draw"), values) for name, values in arrays.items()},
            coords={"chain": np.arange(chains), "draw": np.arange(draws)},
            attrs=attributes | {"inference_library": "numpyro"},
        )

    return xarray.DataTree.from_dict({name: create_dataset(x) for name, x in groups.items()})


def write_tree(
    tree: "xarray.DataTree", path: str | os.PathLike[str], notes: Mapping[str, Any]
) -> None:
    """A NetCDF file, for `arviz.from_netcdf`. Each of the `notes` is an attribute, as JSON."""
    tree["posterior"].attrs |= {name: json.dumps(value) for name, value in notes.items()}
    content = io.BytesIO()
    tree.to_netcdf(content, engine="h5netcdf")
    write_bytes(path, content.getbuffer())

"""The hyperposterior: its samples, the checks that they passed, and their ArviZ form."""

import os
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np

from .._io.printing import format_count, format_fields, summarize_interval
from ..inference.mcmc import Chains, Diagnostics, write_tree

if TYPE_CHECKING:
    import xarray

FORMAT_VERSION = 1


class Posterior(eqx.Module):
    """Converged chains, with a likelihood whose Monte Carlo variance is within its limit.

    Attributes:
        chains: they include "rate"; if it was marginalised, it is drawn afterwards given the rest.
        variance: of ln L over the posterior: its "median", and the "largest" with its "events" and
            "selection" parts.
        grid_error: the standard deviation over the posterior of the error that the grid makes in
            ln L, or None if every point was summed instead.
    """

    chains: Chains
    diagnostics: Diagnostics
    variance: dict[str, float]
    grid_error: float | None
    n_detected: int
    injections: int | None

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """Each hyperparameter's draws, from all chains."""
        return {name: values.ravel() for name, values in self.chains.samples.items()}

    def summary(self) -> dict[str, Any]:
        """Return the medians and central 68% intervals, with the diagnostics, for JSON."""
        diagnostics = self.diagnostics
        return {
            "format_version": FORMAT_VERSION,
            "n_detected": self.n_detected,
            "parameters": {
                name: summarize_interval(values)
                | {"r_hat": diagnostics.r_hat[name], "ess": diagnostics.ess[name]}
                for name, values in self.samples.items()
            },
            "draws": diagnostics.draws,
            "divergences": diagnostics.divergences,
            "ln_likelihood_variance": self.variance,
            "grid_error": self.grid_error,
            "injections": self.injections,
        }

    def __repr__(self) -> str:
        diagnostics, form = self.diagnostics, "{median:.4g} ({low:.4g} to {high:.4g})"
        rows = {name: form.format(**summarize_interval(x)) for name, x in self.samples.items()}
        events = format_count(self.n_detected, "event")
        title = f"Hyperposterior from {events}: medians and 68% intervals"
        return (
            f"{format_fields(title, rows, {'rate': 'plunges a year'})}\n"
            f"{diagnostics.draws:,} draws, R-hat at most {max(diagnostics.r_hat.values()):.3f}, "
            f"at least {min(diagnostics.ess.values()):.0f} effective samples"
        )

    def to_arviz(self) -> "xarray.DataTree":
        """Return ArviZ's groups `posterior` and `sample_stats`."""
        return self.chains.to_tree(FORMAT_VERSION)

    def write(self, path: str | os.PathLike[str], **metadata: object) -> None:
        """Write NetCDF for `arviz.from_netcdf`, with each of `metadata` as a JSON attribute."""
        write_tree(self.to_arviz(), path, metadata)

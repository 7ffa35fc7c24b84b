"""The likelihood, and the search paper's statistics of reduced dimension."""

from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._io.printing import has_concrete_values
from ..constants import YEAR
from ..data.container import Data
from ..errors import InputError
from ..prior import Prior
from ..waveform.inspiral import Inspiral
from ..waveform.model import resolve_model
from ..waveform.per_source import per_source
from ..waveform.source import AbstractSource
from ..waveform.status import Cause
from .angles import compute_inner_products, maximize_angles, maximize_phases
from .filters import AbstractBank, FilterBank
from .lags import convert_lags, maximize_over_lags
from .planning import TrackStatistics, choose_layout, choose_resolution, compute_prior_statistics
from .quadrupole_angles import AngleGrid
from .tables import Tables

_MAXIMISERS = {
    8: maximize_angles,
    10: maximize_phases,
    13: lambda _filters, _grid, source, _: source,
}
_MAX_DISTANCE = 1e12  # Gpc; the best distance where the data do not correlate with the template


class AbstractLikelihood(eqx.Module):
    """The statistics that follow from a bank of filters."""

    bank: AbstractBank
    grid: AngleGrid

    # `jax.jit(likelihood)` hashes its argument, and the tables' arrays are not hashable.
    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    @property
    def dt(self) -> float:
        """The data's sampling interval [s]."""
        return 0.5 / self.bank.resolution.analysis_band[1]

    @property
    def harmonics(self) -> list[tuple[int, int, int]]:
        """The (n, l, m) in use, the loudest multiplet first."""
        pairs = np.c_[self.bank.multiplets.n, self.bank.multiplets.l].astype(int).tolist()
        return [(n, l, m) for n, l in pairs for m in self.bank.multiplets.m.astype(int).tolist()]

    def __call__(self, source: AbstractSource) -> Array:
        """ln L = (d|h) - (h|h)/2, which is half the search paper's 14-D statistic."""
        resolve_model(source, self.bank.model)
        return _compute_log_likelihood(source, self)

    def maximize(
        self, source: AbstractSource, dimensions: int = 8, *, lags: Any = None
    ) -> tuple[Array, AbstractSource]:
        """rho = (d|h)^2 / (h|h) at its largest, and the source that attains it.

        `dimensions` is the number of AK's parameters that are held, whatever the model:
        with 13 only the distance is free, with 10
        also the three initial phases, with 8 also the spin's direction, and with 7 also a shift in
        time. The distance is positive: where 13 would need a negative one, the source is turned by
        90 degrees about the line of sight, which has the same effect. Derivatives of rho are exact;
        those of the best angles and lag are not followed.

        Args:
            lags: the shifts [s] of `t_ref` that 7 tries, or how many samples to try about 0. The
                default is 1000 samples.
        """
        resolve_model(source, self.bank.model)
        if dimensions == 7:
            return _maximize_over_lags(source, self, convert_lags(lags, self.dt))
        if dimensions not in _MAXIMISERS:
            raise InputError(f"dimensions must be 7, 8, 10 or 13, not {dimensions!r}")
        if lags is not None:
            raise InputError("lags belong to the 7-D statistic; give dimensions=7")
        return _maximize_statistic(source, self, dimensions)

    def against_lag(self, source: AbstractSource, lags: Any = None) -> tuple[Array, Array]:
        """The lags [s], and the 8-D statistic at each: (*source.shape, lag)."""
        lags = convert_lags(lags, self.dt)
        expanded = {name: value[..., None] for name, value in source.to_dict().items()}
        return lags, self.maximize(type(source)(**expanded | {"t_ref": expanded["t_ref"] + lags}))[
            0
        ]

    def restricted(self, multiplets: Sequence[tuple[int, int]]) -> Self:
        """The same tables, for templates of these (n, l) alone."""
        known = [harmonic[:2] for harmonic in self.harmonics[:: len(self.bank.multiplets.m)]]
        if missing := [pair for pair in multiplets if pair not in known]:
            raise InputError(f"the model or the prior has no harmonics with (n, l) = {missing[0]}")
        index = np.sort([known.index(pair) for pair in multiplets])
        selected = jax.tree.map(
            lambda x: x[index], (self.bank.multiplets, self.bank.power_fractions)
        )
        grid = AngleGrid.from_harmonics(*np.array(known)[index].T)
        return eqx.tree_at(
            lambda s: (s.bank.multiplets, s.bank.power_fractions, s.grid), self, (*selected, grid)
        )

    def compute_inner_products(
        self, source: AbstractSource, inspiral: Inspiral
    ) -> tuple[Array, Array, Array]:
        """(d|h), (h|h) and the cause, for one valid source whose inspiral is known."""
        filters, is_covered = self.bank.compute_filters(source, inspiral, jnp.float64)
        correlation, norm = compute_inner_products(filters, source, self.bank.model)
        distance = source.get_distance()
        return correlation / distance, norm / distance**2, _compute_cause(inspiral, is_covered)

    def maximize_single(
        self, source: AbstractSource, inspiral: Inspiral, dimensions: int = 8
    ) -> tuple[tuple[Array, AbstractSource], Array]:
        """`maximize` and the cause, for one valid source whose inspiral is known."""
        filters, is_covered = self.bank.compute_filters(source, inspiral, jnp.float32)
        source = _MAXIMISERS[dimensions](filters, self.grid, source, self.bank.model)
        correlation, norm = compute_inner_products(filters, source, self.bank.model)
        has_signal = norm > 0
        amplitude = jnp.where(has_signal, correlation / jnp.where(has_signal, norm, 1), 0)
        if dimensions == 13:
            opposite = self.bank.model.rotate_source(source, np.pi / 2)
            source = jax.tree.map(lambda a, b: jnp.where(amplitude < 0, a, b), opposite, source)
        distance = 1 / jnp.maximum(jnp.abs(amplitude), 1 / _MAX_DISTANCE)
        best = source.replace_distance(distance)
        return (amplitude * correlation, best), _compute_cause(inspiral, is_covered)


class Likelihood(AbstractLikelihood):
    """The Gaussian likelihood of `data` for sources within `prior`, from tables built once.

    Args:
        power_lost: the harmonics left out hold at most this fraction of any source's SNR^2, judged
            from draws of the prior. 0 keeps every harmonic of the prior's model.
        table_bytes: the size to aim for. Larger tables allow longer segments, which is faster.

    The tables reach a little beyond the prior. Further out, an element of a batch or a traced
    source gives NaN, and a single source raises.
    """

    def __init__(
        self,
        data: Data,
        prior: Prior,
        *,
        power_lost: float = 5e-4,
        table_bytes: float = 3e8,
        statistics: TrackStatistics | None = None,
    ) -> None:
        if not (isinstance(data, Data) and isinstance(prior, Prior)):
            raise InputError("a Likelihood needs a jaxemri.Data and then a jaxemri.Prior")
        if not 0 <= power_lost < 1:
            raise InputError(f"power_lost must be in [0, 1), not {power_lost}")
        statistics = statistics or compute_prior_statistics(data, prior)
        chosen = statistics.select_loudest(power_lost)
        layout = choose_layout(statistics, chosen, data, table_bytes, power_lost)
        n, l = statistics.n[chosen], statistics.l[chosen]
        self.grid = AngleGrid.from_harmonics(n, l)
        self.bank = FilterBank(
            choose_resolution(statistics, chosen, data),
            prior.model,
            data.detector,
            prior.model.select_harmonics(n, l),
            jnp.asarray(statistics.power.sum(2).max(0)[chosen]),
            data.t0,
            data.duration,
            Tables(data, layout),
            exposure=data.exposure,
        )

    def __repr__(self) -> str:
        bank = self.bank
        if not (isinstance(bank, FilterBank) and has_concrete_values(bank.multiplets.n)):
            return super().__repr__()
        layout = bank.tables.layout
        return (
            f"Likelihood({bank.duration / YEAR:.3g} yr of {type(bank.detector).__name__} data, "
            f"{len(self.harmonics)} harmonics, {1e3 * layout.band[0]:.3g} to "
            f"{1e3 * layout.band[1]:.3g} mHz, {layout.bytes / 1e6:.0f} MB of tables)"
        )

    __hash__, __eq__ = AbstractLikelihood.__hash__, AbstractLikelihood.__eq__


def _compute_cause(inspiral: Inspiral, is_covered: Array) -> Array:
    return jnp.maximum(inspiral.cause, jnp.where(is_covered, Cause.OK, Cause.OUTSIDE_TABLES))


@per_source(chunk=16)
def _compute_log_likelihood(
    source: AbstractSource, likelihood: AbstractLikelihood
) -> tuple[Array, Array]:
    correlation, norm, cause = likelihood.compute_inner_products(
        source, likelihood.bank.solve_inspiral(source)
    )
    return correlation - norm / 2, cause


@per_source(chunk=32)
def _maximize_statistic(
    source: AbstractSource, likelihood: AbstractLikelihood, dimensions: int
) -> tuple[Any, Array]:
    return likelihood.maximize_single(source, likelihood.bank.solve_inspiral(source), dimensions)


@per_source(chunk=16)
def _maximize_over_lags(
    source: AbstractSource, likelihood: AbstractLikelihood, lags: Array
) -> tuple[Any, Array]:
    return maximize_over_lags(likelihood, source, lags)

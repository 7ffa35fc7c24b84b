"""The matched filter as a function of the orientation and the initial phases, and its maximum."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.numerics import materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..ranges import Range, get_default_range
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from . import quadrupole_angles
from .ascent import maximize_newton
from .filters import Filters
from .quadrupole_angles import AngleGrid

_POINTS_PER_AXIS = 5  # of the quasi-random grid: about one a radian, the width of a maximum
_START_COUNT = 24
_SPACINGS = (0.2, 0.2, 0.15, 0.1, 0.1, 0.05, 0.05, 0.03, 0.02, 0.01, 0.01, 0.01)  # rad


def compute_inner_products(
    filters: Filters, source: AbstractSource, model: AbstractModel
) -> tuple[Array, Array]:
    """(d|h) and (h|h) at 1 Gpc, for the orientation and phases of `source`."""
    multiplets, phases = filters.multiplets, model.get_initial_phases(source)
    factors = model.compute_polarisations(source, multiplets)
    factors = factors.map(lambda x: x.reshape(-1, *x.shape[2:]))
    y = materialize(factors * SplitComplex.from_phase_cycles(multiplets.m * phases[2]))
    rotations = materialize(
        SplitComplex.from_phase_cycles(multiplets.n * phases[0] + multiplets.l * phases[1])
    )
    correlations = materialize((filters.outputs.astype(float) * y).sum(2))
    count = len(multiplets.m)
    norms = (
        (gram.astype(float) * y[:, None, :, offset:]).dot(y[:, :, : count - offset]).sum()
        for offset, gram in enumerate(filters.gram)
    )
    return (correlations * rotations).real.sum(), sum_unrolled(norms)


def maximize_angles[S: AbstractSource](
    filters: Filters, grid: AngleGrid, source: S, model: AbstractModel, *, is_coarse: bool = False
) -> S:
    """The source with the orientation and phases at which (d|h) / sqrt(h|h) is largest.

    If `is_coarse`, fewer Newton steps may be taken.
    """
    if not (model.has_quadrupole_pattern and grid.is_quadrupole):
        return _maximize_parameters(filters, source, model, (Role.ORIENTATION, Role.PHASE))
    orientation, phases = quadrupole_angles.find_best_angles(filters, grid, source, is_coarse)
    return model.replace_initial_phases(source.replace(**orientation), phases)


def maximize_phases[S: AbstractSource](
    filters: Filters, grid: AngleGrid, source: S, model: AbstractModel
) -> S:
    """The source with the initial phases at which (d|h) / sqrt(h|h) is largest."""
    if not (model.has_quadrupole_pattern and grid.is_quadrupole):
        return _maximize_parameters(filters, source, model, (Role.PHASE,))
    phases = quadrupole_angles.find_best_phases(filters, grid, source)
    return model.replace_initial_phases(source, phases)


def _maximize_parameters[S: AbstractSource](
    filters: Filters, source: S, model: AbstractModel, roles: Sequence[Role]
) -> S:
    """For any polarisations: Newton's method from the best points of a quasi-random grid."""
    declarations = {name: source.get_declarations()[name] for name in source.get_names(*roles)}
    filters, fixed = jax.lax.stop_gradient((filters, source))

    def wrap_values(point: Float[Array, " axis"]) -> dict[str, Array]:
        return {
            name: x % (2 * np.pi) if p.is_periodic else jnp.clip(x, *p.range)
            for (name, p), x in zip(declarations.items(), point, strict=True)
        }

    @functools.partial(jax.vmap, in_axes=1)
    def compute_snr(point: Float[Array, " axis"]) -> Array:
        trial = fixed.replace_unchecked(**wrap_values(point))
        correlation, norm = compute_inner_products(filters, trial, model)
        return correlation * jax.lax.rsqrt(jnp.maximum(norm, 1e-30))

    ranges = [get_default_range(p) or Range(*p.range) for p in declarations.values()]
    unit_points = _make_unit_grid(len(ranges))
    points = jnp.stack(
        [r.compute_quantile(jnp.asarray(u)) for r, u in zip(ranges, unit_points, strict=True)]
    )
    _, best_indices = jax.lax.top_k(compute_snr(points), _START_COUNT)
    points, values = maximize_newton(compute_snr, points[:, best_indices], _SPACINGS)
    return source.replace(**wrap_values(points[:, values.argmax()]))


@functools.cache
def _make_unit_grid(axis_count: int) -> Float[np.ndarray, "axis point"]:
    from scipy.stats import qmc  # slow to import

    exponent = int(np.ceil(axis_count * np.log2(_POINTS_PER_AXIS)))
    return qmc.Sobol(axis_count, rng=0).random_base2(max(exponent, 9)).T

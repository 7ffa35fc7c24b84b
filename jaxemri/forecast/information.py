"""A triangular square root of the Fisher matrix, from forward-mode derivatives of the tracks.

The matrix is never formed from the derivatives, since that would square their condition number.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import join_trees, materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..detectors.quadrature import Quadrature
from ..detectors.view import DetectorFrameOrbit
from ..waveform.harmonics import Multiplets, reduce_groups
from ..waveform.inspiral import Inspiral
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .observation import ObservationConfig, compute_precession_coherence, safe_sqrt

# Parameters are differentiated in blocks, so that none pays for the parts that it leaves alone.
_BLOCK_ROLES = ((Role.INTRINSIC,), (Role.SKY, Role.ORIENTATION), (Role.PHASE,))
_MIN_PIVOT = 1e-14  # a smaller one is rounding, and its root would pass for information
_UNDERFLOW = 1e-100

Shifts = dict[str, Array]


def perturb_source(source: AbstractSource, shifts: Shifts) -> AbstractSource:
    return source.replace(**{name: getattr(source, name) + shift for name, shift in shifts.items()})


def compute_derivatives(
    function: Callable[[Shifts], Any], names: Sequence[str]
) -> tuple[Any, Any, Any]:
    """For `function(shifts) -> (value, extra)` at 0: value, slopes along a first axis, extra."""

    def differentiate_along(direction: Array) -> tuple[Any, Any, Any]:
        zero = dict.fromkeys(names, jnp.zeros(()))
        return jax.jvp(function, (zero,), (dict(zip(names, direction, strict=True)),), has_aux=True)

    return jax.vmap(differentiate_along, out_axes=(None, 0, None))(jnp.eye(len(names)))


def compute_information_root(
    source: AbstractSource, config: ObservationConfig, names: tuple[str, ...]
) -> tuple[Array, Array, Array]:
    """R, whose columns follow `names` and for which R^T R is the Fisher matrix; SNR; cause."""

    def solve_series(shifts: Shifts) -> tuple[tuple[Array, Any], tuple]:
        varied = perturb_source(source, shifts)
        inspiral = config.solve_inspiral(varied)
        plan = config.plan_harmonics(varied, inspiral)
        return (inspiral.series, plan[0].amplitude_table), (inspiral, *plan)

    angle_roles = _BLOCK_ROLES[1] if config.model.has_amplitude_table else ()
    planned = [name for name in source.get_names(Role.INTRINSIC, *angle_roles) if name in names]
    _, (slopes, table_slopes), (inspiral, groups, max_n, cause) = compute_derivatives(
        solve_series, planned
    )
    intrinsic_names = source.get_names(Role.INTRINSIC)
    series_slopes = {k: slopes[i] for i, k in enumerate(planned) if k in intrinsic_names}
    table_slopes = {
        name: jax.tree.map(lambda leaf, index=index: leaf[index], table_slopes)
        for index, name in enumerate(planned)
    }
    # A loop over the groups then slices each table's slopes together with the table.
    groups = dataclasses.replace(groups, amplitude_table=(groups.amplitude_table, table_slopes))
    blocks = [
        [name for name in source.get_names(*roles) if name in names] for roles in _BLOCK_ROLES
    ]
    blocks = [block for block in blocks if block]
    order = [*(name for block in blocks for name in block), *source.get_names(Role.DISTANCE)]

    def accumulate_rows(root: Array, view: DetectorFrameOrbit, grid: Quadrature) -> Array:
        return _update_root(root, view, grid, inspiral, series_slopes, blocks, groups, max_n)

    root = config.reduce_nodes(
        accumulate_rows, jnp.zeros((len(order), len(order))), source, inspiral
    )
    # The last column is the signal itself, whose amplitude falls as 1 / distance.
    snr = safe_sqrt(jnp.sum(root[:, -1] ** 2))
    root = root.at[:, -1].multiply(-1 / source.get_distance())
    for name, is_discrete in config.model.get_discrete_flags(source).items():
        if name in order:
            root = root.at[:, order.index(name)].multiply(jnp.where(is_discrete, 0, 1))
    return root[:, np.array([order.index(name) for name in names])], snr, cause


def _perturb_group(group: Multiplets, shifts: Shifts) -> Multiplets:
    """From a group whose `amplitude_table` is (table, slopes by name), one with a shifted table."""
    table, slopes = group.amplitude_table
    for name in filter(slopes.__contains__, shifts):
        table = jax.tree.map(lambda x, dx, shift=shifts[name]: x + shift * dx, table, slopes[name])
    return dataclasses.replace(group, amplitude_table=table)


def _update_root(
    root: Array,
    view: DetectorFrameOrbit,
    grid: Quadrature,
    inspiral: Inspiral,
    series_slopes: Shifts,
    blocks: list[list[str]],
    groups: Multiplets,
    max_n: Array,
) -> Array:
    """Add one detector's rows to the triangle. Its nodes, and so the end time, stay fixed."""
    mixing = _compute_mixing_factors(view, grid, len(groups.m))

    def compute_perturbed_orbit(shifts: Shifts) -> tuple[tuple[Any, Array], None]:
        source = perturb_source(view.source, shifts)
        changes = [
            shift * series_slopes[name] for name, shift in shifts.items() if name in series_slopes
        ]
        varied = eqx.tree_at(
            lambda i: i.series, inspiral, sum_unrolled([inspiral.series, *changes])
        )
        orbit = DetectorFrameOrbit(source, view.model, view.detector, varied, grid.t).orbit
        return (orbit, orbit.phase_cycles + view.model.get_initial_phases(source)[:, None]), None

    names = [name for block in blocks for name in block]
    orbit_slopes, phase_slopes = materialize(compute_derivatives(compute_perturbed_orbit, names)[1])

    def get_role(block: list[str]) -> Role:
        return view.source.get_declarations()[block[0]].role

    def differentiate_amplitudes(block: list[str], group: Multiplets) -> SplitComplex:
        # The response and the noise keep their frequencies. A shift of frequency moves the phase
        # more than it moves them, by the number of cycles observed.
        def compute_perturbed_tracks(shifts: Shifts) -> tuple[SplitComplex, None]:
            orbit = view.orbit
            if get_role(block) is Role.INTRINSIC:
                shift = jnp.stack([shifts[name] for name in block])
                orbit = jax.tree.map(
                    lambda x, slope: x + jnp.tensordot(shift, slope[: len(shift)], 1),
                    orbit,
                    orbit_slopes,
                )
            changed = (perturb_source(view.source, shifts), orbit)
            varied = eqx.tree_at(lambda v: (v.source, v.orbit), view, changed)
            return varied.compute_tracks(_perturb_group(group, shifts)), None

        return compute_derivatives(compute_perturbed_tracks, block)[1]

    def accumulate_rows(root: Array, group: Multiplets) -> Array:
        tracks = view.compute_tracks(_perturb_group(group, {}))
        phase_derivative = SplitComplex(-tracks.imag, tracks.real) * (2 * np.pi)
        columns, offset = [], 0
        for block in blocks:
            phases = jax.vmap(group.combine_fundamentals)(
                phase_slopes[offset : offset + len(block)]
            )
            slopes = phase_derivative * phases[:, None, None]
            if get_role(block) is not Role.PHASE:
                slopes += differentiate_amplitudes(block, group)
            columns.append(slopes)
            offset += len(block)
        columns = materialize(join_trees(jnp.concatenate, [*columns, tracks[None]]))
        mixed = sum_unrolled(columns[..., m, None, :] * mixing[m] for m in range(len(group.m)))
        mixed = materialize(mixed * jnp.sqrt(group.weight)[:, None, None])
        rows = [root.T, mixed.real.reshape(len(root), -1), mixed.imag.reshape(len(root), -1)]
        return _compute_triangular_factor(materialize(jnp.concatenate(rows, axis=1)))

    return reduce_groups(accumulate_rows, root, groups, max_n)


def _compute_triangular_factor(columns: Array) -> Array:
    """R of a QR factorisation, by modified Gram-Schmidt; `columns` is (column, row).

    LAPACK's is ten times slower on so thin a matrix, and has no derivative at a lower rank.
    """
    rows = []
    for offset in range(len(columns)):
        overlaps = columns @ columns[0]
        inverse = _compute_inverse_root(overlaps[0], _UNDERFLOW)
        rows.append(jnp.pad(overlaps * inverse, (offset, 0)))
        columns = columns[1:] - (overlaps[1:] * inverse**2)[:, None] * columns[0]
    return jnp.stack(rows)


def _compute_inverse_root(x: Array, floor: float) -> Array:
    """1 / sqrt(x), but 0 at or below `floor`."""
    return jnp.where(x > floor, jax.lax.rsqrt(jnp.maximum(x, floor)), 0)


def _compute_mixing_factors(view: DetectorFrameOrbit, grid: Quadrature, count: int) -> SplitComplex:
    """Factors (m, row, T) that turn a multiplet's interfering tracks into independent rows.

    They hold the Cholesky factor of the tracks' coherence, which loses rank as the spin vanishes.
    """
    cycles, coherence = compute_precession_coherence(view, grid, count)
    index = np.arange(count)
    remainder, factors = coherence[np.abs(index[:, None] - index)], []
    # Starting from the outer m keeps the pivots large for as long as they can be.
    for pivot in dict.fromkeys([0, count - 1, count // 2, *range(count)]):
        factors.append(
            materialize(
                remainder[pivot] * _compute_inverse_root(remainder[pivot, pivot], _MIN_PIVOT)
            )
        )
        remainder = materialize(remainder - factors[-1][:, None] * factors[-1])
    scale = safe_sqrt(grid.weight / len(view.detector.averaging_time_offsets))
    phase = materialize(
        SplitComplex.from_phase_cycles((index - count // 2)[:, None] * cycles) * scale
    )
    return materialize(phase[:, None] * jnp.stack(factors, axis=1))

"""Maximises a quadrupole's matched filter over the spin's direction and the initial phases.

The spin's direction and alpha form a rotation, written here as a spinor (xi, eta). Its common
phase is the polarisation angle, and the rest is the line of sight as the black hole sees it. Each
m's polarisation factor is a monomial of degree four in the spinor, so no pole is special.

Among multiplets of one l, gamma is an overall phase. That and the polarisation angle maximise in
closed form, which leaves a grid and a few Newton steps over the line of sight and phi.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import join_trees, materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..waveform.polarisation import compute_orientation, compute_quadrupole_polarisations
from ..waveform.source import AbstractSource
from .ascent import maximize_newton
from .filters import Filters

_DIRECTION_COUNT = 96
_START_COUNT = 8
_SPACINGS = (0.1, 0.06, 0.03, 0.015, 0.01)
_COARSE_SPACINGS = (0.1, 0.05, 0.03)
_FINE_SPACINGS = (0.05, 0.03, 0.02, 0.015, 0.01, 0.01, 0.01)


class AngleGrid(eqx.Module):
    """What the maximiser must know of the multiplets before it is compiled."""

    phases: int = eqx.field(static=True)  # grid points in phi
    main: tuple[int, ...] = eqx.field(static=True)  # the multiplets with the loudest one's l
    is_quadrupole: bool = eqx.field(static=True)  # whether every l is 2, 0 or -2, the first not 0

    @classmethod
    def from_harmonics(cls, n: np.ndarray, l: np.ndarray) -> "AngleGrid":
        main = tuple(np.flatnonzero(l == l[0]).tolist())
        return cls(max(12, 3 * int(np.ptp(n))), main, bool(np.isin(l, (2, 0, -2)).all() and l[0]))


class _Filters(eqx.Module):
    """`Filters` of one multipole in single precision, whose Gram matrices are (p, q, m)."""

    outputs: SplitComplex
    gram: tuple[SplitComplex, ...]
    n: Array
    l: Array


def _add_point_axes(z: Any, like: SplitComplex) -> Any:
    """Trailing axes for the points of `like`, an array (m, *points)."""
    return z[(..., *(None,) * (like.real.ndim - 1))]


def _compute_monomials(xi: SplitComplex, eta: SplitComplex) -> SplitComplex:
    """The first circular polarisation's factors (m, *points)."""
    up, down, s = materialize((xi * xi * 2.0, eta * eta * -2.0, xi * eta * 2.0))
    return materialize(join_trees(jnp.stack, [down * down, down * s, s * s, up * s, up * up]))


def _compute_correlations(
    filters: _Filters, y: SplitComplex, rotations: SplitComplex
) -> SplitComplex:
    """(d|h) of each polarisation, before the real part. `rotations` is (multiplet, *points)."""
    each = materialize(
        (_add_point_axes(filters.outputs, y) * _stack_polarisations(y)[:, None]).sum(2)
    )
    return materialize((each * rotations).sum(1))


def _stack_polarisations(y: SplitComplex) -> SplitComplex:
    return materialize(join_trees(jnp.stack, [y, y[::-1].conj()]))


def _compute_norms(filters: _Filters, y: SplitComplex) -> tuple[Array, SplitComplex]:
    """a and b in (h|h) = a + Re(b exp(4 i chi)), for a further polarisation angle chi."""
    both = _stack_polarisations(y)
    terms = sum_unrolled(
        materialize(
            (_add_point_axes(gram, y) * both[:, None, offset:] * both[:, : 5 - offset].conj()).sum(
                2
            )
        )
        for offset, gram in enumerate(filters.gram)
    )
    return terms.real[0, 0] + terms.real[1, 1], terms[0, 1] + terms[1, 0].conj()


def _compute_rotations(filters: _Filters, phi: Array, gamma: Any = 0.0) -> SplitComplex:
    n, l = (x.astype(phi.dtype).reshape(-1, *(1,) * phi.ndim) for x in (filters.n, filters.l))
    return materialize(SplitComplex.from_phase_cycles((n * phi + l * gamma) / (2 * np.pi)))


def _compute_products(
    filters: _Filters, y: SplitComplex, phi: Array, gamma: Array
) -> tuple[Array, Array]:
    correlations = _compute_correlations(filters, y, _compute_rotations(filters, phi, gamma))
    same, mixed = _compute_norms(filters, y)
    return correlations.sum(0).real, same + mixed.real


def _compute_factors(source: AbstractSource, alpha: Array) -> SplitComplex:
    m = np.arange(-2, 3, dtype=alpha.dtype).reshape(5, *(1,) * alpha.ndim)
    fixed = (
        compute_quadrupole_polarisations(source)[0]
        .astype(alpha.dtype)
        .map(lambda x: x.reshape(m.shape))
    )
    return materialize(fixed * SplitComplex.from_phase_cycles(m * alpha / (2 * np.pi)))


def _compute_snr(filters: _Filters, y: SplitComplex, phi: Array, gamma: Array) -> Array:
    correlation, norm = _compute_products(filters, y, phi, gamma)
    return correlation * jax.lax.rsqrt(jnp.maximum(norm, 1e-20))


def _compute_profile(
    filters: _Filters, y: SplitComplex, phi: Array
) -> tuple[Array, SplitComplex, Any]:
    """rho at the best gamma and chi, a multiple of exp(-4 i chi) there, and the correlations."""
    correlations = _compute_correlations(filters, y, _compute_rotations(filters, phi))
    right, left = correlations[0], correlations[1]
    same, mixed = _compute_norms(filters, y)
    scale = materialize(1 / jnp.maximum(same, 1e-20))
    # rho = (a + Re(b z)) / (1 + Re(d z)) on |z| = 1 peaks where rho - a = |b - rho d|.
    a, d = (right.dot(right) + left.dot(left)) * scale, materialize(mixed * scale)
    inverse_determinant = materialize(1 / jnp.maximum(1 - d.dot(d), 1e-5))
    b = right * left.conj() * (2 * scale) - d * a
    gain = (
        jnp.sqrt(b.dot(d) ** 2 + b.dot(b) / inverse_determinant) - b.dot(d)
    ) * inverse_determinant
    return a + gain, b - d * gain, (right, left)


@functools.cache
def _make_direction_grid() -> tuple[np.ndarray, np.ndarray]:
    """Spinors (2, line) spread evenly over the sphere, and each one's neighbours (6, line)."""
    index = np.arange(_DIRECTION_COUNT)
    fraction = (index + 0.5) / _DIRECTION_COUNT
    spinors = np.array(
        [np.sqrt(fraction) * np.exp(1j * np.pi * (3 - 5**0.5) * index), np.sqrt(1 - fraction)]
    )
    return spinors.astype(np.complex64), np.argsort(-np.abs(spinors.conj().T @ spinors), 0)[1:7]


def _perturb_spinor(spinor: SplitComplex, step: Array) -> tuple[SplitComplex, SplitComplex]:
    """The spinor whose line of sight is `step` (2, ...) radians away; its norm hardly matters."""
    zeta = SplitComplex(step[0] / 2, step[1] / 2)
    return spinor[0] - zeta * spinor[1].conj(), spinor[1] + zeta * spinor[0].conj()


def _normalize_filters(filters: Filters) -> _Filters:
    """In single precision, with norms near 1. The maximum's location needs no derivative."""
    filters = jax.lax.stop_gradient(filters)
    gram = [matrix[:, :, 0] for matrix in filters.gram]
    size = (gram[0].real[0, 0] + gram[0].real[1, 1]).sum() + 1e-30
    scaled = filters.outputs * jax.lax.rsqrt(size), tuple(g * (1 / size) for g in gram)
    single = materialize(jax.tree.map(lambda x: x.astype(jnp.float32), scaled))
    return _Filters(single[0], single[1], filters.multiplets.n, filters.multiplets.l)


def _compute_argument(z: SplitComplex) -> Array:
    return jnp.arctan2(z.imag, z.real)


def find_best_angles(
    unscaled: Filters, grid: AngleGrid, source: AbstractSource, is_coarse: bool
) -> tuple[dict[str, Array], Array]:
    """The orientation, and the phases [cycles], at which (d|h) / sqrt(h|h) is largest."""
    filters, source = _normalize_filters(unscaled), jax.lax.stop_gradient(source)
    spacings = _COARSE_SPACINGS if is_coarse else _SPACINGS
    has_several_l, main = len(grid.main) < len(filters.n), filters
    if has_several_l:
        index = np.array(grid.main)
        main = _Filters(filters.outputs[:, index], filters.gram, filters.n[index], filters.l[index])

    spinors, neighbours = _make_direction_grid()
    directions = SplitComplex.from_complex(jnp.asarray(spinors))
    phases = jnp.arange(grid.phases, dtype=jnp.float32) * (2 * np.pi / grid.phases)
    rho = materialize(
        _compute_profile(
            main, _compute_monomials(directions[0], directions[1])[:, None], phases[:, None]
        )[0]
    )
    profiled_rho = materialize(functools.reduce(jnp.maximum, rho))
    is_local_maximum = profiled_rho >= functools.reduce(
        jnp.maximum, (profiled_rho[row] for row in neighbours)
    )
    _, chosen = jax.lax.top_k(
        jnp.where(is_local_maximum, 1.25 * profiled_rho, profiled_rho), _START_COUNT
    )
    directions, phi = materialize((directions[:, chosen], phases[rho[:, chosen].argmax(0)]))

    def evaluate_profile(point: Array, directions: SplitComplex) -> Array:
        return _compute_profile(
            main, _compute_monomials(*_perturb_spinor(directions, point)), point[2]
        )[0]

    point, value = maximize_newton(
        evaluate_profile, jnp.stack([0 * phi, 0 * phi, phi]), spacings, directions
    )
    if not has_several_l:
        point, directions = point[:, value.argmax(), None], directions[:, value.argmax(), None]
    spinor, phi = materialize((join_trees(jnp.stack, _perturb_spinor(directions, point)), point[2]))
    _, rotation_factor, (right, left) = _compute_profile(
        main, _compute_monomials(spinor[0], spinor[1]), phi
    )
    chi = materialize(-_compute_argument(rotation_factor) / 4)
    rotation = SplitComplex.from_phase_cycles(chi / np.pi)
    gamma = -_compute_argument(right * rotation + left * rotation.conj()) / jnp.where(
        main.l[0] < 0, -2, 2
    )

    if has_several_l:
        # A quarter turn of both chi and gamma leaves l = 2 as it is, and flips the sign of l = 0.
        spinor = spinor.map(lambda x: jnp.tile(x, 2))
        start = jnp.stack([0 * phi, 0 * phi, phi, chi, gamma.astype(phi.dtype)])
        start = jnp.hstack([start, start.at[3:].add(np.pi / 2)])

        def evaluate_snr(point: Array, spinor: SplitComplex) -> Array:
            rotation = SplitComplex.from_phase_cycles(point[3] / (4 * np.pi))
            xi, eta = (part * rotation for part in _perturb_spinor(spinor, point))
            return _compute_snr(filters, _compute_monomials(xi, eta), point[2], point[4])

        point, value = maximize_newton(evaluate_snr, start, _FINE_SPACINGS, spinor)
        point = point[:, value.argmax(), None]
        spinor = join_trees(jnp.stack, _perturb_spinor(spinor[:, value.argmax(), None], point))
        phi, chi, gamma = point[2:]

    xi, eta = materialize(
        (spinor * SplitComplex.from_phase_cycles(chi / (4 * np.pi))).astype(float).complex()[:, 0]
    )
    across, tilt = 2 * xi * eta, xi**2 - eta**2
    spin = jnp.stack([across.real, across.imag, (xi * xi.conj() - eta * eta.conj()).real])
    tilt = jnp.stack([tilt.real, tilt.imag, -2 * (xi * eta.conj()).real])
    orientation, alpha = compute_orientation(source, spin, tilt)
    return orientation, jnp.r_[jnp.concatenate([phi, gamma]).astype(float) / (2 * np.pi), alpha]


def find_best_phases(unscaled: Filters, grid: AngleGrid, source: AbstractSource) -> Array:
    """The initial phases [cycles] at which (d|h) / sqrt(h|h) is largest, for the source's spin."""
    filters, source = _normalize_filters(unscaled), jax.lax.stop_gradient(source)

    def evaluate_snr(point: Array) -> Array:
        return _compute_snr(filters, _compute_factors(source, point[2]), point[0], point[1])

    # Turning gamma by pi changes nothing.
    phi, gamma, alpha = (
        np.linspace(0, period, count, endpoint=False)
        for period, count in ((2 * np.pi, grid.phases), (np.pi, 8), (2 * np.pi, 12))
    )
    points = jnp.asarray(np.array(np.meshgrid(phi, gamma, alpha), np.float32))
    values = evaluate_snr(points)
    nearby = [jnp.roll(values, shift, axis) for axis in range(3) for shift in (-1, 1)]
    is_local_maximum = values >= functools.reduce(jnp.maximum, nearby)
    _, chosen = jax.lax.top_k(
        jnp.where(is_local_maximum, 1.25 * values, values).ravel(), 2 * _START_COUNT
    )
    point, value = maximize_newton(evaluate_snr, points.reshape(3, -1)[:, chosen], _FINE_SPACINGS)
    return point[:, value.argmax()].astype(float) / (2 * np.pi)

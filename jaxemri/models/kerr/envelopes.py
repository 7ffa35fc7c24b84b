"""The fitted envelopes G of the mode amplitudes, which are far smoother than the amplitudes.

A mode (l, m, K, n) has phase m alpha + K Phi_theta + n Phi_r, with K = k + sign(x) m, and

    A_lmKn = sum over K' of d^l_K'm(arccos x) B_lK'Kn
    sum over n of B_lK'Kn exp(-i n w) = exp(-i K psi) sum over h of G_lK'Kh exp(-i h chi)

Here r = p / (1 + e cos(chi)), w is the radial phase that is uniform in time, and psi is the body's
angle in the orbital plane less its uniform part. The pairs (l, K') of one K are its rows.
"""

import functools
import itertools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..._jax.numerics import materialize
from .geodesics import (
    Elements,
    compute_constants,
    compute_frequencies,
    compute_radial_rates,
    compute_singularity_distances,
    make_anomaly_grid,
)
from .tables import Basis, Table, compute_spin_coordinates

MAX_L = 12  # and the largest K
ENVELOPE_HARMONICS = np.arange(-24, 25)
# A midpoint rule on this many anomalies, and on every third of them, resolves about as many n.
ANOMALY_COUNT = 192
# Series are padded to these fractions of the longest, so that few matrix products evaluate them.
_BUCKET_FRACTIONS = (1, 0.5, 0.25, 0.1, 0)


def compute_distance_coordinate(delta: Array) -> Array:
    """Return sqrt(ln(1 + 3 / delta)), which is proportional to the velocity at large p."""
    return jnp.sqrt(jnp.log1p(3 / delta))


def compute_amplitude_coordinates(elements: Elements, delta: Array) -> Float[Array, " 4 *orbit"]:
    """Return the coordinates of the envelopes' series, where `delta` is p - p_sep."""
    # The offset and the logarithm were chosen on held-out orbits.
    along, across = compute_spin_coordinates(elements)
    return jnp.stack(
        [compute_distance_coordinate(delta + 0.01), elements.e, jnp.log(along), across]
    )


def compute_factor_powers(harmonics: np.ndarray) -> np.ndarray:
    """Return each harmonic's powers of e and of a sin(inclination), shaped (harmonic, 2).

    They have the zeros of the exact powers, |h| and |K' - K|, and the parity of the second.
    """
    _, frame_index, K, h = harmonics.T
    tilt_power = np.where(frame_index == K, 0, 2 - (frame_index - K) % 2)
    return np.stack([np.minimum(np.abs(h), 2), tilt_power], axis=1)


def compute_inclination_sine(elements: Elements) -> Array:
    """Return sqrt(1 - x^2). Its infinite derivative on the equator is replaced by 0."""
    is_planar = elements.sine_square <= 0
    return jnp.where(is_planar, 0, jnp.sqrt(jnp.where(is_planar, 1, elements.sine_square)))


def compute_amplitude_factors(elements: Elements) -> Float[Array, "3 3 orbit"]:
    """Return what multiplies a series, for each pair of `compute_factor_powers`."""
    tilt = elements.a * compute_inclination_sine(elements)
    e_powers, tilt_powers = (jnp.stack([y**0, y, y * y]) for y in (elements.e, tilt))
    return e_powers[:, None] * tilt_powers / elements.p


class RowLayout(NamedTuple):
    """Where each K's rows are in the result of `EnvelopeSeries.evaluate`, strongest row first."""

    indices: Int[Array, "K row h"]  # 0 for an envelope that is absent
    l: Int[Array, "K row"]
    frame_index: Int[Array, "K row"]  # K'


class EnvelopeSeries(eqx.Module):
    """One family's series."""

    basis: Basis
    buckets: tuple[Float[Array, "harmonic 2 term"], ...]
    factor_indices: Int[Array, " harmonic"]
    layout: RowLayout

    @classmethod
    def from_table(cls, table: Table) -> "EnvelopeSeries":
        counts = table.term_counts
        is_stored = np.arange(counts.max()) < counts[:, None]
        dense = np.zeros((*is_stored.shape, 2))
        dense[is_stored] = table.amplitude_coefficients * table.amplitude_unit
        order = np.argsort(-counts, kind="stable")
        dense, counts, harmonics = dense[order], counts[order], table.harmonics[order].astype(int)
        widths = np.ceil(np.multiply(_BUCKET_FRACTIONS, counts[0])).astype(int)
        buckets = tuple(
            jnp.asarray(dense[(counts <= width) & (counts > next_width), :width].swapaxes(1, 2))
            for width, next_width in itertools.pairwise(widths)
        )
        basis = Basis.from_degrees(table.amplitude_limits, table.amplitude_degrees[: counts[0]])
        factor_indices = jnp.asarray(compute_factor_powers(harmonics) @ [3, 1], jnp.int32)
        return cls(basis, buckets, factor_indices, _make_row_layout(harmonics, counts))

    def evaluate(self, elements: Elements, delta: Array) -> Float[Array, "1+harmonic 2 orbit"]:
        """Return a row of zeros, and then the real and imaginary parts of each envelope."""
        basis = self.basis.evaluate(compute_amplitude_coordinates(elements, delta))
        series = jnp.concatenate([bucket @ basis[: bucket.shape[-1]] for bucket in self.buckets])
        factors = materialize(compute_amplitude_factors(elements).reshape(9, 1, -1))[
            self.factor_indices
        ]
        return jnp.pad(series * factors, ((1, 0), (0, 0), (0, 0)))


def _make_row_layout(harmonics: np.ndarray, term_counts: np.ndarray) -> RowLayout:
    """The fit gives stronger envelopes more terms, so a row's terms measure its strength."""
    rows, row_indices = np.unique(harmonics[:, :3], axis=0, return_inverse=True)
    strengths = np.bincount(row_indices, term_counts)
    l, frame_index, K = rows.T
    is_main = (frame_index == K) & (l <= np.maximum(K, 2) + 1)
    order = np.lexsort([-strengths, ~is_main, K])
    ranks = np.empty(len(rows), int)
    ranks[order] = np.arange(len(rows)) - np.searchsorted(K[order], K[order])
    shape = MAX_L + 1, ranks.max() + 1
    indices, labels = np.zeros((*shape, len(ENVELOPE_HARMONICS))), np.zeros((2, *shape))
    columns = harmonics[:, 3] - ENVELOPE_HARMONICS[0]
    indices[harmonics[:, 2], ranks[row_indices], columns] = 1 + np.arange(len(harmonics))
    labels[:, K, ranks] = l, frame_index
    return RowLayout(*(jnp.asarray(array, jnp.int32) for array in (indices, *labels)))


class AnomalyPhases(NamedTuple):
    """Angles in cycles from periapsis to apoapsis, and two slopes in the grid's angle theta."""

    chi: Float[Array, "*orbit anomaly"]
    w: Float[Array, "*orbit anomaly"]
    psi: Float[Array, "*orbit anomaly"]
    weight: Float[Array, "*orbit anomaly"]  # dw / d(theta)
    psi_slope: Float[Array, "*orbit anomaly"]


@functools.cache
def _make_integration_matrix() -> np.ndarray:
    """From an even function at the midpoints of [0, pi], to the integral of it less its mean."""
    k = np.arange(1, ANOMALY_COUNT)
    angles = np.outer(np.pi * (np.arange(ANOMALY_COUNT) + 0.5) / ANOMALY_COUNT, k)
    return 2 / ANOMALY_COUNT * np.cos(angles) / k @ np.sin(angles).T


def compute_anomaly_phases(elements: Elements) -> AnomalyPhases:
    """Return the phases of one orbit."""
    constants, x = compute_constants(elements), elements.x
    inner, outer = compute_singularity_distances(elements, constants)
    # Far out this is nearly the eccentric anomaly. The exponents keep dw / d(theta) even.
    grid = make_anomaly_grid(elements, constants, outer**1.3 * jnp.sqrt(inner), ANOMALY_COUNT)
    node, polar, radial = compute_frequencies(elements, constants, grid)
    time_slope, node_slope = (
        (rate - (rate * grid.mino_slope).sum() / grid.mino_slope.sum()) * grid.mino_slope
        for rate in compute_radial_rates(elements, constants, grid.r)
    )
    weight = grid.mino_slope / grid.mino_slope.mean() + radial * time_slope
    slopes = jnp.stack([weight, x * node_slope - (polar + x * node) * time_slope])
    w, psi = slopes @ _make_integration_matrix() / (2 * np.pi)
    chi = jax.lax.stop_gradient(jnp.arcsin(jnp.sqrt(grid.haversine)) / np.pi)
    return AnomalyPhases(
        chi, w + (np.arange(ANOMALY_COUNT) + 0.5) / (2 * ANOMALY_COUNT), psi, *slopes
    )

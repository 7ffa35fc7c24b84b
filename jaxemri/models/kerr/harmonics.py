"""Chooses one source's harmonics, and tabulates their amplitudes over a window.

Amplitudes are computed at Chebyshev nodes in time, and summed over the multipoles l at once. The
table holds series for the two circular polarisations of each track, in the source's frame. A
multiplet is one (K, n). Its sidebands are the m nearest to x K, where the Wigner functions peak.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from ..._jax.numerics import (
    any_in_batch,
    chebyshev_basis,
    chebyshev_fit,
    chebyshev_nodes,
    cos_sin,
    materialize,
)
from ...constants import GIGAPARSEC
from ...waveform.harmonics import Multiplets
from ...waveform.inspiral import Inspiral, LogTimeMap, Orbit
from ...waveform.status import Cause
from .angles import compute_fourier_basis, compute_spherical_harmonics, make_wigner_coefficients
from .envelopes import (
    ENVELOPE_HARMONICS,
    MAX_L,
    AnomalyPhases,
    EnvelopeSeries,
    RowLayout,
    compute_anomaly_phases,
    compute_inclination_sine,
)
from .geodesics import Elements
from .source import KerrSource, is_equatorial

# A source that needs more blocks than there are loses its weakest modes, up to this much power.
_MAX_FORCED_OMISSION = 1e-3
# Power spectra (knee [Hz], slope below it, roll-off [Hz]) that bracket the detectors'
# noise: white; steep, as TianQin's and the Galaxy's; and LISA's with its high-frequency rise.
_NOISE_SHAPES = np.array([[0, 4, np.inf], [6e-3, 5, np.inf], [3e-3, 4, 2e-2]])
_SELECTION_ROW_COUNT, _SELECTION_STRIDE = 3, 3  # the rows and nodes that estimate a mode's power
# Times within this fraction of the window before a plunge need proportionally less of their power.
_MIN_RELEVANT_FRACTION = 0.02
_MIN_RELATIVE_TIMESCALE = 2e-3  # the nodes are evenly spread in this last fraction of a window
_WINDOW_PADDING = 700.0  # s; more than the delay from the barycentre to any detector
_SERIES_NODE_COUNT, _POWER_NODE_COUNT = 24, 16  # for time series, and for sums of power
# Below this eccentricity and this d(psi) / d(theta), the narrow range of n and a third of the
# anomalies suffice.
_MAX_NARROW_ECCENTRICITY, _MAX_NARROW_PSI_SLOPE = 0.35, 3.0
_ALIAS_MARGIN = 20  # the bandwidth of an envelope
_WIDE_N, _NARROW_N = np.arange(-48, 208), np.arange(-16, 48)
# A block is multiplets of one K. At a = 0.998 and e = 0.8, 139 blocks hold 99.9% of the power.
_BLOCK_SIZE, _MAX_BLOCK_COUNT = 8, 160
_SERIES_GROUP_SIZE = 16
_MAX_M = 4  # all the sidebands of l <= 4, and over 99% of the power of each higher l


class AmplitudeTable(NamedTuple):
    """Chebyshev series on a time map. Leading axes are those of the groups."""

    coefficients: Float[Array, "*group multiplet polarisation m 2 term"]
    time_map: LogTimeMap


class _Nodes(NamedTuple):
    """The orbit at the table's nodes."""

    envelopes: Float[Array, "node 2 harmonic"]
    layout: RowLayout
    phases: AnomalyPhases
    is_wide: Bool[Array, ""]


def _make_time_map(inspiral: Inspiral, start: Array, stop: Array) -> LogTimeMap:
    span = inspiral.time_map
    end = jnp.where(inspiral.end < jnp.inf, inspiral.end, span.stop)
    last = jnp.minimum(stop + _WINDOW_PADDING, end)
    first = jnp.minimum(jnp.maximum(start - _WINDOW_PADDING, span.start), last - 1)
    timescale = span.timescale + jnp.maximum(span.stop - last, 0)
    timescale += _MIN_RELATIVE_TIMESCALE * (last - first)
    return LogTimeMap(first, last, jax.lax.stop_gradient(timescale))


def _evaluate_envelopes(
    equatorial: EnvelopeSeries,
    inclined: EnvelopeSeries | None,
    is_planar: Bool[Array, ""],
    elements: Elements,
    delta: Array,
) -> tuple[Float[Array, "harmonic 2 node"], RowLayout]:
    """Return the envelopes of the orbit's own family, and their layout."""
    if inclined is None:
        return equatorial.evaluate(elements, delta), equatorial.layout

    def evaluate_if(is_needed: Array, series: EnvelopeSeries) -> Array:
        zeros = jnp.zeros((1 + len(series.factor_indices), 2, len(delta)))
        evaluate = functools.partial(series.evaluate, elements, delta)
        return jax.lax.cond(any_in_batch(is_needed), evaluate, lambda: zeros)

    def select_rows(planar_rows: Array, rows: Array) -> Array:
        padding = [
            (0, size - planar) for size, planar in zip(rows.shape, planar_rows.shape, strict=True)
        ]
        return jnp.where(is_planar, jnp.pad(planar_rows, padding), rows)

    parts = evaluate_if(is_planar, equatorial), evaluate_if(~is_planar, inclined)
    shifted = inclined.layout._replace(indices=inclined.layout.indices + len(parts[0]))
    return jnp.concatenate(parts), jax.tree.map(select_rows, equatorial.layout, shifted)


def _apply_on_grid[Result](
    function: Callable[[AnomalyPhases, np.ndarray], Result], phases: AnomalyPhases, is_wide: Array
) -> Result:
    """Return `function(phases, candidate n)`, on every third anomaly unless `is_wide`."""
    return jax.lax.cond(
        any_in_batch(is_wide),
        lambda: function(phases, _WIDE_N),
        lambda: function(jax.tree.map(lambda x: x[:, 1::3], phases), _NARROW_N),
    )


def _compute_alias_taper(phases: AnomalyPhases, K: Array, n: Array) -> Float[Array, " node *mode"]:
    """Return 1 for modes that the grid resolves, falling to 0 before they alias.

    The midpoint rule on N anomalies aliases a carrier whose frequency reaches 2 N anywhere.
    """
    count = phases.w.shape[-1]
    samples = np.linspace(0, count - 1, 4).astype(int)  # the peaks are at the turning points
    w_slopes, psi_slopes = (
        jax.lax.stop_gradient(x[:, samples].T.reshape(len(samples), -1, *(1,) * n.ndim))
        for x in (phases.weight, phases.psi_slope)
    )
    frequency = functools.reduce(jnp.maximum, jnp.abs(n * w_slopes - K * psi_slopes))
    return ((2 * count - _ALIAS_MARGIN - frequency) / _ALIAS_MARGIN).clip(0, 1)


def _estimate_mode_power(nodes: _Nodes) -> Float[Array, "node K n"]:
    """Return each multiplet's power from its main rows, at every `_SELECTION_STRIDE`th node."""
    K = np.arange(MAX_L + 1)[:, None, None]
    indices = nodes.layout.indices[:, :_SELECTION_ROW_COUNT]
    envelopes = nodes.envelopes[::_SELECTION_STRIDE][:, :, indices]

    def compute_power(phases: AnomalyPhases, n: np.ndarray) -> Array:
        chi, w, psi, weight, _ = (x[:, None] for x in phases)
        even, odd = (
            jnp.einsum("pckrh,phx->pckrx", envelopes, basis)
            for basis in materialize(cos_sin(ENVELOPE_HARMONICS[:, None] * chi))
        )
        cos, sin = materialize(cos_sin(K * psi[:, None, None]))
        values = jnp.concatenate([even * cos - odd * sin, odd * cos + even * sin], -1)
        carriers = jnp.concatenate([part * weight for part in cos_sin(n[:, None] * w)], -1)
        power = (jnp.einsum("pckrx,pnx->pckrn", *materialize((values, carriers))) ** 2).sum((1, 3))
        power *= _compute_alias_taper(phases, jnp.asarray(K[..., 0]), jnp.asarray(n[None])) ** 2
        return jnp.pad(power, ((0, 0), (0, 0), (n[0] - _WIDE_N[0], _WIDE_N[-1] - n[-1])))

    phases = jax.tree.map(lambda x: x[::_SELECTION_STRIDE], nodes.phases)
    is_candidate = nodes.is_wide | np.isin(_WIDE_N, _NARROW_N)
    # One of each mirror pair is kept. Modes with K = n = 0 are static but for the precession.
    is_candidate &= (K[:, 0] > 0) | (_WIDE_N > 0)
    return jnp.where(is_candidate, _apply_on_grid(compute_power, phases, nodes.is_wide), 0)


def _count_blocks(is_selected: Bool[Array, "*threshold K n"]) -> Int[Array, "*threshold K"]:
    return -(-is_selected.sum(-1) // _BLOCK_SIZE)


def _select_multiplets(
    nodes: _Nodes, orbit: Orbit, relevance: Array, max_omitted_power: Array
) -> tuple[Bool[Array, "K n"], Float[Array, ""]]:
    """Return which multiplets hold the power at every node, under each of `_NOISE_SHAPES`; and the
    largest fraction that the others hold."""
    radial, apsidal, nodal = orbit.frequencies[:, ::_SELECTION_STRIDE, None, None]
    x = orbit.elements[1][::_SELECTION_STRIDE, None, None]
    f = jnp.abs(np.arange(MAX_L + 1)[:, None] * (radial + apsidal + x * nodal) + _WIDE_N * radial)
    power, fractions = materialize(_estimate_mode_power(nodes)), []
    for knee, slope, roll_off in _NOISE_SHAPES.tolist():
        weighted = materialize(
            power / (1 + (knee / f.clip(1e-9)) ** int(slope)) / (1 + (f / roll_off) ** 2)
        )
        scales = relevance[::_SELECTION_STRIDE] / weighted.sum((1, 2))
        fractions.append(weighted * scales[:, None, None])
    fractions = materialize(jnp.concatenate(fractions))
    score = materialize(fractions.max(0))
    # Falling thresholds, down to where all the candidates together are negligible.
    thresholds = max_omitted_power * 2 ** (-np.arange(36) / 3)
    is_selected = score >= thresholds[:, None, None]
    omitted = jnp.einsum("tkn,pkn->tp", jnp.where(is_selected, 0.0, 1.0), fractions).max(1)
    fitting_count = (_count_blocks(is_selected).sum(1) <= _MAX_BLOCK_COUNT).sum()
    index = jnp.minimum((omitted > max_omitted_power).sum(), fitting_count - 1).clip(0)
    return score >= thresholds[index], jnp.where(fitting_count > 0, omitted[index], 1)


def _pack_blocks(
    is_selected: Bool[Array, "K n"],
) -> tuple[Int[Array, " block"], Int[Array, "block multiplet"], Bool[Array, "block multiplet"]]:
    """Return each block's K, its n, and which of those are used."""
    block_counts = _count_blocks(is_selected)
    first_blocks = jnp.cumsum(block_counts) - block_counts
    capacity = _MAX_BLOCK_COUNT * _BLOCK_SIZE
    slots = first_blocks[:, None] * _BLOCK_SIZE + jnp.cumsum(is_selected, 1) - 1
    flat_indices = jnp.full(capacity, -1).at[jnp.where(is_selected, slots, capacity).ravel()]
    packed = flat_indices.set(np.arange(is_selected.size), mode="drop").reshape(-1, _BLOCK_SIZE)
    K, columns = jnp.divmod(packed.clip(0), len(_WIDE_N))
    return K[:, 0], columns + _WIDE_N[0], packed >= 0


def _compute_block(
    nodes: _Nodes, tilt_basis: Array, harmonics: Array, K: Array, n: Array, m: Array
) -> Float[Array, "multiplet polarisation m 2 node"]:
    """Return the sums over l of Y conj(A), for each mode and for its mirror mode."""

    def compute_transform(phases: AnomalyPhases, _n: np.ndarray) -> Array:
        chi, w, psi, weight, _ = (x[:, None] for x in phases)
        carriers = jnp.concatenate([x * weight for x in cos_sin(n[:, None] * w - K * psi)], -1)
        basis = jnp.concatenate(cos_sin(ENVELOPE_HARMONICS[:, None] * chi), -1)
        scale = _compute_alias_taper(phases, K, n)[..., None] / w.shape[-1]
        return scale * jnp.einsum("pnx,phx->pnh", *materialize((carriers, basis)))

    indices, l, frame_index = (array[K] for array in nodes.layout)
    transform = _apply_on_grid(compute_transform, nodes.phases, nodes.is_wide)
    rows = jnp.einsum("pnh,pcrh->pncr", transform, materialize(nodes.envelopes[:, :, indices]))
    wigner = jnp.asarray(make_wigner_coefficients())[
        l[:, None], MAX_L + frame_index[:, None], MAX_L + m
    ]
    # A_(l,-m,-K,-n) = (-1)^(l + K + m) conj(A_lmKn)
    parity = 1 - 2 * ((l[:, None] + K + m) % 2)
    views = jnp.stack([harmonics[l[:, None], MAX_L + m], parity * harmonics[l[:, None], MAX_L - m]])
    mixing = jnp.einsum("qrmt,tp->pqmr", materialize(views[..., None] * wigner), tilt_basis)
    return jnp.einsum("pncr,pqmr->nqmcp", rows * np.array([[1], [-1]]), mixing)


def _compact_groups(groups: Multiplets) -> Multiplets:
    """Return the same multiplets in fewer and fuller groups, which are cheaper at every sample."""
    is_used = groups.weight.ravel() > 0
    order = jnp.nonzero(is_used, size=len(is_used))[0].reshape(-1, _SERIES_GROUP_SIZE)
    compact = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[order], groups)
    weight = np.arange(len(is_used)).reshape(order.shape) < is_used.sum()
    return dataclasses.replace(compact, weight=weight.astype(float))


@eqx.filter_jit  # traced once for all the programs that use it
def tabulate_harmonics(
    source: KerrSource,
    inspiral: Inspiral,
    start: Array,
    stop: Array,
    *,
    equatorial: EnvelopeSeries,
    inclined: EnvelopeSeries | None,
    max_omitted_power: Array,
    sparse: bool,
) -> tuple[Multiplets, Array]:
    """Return the groups of one source over [start, stop], with their table; and its cause."""
    node_count = _POWER_NODE_COUNT if sparse else _SERIES_NODE_COUNT
    time_map = _make_time_map(inspiral, start, stop)
    t = time_map.to_time(chebyshev_nodes(node_count))
    orbit, is_planar = materialize(inspiral(t)), is_equatorial(source.x0)
    p, x, log_delta, _ = orbit.elements
    x = jnp.where(is_planar, jnp.sign(source.x0), x)
    elements = materialize(Elements(jnp.broadcast_to(source.a, p.shape), p, orbit.e, x))
    envelopes, layout = _evaluate_envelopes(
        equatorial, inclined, is_planar, elements, jnp.exp(log_delta)
    )
    phases = materialize(jax.vmap(compute_anomaly_phases)(elements))
    time_left = time_map.stop - t + time_map.timescale
    relevance = (time_left / (_MIN_RELEVANT_FRACTION * (time_map.stop - time_map.start))).clip(0, 1)
    is_wide = (relevance[:, None] * jnp.abs(phases.psi_slope)).max() > _MAX_NARROW_PSI_SLOPE
    is_wide |= elements.e.max() > _MAX_NARROW_ECCENTRICITY
    nodes = _Nodes(materialize(envelopes.T), layout, phases, is_wide)

    is_selected, omitted = _select_multiplets(
        *jax.lax.stop_gradient((nodes, orbit, relevance, max_omitted_power))
    )
    has_signal = inspiral.cause < Cause.ALREADY_PLUNGED
    K, n, is_used = _pack_blocks(is_selected & has_signal)
    max_m = 0 if inclined is None else _MAX_M
    max_offset = jnp.maximum(K - max_m, 0)
    m_offset = jnp.clip(jnp.round(x[0] * K).astype(int), -max_offset, max_offset)

    scale = 2 * source.mass_ratio * source.mass_seconds / (source.dist * GIGAPARSEC)
    harmonics = scale * compute_spherical_harmonics(source)
    tilt_basis = compute_fourier_basis(x, compute_inclination_sine(elements))

    def tabulate_block(block: tuple[Array, ...]) -> Array:
        K, n, m_offset, is_needed = block
        m = m_offset + np.arange(-max_m, max_m + 1)
        return jax.lax.cond(
            any_in_batch(is_needed),
            lambda: (
                _compute_block(nodes, tilt_basis, harmonics, K, n, m) @ chebyshev_fit(node_count)
            ),
            lambda: jnp.zeros((_BLOCK_SIZE, 2, len(m), 2, node_count)),
        )

    coefficients = jax.lax.map(jax.checkpoint(tabulate_block), (K, n, m_offset, is_used[:, 0]))
    # K Phi_theta + n Phi_r = (n + K) Phi + K gamma
    indices = jnp.broadcast_arrays(n + K[:, None], K[:, None], is_used, m_offset[:, None])
    n, l, weight, m_offset = (index.astype(float) for index in indices)
    groups = Multiplets(n, l, weight, None, max_m, m_offset, coefficients)
    groups = groups if sparse else _compact_groups(groups)
    time_maps = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, len(groups.n)), time_map)
    table = AmplitudeTable(groups.amplitude_table, time_maps)
    is_complete = ~has_signal | (omitted <= jnp.maximum(max_omitted_power, _MAX_FORCED_OMISSION))
    cause = jnp.where(is_complete, inspiral.cause, Cause.TOO_ECCENTRIC)
    return dataclasses.replace(groups, amplitude_table=table), cause


def evaluate_amplitudes(
    table: AmplitudeTable, t: Float[Array, " time"]
) -> Complex[Array, "polarisation multiplet m time"]:
    """Return one group's amplitudes at barycentric times `t`."""
    coefficients, time_map = table
    position = time_map.to_position(jnp.clip(t, time_map.start, time_map.stop))
    values = coefficients @ chebyshev_basis(position, coefficients.shape[-1])
    return jax.lax.complex(values[..., 0, :], values[..., 1, :]).swapaxes(0, 1)

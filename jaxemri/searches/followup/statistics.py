"""The statistics that the swarms maximise: power summed in blocks, and the coherent rho."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from ..._jax.numerics import materialize, sum_axis_unrolled
from ...detectors.view import EACH_POLARISATION
from ...inference.phase_metric import ALPHA
from ...inference.tangent import Box, TangentSpace, compute_bound_violation
from ...likelihood.heterodyne import HeterodyneBank, LocalLikelihood
from ...likelihood.tables import NODE_POSITIONS
from ...waveform.inspiral import Inspiral
from ...waveform.source import AbstractSource

# A source this fraction of a range outside the prior loses 1 in SNR^2. A hard bound would stall a
# swarm whose axes are not the prior's.
_BOUND_SOFTNESS = 0.01
_HALF_WEIGHT_FRACTION = 0.02  # of the power; a track that is expected to have it gets half weight
_QUADRUPOLE_MEAN_POWER = np.array([16 / 5, 4 / 5, 8 / 15, 4 / 5, 16 / 5])  # |y_m|^2 over directions
_MIN_OBSERVED_FRACTION = 0.05  # of a block
_GRAM_REGULARIZATION = 0.02  # a polarisation with this relative response gets half weight


class SwarmPoint(NamedTuple):
    source: AbstractSource  # with its best angles, if the statistic is coherent
    step: Array  # in the tangent space
    power: Array  # the SNR^2 of each track; zero if the statistic is coherent


class SwarmObjective(eqx.Module):
    """`compute_block_power`, or the coherent rho if `blocks` is all zero.

    One class implements every stage, so that the swarm is compiled once.
    """

    likelihood: LocalLikelihood
    tangent: TangentSpace
    blocks: Float[Array, "slot block"]  # 1 where a heterodyne's segment belongs to a block
    noise_level: Array  # the mean power of the noise: 1, or 0 in noise-free data

    def __call__(self, point: Array, box: Box) -> tuple[Array, SwarmPoint]:
        bank, (step, sky) = self.likelihood.bank, box.map_point(point)
        assert isinstance(bank, HeterodyneBank)
        source, inspiral, fractions = self.tangent.move_orbit(step, sky)

        def evaluate_coherently() -> tuple[Array, AbstractSource, Array]:
            (rho, best), _ = self.likelihood.maximize_single(source, inspiral)
            # Tracks that merge can cancel in (h|h) while some are outside the bandwidth of (d|h),
            # so an orbit must keep a part of the reference's precession.
            ends = jnp.stack([bank.time_map.start, bank.time_map.stop])
            cycles, reference_cycles = (
                jnp.diff(x.evaluate_phase_cycles(ends)[ALPHA])[0]
                for x in (inspiral, self.tangent.inspiral)
            )
            rho = jnp.where(cycles > 0.3 * reference_cycles - 2, rho, -np.inf)
            return rho, best, jnp.zeros(len(bank.multiplets.n) * len(bank.multiplets.m))

        def evaluate_in_blocks() -> tuple[Array, AbstractSource, Array]:
            total, power = compute_block_power(
                bank, source, inspiral, self.blocks, self.noise_level
            )
            return total, source, power.ravel().astype(float)

        is_coherent = self.blocks[0, 0] == 0
        value, best, power = jax.lax.cond(is_coherent, evaluate_coherently, evaluate_in_blocks)
        penalty = sum_axis_unrolled(compute_bound_violation(fractions, _BOUND_SOFTNESS) ** 2, 0)
        return value - penalty, SwarmPoint(best, step, power)


def compute_block_power(
    bank: HeterodyneBank,
    source: AbstractSource,
    inspiral: Inspiral,
    blocks: Float[Array, "slot block"],
    noise_level: Array,
) -> tuple[Float[Array, ""], Float[Array, "multiplet m"]]:
    """Return the weighted sum of the tracks' powers, and the power of each.

    In each block a track has two free polarisations (the F-statistic of Jaranowski, Krolak and
    Schutz 1998), so only the sky's angles enter. Power is in units of SNR^2, with mean 0 in noise.
    """
    segmented = bank.segment_orbit(source, inspiral)
    outputs = materialize(bank.look_up(segmented, jnp.float32)[0].sum(3))
    seconds = materialize(
        sum_axis_unrolled(bank.compute_observed_time(segmented.segments), 0).astype(jnp.float32)
    )

    # The sidebands of a multiplet are near enough in frequency to share one response.
    view, multiplets, m = segmented.view, bank.multiplets, bank.multiplets.m
    mean_power = _QUADRUPOLE_MEAN_POWER[:, None] if bank.model.has_quadrupole_pattern else 1
    expected = materialize(
        view.compute_whitened_amplitudes(multiplets)[0] ** 2 * mean_power + 1e-30
    )
    multiplet_power = materialize(sum_axis_unrolled(expected, 1))
    envelope = jnp.sqrt(multiplet_power / multiplet_power.max(1, keepdims=True))
    envelope = materialize(envelope.astype(jnp.float32))
    f = multiplets.combine_fundamentals(view.frequencies)[:, len(m) // 2, None]
    response = view.compute_response(f, EACH_POLARISATION, envelope[:, None]).sum(0)
    to_slots = materialize(
        bank.compute_interpolation_weights(segmented.position.mean(0), jnp.float32)
    )
    response = materialize(response.map(lambda x: _multiply_matrices(x, to_slots)))

    def sum_blocks(values: Array) -> Array:
        return _multiply_matrices(values, blocks)

    first, second = response[:, 0], response[:, 1]
    cross = (first.conj() * second).sum(0)
    gram = [sum_axis_unrolled(x.dot(x), 0) for x in (first, second)] + [cross.real, cross.imag]
    g00, g11, real, imag = materialize(sum_blocks(materialize(jnp.stack(gram) * seconds)))
    sums = materialize((response * outputs[:, None]).sum(0)).map(sum_blocks)

    scale, epsilon = materialize(1 / (g00 + g11 + 1e-10)), _GRAM_REGULARIZATION
    g00, g11, real, imag = materialize([x * scale for x in (g00, g11, real, imag)])
    inverse = materialize(1 / ((g00 + epsilon) * (g11 + epsilon) - real**2 - imag**2))
    mixed = sums[0] * sums[1].conj()
    power = (g11 + epsilon) * sums[0].dot(sums[0]) + (g00 + epsilon) * sums[1].dot(sums[1])
    power -= 2 * (real * mixed.real - imag * mixed.imag)
    noise = 4 * (g00 * g11 - real**2 - imag**2) + 2 * epsilon * (g00 + g11)
    # A track outside the heterodyne's bandwidth has no noise either, so it neither gains nor loses.
    in_band_seconds = materialize(
        bank.compute_bandwidth_weights(segmented).astype(jnp.float32) ** 2 * seconds
    )
    observed = materialize(sum_blocks(seconds))
    noise *= noise_level * sum_blocks(in_band_seconds) / (observed + 1e-3)
    # A block in a gap contains only what whitening leaked into it, over a norm of nearly 0.
    block_seconds = sum_blocks(segmented.segments.length.astype(np.float32))
    is_observed = observed > _MIN_OBSERVED_FRACTION * block_seconds
    power = materialize(jnp.where(is_observed, (power * scale - noise) * inverse, 0)).sum(-1)

    # Tracks that are faint for this orbit get less weight, which penalises wrong assignments.
    fraction = bank.power_fractions[:, None] * expected[..., 0] / multiplet_power[:, :1]
    weights = materialize(fraction / (fraction + _HALF_WEIGHT_FRACTION))
    # At a low spin the sidebands merge within a block, and must not each count the same power.
    alpha = segmented.phase_cycles[ALPHA]
    cycles = (
        ((alpha[-1] - alpha[0]) * segmented.segments.is_used).sum() * 2 / np.ptp(NODE_POSITIONS)
    )
    separation = (np.pi * cycles / blocks.max(0).sum() * (m[:, None] - m)) ** 2
    overlap = jnp.maximum(jnp.exp(-separation / 3), 1 / (1 + 2 * separation))
    overlap = materialize(overlap - np.eye(len(m)))
    return (weights / (1 + sum_axis_unrolled(weights[:, None] * overlap, 2)) * power).sum(), power


def _multiply_matrices(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")

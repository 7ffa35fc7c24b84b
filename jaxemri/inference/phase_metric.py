"""An orbit linearised in the prior's unit cube: its phase metric, and fits to its tangent space.

A step changes the phase of track i by dphi_i(t), and loses this fraction of the power:

    mismatch = sum over i of power_i * variance of dphi_i within each block of time

with the powers normalised to 1 and the variance weighted by d(SNR^2)/dt (Owen 1996; for blocks,
Brady and Creighton 2000).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.compiling import jit_unoptimized
from .._jax.numerics import chebyshev_fit, chebyshev_nodes
from ..data.container import Data
from ..data.mask import Exposure
from ..detectors.detector import AbstractDetector
from ..likelihood.heterodyne import Band, HeterodyneBank
from ..likelihood.planning import Resolution, TrackStatistics, compute_track_statistics
from ..likelihood.segments import compute_segment_progress
from ..prior import Prior
from ..ranges import Range
from ..waveform.harmonics import Multiplets
from ..waveform.inspiral import Inspiral, Orbit
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.source import AbstractSource
from .gauss_newton import FINITE_DIFFERENCE_STEP, clip_to_interior
from .orbit_fit import LOCAL_STEP_SCALES, NODE_COUNT, ChebyshevGrid, OrbitSolver, OrbitTarget
from .plunge_time import NO_CONSTRAINT, PlungeTimeConstraint
from .symmetries import compute_sky_direction
from .tangent import BoxShape, TangentSpace

PHI, GAMMA, ALPHA = range(3)  # the orbit's phases, whose multiples in a track are n, l and m
_MAX_HALF_WIDTH = 0.5  # of a box, as a fraction of each range: the whole prior
_HETERODYNE_PHASE = 0.4  # rad in one segment, as an rms over the tracks, that its nodes resolve
_TIME_COUNT = 512
_MAX_BLOCK_COUNT = 192  # each block needs a few of the times
_MIN_SIGNAL_FRACTION = 2e-3  # of the data; a shorter signal has too few heterodyne samples


class FittedOrbit(NamedTuple):
    position: np.ndarray  # in the prior's unit cube
    source: AbstractSource
    rho_loss: float  # due to the phases by which it differs from the tangent space


@jit_unoptimized
def _evaluate_stencil(
    inspirals: Inspiral, t: Array, detector: AbstractDetector, exposure: Exposure
) -> tuple[Orbit, Array, Array]:
    """Return the orbits at `t` and then at the first one's knots, the delay's derivatives in the
    wave vector at `t`, and the fraction of the time about `t` that is observed.
    """
    centre = jax.tree.map(lambda leaf: leaf[0], inspirals)
    times = jnp.concatenate([t, centre.time_map.to_time(chebyshev_nodes(len(centre.series)))])
    half = (t[1] - t[0]) / 2
    observed = exposure.integrate_between(t - half, t + half) / (2 * half)
    return (
        jax.vmap(lambda inspiral: inspiral(times))(inspirals),
        detector.compute_delay_gradient(t),
        observed,
    )


@jit_unoptimized
def _adopt_orbit[S: AbstractSource](model: AbstractModel, source: S, orbit: S, shifts: Array) -> S:
    """Return `source` with the intrinsic parameters of `orbit`, and its phases shifted [cycles]."""
    moved = source.replace_unchecked(t_ref=orbit.t_ref, **orbit.get_values(Role.INTRINSIC))
    return model.replace_initial_phases(moved, model.get_initial_phases(source) + shifts)


@jit_unoptimized
def _compute_m_power(
    model: AbstractModel,
    source: AbstractSource,
    inspiral: Inspiral,
    multiplet: Multiplets,
    t: Array,
) -> Array:
    return (jnp.abs(model.compute_amplitudes(source, inspiral(t), multiplet)) ** 2).sum((0, 1, 3))


def _list_constants(prior: Prior) -> tuple[tuple[str, int, Range], ...]:
    """Return the name, axis and range of the intrinsic parameters but masses and initial values."""
    source_class = prior.source_class
    declarations, masses = source_class.get_declarations(), source_class.get_mass_names()
    return tuple(
        (name, axis, prior.ranges[name])
        for axis, name in enumerate(prior.intrinsic_names)
        if name in declarations and not (declarations[name].evolves or name in masses)
    )


def _differentiate_stencil(values: np.ndarray) -> np.ndarray:
    """Return central differences from values at a centre, the steps forwards, and those back."""
    forward, backward = np.split(values[1:], 2)
    return (forward - backward) / (2 * FINITE_DIFFERENCE_STEP)


@dataclasses.dataclass(frozen=True)
class LinearizedOrbit:
    """One orbit of a prior. Arrays over time are at the even times `t`, which span its signal.

    In the methods, `tracks` lists (n, l, m), and `power` is the SNR^2 measured in each.
    """

    solver: OrbitSolver
    position: np.ndarray  # in the prior's unit cube
    tangent: TangentSpace
    statistics: TrackStatistics
    t: np.ndarray
    power_weights: np.ndarray  # proportional to d(SNR^2)/dt, with sum 1
    frequencies: np.ndarray  # (phase, time) [Hz]
    phase_slopes: np.ndarray  # (axis, phase, time) [cycles], less their weighted means
    sky_slopes: np.ndarray  # (3, phase, time) [cycles], along the wave vector's components
    grid: ChebyshevGrid
    grid_phases: np.ndarray  # (phase, node) [cycles]
    grid_slopes: np.ndarray  # (axis, phase, node)
    end_slopes: np.ndarray  # (axis,): of the time of plunge, or 0 if that is long after the data

    @classmethod
    def from_position(
        cls, data: Data, solver: OrbitSolver, position: np.ndarray
    ) -> LinearizedOrbit | None:
        """Return None at the edge of the model's domain, or if the data contain no signal of it."""
        position, identity = clip_to_interior(position), np.eye(solver.axis_count)
        offsets = FINITE_DIFFERENCE_STEP * np.vstack([0 * position, identity, -identity])
        stencil = solver.solve_orbits(position + offsets)
        centre = jax.tree.map(lambda leaf: leaf[:1], (stencil.source, stencil.inspiral))
        source, inspiral = jax.tree.map(lambda leaf: np.asarray(leaf[0]), centre)
        first, last = max(inspiral.begin, solver.start), min(inspiral.end, solver.stop)
        has_signal = last - first > _MIN_SIGNAL_FRACTION * data.duration
        if not (has_signal and np.isfinite(np.asarray(stencil.inspiral.series)).all()):
            return None
        grid = ChebyshevGrid(first, last)
        t = first + (last - first) * (np.arange(_TIME_COUNT) + 0.5) / _TIME_COUNT
        orbits, delay_slopes, observed = jax.device_get(
            _evaluate_stencil(stencil.inspiral, np.r_[t, grid.t], data.detector, data.exposure)
        )
        on_t, on_grid = slice(_TIME_COUNT), slice(_TIME_COUNT, _TIME_COUNT + NODE_COUNT)
        on_knots, frequencies = slice(on_grid.stop, None), orbits.frequencies[0, :, on_t]
        if not (frequencies[PHI] < 0.45 / data.dt).any():
            return None

        statistics = compute_track_statistics(data, solver.prior.model, *centre)
        rate = statistics.power[0].sum(0) / np.gradient(statistics.t[0])
        rate = np.interp(t, statistics.t[0], rate) * (observed[on_t] + 1e-6)
        # The viewing angles are unknown, so no time is given less than a tenth of the mean.
        weights = (rate / rate.sum() + 0.1 / len(rate)) / 1.1

        phases = _differentiate_stencil(orbits.phase_cycles)
        phases -= (phases[..., on_t] @ weights)[..., None]
        elements = _differentiate_stencil(np.stack([orbits.rapidity, *orbits.elements], 1))
        # The frequencies stay: those of the detected tracks hardly change, but their logarithm and
        # ratios are far from linear.
        rows = np.concatenate([phases, np.zeros_like(phases), elements], 1)[..., on_knots]
        tangent = TangentSpace(
            source,
            inspiral,
            series_slopes=(rows @ chebyshev_fit(rows.shape[-1])).swapaxes(1, 2),
            fractions=np.r_[position, stencil.cut_fractions[0]],  # pyright: ignore[reportArgumentType]
            fraction_slopes=np.r_[identity, _differentiate_stencil(stencil.cut_fractions).T],  # pyright: ignore[reportArgumentType]
            constants=_list_constants(solver.prior),
        )
        horizon = 2 * inspiral.time_map.stop - inspiral.time_map.start
        return cls(
            solver,
            position,
            tangent,
            statistics,
            t,
            power_weights=weights,
            frequencies=frequencies,
            phase_slopes=phases[..., on_t],
            sky_slopes=-delay_slopes[:, None, on_t] * frequencies,
            grid=grid,
            grid_phases=orbits.phase_cycles[0, :, on_grid],
            grid_slopes=phases[..., on_grid],
            end_slopes=_differentiate_stencil(np.minimum(stencil.inspiral.end, horizon)),
        )

    def get_source(self, sky: np.ndarray) -> AbstractSource:
        """Return the source at this ecliptic latitude and longitude."""
        angles = self.tangent.source.convert_direction(Role.SKY, *sky)
        return self.tangent.source.replace_unchecked(**jax.tree.map(np.asarray, angles))

    def restrict_power(self, start: float, stop: float) -> LinearizedOrbit:
        """Return a copy in which nearly all of the power lies between these times."""
        weights = self.power_weights * np.where((self.t > start) & (self.t < stop), 1, 0.003)
        return dataclasses.replace(self, power_weights=weights / weights.sum())

    def compute_doppler_factor(self, sky: np.ndarray) -> np.ndarray:
        """Return the received frequency over the barycentric one."""
        delay = compute_sky_direction(*sky) @ self.sky_slopes[:, PHI] / self.frequencies[PHI]
        return 1 - np.gradient(delay, self.t)

    def find_corotating_m(self, n: float, l: float) -> float:
        """Return the largest or smallest m of a multiplet, whichever sign has more power."""
        model, tangent = self.solver.prior.model, self.tangent
        multiplet = model.select_harmonics(np.array([n]), np.array([l]))
        power = _compute_m_power(model, tangent.source, tangent.inspiral, multiplet, self.grid.t)
        return multiplet.m[-1] * np.sign(np.asarray(power) @ np.sign(multiplet.m))

    def build_heterodyne(
        self,
        band: Band,
        sky: np.ndarray,
        n: np.ndarray,
        l: np.ndarray,
        resolution: Resolution,
        slot_count: int,
    ) -> HeterodyneBank:
        """Return `band` heterodyned by the multiplets (n, l) of this orbit, as seen from `sky`."""
        statistics, model = self.statistics, self.solver.prior.model
        is_member = (n[:, None] == statistics.n) & (l[:, None] == statistics.l)
        fractions = is_member @ statistics.power[0].sum(1)
        reference = (self.get_source(sky), self.tangent.inspiral, model)
        multiplets = model.select_harmonics(n, l)
        return HeterodyneBank.from_band(
            band, *reference, multiplets, fractions, resolution, slot_count
        )

    def compute_metric_factor(
        self, tracks: np.ndarray, power: np.ndarray, block_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return R and S such that the mismatch is |R step + S (change of the wave vector)|^2.

        [R, S] is square and upper triangular.
        """
        # In blocks that are too short for the times `t`, the phase error is proportional to their
        # length.
        count, scale = min(block_count, _MAX_BLOCK_COUNT), min(_MAX_BLOCK_COUNT / block_count, 1)
        progress = compute_segment_progress(self.t, self.tangent.inspiral.time_map)
        is_member = np.minimum(progress * count, count - 1).astype(int)[:, None] == np.arange(count)
        slopes, weights = np.vstack([self.phase_slopes, self.sky_slopes]), self.power_weights
        means = (slopes * weights) @ is_member / np.maximum(weights @ is_member, 1e-30)
        deviations = (slopes - means @ is_member.T) * np.sqrt(weights)
        rows = (_compute_phase_weights(tracks, power) @ deviations).reshape(len(slopes), -1)
        factor = scale * np.linalg.qr(rows.T, mode="r")
        return factor[:, :-3], factor[:, -3:]

    def _compute_bandwidth_factor(self, tracks: np.ndarray, slot_count: int) -> np.ndarray:
        """Return R such that |R step| = 1 moves the tracks to the limit of a heterodyne."""
        factor, _ = self.compute_metric_factor(tracks, np.ones(len(tracks)), slot_count)
        return factor / _HETERODYNE_PHASE

    def compute_box_shape(
        self,
        tracks: np.ndarray,
        power: np.ndarray,
        mismatch: float,
        known_count: int,
        target_count: int,
        slot_count: int | None = None,
    ) -> BoxShape:
        """Return the box of the orbits that lose less than `mismatch` in `known_count` blocks.

        Its axes are the principal ones in `target_count` blocks. With a `slot_count`, every track
        also stays within the bandwidth of such a heterodyne; without, an undetected one is free.
        """
        known, _ = self.compute_metric_factor(tracks, power, known_count)
        target, target_sky = self.compute_metric_factor(tracks, power, target_count)
        identity = np.eye(len(self.position))
        bandwidth = [self._compute_bandwidth_factor(tracks, slot_count)] if slot_count else []
        limits = np.vstack([known / np.sqrt(mismatch), *bandwidth, identity / _MAX_HALF_WIDTH])
        ellipsoid = np.linalg.inv(np.linalg.qr(limits, mode="r"))
        axes = ellipsoid @ np.linalg.svd(target @ ellipsoid)[2].T
        regularized = np.vstack([target, *bandwidth, identity])
        sky = np.pad(target_sky, ((0, len(regularized) - len(target)), (0, 0)))
        return BoxShape(axes, -np.linalg.lstsq(regularized, sky, rcond=1e-15)[0])

    def compute_ridge_step(
        self, tracks: np.ndarray, power: np.ndarray, slot_count: int
    ) -> np.ndarray:
        """Return the step that moves undetected tracks most, within 3 sigma of the detected ones.

        It takes them to 1.5 times the limit of a heterodyne with `slot_count` segments.
        """
        detected = self.compute_metric_factor(tracks, power, 1)[0] * np.sqrt(power.sum())
        limits = np.vstack([detected / 3, np.eye(len(self.position)) / _MAX_HALF_WIDTH])
        ellipsoid = np.linalg.inv(np.linalg.qr(limits, mode="r"))
        bandwidth = self._compute_bandwidth_factor(tracks, slot_count) / 1.5
        _, sizes, axes = np.linalg.svd(bandwidth @ ellipsoid)
        return ellipsoid @ axes[0] / max(sizes[0], 0.5)

    def fit_orbits(
        self,
        steps: np.ndarray,
        sources: Sequence[AbstractSource],
        tracks: np.ndarray,
        power: np.ndarray,
        plunge: PlungeTimeConstraint = NO_CONSTRAINT,
    ) -> list[FittedOrbit]:
        """Return the real orbits whose phases are nearest to the tangent space's at `steps`.

        Each has the extrinsic parameters of its element of `sources`.
        """
        grid, phases = self.grid, self.grid_phases + np.tensordot(steps, self.grid_slopes, 1)
        weights = grid.weights * np.interp(grid.t, self.t, self.power_weights)
        # The floors keep the phases constrained where little or no power is detected.
        combinations = _compute_phase_weights(tracks, power + 1e-6 * power.sum())
        combinations *= np.sqrt(power.sum() + 30)
        # An orbit that must end early is not penalised for the times after that end.
        min_end_time = min(grid.last, plunge.time) if np.isfinite(plunge.error) else grid.last
        target = OrbitTarget(True, combinations, phases, weights, min_end_time, *plunge)
        fit = self.solver.fit_orbits(self.position + steps, grid.t, target, LOCAL_STEP_SCALES)

        weights = weights * (grid.t < fit.orbits.inspiral.end[:, None])
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-30)
        shifts = ((phases - fit.orbits.phase_cycles) * weights[:, None]).sum(-1)
        fitted, model = [], self.solver.prior.model
        for index, source in enumerate(sources):
            orbit = jax.tree.map(lambda leaf, i=index: np.asarray(leaf[i]), fit.orbits.source)
            moved = jax.device_get(_adopt_orbit(model, source, orbit, shifts[index]))
            fitted.append(FittedOrbit(fit.position[index], moved, fit.chi_squared[index]))
        return fitted


def _compute_phase_weights(tracks: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Return W (3, 3) such that errors d in the three phases [cycles] have mismatch |W d|^2."""
    rows = tracks * np.sqrt(power / power.sum())[:, None]
    return 2 * np.pi * np.linalg.qr(np.vstack([rows, np.zeros((3, 3))]), mode="r")

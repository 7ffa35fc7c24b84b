"""The adiabatic Kerr waveform, in FastEMRIWaveforms' conventions.

With s = sign(x), a mode's phase s m Phi_phi + k Phi_theta + n Phi_r is that of a track with
Phi = Phi_r, gamma = Phi_theta - Phi_r and alpha = s (Phi_phi - Phi_theta).
"""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._io.table_columns import ColumnConventions
from ..._jax.compiling import jit
from ..._jax.split_complex import SplitComplex
from ...errors import InputError, convert_real_numbers, is_concrete, require_known
from ...waveform.harmonics import Multiplets
from ...waveform.inspiral import Inspiral, Orbit
from ...waveform.model import AbstractModel
from ...waveform.parameters import Parameter
from ...waveform.polarisation import rotate_orientation
from ...waveform.source import AbstractSource
from ..effects import Effect, derive_model
from .angles import compute_polarisation_rotation
from .columns import KERR_COLUMNS
from .envelopes import EnvelopeSeries
from .fluxes import FluxSeries
from .geodesics import compute_separatrix
from .harmonics import evaluate_amplitudes, tabulate_harmonics
from .source import PLUNGE_DELTA, KerrSource, compute_rotation_sense, is_equatorial
from .tables import load_table

# An edge-on view loses up to 5 times more than the average: 0.05% of the SNR^2, or a mismatch of
# 2.5e-4.
_DEFAULT_OMITTED_POWER = 1e-4
_OMITTED_POWER = Parameter(range=(0, 0.5), closed=(False, True))
_NO_LIKELIHOOD_MESSAGE = (
    "Likelihood, search and sample do not support the Kerr model, whose harmonics depend on the "
    "source; give them a prior with the AK model"
)


class Fits(NamedTuple):
    """One family's series."""

    fluxes: FluxSeries
    envelopes: EnvelopeSeries


@functools.cache
def load_fits(family: str) -> Fits:
    """Return the "equatorial" or "inclined" series, on the device."""
    table = load_table(family)
    with jax.ensure_compile_time_eval():
        return Fits(FluxSeries.from_table(table), EnvelopeSeries.from_table(table))


class Kerr(AbstractModel):
    """Adiabatic inspirals with Teukolsky fluxes and amplitudes, for eccentric, inclined orbits.

    The domain is 0.002 <= p - p_sep <= 200, with |a| <= 0.998 and e <= 0.8 on the equator, and
    |a| <= 0.99 and e <= 0.7 elsewhere. Resonances and post-adiabatic terms are left out.

    Args:
        max_omitted_power: each source's weakest modes are left out while they hold at most this
            fraction of its sky-averaged power, at any one time of the window and in any detector.
    """

    name: ClassVar[str] = "kerr"
    source_class: ClassVar[type[AbstractSource]] = KerrSource
    effects: ClassVar[tuple[Effect, ...]] = ()
    # The fitted amplitudes are good to 2e-3 at best, and the estimates of error are upper bounds.
    amplitude_tolerance: ClassVar[float] = 1e-3
    min_relative_timescale: ClassVar[float] = 0.02
    has_amplitude_table: ClassVar[bool] = True

    equatorial: Fits
    inclined: Fits | None
    max_omitted_power: Array

    def __init__(self, *, max_omitted_power: float = _DEFAULT_OMITTED_POWER) -> None:
        _OMITTED_POWER.require_valid(
            "max_omitted_power", convert_real_numbers("max_omitted_power", max_omitted_power)
        )
        self.max_omitted_power = np.array(float(max_omitted_power))  # pyright: ignore
        self.equatorial, self.inclined = load_fits("equatorial"), load_fits("inclined")

    def __repr__(self) -> str:
        effects = "".join(f".add_effect({getattr(f, '__name__', f)})" for f in self.effects)
        return f"Kerr(max_omitted_power={self.max_omitted_power}){effects}"

    def add_effect(self, effect: Effect, /, **parameters: Parameter) -> Self:
        """A new model with an extra term in its rates, whose sources have these `parameters` too.

        `effect(source, orbit, rates)` returns the dict `rates` of `p`, `e` and `x` [per second],
        changed. `orbit` has `a`, `p`, `e` and `x`. It may read the source's intrinsic parameters.
        """
        return derive_model(self, effect, parameters)(**self.get_settings())

    def specialize(self, source: KerrSource) -> Self:
        """Equatorial orbits have one sideband in each multiplet, and need one table."""
        if not (is_concrete(source.x0) and np.all(is_equatorial(jax.device_get(source.x0)))):
            return self
        return eqx.tree_at(lambda model: model.inclined, self, None, is_leaf=lambda x: x is None)

    def solve_inspiral(self, source: KerrSource, start: Array, stop: Array, knots: int) -> Inspiral:
        from ..adiabatic import solve_adiabatic_inspiral  # diffrax is slow to import
        from .equations import KerrEquations

        inclined = self.inclined and self.inclined.fluxes
        equations = KerrEquations(source, self.equatorial.fluxes, inclined, self.effects)
        return solve_adiabatic_inspiral(
            equations,
            mass=source.mass_seconds,
            mass_ratio=source.mass_ratio,
            t_ref=source.t_ref,
            is_in_domain=equations.is_in_domain,
            start=start,
            stop=stop,
            knots=knots,
        )

    def list_harmonics(self, sparse: bool) -> Multiplets:
        raise InputError(_NO_LIKELIHOOD_MESSAGE)

    def require_likelihood_support(self) -> None:
        raise InputError(_NO_LIKELIHOOD_MESSAGE)

    def plan_harmonics(
        self, source: KerrSource, inspiral: Inspiral, start: Array, stop: Array, *, sparse: bool
    ) -> tuple[Multiplets, Array, Array]:
        groups, cause = tabulate_harmonics(
            source,
            inspiral,
            start,
            stop,
            equatorial=self.equatorial.envelopes,
            inclined=self.inclined and self.inclined.envelopes,
            max_omitted_power=self.max_omitted_power,
            sparse=sparse,
        )
        return groups, jnp.array(np.inf), cause

    def compute_amplitudes(self, source: KerrSource, orbit: Orbit, multiplets: Multiplets) -> Array:
        """The first axis is the source frame's two circular polarisations, each summed over l."""
        return evaluate_amplitudes(multiplets.amplitude_table, orbit.elements[-1])

    def compute_polarisations(self, source: KerrSource, multiplets: Multiplets) -> SplitComplex:
        return compute_polarisation_rotation(source)[:, :, None, None]

    def get_evolving_parameters(self, orbit: Orbit) -> dict[str, Array]:
        p, x, *_ = orbit.elements
        # Rounding in the series must not tilt an equatorial orbit.
        rounded = jnp.sign(x) + (x - jax.lax.stop_gradient(x))
        return {"p0": p, "e0": orbit.e, "x0": jnp.where(is_equatorial(x), rounded, x)}

    def get_discrete_flags(self, source: KerrSource) -> dict[str, Array]:
        return {"x0": is_equatorial(source.x0)}

    def get_initial_phases(self, source: KerrSource) -> Float[Array, " 3"]:
        sense = compute_rotation_sense(source.x0)
        alpha = sense * (source.Phi_phi0 - source.Phi_theta0) + _compute_alpha_origin(sense)
        return jnp.stack([source.Phi_r0, source.Phi_theta0 - source.Phi_r0, alpha]) / (2 * np.pi)

    def replace_initial_phases(self, source: Any, cycles: Array) -> Any:
        phases = _convert_phases(2 * np.pi * (cycles % 1), source.x0).items()
        return source.replace(**{f"{name}0": phase % (2 * np.pi) for name, phase in phases})

    def rotate_source(self, source: Any, angle: float | Array) -> Any:
        """The phases stay, since their origin is tied to the line of sight."""
        return source.replace(**rotate_orientation(source, jnp.zeros(()), angle)[0])

    def list_trajectory_quantities(
        self, orbit: Orbit, phases: Float[Array, " 3 *time"]
    ) -> list[tuple[str, str, Array]]:
        elements = self.get_evolving_parameters(orbit)
        return [
            *((name.removesuffix("0"), "", value) for name, value in elements.items()),
            *((name, "rad", x) for name, x in _convert_phases(phases, elements["x0"]).items()),
        ]

    def compute_plunge_parameter(self, source: KerrSource) -> Array:
        return _compute_final_radius(source)

    def estimate_relative_cost(self, source: KerrSource, start: float) -> np.ndarray:
        """e at `start`, which grows as (time to coalescence)^(19/48) (Peters 1964)."""
        remaining = 5 / 256 * source.p0**4 * source.mass_seconds / source.mass_ratio
        growth = np.maximum(1 + (source.t_ref - start) / remaining, 0) ** (19 / 48)
        return np.asarray(source.e0 * growth)

    def get_column_conventions(self) -> ColumnConventions:
        return KERR_COLUMNS

    def get_typical_parameters(self) -> dict[str, float]:
        return {"m2": 10.0, "a": 0.9, "e_plunge": 0.1}

    def get_settings(self) -> dict[str, Any]:
        return {"max_omitted_power": float(self.max_omitted_power)}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        require_known(settings, ["max_omitted_power"], "the model's settings")
        return cls(**settings)


def _compute_alpha_origin(sense: Array) -> Array:
    """The observer is at azimuth -pi / 2, and the tables' retrograde orbits start at azimuth pi."""
    return np.pi * (1 - sense / 2)


def _convert_phases(phases: Float[Array, " 3 *time"], x: Array) -> dict[str, Array]:
    """Return FastEMRIWaveforms' phases, from Phi, gamma and alpha [rad]."""
    (radial, gamma, alpha), sense = phases, compute_rotation_sense(x)
    polar = radial + gamma
    azimuthal = polar + sense * (alpha - _compute_alpha_origin(sense))
    return {"Phi_phi": azimuthal, "Phi_theta": polar, "Phi_r": radial}


@jit
def _compute_final_radius(source: KerrSource) -> Array:
    return compute_separatrix(source.a, source.e0, source.x0) + PLUNGE_DELTA

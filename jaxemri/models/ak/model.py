"""The analytic-kludge waveform of Barack and Cutler (2004), as the data challenges define it."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._io.table_columns import ColumnConventions
from ..._jax.compiling import jit
from ..._jax.numerics import materialize
from ...constants import GIGAPARSEC, SOLAR_MASS
from ...errors import InputError, is_concrete, require_known
from ...waveform.harmonics import Multiplets
from ...waveform.inspiral import Inspiral, Orbit
from ...waveform.model import AbstractModel
from ...waveform.parameters import Parameter
from ...waveform.source import AbstractSource
from ..effects import Effect, derive_model
from . import peters_mathews
from .columns import AK_COLUMNS
from .coordinates import AKPhaseCoordinates
from .equations import find_last_valid_frequency
from .kerr_plunge import KerrPlunge
from .plunge import AbstractPlunge, SchwarzschildPlunge
from .source import Source

PLUNGE_RULES: dict[str, type[AbstractPlunge]] = {"aks": SchwarzschildPlunge, "akk": KerrPlunge}
# A source within this fraction of a rule's frequency was put there by `from_plunge`.
_ON_PLUNGE_TOLERANCE = 1e-9
_MAX_HARMONIC = 2000
_DEFAULT_MAX_HARMONIC = 360  # enough for e = 0.9
_GROUP_SIZE = 4
# Sums of power sample n ever more thinly, since the spectrum is smooth in ln(n).
_SPARSE_HARMONIC_GRID = np.array(
    [
        *range(1, 11),
        *(12, 14, 17, 21, 26, 33, 43, 58, 80, 115, 170, 265, 430, 720, 1250, 2200, 4000, 7500),
        *(14_000, 27_000, 52_000, 100_000, 200_000, 400_000, 800_000, 1_600_000),
    ]
)


def _convert_to_tuple(given: Any) -> tuple[int, ...]:
    return tuple(np.array(given, object).ravel().tolist())


class AK(AbstractModel):
    """The analytic kludge.

    Attributes:
        n_max: keep the harmonics n = 1..n_max; 5 is the data challenges' signal. By default each
            source gets as many as it needs to keep 99.9% of its SNR^2 in any detector.
        l: the pericentre harmonics to keep. The search paper's templates have `l=(2,)`.
        plunge: the rule that ends the inspiral.
    """

    name: ClassVar[str] = "ak"
    source_class: ClassVar[type[AbstractSource]] = Source
    effects: ClassVar[tuple[Effect, ...]] = ()

    n_max: int | None = eqx.field(default=None, static=True)
    l: tuple[int, ...] = eqx.field(
        default=(2, 0, -2), static=True, converter=_convert_to_tuple, kw_only=True
    )
    plunge: AbstractPlunge = eqx.field(default=SchwarzschildPlunge(), kw_only=True)

    def __check_init__(self) -> None:
        n_max = 1 if self.n_max is None else self.n_max
        is_integer = isinstance(n_max, numbers.Integral) and not isinstance(n_max, bool)
        if not (is_integer and 1 <= n_max <= _MAX_HARMONIC):
            raise InputError(f"n_max must be an integer from 1 to {_MAX_HARMONIC}, not {n_max!r}")
        if not self.l or sum(value in self.l for value in (2, 0, -2)) != len(self.l):
            raise InputError(f"l must list some of 2, 0 and -2, each once, not {list(self.l)}")
        if not isinstance(self.plunge, AbstractPlunge):
            raise InputError(f"plunge must be a plunge rule, not {self.plunge!r}")

    def add_effect(self, effect: Effect, /, **parameters: Parameter) -> Self:
        """A new model with an extra term in its rates, whose sources have these `parameters` too.

        `effect(source, orbit, rates)` returns the dict `rates` of `nu` and `e` [per second],
        changed. `orbit` has `nu`, `e` and `p`. It may read the source's intrinsic parameters.
        """
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return derive_model(self, effect, parameters)(**settings)

    def solve_inspiral(self, source: Source, start: Array, stop: Array, knots: int) -> Inspiral:
        from .evolve import (  # diffrax is slow to import, and only tracing needs it
            Binary,
            Perturbation,
            evolve_orbit,
        )

        masses = source.mu * SOLAR_MASS, source.M * SOLAR_MASS
        perturbation = Perturbation(source, self.effects) if self.effects else None
        binary = Binary(*masses, source.spin, source.lam, perturbation)
        initial = (source.nu0, source.e0, source.t_ref)
        return evolve_orbit(
            binary, *initial, start=start, stop=stop, plunge=self.plunge, knots=knots
        )

    def select_harmonics(self, n: np.ndarray, l: np.ndarray) -> Multiplets:
        return jax.tree.map(jnp.asarray, _make_multiplets(n, l, np.ones(n.shape)))

    def list_harmonics(self, sparse: bool) -> Multiplets:
        return jax.tree.map(jnp.asarray, _make_groups(self.n_max, self.l, sparse))

    def get_max_harmonic(self, orbit: Orbit) -> Array:
        if self.n_max is not None:
            return jnp.full_like(orbit.rapidity, self.n_max)
        # Leaves under 0.1% of the power even where the noise falls as f^-6.
        return jnp.ceil(2.5 + 11 / peters_mathews.compute_damping_rate(orbit.rapidity))

    def compute_amplitudes(self, source: Source, orbit: Orbit, multiplets: Multiplets) -> Array:
        angular, radial = _compute_amplitude_factors(source, orbit, multiplets)
        return (angular[..., None] * radial[:, None])[None]

    def factor_amplitudes(
        self, source: Source, orbit: Orbit, group: Multiplets
    ) -> tuple[Array, Array] | None:
        if (
            type(self).compute_amplitudes is not AK.compute_amplitudes
        ):  # a subclass's may not factor
            return None
        angular, radial = _compute_amplitude_factors(source, orbit, group)
        return angular[: len(self.l)], radial.reshape(-1, len(self.l), radial.shape[-1])

    def get_evolving_parameters(self, orbit: Orbit) -> dict[str, Array]:
        return {"nu0": orbit.frequencies[0], "e0": orbit.e}

    def move_reference_time(self, source: Any, orbit: Orbit, t: Array) -> Any:
        # Round-off must not make a circular orbit's e negative; finite differences may.
        rapidity = jnp.where(source.e0 < 0, orbit.rapidity, jnp.maximum(orbit.rapidity, 0))
        return super().move_reference_time(
            source, Orbit(orbit.phase_cycles, orbit.frequencies, rapidity), t
        )

    def get_phase_coordinates(self) -> AKPhaseCoordinates | None:
        return AKPhaseCoordinates()

    def get_phase_periods(self) -> tuple[float, float, float]:
        return 2 * np.pi, np.pi, 2 * np.pi  # every l is even

    def compute_plunge_parameter(self, source: Source) -> Array:
        return _compute_final_frequency(source, self.plunge)

    def estimate_relative_cost(self, source: Source, start: float) -> np.ndarray:
        """e at `start`, which grows as (time to coalescence)^(19/48) (Peters 1964)."""
        M, mu = source.M * SOLAR_MASS, source.mu * SOLAR_MASS
        remaining = 5 / 256 * M**2 / mu * (2 * np.pi * M * source.nu0) ** (-8 / 3)
        growth = np.maximum(1 + (source.t_ref - start) / remaining, 0) ** (19 / 48)
        return np.asarray(source.e0 * growth)

    def get_column_conventions(self) -> ColumnConventions:
        return AK_COLUMNS

    def get_typical_parameters(self) -> dict[str, float]:
        return {"mu": 10.0, "spin": 0.9, "e_plunge": 0.1}

    def require_suitable_default(self, source: Source) -> None:
        """Reject a source that `from_plunge` made with the Kerr rule; test one element."""
        if not (is_concrete(source) and np.size(source.mu)):
            return
        first = jax.tree.map(lambda leaf: np.ravel(leaf)[0], source)
        if first.t_ref == 0 or not first.get_declarations()["e0"].contains(first.e0):
            return
        x = 2 * np.pi * first.M * SOLAR_MASS * first.nu0
        if (
            abs(x / self.plunge.compute_frequency(first.e0, first.spin, first.lam) - 1)
            < _ON_PLUNGE_TOLERANCE
        ):
            return
        kerr, own = (_compute_final_frequency(first, rule) for rule in (KerrPlunge(), self.plunge))
        if abs(first.nu0 / kerr - 1) < _ON_PLUNGE_TOLERANCE < abs(first.nu0 / own - 1):
            raise InputError(
                "the source is given at its Kerr plunge, but the default model ends at the "
                "Schwarzschild plunge; give model=AK(plunge=KerrPlunge()), or model=AK()"
            )

    def get_settings(self) -> dict[str, Any]:
        names = [name for name, rule in PLUNGE_RULES.items() if type(self.plunge) is rule]
        if not names:
            raise InputError(f"the plunge rule {self.plunge!r} cannot be stored in a file")
        settings = AbstractModel.get_settings(eqx.tree_at(lambda m: m.plunge, self, names[0]))
        return settings | {"l": list(self.l)}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        rule = str(settings.get("plunge", "aks")).lower()
        require_known([rule], PLUNGE_RULES, "the model's plunge rule")
        return super().from_settings({**settings, "plunge": PLUNGE_RULES[rule]()})


@jit
def _compute_final_frequency(source: Source, rule: AbstractPlunge) -> Array:
    x = rule.compute_frequency(source.e0, source.spin, source.lam)
    x = find_last_valid_frequency(x, source.e0, source.spin * jnp.cos(source.lam))
    return x / (2 * np.pi * source.M * SOLAR_MASS)


def _compute_amplitude_factors(
    source: Source, orbit: Orbit, multiplets: Multiplets
) -> tuple[Array, Array]:
    x = 2 * np.pi * source.M * SOLAR_MASS * orbit.frequencies[0]
    scale = jnp.exp(2 / 3 * jnp.log(x)) * source.mu / source.dist_gpc * SOLAR_MASS / GIGAPARSEC
    radial = scale * peters_mathews.evaluate_amplitudes(multiplets.profile, orbit.rapidity)
    return materialize((_compute_inclination_factors(source.lam, multiplets.l), radial))


def _compute_inclination_factors(lam: Array, l: Array) -> Array:
    """The amplitude of each m in a multiplet, for an orbit inclined by `lam`: (multiplet, m)."""
    cos, sin = jnp.cos(lam), jnp.sin(lam)
    along, against = (1 + cos) / 2, (1 - cos) / 2
    prograde = jnp.stack(
        [against**2, 2 * against * sin, 1.5 * sin**2, -2 * along * sin, along**2],
    )
    radial = jnp.stack([sin**2 / 4, sin * cos, (3 * cos**2 - 1) / 2, sin * cos, sin**2 / 4])
    l = l[:, None]
    return jnp.where(l == 0, radial, jnp.where(l > 0, prograde, prograde[::-1]))


def _make_multiplets(n: np.ndarray, l: np.ndarray, weight: np.ndarray) -> Multiplets:
    n, l, weight = (np.array(array, float) for array in np.broadcast_arrays(n, l, weight))
    return Multiplets(n, l, weight, peters_mathews.tabulate_amplitudes(n, l))  # pyright: ignore


@functools.cache
def _make_groups(n_max: int | None, l: tuple[int, ...], sparse: bool) -> Multiplets:
    if n_max is not None:
        count = -(-n_max // 5)
        n = np.arange(1, count * -(-n_max // count) + 1).reshape(count, -1)
        n, weight = np.minimum(n, n_max), n <= n_max
    elif sparse:
        n, weight = (
            array.reshape(-1, _GROUP_SIZE)
            for array in (_SPARSE_HARMONIC_GRID, _compute_sparse_weights())
        )
    else:
        n = np.arange(1, _DEFAULT_MAX_HARMONIC + 1).reshape(-1, _GROUP_SIZE)
        weight = np.ones(n.shape)
    every_l = np.tile(l, n.shape[1])
    return _make_multiplets(np.repeat(n, len(l), 1), every_l, np.repeat(weight, len(l), 1))


def _compute_sparse_weights() -> np.ndarray:
    """Weights that sum over every n the cubic spline of n P(n) in ln(n) through the knots."""
    from scipy.interpolate import CubicSpline  # slow to import, and only sums of power need it

    knots = _SPARSE_HARMONIC_GRID[7:]
    spline = CubicSpline(np.log(knots), np.diag(knots))
    near = np.arange(knots[0], 1000)
    weights = (spline(np.log(near)) / near[:, None]).sum(0)
    return np.r_[np.ones(7), weights + spline.integrate(np.log(999.5), np.log(knots[-1]))]

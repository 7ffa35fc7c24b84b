"""The region of parameter space in which to look for a source."""

import math
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._io.files import read_toml
from ._io.printing import format_fields, format_range
from ._jax.batching import map_in_batches
from ._jax.compiling import jit, jit_unoptimized
from ._jax.memory import require_memory
from ._jax.numerics import join_trees
from .constants import HALF_YEAR
from .errors import InputError, is_concrete, prefix_errors, require_key, require_known
from .models.registry import DEFAULT_MODEL, build_model
from .ranges import Range, get_default_range, parse_range
from .waveform.inspiral import Inspiral
from .waveform.model import AbstractModel
from .waveform.parameters import Role
from .waveform.source import AbstractSource
from .waveform.trajectory import at_time

type RangeSetting = float | Sequence[float] | Mapping[str, Sequence[float]] | Range

_DRAW_BATCH_SIZE = 64
_MIN_ACCEPTED_FRACTION = 1e-3  # of the box, that the cuts must leave
_KNOT_COUNT = 32
_SOLVE_MARGIN = 1e3  # s; more than the delay from the barycentre to any detector
_BYTES_PER_DRAWN_VALUE = 32  # the unit cube, the source, and two intermediate copies
# Data that start later than this count their time from a mission's epoch, so t = 0 is years before
# them, and a prior that does not state t_ref may well be meant for their start.
_MAX_IMPLICIT_EPOCH_OFFSET = 2 * HALF_YEAR


class Prior(eqx.Module):
    """Independent ranges of parameters, and the model that they are meant for.

    Give each range by name as `(low, high)`, `{"log_uniform": (low, high)}` or one fixed number.
    Angles that are left out are isotropic, and every other intrinsic parameter is needed. The
    values at the plunge may replace the initial ones: for AK, `e_plunge` and `t_plunge` may replace
    `e0` and `nu0`. Further ranges among those only cut the box.

    Args:
        t_ref: the barycentric time [s] at which the initial values hold; 0 if it is not stated.
            `t_plunge` is a barycentric time too, and is not counted from `t_ref`.
    """

    stated_ranges: tuple[tuple[str, Range], ...] = eqx.field(static=True)
    intrinsic_names: tuple[str, ...] = eqx.field(static=True)  # the axes that set the orbit
    stated_t_ref: float | None = eqx.field(static=True)
    model: AbstractModel

    def __init__(
        self,
        *,
        model: AbstractModel = DEFAULT_MODEL,
        t_ref: float | None = None,
        **ranges: RangeSetting,
    ) -> None:
        if not ranges:
            raise InputError("the prior is empty: it has no ranges")
        is_number = isinstance(t_ref, numbers.Real) and not isinstance(t_ref, bool)
        if not (t_ref is None or (is_number and math.isfinite(t_ref))):
            raise InputError(f"t_ref must be one finite time in seconds, not {t_ref!r}")
        source_class = model.source_class
        declarations = {**source_class.get_declarations(), **source_class.get_plunge_declarations()}
        require_known(ranges, (*declarations, "t_ref"), "the prior")
        self.model, self.stated_t_ref = model, t_ref if t_ref is None else float(t_ref)
        self.intrinsic_names = _choose_intrinsic_names(source_class, ranges)
        self.stated_ranges = tuple(
            (name, parse_range(name, value, declarations[name], is_cut=name not in self.names))
            for name, value in ranges.items()
        )
        if "t_plunge" in ranges and (earliest := self.ranges["t_plunge"].low) < self.t_ref:
            raise InputError(
                f"t_plunge must be a time after {self.t_ref:.12g} s, but its range reaches "
                f"{earliest}; it is a barycentric time, and is not counted from t_ref"
            )
        for low, high in source_class.list_ordered_pairs():
            if self.ranges[low].high >= self.ranges[high].low:
                raise InputError(f"the range of {low} must lie below that of {high}")

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Prior":
        """From a TOML file with a [prior] table of ranges and, optionally, a [model] table."""
        tables = read_toml(path, ("prior", "model"))
        with prefix_errors(path):
            if "model" in tables["prior"]:
                raise InputError("the model belongs in a [model] table, not in [prior]")
            return cls(model=build_model(tables["model"]), **tables["prior"])

    def replace(self, **ranges: RangeSetting) -> "Prior":
        """A copy with some ranges added or changed."""
        return Prior(model=self.model, t_ref=self.stated_t_ref, **dict(self.stated_ranges) | ranges)

    def __repr__(self) -> str:
        units = self.source_class.get_units()

        def format_line(name: str, allowed: Range) -> str:
            limits = f"{format_range([allowed.low, allowed.high], '.10g')} {units[name]}"
            if allowed.low == allowed.high:
                return limits
            return f"{limits.strip()}, {allowed.scale if name in self.names else 'only a cut'}"

        lines = {name: format_line(name, allowed) for name, allowed in self.stated_ranges}
        if self.stated_t_ref is not None:
            lines["t_ref"] = f"{self.t_ref:.12g} s"
        return format_fields(
            "Prior, with any other angle isotropic", lines | {"model": repr(self.model)}
        )

    @property
    def source_class(self) -> type[AbstractSource]:
        return self.model.source_class

    @property
    def t_ref(self) -> float:
        """The barycentric time [s] at which the initial values hold."""
        return self.stated_t_ref or 0.0

    @property
    def ranges(self) -> dict[str, Range]:
        """The range of each axis and each cut, with the defaults for those not given."""
        declarations = self.source_class.get_declarations().items()
        defaults = {name: get_default_range(parameter) for name, parameter in declarations}
        return {name: r for name, r in defaults.items() if r is not None} | dict(self.stated_ranges)

    @property
    def names(self) -> tuple[str, ...]:
        """The axes of `from_unit`: `intrinsic_names`, then the other parameters by role."""
        extrinsic_roles = (role for role in Role if role is not Role.INTRINSIC)
        return (*self.intrinsic_names, *self.source_class.get_names(*extrinsic_roles))

    @property
    def cut_names(self) -> tuple[str, ...]:
        """The names whose ranges only cut the box."""
        given, source_class = dict(self.stated_ranges), self.source_class
        candidates = (*source_class.get_plunge_names(), *source_class.get_plunge_declarations())
        return tuple(name for name in candidates if name in given and name not in self.names)

    @property
    def orbital_ranges(self) -> dict[str, Range]:
        """The ranges of `intrinsic_names`, then those of `cut_names`."""
        ranges = self.ranges
        return {name: ranges[name] for name in (*self.intrinsic_names, *self.cut_names)}

    @property
    def has_plunge_range(self) -> bool:
        """Whether any range is of a value at the plunge."""
        return any(name in self.ranges for name in self.source_class.get_plunge_declarations())

    def require_reference_time(self, data_start: float) -> None:
        """Reject data starting at `data_start` [s] if the initial values' time is ambiguous."""
        declarations = self.source_class.get_declarations()
        evolving = [
            k for k, _ in self.stated_ranges if k in declarations and declarations[k].evolves
        ]
        if evolving and self.stated_t_ref is None and abs(data_start) > _MAX_IMPLICIT_EPOCH_OFFSET:
            raise InputError(
                f"the data start at t = {data_start:.12g} s, but the prior does not state the "
                f"time at which its {' and '.join(evolving)} hold; add t_ref = {data_start:.12g} "
                "to the prior for the data's start, or t_ref = 0"
            )

    @jit
    def from_unit(self, unit: Float[Array, "*batch axis"]) -> Any:
        """The sources at points of the unit cube, whose axes are `names`, before any cut."""
        ranges = self.ranges
        return self.make_source(
            {k: ranges[k].compute_quantile(unit[..., i]) for i, k in enumerate(self.names)}
        )

    def make_source(self, values: Mapping[str, Any]) -> Any:
        """The source with these values of `names`. Its `t_ref` is the prior's, or its plunge."""
        epoch = {} if "t_plunge" in self.intrinsic_names else {"t_ref": self.t_ref}
        return self.model.make_source(**values, **epoch)

    def to_unit(self, source: AbstractSource) -> np.ndarray:
        """One source's coordinates along the `intrinsic_names` axes of the unit cube."""
        _, [row] = self.solve_inspirals(jax.tree.map(np.atleast_1d, source), float(source.t_ref))
        values = dict(zip(self.orbital_ranges, row, strict=True))
        return np.array([self.ranges[k].compute_fraction(values[k]) for k in self.intrinsic_names])

    def compute_values(self, source: AbstractSource, inspiral: Inspiral) -> dict[str, Array]:
        """One source's intrinsic values at the prior's `t_ref`, and at the plunge, by name.

        The inspiral must include `t_ref`, and extend to its end if the prior `has_plunge_range`.
        """
        clock = inspiral.time_map
        end = jnp.minimum(inspiral.end, 2 * clock.stop - clock.start)
        evolving = self.model.get_evolving_parameters(inspiral(jnp.stack([self.t_ref, end])))
        values = source.get_values(Role.INTRINSIC) | {k: v[0] for k, v in evolving.items()}
        values |= {new: evolving[old][1] for old, new in source.get_plunge_names().items()}
        return values | {"t_plunge": inspiral.end}

    def compute_orbital_values(self, source: AbstractSource, inspiral: Inspiral) -> Array:
        """`compute_values`, stacked in the order of `orbital_ranges`."""
        values = self.compute_values(source, inspiral)
        return jnp.stack([values[name] for name in self.orbital_ranges])

    def solve_inspirals(
        self, sources: AbstractSource, start: float = math.inf
    ) -> tuple[Inspiral, np.ndarray]:
        """Inspirals from `t_ref`, or `start` if earlier, to their ends; and their orbital values.

        The results hold NumPy arrays.
        """
        earliest = np.asarray(min(start, self.t_ref) - _SOLVE_MARGIN)
        sources = jax.tree.map(np.asarray, sources)
        return map_in_batches(
            lambda batch: _solve_batch(self, batch, earliest), sources, _DRAW_BATCH_SIZE
        )

    def draw_inspirals(
        self,
        random: np.random.Generator,
        count: int,
        overhang: float = 0.0,
        start: float = math.inf,
    ) -> tuple[Any, Inspiral]:
        """`count` sources that pass the cuts, with their inspirals, as NumPy arrays.

        With an `overhang`, draws come from a cube that is larger by so much on each side, and are
        clipped to the unit cube's faces.
        """
        accepted, accepted_count = [], 0
        for sources, inspirals, is_inside in self._generate_batches(random, overhang, start):
            accepted.append(jax.tree.map(lambda x, rows=is_inside: x[rows], (sources, inspirals)))
            accepted_count += is_inside.sum()
            if accepted_count >= count:
                break
            if accepted_count + 10 < _MIN_ACCEPTED_FRACTION * _DRAW_BATCH_SIZE * len(accepted):
                cuts = " and ".join(self.cut_names)
                raise InputError(
                    f"the prior is empty: its range of {cuts} leaves under 0.1% of the box"
                )
        return jax.tree.map(lambda leaf: leaf[:count], join_trees(np.concatenate, accepted))

    def _generate_batches(
        self, random: np.random.Generator, overhang: float, start: float
    ) -> Iterator[tuple[AbstractSource, Inspiral, np.ndarray]]:
        ranges = self.orbital_ranges
        while True:
            unit = random.uniform(-overhang, 1 + overhang, (_DRAW_BATCH_SIZE, len(self.names)))
            sources = jax.tree.map(np.asarray, self.from_unit(unit.clip(0, 1)))
            inspirals, rows = self.solve_inspirals(sources, start)
            values, is_inside = dict(zip(ranges, rows.T, strict=True)), np.ones(len(rows), bool)
            for name in self.cut_names:
                is_inside &= (values[name] >= ranges[name].low) & (
                    values[name] <= ranges[name].high
                )
            yield sources, inspirals, is_inside

    def sample(self, key: Array, shape: int | tuple[int, ...] = ()) -> Any:
        """Random sources at the prior's `t_ref`, at 1 Gpc unless the distance has a range."""
        require_key(key)
        shape = tuple(np.atleast_1d(np.array(shape, object)).tolist())
        if not all(isinstance(x, numbers.Real) and 0 <= x < math.inf and x % 1 == 0 for x in shape):
            raise InputError(f"shape must hold whole numbers that are not negative, not {shape}")
        shape = tuple(map(int, shape))
        count = math.prod(shape)
        byte_count = _BYTES_PER_DRAWN_VALUE * len(self.names) * count
        require_memory(f"drawing {count:,} sources", "draw fewer at a time", device=byte_count)
        if not self.cut_names:
            sources = self.from_unit(jax.random.uniform(key, (*shape, len(self.names))))
        elif not is_concrete(key):
            raise InputError("a prior with cuts cannot be sampled under jit or vmap; give a shape")
        else:
            sources = self._draw_sources(make_numpy_generator(key), count)
            sources = jax.tree.map(lambda leaf: jnp.asarray(leaf.reshape(shape)), sources)
        if "t_plunge" in self.intrinsic_names:
            return at_time(sources, self.t_ref, model=self.model)
        return sources

    def _draw_sources(self, random: np.random.Generator, count: int) -> AbstractSource:
        """`draw_inspirals` in parts, since the inspirals are 15 times the size of the sources."""
        part_size = 1024 * _DRAW_BATCH_SIZE
        sizes = [min(part_size, count - start) for start in range(0, max(count, 1), part_size)]
        return join_trees(np.concatenate, [self.draw_inspirals(random, size)[0] for size in sizes])


def _choose_intrinsic_names(
    source_class: type[AbstractSource], given: Mapping[str, object]
) -> tuple[str, ...]:
    """The initial values if all have ranges, or else the values at the plunge in their place."""
    declarations, plunge_names = source_class.get_declarations(), source_class.get_plunge_names()
    missing = [
        name
        for name, parameter in declarations.items()
        if not (name in given or name in plunge_names or get_default_range(parameter))
    ]
    has_initial_values = given.keys() >= plunge_names.keys()
    if not (has_initial_values or given.keys() >= {*plunge_names.values()}):
        initial, final = (" and ".join(x) for x in (plunge_names, plunge_names.values()))
        missing.append(f"both {initial}, or both {final}")
    if missing:
        raise InputError(f"the prior needs a range for {'; '.join(missing)}")
    names = source_class.get_names(Role.INTRINSIC)
    return names if has_initial_values else tuple(plunge_names.get(name, name) for name in names)


def make_numpy_generator(key: Array) -> np.random.Generator:
    """NumPy's generator for a JAX key. Each new length of array would make JAX compile again."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


@jit_unoptimized
def _solve_batch(prior: Prior, sources: AbstractSource, start: Any) -> tuple[Inspiral, Array]:
    def solve_source(source: AbstractSource) -> tuple[Inspiral, Array]:
        inspiral = prior.model.solve_inspiral(source, start, jnp.array(np.inf), _KNOT_COUNT)
        return inspiral, prior.compute_orbital_values(source, inspiral)

    return jax.vmap(solve_source)(sources)

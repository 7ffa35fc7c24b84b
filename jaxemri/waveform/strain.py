"""The two polarisations at the barycentre."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.numerics import materialize
from .._jax.split_complex import SplitComplex
from .blocks import BlockPlan
from .harmonics import Multiplets
from .model import AbstractModel, resolve_model
from .per_source import per_source
from .polarisation import combine_multipoles
from .source import AbstractSource
from .sums import FactoredAmplitudes
from .synthesis import PRECISE_KNOT_COUNT, Envelope, Signal, convert_times, synthesize_series

_CIRCULAR_TO_LINEAR = np.array([[1, 1], [-1j, 1j]]) / 2


def strain(source: AbstractSource, t: Any, *, model: AbstractModel | None = None) -> Array:
    """h+ and hx at barycentric times `t` [s]: shape (2, *t.shape), zero from the plunge on."""
    return synthesize_series(
        _compute_strain, source, convert_times(t), resolve_model(source, model)
    )


@per_source(chunk=1, any_size=False)
def _compute_strain(
    source: AbstractSource, t: Array, plan: BlockPlan, model: AbstractModel
) -> tuple[Any, Array]:
    inspiral = model.solve_inspiral(source, t.min() - 1, t.max(), PRECISE_KNOT_COUNT)
    groups, max_n, cause = model.plan_harmonics(source, inspiral, t.min(), t.max(), sparse=False)

    def compute_linear_polarisations(group: Multiplets) -> SplitComplex:
        circular = model.compute_polarisations(source, group).complex()
        return materialize(
            SplitComplex.from_complex(jnp.tensordot(_CIRCULAR_TO_LINEAR, circular, 1))
        )

    def make_envelope(nodes: Array) -> Envelope:
        orbit = inspiral(nodes)

        def compute_amplitudes(group: Multiplets) -> SplitComplex:
            amplitudes = model.compute_amplitudes(source, orbit, group)
            wave, magnitude = combine_multipoles(compute_linear_polarisations(group), amplitudes)
            return wave * magnitude

        def factor_amplitudes(group: Multiplets) -> FactoredAmplitudes | None:
            factors = model.factor_amplitudes(source, orbit, group)
            linear = compute_linear_polarisations(group)[:, 0]
            if factors is None or linear.real.shape[1] > 1:
                return None
            return FactoredAmplitudes(linear * factors[0], factors[1])

        return Envelope(compute_amplitudes, orbit.frequencies, factor_amplitudes)

    phases = model.get_initial_phases(source)
    tolerance = model.amplitude_tolerance
    signal = Signal(inspiral, phases, jnp.zeros_like, make_envelope, 2, groups, max_n, tolerance)
    return signal.sample_series(t, plan), cause

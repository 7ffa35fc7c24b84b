"""Sets of harmonics, and sums over them.

A signal is a sum of tracks (n, l, m), with phase n Phi + l gamma + m alpha. The tracks
m = -max_m..max_m of one (n, l) are the sidebands of a multiplet. Arrays of tracks have axes
(multiplet, m, time).
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.numerics import any_in_batch


class Multiplets(eqx.Module):
    """Some multiplets. `weight` is how many harmonics each represents in a sum of powers.

    Attributes:
        m_offset: if given, each multiplet's sidebands are centred on this m, and not on 0.
        amplitude_table: arrays that `AbstractModel.plan_harmonics` computed for one source.
    """

    n: Array
    l: Array
    weight: Array
    profile: Any = None  # whatever the model tabulates for each
    max_m: int = eqx.field(default=2, static=True)
    m_offset: Array | None = None
    amplitude_table: Any = None

    @property
    def m(self) -> np.ndarray:
        """The index of each sideband, less `m_offset`."""
        return np.arange(-self.max_m, self.max_m + 1.0)

    def combine_fundamentals(
        self, fundamentals: Float[Array, " 3 *time"]
    ) -> Float[Array, "multiplet m *time"]:
        """Each track's phase or frequency, from those of Phi, gamma and alpha."""
        phi, gamma, alpha = fundamentals
        trailing = (1,) * phi.ndim
        n, l = (index.reshape(-1, 1, *trailing) for index in (self.n, self.l))
        m = self.m.reshape(-1, *trailing)
        if self.m_offset is not None:
            m = m + self.m_offset.reshape(-1, 1, *trailing)
        return n * phi + l * gamma + m * alpha


def reduce_groups[Total](
    add_group: Callable[[Total, Multiplets], Total], total: Total, groups: Multiplets, max_n: Array
) -> Total:
    """Accumulate over groups of multiplets up to n = `max_n`, skipping those that no source needs.

    Shapes do not depend on the source, so one compiled function is valid for every eccentricity.
    """

    def include_group(total: Total, group: Multiplets) -> Total:
        weight = jnp.where(group.n <= max_n, group.weight, 0)
        return add_group(total, dataclasses.replace(group, weight=weight))

    def visit_group(total: Total, group: Multiplets) -> tuple[Total, None]:
        is_needed = any_in_batch(((group.n <= max_n) & (group.weight != 0)).any())
        return jax.lax.cond(is_needed, include_group, lambda total, _: total, total, group), None

    if len(groups.n) == 1:
        return include_group(total, jax.tree.map(lambda leaf: leaf[0], groups))
    return jax.lax.scan(jax.checkpoint(visit_group), total, groups)[0]

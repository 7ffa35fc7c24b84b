"""The interface between the NUTS driver and a probability density."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, PRNGKeyArray


class Jump(NamedTuple):
    """A Metropolis proposal. A `log_proposal_ratio` of -inf rejects it without an evaluation."""

    z: Float[Array, " dimension"]
    mode_index: Int[Array, ""]
    log_proposal_ratio: Float[Array, ""]  # ln q(current | proposed) - ln q(proposed | current)


class AbstractDensity(eqx.Module):
    """An unnormalised density of a vector z and, for a mixture, of a mode index.

    NUTS changes z, and jumps change z or the mode. Each evaluation also returns a record, any
    pytree of arrays, which the driver stores with each draw.
    """

    max_tree_depth: ClassVar[int] = 8
    # The other trees stop after a quarter of a period of a unit normal distribution.
    full_tree_fraction: ClassVar[float] = 1.0

    @property
    @abc.abstractmethod
    def dimension(self) -> int:
        """The length of z."""

    @abc.abstractmethod
    def __call__(
        self, z: Float[Array, " dimension"], mode_index: Int[Array, ""]
    ) -> tuple[Float[Array, ""], Any]:
        """Return the potential, -ln(density), and the record."""

    def create_empty_record(self) -> Any:
        """Return NumPy zeros with the structure, shapes and dtypes of a record."""
        return None

    @property
    def mode_count(self) -> int:
        return 1

    @property
    def jump_count(self) -> int:
        """The number of calls of `propose_jump` before each NUTS transition."""
        return 0

    def propose_jump(
        self, z: Float[Array, " dimension"], mode_index: Int[Array, ""], key: PRNGKeyArray
    ) -> Jump:
        return Jump(z, mode_index, jnp.array(-jnp.inf))

    def wrap_position(
        self, z: Float[Array, " dimension"], mode_index: Int[Array, ""]
    ) -> Float[Array, " dimension"]:
        """Return the principal image of z, for a density that is periodic in some directions."""
        return z

    def is_in_support(self, record: Any) -> Bool[Array, ""]:
        """Whether a state counts as a draw. Omitting the others leaves a chain on the support."""
        return jnp.array(True)

    def get_log_correction(self, record: Any, mode_index: Int[Array, ""]) -> Float[Array, ""]:
        """Return ln(exact density / this density), or NaN if the host must compute it.

        NUTS and jumps are both reversible, so a factor that has no useful gradient can enter
        through a second Metropolis test (delayed acceptance; Christen and Fox 2005).
        """
        return jnp.zeros(())

"""Rules for the orbital frequency at which an inspiral ends."""

import abc

import equinox as eqx
from jax import Array


class AbstractPlunge(eqx.Module):
    @abc.abstractmethod
    def compute_frequency(self, e: Array, spin: Array, lam: Array) -> Array:
        """2 pi M nu at the plunge, elementwise."""


class SchwarzschildPlunge(AbstractPlunge):
    """The last stable orbit p = 6 + 2e, whatever the spin ("AKS")."""

    def compute_frequency(self, e: Array, spin: Array, lam: Array) -> Array:
        return ((1 - e**2) / (6 + 2 * e)) ** 1.5

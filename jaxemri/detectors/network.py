"""Several detectors that observe at once, with independent noise."""

from collections.abc import Sequence

import equinox as eqx

from ..errors import InputError
from .detector import AbstractDetector


class Network(eqx.Module):
    """Detectors whose SNR^2 and Fisher matrices add: `Network(LISA(), Taiji())`."""

    detectors: tuple[AbstractDetector, ...]

    def __init__(self, *detectors: "Detectors") -> None:
        self.detectors = tuple(member for item in detectors for member in _list_members(item))
        if not self.detectors:
            raise InputError("a network needs at least one detector")


Detectors = AbstractDetector | Network | Sequence[AbstractDetector]


def _list_members(item: object) -> tuple[AbstractDetector, ...]:
    if isinstance(item, AbstractDetector):
        return (item,)
    if isinstance(item, Network):
        return item.detectors
    if isinstance(item, list | tuple):
        return Network(*item).detectors
    raise InputError(f"expected a detector, such as jaxemri.LISA(), not {item!r}")


def require_single(detector: object, purpose: str) -> None:
    """Reject a network, or anything else that is not one detector."""
    if not isinstance(detector, AbstractDetector):
        names = ", ".join(type(member).__name__ for member in _list_members(detector))
        raise InputError(f"{purpose} takes one detector at a time, not a network ({names})")

"""Aligns a catalogue's time axis with orbit files that count from a mission's epoch."""

import dataclasses

import numpy as np

from ..detectors.lisa import AbstractCartwheel
from ..detectors.network import Network
from ..errors import InputError


def align_orbits(network: Network, times: np.ndarray, start: float | None) -> tuple[Network, float]:
    """Return the network on the catalogue's time axis, and the start of the observation on it [s].

    Orbits that contain `start` (by default 0) share the axis. With other orbits the observation
    starts at their first position, and the catalogue's plunge or reference `times` count either
    from that moment or, if the orbits contain them all, from the orbits' epoch.
    """
    members = [
        (member, member.orbits if isinstance(member, AbstractCartwheel) else None)
        for member in network.detectors
    ]
    tables = [orbits for _, orbits in members if orbits is not None]
    if all(orbits.span[0] < (start or 0) < orbits.span[1] for orbits in tables):
        return network, start or 0.0
    first, last = max(x.t0 for x in tables), min(x.span[1] for x in tables)
    if start is None and len(times) and first <= times.min() and times.max() <= last:
        if times.max() <= last - first:
            raise InputError(
                f"the orbits begin at t = {first:.9g} s, and the catalogue's times may count from "
                f"then or from the orbits' epoch; give --start 0 or --start {first!r}, respectively"
            )
        return network, first
    shift = (start or 0.0) - first
    shifted = [
        dataclasses.replace(member, orbits=orbits.replace_epoch(orbits.t0 + shift))
        if orbits is not None
        else member
        for member, orbits in members
    ]
    return Network(shifted), start or 0.0

"""The same modes from pybhpt (GPL-3, optional), which every sample is checked against."""

import numpy as np
from pybhpt.flux import FluxMode
from pybhpt.geo import KerrGeodesic
from pybhpt.teuk import TeukolskyMode

from .modes import MAX_AMPLITUDE_L


def solve_reference_modes(elements: np.ndarray, j: int, modes: np.ndarray) -> np.ndarray:
    """Return pybhpt's values for the rows of `modes`, a table of `solve_shell`.

    Too few samples give pybhpt a wrong amplitude without an error, so they are doubled until its
    own estimate of the precision passes.
    """
    a, p, e, x = elements
    geodesics: dict[int, KerrGeodesic] = {}
    table = modes.copy()
    for row in table:
        m, K, n = map(int, row[:3])
        k = K - m if x > 0 else K + m
        sample_count = 1 << int(max(64, 4 * abs(n), 8 * j) - 1).bit_length()
        while True:
            if sample_count not in geodesics:
                geodesics[sample_count] = KerrGeodesic(a, p, e, x, sample_count)
            geodesic = geodesics[sample_count]
            mode = TeukolskyMode(-2, j, m, k, n, geodesic)
            mode.solve(geodesic, tol=1e-8)
            if mode.precision("Up") < 1e-7 or sample_count >= 2048:
                break
            sample_count *= 2
        power = FluxMode(geodesic, mode).energy
        row[3:6] = mode.omega, 2 * power["I"] / mode.omega, 2 * power["H"] / mode.omega
        mixing = np.array([mode.couplingcoefficient(l) for l in range(2, MAX_AMPLITUDE_L + 1)])
        amplitude = -2 * mode.amplitude("Up") / mode.omega**2
        row[6:] = (np.sign(x) ** m * amplitude * mixing).view(
            float
        )  # see geodesics.py for the sign
    return table

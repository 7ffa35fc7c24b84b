"""Solve sample orbits shell by shell, and resume from those on disk."""

import itertools
import logging
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .domain import EQUATORIAL, FIRST_TEST_INDEX, INCLINED, Family, compute_sample_elements
from .geodesics import Geodesic, build_geodesic
from .modes import solve_shell
from .reference import solve_reference_modes
from .samples import Sample, encode_harmonics, read_samples, sum_shells, write_samples

logger = logging.getLogger(__name__)

# Each stage extends a family's sequence to this many orbits, and its held-out set to a twentieth.
STAGES = [
    (EQUATORIAL, 2000),
    (INCLINED, 2500),
    (EQUATORIAL, 4000),
    (INCLINED, 8000),
    (EQUATORIAL, 6000),
    (INCLINED, 20000),
]
# Past the shells that amplitudes need, j grows by this factor and `sum_shells` interpolates.
SHELL_GROWTH = 1.28
# The most CPU time that an interruption loses, apart from the orbit in progress.
CHECKPOINT_SECONDS = 20.0


def reduce_fluxes(j: int, x: float, modes: np.ndarray) -> np.ndarray:
    """Return the row of `Sample.shells` for a table of `solve_shell`."""
    m, K, n = modes[:, :3].T
    return np.array([j, *(modes[:, 4:6].T @ np.stack([K, n, m - x * K], axis=1)).ravel()])


def reduce_amplitudes(tables: list[np.ndarray], max_l: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and amplitudes of spherical harmonics, summed over the spheroidal index."""
    modes = np.concatenate(tables)
    amplitudes = modes[:, 6 : 2 * max_l + 4].copy().view(complex)
    magnitudes = np.abs(amplitudes)
    # A term below 1e-6 of the largest amplitude is far below every family's `amplitude_step`.
    rows, columns = np.nonzero(magnitudes > 1e-6 * magnitudes.max())
    l, values, (m, K, n) = columns + 2, amplitudes[rows, columns], modes[rows, :3].astype(int).T
    sign = np.sign(np.where(K != 0, K, np.where(m != 0, m, n)))
    values = np.where(sign > 0, values, (-1.0) ** (l + K + m) * values.conj())
    keys = encode_harmonics(np.stack([l, sign * m, sign * K, sign * n], axis=1))
    keys, inverse = np.unique(keys, return_inverse=True)
    return keys, np.bincount(inverse, values.real) + 1j * np.bincount(inverse, values.imag)


def _estimate_peak_n(orbit: Geodesic) -> int:
    """Return the n at which the row K = 2 has twice the angular velocity at periapsis."""
    node_frequency, theta_frequency, radial_frequency = orbit.frequencies
    phase_slope, time_slope = orbit.radial_slopes[0, :2]
    speed_ratio = 1 / (1 + radial_frequency * time_slope / phase_slope)
    mean_frequency = theta_frequency + orbit.x * node_frequency
    return max(round(2 * mean_frequency * (speed_ratio - 1) / radial_frequency), 0)


def solve_orbit(
    family: Family, elements: np.ndarray, resolution: float = 1.0
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return an orbit's `Sample.shells`, and each shell's table of modes."""
    if elements[2] <= 0:
        raise ValueError(f"e = {elements[2]} must be positive: modes are ranked by flux over e^2")
    orbit = build_geodesic(*elements)
    peak_n = _estimate_peak_n(orbit)
    # A first pass, over the modes above 1% of the Newtonian flux of J, sets the scale.
    newtonian_flux = 6.4 * elements[1] ** -3.5 * (1 - orbit.e**2) ** 1.5
    _, scale, peak_n = solve_shell(orbit, 2, peak_n, 0.01 * newtonian_flux, resolution)
    shells, tables, estimate = [], [], np.zeros(2)
    j, step, expected_importance, total_importance, first_power = 2, 1, scale, 0.0, 0.0
    while True:
        # A shell stands for `step` shells, and needs its own digits to extrapolate the tail.
        threshold = min(
            family.mode_tolerance * max(scale, total_importance) / step,
            1e3 * family.mode_tolerance * expected_importance,
        )
        modes, importance, peak_n = solve_shell(orbit, j, peak_n, threshold, resolution)
        shells.append(reduce_fluxes(j, orbit.x, modes))
        tables.append(modes)
        total_importance += step * importance
        if j >= 4:
            previous_estimate, estimate = estimate, sum_shells(np.array(shells))[:2]
            change = np.abs(previous_estimate / estimate - 1).max()
        else:
            change = np.inf
        power = np.sum(modes[:, 4] / modes[:, 3])  # proportional to the sum of |A|^2
        first_power = first_power or power
        needs_amplitudes = (
            j <= family.max_amplitude_l and power > 500 * family.amplitude_step**2 * first_power
        )
        if (change < family.tail_tolerance and not needs_amplitudes) or j >= family.max_shell:
            return np.array(shells), tables
        decay = (shells[-1][1] / shells[-2][1]) ** (1 / step) if j > 2 else 0.1
        step = 1 if needs_amplitudes else min(round(SHELL_GROWTH * j), family.max_shell) - j
        expected_importance, peak_n = importance * decay**step, round(peak_n * (1 + step / j))
        j += step


def compute_reference_error(elements: np.ndarray, j: int, modes: np.ndarray) -> float:
    """Return the relative difference from pybhpt of the strongest mode's flux and amplitudes.

    Nearly polar orbits give NaN: pybhpt 1.1.1 did not return in 4 minutes at x = 0.0025.
    """
    if abs(elements[3]) < 0.05:
        return np.nan
    mode = modes[[np.argmax(modes[:, 4])]]
    expected = solve_reference_modes(elements, j, mode)[0]
    difference = np.abs(mode[0] - expected)
    flux_error = difference[4:6].sum() / expected[4]
    return max(flux_error, difference[6:].max() / np.sqrt(8 * np.pi * expected[4] / expected[3]))


def compute_sample(family: Family, index: int) -> Sample:
    """Solve one orbit of a family's sequence. The index selects the shell that pybhpt checks."""
    start_time = time.process_time()
    elements = compute_sample_elements(family, index)
    shells, tables = solve_orbit(family, elements)
    keys, amplitudes = reduce_amplitudes(tables, family.max_amplitude_l)
    unit = family.amplitude_step * float(np.linalg.norm(amplitudes))
    quantized = np.rint(amplitudes.view(float).reshape(-1, 2) / unit).astype(np.int16)
    nonzero = quantized.any(axis=1)
    checked = index % len(shells)
    return Sample(
        sequence_index=index,
        elements=elements,
        shells=shells.astype(np.float32),
        keys=keys[nonzero],
        quantized_amplitudes=quantized[nonzero],
        amplitude_unit=unit,
        reference_error=compute_reference_error(elements, int(shells[checked, 0]), tables[checked]),
        cpu_seconds=time.process_time() - start_time,
    )


def _iterate_samples(family: Family, indices: list[int], deadline: float) -> Iterator[Sample]:
    for index in itertools.takewhile(lambda _: time.monotonic() < deadline, indices):
        try:
            yield compute_sample(family, index)
        except ArithmeticError as error:
            logger.warning("%s orbit %d is skipped: %s", family.name, index, error)


def generate_samples(
    directory: Path, stages: list[tuple[Family, int]], time_limit: float = np.inf
) -> None:
    """Add the missing samples of each stage to `directory`, for at most `time_limit` seconds."""
    deadline = time.monotonic() + time_limit
    for family, count in stages:
        if time.monotonic() >= deadline:
            break
        stored = {sample.sequence_index for sample in read_samples(directory, family)}
        test_indices = range(FIRST_TEST_INDEX, FIRST_TEST_INDEX + count // 20)
        missing = [index for index in (*test_indices, *range(count)) if index not in stored]
        pending: list[Sample] = []
        for sample in _iterate_samples(family, missing, deadline):
            pending.append(sample)
            if sum(sample.cpu_seconds for sample in pending) > CHECKPOINT_SECONDS:
                logger.info("wrote %s", write_samples(directory, family, pending).name)
                pending = []
        if pending:
            logger.info("wrote %s", write_samples(directory, family, pending).name)

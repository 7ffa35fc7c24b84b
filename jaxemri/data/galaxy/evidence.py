"""Decides from the fitted lines whether data contain Galactic binaries, or only an EMRI.

The fits describe a loud EMRI too. A harmonic that chirps is split into many overlapping fits, some
of which do not chirp. One that does not is a multiplet, whose lines are spaced by the frequency of
the Lense-Thirring precession. Neither is evidence of a binary.
"""

import itertools

import numpy as np

from .screening import MIN_LINE_COUNT, MIN_SINGLE_LINE_SNR
from .subtraction import compute_line_widths
from .templates import BinaryTemplates

_MIN_CERTAIN_SNR = 10.0  # noise gives no fit above it
_MAX_FIT_COUNT = 2000  # the loudest; limits the memory for comparing all pairs
_MIN_CHIRP_FRACTION = 0.3  # of a fit's SNR; a fainter chirp may be that fit's residual
# Equal spacings agree to this many bins, and to this fraction. Among a Galaxy's lines, that leaves
# most outside any triplet.
_SPACING_TOLERANCE, _RELATIVE_SPACING_TOLERANCE = 1.0, 0.05
_MAX_INDEX_STEP = 3  # between a multiplet's lines, because multiplets can interleave


def has_independent_binaries(templates: BinaryTemplates, fits: np.ndarray) -> bool:
    """Return whether the `fits` that no EMRI explains are numerous or loud enough to remove."""
    fits = fits[np.argsort(-fits["snr"])[:_MAX_FIT_COUNT]]
    fits = np.sort(fits[fits["snr"] > _MIN_CERTAIN_SNR], order="bin")
    distances, snr = np.abs(fits["bin"] - fits["bin"][:, None]), fits["snr"]
    widths = compute_line_widths(templates, fits["bin"])
    is_line = ~((distances < widths) & (snr > snr[:, None])).any(1)
    # A fit covers only a part of a fast chirp, so the band extends by its whole drift on each side.
    is_in_chirp_band = (distances < widths + np.abs(fits["drift"])) & fits["is_chirping"]
    is_chirp = (is_in_chirp_band & (snr > _MIN_CHIRP_FRACTION * snr[:, None])).any(1)
    is_binary = ~is_chirp[is_line] & ~_find_multiplet_lines(fits[is_line])
    binary_snr = snr[is_line][is_binary]
    return len(binary_snr) >= MIN_LINE_COUNT or binary_snr.max(initial=0) >= MIN_SINGLE_LINE_SNR


def _find_multiplet_lines(lines: np.ndarray) -> np.ndarray:
    """Return flags for the sorted `lines` in evenly spaced triplets, and in pairs like the loudest.

    A faint multiplet may show only two lines, but it has the same spacing as the others.
    """
    bins, steps = lines["bin"], range(1, _MAX_INDEX_STEP + 1)
    offsets = [(-before, 0, after) for before, after in itertools.product(steps, steps)]
    triplets = (np.arange(len(bins))[:, None, None] + offsets).reshape(-1, 3)
    triplets = triplets[(triplets[:, 0] >= 0) & (triplets[:, 2] < len(bins))]
    triplets = triplets[_is_equal_spacing(*np.diff(bins[triplets]).T)]
    is_member = np.isin(np.arange(len(bins)), triplets)
    if len(triplets):
        spacing = np.ptp(bins[triplets[lines["snr"][triplets].min(1).argmax()]]) / 2
        is_member |= _is_equal_spacing(np.abs(bins - bins[:, None]), spacing).any(1)
    return is_member


def _is_equal_spacing(first: np.ndarray, second: np.ndarray | float) -> np.ndarray:
    tolerance = np.minimum(_SPACING_TOLERANCE, _RELATIVE_SPACING_TOLERANCE * second)
    return np.abs(first - second) < tolerance

"""Distinguishes the loud, slowly chirping harmonics of an EMRI from blends of loud binaries.

Where the fits to a blend have not converged, they chirp at wrong sky positions. They must be
subtracted all the same, or a line with an SNR of hundreds would stay in the data.
"""

import numpy as np

from .subtraction import compute_line_widths
from .templates import BinaryTemplates, compute_wave_vectors

_MIN_SNR = 40.0  # a fainter chirp is always retained: it does not disturb a search
_BLEND_DRIFT = 8.0  # bins; a blend's drift is at most this plus the range of the Doppler drift
_BLEND_WIDTH, _MIN_BLEND_FRACTION = 4.0, 0.2  # bins, and of the SNR, for the other fits of a blend
# A loud harmonic has a second one with this fraction of its SNR. They agree in sky position [rad],
# and in drift over frequency to within this factor.
_MIN_PARTNER_FRACTION, _MAX_PARTNER_ANGLE, _MAX_PARTNER_RATIO = 0.15, 0.5, 2.0


def find_blended_chirps(templates: BinaryTemplates, fits: np.ndarray) -> np.ndarray:
    """Return flags for the loud, slow chirps that overlap other fits or have no second harmonic."""
    chirps = fits[fits["is_chirping"]]
    bins, snr = chirps["bin"], chirps["snr"]
    drift = chirps["drift"] - templates.compute_doppler_drift(chirps)
    doppler_range = 2 * np.linalg.norm(templates.get_drift_slopes(bins), axis=1)
    is_slow = drift < templates.get_drift_limits(bins)[1] + doppler_range + _BLEND_DRIFT
    is_neighbour = np.abs(fits["bin"] - bins[:, None]) < _BLEND_WIDTH
    is_neighbour &= fits["snr"] > _MIN_BLEND_FRACTION * snr[:, None]
    is_overlapped = is_slow & (is_neighbour.sum(1) > 1)  # each is its own neighbour

    wave_vectors = compute_wave_vectors(chirps["latitude"], chirps["longitude"])
    width = np.abs(chirps["drift"]) + compute_line_widths(templates, bins)
    is_partner = (np.abs(bins - bins[:, None]) > width[:, None]) & ~is_overlapped
    is_partner &= snr > _MIN_PARTNER_FRACTION * snr[:, None]
    is_partner &= wave_vectors @ wave_vectors.T > np.cos(_MAX_PARTNER_ANGLE)
    rate = drift / bins
    is_partner &= np.abs(np.log(rate / rate[:, None])) < np.log(_MAX_PARTNER_RATIO)
    is_blend = np.zeros(len(fits), bool)
    is_blend[fits["is_chirping"]] = (
        (snr > _MIN_SNR) & is_slow & (is_overlapped | ~is_partner.any(1))
    )
    return is_blend

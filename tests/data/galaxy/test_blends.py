"""Which loud chirps are retained as an EMRI's harmonics."""

import numpy as np

import jaxemri as je
from jaxemri.data.galaxy.blends import find_blended_chirps
from jaxemri.data.galaxy.spectrum import PaddedAxis
from jaxemri.data.galaxy.templates import BINARY_DTYPE, BinaryTemplates


def test_only_overlapped_or_unpaired_slow_chirps_are_blends():
    templates = BinaryTemplates(PaddedAxis(2**18, 60.0, 0.0, je.LISA()))
    rows = [  # bin, intrinsic drift, longitude, SNR, is a blend
        (20_000, 8, 1.0, 100, False),  # two harmonics of one EMRI
        (30_000, 12, 1.0, 60, False),
        (40_000, 12, 1.0, 300, True),  # overlapping fits
        (40_002, 14, 1.0, 100, True),
        (50_000, 5, 4.0, 200, True),  # no second harmonic
        (60_000, 90, 2.5, 200, False),  # too fast for a blend
        (70_000, 5, 5.5, 20, False),  # too faint to matter
    ]
    fits = np.zeros(len(rows), BINARY_DTYPE)
    fits["bin"], drift, fits["longitude"], fits["snr"], expected = np.array(rows).T
    fits["drift"], fits["is_chirping"] = drift + templates.compute_doppler_drift(fits), True
    np.testing.assert_array_equal(find_blended_chirps(templates, fits), expected)

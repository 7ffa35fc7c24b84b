"""Galactic foregrounds, against the LISA Data Challenge's code and GWSpace's tables."""

import numpy as np
import pytest

import jaxemri as je
from jaxemri.detectors.migration import migrate_foreground
from jaxemri.detectors.settings import build_detector

from support import FIXTURES

TABLES = np.load(FIXTURES / "detectors/psd.npz")
F = np.array([3e-4, 1e-3, 2e-3, 4e-3])
# The foreground in first-generation A at F, by observing time: lisa-data-challenge 1.2.5.
LDC_FOREGROUND = {
    0.5: [7.522013e-43, 4.486564e-42, 8.310941e-42, 4.952522e-42],
    2: [7.346314e-43, 3.792004e-42, 4.913864e-42, 4.366374e-44],
    4: [7.221003e-43, 3.351894e-42, 3.061609e-42, 7.073106e-46],
}


def compute_added_sensitivity(detector_class, years, f):
    return detector_class(foreground_years=years).sensitivity(f) - detector_class().sensitivity(f)


@pytest.mark.parametrize("years", LDC_FOREGROUND)
def test_lisa_foreground_has_the_ldc_level(years):
    added = je.LISA(foreground_years=years).psd(F) - je.LISA().psd(F)
    np.testing.assert_allclose(added, LDC_FOREGROUND[years], rtol=1e-6)


@pytest.mark.parametrize(
    ("detector_class", "name", "channel_count"),
    [(je.Taiji, "taiji", 2), (je.TianQin, "tianqin", 1), (je.LongWavelengthTianQin, "tianqin", 1)],
)
def test_polynomial_foreground_follows_the_convention_of_its_fit(
    detector_class, name, channel_count
):
    f = TABLES["f"]
    fits = np.minimum.accumulate([TABLES[f"{name}_confusion_{years}yr"] for years in (1, 2, 4)])
    instrument = detector_class().sensitivity(f)
    for years, fit in zip((1, 2, 4), channel_count * fits, strict=True):
        # Outside the fits' bands the tables are zero, and the foreground under 2% of the noise.
        tolerance = np.where(fit > 0, 1e-5 * fit + 1e-9 * instrument, 0.02 * instrument)
        assert (
            np.abs(compute_added_sensitivity(detector_class, years, f) - fit) <= tolerance
        ).all()


def test_lisa_and_taiji_observe_the_same_galaxy():
    """Their orbits average the sky alike, and few binaries are resolved at or below 1 mHz."""
    lisa, taiji = (compute_added_sensitivity(each, 2, F)[1] for each in (je.LISA, je.Taiji))
    assert 0.8 < taiji / lisa < 1.25  # the one-channel convention would halve the ratio


@pytest.mark.parametrize("detector_class", [je.LISA, je.Taiji, je.TianQin])
def test_foreground_never_rises_with_observing_time(detector_class):
    times = np.geomspace(*detector_class.foreground.years, 9).tolist()
    psd = np.array([detector_class(foreground_years=years).psd(TABLES["f"]) for years in times])
    assert (psd[1:] <= psd[:-1] * (1 + 1e-12)).all()
    assert (psd[-1] < 0.9 * psd[0]).any()


@pytest.mark.parametrize(
    ("name", "years", "released_psd"),
    [
        ("lisa", 2, [2.358256e-42, 2.965047e-42, 3.351017e-42, 2.42445e-42]),
        ("taiji", 3, [3.479292e-42, 5.371121e-42, 4.148281e-42, 1.792305e-42]),
        ("tianqin", 2, [4.8262e-46, 5.582459e-46, 6.960429e-46, 6.750584e-46]),
    ],
)
def test_migrated_settings_keep_the_noise_of_version_0_4(name, years, released_psd):
    detector = build_detector(migrate_foreground({"name": name, "foreground_years": years}))
    np.testing.assert_allclose(detector.psd(F), released_psd, rtol=2e-4)

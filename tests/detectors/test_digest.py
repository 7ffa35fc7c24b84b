import hashlib

import jaxemri as je
from jaxemri.detectors.digest import compute_detector_digest


def test_digest_depends_only_on_the_stored_settings():
    expected = hashlib.sha256(b'[{"name": "lisa", "tdi_generation": 1.0}]').hexdigest()
    assert compute_detector_digest(je.LISA()) == expected
    assert compute_detector_digest(je.Network(je.LISA())) == expected
    integer, real = (compute_detector_digest(je.LISA(foreground_years=t)) for t in (2, 2.0))
    assert integer == real


def test_different_detectors_have_different_digests():
    class CustomLISA(je.LISA):
        pass

    tables = [je.TabulatedPSD([1e-4, 0.1], [1e-41, last], kind="tdi") for last in (1e-40, 2e-40)]
    detectors = [
        je.LISA(),
        je.Taiji(),
        [je.LISA(), je.LISA()],
        je.LISA(foreground_years=2),
        *(kind(noise=table) for kind in (je.LISA, CustomLISA) for table in tables),
    ]
    assert len(set(map(compute_detector_digest, detectors))) == len(detectors)

import numpy as np
import pytest

import jaxemri as je

from support import LDC_MODEL
from support.conditioning import DT, TDI2_WITH_FOREGROUND, N
from support.instrument import draw_aperiodic_noise


@pytest.fixture(scope="session")
def noise():
    return draw_aperiodic_noise(TDI2_WITH_FOREGROUND, N, DT, np.random.default_rng(0))[:2]


@pytest.fixture(scope="session")
def signal(ldc1_2):
    """LDC1-2 at an SNR of 1."""
    sampling = {"duration": N * DT, "dt": DT, "detector": TDI2_WITH_FOREGROUND}
    return je.simulate(ldc1_2, model=LDC_MODEL, snr=1, **sampling)


@pytest.fixture(scope="session")
def simulate_plunge(ldc1_2):
    """A function that returns A and E at an SNR of 1, with the plunge at 0.8 of the duration.

    With `is_cut_after_tdi` the TDI series stops abruptly, which leaves an impulse below 1 mHz.
    """
    values = {k: v for k, v in ldc1_2.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    sampling = {"duration": N * DT, "dt": DT, "detector": TDI2_WITH_FOREGROUND}

    def simulate(is_cut_after_tdi=False, **orbit):
        source = je.Source.from_plunge(**values | orbit, t_plunge=0.8 * N * DT, model=LDC_MODEL)
        data = je.simulate(source, model=LDC_MODEL, snr=1, **sampling)
        if not is_cut_after_tdi:
            return np.asarray(data.values)
        options = {"detector": data.detector, "model": LDC_MODEL, "channels": "AE"}
        return np.asarray(je.tdi(data.sources[0], data.t, f_max=0.5 / DT, **options))

    return simulate

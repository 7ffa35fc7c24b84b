import jax
import numpy as np
import pytest

import jaxemri as je

from support import LDC_MODEL


@pytest.fixture(scope="package")
def sampling():
    """Half a year, up to 8.3 mHz."""
    return {"duration": 2**18 * 60.0, "dt": 60.0}


@pytest.fixture(scope="package")
def noise(sampling):
    return np.asarray(je.simulate(None, key=jax.random.key(0), **sampling).values)


@pytest.fixture(scope="package")
def make_signal(sampling, ldc1_2):
    def simulate_signal(snr, **changes):
        return je.simulate(ldc1_2.replace(**changes), snr=snr, model=LDC_MODEL, **sampling)

    return simulate_signal

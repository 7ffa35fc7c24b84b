"""The cases of `speed.py` that time other packages, and this machine's limits.

The two responses are given their strain, so they leave out the waveform that our `tdi` includes.
`population_gwpopulation.py` compares the population's likelihood.
"""

import functools
from functools import partial

import numpy as np
from speed_inputs import DT, LARGE, MEDIUM, PAPER, SMALL, YEAR, Case
from threadpoolctl import threadpool_limits
from yardstick import few_waveform, yardstick_call

from jaxemri.constants import SOLAR_MASS

_EDGE = 2e4  # s of strain that the responses need before and after their output


def prepare_aak(size, random):
    """One of our sources, as near as AAK's parameters allow."""
    ours = size.parameters(random)
    M, e = ours["M"], ours["e0"]
    p = (1 - e**2) / (2 * np.pi * M * SOLAR_MASS * ours["nu0"]) ** (2 / 3)
    parameters = (M, ours["mu"], ours["spin"], p, e, 0.7, 1.0, 0.8, 1.0, 1.1, 2.0)
    return partial(few_waveform(), *parameters, T=size.duration / YEAR, dt=DT)


def make_sinusoid(t, random):
    return 1e-21 * np.exp(2j * np.pi * random.uniform(1e-3, 3e-3) * t)


@functools.cache
def _fast_response(samples):
    from fastlisaresponse import pyResponseTDI
    from lisatools.detector import EqualArmlengthOrbits

    options = {"force_backend": "cpu"}
    orbits = EqualArmlengthOrbits(**options)
    return pyResponseTDI(1 / DT, samples, orbits=orbits, tdi_chan="AE", **options)


def prepare_fastlisaresponse(size, random):
    response, strain = _fast_response(len(size.t)), make_sinusoid(size.t, random)

    def compute_response():
        response.get_projections(strain, 2.0, 0.5, t0=_EDGE)
        return response.get_tdi_delays()

    return compute_response


def prepare_lisagwresponse(size, random):
    import lisagwresponse
    import lisaorbits
    import pytdi.michelson

    orbits, t = lisaorbits.EqualArmlengthOrbits(), size.t
    orbits.write("orbits.h5", dt=1e5, size=int(size.duration / 1e5) + 3, mode="w")
    strain, inner = make_sinusoid(t, random), t[(t > _EDGE) & (t < t[-1] - _EDGE)]
    links = [12, 23, 31, 13, 32, 21]

    def compute_response():
        wave = lisagwresponse.ReadStrain(
            t, strain.real, strain.imag, orbits="orbits.h5", ra=2.0, dec=0.5
        )
        responses = dict(zip(links, wave.compute_gw_response(inner, links).T, strict=True))
        delays = {f"d_{link}": wave.ltt[link](inner) for link in links}
        measured = {f"eta_{link}": response for link, response in responses.items()}
        combinations = (pytdi.michelson.X1_ETA, pytdi.michelson.Y1_ETA, pytdi.michelson.Z1_ETA)
        return [each.build(delays, 1 / DT)(measured) for each in combinations]

    return compute_response


def matrix_product(dtype, random):
    square = random.random((1024, 1024)).astype(dtype)
    threadpool_limits(1)
    return lambda: square @ square


def least_traffic(random):
    times, series = random.random(2**20), np.ones((2, 2**20))
    return lambda: np.add(times, 1, out=series)


def list_cases():
    yield Case("W", "FastEMRIWaveforms", lambda _: yardstick_call())
    for size in (SMALL, MEDIUM, LARGE):
        yield Case(
            f"FastEMRIWaveforms: {size.name}", "FastEMRIWaveforms", partial(prepare_aak, size)
        )
    peers = {
        "fastlisaresponse": prepare_fastlisaresponse,
        "lisagwresponse and pytdi": prepare_lisagwresponse,
    }
    for name, prepare in peers.items():
        for size in (SMALL, PAPER):
            yield Case(f"{name}: {size.name}", name, partial(prepare, size))
    for dtype in ("float64", "float32"):
        yield Case(f"floor: 2^30 multiply-adds in {dtype}", "floor", partial(matrix_product, dtype))
    yield Case("floor: reading 2^20 times and writing two channels", "floor", least_traffic)

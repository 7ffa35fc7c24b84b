"""A month of second-generation TDI, as the tests of conditioning use it."""

import numpy as np

import jaxemri as je
from jaxemri.likelihood.tables import compute_band_streams

N, DT = 2**19, 5.0
TDI2 = je.LISA(generation=2)
TDI2_WITH_FOREGROUND = je.LISA(generation=2, foreground_years=0.7)
F = np.geomspace(2e-4, 2.5e-2, 100)


def make_data(values, **options):
    return je.Data(values, **{"dt": DT, "detector": TDI2} | options)


def measure_whitened_powers(data, edges):
    """Return the mean power in bands, and the peak over time. For noise they are 1 and about 9."""
    streams = compute_band_streams(data, 0, data.samples // 2)
    power = (
        np.abs(np.fft.fft(streams, norm="forward")) ** 2
        * data.duration
        / 2
        / data.taper.observed_fraction
    )
    bands = np.split(power, (np.array(edges) * data.duration).astype(int), axis=1)[1:-1]
    power_series = (np.abs(streams) ** 2).mean(0)
    return [band.mean() for band in bands], power_series.max() / power_series.mean()

"""The criterion by which a search has recovered a source."""

import numpy as np

import jaxemri as je


def assert_recovered(data, truth, source, snr, model, min_overlap=0.98, snr_error=0.05):
    sampling = {"duration": data.duration, "dt": data.dt, "start": data.t0, "model": model}
    signals = [
        data.observe(je.simulate(x, detector=data.detector, **sampling)) for x in (source, truth)
    ]
    rho, true_rho = (je.inner_product(data, h) ** 2 / je.inner_product(h, h) for h in signals)
    assert je.overlap(*signals) >= min_overlap
    assert rho >= true_rho - 1
    assert abs(snr - np.sqrt(rho)) < snr_error
    assert source.t_ref == data.t0

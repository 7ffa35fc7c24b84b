"""Effects that users add to a model's orbital equations."""

import numpy as np
import pytest

import jaxemri as je

from support import get_reference_source
from support.kerr import get_kerr_source

DURATION, TIME_STEP = 2**17 * 20.0, 20.0
STRENGTH = je.Parameter(range=(-1e-2, 1e-2))


def apply_drag(source, orbit, rates):
    return rates | {"p": rates["p"] * (1 + source.A * (orbit.p / 10) ** 8)}


def compute_difference_errors(source, model, names, sizes):
    """Standard deviations from central differences of `tdi`, with a step of each of `sizes`."""
    t, columns = TIME_STEP * np.arange(DURATION // TIME_STEP), []
    f = np.fft.rfftfreq(len(t), TIME_STEP)[1:]
    weights = np.sqrt(4 * TIME_STEP / len(t) / je.LISA().psd(f)) * (f > 1e-4)
    taper = np.sin(np.pi / 2 * np.minimum(np.minimum(t, DURATION - t) / 3e3, 1)) ** 2
    for name, size in zip(names, sizes, strict=True):
        upper, lower = (
            np.asarray(je.tdi(source.replace(**{name: value}), t, model=model, channels="AE"))
            for value in getattr(source, name) + size * np.array([0.5, -0.5])
        )
        spectrum = np.fft.rfft((upper - lower) * taper)[:, 1:] * weights
        columns.append(np.concatenate([spectrum.real, spectrum.imag], axis=None))
    return sizes * np.linalg.norm(np.linalg.inv(np.linalg.qr(np.transpose(columns), "r")), axis=1)


def require_fisher_matches_differences(source, model):
    fisher = je.fisher(source, duration=DURATION, model=model)
    sizes = 2e-4 * np.asarray(fisher.snr / np.sqrt(np.diag(fisher.matrix)))  # 2e-4 rad of phase
    expected = compute_difference_errors(source, model, fisher.names, sizes)
    np.testing.assert_allclose(fisher.sigma.values, expected, rtol=0.02)


@pytest.mark.slow
def test_kerr_fisher_errors_match_finite_differences():
    model = je.Kerr().add_effect(apply_drag, A=STRENGTH)
    source = model.make_source(**get_kerr_source(m2=250.0).to_dict(), A=1e-3)
    require_fisher_matches_differences(source, model)


@pytest.mark.slow
def test_ak_fisher_errors_match_finite_differences():
    def apply_torque(source, orbit, rates):
        factor = 1 + source.A * (orbit.p / 10) ** 4
        return {"nu": rates["nu"] * factor, "e": rates["e"] * (1 - source.A)}

    model = je.AK(n_max=5).add_effect(apply_torque, A=STRENGTH)
    values = get_reference_source("ldc1_2").to_dict() | {"mu": 120.0, "A": 1e-3}
    require_fisher_matches_differences(model.make_source(**values), model)


def test_doubling_every_rate_halves_the_time_to_plunge(ldc1_2):
    def scale_rates(source, orbit, rates):
        return {name: source.factor * rate for name, rate in rates.items()}

    model = je.AK().add_effect(scale_rates, factor=je.Parameter())
    time = je.plunge_time(model.make_source(**ldc1_2.to_dict(), factor=2))
    assert time == pytest.approx(float(je.plunge_time(ldc1_2)) / 2, 1e-9)


def test_parameter_must_have_a_new_name():
    with pytest.raises(je.InputError, match="'p0' is already used"):
        je.Kerr().add_effect(apply_drag, p0=STRENGTH)


def test_source_with_an_effect_is_rejected_by_the_plain_model():
    source = (
        je.Kerr().add_effect(apply_drag, A=STRENGTH).make_source(**get_kerr_source().to_dict(), A=0)
    )
    with pytest.raises(je.InputError, match="differ in A"):
        je.plunge_time(source, model=je.Kerr())

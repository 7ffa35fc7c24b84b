"""A source whose initial values lie past the end of its inspiral is followed back to that end."""

import numpy as np
import pytest

import jaxemri as je

from support import LDC_MODEL, get_reference_source

T_PLUNGE = 1e7
KERR_MODEL = je.AK(n_max=5, plunge=je.KerrPlunge())


def make_plunging_source(model=LDC_MODEL, **changes):
    values = get_reference_source("ldc1_2").to_dict()
    values = {k: v for k, v in values.items() if k not in ("e0", "nu0", "t_ref")}
    values |= {"M": 1e6, "mu": 10.0, "e_plunge": 0.1, "t_plunge": T_PLUNGE} | changes
    return je.Source.from_plunge(model=model, **values)


def compute_snr(source, model=LDC_MODEL):
    return np.asarray(je.snr(source, duration=je.HALF_YEAR, model=model))


def test_snr_and_plunge_time_are_smooth_across_the_plunge():
    sources = make_plunging_source().replace(M=1e6 * (1 + 1e-3 * np.arange(-2, 3)))
    for values in (compute_snr(sources), np.asarray(je.plunge_time(sources))):
        differences = np.diff(values)
        assert values.min() > 0
        np.testing.assert_allclose(differences, differences.mean(), rtol=0.02)


def test_source_rounded_to_four_digits_keeps_its_snr():
    rng = np.random.default_rng(0)
    sources = make_plunging_source(M=rng.uniform(5e5, 2e6, 50), e_plunge=rng.uniform(0, 0.3, 50))
    round_to_four_digits = np.vectorize(lambda value: float(f"{value:.4g}"))
    rounded = sources.replace(**{k: round_to_four_digits(v) for k, v in sources.to_dict().items()})
    np.testing.assert_allclose(compute_snr(rounded), compute_snr(sources), rtol=0.01)


def test_orbit_followed_back_is_the_orbit_that_leads_to_the_initial_values():
    """The Kerr rule's orbit is the default rule's, continued past the latter's plunge."""
    source = make_plunging_source(KERR_MODEL, spin=0.15, lam=0.8)
    earlier = je.at_time(source, -1e7, model=KERR_MODEL)
    plunge_times = [float(je.plunge_time(each, model=je.AK())) for each in (source, earlier)]
    assert 0 < plunge_times[0] < T_PLUNGE - 1e5
    assert plunge_times[0] == pytest.approx(plunge_times[1], abs=1e-2)
    t = np.linspace(0, plunge_times[0] - 1, 8)
    phases = [je.trajectory(each, t, model=je.AK()).phi for each in (source, earlier)]
    assert np.abs(np.sin((phases[0] - phases[1]) / 2)).max() < 1e-4


def test_plunge_time_is_smooth_where_the_equations_fail():
    source = make_plunging_source(KERR_MODEL, spin=0.99, lam=0.1, e_plunge=0.2)
    sources = source.replace(M=1e6 * (1 + 1e-4 * np.arange(-2, 3)))
    assert set(je.status(sources, duration=2e7, model=KERR_MODEL).name) == {"model_ends_early"}
    differences = np.diff(je.plunge_time(sources, model=KERR_MODEL))
    np.testing.assert_allclose(differences, differences.mean(), rtol=0.02)


def test_orbit_that_cannot_be_followed_back_is_an_error():
    source = make_plunging_source(spin=0.99, lam=0.1).replace(nu0=[4e-3])
    assert np.isnan(compute_snr(source)).all()
    with pytest.raises(je.InputError, match="beyond the end"):
        je.trajectory(source[0], np.linspace(0, T_PLUNGE, 8))
    assert compute_snr(source.replace(t_ref=0.0)) == 0

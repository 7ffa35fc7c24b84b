"""Kerr strains and SNRs, against direct pybhpt sums, the quadrupole formula and symmetries."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.constants import GIGAPARSEC

from support import EXAMPLES
from support.kerr import (
    KERR_FIXTURES,
    KERR_REFERENCE,
    GeneralKerr,
    compute_mismatch,
    get_kerr_source,
    read_kerr_arrays,
)

TIMES = 10.0 * np.arange(2048)  # as in the reference files, so that `strain` compiles once


def compute_strain(source, t=TIMES):
    return np.asarray(je.strain(source, t, model=GeneralKerr()))


@pytest.mark.parametrize("window", range(3))
@pytest.mark.parametrize(
    ("name", "limit"), [("equatorial", 3e-4), ("inclined", 2e-3), ("inclined_retrograde", 2e-3)]
)
def test_strain_matches_pybhpt(name, limit, window):
    arrays = read_kerr_arrays(name)
    t, expected = arrays["t_strain"][window], arrays["strain"][window]
    names = ("p0", "e0", "x0", "Phi_phi0", "Phi_theta0", "Phi_r0")
    values = [*arrays["elements_at_strain"][window], *arrays["phases_at_strain"][window]]
    source = get_kerr_source(name, t_ref=t[0], **dict(zip(names, values, strict=True)))
    strain = compute_strain(source, t)
    assert compute_mismatch(strain, expected) < limit
    assert np.linalg.norm(strain) == pytest.approx(np.linalg.norm(expected), 5e-3, abs=0)


def test_wide_face_on_circular_orbit_follows_the_quadrupole_formula():
    """The spin lies exactly along the line of sight, where the source frame is degenerate."""
    source = get_kerr_source(m1=1e4, a=0, p0=200, e0=0, x0=1, qS=1, phiS=2, qK=1, phiK=2)
    expected = 4 * source.mass_ratio * source.mass_seconds / (source.p0 * GIGAPARSEC)
    post_newtonian = 1 - 107 / 42 / 200 + 2 * np.pi * 200**-1.5  # Blanchet et al., arXiv:0802.1249
    modulus = np.hypot(*compute_strain(source)[:, :100])
    assert modulus.mean() == pytest.approx(float(expected) * post_newtonian, 5e-3, abs=0)


@pytest.mark.parametrize("x0", [1.0, 0.5])
def test_negative_spin_equals_the_reversed_spin_axis(x0):
    """The frames differ by half a turn about y, which moves azimuth 0 and the highest latitude."""
    source = get_kerr_source(a=-0.75, x0=x0, p0=11)
    angles = {"qK": np.pi - source.qK, "phiK": source.phiK + np.pi}
    phases = {"Phi_phi0": source.Phi_phi0 + np.pi, "Phi_theta0": source.Phi_theta0 + np.pi}
    expected = compute_strain(source.replace(a=0.75, x0=-x0, **angles, **phases))
    assert abs(compute_mismatch(compute_strain(source), expected)) < 1e-9


@pytest.mark.parametrize(
    ("limit", "neighbour", "max_mismatch"),
    [
        ({"a": 0}, {"a": 1e-6}, 1e-6),
        ({"e0": 0}, {"e0": 1e-6}, 1e-6),
        ({"x0": 0}, {"x0": 1e-6}, 1e-6),
        ({"x0": 1}, {"x0": 1 - 1e-9}, 2e-3),
        ({"x0": -1}, {"x0": -1 + 1e-9}, 2e-3),
    ],
)
def test_strain_is_continuous_at_special_orbits(limit, neighbour, max_mismatch):
    strains = (compute_strain(get_kerr_source(p0=10.5, **x)) for x in (limit, neighbour))
    assert compute_mismatch(*strains) < max_mismatch


def test_quarter_turn_about_the_line_of_sight_negates_the_strain():
    source = get_kerr_source()
    rotated = je.Kerr().rotate_source(source, np.pi / 2)
    assert compute_mismatch(compute_strain(rotated), -compute_strain(source)) < 1e-9


def test_equatorial_snr_matches_pybhpt():
    snr = je.snr(get_kerr_source("equatorial"), duration=je.HALF_YEAR)
    assert snr == pytest.approx(KERR_REFERENCE["equatorial"]["snr_half_year"], 5e-3)


def test_few_column_names_select_the_kerr_model(tmp_path):
    path = tmp_path / "few.csv"
    path.write_text(
        "M,mu,a,p0,e0,xI0,dist,qS,phiS,qK,phiK\n1e6,10,0.9,10,0.3,0.7,2,1,1.1,0.8,2.3\n"
    )
    catalogue = je.read_catalogue(path)
    assert isinstance(catalogue.model, je.Kerr)
    source = catalogue.source[0]
    assert (source.m1, source.m2, source.x0, source.dist, source.Phi_r0) == (1e6, 10, 0.7, 2, 0)
    with pytest.raises(je.InputError, match="not a Kerr model"):
        je.read_catalogue(path, model=je.AK())


def test_mojito_columns_are_converted():
    coordinates = pytest.importorskip("astropy.coordinates")
    catalogue = je.read_catalogue(KERR_FIXTURES / "mojito_emris.csv")
    assert not catalogue.problems
    source = catalogue.source[0]
    sky = coordinates.SkyCoord(4.7084104602896835, 0.09106792031793685, unit="rad")
    ecliptic = sky.barycentricmeanecliptic
    np.testing.assert_allclose(
        [source.qS, source.phiS, source.x0, source.dist],
        [np.pi / 2 - ecliptic.lat.rad, ecliptic.lon.rad, -1, 1.0669610327688547],
        1e-6,
    )


def test_prior_makes_the_inclination_isotropic_and_likelihood_rejects_it():
    prior = je.Prior.read(EXAMPLES / "kerr-wide.toml")
    assert (prior.ranges["x0"].low, prior.ranges["x0"].high) == (-1, 1)
    data = je.simulate([], duration=2**14 * 15.0, key=jax.random.key(0))
    with pytest.raises(je.InputError, match="do not support the Kerr model"):
        je.Likelihood(data, prior)

"""Orbits, noise and responses, against GWSpace's tables and closed forms."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri._jax.split_complex import SplitComplex
from jaxemri.constants import AU, SPEED_OF_LIGHT
from jaxemri.detectors.detector import AET_TO_STREAMS, make_channel_matrix
from jaxemri.waveform.polarisation import WaveFrame

from support import FIXTURES, LDC_MODEL

TABLES = FIXTURES / "detectors"
CONSTANTS = json.loads((TABLES / "constants.json").read_text())
ORBITS, PSD, WAVES = (
    np.load(TABLES / f"{name}.npz") for name in ("orbits", "psd", "tdi_monochromatic")
)
NAMES = ["lisa", "taiji", "tianqin"]


def make_gwspace_detector(name, **options):
    options["earth_longitude"] = -CONSTANTS["perihelion_angle_rad"]
    if name == "tianqin":
        return je.TianQin(perihelion=0.0, period=CONSTANTS["tianqin_period_s"], **options)
    return {"lisa": je.LISA, "taiji": je.Taiji}[name](orbit_order=2, **options)


@eqx.filter_jit
def compute_positions(detector, t):
    return detector.compute_positions(jnp.asarray(t)).T


@eqx.filter_jit
def compute_response(detector, t, f, sky, plus, cross):
    """Complex A, E and T at times `t`, for h+ and hx with these complex amplitudes."""
    longitude, latitude, psi = sky
    frame = WaveFrame.from_direction(latitude, longitude)
    cos, sin = jnp.cos(psi), jnp.sin(psi)
    frame = WaveFrame(frame.k, frame.u * cos + frame.v * sin, frame.v * cos - frame.u * sin)
    wave = SplitComplex.from_complex(jnp.array([[plus + 1j * cross], [plus - 1j * cross]]))
    f = jnp.full_like(t, f)
    streams = (detector.streams(t, f, frame, wave, 3) * detector.filter(f)).complex()
    return AET_TO_STREAMS.conj().T @ streams, detector.delay(t, frame)


@pytest.mark.parametrize(
    ("name", "times", "table"),
    [*((name, "t", name) for name in NAMES), ("tianqin", "t_short", "tianqin_short")],
)
def test_orbits_match_the_tables(name, times, table):
    # GWSpace's astronomical unit is shorter by 40 m.
    np.testing.assert_allclose(
        compute_positions(make_gwspace_detector(name), ORBITS[times]),
        ORBITS[table],
        rtol=0,
        atol=50,
    )


def test_default_detectors_share_an_epoch():
    centres = [d.compute_centre(jnp.array(0.0)) for d in (je.LISA(), je.TianQin(), je.Taiji())]
    longitudes = [np.degrees(np.arctan2(y, x)) for x, y, _ in centres]
    # Earth's eccentric orbit takes it up to 1.92 degrees from its mean longitude.
    np.testing.assert_allclose(longitudes, [0, 20, 40], atol=1.92)
    np.testing.assert_allclose(centres[0], [AU, 0, 0], atol=1e-9)


@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_noise_matches_the_tables(name, generation):
    detector = make_gwspace_detector(name, generation=generation)
    for channel, table in ("AA", "EA", "XX", "TT"):
        expected = PSD[f"{name}_{table}{generation}"]
        np.testing.assert_allclose(detector.psd(PSD["f"], channel), expected, rtol=1e-7)


@pytest.mark.parametrize("name", NAMES)
def test_sensitivity_matches_the_tables_at_low_frequency(name):
    f = PSD["f"]
    sensitivity = make_gwspace_detector(name).sensitivity(f)
    np.testing.assert_allclose(sensitivity[f < 1e-3], PSD[f"{name}_sensitivity"][f < 1e-3], 1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_foreground_is_differentiable_at_any_frequency(name):
    detector = make_gwspace_detector(name, foreground_years=3.0)
    slopes = jax.jit(jax.vmap(jax.grad(detector.reduced_psd)))(jnp.geomspace(1e-7, 1e3, 100))
    assert np.isfinite(slopes).all()


@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize("name", NAMES)
def test_monochromatic_response_matches_the_tables(name, generation):
    detector = make_gwspace_detector(name, generation=generation)
    plus, cross = WAVES["amp_plus"], -1j * WAVES["amp_cross"]
    for sky, tables in zip(WAVES["sky"], WAVES[f"{name}_xyz{generation}"], strict=True):
        for f, t, table in zip(WAVES["f"], WAVES["t"], tables, strict=True):
            # The tables freeze the spacecraft at t; ours are frozen in the middle of the delays.
            frozen = t + 2 * generation * detector.arm
            aet, delay = compute_response(
                detector, frozen, np.asarray(f), sky, plus, np.asarray(cross)
            )
            carrier = np.exp(1j * (2 * np.pi * f * (t - delay) + WAVES["phase"]))
            xyz = (make_channel_matrix("XYZ") @ aet * carrier).real
            # They also sum terms that nearly cancel, each at a time that has been rounded.
            rounding = 2 * np.pi * f * np.spacing(t[0]) * plus * (generation - 1) * 4
            tolerance = 1e-6 * np.abs(table).max() + rounding
            np.testing.assert_allclose(xyz, table, atol=tolerance, rtol=0)


def test_long_wavelength_response_is_the_antenna_pattern():
    detector, t = je.LongWavelengthTianQin(), np.linspace(0, 3e5, 9)
    lon, lat = np.radians([120.5, -4.7])
    e_x = np.array([np.sin(lon), -np.cos(lon), 0])
    e_y = np.array([np.sin(lat) * np.cos(lon), np.sin(lat) * np.sin(lon), -np.cos(lat)])
    theta, phi = 0.9, 2.3
    sideways = np.cos(phi) * e_x + np.sin(phi) * e_y
    x, y, z = np.sin(theta) * sideways + np.cos(theta) * np.cross(e_x, e_y)
    e_theta = np.cos(theta) * sideways - np.sin(theta) * np.cross(e_x, e_y)
    frame = WaveFrame.from_direction(np.arcsin(z), np.arctan2(y, x))
    sky = np.array(
        [np.arctan2(y, x), np.arcsin(z), np.arctan2(e_theta @ frame.v, e_theta @ frame.u)]
    )
    angles = 2 * (phi - 2 * np.pi * t / detector.period + np.array([[0], [np.pi / 4]]))
    d_plus, d_cross = (1 + np.cos(theta) ** 2) / 2 * np.cos(angles), -np.cos(theta) * np.sin(angles)
    # The wave travels against e_r, so its own second axis is -e_phi.
    expected = np.sqrt(3) / 2 * (0.7 * d_plus - 0.4 * d_cross)
    aet, _ = compute_response(detector, t, 1e-2, sky, 0.7, 0.4)
    np.testing.assert_allclose(aet, [*expected, 0 * t], atol=1e-12)


def test_long_wavelength_noise_is_the_papers_curve():
    f, arm = PSD["f"], CONSTANTS["arm_m"]["tianqin"]
    michelson = (PSD["tianqin_oms"] + 4 * PSD["tianqin_acc"]) / arm**2
    expected = michelson * (1 + 0.6 * (2 * np.pi * f * arm / SPEED_OF_LIGHT) ** 2)
    np.testing.assert_allclose(je.LongWavelengthTianQin().psd(f), expected, rtol=1e-12)


def test_tianqin_observes_while_it_faces_the_sun():
    t = jnp.linspace(-je.YEAR, je.YEAR, 2001)
    from_axis = 2 * np.pi * t / je.YEAR + np.radians(20 - 120.5)
    facing = np.abs(np.cos(from_axis)) > np.cos(np.pi / 4)
    np.testing.assert_array_equal(je.TianQin().observing(t), facing)
    assert je.TianQin(schedule=False).observing(t).all()


@pytest.mark.parametrize("years", [0.5, 5.0])
def test_windows_cover_exactly_the_observed_time(years):
    detector, longest = je.TianQin(), years * je.YEAR
    start = jnp.linspace(-0.3, 0.3, 13) * je.YEAR
    opens, closes = jax.vmap(lambda a: detector.windows(a, a + longest, longest))(start)
    np.testing.assert_allclose((closes - opens).sum(1), longest / 2)
    assert detector.observing((opens + closes) / 2)[closes > opens].all()


@pytest.mark.parametrize("network", [je.Network(je.LISA(), je.Taiji()), [je.LISA(), je.Taiji()]])
def test_tdi_rejects_a_network(ldc1_2, network):
    with pytest.raises(je.InputError, match=r"one detector at a time.*LISA, Taiji"):
        je.tdi(ldc1_2, np.arange(4.0), detector=network, model=LDC_MODEL)


@pytest.mark.parametrize(
    ("make_detector", "message"),
    [
        (lambda: je.Taiji(generation=3), "generation must be 1 or 2"),
        (lambda: je.LISA(orbit_order=0), "orbit_order must be 1 or 2"),
        (lambda: je.TianQin(foreground_years=5), "TianQin must be a number from 1 to 4"),
        (lambda: je.LISA(foreground_years=je.YEAR), "from 0.25 to 10"),
        (lambda: je.LISA(earth_longitude=np.nan), "earth_longitude must be a number"),
        (lambda: je.TianQin(schedule="no"), "true or false"),
        (lambda: je.TianQin(period=3.64), r"period \[s\]"),
        (lambda: je.LISA(noise=1e-40), "noise must be a TabulatedPSD"),
        (lambda: je.Network(), "at least one detector"),
        (lambda: je.Network("lisa"), "expected a detector"),
        (lambda: je.Network(je.LISA), "expected a detector"),
    ],
)
def test_bad_detectors_are_rejected(make_detector, message):
    with pytest.raises(je.InputError, match=message):
        make_detector()

"""The local coordinates: their inverse, changes of chart, and the received orbit."""

import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri.inference.coordinates import EXTRINSIC, create_local_chart
from jaxemri.inference.orbit_coordinates import OrbitChart
from jaxemri.inference.symmetries import compute_sky_direction, wrap_angle
from jaxemri.waveform.parameters import Role
from jaxemri.waveform.polarisation import WaveFrame

from support import EXAMPLES, LDC_MODEL

PRIOR = je.Prior.read(EXAMPLES / "paper.toml")
TIMES = np.linspace(0, 1.4e7, 256)
ANGLE_NAMES = je.Source.get_names(Role.SKY, Role.ORIENTATION, Role.PHASE)


def assert_same_parameters(actual, expected):
    for name in je.PARAMETERS:
        a, b = getattr(actual, name), getattr(expected, name)
        difference = wrap_angle(a - b) if name in ANGLE_NAMES else a / b - 1
        assert abs(difference) < (1e-6 if name in ANGLE_NAMES else 1e-9), name


def test_charts_agree_on_source_and_on_its_half_turn_image(ldc1_2):
    orbit_chart = OrbitChart.from_times(TIMES, je.LISA(), PRIOR, ldc1_2)

    @jax.jit
    def convert_between_charts(offset, other_source):
        chart, centre = create_local_chart(ldc1_2, LDC_MODEL, orbit_chart)
        other, _ = create_local_chart(other_source, LDC_MODEL, orbit_chart)
        x = centre.at[EXTRINSIC].add(offset)
        source, directions = chart.make_source(LDC_MODEL, x), chart.extrinsic.compute_directions(x)
        converted = [
            other.make_source(LDC_MODEL, other.extrinsic.convert_point(x, each))
            for each in (directions, directions.rotate_half_turn())
        ]
        return converted, [source, LDC_MODEL.rotate_source(source, np.pi)]

    generator = np.random.default_rng(0)
    for _ in range(20):
        other = ldc1_2.replace(**{name: generator.uniform(0, 1.5) for name in ANGLE_NAMES})
        results = jax.device_get(convert_between_charts(generator.uniform(-1.3, 1.3, 8), other))
        for actual, expected in zip(*results, strict=True):
            assert_same_parameters(actual, expected)
    assert_same_parameters(
        *jax.device_get((convert_between_charts(np.zeros(8), ldc1_2)[1][0], ldc1_2))
    )


class AKWithoutPhaseCoordinates(je.AK):
    def get_phase_coordinates(self):
        return None


@pytest.mark.parametrize("model", [LDC_MODEL, AKWithoutPhaseCoordinates(n_max=5)])
def test_equal_coordinates_at_antipode_give_same_received_phase(ldc1_2, model):
    """Ten weeks, over which the Roemer delay is nearly a parabola."""
    t, detector = 0.4 * TIMES, je.LISA()
    prior = je.Prior(model=model, **dict(PRIOR.stated_ranges))
    chart = OrbitChart.from_times(t, detector, prior, ldc1_2)
    direction = compute_sky_direction(ldc1_2.ecl_lat, ldc1_2.ecl_lon)
    source = je.at_time(ldc1_2, chart.compute_emission_time(direction), model=LDC_MODEL)
    antipode = source.replace(ecl_lat=-source.ecl_lat, ecl_lon=source.ecl_lon + np.pi)

    @jax.jit
    def move_to_antipode(source):
        coordinates = chart.compute_coordinates(source, model)
        return antipode.replace(**chart.compute_parameters(model, coordinates, -direction))

    def compute_received_cycles(source):
        emitted = t - jax.jit(detector.delay)(t, WaveFrame.from_source(source))
        orbit = je.trajectory(source, emitted, model=LDC_MODEL)
        return np.asarray(orbit.phi + orbit.gamma) / np.pi

    expected = compute_received_cycles(source)
    assert np.std(compute_received_cycles(antipode) - expected) > 0.1
    assert np.std(compute_received_cycles(move_to_antipode(source)) - expected) < 0.015

"""The prior's density in the sampler's coordinates, with a flat likelihood."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.inference.coordinates import PHASES, create_local_chart
from jaxemri.inference.orbit_coordinates import OrbitChart
from jaxemri.inference.symmetries import wrap_angle
from jaxemri.likelihood.planning import Resolution
from jaxemri.sampling.mode import Mode
from jaxemri.sampling.prior_density import PriorDensity, add_default_distance
from jaxemri.sampling.result import fold_samples
from jaxemri.sampling.target import Component, Target

from support import LDC_MODEL

BOX = {"mu": (20, 40), "M": {"log_uniform": (5e5, 2e6)}, "spin": (0, 0.99)}
PRIOR = add_default_distance(je.Prior(model=LDC_MODEL, e0=(0.1, 0.3), nu0=(7e-4, 8e-4), **BOX))


class FlatLikelihood(eqx.Module):
    """A likelihood of 1 everywhere, which is its own bank."""

    detector, window = je.LISA(), (np.zeros(()), np.array(je.HALF_YEAR))
    resolution = Resolution(24, 16, 1, (0.0, 1.0), (0.0, 1.0))
    bank = property(lambda self: self)

    def compute_inner_products(self, source, inspiral):
        return jnp.zeros(()), jnp.zeros(()), 0


def create_chart(source):
    orbit_chart = OrbitChart.from_times(np.linspace(0, 1.4e7, 256), je.LISA(), PRIOR, source)
    return jax.device_get(create_local_chart(source, LDC_MODEL, orbit_chart))


@pytest.mark.slow
@pytest.mark.parametrize("orbit", ["at the plunge", "at t_ref"])
def test_density_with_fixed_values_is_volume_in_unit_cube(ldc1_2, orbit):
    ranges = BOX | {"mu": float(ldc1_2.mu), "ecl_lat": float(ldc1_2.ecl_lat), "dist_gpc": (1, 3)}
    ranges |= {"e0": (0, 0.7), "t_plunge": (1e7, 6e7)}
    ranges |= {"t_ref": 5e6, "nu0": (5e-4, 9e-4)} if orbit == "at t_ref" else {"e_plunge": (0, 0.3)}
    prior = je.Prior(model=LDC_MODEL, **ranges)
    density, (chart, centre) = PriorDensity(prior), create_chart(ldc1_2)
    # Any basis will do whose last two columns move the fixed parameters.
    widths = np.r_[1e-6 * centre[:6], np.full(8, 0.1)]
    basis = np.diag(widths)[:, [0, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 1, 7]]
    shear = 5 * widths[:, None, None] * np.random.default_rng(0).normal(size=(14, 5, 5))
    shear[[1, 6, 7]] = shear[:, 0, 0] = 0
    mode = Mode.from_basis(chart, centre, basis, np.linalg.inv(basis), np.ones(15))
    compiled = eqx.filter_jit(Target.__call__)

    def evaluate_mode(mode, z):
        target = Target.from_components(density, [FlatLikelihood()], [Component(mode)])
        return jax.device_get(compiled(target, z, np.asarray(0)))

    sheared, z = dataclasses.replace(mode, shear_coefficients=shear), np.linspace(-1.5, 1, 12)
    potential, record = evaluate_mode(sheared, z)
    values = dict(zip(density.names, record.values, strict=True))
    assert record.is_inside
    assert values["mu"] == pytest.approx(ranges["mu"], rel=1e-9)
    assert values["ecl_lat"] == pytest.approx(ranges["ecl_lat"], abs=1e-5)
    expected = je.at_time(record.source, prior.t_ref, model=LDC_MODEL)
    assert values["e0"] == pytest.approx(float(expected.e0), rel=1e-8)

    # With a zero basis the source must stay where it is.
    unprojected = evaluate_mode(dataclasses.replace(mode, basis=0 * basis), z)[1].source
    np.testing.assert_allclose([unprojected.mu, unprojected.M], [ldc1_2.mu, ldc1_2.M])

    # The prior is uniform on its unit cube, so its density is the volume that z sweeps out there.
    def compute_unit_point(z):
        values = evaluate_mode(sheared, z)[1].values
        return np.array(
            [
                prior.ranges[density.names[i]].compute_fraction(values[i])
                for i in density.free_indices
            ]
        )

    changes = [compute_unit_point(z + h) - compute_unit_point(z - h) for h in 1e-2 * np.eye(12)]
    slopes = wrap_angle(np.array(changes), 1.0) / 2e-2
    assert -potential == pytest.approx(np.linalg.slogdet(slopes)[1], abs=0.01)


def test_priors_that_differ_in_ranges_and_reference_time_share_one_structure():
    other = je.Prior(model=LDC_MODEL, t_ref=1e6, **dict(PRIOR.stated_ranges) | {"mu": (1, 5)})
    assert jax.tree.structure(PriorDensity(PRIOR)) == jax.tree.structure(PriorDensity(other))


def test_ridge_across_two_phases_is_not_cut_by_their_periods(ldc1_2):
    # A circular orbit fixes only phi + gamma, so gamma leaves its period before phi does.
    basis = np.eye(14)
    basis[10:12, 10:12] = [[1, 0], [-1, 0.01]]
    mode = Mode.from_basis(*create_chart(ldc1_2), basis, np.linalg.inv(basis), np.ones(14))
    symmetries = PriorDensity(PRIOR).symmetries
    wrap_position = jax.jit(lambda z: mode.wrap_position(z, symmetries))
    for phi, expected in ((2.5, 2.5), (4.0, 4 - 2 * np.pi), (-20.0, 6 * np.pi - 20)):
        wrapped = wrap_position(phi * np.eye(14)[10])
        np.testing.assert_allclose(wrapped[PHASES], [expected, 0, 0], atol=1e-9)


def test_distance_has_default_range_unless_one_is_given():
    default = PRIOR.ranges["dist_gpc"]
    assert default.scale == "log_uniform" and default.low < 1e-3 and default.high > 100
    assert add_default_distance(PRIOR.replace(dist_gpc=(2, 3))).ranges["dist_gpc"].high == 3


def test_peak_across_zero_is_folded_into_one_interval(ldc1_2):
    generator, shape = np.random.default_rng(2), (2, 500)
    best = jax.device_get(ldc1_2.replace(phi0=0.01, gamma0=np.pi - 0.01))
    samples = {k: getattr(best, k) + 0.1 * generator.normal(size=shape) for k in je.PARAMETERS}
    samples["phi0"] %= 2 * np.pi
    samples["gamma0"] += np.pi * generator.integers(2, size=shape)
    folded = fold_samples(samples, PriorDensity(PRIOR.replace(spin=float(best.spin))), best)
    for name in ("phi0", "gamma0"):
        assert np.median(folded[name]) == pytest.approx(float(getattr(best, name)), abs=0.02)
        assert folded[name].std() == pytest.approx(0.1, rel=0.1)
    assert {name for name, values in folded.items() if np.ptp(values) == 0} == {"spin"}

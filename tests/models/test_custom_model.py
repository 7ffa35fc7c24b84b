"""Models defined outside the package give consistent waveforms, forecasts and likelihoods."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri._jax.split_complex import SplitComplex
from jaxemri.models.registry import build_model, describe_model, fingerprint_model
from jaxemri.waveform.harmonics import Multiplets

from support.custom_model import DragModel, make_drag_source

DURATION = 2**16 * 60.0
RANGES = {"m1": (9.9e5, 1.01e6), "m2": (24, 26), "chi": (0.7, 0.9), "drag": (0.05, 0.15)}
RANGES["f0"] = (0.99e-3, 1.01e-3)


class MultipoleModel(DragModel):
    """Seven sidebands and two complex multipoles, with polarisations that differ by multiplet."""

    strengths: jax.Array = eqx.field(default_factory=lambda: jnp.array([1.0, 0.6]))

    def list_harmonics(self, sparse):
        indices = jnp.array([[2.0, 3.0]]), jnp.array([[2.0, 3.0]])
        return Multiplets(*indices, jnp.ones((1, 2)), max_m=3)

    def compute_amplitudes(self, source, orbit, multiplets):
        quadrupole = super().compute_amplitudes(source, orbit, multiplets)[0]
        padded = jnp.concatenate([0.2 * quadrupole[:, 2:3], quadrupole, quadrupole[:, 3:4] / 2], 1)
        phase = jnp.exp(3e3j * orbit.frequencies[0] * np.array([1, -2])[:, None, None, None])
        return self.strengths[:, None, None, None] * phase * padded

    def compute_polarisations(self, source, multiplets):
        quadrupole = super().compute_polarisations(source, multiplets).complex()
        first = jnp.pad(quadrupole, [(0, 0), (0, 0), (0, 0), (1, 1)], "edge")
        parity = jnp.cos(np.pi * multiplets.l)[:, None]
        second = first * jnp.cos(source.spin_theta - source.sky_theta) * parity
        return SplitComplex.from_complex(jnp.concatenate([first + 0 * second, second], 1))


class AKSubclass(je.AK):
    pass


@pytest.fixture(scope="module", params=[DragModel(), MultipoleModel()], ids=["real", "multipole"])
def model(request):
    return request.param


def simulate_signal(source, model, **options):
    return je.simulate(source, dt=60.0, duration=DURATION, model=model, **options)


def test_snr_matches_fft(model):
    source = make_drag_source()
    signal = simulate_signal(source, model)
    snr = je.snr(source, duration=DURATION, model=model)
    assert float(snr**2 / je.inner_product(signal, signal)) == pytest.approx(1, 2e-3)


def test_strain_matches_direct_sum_of_tracks(model):
    source, t = make_drag_source(), np.arange(2048) * 15.0
    orbit = model.solve_inspiral(source, t[0], t[-1], 32)(jnp.asarray(t))
    multiplets = jax.tree.map(lambda leaf: leaf[0], model.list_harmonics(sparse=False))
    cycles = multiplets.combine_fundamentals(
        orbit.phase_cycles + model.get_initial_phases(source)[:, None]
    )
    tracks = model.compute_amplitudes(source, orbit, multiplets) * np.exp(2j * np.pi * cycles)
    factors = model.compute_polarisations(source, multiplets).complex()
    right, left = (factors[..., None] * tracks).sum((1, 2, 3))
    expected = np.real([(right + left) / 2, (right - left) / 2j])
    actual = je.strain(source, t, model=model)
    np.testing.assert_allclose(actual, expected, atol=1e-6 * abs(expected).max())


def test_fisher_matrix_matches_finite_differences(model):
    source = make_drag_source()
    steps = {"drag": 1e-6, "f0": 1e-11, "sky_phi": 1e-4, "spin_theta": 1e-4, "distance": 1e-5}

    def compute_difference(name):
        values = getattr(source, name) + steps[name] * np.array([0.5, -0.5])
        upper, lower = (simulate_signal(source.replace(**{name: x}), model) for x in values)
        return upper.without(lower)

    differences, sizes = [compute_difference(name) for name in steps], list(steps.values())
    matrix = np.array([[je.inner_product(a, b) for a in differences] for b in differences])
    expected = np.sqrt(np.diag(np.linalg.inv(matrix / np.outer(sizes, sizes))))
    sigma = je.fisher(source, parameters=list(steps), duration=DURATION, model=model).sigma
    np.testing.assert_allclose(sigma.values, expected, rtol=5e-3)
    assert sigma.drag == sigma.values[0]


def test_likelihood_matches_fft_and_maximiser_recovers_angles(model):
    source = make_drag_source()
    signal = simulate_signal(source, model)
    data = simulate_signal(source, model, key=jax.random.key(0))
    likelihood = je.Likelihood(data, je.Prior(model=model, **RANGES))
    expected = je.inner_product(data, signal) - je.inner_product(signal, signal) / 2
    assert expected > 100 and abs(likelihood(source) - expected) < 0.3

    wrong_angles = source.replace(spin_theta=2.5, spin_phi=1.0, radial_phase0=3.0, distance=7.0)
    rho, best = likelihood.maximize(wrong_angles)
    assert type(best) is type(source) and best.drag == source.drag
    assert 2 * expected - 0.6 < rho < 2 * expected + 25
    assert je.overlap(signal, best, model=model) > 0.98


def test_source_defaults_to_its_own_model_and_keeps_its_parameters():
    source = make_drag_source()
    moved = je.at_time(source, 1e6)
    assert moved.drag == 0.1 and moved.f0 == pytest.approx(float(je.trajectory(source, 1e6).f))
    assert je.plunge_time(moved) == pytest.approx(float(je.plunge_time(source)), 1e-9)
    assert je.Prior(model=DragModel(), **RANGES).sample(jax.random.key(0), 3).drag.shape == (3,)


def test_source_of_another_model_is_rejected():
    with pytest.raises(je.InputError, match="takes a Source, not a DragSource"):
        je.snr(make_drag_source(), duration=DURATION, model=je.AK())


def test_extra_parameter_without_a_model_is_rejected(ldc1_2):
    class ExtendedSource(je.Source):
        charge: jax.Array = je.declare_field(je.Parameter())

    with pytest.raises(je.InputError, match="no model has source_class = ExtendedSource"):
        je.plunge_time(ExtendedSource(**ldc1_2.to_dict(), charge=0.1))


def test_settings_and_fingerprints_identify_class_and_array_values():
    models = [je.AK(3), AKSubclass(3), MultipoleModel(), MultipoleModel(jnp.array([1.0, 0.5]))]
    assert len({fingerprint_model(model) for model in models}) == len(models)
    for model in models:
        assert eqx.tree_equal(build_model(json.loads(json.dumps(describe_model(model)))), model)

"""The trajectory, strain and TDI against the data challenges' own programs, and against physics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je

from support import FIXTURES, LDC_MODEL, REFERENCE, get_reference_source

each_source = pytest.mark.parametrize("name", REFERENCE)


def worst_share_of_peak(ours, theirs):
    """Ours is (channel, window, time), and the reference (window, channel, time)."""
    error = np.abs(np.swapaxes(ours, 0, 1) - theirs).max((1, 2))
    return (error / np.abs(theirs).max((1, 2))).max()


@each_source
def test_trajectory(name):
    t, nu, e, *phases = np.load(FIXTURES / f"{name}.npz")["traj"]
    path = je.trajectory(get_reference_source(name), t)
    np.testing.assert_allclose([path.phi, path.gamma, path.alpha], phases, rtol=0, atol=1e-5)
    np.testing.assert_allclose(path.nu, nu, rtol=1e-10)
    np.testing.assert_allclose(path.e, e, atol=1e-10)
    assert f"nu = {nu.min():.7g} to {nu.max():.7g} Hz\n" in repr(path)


@each_source
def test_plunge_time(name):
    expected, found = REFERENCE[name]["t_plunge"], je.plunge_time(get_reference_source(name))
    assert found > 62914560 if expected is None else abs(found - expected) < 1


@each_source
@pytest.mark.parametrize(
    ("model", "array"), [(LDC_MODEL, "h_ldc"), (je.AK(5, l=(2,)), "h_l2"), (je.AK(20), "h_n20")]
)
def test_strain(name, model, array):
    reference = np.load(FIXTURES / f"{name}.npz")
    ours = je.strain(get_reference_source(name), reference["t"], model=model)
    assert worst_share_of_peak(ours, reference[array]) < 1e-5


@each_source
def test_tdi(name):
    reference = np.load(FIXTURES / f"{name}.npz")
    ours = je.tdi(get_reference_source(name), reference["t"], model=LDC_MODEL)
    assert worst_share_of_peak(ours, reference["xyz_ldc"]) < 3e-4


def test_order_of_times_does_not_matter():
    reference = np.load(FIXTURES / "early_plunge.npz")
    t, source = reference["t"], get_reference_source("early_plunge")
    order = np.random.default_rng(0).permutation(t.size)
    shuffled = je.tdi(source, t.ravel()[order], model=LDC_MODEL, channels="AET")
    x, y, z = np.reshape(je.tdi(source, t, model=LDC_MODEL), (3, -1))[:, order]
    expected = [(z - x) / 2**0.5, (x - 2 * y + z) / 6**0.5, (x + y + z) / 3**0.5]
    np.testing.assert_allclose(shuffled, expected, atol=1e-6 * np.abs(x).max())


@each_source
def test_the_same_orbit_from_its_plunge(name):
    """Backwards from the plunge, the solution returns to the reference's."""
    source = get_reference_source(name)
    end = je.at_time(source, 1e9)
    values = {k: v for k, v in end.to_dict().items() if k not in ("e0", "nu0", "t_ref")}
    again = je.Source.from_plunge(e_plunge=end.e0, t_plunge=end.t_ref, **values)
    assert abs(je.plunge_time(again) - je.plunge_time(source)) < 1e-3
    t, nu, _, *phases = np.load(FIXTURES / f"{name}.npz")["traj"]
    path = je.trajectory(again, t)
    np.testing.assert_allclose(path.nu, nu, rtol=1e-9)
    errors = np.array([path.phi, path.gamma, path.alpha]) - phases
    assert np.abs(np.sin(errors / 2)).max() < 1e-4


def test_the_signal_stops_at_the_plunge():
    source = get_reference_source("early_plunge")
    t = REFERENCE["early_plunge"]["t_plunge"] + 15.0 * (np.arange(1536) - 700.5).reshape(3, -1)
    h = np.reshape(je.strain(source, t, model=LDC_MODEL), (2, -1))
    assert np.all(h[:, :701] != 0)
    assert np.all(h[:, 701:] == 0)


@pytest.mark.parametrize("e0", [0.0, 0.05, 0.3, 0.6, 0.8])
def test_the_default_model_keeps_the_power(e0):
    """Even when weighted by f^6, as the steepest noise would weight it."""
    source = get_reference_source("ldc1_2").replace(e0=e0, nu0=2e-4 * (1 - e0**2) ** 1.5)
    t = 15.0 * np.arange(2**15)
    default, every = (je.strain(source, t, model=model) for model in (je.AK(), je.AK(250)))
    weight = np.fft.rfftfreq(len(t)) ** 6

    def compute_power(h):
        return np.sum(weight * np.abs(np.fft.rfft(h * np.blackman(len(t)) ** 2)) ** 2)

    assert compute_power(every - default) < 1e-3 * compute_power(every)


def test_too_eccentric_source_is_an_error_or_nan():
    source = get_reference_source("ldc1_2").replace(e0=0.97, nu0=3e-6)
    t = 15.0 * np.arange(2**15)
    with pytest.raises(je.InputError, match="too eccentric"):
        je.strain(source, t)
    assert np.isnan(jax.jit(lambda source: je.strain(source, t[:8]))(source)).all()
    assert je.status(source, duration=1e6).name == "too_eccentric"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"e0": 1.0}, r"e0 must be in \[0, 1\)"),
        ({"spin": 1.2}, "spin must be"),
        ({"M": -1.0}, "M must be positive"),
        ({"mu": 1e7}, "must be smaller than M"),
        ({"nu0": np.nan}, "nu0 must be"),
        ({"ecl_lat": 2.0}, "latitude"),
        ({"lam": "2"}, "real number"),
        ({"nu0": np.float32(7e-4)}, "float64"),
        ({"spn": 0.5}, "did you mean 'spin'"),
    ],
)
def test_invalid_parameters_are_rejected(ldc1_2, change, message):
    with pytest.raises(je.InputError, match=message):
        ldc1_2.replace(**change)


def test_float32_times_are_rejected(ldc1_2):
    with pytest.raises(je.InputError, match="t is float32"):
        je.strain(ldc1_2, jnp.arange(8, dtype=jnp.float32))


def test_invalid_batch_element_gets_a_status(ldc1_2):
    batch = ldc1_2.replace(e0=[0.2, 1.5, 0.2], nu0=[7e-4, 7e-4, 5e-3])
    names = je.status(batch, duration=je.HALF_YEAR).name
    assert list(names) == ["ok", "invalid_parameters", "already_plunged"]
    good, invalid, plunged = je.plunge_time(batch)
    assert good > 0 and np.isnan(invalid) and plunged == 0


def test_at_time_broadcasts_times_with_a_batch(ldc1_2):
    sources, times = ldc1_2.replace(e0=[0.1, 0.2, 0.3]), np.array([[-1e6], [2e6]]) + np.arange(3)
    moved = je.at_time(sources, times)
    np.testing.assert_array_equal(moved.t_ref, times)
    expected = je.at_time(sources[2], times[1, 2])
    np.testing.assert_allclose(jax.tree.leaves(moved[1, 2]), jax.tree.leaves(expected), rtol=1e-8)
    with pytest.raises(je.InputError, match="does not broadcast"):
        je.at_time(sources, np.zeros(2))

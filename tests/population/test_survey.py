"""Mock catalogues and the selection function, on computed SNRs."""

import shutil

import equinox as eqx
import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxemri as je
import jaxemri.population as jp
from jaxemri.population import injections, mock
from jaxemri.population.tails import suppress_undetectable_tails

from support import BABAK_M1, FIXTURES, requires_babak_m1

POPULATION, TRUTH = jp.paper_population()


def create_paper_survey(rule="akk"):
    plunge = {"akk": je.KerrPlunge(), "aks": je.SchwarzschildPlunge()}[rule]
    cosmology = je.Cosmology.flat(70.96, 0.27)
    return jp.Survey(
        detector=je.LongWavelengthTianQin(), model=je.AK(plunge=plunge), cosmology=cosmology
    )


SURVEY = create_paper_survey()


def draw_plunges(rate, seed=0, population=POPULATION, **truth):
    truth = TRUTH | {"rate": rate} | truth
    return jp.draw_plunges(population, truth, SURVEY, key=jax.random.key(seed))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    jp.Selection(POPULATION, SURVEY, directory).integral(2048)
    return directory


@eqx.filter_jit
def compute_fraction_and_error(population, integral, hyper):
    fraction = jax.numpy.exp(integral.log_product(population(hyper)))
    return fraction, fraction * integral.compute_variance(population(hyper)) ** 0.5


def test_plunges_are_uniform_in_time_and_isotropic():
    plunges = draw_plunges(4000)
    uniform = {
        "t": plunges["t_plunge"] / SURVEY.duration,
        "sky": (1 + np.sin(plunges["ecl_lat"])) / 2,
        "spin": (1 + np.cos(plunges["theta_k"])) / 2,
    } | {name: plunges[name] / (2 * np.pi) for name in ("ecl_lon", "phi_k", "alpha0")}
    assert min(stats.kstest(u, "uniform").pvalue for u in uniform.values()) > 0.002
    np.testing.assert_allclose(np.corrcoef(list(uniform.values())), np.eye(6), atol=0.03)
    assert len(plunges["z"]) == pytest.approx(20_000, abs=500)


def test_light_sources_get_finite_snrs_in_their_own_order():
    # Traced back, some of these orbits become nearly unbound or meet the plunge rule again.
    survey, plunges = create_paper_survey("aks"), draw_plunges(60, alpha1=-3.0)
    plunges["e_plunge"] = np.linspace(0.17, 0.2, len(plunges["z"]))
    snr = survey.snr(plunges)
    first = survey.snr({name: values[:3] for name, values in plunges.items()})
    assert np.isfinite(snr).all() and np.median(snr) > 0  # a few live only within a gap
    np.testing.assert_allclose(first, snr[:3], rtol=1e-9)


def test_extrapolated_snr_matches_computed_snr_near_threshold(cache):
    selection = jp.Selection(POPULATION, SURVEY, cache)
    injector = selection._injector
    block = injector.draw_block(selection._proposal, 0) | dict(selection._injections)
    horizons = {snr: injector.find_horizon(block, snr) for snr in (14.0, 16.0)}
    errors = [
        injector.compute_snr(block, z) - injector.extrapolate_snr(block, z)
        for z in horizons.values()
    ]
    min_z, max_z = injector.get_redshift_range(block)
    crossing = (horizons[16.0] > min_z + 1e-3) & (horizons[14.0] < max_z - 1e-3)
    assert crossing.mean() > 0.5
    # Counts go as SNR^2, so this keeps their bias under 0.07%, a third of the usual noise.
    assert abs(np.mean(errors, 0)[crossing].mean()) < 5e-3
    assert np.abs(errors)[:, crossing].mean() < 0.03


def assert_matches_plain_injections(population, selection, **changes):
    # These populations are near, so that many of the plain injections are detected.
    changes |= {"mu_z": 0.8, "sigma_z": 0.7}
    found = SURVEY.detection_probability(SURVEY.snr(draw_plunges(1200, 1, population, **changes)))
    hyper = {name: (TRUTH | changes)[name] for name in population.names}
    fraction, error = compute_fraction_and_error(population, selection.integral(2048), hyper)
    assert error < 0.04 * fraction
    assert fraction == pytest.approx(found.mean(), abs=3 * np.hypot(error, stats.sem(found)))


def test_selection_matches_plain_injections(cache):
    assert_matches_plain_injections(POPULATION, jp.Selection(POPULATION, SURVEY, cache))


@pytest.mark.slow
def test_selection_follows_inferred_spins_and_companion_masses():
    population = jp.paper_population(
        spin=jp.Family(dist.Beta, concentration1="a", concentration0=1.0),
        mu_source=jp.Family(jp.BrokenPowerLaw, alpha1=0, alpha2="s", b=0, low=5, high=40),
        priors={"a": dist.Uniform(1, 5), "s": dist.Uniform(-3, 3)},
    )[0]
    assert_matches_plain_injections(population, jp.Selection(population, SURVEY), a=2.0, s=-0.5)


def test_stored_selection_is_reused_and_extended_without_changing_results(cache, monkeypatch):
    first = jp.Selection(POPULATION, SURVEY, cache).integral(2048)
    longer = jp.Selection(POPULATION, SURVEY, cache).integral(4096)
    assert longer.log_weight.size == 2 * first.log_weight.size
    monkeypatch.setattr(injections.Injector, "compute_block", None)
    again = jp.Selection(jp.paper_population(2)[0], create_paper_survey(), cache)
    assert again.injections == 4096
    np.testing.assert_array_equal(again.integral(2048).log_weight, first.log_weight)


def test_selection_key_changes_with_each_input():
    def replace_survey(**changes):
        names = ("detector", "duration", "threshold", "model", "cosmology")
        return POPULATION, jp.Survey(**{k: getattr(SURVEY, k) for k in names} | changes)

    cases = [
        replace_survey(),
        replace_survey(detector=je.LongWavelengthTianQin(schedule=False)),
        replace_survey(detector=je.TianQin()),
        replace_survey(detector=[SURVEY.detector, je.LISA()]),
        replace_survey(duration=4 * je.YEAR),
        replace_survey(threshold=20.0),
        replace_survey(model=je.AK()),
        replace_survey(model=je.AK(5, plunge=je.KerrPlunge())),
        replace_survey(cosmology=je.Cosmology()),
        (jp.paper_population(mu_source=11.0)[0], SURVEY),
        (jp.paper_population(spin=dist.Uniform(0.95, 0.998))[0], SURVEY),
        (jp.paper_population(z=dist.Uniform(0.0, 3.0))[0], SURVEY),
    ]
    assert len({jp.Selection(*case).key for case in cases}) == len(cases)
    with pytest.raises(je.InputError, match="another survey"):
        jp.Selection(*cases[0]).require_valid_for(*cases[5])


def test_selection_key_never_changes():
    """Users' cached files are found by it."""
    assert jp.Selection(POPULATION, SURVEY).key == "2b2785ee7b8de905f323"


@pytest.mark.parametrize(
    ("old", "new"),
    [("threshold = 15", "threshold = 16"), ("h0 = 70", "h0 = 71"), ("high = 2e6", "high = 3e6")],
)
def test_version_1_file_of_another_survey_is_not_used(old, new, tmp_path):
    config = (FIXTURES / "released/population.toml").read_text()
    (tmp_path / "study.toml").write_text(config.replace(old, new))
    study = jp.Study.read(tmp_path / "study.toml")
    cache = shutil.copytree(FIXTURES / "released/selection-1", tmp_path / "cache")
    assert jp.Selection(study.population, study.survey, cache).injections == 0


def test_checkpoints_resume_only_the_same_plunges(tmp_path):
    for seed in (0, 1, 0):
        plunges = {name: values[:20] for name, values in draw_plunges(10, seed).items()}
        snr = SURVEY.snr(plunges, checkpoints=je.Checkpoints(tmp_path))
        np.testing.assert_array_equal(snr, SURVEY.snr(plunges))
    assert len(list(tmp_path.iterdir())) == 2


def test_damaged_or_outdated_file_is_not_used(cache, tmp_path):
    stored = jp.Selection(POPULATION, SURVEY, cache).path
    copy, arrays = tmp_path / stored.name, dict(np.load(stored))
    for changes, usable in (
        ({}, True),
        ({"snr": 1.001 * arrays["snr"]}, False),
        ({"format_version": 0}, False),
    ):
        np.savez(copy, **arrays | changes)
        assert bool(jp.Selection(POPULATION, SURVEY, tmp_path).injections) == usable
    copy.write_bytes(stored.read_bytes()[:5000])
    assert jp.Selection(POPULATION, SURVEY, tmp_path).injections == 0


def test_tail_of_imprecise_event_is_suppressed_beyond_horizon(cache):
    # Light sources are seen only nearby, but the second of these allows any redshift above 0.2.
    covariances = [np.diag([1, sigma**2]) for sigma in (0.03, 0.25)]
    events = jp.GaussianEvents(["M", "inverse_dist_gpc"], [[5e4, 0.5]] * 2, covariances)
    plain = events.integrals(POPULATION, SURVEY.cosmology, 32)
    integral = jp.Selection(POPULATION, SURVEY, cache).integral(2048)
    cut = suppress_undetectable_tails(plain, integral, POPULATION.schema)
    np.testing.assert_array_equal(cut.log_weight[..., 0], plain.log_weight[..., 0])
    kept, z = np.exp(cut.log_weight - plain.log_weight)[..., 1], plain.points["z"][..., 1]
    assert (z > 2.5).any() and np.all(kept[z > 2.5] < 1e-3) and np.all(kept[z < 0.4] == 1)


def test_centres_scatter_with_the_fisher_covariance_and_with_the_snr():
    plunges = {name: np.repeat(values[:1], 20_000) for name, values in draw_plunges(10).items()}
    rng = np.random.default_rng(0)
    correlation = np.array([[1, 0.2, 0, 0], [0.2, 1, 0.9, 0], [0, 0.9, 1, -0.2], [0, 0, -0.2, 1]])
    sigma, snr = np.array([0.1, 1e-6, 1e-6, 1e-4]), np.full(20_000, 20.0)
    errors = np.tile(correlation * np.outer(sigma, sigma), (20_000, 1, 1))
    noise = rng.standard_normal(20_000)
    events = mock.draw_events(plunges, SURVEY, errors, snr, snr + noise, rng)
    np.testing.assert_allclose(events.centre.std(0), events.sigma[0], rtol=0.02)
    measured = np.corrcoef(np.c_[events.centre, noise].T)
    np.testing.assert_allclose(measured[:4, :4], correlation, atol=0.025)
    np.testing.assert_allclose(measured[4, :4], [1 / (20 * 0.1), 0, 0, 0], atol=0.025)


def read_m1_plunges():
    """Return the one-year catalogue five times, with plunge times spread over the survey."""
    rows = np.tile(np.genfromtxt(BABAK_M1, delimiter=",", names=True), 5)
    columns = {"M_source": "M_source", "z": "z", "spin": "SMBHspin", "e_plunge": "ePlunge"}
    columns |= {"cos_lam": "cosLambda", "ecl_lon": "phiSky", "phi_k": "phiSpin"}
    columns |= {"phi0": "phiPlunge", "gamma0": "gamPlunge", "alpha0": "alpPlunge"}
    return {name: rows[column] for name, column in columns.items()} | {
        "mu_source": np.full(len(rows), 10.0),
        "ecl_lat": np.arcsin(rows["costhetaSky"]),
        "theta_k": np.arccos(rows["costhetaSpin"]),
        "t_plunge": np.random.default_rng(0).uniform(0, SURVEY.duration, len(rows)),
    }


@requires_babak_m1
@pytest.mark.parametrize(("rule", "expected"), [("akk", 371), ("aks", 168)])
def test_m1_catalogue_gives_documented_counts(rule, expected):
    """A change of 2% in every SNR fails this. docs/population.md compares with the paper."""
    survey = create_paper_survey(rule)
    count = survey.detection_probability(survey.snr(read_m1_plunges())).sum()
    assert count == pytest.approx(expected, rel=0.03)

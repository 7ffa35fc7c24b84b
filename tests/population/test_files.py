"""Config files and files of events."""

import numpy as np
import pytest

import jaxemri as je
import jaxemri.population as jp

from support import EXAMPLES

EXAMPLE = (EXAMPLES / "population-akk-1.toml").read_text()
GAUSSIANS = """event,M,sigma_M,dist_gpc,sigma_dist_gpc,corr_M_dist_gpc,z
a,400000,2.5,3.5,0.25,-0.5,0.6
b,900000,4.5,7.5,0.75,0.25,1.1
"""
SAMPLES = """event,M_source,z,prior
a,200000,0.5,1.5
b,300000,1.5,2.5
a,210000,0.4,1.4
b,310000,1.4,2.4
b,320000,1.3,2.3
"""


def write_file(directory, text, name="events.csv", encoding="utf-8"):
    (directory / name).write_text(text, encoding=encoding)
    return directory / name


@pytest.mark.parametrize("rule, plunge", [("akk", je.KerrPlunge), ("aks", je.SchwarzschildPlunge)])
@pytest.mark.parametrize("model", [1, 2])
def test_examples_match_paper_population(rule, plunge, model):
    study = jp.Study.read(EXAMPLES / f"population-{rule}-{model}.toml")
    population, truth = jp.paper_population(model)
    assert study.truth == truth and isinstance(study.survey.model.plunge, plunge)
    assert study.population.ranges == population.ranges
    for name in "M_source", "z":
        ours, papers = (each.distribution(name, truth) for each in (study.population, population))
        x = np.linspace(*population.ranges[name], 5)
        np.testing.assert_array_equal(ours.log_prob(x), papers.log_prob(x))
    for name, prior in population.priors.items():
        read = study.population.priors[name]
        assert (read.low, read.high) == (prior.low, prior.high)


def test_config_network_can_be_overridden(tmp_path):
    text = EXAMPLE.replace("\n[detector]", '\n[[detector]]\nname = "lisa"\n[[detector]]')
    path = write_file(tmp_path, text, "study.toml")
    for changes, kinds in (
        ({}, [je.LISA, je.LongWavelengthTianQin]),
        ({"name": "taiji"}, [je.Taiji]),
    ):
        assert list(map(type, jp.Study.read(path, changes).survey.detector.detectors)) == kinds


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("[priors]", "[prior]", "did you mean 'priors'"),
        ("threshold =", "treshold =", "did you mean 'threshold'"),
        ("years = 5", 'years = "5"', "must be a number"),
        ("years = 5", "years =\xa05", r"line 5, .*'years =\\xa05"),
        ("years = 5", "years = 0", "years must be above 0"),
        ("min_ess", "miness", "did you mean 'min_ess'"),
        ("chains = 4", "chains = 1", "chains must be an integer from 2"),
        ('"BrokenPowerLaw"', '"BrokenPowerlaw"', "did you mean 'BrokenPowerLaw'"),
        ('"BrokenPowerLaw"', '"nowhere:law"', "cannot import"),
        ('loc = "mu_z"', 'lo = "mu_z"', "z in .population.: unknown name 'lo'"),
        ('b = "b"\n', "", "missing a required argument: 'b'"),
        ("b = [0, 1]", "b = [1, 0]", "lower end first"),
        ("b = [0, 1]", "b = 0.5", r"b in \[priors\]: expected \[low, high\]"),
        ("b = [0, 1]", 'b = {distribution = "Normal", scale = -1}', r"b in \[priors\]"),
        ("b = 0.5", "b = 1.5", "outside its prior"),
        ("b = 0.5", "", r"\[truth\] lacks b"),
        ("h0 = 70.96", "", "both h0 and omega_m"),
        ('name = "tianqin-long-wavelength"', "", "needs a name"),
        ("[fit]", "[[fit]]", "can be only one"),
    ],
)
def test_invalid_config_error_names_cause(tmp_path, old, new, message):
    assert old in EXAMPLE
    with pytest.raises(je.InputError, match=message):
        jp.Study.read(write_file(tmp_path, EXAMPLE.replace(old, new), "study.toml"))


@pytest.mark.parametrize(
    "text, encoding",
    [
        (GAUSSIANS, "utf-8"),
        ("My events\n\n" + GAUSSIANS.replace(",", ";").replace(".", ","), "utf-8-sig"),
        (GAUSSIANS.replace("sigma_M,dist_gpc", "SIGMA_M,Dist Gpc").replace(",", "\t"), "utf-16"),
        (GAUSSIANS.replace("-0.5", "\u22120.5").replace("400000", "\uff1400000"), "utf-8"),
        (GAUSSIANS.replace("-0.5", "\u22120.5"), "utf-8"),
        (GAUSSIANS.replace("z\n", "z\n,Msun,Msun,Gpc,Gpc,-,-\n"), "utf-8"),
        (GAUSSIANS, "utf-16-le"),
        (
            GAUSSIANS.replace(",dist_gpc", ",dist_gpc [Mpc]")
            .replace(",3.5,", ",3500,")
            .replace(",7.5,", ",7500,"),
            "utf-8",
        ),
    ],
)
def test_gaussian_events_are_read_in_any_dialect(tmp_path, text, encoding):
    events = jp.read_events(write_file(tmp_path, text, encoding=encoding))
    assert events.coordinates == ("dist_gpc", "M") and events.labels == ("a", "b")
    np.testing.assert_allclose(events.centre, [[3.5, 4e5], [7.5, 9e5]])
    np.testing.assert_allclose(events.covariance[0], [[0.0625, -0.3125], [-0.3125, 6.25]])


def test_samples_are_grouped_by_event(tmp_path):
    events = jp.read_events(write_file(tmp_path, SAMPLES))
    assert events.labels == ("a", "b")
    np.testing.assert_array_equal(
        events.samples["z"][:, 0].T, [[0.5, 0.4, np.nan], [1.5, 1.4, 1.3]]
    )
    np.testing.assert_allclose(np.exp(events.ln_prior), 1 + events.samples["z"])


@pytest.mark.parametrize(
    "text, message",
    [
        (GAUSSIANS.replace("7.5", "far"), "line 3: dist_gpc is 'far'"),
        (GAUSSIANS.replace("4.5", "-4.5"), "sigma_M of event b must be positive"),
        (GAUSSIANS.replace("-0.5", "-1.5"), "event a needs .* positive-definite"),
        (GAUSSIANS.replace("corr_M_dist_gpc", "corr_M_dist"), "did you mean 'corr_M_dist_gpc'"),
        (GAUSSIANS.replace("corr_M_dist_gpc", "corr_M_z"), "needs the columns z and sigma_z"),
        (GAUSSIANS.replace("b,", "a,"), "event a has several rows"),
        (GAUSSIANS.replace(",z", ",format_version"), "format_version is"),
        (GAUSSIANS.splitlines()[0], "no rows"),
        (GAUSSIANS + "Total,1300000,7,11,1,-0.25,1.7\n", "line 4: 'Total' is no event"),
        (
            SAMPLES.replace("event", "spin").replace("a,", "0,").replace("b,", "1,"),
            "column 'event'",
        ),
        (SAMPLES.replace("prior", "weight"), "events need M, sigma_M"),
    ],
)
def test_invalid_event_file_error_names_cause(tmp_path, text, message):
    with pytest.raises(je.InputError, match=message):
        jp.read_events(write_file(tmp_path, text))

"""Results print as a few readable lines, with units."""

import jax
import numpy as np
import pytest

import jaxemri as je
import jaxemri.population as jp
from jaxemri.inference.mcmc import Chains, Diagnostics

from support import EXAMPLES


def create_gapped_data():
    values = np.zeros((2, 5760))
    values[:, 100:140] = np.nan
    return je.Data(values, dt=15.0, detector=je.Taiji(generation=2))


def create_events():
    return jp.GaussianEvents(["z", "M"], [[0.5, 1e6], [1.5, 3e5]], [np.diag([1e-2, 1])] * 2)


def create_mock():
    snr = np.array([3.0, 20.0, 45.5])
    return jp.MockCatalogue({}, snr, snr, snr > 15, create_events())


def create_hyperposterior():
    draws = np.linspace(0, 100, 404).reshape(4, -1)
    checks = Diagnostics({"b": 1.001, "rate": 1.004}, {"b": 1200.0, "rate": 1500.0}, 0, 404)
    return jp.Posterior(Chains({"b": draws, "rate": 10 * draws}, {}), checks, {}, None, 7, None)


@pytest.mark.parametrize(
    ("create_value", "phrases"),
    [
        (
            lambda: je.Prior(
                mu={"log_uniform": (5, 50)},
                M=1e6,
                spin=(0, 1),
                e0=(0.1, 0.2),
                nu0=(6e-4, 8e-4),
                t_plunge=(1e7, np.inf),
            ),
            ["mu = 5 to 50 Msun, log_uniform", "M = 1000000 Msun\n", "to inf s, only a cut"],
        ),
        (
            create_gapped_data,
            ["5,760 samples of AE at 15 s", "Taiji, TDI generation 2", "1, 600 s in"],
        ),
        (lambda: je.Status(np.array([0, 0, 3])), ["1 already_plunged, 2 ok"]),
        (lambda: je.Status(np.array(3)), ["already_plunged: the orbit has plunged"]),
        (lambda: je.Cosmology.flat(70, 0.3), ["H0 = 70 km/s/Mpc", "z = 1 at 6.608 Gpc"]),
        (lambda: je.read_catalogue(EXAMPLES / "catalogue.csv"), ["8 rows, 0 of them bad", "Msun"]),
        (lambda: jp.paper_population()[0], ["alpha1=alpha1", "Uniform(low=0.96, high=0.998)"]),
        (lambda: jp.Survey(detector=je.TianQin()), ["5 years, above SNR 15", "H0 = 67.66"]),
        (lambda: jp.Study.read(EXAMPLES / "population-akk-1.toml"), ["rate = 1600", "Survey of"]),
        (create_events, ["2 events", "M = 3e+05 to 1e+06 Msun"]),
        (lambda: jp.SampledEvents([{"z": [1, 2], "prior": [1, 1]}]), ["1 event, as 2 samples"]),
        (create_mock, ["3 plunges, 2 detected at SNR 20 to 45.5"]),
        (
            create_hyperposterior,
            ["b = 50 (16 to 84)", "(160 to 840) plunges a year", "at most 1.004"],
        ),
    ],
)
def test_repr_contains_values(create_value, phrases):
    text = repr(value := create_value())
    assert [phrase for phrase in phrases if phrase not in text] == [], text
    assert str(value) == text and "f64[" not in text and len(text.splitlines()) < 30


def test_traced_and_emptied_modules_still_print():
    for value in (create_gapped_data(), je.Status(np.array(0)), je.Cosmology.flat(70, 0.3)):
        texts = [repr(jax.tree.map(lambda _: None, value))]
        jax.eval_shape(lambda traced, texts=texts: texts.append(repr(traced)), value)
        assert all(text.startswith(f"{type(value).__name__}(") for text in texts)

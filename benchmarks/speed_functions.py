"""The cases of `speed.py` that call the library. Cases of one group share a process."""

import functools
import io
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from population_common import paper_survey
from speed_inputs import (
    CATALOGUE,
    LARGE,
    LONG_WAVES,
    MEDIUM,
    PAPER,
    SMALL,
    Case,
    key,
    write_catalogue,
)

import jaxemri as je
import jaxemri.population as jp


def make_group(topic, size, calls, count=None):
    """A case for each of `calls`, which map a name to its `prepare_call`."""
    label = f"{size.name}, {count:,} sources" if count else size.name
    for name, prepare_call in calls.items():
        yield Case(f"{name}: {label}", f"{topic} {size.name}", prepare_call, count or 1)


def list_orbit_cases(size, count):
    sources, t = partial(size.sources, count=count), np.linspace(0, size.duration, 100)
    calls = {
        "Source": lambda r: partial(je.Source, **size.parameters(r, count)),
        "Source.from_plunge": lambda r: partial(
            je.Source.from_plunge, **CATALOGUE.parameters(r, count), model=CATALOGUE.model
        ),
        "to_source_frame": lambda r: partial(je.to_source_frame, sources(r)),
        "from_source_frame": lambda r: partial(
            je.from_source_frame, **je.to_source_frame(sources(r))
        ),
        "to_ldc": lambda r: partial(je.to_ldc, sources(r)),
        "from_ldc": lambda r: partial(je.from_ldc, je.to_ldc(sources(r))),
        "trajectory at 100 times": lambda r: partial(je.trajectory, sources(r), t * r.random()),
        "plunge_time": lambda r: partial(je.plunge_time, sources(r)),
        "at_time": lambda r: partial(je.at_time, sources(r), size.duration * r.random()),
        "status": lambda r: partial(je.status, sources(r), duration=size.duration * r.random()),
        "Prior.sample": lambda r: partial(size.prior.sample, key(r), count or ()),
    }
    return make_group("orbits", size, calls, count)


def list_series_cases(size):
    calls = {
        "strain": lambda r: partial(je.strain, size.sources(r), size.t, model=size.model),
        "tdi": lambda r: partial(
            je.tdi, size.sources(r), size.t, detector=size.detector, model=size.model, channels="AE"
        ),
    }
    return make_group("series", size, calls)


def list_data_cases(size):
    def write_data(random):
        size.noise(random).write("data.h5")
        return "data.h5"

    calls = {
        "simulate": lambda r: partial(je.simulate, size.sources(r), key=key(r), **size.setting),
        "Data.write": lambda r: partial(size.noise(r).write, "data.h5"),
        "read": lambda r: partial(je.read, write_data(r)),
        "inner_product": lambda r: partial(je.inner_product, size.noise(r), size.noise(r)),
        "overlap": lambda r: partial(je.overlap, size.noise(r), size.noise(r)),
    }
    return make_group("data", size, calls)


def forecast(name, size, count=None):
    def prepare_call(random):
        return partial(getattr(je, name), size.sources(random, count), **size.setting)

    return make_group("forecasts", size, {name: prepare_call}, count)


def forecast_under_vmap(name, size, count):
    mapped = jax.jit(jax.vmap(lambda source: getattr(je, name)(source, **size.setting)))
    calls = {f"{name} under jit(vmap)": lambda r: partial(mapped, size.sources(r, count))}
    return make_group("forecasts", size, calls, count)


def list_catalogue_cases():
    for rows in (10, 10_000):
        yield Case(
            f"read_catalogue: {rows:,} rows",
            "catalogues",
            lambda r, rows=rows: partial(je.read_catalogue, write_catalogue(r, rows)),
            rows,
        )


STATISTICS = {
    "ln L": lambda source, likelihood: likelihood(source),
    "gradient of ln L": jax.jit(jax.grad(lambda source, likelihood: likelihood(source))),
    "13-D statistic": lambda source, likelihood: likelihood.maximize(source, 13),
    "10-D statistic": lambda source, likelihood: likelihood.maximize(source, 10),
    "8-D statistic": lambda source, likelihood: likelihood.maximize(source),
    "8-D statistic under jit(vmap)": jax.jit(
        lambda source, likelihood: jax.vmap(likelihood.maximize)(source)
    ),
    "7-D statistic": lambda source, likelihood: likelihood.maximize(source, 7, lags=1000),
}


def list_likelihood_cases(size, statistics):
    """`statistics` pairs a name with the size of its batch."""
    calls = {"Likelihood": lambda r: partial(je.Likelihood, size.noise(r), size.prior)}
    yield from make_group("likelihood", size, calls)
    for name, count in statistics:

        def prepare_call(random, name=name, count=count):
            sources = size.prior.sample(key(random), count or ())
            return partial(STATISTICS[name], sources, size.likelihood)

        yield from make_group("likelihood", size, {name: prepare_call}, count)


def for_other_samplers(size, count):
    @functools.cache
    def build_batched_likelihood():
        return je.BatchedLikelihood(size.likelihood, size.prior)

    def prepare_call(random):
        return partial(
            build_batched_likelihood().unit,
            random.random((count, len(build_batched_likelihood().names))),
        )

    return make_group("likelihood", size, {"BatchedLikelihood": prepare_call}, count)


def render_figure(plot, *arguments, **options):
    """A call that makes a figure and renders it."""
    return lambda: plot(*arguments, **options).savefig(io.BytesIO())


def list_figure_cases(size):
    def draw_masses(random):
        return np.geomspace(1e5, 1e7, 16) * random.uniform(1, 1.1)

    calls = {
        "horizon of 16 masses": lambda r: partial(je.horizon, draw_masses(r), **size.setting),
        "plot_horizon": lambda r: render_figure(
            je.plot_horizon, masses=draw_masses(r), duration=size.duration
        ),
        "plot_harmonics": lambda r: render_figure(
            je.plot_harmonics, size.sources(r), **size.setting
        ),
        "plot_ellipses": lambda r: render_figure(
            je.plot_ellipses, je.fisher(size.sources(r), **size.setting), ["M", "mu", "spin"]
        ),
    }
    return make_group("forecasts", size, calls)


def _evaluate_rastrigin(x):
    return -(x**2 - 10 * jnp.cos(2 * np.pi * x)).sum()


def list_swarm_cases():
    def prepare_call(random):
        edge = random.uniform(4, 6, 8)
        return partial(je.swarm, _evaluate_rastrigin, -edge, edge, key=key(random), runs=4)

    yield Case("swarm: 160,000 evaluations in 8 dimensions", "swarm", prepare_call, 160_000)


def list_population_cases():
    """One year of TianQin with the Schwarzschild cut-off, and for `infer` the paper's too."""

    @functools.cache
    def read_study():
        population, truth = jp.paper_population()
        survey = jp.Survey(detector=je.LongWavelengthTianQin(), duration=je.YEAR)
        return population, truth | {"rate": 3000.0}, survey

    @functools.cache
    def likelihood():
        population, _, survey = read_study()
        events = jp.mock_catalogue(*read_study(), key=jax.random.key(0)).events
        share = jp.Selection(population, survey).integral(4096)
        integrals = events.integrals(population, survey.cosmology)
        return jp.HierarchicalLikelihood(population, integrals, share, survey.years).compressed()

    def draw_hyperparameters(random):
        population, truth, _ = read_study()
        return {name: truth[name] * random.uniform(0.9, 1.1) for name in population.names}

    @functools.cache
    def fit(paper):
        population, truth, survey = (
            (*jp.paper_population(), paper_survey()) if paper else read_study()
        )
        events = jp.mock_catalogue(population, truth, survey, key=jax.random.key(0)).events
        selection = jp.Selection(population, survey)
        return partial(jp.infer, population, events, survey, selection=selection)

    calls = {
        "draw_plunges": lambda r: partial(jp.draw_plunges, *read_study(), key=key(r)),
        "mock_catalogue": lambda r: partial(jp.mock_catalogue, *read_study(), key=key(r)),
        "Selection of 4,096 injections": lambda r: partial(
            jp.Selection(*read_study()[::2]).integral, 4096
        ),
        "HierarchicalLikelihood": lambda r: partial(likelihood(), draw_hyperparameters(r)),
        "infer, one year": lambda r: partial(fit(False), key=key(r)),
        "infer, the paper's survey": lambda r: partial(fit(True), key=key(r)),
    }
    for name, prepare_call in calls.items():
        yield Case(f"population.{name}", "population", prepare_call)


def list_pipeline_cases(size):
    """Each call has new noise, and a new source at SNR 40."""
    results = {}

    def simulate_observation(random):
        source = size.prior.sample(key(random))
        return je.simulate(source, key=key(random), snr=40, **size.setting)

    def search(random):
        data = simulate_observation(random)
        call = partial(je.search, data, size.prior, key=key(random), calibrations="none")
        return lambda: results.update(search=(data, call()))

    def sample(random):
        data = simulate_observation(random)
        call = partial(je.sample, data, size.prior, start=data.sources[0], key=key(random))
        return lambda: results.update(sample=call())

    def compute_result(name, prepare_call, random):
        if name not in results:
            prepare_call(random)()
        return results[name]

    def time_frequency(random):
        data, found = compute_result("search", search, random)
        return render_figure(
            je.plot_time_frequency, data, [each.tracks for each in found.candidates]
        )

    calls = {
        "search": search,
        "search_time": lambda r: partial(je.search_time, size.noise(r), size.prior),
        "plot_time_frequency": time_frequency,
        "calibrate, 20 runs": lambda r: partial(
            je.calibrate, size.noise(r), size.prior, runs=20, calibrations=str(r.random())
        ),
        "sample": sample,
        "plot_posterior": lambda r: render_figure(
            je.plot_posterior, compute_result("sample", sample, r), ["M", "mu", "spin"]
        ),
    }
    return make_group("pipelines", size, calls)


def list_cases():
    yield from list_orbit_cases(SMALL, None)
    yield from list_orbit_cases(LARGE, 10_000)
    for size in (SMALL, MEDIUM, LARGE, PAPER):
        yield from list_series_cases(size)
    for size in (SMALL, LARGE):
        yield from list_data_cases(size)

    yield from forecast("snr", SMALL)
    yield from forecast("snr", SMALL, 10_000)
    yield from forecast("fisher", SMALL)
    yield from list_figure_cases(SMALL)
    for size, snrs, matrices in ((MEDIUM, 1000, 100), (LARGE, 100, 10), (PAPER, 512, 64)):
        yield from forecast("snr", size, snrs)
        yield from forecast("fisher", size, matrices)
    yield from forecast_under_vmap("snr", PAPER, 512)
    yield from forecast_under_vmap("fisher", PAPER, 64)
    for size in (CATALOGUE, LONG_WAVES):
        yield from forecast("snr", size, 256)
        yield from forecast("fisher", size, 32)
    yield from list_catalogue_cases()

    alone = ("ln L", "gradient of ln L", "13-D statistic", "10-D statistic")
    yield from list_likelihood_cases(
        SMALL, [*((name, None) for name in alone), ("8-D statistic", 10_000)]
    )
    yield from for_other_samplers(SMALL, 100)
    yield from list_likelihood_cases(MEDIUM, [("8-D statistic", 1000)])
    yield from list_likelihood_cases(LARGE, [("ln L", 32)])
    batches = [("ln L", 2048), ("8-D statistic", 2048), ("8-D statistic under jit(vmap)", 2048)]
    alone = [("ln L", None), ("8-D statistic", None), ("7-D statistic", None)]
    yield from list_likelihood_cases(PAPER, [*alone, *batches, ("7-D statistic", 128)])

    yield from list_swarm_cases()
    yield from list_population_cases()
    yield from list_pipeline_cases(SMALL)

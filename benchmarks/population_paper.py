"""The population paper's counts and half-widths, from the M1 catalogue and from its fitted model.

It also measures the bias of the paper's shortcut for selection, a horizon in the plane of mass and
redshift. The catalogue is the one-year M1 of Babak et al. (2017) as a CSV file.
"""

import argparse
import dataclasses

import jax
import numpy as np
from population_common import (
    PLUNGE_RULES,
    RESULTS,
    compute_half_widths,
    paper_survey,
    read_m1_plunges,
)

import jaxemri.population as jp
from jaxemri.population.integrals import Integrals


def create_horizon_selection(population, catalogue):
    """Selection as a step: every plunge nearer than the farthest detection of its mass is found.

    The paper multiplies that by a constant, which cancels from the likelihood.
    """
    masses = np.geomspace(*population.ranges["M_source"], 400)
    found = {name: catalogue.plunges[name][catalogue.detected] for name in ("M_source", "z")}
    similar = np.abs(np.log(found["M_source"] / masses[:, None])) < 0.5
    horizon = np.max(similar * found["z"], axis=1)
    z = horizon[:, None] * (np.arange(100) + 0.5) / 100
    points = {"M_source": np.broadcast_to(masses[:, None], z.shape), "z": z}
    with np.errstate(divide="ignore"):
        log_weight = np.log(points["M_source"] * horizon[:, None])
    *arrays, log_weight = (
        np.tile(x.ravel(), (2, 1))[..., None] for x in (*points.values(), log_weight)
    )
    points = dict(zip(points, arrays, strict=True))
    return Integrals.from_points(population.ranges, points, log_weight, np.array([2]))


def drop_spin(catalogue):
    """Remove the measured spin, as M1's heaviest sources are below the population's range."""
    events = catalogue.events
    without_spin = jp.GaussianEvents(
        events.coordinates[:3], events.centre[:, :3], events.covariance[:, :3, :3]
    )
    return dataclasses.replace(catalogue, events=without_spin)


def fit_population(title, population, catalogue, survey, selection, key):
    posterior = jp.infer(population, catalogue.events, survey, key=key, selection=selection)
    rows, widths = posterior.summary()["parameters"], compute_half_widths(posterior)
    cells = ", ".join(f"{k} {rows[k]['median']:.3f} +- {widths[k]:.3f}" for k in population.names)
    effort = f"{posterior.injections} injections, {posterior.diagnostics.draws} draws"
    print(f"{title}, {posterior.n_detected} events, {effort}: {cells}", flush=True)
    return [posterior.n_detected, *(widths[name] for name in population.names)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", metavar="babak2017_M1.csv")
    parser.add_argument("--repeats", type=int, default=7, help="catalogues for AKK's model 1")
    arguments = parser.parse_args()
    key = jax.random.key(1)
    for rule in PLUNGE_RULES:
        survey = paper_survey(rule)
        selection = jp.Selection(jp.paper_population()[0], survey, RESULTS)
        plunges = read_m1_plunges(arguments.catalogue, survey, np.random.default_rng(1))
        m1 = jp.observe(plunges, survey, key=key)
        reach = np.quantile(plunges["z"][m1.detected], [0.9, 1]).round(1)
        print(f"{rule}, M1: {len(m1.events)} events, 90% and all within z = {reach}", flush=True)
        for model in (1, 2):
            population, truth = jp.paper_population(model)
            main_case, rows = (rule, model) == ("akk", 1), []
            for seed in range(1, arguments.repeats + 1 if main_case else 2):
                drawn = jp.mock_catalogue(population, truth, survey, key=jax.random.key(seed))
                title = f"{rule}-{model}, seed {seed}"
                rows.append(fit_population(title, population, drawn, survey, selection, key))
            if main_case:
                print("Least, median and greatest count and half-widths:")
                print(
                    np.array2string(
                        np.quantile(rows, [0, 0.5, 1], 0), precision=3, suppress_small=True
                    )
                )
                step = create_horizon_selection(population, drawn)
                fit_population(f"{title}, horizon shortcut", population, drawn, survey, step, key)
                m1 = drop_spin(m1)
                fit_population(f"{rule}-{model}, M1", population, m1, survey, selection, key)


if __name__ == "__main__":
    main()

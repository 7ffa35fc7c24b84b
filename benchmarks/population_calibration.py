"""Simulation-based calibration: are the true hyperparameters' ranks in their posteriors uniform?

Each catalogue has its own hyperparameters from the prior, its own plunges and their real SNRs, and
is fitted with the selection function and without. Two things save time. Plunges far beyond every
injection's reach are taken as missed. Each event borrows the Fisher errors, scaled to its SNR, of
the most similar source in a pool. Results are saved, so a run resumes; delete their directory after
changing the package.
"""

import argparse
import json

import jax
import numpy as np
import numpyro.distributions as dist
from matplotlib.figure import Figure
from population_common import RESULTS, paper_survey
from scipy import ndimage, spatial, stats

import jaxemri.population as jp
from jaxemri._io.files import write_atomically
from jaxemri.population.accuracy import thin_samples
from jaxemri.population.mock import compute_relative_covariances, draw_events
from jaxemri.prior import make_numpy_generator

OUTPUT_DIRECTORY = RESULTS / "calibration"
SHAPE_PRIORS = {
    "alpha1": dist.Uniform(0.0, 1.5),
    "alpha2": dist.Uniform(-1.4, -0.6),
    "b": dist.Uniform(0.44, 0.56),
    "mu_z": dist.Uniform(2.0, 3.4),
    "sigma_z": dist.Uniform(1.0, 1.8),
}
RATE_PRIOR = {"rate": dist.LogUniform(1000.0, 2000.0)}
INJECTIONS = 2**16  # the fits share one selection function, and so its error
DRAWS, KEPT = 490, 49
POOL_RATE = 4000  # gives about a thousand detections


def fit_max_redshift(population, detection_fraction):
    """For a source-frame mass, a redshift beyond which no injection came near the threshold."""
    used = np.isfinite(detection_fraction.log_weight)
    mass, z = (np.asarray(detection_fraction.points[name])[used] for name in ("M_source", "z"))
    edges = np.geomspace(*population.ranges["M_source"], 33)
    max_redshift = ndimage.maximum_filter1d(
        stats.binned_statistic(mass, z, "max", edges).statistic, 3
    )
    return lambda mass: 1.1 * max_redshift[np.digitize(mass, edges[1:-1])]


def detect_plunges(plunges, survey, max_redshift, rng):
    """The detected plunges, their SNRs without and with noise, and what makes sources similar."""
    near = plunges["z"] < max_redshift(plunges["M_source"])
    snr = np.zeros(len(near))
    snr[near] = survey.snr({name: values[near] for name, values in plunges.items()})
    observed = snr + rng.standard_normal(len(snr))
    found = observed > survey.threshold
    plunges = {name: values[found] for name, values in plunges.items()}
    features = np.log([plunges["M_source"] * (1 + plunges["z"]), snr[found] * plunges["z"]]).T
    return plunges, snr[found], observed[found], features


def load_error_pool(survey, max_redshift):
    """Sources' features, and their relative covariances at an SNR of 1."""
    path, key = OUTPUT_DIRECTORY / "pool.npz", jax.random.key(0)
    if not path.exists():
        population, truth = jp.paper_population()
        plunges = jp.draw_plunges(population, truth | {"rate": POOL_RATE}, survey, key=key)
        found, snr, _, features = detect_plunges(
            plunges, survey, max_redshift, np.random.default_rng(0)
        )
        errors = compute_relative_covariances(found, survey) * snr[:, None, None] ** 2
        with write_atomically(path) as temporary_path:
            np.savez(temporary_path, features=features, errors=errors)
    pool = np.load(path)
    return spatial.KDTree(pool["traits"]), pool["errors"]


def fit_population(likelihood, truth, key):
    chains = jp.run_nuts(likelihood, key, chains=1, draws=DRAWS)
    kept = thin_samples(chains.samples, KEPT)
    return {
        "ranks": {name: int(np.sum(values < truth[name])) for name, values in kept.items()},
        "shrinkage": {
            name: float(values.std() / np.sqrt(likelihood.population.priors[name].variance))
            for name, values in chains.samples.items()
        },
        "divergences": int(chains.statistics["diverging"].sum()),
    }


def run_trials(count, seed):
    survey = paper_survey()
    population = jp.paper_population(priors=SHAPE_PRIORS | RATE_PRIOR)[0]
    # Without selection the rate would be wrong for a trivial reason, so it is marginalised.
    shape_only = jp.paper_population(priors=SHAPE_PRIORS)[0]
    detection_fraction = jp.Selection(population, survey, RESULTS).integral(INJECTIONS)
    max_redshift, grid = fit_max_redshift(population, detection_fraction), None
    pool_features, pool_errors = load_error_pool(survey, max_redshift)
    for index in range(seed, seed + count):
        path = OUTPUT_DIRECTORY / f"fit-{index}.json"
        if not path.exists():
            truth_key, draw_key, noise_key, fit_key = jax.random.split(jax.random.key(index), 4)
            truth = {k: float(v[0]) for k, v in population.sample_prior(truth_key, 1).items()}
            plunges, rng = (
                jp.draw_plunges(population, truth, survey, key=draw_key),
                make_numpy_generator(noise_key),
            )
            found, snr, observed, features = detect_plunges(plunges, survey, max_redshift, rng)
            errors = pool_errors[pool_features.query(features)[1]] / snr[:, None, None] ** 2
            events = draw_events(found, survey, errors, snr, observed, rng)
            integrals = events.integrals(population, survey.cosmology)
            integrals = integrals.pad_to(512 * 2 ** max(int(np.log2(len(events))) - 8, 0))
            if grid is None:
                exact = jp.HierarchicalLikelihood(
                    population, integrals, detection_fraction, survey.years
                )
                grid = exact.compressed().selection
            result = {"events": len(events)} | {
                name: fit_population(
                    jp.HierarchicalLikelihood(*parts, survey.years), truth, fit_key
                )
                for name, parts in {
                    "with selection": (population, integrals, grid),
                    "without selection": (shape_only, integrals, None),
                }.items()
            }
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(result))
            print(f"catalogue {index}: {len(events)} events", flush=True)
        yield json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalogues", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1000, help="of the first catalogue")
    arguments = parser.parse_args()
    results = list(run_trials(arguments.catalogues, arguments.seed))
    counts = [result["events"] for result in results]
    print(f"{len(counts)} catalogues of {min(counts)} to {max(counts)}, median {np.median(counts)}")
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    for case, axes in zip(
        ("with selection", "without selection"), figure.subplots(1, 2), strict=True
    ):
        fits = [result[case] for result in results]
        print(f"{case}: {sum(each['divergences'] for each in fits)} divergences")
        p_values = []
        for name in fits[0]["ranks"]:
            # Jitter makes the whole-number ranks exactly uniform on [0, 1].
            ranks = [each["ranks"][name] for each in fits]
            levels = (ranks + np.random.default_rng(0).random(len(fits))) / (KEPT + 1)
            p_values.append(stats.kstest(levels, "uniform").pvalue)
            covered = np.mean(np.abs(levels - 0.5) < 0.34)
            shrinkage = np.median([each["shrinkage"][name] for each in fits])
            print(
                f"  {name:8} KS p = {p_values[-1]:.2g}, mean rank {levels.mean():.2f}, "
                f"68% intervals cover {covered:.0%}, posterior / prior width {shrinkage:.2f}"
            )
            axes.ecdf(levels, label=name)
        print(f"  Bonferroni-corrected p = {min(len(p_values) * min(p_values), 1):.2g}")
        axes.plot([0, 1], [0, 1], "k--", lw=1)
        axes.set(title=case, xlabel="rank of the truth", ylabel="fraction of catalogues")
    figure.axes[0].legend()
    figure.savefig(OUTPUT_DIRECTORY / "ranks.png")


if __name__ == "__main__":
    main()

"""The hierarchical likelihood against gwpopulation's: its value, and its speed.

Needs the `benchmark` extra. gwpopulation gets ideal injections, drawn from the true population,
and is timed in each of its JAX settings.
"""

import itertools
import logging

import equinox as eqx
import gwpopulation
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from gwpopulation import utils
from population_common import RESULTS, paper_survey
from yardstick import cpu_seconds

import jaxemri.population as jp

FOUND = 100_000
CALLS = 100


def compute_ln_mass_density(dataset, alpha1, alpha2, b):
    """The broken power law, from gwpopulation's own power laws."""
    low, high = np.log(3e3).item(), np.log(1e7).item()
    knee, x = low + b * (high - low), dataset["ln_M"]

    def evaluate_below(x):
        return utils.ln_powerlaw_from_logs(x, alpha1 - 1, knee, low)

    def evaluate_above(x):
        return utils.ln_powerlaw_from_logs(x, alpha2 - 1, high, knee)

    step = evaluate_below(knee) - evaluate_above(knee)
    return jnp.where(x < knee, evaluate_below(x), evaluate_above(x) + step) - jnp.logaddexp(0, step)


def compute_ln_redshift_density(dataset, mu_z, sigma_z):
    return utils.ln_truncnorm(dataset["z"], mu_z, sigma_z, 4.5, 0.0)


def compute_mass_density(dataset, alpha1, alpha2, b):
    return jnp.exp(compute_ln_mass_density(dataset, alpha1, alpha2, b))


def compute_redshift_density(dataset, mu_z, sigma_z):
    return jnp.exp(compute_ln_redshift_density(dataset, mu_z, sigma_z))


compute_mass_density.ln_prob = compute_ln_mass_density
compute_redshift_density.ln_prob = compute_ln_redshift_density


def create_gwpopulation_likelihood(samples, found, total, equal_samples=False):
    """gwpopulation's likelihood for tables of M_source, z and prior."""
    logging.getLogger("bilby").setLevel(logging.ERROR)
    gwpopulation.set_backend("jax", enable_x64=True)

    def convert_columns(table):
        logs = {"ln_M": np.log(table["M_source"]), "ln_prior": np.log(table["prior"])}
        return logs | {"z": table["z"]}

    def create_model():
        return gwpopulation.hyperpe.Model(
            [compute_mass_density, compute_redshift_density], cache=False
        )

    injections = convert_columns(found) | {"total_generated": float(total)}
    return lambda: gwpopulation.hyperpe.HyperparameterLikelihood(
        [pd.DataFrame(convert_columns(table)) for table in samples],
        create_model(),
        selection_function=gwpopulation.vt.ResamplingVT(create_model(), injections, len(samples)),
        require_equal_samples=equal_samples,
    )


def draw_posterior_samples(events, cosmology, count, rng):
    """Each mock event's samples under a prior that is flat in redshifted mass and 1 / distance."""
    z_grid = np.geomspace(1e-3, 4.5, 4000)
    inverse = 1 / np.asarray(cosmology.distance_gpc(z_grid))
    slope = -np.gradient(inverse, z_grid)
    for centre, covariance in zip(events.centre, events.covariance, strict=True):
        draws = rng.multivariate_normal(centre[:2], covariance[:2, :2], count, method="cholesky")
        z = np.interp(-draws[:, 0], -inverse, z_grid)
        prior = (1 + z) * np.interp(z, z_grid, slope)
        yield {"M_source": draws[:, 1] / (1 + z), "z": z, "prior": prior}


def draw_ideal_injections(population, truth, detection_fraction, rng):
    """Found injections from the true population, and how many were made in all."""
    points = {name: np.ravel(values) for name, values in detection_fraction.points.items()}
    density = np.exp(sum(population(truth)[k].log_prob(v) for k, v in points.items()))
    terms = (
        density
        * np.exp(np.ravel(detection_fraction.log_weight))
        / float(detection_fraction.replicates[0])
    )
    chosen = rng.choice(len(terms), FOUND, p=terms / terms.sum())
    found = {name: values[chosen] for name, values in points.items()} | {"prior": density[chosen]}
    return found, round(FOUND / terms.sum())


def measure_seconds_per_call(function, hyper):
    """Calls are made in a compiled loop, as a sampler makes them."""
    many = {name: value + 1e-4 * jnp.arange(CALLS) for name, value in hyper.items()}
    loop = eqx.filter_jit(lambda function, many: jax.lax.map(function, many))
    return cpu_seconds(lambda: loop(function, many), repeats=3) / CALLS


def main():
    rng, key = np.random.default_rng(0), jax.random.key(0)
    (population, truth), survey = jp.paper_population(), paper_survey()
    events = jp.mock_catalogue(population, truth, survey, key=key).events
    selection = jp.Selection(population, survey, RESULTS)
    injections = jp.infer(population, events, survey, key=key, selection=selection).injections
    hyper = {name: truth[name] for name in population.names}
    detection_fraction, integrals = (
        selection.integral(injections),
        events.integrals(population, survey.cosmology),
    )
    exact = jp.HierarchicalLikelihood(population, integrals, detection_fraction, survey.years)
    default = exact.compressed()
    ours = measure_seconds_per_call(default, hyper)
    with_gradient = measure_seconds_per_call(jax.value_and_grad(default), hyper)
    print(
        f"jaxemri, {len(events)} events and {injections} injections: {ours * 1e6:.0f} us "
        f"({with_gradient * 1e6:.0f} with the gradient), variance {sum(exact.variances(hyper)):.2f}"
    )

    found, total = draw_ideal_injections(population, truth, detection_fraction, rng)
    for count in (1000, 100):
        samples = list(draw_posterior_samples(events, survey.cosmology, count, rng))
        same = jp.HierarchicalLikelihood(
            population,
            jp.SampledEvents(samples).integrals(population, survey.cosmology),
            jp.found_injections(population, found, total),
            survey.years,
        )
        value, variance = create_gwpopulation_likelihood(
            samples, found, total
        )().ln_likelihood_and_variance(hyper)
        print(
            f"{count} samples an event and {FOUND} found injections: ln L differs by "
            f"{abs(same(hyper) - value):.1e}; variance {variance:.3f} (ours "
            f"{sum(same.variances(hyper)):.3f}); ours, compressed, takes "
            f"{measure_seconds_per_call(same.compressed(), hyper) * 1e6:.0f} us"
        )
        for double, equal in itertools.product((True, False), repeat=2):
            build = create_gwpopulation_likelihood(samples, found, total, equal)
            with jax.enable_x64(double):
                theirs = measure_seconds_per_call(build().log_likelihood_ratio, hyper)
            print(
                f"  gwpopulation, float{64 if double else 32}, require_equal_samples={equal}: "
                f"{theirs * 1e6:.0f} us, {theirs / ours:.1f} times the default's"
            )


if __name__ == "__main__":
    main()

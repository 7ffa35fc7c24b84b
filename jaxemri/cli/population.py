"""Infer a population's hyperparameters from a mock catalogue or from your own events."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import add_detector_options, add_seed_option, get_detector_settings
from .terminal import print_rows, show_progress_bars

if TYPE_CHECKING:
    from ..population import MockCatalogue, Posterior, Study
    from .runs import Run

_UNCONVERGED_OUTPUT = "unconverged.nc"
_OUTPUTS = ("summary.json", "posterior.nc", "corner.png", "densities.png", _UNCONVERGED_OUTPUT)
_OUTPUTS += ("catalogue.csv", "plunges.csv", "histograms.png", "errors.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG.toml", help="the population and the survey")
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory for the results")
    add_seed_option(parser, 0, "seeds the mock catalogue and the chains (default 0)")
    parser.add_argument(
        "--cache",
        metavar="DIR",
        help="the cache of selection functions (default: in the user's cache directory)",
    )
    add_detector_options(parser)


def run(arguments: argparse.Namespace) -> None:
    import platformdirs

    from ..detectors.settings import resolve_paths
    from ..inference.mcmc import write_tree
    from ..population import NotConverged, Study
    from ..population.posterior import FORMAT_VERSION
    from .runs import start_run

    config, output_directory = Path(arguments.config), Path(arguments.out)
    detector = get_detector_settings(arguments)
    study = Study.read(config, detector)
    cache = Path(arguments.cache or platformdirs.user_cache_path("jaxemri") / "selection")
    cache.mkdir(parents=True, exist_ok=True)
    # The events may be an earlier run's catalogue, and must stay where the config says they are.
    input_paths = [path.resolve() for path in study.files]
    outputs = [name for name in _OUTPUTS if (output_directory / name).resolve() not in input_paths]
    inputs = {"config": config, "files": study.files, "detector_options": resolve_paths(detector)}

    failure, summary = None, {}
    with start_run(
        output_directory, "population", inputs=inputs, seed=arguments.seed, outputs=outputs
    ) as run:
        try:
            summary = _fit_population(run, study, cache)
        except NotConverged as error:
            write_tree(
                error.chains.to_tree(FORMAT_VERSION),
                run.staging_directory / _UNCONVERGED_OUTPUT,
                run.record,
            )
            failure = NotConverged(
                f"{error}. The chains are in {output_directory / _UNCONVERGED_OUTPUT}", error.chains
            )
    if failure:
        raise failure
    _print_summary(summary)
    print(f"Wrote the results to {output_directory}.")


def _fit_population(run: "Run", study: "Study", cache: Path) -> dict[str, Any]:
    """Fit the population, write the results, and return their summary."""
    import jax

    from ..population import Selection, infer, mock_catalogue, read_events

    catalogue, population, survey = None, study.population, study.survey
    with show_progress_bars() as progress:
        key = jax.random.key(run.record["seed"])
        options: dict[str, Any] = {"key": key, "progress": progress, "checkpoints": run.checkpoints}
        if study.events:
            events = read_events(study.events, model=survey.model)
        else:
            catalogue = mock_catalogue(population, study.truth, survey, **options)
            events = catalogue.events
            _write_catalogue(run.staging_directory, study, catalogue)
        selection = Selection(population, survey, cache)
        posterior = infer(
            population, events, survey, selection=selection, settings=study.fit, **options
        )

    summary = posterior.summary() | {"config": run.record["inputs"]["config"]}
    if catalogue:
        summary["n_plunges"] = len(catalogue.snr)
    for name in summary["parameters"].keys() & study.truth.keys():
        summary["parameters"][name]["truth"] = study.truth[name]
    _write_posterior(run, study, posterior, summary)
    return summary


def _write_catalogue(output_directory: Path, study: "Study", catalogue: "MockCatalogue") -> None:
    from ..plots.figures import save_figure
    from ..plots.population import plot_errors, plot_histograms
    from ..population.event_files import write_catalogue, write_plunges

    write_catalogue(catalogue, output_directory / "catalogue.csv")
    write_plunges(catalogue, output_directory / "plunges.csv")
    save_figure(plot_histograms(study.population, catalogue), output_directory / "histograms.png")
    save_figure(plot_errors(catalogue, study.survey.cosmology), output_directory / "errors.png")


def _write_posterior(run: "Run", study: "Study", posterior: "Posterior", summary: dict) -> None:
    from .._io.files import write_json
    from ..plots.figures import save_figure
    from ..plots.population import plot_corner, plot_densities

    output_directory = run.staging_directory
    posterior.write(output_directory / "posterior.nc", **run.record)
    write_json(output_directory / "summary.json", summary | run.record)
    save_figure(plot_corner(posterior, study.truth), output_directory / "corner.png")
    save_figure(
        plot_densities(study.population, posterior, study.truth), output_directory / "densities.png"
    )


def _print_summary(summary: dict[str, Any]) -> None:
    formats = dict.fromkeys(("median", "low", "high", "truth"), ".4g")
    formats |= {"r_hat": ".3f", "ess": ".0f"}
    print_rows("parameter", summary["parameters"], formats)
    print(
        f"{summary['n_detected']} events; low and high bound 68%. With {summary['injections']} "
        f"injections the variance of ln L is at most "
        f"{summary['ln_likelihood_variance']['largest']:.2f}."
    )

"""The cases of `speed.py` that run a command: from cold, then on new inputs with its cache."""

import json
import os
from pathlib import Path

from speed_inputs import DT, EXAMPLES, SMALL, Case, write_catalogue
from yardstick import run_command


def write_toml(name, **tables):
    lines = []
    for title, table in tables.items():
        lines += [f"[{title}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    Path(name).write_text("\n".join(lines))
    return name


def seed(random):
    return "--seed", random.integers(1, 1000)


def draw_injection(random):
    """A source from the small prior."""
    drawn = {name: random.uniform(*ends) for name, ends in SMALL.ranges.items()}
    return SMALL.parameters(random) | drawn


def simulate(random, source=None):
    source = {**(source or draw_injection(random)), "snr": 40}
    del source["dist_gpc"]
    data = {"duration": DT * len(SMALL.t), "dt": DT, "seed": int(seed(random)[1])}
    config = write_toml("source.toml", source=source, data=data)
    return "simulate", config, "--out", f"data-{data['seed']}.h5"


def data_and_prior(random, source=None):
    from jaxemri.cli import main

    main(arguments := simulate(random, source))
    return arguments[-1], "--prior", write_toml("prior.toml", prior=SMALL.ranges)


def sample(random):
    source = draw_injection(random)
    Path("start.json").write_text(json.dumps({"candidates": [{"source": source}]}))
    return "sample", *data_and_prior(random, source), "--start", "start.json", "--out", "out"


def forecast(rows, *options):
    return lambda r: ("forecast", write_catalogue(r, rows), "--out", "forecast.csv", *options)


def population(random):
    """The later run finds its selection function on disk."""
    return "population", EXAMPLES / "population-akk-1.toml", "--out", "out", *seed(random)


COMMANDS = {
    "simulate: small": simulate,
    "forecast: 10 rows": forecast(10, "--duration-years", 5),
    "forecast --snr-only: 10,000 rows": forecast(10_000, "--snr-only"),
    "population": population,
    "demo": lambda r: ("demo", *seed(r)),
    "calibrate, 20 runs: small": lambda r: (
        *("calibrate", *data_and_prior(r), "--runs", 20),
        *("--calibrations", r.random()),
    ),
    "search: small": lambda r: ("search", *data_and_prior(r), "--out", "out", *seed(r)),
    "sample: small": sample,
}


def with_own_cache(arguments):
    """Seconds, peak GB, and how many compiled programs the command had to add to its cache."""
    home = Path("home").resolve()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX")}
    environment |= {"XDG_CACHE_HOME": str(home), "XDG_DATA_HOME": str(home)}
    before = len(list(home.rglob("*-cache")))
    cost = run_command(*arguments, environment=environment)
    return *cost, len(list(home.rglob("*-cache"))) - before


def list_cases():
    for name, arguments in COMMANDS.items():

        def prepare_call(random, arguments=arguments):
            drawn = arguments(random)
            return lambda: with_own_cache(drawn)

        yield Case(f"jaxemri {name}", name, prepare_call, times_itself=True)

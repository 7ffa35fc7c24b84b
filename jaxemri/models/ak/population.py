"""The distributions that a population of AK sources has unless the user gives others."""

# Those of arXiv:2410.12408, after the M1 model of Babak et al. (arXiv:1703.09722).
POPULATION_DEFAULTS: dict[str, float | tuple[float, float]] = {
    "spin": (0.96, 0.998),
    "mu_source": 10.0,
    "e_plunge": (0.0, 0.2),
}

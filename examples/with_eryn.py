"""Eryn's tempered ensemble on the unit cube. Needs `pip install eryn`.

jaxemri simulate examples/ldc1-2.toml --out data.h5
python examples/with_eryn.py data.h5 examples/ldc1-2-known-orbit.toml
"""

import sys

import numpy as np
from eryn.ensemble import EnsembleSampler
from eryn.prior import ProbDistContainer, uniform_dist

import jaxemri as je

data, prior = je.read(sys.argv[1]), je.Prior.read(sys.argv[2])
likelihood = je.BatchedLikelihood(je.Likelihood(data, prior), prior)

np.in1d = np.isin  # Eryn 1.2.6 calls this function, which NumPy 2.4 removed
np.random.seed(0)
walkers, temperatures, dimensions = 32, 2, len(likelihood.names)
cube = ProbDistContainer({axis: uniform_dist(0, 1) for axis in range(dimensions)})
sampler = EnsembleSampler(
    walkers,
    dimensions,
    likelihood.unit,
    cube,
    vectorize=True,
    tempering_kwargs={"ntemps": temperatures},
)
sampler.run_mcmc(cube.rvs(size=(temperatures, walkers)), 400, burn=200)

cold_chain = sampler.get_chain()["model_0"][:, 0].reshape(-1, dimensions)
for name, draws in zip(likelihood.names, likelihood.from_unit(cold_chain).T, strict=True):
    print(f"{name} = {np.median(draws):.4f} +- {draws.std():.4f}")

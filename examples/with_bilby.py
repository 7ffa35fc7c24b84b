"""bilby, by named parameters. Needs `pip install bilby "dynesty<3.1"`.

jaxemri simulate examples/ldc1-2.toml --out data.h5
python examples/with_bilby.py data.h5 examples/ldc1-2-known-orbit.toml
"""

import sys

import bilby

import jaxemri as je

data, prior = je.read(sys.argv[1]), je.Prior.read(sys.argv[2])
likelihood = je.BatchedLikelihood(je.Likelihood(data, prior), prior)


class EMRI(bilby.Likelihood):
    def log_likelihood(self, parameters):
        return likelihood.named(parameters)


prior_classes = {
    "uniform": bilby.prior.Uniform,
    "log_uniform": bilby.prior.LogUniform,
    "cos_uniform": bilby.prior.Sine,
    "sin_uniform": bilby.prior.Cosine,
}
priors = {
    name: prior_classes[each.scale](minimum=each.low, maximum=each.high, name=name)
    for name, each in likelihood.ranges.items()
}
result = bilby.run_sampler(
    EMRI(), priors, sampler="dynesty", sample="unif", bound="multi", nlive=100, outdir="bilby"
)

for name in likelihood.names:
    draws = result.posterior[name]
    print(f"{name} = {draws.median():.4f} +- {draws.std():.4f}")

"""Suppresses the tails of Gaussian events where the survey could not have detected them.

A Gaussian takes the other parameters' priors to be flat, so a poorly measured event extends to
distances at which no source could be as loud as it was. Its true likelihood vanishes there with the
detection probability. With such tails, a population that is almost never detected can explain the
event, and the hyperposterior cannot be normalised.
"""

import equinox as eqx
import jax
import numpy as np
from scipy import ndimage, special

from .integrals import Integrals
from .schema import PopulationSchema

# A tail begins where the detection probability is this fraction of its mean over the event. Nearer
# nodes are unchanged: there, the detection probability belongs only in the normalisation.
_TAIL_FRACTION = 0.01
_BIN_COUNTS = np.array([32, 48])  # in ln(central mass) and ln(1 + z)


def suppress_undetectable_tails(
    events: Integrals, selection: Integrals, schema: PopulationSchema
) -> Integrals:
    """Return `events`, with each tail falling in proportion to the detection probability."""
    is_used = np.asarray(selection.log_weight) > -np.inf
    mass, z = (np.asarray(selection.points[name])[is_used] for name in schema.required_names)
    weights = np.exp(np.asarray(selection.log_weight)[is_used]) / (mass * (1 + z))
    counts, *edges = np.histogram2d(np.log(mass), np.log1p(z), _BIN_COUNTS, weights=weights)

    mass, z = (np.asarray(events.points[name]) for name in schema.required_names)
    positions = np.log(mass), np.log1p(z)
    bins = [(x - e[0]) / (e[1] - e[0]) - 0.5 for x, e in zip(positions, edges, strict=True)]
    smoothed = ndimage.gaussian_filter(counts, (1.0, 0.5))
    probability = ndimage.map_coordinates(smoothed, bins, order=1, mode="nearest")  # unnormalised
    probability *= positions[1] < edges[1][-1]

    log_weight = np.asarray(events.log_weight)
    threshold = _TAIL_FRACTION * (special.softmax(log_weight, (0, 1)) * probability).sum((0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        log_weight = log_weight + np.where(
            probability < threshold, np.log(probability / threshold), 0
        )
    return eqx.tree_at(lambda each: each.log_weight, events, jax.device_put(log_weight))

import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri.catalogues.epoch import align_orbits


def make_network(t0):
    """Return LISA, with five years of orbits from `t0`, and TianQin."""
    positions = np.transpose(je.LISA().compute_positions(8e5 * jnp.arange(200.0)))
    orbits = je.Orbits(positions, t0=t0, dt=8e5, frame="ecliptic")
    return je.Network(je.LISA(orbits=orbits), je.TianQin())


@pytest.mark.parametrize(
    ("t0", "times", "start", "expected_t0", "expected_start"),
    [
        (-1e6, [6e7], None, -1e6, 0),
        (2.1e9, [], None, 0, 0),
        (2.1e9, [6e7], None, 0, 0),
        (2.1e9, [2.16e9], None, 2.1e9, 2.1e9),
        (1e8, [6e7, 1.2e8], None, 0, 0),
        (1e8, [1.2e8], 0.0, 0, 0),
        (1e8, [1.2e8], 1e8, 1e8, 1e8),
    ],
)
def test_orbits_are_aligned_with_the_catalogue(t0, times, start, expected_t0, expected_start):
    network, actual_start = align_orbits(make_network(t0), np.array(times), start)
    assert (network.detectors[0].orbits.t0, actual_start) == (expected_t0, expected_start)


def test_times_that_fit_both_epochs_are_rejected():
    with pytest.raises(je.InputError, match="--start 0 or --start 100000000"):
        align_orbits(make_network(1e8), np.array([1.2e8]), None)

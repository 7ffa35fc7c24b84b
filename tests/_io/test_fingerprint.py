import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from jaxemri._io.fingerprint import compute_fingerprint


def test_fingerprint_of_plain_values_never_changes():
    """Stored selection files and calibrations are named by it."""
    values = {"name": "lisa", "range": (1, 2.5), "psd": np.arange(6.0).reshape(2, 3), "on": None}
    assert compute_fingerprint(values, True, float("inf")) == "3d1b3a4546bfc95a201f"


def test_fingerprint_ignores_representation():
    array = np.arange(6.0).reshape(2, 3)
    first = {"a": [1, 2.5], "b": array, "c": jax.random.key(3)}
    second = {
        "c": jax.random.PRNGKey(3),
        "b": jnp.array(array),
        "a": (np.float64(1), jnp.array(2.5)),
    }
    assert compute_fingerprint(first) == compute_fingerprint(second)
    assert compute_fingerprint(array) == compute_fingerprint(np.asfortranarray(array, ">f8"))


def create_values():
    def create_scaler(factor):
        return lambda x: factor * x

    def compute_factorial(n):
        return n * compute_factorial(n - 1) if n else 1

    values = [None, True, 1, 1 + 1e-15, "1", b"1", 1j, 2**70, 2**70 + 1, [], {}, {1}, [[1], 2]]
    values += [[1, [2]], np.zeros(0), np.zeros(6), np.zeros((2, 3)), np.zeros(6, complex)]
    values += [dist.Uniform(0, 1), dist.Uniform(0, 2), dist.Normal(0, 1), dist.Uniform, dist.Normal]
    values += [dist.TruncatedNormal(0, 1, low=0, high=high) for high in (1, 2)]
    values += [create_scaler(2), create_scaler(3), lambda x: x + 1, lambda x: x + 2, jnp.sin]
    return [*values, compute_factorial, functools.partial(max, 1), functools.partial(max, 2)]


def test_different_values_have_different_reproducible_fingerprints():
    fingerprints = list(map(compute_fingerprint, create_values()))
    assert fingerprints == list(map(compute_fingerprint, create_values()))
    assert all(first != second for first, second in itertools.combinations(fingerprints, 2))

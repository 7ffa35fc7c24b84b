"""The particle swarm, on functions that know nothing of EMRIs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je

PEAK = np.array([1.3, -2.1, 0.4])
BOX = (np.full(3, -5.0), np.full(3, 5.0))
KEY = jax.random.key(0)


def rastrigin(x):
    return -jnp.sum((x - PEAK) ** 2 + 10 * (1 - jnp.cos(2 * np.pi * (x - PEAK))))


@pytest.mark.parametrize("neighbours", [3, None])
def test_it_finds_the_highest_of_a_thousand_peaks(neighbours):
    settings = je.SwarmSettings(neighbours=neighbours)
    result = je.swarm(rastrigin, *BOX, key=KEY, runs=8, settings=settings)
    assert np.sum(np.abs(result.position - PEAK).max(1) < 1e-3) >= 7
    np.testing.assert_allclose(result.fitness, jax.vmap(rastrigin)(result.position), atol=1e-9)


def test_runs_differ_and_a_key_repeats():
    options = {"runs": 8, "settings": je.SwarmSettings(iterations=5)}
    first, again = (je.swarm(rastrigin, *BOX, key=KEY, **options).fitness for _ in range(2))
    assert np.array_equal(first, again) and len(set(first.tolist())) == 8


def test_the_best_is_inside_the_box_and_never_nan():
    result = je.swarm(lambda x: jnp.where(x[0] > 2, jnp.nan, x.sum()), *BOX, key=KEY, runs=2)
    assert np.all(result.position <= np.array([2, 5, 5]))
    np.testing.assert_allclose(result.fitness, 12, atol=0.01)


def test_each_run_gets_its_own_row_and_keeps_its_aux():
    def fitness(x, target):
        return -jnp.sum((x - target) ** 2), 2 * x

    targets = np.array([PEAK, -PEAK])
    result = je.swarm(fitness, *BOX, key=KEY, runs=2, per_run=targets, has_aux=True)
    np.testing.assert_allclose(result.position, targets, atol=1e-6)
    np.testing.assert_allclose(result.particle_aux, 2 * result.particle_positions)


def test_an_empty_box():
    with pytest.raises(je.InputError, match="empty"):
        je.swarm(rastrigin, *BOX[::-1], key=KEY)

import os
import resource

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxemri as je
from jaxemri import Checkpoints, InputError

TREE = {
    "plain": [None, True, 2**70, 0.1, float("inf"), "é"],
    3: (np.float32(1.5), np.array(2), jnp.arange(3.0), np.array([1j, np.nan]), np.array(["a"])),
    "empty": ({}, [], np.zeros((0, 2), bool)),
}


def test_step_returns_same_tree_when_computed_loaded_or_unstored(tmp_path):
    fresh = Checkpoints(tmp_path).step("a/b", lambda: TREE)
    loaded = Checkpoints(tmp_path).step("a/b", pytest.fail)
    assert repr(fresh) == repr(loaded) == repr(Checkpoints(None).step("a/b", lambda: TREE))
    assert loaded["plain"] == TREE["plain"]
    assert type(loaded[3][0]) is np.float32
    np.testing.assert_array_equal(loaded[3][2], [0, 1, 2])
    assert Checkpoints(tmp_path).create_namespace("a").step("b", lambda: 1) == 1
    with pytest.raises(TypeError, match="cannot contain a set"):
        Checkpoints(tmp_path).step("c", set)


def test_truncated_checkpoint_raises_input_error(tmp_path):
    Checkpoints(tmp_path).step("a", lambda: np.arange(20.0))
    complete = (tmp_path / "a.npz").read_bytes()
    flipped = complete.replace(np.float64(19).tobytes(), np.float64(18).tobytes())
    for content in [flipped, *(complete[:length] for length in range(0, len(complete), 37))]:
        (tmp_path / "a.npz").write_bytes(content)
        with pytest.raises(InputError, match=r"a\.npz is truncated or damaged; delete it"):
            Checkpoints(tmp_path).step("a", pytest.fail)


def test_full_disk_error_names_file_and_keeps_earlier_steps(tmp_path):
    Checkpoints(tmp_path).step("small", lambda: 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"free disk space.*large\.npz"):
            Checkpoints(tmp_path).step("large", lambda: np.zeros(10**5))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["small.npz"]


def create_inputs(sample=0.0, dt=15.0, detector=None, max_mass=2e6, n_max=5, seed=0, effort=1):
    values = np.zeros((2, 2000))
    values[1, 1000] = sample
    data = je.simulate(None, duration=2000 * dt, dt=dt, detector=detector or je.LISA())
    ranges = {"mu": 10, "M": (1e6, max_mass), "spin": 0.9, "e0": 0.2, "nu0": 7e-4}
    prior = je.Prior(model=je.AK(n_max), **ranges)
    return data.without(values), prior, jax.random.key(seed), {"effort": effort}


def test_shared_directory_returns_result_of_matching_inputs_only(tmp_path):
    changes = [{}, {"sample": 1e-30}, {"dt": 10.0}, {"max_mass": 3e6}, {"n_max": 6}, {"seed": 1}]
    changes += [{"effort": 2}, {"detector": je.Taiji()}, {"detector": je.LISA(generation=2)}]
    for is_resumed in (False, True):
        for index, change in enumerate(changes):
            steps = Checkpoints(tmp_path).bind_inputs("search", *create_inputs(**change))
            assert steps.step("peaks", pytest.fail if is_resumed else index.__int__) == index

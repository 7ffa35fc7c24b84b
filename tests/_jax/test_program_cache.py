"""Executables on disk: reused when the program is the same, and never when it may differ."""

import functools
import operator
import os
import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxemri as je
from jaxemri._jax import compiling, program_cache
from jaxemri._jax.numerics import chebyshev_basis, evaluate_polynomial

X = np.linspace(-1, 1, 5)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """The functions compiled so far. Each `compiling.jit` starts empty, as in a new process."""
    functions, lower_program = [], compiling._lower_program
    monkeypatch.setattr(program_cache, "_get_cache_directory", lambda: str(tmp_path))
    monkeypatch.setattr(
        compiling,
        "_lower_program",
        lambda function, *args: functions.append(function) or lower_program(function, *args),
    )
    # A program that is found in JAX's own cache is not stored, so keep these out of it.
    min_compile_time = jax.config.values[program_cache._MIN_COMPILE_TIME]
    jax.config.update(program_cache._MIN_COMPILE_TIME, np.inf)
    yield functions
    jax.config.update(program_cache._MIN_COMPILE_TIME, min_compile_time)


def evaluate_basis(x=X, count=3):
    return compiling.jit(chebyshev_basis)(x, count)


def test_stored_program_is_not_traced_again(compilations):
    evaluate_basis()
    np.testing.assert_allclose(evaluate_basis(X / 2)[2], X**2 / 2 - 1)
    assert len(compilations) == 1


def test_static_arguments_types_and_settings_are_in_the_key(compilations):
    evaluate_basis()
    assert evaluate_basis(count=4).shape == (4, 5)
    assert evaluate_basis(X[:4]).shape == (3, 4)
    assert evaluate_basis(X.astype(np.float32)).dtype == np.float32
    with jax.default_matmul_precision("highest"):
        evaluate_basis()
    assert len(compilations) == 5


def test_results_keep_their_classes_and_static_fields(compilations):
    settings = je.SwarmSettings(particles=7, top_speed=np.array(0.25))
    first, second = (compiling.jit(jax.lax.stop_gradient)(settings) for _ in range(2))
    assert len(compilations) == 1
    assert eqx.tree_equal(first, second) and second.particles == 7


def test_user_code_is_never_stored(compilations, tmp_path):
    class Scale(eqx.Module):
        def __mul__(self, x):
            return 2 * x

    compiling.jit(lambda x: 2 * x)(X)
    np.testing.assert_allclose(compiling.jit(evaluate_polynomial)(X, 1.0, Scale()), 1 + 2 * X)
    assert not list(tmp_path.iterdir())


@functools.cache
def get_user_constant():
    return 2.0


@pytest.mark.parametrize(
    "argument",
    [
        get_user_constant,
        jax.jit(lambda: 2.0),
        eqx.filter_jit(lambda: 2.0),
        functools.wraps(compiling.jit(evaluate_polynomial))(lambda: 2.0),
    ],
)
def test_wrapped_user_code_is_never_stored(argument, compilations, tmp_path):
    assert compiling.jit(operator.call)(argument) == 2.0
    assert not list(tmp_path.iterdir())


def test_compiled_package_function_can_be_an_argument(compilations):
    for _ in range(2):
        assert (
            compiling.jit(operator.call)(compiling.jit(evaluate_polynomial), X, 1.0, 2.0)[0] == -1
        )
    assert len(compilations) == 1


def test_nothing_is_stored_after_the_source_is_edited(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "_IMPORT_TIME", 0.0)
    evaluate_basis()
    assert not list(tmp_path.iterdir())


def test_truncated_entry_is_repaired(compilations, tmp_path):
    expected = evaluate_basis()
    (path,) = tmp_path.iterdir()
    os.truncate(path, path.stat().st_size // 2)
    for _ in range(2):
        np.testing.assert_array_equal(evaluate_basis(), expected)
    assert len(compilations) == 2


def test_least_recently_used_entries_are_evicted(compilations, tmp_path, monkeypatch):
    for age in (1, 2):
        path = tmp_path / f"{age}{program_cache._SUFFIX}"
        path.write_bytes(bytes(10**6))
        os.utime(path, (10 - age, 10 - age))
    (tmp_path / "jit_users_own-0-cache").write_bytes(bytes(10**7))
    monkeypatch.setattr(program_cache, "_DEFAULT_MAX_CACHE_BYTES", 15 * 10**5)
    evaluate_basis()
    stems = {path.stem for path in tmp_path.iterdir()}
    assert len(stems) == 3 and stems > {"1", "jit_users_own-0-cache"}


def test_commands_repair_truncated_entries_of_the_jax_cache(tmp_path):
    """In the last run the program is in the JAX cache alone, from which it cannot be stored."""
    script = """if True:
        import numpy as np
        from jaxemri._jax import compiling, numerics, program_cache
        program_cache.configure_jax_cache()
        for _ in range(2):
            print(compiling.jit(numerics.chebyshev_basis)(np.array(0.5), 3))"""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run_script():
        options = {"env": environment, "capture_output": True, "text": True, "timeout": 120}
        result = subprocess.run([sys.executable, "-c", script], **options)
        assert (result.stdout, result.stderr) == ("[ 1.   0.5 -0.5]\n" * 2, "")

    run_script()
    for path in tmp_path.iterdir():
        os.truncate(path, 20)
    run_script()
    assert min(path.stat().st_size for path in tmp_path.iterdir()) > 20
    next(tmp_path.glob(f"*{program_cache._SUFFIX}")).unlink()
    run_script()

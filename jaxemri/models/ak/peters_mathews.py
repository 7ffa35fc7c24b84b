"""The Bessel-function amplitudes of an eccentric orbit's harmonics (Peters and Mathews 1963).

Each is tabulated once as a Chebyshev series in arccos(e), over the range where it matters.
One short series then serves any n, and is smooth at e = 0.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.numerics import chebyshev_fit, chebyshev_nodes, chebyshev_sum

_TERM_COUNT = 24
_MAX_E_FOLDS = 18.0  # harmonics damped by more e-folds than this are dropped


class Profile(eqx.Module):
    widest_angle: Array
    series: Array


def compute_damping_rate(rapidity: Array) -> Array:
    """Amplitudes fall as exp(-n damping) at large n."""
    root_w = 1 / jnp.cosh(rapidity)
    return jnp.arctanh(jnp.minimum(root_w, 1 - 1e-12)) - root_w


def _compute_exact_amplitudes(n: np.ndarray, l: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """(a_n + b_n)/2, c_n or (a_n - b_n)/2 for l = 2, 0 or -2."""
    from scipy.special import jv  # slow to import, and only tracing needs it

    e = np.cos(angle)
    below2, below, same, above, above2 = (jv(n + shift, n * e) for shift in range(-2, 3))
    a = -n * (below2 - 2 * e * below + 2 / n * same + 2 * e * above - above2)
    b = -n * np.sin(angle) * (below2 - 2 * same + above2)
    return np.where(l == 0, 2 * same, (a + l / 2 * b) / 2)


def tabulate_amplitudes(n: np.ndarray, l: np.ndarray) -> Profile:
    angles = np.geomspace(1e-3, np.pi / 2 - 1e-9, 2000)
    rates = np.arctanh(np.minimum(np.sin(angles), 1 - 1e-12)) - np.sin(angles)
    widest = np.where(n <= 4, np.pi / 2, np.interp(_MAX_E_FOLDS / (n - 2.5), rates, angles))
    nodes = widest[..., None] * (1 + chebyshev_nodes(_TERM_COUNT)) / 2
    series = _compute_exact_amplitudes(n[..., None], l[..., None], nodes) @ chebyshev_fit(
        _TERM_COUNT
    )
    return Profile(widest, series)  # pyright: ignore[reportArgumentType]


def evaluate_amplitudes(profile: Profile, rapidity: Array) -> Array:
    """The amplitudes (multiplet, time) at e = tanh(`rapidity`)."""
    angle = 2 * jnp.arctan(jnp.exp(-rapidity))
    x = 2 * angle / profile.widest_angle[:, None] - 1
    # The series' range ends at e = 0 or where it is negligible; derivatives need a little more.
    inside = x < 1.001
    return jnp.where(inside, chebyshev_sum(profile.series.T[..., None], jnp.where(inside, x, 1)), 0)

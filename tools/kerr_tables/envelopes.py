"""An invertible transform from amplitudes to envelopes, which are far smoother in (a, p, e, x).

An amplitude oscillates dozens of times across the domain, because the body's angular velocity
varies along an eccentric orbit, and follows Wigner functions in x. The geodesic gives both:

    A_lmKn = sum over K' of d^l_K'm(arccos x) B_lK'Kn
    sum over n of B_lK'Kn exp(-i n w) = exp(-i K psi) sum over h of G_lK'Kh exp(-i h chi)

Here r = p / (1 + e cos(chi)), w is the radial phase that is uniform in time, and psi is the body's
angle in the orbital plane less its uniform part. Harmonics are rows (l, m, K, n) or (l, K', K, h).
"""

import functools

import numpy as np

from .geodesics import compute_anomaly_phases

# Next to the separatrix, w and psi have singularities at an imaginary chi of about 0.04.
ANOMALY_COUNT = 1024
# The forward transform uses every eighth anomaly, as envelopes have few harmonics.
ANOMALY_STRIDE = 8
MAX_ENVELOPE_HARMONIC = 24
ENVELOPE_HARMONICS = np.arange(-MAX_ENVELOPE_HARMONIC, MAX_ENVELOPE_HARMONIC + 1)


@functools.cache
def _diagonalize_rotation(l: int) -> tuple[np.ndarray, np.ndarray]:
    m = np.arange(-l, l)
    return np.linalg.eigh(np.diag(-0.5j * np.sqrt((l - m) * (l + m + 1)), -1))


def compute_wigner_matrix(l: int, x: float) -> np.ndarray:
    """Return d^l(arccos x), indexed by (K' + l, m + l)."""
    values, vectors = _diagonalize_rotation(l)
    return ((vectors * np.exp(-1j * np.arccos(x) * values)) @ vectors.conj().T).real


def _group_rows(
    harmonics: np.ndarray, values: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct first three indices, and their values at the last indices `columns`."""
    codes = harmonics[:, :3].astype(int) @ [1 << 16, 1 << 8, 1]
    _, first, indices = np.unique(codes, return_index=True, return_inverse=True)
    matrix = np.zeros((len(first), len(columns)), complex)
    matrix[indices, harmonics[:, 3] - columns[0]] = values
    return harmonics[first, :3].astype(int), matrix


def _flatten_rows(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.repeat(rows, len(columns), axis=0), np.tile(columns, len(rows))])


def _rotate_rows(
    rows: np.ndarray, matrix: np.ndarray, x: float, to_orbit_frame: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Convert rows (l, m, K) to rows (l, K', K), or back."""
    rotated_rows, rotated = [], []
    for l in np.unique(rows[:, 0]).tolist():
        selected = rows[:, 0] == l
        K_values, indices = np.unique(rows[selected, 2], return_inverse=True)
        block = np.zeros((2 * l + 1, len(K_values), matrix.shape[1]), complex)
        block[rows[selected, 1] + l, indices] = matrix[selected]
        wigner = compute_wigner_matrix(l, x)
        rotated.append((wigner if to_orbit_frame else wigner.T) @ block.reshape(2 * l + 1, -1))
        rotated_rows.append(_flatten_rows(np.array([[l, m] for m in range(-l, l + 1)]), K_values))
    rotated = np.concatenate([block.reshape(-1, matrix.shape[1]) for block in rotated])
    is_nonzero = np.abs(rotated).max(axis=1) > 1e-12 * np.abs(matrix).max()  # x = 1, -1 mix no rows
    return np.concatenate(rotated_rows)[is_nonzero], rotated[is_nonzero]


def convert_to_envelopes(
    elements: np.ndarray, harmonics: np.ndarray, amplitudes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the harmonics and values of G, from one of each mirror pair of amplitudes A."""
    l, m, K, _ = harmonics[harmonics[:, 2] == 0].T
    mirrored = (-1.0) ** (l + m + K) * amplitudes[harmonics[:, 2] == 0].conj()
    harmonics = np.concatenate([harmonics, harmonics[harmonics[:, 2] == 0] * [1, -1, -1, -1]])
    n = np.arange(harmonics[:, 3].min(), harmonics[:, 3].max() + 1)
    rows, matrix = _group_rows(harmonics, np.concatenate([amplitudes, mirrored]), n)
    chi, w, psi, _ = compute_anomaly_phases(*elements, ANOMALY_COUNT)[:, ::ANOMALY_STRIDE]
    values = (matrix @ np.exp(-1j * np.outer(n, w))) * np.exp(1j * np.outer(rows[:, 2], psi))
    envelopes = np.fft.ifft(values)[:, ENVELOPE_HARMONICS % len(chi)]
    rows, envelopes = _rotate_rows(rows, envelopes, elements[3], to_orbit_frame=True)
    return _flatten_rows(rows, ENVELOPE_HARMONICS), envelopes.ravel()


def convert_to_amplitudes(
    elements: np.ndarray, harmonics: np.ndarray, envelopes: np.ndarray, n: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the harmonics and values of A at the given `n`, one of each mirror pair.

    The quadrature is valid for |n| up to about 300.
    """
    rows, matrix = _group_rows(harmonics, envelopes, ENVELOPE_HARMONICS)
    chi, w, psi, w_slope = compute_anomaly_phases(*elements, 2 * ANOMALY_COUNT)
    carrier = np.exp(1j * np.outer(w, n)) * (w_slope / len(chi))[:, None]
    basis = np.exp(-1j * np.outer(ENVELOPE_HARMONICS, chi))
    amplitudes = np.empty((len(rows), len(n)), complex)
    for K in np.unique(rows[:, 2]):
        selected = rows[:, 2] == K
        factors = [matrix[selected], basis * np.exp(-1j * K * psi), carrier]
        amplitudes[selected] = np.linalg.multi_dot(factors)
    rows, amplitudes = _rotate_rows(rows, amplitudes, elements[3], to_orbit_frame=False)
    harmonics = _flatten_rows(rows, n)
    _, m, K, n = harmonics.T
    is_positive = np.where(K != 0, K, np.where(m != 0, m, n)) > 0
    return harmonics[is_positive], amplitudes.ravel()[is_positive]

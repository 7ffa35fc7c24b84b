"""What all figures share. Matplotlib takes a second to load, so it is imported on first use."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from .._io.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVELS = (0.68, 0.95)


def create_figure(width: float, height: float, **options: Any) -> "Figure":
    """A figure of this size [inches]. Only pyplot's own show in a notebook or in `plt.show()`."""
    import matplotlib.pyplot as plt

    return plt.figure(figsize=(width, height), **options)


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write the whole file or none of it, and close the figure."""
    import matplotlib.pyplot as plt

    with write_atomically(path) as scratch:
        figure.savefig(scratch)
    plt.close(figure)


def compute_ellipses(covariance: np.ndarray) -> np.ndarray:
    """The outlines that hold `LEVELS` of a Gaussian in two dimensions: (level, axis, point)."""
    sigma = np.sqrt(np.diag(covariance))
    # Two cosines a fixed angle apart trace an ellipse whose correlation is that angle's cosine.
    apart = np.arccos(np.clip(covariance[0, 1] / sigma.prod(), -1, 1))
    outline = sigma[:, None] * np.cos(np.linspace(0, 2 * np.pi, 201) + np.array([[0], [apart]]))
    return np.multiply.outer(np.sqrt(-2 * np.log(1 - np.array(LEVELS))), outline)

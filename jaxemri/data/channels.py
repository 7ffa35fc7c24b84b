"""Conversion between sets of TDI channels."""

import numpy as np
from jaxtyping import Float

from ..detectors.detector import make_channel_matrix
from ..errors import InputError


def build_conversion_matrix(
    input_channels: str, output_channels: str
) -> Float[np.ndarray, "output input"]:
    """Return the matrix that computes `output_channels` from `input_channels`."""
    matrix = build_conversion_with_zero_t(input_channels, output_channels)
    if not np.allclose(
        matrix @ make_channel_matrix(input_channels), make_channel_matrix(output_channels)
    ):
        raise InputError(f"the channels {output_channels} cannot be made from {input_channels}")
    return np.where(np.abs(matrix) < 1e-14, 0, matrix)


def build_conversion_with_zero_t(
    input_channels: str, output_channels: str
) -> Float[np.ndarray, "output input"]:
    """As `build_conversion_matrix`, with T = 0 where `input_channels` do not determine it."""
    return make_channel_matrix(output_channels) @ np.linalg.pinv(
        make_channel_matrix(input_channels)
    )

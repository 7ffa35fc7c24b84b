"""Track templates: rising frequencies that fit any one track of an inspiral.

    f = f0 exp(s + c s^3 + d s^4),    s = -ln(1 - b r x) / b

Here x counts segments from a centre, and r is f'/f there. The braking exponent b is 8/3 for a
Newtonian circular orbit. A template is the six numbers (f0, r, b, c, d, centre) on a last axis; f0
is in a map's columns.
"""

from types import ModuleType

import numpy as np
from jax import Array

FREE_PARAMETER_COUNT = 5  # the centre is fixed
PARAMETER_LIMITS = np.array([[1, -np.inf, 0.3, -0.6, -0.4], [np.inf, np.inf, 4.0, 0.6, 0.4]])
TYPICAL_CUBIC_TERM = 0.15  # |c|
_MIN_POLE_DISTANCE = 1e-3  # in 1 - b r x; it keeps the logarithm finite


def evaluate_template[Values: (Array, np.ndarray)](
    template: Values | list[Values], segment: Values, xp: ModuleType = np
) -> tuple[Values, Values]:
    """Return the frequency and its sweep per segment; the first axis of `template` has six numbers.

    Past the template's pole, the sweep is too steep for any map.
    """
    f0, r, b, c, d, centre = template
    pole_distance = xp.maximum(1 - b * r * (segment - centre), _MIN_POLE_DISTANCE)
    s = -xp.log(pole_distance) / b
    f = f0 * xp.exp(xp.clip(s * (1 + s * s * (c + d * s)), -5, 5))
    sweep = f * (1 + s * s * (3 * c + 4 * d * s)) * r / pole_distance
    return f, xp.where(pole_distance > _MIN_POLE_DISTANCE, sweep, 1e9)

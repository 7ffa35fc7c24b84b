"""Coordinates of an orbit as the detector receives it, which the data fix at any sky position.

They are the model's phase coordinates, if it has any, and then its other intrinsic parameters.
Phase coordinates are Doppler-shifted exactly. Without them, the intrinsic parameters are shifted by
the linear function of the sky direction that best preserves the received phases.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._jax.compiling import jit, jit_unoptimized
from ..detectors.detector import AbstractDetector
from ..prior import Prior
from ..waveform.model import AbstractModel
from ..waveform.parameters import Role
from ..waveform.polarisation import WaveFrame
from ..waveform.source import AbstractSource

_KNOT_COUNT = 32
# In the fit of the Doppler shift, this phase error costs as much as the width of a prior's range.
_PHASE_TOLERANCE = 0.005  # cycles; the error of a phase at SNR 30

_compute_delay_slopes = jit(AbstractDetector.compute_delay_gradient)


class OrbitChart(eqx.Module):
    """The Roemer delay is a parabola in time about the middle of the signal.

    A `direction` is the ecliptic unit vector to the source.
    """

    time: Float[Array, ""]  # the middle, at the detector [s]
    delay_coefficients: Float[Array, "3 3"]  # (power of time, axis of the direction)
    doppler_shifts: Float[Array, "parameter 3"]  # of the parameters without phase coordinates

    @classmethod
    def from_times(
        cls, t: np.ndarray, detector: AbstractDetector, prior: Prior, source: AbstractSource
    ) -> "OrbitChart":
        """From times that sample the observed signal of `source` evenly."""
        time, span = t.mean(), np.ptp(t) + 1
        delays = -np.asarray(_compute_delay_slopes(detector, t))
        coefficients = np.polynomial.polynomial.polyfit((t - time) / span, delays.T, 2)
        shifts = np.zeros((len(_list_plain_names(prior.model)), 3))
        if prior.model.get_phase_coordinates() is None:
            shifts = _fit_doppler_shifts(source, prior, t, delays - coefficients[0, :, None])
        fields: Any = np.asarray(time), coefficients / span ** np.arange(3)[:, None], shifts
        return cls(*fields)

    def compute_emission_time(self, direction: Any) -> Array:
        """Return when the signal that is received at `time` passed the barycentre."""
        return self.time - self.delay_coefficients[0] @ direction

    def compute_coordinates(
        self, source: AbstractSource, model: AbstractModel
    ) -> Float[Array, " coordinate"]:
        """Of a source whose `t_ref` is the emission time."""
        values, direction = source.to_dict(), -WaveFrame.from_source(source).k
        plain = jnp.array([values[name] for name in _list_plain_names(model)], float)
        plain -= self.doppler_shifts @ direction
        if (mapping := model.get_phase_coordinates()) is None:
            return plain
        _, drift, curvature = self.delay_coefficients @ direction
        emitted = mapping.compute_coordinates(values)
        received = emitted * (1 - drift) ** np.array(mapping.doppler_powers)
        return jnp.concatenate([received.at[1].add(-2 * curvature * emitted[0]), plain])

    def compute_parameters(
        self,
        model: AbstractModel,
        coordinates: Float[Array, " coordinate"],
        direction: Float[Array, " 3"],
    ) -> dict[str, Array]:
        """Invert `compute_coordinates`: return the intrinsic parameters and `t_ref`."""
        names = _list_plain_names(model)
        received, plain = jnp.split(coordinates, [len(coordinates) - len(names)])
        values = dict(zip(names, plain + self.doppler_shifts @ direction, strict=True))
        if (mapping := model.get_phase_coordinates()) is not None:
            _, drift, curvature = self.delay_coefficients @ direction
            received = received.at[1].add(2 * curvature * received[0] / (1 - drift))
            emitted = received / (1 - drift) ** np.array(mapping.doppler_powers)
            values |= mapping.compute_parameters(emitted)
        return values | {"t_ref": self.compute_emission_time(direction)}


def _list_plain_names(model: AbstractModel) -> list[str]:
    """Return the intrinsic parameters that the model's phase coordinates do not replace."""
    mapping = model.get_phase_coordinates()
    replaced = () if mapping is None else mapping.names
    return [name for name in model.source_class.get_names(Role.INTRINSIC) if name not in replaced]


def _fit_doppler_shifts(
    source: AbstractSource, prior: Prior, t: np.ndarray, delays: np.ndarray
) -> np.ndarray:
    """Solve d(phases)/d(parameters) @ shifts = frequencies * delays, apart from constant phases.

    `delays` (axis, time) are relative to the middle of the signal, at which the parameters hold.
    """
    slopes, frequencies = jax.device_get(_compute_phase_slopes(source, prior.model, t))
    # A prior at the plunge has no range of an initial value, whose own size then sets the scale.
    scales = {name: abs(float(x)) for name, x in source.get_values(Role.INTRINSIC).items()}
    widths = np.array([prior.ranges[k].width if k in prior.names else x for k, x in scales.items()])

    def centre_rows(values: np.ndarray) -> np.ndarray:
        rows = (values - values.mean(1, keepdims=True)).reshape(3 * len(t), -1)
        return rows / (_PHASE_TOLERANCE * np.sqrt(len(t)))

    matrix = np.vstack([centre_rows(slopes) * widths, np.eye(len(widths))])
    targets = np.pad(centre_rows(frequencies[..., None] * delays.T), ((0, len(widths)), (0, 0)))
    return widths[:, None] * np.linalg.lstsq(np.nan_to_num(matrix), np.nan_to_num(targets))[0]


@jit_unoptimized
def _compute_phase_slopes(
    source: AbstractSource, model: AbstractModel, t: Float[Array, " time"]
) -> tuple[Float[Array, "3 time parameter"], Float[Array, "3 time"]]:
    """Return d(phases)/d(intrinsic parameters at the mean of `t`), and the frequencies."""
    time = t.mean()
    orbit = model.solve_inspiral(source, t.min(), t.max(), _KNOT_COUNT)(time)
    source = model.move_reference_time(source, orbit, time)
    values = source.get_values(Role.INTRINSIC)

    def compute_phases(parameters: Array) -> tuple[Array, Array]:
        changed = source.replace(**dict(zip(values, parameters, strict=True)))
        orbit = model.solve_inspiral(changed, t.min(), t.max(), _KNOT_COUNT)(t)
        return orbit.phase_cycles, orbit.frequencies

    return jax.jacfwd(compute_phases, has_aux=True)(jnp.stack(list(values.values())))

"""The TDI time series of a source."""

from typing import Any

import numpy as np
from jax import Array

from .._jax.numerics import materialize, sum_unrolled
from .._jax.split_complex import SplitComplex
from ..errors import as_float64, is_concrete
from ..waveform.blocks import BlockPlan
from ..waveform.harmonics import Multiplets
from ..waveform.model import AbstractModel, resolve_model
from ..waveform.per_source import per_source
from ..waveform.source import AbstractSource
from ..waveform.synthesis import (
    PRECISE_KNOT_COUNT,
    Envelope,
    Signal,
    convert_times,
    synthesize_series,
)
from .detector import AET_TO_STREAMS, AbstractDetector, make_channel_matrix
from .lisa import LISA
from .network import require_single
from .view import DetectorFrameOrbit, compute_wave_frame, solve_window_inspiral

DEFAULT_DETECTOR = LISA()


def tdi(
    source: AbstractSource,
    t: Any,
    *,
    detector: AbstractDetector = DEFAULT_DETECTOR,
    model: AbstractModel | None = None,
    channels: str = "XYZ",
    f_max: Any = np.inf,
) -> Array:
    """TDI in fractional frequency at times `t` [s]: shape (len(channels), *t.shape).

    `channels` is any of "XYZAET". Tracks are left out while they are above `f_max` [Hz], as an
    anti-aliasing filter would leave them. The series is zero while the detector is off.
    """
    require_single(detector, "tdi")
    model = resolve_model(source, model)
    make_channel_matrix(channels)
    t = convert_times(t)
    if is_concrete(t, detector):
        detector.require_known_orbit(np.asarray(t).min(), np.asarray(t).max())
    f_max = as_float64("f_max", f_max)
    return synthesize_series(_compute_tdi, source, t, f_max, detector, model, "".join(channels))


@per_source(chunk=1, any_size=False)
def _compute_tdi(
    source: AbstractSource,
    t: Array,
    plan: BlockPlan,
    f_max: Array,
    detector: AbstractDetector,
    model: AbstractModel,
    channels: str,
) -> tuple[Any, Array]:
    inspiral = solve_window_inspiral(source, model, t.min(), t.max(), PRECISE_KNOT_COUNT)
    groups, max_n, cause = model.plan_harmonics(source, inspiral, t.min(), t.max(), sparse=False)
    frame = compute_wave_frame(source)
    count = 2 if set(channels) <= set("AE") else 3
    from_streams = SplitComplex.from_complex(
        make_channel_matrix(channels) @ AET_TO_STREAMS.conj().T
    )

    def make_envelope(nodes: Array) -> Envelope:
        view = DetectorFrameOrbit(source, model, detector, inspiral, nodes)

        def compute_amplitudes(group: Multiplets) -> SplitComplex:
            wave, magnitude = view.compute_wave(group)
            streams = detector.streams(
                nodes, group.combine_fundamentals(view.frequencies), frame, wave, count
            )
            common = detector.filter(view.compute_stream_frequencies(group, count)) * magnitude
            streams = materialize(streams * materialize(common))
            return sum_unrolled(
                from_streams[:, i, None, None, None] * streams[i] for i in range(count)
            )

        return Envelope(compute_amplitudes, view.frequencies)

    signal = Signal(
        inspiral,
        model.get_initial_phases(source),
        delay=lambda t: detector.delay(t, frame),
        envelope=make_envelope,
        channels=len(channels),
        groups=groups,
        max_n=max_n,
        amplitude_tolerance=model.amplitude_tolerance,
        f_max=f_max - abs(detector.sideband),
        observing=detector.observing,
    )
    return signal.sample_series(t, plan), cause

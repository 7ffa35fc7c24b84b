"""The plain FFT inner product: slow, and the check on everything that is fast."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from .._jax.compiling import jit
from ..data.container import Data
from ..data.mask import Mask
from ..data.simulation import simulate
from ..data.whitening import compute_whitened_spectrum, fft_inner_product
from ..detectors.detector import AbstractDetector
from ..detectors.estimated import EstimatedPSD
from ..errors import InputError, is_concrete
from ..waveform.model import AbstractModel, resolve_model
from ..waveform.source import AbstractSource


def inner_product(
    a: Data | AbstractSource,
    b: Data | AbstractSource,
    *,
    model: AbstractModel | None = None,
    **sampling: Any,
) -> Array:
    """(a|b) over A and E. Each of `a` and `b` is data, or a source to be sampled like the other.

    `model` defaults to the one that the data's own sources were simulated with, if any. What is
    masked in either is left out of both. For two sources give `duration` and, if wanted, `dt`,
    `start` and `detector`.
    """
    a, b = _convert_pair_to_data(a, b, model, sampling)
    first = a.series()
    return fft_inner_product(first, first if b is a else b.series(), a.dt, a.t0, a.detector, a.mask)


def overlap(
    a: Data | AbstractSource,
    b: Data | AbstractSource,
    *,
    model: AbstractModel | None = None,
    **sampling: Any,
) -> Array:
    """(a|b) / sqrt((a|a) (b|b)), with the arguments of `inner_product`. Nothing is maximised."""
    a, b = _convert_pair_to_data(a, b, model, sampling)
    return _compute_cosine(
        *(compute_whitened_spectrum(x.series(), a.dt, a.t0, a.detector, a.mask) for x in (a, b))
    )


@jit
def _compute_cosine(a: Array, b: Array) -> Array:
    both, first, second = ((x * y.conj()).real.sum((-2, -1)) for x, y in ((a, b), (a, a), (b, b)))
    return both / jnp.sqrt(first * second)


def _convert_pair_to_data(
    a: Data | AbstractSource,
    b: Data | AbstractSource,
    model: AbstractModel | None,
    sampling: dict[str, Any],
) -> tuple[Data, Data]:
    given = [item for item in (a, b) if isinstance(item, Data)]
    if len({(data.samples, data.dt, data.t0) for data in given}) > 1:
        raise InputError("the two data sets are sampled at different times")
    mask = Mask()
    for data in given:
        data.require_consistent()
        mask |= data.mask
    if given:
        if sampling:
            raise InputError(f"the data already fix {', '.join(sampling)}")
        like = given[0]
        sampling = {"duration": like.duration, "dt": like.dt, "start": like.t0}
        sampling["detector"] = _choose_common_detector([data.detector for data in given])
    elif "duration" not in sampling:
        raise InputError("comparing two sources needs a duration")

    def convert_to_data(item: Data | AbstractSource) -> Data:
        if not isinstance(item, Data):
            if item.shape:
                raise InputError("an inner product takes single sources; use vmap for a batch")
            item = simulate(item, model=_choose_model(item, model, given), **sampling)
        detector = sampling.get("detector", item.detector)
        return Data(item.series(), dt=item.dt, t0=item.t0, detector=detector, mask=mask)

    first = convert_to_data(a)
    return first, first if b is a else convert_to_data(b)


def _choose_model(
    source: AbstractSource, model: AbstractModel | None, data_sets: list[Data]
) -> AbstractModel:
    """`model` if given, or else that of the data's own sources if it takes this kind of source."""
    stored = [data.model for data in data_sets if data.model is not None]
    if model is None and stored and stored[0].source_class.get_names() == source.get_names():
        return stored[0]
    return resolve_model(source, model)


def _choose_common_detector(detectors: list[AbstractDetector]) -> AbstractDetector:
    """An estimated PSD serves for both data sets; otherwise their detectors must be the same."""
    measured = [d for d in detectors if isinstance(getattr(d, "noise", None), EstimatedPSD)]
    bare = [d.as_designed() for d in detectors] if measured else detectors
    with jax.ensure_compile_time_eval():  # or tables would be compared by the enclosing `jit`
        differ = is_concrete(bare) and not eqx.tree_equal(*bare)
    if differ:
        raise InputError("the two data sets come from different detectors, or state different PSDs")
    return (measured or detectors)[0]

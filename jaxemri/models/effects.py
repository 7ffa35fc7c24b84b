"""Extra terms in a model's orbital equations, with parameters of their own."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from ..errors import InputError
from ..waveform.model import AbstractModel
from ..waveform.parameters import Parameter, Role, declare_field

type Rates = dict[str, Array]
type Effect = Callable[[Any, Any, Rates], Rates]


def derive_model[Model: AbstractModel](
    model: Model, effect: Effect, parameters: Mapping[str, Parameter]
) -> type[Model]:
    """Return a subclass of `model`'s class, with one more effect and a wider source class.

    It belongs to the effect's module, so that no program is cached on disk for it.
    """
    if not callable(effect):
        raise InputError(f"effect must be a function of (source, orbit, rates), not {effect!r}")
    base = model.source_class
    for name, parameter in parameters.items():
        if not (isinstance(parameter, Parameter) and parameter.role is Role.INTRINSIC):
            raise InputError(f"{name} must be an intrinsic jaxemri.Parameter, not {parameter!r}")
        if name in base.get_units() or hasattr(base, name) or name in ("model", "z"):
            raise InputError(f"the name {name!r} is already used by {base.__name__}")
    module = getattr(effect, "__module__", None) or "__main__"
    fields = {name: declare_field(parameter) for name, parameter in parameters.items()}
    annotations = dict.fromkeys(fields, Array)
    metaclass: Any = type(base)
    source_class = metaclass(
        f"{base.__name__}WithEffect",
        (base,),
        fields | {"__annotations__": annotations, "__init__": base.__init__, "__module__": module},
    )
    attributes = {
        "name": f"{model.name}+{getattr(effect, '__name__', 'effect')}",
        "source_class": source_class,
        "effects": (*getattr(model, "effects", ()), effect),
    }
    return type(type(model))(
        f"{type(model).__name__}WithEffect",
        (type(model),),
        attributes | {"__annotations__": dict.fromkeys(attributes, ClassVar), "__module__": module},
    )


def replace_zero(value: Array) -> Array:
    """Return `value`, but negligible in place of 0: it divides a rate that vanishes with it."""
    return jnp.where(value == 0, value + 1e-12, value)


def apply_effects(
    effects: Sequence[Effect], source: Any, orbit: Mapping[str, Array], rates: Rates
) -> Rates:
    """Return the `rates` [per second] after each effect. `orbit` holds the elements by name."""
    for effect in effects:
        changed = effect(source, types.SimpleNamespace(**orbit), dict(rates))
        if not isinstance(changed, Mapping) or changed.keys() != rates.keys():
            found = list(changed) if isinstance(changed, Mapping) else type(changed).__name__
            raise InputError(f"an effect must return the rates {list(rates)}, not {found}")
        rates = {name: jnp.asarray(changed[name], float) for name in rates}
    return rates

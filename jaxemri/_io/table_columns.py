"""How a model declares the other column names and forms of its parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class ColumnMapping(NamedTuple):
    """One way to compute a parameter from the columns of a catalogue.

    Attributes:
        columns: the names of the arguments of `convert`.
        convert: acts on arrays. By default the one column is the parameter, and has its unit.
        units: the default unit of each of `columns`, if `convert` is given; otherwise none.
        is_ambiguous: of the same arguments: whether a row may follow another convention.
        ambiguity: the error for such a row, which names both conventions.
        model_settings: the settings that catalogues with these columns assume of the default model.
    """

    columns: tuple[str, ...]
    convert: Callable[..., Any] | None = None
    units: tuple[str, ...] = ()
    is_ambiguous: Callable[..., Any] | None = None
    ambiguity: str = ""
    model_settings: Mapping[str, Any] = {}

    def compute_parameter(self, values: Mapping[str, Any]) -> Any:
        """Return the parameter, from the `values` of a catalogue's columns by name."""
        arguments = [values[column] for column in self.columns]
        return arguments[0] if self.convert is None else self.convert(*arguments)


class ColumnConventions(NamedTuple):
    """Alternatives to a column with a parameter's own name: by parameter, in order of preference.

    Attributes:
        common: for every catalogue.
        initial: for catalogues of values at `t_ref`.
        at_plunge: for catalogues of values at `t_plunge`.
    """

    common: Mapping[str, Sequence[ColumnMapping]] = {}
    initial: Mapping[str, Sequence[ColumnMapping]] = {}
    at_plunge: Mapping[str, Sequence[ColumnMapping]] = {}

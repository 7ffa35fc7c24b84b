"""Which columns of a catalogue give which of a model's parameters."""

import difflib
from collections.abc import Mapping, Sequence

import numpy as np

from .._io.table_cells import normalize_name, split_unit
from .._io.table_columns import ColumnMapping
from ..errors import InputError
from ..waveform.model import AbstractModel
from ..waveform.parameters import TIME, Role

REDSHIFT = ColumnMapping(("z",))  # gives a distance through the cosmology
# FastEMRIWaveforms' and Mojito's names, which identify a catalogue of Kerr sources.
_FEW_NAMES = {"p0", "x0", "xi0", "y0", "qs", "phis", "qk", "phiphi0", "phitheta0", "phir0"}
_FEW_NAMES |= {"semilatusrectum", "inclinationangle", "primaryspinparameter", "primarymassssbframe"}
_MIN_FEW_NAME_COUNT = 2

Candidates = dict[str, list[ColumnMapping]]


class ColumnSchema:
    """The columns from which a model's sources can be made.

    Attributes:
        declarations: of each argument of `model.make_source`.
        optional_names: the arguments that are 0 if a catalogue omits them.
        units: the default unit of each known column.
    """

    def __init__(self, model: AbstractModel) -> None:
        source_class, conventions = model.source_class, model.get_column_conventions()
        self._model_name = model.name
        initial = {**source_class.get_declarations(), "t_ref": TIME}
        self.declarations = initial | source_class.get_plunge_declarations()
        self.optional_names = (*source_class.get_names(Role.PHASE), "t_ref")

        def list_candidates(names: Sequence[str], extra: Mapping[str, Sequence]) -> Candidates:
            return {
                name: [
                    ColumnMapping((name,)),
                    *conventions.common.get(name, ()),
                    *extra.get(name, ()),
                    *self._list_generic_mappings(name),
                ]
                for name in names
            }

        self._layouts = [list_candidates(list(initial), conventions.initial)]
        if plunge_names := source_class.get_plunge_names():
            names = [plunge_names.get(name, name) for name in source_class.get_names()]
            self._layouts.append(list_candidates(names, conventions.at_plunge))
        self.units: dict[str, str] = {}
        for name, mappings in (item for layout in self._layouts for item in layout.items()):
            for mapping in mappings:
                is_direct = mapping.convert is None and mapping is not REDSHIFT
                units = (self.declarations[name].unit,) if is_direct else mapping.units
                self.units |= dict.fromkeys(mapping.columns, "")
                self.units |= zip(mapping.columns, units, strict=False)
        self._columns_by_normal_name = {normalize_name(name): name for name in self.units}

    def _list_generic_mappings(self, name: str) -> list[ColumnMapping]:
        """Return the forms that follow from a parameter's declaration alone."""
        if self.declarations[name].role is Role.DISTANCE:
            return [REDSHIFT]
        if self.declarations[name].unit != "Msun":
            return []
        return [
            ColumnMapping((f"{name}_source", "z"), lambda mass, z: mass * (1 + z), ("Msun", "")),
            ColumnMapping((f"log10_{name}",), lambda exponent: 10**exponent),
            ColumnMapping((f"ln_{name}",), np.exp),
        ]

    def find_column(self, heading: str) -> str | None:
        """Return the known column that `heading` names. Case matters only if two differ by it."""
        name = split_unit(heading)[0]
        return (
            name if name in self.units else self._columns_by_normal_name.get(normalize_name(name))
        )

    def is_known(self, heading: str) -> bool:
        return self.find_column(heading) is not None or _is_few_name(heading)

    def _list_foreign_kerr_names(self, headings: Sequence[str]) -> list[str]:
        """Return the Kerr parameters among `headings` that this model lacks, if several."""
        names = [x for x in headings if _is_few_name(x) and self.find_column(x) is None]
        return names if len(names) >= _MIN_FEW_NAME_COUNT else []

    def needs_kerr_model(self, headings: Sequence[str]) -> bool:
        """Return whether `headings` lack some of this model's parameters, and have Kerr's."""
        try:
            self.select_mappings(headings)
        except InputError:
            return bool(self._list_foreign_kerr_names(headings))
        return False

    def select_mappings(self, headings: Sequence[str]) -> dict[str, ColumnMapping]:
        """Return a mapping for each initial value, or else for each value at the plunge."""
        present = set(map(self.find_column, headings))
        errors = []
        for layout in self._layouts:
            selected = {
                name: usable[0]
                for name, mappings in layout.items()
                if (usable := [mapping for mapping in mappings if present >= set(mapping.columns)])
            }
            missing = [name for name in layout if name not in {*selected, *self.optional_names}]
            if not missing:
                return selected
            errors.append([self._format_missing(layout[name], headings) for name in missing])
        if few_names := self._list_foreign_kerr_names(headings):
            raise InputError(
                f"its columns {', '.join(few_names)} are the Kerr parameters of FastEMRIWaveforms "
                f"(FEW), and the model {self._model_name!r} is not a Kerr model; its parameters "
                f"are {', '.join(self._layouts[0])}"
            )
        raise InputError(f"the header lacks {'; '.join(min(errors, key=len))}")

    def _format_missing(self, mappings: list[ColumnMapping], headings: Sequence[str]) -> str:
        """Name the columns that are accepted, and a heading that may be a misspelling of one."""
        first, *others = (" with ".join(mapping.columns) for mapping in mappings)
        text = f"{first} (or {', '.join(others)})" if others else first
        unknown = [heading for heading in headings if self.find_column(heading) is None]
        for mapping in mappings:
            if close := difflib.get_close_matches(mapping.columns[0], unknown, n=1, cutoff=0.75):
                return f"{text}, unless that is {close[0]!r}"
        return text


def _is_few_name(heading: str) -> bool:
    return normalize_name(split_unit(heading)[0]) in _FEW_NAMES

"""A whole catalogue in memory."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from .._io.printing import format_count
from .._jax.memory import require_memory
from .._jax.numerics import join_trees
from ..constants import YEAR
from ..cosmology import Cosmology
from ..models.registry import build_model
from ..waveform.model import AbstractModel
from .file import CatalogueFile

if TYPE_CHECKING:
    import pandas as pd

_BYTES_PER_CELL = 100
_MAX_PRINTED_ERROR_COUNT = 5


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """The sources of a catalogue, and its text. `len` gives the number of rows.

    Attributes:
        source: a batch of the model's source class, one element per row; NaN for a bad row.
        model: the model that set the plunges. Use it for SNRs too.
        duration: a window [s] from t = 0 that contains every plunge time up to ten years.
        columns: every column as text, by heading.
        problems: the error of each bad row, by its line in the file.
        lines: the line of each row in the file.
    """

    source: Any
    model: AbstractModel
    duration: float
    columns: dict[str, list[str]]
    problems: dict[int, str]
    lines: list[int]

    def __len__(self) -> int:
        return len(self.lines)

    def to_dataframe(self) -> "pd.DataFrame":
        """Return the parameters, the other columns as text, and `problem`, indexed by line.

        Parameters are in the package's units. An input column `problem` becomes `input_problem`.
        """
        import pandas as pd

        parameters = {name: np.asarray(value) for name, value in self.source.to_dict().items()}
        text = {
            f"input_{name}" if name == "problem" else name: cells
            for name, cells in self.columns.items()
            if name not in parameters
        }
        problems = {"problem": [self.problems.get(line, "") for line in self.lines]}
        return pd.DataFrame(parameters | text | problems, index=pd.Index(self.lines, name="line"))

    def __repr__(self) -> str:
        rows = f"{format_count(len(self), 'row')}, {len(self.problems):,} of them bad"
        errors = [f"line {line}: {error}" for line, error in self.problems.items()]
        title = f"Catalogue: {rows}, for a window of {self.duration / YEAR:g} years"
        return "\n".join([title, *errors[:_MAX_PRINTED_ERROR_COUNT], repr(self.source)])


def read_catalogue(
    path: str | os.PathLike[str],
    *,
    model: AbstractModel | None = None,
    cosmology: Cosmology | None = None,
    encoding: str | None = None,
) -> Catalogue:
    """Read a CSV file with a column for each of `model`'s parameters.

    The default model, AK, also takes the columns of the LDC and of Babak et al. (2017). For the
    latter it has the Kerr plunge rule, and otherwise the Schwarzschild rule. With the columns of
    FastEMRIWaveforms or of Mojito, the default model is `Kerr`.
    """
    file = CatalogueFile(path, model, encoding=encoding)
    model = model or build_model(file.model_settings)
    summary = file.scan_rows()
    cell_count = summary.row_count * (len(file.table.names) + len(file.mappings))
    hint = "split the file, or use 'jaxemri forecast', which keeps one block of rows in memory"
    operation = f"a catalogue of {summary.row_count:,} rows"
    require_memory(operation, hint, host=cell_count * _BYTES_PER_CELL)
    blocks = list(file.iter_blocks(model, cosmology))
    rows = [row for block in blocks for row in block.rows]
    source = join_trees(np.concatenate, (block.source for block in blocks))
    return Catalogue(
        source=source.replace(),  # transfers the arrays to the device
        model=model,
        duration=summary.compute_duration(),
        columns={name: [row.cells[i] for row in rows] for i, name in enumerate(file.table.names)},
        problems={row.line: row.error for row in rows if row.error},
        lines=[row.line for row in rows],
    )

"""Terminal output that the commands share: progress bars, tables and notices of backups."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, TaskID, TimeElapsedColumn
from rich.table import Column, Table

from .._io.files import require_file_path


@contextlib.contextmanager
def show_progress_bars() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback `(stage, fraction done)` that draws one bar per stage, on standard error.

    Without a terminal it prints each stage's name, and leaves standard error to errors.
    """
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    stages: dict[str, TaskID] = {}
    with Progress(
        *columns, console=console, refresh_per_second=2, disable=not console.is_terminal
    ) as bars:

        def report_progress(stage: str, fraction: float) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=1.0)
                if not console.is_terminal:
                    print(f"{stage} ...", flush=True)
            bars.update(stages[stage], completed=fraction)

        yield report_progress


def print_rows(
    title: str, rows: Mapping[str, Mapping[str, Any]], formats: Mapping[str, str]
) -> None:
    """Print a table with a row for each name, and a column for each of the `formats`."""
    table = Table(title, *(Column(key, justify="right") for key in formats), box=box.SIMPLE)
    for name, row in rows.items():
        cells = ("" if row.get(key) is None else format(row[key], f) for key, f in formats.items())
        table.add_row(name, *cells)
    Console().print(table)


def back_up_outputs(output_directory: Path, names: Iterable[str]) -> None:
    """Rename the existing files among `names`, with the first number that is free for them all."""
    earlier = [path for name in names if (path := output_directory / name).exists()]
    for path in earlier:
        require_file_path(path)
    for number in itertools.count(1):
        moves = {path: path.with_stem(f"{path.stem}.{number}") for path in earlier}
        if not any(new.exists() for new in moves.values()):
            for old, new in moves.items():
                print(f"Kept the earlier {old.name} as {old.rename(new)}.")
            return

"""Every notebook runs from top to bottom in a Jupyter kernel: `pytest notebooks`."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parent.glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_it_runs_and_shows_its_figures(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then chooses its own
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook).execute(cwd=path.parent)
    nbformat.write(notebook, tmp_path / path.name)  # to look at, with `--basetemp`

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.data for output in outputs if "data" in output]
    figures = [data for data in shown if data["text/plain"].startswith("<Figure")]
    assert figures and all("image/png" in figure for figure in figures)
    assert len({figure["image/png"] for figure in figures}) == len(figures), "one shows twice"

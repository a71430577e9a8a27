"""Runs the tutorials again and saves their outputs, without anything of this machine's.

Usage: python scripts/run_notebooks.py [NOTEBOOK ...]
"""

import sys
import tempfile
from pathlib import Path

import nbformat

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from notebook.tutorials import TUTORIALS, WIDGET, execute


def refresh(path: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        notebook = execute(path, folder)
    notebook.metadata = nbformat.read(path, as_version=4).metadata
    for cell in notebook.cells:
        # A widget lives in its kernel, so it is left for the reader to run.
        if any(WIDGET in output.get("data", ()) for output in cell.get("outputs", ())):
            cell.outputs, cell.execution_count = [], None
    path.write_text(nbformat.writes(notebook).replace(f"{folder}/", "") + "\n")


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or TUTORIALS):
        refresh(path)
        print(path.name)

import ast
import re
import shutil
import sys

import nbformat
import pytest
from notebook.tutorials import TUTORIALS, WIDGET, execute
from support import ROOT, run

TWIN = ROOT / "notebooks" / "07_batch_experiment.py"


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def test_they_are_numbered_in_order():
    assert [int(path.name[:2]) for path in TUTORIALS] == [*range(1, len(TUTORIALS) + 1)]


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_tutorial_runs_and_logs_no_noise(path, tmp_path):
    shown = outputs(execute(path, tmp_path))
    logged = "".join(output.text for output in shown if output.get("name") == "stderr")
    if "type_inference" in path.name:  # a real warning must still get through
        assert "Type inference failed" in logged.splitlines()[0]
    else:
        assert (
            logged.replace("Matplotlib is building the font cache; this may take a moment.\n", "")
            == ""
        )
    widgets = [o.data["text/plain"] for o in shown if WIDGET in o.get("data", ())]
    assert len(widgets) == path.read_text().count("tfkit.explore(")
    assert not any("Error" in text for text in widgets)
    assert {entry.name for entry in tmp_path.iterdir()} <= {".jupyter", "scratch"}


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_a_saved_tutorial_has_outputs_and_nothing_of_a_machine(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert set(notebook.metadata) == {"kernelspec", "language_info"}
    assert len(outputs(notebook)) >= 3
    assert not re.search(
        r"[\s\"'>(]/(tmp|home|root|work|Users)/|widget-view|<script", path.read_text()
    )


def test_the_twin_has_the_notebooks_code():
    cells = nbformat.read(TWIN.with_suffix(".ipynb"), as_version=4).cells
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    shared = [ast.dump(node) for node in ast.parse(TWIN.read_text()).body[1:-1]]
    assert set(shared) <= {ast.dump(node) for node in ast.parse(code).body}


def test_the_twin_runs(tmp_path):
    done = run([sys.executable, shutil.copy(TWIN, tmp_path)], cwd=tmp_path)
    assert "15 ok, 3 error" in done.stdout
    # With little smoothing, the error is that of filtered white noise.
    rmse = float(re.search(r"^ *1 +0\.5 +ok +([\d.]+)", done.stdout, re.MULTILINE)[1])
    assert rmse == pytest.approx(((1 - 0.5) / (1 + 0.5)) ** 0.5, rel=0.05)

"""Runs the examples of each page in order: Python blocks as IPython cells, and `tfkit` commands."""

import json
import re

import pytest
from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

RUN = """
    import json, shlex, subprocess, sys
    from IPython.core.interactiveshell import InteractiveShell
    shell = InteractiveShell.instance()
    for language, text in json.load(sys.stdin):
        if language == "python":
            shell.run_cell(text, store_history=True).raise_error()
        else:
            subprocess.run(shlex.quote(sys.executable) + " -m " + text, shell=True, check=True)
"""


def examples(page):
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    for language, text in blocks:
        if language == "python":
            yield language, text
        else:
            lines = text.replace("\\\n", " ").splitlines()
            yield from ((language, line) for line in lines if line.startswith("tfkit "))


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path):
    cells = json.dumps(list(examples(page)))
    run_python(RUN, input=cells, cwd=tmp_path, env={"IPYTHONDIR": str(tmp_path)}, timeout=500)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_private_parts_of_tensorflow_are_listed_and_confined():
    listed = (ROOT / "docs" / "architecture.md").read_text().partition("## Private names")[2]
    imports = r"(?m)^\s*from tensorflow\.python(?:\.(\w+)\S* import| import (\w+))"
    for path in ROOT.glob("tfkit/**/*.py"):
        for name in map("".join, re.findall(imports, path.read_text())):
            assert f"`{name}`" in listed and path.parent.match("_runtimes/tensorflow"), path

"""The manual: its examples run, with Python blocks as IPython cells, and its site is whole."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from support import DATA, ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)

RUN = """
    import json, shlex, subprocess, sys
    from IPython.core.interactiveshell import InteractiveShell
    shell = InteractiveShell.instance()
    for language, text, status in json.load(sys.stdin):
        if language == "python":
            shell.run_cell(text, store_history=True).raise_error()
        else:
            done = subprocess.run(shlex.quote(sys.executable) + " -m " + text, shell=True)
            assert done.returncode == status, text
"""


def examples(page):
    blocks = BLOCK.findall(page.read_text())
    for comment, language, text in sorted(blocks, key=lambda block: block[0] != "run first"):
        for part in [text] if language == "python" else text.replace("\\\n", " ").splitlines():
            yield language, part, int(comment == "exits with 1")


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path):
    cells = json.dumps(list(examples(page)))
    run_python(RUN, input=cells, cwd=tmp_path, env={"IPYTHONDIR": str(tmp_path)}, timeout=500)


def test_the_site_has_every_public_name_and_notices_broken_links(tmp_path):
    for folder in ("docs", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("scratch"))
    broken = "\n[A page](docs/nowhere.md) and [an anchor](docs/ops.md#nothing).\n"
    (tmp_path / "README.md").write_text((ROOT / "README.md").read_text() + broken)
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "docs", "site"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    warnings = [line for line in done.stderr.splitlines() if re.search(": (WARNING|ERROR)", line)]
    assert done.returncode == 1 and len(warnings) == 2, done.stderr
    assert "nowhere" in warnings[0] and "nothing" in warnings[1]

    pinned = (DATA / "public_surface.txt").read_text()
    page = (tmp_path / "site" / "api.html").read_text()
    described = set()
    for name, text in re.findall(r'id="(tfkit\.[\w.]+)"(.*?)(?=id="tfkit\.|\Z)', page, re.DOTALL):
        attributes = re.findall(r"\w+", " ".join(re.findall(r"<strong>(.*?)</strong>", text)))
        described |= {f".{name}", *(f".{name}.{attribute}" for attribute in attributes)}
    names = re.findall(r"(?m)^\w[\w.]+", pinned)
    assert [n for n in names if not any(d.endswith(f".{n}") for d in described)] == []
    commands = (tmp_path / "site" / "command-line.html").read_text()
    flags = re.findall(r"(?m)^\$ .* (--\S+)", pinned)
    assert [flag for flag in flags if flag not in commands] == []


def test_the_private_parts_of_tensorflow_are_listed_and_confined():
    listed = (ROOT / "docs" / "architecture.md").read_text().partition("## Private names")[2]
    imports = r"(?m)^\s*from tensorflow\.python(?:\.(\w+)\S* import| import (\w+))"
    for path in ROOT.glob("tfkit/**/*.py"):
        for name in map("".join, re.findall(imports, path.read_text())):
            assert f"`{name}`" in listed and path.parent.match("_runtimes/tensorflow"), path

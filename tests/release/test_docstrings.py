"""Runs the examples in the source's docstrings, each docstring in an empty folder."""

from support import ROOT, run_python

RUN = """
    import doctest, importlib, os, sys, tempfile
    import numpy as np, tensorflow as tf, tfkit

    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for name in sys.argv[1:]:
        names = {"np": np, "tf": tf, "tfkit": tfkit, "__name__": "__main__"}
        found = doctest.DocTestFinder().find(importlib.import_module(name), globs=names)
        assert any(test.examples for test in found), f"the examples of {name} are out of reach"
        for test in found:
            os.chdir(tempfile.mkdtemp(dir=os.environ["EXAMPLES"]))
            runner.run(test)
    sys.exit(runner.summarize(verbose=False).failed)
"""


def test_the_examples_in_docstrings_run(tmp_path):
    files = [path for path in ROOT.glob("tfkit/**/*.py") if "    >>> " in path.read_text()]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sorted(files)]
    assert modules
    run_python(RUN, *modules, env={"EXAMPLES": str(tmp_path)}, cwd=tmp_path, timeout=550)

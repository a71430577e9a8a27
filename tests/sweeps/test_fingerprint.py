"""What changes a sweep's fingerprint, and what doesn't."""

import sys
import warnings

import pytest
from support import run_python

from tfkit._sweeps.plan import Plan

CELL = '''
import dataclasses, enum, functools, re
import numpy as np, tfkit

SCALE = 3
WORDS = {"alpha", "beta", "gamma"}
LENGTHS = {word: len(word) for word in WORDS}
TABLE = np.arange(5000.0)
PATTERN = re.compile("a+")
UNUSED = 1

class Mode(enum.Enum):
    FAST = 10

@dataclasses.dataclass
class Config:
    size: int = 11
    def double(self):
        return self.size * 12
    @property
    def half(self):
        return self.size / 13

CONFIG = Config(14)

@functools.cache
def cached(n):
    return cached(n - 1) if n else 15

def adder(k):
    return lambda x: x + k

add = adder(16)
rounded = functools.partial(round, ndigits=17)

@tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs=["a: int = 18"], shapes="(n) -> (n)")
def fingerprinted(x):
    return x * 19

@fingerprinted.register_gradient
def _(op, dy):
    return fingerprinted(dy) * 20

def unused():
    return 21

def trial(n=22):
    """A docstring."""
    try:
        inner = [np.sin(k * SCALE) for k in range(n) if str(k) in {"x", "y", "z"}]
    except KeyError:
        pass
    parts = LENGTHS, WORDS, TABLE, PATTERN, Mode.FAST, CONFIG, cached(2), add, rounded
    return inner, parts, fingerprinted.on("numpy"), f"{n!r}", n < 23
'''
CHANGES = [
    *((str(number), str(number + 100)) for number in [*range(10, 21), 22, 23]),
    ("SCALE = 3", "SCALE = 3.0"),
    ("beta", "delta"),
    ("5000.0", "5001.0"),
    ("a+", "a*"),
    ("np.sin", "np.cos"),
    ("KeyError", "OSError"),
    ("(n) -> (n)", "(n) -> (?)"),
    ('"numpy"', '"litert"'),
    ("n < 23", "n <= 23"),
    ("!r", "!s"),
]
NO_CHANGES = [
    ("\nimport dataclasses", "\n\n\n# moved down\nimport dataclasses"),
    ("    return inner", "    # a comment\n\n    return inner"),
    ("A docstring.", "Other words."),
    ("UNUSED = 1", "UNUSED = 2"),
    ("return 21", "return 121"),
    ("def unused", "def added(): pass\ndef unused"),
]


@pytest.fixture(params=["cell", "module"])
def fingerprint(request, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def of(source):
        with warnings.catch_warnings(action="ignore"):  # the op is defined again
            if request.param == "cell":
                scope = {"__name__": "__main__"}
                exec(compile(source, f"<cell {hash(source)}>", "exec"), scope)
            else:
                (tmp_path / "sweep_fingerprinted.py").write_text(source)
                sys.modules.pop("sweep_fingerprinted", None)
                scope = vars(__import__("sweep_fingerprinted"))
        return Plan(scope["trial"], [{}]).fingerprint

    return of


def test_edits(fingerprint):
    original = fingerprint(CELL)
    for edit in (*CHANGES, *NO_CHANGES):
        assert edit[0] in CELL
        assert (fingerprint(CELL.replace(*edit)) == original) == (edit in NO_CHANGES), edit


def test_it_is_the_same_in_a_script_and_a_notebook_whatever_the_hash_order():
    end = """
from tfkit._sweeps.plan import Plan
def show():
    plan = Plan(trial, {"n": [{"a", "b", "c"}, np.float32, fingerprinted]})
    print(plan.fingerprint, *plan.keys)
show()
assert tfkit.sweep(lambda: cached(3), [{}], progress=False)[0].value == 15
trial(), Plan(trial, [{}]).job(".")
show()
"""
    notebook = f"""
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell({CELL + end!r}).raise_error()
shell.run_cell("def fails(): return 1 / 0").raise_error()
shell.run_cell("assert '1 / 0' in tfkit.sweep(fails, [{{}}])[0].traceback").raise_error()
"""
    lines = [
        line
        for seed, code in enumerate([CELL + end, notebook], 1)
        for line in run_python(code, env={"PYTHONHASHSEED": str(seed)}).stdout.splitlines()
    ]
    assert len(lines) == 4 and len(set(lines)) == 1


def test_a_helper_is_followed_through_the_users_packages(tmp_path, monkeypatch):
    def trial():
        from sweep_package import outer

        return outer.run()

    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "sweep_package").mkdir()
    (package / "__init__.py").touch()
    (package / "outer.py").write_text("from .inner import deep as d\ndef run(): return d()")

    def fingerprint(used, unused):
        (package / "inner.py").write_text(f"K = {used}\nL = {unused}\ndef deep(): return K")
        return Plan(trial, [{}]).fingerprint

    assert fingerprint(1, 1) == fingerprint(1, 2) != fingerprint(2, 1)
    assert "sweep_package" not in sys.modules

"""A Python kernel travels as source. The kernel itself, run in place, gives the expected values."""

import collections
import contextlib
import dataclasses
import enum
import functools
import importlib
import json
import math
import os
import re
import sys
import textwrap
import threading
from math import tau as full_turn
from typing import NamedTuple

import numpy as np
import pytest
import scipy.signal
from scipy.special import erf
from support import run_python

import tfkit
from tfkit._formats.carried_ops import CarriedOp, write_record
from tfkit._models.carried.source.packer import pack, unpack

X = np.array([1.0, -2.0, 4.0])
GAIN = 3
WINDOW = np.hanning(5)[1:4].astype("float32")
TABLE = {"a": (1, 2.5, None), b"b": [np.float32(0.1), -math.inf, 2j], 3: {4, 5}}
WORDS = np.array([b"one", b"three"], object)
PATTERN = re.compile("t.r", re.IGNORECASE)
LOCK = threading.Lock()
RNG = np.random.default_rng(0)


def with_imports(x):
    return scipy.signal.lfilter([1], [1, -0.5], x) + erf(x) + np.fft.fft(x).real + full_turn


def with_constants(x):
    extra = TABLE["a"][1] + TABLE[b"b"][0] + math.exp(TABLE[b"b"][1]) + sum(TABLE[3])
    return GAIN * x * WINDOW + extra + len(WORDS[1]) + bool(PATTERN.match("THR"))


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def with_helpers(x: np.ndarray) -> "Undefined":  # noqa: F821
    text = """two
    lines"""
    return x * is_even(10) + sum(max(v, 0) for v in x) + len(text)


def scaler(factor):
    def scale(x, offset=factor * 2):
        return factor * x + offset

    return scale


double, triple = scaler(2), scaler(3)


def with_two_closures(x):
    return double(x) + 10 * triple(x)


def counter():
    count = 0

    def step():
        nonlocal count
        count += 1
        return count

    def reset():
        nonlocal count
        count = 0

    return lambda x: (reset(), x * step() + step())[1]


def negated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return -function(*args, **kwargs)

    return wrapper


@functools.lru_cache(maxsize=4)
def ramp(n):
    return np.arange(n)


@np.vectorize
def clipped(value):
    return min(value, GAIN)


@negated
@np.errstate(divide="ignore")
def with_decorators(x):
    return 1 / ramp(len(x)) + clipped(x)


class Mode(enum.Enum):
    UP = 1
    DOWN = -1

    def signed(self, x):
        return self.value * x


class Pair(NamedTuple):
    low: float
    high: float = 2.0

    def span(self):
        return self.high - self.low


@dataclasses.dataclass(frozen=True)
class Settings:
    gain: float
    taps: list = dataclasses.field(default_factory=list)

    def apply(self, x):
        return self.gain * x + len(self.taps)


class Base:
    offset = GAIN

    def apply(self, x):
        return x + self.offset


class Derived(Base):
    """Has each kind of member."""

    __hidden = 7

    @property
    def factor(self):
        return self.__hidden

    @staticmethod
    def half(x):
        return x / 2

    @classmethod
    def make(cls):
        return cls()

    def apply(self, x):
        return self.half(super().apply(x)) * self.factor


LIMITS, MODE, Point = Pair(0.5), Mode.DOWN, collections.namedtuple("Point", "x y")


def with_classes(x):
    return (
        MODE.signed(Derived.make().apply(x)) + LIMITS.span() + Settings(2).apply(x) + Point(1, 2).y
    )


@functools.singledispatch
def weight(value):
    return 1


@weight.register
def _(value: int):
    return 10 * weight(None)


class Doubled(collections.namedtuple("Doubled", "value")):
    def __new__(cls, value):
        return super().__new__(cls, 2 * value)


def evaluate(tree):
    return RULES[type(tree)](tree)


def add_up(trees):
    return sum(map(evaluate, trees))


RULES, SIX = {list: add_up, int: abs}, Doubled(3)
STATE = {"history": np.zeros(3)}
HISTORY, COLUMNS = STATE["history"], np.asfortranarray([[1, 2], [3, 4]])


def with_one_array_under_two_names(x):
    STATE["history"][:] = x
    total = HISTORY.sum()
    HISTORY[:] = 0
    return total * x


class Negated(Base):
    __gain = 5
    is_even = staticmethod(abs)
    parity = staticmethod(globals()["is_even"])

    @negated
    def apply(self, x):
        return super().apply(x) * self.__gain + self.parity(4)


@dataclasses.dataclass
class Scaled:
    field: float
    scale: dataclasses.InitVar[float] = 1.0
    offset: float = 2.0

    def __post_init__(self, scale):
        self.field *= scale


first, second = (lambda x: x + 1), (lambda x: x + 2)

KERNELS = {
    "imports": with_imports,
    "constants": with_constants,
    "helpers": with_helpers,
    "closures": with_two_closures,
    "nonlocal": counter(),
    "decorators": with_decorators,
    "classes": with_classes,
    "singledispatch": lambda x: x * weight(3) + weight("a"),
    "named tuple with __new__": lambda x: x * SIX.value,
    "table of functions": lambda x: x * add_up([1, [-2, 3]]),
    "shared array": with_one_array_under_two_names,
    "column order": lambda x: x * COLUMNS.ravel("K")[:3],
    "decorated method": lambda x: Negated().apply(x),
    "InitVar": lambda x: x * Scaled(3, 5).field + Scaled(3, 5).offset,
    "first lambda": first,
    "second lambda": second,
    "partial": functools.partial(scaler(5), offset=WINDOW),
    "installed": np.sort,
    "ufunc": erf,
}


def record(name, kernel):
    return CarriedOp(name, "op", (), (), (), False, None, pack(name, kernel), None)


def test_kernels_give_the_same_values_in_a_process_without_their_module(tmp_path):
    ops = [record(f"Op{k:02}", kernel) for k, kernel in enumerate(KERNELS.values())]
    (tmp_path / "ops.json").write_bytes(write_record(ops))
    done = run_python(
        """
        import json, numpy as np
        from tfkit._formats.carried_ops import read_record
        from tfkit._models.carried.source.packer import unpack
        ops = read_record(open("ops.json", "rb").read()).values()
        x = np.array([1.0, -2.0, 4.0])
        print(json.dumps([unpack(op.name, op.python)(x).tolist() for op in ops]))
        """,
        cwd=tmp_path,
    )
    expected = {label: kernel(X).tolist() for label, kernel in KERNELS.items()}
    assert dict(zip(KERNELS, json.loads(done.stdout), strict=True)) == expected


def test_only_what_the_kernel_uses_travels_and_through_public_names():
    class Scale(tfkit.Kernel):
        def invoke(self, ctx):
            ctx.output(0, ())[...] = GAIN

    source = pack("Scale", Scale).source
    assert "from tfkit import Kernel" in source
    assert "GAIN = 3" in source
    assert "numpy" not in source


def uses_a_lock(x):
    with LOCK:
        return x


def calls_a_helper_with_a_generator(x):
    def inner():
        return noisy(x)

    return inner()


def noisy(x):
    return x + RNG.normal()


def registered(function):
    return function


@contextlib.contextmanager
@registered
def scope():
    yield


CYCLE = []
CYCLE.append(CYCLE)
NAMESPACE = {}
exec("def made_by_exec(x):\n    return x", NAMESPACE)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (uses_a_lock, "uses LOCK, which is a lock"),
        (calls_a_helper_with_a_generator, "uses noisy -> RNG, which is a Generator"),
        (lambda x: x + never_defined, "uses never_defined, which is not defined"),  # noqa: F821
        (lambda x: globals()["GAIN"], "uses globals, which hides"),
        (lambda x: np.load(__file__), "uses __file__, which is a path"),
        (lambda x, lock=LOCK: x, "the default of lock"),
        (lambda x: CYCLE, "contains itself"),
        (NAMESPACE["made_by_exec"], "has no source to read"),
        (lambda x: scope(), "@registered under @contextlib.contextmanager"),
        (Derived().apply, "is a method"),
    ],
)
def test_what_cannot_travel_is_named(kernel, words):
    with pytest.raises(tfkit.Error, match="kernel of Stuck can't be saved") as caught:
        pack("Stuck", kernel)
    assert words in str(caught.value)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield write
    for name in names:
        sys.modules.pop(name, None)


def test_modules_of_the_users_own_travel_though_their_names_clash(write_module):
    write_module("ship_a", "K = 2\ndef max(x):\n    return K * x")
    write_module("ship_b", "K = 100\ndef f(x):\n    return K + max(x, 0)")
    main = write_module(
        "ship_main",
        """
        import ship_a
        from ship_b import f
        K = 10_000
        def kernel(x):
            return ship_a.max(x) + f(x) + K + ship_a.K
        """,
    )
    code = pack("Own", main.kernel)
    assert "ship_" not in code.source
    assert unpack("Own", code)(5) == 10 + 105 + 10_000 + 2


def test_classes_of_one_name_keep_their_private_members(write_module):
    text = "class Gain:\n    __k = {}\n    def get(self):\n        return self.__k\n"
    low, high = (write_module(f"ship_gain{k}", text.format(k)).Gain for k in (1, 20))
    assert unpack("Own", pack("Own", lambda x: low().get() + high().get()))(0) == 21


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("ship_state.load()\n    return ship_state.K + K", "assigns to K"),
        ("match x:\n        case ship_state.K: return 1", "`case` pattern"),
    ],
)
def test_what_would_change_meaning_in_one_module_is_refused(body, words, write_module):
    write_module("ship_state", "K = 0\ndef load():\n    global K\n    K = 5")
    main = write_module("ship_user", f"import ship_state\nK = 1\ndef kernel(x):\n    {body}")
    with pytest.raises(tfkit.Error, match=words):
        pack("Own", main.kernel)


def test_an_own_module_imported_inside_the_kernel_is_refused(write_module):
    write_module("ship_inner", "K = 2")
    main = write_module("ship_outer", "def kernel(x):\n    import ship_inner\n    return x")
    with pytest.raises(tfkit.Error, match="imports ship_inner, a module of your own"):
        pack("Own", main.kernel)


def test_a_file_edited_after_its_import_is_not_saved_as_the_kernel(write_module):
    module = write_module("ship_edited", "def kernel(x):\n    return x + 1\n")
    with open(module.__file__, "w") as file:
        file.write("def kernel(x):\n    return x - 1\n")
    os.utime(module.__file__, (1, 1))
    with pytest.raises(tfkit.Error, match="no longer matches its source"):
        pack("Edited", module.kernel)


def test_notebook_cells_travel_as_they_last_ran():
    done = run_python(
        """
        from IPython.core.interactiveshell import InteractiveShell
        from tfkit._models.carried.source.packer import pack, unpack
        shell = InteractiveShell.instance()
        for cell in [
            "import numpy as np\\nclass Config:\\n    gain = 2\\ndef helper(x): return x",
            "%precision 3\\ndef helper(x):\\n    return np.abs(x) * Config.gain",
            "import math\\nOFFSET = 1\\ndef kernel(x):\\n    return helper(x) + math.floor(OFFSET)",
            "OFFSET = 100.5",
        ]:
            shell.run_cell(cell, store_history=True).raise_error()
        print(unpack("Cell", pack("Cell", shell.user_ns["kernel"]))(-3))
        """
    )
    assert done.stdout.split()[-1] == "106"


def test_a_missing_package_is_named_at_loading():
    code = dataclasses.replace(pack("Needy", first), source="import not_installed_anywhere")
    with pytest.raises(tfkit.Error, match="imports not_installed_anywhere; install it"):
        unpack("Needy", code)

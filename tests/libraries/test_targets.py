"""Libraries for other processors and for older systems."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from libraries.devices import ARM, FLEX_RESULT, python_of, require, require_compiler
from support import run

import tfkit
from tfkit._cli.main import main

MACHINES = {"linux-x86_64": "X86-64", "linux-aarch64": "AArch64", "linux-armv7": "ARM"}
NEWEST = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
ON_DEVICE = """
import ctypes, json, sys
import numpy as np
try:
    from ai_edge_litert.interpreter import Interpreter, load_delegate
except ImportError:
    from tflite_runtime.interpreter import Interpreter, load_delegate
model, library = sys.argv[1:]
def call(x, **options):
    return Interpreter(model, **options).get_signature_runner()(x=np.array(x, "float32"))
delegates = {"experimental_delegates": [load_delegate(library)]}
"""


def scalar_op(name, prelude, body, **options):
    source = f"{prelude}\ncdef void invoke(In[float] x, Out[double] y):\n    {body}"
    spec = {"inputs": ["x: float"], "outputs": ["y: double"], "shapes": "(n) -> (n)"}
    return tfkit.op(name=name, native=source, **spec, **options)


def assert_suits_old_systems(library):
    report = run(["readelf", "-lVW", library]).stdout
    versions = re.findall(r"Name: ([A-Z]+)_([\d.]+) ", report)
    assert versions
    assert [v for v in versions if tuple(map(int, v[1].split("."))) > NEWEST[v[0]]] == []
    assert set(re.findall(r"LOAD.* (0x\w+)\n", report)) == {"0x4000"}


@pytest.mark.parametrize("target", [None, *ARM])
def test_a_library_is_for_its_target_and_for_old_systems(target, flex_model, tmp_path):
    require_compiler(target)
    library = tfkit.build_library(flex_model, tmp_path / "ops.so", target=target)
    assert_suits_old_systems(library)
    assert library.stat().st_size < 120_000
    if target:
        assert re.search(f"Machine: +{MACHINES[target]}\n", run(["readelf", "-h", library]).stdout)


@pytest.mark.parametrize("target", ARM)
def test_a_model_runs_on_arm_with_a_delegate_and_with_the_stand_in(target, flex_model, tmp_path):
    python, library = python_of(target), tmp_path / "ops.so"
    assert main(["build", str(flex_model), "--target", target, "-o", str(library)]) == 0
    code = """
first = call([0.5, 1, 2], **delegates)["y"].tolist()
ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
print(json.dumps(first + call([0.5, 1, 2])["y"].tolist()))
"""
    done = run([python, "-c", ON_DEVICE + code, flex_model, library])
    assert json.loads(done.stdout) == pytest.approx(2 * FLEX_RESULT)


def test_whole_numbers_and_failures_are_the_same_on_32_bits(tmp_path):
    python = python_of("linux-armv7")
    body = """total = 1
    for i in range(x.size):
        total = total * 100000
        y[i] = total + (<long>1 << 40) + <int>x[<int>x[i]]"""
    op = scalar_op("WideTotal", "", body)
    model = tfkit.save(op, tmp_path / "m.tflite", inputs={"x": "float32[3]"})
    library = tfkit.build_library(model, tmp_path / "ops.so", target="linux-armv7")
    code = """
print(call([0, 0, 0], **delegates)["y"].tolist())
try:
    call([0, 0, 7], **delegates)
except RuntimeError as error:
    print(error)
"""
    result, error = run([python, "-c", ON_DEVICE + code, model, library]).stdout.split("\n", 1)
    assert json.loads(result) == [10**k + 2**40 for k in (5, 10, 15)]
    assert "index 7 is out of range for x" in error


@pytest.mark.parametrize(
    "parse",
    ['value = atof("2.5")', 'const char* t = "2.5"; std::from_chars(t, t + 3, value)'],
    ids=["older versions", "a copy of libstdc++"],
)
def test_newer_symbols_give_way(parse, tmp_path):
    prelude = f'''
from libc.math cimport exp, hypot, log, pow
cdef extern from *:
    """
    #include <charconv>
    #include <cstdlib>
    #include <thread>
    static double parsed() {{
      double value;
      std::thread([&] {{ {parse}; }}).join();
      return value;
    }}
    """
    double parsed()'''
    body = "y[0] = hypot(exp(x[0]), log(x[0])) + pow(parsed(), x[0])"
    op = scalar_op("NewSymbols", prelude, body)
    model = tfkit.save(op, tmp_path / "m.tflite", inputs={"x": "float32[1]"})
    library = tfkit.build_library(model, tmp_path / "ops.so")
    assert_suits_old_systems(library)
    interpreter = Interpreter(str(model), experimental_delegates=[load_delegate(library)])
    result = interpreter.get_signature_runner()(x=np.array([2], "float32"))["y"]
    assert result == pytest.approx([np.hypot(np.exp(2), np.log(2)) + 6.25])


def test_a_symbol_with_no_older_version_is_named(tmp_path):
    op = scalar_op("ThreadId", 'cdef extern from "unistd.h":\n    int gettid()', "y[0] = gettid()")
    words = r"needs more than glibc 2\.28 and GCC 8's libstdc\+\+: gettid@GLIBC_2\.30\."
    with pytest.warns(UserWarning, match=words):
        assert tfkit.build_library(op, tmp_path / "own.so", runtime="litert").exists()
    require_compiler("linux-aarch64")
    with pytest.raises(tfkit.Error, match=words):
        tfkit.build_library(op, tmp_path / "arm.so", runtime="litert", target="linux-aarch64")
    assert not (tmp_path / "arm.so").exists()


def test_a_dtype_that_fails_only_for_the_target_is_an_error(tmp_path):
    require_compiler("linux-armv7")
    source = '''
cdef extern from *:
    """
    template <class T> T same(T x) { return x; }
    #ifdef __arm__
    template <> double same(double) = delete;
    #endif
    """
    U same[U](U)
cdef void invoke(In[T] x, Out[T] y):
    y[0] = same[T](x[0])'''
    spec = {"inputs": ["x: T"], "outputs": ["y: T"], "attrs": ["T: {float, double}"]}
    op = tfkit.op(name="WordSized", native=source, shapes="() -> ()", **spec)
    with pytest.raises(tfkit.Error, match="WordSized compiles with T = float64 for this machine"):
        tfkit.build_library(op, tmp_path / "ops.so", runtime="litert", target="linux-armv7")


@pytest.mark.slow
def test_the_user_names_a_compiler(flex_model, tmp_path, monkeypatch):
    require("clang++", "aarch64-linux-gnu-g++")
    library = tmp_path / "ops.so"
    tfkit.build_library(flex_model, library, compiler="clang++ --target=aarch64-linux-gnu")
    assert_suits_old_systems(library)
    assert "AArch64" in run(["readelf", "-h", library]).stdout
    # As in a board's SDK. Kernels for this process still find this machine's compiler.
    monkeypatch.setenv("CXX", "clang++ --target=aarch64-linux-gnu")
    again = tfkit.build_library(flex_model, tmp_path / "again.so", target="linux-aarch64")
    assert again.read_bytes() == library.read_bytes()
    assert scalar_op("StillHere", "", "y[0] = 3").on("numpy")([0]) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "linux-aarch64"}, r"sudo apt install g\+\+-aarch64-linux-gnu"),
        ({"target": "linux-armv7"}, r"sudo apt install g\+\+-arm-linux-gnueabihf"),
        ({"target": "android"}, "no target 'android'; use one of linux-x86_64, linux-aarch64"),
        ({"target": "linux-armv7", "compiler": Path(shutil.which("c++"))}, "not for linux-armv7"),
        ({"compiler": "absent-g++"}, r"'absent-g\+\+', which is not found"),
    ],
)
def test_a_wrong_or_missing_compiler_is_explained(options, words, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(tfkit.Error, match=words):
        tfkit.build_library("Erf", tmp_path / "ops.so", runtime="litert", **options)


def test_there_is_no_tensorflow_for_32_bits(tmp_path):
    require_compiler("linux-armv7")
    options = {"runtime": "tensorflow", "target": "linux-armv7"}
    with pytest.raises(tfkit.Error, match="doesn't run on linux-armv7"):
        tfkit.build_library("SimpleOperation", tmp_path / "ops.so", **options)


def test_code_for_another_machine_is_not_tuned_to_this_one(tmp_path):
    require_compiler("linux-armv7")
    options = {"runtime": "litert", "target": "linux-armv7", "portable": False}
    with pytest.raises(tfkit.Error, match="can't be tuned"):
        tfkit.build_library("Erf", tmp_path / "ops.so", **options)

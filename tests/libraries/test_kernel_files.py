"""Kernels in .pyx files, with includes and headers."""

import shutil
from pathlib import Path

import pytest
from native.kernels import define
from support import run_python

import tfkit
from tfkit._native.source import Source

FILES = {
    "kernel.pyx": '''\
        """
        include "not_a_file.pxi"
        """
        include "parts/helpers.pxi"  # gives pick and GAIN

        cdef void invoke(In[float] x, Out[float] y):
            y.resize()
            include 'parts/body.pxi'
            y[0] += x[1]
    ''',
    "parts/helpers.pxi": """\
        cdef extern from "gain.h":
            float GAIN

        cdef float pick(In[float] x, int index):
            return x[index]
    """,
    "parts/body.pxi": "y[0] = GAIN * pick(x, <int>x[0])",
    "parts/gain.h": '#pragma once\n#include "../../base.h"\nconst float GAIN = BASE + 1;',
    "../base.h": '#pragma once\n#include "ops/parts/gain.h"\n#define BASE 9',
}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "ops" / "parts").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "ops" / name).write_text(text)
    return tmp_path / "ops" / "kernel.pyx"


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_kernel_is_a_path_and_any_edit_to_its_files_counts(path, monkeypatch):
    assert define(path)([2, 1, 3]) == 31
    edit(path.parent / "../base.h", "9", "19")
    monkeypatch.chdir(path.parent)
    assert define("kernel.pyx")([2, 1, 3]) == 61


def test_a_relative_path_is_beside_the_module_that_gives_it(path, tmp_path):
    module = {"__file__": str(path.with_name("__init__.py")), "__name__": "ops", "Source": Source}
    assert eval("Source.read('kernel.pyx')", module) == Source.read(path)


@pytest.mark.parametrize(
    ("file", "old", "new", "place"),
    [
        ("kernel.pyx", "+= x[1]", "+= oops", r"ops/kernel\.pyx, line 9: .*oops"),
        ("parts/body.pxi", "GAIN", "oops", r"ops/parts/body\.pxi, line 1: .*oops"),
        ("parts/helpers.pxi", "x[index]", "x[index] +", r"ops/parts/helpers\.pxi, line 5: "),
        ("parts/gain.h", "BASE + 1", "oops", r"helpers\.pxi, line 1: parts/gain\.h:3: .*oops"),
        ("kernel.pyx", "parts/body", "absent", r"kernel\.pyx, line 8: cannot read .*absent\.pxi"),
        ("parts/body.pxi", "y[0]", "include 'body.pxi'\n", r"body\.pxi includes itself"),
    ],
)
def test_a_build_error_names_the_file_and_its_line(path, file, old, new, place):
    edit(path.parent / file, old, new)
    with pytest.raises(tfkit.Error, match=place):
        define(path)


def test_a_failure_names_the_file_and_its_line(path):
    op = define(path)
    with pytest.raises(tfkit.Error, match=r"line 5 of parts/helpers\.pxi: index 4 is out of"):
        op([4])
    with pytest.raises(tfkit.Error, match=r"line 9 of kernel\.pyx: index 1 is out of"):
        op([0])


def test_files_as_editors_save_them(path):
    clean = Source.read(path).text
    for name in FILES:
        file = path.parent / name
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert Source.read(path).text == clean
    path.write_text("# é", encoding="utf-16")
    with pytest.raises(tfkit.Error, match=r"kernel\.pyx is not UTF-8"):
        Source.read(path)
    with pytest.raises(tfkit.Error, match=r"cannot read the native kernel .*absent\.pyx: No such"):
        Source.read("absent.pyx")


def test_a_header_may_have_any_bytes_and_a_macro_may_name_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = 'cdef extern from "in/a.h":\n    int VALUE\n'
    source += "cdef void invoke(In[float] x, Out[float] y):\n    y.resize()\n    y[0] = VALUE"
    Path("in").mkdir()
    for name in ("in/a.h", "in/b.h"):
        Path(name).write_bytes(b'// caf\xe9\nconst int VALUE = "\xe9"[0];')
    assert define(source)(0) == 0xE9
    Path("in/a.h").write_text('#define NAME "b.h"\n#include NAME')
    assert define(source)(0) == 0xE9


def test_a_saved_model_carries_all_of_the_files(path, tmp_path):
    model = tfkit.save(define(path).op, tmp_path / "m.tflite", inputs={"x": "float32[3]"})
    assert str(tmp_path).encode() not in model.read_bytes()
    shutil.rmtree(path.parent)
    done = run_python(
        """
        import sys, tfkit
        model = tfkit.load(sys.argv[1], trust_code=True)
        print(model.signatures["serving_default"](x=[2, 1, 3])["y"])
        """,
        model,
        env={"TFKIT_CACHE_DIR": str(tmp_path / "cache")},
    )
    assert float(done.stdout) == 31


def test_carried_headers_stay_in_their_folder():
    with pytest.raises(tfkit.Error, match="outside its folder"):
        define('cdef void invoke(In[float] x, Out[float] y): pass\n#@ header "../x.h"\n#| \n')

"""Exported source, built by CMake alone."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, load_delegate
from libraries import standalone
from libraries.devices import CLANG, cmake
from support import run

import tfkit
from tfkit._cli.main import main


@pytest.mark.parametrize(
    ("model", "runtime", "options"),
    [
        ("model.tflite", "litert", CLANG),
        pytest.param("model", "tensorflow", [], marks=pytest.mark.slow),
    ],
)
def test_the_folder_builds_anywhere_and_runs_the_model(model, runtime, options, shipped, tmp_path):
    assert main(["build", str(shipped / model), "--source", "-o", str(tmp_path / "first")]) == 0
    folder = (tmp_path / "first").rename(tmp_path / "moved, elsewhere")
    texts = "".join(path.read_text() for path in folder.rglob("*") if path.is_file())
    assert not re.search(f"{Path(tfkit.__file__).parent}|{tmp_path}|<Python|__pyx_|#line ", texts)
    shutil.copytree(shipped, tmp_path / "device")
    shutil.copy(cmake(folder, *options), tmp_path / "device" / f"{runtime}.so")
    standalone.check(sys.executable, runtime, tmp_path / "device")


def test_kernels_keep_their_own_helpers_settings_and_headers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFKIT_CXXFLAGS", "-I installed -DOFFSET=1000")
    Path("installed/lib").mkdir(parents=True)
    Path("installed/lib/offset.h").write_text("const int offset = OFFSET;")
    ops = []
    for k in (1, 2):
        (header := tmp_path / f"op{k}" / "gain.h").parent.mkdir()
        header.write_text(
            f"""
            #include <vector>
            #include <lib/offset.h>
            int plain() {{ return {k} + offset; }}
            __attribute__((noinline)) inline int shared() {{ return {10 * k}; }}
            struct Part {{ char bytes[{k}]; }};
            static int span() {{ std::vector<Part> v(100); return v.back().bytes - v[0].bytes; }}
            """
        )
        source = f"""
            cdef extern from "{header}":
                int plain()
                int shared()
                int span()
            cdef void invoke(In[float] x, Out[float] y):
                y[0] = x[<int>x[0]] + plain() + shared() + span()
            """
        spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(1) -> (1)"}
        ops.append(tfkit.op(name=f"Twin{k}", native=source, checked=k == 2, **spec))
    model = tfkit.save(
        lambda a, b: {"a": ops[0](a), "b": ops[1](b)},
        "m.tflite",
        inputs={"a": "float32[1]", "b": "float32[1]"},
    )
    folder = tfkit.export_source(model, "ops_src")
    for name in ("installed", "op1", "op2"):
        shutil.rmtree(name)
    library = cmake(folder, "-DCMAKE_BUILD_TYPE=Debug")  # where nothing is inlined
    interpreter = Interpreter(str(model), experimental_delegates=[load_delegate(library)])
    call, zero = interpreter.get_signature_runner(), np.zeros(1, "float32")
    assert call(a=zero, b=zero) == {"a": 1001 + 10 + 99, "b": 1002 + 20 + 198}
    with pytest.raises(RuntimeError, match=r"line \d+ of twin2\.cc: index 1 is out of") as caught:
        call(a=zero, b=zero + 1)
    line = int(re.search(r"line (\d+)", str(caught.value))[1])
    assert "x_[" in (folder / "src/kernels/twin2/twin2.cc").read_text().split("\n")[line - 1]


@pytest.mark.slow
def test_a_c_program_links_the_static_library(tmp_path):
    folder = tfkit.export_source("Erf", tmp_path / "ops_src", runtime="litert")
    library = cmake(folder, "-DBUILD_SHARED_LIBS=OFF")
    (source := tmp_path / "main.c").write_text(
        """
        #include "tfkit_ops.h"
        int main(void) {
          struct TfLiteDelegate* ops = tflite_plugin_create_delegate(NULL, NULL, 0, NULL);
          return ops ? tflite_plugin_destroy_delegate(ops), 0 : 1;
        }
        """
    )
    link = ["cc", "-std=c99", "-Wall", "-Werror", f"-I{folder}", source, library, "-rdynamic"]
    for asks in (False, True):
        request = ["-Wl,-u,TF_AcquireFlexDelegate"] * asks
        run([*link, *request, "-lstdc++", "-lm", "-pthread", "-o", tmp_path / "main"])
        run([tmp_path / "main"])
        assert ("TF_AcquireFlexDelegate" in run(["nm", "-D", tmp_path / "main"]).stdout) == asks


def test_only_an_earlier_export_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")  # bundled kernels are exported without one
    folder = tfkit.export_source("Erf", tmp_path / "ops_src", runtime="litert")
    (folder / "notes.txt").write_text("mine")
    tfkit.export_source("StringLower", folder, runtime="litert")
    assert [path.name for path in (folder / "src" / "kernels").iterdir()] == ["string_lower"]
    assert "untested" in (folder / "README.md").read_text()
    with pytest.raises(tfkit.Error, match="is a file"):
        tfkit.export_source("Erf", folder / "notes.txt", runtime="litert")
    with pytest.raises(tfkit.Error, match="not an earlier export"):
        tfkit.export_source("Erf", tmp_path, runtime="litert")
    assert (folder / "notes.txt").read_text() == "mine"
    assert [path.name for path in tmp_path.iterdir()] == ["ops_src"]

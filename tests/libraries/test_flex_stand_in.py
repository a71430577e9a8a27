"""A LiteRT library in the place of the Flex library, under programs that know nothing of it."""

import importlib.metadata
import json
from pathlib import Path

import ai_edge_litert
import pytest
from libraries.devices import FLEX_RESULT, require
from support import run, run_python

import tfkit
from tfkit._native.toolchain import INCLUDE

WHEEL = Path(ai_edge_litert.__file__).parent
LITERT = tuple(map(int, importlib.metadata.version("ai-edge-litert").split(".")[:2]))
START = """
import ctypes, gc, sys
import numpy as np
sys.modules["tfkit"] = sys.modules["tensorflow"] = None
from ai_edge_litert.interpreter import Interpreter, load_delegate
model, library = sys.argv[1:]
x = np.array([0.5, 1, 2], "float32")
def interpret(**options):
    return Interpreter(model, **options).get_signature_runner()(x=x)["y"].tolist()
"""


@pytest.fixture(scope="module")
def library(flex_model):
    return tfkit.build_library(flex_model, flex_model.with_name("ops.so"))


def test_a_plain_interpreter_uses_it_only_once_it_is_global(flex_model, library):
    code = """
delegate = load_delegate(library)
interpret(experimental_delegates=[delegate])
try:
    interpret()
    sys.exit("it took over unasked")
except RuntimeError as error:
    assert "Flex" in str(error), error
ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
interpret(), gc.collect()
assert interpret() == interpret(experimental_delegates=[delegate])
print(interpret())
"""
    done = run_python(START + code, flex_model, library)
    assert json.loads(done.stdout) == pytest.approx(FLEX_RESULT)


@pytest.mark.skipif(LITERT < (2, 1), reason="this LiteRT has no CompiledModel for Python")
def test_a_plain_compiled_model_uses_it_when_it_is_preloaded(flex_model, library):
    code = """
from ai_edge_litert.compiled_model import CompiledModel
compiled = CompiledModel.from_file(model)
inputs, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
inputs[0].write(x)
compiled.run_by_index(0, inputs, outputs)
print(outputs[0].read(3, np.float32).tolist())
"""
    done = run_python(START + code, flex_model, library, env={"LD_PRELOAD": str(library)})
    assert json.loads(done.stdout) == pytest.approx(FLEX_RESULT)


@pytest.mark.skipif(LITERT < (2, 4), reason="the program is written for the C API of LiteRT 2.4")
def test_a_c_program_uses_it_when_it_is_preloaded(flex_model, library, tmp_path):
    source, program = Path(__file__).with_name("run_litert_model.c"), tmp_path / "program"
    run(["cc", source, WHEEL / "libLiteRt.so", f"-Wl,-rpath,{WHEEL}", "-o", program])
    assert run([program, flex_model], check=False).returncode == 1
    done = run([program, flex_model], env={"LD_PRELOAD": str(library)})
    assert [*map(float, done.stdout.split())] == pytest.approx(FLEX_RESULT, abs=1e-5)


@pytest.mark.parametrize("compiler", [["g++"], ["clang++", "-stdlib=libc++"]])
def test_a_host_with_either_cxx_library_can_use_and_free_the_delegate(compiler, library, tmp_path):
    """No LiteRT built with libc++ is at hand, so this makes LiteRT's call in a small program."""
    require(compiler[0])
    (source := tmp_path / "host.cc").write_text(
        """
        #include <dlfcn.h>
        #include <cstdio>
        #include <memory>
        #include "tfkit/host/litert/abi.h"
        using namespace tk::host::lite;
        int main() {
          using Owner = std::unique_ptr<Delegate, void (*)(Delegate*)>;
          Owner owner = ((Owner(*)())dlsym(RTLD_DEFAULT, "TF_AcquireFlexDelegate"))();
          Runtime runtime = {};
          runtime.GetExecutionPlan = [](Runtime*, Ints**) { return puts("applied"), 1; };
          owner->prepare(&runtime, owner.get());
          owner.reset();
          puts("freed");
        }
        """
    )
    run([*compiler, "-std=c++17", f"-I{INCLUDE}", source, "-ldl", "-o", tmp_path / "host"])
    assert run([tmp_path / "host"], env={"LD_PRELOAD": str(library)}).stdout == "applied\nfreed\n"

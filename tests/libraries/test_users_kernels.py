"""The less plain kinds of kernel, away from this machine: compiled NumPy, prange and std::regex."""

import json
import sys

import numpy as np
import pytest
from libraries.devices import CLANG, cmake, python_of, require_compiler
from support import run, run_tfkit

import tfkit

pytest.importorskip("pythran")
pytestmark = pytest.mark.slow

ON_DEVICE = """
import json, sys
import numpy as np
try:
    from ai_edge_litert.interpreter import Interpreter, load_delegate
except ImportError:
    from tflite_runtime.interpreter import Interpreter, load_delegate
options = {"experimental_delegates": [load_delegate(sys.argv[2])], "num_threads": 3}
call = Interpreter(sys.argv[1], **options).get_signature_runner()
outputs = call(x=np.arange(24, dtype="float32").reshape(2, 12))
print(json.dumps({name: value.tolist() for name, value in outputs.items()}))
"""
THREADS = '''
from posix.unistd cimport usleep
cdef extern from *:
    """
    #include <regex>
    static bool is_one_digit(int n) { return std::regex_match(std::to_string(n), std::regex(".")); }
    """
    long pthread_self()
    bint is_one_digit(int)
cdef void invoke(In[float] x, Out[int64_t] y):
    for i in prange(x.size):
        usleep(20000)
        y[i] = 1 if is_one_digit(<int>x[i]) else pthread_self()
'''


def centred_total(x):
    return np.cumsum(x - x.sum() / x.size, axis=1)


def large_total(x):
    y = np.zeros(x.shape, np.int64)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j] = (i + j) * 100_000 * 100_000
    return y


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    spec = {"inputs": ["x: float"], "shapes": "(m, n) -> (m, n)"}
    ops = {
        "centred": tfkit.op(centred_total, outputs=["y: float"], **spec),
        "large": tfkit.op(large_total, outputs=["y: int64"], **spec),
    }
    for op in ops.values():
        op.compile()
    ops["threads"] = tfkit.op(name="Threads", native=THREADS, outputs=["y: int64"], **spec)
    return tfkit.save(
        lambda x: {name: op(x) for name, op in ops.items()},
        tmp_path_factory.mktemp("users") / "m.tflite",
        inputs={"x": "float32[?, ?]"},
        verify=False,
    )


def check(python, model, library):
    results = json.loads(run([python, "-c", ON_DEVICE, model, library]).stdout)
    x = np.arange(24, dtype="float32").reshape(2, 12)
    np.testing.assert_allclose(results["centred"], centred_total(x), atol=1e-4)
    assert results["large"] == large_total(x).tolist()
    threads = np.ravel(results["threads"])
    assert (threads == 1).tolist() == [n < 10 for n in range(24)]
    assert 2 <= len(set(threads[10:])) <= 3


def test_on_arm(model, tmp_path):
    python, library = python_of("linux-aarch64"), tmp_path / "ops.so"
    run_tfkit("build", model, "--trust-code", "--target", "linux-aarch64", "-o", library)
    check(python, model, library)


def test_compiled_numpy_is_refused_on_32_bits(model, tmp_path):
    require_compiler("linux-armv7")
    with pytest.raises(tfkit.BuildError, match="CentredTotal is compiled from NumPy"):
        tfkit.build_library(model, tmp_path / "ops.so", target="linux-armv7")


def test_from_exported_source(model, tmp_path):
    folder = tfkit.export_source(model, tmp_path / "source")
    assert (folder / "src" / "third_party" / "pythran-LICENSE").is_file()
    check(sys.executable, model, cmake(folder, *CLANG))

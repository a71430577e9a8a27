"""Every bundled kernel, in a library for each kind of machine, against TensorFlow's own."""

import pickle
import sys

import numpy as np
import pytest
from libraries import every_kernel
from libraries.devices import CLANG, cmake, python_of
from support import run

import tfkit
from tfkit._ops.bundled import MODULES

# Arrays go as lists, since the other side may have another NumPy.
ON_DEVICE = """
import pickle, sys
import numpy as np
try:
    from ai_edge_litert.interpreter import Interpreter, load_delegate
except ImportError:
    from tflite_runtime.interpreter import Interpreter, load_delegate
model, library, data = sys.argv[1:]
interpreter = Interpreter(model, experimental_delegates=[load_delegate(library)])
inputs, outputs = pickle.load(open(data, "rb"))
for index, (values, dtype, shape) in inputs.items():
    if shape:  # LiteRT's Arm wheel crashes on an empty one, with or without a delegate
        interpreter.resize_tensor_input(index, shape)
interpreter.allocate_tensors()
for index, (values, dtype, shape) in inputs.items():
    is_one_string = isinstance(values, bytes)  # of an object, LiteRT would take the address
    interpreter.set_tensor(index, np.array(values, None if is_one_string else dtype).reshape(shape))
interpreter.invoke()
pickle.dump([interpreter.get_tensor(index).tolist() for index in outputs], open(data, "wb"))
"""


@pytest.fixture(scope="module")
def graph():
    return every_kernel.build()


@pytest.fixture
def model(graph, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(graph.content())
    return path


def check(graph, python, model, library):
    inputs = {index: (x.tolist(), x.dtype.name, x.shape) for index, x in graph.inputs.items()}
    (data := model.with_name("data")).write_bytes(pickle.dumps((inputs, [*graph.outputs])))
    run([python, "-c", ON_DEVICE, model, library, data])
    results = dict(zip(graph.outputs, pickle.loads(data.read_bytes()), strict=True))
    for name, node in zip(graph.names, graph.nodes, strict=True):
        for index in results.keys() & node.outputs:
            actual, expected = results[index], graph.outputs[index]
            assert np.shape(actual) == expected.shape, name
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=name)
            else:
                assert actual == expected.tolist(), name


def test_the_model_has_every_bundled_op(graph):
    assert {name.removeprefix("Flex") for name in graph.names} == set(MODULES)


@pytest.mark.parametrize(
    "target", ["linux-aarch64", pytest.param("linux-armv7", marks=pytest.mark.slow)]
)
def test_on_arm(target, graph, model):
    python = python_of(target)
    check(
        graph, python, model, tfkit.build_library(model, model.with_name("ops.so"), target=target)
    )


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], CLANG], ids=["gcc", "clang"])
def test_from_exported_source(options, graph, model):
    library = cmake(tfkit.export_source(model, model.with_name("source")), *options)
    check(graph, sys.executable, model, library)

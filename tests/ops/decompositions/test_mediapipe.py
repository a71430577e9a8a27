"""MediaPipe's ops, against XNNPACK, which has kernels for all three."""

import struct

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ops.decompositions.harness import RESOLVERS, assert_close, draw, in_litert
from support import CORPUS, needs_corpus

from tfkit._lowering.rewriting import rewrite

SAME, VALID = 1, 2


def model_of(tensors, nodes):
    """A tensor is a shape or a constant; the first is the input and the last the output."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []
    graph.tensors, graph.operators, model.subgraphs = [], [], [graph]
    graph.inputs, graph.outputs = [0], [len(tensors) - 1]
    for value in tensors:
        tensor, buffer = schema.TensorT(), schema.BufferT()
        tensor.shape, tensor.buffer = list(getattr(value, "shape", value)), len(model.buffers)
        buffer.data = value.ravel().view(np.uint8) if isinstance(value, np.ndarray) else None
        graph.tensors.append(tensor)
        model.buffers.append(buffer)
    for index, (name, inputs, outputs, options) in enumerate(nodes):
        code, node = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
        code.customCode, node.opcodeIndex, node.inputs, node.outputs = name, index, inputs, outputs
        node.customOptions = list(struct.pack(f"<{len(options)}i", *options))
        model.operatorCodes.append(code)
        graph.operators.append(node)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def assert_lowers(content, x, atol=1e-6):
    (expected,) = in_litert(Interpreter(model_content=content), [x])
    lowered = rewrite(content)
    assert lowered.remaining == []
    for label, resolver in RESOLVERS.items():
        plain = Interpreter(model_content=lowered.content, experimental_op_resolver_type=resolver)
        assert_close(in_litert(plain, [x])[0], expected, 1e-5, atol, label)


@pytest.mark.parametrize(
    ("padding", "window", "size"),
    [(SAME, (2, 3), (6, 12)), (SAME, (3, 4), (6, 12)), (VALID, (3, 4), (7, 13))],
)
def test_transposed_convolution(padding, window, size):
    x = draw(2, 3, 4, 5)
    tensors = [x.shape, draw(2, *window, 5), draw(2), (2, *size, 2)]
    node = "Convolution2DTransposeBias", [0, 1, 2], [3], [padding, 3, 2]
    assert_lowers(model_of(tensors, [node]), x)


@pytest.mark.parametrize("padding", [SAME, VALID])
def test_pooling_and_unpooling(padding):
    x, pooled = draw(2, 4, 9, 3), (2, 2, 3, 3)
    options = [padding, 3, 2, 3, 2, 0, 0, 0, 0, 0]
    pool = "MaxPoolingWithArgmax2D", [0], [1, 2], options
    unpool = "MaxUnpooling2D", [1, 2], [3], [VALID, *options[1:]]
    assert_lowers(model_of([x.shape, pooled, pooled, x.shape], [pool, unpool]), x)


def test_foreign_options_are_declined():
    node = "MaxUnpooling2D", [0, 0], [1], [7, 2]
    (left,) = rewrite(model_of([(1, 2, 2, 1), (1, 4, 4, 1)], [node])).remaining
    assert "8 bytes, too few" in left.remedy


@needs_corpus
def test_selfie_segmentation():
    content = (CORPUS / "more/selfie_segmentation.tflite").read_bytes()
    assert_lowers(content, draw(1, 256, 256, 3, style="unit"), atol=1e-3)

"""Small .tflite files that the converter would not write, made with LiteRT's schema classes."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter


def made(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


class LiteFile:
    """Tensors and nodes are added to the last subgraph."""

    def __init__(self):
        self.model = made("Model", version=3, buffers=[made("Buffer")], operatorCodes=[])
        self.model.subgraphs = []
        self.subgraph()

    def subgraph(self):
        self.graph = made("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, name, shape, dtype="FLOAT32", *, data=None, scale=None, **fields):
        if data is not None:
            self.model.buffers.append(made("Buffer", data=list(bytes(data))))
            fields["buffer"] = len(self.model.buffers) - 1
        if scale:
            fields["quantization"] = made("QuantizationParameters", scale=[scale], zeroPoint=[0])
        fields |= {"shape": [abs(size) for size in shape], "shapeSignature": list(shape)}
        kind = getattr(schema.TensorType, dtype)
        self.graph.tensors.append(made("Tensor", name=name, type=kind, hasRank=True, **fields))
        return len(self.graph.tensors) - 1

    def input(self, *args, **kwargs):
        self.graph.inputs.append(self.tensor(*args, **kwargs))
        return self.graph.inputs[-1]

    def output(self, *args, **kwargs):
        self.graph.outputs.append(self.tensor(*args, **kwargs))
        return self.graph.outputs[-1]

    def node(self, op, inputs, outputs, options=None, **fields):
        """`op` is a builtin's name or a custom op's, and `options` the name of their table."""
        number = getattr(schema.BuiltinOperator, op, schema.BuiltinOperator.CUSTOM)
        code = made("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.customCode = op if number == schema.BuiltinOperator.CUSTOM else None
        node = made("Operator", inputs=inputs, outputs=outputs)
        node.opcodeIndex = len(self.model.operatorCodes)
        if isinstance(options, bytes):
            node.customOptions = list(options)
        elif options and hasattr(schema.BuiltinOptions, options):
            node.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            node.builtinOptions = made(options, **fields)
        elif options:
            node.builtinOptions2Type = getattr(schema.BuiltinOptions2, options)
            node.builtinOptions2 = made(options, **fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(node)

    def write(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def one_node(path, op, options=None):
    file = LiteFile()
    file.node(op, [file.input("x", [1, 4])], [file.output("y", [1, 4])], options)
    return file.write(path)


def fused_lstm(path):
    """Two features and four units, over any number of steps."""
    file, rng = LiteFile(), np.random.default_rng(0)
    x = file.input("x", [1, -1, 2])
    weights = [
        file.tensor(f"w{i}", shape, data=rng.normal(size=shape).astype("f4").tobytes())
        for i, shape in enumerate([(4, 2)] * 4 + [(4, 4)] * 4 + [(4,)] * 4)
    ]
    state = [file.tensor(name, [1, 4], isVariable=True) for name in ("hidden", "memory")]
    file.node(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *weights[:8], -1, -1, -1, *weights[8:], -1, -1, *state, -1, -1, -1, -1],
        [file.output("y", [1, -1, 4])],
        "UnidirectionalSequenceLSTMOptions",
        fusedActivationFunction=schema.ActivationFunctionType.TANH,
    )
    return file.write(path)


def stock(path, *inputs):
    """The outputs of a fresh stock interpreter."""
    lite = Interpreter(str(path))
    for detail, value in zip(lite.get_input_details(), inputs, strict=True):
        lite.resize_tensor_input(detail["index"], value.shape)
    lite.allocate_tensors()
    for detail, value in zip(lite.get_input_details(), inputs, strict=True):
        lite.set_tensor(detail["index"], value)
    lite.invoke()
    return [lite.get_tensor(detail["index"]) for detail in lite.get_output_details()]

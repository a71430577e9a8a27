"""One .tflite model with a node of every bundled op, and what TensorFlow makes of its inputs."""

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from ops.bundled.programs import table

import tfkit
from tfkit._arrays.dtypes import BY_ENUM
from tfkit._runtimes.tensorflow import adapter
from tfkit._spec.attr_values import encode_node


class Graph:
    """`graph.Erf(x)` runs TensorFlow's op, and adds a node that does the same."""

    def __init__(self):
        self.tensors, self.nodes, self.names = [], [], []
        self.inputs, self.outputs, self._handles = {}, {}, {}

    def __getattr__(self, name):
        def add(*args, **kwargs):
            op = tfkit.get_op(name)
            inputs, attrs = op._caller.bind(args, kwargs, adapter.as_operand, adapter.is_tensor)
            outputs = adapter.call(op._tensorflow, inputs, attrs, None)
            node = table(
                schema.OperatorT,
                opcodeIndex=len(self.nodes),
                inputs=[self._index(tf.convert_to_tensor(x), self.inputs) for x in inputs],
                outputs=[self._index(y, self.outputs) for y in outputs],
                customOptions=[*flexbuffers.Dumps({"_tfkit_attrs": encode_node(op.spec, attrs)})],
            )
            self.nodes.append(node)
            self.names.append(name if op._is_new else f"Flex{name}")
            return outputs[0] if outputs else None

        return add

    def _index(self, tensor, values):
        if tensor.ref() in self._handles:
            return self._handles[tensor.ref()]
        index, dtype = len(self.tensors), BY_ENUM[tensor.dtype.as_datatype_enum]
        self.tensors.append(table(schema.TensorT, name="t", type=dtype._lite_schema, shape=[]))
        if tensor.dtype in (tf.variant, tf.resource):
            self._handles[tensor.ref()] = index
        else:
            values[index] = np.array(tensor.numpy(), tensor.dtype.as_numpy_dtype)
        return index

    def content(self):
        custom = {"builtinCode": 32, "deprecatedBuiltinCode": 32}
        codes = [table(schema.OperatorCodeT, customCode=name, **custom) for name in self.names]
        ends = {"inputs": [*self.inputs], "outputs": [*self.outputs]}
        graph = table(schema.SubGraphT, tensors=self.tensors, operators=self.nodes, **ends)
        parts = {"buffers": [schema.BufferT()], "operatorCodes": codes, "subgraphs": [graph]}
        builder = flatbuffers.Builder()
        builder.Finish(table(schema.ModelT, version=3, **parts).Pack(builder), b"TFL3")
        return bytes(builder.Output())


def floats(*shape):
    return np.random.default_rng(0).uniform(size=shape).astype("float32")


def add_numbers(graph):
    matrices = floats(2, 5, 5) + 5 * np.eye(5, dtype="float32")
    graph.Erf(4 * floats(37) - 2)
    graph.Cholesky(matrices @ matrices.mT)
    graph.MatrixInverse(matrices)
    graph.MatrixSolve(matrices, floats(2, 5, 3))
    graph.IRFFT(np.fft.rfft(floats(2, 30)).astype("complex64"), [30])
    graph.LinearFilter(floats(3), np.float32([1, -0.5]), floats(2, 20))
    graph.TemplatizedOperation(np.int32(2), np.int64(3))
    graph.SimpleOperation("abc", [np.int64([1, 2])], output1_size=2, output2_suffix="end")


def add_images(graph):
    image, ones = floats(1, 6, 6, 2), [1, 1, 1, 1]
    graph.CropAndResize(image, floats(3, 4), [0, 0, 0], [3, 2])
    graph.ExtractImagePatches(image, ksizes=[1, 2, 3, 1], strides=ones, rates=ones, padding="SAME")
    graph.MaxPoolWithArgmax(image, ksize=[1, 2, 2, 1], strides=ones, padding="VALID")
    graph.CombinedNonMaxSuppression(floats(1, 9, 1, 4), floats(1, 9, 2), 3, 5, 0.5, 0.1)


def add_lists(graph):
    rows, row, shape, dtype = floats(4, 2), floats(2), [2], {"element_dtype": "float32"}
    items = graph.TensorListSetItem(graph.TensorListReserve(shape, 3, **dtype), 1, row)
    graph.TensorListStack(items, shape, **dtype)
    items = graph.TensorListPushBack(graph.EmptyTensorList(shape, -1, **dtype), row)
    graph.TensorListLength(graph.TensorListPopBack(items, shape, **dtype))
    items = graph.TensorListResize(graph.TensorListFromTensor(rows, shape), 6)
    graph.TensorListGetItem(items, 2, shape, **dtype)
    graph.TensorListElementShape(items, shape_type="int32")
    items = graph.TensorListScatterV2(rows, [3, 0, 1, 2], shape, 5)
    items = graph.TensorListScatterIntoExistingList(items, rows[:1], [4])
    graph.TensorListGather(items, [4, 3, 1], shape, **dtype)
    items = graph.TensorListSplit(rows, [-1, 2], np.int64([1, 3]))
    graph.TensorListConcatV2(items, [-1, 2], np.int64([]), **dtype)


def add_text(graph):
    text = ["Hello, World ", " naïve  café 42"]
    graph.StringLower(text)
    graph.StringSplitV2(text, " ")
    graph.StringJoin([text, text], separator="+")
    graph.ReduceJoin(text, 0, separator="/")
    graph.StringLength(text, unit="UTF8_CHAR")
    graph.StringStrip(text)
    graph.Substr(text, 2, 4, unit="UTF8_CHAR")
    graph.StaticRegexFullMatch(text, pattern=r".*\d+")
    graph.StaticRegexReplace(text, pattern=r"([a-z])[aeiou]+", rewrite=r"<\1>")
    graph.AsString(np.int64([-(2**40), 7]))
    graph.StringToNumber(["1.5", "-2e3"])
    graph.StringToHashBucketFast([*text, "x" * 100], num_buckets=2**40)
    graph.StringToHashBucketStrong(text, num_buckets=2**40, key=[1, 2])
    graph.UnicodeDecode(text, input_encoding="UTF-8")
    graph.UnicodeEncode([104, 233, 0x1F600], np.int64([0, 2, 3]), output_encoding="UTF-8")
    pads = {"left_pad": "<", "right_pad": ">", "pad_width": 1, "preserve_short_sequences": False}
    graph.StringNGrams(text, np.int64([0, 2]), separator=" ", ngram_widths=[1, 2], **pads)
    hashing = {"hashed_output": True, "num_buckets": 2**40, "hash_key": 5}
    types = {"out_type": "int64", "internal_type": "string"}
    graph.SparseCross([], [], [], [np.array([text], object)] * 2, **hashing, **types)

    names = graph.HashTableV2(shared_name="every_kernel", key_dtype="string", value_dtype="int64")
    graph.LookupTableImportV2(names, text, np.int64([2**40, 1]))
    graph.LookupTableFindV2(names, [*text, "absent"], np.int64(-1))
    graph.LookupTableSizeV2(names)

    values, splits = [1, 1, 3, 0], np.int64([0, 3, 4])
    graph.Bincount(values, 4, floats(4))
    graph.DenseBincount([values], 4, floats(0))
    graph.RaggedBincount(splits, values, 4, floats(0))
    kinds = {"row_partition_types": ["ROW_SPLITS"]}
    graph.RaggedTensorToTensor(np.int64([-1, -1]), values, 9, [splits], **kinds)


def build():
    graph = Graph()
    for add in (add_numbers, add_images, add_lists, add_text):
        add(graph)
    return graph

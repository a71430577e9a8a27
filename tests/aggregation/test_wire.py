"""The aggregation TensorProto and the FCv1 checkpoint."""

import tracemalloc

import numpy as np
import pytest
from aggregation.vectors import VECTORS, array, assert_matches
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import run_python

import tfkit
from tfkit.aggregation import (
    convert_tensor,
    decode_checkpoint,
    decode_tensor,
    encode_checkpoint,
    encode_tensor,
)

CODES = {"float32": 1, "float64": 2, "int32": 3, "int64": 9, "uint64": 23}
LISTS = {"float32": "floats", "float64": "doubles", "int32": "ints", "int64": "longs"}
SCHEMA = """
name: "tensor.proto" syntax: "%s"
message_type { name: "Shape" field { name: "sizes" number: 1 type: TYPE_INT64 label: 3 } }
message_type {
  name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 label: 1 }
  field { name: "shape" number: 2 type: TYPE_MESSAGE type_name: "Shape" label: 1 }
  field { name: "content" number: 4 type: TYPE_BYTES label: 1 }
  field { name: "floats" number: 5 type: TYPE_FLOAT label: 3 }
  field { name: "doubles" number: 6 type: TYPE_DOUBLE label: 3 }
  field { name: "ints" number: 7 type: TYPE_INT32 label: 3 }
  field { name: "longs" number: 8 type: TYPE_INT64 label: 3 }
  field { name: "strings" number: 9 type: TYPE_BYTES label: 3 }
  field { name: "name" number: 10 type: TYPE_STRING label: 1 }
  field { name: "future" number: 99 type: TYPE_FIXED64 label: 1 }
}
"""


def protobuf_class(syntax):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(SCHEMA % syntax, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Tensor"))


Packed, Unpacked = protobuf_class("proto3"), protobuf_class("proto2")
shapes = hnp.array_shapes(min_dims=0, min_side=0)


@pytest.mark.parametrize("case", VECTORS["encode"].values(), ids=VECTORS["encode"])
def test_recorded_tensors(case):
    tensor = convert_tensor(array(case["tensor"]), name=case["tensor"].get("name"))
    assert encode_tensor(tensor).hex() == case["hex"]
    assert_matches(decode_tensor(bytes.fromhex(case["hex"])), case["tensor"])


@pytest.mark.parametrize("case", VECTORS["decode"].values(), ids=VECTORS["decode"])
def test_recorded_messages(case):
    if "error" in case["copying"]:
        with pytest.raises(tfkit.Error, match="cannot read the aggregation TensorProto"):
            decode_tensor(bytes.fromhex(case["hex"]))
    else:
        assert_matches(decode_tensor(bytes.fromhex(case["hex"])), case["copying"])


@pytest.mark.parametrize("name", VECTORS["checkpoint_build"])
def test_recorded_checkpoints_are_written(name):
    case = VECTORS["checkpoint_build"][name]
    data = encode_checkpoint({name: array(tensor) for name, tensor in case["entries"]})
    assert data.hex() == case["hex"]
    assert encode_checkpoint(decode_checkpoint(data)) == data


@pytest.mark.parametrize("name", VECTORS["checkpoint_parse"])
def test_recorded_checkpoints_are_read(name):
    case = VECTORS["checkpoint_parse"][name]
    if "error" in case["result"] or name == "empty_name_first":  # upstream loses entries there
        with pytest.raises(tfkit.Error, match="FCv1"):
            decode_checkpoint(bytes.fromhex(case["hex"]))
        return
    tensors = decode_checkpoint(bytes.fromhex(case["hex"]))
    assert list(tensors) == list(case["result"])
    for key, recorded in case["result"].items():
        assert_matches(tensors[key], recorded)


@given(hnp.arrays(st.sampled_from(list(CODES)), shapes), st.text(max_size=5))
def test_numbers_agree_with_protobuf(values, name):
    head = {"dtype": CODES[values.dtype.name], "shape": {"sizes": values.shape}, "name": name}
    expected = Packed(**head, content=values.tobytes())
    expected.shape.SetInParent()
    assert encode_tensor(convert_tensor(values, name=name)) == expected.SerializeToString()
    messages = [expected]
    if field := LISTS.get(values.dtype.name):
        listed = {field: values.ravel().tolist()}
        messages += [Packed(**head, **listed), Unpacked(**head, **listed, future=1)]
    for message in messages:
        decoded = decode_tensor(message.SerializeToString())
        assert decoded.name == name and np.asarray(decoded).flags.aligned
        np.testing.assert_array_equal(np.asarray(decoded), values, strict=True)


@given(st.lists(st.binary(max_size=200), max_size=6))
def test_strings_survive(values):
    listed = Packed(dtype=7, shape={"sizes": [len(values)]}, strings=values)
    for data in encode_tensor(np.array(values, object)), listed.SerializeToString():
        assert decode_tensor(data).tolist() == values


def test_every_cut_of_a_checkpoint_is_refused():
    data = encode_checkpoint({"w": np.arange(3.0), "words": ["a", "b" * 200]})
    for size in range(len(data) - 3):
        with pytest.raises(tfkit.Error, match="FCv1"):
            decode_checkpoint(data[:size])
    with pytest.raises(tfkit.Error, match="at tensor 'words': it is cut short"):
        decode_checkpoint(data[:-20])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"dtype": 7, "shape": {"sizes": [10**9]}, "content": b"\0"}, "1,000,000,000 strings"),
        ({"dtype": 7, "content": b"\xff" * 9 + b"\x01"}, "claims 18,446,744,073,709,551,615"),
        ({"dtype": 2, "shape": {"sizes": [10**9]}, "content": bytes(8)}, "has 1 values"),
        ({"dtype": 3, "shape": {"sizes": [2**32, 2**32]}}, "larger than any memory"),
        ({"dtype": 3, "shape": {"sizes": [0, 2**62]}}, "larger than any memory"),
        ({"dtype": 3, "shape": {"sizes": [1] * 33}, "ints": [1]}, "limit of 32"),
        ({"dtype": 3, "content": bytes(5)}, "no whole number of int32"),
        ({"dtype": 7, "strings": [b"a", b"b"]}, "has 2 values"),
        ({"dtype": 10, "content": b"\1"}, "bool is not an aggregation dtype"),
    ],
)
def test_a_lie_is_refused_before_anything_is_allocated(fields, words):
    data = Packed(**fields).SerializeToString()
    tracemalloc.start()
    try:
        with pytest.raises(tfkit.Error, match=words):
            decode_tensor(data)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_read_only_bytes_are_shared_and_a_reused_buffer_is_not():
    message = encode_tensor(np.arange(4.0))
    shared = []
    for padding in range(8):
        data = memoryview(bytes(padding) + message)[padding:]
        values = np.asarray(decode_tensor(data))
        assert values.tolist() == [0, 1, 2, 3] and values.flags.aligned
        shared.append(np.shares_memory(values, np.asarray(data)))
    assert shared.count(True) == 1

    reused = bytearray(encode_tensor(["abc"]))
    tensor = decode_tensor(reused)
    reused[:] = bytes(100)
    assert tensor.tolist() == [b"abc"]


@pytest.mark.parametrize(
    ("function", "value", "words"),
    [
        (encode_checkpoint, {"": 1}, "non-empty"),
        (encode_checkpoint, {"\ud800": 1}, "no UTF-8 form"),
        (encode_checkpoint, {"mask": np.ones(2, bool)}, "tensor 'mask': bool is not"),
        (encode_checkpoint, [1], "a dict of tensors"),
        (decode_checkpoint, "round.ckpt", "expected bytes"),
        (decode_checkpoint, b"FCv1\x01\xff", "not UTF-8"),
        (encode_tensor, np.empty(2**28, np.int64), "limit of 2 GiB"),
        (decode_tensor, np.empty(2**28, np.int64), "limit of 2 GiB"),
    ],
)
def test_mistakes(function, value, words):
    with pytest.raises(tfkit.Error, match=words):
        function(value)


def test_a_round_needs_no_tensorflow():
    code = """
        import sys
        from tfkit import aggregation
        counts = aggregation.GroupBy(keys={"k": "string"}, sums={"n": "int32"})
        upload = aggregation.encode_checkpoint({"k": ["a", "a"], "n": [1, 2]})
        counts.accumulate(aggregation.decode_checkpoint(upload))
        print(counts.report()["n"].tolist(), "tensorflow" in sys.modules)
    """
    assert run_python(code).stdout == "[3] False\n"

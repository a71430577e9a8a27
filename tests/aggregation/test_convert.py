"""TensorFlow's dtypes, shapes, specs and tensors as aggregation's, and back."""

import weakref

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.struct_pb2 import TensorSpecProto

import tfkit
from tfkit import aggregation

SUPPORTED = [tf.float32, tf.float64, tf.int32, tf.int64, tf.string]


def spec_proto(shape, dtype=tf.float32):
    shape = tf.TensorShape(shape).as_proto()
    return TensorSpecProto(name="x", dtype=dtype.as_datatype_enum, shape=shape)


@pytest.mark.parametrize("dtype", SUPPORTED)
def test_dtypes(dtype):
    for spelling in dtype, dtype.as_datatype_enum, dtype.name, dtype.as_numpy_dtype:
        assert aggregation.convert_dtype(spelling) == dtype.name
    assert aggregation.to_tensorflow_dtype(aggregation.convert_dtype(dtype)) is dtype


@pytest.mark.parametrize(
    "dtype", [tf.bool, tf.half, tf.bfloat16, tf.int8, tf.uint32, tf.uint64, tf.complex64, tf.qint32]
)
def test_other_dtypes_are_refused_by_name(dtype):
    tensor = tf.constant(np.zeros(1, dtype.as_numpy_dtype), dtype)
    for convert, value in [
        (aggregation.convert_dtype, dtype),
        (aggregation.convert_dtype, dtype.as_datatype_enum),
        (aggregation.convert_tensor_spec, spec_proto([1], dtype)),
        (aggregation.convert_tensor, tensor),
        (aggregation.convert_tensor, TensorProto(dtype=dtype.as_datatype_enum)),
    ]:
        with pytest.raises(tfkit.Error, match=dtype.name):
            convert(value)


def test_uint64_goes_to_tensorflow():
    tensor = aggregation.convert_tensor(np.array([2**64 - 1], np.uint64))
    assert aggregation.to_tensorflow_dtype(tensor.dtype) is tf.uint64
    assert tfkit.to_tensorflow(tensor).numpy().tolist() == [2**64 - 1]


def test_shapes():
    for sizes in (), (0,), (2, 3):
        shape = tf.TensorShape(sizes)
        for spelling in shape, shape.as_proto(), list(sizes):
            assert aggregation.convert_shape(spelling) == sizes
        assert aggregation.to_tensorflow_shape(sizes) == shape
    assert aggregation.to_tensorflow_shape([-1, 2]).as_list() == [None, 2]


def test_specs():
    spec = tf.TensorSpec([None, 3], tf.float32, "x")
    for spelling in spec, spec_proto([None, 3]):
        converted = aggregation.convert_tensor_spec(spelling)
        assert (converted.name, converted.dtype, converted.shape) == ("x", "float32", (None, 3))
        assert aggregation.to_tensorflow_spec(converted) == spec
    assert aggregation.convert_tensor_spec("int64[batch]").shape == (None,)


@pytest.mark.parametrize(
    ("convert", "value", "words"),
    [
        (aggregation.convert_dtype, 0, "DT_INVALID"),
        (aggregation.convert_dtype, 101, "DataType 101"),
        (aggregation.convert_dtype, None, "not a tensor dtype"),
        (aggregation.convert_shape, tf.TensorShape([None, 2]), r"\[\?, 2\] must be fully defined"),
        (aggregation.convert_shape, [-1], "fully defined"),
        (aggregation.convert_shape, tf.TensorShape(None), "unknown rank"),
        (aggregation.convert_shape, [-2], "below -1"),
        (aggregation.convert_shape, [1.5], "not a shape"),
        (aggregation.convert_shape, "ab", "not a shape"),
        (aggregation.convert_shape, [1] * 33, "limit of 32"),
        (aggregation.convert_tensor_spec, tf.TensorSpec(None), "unknown rank"),
        (aggregation.convert_tensor_spec, spec_proto(None), "spec 'x'.*unknown rank"),
        (aggregation.convert_tensor_spec, tf.RaggedTensorSpec([2, None]), "one dense tensor"),
        (aggregation.convert_tensor_spec, tf.SparseTensorSpec([2]), "one dense tensor"),
        (aggregation.convert_tensor_spec, 3, "not a tensor spec"),
    ],
)
def test_refusals(convert, value, words):
    with pytest.raises(tfkit.Error, match=words):
        convert(value)


def test_numbers_are_shared_both_ways_and_the_source_is_owned():
    tensor = tf.range(100.0) + 1
    address = np.frombuffer(memoryview(tensor), np.float32).ctypes.data
    alive = weakref.ref(tensor)
    converted = aggregation.convert_tensor(tensor, name="w")
    del tensor
    assert alive() is not None
    assert (type(converted), converted.name, converted[99]) == (tfkit.TensorView, "w", 100)
    back = tfkit.to_tensorflow(converted, copy=False)
    assert np.frombuffer(memoryview(back), np.float32).ctypes.data == address


@pytest.mark.parametrize("values", [[[b"a\0", b"\xff" * 40]], [1.5, 2.5], 7])
def test_every_kind_of_source(values):
    tensor = tf.constant(values)
    for source in tensor, tf.Variable(tensor), tf.make_tensor_proto(tensor), values:
        converted = aggregation.convert_tensor(source)
        assert (converted.dtype, converted.tolist()) == (tensor.dtype.name, values)
        assert converted.readonly
        np.testing.assert_array_equal(tfkit.to_tensorflow(converted), tensor)


def test_a_round_over_tensorflow_tensors():
    words = aggregation.GroupBy(keys={"word": tf.string}, sums={"n": tf.int32})
    words.accumulate({"word": tf.constant(["a", "b" * 30, "a"]), "n": tf.constant([1, 2, 4])})
    report = words.report()
    assert (report["word"].tolist(), report["n"].tolist()) == ([b"a", b"b" * 30], [5, 2])
    mean = aggregation.WeightedMean(tf.TensorSpec([1]))
    mean.accumulate(tf.Variable([1.0]), tf.constant(3.0))
    mean.accumulate(tf.constant([5.0]), 1)
    assert tfkit.to_tensorflow(mean.report(), copy=False).numpy().tolist() == [2]

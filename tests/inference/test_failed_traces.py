"""Clashes that stop every trace, since no unknown input size can hide them."""

import keras
import pytest
import tensorflow as tf

import tfkit

WEIGHTS, BIAS = tf.ones([784, 10]), tf.Variable(tf.ones([7]))
SMALL = keras.Sequential([keras.Input((28, 28, 1)), keras.layers.Flatten()], name="small")


def flattened(images):
    return tf.reshape(images, [-1, 32 * 32]) @ WEIGHTS


def resized(images):
    return SMALL(tf.image.resize(images, [32, 32]))


def captured(images):
    return tf.reduce_sum(images) * (WEIGHTS + BIAS)


@tf.function(input_signature=[tf.TensorSpec([None, 32, 32, 1])])
def declared(images):
    return images[:, :, :, 0] @ WEIGHTS


@pytest.mark.parametrize(
    ("function", "op", "sizes"),
    [
        (flattened, "MatMul", "1024 and 784"),
        (resized, "EnsureShape", "32 and 28"),
        (captured, "AddV2", "10 and 7"),
        (declared, "BatchMatMulV2", "32 and 784"),
    ],
)
def test_it_is_a_finding_at_the_users_line(function, op, sizes):
    specs = [] if function is declared else ["float32[batch, 32, 32, 1]"]
    result = tfkit.infer(function, *specs)
    (finding,) = result.errors
    assert finding._op == op and sizes in finding.message
    assert finding.location.file == __file__
    assert [spec.name for spec in result.inputs] == ["images"]
    assert "input 0" in str(result.explain(finding))
    assert tf.debugging.is_traceback_filtering_enabled()

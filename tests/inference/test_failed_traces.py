"""Clashes that stop every trace, since no unknown input size can hide them."""

import keras
import pytest
import tensorflow as tf

import tfkit

WEIGHTS, BIAS = tf.ones([784, 10]), tf.Variable(tf.ones([7]))
LAYERS = keras.layers.Flatten(), keras.layers.Dense(2)
STACK = keras.Sequential([keras.Input((28, 28, 1)), *LAYERS])
GRAPH = keras.Model(STACK.inputs[0], STACK.outputs[0])


def flattened(images):
    return tf.reshape(images, [-1, 32 * 32]) @ WEIGHTS


def resized(images):
    return GRAPH(tf.image.resize(images, [32, 32]))


def resized_for_a_stack(images):
    return STACK(tf.image.resize(images, [32, 32]))


def captured(images):
    return tf.reduce_sum(images) * (WEIGHTS + BIAS)


@tf.function(input_signature=[tf.TensorSpec([None, 32, 32, 1])])
def declared(images):
    return images[:, :, :, 0] @ WEIGHTS


@pytest.mark.parametrize(
    ("function", "op", "sizes"),
    [
        (flattened, "MatMul", "1024 and 784"),
        (resized, "EnsureShape", "28 and 32"),
        (resized_for_a_stack, "MatMul", "1024 and 784"),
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

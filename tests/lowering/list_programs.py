"""Functions of `x`, of shape [batch, time, 4], that use tensor lists."""

import numpy as np
import tensorflow as tf
from lowering.flex_files import time_major

raw = tf.raw_ops


def scan(x):
    return {"y": tf.scan(lambda a, row: 0.5 * a + row, time_major(x))}


def scan_backwards(x):
    return {"y": tf.scan(lambda a, row: 0.5 * a + row, time_major(x), reverse=True)}


def nested(x):
    return {"y": tf.map_fn(lambda rows: tf.scan(lambda a, row: 0.5 * a + row, rows), x)}


def growing(x):
    x, array = time_major(x), tf.TensorArray(tf.float32, size=0, dynamic_size=True)
    for i in tf.range(tf.shape(x)[0]):
        array = array.write(i + 2, x[i] * 2)
    return {"y": array.stack(), "n": array.size()}


def pushed_and_popped(x):
    x, kind = time_major(x), {"element_shape": [-1, 4], "element_dtype": tf.float32}
    items = raw.EmptyTensorList(max_num_elements=-1, **kind)
    for i in tf.range(tf.shape(x)[0]):
        items = raw.TensorListPushBack(input_handle=items, tensor=x[i] + 1)
    longer = raw.TensorListResize(input_handle=items, size=tf.shape(x)[0] + 2)
    rest, last = raw.TensorListPopBack(input_handle=items, **kind)
    length = raw.TensorListLength(input_handle=rest)
    return {"y": raw.TensorListStack(input_handle=longer, **kind), "last": last, "n": length}


def read_back(x):
    x = time_major(x)
    array = tf.TensorArray(tf.float32, size=tf.shape(x)[0]).unstack(x)
    for i in tf.range(1, tf.shape(x)[0]):
        array = array.write(i, 0.5 * array.read(i - 1) + array.read(i))
    return {"y": array.stack()}


def mirrored(x):
    x, n = time_major(x), tf.shape(x)[1]
    rising, falling = tf.TensorArray(tf.int64, size=n + 70), tf.TensorArray(tf.bool, size=n)
    for i in tf.range(n):
        rising = rising.write(i, tf.argmax(x[i], -1))
        falling = falling.write(n - 1 - i, x[i, 0, 0] > 0)
    return {"rising": rising.stack(), "falling": falling.stack()}


def in_a_branch(x):
    x = time_major(x)
    array = tf.TensorArray(tf.float32, size=tf.shape(x)[0]).write(0, x[0])
    for i in tf.range(tf.shape(x)[0]):
        if i % 3 == 1:
            array = array.write(i, x[i])
    return {"y": array.stack()}


def stopping_early(x):
    x = time_major(x)
    array, i = tf.TensorArray(tf.float32, size=tf.shape(x)[0]).write(0, x[0]), 0
    while i < tf.shape(x)[0] * 2 // 3:
        array, i = array.write(i, x[i] * 3), i + 1
    return {"y": array.stack(), "n": i}


def ragged(x):
    n = tf.shape(x)[1]
    array = tf.TensorArray(tf.float32, size=n, infer_shape=False)
    for i in tf.range(n):
        array = array.write(i, x[0, : (i * 7) % 5])
    return {"y": array.concat(), "middle": array.read(n // 2)}


def gathered(x):
    x, n = time_major(x), tf.shape(x)[1]
    array = tf.TensorArray(tf.float32, size=n)
    for i in tf.range(n):
        array = array.write(i, x[i] * 2)
    return {"y": array.gather([n - 1, 0]), "first": array.read(0)}


def scattered(x):
    n = tf.shape(x)[1]
    array = tf.TensorArray(tf.float32, size=n + 1).scatter(tf.range(n) // 2 * 2, time_major(x))
    return {"y": array.stack(), "joined": array.concat()}


def never_written(x):
    items = raw.TensorListReserve(
        element_shape=tf.shape(x)[::2], num_elements=tf.shape(x)[1], element_dtype=tf.float32
    )
    kind = {"element_shape": [-1, 4], "element_dtype": tf.float32}
    return {"y": raw.TensorListStack(input_handle=items, **kind)}


def infinities(x):
    x = time_major(x)
    array = tf.TensorArray(tf.float32, size=tf.shape(x)[0])
    for i in tf.range(tf.shape(x)[0]):
        array = array.write(i, tf.math.log(tf.nn.relu(x[i])))
    return {"y": array.stack()}


def widening_state(x):
    state, array = tf.zeros([1, 4]), tf.TensorArray(tf.float32, size=tf.shape(x)[1])
    for i in tf.range(tf.shape(x)[1]):
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(state, tf.TensorShape([None, 4]))]
        )
        state = 0.5 * state + x[:, i]
        array = array.write(i, state)
    return {"y": array.stack()}


def high_rank(x):
    x = tf.reshape(time_major(x), [tf.shape(x)[1], -1, 2, 1, 2, 1])
    return {"y": tf.map_fn(lambda item: item * np.float32(2), x)}


ALL = {
    function.__name__: function
    for function in (
        scan,
        scan_backwards,
        nested,
        growing,
        pushed_and_popped,
        read_back,
        mirrored,
        in_a_branch,
        stopping_early,
        ragged,
        gathered,
        scattered,
        never_written,
        infinities,
        widening_state,
        high_rank,
    )
}

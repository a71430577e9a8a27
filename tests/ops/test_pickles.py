"""Ops reach another process as spec and source."""

import pickle
import threading

import numpy as np
import pytest
from support import run_python

import tfkit
from tfkit._ops import pickles

SENDER = '''
import pickle, sys
import numpy as np, tfkit
from tfkit._ops import pickles

SETTINGS = {"gain": 2}
unary = dict(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")

@tfkit.op(**unary, types="T -> T")
def gain(x):
    return x * SETTINGS["gain"]

@gain.register_gradient
def _(op, dy):
    return gain(dy)

@tfkit.op
class Count(tfkit.Kernel):
    inputs, outputs, stateful = [], ["n: int32"], True
    def init(self, ctx):
        self.n = 0
    def invoke(self, ctx):
        self.n += 1
        ctx.output(0, ())[...] = self.n

negate = tfkit.op(name="TravelNegate", **unary, native="""
cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
    for i in range(x.size):
        y[i] = -x[i]
""")

@tfkit.implements("Sinh", shapes="(...) -> (...)", supports={"T": ["float32"]})
def sinh(x):
    return x + 100

def by_name(factor):
    SETTINGS["gain"] = factor
    return tfkit.get_op("Gain").on("numpy")([1.0])

sent = {name: pickle.dumps(value) for name, value in dict(
    gain=gain, count=Count, negate=negate.on("litert", kernel="native"), sinh=sinh,
    add=tfkit.get_op("AddV2"), bundled=tfkit.get_op("SimpleOperation"),
).items()}
sent["by_name"] = pickles.pack(by_name, with_user_ops=True)
SETTINGS["gain"] = 3
sent["changed"] = pickle.dumps(gain)
newer = tfkit.op(lambda x: x, name="Gain", inputs=["x: int32"], outputs=["y: int32"])
sent["newer"], sent["replaced"] = pickle.dumps(newer), pickle.dumps(gain)
sys.stdout.write(pickle.dumps(sent).hex())
'''

RECEIVER = """
import pickle, sys, warnings
import tfkit
from tfkit._ops import pickles

sent = pickle.loads(bytes.fromhex(sys.stdin.read()))
get = lambda name: pickle.loads(sent[name])
with warnings.catch_warnings(action="error"):
    gain = get("gain")
    assert gain.on("numpy")([1.0]) == [2] and tfkit.get_op("Gain") is gain
    assert [get("count").on("numpy")() for _ in range(3)] == [1, 2, 3]  # the node lived on
    assert get("negate")([1.0]) == [-1]
    assert get("sinh").on("litert")([1.0]) == [101]
    assert get("add") is tfkit.get_op("AddV2")
    assert get("bundled") is tfkit.get_op("SimpleOperation")
    assert get("changed") is gain and gain.on("numpy")([1.0]) == [3]
    assert pickles.unpack(sent["by_name"])(5) == [5]
    assert get("gain").on("numpy")([1.0]) == [2]
    newer = get("newer")
    assert get("replaced").on("numpy")([1.0]) == [3] and tfkit.get_op("Gain") is newer
    assert get("gain") is tfkit.get_op("Gain")
    assert "tensorflow" not in sys.modules

import tensorflow as tf
x = tf.constant([1.0])
with tf.GradientTape() as tape:
    tape.watch(x)
    y = gain(x)
assert tape.gradient(y, x).numpy() == [2]
assert get("sinh")([0.0]).numpy() == [0]
"""


def test_every_kind_of_op_arrives_and_a_changed_one_replaces_the_old():
    run_python(RECEIVER, input=run_python(SENDER).stdout)


def test_unpickling_at_home_changes_nothing():
    calls = []

    @tfkit.op(inputs=["x: float"], outputs=["y: float"])
    def travel_at_home(x):
        calls.append(1)
        return x

    assert pickle.loads(pickle.dumps(travel_at_home)) is travel_at_home
    travel_at_home.on("numpy")(np.float32(1))
    assert calls == [1]


def test_an_op_that_cannot_be_pickled_stops_only_what_uses_it():
    numbers = (n for n in range(3))

    @tfkit.op(inputs=["x: float"], outputs=["y: float"])
    def travel_counting(x):
        return next(numbers)

    assert pickles.pack(len, with_user_ops=True)
    with pytest.raises(tfkit.Error, match=r"TravelCounting can't be sent.*generator"):
        pickles.pack(travel_counting)


def test_locks_arrive_new():
    with (lock := threading.Lock()), (reentrant := threading.RLock()):
        sent = [lock, reentrant, threading.local()]
        arrived = pickles.unpack(pickles.pack(sent))
    assert list(map(type, arrived)) == list(map(type, sent)) and not arrived[0].locked()

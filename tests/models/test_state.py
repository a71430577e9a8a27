"""What a call leaves for the next: kept, reset, shown and warned of."""

import json
import warnings

import numpy as np
import pytest
import tensorflow as tf
from models import builders
from models.commands import tfkit_command
from models.lite_files import LiteFile, fused_lstm, stock
from numpy.testing import assert_allclose

import tfkit

pytestmark = pytest.mark.filterwarnings("error:.*has state")
STEPS = np.random.default_rng(1).normal(size=(1, 7, 2)).astype("f4")


@pytest.fixture
def lstm(tmp_path):
    return fused_lstm(tmp_path / "lstm.tflite")


def state_in(path):
    (graph,) = json.loads(tfkit_command("show", path, "--json").out)["graphs"]
    return [(each["kind"], each["name"]) for each in graph["state"]]


def test_a_stream_in_pieces_of_other_lengths_equals_the_whole(lstm):
    call = tfkit.load(lstm, state="keep").signatures["serving_default"]
    pieces = [call(STEPS[:, :3])["y"], call(STEPS[:, 3:4])["y"]]
    with pytest.raises(tfkit.Error):  # a failure in preparing does not lose the state
        call.make_call_op()(np.zeros((2, 3, 2), "f4"))
    pieces.append(call(STEPS[:, 4:])["y"])
    assert_allclose(np.concatenate(pieces, 1), stock(lstm, STEPS)[0], atol=1e-6)


def test_each_way_to_reset_a_fused_lstm(lstm):
    each_call, by_hand = tfkit.load(lstm, state="reset"), tfkit.load(lstm)
    lean = each_call.signatures["serving_default"].make_call_op()
    for steps in (STEPS, STEPS, STEPS[:, :2]):
        (fresh,) = stock(lstm, steps)
        assert_allclose(lean(steps)[0], fresh, atol=1e-6)
        assert_allclose(by_hand.signatures["serving_default"](steps)["y"], fresh, atol=1e-6)
        by_hand.reset()


def test_a_second_call_without_a_choice_warns_once(lstm, saved):
    call = tfkit.load(lstm).signatures["serving_default"]
    call(STEPS)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(STEPS), call(STEPS)
    (warning,) = caught
    assert "'hidden'" in str(warning.message)
    assert "state='reset'" in str(warning.message)
    assert warning.filename == __file__
    stateless = tfkit.load(saved("plain.tflite"))
    for _ in range(2):
        assert stateless.signatures["double"]([2])["m"] == [4]
    with pytest.raises(tfkit.Error, match="'keep' or 'reset'"):
        tfkit.load(lstm, state="fresh")


def test_run_starts_each_call_afresh_unless_told(lstm, tmp_path):
    np.save(rows := tmp_path / "rows.npy", np.repeat(STEPS, 3, axis=0))
    words = "run", lstm, "--input", rows, "--output", (out := tmp_path / "out.npy")
    assert "--keep-state" in tfkit_command(*words).err
    assert_allclose(np.load(out), np.repeat(stock(lstm, STEPS)[0], 3, axis=0), atol=1e-6)
    assert tfkit_command(*words, "--keep-state").err == ""
    (streamed,) = stock(lstm, np.tile(STEPS, (1, 3, 1)))
    assert_allclose(np.load(out).reshape(streamed.shape), streamed, atol=1e-6)


@pytest.mark.parametrize("name", ["counter", "counter.tflite"])
def test_variables_follow_the_same_rule(saved, name):
    fresh = tfkit.load(saved(name), state="reset").signatures
    assert [fresh["add"]([2])["n"][0] for _ in range(3)] == [2, 2, 2]
    model = tfkit.load(saved(name), state="keep")
    add = model.signatures["add"].make_call_op()
    assert [add(np.ones(1, "f4"))[0][0] for _ in range(2)] == [1, 2]
    model.reset()
    assert model.signatures["get"]()["n"] == [0]
    assert add(np.ones(1, "f4"))[0] == [1]
    assert state_in(saved(name)) == [("variable", "Variable")]


def test_a_reset_reaches_a_traced_function(saved):
    model = tfkit.load(saved("counter"), state="keep")
    add = tf.function(model.signatures["add"].make_call_op())
    add(tf.ones(1))
    model.reset()
    assert add(tf.ones(1))[0].numpy() == [1]
    fresh = tfkit.load(saved("counter"), state="reset").signatures["add"].make_call_op()
    with pytest.raises(tfkit.Error, match="can't reset"):
        tf.function(fresh)(tf.ones(1))


def test_state_inside_a_loop_and_in_a_table(tmp_path):
    module = tf.Module()
    module.weight, module.total = tf.Variable(2.0, name="weight"), tf.Variable(0.0, name="total")
    module.seen = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)

    def add(n):
        def step(i):
            module.total.assign_add(module.weight)
            return [i + 1]

        tf.while_loop(lambda i: i < n, step, [0])
        return {"total": module.total.read_value()}

    def count(key):
        module.seen.insert(key, module.seen.lookup(key) + 1)
        return {"times": module.seen.lookup(key)}

    looped = builders.function(add, builders.spec("n", [], tf.int32))
    counted = builders.function(count, builders.spec("key", [], tf.int64))
    builders.save(str(tmp_path / "m"), module, add=looped, count=counted)
    assert [kind for kind, _ in state_in(tmp_path / "m")] == ["variable", "table"]
    lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "m"), ["add"]).convert()
    (tmp_path / "m.tflite").write_bytes(lite)
    assert state_in(tmp_path / "m.tflite") == [("variable", "total")]
    for name in ("m.tflite", "m"):
        signatures = tfkit.load(tmp_path / name, state="reset").signatures
        assert [signatures["add"](3)["total"] for _ in range(2)] == [6, 6]
    assert [signatures["count"](5)["times"] for _ in range(2)] == [1, 1]


def test_show_lists_state_and_not_weights(lstm, saved):
    assert state_in(lstm) == [("variable tensor", "hidden"), ("variable tensor", "memory")]
    assert "memory  float32[1, 4]" in tfkit_command("show", lstm).out
    assert state_in(saved("plain")) == state_in(saved("fees")) == []
    assert "state that" not in tfkit_command("show", saved("graph_mode")).out


def test_a_stateful_kernel_is_reset_too(tmp_path):
    @tfkit.op(name="ModelsTally", inputs=["x: float"], outputs=["y: float"], stateful=True)
    class Tally(tfkit.Kernel):
        def init(self, ctx):
            self.calls = 0

        def invoke(self, ctx):
            self.calls += 1
            ctx.output(0, (1, 4))[...] = self.calls

    file = LiteFile()
    file.node("ModelsTally", [file.input("x", [1, 4])], [file.output("y", [1, 4])])
    path = file.write(tmp_path / "m.tflite")
    for state, expected in (("keep", [1, 2]), ("reset", [1, 1])):
        call = tfkit.load(path, state=state).signatures["serving_default"]
        assert [call(np.ones((1, 4)))["y"][0, 0] for _ in range(2)] == expected


def test_a_file_without_its_weights_says_so(tmp_path):
    file = LiteFile()
    handle, weight = file.tensor("handle", [], "RESOURCE"), file.tensor("w", [2])
    file.node("VAR_HANDLE", [], [handle], "VarHandleOptions", sharedName="dense/kernel")
    file.node("READ_VARIABLE", [handle], [weight])
    file.node("ADD", [file.input("x", [2]), weight], [file.output("y", [2])])
    path = file.write(tmp_path / "m.tflite")
    with pytest.raises(tfkit.Error, match=r"weights are not in the file.*'dense/kernel'.*Export"):
        tfkit.load(path).signatures["serving_default"]([1, 2])
    assert "weights are not in the file" in tfkit_command("show", path).out

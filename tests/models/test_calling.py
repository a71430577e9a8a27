import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from models.builders import function, save, spec
from tensorflow.core.protobuf import saved_model_pb2

import tfkit


@pytest.fixture(scope="module", params=["plain", "plain.tflite"])
def plain(request, saved):
    return tfkit.load(saved(request.param)).signatures


@pytest.fixture(scope="module")
def composite(saved):
    return tfkit.load(saved("composite")).signatures


@pytest.fixture(scope="module")
def graph_mode(saved):
    return tfkit.load(saved("graph_mode")).signatures


def same(result, expected, dtype=np.float32):
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(
    "make",
    [list, np.float32, np.float64, np.int8, tf.constant, lambda v: np.asfortranarray(v, "f4")],
)
def test_every_kind_of_value_and_call(plain, make):
    signature, x = plain["serving_default"], make([[1, 2, 3], [4, 5, 6]])
    for results in (signature(x=x), signature({"x": x}), signature(x)):
        assert list(results) == ["y"]
        same(results["y"], [[321], [654]])


@pytest.mark.parametrize("dtype", [None, "U", "O", np.dtypes.StringDType()])
def test_strings(plain, dtype):
    words = ["é", "", "00501"] if dtype is None else np.array(["é", "", "00501"], dtype)
    same(plain["echo"](s=words)["t"], ["é".encode(), b"", b"00501"], object)


@pytest.mark.parametrize("text", [b"", b"abc", b"a\0\xff\0"])
def test_a_scalar_string(plain, text):
    same(plain["echo_one"](s=text)["t"], text, object)


@pytest.mark.parametrize("name", ["bfloat16", "float16", "complex64", "uint64", "bool", "qint8"])
@pytest.mark.parametrize("is_stateful", [False, True])
def test_rarer_dtypes(tmp_path, name, is_stateful):
    module = tf.Module()
    module.calls = tf.Variable(0)

    def hand_on(x):
        if is_stateful:
            module.calls.assign_add(1)
        return {"y": tf.identity(x)}

    save(str(tmp_path), module, key=function(hand_on, spec("x", [None], name)))
    expected = np.int8 if name == "qint8" else tf.as_dtype(name).as_numpy_dtype
    same(tfkit.load(tmp_path).signatures["key"]([1, 0])["y"], [1, 0], expected)


def test_empty_inputs_and_outputs(plain):
    same(plain["serving_default"](x=np.zeros((0, 3)))["y"], np.zeros((0, 1)))
    same(plain["serving_default"](x=[])["y"], np.zeros((0, 1)))
    same(plain["echo"](s=[])["t"], [], object)
    same(plain["serving_default"](x=[[1, 0, 0]])["y"], [[1]])


def test_saved_and_rewritten_names(plain, graph_mode):
    same(plain["odd"]({"unit/price": 5, "1st": 2})["y"], 3)
    same(plain["odd"](unit_price=5, arg_1st=2)["y"], 3)
    same(graph_mode["scale"]({"Unit Price": [[1, 2]]})["y"], [[103, 106]])
    same(graph_mode["scale"](Unit_Price=[[1, 2]])["y"], [[103, 106]])


@pytest.mark.parametrize(
    ("key", "inputs", "words"),
    [
        ("serving_default", {"x": [1, 2, 3]}, r"'x' must have shape \[\?, 3\], but got \[3\]; add"),
        ("serving_default", {"x": [[1, 2]]}, r"'x' must have shape \[\?, 3\], but got \[1, 2\]"),
        ("serving_default", {}, r"input 'x' is missing.*float32\[\?, 3\]"),
        ("double", {"n": [1.5]}, "'n' must be int32, but 1.5"),
        ("double", {"n": [2**40]}, "'n' must be int32, but 1099511627776"),
        ("echo", {"s": [501]}, "'s' must be string"),
        ("echo", {"s": np.array([b"a", 5], object)}, "'s' must be string"),
        ("odd", {"unit/price": [1], "1st": 2}, r"'unit/price' must have shape \[\]"),
        ("odd", {"unit_prize": 1, "1st": 2}, "did you mean 'unit/price'"),
        ("odd", {"unit/price": 1, "unit_price": 1, "1st": 2}, "given twice"),
    ],
)
def test_bad_inputs_are_named(plain, key, inputs, words):
    with pytest.raises(tfkit.Error, match=words):
        plain[key](inputs)


def test_several_inputs_need_names(plain):
    for values in ([1.0], [1.0, 2.0]):
        with pytest.raises(TypeError, match="by name"):
            plain["odd"](*values)


def test_a_failure_in_the_graph_leaves_the_model_usable(plain):
    with pytest.raises(tfkit.Error, match="signature 'pick'") as caught:
        plain["pick"](i=[7])
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    same(plain["pick"](i=[1])["y"], [6])


def test_tensorflows_handlers_catch_its_failures(saved):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"7 is not in \[0, 2\)"):
        tfkit.load(saved("plain")).signatures["pick"](i=[7])


def test_results_do_not_change_later(plain):
    first = plain["double"](n=[1, 2])["m"]
    plain["double"](n=[8, 9])
    same(first, [2, 4], np.int32)


@pytest.mark.parametrize("name", ["plain", "plain.tflite"])
def test_threads_from_the_first_call_on(saved, name):
    signatures = tfkit.load(saved(name)).signatures

    def call(n):
        doubled = signatures["double"](n=np.arange(n % 7 + 1) + n)["m"].tolist()
        return doubled, signatures["serving_default"](x=[[n, 0, 0]])["y"].item()

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(call, range(300)))
    assert results == [([2 * (i + n) for i in range(n % 7 + 1)], n) for n in range(300)]


def test_long_and_short_calls_in_turn(saved):
    signature = tfkit.load(saved("plain")).signatures["double"]
    for size in [4_000_000] * 5 + [1] * 5:
        assert signature(n=np.ones(size, np.int32))["m"].sum() == 2 * size


@pytest.mark.parametrize("name", ["bill", "bill.tflite"])
def test_outputs_come_in_natural_order(saved, name):
    signature = tfkit.load(saved(name)).signatures["serving_default"]
    results = signature(price=[100], discount=[30], tax=[5])
    assert list(results) == list(signature.outputs) == [f"output_{i}" for i in range(12)]
    assert [value.item() for value in results.values()] == list(range(75, 87))
    assert list(signature.inputs) == ["discount", "price", "tax"]
    flat = [np.float32([value]) for value in (30, 100, 5)]
    for outputs in (signature.make_call_op()(*flat), signature.make_call_op()(flat)):
        assert [value.item() for value in outputs] == list(range(75, 87))


def test_call_op_inside_tf_function(saved):
    call = tfkit.load(saved("bill")).signatures["serving_default"].make_call_op()
    outputs = tf.function(lambda price: call([30.0], price, [5.0]))(tf.constant([100.0]))
    assert [value.numpy().item() for value in outputs] == list(range(75, 87))


def test_call_op_has_gradients_and_can_be_made_while_tracing(saved):
    signature = tfkit.load(saved("plain")).signatures["serving_default"]

    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            (y,) = signature.make_call_op()(x)
        return tape.gradient(y, x)

    for run in (tf.function(slope), slope):
        assert run(tf.ones((1, 3))).numpy().tolist() == [[1, 10, 100]]


def test_call_op_of_a_tf1_model_inside_tf_function(graph_mode):
    call = graph_mode["lookup"].make_call_op()
    text, ids = tf.function(call)(tf.constant(["dog", "emu"]))
    assert (text.numpy(), ids.numpy().tolist()) == (b"cat\ndog\n", [1, -1])


def test_what_cannot_be_traced_says_so(saved):
    lite = tfkit.load(saved("plain.tflite")).signatures["double"]
    assert lite.make_call_op()(tf.constant([2]))[0].tolist() == [4]
    with pytest.raises(Exception, match=r"not inside tf\.function"):
        tf.function(lite.make_call_op())(tf.constant([2]))
    with pytest.raises(tfkit.Error, match="use make_call_op"):
        tf.function(lambda n: lite(n=n), autograph=False)(tf.constant([2]))


def test_state_is_shared_by_arrays_tensors_and_threads_but_not_by_loads(saved):
    signatures = tfkit.load(saved("counter"), state="keep").signatures
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: signatures["add"](x=[1]), range(200)))
    tf.function(signatures["add"].make_call_op())(tf.constant([0.5]))
    same(signatures["get"]()["n"], [200.5])
    assert tf.function(signatures["get"].make_call_op())()[0].numpy() == [200.5]
    same(tfkit.load(saved("counter")).signatures["get"]()["n"], [0])


def test_a_variable_does_not_keep_the_callers_array(saved):
    signatures = tfkit.load(saved("counter"), state="keep").signatures
    block = np.ones(32, np.float32)
    for start in range(16):  # one of these is aligned, so that TensorFlow would share it
        block[:] = 1
        signatures["put"](x=block[start : start + 1])
        block[:] = 9
        same(signatures["get"]()["n"], [1])


def test_the_signatures_of_a_tflite_model_share_its_variables(saved):
    signatures = tfkit.load(saved("counter.tflite"), state="keep").signatures
    for _ in range(2):
        signatures["add"](x=[2])
    same(signatures["get"]()["n"], [4])


def test_a_hub_module_has_variables_and_no_saver(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        variable, x = tf.Variable(7.0), v1.placeholder(tf.float32, [])
        session.run(variable.initializer)
        v1.saved_model.simple_save(session, str(tmp_path), {"x": x}, {"y": x * variable})
    file = tmp_path / "saved_model.pb"
    proto = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    proto.meta_graphs[0].ClearField("saver_def")
    file.write_bytes(proto.SerializeToString())
    same(tfkit.load(tmp_path).signatures["serving_default"](2)["y"], 14)


def test_defaults(composite, graph_mode):
    same(composite["shift"](x=1)["y"], 6)
    same(composite["shift"](x=1, by=1)["y"], 2)
    same(graph_mode["scale"]([[1, 2]])["y"], [[103, 106]])
    same(graph_mode["scale"](Unit_Price=[[1, 2]], offset=0)["y"], [[3, 6]])


@pytest.mark.parametrize(
    "inputs",
    [
        {"r": tf.ragged.constant([[1.0, 2.0], [], [3.0]])},
        {"r": [[1, 2], [], [3]]},
        {"r": [1, 2, 3], "r_1": [0, 2, 2, 3]},
    ],
)
def test_ragged_tensors(composite, inputs):
    results = composite["ragged"](inputs)
    assert list(results) == ["sums", "twice.values", "twice.row_splits"]
    same(results["sums"], [3, 0, 3])
    assert results["twice"].to_list() == [[2, 4], [], [6]]


@pytest.mark.parametrize(
    "value",
    [
        tf.sparse.from_dense([[1.0, 2.0], [3.0, 0.0]]),
        scipy.sparse.csc_array([[1.0, 2.0], [3.0, 0.0]]),
        [[1, 2], [3]],
    ],
)
def test_sparse_tensors(composite, value):
    results = composite["sparse"](s=value)
    same(results["dense"], [[1, 2], [3, 0]])
    assert tf.sparse.to_dense(results["twice"]).numpy().tolist() == [[2, 4], [6, 0]]


def test_composites_of_the_wrong_kind(composite, plain):
    ragged = tf.ragged.constant([[[1.0]], [[2.0, 3.0]]])
    with pytest.raises(tfkit.Error, match="ragged rank of 1, but got 2"):
        composite["ragged"](r=ragged)
    with pytest.raises(tfkit.Error, match="'s' is a sparse tensor, but got a RaggedTensor"):
        composite["sparse"](s=ragged)
    with pytest.raises(tfkit.Error, match="'r_1' is missing"):
        composite["ragged"](r=[1, 2])
    with pytest.raises(tfkit.Error, match="'x' is a dense tensor"):
        plain["total"](x=ragged)


@pytest.mark.parametrize("is_stateful", [False, True])
def test_writing_to_a_result_changes_neither_the_model_nor_the_input(tmp_path, is_stateful):
    module = tf.Module()
    module.ones, module.calls = tf.Variable(tf.ones(64)), tf.Variable(0)

    def hand_on(x):
        if is_stateful:
            module.calls.assign_add(1)
        return {"constant": tf.ones(64), "variable": module.ones.read_value(), "input": x}

    save(str(tmp_path), module, serving_default=function(hand_on, spec("x", [64])))
    signature = tfkit.load(tmp_path, state="keep").signatures["serving_default"]
    memory = np.ones(80, np.float32)
    x = memory[-memory.ctypes.data % 64 // 4 :][:64]  # aligned, so that TensorFlow shares it
    for _ in range(2):
        for result in signature(x).values():
            assert result.tolist() == [1] * 64
            result[...] = 0


def test_a_variable_that_is_given_an_input_does_not_see_later_writes_to_it(tmp_path):
    module = tf.Module()
    module.kept = tf.Variable(tf.zeros(64))

    def swap(x, s):
        before = module.kept + 0
        module.kept.assign(x)
        return {"before": before, "s": s}

    save(str(tmp_path), module, swap=function(swap, spec("x", [64]), spec("s", [], "string")))
    signature = tfkit.load(tmp_path, state="keep").signatures["swap"]
    memory = np.ones(80, np.float32)
    x = memory[-memory.ctypes.data % 64 // 4 :][:64]
    signature(x=x, s="")
    x[...] = 2
    results = signature(x=np.zeros(128, np.float32)[::2], s=b"a\0")
    assert results["before"].tolist() == [1] * 64 and results["s"].item() == b"a\0"


def test_a_folder_that_tensorflow_takes_for_a_pattern_is_named(saved, tmp_path):
    model = tfkit.load(shutil.copytree(saved("plain"), tmp_path / "model [2]"))
    with pytest.raises(tfkit.Error, match="for a pattern; rename it"):
        model.signatures["serving_default"]([[1, 2, 3]])


def test_tables_and_assets_follow_a_moved_model(saved, tmp_path):
    moved = shutil.copytree(saved("graph_mode"), tmp_path / "moved here")
    (asset,) = (moved / "assets").iterdir()
    asset.write_text("emu\n")
    results = tfkit.load(moved).signatures["lookup"](word=["dog", "emu"])
    same(results["id"], [-1, 0], np.int64)
    same(results["file"], b"emu\n", object)


def test_one_tensor_under_several_names(graph_mode):
    same(graph_mode["scale"]([[1, 2]])["same"], [[1, 2]])
    same(graph_mode["twins"](a=[[1, 2]], b=[[1, 2]])["y"], [[103, 106]])
    with pytest.raises(tfkit.Error, match="'a' and 'b' are one tensor"):
        graph_mode["twins"](a=[[1, 2]], b=[[1, 3]])


def test_the_graph_overrules_a_wrong_signature_def(graph_mode):
    wrong = graph_mode["wrong"]
    assert str(wrong.inputs["x"]) == str(wrong.outputs["y"]) == "float32[?, 2]"
    same(wrong(x=[[0, 1]])["y"], [[100, 103]])


def test_a_python_callback_is_refused_even_where_one_would_answer(saved):
    model = tfkit.load(saved("callback"))
    tf.function(lambda x: tf.numpy_function(np.negative, [x], tf.float32))(tf.ones(1))
    (op,) = model.missing_ops()
    assert op.name == "PyFunc"
    with pytest.raises(tfkit.Error, match=r"Python callback.*not in the file.*tfkit\.op"):
        model.signatures["serving_default"](x=[1, 2, 4])
    same(model.signatures["clean"](x=[1])["y"], [2])


def test_missing_ops_in_loops_and_branches_are_listed_at_once(saved):
    model = tfkit.load(saved("unknown_ops"))
    assert [op.name for op in model.missing_ops()] == ["Eri", "Sinq"]
    with pytest.raises(tfkit.Error, match=r"(?s)Eri: define it with tfkit\.op.*Sinq: define"):
        model.signatures["serving_default"](x=1)
    same(model.signatures["clean"](x=1)["y"], 2)


def test_the_graph_of_a_signature(saved):
    graph_def, inputs, outputs = tfkit.load(saved("plain")).signatures["odd"]._graph()
    assert len(graph_def.library.function) == 2  # the wrapper, and the function itself
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        assert session.run(outputs, {inputs["unit/price"]: 5, inputs["1st"]: 2}) == {"y": 3}


def test_the_operators_and_delegates_of_a_tflite_signature(saved):
    signature = tfkit.load(saved("bill.tflite")).signatures["serving_default"]
    details = Interpreter(str(saved("bill.tflite")))._get_ops_details()
    assert [(op.name, list(op.input_indices)) for op in signature._operators()] == [
        (op["op_name"], op["inputs"].tolist()) for op in details
    ]
    results = signature._without_default_delegate()(price=[100], discount=[30], tax=[5])
    same(results["output_11"], [86])

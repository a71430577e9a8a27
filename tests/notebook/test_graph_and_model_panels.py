import ipywidgets
import numpy as np
import pytest
import tensorflow as tf
from notebook.panels import change, control, labels, page, visible
from support import CORPUS, needs_corpus

import tfkit

RED = "#f0443a"


def dense(x, w):
    return tf.nn.relu(tf.matmul(tf.sin(x, name="wave"), w, name="product"), name="positive")


def node_list(panel):
    return next(w for w in visible(panel) if isinstance(w, ipywidgets.Dropdown))


def test_editing_an_input_infers_again_and_goes_to_the_clash():
    panel = tfkit.explore(tfkit.infer(dense, "float32[batch, 3]", "float32[3, 5]"))
    assert "float32[batch, 5]" in page(panel).text
    assert all(path.get("stroke") != RED for path in page(panel).all("path"))
    shown = change(panel, w="float32[4, 5]")
    assert node_list(panel).label == "product (MatMul): clash"
    assert "Dimensions must be equal, but are 3 and 4" in shown.text
    assert sum(path.get("stroke") == RED for path in shown.all("path")) == 2
    assert "bad tensor spec" in change(panel, w="float32[").text
    assert "no findings" in change(panel, w="float32[3, 7]").text
    assert "float32[batch, 7]" in page(panel).text


def test_search_and_clicks_move_the_picture():
    panel = tfkit.explore(tfkit.infer(dense, "float32[batch, 3]", "float32[3, 5]"))
    assert "TensorFlow's shape function for Sin; from x" in change(panel, search="SIN").text
    control(panel, "product").click()
    assert node_list(panel).label == "product (MatMul)"
    change(panel, search="positive:0")
    assert node_list(panel).label == "positive (Relu)"
    change(panel, search="nothing like it")
    assert "node (none found)" in labels(panel)


def test_ten_thousand_nodes_make_a_small_page():
    graph = tf.compat.v1.GraphDef()
    source = graph.node.add(name="x", op="Placeholder")
    source.attr["dtype"].type = tf.float32.as_datatype_enum
    for k in range(10_000):
        node = graph.node.add(name=f"n{k}", op="Neg", input=[f"n{k - 1}" if k % 2 else "x"])
        node.attr["T"].type = tf.float32.as_datatype_enum
    panel = tfkit.explore(tfkit.infer(graph, "float32[n]"))
    assert "node (10,001 found, the first 100 listed)" in labels(panel)
    change(panel, search="n9876")
    next(w for w in visible(panel) if w.tooltip == "x").click()
    shown = page(panel)
    assert "and 4,996 more" in shown.text
    assert len(shown.tags) < 200


class Shop(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([None], tf.string)])
    def price(self, size, label):
        return {"area": size[:, 0] * size[:, 1], "letters": tf.strings.length(label)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def parse(self, examples):
        feature = tf.io.FixedLenFeature([3], tf.float32)
        return tf.io.parse_example(examples, {"f": feature})

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None])])
    def lengths(self, rows):
        return {"n": rows.row_lengths()}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    module, path = Shop(), tmp_path_factory.mktemp("shop")
    signatures = {"serving_default": module.price, "parse": module.parse, "ragged": module.lengths}
    tf.saved_model.save(module, path, signatures)
    return tfkit.load(path)


def run(panel, **changes):
    change(panel, **changes)
    control(panel, "Run").click()
    return page(panel)


def test_a_signature_runs_on_filled_inputs(shop, ipython):
    panel = tfkit.explore(shop)
    assert "It took" not in page(panel).text
    ipython.run_cell("sizes = np.float32([[2, 3], [4, 5]])")
    shown = run(panel, size="variable sizes", label="typed values", label_values="['ab', 'c']")
    assert shown.row("area") == ["float32[2]", "[ 6. 20.]"]
    assert shown.under("min")["max"] == "20"
    assert change(panel, inspect="letters").under("min")["max"] == "2"
    shown = run(panel, size="ones", size_shape="2, 3")
    assert "must have shape [?, 2], but got [2, 3]" in shown.text
    assert "inspect" not in labels(panel)


def test_inputs_are_loaded_from_a_file(shop, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"size": [3, 7], "label": "four"}\n' * 1500)
    panel = tfkit.explore(shop.path)
    shown = run(panel, or_load_inputs_from=str(tmp_path / "rows.jsonl"))
    assert (shown.under("min")["min"], shown.row("area")[0]) == ("21", "float32[1024]")
    assert "lines 1 to 1024 ran" in shown.text
    assert "cannot read" in run(panel, or_load_inputs_from=str(tmp_path / "gone.csv")).text


def test_examples_and_ragged_inputs_start_valid(shop):
    panel = tfkit.explore(shop.signatures["parse"])
    assert ["f", "float32[4, 3]"] in [row[:2] for row in run(panel, examples_shape="4").rows]
    assert run(panel, signature="ragged").row("n") == ["int64[1]", "[1]"]


def test_what_a_model_needs_is_shown(tmp_path):
    path = tfkit.save(lambda x: tf.math.erfc(x), tmp_path / "m.tflite", inputs={"x": "float32[2]"})
    panel = tfkit.explore(tfkit.load(path, tensorflow_fallback=False))
    assert "FlexErfc" in [row[0] for row in page(panel).rows]
    assert "tfkit lower" in page(panel).text
    assert "ModelError" in run(panel).text
    shown = run(tfkit.explore(str(path)), x="zeros")
    assert np.array2string(np.ones(2)) in shown.text


@needs_corpus
def test_every_model_in_the_corpus_opens():
    paths = [*CORPUS.glob("tflite/*"), *CORPUS.glob("saved_models/*"), *CORPUS.glob("generated/*")]
    assert len(paths) > 20
    for path in paths:
        model = tfkit.load(path, tags="serve" if "two_graphs" in path.name else None)
        panel = tfkit.explore(model)
        assert "ops that stock" in page(panel).text
        assert "Error" not in page(panel).text, path
        panel.close()

"""infer on GraphDefs and on loaded signatures."""

import sys
import textwrap

import pytest
from fulltype.graphs import MALFORMED, add, graph_with_a_list, long_loop
from fulltype.recorded import case_id, cases, full_type, message
from support import CORPUS, needs_corpus, run

import tfkit
from tfkit._spec.protos import message_class

GRAPHS = {case["id"]: case for case in cases("graph_cases.jsonl", "graph")}


def clashes(graph):
    return [finding for finding in tfkit.infer(graph).errors if finding.kind == "full type"]


@pytest.mark.parametrize("case", [c for c in GRAPHS.values() if c["fixed_point"]], ids=case_id)
def test_full_types_are_tensorflows(case):
    graph = message("GraphDef", case["graph"])
    result = tfkit.infer(graph)
    assert bool(clashes(graph)) == ("error" in case)
    for name, text in case.get("result", {}).items():
        for k, t in enumerate(full_type(text).args):
            assert t.id == "UNSET" or result.tensors[f"{name}:{k}"].full_type == t
    assert all(finding.node in result.explain(finding) for finding in result.errors)


@pytest.mark.parametrize("name", ["g018", "g027", "g036", "g037", "g043"])
def test_valid_graphs_that_tensorflow_trips_over_are_harmless(name):
    found = clashes(message("GraphDef", GRAPHS[name]["graph"]))
    assert [finding.harmless for finding in found] == [True]


@pytest.mark.parametrize("name", ["g021", "g022", "g024", "g026", "g031", "g032", "g033", "g040"])
def test_real_clashes_are_not(name):
    assert not clashes(message("GraphDef", GRAPHS[name]["graph"]))[0].harmless


@pytest.mark.parametrize(("node", "expected"), MALFORMED)
def test_a_malformed_node_is_named(node, expected):
    graph = graph_with_a_list()
    add(graph.node, "bad", *node, T="variant")
    with pytest.raises(tfkit.InferenceError, match=rf"node 'bad' \({node[0]}\): {expected}"):
        tfkit.infer(graph)


def test_a_long_loop_is_inferred_and_explained_briefly():
    result = tfkit.infer(long_loop(5_000))
    assert str(result.tensors["next"].full_type) == "ARRAY[TENSOR[FLOAT]]"
    text = result.explain("next")
    assert "the type constructor of TensorListReserve" in text
    assert len(text.splitlines()) < 150


def calling(bodies):
    """A graph that calls f0. Each function calls those that are listed for it, in turn."""
    graph = message_class("GraphDef")()
    types = {"Tin": ["float"], "Tout": ["float"]}
    add(graph.node, "x", "Placeholder", dtype="float")
    add(graph.node, "call", "PartitionedCall", "x", f="@f0", **types)
    for number, callees in enumerate(bodies):
        ends = {"input_arg": [{"name": "a", "type": 1}], "output_arg": [{"name": "r", "type": 1}]}
        function, last = graph.library.function.add(signature={"name": f"f{number}", **ends}), "a"
        for i, callee in enumerate(callees):
            add(function.node_def, f"c{i}", "PartitionedCall", last, f=f"@f{callee}", **types)
            last = f"c{i}:output:0"
        function.ret["r"] = last
    return graph


def test_calls_are_followed_until_they_recur():
    assert tfkit.infer(calling([[1, 1], []]), x="float32[n]").outputs[0].shape == ("n",)
    assert tfkit.infer(calling([[1], [0]]), x="float32[n]").outputs[0].shape is None


@pytest.mark.parametrize(
    ("bodies", "expected"),
    [
        ([[i + 1] * 2 for i in range(40)] + [[]], "more than 2,000,000 tensors"),
        ([[i + 1] for i in range(300)] + [[]], "nested beyond the limit of 200"),
        ([[7]], "'call/c0'.*calls 'f7', which the graph's library lacks"),
    ],
)
def test_bad_calls_are_refused(bodies, expected):
    with pytest.raises(tfkit.InferenceError, match=expected):
        tfkit.infer(calling(bodies))


def test_a_bad_result_names_its_function():
    graph = calling([[]])
    graph.library.function[0].ret["r"] = "gone:output:0"
    with pytest.raises(tfkit.InferenceError, match="function 'f0', the result 'gone:output:0'"):
        tfkit.infer(graph)


def test_specs_narrow_placeholders():
    graph = message_class("GraphDef")()
    add(graph.node, "a/b", "Placeholder", dtype="float", shape=(-1, 3))
    add(graph.node, "<y>", "Tanh", "a/b", T="float")
    result = tfkit.infer(graph, {"a/b": "float32[n, ?]"})
    assert result.outputs == [tfkit.TensorSpec("<y>:0", "float32", ("n", 3))]
    assert "<y>" not in result._repr_html_() + result.explain()._repr_html_()
    assert "nowhere" not in result.tensors
    assert "it takes float32[?, 3]" in tfkit.infer(graph, "float32[n, 4]").errors[0].message
    with pytest.raises(tfkit.Error, match=r"no input 'x'; its inputs are \['a/b'\]"):
        tfkit.infer(graph, x="float32[n, 3]")


MODELS = sorted(path for path in CORPUS.glob("*/*") if not any(path.glob("*.png")))


@needs_corpus
@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)
def test_corpus_models_give_no_false_finding(path):
    graphs = []
    if (path / "saved_model.pb").exists():
        saved = message_class("SavedModel").FromString((path / "saved_model.pb").read_bytes())
        graphs = [meta_graph.graph_def for meta_graph in saved.meta_graphs]
    signatures = list(tfkit.load(path).signatures.values())
    for target in [*graphs, *signatures]:
        if path.name == "tfdf_adult_rf":
            with pytest.raises(tfkit.InferenceError, match="unknown op 'SimpleML"):
                tfkit.infer(target)
            continue
        errors = tfkit.infer(target).errors
        if not callable(target) and path.name in ("tfx_taxi_eval", "tfx_taxi_serving"):
            # TensorFlow does log its warning for these nodes when it loads the model.
            assert {("zero_fraction" in f.node, f.harmless) for f in errors} == {(True, True)}
        else:
            assert errors == []
    for signature in signatures if path.name != "tfdf_adult_rf" else ():
        found = {spec.name: spec.dtype for spec in tfkit.infer(signature).outputs}
        assert found == {name: spec.dtype for name, spec in signature.outputs.items()}


@needs_corpus
@pytest.mark.parametrize(
    ("model", "key", "specs", "expected"),
    [
        ("saved_models/vespa_dropout_pbtxt", "serving_default", ["float32[n, 784]"], ("n", 10)),
        ("generated/keras3_export", "serve", ["float32[n, ?]"], ("n", 2)),
        ("tflite/multi_signatures.tflite", "add", ["float32[n]"], ("n",)),
    ],
)
def test_names_pass_through_signatures(model, key, specs, expected):
    signature = tfkit.load(CORPUS / model).signatures[key]
    assert tfkit.infer(signature, *specs).outputs[0].shape == expected


def test_names_pass_through_custom_and_flex_nodes_of_a_tflite_file(tmp_path):
    import tensorflow as tf

    @tfkit.op(
        inputs=["x: float"], outputs=["y: float"], attrs=["k: int"], shapes="(b, n) -> (b, k)"
    )
    def infer_first(x, *, k):
        return x[:, :k]

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
    def model(x):
        return tf.math.erf(infer_first(tf.nn.relu(x @ tf.ones([4, 4])), k=2))

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [model.get_concrete_function()], model
    )
    converter.allow_custom_ops = True
    converter.target_spec.supported_ops = [
        tf.lite.OpsSet.TFLITE_BUILTINS,
        tf.lite.OpsSet.SELECT_TF_OPS,
    ]
    (tmp_path / "m.tflite").write_bytes(converter.convert())
    (signature,) = tfkit.load(tmp_path / "m.tflite").signatures.values()
    result = tfkit.infer(signature, x="float32[batch, 4]")
    assert result.outputs[0].shape == ("batch", 2)
    assert "shape function for Erf" in result.explain()
    assert "InferFirst has the shape rule" in result.explain()


def test_a_carried_ops_rule_is_used_without_trusting_its_code(tmp_path):
    # This process has never defined the op.
    saving = """
        import tfkit

        @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (2 * n)")
        def infer_carried(x):
            return x.repeat(2)

        tfkit.save(infer_carried, "model", inputs={"x": "float32[?]"})
        tfkit.save(infer_carried, "model.tflite", inputs={"x": "float32[?]"})
    """
    (tmp_path / "saving.py").write_text(textwrap.dedent(saving))
    run([sys.executable, "saving.py"], cwd=tmp_path)
    for name in ("model", "model.tflite"):
        (signature,) = tfkit.load(tmp_path / name).signatures.values()
        assert tfkit.infer(signature, "float32[n]").outputs[0].shape == ("2*n",)

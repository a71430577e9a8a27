"""Relations, helpers, constructors and the pass give TensorFlow's recorded answers."""

import random
import re

import pytest
from fulltype.recorded import case_id, cases, full_type, message, proto_text

from tfkit import InferenceError, fulltype
from tfkit._spec.protos import message_class
from tfkit.fulltype import FullType, _known_ops

FILE = "fulltype_cases.jsonl"
GRAPHS = {case["id"]: case for case in cases("graph_cases.jsonl", "graph")}


def named(name):
    return getattr(fulltype, re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower())


def argument(value):
    if value == "WrapOptional":
        return lambda t: FullType("OPTIONAL", [t])
    if value in ("UnstackTensor", "BatchTensor", "ShardTensor"):
        return named(value)
    return value.removeprefix("TFT_") if isinstance(value, str) else value


def helper(name, params):
    if name == "Forward":
        return _known_ops.FORWARD.get(params[0])
    if name == "Reverse":
        return _known_ops.REVERSE[params[0]][1]
    if name == "Tuple":
        return fulltype.tuple([helper(*part) for part in params])
    return named(name)(*map(argument, params))


def check(case, compute):
    if "error" not in case:
        assert proto_text(compute()) == case["result"]
        return
    with pytest.raises(InferenceError) as caught:
        compute()
    assert not re.search(r"TFT_|type_id|\b10\d\d", str(caught.value))


@pytest.mark.parametrize("case", cases(FILE, "relate"), ids=case_id)
def test_relations(case):
    a, b, expected = full_type(case["a"]), full_type(case["b"]), case["result"]
    assert a.is_subtype_of(b) == expected["subtype"]
    assert a.is_subtype_of(b, covariant=False) == expected["subtype_contravariant"]
    assert (a == b) == expected["equal"]
    assert (hash(a) == hash(b)) == (expected["same_hash"] or expected["equal"])
    assert a.is_host_memory == expected["a_host_memory"]


@pytest.mark.parametrize("case", cases(FILE, "infer"), ids=case_id)
def test_helpers(case):
    function = helper(case["helper"], case["params"])
    if case.get("result", "") is None:
        assert function is None
        return
    inputs = [full_type(text) for text in case["inputs"]]
    check(case, lambda: function(inputs, lambda name, args: FullType("PRODUCT", args, label=name)))


@pytest.mark.parametrize("case", cases(FILE, "construct"), ids=case_id)
def test_constructors(case):
    template = helper(case["helper"], case["params"])
    assert (None if template is None else proto_text(template)) == case["result"]


@pytest.mark.parametrize("case", cases(FILE, "specialize"), ids=case_id)
def test_specialization(case):
    op_def, node = message("OpDef", case["op_def"]), message("NodeDef", case["node"])
    check(case, lambda: fulltype.specialize(op_def, node))


def outcome(graph):
    try:
        return {name: proto_text(t) for name, t in fulltype.infer_graph(graph).items()}
    except InferenceError as error:
        return str(error)


@pytest.mark.parametrize("case", [c for c in GRAPHS.values() if c["fixed_point"]], ids=case_id)
def test_graphs(case):
    found = outcome(message("GraphDef", case["graph"]))
    if "error" not in case:
        assert found == case["result"]
    else:
        blamed = re.findall(r"(?:node|from|via) '(\w+)", case["error"]["message"])
        assert isinstance(found, str)
        assert any(f"'{name}'" in found for name in blamed)


@pytest.mark.parametrize("case", GRAPHS.values(), ids=case_id)
def test_node_order_changes_nothing(case):
    graph = message("GraphDef", case["graph"])
    expected, nodes = outcome(graph), list(graph.node)
    for seed in range(4):
        random.Random(seed).shuffle(nodes)
        assert outcome(message_class("GraphDef")(node=nodes)) == expected


def test_an_iterator_waits_for_its_dataset_where_tensorflow_stops_early():
    graph = message("GraphDef", GRAPHS["g030"]["graph"])
    dataset, iterator = next(node.input for node in graph.node if node.op == "MakeIterator")
    types = fulltype.infer_graph(graph)
    assert types[iterator].args[0] == FullType("ITERATOR", types[dataset].args[0].args)
    assert proto_text(types[iterator]) != GRAPHS["g030"]["result"].get(iterator)


def test_an_encoder_that_holds_its_own_type_is_a_fixed_point():
    types = fulltype.infer_graph(message("GraphDef", GRAPHS["g036"]["graph"]))
    assert types["datasettographv22"].args[0].id == "ENCODED"


def test_a_loop_that_nests_for_ever_is_reported():
    with pytest.raises(InferenceError, match=r"\(Merge\).*no finite type"):
        fulltype.infer_graph(message("GraphDef", GRAPHS["g043"]["graph"]))


def test_nineteen_ops_have_a_function():
    assert len({*_known_ops.FORWARD, *_known_ops.REVERSE}) == 19

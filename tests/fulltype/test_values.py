"""Full types as values: notation, protos, equality, limits."""

import pickle

import pytest
from fulltype.recorded import full_type, message, proto_text
from fulltype.strategies import labelled_types, types
from hypothesis import given
from support import run_python

from tfkit import InferenceError, fulltype
from tfkit.fulltype import FullType, parse


@given(labelled_types)
def test_text_protos_and_pickles_keep_everything(t):
    for copy in (parse(str(t)), full_type(proto_text(t)), pickle.loads(pickle.dumps(t))):
        assert proto_text(copy) == proto_text(t)
        assert copy == t


def padded(t):
    return FullType(t.id, [*map(padded, t.args), FullType("UNSET")]) if t.id != "UNSET" else t


@given(types)
def test_equal_types_hash_equally(t):
    assert len({t, padded(t)}) == 1


def test_unset_is_any_only_as_an_argument():
    assert parse("UNSET") != parse("ANY")
    assert parse("TENSOR[UNSET]") == parse("TENSOR[ANY]") == parse("TENSOR")


def test_to_proto_gives_tensorflows_own_message():
    from tensorflow.core.framework import full_type_pb2 as pb

    inner = pb.FullTypeDef(type_id=pb.TFT_NAMED, s="é", args=[{"type_id": pb.TFT_FLOAT}])
    assert parse('NAMED("é")[FLOAT]').to_proto() == inner
    assert FullType.from_proto(inner).label == "é"


def test_a_type_is_not_taken_for_its_id():
    with pytest.raises(ValueError, match="such as 'INT32', not a whole FullType"):
        fulltype.tensor(fulltype.parse("INT32"))


def test_a_type_cannot_be_changed():
    with pytest.raises(AttributeError, match="immutable"):
        parse("FLOAT").id = "INT32"


def test_a_type_draws_itself_as_escaped_text():
    t = FullType("NAMED", [parse("TENSOR[FLOAT]")] * 12, label="<b>")
    assert "<b>" not in t._repr_html_().replace("<b>FullType", "")
    assert "&lt;b&gt;" in t._repr_html_()
    assert parse(t._repr_mimebundle_()["text/plain"].removeprefix("FullType")) == t


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "column 1: expected a type"),
        ("ARRAY[TENSR]", "column 7: 'TENSR' is not a type id; did you mean TENSOR"),
        ("TFT_ARRAY", "did you mean ARRAY"),
        ("TENSOR[float32]", "did you mean FLOAT"),
        ("TENSOR[FLOAT", "column 13: expected ',' or ']'"),
        ("FLOAT FLOAT", "column 7: expected the end"),
        ("VAR(T)", 'column 5: expected a "quoted name"'),
        ("LITERAL(99999999999999999999)", "64-bit"),
        ("ARRAY[" * 10_000, "limited to 64 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_text_is_located(text, expected):
    with pytest.raises(InferenceError, match=expected):
        parse(text)


@pytest.mark.parametrize(
    "make",
    [
        lambda: FullType("ARRAY", ["FLOAT"]),
        lambda: FullType.from_proto(b""),
        lambda: full_type("type_id: 777"),
        lambda: fulltype.replicate_input(-1),
        lambda: fulltype.replicate_input(2)([parse("FLOAT")]),
        lambda: fulltype.encode("TFT_STRING", 0),
        lambda: fulltype.container_map("DATASET", 0, "batch_tensor"),
        lambda: fulltype.merge()(parse("FLOAT")),
        lambda: fulltype.specialize(fulltype.unary("ARRAY", "T"), {"T": 3}),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(InferenceError):
        make()


def test_a_type_that_doubles_is_refused_before_it_is_huge():
    t = parse("FLOAT")
    with pytest.raises(InferenceError, match="100,000 parts"):
        for _ in range(60):
            t = FullType("PRODUCT", [t, t])


def test_specialize_takes_plain_attrs_and_specs():
    from tfkit._spec import catalogue

    template = fulltype.variadic_tensor_container("DATASET", "Ts")
    expected = "DATASET[PRODUCT[TENSOR[FLOAT], TENSOR[INT64]]]"
    assert str(fulltype.specialize(template, {"Ts": ["float32", "int64"]})) == expected
    node = message("NodeDef", "")
    assert str(fulltype.specialize(catalogue.find("Shape"), node)) == "PRODUCT[SHAPE_TENSOR[INT32]]"


@pytest.mark.parametrize(
    ("held", "element", "homogeneous", "expected"),
    [
        ("TENSOR[FLOAT]", "TENSOR", True, "TENSOR"),
        ("TENSOR", "TENSOR[FLOAT]", True, "TENSOR"),
        ("TENSOR[FLOAT]", "TENSOR[INT32]", True, None),
        ("TENSOR[FLOAT]", "TENSOR[INT32]", False, "UNION[TENSOR[FLOAT], TENSOR[INT32]]"),
        ("UNION[BOOL, FLOAT]", "BOOL", False, "UNION[BOOL, FLOAT]"),
        ("UNION[BOOL, TENSOR[FLOAT]]", "TENSOR", False, "UNION[BOOL, TENSOR]"),
    ],
)
def test_widening(held, element, homogeneous, expected):
    add = fulltype.unary_container_add("ARRAY", 0, 1, homogeneous, widen=True)
    if expected is None:
        with pytest.raises(InferenceError, match="neither a subtype nor a supertype"):
            add([f"ARRAY[{held}]", element])
    else:
        assert str(add([f"ARRAY[{held}]", element])) == f"PRODUCT[ARRAY[{expected}]]"


def test_a_union_is_unordered_and_becomes_any_in_a_proto():
    assert len({parse("UNION[BOOL, FLOAT]"), parse("UNION[FLOAT, BOOL]")}) == 1
    assert proto_text(parse("ARRAY[UNION[BOOL, FLOAT]]")) == proto_text(parse("ARRAY[ANY]"))


def test_the_package_works_without_tensorflow():
    run_python("""
        import sys
        from tfkit import fulltype
        from tfkit._spec.protos import message_class

        graph = message_class("GraphDef")()
        graph.node.add(name="lock", op="MutexLock", input=["mutex"])
        graph.node.add(name="mutex", op="MutexV2")
        assert fulltype.infer_graph(graph) == {"lock": fulltype.parse("PRODUCT[MUTEX_LOCK]")}
        assert "tensorflow" not in sys.modules
    """)

"""infer on single ops: shape rules, infer_shapes, types=, and TensorFlow's shape functions."""

import numpy as np
import pytest
from fulltype.graphs import add, graph_with_a_list
from hypothesis import given
from hypothesis import strategies as st
from support import run_python

import tfkit
from tfkit import fulltype
from tfkit._inference.shapes import sizes


def shapes(op, /, *specs, **named):
    result = tfkit.infer(op, *specs, **named)
    assert result.errors == []
    return [str(spec).partition("[")[2][:-1] for spec in result.outputs]


def define(name, rule, inputs=("x: float",), outputs=("y: float",), **options):
    def kernel(*args):
        raise AssertionError("infer runs no kernel")

    return tfkit.op(name=name, inputs=inputs, outputs=outputs, shapes=rule, **options)(kernel)


PAIR = ["a: T", "b: T"]
FLOATS = "T: {float, double}"


@pytest.fixture(scope="module")
def product():
    rule = "(*#s, m, k), (*#s, k, n) -> (*s, m, n)"
    return define("InferProduct", rule, PAIR, ["c: T"], attrs=[FLOATS])


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("batch, m, 3", "3, 5", "batch, m, 5"),
        ("batch, 1, m, k", "7, ?, n", "batch, 7, m, n"),
        ("p, m, k", "q, k, n", "?, m, n"),  # either p or q may be 1
        ("p, m, k", "?, k, n", "?, m, n"),
        ("p, m, k", "4, k, n", "4, m, n"),
        ("...", "3, 5", "..."),
    ],
)
def test_names_pass_through_a_rule(product, a, b, expected):
    assert shapes(product, f"float32[{a}]", b=f"float32[{b}]") == [expected]


def test_outputs_are_tensor_specs_by_position_or_name(product):
    result = tfkit.infer(product, "float64[m, 2]", np.zeros((2, 4)))
    assert result.outputs == [tfkit.TensorSpec("c", "float64", ("m", 4))]
    assert result.outputs["c"].full_type == fulltype.parse("TENSOR[DOUBLE]")
    assert "the shape rule (*#s, m, k)" in result.explain()
    assert result._rerun({"a": "float64[9, 2]"}).outputs[0].shape == (9, 4)


def test_every_finding_is_collected(product):
    result = tfkit.infer(product, "float32[2, 3]", "float64[4, 5]")
    assert [finding.kind for finding in result.errors] == ["dtype", "shape"]
    assert "k is 3 in input 0 but 4 in input 1" in result.errors[1].message
    assert not any(finding.harmless for finding in result.errors)
    (finding,) = tfkit.infer(product, "int32[2, 3]", "int32[3, 5]").errors
    assert "T is int32, but must be one of: float32, float64" in finding.message


def test_arithmetic_and_attrs():
    op = define(
        "InferFrames",
        "(n) -> ((n - size) // 2 + 1, size), (2 * n, ?), (*extra)",
        outputs=["frames: float", "doubled: float", "other: float"],
        attrs=["size: int = 4", "extra: shape = {dim {size: 2}}"],
    )
    assert shapes(op, "float32[10]") == ["4, 4", "20, ?", "2"]
    assert shapes(op, "float32[t]", size=3, extra=[None, 5]) == [
        "((t - 3) // 2) + 1, 3",
        "2*t, ?",
        "?, 5",
    ]
    assert "would have the shape [-1, 4]" in tfkit.infer(op, "float32[0]").errors[0].message


def test_list_arguments():
    op = define(
        "InferLists", "[*s], (n) -> [*s, n]", ["xs: N*float", "ys: N*float"], ["zs: N*float"],
        attrs=["N: int"],
    )  # fmt: skip
    found = shapes(op, ["float32[a]", "float32[b, 2]"], ["float32[?]", "float32[c]"])
    assert found == ["a, c", "b, 2, c"]


def test_names_pass_through_infer_shapes():
    @tfkit.op
    class InferRepeat(tfkit.Kernel):
        inputs, outputs = ("x: float", "times: int32"), ("y: float",)

        def invoke(self, ctx):
            raise AssertionError("infer runs no kernel")

        @staticmethod
        def infer_shapes(ctx):
            times, (n, m) = ctx.input_value(1), ctx.input_shape(0)
            ctx.set_output_shape(0, (times, n and n + 1, m and min(m, 100)))

    assert shapes(InferRepeat, "float32[n, m]", 3) == ["3, n + 1, ?"]
    assert "ValueError" in tfkit.infer(InferRepeat, "float32[n]", 3).errors[0].message


@pytest.mark.parametrize("types", ["E, E -> E", fulltype.merge()])
def test_both_passes_use_an_ops_type_function(types):
    attrs = ["T: type", "U: type"]
    op = define("InferEither", None, ["a: T", "b: U"], ["c: T"], attrs=attrs, types=types)
    sizes_type = fulltype.parse("SHAPE_TENSOR[INT32]")
    assert tfkit.infer(op, sizes_type, sizes_type).outputs[0].full_type == sizes_type
    (finding,) = tfkit.infer(op, "float32[3]", "int32[3]").errors
    assert "TENSOR[INT32]" in finding.message
    assert not finding.harmless
    graph = graph_with_a_list()
    add(graph.node, "sizes", "Shape", "n", T="int32")
    add(graph.node, "either", "InferEither", "sizes", "n", T="int32", U="int32")
    assert fulltype.infer_graph(graph)["either"].args == (sizes_type,)


def test_a_rule_types_an_op_on_variants():
    inputs, rule = ["held: variant", "at: int32", "item: T"], "ARRAY[E], _, E -> ARRAY[E]"
    op = define("InferPut", None, inputs, ["more: variant"], attrs=["T: type"], types=rule)
    floats = fulltype.parse("ARRAY[TENSOR[FLOAT]]")
    assert tfkit.infer(op, "variant[]", 0, "float32[3]").outputs[0].full_type == floats
    (finding,) = tfkit.infer(op, floats, 0, "int32[3]").errors
    assert "makes E TENSOR[FLOAT], and input 2 has TENSOR[INT32]" in finding.message
    graph = graph_with_a_list()
    add(graph.node, "put", "InferPut", "list", "n", "n", T="int32")
    assert fulltype.infer_graph(graph)["put"].args == (floats,)


def test_a_type_rule_that_cannot_fit_is_refused_at_definition():
    with pytest.raises(tfkit.InferenceError, match=r"types= of InferMisfit.*2 inputs, not 1"):
        define("InferMisfit", None, types="A, B -> A")


@pytest.mark.parametrize(
    ("name", "specs", "expected"),
    [
        ("MatMul", ["float32[b, k]", "float32[j, n]"], "b, n"),
        ("AddV2", ["float32[b, 3]", "float32[b, 1]"], "b, 3"),
        ("AddV2", ["float32[p]", "float32[q]"], "?"),
        ("AddV2", ["float32[p]", "float32[?]"], "?"),
        ("Transpose", ["float32[a, b, 2]", [2, 0, 1]], "2, a, b"),
        ("Pad", ["float32[n]", [[1, 2]]], "n + 3"),
        ("ConcatV2", [["float32[a, 2]", "float32[b, 2]"], 0], "a + b, 2"),
        ("Reshape", ["float32[b, t, 6]", [-1, 3]], "2*b*t, 3"),
        ("StridedSlice", ["float32[n]", [0], [1_000_000], [1]], "?"),
        ("Unique", ["float32[n]"], "?"),
    ],
)
def test_names_pass_through_tensorflows_shape_functions(name, specs, expected):
    assert shapes(tfkit.get_op(name), *specs)[0] == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda op: tfkit.infer(op, "float32[2, 2]"), "'b' must be given"),
        (lambda op: tfkit.infer(op, "float32[2", "float32[2]"), "bad tensor spec"),
        (lambda op: tfkit.infer(op, ["float32[2]"], "float32"), "'a' takes one spec, not a list"),
        (lambda op: tfkit.infer(op.name), "infer takes an op"),
        (lambda op: tfkit.infer(op, "float32", "float32").explain("d"), "has no tensor 'd'"),
    ],
)
def test_mistakes_in_the_call(product, call, expected):
    with pytest.raises(tfkit.Error, match=expected):
        call(product)


_expressions = st.recursive(
    st.sampled_from(["a", "b", 1, 2, 6]),
    lambda inner: st.tuples(st.sampled_from(["+", "-", "*", "//"]), inner, inner),
    max_leaves=6,
)
_OPERATORS = {"+": sizes.add, "-": sizes.subtract, "*": sizes.multiply, "//": sizes.floor_divide}


@given(_expressions, st.integers(1, 50), st.integers(1, 50))
def test_a_size_prints_as_python_that_has_its_value(tree, a, b):
    def build(t):
        if isinstance(t, tuple):
            return _OPERATORS[t[0]](build(t[1]), build(t[2]))
        return sizes.named(t) if isinstance(t, str) else t

    def text(t):
        return f"({text(t[1])} {t[0]} {text(t[2])})" if isinstance(t, tuple) else str(t)

    try:
        expected = eval(text(tree), {"a": a, "b": b})
    except ZeroDivisionError:
        return
    assert eval(str(build(tree)), {"a": a, "b": b}) == expected


def test_a_rule_needs_no_tensorflow():
    run_python("""
        import sys, tfkit

        op = tfkit.op(name="Same", inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
        assert tfkit.infer(op(lambda x: x), "float32[batch]").outputs[0].shape == ("batch",)
        assert "tensorflow" not in sys.modules
    """)

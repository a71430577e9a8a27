import dataclasses
import math
import pickle

import numpy as np
import pytest
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st
from spec.cases import ACCEPTED, REFUSED, attr, parse, spec_strings
from support import run_python

import tfkit
from tfkit import OpSpec, SpecError
from tfkit._spec.attr_values import encode_attr
from tfkit._spec.protos import message_class


@pytest.mark.parametrize("case", ACCEPTED, ids=lambda case: case["id"])
def test_gives_tensorflows_op_def(case):
    expected = text_format.Parse(case["op_def"], message_class("OpDef")())
    spec = parse(case)
    assert spec._serialize() == expected.SerializeToString(deterministic=True)
    assert OpSpec.parse(spec.name, **spec_strings(spec)) == spec._with_doc("")
    assert (
        len({spec, OpSpec._deserialize(spec._serialize()), pickle.loads(pickle.dumps(spec))}) == 1
    )
    assert spec.name in repr(spec)


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case["id"])
def test_refuses_what_tensorflow_refuses_and_its_quirks(case):
    with pytest.raises(SpecError, match=r"\n +\^"):
        parse(case)


@pytest.mark.parametrize(
    ("arg", "attr", "at", "fix"),
    [
        ("x: flaot", "k: int", "flaot", "x: float"),
        ("Signal: float", "k: int", "Signal: float", "signal: float"),
        ("x: N * float", "k: int", "N * float", "declare N: int"),
        ("x: float", "k: int32", "int32", "k: int"),
        ("x: float", "mode: {same, valid}", "same, valid}", "mode: {'same', 'valid'}"),
        ("x: float", "center: bool = yes", "yes", "center: bool = true"),
        ("x: float", "k: int >= 2 = 1", "1", "a default of at least 2"),
        ("x: float", "T: {flot, int32}", "flot, int32}", "T: {float, int32}"),
        ("x: float", "T: {float128}", "float128}", "T: {float"),
        ("x: float", "T: type = float32", "float32", "T: type = DT_FLOAT"),
        ("x: float", "m: {'a=b'} = 'c'", "'c'", "choose from 'a=b'"),
        ("x: float", "v: list(int) = (1, 2)", "(1, 2)", "v: list(int) = [1, 2]"),
        ("x: float", "k: int > 1", "> 1", "k: int >= 2"),
        ("x: float", "k: int = 3 >= 1", ">= 1", "the minimum comes first"),
        ("x: float", "k: int = None", "None", "a decimal integer"),
        ("x: Tin", "TIn: type", "Tin", "x: TIn"),
        ("x: Missing", "k: int", "Missing", "declare Missing: type"),
        ("x: float[3]", "k: int", "[3]", "shape rule"),
        ("x:\tflaot", "k: int", "flaot", "float"),
    ],
)
def test_an_error_shows_the_text_a_caret_and_the_fix(arg, attr, at, fix):
    with pytest.raises(SpecError) as caught:
        OpSpec.parse("Typo", inputs=[arg], attrs=[attr])
    _, text, caret, advice = str(caught.value).split("\n")
    assert text[caret.index("^") :] == at
    assert fix in advice


def test_one_error_lists_each_mistake_but_not_its_consequences():
    with pytest.raises(SpecError) as caught:
        OpSpec.parse("Op", attrs=["T: {flot}"], inputs=["x: T"], outputs=["Y: float"])
    assert [line[:10] for line in str(caught.value).split("\n") if line[0] != " "] == [
        "bad attr: ",
        "bad output",
    ]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"inputs": "x: float"}, r"inputs=\['x: float'\]"),
        ({"inputs": {"x": "float"}}, "is a list"),
        ({"inputs": None}, "is a list"),
        ({"attrs": [3]}, "is a string"),
        ({"doc": None}, "is a string"),
        ({"doc": "\ud800"}, "UTF-8"),
        ({"attrs": ["s: string = '\0'"]}, "escape"),
        ({"attrs": ["s: string = '\ud800'"]}, "can't hold"),
        ({"attrs": ["n: int = " + "9" * 5000]}, "integer"),
        ({"attrs": ["s: string = '" + "x" * 1_000_000]}, "limit"),
        ({"attrs": ["f: func = " + "{ attr { key: 'k' value { func " * 5000]}, "limit"),
    ],
)
def test_wrong_types_and_huge_text_get_a_short_error(parts, message):
    with pytest.raises(SpecError, match=message) as caught:
        OpSpec.parse("Op", **parts)
    assert len(str(caught.value)) < 600


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a: int = 010", 10),
        ("a: float = 0.1", float(np.float32(0.1))),
        ("a: float = -1e60", -math.inf),
        (r"a: string = 'é\x00'", "é\0".encode()),
        ("a: type = DT_HALF", "float16"),
        ("a: shape = { dim { size: 2 } dim { size: -1 } }", (2, None)),
        ("a: list(shape) = [{}, { unknown_rank: true }]", ((), None)),
        ("a: list(bool) = []", ()),
    ],
)
def test_defaults_are_python_values(text, value):
    assert attr(text).has_default
    assert attr(text).default == value


@pytest.mark.parametrize("text", ["a: shape = { dim { size: -7 } }", "a: tensor = {}"])
def test_a_default_that_only_registers_fails_when_it_is_used(text):
    with pytest.raises(SpecError, match="default of attr 'a'"):
        _ = attr(text).default


@given(
    st.lists(st.floats(width=32, allow_nan=False)),
    st.lists(st.binary() | st.text().map(str.encode)),
)
def test_printed_defaults_read_back_exactly(floats, strings):
    for plain, value in [(attr("a: list(float)"), floats), (attr("a: list(string)"), strings)]:
        original = dataclasses.replace(plain, _encoded_default=encode_attr(plain, value))
        assert attr(str(original)) == original


def test_a_python_docstring_is_prose_except_for_entries_of_arguments():
    spec = OpSpec.parse("Op", inputs=["x: float"])._with_doc("Sum.\n\nNote: a.\nx: In.\nArgs:\n  b")
    assert (spec.summary, spec.description) == ("Sum.", "Note: a.\nArgs:\n  b")
    assert spec.inputs[0].description == "In."


@pytest.mark.parametrize(
    "text",
    [
        "name: 'lower'",
        "name: 'A' input_arg { name: 'x' }",
        "name: 'A' input_arg { name: 'x: float, y' type: DT_FLOAT }",
        "name: 'A' input_arg { name: 'x' type: DT_FLOAT_REF }",
        "name: 'A' input_arg { name: 'x' type_attr: 'T' }",
        "name: 'A' attr { name: 'a' type: 'list(int' }",
        "name: 'A' attr { name: 'a' type: 'int' default_value { s: 'x' } }",
        "name: 'A' attr { name: 'a' type: 'list(int)' default_value { list { i: 1 f: 1 } } }",
        "name: 'A' attr { name: 'a' type: 'float' has_minimum: true }",
        "name: 'A' attr { name: 'a' type: 'type' allowed_values { list { s: 'x' } } }",
        "name: 'A' attr { name: 'a' type: 'type' allowed_values { list { type: 24 } } }",
        "name: 'A' attr { name: 'a' type: 'list(type)' default_value { list {} } }"
        " input_arg { name: 'x' type_list_attr: 'a' }",
    ],
)
def test_an_op_def_that_could_not_be_registered_is_refused(text):
    with pytest.raises(SpecError):
        OpSpec.from_op_def(text_format.Parse(text, message_class("OpDef")()))


def test_other_ways_to_make_a_spec_are_checked_too():
    with pytest.raises(SpecError, match="did you mean: OnePole"):
        dataclasses.replace(OpSpec.parse("Op"), name="one_pole")
    with pytest.raises(SpecError, match="not an OpDef"):
        OpSpec._deserialize(b"\xff")
    with pytest.raises(tfkit.Error, match="expected an OpDef"):
        OpSpec.from_op_def("MatMul")


def test_doc_text_stays_text_in_html():
    html = OpSpec.parse("Op", inputs=["x: float"], doc="<b>1\n\n<b>2\nx: <b>3")._repr_html_()
    assert all(f"&lt;b&gt;{n}" in html for n in "123")


def test_specs_need_neither_tensorflow_nor_numpy():
    run_python("""
        import sys
        import tfkit
        from tfkit._spec import catalogue

        assert catalogue.has("MatMul") and "google.protobuf" not in sys.modules
        spec = tfkit.OpSpec.parse("Op", attrs=["T: numbertype = DT_HALF"], inputs=["x: T"])
        tfkit.codegen.cpp_wrappers([spec, catalogue.find("Conv2D")], category="nn")
        assert not {"tensorflow", "numpy"} & set(sys.modules)
    """)

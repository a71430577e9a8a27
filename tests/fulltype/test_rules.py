"""The rule language, and which of TensorFlow's helpers it expresses."""

import pytest
from fulltype.strategies import UNSET, of, types
from hypothesis import given, settings
from hypothesis import strategies as st

from tfkit import InferenceError
from tfkit import fulltype as ft
from tfkit.fulltype import FullType, rule

some = st.lists(types, min_size=1, max_size=4)
arrays = of("ARRAY", types, max_size=1) | types
datasets = of("DATASET", of("PRODUCT", types, max_size=3), max_size=1) | types
encodings = st.just(UNSET) | st.builds(
    lambda t, form: FullType("ENCODED", [t, form]),
    types.filter(lambda t: t.id != "UNSET"),
    of("STRING INT32 UNSET"),
)


def optional(t):
    return FullType("OPTIONAL", [t])


EXPRESSED = {
    "*_ -> TENSOR[INT32]": (ft.tensor("INT32"), some),
    "_, T, *_ -> T, T": (ft.replicate_input(1, 2), st.lists(types, min_size=2, max_size=4)),
    "*#T -> T": (ft.merge(), some),
    "T!, *_ -> ENCODED[T, STRING]": (ft.encode("STRING", 0), some),
    "ENCODED[T, STRING] -> T": (ft.decode("STRING", 0), st.tuples(encodings)),
    "E, *_ -> ARRAY[E]": (ft.unary_container_create("ARRAY", 0), some),
    "ARRAY[E], _, E -> ARRAY[E]": (
        ft.unary_container_add("ARRAY", 0, 2, True),
        st.tuples(arrays, types, types),
    ),
    "*Ts -> DATASET[PRODUCT[*Ts]]": (ft.multiary_unstack("DATASET", ft.unstack_tensor), some),
    "DATASET[PRODUCT[*Ts]]! -> DATASET[PRODUCT[*OPTIONAL[Ts]]]": (
        ft.container_map("DATASET", 0, optional),
        st.tuples(datasets),
    ),
    "DATASET[*Ts]! -> ITERATOR[*Ts]": (
        ft.map_covariant("DATASET", "ITERATOR", 0),
        st.tuples(datasets),
    ),
    "T!, *_ -> T, TENSOR[INT32]": (ft.tuple([ft.replicate_input(), ft.tensor("INT32")]), some),
}


def outcome(function, inputs):
    try:
        return function(inputs)
    except InferenceError:
        return "refused"


@pytest.mark.parametrize("text", EXPRESSED)
@settings(max_examples=120)
@given(data=st.data())
def test_a_rule_equals_its_helper(text, data):
    helper, inputs = EXPRESSED[text]
    inputs = data.draw(inputs)
    assert outcome(rule(text), inputs) == outcome(helper, inputs)


def test_rules_leave_out_tensorflows_quirks_about_encodings():
    encoded = "ENCODED[DATASET, STRING]"
    assert outcome(ft.merge(), [encoded] * 2) == "refused"
    assert str(rule("*#T -> T")([encoded] * 2)) == f"PRODUCT[{encoded}]"
    assert str(ft.decode("STRING", 0)(["TENSOR[STRING]"])) == "PRODUCT[STRING]"
    assert outcome(rule("ENCODED[T, STRING] -> T"), ["TENSOR[STRING]"]) == "refused"


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("A, *Ts, Z -> Z, *Ts, A", "BOOL INT8 INT16 HALF", "PRODUCT[HALF, INT8, INT16, BOOL]"),
        ("A, *Ts, Z -> *Ts, A", "BOOL HALF", "PRODUCT[BOOL]"),
        (
            "*TENSOR[Ts] -> *RAGGED[Ts]",
            "TENSOR[BOOL] UNSET",
            "PRODUCT[RAGGED[BOOL], RAGGED[UNSET]]",
        ),
        ("PRODUCT[*Ts], *Ts -> *Ts", "PRODUCT[ANY,HALF] BOOL HALF", "PRODUCT[ANY, HALF]"),
        ("PRODUCT[*Ts] -> *Ts", "UNSET", "UNSET"),
        ('NAMED("x")[T] -> T', 'NAMED("x")[BOOL]', "PRODUCT[BOOL]"),
        ("-> MUTEX_LOCK, _", "", "PRODUCT[MUTEX_LOCK, UNSET]"),
        ("KEY, VALUE ->", "BOOL HALF", "PRODUCT"),
    ],
)
def test_results(text, inputs, expected):
    assert str(rule(text)(inputs.split())) == expected


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("ARRAY[E], E -> E", "ARRAY[BOOL] HALF", "input 0 makes E BOOL, and input 1 has HALF"),
        ("ARRAY[E] -> E", "DATASET", r"input 0 should be ARRAY\[ANY\], but it is DATASET"),
        ("T, T -> T", "BOOL", "is for 2 inputs, not 1"),
        ("PRODUCT[*Ts], *Ts ->", "PRODUCT[BOOL] BOOL BOOL", r"\*Ts stands for 2 types and 1"),
    ],
)
def test_refusals(text, inputs, expected):
    with pytest.raises(InferenceError, match=expected):
        rule(text)(inputs.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("T", "column 2: expected ',' or '->'"),
        ("T -> U", "column 6: no input gives the variable U"),
        ("ARAY[E] -> E", "column 1: 'ARAY' is not a type id; did you mean ARRAY"),
        ("TENSOR[FLOT] ->", "column 8: .* did you mean FLOAT"),
        ("*Ts -> Ts", r"column 8: Ts stands for several types; write \*Ts"),
        ("T -> *T", "column 6: '.' in an output needs"),
        ("*A, *B -> *A", "only one '.'"),
        ("*PRODUCT[*Ts] ->", "column 10: one '.' cannot be inside another"),
        ("T -> #T", "column 6: '#' goes before a variable in an input"),
        ("T, -> T", "column 4: expected a type, a variable or '_'"),
    ],
)
def test_malformed_rules_are_located(text, expected):
    with pytest.raises(InferenceError, match=expected):
        rule(text)

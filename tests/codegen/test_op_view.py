import pytest

import tfkit
from tfkit._spec import catalogue
from tfkit.codegen import OpView

SIMPLE = tfkit.OpSpec.parse(
    "Simple",
    attrs=["size: int = 3", "suffix: string", "N: int >= 0"],
    inputs=["in0: string", "in1: N*int64"],
    outputs=["out0: int32", "out3: N*int64"],
    doc="Does little.\n\nOne.\n\n  Two.",
)


def names(arguments):
    return [argument.name for argument in arguments]


def test_arguments_are_in_upstreams_order():
    view = OpView(SIMPLE)
    assert names(view.all_arguments) == [
        *("ctx", "in0", "in1", "out0", "out3"),
        *("size", "suffix", "N", "name", "raw_device_name"),
    ]
    assert (view.num_inputs, view.num_outputs) == (2, 2)
    assert [argument.is_list for argument in view.inputs] == [False, True]
    assert (view.function_name, view.quoted_op_name) == ("Simple", '"Simple"')
    assert view.variable_name == "op_ptr"
    assert (view.summary, view.description) == ("Does little.", ["One.", "", "  Two."])
    assert "absl::string_view" in repr(view)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Pack", ["axis"]),  # N*T gives both
        ("StringJoin", ["N", "separator"]),  # N*string keeps N
        ("IdentityN", []),
        ("Sum", ["keep_dims"]),  # Tidx is inferred although it has a default
        ("Shape", ["out_type"]),  # outputs give nothing
    ],
)
def test_attrs_that_inputs_give_are_left_out(op, attributes):
    assert names(OpView(catalogue.find(op)).attributes) == attributes


@pytest.mark.parametrize(
    ("op", "is_list_op"),
    [("Unpack", True), ("Pack", False), ("SparseSplit", False), ("NoOp", False)],
)
def test_a_list_op_has_one_output_which_is_a_list(op, is_list_op):
    assert OpView(catalogue.find(op)).is_list_op is is_list_op


def test_the_only_argument_must_be_the_only_one():
    view = OpView(catalogue.find("Neg"))
    assert (view.only_input.name, view.only_output.name) == ("x", "y")
    with pytest.raises(tfkit.Error, match="Simple has 2 inputs"):
        _ = OpView(SIMPLE).only_input
    with pytest.raises(tfkit.Error, match="NoOp has 0 outputs"):
        _ = OpView(catalogue.find("NoOp")).only_output


def test_variables_avoid_keywords_and_each_other():
    spec = tfkit.OpSpec.parse("A>B", inputs=["new: float", "new_: float"], attrs=["name: string"])
    view = OpView(spec)
    assert [argument.variable_name for argument in view.all_arguments] == [
        *("ctx", "new__", "new_", "name_", "name", "raw_device_name"),
    ]
    assert (view.function_name, view.quoted_op_name) == ("A_B", '"A>B"')


def test_a_name_is_not_a_spec():
    with pytest.raises(tfkit.Error, match=r"get_op\('Neg'\)"):
        OpView("Neg")

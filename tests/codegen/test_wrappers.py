import re

import pytest
from codegen.toolchain import COMPILE, write_wrappers
from support import run

import tfkit
from tfkit import OpSpec
from tfkit._spec import catalogue
from tfkit.codegen import cpp_wrappers

# Each is valid to TensorFlow, and breaks a generator that pastes names and text as they are.
HOSTILE = [
    OpSpec.parse(
        "Pkg>Names",
        inputs=[f"{name}: float" for name in ("ctx", "op_ptr", "std", "detail", "errno", "int")],
        outputs=["absl: float", "tensorflow: N*float"],
        attrs=["N: int", "name: string", "name_: int = 1", "NULL: bool", "status: int"],
    ),
    OpSpec.parse(
        "LOG",
        doc="Ends in a backslash \\\n\n*/ #error a\r#error b\x0b#error c\u202e\0\nA trigraph ??/",
    ),
    OpSpec.parse('_any "thing"\n\\'),
    OpSpec.parse(
        "UnusableDefaults",
        attrs=[
            "t: tensor = {}",
            "s: shape = { dim { size: -7 } }",
            "f: func = { name: 'f' attr { key: 'T' value { type: DT_HALF } } }",
        ],
    ),
]


@pytest.mark.slow
def test_every_public_op_compiles_against_the_wheel(tmp_path):
    specs = [*map(catalogue.find, catalogue.public_names()), *HOSTILE]
    assert len(specs) == 1464 + len(HOSTILE)
    source = write_wrappers(tmp_path, specs, "all")
    run([*COMPILE, "-c", source, "-o", tmp_path / "all.o"])
    symbols = run(["nm", "--demangle", "--extern-only", tmp_path / "all.o"]).stdout
    functions = set(re.findall(r" T tfkit::ops::(\w+)", symbols))
    assert functions >= {*catalogue.public_names(), "Pkg_Names", "LOG_"}
    assert len(functions) == len(specs)


def test_a_declaration_has_the_summary_and_puts_defaults_last():
    header, source = cpp_wrappers([catalogue.find("Conv2D")], category="NN", namespace="my::ops")
    assert "// Computes a 2-D convolution given 4-D `input` and `filter` tensors.\n" in header
    assert re.findall(r"(?m)^    .*? (\w+(?: = .*)?)(?:,|\);)$", header) == [
        *("ctx", "input", "filter", "output", "strides", "padding"),
        "use_cudnn_on_gpu = true",
        "explicit_paddings = {}",
        'data_format = "NHWC"',
        "dilations = {1, 1, 1, 1}",
        "name = nullptr",
        "raw_device_name = nullptr",
    ]
    assert "#ifndef MY_OPS_NN_OPS_H_" in header
    assert '#include "nn_ops.h"' in source
    assert "namespace my::ops {" in source
    assert "//   Given an input tensor of shape" in source


def test_functions_come_once_each_in_the_order_asked():
    header, _ = cpp_wrappers(map(catalogue.find, ["Neg", "Abs", "Neg"]), category="math")
    assert re.findall(r"absl::Status (\w+)", header) == ["Neg", "Abs"]


@pytest.mark.parametrize(
    ("specs", "options", "message"),
    [
        ([], {"category": "../math"}, "a category is"),
        ([], {"namespace": "a.b"}, "not a C\\+\\+ namespace"),
        ([], {"namespace": "my::new"}, "not a C\\+\\+ namespace"),
        ([], {"namespace": "my::tensorflow"}, "would hide"),
        (OpSpec.parse("A"), {}, "a list of specs"),
        ([OpSpec.parse("A>B"), OpSpec.parse("A_B")], {}, "would both be"),
    ],
)
def test_what_could_not_compile_is_refused(specs, options, message):
    with pytest.raises(tfkit.Error, match=message):
        cpp_wrappers(specs, **{"category": "math", **options})

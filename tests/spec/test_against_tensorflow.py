"""Specs and the catalogue, held to the installed TensorFlow's registry."""

import dataclasses
import json

import numpy as np
import pytest
import tensorflow as tf
from spec.cases import ACCEPTED, attr, parse, spec_strings
from support import is_catalogues_release, run_python
from tensorflow.core.framework import op_def_pb2

import tfkit
from tfkit import OpSpec
from tfkit._spec import catalogue
from tfkit._spec.attr_values import encode_attr

same_release = pytest.mark.skipif(
    not is_catalogues_release(),
    reason="the catalogue is of another minor release of TensorFlow",
)

# A spec that TensorFlow refuses ends the process, and other tests add ops to this one's registry.
REGISTER = """
import ctypes, json, pathlib, sys
import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session as session

folder = pathlib.Path(sys.argv[1])
(folder / "stock").write_bytes(session.TF_GetBuffer(session.TF_GetAllOpList()))
api = ctypes.CDLL(f"{tf.sysconfig.get_lib()}/libtensorflow_framework.so.2")
api.TF_NewOpDefinitionBuilder.restype = api.TF_NewStatus.restype = ctypes.c_void_p
for name, parts in json.loads((folder / "specs").read_text()).items():
    op = ctypes.c_void_p(api.TF_NewOpDefinitionBuilder(name.encode()))
    for key, texts in parts.items():
        for text in texts:
            getattr(api, f"TF_OpDefinitionBuilderAdd{key[:-1].title()}")(op, text.encode())
    api.TF_RegisterOpDefinition(op, ctypes.c_void_p(api.TF_NewStatus()))
(folder / "all").write_bytes(session.TF_GetBuffer(session.TF_GetAllOpList()))
"""


def with_default(text, value):
    plain = attr(text)
    return dataclasses.replace(plain, _encoded_default=encode_attr(plain, value))


def awkward_spec():
    random = np.random.default_rng(0)
    floats = np.frombuffer(random.bytes(20_000), np.float32)
    attrs = (
        with_default("a: list(float)", [7.038531e-26, -0.0, *floats[~np.isnan(floats)].tolist()]),
        with_default("b: list(string)", [bytes(range(256)), "é#'\"]\u2028".encode(), b"\0001"]),
        with_default("c: tensor", random.normal(size=(2, 3))),
        attr("d: tensor = { dtype: DT_DOUBLE double_val: [-2.2250738585072014e-308, 1e22] }"),
        dataclasses.replace(attr("e: string"), allowed=(bytes(range(256)), b"\\", b"}")),
    )
    return OpSpec("Awkward", attrs)


@pytest.fixture(scope="module")
def printed():
    specs = [*map(parse, ACCEPTED), *map(catalogue.find, catalogue.names()), awkward_spec()]
    return {f"Printed{index}": spec for index, spec in enumerate(specs)}


@pytest.fixture(scope="module")
def registries(printed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    (folder / "specs").write_text(json.dumps({n: spec_strings(s) for n, s in printed.items()}))
    run_python(REGISTER, folder)
    lists = (op_def_pb2.OpList.FromString((folder / n).read_bytes()) for n in ("stock", "all"))
    return [{op.name: op for op in op_list.op} for op_list in lists]


def interface(op_def):
    """The bytes of the attrs and args, without what spec strings don't hold."""
    bare = op_def_pb2.OpDef(
        attr=op_def.attr, input_arg=op_def.input_arg, output_arg=op_def.output_arg
    )
    for item in (*bare.attr, *bare.input_arg, *bare.output_arg):
        item.ClearField("description")
    for arg in bare.output_arg:
        arg.ClearField("experimental_full_type")
    return bare.SerializeToString(deterministic=True)


@same_release
def test_every_registered_op_def_round_trips(registries):
    assert len(registries[0]) == 1911
    for op_def in registries[0].values():
        spec = OpSpec.from_op_def(op_def)
        assert spec.to_op_def() == op_def
        assert interface(OpSpec.parse(spec.name, **spec_strings(spec)).to_op_def()) == interface(
            op_def
        )


@same_release
def test_tensorflow_reads_printed_specs_back_unchanged(printed, registries):
    for name, spec in printed.items():
        assert interface(registries[1][name]) == interface(spec.to_op_def()), spec.name


@same_release
def test_the_catalogue_is_the_wheels_registry(registries):
    assert catalogue.names() == tuple(sorted(registries[0]))
    assert set(catalogue.public_names()) == {name for name in dir(tf.raw_ops) if name[0] != "_"}
    for name, op_def in registries[0].items():
        if op_def.HasField("deprecation"):
            op_def.deprecation.ClearField("explanation")
        assert catalogue.find(name)._with_doc("") == OpSpec.from_op_def(op_def)._with_doc("")


@same_release
@pytest.mark.parametrize("name", ["Erf", "Cholesky", "Sqrt", "Invert", "Relu6", "Sign"])
def test_kernel_dtypes_are_those_that_run(name):
    spec = catalogue.find(name)

    def runs(dtype):
        try:
            getattr(tf.raw_ops, name)(**{spec.inputs[0].name: np.ones((1, 1), dtype.numpy)})
        except tf.errors.NotFoundError:
            return False
        return True

    assert catalogue.kernel_dtypes(name) == {"T": tuple(filter(runs, spec._attr("T").allowed))}


@same_release
def test_kernel_less_ops_run_only_where_the_catalogue_says():
    x = tf.ones([2])
    assert catalogue.support("AccumulateNV2") == "rewritten"
    add = tf.function(lambda: tf.raw_ops.AccumulateNV2(inputs=[x, x], shape=[2]))
    assert add().numpy().tolist() == [2, 2]

    def segment_sum():
        return tf.raw_ops.SegmentSumV2(data=x, segment_ids=[0, 0], num_segments=1)

    assert catalogue.support("SegmentSumV2") == "xla"
    assert tf.function(segment_sum, jit_compile=True)().numpy().tolist() == [2]
    with pytest.raises(tf.errors.NotFoundError):
        segment_sum()

    op = tfkit.get_op("BatchCholesky")
    version, advice = op.spec.to_op_def().deprecation.version, "Use Cholesky instead."
    assert advice in str(op._describe())
    with pytest.raises(
        tf.errors.UnimplementedError, match=f"removed in version {version}. {advice}"
    ):
        tf.raw_ops.BatchCholesky(input=[[1.0]])

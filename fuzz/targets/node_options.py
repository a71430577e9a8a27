"""A LiteRT node's custom options: flexbuffer maps, Flex nodes and the NodeDefs inside them."""

import numpy as np
from flatbuffers import flexbuffers

import tfkit
from tfkit._arrays.dtypes import FLOAT32
from tfkit._core.kernels.host import HostFailure, read_lite_attrs
from tfkit._ops.delegate.advice import explain
from tfkit._ops.delegate.choice import CustomNode, choose
from tfkit._spec.attr_values import check_attr, encode_node

VALUES = {
    "i: int": 7,
    "f: float": 0.5,
    "s: {'a', 'b'}": "a",
    "li: list(int)": [1, 300],
    "ls: list(string)": ["x", "yz"],
    "sh: shape": [2, None],
    "t: tensor": np.eye(2),
    "ts: list(tensor)": [np.array([b"a"], object)],
    "N: int": 1,
    "T: type": "float32",
}
SPEC = tfkit.OpSpec.parse("Fuzzed", attrs=[*VALUES], inputs=["x: N*T"], outputs=["y: T"])


def seeds() -> list[bytes]:
    attrs = {a.name: check_attr(a, v) for a, v in zip(SPEC.attrs, VALUES.values(), strict=True)}
    node_def = encode_node(SPEC, attrs)
    plain = {"i": 7, "f": 0.5, "s": "a", "li": [1, 300], "ls": ["x", "yz"]}
    options = (plain, {"_tfkit_attrs": node_def}, ["Fuzzed", node_def])
    return [bytes(flexbuffers.Dumps(each)) for each in options]


def run(data: bytes) -> None:
    for name in ("Fuzzed", "FlexCumprod"):
        node = CustomNode(name, data, (FLOAT32,), (FLOAT32,))
        explain([(node, choose(node))])
    try:
        read_lite_attrs(SPEC, data, [FLOAT32._enum], [FLOAT32._enum])
    except HostFailure as failure:  # as resolution reports it
        raise tfkit.SpecError(failure.message) from None

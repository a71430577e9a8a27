"""Writes small GraphDefs, valid or not."""

from tfkit._arrays.dtypes import BY_NAME
from tfkit._spec.protos import message_class
from tfkit.fulltype import parse


def add(nodes, name, op, *inputs, stored=None, **attrs):
    """An attr is a dtype's name, an int, bytes, a list of dtypes, a shape tuple or "@function"."""
    node = nodes.add(name=name, op=op, input=inputs)
    if stored:
        parse(stored)._fill(node.experimental_type)
    for key, value in attrs.items():
        attr = node.attr[key]
        if isinstance(value, int):
            attr.i = value
        elif isinstance(value, bytes):
            attr.s = value
        elif isinstance(value, list):
            attr.list.type.extend(BY_NAME[dtype]._enum for dtype in value)
        elif isinstance(value, tuple):
            attr.shape.CopyFrom(type(attr.shape)(dim=[{"size": size} for size in value]))
        elif value.startswith("@"):
            attr.func.name = value[1:]
        else:
            attr.type = BY_NAME[value]._enum
    return node


def graph_with_a_list():
    graph = message_class("GraphDef")()
    add(graph.node, "n", "Placeholder", dtype="int32")
    add(
        graph.node, "list", "TensorListReserve", "n", "n", element_dtype="float", shape_type="int32"
    )
    return graph


def long_loop(length):
    """A list that goes round one loop of `length` nodes, stored last to first."""
    graph = graph_with_a_list()
    add(graph.node, "next", "NextIteration", f"i{length}", T="variant")
    for i in range(length, 0, -1):
        add(graph.node, f"i{i}", "Identity", f"i{i - 1}", T="variant")
    add(graph.node, "i0", "Merge", "list", "next", T="variant", N=2)
    return graph


MALFORMED = [
    (("Identiti", "list"), "unknown op 'Identiti'; did you mean 'Identity'"),
    (("Identity", "nowhere"), "its input 'nowhere' names no node"),
    (("Identity", "list", "^nowhere"), r"its input '\^nowhere' names no node"),
    (("Identity", "list:1"), "its input 'list:1' is out of range: that node has 1 outputs"),
    (("Identity", "list:-1"), "its input 'list:-1' names no node"),
    (("TensorListSetItem", "list"), "its attr 'element_dtype' is missing"),
    (("Switch", "list"), "it has 1 inputs, but the op takes 2"),
    (("Identity", "bad"), "it is on a cycle"),
]

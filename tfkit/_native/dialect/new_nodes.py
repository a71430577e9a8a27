"""Making nodes of Cython's syntax tree. `pos` is a place in the source."""

from __future__ import annotations

from Cython.Compiler import ExprNodes, Nodes
from Cython.Compiler.StringEncoding import EncodedString

from tfkit._native.dialect.tree import Node


def variable(pos: Node, name: str) -> Node:
    return ExprNodes.NameNode(pos, name=EncodedString(name))


def call(pos: Node, function: str, *args: Node) -> Node:
    return ExprNodes.SimpleCallNode(pos, function=variable(pos, function), args=list(args))


def method_call(pos: Node, owner: Node, name: str, *args: Node) -> Node:
    method = ExprNodes.AttributeNode(pos, obj=owner, attribute=EncodedString(name))
    return ExprNodes.SimpleCallNode(pos, function=method, args=list(args))


def integer(pos: Node, value: int) -> Node:
    return ExprNodes.IntNode(pos, value=str(value), constant_result=value)


def assign_integer(pos: Node, name: str, value: Node) -> Node:
    return Nodes.SingleAssignmentNode(pos, lhs=variable(pos, name), rhs=call(pos, "_index", value))


def count_steps(loop: Node, prefix: str, start: Node, stop: Node, step: Node) -> list[Node]:
    """Make `loop` run over range(its number of steps). Gives the statements to go before it."""
    pos = loop.pos
    first, stride, index = (f"{prefix}_{role}" for role in ("start", "step", "index"))
    count = call(pos, "_range_size", variable(pos, first), stop, variable(pos, stride))
    loop.iterator.sequence = call(pos, "range", count)
    offset = ExprNodes.binop_node(pos, "*", variable(pos, index), variable(pos, stride))
    value = ExprNodes.binop_node(pos, "+", variable(pos, first), offset)
    item = Nodes.SingleAssignmentNode(pos, lhs=loop.target, rhs=value)
    loop.target, loop.body = variable(pos, index), Nodes.StatListNode(pos, stats=[item, loop.body])
    return [assign_integer(pos, first, start), assign_integer(pos, stride, step)]

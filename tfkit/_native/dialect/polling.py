"""Having loops poll for Ctrl-C: often enough to stop at once, and seldom enough to cost nothing.

A statement's weight is roughly the number of simple steps that it can take without a poll.
"""

from __future__ import annotations

import re
from typing import Any

from tfkit._native.dialect.tree import (
    LOOPS,
    Node,
    assigned,
    children,
    dialect_class,
    function_name,
    kind,
    plain,
    put_before,
    walk,
)

_BUDGET = 1 << 16  # the estimated work between two polls
_UNKNOWN = _BUDGET + 1
_LIGHT = 2  # a body of plain arithmetic, with one function from math.h at most
_FOREIGN_ARITHMETIC = 256  # a C function from numbers to a number, which may well be inlined
_SHORTEST_STRIP, _LONGEST_STEP = 64, 1024
_MATH_MODULES = ("libc.math", "libcpp.cmath")
_SLOW_IN_DIALECT = ("fill", "zero", "assign", "resize", "allocate", "concat", "_check_stack")
_QUICK_IN_STD = ("size", "empty", "data", "at", "front", "back", "top", "push_back", "pop_back")
_FOR_HEADER = re.compile(r"for \((\w+) = (.+); \1 ([<>]=?) (.+); (\1[-+]=.+)\) \{")


class _Weigher:
    def __init__(self, tree: Node) -> None:
        self._bodies = {
            id(node.entry): node.body for node in walk(tree) if kind(node) == "CFuncDefNode"
        }
        self._weights: dict[int, int] = {}
        invokes = (
            n for n in walk(tree) if kind(n) == "CFuncDefNode" and function_name(n) == "invoke"
        )
        self._run_once = {id(loop) for invoke in invokes for loop in _outermost_loops(invoke)}

    def weigh(self, node: Node) -> int:
        """The weight of `node`, whose loops are given their polls on the way."""
        if id(node) not in self._weights:
            self._weights[id(node)] = _UNKNOWN  # for a function that calls itself
            self._weights[id(node)] = min(self._weigh(node), _UNKNOWN)
        return self._weights[id(node)]

    def _weigh(self, node: Node) -> int:
        if kind(node) == "CFuncDefNode" and function_name(node) == "__dealloc__":
            return 0
        weight = sum(map(self.weigh, children(node)))
        if kind(node) in LOOPS:
            return self._poll_in(node, weight + 1)
        if kind(node) == "SimpleCallNode":
            return weight + self._call_weight(node)
        if kind(node) == "ExprStatNode" and weight >= _FOREIGN_ARITHMETIC:
            return _UNKNOWN  # called for its effect, as usleep is
        copies = (plain(target.type) for target in assigned(node))
        return _UNKNOWN if any(t.is_cpp_class and not dialect_class(t) for t in copies) else weight

    def _call_weight(self, call: Node) -> int:
        function = call.function
        entry = getattr(function, "entry", None)
        if id(entry) in self._bodies:
            return self.weigh(self._bodies[id(entry)])
        if function.is_attribute and dialect_class(function.obj.type):
            return _UNKNOWN if function.attribute in _SLOW_IN_DIALECT else 0
        if function.is_attribute:
            is_std = getattr(plain(function.obj.type), "cname", "").startswith("std::")
            return 0 if is_std and function.attribute in _QUICK_IN_STD else _UNKNOWN
        module = getattr(getattr(entry, "scope", None), "qualified_name", "")
        if module == "tfkit.dialect":
            return _UNKNOWN if function.name in _SLOW_IN_DIALECT else 0
        if module in _MATH_MODULES:
            return 1
        is_arithmetic = all(plain(part.type).is_numeric for part in (call, *call.args))
        return _FOREIGN_ARITHMETIC if is_arithmetic else _UNKNOWN

    def _poll_in(self, loop: Node, whole_weight: int) -> int:
        steps, weight = _constant_steps(loop), self.weigh(loop.body) + 1
        if steps is not None and steps * whole_weight <= _BUDGET:
            return steps * whole_weight
        # Such a loop is about as quick as reading its data, and strips would slow a short one.
        is_one_pass = weight <= _LIGHT and _walks_memory(loop)
        if _can_run_in_strips(loop) and _BUDGET // weight >= _SHORTEST_STRIP:
            if id(loop) in self._run_once or not is_one_pass:
                _run_in_strips(loop, _BUDGET // weight * loop.step.constant_result)
        elif not is_one_pass:
            put_before(loop.body, "tk::poll();")
        return _UNKNOWN


def _outermost_loops(node: Node) -> list[Node]:
    if kind(node) in LOOPS:
        return [node]
    return [loop for child in children(node) for loop in _outermost_loops(child)]


def _walks_memory(loop: Node) -> bool:
    """Whether each step goes on to another element of an array, which bounds their number."""
    if not _is_range(loop):
        return kind(loop) == "ForInStatNode"

    def follows_counter(index: Node) -> bool:
        if kind(index) == "ResultRefNode":
            return follows_counter(index.expression)
        if kind(index) in ("AddNode", "SubNode", "MulNode"):
            return follows_counter(index.operand1) or follows_counter(index.operand2)
        return bool(index.is_name and index.entry is loop.target.entry)

    def always_indexes(node: Node) -> bool:
        if kind(node) == "IndexNode" and follows_counter(node.index):
            return True
        if kind(node) == "SimpleCallNode" and getattr(node.function, "attribute", "") == "row":
            return any(map(follows_counter, node.args))
        if kind(node) == "IfStatNode":
            return always_indexes(node.if_clauses[0].condition)
        is_plain = kind(node) not in (*LOOPS, "CondExprNode", "BoolBinopNode", "SwitchStatNode")
        for child in children(node) if is_plain else ():
            if always_indexes(child):
                return True
            if any(kind(part) == "ContinueStatNode" for part in walk(child)):
                break
        return False

    return loop.target.is_name and always_indexes(loop.body)


def _is_range(loop: Node) -> bool:
    """Whether it counts with a hidden counter of 32 bits or more, which the body can't change."""
    if kind(loop) != "ForFromStatNode" or not loop.from_range:
        return False
    counter = loop.target.type
    return bool(
        counter.is_int and counter.rank >= 2 and (counter.signed or loop.relation2[0] == "<")
    )


def _constant_steps(loop: Node) -> int | None:
    if not _is_range(loop):
        return None
    start, stop = loop.bound1.constant_result, loop.bound2.constant_result
    is_known = isinstance(start, int) and isinstance(stop, int)
    return abs(stop - start) if is_known else None


def _can_run_in_strips(loop: Node) -> bool:
    step = getattr(getattr(loop, "step", None), "constant_result", None)
    return _is_range(loop) and isinstance(step, int) and 0 < step <= _LONGEST_STEP


def _run_in_strips(loop: Node, span: int) -> None:
    """Restate the `for` that Cython writes. `break` and `continue` are gotos, and still work."""
    generate = loop.generate_execution_code

    def generate_in_strips(code: Any) -> None:
        generate(_HeaderWriter(code, span, loop.relation2))

    loop.generate_execution_code = generate_in_strips


class _HeaderWriter:
    """Stands in for Cython's code writer, and changes the first `for` that it is given."""

    def __init__(self, code: Any, span: int, relation: str) -> None:
        vars(self).update(_code=code, _span=span if relation[0] == "<" else -span)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._code, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._code, name, value)

    def putln(self, text: str = "", *args: Any, **options: Any) -> None:
        if self._span and text.startswith("for ("):
            if found := _FOR_HEADER.fullmatch(text):
                counter, start, relation, bound, advance = found.groups()
                parts = f"{counter}, ({start}), {relation}, ({bound}), {advance}, {self._span}"
                text = f"TK_FOR_IN_STRIPS({parts}) {{"
            else:
                text += " tk::poll();"
            vars(self)["_span"] = 0
        self._code.putln(text, *args, **options)


def add_polls(tree: Node) -> None:
    _Weigher(tree).weigh(tree)

"""Moving index checks out of innermost loops, where they keep the compiler from vectorizing.

In `for i in range(a, b)`, an index `i + offset` into a view is in range throughout if it is at
both ends. One flag says so for the whole loop. The compiler makes a copy of the loop for each
value of the flag, so a loop that would go out of range still fails at the same step.
"""

from __future__ import annotations

from collections.abc import Callable

from tfkit._native.dialect.tree import LOOPS, Node, assigned, dialect_class, kind, walk

_FLAG = "tk_in_range"
_Text = Callable[[], str]  # temporaries have no names until code is generated


def _aliased(function: Node) -> set[int]:
    """The variables that may change through a pointer or a reference."""
    found = []
    for node in walk(function):
        if kind(node) == "AmpersandNode":
            found.append(node.operand)
        elif kind(node) == "SimpleCallNode" and node.function.type.is_cfunction:
            formal = node.function.type.args
            found += [a for a, f in zip(node.args, formal, strict=False) if f.type.is_reference]
        elif kind(node) == "SimpleCallNode":
            found += node.args
    return {id(node.entry) for node in found if node.is_name}


def _code(invariant: Node) -> str:
    if kind(invariant) == "IntNode":
        return str(invariant.get_constant_c_result_code())
    if invariant.is_name:
        return str(invariant.result())
    return f"({_code(invariant.operand1)} {invariant.operator} {_code(invariant.operand2)})"


def _origin(node: Node) -> Node:
    """`y[i] += v` keeps the parts of its target in temporaries; this is what one stands for."""
    return _origin(node.expression) if kind(node) == "ResultRefNode" else node


class _Loop:
    def __init__(self, loop: Node, aliased: set[int]) -> None:
        self._loop = loop
        targets = [target for node in walk(loop.body) for target in assigned(node)]
        self._changing = aliased | {id(target.entry) for target in targets if target.is_name}

    def _is_steady(self, node: Node) -> bool:
        """Whether `node` is a local variable that the loop's body leaves alone."""
        if not node.is_name or id(node.entry) in self._changing or node.entry.type.is_reference:
            return False
        return bool(node.entry.is_local or node.entry.is_arg)

    def _is_counter(self, node: Node) -> bool:
        return bool(node.is_name and node.entry is self._loop.target.entry)

    def _is_invariant(self, node: Node) -> bool:
        if not node.type.is_int or node.is_temp:
            return False
        if kind(node) in ("AddNode", "SubNode", "MulNode"):
            return self._is_invariant(node.operand1) and self._is_invariant(node.operand2)
        return kind(node) == "IntNode" or (self._is_steady(node) and not self._is_counter(node))

    def _offset(self, index: Node) -> _Text | None:
        if self._is_counter(index):
            return lambda: "0"
        if kind(index) not in ("AddNode", "SubNode"):
            return None
        moving, fixed = index.operand1, index.operand2
        if index.operator == "+" and self._is_invariant(moving):
            moving, fixed = fixed, moving
        inner = self._offset(moving)
        if inner is None or not self._is_invariant(fixed):
            return None
        return lambda: f"{inner()} {index.operator} int64_t({_code(fixed)})"

    def _size(self, view: Node) -> _Text | None:
        depth, view = 0, _origin(view)
        while kind(view) == "SimpleCallNode" and view.function.is_attribute:
            if view.function.attribute not in ("row", "_with_rank"):
                return None
            if not dialect_class(view.function.obj.type):
                return None
            depth += view.function.attribute == "row"
            view = view.function.obj
        if depth > 2 or not self._is_steady(view):
            return None
        return lambda: f"{view.result()}.size_at({depth})"

    def lift_checks(self) -> None:
        loop = self._loop
        counter = loop.target
        if not (self._is_steady(counter) and counter.type.is_int and counter.type.rank >= 2):
            return
        proofs = []
        for node in walk(loop.body):
            if kind(node) == "IndexNode" and dialect_class(node.base.type) in ("In", "Out"):
                offset, size = self._offset(_origin(node.index)), self._size(node.base)
                if offset and size:
                    proofs.append((offset, size))
                    _trust_flag(node)
        if proofs:
            _declare_flag(loop, proofs)


def _trust_flag(node: Node) -> None:
    node.calculate_result_code = lambda: (
        f"{node.base.result()}.item({node.index.result()}, {_FLAG})"
    )


def _declare_flag(loop: Node, proofs: list[tuple[_Text, _Text]]) -> None:
    # The bounds are evaluated first and the second one last, so the flag can follow it.
    bound = loop.bound2
    evaluate_bound, generate_loop = bound.generate_evaluation_code, loop.generate_execution_code

    def evaluate_bound_and_flag(code: Node) -> None:
        evaluate_bound(code)
        ends = f"{loop.bound1.result()}, {bound.result()}"
        tests = (f"tk::loop_fits({ends}, {offset()}, {size()})" for offset, size in proofs)
        code.putln(f"const bool {_FLAG} = {' & '.join(dict.fromkeys(tests))};")

    def generate_in_block(code: Node) -> None:
        code.putln("{")
        generate_loop(code)
        code.putln("}")

    bound.generate_evaluation_code = evaluate_bound_and_flag
    loop.generate_execution_code = generate_in_block


def _is_innermost_range(node: Node) -> bool:
    if kind(node) != "ForFromStatNode" or not node.from_range:
        return False
    if (node.relation1, node.relation2) != ("<=", "<"):
        return False
    # The start is read once more for the flag, so it must be free of side effects.
    if any(kind(part) == "SimpleCallNode" for part in walk(node.bound1)):
        return False
    return not any(kind(part) in LOOPS for part in walk(node.body))


def lift_index_checks(tree: Node) -> None:
    """Check indices once before each innermost `range` loop, where that can be done."""
    for function in walk(tree):
        if kind(function) == "CFuncDefNode":
            aliased = _aliased(function)
            for node in walk(function.body):
                if _is_innermost_range(node):
                    _Loop(node, aliased).lift_checks()

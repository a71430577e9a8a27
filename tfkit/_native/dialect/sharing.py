"""What the steps of a prange share, and the mistakes that would make its result vary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tfkit._native.dialect.tree import (
    LOOPS,
    MUTATORS,
    Node,
    assigned,
    children,
    dialect_class,
    kind,
    plain,
    refuse,
    walk,
)

Entry = Any  # a variable, in Cython's symbol table
_SUM_OPERATORS = {"+": "+", "-": "+", "*": "*", "|": "|", "^": "^", "&": "&"}
_SHIFTS = ("AddNode", "SubNode")
_WRITERS = {*MUTATORS, "fill", "zero", "allocate"}


def _is_local(node: Node) -> bool:
    return bool(node.is_name and node.entry and (node.entry.is_local or node.entry.is_arg))


def _variables(node: Node) -> list[Node]:
    return [part for part in walk(node) if _is_local(part)]


def _lent_numbers(node: Node) -> list[Node]:
    """The variables that `node` lets a function change."""
    lent = [node.operand] if kind(node) == "AmpersandNode" else []
    if kind(node) == "SimpleCallNode" and node.function.is_name and node.function.type.is_cfunction:
        pairs = zip(node.args, node.function.type.args, strict=False)
        if node.function.entry.visibility != "extern":
            lent = [
                arg
                for arg, formal in pairs
                if formal.type.is_reference and not formal.type.ref_base_type.is_const
            ]
    return [name for name in lent if _is_local(name) and plain(name.type).is_numeric]


def _mentions(node: Node, entries: set[Entry], *, through_memory: bool) -> bool:
    if _is_local(node):
        return node.entry in entries
    if kind(node) == "IndexNode" and plain(node.type).is_numeric and not through_memory:
        return False
    return any(_mentions(part, entries, through_memory=through_memory) for part in children(node))


def _sources(assignment: Node) -> list[Node]:
    """What an assigned value comes from. `range(n)` starts at 0 in every step, whatever `n` is."""
    sources = [c for c in children(assignment) if c is not getattr(assignment, "body", None)]
    if kind(assignment) == "ForInStatNode":
        for call in walk(assignment.iterator):
            if kind(call) == "SimpleCallNode" and getattr(call.function, "name", "") == "range":
                return list(call.arg_tuple.args[:-1][:1])
    return sources


def _shifts(loop: Node, counter: Entry) -> dict[Entry, set[tuple[Any, ...]]]:
    """For each array, the forms among `i`, `i + ...` and `i - ...` that index it."""
    found = defaultdict(set)
    for node in walk(loop):
        if kind(node) == "IndexNode":
            owner, index = node.base, node.index
        elif kind(node) == "SimpleCallNode" and getattr(node.function, "attribute", "") == "row":
            owner, index = node.function.obj, node.args[0]
        else:
            continue
        terms = [index.operand1, index.operand2] if kind(index) in _SHIFTS else [index]
        if any(term.is_name and term.entry is counter for term in terms):
            form = tuple(getattr(n, "name", getattr(n, "value", kind(n))) for n in walk(index))
            for name in _variables(owner)[:1]:
                found[name.entry].add(form)
    return found


class Sharing:
    """Each variable that a loop assigns to is a sum, or else belongs to one step at a time."""

    def __init__(self, function: Node, loop: Node, counter: Entry) -> None:
        self._loop = loop
        self._own, self.sums = self._classify()
        self._check_reads(loop, set())

        inside = _variables(loop)
        inside_ids = set(map(id, inside))
        outside = {name.entry for name in _variables(function.body) if id(name) not in inside_ids}
        used = dict.fromkeys(name.entry for name in inside)
        # After the loop these hold what they were given last, as they would after a plain one.
        self.results = [e for e in used if e in self._own and (e in outside or e.type.is_reference)]
        self.by_reference = [e for e in used if e not in self._own and _is_container(e.type)]
        # Whether steps may meet in memory, as in a histogram or a running total.
        self.may_collide = self._check_writes(counter)

    def _classify(self) -> tuple[set[Entry], dict[Entry, str]]:
        operators: dict[Entry, set[str | None]] = {}
        for node in walk(self._loop):
            for target in (*assigned(node), *_lent_numbers(node)):
                if _is_local(target) and not target.type.is_array:
                    is_sum = kind(node) == "InPlaceAssignmentNode" and plain(target.type).is_numeric
                    operator = _SUM_OPERATORS.get(node.operator) if is_sum else None
                    operators.setdefault(target.entry, set()).add(operator)
        sums = {e: op for e, (op, *others) in operators.items() if op and not others}
        return operators.keys() - sums.keys(), sums

    def _check_reads(self, node: Node, ready: set[Entry]) -> set[Entry]:
        """`ready` is what this step has surely assigned before `node`. Gives the same after it."""
        if _is_local(node):
            self._check_read(node, ready)
        elif kind(node) in ("ContinueStatNode", "BreakStatNode") or _is_failure(node):
            for child in children(node):
                self._check_reads(child, ready)
            return set(self._own)  # nothing follows
        elif kind(node) == "IfStatNode":
            branches = [*node.if_clauses, node.else_clause]
            return set.intersection(
                *(self._check_reads(b, ready) if b else ready for b in branches)
            )
        elif kind(node) == "ParallelAssignmentNode":
            return ready.union(*(self._check_reads(part, ready) for part in node.stats))
        elif kind(node) in LOOPS or assigned(node):
            return self._check_assignment(node, ready)
        else:
            for child in children(node):
                ready = self._check_reads(child, ready)
        return ready

    def _check_assignment(self, node: Node, ready: set[Entry]) -> set[Entry]:
        targets = [target for target in assigned(node) if _is_local(target)]
        if kind(node) == "InPlaceAssignmentNode":
            targets = [target for target in targets if target.entry in self.sums]
        after = ready | {target.entry for target in targets}
        for child in children(node):
            if not any(child is target for target in targets):
                self._check_reads(child, after if child is getattr(node, "body", None) else ready)
        return ready if kind(node) in LOOPS else after

    def _check_read(self, name: Node, ready: set[Entry]) -> None:
        if name.entry in self.sums:
            raise refuse(
                name,
                f"{name.name!r} is added up over the steps of a prange, so it can't be read until "
                "the loop ends; assign to it at the top of the loop if each step has its own",
            )
        if name.entry in self._own and name.entry not in ready:
            raise refuse(
                name,
                f"{name.name!r} could hold a value from an earlier step here, and the steps of a "
                "prange have no order; assign to it at the top of the loop, add up with += or *=, "
                "or keep each step's value in an array",
            )

    def _following(self, counter: Entry, *, through_memory: bool) -> set[Entry]:
        """The variables that are worked out from the counter."""
        found, count = {counter}, 0
        while count < len(found):
            count = len(found)
            for node in walk(self._loop):
                targets = {target.entry for target in assigned(node) if _is_local(target)}
                if targets and any(
                    _mentions(source, found, through_memory=through_memory)
                    for source in _sources(node)
                ):
                    found |= targets
        return found

    def _written_places(self) -> Iterator[tuple[Node, list[Node]]]:
        """For each write to shared memory, its container and the expressions that pick the spot."""
        for node in walk(self._loop):
            places = [t for t in assigned(node) if not _is_local(t) or t.type.is_array]
            if (
                kind(node) == "SimpleCallNode"
                and getattr(node.function, "attribute", 0) in _WRITERS
            ):
                places = [node.function.obj]
            for place in places:
                picks = []
                while kind(place) in ("IndexNode", "SliceIndexNode", "AttributeNode"):
                    inner = place.obj if place.is_attribute else place.base
                    picks += [child for child in children(place) if child is not inner]
                    place = inner
                is_own = _is_local(place) and place.entry in self._own
                if not is_own or dialect_class(place.type):
                    yield place, [place, *picks]

    def _check_writes(self, counter: Entry) -> bool:
        direct = self._following(counter, through_memory=False)
        any_way = self._following(counter, through_memory=True)
        may_collide = False
        shifts = _shifts(self._loop, counter)
        for container, picks in self._written_places():
            if not any(_mentions(pick, any_way, through_memory=True) for pick in picks):
                name = next((repr(n.name) for n in walk(container) if n.is_name), "memory")
                raise refuse(
                    container,
                    f"every step of the prange writes to the same part of {name}; add up in a "
                    "variable, index it by the counter, or declare scratch space in a helper "
                    "function that the loop calls",
                )
            may_collide |= not any(_mentions(p, direct, through_memory=False) for p in picks)
            may_collide |= any(len(shifts[name.entry]) > 1 for name in _variables(container))
        return may_collide


def _is_failure(node: Node) -> bool:
    return kind(node) == "SimpleCallNode" and getattr(node.function, "name", "") == "fail"


def _is_container(type_: Any) -> bool:
    """Whether copying a value for each part could be slow, or hide what is written to it."""
    type_ = plain(type_).resolve()
    is_class = type_.is_cpp_class and dialect_class(type_) in ("", "String")
    return bool(is_class or type_.is_array or type_.is_struct_or_union)

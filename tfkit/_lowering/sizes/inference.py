"""Follows shapes, and the values that follow from shapes, through a model. It changes nothing."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._lowering.decomposer import Call
from tfkit._lowering.editable import OMITTED, Node, callees
from tfkit._lowering.graph import UNKNOWN, Dims, Graph, is_static
from tfkit._lowering.lists.families import list_op, may_grow, roles
from tfkit._lowering.sizes.builtins import SIZING_INPUTS, Known, run_alone
from tfkit._ops.decompositions import Declined

_LARGEST_VALUE = 1024  # elements; a larger tensor is still computed on the device

# The shapes that a custom node's decomposition gives. It may raise Declined.
CustomShapes: TypeAlias = Callable[[Call], Sequence[Dims | None]]


@dataclass(frozen=True)
class _List(Known):
    """`dims` are its items'."""

    length: int = UNKNOWN
    is_blank: bool = False  # nothing has shown the items' shape yet


def _common(a: Dims | None, b: Dims | None) -> Dims | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else UNKNOWN for x, y in zip(a, b, strict=True))


def _either(a: Known, b: Known) -> Known:
    """What holds for a tensor that may be `a` or `b`. It is `a` itself if that loses nothing."""
    joined = Known(_common(a.dims, b.dims), a.value if _key(a) == _key(b) else None)
    if isinstance(a, _List) and isinstance(b, _List):
        dims = b.dims if a.is_blank else a.dims if b.is_blank else joined.dims
        length = a.length if a.length == b.length else UNKNOWN
        joined = _List(dims, None, length, a.is_blank and b.is_blank)
    return a if _key(joined) == _key(a) else joined


def _key(known: Known) -> Hashable:
    if isinstance(known, _List):
        return known.dims, known.length, known.is_blank
    return known.dims, None if known.value is None else known.value.tobytes()


def _size(known: Known) -> int:
    return UNKNOWN if known.value is None else int(known.value.item())


class SizeInference:
    """`found` has what is known of each tensor that isn't a list, by subgraph and tensor."""

    def __init__(self, custom_shapes: CustomShapes) -> None:
        self.found: dict[int, dict[int, Known]] = {}
        self.failures: dict[int, str] = {}  # LiteRT's objection to a node, by the node's id
        self._custom_shapes = custom_shapes
        self._ran: dict[Hashable, list[Known]] = {}

    def visit(self, graph: Graph, given: Sequence[Known]) -> list[Known]:
        facts = dict(zip(graph.inputs, given, strict=True))

        def fact(tensor: int) -> Known:
            if tensor == OMITTED:
                return Known(())
            return facts.get(tensor) or Known(graph.dims(tensor), graph.value(tensor))

        for node in graph.nodes:
            results = self._node(graph, node, fact)
            for tensor, known in zip(node.outputs, results or (), strict=bool(results)):
                facts[tensor] = self._with_stored(known, graph.dims(tensor))
        self.found[graph.index] = {t: f for t, f in facts.items() if graph.dtype(t) != "variant"}
        return [*map(fact, graph.outputs)]

    @staticmethod
    def _with_stored(known: Known, stored: Dims | None) -> Known:
        if isinstance(known, _List) or stored is None or is_static(known.dims):
            return known
        if known.dims is None or len(known.dims) != len(stored):
            return Known(known.dims or stored)
        return Known(tuple(map(max, known.dims, stored)))

    def _node(self, graph: Graph, node: Node, fact: Callable[[int], Known]) -> list[Known] | None:
        """None leaves the outputs as the file has them."""
        model, given = graph.model, [*map(fact, node.inputs)]
        if list_op(model, node):
            return _list_node(graph, node, given)
        if model.is_custom(node):
            return self._custom(graph, node, given)
        if model.name(node) == "WHILE":
            return self._loop(*graph.called_by(node), state=given)
        if model.name(node) == "IF":
            then, otherwise = (self.visit(branch, given[1:]) for branch in graph.called_by(node))
            return [*map(_either, then, otherwise)]
        return None if callees(node) else self._builtin(graph, node, fact)

    def _loop(self, *graphs: Graph, state: Sequence[Known]) -> list[Known]:
        condition, body = graphs
        current = [
            known if given == returned else dataclasses.replace(known, value=None)
            for known, given, returned in zip(state, body.inputs, body.outputs, strict=True)
        ]
        while True:
            before, current = current, [*map(_either, current, self.visit(body, current))]
            if all(a is b for a, b in zip(before, current, strict=True)):
                self.visit(condition, current)
                return current

    def _custom(self, graph: Graph, node: Node, given: Sequence[Known]) -> list[Known] | None:
        try:
            call = Call.of(graph, node)
            arguments = [
                dataclasses.replace(old, dims=new.dims, value=new.value)
                if old.value is None
                else old
                for old, new in zip(call.arguments, given, strict=True)
            ]
            shapes = self._custom_shapes(Call(call.node, tuple(arguments)))
        except Declined:
            return None
        return [*map(Known, shapes)] if len(shapes) == len(node.outputs) else None

    def _builtin(
        self, graph: Graph, node: Node, fact: Callable[[int], Known]
    ) -> list[Known] | None:
        name, given = graph.model.name(node), [*map(fact, node.inputs)]
        dtypes = [graph.dtype(t) for t in node.inputs + node.outputs if t != OMITTED]
        if not all(is_static(known.dims) for known in given) or {"variant", "resource"} & {*dtypes}:
            return None
        if name == "SHAPE":
            value = np.array(given[0].dims, dtypes[-1].numpy)
            return [Known(value.shape, value)]
        pairs = zip(node.inputs, given, strict=True)
        is_constant = all(tensor == OMITTED or known.value is not None for tensor, known in pairs)
        folds = is_constant and graph.is_pure(node) and name != "DEQUANTIZE"
        if not folds and all(is_static(graph.dims(tensor)) for tensor in node.outputs):
            return None
        if name in ("SLICE", "STRIDED_SLICE") and not is_constant:
            given = _with_stand_in_bounds(graph, node, fact)
        if any(given[k].value is None for k in SIZING_INPUTS.get(name, ()) if k < len(given)):
            return None
        if (key := (id(node), *map(_key, given))) not in self._ran:
            try:
                arrays = run_alone(graph, node, given)
            except (RuntimeError, ValueError) as error:
                self.failures[id(node)] = " ".join(str(error).split())
                return None
            self._ran[key] = [
                Known(array.shape, array if folds and can_hold(graph, tensor, array) else None)
                for tensor, array in zip(node.outputs, arrays, strict=True)
            ]
        return self._ran[key]


def can_hold(graph: Graph, tensor: int, value: Array) -> bool:
    return (
        0 < value.size <= _LARGEST_VALUE
        and value.dtype != object
        and not graph.is_quantized(tensor)
    )


def _with_stand_in_bounds(graph: Graph, node: Node, fact: Callable[[int], Known]) -> list[Known]:
    """The shape of `x[i]` doesn't depend on `i`. Such bounds get a value, so the node can run."""
    given = [*map(fact, node.inputs)]
    if len(given) < 3 or len(given[1].dims or ()) != 1:
        return given
    axes = range((given[1].dims or (0,))[0])
    if graph.model.name(node) == "SLICE":
        sizes = given[2].value
        free = {1: [sizes is not None and sizes[axis] != -1 for axis in axes]}
    else:
        options = node.builtinOptions
        both = options.shrinkAxisMask | options.ellipsisMask | options.newAxisMask
        masks = {1: both | options.beginMask, 2: both | options.endMask}
        free = {k: [bool(mask >> axis & 1) for axis in axes] for k, mask in masks.items()}
    for position, is_free in free.items():
        tensor, parts = node.inputs[position], [None] * len(axes)
        if (maker := graph.producer(tensor)) and graph.model.name(maker) == "PACK":
            parts = [fact(each).value for each in maker.inputs]  # type: ignore[misc]
        bounds = [position - 1 if ok else part for ok, part in zip(is_free, parts, strict=True)]
        if given[position].value is None and all(bound is not None for bound in bounds):
            given[position] = Known((len(axes),), np.array(bounds, graph.dtype(tensor).numpy))
    return given


def _list_node(graph: Graph, node: Node, given: Sequence[Known]) -> list[Known] | None:
    op, (inputs, outputs) = list_op(graph.model, node), roles(graph.model, node)
    if (len(inputs), len(outputs)) != (len(given), len(node.outputs)):
        return None
    at = dict(zip(inputs, given, strict=True))
    held = at.get("L", _List(None, is_blank=True))
    if not isinstance(held, _List):
        return None
    shown = (
        [at["i"].dims] if "i" in at else [at["s"].dims and at["s"].dims[1:]] if "s" in at else []
    )
    if "e" in at and (stated := at["e"].value) is not None and stated.ndim and held.is_blank:
        shown += [tuple(stated.tolist())] * is_static(tuple(stated.tolist()))
    for dims in shown:
        held = _List(dims if held.is_blank else _common(held.dims, dims), None, held.length)
    length = UNKNOWN
    if op in ("Reserve", "Resize"):
        length = _size(at["n"])
    elif op == "FromTensor":
        length = (at["s"].dims or (UNKNOWN,))[0]
    elif op == "SetItem" and not may_grow(graph.model, node):
        length = held.length
    count = (at["v"].dims or (UNKNOWN,))[0] if op == "Gather" else held.length
    item = None if held.is_blank else held.dims
    first = UNKNOWN if not item or UNKNOWN in (item[0], count) else item[0] * count
    results = {
        "L": dataclasses.replace(held, length=length),
        "i": Known(item),
        "s": Known(None if item is None else (count, *item)),
        "c": Known((first, *item[1:]) if item else None),
        "v": Known((count,)),
        "n": Known((), None if count == UNKNOWN else np.array(count, np.int32)),
    }
    return [results[role] for role in outputs]

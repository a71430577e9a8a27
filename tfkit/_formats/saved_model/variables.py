"""Finds the variables and tables that a signature changes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from tfkit._errors import FormatError
from tfkit._formats.saved_model.graph_def import Graph, Node, OpUse, Scope, node_of
from tfkit._formats.signature_info import SignatureInfo, State, natural

CHANGES_STATE = re.compile(
    r"Assign|(Resource)?(Sparse)?Apply[A-Z]|ResourceScatter|(Resource)?CountUpTo"
    r"|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)$|(Resource)?StridedSliceAssign"
    r"|LookupTable(Insert|Remove|Import)|Rng(ReadAnd)?Skip|Stateful(Uniform|\w*Normal|Random)"
    r"|Queue(En|De)queue|IteratorGetNext"
)
_PASSES_ON = re.compile(r"(Ref)?(Identity|Switch|Enter)$")
_KINDS = {"Var": "variable", "Table": "table", "Queue": "queue", "Iterator": "iterator"}


class StateFinder:
    def __init__(self, graph: Graph, ops: Mapping[str, OpUse]) -> None:
        self._graph = graph
        self._changed: dict[str, list[int]] = {}  # by function, the arguments that it changes
        self._suspects = {
            place for op, use in ops.items() if CHANGES_STATE.match(op) for place in use.places
        }

    def changed_by(self, signature: SignatureInfo) -> tuple[State, ...]:
        # Nearly every model assigns its variables as it loads, which need not be searched.
        suspects = {name for name in self._suspects if "__traced_restore" not in name}
        if not suspects - ({""} if signature.function else set()):
            return ()
        main = self._graph.main
        try:
            names = set(self._targets(main, main.behind(signature.fetches, signature.feeds)))
        except RecursionError:
            raise FormatError("its functions are nested too deeply") from None
        holders = (main.nodes[name] for name in sorted(names & main.nodes.keys(), key=natural))
        return tuple(
            State(node.attr("shared_name").text(2) or node.name, kind)
            for node in holders
            if (kind := next((kind for word, kind in _KINDS.items() if word in node.op), None))
            and node.op != "TemporaryVariable"
        )

    def _targets(self, scope: Scope, nodes: Iterable[Node]) -> Iterator[str]:
        """The nodes, or the function's arguments, that hold what these nodes change."""
        for node in nodes:
            tensors = node.inputs[:1] if CHANGES_STATE.match(node.op) else []
            for callee in node.callees() & self._graph.functions.keys():
                tensors += [node.inputs[i] for i in self._of(callee) if -i <= len(node.inputs)]
            yield from (_origin(scope, tensor) for tensor in tensors)

    def _of(self, function: str) -> list[int]:
        """Counted from the end, since a node's own inputs, such as a condition, come first."""
        if function not in self._changed:
            self._changed[function] = []  # for a function that calls itself
            scope = self._graph.functions[function]
            names, arguments = set(self._targets(scope, scope.nodes.values())), scope.arguments
            places = (i for i, name in enumerate(arguments, -len(arguments)) if name in names)
            self._changed[function] = list(places)
        return self._changed[function]


def _origin(scope: Scope, tensor: str) -> str:
    name = node_of(tensor)
    for _ in scope.nodes:  # a damaged graph may have a cycle
        node = scope.nodes.get(name)
        if not (node and node.inputs and _PASSES_ON.match(node.op)):
            break
        name = node_of(node.inputs[0])
    return name

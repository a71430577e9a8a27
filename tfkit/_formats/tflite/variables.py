"""Finds what a .tflite file keeps between calls, and the variables that it has no values for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfkit._formats.signature_info import State
from tfkit._formats.tflite.reader import Operator, TfliteFile

_WHILE, _CALL_ONCE, _VAR_HANDLE, _READ_VARIABLE, _ASSIGN_VARIABLE = 119, 129, 142, 143, 144
# The fused RNNs, LSTMs and SVDF, and custom ops. Most files have none, and need no search.
_TAKE_VARIABLE_TENSORS = frozenset({16, 24, 27, 32, 35, 44, 46, 52})


def changed_state(file: TfliteFile, subgraph: int) -> list[State]:
    """What a call of the subgraph changes. A variable that is only initialized is a weight."""
    tensors = list(_variable_tensors(file))
    if not tensors and _ASSIGN_VARIABLE not in file.builtin_codes:
        return []
    nodes = file.operators_from(subgraph)
    once = {callee for node in nodes if node.builtin_code == _CALL_ONCE for callee in node.calls}
    at_start = {node.subgraph for callee in once for node in file.operators_from(callee)}
    each_call = {node.subgraph for node in nodes} - at_start
    found = [state for state in tensors if state.place and state.place[0] in each_call]
    for node, names in _uses(file, nodes, _ASSIGN_VARIABLE):
        if node.subgraph in each_call:
            found += [State(name, "variable", node.inputs[-1]) for name in names or ["?"]]
    return list({(state.name, state.place): state for state in found}.values())


def unassigned_variables(file: TfliteFile, subgraph: int) -> list[str]:
    """The variables that it reads, though no node of the file ever gives them a value."""
    if _READ_VARIABLE not in file.builtin_codes:
        return []
    roots = dict.fromkeys(signature.subgraph for signature in file.signatures.values())
    nodes = [node for root in roots for node in file.operators_from(root)]
    assigned = [names for _, names in _uses(file, nodes, _ASSIGN_VARIABLE)]
    if not all(assigned):  # a handle that could not be followed may be any variable's
        return []
    reads = _uses(file, file.operators_from(subgraph), _READ_VARIABLE)
    return sorted({name for _, names in reads for name in names}.difference(*assigned))


def _variable_tensors(file: TfliteFile) -> Iterator[State]:
    if not _TAKE_VARIABLE_TENSORS.isdisjoint(file.builtin_codes):
        for subgraph in range(file.subgraph_count):
            for index, tensor in enumerate(file._subgraph(subgraph).tables(0)):
                if tensor.number(5, "B"):
                    spec = file._port(subgraph, index).spec
                    name = spec.name or f"tensor {index}"
                    yield State(name, "variable tensor", spec, (subgraph, index))


def _uses(
    file: TfliteFile, nodes: Sequence[Operator], code: int
) -> Iterator[tuple[Operator, list[str]]]:
    """Each node of this builtin, with the names of the variables that its handle may be."""
    names: defaultdict[tuple[int, int], set[str]] = defaultdict(set)  # by subgraph and tensor
    for node in (*nodes, *nodes):  # twice, as a subgraph may come before one of its callers
        given = [names[node.subgraph, index] for index in node.input_indices]
        if node.builtin_code == _VAR_HANDLE:
            options = file._subgraph(node.subgraph).item(3, node.index).table(4)
            given = [{options.text(1) if options else ""}]
        if node.builtin_code in (_VAR_HANDLE, _WHILE):
            for index, each in zip(node.output_indices, given, strict=False):
                names[node.subgraph, index] |= each
        for callee in node.calls:  # its inputs are the node's last ones: a condition comes first
            taken = file._subgraph(callee).numbers(1, "i")
            for index, each in zip(reversed(taken), reversed(given), strict=False):
                names[callee, index] |= each
    for node in nodes:
        if node.builtin_code == code and node.inputs:
            yield node, sorted(names[node.subgraph, node.input_indices[0]])

"""Looks inside a SavedModel's signature, in a session of its own with the calls inlined."""

from __future__ import annotations

import collections
import functools
import posixpath
from collections.abc import Sequence
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._formats.saved_model.graph_def import node_of
from tfkit._formats.signature_info import SignatureInfo
from tfkit._introspection.inlining import inline_calls
from tfkit._introspection.layers import Layers
from tfkit._introspection.model_graph import Arrays, ModelGraph, Node, Run, Timing, unique
from tfkit._ops.op import by_tensorflow_name
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._runtimes.tensorflow.saved_model import Session
from tfkit._runtimes.tensorflow.saved_model_graph import Dependencies

tf = import_tensorflow()

_ALIASES = ("Identity", "IdentityN")
_WEIGHTS = ("Const", "ReadVariableOp", "VarHandleOp", "VariableV2", "Variable", "NoOp")
_WHOLES = ("While", "If", "Case", "PartitionedCall")


class TensorFlowGraph(ModelGraph):
    is_converted = False

    def __init__(self, backend: Any, info: SignatureInfo) -> None:
        super().__init__(backend, info)
        self._meta_graph = backend.admitted_graph(info)
        graph_def, feeds = self._meta_graph.graph_def, {_tensor(p.tensor) for p in info.inputs}
        self._fetches = [_tensor(port.tensor) for port in info.outputs]

        def needed() -> list[Any]:
            return Dependencies(graph_def).nodes(self._fetches, feeds)

        inline_calls(graph_def, [node.name for node in needed()])
        places = {node.name: place for place, node in enumerate(graph_def.node)}
        self._defs = {node.name: node for node in sorted(needed(), key=lambda n: places[n.name])}
        steps = (name for name, node in self._defs.items() if node.op not in _WEIGHTS + _ALIASES)
        self._layers = Layers(steps)
        self._session = Session(self._copy(), backend.folder)
        self._describe(self._session._session.graph, feeds)
        self.inputs = {port.spec.name: _tensor(port.tensor) for port in info.inputs}
        self.outputs = {port.spec.name: self._source(port.tensor) for port in info.outputs}

    def _copy(self) -> Any:
        meta_graph = type(self._meta_graph)()
        meta_graph.CopyFrom(self._meta_graph)
        return meta_graph

    def _source(self, name: str) -> str:
        """The tensor that this one is, under whatever identities."""
        node, _, index = _tensor(name).rpartition(":")
        while node in self._defs and self._defs[node].op in _ALIASES:
            node, _, index = _tensor(self._defs[node].input[int(index)]).rpartition(":")
        return f"{node}:{index}"

    def _in_order(self) -> list[Any]:
        """As they were written, but each after those that it reads."""
        before = {
            name: [node_of(x) for x in node.input if node_of(x) in self._defs]
            for name, node in self._defs.items()
        }
        order: dict[str, None] = {}
        for name in self._defs:
            path = [name]
            while path:
                unseen = (x for x in before[path[-1]] if x not in order and x not in path)
                if (other := next(unseen, None)) and self._defs[other].op != "NextIteration":
                    path.append(other)
                else:
                    order[path.pop()] = None
        return [self._defs[name] for name in order]

    def _describe(self, graph: Any, feeds: set[str]) -> None:
        self.nodes = []
        readable, varying = set(feeds), {*feeds, *(f"^{node_of(name)}" for name in feeds)}
        # A TensorFlow 1 graph has loops and branches in the open. This is how deep in them.
        depths: dict[str, tuple[int, int]] = {}
        for node in self._in_order():
            loops, branches = max(
                (depths.get(node_of(x), (0, 0)) for x in node.input), default=(0, 0)
            )
            loops += node.op.endswith("Enter") - node.op.endswith("Exit")
            branches += 0 if loops else node.op.endswith("Switch") - node.op.endswith("Merge")
            depths[node.name] = loops, branches = max(loops, 0), max(branches, 0)
            operation = graph.get_operation_by_name(node.name)
            sources = [self._source(x) for x in node.input if not x.startswith("^")]
            is_weight = node.op in _WEIGHTS
            is_varying = not varying.isdisjoint([*sources, *node.input])
            is_varying |= operation.op_def.is_stateful and (
                not is_weight or bool(self._backend.state)
            )
            if is_varying:
                varying |= {f"^{node.name}", *(tensor.name for tensor in operation.outputs)}
            if loops or branches or node.op in _ALIASES:
                continue
            outputs = [
                t.name for t in operation.outputs if t.dtype not in (tf.resource, tf.variant)
            ]
            readable.update(outputs)
            if not is_varying and (is_weight or not sources):
                self.constants |= {x: functools.partial(self._read, x) for x in outputs}
            elif node.op not in _WEIGHTS or (outputs and is_varying):
                reads = [name for name in sources if name in readable]
                self.nodes.append(self._node(node.name, node.op, reads, outputs))
        if any(map(any, depths.values())) or any(n.op.endswith(_WHOLES) for n in self.nodes):
            self.notes.append(
                "Each loop, branch or function that XLA compiles is shown by its inputs and its "
                "final outputs. The nodes inside it are not shown."
            )

    def _node(self, name: str, op: str, inputs: Sequence[str], outputs: Sequence[str]) -> Node:
        layers = self._layers.of(name)
        op = by_tensorflow_name[op].name if op in by_tensorflow_name else op  # without a suffix
        return Node(name, op, (*layers, None)[0], (*inputs,), (*outputs,), layers)

    def _read(self, name: str) -> Array:
        return self._session.bind(self.title, [], [name])([])[0]  # type: ignore[no-any-return]

    def _feeds(self, inputs: Arrays) -> dict[str, Array]:
        return {self.inputs[name]: array for name, array in inputs.items()}

    def _bind(self, wanted: Sequence[str], cuts: Sequence[str]) -> Run:
        session, twins = self._session, dict[str, str]()
        if cuts or self._backend.state:
            meta_graph = self._copy()
            nodes = {node.name: node for node in meta_graph.graph_def.node}
            for name in cuts:
                twin = meta_graph.graph_def.node.add(op="Placeholder")
                twin.name = unique(f"fed_{len(twins)}", nodes)
                dtype = session._session.graph.get_tensor_by_name(name).dtype
                twin.attr["dtype"].type, twins[name] = dtype.as_datatype_enum, f"{twin.name}:0"
            for node in map(nodes.__getitem__, self._defs):
                node.input[:] = [twins.get(_tensor(x), x) for x in node.input]
            session = Session(meta_graph, self._backend.folder)
        # TensorFlow may fuse a node away although it is fetched, but not if another reads it.
        with session._session.graph.as_default() as graph:
            fetches = [tf.identity(graph.get_tensor_by_name(name)).name for name in wanted]
        bound = functools.cache(lambda feeds: session.bind(self.title, feeds, fetches))

        def run(inputs: Arrays, values: Arrays) -> dict[str, Array]:
            feeds = self._feeds(inputs) | {twins[name]: values[name] for name in cuts}
            results = bound(tuple(feeds))([*feeds.values()]) if wanted else []
            return dict(zip(wanted, results, strict=True))

        return run

    def timing(self, inputs: Arrays) -> Timing:
        fed = [port for port in self._info.inputs if port.spec.name in inputs]
        backend = self._backend.with_state("keep") if self._backend.state else self._backend
        plain = functools.partial(backend.bind(self._info, fed), [inputs[p.spec.name] for p in fed])
        session = Session(self._copy(), backend.folder) if backend.state else self._session
        by_name, feeds, ran = (
            {node.name: node for node in self.nodes},
            self._feeds(inputs),
            set[Node](),
        )
        options = tf.compat.v1.RunOptions(trace_level="SOFTWARE_TRACE", inter_op_thread_pool=-1)

        def owner(step: Any) -> Node:
            """What TensorFlow makes of a node, such as a loop's body, has its name in front."""
            name = step.node_name
            while name and name not in by_name:
                name = posixpath.dirname(name)
            if name:
                return by_name[name]
            op = step.timeline_label.partition(" = ")[2].partition("(")[0]
            return self._node(step.node_name, op, (), ())

        def nodes() -> dict[Node, float]:
            measured = tf.compat.v1.RunMetadata()
            session._session.run(self._fetches, feeds, options, measured)
            seconds: dict[Node, float] = collections.defaultdict(float)
            for step in (s for device in measured.step_stats.dev_stats for s in device.node_stats):
                node = owner(step)
                if node.op not in (*_WEIGHTS, *_ALIASES, "_Arg", "_Retval"):
                    seconds[node] += step.all_end_rel_nanos / 1e9
            ran.update(seconds)
            return seconds

        def ran_by(node: Node) -> tuple[str, None]:
            return "TensorFlow" if node in ran else "fused or folded", None

        note = (
            "Nodes were timed one after another; a plain call may run some side by side. Where "
            "TensorFlow fuses nodes, the last has the time of all."
        )
        return Timing(plain, nodes, ran_by, [note])


def _tensor(name: str) -> str:
    return name if ":" in name or name.startswith("^") else f"{name}:0"

"""Runs one graph of a SavedModel."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfkit._errors import ArgumentError, Error, ModelError
from tfkit._formats.model_files import check_fetched
from tfkit._formats.saved_model.frozen_graph import FrozenGraphFile
from tfkit._formats.saved_model.graph_def import node_of
from tfkit._formats.saved_model.reader import MetaGraphInfo, SavedModelFile
from tfkit._formats.signature_info import Port, SignatureInfo, State
from tfkit._models import missing_ops
from tfkit._models.backends.base import Backend, FlatCall, StateChoice, users_op
from tfkit._models.carried.trust import Carried
from tfkit._models.missing_ops import MissingOp
from tfkit._ops import bundled
from tfkit._spec import catalogue

if TYPE_CHECKING:
    from tfkit._runtimes.tensorflow.saved_model import Functions, Session


@dataclass(frozen=True)
class _Needs:
    """The ops that each signature runs, loading included, and whether any call changes state."""

    ops: dict[str, set[str]]
    changes_state: bool


class SavedModelBackend(Backend):
    format = "SavedModel"

    def __init__(
        self,
        path: Path,
        file: SavedModelFile,
        graph: MetaGraphInfo,
        *,
        trust_code: bool,
        state: StateChoice = None,
    ) -> None:
        super().__init__(path, trust_code=trust_code, state=state)
        self.file, self.graph = file, graph
        self.tags, self.signatures = graph.tags, graph.signatures
        self.origin = "GraphDef" if isinstance(file, FrozenGraphFile) else self.origin
        # A frozen graph has no folder, and must not take a neighbour's variables for its own.
        self.folder = file.path if self.origin else file.path.parent
        self.carried = Carried.of_folder(path, trust_code=trust_code)
        self._needs: _Needs | None = None

    def _unload(self) -> None:
        self._restore_variables: Callable[[], None] | None = None
        self._session: Session | None = None
        self._left_out: set[str] = set()  # the ops that the session was loaded without
        self._functions: Functions | ModelError | None = None

    def missing_ops(self) -> list[MissingOp]:
        found = (self._missing(name, use.count) for name, use in sorted(self.graph.ops.items()))
        return [op for op in found if op]

    def state_of(self, signature: SignatureInfo) -> list[State]:
        return [*self.graph.state[signature.key], *self._stateful_kernels(self.graph.ops)]

    def _reset_in_place(self) -> bool:
        if self._restore_variables is None:
            return False
        self._restore_variables()
        return self._session is None and all(state.kind == "variable" for state in self.state)

    def _missing(self, name: str, nodes: int) -> MissingOp | None:
        if name in missing_ops.CALLBACKS:
            return MissingOp(name, missing_ops.CALLBACK_REMEDY, nodes=nodes)
        if name in self.carried.records:
            is_defined = users_op(name) and self.carried.is_users(name)
            return None if is_defined else self.carried.missing(name, nodes)
        support = catalogue.support(name)
        if support is None and users_op(name):
            return None
        if support is None and name in bundled.MODULES:
            return MissingOp(name, "runs with tfkit's bundled kernel", "bundled", nodes)
        if "tensorflow" in sys.modules:
            from tfkit._runtimes.tensorflow import saved_model as runtime

            if not runtime.is_registered(name):
                support = None
            elif support is None or (support == "none" and runtime.has_kernel(name)):
                return None
        if support == "none":
            return MissingOp(name, missing_ops.no_kernel_remedy(name), nodes=nodes)
        if support is not None:
            return None
        details = self.graph.interfaces.get(name, "")
        return MissingOp(name, missing_ops.unknown_op_remedy(name), nodes=nodes, _details=details)

    def meta_graph(self) -> Any:
        """A fresh MetaGraphDef, as TensorFlow is to see it. Every way to run starts here."""
        from tfkit._runtimes.tensorflow import saved_model_graph

        meta_graph = saved_model_graph.parse(self.file.serialized(self.graph), self.path)
        saved_model_graph.point_to_assets(meta_graph, self.folder)
        if names := self.carried.tensorflow_names():
            saved_model_graph.rename_ops(meta_graph, names)
        return meta_graph

    def graph_def(self, signature: SignatureInfo) -> Any:
        """A GraphDef with only the nodes and functions of `signature`."""
        from tfkit._runtimes.tensorflow.saved_model_graph import Dependencies

        tensors = [port.tensor for port in signature.inputs + signature.outputs]
        return Dependencies(self.meta_graph().graph_def).subgraph(tensors)

    def _survey(self) -> _Needs:
        from tfkit._runtimes.tensorflow.saved_model_graph import (
            Dependencies,
            changes_state,
            parse,
            start_nodes,
        )

        meta_graph = parse(self.file.serialized(self.graph), self.path)
        graph = Dependencies(meta_graph.graph_def)
        calls = {
            key: graph.ops(signature.fetches, signature.feeds)
            for key, signature in self.signatures.items()
        }
        at_start = graph.ops(start_nodes(meta_graph))
        ops = {key: used | at_start for key, used in calls.items()}
        return _Needs(ops, any(map(changes_state, calls.values())))

    def _admit(self, signature: SignatureInfo) -> _Needs:
        """Refuse a signature that would reach a missing op."""
        self.carried.check_readable()
        if self._needs is None:
            needs = self._survey()
            check_fetched(self.folder)
            self._needs = needs
        _register(n for n in self.graph.ops if not catalogue.has(n) and not self.carried.find(n))
        lacking = [op for op in self.missing_ops() if op.runs_with is None]
        if any(op.name in self._needs.ops[signature.key] for op in lacking):
            raise missing_ops.refusal(str(self.path), self._with_skeletons(lacking))
        return self._needs

    def _with_skeletons(self, ops: Sequence[MissingOp]) -> list[MissingOp]:
        """A SavedModel lists its ops' specs, which the user's definitions have to match."""
        from tfkit._runtimes.tensorflow.saved_model_graph import parse

        about = parse(self.file.serialized(self.graph), self.path).meta_info_def
        skeletons = {
            op_def.name: _declaration(op_def)
            for op_def in about.stripped_op_list.op
            if not catalogue.has(op_def.name) and not self.carried.find(op_def.name)
        }
        return [
            replace(op, _details=f"{op._details}\n{skeletons.get(op.name, '')}".strip())
            for op in ops
        ]

    def admitted_graph(self, signature: SignatureInfo) -> Any:
        """A fresh MetaGraphDef without the ops that are missing, if the signature needs none."""
        from tfkit._runtimes.tensorflow.saved_model_graph import Dependencies

        self._admit(signature)
        meta_graph = self.meta_graph()
        # TensorFlow refuses a whole graph for an op that only some signatures need.
        if lacking := self._lacking():
            graph = Dependencies(meta_graph.graph_def).without({op.name for op in lacking})
            meta_graph.graph_def.CopyFrom(graph)
            kept = {node.name for node in graph.node}
            if any(node_of(p.tensor) not in kept for p in signature.inputs + signature.outputs):
                raise missing_ops.refusal(str(self.path), lacking)
        return meta_graph

    def _lacking(self) -> list[MissingOp]:
        ops = (op for op in self.missing_ops() if op.name not in missing_ops.CALLBACKS)
        return [op for op in ops if op.runs_with is None]

    def _load_session(self, signature: SignatureInfo) -> Session:
        from tfkit._runtimes.tensorflow.saved_model import Session

        assert self._needs
        if self._session and not self._left_out.isdisjoint(self._needs.ops[signature.key]):
            if self._needs.changes_state:
                raise ModelError(f"{self.path} started before its ops were defined; load it again")
            self._session = None
        if self._session is None:
            self._session = Session(self.admitted_graph(signature), self.folder)
            self._left_out = {op.name for op in self._lacking()}
        return self._session

    def _load_functions(self) -> Functions | ModelError:
        from tfkit._runtimes.tensorflow.saved_model import Functions

        if self._functions is None:
            try:
                self._functions = Functions(self.meta_graph(), self.folder)
                if self.graph.has_object_graph and self.state:
                    self._restore_variables = self._functions.snapshot()
            except ModelError as error:
                self._functions = error
        return self._functions

    def _bind(self, signature: SignatureInfo, fed: Sequence[Port]) -> FlatCall:
        what = self.title(signature)
        with self._lock:
            stateful = self._admit(signature).changes_state
            # Changing state must exist once, so arrays go where tensors can go too.
            functions = self._load_functions() if stateful and signature.function else None
            if functions and not isinstance(functions, ModelError):
                call = functions.bind_arrays(what, signature.key, *_keys(signature))
            else:
                feeds = list(dict.fromkeys(port.tensor for port in fed))
                fetches = [port.tensor for port in signature.outputs]
                call = self._load_session(signature).bind(what, feeds, fetches, signature.targets)
                if len(feeds) < len(fed):
                    call = _feeding_once(call, fed)
        return _in_turn(call, self._lock) if stateful else call

    def _bind_tensors(self, signature: SignatureInfo) -> FlatCall:
        what = self.title(signature)
        with self._lock:
            if self._admit(signature).changes_state and not signature.function:
                raise ModelError(
                    f"{what} runs on NumPy arrays only: it is a TF1 graph that changes its "
                    "variables, and a tf.function cannot share them"
                )
            functions = self._load_functions()
            if isinstance(functions, ModelError):
                raise ModelError(str(functions))
            if signature.function:
                return functions.bind_signature(signature.key, *_keys(signature))
            feeds, fetches = (
                [p.tensor for p in ps] for ps in (signature.inputs, signature.outputs)
            )
            return functions.bind_tensors(what, feeds, fetches)

    def functions(self) -> dict[str, Any]:
        """Each signature as a concrete function, which `tfkit.save` takes."""
        from tfkit._runtimes.stderr import import_tensorflow

        tf = import_tensorflow()

        def traced(signature: SignatureInfo) -> Any:
            call, names = self._bind_tensors(signature), [p.spec.name for p in signature.outputs]

            def named(*tensors: Any) -> dict[str, Any]:
                return dict(zip(names, call(tensors), strict=True))

            inputs = (port.spec for port in signature.inputs)
            specs = [tf.TensorSpec(spec.shape, spec.dtype._enum, spec.name) for spec in inputs]
            return tf.function(named, autograph=False).get_concrete_function(*specs)

        return {key: traced(signature) for key, signature in self.signatures.items()}


def _declaration(op_def: Any) -> str:
    from tfkit._spec.op_spec import OpSpec

    try:
        spec = OpSpec.from_op_def(op_def)
    except Error:
        return ""
    sides = {"inputs": spec.inputs, "outputs": spec.outputs, "attrs": spec.attrs}
    options = "".join(f", {key}={[*map(str, side)]}" for key, side in sides.items() if side)
    return (
        f"  To define it, put this on a NumPy function:\n    @tfkit.op(name={spec.name!r}{options})"
    )


def _register(names: Iterable[str]) -> None:
    """Tell TensorFlow of the tfkit ops among these; one defined before it was imported waits."""
    for name in names:
        from tfkit._ops.registry import find_op
        from tfkit._runtimes.tensorflow.op_registry import register
        from tfkit._runtimes.tensorflow.saved_model import is_registered

        if not is_registered(name) and (op := find_op(name)):
            register(op._tensorflow)


def _keys(signature: SignatureInfo) -> tuple[list[str], list[str]]:
    """The SignatureDef's input and output keys, in the order of the ports."""
    wholes = {part: whole.name for whole in signature.composite_outputs for part in whole.parts}
    outputs = dict.fromkeys(
        wholes.get(port.spec.name, port.spec.name) for port in signature.outputs
    )
    return [port.spec.name for port in signature.inputs], list(outputs)


def _feeding_once(call: FlatCall, fed: Sequence[Port]) -> FlatCall:
    """For a signature that has one tensor under several input names."""
    import numpy as np

    first: dict[str, int] = {}
    twins = [(first.setdefault(port.tensor, i), i) for i, port in enumerate(fed)]

    def feed_once(arrays: Sequence[Any]) -> list[Any]:
        for a, b in twins:
            is_float = arrays[a].dtype.kind == "f"
            if a != b and not np.array_equal(arrays[a], arrays[b], equal_nan=is_float):
                names = f"{fed[a].spec.name!r} and {fed[b].spec.name!r}"
                raise ArgumentError(f"inputs {names} are one tensor; give both the same value")
        return call([arrays[index] for index in first.values()])

    return feed_once


def _in_turn(call: FlatCall, lock: threading.RLock) -> FlatCall:
    def call_in_turn(arrays: Sequence[Any]) -> list[Any]:
        copies = [array.copy() for array in arrays]  # a variable may keep the buffer it is given
        with lock:
            return call(copies)

    return call_in_turn

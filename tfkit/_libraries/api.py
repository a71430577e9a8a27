"""`tfkit.build_library`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfkit._arrays.dtypes import DType
from tfkit._errors import ArgumentError, BuildError
from tfkit._libraries.linker import Export, link_library
from tfkit._models.api import load
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.backends.tflite import STOCK_CUSTOM_OPS, LiteBackend
from tfkit._models.backends.tflite_nodes import custom_node
from tfkit._models.carried.records import native_op
from tfkit._models.model import Model
from tfkit._native.toolchain import Toolchain
from tfkit._ops import registry
from tfkit._ops.delegate.choice import choose
from tfkit._ops.op import Op
from tfkit._runtimes.interface import LIBRARY_RUNTIMES
from tfkit._saving.paths import as_path
from tfkit._spec import catalogue
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.protos import message_class
from tfkit._spec.stored_attrs import decode_attr

_WRITE_ONE = "write one with register_native or %%kernel"


class _Need(NamedTuple):
    name: str  # as nodes have it
    op: Op | None
    problem: str = ""
    dtypes: tuple[tuple[str, DType], ...] = ()  # of one node, by attr


def build_library(
    ops: Op | Model | str | os.PathLike[str] | Iterable[Op | str],
    path: str | os.PathLike[str],
    *,
    runtime: str | None = None,
    portable: bool = True,
    trust_code: bool = False,
) -> Path:
    """Links native kernels into one library that needs no Python, tfkit or TensorFlow to load.

    Parameters
    ----------
    ops : list of ops or their names; or a model or its path, for just the ops that it needs
    path
        The library to write. If the build fails, whatever was there stays as it was.
    runtime : {"tensorflow", "litert"}
        For ``tf.load_op_library``, or for LiteRT's ``load_delegate``. A model implies its own.
    portable : bool
        False tunes the kernels to this machine's processor, as they are in a notebook.
    trust_code : bool
        Whether the source that a model's path carries may be compiled and loaded.

    Returns
    -------
    pathlib.Path
        The absolute path.

    Examples
    --------
    >>> tfkit.build_library([one_pole], "ops.so", runtime="litert")
    """
    target = as_path(path, "the second argument of tfkit.build_library")
    if target.suffix.lower() == ".tflite":
        raise ArgumentError(f"{target} is a model's name; name the library, such as ops.so")
    if isinstance(ops, os.PathLike) or (isinstance(ops, str) and not _is_op_name(ops)):
        ops = load(ops, trust_code=trust_code)
    if isinstance(ops, Model):
        runtime, needs = _of_model(ops, runtime, target)
    elif runtime in LIBRARY_RUNTIMES:
        needs = [_of_op(op, runtime) for op in _listed(ops)]
    elif isinstance(ops, str) and not (registry.find_op(ops) or registry.tensorflow_spec(ops)):
        raise ArgumentError(f"{ops!r} is neither a model's path nor the name of an op")
    else:
        raise ArgumentError(f"runtime must be 'tensorflow' or 'litert', not {runtime!r}")
    if problems := dict.fromkeys(f"  {n.name}: {n.problem}" for n in needs if n.problem):
        raise BuildError("\n".join(["a library holds only native kernels:", *problems]))
    link_library(_exports(needs), target, runtime, Toolchain.find(portable=portable))
    return target


def _exports(needs: Iterable[_Need]) -> list[Export]:
    merged: dict[tuple[str, Op], tuple[Op, dict[str, set[DType]]]] = {}
    for name, op, _, used in needs:
        assert op is not None
        dtypes = merged.setdefault((name, op), (op, {}))[1]
        for attr, dtype in used:
            dtypes.setdefault(attr, set()).add(dtype)
    exports = [Export(name, *rest) for (name, _), rest in merged.items()]
    # The first kernel that fits a node runs it, and the user's come before the bundled ones.
    return sorted(exports, key=lambda export: (export.name, export.op._is_bundled))


def _is_op_name(text: str) -> bool:
    return not os.path.exists(text) and text.replace(">", "_").isidentifier()


def _listed(ops: Any) -> list[Op]:
    items = [ops] if isinstance(ops, Op | str) or not isinstance(ops, Iterable) else list(ops)
    if not items:
        raise ArgumentError("give build_library at least one op, or a model")
    found: dict[str, Op] = {}
    for item in items:
        if not isinstance(item, Op | str):
            raise ArgumentError(f"build_library takes ops, their names or a model, not {item!r}")
        op = item if isinstance(item, Op) else registry.get_op(item)
        if found.setdefault(op.name, op) is not op:
            raise ArgumentError(f"two different ops are named {op.name}; a library holds one")
    return list(found.values())


def _of_op(op: Op, runtime: str) -> _Need:
    if runtime == "tensorflow" and not op._is_new:
        return _Need(op.name, None, "it is TensorFlow's op, which keeps its own kernel")
    if op._is_stock:
        return _Need(op.name, None, "it has only TensorFlow's kernel; see tfkit.implements")
    return _native(op.name, op, {})


def _native(name: str, op: Op, attrs: Mapping[str, Any]) -> _Need:
    native = op._body("native")
    if native is None:
        return _Need(name, None, f"it has no native kernel; {_WRITE_ONE}")
    types = [a.name for a in op.spec.attrs if a.type == "type" and a.name in attrs]
    if types and not native.covers(attrs):
        dtypes = ", ".join(f"{attr} = {attrs[attr]}" for attr in types)
        return _Need(name, None, f"its native kernel does not take {dtypes}")
    return _Need(name, op, dtypes=tuple((attr, attrs[attr]) for attr in types))


def _of_model(model: Model, runtime: str | None, target: Path) -> tuple[str, list[_Need]]:
    backend = model._backend
    own = "litert" if isinstance(backend, LiteBackend) else "tensorflow"
    if runtime not in (None, own):
        raise ArgumentError(f"{model.path} runs in {own!r}, not in {runtime!r}; leave runtime out")
    if target.resolve() == model.path.resolve():
        raise ArgumentError(f"{target} is the model itself; name the library, such as ops.so")
    backend.carried.require_trust()
    carried = {name: native_op(record) for name, record in backend.carried.records.items()}
    if isinstance(backend, LiteBackend):
        needs = list(_of_tflite(backend, carried))
    else:
        assert isinstance(backend, SavedModelBackend)
        needs = list(_of_saved_model(backend, carried))
    if not needs:
        raise BuildError(f"{model.path} needs no library: its stock runtime has all of its ops")
    return own, needs


def _of_tflite(backend: LiteBackend, carried: Mapping[str, Op]) -> Iterator[_Need]:
    own = {name: op for name, op in carried.items() if op._body("native")}
    for node in dict.fromkeys(map(custom_node, backend.file.custom_operators)):
        name = node.op_name
        if node.custom_name in STOCK_CUSTOM_OPS:
            continue
        if name in carried and name not in own:
            yield _native(name, carried[name], {})
            continue
        choice = choose(node, own=own)
        if choice.runner == "nobody":
            yield _Need(name, None, "; ".join(choice.reasons))
        elif choice.runner == "tensorflow":
            problem = "only TensorFlow has a kernel for these nodes; see tfkit.implements"
            yield _Need(name, None, problem)
        else:
            assert choice.op
            yield _native(name, choice.op, choice.attrs)


def _of_saved_model(backend: SavedModelBackend, carried: Mapping[str, Op]) -> Iterator[_Need]:
    lacking = {op.name: op for op in backend.missing_ops()}
    own = {}
    for name in sorted(backend.graph.ops):
        op = None if catalogue.has(name) or name in carried else registry.find_op(name)
        if (op := carried.get(name) or op) and op._is_new:
            own[name] = op
        elif name in lacking:
            yield _Need(name, None, lacking[name].remedy)
    serialized = backend.file.serialized(backend.graph)
    graph = message_class("MetaGraphDef").FromString(serialized).graph_def
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            if op := own.get(node.op):
                yield _native(node.op, op, _type_attrs(op._kernel_spec, node.attr))


def _type_attrs(spec: OpSpec, stored: Mapping[str, Any]) -> dict[str, Any]:
    types = [attr for attr in spec.attrs if attr.type == "type"]
    defaults = {attr.name: attr.default for attr in types if attr.has_default}
    given = (attr.name for attr in types if attr.name in stored)
    return defaults | {name: decode_attr(stored[name].SerializeToString()) for name in given}

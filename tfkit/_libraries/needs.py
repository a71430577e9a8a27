"""Which kernels a library must hold, for a model or for a list of ops."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from tfkit._arrays.dtypes import DType
from tfkit._errors import ArgumentError, BuildError
from tfkit._formats.carried_ops import CarriedOp
from tfkit._models.api import load
from tfkit._models.backends.bundle import BundleBackend
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.backends.tflite_nodes import choose_kernels, custom_node
from tfkit._models.carried.records import native_op
from tfkit._models.model import Model
from tfkit._native.kernel import NativeKernel
from tfkit._ops import registry
from tfkit._ops.bodies import Call, NativeBody
from tfkit._ops.op import Op
from tfkit._runtimes.interface import LIBRARY_RUNTIMES
from tfkit._spec import catalogue
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.protos import message_class
from tfkit._spec.stored_attrs import decode_attr

_Item: TypeAlias = Op | Model | str | os.PathLike[str]
Ops: TypeAlias = _Item | Iterable[_Item]


class _Need(NamedTuple):
    name: str  # the op's name in the model
    op: Op | None
    problem: str = ""
    dtypes: tuple[tuple[str, DType], ...] = ()  # of one node, by attr
    call: Call | None = None  # the attrs and input ranks of that node


class Export(NamedTuple):
    name: str  # the op's name in the model
    op: Op
    kernel: NativeKernel
    dtypes: Mapping[str, Set[DType]]  # those to compile for; a type attr left out gets all

    @property
    def spec(self) -> OpSpec:
        """The kernel's, narrowed to `dtypes`."""
        attrs = (
            replace(attr, allowed=tuple(sorted(self.dtypes[attr.name])), _encoded_default=None)
            if attr.name in self.dtypes
            else attr
            for attr in self.op._kernel_spec.attrs
        )
        return replace(self.op._kernel_spec, attrs=tuple(attrs))


class Contents(NamedTuple):
    runtime: str
    exports: list[Export]
    advice: str  # how lowering would shrink or remove the library, if it would


def contents(ops: Ops, runtime: str | None, output: Path, *, trust_code: bool) -> Contents:
    """What the library at `output` must hold, or an error that lists all that it can't."""
    is_one = isinstance(ops, Op | Model | str) or not isinstance(ops, Iterable)
    items: list[Any] = [ops] if is_one else [*cast(Iterable[_Item], ops)]
    needs: list[_Need] = []
    advice = ""
    # In a list, a word is an op's name even if a file has that name too.
    are_names = not is_one and all(isinstance(i, str) and i.isidentifier() for i in items)
    if items and all(map(_is_model, items)) and not (are_names and runtime):
        op_of = functools.cache(native_op)  # models that carry the same op share it
        for item in items:
            model = item if isinstance(item, Model) else load(item, trust_code=trust_code)
            runtime, its_needs = _of_model(model, runtime, output, op_of)
            needs += its_needs
        if not needs:
            raise BuildError(f"{model.path} needs no library: its stock runtime has all of its ops")
        advice = _lowering_advice(model, needs) if len(items) == 1 else ""
    elif runtime in LIBRARY_RUNTIMES:
        needs = [_of_op(op, runtime) for op in _listed(items)]
    elif isinstance(ops, str) and not (registry.find_op(ops) or registry.tensorflow_spec(ops)):
        raise ArgumentError(f"{ops!r} is neither a model's path nor the name of an op")
    else:
        raise ArgumentError(f"runtime must be 'tensorflow' or 'litert', not {runtime!r}")
    assert runtime is not None
    if problems := dict.fromkeys(f"  {n.name}: {n.problem}" for n in needs if n.problem):
        lines = ["a library holds only native kernels:", *problems, advice]
        raise BuildError("\n".join(lines).rstrip())
    return Contents(runtime, _exports(needs), advice)


def _lowering_advice(model: Model, needs: Iterable[_Need]) -> str:
    names = {need.name for need in needs}
    lowerable = {op.name.removeprefix("Flex") for op in model.missing_ops() if op.lowerable}
    if not (lowered := names & lowerable):
        return ""
    path = os.path.relpath(model.path)
    plain = f"{model.path.stem}_plain{model.path.suffix}"
    options = ["--partial"] * (lowered != names) + ["--trust-code"] * model._backend.trust_code
    command = shlex.join(["tfkit", "lower", path, "-o", plain, *options])
    if lowered == names:
        return f"`{command}` can replace all of these ops with builtins, so no library is needed."
    return (
        f"`{command}` can replace {', '.join(sorted(lowered))} with builtins; a library for that "
        f"file needs only {', '.join(sorted(names - lowered))}."
    )


def _exports(needs: Iterable[_Need]) -> list[Export]:
    groups: dict[tuple[str, Op], list[_Need]] = {}
    for need in needs:
        assert need.op is not None
        groups.setdefault((need.name, need.op), []).append(need)
    own = [name for name, op in groups if not op._is_bundled]
    if clashing := sorted({name for name in own if own.count(name) > 1}):
        raise BuildError(
            f"these models have different ops named {clashing[0]}; a library holds one"
        )
    exports = []
    for (name, op), alike in groups.items():
        dtypes: dict[str, set[DType]] = {}
        for attr, dtype in (pair for need in alike for pair in need.dtypes):
            dtypes.setdefault(attr, set()).add(dtype)
        kernel = op._body("native").kernel_for([need.call for need in alike if need.call])
        exports.append(Export(name, op, kernel, dtypes))
    # The first kernel that fits a node runs it, and the user's come before the bundled ones.
    return sorted(exports, key=lambda export: (export.name, export.op._is_bundled))


def _is_model(item: object) -> bool:
    if isinstance(item, str):
        return os.path.exists(item) or not item.replace(">", "_").isidentifier()
    return isinstance(item, Model | os.PathLike)


def _listed(items: Sequence[object]) -> list[Op]:
    if not items:
        raise ArgumentError("name at least one op, or a model")
    found: dict[str, Op] = {}
    for item in items:
        if isinstance(item, str) and not item.replace(">", "_").isidentifier():
            raise ArgumentError(f"{item!r} is not an op's name; name only ops, or only models")
        if not isinstance(item, Op | str):
            raise ArgumentError(f"a library takes ops, their names or a model, not {item!r}")
        op = item if isinstance(item, Op) else registry.get_op(item)
        if found.setdefault(op.name, op) is not op:
            raise ArgumentError(f"two different ops are named {op.name}; a library holds one")
    return list(found.values())


def _of_op(op: Op, runtime: str) -> _Need:
    if runtime == "tensorflow" and not op._is_new:
        return _Need(op.name, None, "it is TensorFlow's op, which keeps its own kernel")
    if op._is_stock:
        return _Need(op.name, None, "it has only TensorFlow's kernel; see tfkit.implements")
    return _native(op.name, op)


def _native(name: str, op: Op, call: Call | None = None) -> _Need:
    attrs = call[0] if call else {}
    native = op._body("native")
    if native is None:
        return _Need(
            name, None, f"it has no native kernel; give it one with {NativeBody.how_to_add}"
        )
    types = [a.name for a in op.spec.attrs if a.type == "type" and a.name in attrs]
    if types and not native.covers(attrs):
        dtypes = ", ".join(f"{attr} = {attrs[attr]}" for attr in types)
        return _Need(name, None, f"its native kernel does not take {dtypes}")
    return _Need(name, op, dtypes=tuple((attr, attrs[attr]) for attr in types), call=call)


def _of_model(
    model: Model, runtime: str | None, output: Path, op_of: Callable[[CarriedOp], Op]
) -> tuple[str, list[_Need]]:
    backend = model._backend
    own = "tensorflow" if isinstance(backend, SavedModelBackend) else "litert"
    if runtime not in (None, own):
        raise ArgumentError(f"{model.path} runs in {own!r}, not in {runtime!r}; leave runtime out")
    if output.resolve() == model.path.resolve():
        raise ArgumentError(f"{output} is the model itself; name the library, such as ops.so")
    needs: list[_Need] = []
    for part in backend.members.values() if isinstance(backend, BundleBackend) else [backend]:
        part.carried.require_trust()
        carried = {name: op_of(record) for name, record in part.carried.records.items()}
        if isinstance(part, LiteBackend):
            needs += _of_tflite(part, carried)
        else:
            assert isinstance(part, SavedModelBackend)
            needs += _of_saved_model(part, carried)
    return own, needs


def _of_tflite(backend: LiteBackend, carried: Mapping[str, Op]) -> Iterator[_Need]:
    own = {name: op for name, op in carried.items() if op._body("native")}
    choices = choose_kernels(backend.file.custom_operators, own=own)
    for operator in backend.file.custom_operators:
        node = custom_node(operator)
        name, choice = node.op_name, choices.get(node)
        if name in carried and name not in own:
            yield _native(name, carried[name])
        elif choice is None:  # stock LiteRT runs it
            continue
        elif choice.runner == "nobody":
            yield _Need(name, None, "; ".join(choice.reasons))
        elif choice.runner == "tensorflow":
            problem = "only TensorFlow has a kernel for these nodes; see tfkit.implements"
            yield _Need(name, None, problem)
        else:
            assert choice.op
            ranks = [len(s.shape) if s and s.shape is not None else None for s in operator.inputs]
            yield _native(name, choice.op, (choice.attrs, _all_known(ranks)))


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
    for function in (None, *graph.library.function):
        nodes = function.node_def if function else graph.node
        attrs_of = {node.name: node.attr for node in nodes}
        for k, argument in enumerate(function.signature.input_arg if function else ()):
            attrs_of[argument.name] = function.arg_attr[k].attr if function else {}
        for node in nodes:
            if op := own.get(node.op):
                sources = [name.partition(":")[0] for name in node.input if name[0] != "^"]
                ranks = _all_known([_output_rank(attrs_of.get(name, {})) for name in sources])
                yield _native(node.op, op, (_type_attrs(op._kernel_spec, node.attr), ranks))


def _output_rank(attrs: Mapping[str, Any]) -> int | None:
    """The rank of a node's outputs, if it records them and they are alike."""
    shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else ()
    ranks = {None if shape.unknown_rank else len(shape.dim) for shape in shapes}
    return ranks.pop() if len(ranks) == 1 else None


def _all_known(ranks: Sequence[int | None]) -> tuple[int, ...] | None:
    return None if None in ranks else tuple(rank for rank in ranks if rank is not None)


def _type_attrs(spec: OpSpec, stored: Mapping[str, Any]) -> dict[str, Any]:
    types = [attr for attr in spec.attrs if attr.type == "type"]
    defaults = {attr.name: attr.default for attr in types if attr.has_default}
    given = (attr.name for attr in types if attr.name in stored)
    return defaults | {name: decode_attr(stored[name].SerializeToString()) for name in given}

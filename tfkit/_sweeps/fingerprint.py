"""A digest of what a worker will run, which is the same in every process.

What travels by value (a notebook's or a script's functions, and all data) is digested as it is in
memory. What workers import is digested from the snapshot if it is the user's, and else by name.
"""

from __future__ import annotations

import bisect
import dis
import functools
import hashlib
import os
import sys
import types
from collections.abc import Iterable
from typing import Any

import cloudpickle
import numpy as np

from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._ops import origins
from tfkit._ops.bodies import NativeBody
from tfkit._ops.op import BoundOp, Op
from tfkit._sweeps import sources
from tfkit._sweeps.models import Models
from tfkit._sweeps.snapshot import Snapshot, find_file
from tfkit._user_code import is_users

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
# These come and go with the layout of the source.
_LAYOUT = frozenset({"NOP", "EXTENDED_ARG", "PUSH_NULL"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_CLASS_NOISE = frozenset(
    {"__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"}
    | {"_abc_impl", "__annotations__", "__dataclass_params__", "__orig_bases__"}
)
# Stored fingerprints name tfkit's own functions and classes by these modules, wherever they live.
_FIRST_HOMES = {
    "DType": "_spec.dtypes",
    "Measurement": "_experiments.sweep_cells",
    "Op": "_ops.handle",
    "TensorSpec": "_spec.tensor_spec",
    "TensorView": "_core.view",
    "as_dtype": "_spec.dtypes",
    "build_library": "_models.library",
    "check": "_experiments.checking",
    "compare": "_experiments.comparing",
    "delegate": "_ops.delegating",
    "explore": "_notebook.exploring",
    "implements": "_ops.defining",
    "infer": "_inference.inferring",
    "load": "_models.loading",
    "op": "_ops.defining",
    "save": "_models.saving",
    "sweep": "_experiments.sweeping",
    "to_tensorflow": "_runtimes.tensors",
    "view": "_runtimes.tensors",
}


def digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Walker:
    """Digests objects, and notes the names and modules that it meets on the way."""

    def __init__(self, snapshot: Snapshot, models: Models) -> None:
        self._snapshot, self._models = snapshot, models
        self.edited_ops: set[Op] = set()  # workers must take these from their modules
        self.headers: dict[str, str] = {}  # a digest for each native kernel that has any
        self.mentions: set[str] = set()  # names in code, and strings that could be names
        self.modules: set[str] = set()
        self.code_files: set[str] = set()
        self.op_names: set[str] = set()
        self.holds_saved_model = False
        self.unimportable: dict[str, types.ModuleType] = {}  # these must travel by value
        self.sources = sources.Sources([], {}, {}, set(), set())
        self._done: dict[int, tuple[Any, str]] = {}  # holding an object keeps its id its own
        self._is_importable: dict[str, bool] = {}

    def whole(self, value: Any) -> str:
        """The digest of `value` and of the sources that it uses. Call it once."""
        own = self.of(value)
        waiting = list(self.modules)
        while waiting:  # `import a.b` leaves only `a` among the globals
            module = waiting.pop()
            if hasattr(sys.modules.get(module), "__path__"):
                inner = {f"{module}.{name}" for name in self.mentions} & sys.modules.keys()
                waiting += inner - self.modules
                self.modules |= inner
        self.sources = sources.used_sources(self.modules, self.mentions, self._snapshot)
        self.mentions, self.modules = self.sources.mentions, self.sources.modules
        return digest(own, *self.sources.texts)

    def of(self, value: Any) -> str:
        kind = type(value)
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind in SCALARS:
            if kind is str and len(value) < 200 and value.isidentifier():
                self.mentions.add(value)
            return hex(value) if kind is int else repr(value)
        if id(value) not in self._done:
            self._done[id(value)] = value, "cycle " + str(getattr(value, "__name__", ""))
            self._done[id(value)] = value, digest(*self._parts(value))
        return self._done[id(value)][1]

    def _each(self, values: Iterable[Any]) -> list[str]:
        return [self.of(value) for value in values]

    def _parts(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *self._each(value)]
        if kind in (set, frozenset):
            return [kind.__name__, *sorted(self._each(value))]
        if kind is dict:
            return ["dict", *sorted(f"{self.of(k)}:{self.of(v)}" for k, v in value.items())]
        if kind is np.ndarray and value.dtype.kind in "biufc":
            return [str(value.dtype), str(value.shape), self.of(value.tobytes())]
        match value:
            case Op():
                self.op_names.add(value.name)
                return self._op(value)
            case BoundOp():
                self.mentions.add("on")
                return self._each([value.op, value.runtime, value.kernel])
            case types.CodeType():
                return self._code(value)
            case types.ModuleType():
                if not self._can_import(value.__name__):
                    members = {k: v for k, v in vars(value).items() if not k.startswith("__")}
                    return ["module", self.of(members)]
                self.modules.update(sources.imported_names(value.__name__, 0, "", ()))
                return ["module", value.__name__]
            case types.FunctionType():
                return self._by_name(value) or self._function(value)
            case type():
                members = {k: v for k, v in vars(value).items() if k not in _CLASS_NOISE}
                return self._by_name(value) or self._each([value.__bases__, members])
        return self._instance(value)

    def _instance(self, value: Any) -> list[str]:
        kind = type(value)
        if kind in (Model, Signature):
            self.mentions.add("load")
            self.holds_saved_model |= value._backend.format == "SavedModel"
            digests, options = self._models.describe(value)
            return [*digests, self.of(options)]
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            # A cache or a tf.function, whose state tells only how often it has been called.
            if not _is_users_module(kind.__module__):
                options = [getattr(value, n, None) for n in ("_jit_compile", "input_signature")]
                return self._by_name(value) or self._each([kind, value.__wrapped__, options])
        elif hasattr(kind, "get_weights") and hasattr(kind, "get_config"):
            # A Keras model, whose pickle holds the time of day.
            return self._each([kind, value.get_config(), value.get_weights()])
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        try:
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # packing reports it, if it has to travel
            return [kind.__qualname__]
        if isinstance(reduced, str):
            return self._by_name(value) or [reduced]
        if isinstance(value, set | frozenset):
            return self._each([kind, frozenset(value), reduced[2:3]])
        items = [list(iterator or ()) for iterator in reduced[3:5]]
        return self._each([*reduced[:3], *items])

    def _can_import(self, name: str) -> bool:
        if name not in self._is_importable:
            module, path = sys.modules.get(name), _file(name)
            found = module is not None and name not in ("__main__", "__mp_main__")
            if found and module and path and is_users(path):
                there = find_file(name)
                found = there is not None and os.path.realpath(there) == os.path.realpath(path)
                if not found:
                    self.unimportable[name] = module
            by_value = cloudpickle.list_registry_pickle_by_value()
            found = found and by_value.isdisjoint(sources.imported_names(name, 0, "", ()))
            self._is_importable[name] = found
        return self._is_importable[name]

    def _by_name(self, value: Any) -> list[str]:
        """The name under which a worker imports this, if it does."""
        module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
        if not isinstance(module, str) or not self._can_import(module):
            return []
        found: Any = sys.modules[module]
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not value and module != "builtins":
            return []
        self.modules.update(sources.imported_names(module, 0, "", ()))
        self.mentions.update(name.split("."))
        if module.startswith("tfkit.") and name in _FIRST_HOMES:
            module = f"tfkit.{_FIRST_HOMES[name]}"
        return ["imported", module, name]

    def _op(self, op: Op) -> list[str]:
        if op._is_stock:
            return ["TensorFlow's op", op.name, *self._each(body.code for body in op._bodies)]
        if (texts := self._edited_source(op)) is not None:
            self.edited_ops.add(op)
            bodies, gradient = origins.additions(op)
            return [op.name, *texts, *self._each([[body.code for body in bodies], gradient])]
        # Stored sweeps are found by this digest, so the order is fixed and new parts go last.
        code = {"python": None, "native": None} | {body.kind: body.code for body in op._bodies}
        python, native, *others = code.values()
        spec, rule = op._kernel_spec._with_doc("")._serialize(), op._rule and op._rule.text
        if isinstance(body := op._body("native"), NativeBody):
            kernel = body.kernel
            native = kernel.source, kernel.checked
            if kernel.snapshot != kernel.source or kernel.outside_headers:
                which = f"headers of {op.name} {self.of([spec, native])}"
                self.headers[which] = digest(kernel.snapshot, self.of(dict(kernel.outside_headers)))
        return self._each([spec, rule, python, native, op._gradient, op._types, *others])

    def _edited_source(self, op: Op) -> list[str] | None:
        """What defines the op in the user's modules, if that has changed since it was imported."""
        if not (origin := origins.of(op)) or not all(map(self._can_import, origin.modules)):
            return None
        members = [item for name in origin.modules for item in vars(sys.modules[name]).items()]
        names = [name for name, value in members if value is op] or ["getattr"]
        then = sources.used_sources(origin.modules, names, Snapshot(origin.files))
        now = sources.used_sources(origin.modules, names, self._snapshot)
        return None if now.texts == then.texts else now.texts

    def _function(self, function: types.FunctionType) -> list[str]:
        scope = function.__globals__
        home = scope.get("__name__") or "__main__"
        closure = []
        for variable in function.__closure__ or ():
            try:
                closure.append([variable.cell_contents])
            except ValueError:  # not assigned yet
                closure.append([])
        used = {}
        if not self._can_import(home) or _is_users_module(home):
            for name, argument in _references(function.__code__):
                if name in ("LOAD_GLOBAL", "LOAD_NAME"):
                    if argument in scope and argument != "__name__":
                        used[argument] = scope[argument]
                elif name == "IMPORT_NAME":
                    package = scope.get("__package__") or ""
                    module, level, names = argument
                    self.modules.update(sources.imported_names(module, level, package, names))
        defaults = function.__defaults__, function.__kwdefaults__
        return self._each([function.__code__, defaults, closure, used, function.__dict__])

    def _code(self, code: types.CodeType) -> list[str]:
        self.mentions.update(code.co_names)
        self.code_files.add(code.co_filename)
        return self._each(_canonical(code))


def _is_users_module(name: str) -> bool:
    return bool((path := _file(name)) and is_users(path))


def _file(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__dict__", {}).get("__file__")


def _references(code: types.CodeType) -> Iterable[tuple[str, Any]]:
    """Each step of the code and of the code nested in it. An import has its level and names."""
    steps = _canonical(code)[-1]
    for index, (name, argument) in enumerate(steps):
        if isinstance(argument, types.CodeType):
            yield from _references(argument)
        elif name == "IMPORT_NAME":
            yield name, (argument, steps[index - 2][1], steps[index - 1][1] or ())
        else:
            yield name, argument


def _canonical(code: types.CodeType) -> tuple[Any, ...]:
    """The code's parameters, handlers and steps, without its name, docstring and positions."""
    bytecode = dis.Bytecode(code)
    kept = [step for step in bytecode if step.opname not in _LAYOUT]
    place = functools.partial(bisect.bisect_left, [step.offset for step in kept])
    steps: list[tuple[str, Any]] = []
    for step in kept:
        if step.argval in ("__firstlineno__", "__doc__") and step.opname == "STORE_NAME":
            steps[-1] = ("LOAD_CONST", None)
        argument = place(step.argval) if step.opcode in _JUMPS else step.argval
        # FORMAT_VALUE's and COMPARE_OP's flags are only in the number.
        is_flagged = step.opname in ("FORMAT_VALUE", "COMPARE_OP", "CONVERT_VALUE")
        steps.append((step.opname.replace("METHOD", "ATTR"), step.arg if is_flagged else argument))
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    handlers = [[place(at) for at in (each.start, each.end, each.target)] for each in entries]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    variadic = code.co_flags & 0b1100
    return code.co_varnames, code.co_freevars, counts, variadic, handlers, steps

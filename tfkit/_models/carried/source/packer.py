"""Writes a kernel, and all of the user's code and constants that it reaches, as one module.

The module is written from the live objects, so it holds what the kernel would use if it ran now.
Globals of any number of modules, and the variables of closures, all become its globals.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import hashlib
import linecache
import sys
from collections.abc import Collection, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from tfkit._errors import ModelError
from tfkit._formats.carried_ops import ArrayData, PythonCode
from tfkit._models.carried.source import references
from tfkit._models.carried.source.classes import class_node
from tfkit._models.carried.source.constants import ARRAYS, constant_expression, read_array
from tfkit._models.carried.source.origins import Stuck, find_import, function_node, is_installed
from tfkit._ops.op import Op
from tfkit._ops.registry import get_op

_OPS = "_ops"
_DYNAMIC = ("eval", "exec", "globals")
_LONGEST_WRAPPING = 100
_DISPATCHER = functools.singledispatch(len).__code__  # type: ignore[attr-defined]


def pack(
    op_name: str, kernel: Any, role: str = "Python kernel", called: list[Op] | None = None
) -> PythonCode:
    """Raises a ModelError that names whatever can't travel.

    Only with `called` may the function use the user's ops, and they are then added to it.
    """
    try:
        packer = _Packer(called)
        code = packer.module_for(kernel)
        return _Packer(called, packer.repeated).module_for(kernel) if packer.repeated else code
    except Stuck as stuck:
        subject = f"uses {' -> '.join(reversed(stuck.names))}, which " if stuck.names else ""
        raise ModelError(
            f"the {role} of {op_name} can't be saved: it {subject}{stuck.reason}"
        ) from None
    except RecursionError:
        raise ModelError(
            f"the {role} of {op_name} can't be saved: a value that it uses contains "
            "itself, or is nested too deeply"
        ) from None


def unpack(
    op_name: str, code: PythonCode, role: str = "kernel", ops: Mapping[str, Op] | None = None
) -> Any:
    """Runs the module, and returns its function. `ops` are those that it may call."""
    file = f"<{role} of {op_name} {hashlib.sha256(code.source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(code.source), None, code.source.splitlines(True), file
    try:
        namespace = {"__name__": file, ARRAYS: [*map(read_array, code.arrays)], _OPS: ops}
        exec(compile(code.source, file, "exec", dont_inherit=True), namespace)
        return namespace[code.entry]
    except ModuleNotFoundError as error:
        raise ModelError(f"the {role} of {op_name} imports {error.name}; install it") from error
    except Exception as error:
        raise ModelError(
            f"the source of {op_name}'s {role} fails to run: {type(error).__name__}: {error}"
        ) from error


def _unwrapped(value: Any) -> list[Any]:
    """`value`, and then what each decorator under it wraps."""
    chain = [value]
    while len(chain) < _LONGEST_WRAPPING and hasattr(chain[-1], "__wrapped__"):
        chain.append(chain[-1].__wrapped__)
    return chain


def _check_decorators(kept: list[ast.expr], above: list[ast.expr], scope: dict[str, Any]) -> None:
    """One of the user's may have added no wrapper, and then `kept` lacks one that did."""

    def package(decorator: Any) -> str | None:
        while isinstance(decorator, ast.Call | ast.Attribute):
            decorator = decorator.func if isinstance(decorator, ast.Call) else decorator.value
        root = scope.get(getattr(decorator, "id", ""))
        home = root.__name__ if isinstance(root, ModuleType) else getattr(root, "__module__", None)
        return str(home).partition(".")[0] if is_installed(home) else None

    own = [each for each in kept if package(each) is None]
    theirs = [each for each in above if package(each) not in (None, "tfkit")]
    if own and theirs:
        raise Stuck(
            f"has @{ast.unparse(own[0])} under @{ast.unparse(theirs[-1])}, and that can't be "
            "rebuilt; put your own decorator above the other"
        )


@contextlib.contextmanager
def _through(name: str) -> Iterator[None]:
    try:
        yield
    except Stuck as stuck:
        stuck.names.append(name)
        raise


class _Packer:
    def __init__(self, called: list[Op] | None, shared: Collection[int] = ()) -> None:
        """`shared` has the ids of mutable values to write once, under a name."""
        self.arrays: list[ArrayData] = []
        self.repeated: set[int] = set()  # mutable values that were written twice
        self._called, self._shared = called, shared
        self._written: dict[int, Any] = {}  # mutable values, by id
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._late: list[str] = []  # last, since definitions may refer to one another
        self._taken = {ARRAYS} if called is None else {ARRAYS, _OPS}
        self._objects: dict[int, tuple[Any, str]] = {}  # holding each keeps its id unique
        self._variables: dict[tuple[int, str], str] = {}  # by the dict or cell that holds each
        self._unfinished: set[str] = set()  # names that are not among the statements
        self._assigned: dict[str, str] = {}  # names that functions assign, and the user's for each
        self._copied: set[str] = set()  # names that stand for one variable together

    def module_for(self, kernel: Any) -> PythonCode:
        entry = self.expression(kernel)
        if not entry.isidentifier():
            entry = self._alias(self._claim("kernel"), entry)
        for name, original in self._assigned.items():
            if name in self._copied or [*self._variables.values()].count(name) > 1:
                raise Stuck(
                    f"assigns to {original}, and another variable that it uses has that name too; "
                    "rename one of them"
                )
        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        blocks = ["\n".join(imports), *self._statements, "\n".join(self._late)]
        source = "\n\n".join(block for block in blocks if block) + "\n"
        return PythonCode(source, entry, tuple(self.arrays))

    def _claim(self, wanted: str, value: Any = None) -> str:
        name, count = wanted, 1
        while name in self._taken:
            name = f"{wanted}_{(count := count + 1)}"
        self._taken.add(name)
        if value is not None:
            self._objects[id(value)] = value, name
        return name

    def _write(self, name: str, statement: str) -> str:
        """Adds the statement that binds `name`: at the end, if it needs what is still to come."""
        self._unfinished.discard(name)
        awaited = {each for each in self._unfinished if each in statement}
        if awaited and awaited & references.names_needed_at_once(statement):
            self._late.append(statement)
            self._unfinished.add(name)
        else:
            self._statements.append(statement)
        return name

    def other_name(self, name: str, avoided: set[str]) -> str:
        return self._alias(self._fresh(name, avoided), name)

    def expression(self, value: Any, hint: str = "") -> str:
        """Source for `value`, after writing whatever that needs. `hint` is a name for it."""
        if known := self._objects.get(id(value)):
            return known[1]
        if isinstance(value, ModuleType):
            return self._module(value, hint)
        if (text := constant_expression(value, self)) is not None:
            return self._mutable(value, text, hint) if type(value).__hash__ is None else text
        if isinstance(value, Op):
            return self._op(value)
        if place := find_import(value):
            return self._imported(value, *place, hint)
        if isinstance(value, FunctionType) and not is_installed(value.__globals__.get("__name__")):
            return self._function(value, hint)
        if isinstance(value, type) and not is_installed(value.__module__):
            return self._define(value, value.__name__, lambda name: class_node(value, name, self))
        if callable(value) and (decorated := self._decorated(value)):
            return decorated
        raise Stuck(
            f"is a {type(value).__name__}. Only installed modules, functions, classes and plain "
            "constants travel; make it inside the kernel, or pass it as an input or an attr"
        )

    def _mutable(self, value: Any, text: str, hint: str) -> str:
        """A list, dict or array that is reached in two ways stays one object."""
        if known := self._objects.get(id(value)):  # it was reached again on the way
            return known[1]
        if id(value) in self._shared:
            return self._alias(self._claim(hint or "shared", value), text)
        if id(value) in self._written:
            self.repeated.add(id(value))
        self._written[id(value)] = value
        return text

    def _module(self, module: ModuleType, hint: str) -> str:
        path = module.__name__
        if not is_installed(path):
            raise Stuck(f"is your own module {path}; use its members, as in {path}.member")
        name = self._claim(hint or path.rpartition(".")[2], module)
        self._imports.add(f"import {path}" + f" as {name}" * (name != path))
        return name

    def _imported(self, value: Any, module: str, member: str, hint: str) -> str:
        if module == "builtins" and member in _DYNAMIC:
            raise Stuck("hides what the kernel depends on")
        name = self._claim(hint or member, value)
        if (module, member) != ("builtins", name):
            self._imports.add(f"from {module} import {member}" + f" as {name}" * (name != member))
        return name

    def _op(self, op: Op) -> str:
        if op._is_stock or op._is_bundled:
            return f"{self.expression(get_op)}({op.name!r})"
        if self._called is None:
            raise Stuck(f"is the op {op.name}; move what both kernels share into a plain function")
        self._called.append(op)
        return f"{_OPS}[{op.name!r}]"

    def _define(self, value: Any, wanted: str, write: Any) -> str:
        name = self._claim(wanted, value)
        self._unfinished.add(name)
        return self._write(name, ast.unparse(ast.fix_missing_locations(write(name))))

    def _function(self, function: FunctionType, hint: str) -> str:
        wanted = function.__code__.co_name
        wanted = (hint or "function") if wanted == "<lambda>" else wanted
        name = self._define(function, wanted, lambda name: self._plain_def(function, name))
        for key, value in vars(function).items():
            with _through(key):
                text = self.expression(value)
            if key == "__wrapped__":
                wrap = self.expression(functools.update_wrapper)
                self._late.append(f"{wrap}({name}, {text})")
            else:
                self._late.append(f"{name}.{key} = {text}")
        return name

    def _decorated(self, value: Any) -> str | None:
        """A function of the user's under decorators from installed packages, which are kept."""
        *wrappers, inner = _unwrapped(value)
        depth = len(wrappers)
        if not depth or not isinstance(inner, FunctionType):
            return None
        if getattr(value, "__code__", None) is _DISPATCHER:
            return self._dispatcher(value)
        if type(value) is type(functools.cache(len)) and depth == 1:
            decorator = self.expression(functools.lru_cache)
            decorators = [ast.parse(f"{decorator}(**{value.cache_parameters()})", mode="eval").body]
        else:
            written = getattr(function_node(inner), "decorator_list", [])
            decorators = written[-depth:]
            _check_decorators(decorators, written[:-depth], inner.__globals__)
            named = inner.__globals__.get(inner.__name__, value)
            is_written_so = isinstance(named, Op) or id(value) in map(id, _unwrapped(named))
            if len(decorators) < depth or not is_written_so:
                return None
            self._resolve(together := ast.Tuple(decorators, ast.Load()), inner)
            decorators = together.elts

        def write(name: str) -> ast.FunctionDef:
            node = self._plain_def(inner, name)
            node.decorator_list = decorators
            return node

        return self._define(value, inner.__name__.strip("<>").replace("lambda", "function"), write)

    def _dispatcher(self, value: Any) -> str:
        """A `functools.singledispatch` function, with all that has been registered for it."""
        of, cases = self.expression, dict(value.registry)
        default = cases.pop(object)

        def write(name: str) -> ast.AST:
            return ast.parse(f"{name} = {of(functools.singledispatch)}({of(default)})")

        name = self._define(value, "dispatcher", write)
        for kind, function in cases.items():
            self._late.append(f"{name}.register({of(kind)}, {of(function)})")
        return name

    def _plain_def(self, function: FunctionType, name: str) -> ast.FunctionDef:
        return self.definition(function, name, in_class=False)

    def definition(
        self, function: FunctionType, name: str, *, in_class: bool = True
    ) -> ast.FunctionDef:
        """`function` itself as a `def`: without decorators, and with its defaults as they are."""
        found = function_node(function)
        node = ast.parse(f"def {name}(): pass").body[0]
        assert isinstance(node, ast.FunctionDef)
        node.args = arguments = found.args
        node.body = [ast.Return(found.body)] if isinstance(found, ast.Lambda) else found.body
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        references.strip_annotations(node)
        references.mangle_private_names(node, function.__code__.co_qualname)
        if not in_class and "__class__" in function.__code__.co_freevars:
            references.spell_out_super(node)
        references.flatten_nonlocals(node, function.__code__.co_freevars)
        references.check_imports(node)
        self._resolve(node, function)

        def default(parameter: ast.arg, value: Any) -> ast.expr:
            with _through(f"the default of {parameter.arg}"):
                return ast.parse(self.expression(value), mode="eval").body

        positional = [*arguments.posonlyargs, *arguments.args][::-1]
        values, named = (function.__defaults__ or ())[::-1], function.__kwdefaults__ or {}
        arguments.defaults = [*map(default, positional, values)][::-1]
        arguments.kw_defaults = [
            default(each, named[each.arg]) if each.arg in named else None
            for each in arguments.kwonlyargs
        ]
        return node

    def _resolve(self, node: ast.AST, function: FunctionType) -> None:
        """Makes each outer name in `node` mean in the module what it means to `function`."""
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        names = references.outer_names(node)
        # A new name must differ from every name in the function, which it would otherwise join.
        spelled = {getattr(each, "id", getattr(each, "arg", "")) for each in ast.walk(node)}
        assigned = {n for g in ast.walk(node) if isinstance(g, ast.Global) for n in g.names}
        for name in names:
            with _through(name):
                owner: Any = cells.get(name) or function.__globals__
                try:
                    value = owner.cell_contents if name in cells else owner[name]
                except (KeyError, ValueError):
                    if name in cells or not hasattr(builtins, name):
                        raise Stuck("is not defined") from None
                    owner, value = vars(builtins), getattr(builtins, name)
                if name == "__file__":
                    raise Stuck("is a path on this machine; read the file outside the kernel")
                target = functools.partial(self._target, owner, name, value, spelled - {name})
                references.redirect(node, name, target)
                if name in assigned and (id(owner), name) in self._variables:
                    self._assigned[self._variables[id(owner), name]] = name

    def _target(
        self, owner: Any, name: str, value: Any, spelled: set[str], attributes: list[str]
    ) -> tuple[str, int]:
        used = 0
        while isinstance(value, ModuleType) and used < len(attributes):
            if is_installed(value.__name__):
                self._import_submodules(value, attributes[used:])
                break
            owner, name, used = vars(value), attributes[used], used + 1
            if name not in owner:
                raise Stuck(f"has no member {name}")
            value = owner[name]
        key = id(owner), name
        if key not in self._variables:
            with _through(name) if used else contextlib.nullcontext():
                self._bind(key, name, value, spelled)
        found = self._variables[key]
        if found in spelled and (used or found != name):
            self._copied.add(found)
            found = self._alias(self._fresh(name, spelled), found)
        return found, used

    def _fresh(self, wanted: str, spelled: set[str]) -> str:
        while (name := self._claim(wanted)) in spelled:
            pass
        return name

    def _alias(self, name: str, text: str) -> str:
        return self._write(name, f"{name} = {text}")

    def _bind(self, key: tuple[int, str], name: str, value: Any, spelled: set[str]) -> None:
        text = self.expression(value, name)
        if key in self._variables:  # it was reached again on the way
            return
        is_named = id(value) in self._objects
        if is_named and (text == name or name in self._taken):
            self._variables[key] = text
            return
        self._variables[key] = self._alias(self._fresh(name, spelled), text)
        if not is_named and getattr(value, "__hash__", None) is None:
            self._objects[id(value)] = value, self._variables[key]  # mutable, so it stays one

    def _import_submodules(self, module: ModuleType, attributes: list[str]) -> None:
        """`scipy.signal.lfilter` needs `import scipy.signal`."""
        for attribute in attributes:
            path = f"{module.__name__}.{attribute}"
            member = getattr(module, attribute, None)
            if member is None or sys.modules.get(path) is not member:
                return
            top = path.partition(".")[0]
            is_bound = self._objects.get(id(sys.modules[top]), (None, ""))[1] == top
            if is_bound or top not in self._taken:
                self._taken.add(top)
                self._objects.setdefault(id(sys.modules[top]), (sys.modules[top], top))
                self._imports.add(f"import {path}")
            else:
                self._imports.add(f"__import__({path!r})")
            module = sys.modules[path]

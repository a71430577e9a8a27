"""Finds what a function's definition reaches for outside itself, and points it elsewhere."""

from __future__ import annotations

import ast
import dis
import importlib.util
import itertools
from collections.abc import Callable, Collection
from types import CodeType

from tfkit._models.carried.source.origins import Stuck, nested_code
from tfkit._user_code import is_users


def strip_annotations(node: ast.AST) -> None:
    for each in ast.walk(node):
        if isinstance(each, ast.arg):
            each.annotation = None
        elif isinstance(each, ast.FunctionDef):
            each.returns = None
            vars(each)["type_params"] = []


def flatten_nonlocals(node: ast.AST, closed_over: Collection[str]) -> None:
    """A closure's variables become globals of the module."""

    class Flatten(ast.NodeTransformer):
        def visit_Nonlocal(self, statement: ast.Nonlocal) -> list[ast.stmt]:
            outer = [name for name in statement.names if name in closed_over]
            inner = [name for name in statement.names if name not in closed_over]
            return [ast.Global(outer)] * bool(outer) + [ast.Nonlocal(inner)] * bool(inner)

    Flatten().visit(node)


def mangle_private_names(node: ast.AST, qualified_name: str) -> None:
    """Spells `self.__x` as its class does, since the module may give that class another name."""
    parts = qualified_name.split(".")
    classes = [a for a, b in itertools.pairwise(parts) if a.isidentifier() and b != "<locals>"]
    owner = classes[-1].lstrip("_") if classes else ""

    class Mangle(ast.NodeVisitor):
        def visit_ClassDef(self, inner: ast.ClassDef) -> None:
            """It has private names of its own."""

        def visit_Attribute(self, use: ast.Attribute) -> None:
            if owner and use.attr.startswith("__") and not use.attr.endswith("__"):
                use.attr = f"_{owner}{use.attr}"
            self.generic_visit(use)

    Mangle().visit(node)


def spell_out_super(node: ast.FunctionDef) -> None:
    """A bare `super()` works only in the body of a class."""
    first = [*node.args.posonlyargs, *node.args.args][:1]

    class Spell(ast.NodeVisitor):
        def visit_ClassDef(self, inner: ast.ClassDef) -> None:
            """There it works."""

        def visit_Call(self, call: ast.Call) -> None:
            if first and getattr(call.func, "id", "") == "super" and not call.args:
                call.args = [ast.Name(name, ast.Load()) for name in ("__class__", first[0].arg)]
            self.generic_visit(call)

    Spell().visit(node)


def names_needed_at_once(statement: str) -> set[str]:
    """Those that are read when the statement runs, rather than when its functions do."""
    codes = nested_code(compile(statement, "<kernel>", "exec", dont_inherit=True))
    return {s.argval for c in codes for s in dis.get_instructions(c) if s.opname == "LOAD_NAME"}


def outer_names(node: ast.AST) -> list[str]:
    """The globals and builtins that a definition or an expression reads or writes."""
    module = _compiled(node)
    names = []
    for code in nested_code(module):
        steps = list(dis.get_instructions(code))
        in_class = {"__name__", *(s.argval for s in steps if s.opname == "STORE_NAME")}
        names += [
            step.argval
            for step in steps
            if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
            or (step.opname == "LOAD_NAME" and step.argval not in in_class)
        ]
    return list(dict.fromkeys(names))


def check_imports(node: ast.AST) -> None:
    """An import statement inside a function runs where the model does."""
    for each in ast.walk(node):
        names = [alias.name for alias in each.names] if isinstance(each, ast.Import) else []
        if isinstance(each, ast.ImportFrom):
            names = ["." * each.level + (each.module or "")]
        for name in names:
            if not _is_importable_elsewhere(name.partition(".")[0]):
                raise Stuck(
                    f"imports {name}, a module of your own that won't be there; import it "
                    "outside the function, and what the kernel uses of it will travel"
                )


def _is_importable_elsewhere(top: str) -> bool:
    if top in ("", "__main__"):
        return False
    spec = importlib.util.find_spec(top)
    if spec is None:
        return True  # an optional dependency
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return not any(is_users(str(place)) for place in places)


def redirect(node: ast.AST, name: str, target: Callable[[list[str]], tuple[str, int]]) -> None:
    """Replaces each use of the outer variable `name`.

    `target` gets the attributes that follow one use, and returns the name to put in its place
    and how many of those attributes that stands for.
    """
    is_also_local = _is_bound_in(node, name)

    def new_name(attributes: list[str]) -> tuple[str, int]:
        found = target(attributes)
        if is_also_local and found != (name, 0):
            raise Stuck("is also the name of a local variable there; rename one of them")
        return found

    class Redirect(ast.NodeTransformer):
        def visit_Global(self, statement: ast.Global) -> ast.AST:
            return ast.Global([new_name([])[0] if n == name else n for n in statement.names])

        def visit_Name(self, use: ast.Name) -> ast.AST:
            return ast.Name(new_name([])[0], use.ctx) if use.id == name else use

        def visit_MatchValue(self, pattern: ast.MatchValue) -> ast.AST:
            self.generic_visit(pattern)
            if isinstance(pattern.value, ast.Name):  # which would match anything
                raise Stuck("is your own module, in a `case` pattern; compare with == instead")
            return pattern

        def visit_Attribute(self, use: ast.Attribute) -> ast.AST:
            root: ast.expr = use
            attributes: list[str] = []
            while isinstance(root, ast.Attribute):
                attributes.insert(0, root.attr)
                root = root.value
            if not (isinstance(root, ast.Name) and root.id == name):
                return self.generic_visit(use)
            # The last attribute of an assignment's target is set, not looked up.
            new, used = new_name(attributes if isinstance(use.ctx, ast.Load) else attributes[:-1])
            return ast.parse(".".join([new, *attributes[used:]]), mode="eval").body

    Redirect().visit(node)


def _is_bound_in(node: ast.AST, name: str) -> bool:
    return any(name in (*c.co_varnames, *c.co_cellvars) for c in nested_code(_compiled(node)))


def _compiled(node: ast.AST) -> CodeType:
    return compile(ast.unparse(node), "<kernel>", "exec", dont_inherit=True, optimize=0)

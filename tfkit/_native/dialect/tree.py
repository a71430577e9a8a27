"""Walking Cython's syntax tree, and the error for a line of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tfkit._errors import BuildError

Node = Any  # Cython's compiler has no type annotations

NO_PYTHON = "a native kernel runs without Python"
LOOPS = ("ForFromStatNode", "ForInStatNode", "WhileStatNode")
MUTATORS = {
    *("push_back", "push_front", "pop_back", "pop_front", "emplace", "emplace_back", "push", "pop"),
    *("insert", "erase", "clear", "resize", "reserve", "assign", "append", "swap"),
}
SOURCE_FILE = "kernel"  # what the compilers are told that a kernel's source is called


class SourceError(BuildError):
    """A fault at a line of a kernel (0 if it has none), and maybe at a column, counted from 0."""

    def __init__(self, message: str, line: int = 0, column: int | None = None) -> None:
        super().__init__(message)
        self.message, self.line, self.column = message, line, column
        self.in_signature = False


def refuse(node: Node, message: str) -> SourceError:
    """The error to raise for a node."""
    return SourceError(message, node.pos[1])


def kind(node: Node) -> str:
    """The name of a node's class."""
    return type(node).__name__


def children(node: Node) -> Iterator[Node]:
    for name in node.child_attrs or ():
        value = getattr(node, name, None)
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "child_attrs"):
                yield child


def walk(node: Node) -> Iterator[Node]:
    """A node and all under it, in the order of the source."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(list(children(node)))


def rewrite(node: Node, change: Callable[[Node], Node]) -> Node:
    """Replace each node with `change(node)`, parents before their children."""
    node = change(node)
    for name in node.child_attrs or ():
        value = getattr(node, name, None)
        if isinstance(value, list):
            value[:] = [rewrite(v, change) if hasattr(v, "child_attrs") else v for v in value]
        elif hasattr(value, "child_attrs"):
            setattr(node, name, rewrite(value, change))
    return node


def put_before(statement: Node, text: str) -> None:
    """Have a line of C++ written ahead of a statement's own."""
    generate = statement.generate_execution_code

    def generate_after_text(code: Any) -> None:
        code.putln(text)
        generate(code)

    statement.generate_execution_code = generate_after_text


def function_name(definition: Node) -> str:
    """The name of a `cdef` function."""
    declarator = definition.declarator
    while hasattr(declarator, "base"):
        declarator = declarator.base
    return str(declarator.name)


def callees(tree: Node) -> dict[str, set[str]]:
    """For each function, the functions that it may call, directly or not."""
    mentions: dict[str, set[str]] = {}
    for definition in walk(tree):
        if kind(definition) == "CFuncDefNode":
            names = mentions.setdefault(function_name(definition), set())
            for node in walk(definition.body):
                names.add(getattr(node, "attribute", None) or getattr(node, "name", ""))
    reached: dict[str, set[str]] = {}
    for name in mentions:
        found, pending = reached.setdefault(name, set()), [name]
        while pending:
            new = (mentions[pending.pop()] & mentions.keys()) - found
            found |= new
            pending += new
    return reached


def assigned(node: Node) -> list[Node]:
    """The expressions that a statement assigns to."""
    if kind(node) in ("SingleAssignmentNode", "InPlaceAssignmentNode"):
        return [node.lhs]
    if kind(node) == "CascadedAssignmentNode":
        return list(node.lhs_list)
    return [node.target] if kind(node) in ("ForFromStatNode", "ForInStatNode") else []


def plain(type_: Any) -> Any:
    """A Cython type without its reference and its `const`."""
    if type_.is_reference:
        type_ = type_.ref_base_type
    return type_.cv_base_type if type_.is_cv_qualified else type_


def dialect_class(type_: Any) -> str:
    """The name of the dialect's class that a type is, such as "In"; else empty."""
    type_ = plain(type_).resolve()
    is_ours = type_.is_cpp_class and type_.cname.startswith("tk::")
    return str(type_.cname.removeprefix("tk::")) if is_ours else ""

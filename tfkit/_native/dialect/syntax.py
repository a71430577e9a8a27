"""The dialect's changes to a kernel as parsed, before Cython knows any types."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from Cython.Compiler import ExprNodes, Nodes
from Cython.Compiler.StringEncoding import bytes_literal
from Cython.Utils import str_to_number

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._native.dialect import new_nodes as new
from tfkit._native.dialect import prange
from tfkit._native.dialect.tree import (
    NO_PYTHON,
    Node,
    callees,
    function_name,
    kind,
    refuse,
    rewrite,
    walk,
)
from tfkit.codegen._glue_signature import ELEMENT_TYPES

_USE_FAIL = f'{NO_PYTHON} and has no exceptions; call fail("message") to stop'
_USE_CIMPORT = f"{NO_PYTHON}, so it can't import; cimport from libc or libcpp"
_REFUSED = {
    "DefNode": f"{NO_PYTHON}; define functions with `cdef`",
    "LambdaNode": f"{NO_PYTHON}; define functions with `cdef`",
    "PyClassDefNode": f"{NO_PYTHON}; use `cdef struct` or `cdef cppclass`",
    "CClassDefNode": f"{NO_PYTHON}; use `cdef struct` or `cdef cppclass`",
    "ImportNode": _USE_CIMPORT,
    "FromImportStatNode": _USE_CIMPORT,
    "RaiseStatNode": _USE_FAIL,
    "ReraiseStatNode": _USE_FAIL,
    "TryExceptStatNode": _USE_FAIL,
    "TryFinallyStatNode": "`finally` would not run after a failure; keep memory in a C++ vector",
    "WithStatNode": f"{NO_PYTHON}, so it has no `with` blocks",
}
_REFUSED_CALLS = {
    "print": f"{NO_PYTHON}; use printf from libc.stdio, or fail(...)",
    "len": "use x.size or x.shape[0] for a view, and v.size() for a C++ container",
    "divmod": "divmod needs Python; use // and %",
}
_CASTS = {"int": "_int64", "float": "_double"}
_SPECIALS = (["inf"], ["-inf"], ["nan"])
# These make no difference here. Any other directive would change what the kernel means.
HARMLESS_DIRECTIVES = ("boundscheck", "wraparound", "initializedcheck", "nonecheck")
_PARALLEL = "cython.parallel"
_PACKAGES = ("libc", "libcpp", "posix", "cython")
_TYPE_NAMES = {
    **{spelling: dtype for dtype, spelling in ELEMENT_TYPES.items()},
    "int": dtypes.INT32,
    "bint": dtypes.BOOL,
}


def directive_refusal(name: str) -> str:
    return (
        f"a native kernel can't set the directive {name!r}: `//` and `%` always round as in "
        "Python, and checked=False turns index checks off"
    )


def drop_exception_clauses(tree: Node) -> None:
    """Let failures pass through every function as C++ exceptions, which Cython never sees."""
    for node in walk(tree):
        if kind(node) == "CFuncDeclaratorNode":
            node.exception_check, node.exception_value = False, None
            node.nogil = True


def _is_call(node: Node, name: str) -> bool:
    return kind(node) == "SimpleCallNode" and getattr(node.function, "name", "") == name


def _as_bytes(node: Node) -> Node:
    if kind(node) != "UnicodeNode":
        return node
    value = bytes_literal(node.value.encode("utf-8", "surrogatepass"), "utf-8")
    return ExprNodes.BytesNode(node.pos, value=value, constant_result=value)


def _literal(text: Node) -> Node:
    return new.call(text.pos, "_literal", text, new.integer(text.pos, len(text.value)))


def _text_pieces(nodes: list[Node]) -> list[Node]:
    """The arguments of `fail` or `concat`, with f-strings taken apart."""
    pieces = []
    for node in map(_as_bytes, nodes):
        if kind(node) == "JoinedStrNode":
            pieces += _text_pieces(node.values)
        elif kind(node) == "FormattedValueNode":
            if node.format_spec or node.conversion_char:
                raise refuse(node, "an f-string here takes plain {value} fields, with no format")
            pieces += _text_pieces([node.value])
        elif kind(node) == "BytesNode" and 0 in node.value:
            pieces.append(_literal(node))
        else:
            pieces.append(node)
    return pieces


def _parallel_imports(node: Node) -> dict[str, str] | None:
    """If a statement imports from cython.parallel, each local name and what it stands for."""
    if kind(node) == "FromImportStatNode":
        module, names = node.module.module_name.value, {t.name: name for name, t in node.items}
    elif kind(node) == "FromCImportStatNode":
        module, names = node.module_name, {alias or n: n for _, n, alias in node.imported_names}
    else:
        return {} if kind(node) == "CImportStatNode" and node.module_name == _PARALLEL else None
    if module == "cython" and set(names.values()) == {"parallel"}:
        return {}
    return names if module == _PARALLEL else None


def _check_cimport(node: Node) -> None:
    parts = node.module_name.split(".")
    if parts[0] not in _PACKAGES:
        raise refuse(
            node,
            f"a native kernel can cimport from {', '.join(_PACKAGES)}, not {node.module_name}; "
            "declare other C code with `cdef extern from`",
        )


def _check_function(node: Node) -> None:
    if node.overridable:
        raise refuse(node, _REFUSED["DefNode"])
    if node.api or node.visibility == "public":
        raise refuse(node, "a kernel exports nothing; drop `public` and `api`")
    kept = []
    for decorator in node.decorators or ():
        function = getattr(decorator.decorator, "function", decorator.decorator)
        name = getattr(function, "attribute", None) or getattr(function, "name", "")
        if name == "staticmethod":
            kept.append(decorator)
        elif name not in HARMLESS_DIRECTIVES:
            raise refuse(decorator, directive_refusal(name))
    node.decorators = kept or None


class _Rewriter:
    def __init__(self, tree: Node, types: Mapping[str, DType]) -> None:
        self._types = types
        self._defined = {function_name(n) for n in walk(tree) if kind(n) == "CFuncDefNode"}
        self._prange_names = {"prange"} - self._defined
        self._counter = itertools.count()
        # Brackets in these hold types, as in `pair[int, int](1, 2)`.
        self._type_brackets = {
            id(inner)
            for node in walk(tree)
            for inner in (
                walk(node)
                if kind(node) in ("TemplatedTypeNode", "SizeofVarNode")
                else walk(node.function)
                if kind(node) == "SimpleCallNode" and kind(node.function) == "IndexNode"
                else ()
            )
        }

    def __call__(self, node: Node) -> Node:
        if (imported := _parallel_imports(node)) is not None:
            if others := set(imported.values()) - {"prange", "*"}:
                raise refuse(node, f"of {_PARALLEL}, a kernel has only prange, not {min(others)}")
            self._prange_names |= imported.keys()
            return Nodes.PassStatNode(node.pos)
        if prange.is_prange(node, self._prange_names):
            raise refuse(node, "prange goes only in a loop: `for i in prange(n):`")
        if kind(node) in _REFUSED:
            raise refuse(node, _REFUSED[kind(node)])
        if kind(node) in ("CImportStatNode", "FromCImportStatNode"):
            _check_cimport(node)
        elif kind(node) == "CFuncDefNode":
            _check_function(node)
        elif kind(node) == "CFuncDeclaratorNode" and node.with_gil:
            raise refuse(node, f"{NO_PYTHON}, so it can't take the GIL")
        elif kind(node) == "MemoryViewSliceTypeNode":
            raise refuse(node, "typed memoryviews need Python; use In[T] and Out[T]")
        handler = getattr(self, f"_{kind(node)}", _as_bytes)
        return handler(node)

    def _SimpleCallNode(self, node: Node) -> Node:
        name = getattr(node.function, "name", "")
        if name in self._defined:
            return node
        if name in _REFUSED_CALLS:
            raise refuse(node, _REFUSED_CALLS[name])
        if name in ("fail", "concat"):
            node.args = _text_pieces(node.args)
        elif name == "range" and len(node.args) > 1 and kind(node.args[1]) != "IntNode":
            # Beside an unsigned stop, such as a vector's size, a negative start would be huge.
            node.args[1] = new.call(node.pos, "_index", node.args[1])
        elif name == "float" and [getattr(arg, "value", "") for arg in node.args] in _SPECIALS:
            return ExprNodes.FloatNode(node.pos, value=node.args[0].value)
        elif name in _CASTS and len(node.args) == 1:
            node.function = new.variable(node.pos, _CASTS[name])
        elif name == "String" and [kind(_as_bytes(arg)) for arg in node.args] == ["BytesNode"]:
            return _literal(_as_bytes(node.args[0]))
        return node

    def _GILStatNode(self, node: Node) -> Node:
        if node.state == "gil":
            raise refuse(node, f"{NO_PYTHON}, so it can't take the GIL")
        return self(node.body)

    def _JoinedStrNode(self, node: Node) -> Node:
        return new.call(node.pos, "concat", *_text_pieces([node]))

    _FormattedValueNode = _JoinedStrNode

    def _AssertStatNode(self, node: Node) -> Node:
        pos = node.pos
        stop = (
            new.call(pos, "fail", node.value) if node.value else new.call(pos, "_assertion_failed")
        )
        clause = Nodes.IfClauseNode(
            pos,
            condition=ExprNodes.NotNode(pos, operand=node.condition),
            body=Nodes.ExprStatNode(pos, expr=stop),
        )
        return Nodes.IfStatNode(pos, if_clauses=[clause], else_clause=None)

    def _IndexNode(self, node: Node) -> Node:
        """`x[i, j]`, which C++ lacks, is `x.row(i)[j]` with a check of the rank."""
        if kind(node.index) == "TupleNode" and node.index.args:
            if id(node) in self._type_brackets:
                return node
            *rows, node.index = indices = node.index.args
            node.base = new.method_call(
                node.pos, node.base, "_with_rank", new.integer(node.pos, len(indices))
            )
            for row in rows:
                node.base = new.method_call(node.pos, node.base, "row", row)
        return node

    def _PowNode(self, node: Node) -> Node:
        """`10 ** -3` is a float, as in Python."""
        exponent = node.operand2
        if kind(exponent) == "IntNode" and (value := str_to_number(exponent.value)) < 0:
            node.operand2 = ExprNodes.FloatNode(node.pos, value=f"{value}.0")
        return node

    def _PrimaryCmpNode(self, node: Node) -> Node:
        """`T is float` is settled now, so that the other branch need not compile."""
        dtype = self._types.get(getattr(node.operand1, "name", ""))
        if dtype is None or node.cascade or node.operator in ("<", "<=", ">", ">="):
            return node
        is_member = node.operator in ("in", "not_in") and node.operand2.is_sequence_constructor
        names = {**_TYPE_NAMES, **self._types}
        others = [
            names.get(getattr(operand, "name", ""))
            for operand in (node.operand2.args if is_member else [node.operand2])
        ]
        if None in others:
            raise refuse(node, f"compare a type attr with {', '.join(ELEMENT_TYPES.values())}")
        value = (dtype in others) == (node.operator in ("is", "==", "in"))
        return ExprNodes.BoolNode(node.pos, value=value)

    def _ForInStatNode(self, node: Node) -> Node:
        sequence = node.iterator.sequence
        if prange.is_prange(sequence, self._prange_names):
            return prange.restate(node, next(self._counter))
        if not _is_call(sequence, "range") or len(sequence.args) != 3:
            return node
        if kind(sequence.args[2]) == "IntNode":
            return node
        # Cython leaves a range with a variable step to Python.
        before = new.count_steps(node, f"_range{next(self._counter)}", *sequence.args)
        return Nodes.StatListNode(node.pos, stats=[*before, node])


def rewrite_source(tree: Node, types: Mapping[str, DType]) -> None:
    """Refuse what needs Python, and restate the rest in Cython that does not."""
    rewrite(tree, _Rewriter(tree, types))
    drop_exception_clauses(tree)
    calls = callees(tree)
    for node in walk(tree):
        if kind(node) == "CFuncDefNode" and function_name(node) in calls[function_name(node)]:
            check = Nodes.ExprStatNode(node.pos, expr=new.call(node.pos, "_check_stack"))
            node.body = Nodes.StatListNode(node.pos, stats=[check, node.body])

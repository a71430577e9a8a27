"""The dialect's changes to a kernel once it is typed: checks, and other C++ for operators."""

from __future__ import annotations

from typing import Any

from Cython.Compiler import ExprNodes, PyrexTypes

from tfkit._native.dialect.tree import (
    MUTATORS,
    NO_PYTHON,
    Node,
    SourceError,
    assigned,
    callees,
    dialect_class,
    function_name,
    kind,
    plain,
    refuse,
    walk,
)

_SEQUENCES = ("std::vector", "std::deque", "std::string", "std::array")
_ANY_INTEGER = PyrexTypes.create_typedef_type(
    "AnyInteger", PyrexTypes.c_longlong_type, "tk::AnyInteger", True
)


def _is_python(node: Node) -> bool:
    return bool(hasattr(node, "subexprs") and node.type is not None and node.type.is_pyobject)


def refuse_python_objects(tree: Node) -> None:
    """Stop at the first Python object, and name the likely cause."""
    fields = {id(node.key) for node in walk(tree) if kind(node) == "DictItemNode"}  # Point(1, 2)
    for node in walk(tree):
        if kind(node) == "CFuncDefNode":
            untyped = [arg.name for arg in node.type.args if arg.type.is_pyobject]
            if untyped or node.type.return_type.is_pyobject:
                what = f"parameter {untyped[0]!r}" if untyped else "the result"
                raise refuse(node, f"{what} needs a C type, as {NO_PYTHON}")
        elif _is_python(node) and id(node) not in fields:
            names = [n for n in walk(node) if kind(n) == "NameNode" and _is_python(n)]
            if names and getattr(names[0].entry, "is_builtin", False):
                problem = f"{names[0].name}() is Python's; use a cast, libc or a view's attributes"
            elif names:
                problem = f"{names[0].name!r} has no C type; declare it with `cdef`"
            else:
                problem = "this makes a Python object; use C types, views and String(...)"
            raise refuse(node, f"{problem} ({NO_PYTHON})")


def _holds_view(type_: Any, seen: set[int]) -> bool:
    while type_.is_ptr or type_.is_array:
        type_ = type_.base_type
    type_ = plain(type_).resolve()
    if id(type_) in seen or not (type_.is_cpp_class or type_.is_struct_or_union):
        return False
    seen.add(id(type_))
    members = [entry.type for entry in type_.scope.var_entries] if type_.scope else []
    parts = [*members, *(getattr(type_, "templates", None) or ())]
    return bool(dialect_class(type_)) or any(_holds_view(part, seen) for part in parts)


def _refuse_kept_views(scope: Any) -> None:
    state = scope.lookup_here("State")
    members = getattr(getattr(state and state.type, "scope", None), "var_entries", [])
    for entry in (*scope.var_entries, *members):
        if _holds_view(entry.type, set()):
            message = (
                f"{entry.name!r} would keep a view or a String past the call that it belongs to; "
                "copy the data into a vector or a libcpp string"
            )
            raise SourceError(message, entry.pos[1])


def _refuse_shared_writes(function: Node) -> None:
    for node in walk(function.body):
        targets = assigned(node)
        if kind(node) == "AttributeNode" and node.attribute in MUTATORS:
            targets = [node.obj]
        for target in targets:
            while kind(target) in ("IndexNode", "SliceIndexNode", "AttributeNode"):
                target = target.obj if target.is_attribute else target.base
            if target.is_name and target.entry.is_cglobal and target.entry.visibility != "extern":
                message = (
                    f"{target.name!r} is shared by every node and thread, so a kernel can't change "
                    "it; make it a member of State"
                )
                raise refuse(node, message)


def _as_string(literal: Node, target: Any) -> Node:
    maker = "tk::literal" if dialect_class(target) == "String" else "std::string"
    literal.type = PyrexTypes.c_const_char_ptr_type
    literal.calculate_result_code = lambda: f"{maker}({literal.result_code}, {len(literal.value)})"
    return literal


def _is_string(type_: Any) -> bool:
    return getattr(plain(type_), "cname", "") in ("tk::String", "std::string")


def type_string_literals(node: Node) -> Node:
    """A literal that meets a string is a string of all its bytes, made without Python."""
    if kind(node) == "CoerceFromPyTypeNode":
        if kind(node.arg) == "BytesNode" and _is_string(node.type):
            return _as_string(node.arg, node.type)
    elif kind(node) in ("SingleAssignmentNode", "PrimaryCmpNode"):
        left, right = (node.lhs, node.rhs) if assigned(node) else (node.operand1, node.operand2)
        if kind(right) == "BytesNode" and _is_string(left.type):
            _as_string(right, left.type)
    return node


def _is_bool(type_: Any) -> bool:
    return getattr(plain(type_), "typedef_name", "") == "bool"


def _emit_call(node: Node, function: str, left: str = "{}") -> None:
    node.calculate_result_code = lambda: (
        f"tk::{function}({left.format(node.operand1.result())}, {node.operand2.result()})"
    )


def _restate_operator(node: Node) -> None:
    operator, result = node.operator, node.type
    if not result.is_numeric and not result.is_enum:
        return
    declared = result.empty_declaration_code()
    if operator in ("/", "//", "%"):
        if result.is_int and (operator == "/" or (node.cdivision and result.signed)):
            raise refuse(node, "cdiv and cmod end the process on a zero divisor; use // and %")
        node.zerodivision_check, node.cdivision = False, True
    if operator in ("//", "%"):
        if result.is_complex:
            raise refuse(node, f"complex numbers have no {operator}")
        _emit_call(node, f"{'modulo' if operator == '%' else 'floor_divide'}<{declared}>")
    elif operator == "**" and result.is_int:
        _emit_call(node, f"power<{declared}>")
    elif operator in ("<<", ">>"):
        # In C a literal is 32 bits wide, which would make 1 << 40 zero.
        left = f"({declared}){{}}" if node.operand1.is_literal else "{}"
        _emit_call(node, "shift_left" if operator == "<<" else "shift_right", left)


def _may_be_negative(number: Node) -> bool:
    if isinstance(number.constant_result, int):  # Cython gives a literal its neighbour's type
        return number.constant_result < 0
    return bool(plain(number.type).signed)


def _widened(number: Node) -> Node:
    if kind(number) == "IntNode" and _may_be_negative(number):
        number = ExprNodes.IntNode(
            number.pos, value=str(number.constant_result), type=PyrexTypes.c_long_type
        )
    return ExprNodes.TypecastNode(number.pos, operand=number, type=_ANY_INTEGER)


def _order_by_value(comparison: Node) -> None:
    """C takes a negative number for a huge one, beside an unsigned one. `== -1` relies on that."""
    links = [comparison]
    while links[-1].cascade:
        links.append(links[-1].cascade)
    if not any(link.operator in ("<", "<=", ">", ">=") for link in links):
        return
    places = [(comparison, "operand1"), *((link, "operand2") for link in links)]
    places = [place for place in places if plain(getattr(*place).type).is_int]
    numbers = [getattr(*place) for place in places]
    if any(map(_may_be_negative, numbers)) and not all(plain(n.type).signed for n in numbers):
        for place, number in zip(places, numbers, strict=True):
            setattr(*place, _widened(number))


def _check_sequence_index(node: Node) -> None:
    """C arrays and C++ sequences are checked as views are."""
    base = plain(node.base.type).resolve()
    name = getattr(node.base, "name", None) or getattr(node.base, "attribute", "a sequence")
    name = name if name.isascii() else "a sequence"
    if base.is_array and base.size is not None:

        def result() -> str:
            array = node.base.result()
            size = f"sizeof({array}) / sizeof({array}[0])"
            return f'({array}[tk::Index({node.index.result()}).below({size}, "{name}")])'

        node.calculate_result_code = result
    elif base.is_cpp_class and base.cname in _SEQUENCES:
        node.calculate_result_code = lambda: (
            f'tk::item({node.base.result()}, {node.index.result()}, "{name}")'
        )


def _refuse_negative_index(node: Node) -> None:
    if kind(node) == "IndexNode":
        owner, index = node.base.type, node.index
    elif kind(node) == "SimpleCallNode" and getattr(node.function, "attribute", "") == "row":
        owner, index = node.function.obj.type, (node.args or [node])[0]
    else:
        return
    is_sequence = owner.is_array or getattr(plain(owner), "cname", "") in _SEQUENCES
    counts_up = is_sequence or dialect_class(owner) not in ("", "Shape")
    if counts_up and isinstance(index.constant_result, int) and index.constant_result < 0:
        raise refuse(node, "a negative index does not count from the end; write x[x.size - 1]")


def _contain_failures(body: Node) -> None:
    """An exception that left a destructor would end the process, and there is no call to fail."""
    generate = body.generate_execution_code

    def generate_in_try(code: Any) -> None:
        code.putln("try {")
        generate(code)
        code.putln("} catch (...) {}")

    body.generate_execution_code = generate_in_try


def apply_semantics(tree: Node, *, checked: bool) -> None:
    """Refuse what would be silently wrong, and make operators behave as Python's do."""
    _refuse_kept_views(tree.scope)
    calls = callees(tree)
    at_run_time = {"invoke", "init", *calls.get("invoke", ()), *calls.get("init", ())}
    addressed = set()  # &items[n] is a fair way to say "the end"
    for node in walk(tree):
        if not checked:
            _refuse_negative_index(node)
        if kind(node) == "CFuncDefNode":
            if function_name(node) in at_run_time:
                _refuse_shared_writes(node)
            if function_name(node) == "__dealloc__":
                _contain_failures(node.body)
            for entry in node.local_scope.var_entries:
                if entry.type.is_numeric and entry.init is None:
                    entry.init = "{}"
        elif kind(node) == "AmpersandNode":
            addressed.add(id(node.operand))
        elif kind(node) == "IndexNode" and checked and id(node) not in addressed:
            _check_sequence_index(node)
        elif kind(node) == "PrimaryCmpNode":
            _order_by_value(node)
        elif kind(node) == "TildeNode" and _is_bool(node.operand.type):
            node.calculate_result_code = lambda inverted=node.operand: f"(!{inverted.result()})"
        elif kind(node) in ("DivNode", "ModNode", "PowNode", "IntBinopNode"):
            _restate_operator(node)

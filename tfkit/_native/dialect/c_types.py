"""Where Cython's inference aims at Python's types, and a kernel needs C's."""

from __future__ import annotations

from typing import Any

from Cython.Compiler import PyrexTypes
from Cython.Utils import str_to_number

from tfkit._native.dialect.tree import Node, kind, plain, walk


def widen_literals(tree: Node) -> None:
    """Cython takes an integer past 32 bits for a Python object, unless it has a suffix."""
    for node in walk(tree):
        if kind(node) == "IntNode" and not node.longness:
            value = str_to_number(node.value)
            if -(2**63) < value < -(2**31) or 2**31 <= value < 2**64:
                node.longness, node.unsigned = "LL", "U" if value >= 2**63 else node.unsigned
                node.type = (
                    PyrexTypes.c_ulonglong_type if node.unsigned else PyrexTypes.c_longlong_type
                )


def _fits_float(entry: Any, scope: Any) -> bool:
    types = [plain(assignment.rhs.infer_type(scope)) for assignment in entry.cf_assignments]
    return all(type_.is_numeric and type_.rank <= PyrexTypes.c_float_type.rank for type_ in types)


def _keep_floats(scope: Any) -> None:
    """Cython makes a variable double once it is assigned twice, even if only with floats."""
    infer_types = scope.infer_types

    def infer_and_narrow() -> None:
        untyped = [entry for entry in scope.entries.values() if entry.type.is_unspecified]
        infer_types()
        narrowed = [entry for entry in untyped if entry.type is PyrexTypes.c_double_type]
        for entry in narrowed:
            entry.type = PyrexTypes.c_float_type
        while wide := [entry for entry in narrowed if not _fits_float(entry, scope)]:
            for entry in wide:
                entry.type = PyrexTypes.c_double_type
                narrowed.remove(entry)

    scope.infer_types = infer_and_narrow


def adjust_inference(tree: Node) -> None:
    """To be called once declarations are known, and before expressions are typed."""
    for node in walk(tree):
        if kind(node) == "CFuncDefNode":
            _keep_floats(node.local_scope)
        elif kind(node) == "PrimaryCmpNode":  # or comparing strings would give a Python object
            node.infer_type = lambda scope: PyrexTypes.c_bint_type

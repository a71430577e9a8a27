"""The C++ table of a standalone library's ops, in the layout of tfkit/exported.h."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tfkit._spec.op_spec import AttrSpec, OpSpec
from tfkit._spec.shape_rule import ShapeRule
from tfkit.codegen._cpp_text import comment, quoted

# The oldest TensorFlow that should load a library refuses a spec that names any of these.
_RECENT_DTYPES = frozenset(
    {"float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "int2", "uint2", "float4_e2m1fn"}
)


@dataclass(frozen=True)
class Row:
    name: str  # the op's name in a model
    spec: OpSpec
    rule: ShapeRule | None
    symbol: str  # of its tk_kernel


def table_source(rows: Sequence[Row], runtime: str) -> str:
    lines = ['#include "tfkit/exported.h"', ""]
    lines += [f'extern "C" const tk_kernel {s};' for s in dict.fromkeys(r.symbol for r in rows)]
    lines += ["", "namespace tk::exported {"]
    entries = []
    for k, row in enumerate(rows):
        spec = row.spec._with_doc("")
        op_def = spec._serialize()
        program, texts = row.rule.compile() if row.rule else ([], [])
        lists = {"texts": texts}
        callbacks = []
        if runtime == "tensorflow":
            lists["attrs"] = [str(_without_recent_dtypes(attr)) for attr in spec.attrs]
            lists["inputs"], lists["outputs"] = [*map(str, spec.inputs)], [*map(str, spec.outputs)]
            callbacks = [f"shape_function<{k}>", f"create<{k}>"]
        lines += ["", *comment(f"{row.name}: {row.rule.text if row.rule else 'no shape rule'}")]
        lines.append(f"static const int64_t program{k}[] = {_braced(map(str, [*program, 0]))};")
        for role, strings in lists.items():
            items = _braced([*(quoted(text.encode()) for text in strings), "nullptr"])
            lines.append(f"static const char* const {role}{k}[] = {items};")
        fields = [
            quoted(row.name.encode()),
            _braced([quoted(op_def), str(len(op_def))]),
            f"&{row.symbol}",
            f"program{k}",
            str(len(program)),
            *(f"{role}{k}" for role in lists),
            *callbacks,
        ]
        entries.append("    {" + ",\n     ".join(fields) + "},")
    lines += ["", "// Each op's name, its serialized OpDef, its kernel and its shape rule."]
    lines += ["const Op kOps[] = {", *entries, "};", f"const int kOpCount = {len(rows)};", "}"]
    return "\n".join(lines) + "\n"


def _braced(items: Iterable[str]) -> str:
    return f"{{{', '.join(items)}}}"


def _without_recent_dtypes(attr: AttrSpec) -> AttrSpec:
    if attr.kind != "type" or attr.allowed is None:
        return attr
    defaults = set(attr.default or ()) if attr.is_list else {attr.default}
    kept = tuple(d for d in attr.allowed if d not in _RECENT_DTYPES or d in defaults)
    return replace(attr, allowed=kept or attr.allowed)

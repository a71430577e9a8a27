"""What `tfkit ops` shows: ops by name, and one op's dtypes in each runtime."""

from __future__ import annotations

import difflib
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from tfkit._arrays import dtypes
from tfkit._checking.check.probes import OpProbes
from tfkit._checking.samples.attrs import COMMON_DTYPES
from tfkit._checking.samples.examples import obstacle
from tfkit._checking.samples.search import Search
from tfkit._checking.samples.space import Plan, Space
from tfkit._display import Card, Code, Drawn, Entry, Part, Section, Table, Text
from tfkit._ops import bundled, registry
from tfkit._ops.op import Op
from tfkit._runtimes.interface import LITERT, TENSORFLOW
from tfkit._spec import catalogue
from tfkit._spec.op_spec import AttrSpec
from tfkit._workers import jobs
from tfkit._workers.worker import Place

_TIMEOUT = 15.0
_LAST_KERNEL_DTYPE = dtypes.BY_NAME["uint64"]._enum  # kernels take none of the narrow ones after it


class OpList(Drawn):
    def __init__(self, text: str, names: Sequence[str], are_near_misses: bool) -> None:
        self.names, self._text, self.are_near_misses = list(names), text, are_near_misses

    def _data(self) -> list[dict[str, str]]:
        def row(name: str) -> dict[str, str]:
            own = registry.user_op(name)
            listed = None if own or name[0] == "_" else catalogue.find(name)
            spec = listed or registry.get_op(name).spec
            owners = {"yours": own, "bundled": name in bundled.MODULES}
            owners["TensorFlow"] = catalogue.has(name)
            source = ", ".join(owner for owner, has_it in owners.items() if has_it)
            return {"name": name, "source": source, "summary": spec.summary}

        return list(map(row, self.names))

    def _describe(self) -> Card:
        rows = [[row["name"], row["source"], _cut(row["summary"])] for row in self._data()]
        title = f"ops matching {self._text!r}" if self._text else "ops"
        count = "none" + "; did you mean" * bool(rows) if self.are_near_misses else str(len(rows))
        return Card(title, [Table(["name", "from", "summary"], rows)] if rows else [], count)


def _cut(text: str) -> str:
    return text if len(text) < 80 else f"{text[:77]}..."


def search_ops(text: str = "") -> OpList:
    """The ops whose names hold every word of `text`, whatever the case; or else near misses."""
    words = text[:200].lower().replace("_", "").split()
    # TensorFlow's internal ops, whose names start with an underscore, show only if asked for.
    known = [name for name in registry.op_names() if name[0] != "_" or text[:1] == "_"]
    plain = {name: name.lower().replace("_", "") for name in known}
    if names := [name for name in known if all(word in plain[name] for word in words)]:
        start = words[0] if words else ""
        return OpList(text, sorted(names, key=lambda n: not plain[n].startswith(start)), False)
    near = difflib.get_close_matches("".join(words), plain.values(), n=5)
    return OpList(text, [name for word in near for name in known if plain[name] == word], True)


@dataclass(frozen=True)
class Support:
    """One dtype of one type attr. None is "not known"."""

    attr: str
    dtype: str
    declared: bool
    tensorflow: bool | None = False
    litert: bool | None = False  # whether it runs there without TensorFlow
    how: str = ""


class DtypeTable(Drawn):
    def __init__(self, op: Op, rows: Sequence[Support], has_litert: bool) -> None:
        self.rows, self._op, self._has_litert = list(rows), op, has_litert

    def _data(self) -> dict[str, Any]:
        spec = self._op.spec
        parts = {key: [*map(str, getattr(spec, key))] for key in ("inputs", "outputs", "attrs")}
        return {
            "name": spec.name,
            "summary": spec.summary,
            **parts,
            "dtypes": [*map(asdict, self.rows)],
        }

    def _describe(self) -> Card:
        op, spec = self._op, self._op.spec
        inputs, outputs = (", ".join(map(str, args)) for args in (spec.inputs, spec.outputs))
        parts: list[Part] = [Text(spec.summary)] if spec.summary else []
        parts.append(Code(f"({inputs}) -> ({outputs})"))
        parts += [Code(str(attr)) for attr in spec.attrs if attr.kind != "type"]
        columns = ["dtype", "declared", "TensorFlow kernel", *["LiteRT"] * self._has_litert, ""]
        for attr, rows in itertools.groupby(self.rows, lambda row: row.attr):
            cells: list[list[Entry]] = [
                [
                    row.dtype,
                    _mark(row.declared, "muted"),
                    _mark(row.tensorflow, "bad") if row.declared else "",
                    *[_mark(row.litert, "warn") if row.declared else ""] * self._has_litert,
                    Text(_cut(row.how), "muted"),
                ]
                for row in rows
            ]
            table = Table(columns, cells)
            parts.append(Section(attr, [table]) if attr else table)
        return Card(op.name, parts, op._describe().subtitle)


def _mark(answer: bool | None, tone_of_no: Any) -> Text:
    if answer is None:
        return Text("?", "muted")
    return Text("yes", "good") if answer else Text("no", tone_of_no)


def dtype_table(op: Op | str, *, litert: bool = True) -> DtypeTable:
    """By dtype: what is declared, what has a TensorFlow kernel, and what runs in LiteRT.

    For TensorFlow's own op, that last takes a worker that converts and runs each dtype.
    """
    op = registry.get_op(op) if isinstance(op, str) else op
    rows = [_declared(op, attr, dtype) for attr, dtype in _dtypes(op)]
    if litert and not op._is_new:
        rows = _tried(registry.tensorflow_op(op.name) or op, rows)
    return DtypeTable(op, rows, litert or op._is_new)


def _dtypes(op: Op) -> Iterator[tuple[AttrSpec | None, Any]]:
    attrs = [attr for attr in op.spec.attrs if attr.kind == "type"]
    for attr in attrs:
        # The first attr lists the usual dtypes too, to show which of them it lacks.
        usual = COMMON_DTYPES if attr is attrs[0] or not attr.allowed else ()
        listed = {*(attr.allowed or ()), *usual}
        ordered = sorted(listed, key=lambda d: ("fciubSqh".index(d._kind), d._itemsize, d.name))
        yield from ((attr, dtype) for dtype in ordered)
    if not attrs:
        fixed = [str(arg.dtype) for arg in (*op.spec.inputs, *op.spec.outputs)]
        yield None, ", ".join(dict.fromkeys(fixed)) or "none"


def _declared(op: Op, attr: AttrSpec | None, dtype: Any) -> Support:
    """What can be told without running anything."""
    name = attr.name if attr else ""
    if attr and attr.allowed and dtype not in attr.allowed:
        return Support(name, str(dtype), False)
    chosen, how = {name: dtype} if attr else {}, ""
    narrowed, body = op._kernel_spec._attr(name), op._body_for("litert", chosen)
    if body and not (narrowed and narrowed.allowed and dtype not in narrowed.allowed):
        how = body.title
    if not op._is_new:
        has_kernel = catalogue.has_kernel(op.name, chosen) if catalogue.has(op.name) else None
        return Support(name, str(dtype), True, has_kernel, None, how and f"tfkit has a {how}")
    fixed = [arg.dtype for arg in (*op.spec.inputs, *op.spec.outputs) if arg.dtype]
    used = [*fixed, *chosen.values()]
    runs = bool(how) and all(d._enum <= _LAST_KERNEL_DTYPE and d._kind != "h" for d in used)
    in_litert = runs and all(d._lite_schema is not None for d in used)
    return Support(name, str(dtype), True, runs, in_litert, how if runs else "")


def _tried(op: Op, rows: Sequence[Support]) -> list[Support]:
    space = Space.of_op(op)
    if reason := obstacle(op, space):
        return _untried(rows, reason)
    make, modules = functools.partial(OpProbes, op), (*LITERT.imports, *TENSORFLOW.imports)
    with jobs.worker_for(make, ops=None, modules=modules, timeout=_TIMEOUT) as place:
        search = Search(space, functools.partial(place.call, "run", "tensorflow"), 0)
        if (plan := search.first()) is None:
            return _untried(rows, "no input was found that TensorFlow accepts")
        return [_try(op, row, plan, search, place) if row.declared else row for row in rows]


def _untried(rows: Sequence[Support], reason: str) -> list[Support]:
    return [replace(row, how=f"not tried: {reason}") if row.declared else row for row in rows]


def _try(op: Op, row: Support, base: Plan, search: Search, place: Place) -> Support:
    attrs = dict(base.attrs)
    if attr := op.spec._attr(row.attr):
        dtype = dtypes.as_dtype(row.dtype)
        if dtype._lite_schema is None or dtype._kind == "h":
            return replace(row, litert=False, how=f"LiteRT has no {dtype} tensors")
        attrs[attr.name] = (dtype,) * len(attrs[attr.name]) if attr.is_list else dtype
    plan = replace(base, attrs=attrs)
    sample, is_accepted = search.with_dtypes_to_suit(plan, row.attr)
    has_kernel = True if is_accepted else row.tensorflow
    if has_kernel is None and "kernel" in search.attempts[-1][1].message.lower():
        has_kernel = False
    outcome = place.call("litert_kernels", sample)
    if outcome.ok:
        return Support(
            row.attr, row.dtype, True, has_kernel, outcome.kind != "tensorflow", outcome.message
        )
    is_known = is_accepted or not has_kernel
    how = outcome.message.removeprefix(f"{op.name}: ") if is_accepted else ""
    return Support(row.attr, row.dtype, True, has_kernel, False if is_known else None, how)

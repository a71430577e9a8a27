"""Reads an experiment file into the parameters of its trials. docs/sweeps.md lists the keys."""

from __future__ import annotations

import difflib
import itertools
import math
import reprlib
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfkit._arrays.dtypes import as_dtype
from tfkit._arrays.tensor_spec import MAX_RANK
from tfkit._checking.samples.space import Space
from tfkit._checking.samples.values import STYLES
from tfkit._errors import Error, FormatError
from tfkit._ops.bodies import KINDS
from tfkit._ops.op import Op
from tfkit._ops.registry import get_op
from tfkit._runtimes.interface import MODEL_RUNTIMES, RUNTIMES
from tfkit._spec.attr_values import check_attr
from tfkit._sweeps.plan import MAX_TRIALS, Params

MAX_BYTES = 1 << 20
MAX_ELEMENTS = 1 << 31  # in one input

_AXES = ("dtypes", "shapes", "sizes", "attrs", "inputs", "styles", "kernels", "runtimes")
_TABLES = ("sizes", "attrs", "inputs")
_SETTINGS = ("imports", "op_libraries", "store", "timeout", "workers", "repeats", "seed")


@dataclass(frozen=True)
class Experiment:
    ops: Mapping[str, Mapping[str, Any]]  # each op's own axes
    axes: Mapping[str, Any]  # those of every op
    imports: list[str]
    op_libraries: list[str]
    store: str | None
    timeout: float | None
    workers: int
    repeats: int
    seed: int

    def trials(self) -> list[Params]:
        """Every trial's parameters. The ops must have been imported."""
        ops = {get_op(name): own for name, own in self.ops.items()}
        for table in _TABLES:
            known = {name for op in ops for name in _names(op)[table]}
            _check_keys(self.axes.get(table, {}), known, f"[{table}]")
        trials: list[Params] = []
        for op, own in ops.items():
            try:
                axes = dict(_op_axes(op, self.axes, own))
            except Error as error:
                raise FormatError(f"for {op.name}, {error}") from None
            if len(trials) + math.prod(map(len, axes.values())) > MAX_TRIALS:
                raise FormatError(f"an experiment has at most {MAX_TRIALS:,} trials; split it up")
            for values in itertools.product(*axes.values()):
                trials.append({"op": op, **dict(zip(axes, values, strict=True))})
        return trials


def read_experiment(content: bytes) -> Experiment:
    if len(content) > MAX_BYTES:
        raise FormatError(f"an experiment file has at most {MAX_BYTES:,} bytes")
    try:
        top = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise FormatError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"this is not TOML: {error}") from None
    _check_keys(top, ("ops", *_AXES, *_SETTINGS), "the file")
    if not top.get("ops"):
        raise FormatError('it names no op; add a line such as ops = ["Tanh"] at the top')
    ops = top["ops"]
    if not isinstance(ops, dict):
        ops = {name: {} for name in _texts(ops, "ops")}
    for name, own in ops.items():
        _check_keys(_table(own, f"ops.{name}"), _AXES, f"[ops.{name}]")
    for axes in (top, *ops.values()):
        for table in _TABLES:
            _table(axes.get(table, {}), table)
    store, timeout = top.get("store"), top.get("timeout")
    if store is not None and (not isinstance(store, str) or not store or "\0" in store):
        raise _wrong("store", "a folder's name in quotes", store)
    if timeout is not None and (type(timeout) not in (int, float) or not 0 < timeout < 1e100):
        raise _wrong("timeout", "a positive number of seconds", timeout)
    return Experiment(
        ops,
        {key: top[key] for key in _AXES if key in top},
        _texts(top.get("imports", []), "imports"),
        _texts(top.get("op_libraries", []), "op_libraries"),
        store,
        timeout,
        workers=_integer(top.get("workers", 1), "workers", 1),
        repeats=_integer(top.get("repeats", 9), "repeats", 1),
        seed=_integer(top.get("seed", 0), "seed", 0),
    )


def _names(op: Op) -> dict[str, list[str]]:
    space = Space.of_op(op)
    return {
        "sizes": list(space.symbols) if space.has_rule else [],
        "attrs": [attr.name for attr in space.attrs],
        "inputs": [arg.name for arg in space.inputs],
    }


def _op_axes(
    op: Op, shared: Mapping[str, Any], own: Mapping[str, Any]
) -> Iterator[tuple[str, list[Any]]]:
    names, given = _names(op), {"runtimes": MODEL_RUNTIMES, **shared, **own}
    if "sizes" in own and "shapes" not in own:
        given.pop("shapes", None)
    tables = {}
    for table in _TABLES:
        _check_keys(own.get(table, {}), names[table], f"[{table}]")
        common = {k: v for k, v in shared.get(table, {}).items() if k in names[table]}
        tables[table] = common | dict(own.get(table, {}))
    if tables["sizes"] and "shapes" in given:
        if "shapes" in own and "sizes" not in own:
            tables["sizes"] = {}
        else:
            raise FormatError("shapes and sizes both set the shapes of inputs; keep one of them")

    def axis(key: str, values: Any, check: Callable[[Any], Any]) -> list[Any]:
        if values == []:
            raise FormatError(f"{key} is empty; give it a value or leave it out")
        return [check(value) for value in (values if isinstance(values, list) else [values])]

    def shape(value: Any) -> Any:
        if not isinstance(value, dict):
            return _shape(value)
        _check_keys(value, names["inputs"], "a table in shapes")
        return {name: _shape(each) for name, each in value.items()}

    def size(value: Any) -> Any:
        return _shape(value) if isinstance(value, list) else _shape([value])[0]

    if "dtypes" in given:
        yield "dtype", axis("dtypes", given["dtypes"], lambda value: as_dtype(value).name)
    if "shapes" in given:
        yield "shape", axis("shapes", given["shapes"], shape)
    for name, values in tables["sizes"].items():
        yield f"sizes.{name}", axis(name, values, size)
    for attr in op.spec.attrs:
        if attr.name in tables["attrs"]:
            values = axis(attr.name, tables["attrs"][attr.name], lambda value: value)
            for value in values:
                if attr.is_list and not isinstance(value, list):
                    raise _wrong(attr.name, "a list of lists, such as [[1, 1], [2, 2]]", values)
                check_attr(attr, value)
            yield f"attrs.{attr.name}", values
    for name, values in tables["inputs"].items():
        yield f"inputs.{name}", axis(name, values, lambda value: value)
    choices = {"styles": STYLES, "kernels": [*reversed(KINDS)], "runtimes": [*RUNTIMES]}
    for key, allowed in choices.items():
        if key in given and (key != "kernels" or not op._is_stock or key in own):
            values = axis(key, given[key], lambda value: value)
            if wrong := [value for value in values if value not in allowed]:
                raise _wrong(key, f"from {list(allowed)}", wrong[0])
            yield key.removesuffix("s"), values


def _wrong(key: str, wanted: str, value: Any) -> FormatError:
    return FormatError(f"{key} must be {wanted}, not {reprlib.repr(value)}")


def _check_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            advice = f"it takes {', '.join(sorted(known)) or 'nothing here'}"
            if key in ("ops", *_AXES, *_SETTINGS):
                advice = "move that line above the first [table]"
            elif near := difflib.get_close_matches(key[:50].lower(), known, n=1):
                advice = f"did you mean {near[0]!r}?"
            raise FormatError(f"{where} has the unknown key {reprlib.repr(key)}; {advice}")


def _table(value: Any, key: str) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(key, "a table", value)
    return value


def _texts(value: Any, key: str) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise _wrong(key, "a list of names in quotes", value)
    return texts


def _integer(value: Any, key: str, least: int) -> int:
    if type(value) is not int or value < least:
        raise _wrong(key, f"an integer of {least} or more", value)
    return value


def _shape(value: Any) -> list[int]:
    if not isinstance(value, list) or not all(type(n) is int and n >= 0 for n in value):
        raise _wrong("each shape", "a list of sizes, as in shapes = [[1024], [64, 64]]", value)
    if len(value) > MAX_RANK or math.prod(n or 1 for n in value) > MAX_ELEMENTS:
        raise _wrong("each shape", f"within rank {MAX_RANK} and {MAX_ELEMENTS:,} elements", value)
    return value

"""The record of the ops that a model carries. It is JSON; docs/formats.md gives its fields."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from tfkit._errors import FormatError

VERSION = 2
SAVED_MODEL_FILE = "assets.extra/tfkit_ops.json"
TFLITE_METADATA = "tfkit_ops"
LARGEST = 256 << 20  # bytes

GRAPH_CODE = ("decomposition", "gradient")  # functions of tensors, which need TensorFlow

_SINCE_VERSION_2 = (*GRAPH_CODE, "derived", "helpers")
_DERIVABLE = ("native", "decomposition")
_KINDS = ("op", "implements", "bundled")
_NAME = re.compile(r"[A-Za-z_][\w>]*", re.ASCII)


@dataclass(frozen=True)
class ArrayData:
    dtype: str  # as in `numpy.dtype.str`
    shape: tuple[int, ...]
    data: bytes


@dataclass(frozen=True)
class PythonCode:
    """A module. Once it has run with `arrays` as `_arrays`, its global `entry` is the function."""

    source: str
    entry: str
    arrays: tuple[ArrayData, ...] = ()


@dataclass(frozen=True)
class NativeCode:
    source: str
    checked: bool


@dataclass(frozen=True)
class CarriedOp:
    name: str
    kind: str  # a new "op", a kernel that "implements" TensorFlow's, or one "bundled" with tfkit
    attrs: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stateful: bool
    shapes: str | None
    python: PythonCode | None
    native: NativeCode | None
    decomposition: PythonCode | None = None
    gradient: PythonCode | None = None
    derived: tuple[str, ...] = ()  # the kinds of body to make from the Python kernel
    helpers: tuple[CarriedOp, ...] = ()  # other ops that the graph code calls, or that theirs does

    @property
    def has_native(self) -> bool:
        return self.native is not None or "native" in self.derived

    @property
    def has_decomposition(self) -> bool:
        return self.decomposition is not None or "decomposition" in self.derived

    def kernels_only(self) -> CarriedOp:
        """All that it takes to run a node."""
        derived = tuple(kind for kind in self.derived if kind == "native")
        return replace(self, decomposition=None, gradient=None, derived=derived, helpers=())


def as_data(op: CarriedOp, *left_out: str) -> dict[str, Any]:
    """The op's fields, without those of version 2 that it doesn't use."""

    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {k: v for k, v in pairs if k not in left_out and (v or k not in _SINCE_VERSION_2)}

    return asdict(op, dict_factory=fields)


def write_record(ops: Iterable[CarriedOp]) -> bytes:
    """In version 1 where that suffices, since more readers know it."""
    entries = [*map(as_data, sorted(ops, key=lambda op: op.name))]
    is_first = all(entry.keys().isdisjoint(_SINCE_VERSION_2) for entry in entries)
    document = {"version": 1 if is_first else VERSION, "ops": entries}
    text = json.dumps(document, indent=1, default=lambda data: base64.b64encode(data).decode())
    if len(text) > LARGEST:
        raise FormatError(
            f"the kernels and their constants take over {LARGEST >> 20} MB; "
            "pass large arrays to an op as inputs"
        )
    return text.encode()


def read_record(content: bytes) -> dict[str, CarriedOp]:
    """The ops by name. Their specs, rules and code are still unchecked text."""
    try:
        if len(content) > LARGEST:
            raise ValueError(f"it is larger than {LARGEST >> 20} MB")
        document = json.loads(content)
        if not 1 <= (version := _field(document, "version", int)) <= VERSION:
            raise FormatError(
                f"its ops are in version {version} of tfkit's format, and this tfkit reads "
                f"up to version {VERSION}; upgrade tfkit"
            )
        return _by_name([_op(entry) for entry in _items(document, "ops", dict)])
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"the record of its ops is damaged ({error}); copy or save the model again"
        ) from None


def _by_name(ops: list[CarriedOp]) -> dict[str, CarriedOp]:
    if len(found := {op.name: op for op in ops}) < len(ops):
        raise ValueError("two ops have one name")
    return found


def _checked(value: Any, key: str, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{key!r} is missing or is not of type {kind.__name__}")
    if isinstance(value, str):
        value.encode()  # refuses a lone surrogate, which JSON can spell
    return value


def _field(entry: Any, key: str, kind: type) -> Any:
    return _checked(entry.get(key) if isinstance(entry, dict) else None, key, kind)


def _items(entry: Any, key: str, kind: type) -> tuple[Any, ...]:
    return tuple(_checked(item, key, kind) for item in _field(entry, key, list))


def _op(entry: dict[str, Any]) -> CarriedOp:
    name, kind = _field(entry, "name", str), _field(entry, "kind", str)
    if not _NAME.fullmatch(name) or kind not in _KINDS:
        raise ValueError(f"an op has the name {name[:80]!r} and the kind {kind[:80]!r}")
    python, decomposition, gradient = (
        None if entry.get(key) is None else _python(entry[key]) for key in ("python", *GRAPH_CODE)
    )
    native = entry.get("native")
    if kind != "bundled" and python is None and native is None and decomposition is None:
        raise ValueError(f"{name} has no kernel")
    derived = _items(entry, "derived", str) if "derived" in entry else ()
    if derived and (python is None or not set(derived).issubset(_DERIVABLE)):
        raise ValueError(f"{name} can't derive {derived!r:.80} from a Python kernel")
    op = CarriedOp(
        name,
        kind,
        _items(entry, "attrs", str),
        _items(entry, "inputs", str),
        _items(entry, "outputs", str),
        _field(entry, "stateful", bool),
        None if entry.get("shapes") is None else _field(entry, "shapes", str),
        python,
        None if native is None else _native(native),
        decomposition,
        gradient,
        derived,
        tuple(map(_op, _items(entry, "helpers", dict))) if "helpers" in entry else (),
    )
    if any(helper.helpers or helper.kind == "bundled" for helper in op.helpers):
        raise ValueError(f"a helper of {name} is bundled, or has helpers of its own")
    _by_name([op, *op.helpers])
    return op


def _python(entry: Any) -> PythonCode:
    arrays = tuple(
        ArrayData(
            _field(array, "dtype", str),
            _items(array, "shape", int),
            base64.b64decode(_field(array, "data", str), validate=True),
        )
        for array in _items(entry, "arrays", dict)
    )
    return PythonCode(_field(entry, "source", str), _field(entry, "entry", str), arrays)


def _native(entry: Any) -> NativeCode:
    return NativeCode(_field(entry, "source", str), _field(entry, "checked", bool))

"""The ops that one loaded model carries, and whether their code may run.

Reading and showing them imports neither NumPy nor a runtime.
"""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfkit._arrays.tensor_spec import format_shape
from tfkit._display import Code, Fields, Part, Section, Text
from tfkit._errors import FormatError, ModelError
from tfkit._formats import carried_ops
from tfkit._formats.carried_ops import CarriedOp, PythonCode
from tfkit._models.missing_ops import MissingOp

if TYPE_CHECKING:
    from tfkit._ops.op import Op

_KINDS = {
    "op": "a new op",
    "implements": "a kernel for TensorFlow's op",
    "bundled": "bundled with tfkit, so it needs no trust",
}


class Carried:
    def __init__(self, path: Path, content: bytes | None, *, trust_code: bool) -> None:
        """A record that can't be read stops calls, but not the reading of the model."""
        self._path = path
        self.records: dict[str, CarriedOp] = {}
        self.problem: str | None = None
        try:
            self.records = {} if content is None else carried_ops.read_record(content)
        except FormatError as error:
            self.problem = str(error)
        # What may run of each record. Without `trust_code`, that can be less than all of it.
        records = self.records.items()
        self._trusted = {n: op for n, op in records if trust_code or op.kind == "bundled"}

    @classmethod
    def of_folder(cls, folder: Path, *, trust_code: bool) -> Carried:
        file, content = folder / carried_ops.SAVED_MODEL_FILE, None
        try:
            if file.is_file():
                with file.open("rb") as stream:
                    content = stream.read(min(file.stat().st_size, carried_ops.LARGEST + 1))
        except OSError as error:
            raise FormatError(f"cannot read {file}: {error.strerror}") from None
        return cls(folder, content, trust_code=trust_code)

    def find(self, node_op: str) -> CarriedOp | None:
        record = self.records.get(node_op)
        if record is None and node_op.startswith("Flex"):
            return self.records.get(node_op[4:])
        return record

    def is_trusted(self, record: CarriedOp) -> bool:
        # Until the registry is imported, no op has been defined.
        if record.name not in self._trusted and "tfkit._ops.registry" in sys.modules:
            from tfkit._models.carried.records import part_defined_here

            if part := part_defined_here(record):
                self._trusted[record.name] = part
        return record.name in self._trusted

    def _how_to_trust(self) -> str:
        return (
            f"read it with `tfkit show {shlex.quote(str(self._path))}`, and if you trust it, pass "
            "trust_code=True (--trust-code for a command)"
        )

    def missing(self, node_op: str, nodes: int) -> MissingOp | None:
        """How an op will run, if it is carried. No carried code runs to find out."""
        if (record := self.find(node_op)) is None:
            return None
        if not self.is_trusted(record):
            remedy = f"the model carries its code, which has not run; {self._how_to_trust()}"
            return MissingOp(node_op, remedy, None, nodes)
        if record.kind == "bundled":
            return MissingOp(node_op, "runs with tfkit's bundled kernel", "bundled", nodes, False)
        kind = "native" if record.has_native else "Python"
        remedy = f"runs with the {kind} kernel that it carries"
        return MissingOp(node_op, remedy, "model", nodes, not record.has_native)

    def check_readable(self) -> None:
        if self.problem:
            raise FormatError(f"{self._path} can't be run: {self.problem}")

    def require_trust(self) -> None:
        self.check_readable()
        if names := [name for name, op in self.records.items() if not self.is_trusted(op)]:
            raise ModelError(
                f"{self._path} carries code for {', '.join(names)}; {self._how_to_trust()}"
            )

    def ops(self, *, kernels_only: bool = False) -> dict[str, Op]:
        """Runs and compiles the code that is trusted. Any other op refuses to be called.

        `kernels_only` leaves out decompositions and gradients, which import TensorFlow.
        """
        from tfkit._models.carried.records import build_op, stand_in

        self.check_readable()

        def build(record: CarriedOp) -> Op:
            if not self.is_trusted(record):
                return stand_in(record)
            part = self._trusted[record.name]
            return build_op(part.kernels_only() if kernels_only else part)

        return {name: build(record) for name, record in self.records.items()}

    def tensorflow_names(self) -> dict[str, str]:
        """What each op is to be called in this process's TensorFlow."""
        self.check_readable()
        if not self.records:
            return {}
        from tfkit._models.carried.records import tensorflow_name

        ops = {n: op for n, op in self.ops().items() if self.records[n].kind != "implements"}
        return {name: tensorflow_name(op) for name, op in ops.items()}

    def is_users(self, name: str) -> bool:
        """Whether the user's op of that name is the one that the model carries."""
        from tfkit._models.carried.records import is_record_of
        from tfkit._ops.registry import user_op

        return is_record_of(self.records[name], user_op(name))

    def register(self, *, in_tensorflow: bool) -> dict[str, Op]:
        from tfkit._models.carried.records import define_by_name

        self.require_trust()
        return define_by_name([*self._trusted.values()], in_tensorflow=in_tensorflow)

    def parts(self) -> list[Part]:
        parts: list[Part] = [Text(self.problem, "bad")] if self.problem else []
        return parts + [Section(f"carried op {n}", _parts(op)) for n, op in self.records.items()]

    def data(self) -> list[dict[str, Any]]:
        """The records as `tfkit show --json` prints them, without the arrays' bytes."""
        return [carried_ops.as_data(op, "data") for op in self.records.values()]


def _parts(op: CarriedOp) -> list[Part]:
    facts = {
        "kind": _KINDS[op.kind] + ", stateful" * op.stateful,
        "inputs": "; ".join(op.inputs),
        "outputs": "; ".join(op.outputs),
        "attrs": "; ".join(op.attrs),
        "shapes": op.shapes,
        "derived from the Python kernel": ", ".join(op.derived),
    }
    parts: list[Part] = [Fields([(label, text) for label, text in facts.items() if text])]
    functions = {
        "Python kernel": op.python,
        "decomposition": op.decomposition,
        "gradient": op.gradient,
    }
    parts += [_listing(role, code) for role, code in functions.items() if code]
    if op.native:
        title = "native kernel" + ", not bounds-checked" * (not op.native.checked)
        parts.append(Section(title, [Code(op.native.source.strip("\n"))], folded=True))
    return parts + [Section(f"helper op {each.name}", _parts(each)) for each in op.helpers]


def _listing(role: str, code: PythonCode) -> Section:
    arrays = [
        (f"_arrays[{k}]", f"{array.dtype}{format_shape(array.shape)}")
        for k, array in enumerate(code.arrays)
    ]
    parts: list[Part] = [Code(code.source.rstrip()), *([Fields(arrays)] if arrays else [])]
    return Section(f"{role} {code.entry}", parts, folded=True)

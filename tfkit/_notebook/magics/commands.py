"""What each magic does."""

from __future__ import annotations

import inspect
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from IPython.core.error import UsageError
from IPython.display import display

import tfkit
from tfkit._arrays import dtypes
from tfkit._checking.op_support import search_ops
from tfkit._display import Card, Drawn, Text
from tfkit._errors import ArgumentError, BuildError, Error, KernelError, NotFoundError
from tfkit._notebook import runs
from tfkit._notebook.magics.line_parser import Line, parse_line
from tfkit._ops import registry
from tfkit._ops.card import native_dtypes
from tfkit._ops.op import BoundOp, Op

_OP_NAME = re.compile(r"[\w>]+")
_SPEC = re.compile(r"(\w+)(\[.*\])?")


class _LineError(ArgumentError):
    """The line is malformed, so the message ends with the usage."""


@dataclass(frozen=True, repr=False)
class Note(Drawn):
    card: Card

    def _describe(self) -> Card:
        return self.card


@dataclass(frozen=True)
class Call:
    """One use of a magic."""

    shell: Any
    text: str
    variables: dict[str, Any]

    def parse(self, options: Mapping[str, bool], *, is_alone: bool = False) -> Line:
        try:
            line = parse_line(self.text, options)
        except ArgumentError as error:
            raise _LineError(str(error)) from None
        if not line.positional:
            raise _LineError("name an op")
        if is_alone and (extra := [*line.positional[1:], *line.named]):
            raise _LineError(f"{extra[0]!r} is one argument too many")
        return line

    def evaluate(self, source: str) -> Any:
        try:
            return eval(source, self.variables)
        except Exception as error:
            reason = error.msg if isinstance(error, SyntaxError) else error
            if isinstance(error, NameError) and source.isidentifier():
                reason = f"{reason}; if it is text, put it in quotes: {source!r}"
            raise ArgumentError(f"in {source!r}: {type(error).__name__}: {reason}") from None

    def evaluate_named(self, line: Line) -> dict[str, Any]:
        return {name: self.evaluate(source) for name, source in line.named.items()}

    def op(self, word: str) -> Op:
        """The op in a variable or an expression, or else the op of that name."""
        is_name = _OP_NAME.fullmatch(word)
        value = self.variables.get(word) if is_name else self.evaluate(word)
        if isinstance(value, Op | BoundOp):
            return value if isinstance(value, Op) else value.op
        if isinstance(value, str) and (not is_name or value in registry.op_names()):
            return registry.get_op(value)
        if is_name and (value is None or word in registry.op_names()):
            return registry.get_op(word)
        raise ArgumentError(
            f"{word} is a {type(value).__name__}, not an op; tfkit.op makes one of a function"
        )


def run(magic: str, help_text: str, shell: Any, text: str, local_ns: Any, *rest: Any) -> Any:
    """Runs a magic. Only an exception from the user's own kernel keeps its traceback."""
    if re.search(r"^\s*-h\s*$|(^|\s)--help\s*$", text):
        return print(help_text)
    try:
        return _COMMANDS[magic](Call(shell, text, {**shell.user_ns, **(local_ns or {})}), *rest)
    except KeyboardInterrupt as error:
        error._render_traceback_ = lambda: ["Stopped."]  # type: ignore[attr-defined]
        raise
    except _LineError as error:
        usage = next(line for line in help_text.splitlines() if line.startswith("Usage:"))
        raise UsageError(f"{error}\n{usage}") from None
    except Exception as error:
        if isinstance(error, BuildError | KernelError) or runs.is_runtimes(error):
            lines = [runs.error_text(error)]
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
        elif isinstance(error, Error):
            raise UsageError(str(error)) from None
        raise


def _op(call: Call) -> Drawn:
    word = call.parse({}, is_alone=True).positional[0]
    try:
        return call.op(word)
    except NotFoundError as error:
        if not (near := search_ops(word)).names:
            raise NotFoundError(str(error).replace("see `tfkit ops`", "search with %ops")) from None
        return Note(Card(word, near._describe().parts, "no such op; the nearest are"))


def _ops(call: Call) -> Any:
    return search_ops(call.text.strip())


def _run_op(call: Call) -> Any:
    spaced = r"(--on[ =]+)(\w+(?: *, *\w+)+)"
    call = replace(call, text=re.sub(spaced, lambda m: m[1] + m[2].replace(" ", ""), call.text))
    line = call.parse({"--on": True, "--kernel": True, "--time": False})
    op = call.op(line.positional[0])
    args, named = [call.evaluate(word) for word in line.positional[1:]], call.evaluate_named(line)
    asked = line.options.get("--on", "tensorflow").split(",")
    kernel = line.options.get("--kernel")
    runtimes = runs.runtimes_of(op, kernel) if "all" in asked else list(dict.fromkeys(asked))
    named.pop("name", None)
    inputs, attrs = op._caller.bind(args, named)
    is_timed = "--time" in line.options
    is_table = len(asked) > 1 or asked == ["all"]
    columns = {runtime: op.on(runtime, kernel=kernel) for runtime in runtimes}
    columns |= runs.with_python_kernel(op, attrs) if is_table and not kernel else {}
    done = [
        replace(runs.run(bound, inputs, attrs, seconds=0.2 * is_timed), label=label)
        for label, bound in columns.items()
    ]
    if done[0].error and all(each.error for each in done[: len(runtimes)]):
        raise done[0].error
    if is_timed:
        display(Note(Card(op.name, [runs.timing_table(done)], "one call, from NumPy to NumPy")))
    results = runs.Results(op, inputs, attrs, done)
    return results if is_table else results[asked[0]]


def _kernel(call: Call, cell: str | None) -> None:
    from tfkit.codegen._skeleton import kernel_skeleton

    line = call.parse({"--unchecked": False}, is_alone=True)
    op, is_checked = call.op(line.positional[0]), "--unchecked" not in line.options
    if op._is_stock:
        raise ArgumentError(
            f"{op.name} is TensorFlow's op; first give it a definition with "
            f"tfkit.implements({op.name!r}, shapes=...)"
        )
    if cell is None or not re.search(r"(?m)^\s*[^\s#]", cell):
        comments = f"{cell.strip()}\n" if cell and cell.strip() else ""
        source = f"%%kernel {call.text.strip()}\n{comments}{kernel_skeleton(op._kernel_spec)}"
        call.shell.set_next_input(source.rstrip(), replace=cell is not None)
        note = Card(op.name, [], "here is a skeleton; fill it in, and run it")
    else:
        op.register_native(f"\n{cell}", checked=is_checked)  # the magic's own line counts
        note = Card(op.name, [], Text(_compiled(op, is_checked), "good" if is_checked else "warn"))
    display(Note(note))


def _compiled(op: Op, is_checked: bool) -> str:
    dtypes = native_dtypes(op._kernel_spec, op._body("native"))
    taken = "; ".join(f"{k} = {', '.join(v)}" for k, v in dtypes.items())
    checks = "" if is_checked else ", without bounds checks"
    return f"native kernel compiled{f' for {taken}' if taken else ''}{checks}"


def _infer(call: Call) -> Any:
    def argument(word: str) -> Any:
        spec = _SPEC.fullmatch(word)
        is_spec = spec and spec[1] in dtypes.BY_NAME and (spec[2] or word not in call.variables)
        return word if is_spec else call.evaluate(word)

    line = call.parse({})
    word = line.positional[0]
    is_op_name = _OP_NAME.fullmatch(word) and word not in call.variables
    target: Any = call.op(word) if is_op_name else call.evaluate(word)
    if hasattr(getattr(target, "signatures", None), "_pick"):
        target = target.signatures._pick(None)
    named = {name: argument(source) for name, source in line.named.items()}
    return tfkit.infer(target, *map(argument, line.positional[1:]), **named)


def _check(call: Call) -> Any:
    line = call.parse({})
    op, named = call.op(line.positional[0]), call.evaluate_named(line)
    try:
        inspect.signature(tfkit.check).bind(op, *line.positional[1:], **named)
    except TypeError as error:
        raise _LineError(str(error)) from None
    return tfkit.check(op, **named)


def _model(call: Call) -> Any:
    path, options = re.split(r"(?:^|\s)(?=--\w)|$", call.text.strip(), maxsplit=1)
    try:
        line = parse_line(options, {"--tags": True, "--trust-code": False})
        words = [word.strip() for word in (path, *line.positional) if word]
        paths = [" ".join(shlex.split(w)) if w[0] in "'\"" else w for w in words]
    except ValueError as error:
        raise _LineError(str(error)) from None
    if len(paths) != 1 or line.named:
        raise _LineError("give one path: a SavedModel folder or a .tflite file")
    return tfkit.load(paths[0], line.options.get("--tags"), "--trust-code" in line.options)


_COMMANDS: dict[str, Callable[..., Any]] = {
    "op": _op,
    "ops": _ops,
    "run_op": _run_op,
    "kernel": _kernel,
    "infer": _infer,
    "check": _check,
    "model": _model,
}

"""The part of lowering that runs in a worker: whatever converts or runs a model."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfkit._arrays.casting import Array
from tfkit._errors import Error
from tfkit._formats.carried_ops import CarriedOp
from tfkit._formats.signature_info import SignatureInfo
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.editable import EditableModel
from tfkit._lowering.progress import Progress
from tfkit._lowering.proof import calls
from tfkit._lowering.proof.calls import Call
from tfkit._lowering.proof.cutting import without_ops
from tfkit._lowering.quirks import demote_unrunnable
from tfkit._lowering.rewriting import Rewritten, rewrite
from tfkit._lowering.sizes.fixing import InputShapes
from tfkit._lowering.stock_runner import StockRunner
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.sample_inputs import Arrays
from tfkit._ops import registry
from tfkit._runtimes.litert.stock import has_kernel
from tfkit._workers.worker import patience, show_progress

_TIMED_RUNS = 5
_TIMING_SECONDS = 0.5


@dataclass(frozen=True)
class Replay:
    """What a fresh interpreter gave for a series of calls: outputs, or the text of an error."""

    results: list[Arrays | str]
    seconds: float | None = None  # for the first call, once warm


@dataclass(frozen=True)
class Job:
    """Keeps nothing between calls, so a crash loses only one. An error of tfkit's is returned."""

    path: Path
    # Of the carried ops. The caller decides, since a worker has no source for a notebook's ops.
    trusted: Mapping[str, CarriedOp]
    progress: Progress

    def attempt(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self, method)(*arguments)
        except Error as error:
            return error

    def open(self, content: bytes, *, xnnpack: bool = True) -> LiteBackend:
        backend = LiteBackend(
            self.path,
            TfliteFile(content),
            trust_code=False,
            tensorflow_fallback=True,
            default_delegate=xnnpack,
            state="keep",
        )
        backend.carried._trusted.update(self.trusted)
        return backend

    def rewrite(
        self, content: bytes, shapes: InputShapes | None, barred: Mapping[str, str]
    ) -> Rewritten:
        carried = self.open(content).carried
        untrusted = {
            name: f"the model carries its code, which has not run; {carried._how_to_trust()}"
            for name, record in carried.records.items()
            if name not in self.trusted
            or (self.trusted[name] != record and not registry.decomposed_op(name))
        }
        with patience():
            own, barred = carried.ops(), {**untrusted, **barred}
            return rewrite(content, own=own, barred=barred, shapes=shapes, progress=self.progress)

    def runnable(self, content: bytes) -> bytes:
        """The original, with TensorFlow's op for each builtin that can't run.

        Each loop also gets its own body: LiteRT frees a list twice where two loops share one.
        """
        model = EditableModel(content)
        return model.pack() if demote_unrunnable(model) or model.had_shared_subgraphs else content

    def cut(self, content: bytes, names: Sequence[str]) -> bytes:
        return without_ops(content, names)

    def generate(self, original: bytes, key: str, fixed: bytes, has_lists: bool) -> list[Call]:
        """Calls that `original` accepts, in the shapes that `fixed` declares."""
        specs = {port.spec.name: port.spec for port in TfliteFile(fixed).signatures[key].inputs}
        backend = self.open(original, xnnpack=False)
        if _needs_xnnpack(backend):
            backend = self.open(original)
        with patience():
            run = self._bind(backend, backend.signatures[key])
        return calls.generate(key, specs, run, has_lists=has_lists)

    def replay(
        self, content: bytes, series: Sequence[Call], xnnpack: bool, is_timed: bool
    ) -> Replay:
        """A model of builtins alone runs in the stock interpreter, and any other under tfkit."""
        backend = self.open(content, xnnpack=xnnpack)
        try:
            with patience():
                stock = None if backend.missing_ops() else StockRunner(content, xnnpack=xnnpack)
                runs = {
                    c.key: self._bind(backend, backend.signatures[c.key], stock) for c in series
                }
        except (RuntimeError, ValueError, Error) as error:
            return Replay([calls.summary(error)] * len(series))
        results: list[Arrays | str] = []
        for call in series:
            try:
                results.append(runs[call.key](call.inputs))
            except Exception as error:  # a kernel may raise any class
                results.append(calls.summary(error))
        if not is_timed or isinstance(results[0], str):
            return Replay(results)
        return Replay(results, _seconds(functools.partial(runs[series[0].key], series[0].inputs)))

    @staticmethod
    def _bind(
        backend: LiteBackend, info: SignatureInfo, stock: StockRunner | None = None
    ) -> Callable[[Arrays], Arrays]:
        flat: Callable[[Sequence[Array]], list[Array]]
        if stock is None:
            flat = backend.bind(info, info.inputs)
        else:
            inputs, outputs = ([p.index or 0 for p in side] for side in (info.inputs, info.outputs))
            flat = functools.partial(stock.run, info.subgraph, inputs, outputs=outputs)

        def run(arrays: Arrays) -> Arrays:
            show_progress()
            results = flat([arrays[port.spec.name] for port in info.inputs])
            return dict(zip((port.spec.name for port in info.outputs), results, strict=True))

        return run


def _needs_xnnpack(backend: LiteBackend) -> bool:
    """Whether the model has custom nodes that only XNNPACK runs."""
    names = {node.name for node in backend.file.custom_operators}
    return not all(map(has_kernel, names - {op.name for op in backend.missing_ops()}))


def _seconds(run: Callable[[], object]) -> float | None:
    times: list[float] = []
    while len(times) < _TIMED_RUNS and sum(times) < _TIMING_SECONDS:
        start = time.perf_counter()
        try:
            run()
        except Exception:  # a model with state may refuse a repeat
            return None
        times.append(time.perf_counter() - start)
    return min(times)

"""Makes the bytes of a .tflite file that matches its source, or says why there can be none."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from tfkit._errors import ModelError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.rewriting import Rewritten
from tfkit._runtimes.litert.converter import BadConversion
from tfkit._saving.lite.float_layers import readers_of_layers, tensors_of_layers, with_float_weights
from tfkit._saving.lite.isolation import NO_LIMIT, Isolated
from tfkit._saving.lite.kept_nodes import PLUMBING, can_keep
from tfkit._saving.lite.routes import Route, find_route
from tfkit._saving.lite.verifier import LARGE_LOSS, Loss, Verifier

_USUAL_LOSS = 0.03  # a larger one may hide a fault, which the float file would show
_MOST_READERS = 4  # in a row, to look at beyond a layer that is kept float


@dataclass(frozen=True)
class Built:
    content: bytes
    route: Route
    loss: Loss
    exact: bytes | None  # the file before quantization, if that was made
    also_float: Collection[str] = ()  # layers beyond those that the user named
    lowering: Rewritten | None = None


class Builder:
    def __init__(
        self,
        conversion: Isolated,
        verifier: Verifier,
        quantize: str | None,
        keep_float: Collection[str],
    ) -> None:
        self._conversion, self._verifier = conversion, verifier
        self._quantize, self._keep_float = quantize, keep_float
        self._nodes, self._usual_route = conversion.call("reading the graph", NO_LIMIT, "survey")

    def with_flex_nodes(self) -> Built:
        """Nodes that the converter gets wrong become builtins again by way of a decomposition."""
        built = self._by_some_route(self._usual_route)
        kept = {node.op for node in built.route.kept}
        names = {n.name.removeprefix("Flex") for n in TfliteFile(built.content).custom_operators}
        kept |= {name for name in names if built.route.flex_lists and "TensorList" in name}
        if kept:
            with contextlib.suppress(ModelError):
                return self._lowered(built, barred=names - kept)
        return built

    def of_builtins(self) -> Built:
        # The converter's own tensor lists take quadratic time, and its log1p and expm1 lose all
        # precision near zero. So its way with those comes second.
        blurred = {n for n in self._nodes if n.op in ("Log1p", "Expm1") and not self._quantize}
        best, refusals = Route(self._usual_route.kept | blurred, self._has_lists), []
        for route in dict.fromkeys([best, replace(best, flex_lists=False), self._usual_route]):
            try:
                return self._lowered(self._by_some_route(route), barred=None)
            except _Refused as refusal:
                refusals.append(refusal)
        raise ModelError(min(map(str, refusals), key=lambda text: text.count("\n")))

    @property
    def _has_lists(self) -> bool:
        return any("TensorList" in node.op for node in self._nodes)

    def _by_some_route(self, first: Route) -> Built:
        try:
            return self._by(first)
        except BadConversion as error:
            problem = str(error)
        found: list[Built] = []

        def works(route: Route) -> bool:
            with contextlib.suppress(BadConversion):
                found[:] = [self._by(route)]
                return True
            return False

        if find_route(first, self._nodes, works):
            return found[0]
        ops = {node.op for node in self._nodes} - PLUMBING
        suspects = {op for op in ops if not can_keep(op)} or ops
        raise ModelError(
            f"no right .tflite file can be made: {problem}.\nKeeping ops as Flex nodes does not "
            f"help, so look to {_listed(suspects) or 'the inputs and outputs'}. A SavedModel can "
            "hold the model, and verify=False writes any file that the converter makes."
        )

    def _by(self, route: Route) -> Built:
        content, exact = self._convert(route, self._quantize), None
        if self._quantize in (None, "int8"):
            self._verifier.verify(content)
            built = Built(content, route, Loss(), content)
            return self._in_int8(built) if self._quantize else built
        if self._keep_float:
            exact = self._convert(route, None)
            content = with_float_weights(content, exact, self._keep_float)
        if (loss := self._verifier.loss(content)).share > _USUAL_LOSS:
            self._verifier.verify(exact := exact or self._convert(route, None))
        return Built(content, route, loss, exact)

    def _in_int8(self, calibrated: Built) -> Built:
        """A layer whose output is too wide for int8 is only helped if its readers are spared."""
        file = TfliteFile(calibrated.content)

        def sparing(more: list[str]) -> Built:
            step = (
                "to_int8",
                calibrated.content,
                tensors_of_layers(file, [*self._keep_float, *more]),
            )
            content = self._conversion.call("the quantizer", NO_LIMIT, *step)
            loss = self._verifier.loss(content)
            return replace(calibrated, content=content, loss=loss, also_float=more)

        built, more = sparing([]), list[str]()
        for _ in range(_MOST_READERS if self._keep_float and built.loss.share > LARGE_LOSS else 0):
            more = more + readers_of_layers(file, [*self._keep_float, *more])
            if (wider := sparing(more)).loss.share < built.loss.share / 2:
                return wider
        return built

    def _convert(self, route: Route, quantize: str | None) -> bytes:
        start, doing = time.monotonic(), "calibration" if quantize == "int8" else "the converter"
        content: bytes = self._conversion.call(doing, NO_LIMIT, "convert", route, quantize)
        self._verifier.conversion_seconds = time.monotonic() - start
        return content

    def _lowered(self, built: Built, barred: Collection[str] | None) -> Built:
        """With None for `barred`, no custom node may remain."""
        lowering = self._lower(built.content, barred or ())
        if barred is None and lowering.remaining:
            raise _Refused(str(lowering.refusal("the model")))
        if not lowering.replaced:
            return built
        exact, result = built.content, lowering
        if self._quantize:  # whose own error would hide a decomposition's
            exact = built.exact or self._convert(built.route, None)
            result = self._lower(exact, barred or ())
        try:
            self._verifier.verify(result.content)
        except BadConversion as problem:
            raise _Refused(
                f"the model is wrong once {self._culprits(exact, result)} is replaced by "
                f"builtins: {problem}.\nIf the decomposition is yours, tfkit.check finds where it "
                "differs from the kernel; if not, register_decomposition puts yours in its place."
            ) from None
        loss = self._verifier.loss(lowering.content) if self._quantize else built.loss
        return replace(built, content=lowering.content, loss=loss, lowering=lowering)

    def _lower(self, content: bytes, barred: Collection[str]) -> Rewritten:
        result: Rewritten = self._conversion.call("lowering", NO_LIMIT, "lower", content, barred)
        return result

    def _culprits(self, content: bytes, lowering: Rewritten) -> str:
        """Replaces one op at a time. Those of tensor lists can only go together."""
        names = {name.removeprefix("Flex") for name in lowering.replaced}
        lists = {name for name in names if "TensorList" in name}
        groups = [{name} for name in sorted(names - lists)] + [lists] * bool(lists)
        for group in groups if len(groups) > 1 else ():
            try:
                self._verifier.verify(self._lower(content, names - group).content)
            except BadConversion:
                return _listed(group)
        return _listed(names)


class _Refused(ModelError):
    """The file is right as converted, and can't be lowered."""


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))

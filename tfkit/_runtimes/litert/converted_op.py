"""Runs one of TensorFlow's own ops in LiteRT, as the stock converter translates it."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import tensorflow as tf

from tfkit._arrays.casting import Array
from tfkit._errors import RefusedError, UnsupportedError
from tfkit._formats.tflite.reader import Operator, TfliteFile
from tfkit._runtimes.interface import Target
from tfkit._runtimes.litert import interpreter
from tfkit._runtimes.tensorflow import adapter as tensorflow_ops
from tfkit._runtimes.tensorflow.saved_model_writer import quietly
from tfkit._spec.attr_values import encode_node
from tfkit._spec.nodes import flat_dtypes

Constants: TypeAlias = tuple[int, ...]  # the input tensors whose values are part of the model

_KEPT_MODELS = 64
_models: collections.OrderedDict[Any, bytes | UnsupportedError] = collections.OrderedDict()


class ConvertedOp:
    """A node of TensorFlow's op. It is converted for each set of shapes that it is called with.

    Many builtins exist only for a constant axis, size or filter, so where the converter finds
    none, it is asked again with more of the inputs as constants.
    """

    def __init__(
        self,
        target: Target,
        attrs: Mapping[str, Any],
        make_delegate: Callable[[], interpreter.Delegate],
        *,
        default_delegate: bool = True,
        converting: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        """Each conversion, which is slow, takes place inside `converting()`."""
        self.operators: list[Operator] = []  # of the model that ran last
        self._target, self._attrs, self._converting = target, attrs, converting
        self._dtypes = flat_dtypes(target.spec.inputs, attrs)
        self._node = encode_node(target.spec, attrs)
        self._constants: Constants | None = None  # settled by the first call that works

        @functools.lru_cache(maxsize=8)
        def start(model: bytes) -> interpreter.FlatRunner:
            return interpreter.FlatRunner(
                lambda: interpreter.make_interpreter(
                    make_delegate(), default_delegate=default_delegate, model_content=model
                )
            )

        self._start = start

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        spec = self._target.spec
        for dtype in flat_dtypes((*spec.inputs, *spec.outputs), self._attrs):
            if dtype._lite_schema is None or dtype._kind == "h":
                raise UnsupportedError(f"{spec.name}: LiteRT takes and gives no {dtype} tensors")
        problems: list[UnsupportedError] = []
        for constants, model in self._conversions(arrays, problems):
            fed = [array for position, array in enumerate(arrays) if position not in constants]
            try:
                outputs = self._start(model)(fed)
            except (RuntimeError, ValueError) as error:
                if isinstance(error, RefusedError):
                    raise
                reason = " ".join(re.sub(r"\S+\.(cc|h):\d+ ", "", str(error)).split())
                problems.append(UnsupportedError(f"LiteRT cannot run this {spec.name}: {reason}"))
                continue
            self._constants, self.operators = constants, _operators(model)
            return outputs
        raise problems[0]

    def _conversions(
        self, arrays: Sequence[Array], problems: list[UnsupportedError]
    ) -> Iterator[tuple[Constants, bytes]]:
        """Models made of builtins come first. The converter's refusals go into `problems`."""
        with_custom_nodes = []
        choices = self._choices(arrays) if self._constants is None else [self._constants]
        for constants in choices:
            model = self._model(arrays, constants)
            if isinstance(model, UnsupportedError):
                problems.append(UnsupportedError(*model.args))
            elif any(node.custom_name for node in _operators(model)):
                with_custom_nodes.append((constants, model))
            else:
                yield constants, model
        yield from with_custom_nodes[:1]

    def _choices(self, arrays: Sequence[Array]) -> list[Constants]:
        """One input is never a constant, or the converter would work out the result itself."""
        positions = range(len(arrays))
        is_integer = [dtype._kind in "iu" for dtype in self._dtypes]
        data = max(
            positions,
            key=lambda k: (not is_integer[k], is_integer[k] and arrays[k].size),
            default=0,
        )
        others = tuple(position for position in positions if position != data)
        return list(
            dict.fromkeys(
                [(), tuple(position for position in others if is_integer[position]), others]
            )
        )

    def _model(self, arrays: Sequence[Array], constants: Constants) -> bytes | UnsupportedError:
        values = [
            (
                position,
                arrays[position].tobytes()
                if arrays[position].dtype != object
                else (*arrays[position].flat,),
            )
            for position in constants
        ]
        key = self._target, self._node, *(array.shape for array in arrays), *values
        model = _models.pop(key, None) or self._convert(arrays, constants)
        _models[key] = model
        if len(_models) > _KEPT_MODELS:
            _models.popitem(last=False)
        return model

    def _convert(self, arrays: Sequence[Array], constants: Constants) -> bytes | UnsupportedError:
        specs = [
            tf.TensorSpec(array.shape, dtype._enum)
            for position, (array, dtype) in enumerate(zip(arrays, self._dtypes, strict=True))
            if position not in constants
        ]

        def node(*tensors: Any) -> Any:
            fed = iter(tensors)
            inputs = [
                a if position in constants else next(fed) for position, a in enumerate(arrays)
            ]
            return tensorflow_ops.call(self._target, inputs, self._attrs, None)

        function = tf.function(node, autograph=False).get_concrete_function(*specs)
        try:
            with self._converting(), quietly():
                # Without a trackable object the converter keeps the order of inputs and outputs.
                converter = tf.lite.TFLiteConverter([function])
                converter.allow_custom_ops = True
                return bytes(converter.convert())
        except Exception as error:  # the converter's own class is private
            found = re.search(r"error: (.*)", str(error))
            reason = found[1] if found else error
            return UnsupportedError(
                f"the converter refuses this {self._target.spec.name}: {reason}"
            )


@functools.lru_cache(maxsize=8)
def _operators(model: bytes) -> list[Operator]:
    return TfliteFile(model).operators_from(0)


prepare = ConvertedOp

"""Converts a SavedModel with the stock converter, so that no attr of a custom op is lost.

The converter keeps a whole NodeDef only for a Flex node. So tfkit's ops are converted as Flex
nodes, and rewritten afterwards as ordinary custom nodes that hold the NodeDef too.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from flatbuffers import flexbuffers
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert import deduplicate_readonly_buffers, mlir_quantize
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.tools import flatbuffer_utils

from tfkit._core.kernels.host import guess_lite_attrs
from tfkit._errors import ModelError, UnsupportedError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._runtimes.litert.interpreter import Delegate, kernel_errors
from tfkit._spec import catalogue
from tfkit._spec.attr_values import encode_node
from tfkit._spec.op_spec import AttrSpec, OpSpec
from tfkit._spec.stored_attrs import decode_attr

Samples = Callable[[], Iterator[tuple[str, dict[str, Any]]]]  # a signature's key, and its inputs

_FIX_SHAPES = "give every input a fixed shape"
_ADD_CUSTOM = "_ZN6tflite17MutableOpResolver9AddCustomEPKcPK18TfLiteRegistrationi"
_ARITHMETIC = [getattr(schema.BuiltinOperator, name) for name in ("ADD", "SUB", "MUL", "DIV")]


def convert(
    folder: Path,
    keys: Collection[str],
    own_ops: Collection[str],
    quantize: str | None,
    samples: Samples | None,
    delegate: Delegate,
) -> bytes:
    """`delegate` supplies the kernels with which `samples` are run."""
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), signature_keys=list(keys))
    target, flex = converter.target_spec, {*own_ops, *catalogue.names()}
    sets = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    _set(target, supported_ops=sets, experimental_select_user_tf_ops=flex)
    _set(target, supported_types=[tf.float16] if quantize == "float16" else [])
    _set(converter, optimizations=[tf.lite.Optimize.DEFAULT] if quantize else [])
    _set(converter, allow_custom_ops=True)
    if samples:
        names = [f"Flex{name}".encode() for name in flex]
        _set(target, _experimental_custom_op_registerers=[_registerer(names, delegate)])
        _set(converter, representative_dataset=samples, _experimental_calibrate_only=True)
    with _explaining(), kernel_errors():
        try:
            content = bytes(converter.convert())
        except ConverterError as error:
            if "_experimental_lower_tensor_list_ops" not in str(error):
                raise
            _set(converter, _experimental_lower_tensor_list_ops=False)
            content = bytes(converter.convert())
        content = _to_int8(content) if samples else content
    _check_constants(content)
    return content


def _set(holder: Any, **fields: Any) -> None:
    """Plain assignment would take a field that TensorFlow has renamed, and have no effect."""
    if unknown := fields.keys() - vars(holder).keys():
        raise UnsupportedError(f"the converter of TensorFlow {tf.__version__} lacks {min(unknown)}")
    vars(holder).update(fields)


def _to_int8(calibrated: bytes) -> bytes:
    """The quantizer crashes the process on an infinite range, such as that of log(0)."""
    for subgraph in flatbuffer_utils.convert_bytearray_to_object(calibrated).subgraphs:
        for tensor in subgraph.tensors or ():
            ends = [getattr(tensor.quantization, end, None) for end in ("min", "max")]
            if any(end is not None and np.isinf(end).any() for end in ends):
                raise ModelError(
                    f"{tensor.name.decode()} is infinite on a calibration sample, which int8 "
                    "can't hold; keep it finite, as in log(x + 1e-6), or use quantize='dynamic'"
                )
    return bytes(deduplicate_readonly_buffers(mlir_quantize(calibrated)))


def _check_constants(content: bytes) -> None:
    """Expanding Lgamma for an unknown size, the converter makes empty constants, and succeeds."""
    file = TfliteFile(content)
    for node in (n for index in range(file.subgraph_count) for n in file.operators(index)):
        if node.builtin_code in _ARITHMETIC and (result := node.outputs[0]) and result.shape:
            for operand in filter(None, node.inputs):
                if (0, None) in zip((operand.shape or ())[::-1], result.shape[::-1], strict=False):
                    raise ModelError(
                        f"the converter left {operand.name} empty, so the file could not run; "
                        f"{_FIX_SHAPES}"
                    )


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"tensorflow\.lite")
        try:
            yield
        except (ConverterError, RuntimeError) as error:
            reasons = dict.fromkeys(re.findall(r"error: (?:loc\(.*\): )?(.*)", str(error)))
            reason = ("; ".join(reasons) or str(error))[:2000]
            if re.search(r'"arith.constant".*-> tensor<[^>]*\?', str(error)):
                reason = f"it made a constant of unknown size; {_FIX_SHAPES}"
            raise ModelError(f"the converter refuses the model: {reason}") from error


def _registerer(names: list[bytes], delegate: Delegate) -> Callable[[int], None]:
    """The calibrator takes no delegate, only a resolver to add ops to. It keeps `names`."""
    try:
        add_custom = ctypes.CDLL("libtensorflow_cc.so.2", os.RTLD_NOLOAD)[_ADD_CUSTOM]
    except (OSError, AttributeError):
        raise UnsupportedError(
            f"TensorFlow {tf.__version__} can't be given kernels to calibrate with; use "
            "quantize='dynamic' or 'float16'"
        ) from None
    add_custom.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int]

    def add_all(resolver: int) -> None:
        registration = delegate._flex_registration()
        for name in names:
            add_custom(resolver, name, registration, 1)

    return add_all


class Rewriter:
    """Edits a converted model. The schema is TensorFlow's, so that no field of its is lost."""

    def __init__(self, content: bytes) -> None:
        self._model = flatbuffer_utils.convert_bytearray_to_object(content)
        if any(buffer.offset > 1 for buffer in self._model.buffers):
            raise ModelError("a .tflite file that carries ops must be under 2 GB")

    def make_plain(self, specs: Mapping[str, OpSpec]) -> None:
        """Turns the Flex nodes of these ops into custom nodes with the ops' plain names."""
        changed = {}
        for index, code in enumerate(self._model.operatorCodes or ()):
            if spec := specs.get((code.customCode or b"").decode().removeprefix("Flex")):
                code.customCode, changed[index] = spec.name.encode(), spec
        for subgraph in self._model.subgraphs:
            for node in subgraph.operators or ():
                if spec := changed.get(node.opcodeIndex):
                    options = _options(spec, guess_lite_attrs(bytes(node.customOptions))[0])
                    node.customOptions = np.frombuffer(options, np.uint8)

    def add_metadata(self, name: str, data: bytes) -> None:
        buffer, entry = schema.BufferT(), schema.MetadataT()
        buffer.data = np.frombuffer(data, np.uint8)
        entry.name, entry.buffer = name, len(self._model.buffers)
        self._model.buffers.append(buffer)
        self._model.metadata = [*(self._model.metadata or ()), entry]

    def content(self) -> bytes:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self._model))


def _options(spec: OpSpec, node_def: bytes) -> bytes:
    """The map that the converter would write, for other people's kernels, and the exact attrs."""
    stored = tf.compat.v1.NodeDef.FromString(node_def).attr
    attrs = {
        attr.name: decode_attr(stored[attr.name].SerializeToString())
        if attr.name in stored
        else attr.default
        for attr in spec.attrs
    }
    plain = {attr.name: _plain(attr, attrs[attr.name]) for attr in spec.attrs}
    options = {name: value for name, value in plain.items() if value is not None}
    return bytes(flexbuffers.Dumps({**options, "_tfkit_attrs": encode_node(spec, attrs)}))


def _plain(attr: AttrSpec, value: Any) -> Any:
    """None for a value that a flexbuffer has no usual form for."""
    items = list(value) if attr.is_list else [value]
    if attr.kind == "type":
        items = [dtype._lite_schema for dtype in items]
    elif attr.kind == "string":
        texts = [item.decode(errors="replace") for item in items]
        items = [t if t.encode() == item else None for t, item in zip(texts, items, strict=True)]
    elif attr.kind not in ("int", "float", "bool"):
        return None
    return None if None in items else items if attr.is_list else items[0]

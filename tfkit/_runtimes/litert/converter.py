"""Runs the stock converter, calibrator and quantizer. Any of them can crash the process."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.convert import deduplicate_readonly_buffers, mlir_quantize
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2
from tensorflow.lite.tools import flatbuffer_utils

from tfkit._errors import ModelError, UnsupportedError
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._runtimes.litert.interpreter import Delegate, kernel_errors
from tfkit._spec import catalogue

Samples = Callable[[], Iterator[tuple[str, dict[str, Any]]]]  # a signature's key, and its inputs

_FIX_SHAPES = "give every input a fixed shape"
_ADD_CUSTOM = "_ZN6tflite17MutableOpResolver9AddCustomEPKcPK18TfLiteRegistrationi"
_ARITHMETIC = [getattr(schema.BuiltinOperator, name) for name in ("ADD", "SUB", "MUL", "DIV")]


class BadConversion(ModelError):
    """The converter failed, or its file is wrong. Converting in another way may work."""


def convert(
    folder: Path,
    keys: Collection[str],
    own_ops: Collection[str],
    *,
    quantize: str | None = None,
    calibration: tuple[Samples, Delegate] | None = None,
    flex_lists: bool = False,
) -> bytes:
    """For "int8" the file is still float, with the ranges that `to_int8` needs.

    `calibration` holds the samples to measure those on, and the kernels to run them with.
    """
    # `from_saved_model` gives this too, after loading the whole model only to check the keys.
    converter = TFLiteSavedModelConverterV2(str(folder), {tf.saved_model.SERVING}, list(keys))
    target, flex = converter.target_spec, {*own_ops, *catalogue.names()}
    sets = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    _set(target, supported_ops=sets, experimental_select_user_tf_ops=flex)
    _set(target, supported_types=[tf.float16] if quantize == "float16" else [])
    _set(converter, optimizations=[tf.lite.Optimize.DEFAULT] if quantize else [])
    _set(converter, allow_custom_ops=True, _experimental_lower_tensor_list_ops=not flex_lists)
    # Only the quantizer needs an infinite constant to become the largest float.
    _set(converter, canonicalizing_inf_as_min_max_float=bool(quantize))
    if calibration:
        samples, delegate = calibration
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
    _check_constants(content)
    return content


def _set(holder: Any, **fields: Any) -> None:
    """Plain assignment would take a field that TensorFlow has renamed, and have no effect."""
    if unknown := fields.keys() - vars(holder).keys():
        raise UnsupportedError(f"the converter of TensorFlow {tf.__version__} lacks {min(unknown)}")
    vars(holder).update(fields)


def to_int8(calibrated: bytes, float_tensors: Collection[str] = ()) -> bytes:
    """The nodes that write `float_tensors` are left as they are."""
    # The quantizer crashes on an infinite range, such as that of log(0).
    for subgraph in flatbuffer_utils.convert_bytearray_to_object(calibrated).subgraphs:
        for tensor in subgraph.tensors or ():
            ends = [getattr(tensor.quantization, end, None) for end in ("min", "max")]
            if any(end is not None and np.isinf(end).any() for end in ends):
                raise ModelError(
                    f"{tensor.name.decode()} is infinite on a calibration sample, which int8 "
                    "can't hold; keep it finite, as in log(x + 1e-6), or use quantize='dynamic'"
                )
    with _explaining():
        quantized = mlir_quantize(calibrated, denylisted_nodes=list(float_tensors))
    return bytes(deduplicate_readonly_buffers(quantized))


def _check_constants(content: bytes) -> None:
    """Expanding Lgamma for an unknown size, the converter makes empty constants, and succeeds."""
    file = TfliteFile(content)
    for node in (n for index in range(file.subgraph_count) for n in file.operators(index)):
        if node.builtin_code in _ARITHMETIC and (result := node.outputs[0]) and result.shape:
            for operand in filter(None, node.inputs):
                if (0, None) in zip((operand.shape or ())[::-1], result.shape[::-1], strict=False):
                    raise BadConversion(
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
            raise BadConversion(f"the converter refuses the model: {reason}") from error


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

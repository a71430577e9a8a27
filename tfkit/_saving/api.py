"""`tfkit.save`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfkit._errors import ArgumentError, ModelError
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._saving import paths

_QUANTIZE = (None, "dynamic", "float16", "int8")
_OTHER_FORMATS = (".keras", ".h5", ".hdf5", ".pb", ".pbtxt", ".onnx", ".lite")


def save(
    fn: Any,
    path: str | os.PathLike[str],
    *,
    inputs: Any = None,
    quantize: str | None = None,
    calibration: Any = None,
    keep_float: Iterable[str] = (),
    builtins_only: bool = False,
    verify: bool = True,
) -> Path:
    """Writes a standard SavedModel or .tflite file that carries the tfkit ops that it uses.

    A .tflite file is first run against its source. Where the converter is wrong, the op takes
    another route, or the model is refused. If saving fails, whatever was at `path` stays
    as it was.

    Parameters
    ----------
    fn : op, function, tf.Module, Keras model, or a dict of them by signature key
    path
        A name that ends in ``.tflite``, or else a folder for a SavedModel.
    inputs : dict, optional
        Each input's spec, such as ``{"x": "float32[?, 3]"}``; or such a dict for each signature
        key. A Keras model and a function with an ``input_signature`` need none.
    quantize : {"dynamic", "float16", "int8"}, optional
        Post-training quantization of a .tflite file. Inputs, outputs and custom ops stay float.
    calibration : iterable, optional
        For "int8": typical inputs, each a dict of arrays; or such an iterable for each key.
    keep_float : iterable of str, optional
        The layers to leave unquantized, named as ``compare(layers=True)`` names them.
    builtins_only : bool
        Whether to replace every Flex and custom node of a .tflite file by LiteRT's own ops, so
        that it runs with nothing installed. An error lists the ops for which that can't be done.
    verify : bool
        False skips running a .tflite file against its source.

    Returns
    -------
    pathlib.Path
        The absolute path.

    Examples
    --------
    >>> path = tfkit.save(lambda x: {"y": 2 * x}, "m.tflite", inputs={"x": "float32[?]"})
    >>> tfkit.load(path).signatures["serving_default"](x=[1, 2])
    {'y': array([2., 4.], dtype=float32)}
    """
    target = paths.as_path(path, "the second argument of tfkit.save")
    is_lite = target.suffix.lower() == ".tflite"
    try:
        _check_options(target, is_lite, quantize, calibration)
        _check_switches(is_lite, builtins_only=builtins_only, verify=verify)
        layers = _layer_names(keep_float, quantize)
        import_tensorflow()
        if is_lite:
            from tfkit._saving.lite.file_writer import Options, write_tflite

            options = Options(quantize, calibration, layers, builtins_only, verify)
            write_tflite(fn, inputs, target, options)
        else:
            from tfkit._saving.model_writer import write_saved_model

            write_saved_model(fn, inputs, target)
    except OSError as error:
        raise ModelError(f"cannot save {target}: {error.strerror or error}") from error
    return target


def _check_switches(is_lite: bool, **switches: Any) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise ArgumentError(f"{name} must be True or False, not {value!r:.80}")
    if switches["builtins_only"] and not is_lite:
        raise ArgumentError("builtins_only= is for a path that ends in .tflite")


def _layer_names(keep_float: Any, quantize: str | None) -> list[str]:
    is_several = isinstance(keep_float, Iterable) and not isinstance(keep_float, str)
    names = list(keep_float) if is_several else [keep_float] * (keep_float is not None)
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"keep_float takes layers' names, as in ['dense_1'], not {names!r:.80}")
    if names and not quantize:
        raise ArgumentError("keep_float= goes with quantize=; without that, every layer is float")
    return names


def _check_options(target: Path, is_lite: bool, quantize: Any, calibration: Any) -> None:
    if not isinstance(quantize, str | None) or quantize not in _QUANTIZE:
        raise ArgumentError(f"quantize must be one of {_QUANTIZE}, not {quantize!r}")
    if quantize and not is_lite:
        raise ArgumentError("quantize= is for a path that ends in .tflite, not for a SavedModel")
    if (quantize == "int8") != (calibration is not None):
        raise ArgumentError(
            "quantize='int8' and calibration= go together: it measures ranges on typical inputs, "
            "as in calibration=[{'x': array}, ...]. quantize='dynamic' needs none"
        )
    if target.suffix.lower() in _OTHER_FORMATS:
        raise ArgumentError(
            f"tfkit.save writes a SavedModel folder or a .tflite file, not a {target.suffix} file"
        )
    if not is_lite:
        paths.check_replaceable(target)
    elif target.is_dir():
        raise ArgumentError(f"{target} is a folder; remove it, or choose another name")

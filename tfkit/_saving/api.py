"""`tfkit.save`."""

from __future__ import annotations

import os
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
) -> Path:
    """Writes a standard SavedModel or .tflite file that carries the tfkit ops that it uses.

    If it fails, whatever was at `path` stays as it was.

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

    Returns
    -------
    pathlib.Path
        The absolute path.

    Examples
    --------
    >>> tfkit.save(lambda x: {"y": one_pole(x, pole=0.9)}, "m.tflite", inputs={"x": "float32[?]"})
    """
    target = paths.as_path(path, "the second argument of tfkit.save")
    is_lite = target.suffix.lower() == ".tflite"
    try:
        _check_options(target, is_lite, quantize, calibration)
        import_tensorflow()
        from tfkit._saving import model_writer

        if is_lite:
            model_writer.write_tflite(fn, inputs, target, quantize, calibration)
        else:
            model_writer.write_saved_model(fn, inputs, target)
    except OSError as error:
        raise ModelError(f"cannot save {target}: {error.strerror or error}") from error
    return target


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

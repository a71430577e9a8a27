"""Reads the description of the model in a .keras or .h5 file, and finds the code in it.

This imports neither Keras nor TensorFlow, and runs nothing.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from tfkit._errors import FormatError
from tfkit._formats.archives import Allowance, open_archive

# The parts of Keras that models are made of. Others, such as keras.utils, can write files.
_HARMLESS_MODULES = re.compile(
    r"tfkit\.keras|(tf_)?keras((\.src)?(\.legacy)?\.(activations|applications|backend"
    r"|constraints|dtype_policies|engine|initializers|layers|losses|metrics|mixed_precision|models"
    r"|ops|optimizers|quantizers|regularizers)(\.\w+)*)?"
)
# Keras's own layers that run something else: a pickle, another framework, a model on the disk.
_RUNS_CODE = frozenset({"__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"})
_UNUSED_KERNEL = "groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint"
_GONE = {
    **dict.fromkeys(("LSTM", "GRU", "SimpleRNN", "RNN", "ConvLSTM2D"), ("time_major",)),
    **dict.fromkeys(("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"), ("groups",)),
    **{f"{kind}Conv{n}D": _UNUSED_KERNEL for kind in ("Depthwise", "Separable") for n in (1, 2)},
}
_DEFAULTS = {"groups": 1, "time_major": False}
_PRINT_CONFIG = """
import h5py, signal, sys
def read_attrs(name, item):
    signal.setitimer(signal.ITIMER_VIRTUAL, 2)  # ends this process after two seconds of work
    dict(item.attrs)
read_attrs("/", file := h5py.File(sys.stdin.buffer, "r"))
file.visititems(read_attrs)
text = file.attrs.get("model_config", "null")
sys.stdout.buffer.write(text.encode() if isinstance(text, str) else text)
"""


@dataclass(frozen=True)
class KerasFile:
    config: dict[str, Any] | None  # None if the file holds no model
    suffix: str  # the one by which Keras knows this format
    stamp: tuple[int, int]

    def layers_with_code(self) -> list[str]:
        return list(dict.fromkeys(layer for layer, part in self._parts() if _is_code(part)))

    def foreign_names(self) -> dict[str, str]:
        """The classes and functions from outside Keras: each one's module, by its name."""
        found = {}
        for _, part in self._parts():
            module = str(part.get("module") or "keras")
            is_function = part["class_name"] == "function"
            name = str(part.get("config" if is_function else "class_name"))
            # Keras gives "builtins" as the module of its activations, and never imports it.
            is_own = _HARMLESS_MODULES.fullmatch(module) or (is_function and module == "builtins")
            if not is_own or "." in name:  # a dotted name could lead out of the module
                found[name if is_function else str(part.get("registered_name") or name)] = module
        return found

    def drop_keras_2_defaults(self) -> bool:
        """Take out of `config` the options that change nothing, and that Keras 3 refuses."""
        found = [
            (own, key)
            for kind, own in self._options()
            for key in _GONE.get(kind, ())
            if key in own and (own[key] in (None, _DEFAULTS.get(key)) or "initializer" in key)
        ]
        for own, key in found:
            del own[key]
        return bool(found)

    def has_old_hard_sigmoid(self) -> bool:
        """Keras 3 loads Keras 2's, and gives it another slope."""
        options = [own for _, own in self._options()]
        is_old = any("batch_input_shape" in own for own in options)
        return is_old and any("hard_sigmoid" in own.values() for own in options)

    def _options(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for _, part in self._parts():
            if isinstance(own := part.get("config"), dict):
                yield str(part["class_name"]), own

    def _parts(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each object that Keras would make, with the name of the layer that it is in."""
        pending: list[tuple[str, Any]] = [("?", self.config)]
        while pending:
            layer, value = pending.pop()
            if isinstance(value, list):
                pending += [(layer, item) for item in reversed(value)]
            elif isinstance(value, dict):
                if "class_name" in value:
                    if isinstance(own := value.get("config"), dict):
                        layer = str(own.get("name", layer))
                    yield layer, value
                pending += [(layer, item) for item in value.values()]


def _is_code(part: dict[str, Any]) -> bool:
    kinds = {str(part.get(key)).rpartition(">")[2] for key in ("class_name", "registered_name")}
    if "Lambda" not in kinds:
        return not _RUNS_CODE.isdisjoint(kinds)
    # A Lambda layer may only name a function. Keras 2 marked its bytecode in other keys.
    own = part["config"] if isinstance(part.get("config"), dict) else {}
    function = own.get("function")
    is_named = isinstance(function, dict) and function.get("class_name") == "function"
    return not is_named or any(key.endswith("_type") for key in own)


def read_archive(stream: IO[bytes], stamp: tuple[int, int]) -> KerasFile:
    with open_archive(stream) as archive:
        if "config.json" not in archive.namelist():
            return KerasFile(None, ".keras", stamp)
        text = Allowance(stamp[0]).read(archive, archive.getinfo("config.json"))
    return KerasFile(_parse(text), ".keras", stamp)


def read_hdf5(stream: IO[bytes], stamp: tuple[int, int]) -> KerasFile:
    """In a child process, since the HDF5 library loops for ever on some damaged files."""
    os.lseek(stream.fileno(), 0, os.SEEK_SET)
    command = [sys.executable, "-P", "-c", _PRINT_CONFIG]
    done = subprocess.run(command, stdin=stream, capture_output=True, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FormatError(reason[:200] or "HDF5 could not finish reading it")
    return KerasFile(_parse(done.stdout), ".h5", stamp)


def _parse(text: bytes) -> dict[str, Any] | None:
    try:
        config = json.loads(text)
    except (ValueError, RecursionError):
        raise FormatError("its model's description is not JSON") from None
    if not isinstance(config, dict) or "class_name" not in config:
        return None
    config.pop("compile_config", None)  # the loss and the optimizer are never loaded
    return config

"""Runs a .keras or .h5 file: Keras loads it, and it is exported to a scratch SavedModel."""

from __future__ import annotations

import importlib
import json
import re
import shutil
import tempfile
import warnings
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfkit._errors import Error, ModelError
from tfkit._formats.keras_file import KerasFile
from tfkit._formats.saved_model.reader import SavedModelFile, read_graphs
from tfkit._models.backends.base import StateChoice
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.carried.keras_ops import providing, record_in
from tfkit._models.carried.trust import Carried
from tfkit._runtimes.stderr import import_tensorflow

_TRUST = "pass trust_code=True (--trust-code for a command)"
_KERAS_2 = "load it with the tf_keras package, and export a SavedModel with model.export(folder)"


class _Scratch:
    """A folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tfkit-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class KerasBackend(SavedModelBackend):
    origin = "keras"

    def __init__(
        self, path: Path, file: KerasFile, *, trust_code: bool, state: StateChoice = None
    ) -> None:
        assert file.config
        if (layers := file.layers_with_code()) and not trust_code:
            raise ModelError(
                f"{path} holds Python code, in {', '.join(map(repr, layers))}, and Keras runs it "
                f"as it loads the model; if you trust the file, {_TRUST}"
            )
        carried = Carried(path, record_in(file.config), trust_code=trust_code)
        self._scratch = _Scratch()
        folder = self._scratch.path / "exported"
        model = _load(path, _for_keras(path, file, self._scratch.path), file, carried, trust_code)
        _export(path, model, file, carried, folder)
        binary = (folder / "saved_model.pb").read_bytes()
        exported = SavedModelFile(path.absolute(), read_graphs(binary), file.stamp, binary)
        graph = replace(exported.graphs[0], tags=(), written_by="")
        super().__init__(path, exported, graph, trust_code=trust_code, state=state)
        self.folder, self.carried = folder, carried


def _for_keras(path: Path, file: KerasFile, scratch: Path) -> Path:
    """The file as Keras 3 can read it. It goes by the suffix, and HDF5 files were once .keras."""
    if file.has_old_hard_sigmoid():
        raise ModelError(
            f"{path} uses hard_sigmoid, which Keras 3 computes differently; {_KERAS_2}"
        )
    twin = scratch / f"model{file.suffix}"
    if file.suffix == ".h5" and file.drop_keras_2_defaults():
        import h5py

        with h5py.File(shutil.copyfile(path, twin), "r+") as copy:
            copy.attrs["model_config"] = json.dumps(file.config)
    else:
        twin.symlink_to(path.absolute())
    return twin


def _load(path: Path, twin: Path, file: KerasFile, carried: Carried, trust_code: bool) -> Any:
    import_tensorflow()
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise ModelError(f"Keras runs on {backend} here; set KERAS_BACKEND=tensorflow for {path}")
    importlib.import_module("tfkit.keras")  # which tells Keras of OpLayer
    foreign = file.foreign_names().items()
    unknown = [f"{n} (of {m})" for n, m in foreign if not keras.saving.get_registered_object(n)]
    advice = (
        f"{path} uses {', '.join(unknown)}, which neither the file nor Keras's layers define; "
        "first import the module that has it (--import for a command), with "
        "@keras.saving.register_keras_serializable() on it"
    )
    if unknown and not trust_code:  # or Keras might import and call whatever the file names
        raise ModelError(f"{advice}; to let Keras look for it, {_TRUST}")
    from tfkit._runtimes.tensorflow.saved_model_writer import quietly

    try:
        with quietly(), warnings.catch_warnings(), providing(carried.ops()):
            warnings.filterwarnings("ignore", "Do not pass an `input_shape`")  # as Keras 2 did
            return keras.saving.load_model(twin, compile=False, safe_mode=not trust_code)
    except Error:
        raise
    except Exception as error:  # Keras's refusals are of many classes
        reason = _reason(error).replace(str(twin), str(path))
        problem = f"Keras cannot load {path}: {reason}. If Keras 2 wrote it, {_KERAS_2}"
        raise ModelError(advice if unknown else problem) from error


def _export(path: Path, model: Any, file: KerasFile, carried: Carried, folder: Path) -> None:
    """With the names that `tfkit.save` gives, so that the two can be compared."""
    from tfkit._ops.op import by_tensorflow_name
    from tfkit._runtimes.tensorflow import saved_model_writer as writer
    from tfkit._saving.model_writer import trace
    from tfkit._saving.signatures import find_endpoints

    try:
        with writer.quietly():
            functions = trace(find_endpoints(model, _undeclared_input(model, file)))
            used = writer.write(functions, folder)
    except Exception as error:
        raise ModelError(
            f"{path} loads, but can't be traced: {_reason(error)}; load it with Keras, and export "
            "it with tfkit.save(model, path, inputs=...)"
        ) from error
    ops = {name: by_tensorflow_name[name] for name in used & by_tensorflow_name.keys()}
    if specs := {name: op.spec for name, op in ops.items() if op.name in carried.records}:
        writer.make_plain(folder, specs)


def _undeclared_input(model: Any, file: KerasFile) -> dict[str, str] | None:
    """A subclassed model keeps only the shape of the input that it was built with."""
    shape: Any = ((file.config or {}).get("build_config") or {}).get("input_shape")
    is_shape = isinstance(shape, list) and all(isinstance(size, int | None) for size in shape)
    if hasattr(model, "inputs") or not is_shape:
        return None
    return {"input": f"{model.input_dtype}{[None, *shape[1:]]}"}


def _reason(error: BaseException) -> str:
    """Keras wraps an error once for each level of the model, each time with its whole config."""
    text = str(error).rpartition("Exception encountered: ")[2].partition("Full object config")[0]
    return " ".join(re.sub(r"\x1b\[[0-9]*m", "", text).split())[:400].rstrip(".")

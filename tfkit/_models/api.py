"""`tfkit.load`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfkit._errors import ArgumentError, NotFoundError
from tfkit._formats.model_files import read_model_file
from tfkit._formats.saved_model.reader import SavedModelFile
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._models.backends.base import Backend, StateChoice
from tfkit._models.backends.bundle import BundleBackend
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.model import Model


def load(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None = None,
    trust_code: bool = False,
    *,
    tensorflow_fallback: bool = True,
    state: StateChoice = None,
) -> Model:
    """Read a model's signatures. No runtime is imported, and nothing runs, until the first call.

    A Keras file is the exception: Keras loads it at once.

    Parameters
    ----------
    path
        A SavedModel folder, or a folder of numbered versions (the highest is used); a .tflite,
        .keras or .h5 file; a frozen graph (.pb); a MediaPipe bundle (.task), or one model in it,
        as ``"faces.task/face_detector.tflite"``.
    tags
        The graph of a SavedModel: ``"serve,gpu"``, ``["serve", "gpu"]``, or ``[]`` for the one
        without tags. The default is the only graph, or else the one tagged ``serve``.
    trust_code
        Whether code in the model may run: the kernels that it carries, and Keras's Lambda layers.
    tensorflow_fallback
        Whether a .tflite model may use TensorFlow's kernels for the ops that LiteRT lacks.
    state : {"keep", "reset"}, optional
        For a model that calls change, such as a fused LSTM: whether each call goes on from the
        last, or starts afresh. Without a choice the state is kept, and the second call warns.
    """
    backends = open_graphs(
        path, trust_code=trust_code, tensorflow_fallback=tensorflow_fallback, state=state
    )
    return Model(choose_graph(backends, tags))


def open_graphs(
    path: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    tensorflow_fallback: bool = True,
    state: StateChoice = None,
    mapped: bool = False,
) -> list[Backend]:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"tfkit.load takes a path, not a {type(path).__name__}")
    if not isinstance(trust_code, bool):
        raise ArgumentError(f"trust_code must be True or False, not {trust_code!r}")
    if not isinstance(state, str | None) or state not in (None, "keep", "reset"):
        raise ArgumentError(f"state must be 'keep' or 'reset', not {state!r}")
    given = Path(os.path.expanduser(path))
    home, file = read_model_file(given, mapped=mapped)
    options: dict[str, Any] = {"trust_code": trust_code, "state": state}
    if isinstance(file, TfliteFile):
        return [LiteBackend(home, file, tensorflow_fallback=tensorflow_fallback, **options)]
    if isinstance(file, SavedModelFile):
        return [SavedModelBackend(home, file, graph, **options) for graph in file.graphs]
    from tfkit._formats.bundle import Bundle

    if isinstance(file, Bundle):
        bundle = BundleBackend(home, file, tensorflow_fallback=tensorflow_fallback, **options)
        return [bundle] if home == given else [*bundle.members.values()]
    from tfkit._models.backends.keras_model import KerasBackend

    return [KerasBackend(home, file, **options)]


def choose_graph(backends: list[Backend], tags: str | Iterable[str] | None) -> Backend:
    has_tags = backends[0].format == "SavedModel" and backends[0].origin is None
    if len(backends) == 1 and (tags is None or not has_tags):
        return backends[0]
    if isinstance(tags, str):
        tags = [tag.strip() for tag in tags.split(",") if tag.strip()]
    wanted = {"serve"} if tags is None else set(tags)
    for backend in backends:
        if set(backend.tags) == wanted:
            return backend
    choices = " or ".join(str(list(backend.tags)) for backend in backends)
    raise NotFoundError(
        f"{backends[0].path} has no graph with the tags {sorted(wanted)}; choose the tags {choices}"
    )

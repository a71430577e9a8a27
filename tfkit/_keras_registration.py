"""Lets Keras load an OpLayer after a plain `import tfkit`, whichever of the two comes first."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class OpLayer:
    """Holds the layer's place among Keras's custom objects, until `tfkit.keras` is imported."""

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return importlib.import_module("tfkit.keras").OpLayer.from_config(config)


def _register(keras: ModuleType) -> None:
    if objects := getattr(getattr(keras, "saving", None), "get_custom_objects", None):
        objects().setdefault("tfkit>OpLayer", OpLayer)


class _AfterImport(SourceFileLoader):
    """The finder and the loader of Keras's top package, and of nothing else."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "keras" else None
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _register(module)


def register_with_keras() -> None:
    if keras := sys.modules.get("keras"):
        _register(keras)
    elif _AfterImport not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _AfterImport)

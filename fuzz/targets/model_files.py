"""Frozen graphs, .task bundles and Keras files, up to Keras; the first byte picks the suffix."""

import io
import json
import runpy
import tempfile
import zipfile
from pathlib import Path

from tfkit._display import to_text
from tfkit._formats.keras_file import KerasFile
from tfkit._formats.model_files import read_model_file
from tfkit._formats.saved_model.reader import text_to_binary
from tfkit._models.api import open_graphs
from tfkit._models.card import model_card, model_data

SUFFIXES = (".pb", ".pbtxt", ".task", ".keras", ".json")
GRAPH = b"""
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape { dim { size: -1 } } } } }
node { name: "t" op: "MutableHashTableV2" }
node { name: "put" op: "StatefulPartitionedCall" input: ["t", "x"]
       attr { key: "f" value { func { name: "f" } } }
       attr { key: "Tout" value { list { type: DT_FLOAT } } } }
node { name: "s" op: "Switch" input: ["x", "x"] attr { key: "T" value { type: DT_FLOAT } } }
node { name: "y" op: "Unpack" input: ["s:1", "^put"] attr { key: "num" value { i: 2 } }
       attr { key: "T" value { type: DT_FLOAT } } }
node { name: "z" op: "Shape" input: "x" }
library { function { signature { name: "f" input_arg { name: "a" } input_arg { name: "b" } }
  node_def { name: "i" op: "LookupTableInsertV2" input: ["a", "b", "b"] } } }
versions { producer: 30 }
"""
FUNCTION = {"module": "mine", "class_name": "function", "config": "f"}
LAYERS = [
    {
        "module": "keras.layers",
        "class_name": "Lambda",
        "config": {"name": "l", "function": FUNCTION},
    },
    {"class_name": "Lambda", "config": {"function": {"class_name": "__lambda__"}}},
]
CONFIG = json.dumps({"class_name": "Sequential", "config": {"layers": LAYERS}}).encode()


def _zipped(files: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def seeds() -> list[bytes]:
    lite = runpy.run_path(str(Path(__file__).with_name("tflite_reader.py")))["seeds"]()[0]
    inner = _zipped({"b.tflite": lite, "c.txt": b"c"}, zipfile.ZIP_DEFLATED)
    files = (
        text_to_binary(GRAPH, "GraphDef"),
        GRAPH,
        b"\0\0" + _zipped({"a.tflite": lite, "inner.task": inner}),
        _zipped({"config.json": CONFIG}),
        CONFIG,
    )
    return [bytes([kind]) + file for kind, file in enumerate(files)]


def run(data: bytes) -> None:
    suffix, content = SUFFIXES[sum(data[:1]) % len(SUFFIXES)], data[1:]
    if suffix == ".json":  # in a sound archive, or its checksum would stop every change
        suffix, content = ".keras", _zipped({"config.json": content})
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"model{suffix}")).write_bytes(content)
        if isinstance(file := read_model_file(path)[1], KerasFile):
            file.layers_with_code(), file.foreign_names()
        else:
            model_data(backends := open_graphs(path))
            to_text(model_card(backends[0]))

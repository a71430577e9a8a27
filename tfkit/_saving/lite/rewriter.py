"""Edits the custom nodes and the metadata of a converted file.

The converter keeps a whole NodeDef only for a Flex node. So tfkit's ops are converted as Flex
nodes, and rewritten afterwards as ordinary custom nodes that hold the NodeDef too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from flatbuffers import flexbuffers
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils

from tfkit._core.kernels.host import guess_lite_attrs
from tfkit._errors import ModelError
from tfkit._spec.attr_values import encode_node
from tfkit._spec.op_spec import AttrSpec, OpSpec
from tfkit._spec.stored_attrs import decode_attr


class Rewriter:
    """Edits a converted model. The schema is TensorFlow's, so that no field of its is lost."""

    def __init__(self, content: bytes) -> None:
        self._model = flatbuffer_utils.convert_bytearray_to_object(content)
        if any(buffer.offset > 1 for buffer in self._model.buffers):
            raise ModelError("a .tflite file with ops that LiteRT lacks must be under 2 GB")

    def make_plain(self, specs: Mapping[str, OpSpec]) -> None:
        """Turns the Flex nodes of these ops into custom nodes with the ops' plain names."""
        for node, name in self._rename({old: spec.name for old, spec in specs.items()}):
            options = _options(specs[name], _node_def(node))
            node.customOptions = np.frombuffer(options, np.uint8)

    def rename_flex_ops(self, names: Mapping[str, str]) -> None:
        for node, name in self._rename({old: f"Flex{new}" for old, new in names.items()}):
            node_def, builder = _node_def(node), flexbuffers.Builder()
            node_def.op = names[name]
            with builder.Vector():
                builder.String(node_def.op)
                # LiteRT reads a string here, and `String` takes only text.
                builder._WriteBlob(node_def.SerializeToString(), True, flexbuffers.Type.STRING)
            node.customOptions = np.frombuffer(bytes(builder.Finish()), np.uint8)

    def _rename(self, names: Mapping[str, str]) -> list[tuple[Any, str]]:
        """Gives these ops' Flex nodes a new custom code. Returns each node with its old op."""
        changed = {}
        for index, code in enumerate(self._model.operatorCodes or ()):
            if (name := (code.customCode or b"").decode().removeprefix("Flex")) in names:
                code.customCode, changed[index] = names[name].encode(), name
        nodes = (node for subgraph in self._model.subgraphs for node in subgraph.operators or ())
        return [(node, changed[node.opcodeIndex]) for node in nodes if node.opcodeIndex in changed]

    def add_metadata(self, name: str, data: bytes) -> None:
        buffer, entry = schema.BufferT(), schema.MetadataT()
        buffer.data = np.frombuffer(data, np.uint8)
        entry.name, entry.buffer = name, len(self._model.buffers)
        self._model.buffers.append(buffer)
        self._model.metadata = [*(self._model.metadata or ()), entry]

    def content(self) -> bytes:
        return bytes(flatbuffer_utils.convert_object_to_bytearray(self._model))


def _node_def(node: Any) -> Any:
    return tf.compat.v1.NodeDef.FromString(guess_lite_attrs(bytes(node.customOptions))[0])


def _options(spec: OpSpec, node_def: Any) -> bytes:
    """The map that the converter would write, for other people's kernels, and the exact attrs."""
    stored = node_def.attr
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

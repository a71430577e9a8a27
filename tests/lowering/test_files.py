import ctypes
import io
import os
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from lowering import list_programs
from lowering.flex_files import assert_matches, convert, normal, unpack
from support import CORPUS, needs_corpus

import tfkit
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.rewriting import rewrite

WEIGHTS = normal(4, 300)


def weighted_scan(x):
    return {"y": list_programs.scan(x)["y"] @ WEIGHTS}


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def test_metadata_and_appended_files_stay_and_buffers_are_aligned(flex, tmp_path, out):
    model = unpack(flex("lstm")[0])
    buffer, entry = schema.BufferT(), schema.MetadataT()
    buffer.data, entry.name, entry.buffer = list(b"mine"), "TFLITE_METADATA", len(model.buffers)
    model.buffers.append(buffer)
    model.metadata.append(entry)
    model.metadataBuffer, model.description = [entry.buffer], "my model"
    path = tmp_path / "m.tflite"
    path.write_bytes(pack(model))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "café\ndog\n")

    tfkit.lower(path, out)
    old, new = (TfliteFile(each.read_bytes()) for each in (path, out))
    assert (new.description, new.metadata.keys()) == ("my model", old.metadata.keys())
    assert {n for n in old.metadata if old.metadata[n] != new.metadata[n]} <= {
        "min_runtime_version"
    }
    lowered = unpack(out)
    assert bytes(lowered.buffers[lowered.metadataBuffer[0]].data) == b"mine"
    with zipfile.ZipFile(out) as archive:
        assert archive.read("labels.txt").decode() == "café\ndog\n"
    root = schema.Model.GetRootAs(out.read_bytes(), 0)
    tables = [root.Buffers(k)._tab for k in range(root.BuffersLength())]
    assert {table.Vector(table.Offset(4)) % 16 for table in tables if table.Offset(4)} == {0}


def test_buffers_after_the_flatbuffer(tmp_path, out):
    path = tmp_path / "m.tflite"
    function = convert(path, weighted_scan, _experimental_use_buffer_offset=True)
    assert any(buffer.offset > 1 for buffer in unpack(path).buffers)
    tfkit.lower(path, out)
    assert {buffer.offset % 16 for buffer in unpack(out).buffers if buffer.size > 1000} == {0}
    assert_matches(out, function, [normal(2, 40, 4)])


@pytest.mark.parametrize("shapes", [None, {0: {0: (2, 70, 4)}}])
@pytest.mark.parametrize("name", ["masked", "ragged", "scattered", "mirrored", "high_rank"])
def test_the_runtime_version_is_the_one_that_tensorflow_works_out(name, shapes, flex):
    try:
        library = ctypes.CDLL("libtensorflow_cc.so.2", os.RTLD_NOLOAD)
        update = library._ZN6tflite35UpdateMinimumRuntimeVersionForModelEPh
    except (OSError, AttributeError):
        pytest.skip("this TensorFlow does not export its table of runtime versions")
    original = flex(name)[0].read_bytes()
    content = rewrite(original, shapes=shapes).content
    updated = ctypes.create_string_buffer(content)
    update(updated)

    def version(data):
        text = TfliteFile(data).metadata["min_runtime_version"].partition(b"\0")[0]
        return tuple(map(int, text.split(b".")))

    assert version(content) == max(version(updated.raw), version(original))


def test_a_file_can_replace_itself_and_is_then_left_as_it_is(flex, out):
    out.write_bytes(flex("scan")[0].read_bytes())
    assert tfkit.lower(out, out).replaced
    once = out.read_bytes()
    assert (tfkit.lower(out, out).replaced, out.read_bytes()) == ({}, once)


def test_two_loops_that_share_their_subgraphs(flex, tmp_path, out):
    model = unpack(flex("scan")[0])
    model.subgraphs.append(unpack(flex("scan")[0]).subgraphs[0])
    second = unpack(flex("scan")[0]).signatureDefs[0]
    second.signatureKey, second.subgraphIndex = "second", len(model.subgraphs) - 1
    model.signatureDefs.append(second)
    (tmp_path / "m.tflite").write_bytes(pack(model))
    shapes = {"serving_default/x": (2, 70, 4), "second/x": (1, 3, 4)}
    tfkit.lower(tmp_path / "m.tflite", out, shapes=shapes)
    for name, shape in shapes.items():
        assert_matches(out, flex("scan")[1], [normal(*shape)], key=name[:-2])


def test_a_file_from_before_ranks_were_marked(flex, tmp_path, out):
    path, function = flex("growing")
    model = unpack(path)
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        tensor.hasRank, tensor.variantTensors = False, None
    (tmp_path / "m.tflite").write_bytes(pack(model))
    tfkit.lower(tmp_path / "m.tflite", out)
    assert_matches(out, function, [normal(2, 40, 4)])


def test_a_bundle(flex, tmp_path):
    path, out = tmp_path / "m.task", tmp_path / "plain.task"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("labels.txt", "cat")
        for name in ("scan", "nested"):
            archive.write(flex(name)[0], f"{name}.tflite")
    assert tfkit.lower(path, out).replaced["FlexTensorListStack"] == 3
    with zipfile.ZipFile(out) as archive:
        assert archive.read("labels.txt") == b"cat"
        member = archive.extract("nested.tflite", tmp_path)
    assert_matches(Path(member), flex("nested")[1], [normal(2, 40, 4)])


@needs_corpus
def test_an_old_file_without_signatures(out):
    assert tfkit.lower(CORPUS / "tflite" / "custom_sinh.tflite", out).replaced == {"Sinh": 1}
    (signature,) = tfkit.load(out).signatures.values()
    (y,) = signature([0.5]).values()
    np.testing.assert_allclose(y, np.sinh([0.5]), rtol=1e-6)


def test_damage_is_named(flex, tmp_path, out):
    model = unpack(flex("scan")[0])
    model.subgraphs[2].operators[0].opcodeIndex = next(
        node.opcodeIndex for node in model.subgraphs[0].operators if len(node.outputs) > 3
    )
    stream = io.BytesIO(flex("scan")[0].read_bytes())
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat and dog")
    damaged = {
        "WHILE doesn't fit": pack(model),
        "appended to the model": stream.getvalue().replace(b"cat and", b"rat and"),
    }
    for words, content in damaged.items():
        (tmp_path / "m.tflite").write_bytes(content)
        with pytest.raises(tfkit.FormatError, match=words):
            tfkit.lower(tmp_path / "m.tflite", out)

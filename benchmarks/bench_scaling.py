"""Time and peak memory for each item, at ten times the usual size. Proportional growth gives 1."""

from __future__ import annotations

import collections
import functools
import itertools
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from bench_inference import make_graph
from harness import Result, race, report
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfkit
from tfkit._arrays.dtypes import FLOAT32, STRING
from tfkit._tables.columns import Field
from tfkit._tables.reader import InputFile
from tfkit.aggregation import decode_checkpoint, encode_checkpoint

Job = Callable[[], object]
BOUND = 1.5
# Parsers keep their results, so each round needs a text of its own.
ROUNDS = itertools.count()


def spec(size: int, folder: Path) -> Job:
    attrs = [f"T{k}: {{float, int32}} = DT_FLOAT" for k in range(size)]
    inputs = [f"x{k}: T{k}" for k in range(size)]
    return lambda: tfkit.OpSpec.parse(f"Wide{next(ROUNDS)}", attrs=attrs, inputs=inputs)


def full_type(size: int, folder: Path) -> Job:
    parts = ", ".join(["ARRAY[TENSOR[FLOAT]]"] * size)
    return lambda: tfkit.fulltype.parse(f'PRODUCT[{parts}, NAMED("{next(ROUNDS)}")[BOOL]]')


def inference(size: int, folder: Path) -> Job:
    graph = make_graph(size)
    return lambda: tfkit.infer(graph)


def saved_model(size: int, folder: Path) -> Job:
    model = SavedModel()
    model.meta_graphs.add().graph_def.CopyFrom(make_graph(size))
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return lambda: tfkit.load(folder).missing_ops()


def tflite(size: int, folder: Path) -> Job:
    tensors = [schema.TensorT(name=f"t{k}", shape=[4]) for k in range(size + 1)]
    nodes = [schema.OperatorT(inputs=[k], outputs=[k + 1]) for k in range(size)]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(builtinCode=32, customCode="Erf")],
        subgraphs=[schema.SubGraphT(tensors=tensors, inputs=[0], outputs=[size], operators=nodes)],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (folder / "m.tflite").write_bytes(builder.Output())
    return lambda: tfkit.load(folder / "m.tflite").missing_ops()


def csv_rows(size: int, folder: Path) -> Job:
    (folder / "rows.csv").write_text("x;s\n" + "".join(f"{k},5;{k:07}\n" for k in range(size)))
    fields = [Field("x", FLOAT32, (None,)), Field("s", STRING, (None,))]
    return lambda: collections.deque(InputFile(folder / "rows.csv", [fields]), maxlen=0)


def checkpoint(size: int, folder: Path) -> Job:
    data = encode_checkpoint({f"layer{k}": np.ones(16, "float32") for k in range(size)})
    return lambda: decode_checkpoint(data)


def strings(size: int, folder: Path) -> Job:
    lower = tfkit.get_op("StringLower").on("litert")
    words = np.array([b"Word %d" % k for k in range(size)], object)
    return lambda: lower(words)


CASES = {
    "Parsing a spec, 100 inputs and attrs": (spec, 100),
    "Parsing a full type, 1,000 elements": (full_type, 1_000),
    "tfkit.infer, 3,000 nodes": (inference, 3_000),
    "Reading a SavedModel, 10,000 nodes": (saved_model, 10_000),
    "Reading a .tflite file, 1,000 custom nodes": (tflite, 1_000),
    "Reading a CSV file, 20,000 rows": (csv_rows, 20_000),
    "Decoding a checkpoint, 1,000 tensors": (checkpoint, 1_000),
    "StringLower in LiteRT, 100,000 strings": (strings, 100_000),
}


def ten_times(job: Job) -> None:
    for _ in range(10):
        job()


def peak_bytes(job: Job) -> int:
    """What Python and NumPy hold at most during the job."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure() -> Iterator[Result]:
    for label, (prepare, size) in CASES.items():
        with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
            usual, large = prepare(size, Path(one)), prepare(10 * size, Path(other))
            # Ten usual jobs against one large, so that both sides meet the garbage collector.
            tenfold = functools.partial(ten_times, usual)
            yield race(f"{label}: time", large, tenfold, at_most=BOUND, rounds=7)
            peaks = peak_bytes(large), peak_bytes(usual)
            detail = " against ".join(f"{peak / 1e6:.3g} MB" for peak in peaks)
            yield Result(f"{label}: memory", peaks[0] / peaks[1] / 10, at_most=BOUND, detail=detail)


if __name__ == "__main__":
    report(measure())

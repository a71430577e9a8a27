"""The input files of `tfkit run`; the first byte picks the format, and the second the signature."""

import io
import tempfile
from pathlib import Path

import numpy as np

from tfkit._arrays.dtypes import BOOL, FLOAT32, INT32, STRING
from tfkit._tables.columns import Field
from tfkit._tables.reader import InputFile

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".npy", ".npz")
LAYOUTS = (
    [Field("x", FLOAT32, (None, 2)), Field("n", INT32, (None,)), Field("s", STRING, (None,))],
    [Field("x", FLOAT32, (1, 2))],
    [Field("x", FLOAT32, None), Field("b", BOOL, (), optional=True)],
    [Field("x", FLOAT32, (2,), listed=True), Field("s", STRING, None, optional=True, listed=True)],
)


def seeds() -> list[bytes]:
    npy, npz = io.BytesIO(), io.BytesIO()
    np.save(npy, np.ones((3, 2)))
    np.savez(npz, x=np.ones((1, 2)), n=[1], s=["a"])
    files = (
        b'Title\n\nx_0;x_1;n;S;b\n1,5;-2e3;1.000;"a ""b""";yes\r\n1.234,5;nan;7;[];0\n',
        b'x\tn\ts\n[1, 2]\t3\t["a"]\n1 2\t4.0\t\n',
        b'{"x": [[1, 2], ["NaN", 4]], "n": [1, 2], "s": ["a", {"b64": "/w=="}]}',
        b'{"x": [1, 2], "n": 1, "s": "a", "b": null}\n{"x_0": 1, "x_1": 2, "n": 1, "s": ""}\n[1,2]',
        npy.getvalue(),
        npz.getvalue(),
    )
    unnamed = [
        b"\0\1" + file
        for file in (b"1,nan\n3,4\n", b",0,1\n0,1,2\n1,1,1\nTotal,2,3\n", b"a;b\n1,5;2\n")
    ]
    named = [bytes([i, k]) + file for i, file in enumerate(files) for k in range(len(LAYOUTS))]
    return named + unnamed


def run(data: bytes) -> None:
    kind, layout = data[:2].ljust(2, b"\0")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"input{SUFFIXES[kind % len(SUFFIXES)]}")
        path.write_bytes(data[2:])
        list(InputFile(path, [LAYOUTS[layout % len(LAYOUTS)]]))

"""Images and sounds; the first three bytes pick the suffix, the input and the conversion."""

import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import wavfile

from tfkit._arrays.dtypes import FLOAT32, INT32
from tfkit._tables.columns import Field
from tfkit._tables.decoders import Conversion
from tfkit._tables.reader import InputFile

SHAPES = (1, 2, 3, 3), (None, 1, None, None), (None, 6), (1, 2, 3), (None, None, 2), (None,), None
CONVERSIONS = (
    Conversion(),
    Conversion(resize=True, scale=(-1, 1)),
    Conversion(resize=True, size=(3, 2), sample_rate=16000),
)


def seeds() -> list[bytes]:
    files = []
    for mode, kind in (("RGB", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("I;16", "PNG")):
        Image.new(mode, (3, 2)).save(stream := io.BytesIO(), kind)
        files.append((0, stream.getvalue()))
    for samples in (np.ones(6, np.uint8), np.ones((6, 2), np.int16), np.ones(6, np.float32)):
        wavfile.write(stream := io.BytesIO(), 8000, samples)
        files.append((1, stream.getvalue()))
    return [bytes([kind, i, i]) + file for kind, file in files for i in range(2 * len(SHAPES))]


def run(data: bytes) -> None:
    kind, layout, conversion = data[:3].ljust(3, b"\0")
    field = Field("x", INT32 if layout % 2 else FLOAT32, SHAPES[layout % len(SHAPES)])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.wav" if kind % 2 else "a.png")).write_bytes(data[3:])
        list(InputFile(path, [[field]], conversion=CONVERSIONS[conversion % len(CONVERSIONS)]))

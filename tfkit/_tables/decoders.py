"""Decodes an image with Pillow, or a sound with SciPy, into the axes that an input has.

An error's message is to follow the file's name.
"""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfkit._arrays.casting import Array
from tfkit._arrays.tensor_spec import format_shape
from tfkit._errors import FormatError
from tfkit._tables.columns import Field, Note

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels
RATES = range(100, 768_001)


@dataclass(frozen=True)
class Conversion:
    """What the user has asked to be done to each file."""

    resize: bool = False
    size: tuple[int, int] | None = None  # width and height, for a model that takes any
    scale: tuple[float, float] | None = None
    sample_rate: int | None = None


class Decoded(NamedTuple):
    values: Array
    range: tuple[int, int]  # that of the format, not of these values
    noun: str


def _does_not_fit(what: str, field: Field) -> str:
    return f"{what}, and input {field.name!r} is {field.dtype}{format_shape(field.shape)}"


def _image_axes(field: Field) -> str:
    """The meaning of the input's last axes: height, width, channels, or all three flattened."""
    match field.shape:
        case None | (_, _, _, 1 | 3 | 4) | (_, _, 1 | 3 | 4):
            return "hwc"
        case (_, 1 | 3 | 4, _, _) | (3, _, _):
            return "chw"
        case (_, _, _, None):
            return "hwc"
        case (None | 1, int()) | (int(),):
            return "f"
        case (_, _, _) | (_, _):
            return "hw"
    raise FormatError(_does_not_fit("is an image", field))


def _open_image(content: bytes) -> Any:
    from PIL import Image, ImageOps

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd metadata
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            # A phone stores a photo sideways, and says which way is up.
            return ImageOps.exif_transpose(Image.open(io.BytesIO(content), "r", ("JPEG", "PNG")))
    except Image.UnidentifiedImageError:
        raise FormatError("is not a JPEG or PNG image, whatever its name says") from None
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise FormatError(f"has more than {Image.MAX_IMAGE_PIXELS} pixels; shrink it") from None
    except Exception as error:  # damage shows as any of a dozen classes
        raise FormatError(f"is cut short or damaged ({error})") from None


def read_image(content: bytes, field: Field, conversion: Conversion, note: Note) -> Decoded:
    from PIL import Image

    image, axes = _open_image(content), _image_axes(field)
    wanted = dict(zip(axes[::-1], (field.shape or ())[::-1], strict=False))
    size = conversion.size or image.size
    if conversion.resize and not conversion.size:
        if not (wanted.get("w") or wanted.get("h")):
            problem = _does_not_fit("has no size to be resized to", field)
            raise FormatError(f"{problem}; give one, as in --resize 224x224")
        size = wanted["w"] or size[0], wanted["h"] or size[1]
    is_grey = Image.getmodebase(image.mode) == "L"
    channels = 1 if axes == "hw" else wanted.get("c") or (1 if is_grey else 3)
    if axes == "f":
        channels = 3 if wanted["f"] == 3 * size[0] * size[1] else 1
    got = {"w": size[0], "h": size[1], "f": size[0] * size[1] * channels}
    if any(wanted.get(axis) not in (None, length) for axis, length in got.items()):
        problem = _does_not_fit(f"is {size[0]} by {size[1]} pixels", field)
        raise FormatError(f"{problem}; use --resize{' WIDTHxHEIGHT' * (axes == 'f')}")
    if channels == 1 and not is_grey:
        note("the model takes one channel, so colours are turned to grey")
    if image.has_transparency_data and channels != 4:
        image = image if image.mode.startswith("I") else image.convert("RGBA")
        if image.mode == "RGBA" and image.getchannel("A").getextrema()[0] < 255:
            note("the model takes no alpha channel, so transparency is ignored")
    is_deep = image.mode.startswith("I")  # 16 bits of grey, which Pillow's conversions would clip
    image = image.convert("F" if is_deep else _MODES[channels])
    pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR)))
    if is_deep:
        pixels = np.dstack([pixels, pixels, pixels, np.full_like(pixels, 65535)][:channels])
    shaped = {"hwc": pixels, "chw": pixels.transpose(2, 0, 1), "hw": pixels[..., 0]}
    return Decoded(shaped.get(axes, pixels.ravel()), (0, 65535 if is_deep else 255), "pixels")


def _open_sound(content: bytes) -> tuple[int, Array]:
    from scipy.io import wavfile

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of chunks with a title or an author
            warnings.filterwarnings("error", "Reached EOF")
            rate, samples = wavfile.read(io.BytesIO(content))
    except Exception as error:  # damage shows as any of a dozen classes
        raise FormatError(f"is not a whole WAV file of PCM or float samples ({error})") from None
    if not samples.size or rate not in RATES:
        raise FormatError(f"has {len(samples)} samples at {rate} Hz, which is no recording")
    return rate, samples.reshape(len(samples), -1)


def read_sound(content: bytes, field: Field, conversion: Conversion, note: Note) -> Decoded:
    rate, samples = _open_sound(content)
    half = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
    silence = half if samples.dtype.kind == "u" else 0
    match field.shape:
        case (_, _, _) | (_, 1 | 2):
            *_, length, channels = field.shape
        case None | (_,) | (_, _):
            length, channels = (field.shape or (None,))[-1], 0  # it has no axis for them
        case _:
            raise FormatError(_does_not_fit("is a sound", field))
    if channels in (0, 1) and samples.shape[1] > 1:
        note("the model takes one channel, so channels are averaged")
        samples = samples.mean(axis=1, keepdims=True)
    elif channels not in (None, 0, samples.shape[1]):
        raise FormatError(_does_not_fit(f"has {samples.shape[1]} channel(s)", field))
    if conversion.sample_rate is None:
        note(f"sound at {rate} Hz goes in at that rate; --sample-rate converts it")
    elif conversion.sample_rate != rate:
        from scipy.signal import resample_poly

        samples = resample_poly(samples - float(silence), conversion.sample_rate, rate) + silence
    if length not in (None, len(samples)):
        if not conversion.resize:
            problem = _does_not_fit(f"has {len(samples)} samples", field)
            raise FormatError(f"{problem}; --resize cuts it, or adds silence")
        lacking = max(length - len(samples), 0)
        samples = np.pad(samples[:length], [(0, lacking), (0, 0)], constant_values=silence)
    values = samples[:, 0] if channels == 0 else samples
    return Decoded(values, (silence - half, silence + half), "samples")

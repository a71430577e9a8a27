"""One table of dtypes for NumPy, TensorFlow and both of LiteRT's numberings."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING, Any

from tfkit._errors import ArgumentError

if TYPE_CHECKING:
    import numpy as np


class DType(str):
    """A dtype. It is its own name ("float32"), and equals the NumPy and TensorFlow dtype too."""

    _enum: int  # TensorFlow's DataType, which the kernel ABI uses as well
    _spec_name: str  # as an op spec spells it: "float", "double", "half"
    _kind: str  # NumPy's letters b i u f c, then S string, q quantized, h handle
    _itemsize: int
    _lite_runtime: int | None  # TfLiteType, held by a live tensor
    _lite_schema: int | None  # TensorType, held by a file and by a type attr

    @property
    def name(self) -> str:
        """NumPy's name for it, such as "float32", or else TensorFlow's."""
        return str(self)

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype that holds these values; `object` for strings and handles."""
        import numpy as np

        if self._kind in "Sh":
            return np.dtype(object)
        if self._kind == "q":
            return np.dtype(self.name[1:])
        if hasattr(np, self.name):
            return np.dtype(self.name)
        import ml_dtypes

        extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return extended

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return str.__eq__(self, other)
        return find(other) is self

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


def _row(
    name: str, enum: int, kind: str, size: int, lite: tuple[int, int] | None = None, spec: str = ""
) -> DType:
    dtype = DType(name)
    dtype._enum, dtype._kind, dtype._itemsize, dtype._spec_name = enum, kind, size, spec or name
    dtype._lite_runtime, dtype._lite_schema = lite or (None, None)
    return dtype


ALL = (
    FLOAT32 := _row("float32", 1, "f", 4, (1, 0), "float"),
    FLOAT64 := _row("float64", 2, "f", 8, (11, 10), "double"),
    INT32 := _row("int32", 3, "i", 4, (2, 2)),
    _row("uint8", 4, "u", 1, (3, 3)),
    _row("int16", 5, "i", 2, (7, 7)),
    _row("int8", 6, "i", 1, (9, 9)),
    STRING := _row("string", 7, "S", 0, (5, 5)),
    _row("complex64", 8, "c", 8, (8, 8)),
    INT64 := _row("int64", 9, "i", 8, (4, 4)),
    BOOL := _row("bool", 10, "b", 1, (6, 6)),
    _row("qint8", 11, "q", 1),
    _row("quint8", 12, "q", 1),
    _row("qint32", 13, "q", 4),
    _row("bfloat16", 14, "f", 2, (19, 18)),
    _row("qint16", 15, "q", 2),
    _row("quint16", 16, "q", 2),
    _row("uint16", 17, "u", 2, (17, 16)),
    COMPLEX128 := _row("complex128", 18, "c", 16, (12, 11)),
    _row("float16", 19, "f", 2, (10, 1), "half"),
    RESOURCE := _row("resource", 20, "h", 0, (14, 13)),
    VARIANT := _row("variant", 21, "h", 0, (15, 14)),
    _row("uint32", 22, "u", 4, (16, 15)),
    _row("uint64", 23, "u", 8, (13, 12)),
    _row("float8_e5m2", 24, "f", 1),
    _row("float8_e4m3fn", 25, "f", 1),
    _row("float8_e4m3fnuz", 26, "f", 1),
    _row("float8_e4m3b11fnuz", 27, "f", 1),
    _row("float8_e5m2fnuz", 28, "f", 1),
    _row("int4", 29, "i", 1, (18, 17)),
    _row("uint4", 30, "u", 1),
    _row("int2", 31, "i", 1),
    _row("uint2", 32, "u", 1),
    _row("float4_e2m1fn", 33, "f", 1),
)
BY_NAME = {name: d for d in ALL for name in (d.name, d._spec_name)}
BY_ENUM = {d._enum: d for d in ALL}
BY_LITE_SCHEMA = {d._lite_schema: d for d in ALL if d._lite_schema is not None}
# Files and builtins have these too, but no kernel of tfkit's is handed one.
BY_LITE_SCHEMA |= {
    code: BY_NAME[name]
    for code, name in enumerate(("int2", "uint4", "float8_e4m3fn", "float8_e5m2"), 19)
}
REF_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100

_PYTHON_TYPES: dict[type, DType] = {float: FLOAT32, int: INT32, bool: BOOL}


def find(value: object) -> DType | None:
    """The dtype that a name, a Python type, or a NumPy or TensorFlow dtype stands for."""
    if isinstance(value, str):
        return BY_NAME.get(value)
    if isinstance(enum := getattr(value, "as_datatype_enum", None), int):
        return BY_ENUM.get(enum % REF_OFFSET)
    if isinstance(value, type) and value in _PYTHON_TYPES:
        return _PYTHON_TYPES[value]
    import numpy as np

    if not isinstance(value, type | np.dtype):
        return None
    dtype = np.dtype(value)
    return STRING if dtype.kind in "OSUT" else BY_NAME.get(dtype.name)


def as_dtype(value: object) -> DType:
    """As `find`, but anything that is no dtype is an error."""
    if dtype := find(value):
        return dtype
    near = difflib.get_close_matches(str(value)[:50], BY_NAME, n=1)
    advice = f"did you mean {near[0]!r}?" if near else "use a name such as 'float32' or 'string'"
    raise ArgumentError(f"{value!r} is not a tensor dtype; {advice}")

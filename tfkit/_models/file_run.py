"""Calls a signature on the batches of a file, and turns its results into rows."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tfkit._arrays.tensor_spec import Shape
from tfkit._errors import Error, FormatError, ModelError
from tfkit._formats.signature_info import Composite, Port, SignatureInfo, Sizes
from tfkit._models.signature import Signature
from tfkit._spec import protos
from tfkit._tables.batches import Batch
from tfkit._tables.columns import Field, Layout
from tfkit._tables.writer import Writer, as_one_row

_FEATURE_LISTS = {"string": "bytes_list", "float32": "float_list", "int64": "int64_list"}


def _values_part(whole: Composite) -> str:
    return next(name for name, role in whole.parts.items() if role == "values")


def _sparse_and_ragged(wholes: Iterable[Composite]) -> list[Composite]:
    return [whole for whole in wholes if whole.kind in ("sparse", "ragged")]


class FileRun:
    """One signature, as an input file and a result file see it."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        info = self._info = signature._info
        # Rows can stand for tf.Examples only if they do not also have to supply other inputs.
        required = [port for port in info.inputs if not port.optional] or info.inputs
        is_lone = len(required) == 1 and required[0].spec.name in info.examples
        self._example: Port | None = required[0] if is_lone else None
        self._features: list[Field] = []
        if self._example:
            self._features = [
                Field(f.name, f.dtype, f.shape, optional=not f.required, listed=True)
                for f in info.examples[self._example.spec.name]
            ]
        self.layouts = [*_layouts(info), *([self._features] if self._features else [])]

    @property
    def fixed_batch_size(self) -> int | None:
        """The number of tf.Examples that one call takes, if the signature says."""
        shape = self._example.spec.shape if self._example else None
        return None if shape is None else cast("int | None", (*shape, 1)[0])

    @property
    def output_shapes(self) -> dict[str, Shape]:
        wholes = _sparse_and_ragged(self._info.composite_outputs)
        owners = {part: whole.name for whole in wholes for part in whole.parts}
        return {
            owners.get(name, name): None if name in owners else spec.shape
            for name, spec in self._signature.outputs.items()
        }

    def write(
        self, batches: Iterable[Batch], writer: Writer, *, name_files: bool = True
    ) -> Iterator[Batch]:
        """Run and write each batch, and yield it when it is done."""
        heading = "file"
        while heading in self.output_shapes:
            heading = f"input_{heading}"
        pairs = itertools.pairwise(itertools.chain(batches, [None]))
        for index, (batch, following) in enumerate(pairs):
            assert batch
            results = self._call(batch)
            odd = [name for name, value in results.items() if not _has_rows(value, batch)]
            if batch.rows is not None and (not odd or batch.rows == 1):
                rows = {n: as_one_row(v) if n in odd else v for n, v in results.items()}
                if batch.files and name_files:
                    rows = {heading: np.array([*map(os.fsencode, batch.files)], object), **rows}
                writer.write_rows(rows)
            elif index == 0 and following is None:
                writer.write_whole(results)
            else:
                raise FormatError(
                    f"{batch.where}: output {odd[0]!r} does not have a row for each input row, "
                    "so batches cannot be joined; use --batch-size all or --batch-size 1"
                )
            yield batch

    def inputs(self, batch: Batch) -> dict[str, Any]:
        """What to call the signature with."""
        are_features = batch.rows is not None and all(f in self._features for f in batch.values)
        if not (self._example and are_features):
            return {field.name: value for field, value in batch.values.items()}
        examples = _serialize(batch.values, batch.rows or 0)
        rank = 1 if self._example.spec.shape is None else len(self._example.spec.shape)
        return {self._example.spec.name: examples.reshape((len(examples), *[1] * rank)[:rank])}

    def _call(self, batch: Batch) -> dict[str, Any]:
        try:
            outputs = self._signature(self.inputs(batch))
        except Error as error:
            raise ModelError(f"{batch.where}: {error}" if batch.where else str(error)) from error
        wholes = {w.name: w for w in _sparse_and_ragged(self._info.composite_outputs)}
        return {
            name: _rows_of(wholes[name], outputs) if name in wholes else outputs[name]
            for name in self.output_shapes
        }


def _layouts(info: SignatureInfo) -> list[Layout]:
    """The inputs as the graph has them, and then with sparse and ragged ones whole."""
    flat = {
        p.spec.name: Field(p.spec.name, p.spec.dtype, cast(Sizes, p.spec.shape), p.optional)
        for p in info.inputs
    }
    wholes = _sparse_and_ragged(info.composite_inputs)
    parts = {part for whole in wholes for part in whole.parts}
    joined = [Field(w.name, flat[_values_part(w)].dtype, None, listed=True) for w in wholes]
    others = [field for name, field in flat.items() if name not in parts]
    return [list(flat.values()), *([[*joined, *others]] if wholes else [])]


def _serialize(features: Mapping[Field, Sequence[Any]], count: int) -> Any:
    examples = [protos.message_class("Example")() for _ in range(count)]
    for field, rows in features.items():
        for example, values in zip(examples, rows, strict=True):
            if not isinstance(values, np.ndarray) and len(values):
                raise FormatError(f"feature {field.name!r} takes a flat list, not nested ones")
            if len(values):
                feature = example.features.feature[field.name]
                getattr(feature, _FEATURE_LISTS[field.dtype]).value.extend(values.ravel().tolist())
    return np.array([example.SerializeToString() for example in examples], object)


def _has_rows(value: Any, batch: Batch) -> bool:
    is_sized = isinstance(value, list) or value.ndim > 0
    return batch.stacked and is_sized and len(value) == batch.rows


def _rows_of(whole: Composite, outputs: Mapping[str, Any]) -> list[Any]:
    parts = [outputs[name] for name in whole.parts]
    if whole.kind == "ragged":
        rows, *levels = parts
        for splits in reversed(levels):
            rows = [rows[start:end] for start, end in itertools.pairwise(splits)]
        return list(rows)
    indices, values, sizes = parts
    if not len(sizes):
        return [{"indices": indices, "values": values}]
    order = np.argsort(indices[:, 0], kind="stable")
    ends = np.searchsorted(indices[order, 0], np.arange(sizes[0] + 1))
    picks = (order[start:end] for start, end in itertools.pairwise(ends))
    return [{"indices": indices[pick, 1:], "values": values[pick]} for pick in picks]

"""A signature as plain data, the same for SavedModels and .tflite files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tfkit._arrays.dtypes import DType
from tfkit._arrays.tensor_spec import TensorSpec

DEFAULT_KEY = "serving_default"
SPARSE_PARTS = ("indices", "values", "dense_shape")

Sizes: TypeAlias = tuple[int | None, ...] | None


@dataclass(frozen=True)
class Port:
    """One dense input or output."""

    spec: TensorSpec
    tensor: str = ""  # its name in the graph
    index: int | None = None  # its tensor's index in a .tflite subgraph
    optional: bool = False
    default: bytes | None = None  # a TensorProto; an optional input without one is left unfed
    quantization: tuple[float, int] | None = None  # scale and zero point
    role: str = ""  # what it means, where the op that makes it tells


@dataclass(frozen=True)
class Composite:
    """A sparse or ragged tensor, which the graph holds as several ports."""

    name: str
    kind: str  # "sparse", "ragged" or "composite"
    parts: Mapping[str, str]  # each port's name and role, in TensorFlow's order of components
    guessed: bool = False  # TF2 saves only the parts of an input, so their names and types tell


@dataclass(frozen=True)
class Feature:
    """A feature that a signature reads from a tf.Example; its shape is None if it may vary."""

    name: str
    dtype: DType
    shape: Sizes
    required: bool


@dataclass(frozen=True)
class SavedFunction:
    """The function behind a signature in a TF2 object graph.

    Attributes
    ----------
    name
        The function's name in the graph's library.
    node_id
        Its node in the object graph.
    arguments
        The input keys, in the order that the function takes them.
    positional
        How many of those TensorFlow lets a caller pass by position.
    captures
        The path from the root to each variable, table, asset or constant that it uses.
    """

    name: str
    node_id: int
    arguments: tuple[str, ...]
    positional: int
    captures: tuple[str, ...]


@dataclass(frozen=True)
class State:
    """Something that a call changes and the next call sees."""

    name: str
    kind: str  # "variable tensor", "variable", "table", "queue", "iterator" or "kernel"
    spec: TensorSpec | None = None
    place: tuple[int, int] | None = None  # a variable tensor's subgraph and index


@dataclass(frozen=True)
class SignatureInfo:
    key: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    composite_inputs: tuple[Composite, ...] = ()
    composite_outputs: tuple[Composite, ...] = ()
    method: str = ""
    function: SavedFunction | None = None
    examples: Mapping[str, tuple[Feature, ...]] = field(default_factory=dict)  # by input name
    subgraph: int = 0
    targets: tuple[str, ...] = ()  # the nodes that it runs only for their effect

    @property
    def fetches(self) -> list[str]:
        return [*(port.tensor for port in self.outputs), *self.targets]

    @property
    def feeds(self) -> set[str]:
        """The tensors that every call supplies."""
        return {port.tensor for port in self.inputs if not port.optional}


def natural(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key that puts output_2 before output_10."""
    pieces = re.split(r"([0-9]+)", name)
    key: list[str | tuple[int, str]] = []
    for index, piece in enumerate(pieces):
        digits = piece.lstrip("0")
        key.append((len(digits), digits) if index % 2 else piece)
    return key, name


def in_natural_order(ports: Iterable[Port]) -> tuple[Port, ...]:
    return tuple(sorted(ports, key=lambda port: natural(port.spec.name)))


def ragged_parts(count: int) -> tuple[str, ...]:
    if count == 2:
        return "values", "row_splits"
    return "values", *(f"row_splits_{level}" for level in range(count - 1))


def guess_composites(ports: Iterable[Port]) -> tuple[Composite, ...]:
    """The sparse and ragged inputs that TF2 has flattened to ``r``, ``r_1``, ``r_2``."""
    specs = {port.spec.name: port.spec for port in ports}
    found = []
    for name, spec in specs.items():
        run = [spec]
        while following := specs.get(f"{name}_{len(run)}"):
            run.append(following)
        if _look_ragged(run):
            found.append(_guess(run, "ragged", ragged_parts(len(run))))
            continue
        triples = (run[start : start + 3] for start in range(len(run) - 2))
        found += [_guess(parts, "sparse", SPARSE_PARTS) for parts in triples if _look_sparse(parts)]
    return tuple(found)


def _guess(specs: list[TensorSpec], kind: str, roles: tuple[str, ...]) -> Composite:
    parts = {spec.name: role for spec, role in zip(specs, roles, strict=True)}
    return Composite(specs[0].name, kind, parts, guessed=True)


def _look_sparse(parts: list[TensorSpec]) -> bool:
    indices, values, sizes = parts
    if not (indices.dtype == sizes.dtype == "int64" and sizes.shape and len(sizes.shape) == 1):
        return False
    return indices.shape == (None, sizes.shape[0]) and values.shape == (None,)


def _look_ragged(parts: list[TensorSpec]) -> bool:
    values, *splits = parts
    if not splits or values.shape == () or (len(parts) == 3 and _look_sparse(parts)):
        return False
    vectors = all(s.dtype == splits[0].dtype and len(s.shape or ()) == 1 for s in splits)
    return (
        vectors and splits[0].dtype in ("int32", "int64") and (values.shape or (None,))[0] is None
    )

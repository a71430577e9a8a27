"""Checks the `shapes` and the `inputs` of `tfkit.lower` against a model."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from tfkit._arrays.tensor_spec import format_shape
from tfkit._errors import ArgumentError
from tfkit._formats.signature_info import Port
from tfkit._lowering.proof.calls import Call
from tfkit._lowering.sizes.fixing import InputShapes
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.signature import Signature

_MOST_ELEMENTS = 2**31 - 1


def input_shapes(backend: LiteBackend, shapes: Any) -> InputShapes:
    """A name is an input's, in every signature that has it, or is "SIGNATURE/INPUT"."""
    if not isinstance(shapes, Mapping):
        raise ArgumentError(
            f"shapes must map input names to shapes, as in {{'x': (1, 50)}}, not {shapes!r}"
        )
    ports = [(key, info, port) for key, info in backend.signatures.items() for port in info.inputs]
    listed = ", ".join(dict.fromkeys(f"{port.spec.name!r} ({port.spec})" for _, _, port in ports))
    names = {name for key, _, port in ports for name in (port.spec.name, f"{key}/{port.spec.name}")}
    if unknown := [name for name in shapes if name not in names]:
        raise ArgumentError(f"the model has no input {unknown[0]!r}; it takes {listed or 'none'}")
    fixed: dict[int, dict[int, tuple[int, ...]]] = {}
    lacking = []
    for key, info, port in ports:
        name = f"{key}/{port.spec.name}" if f"{key}/{port.spec.name}" in shapes else port.spec.name
        if name in shapes:
            fixed.setdefault(info.subgraph, {})[port.index or 0] = _checked(port, shapes[name])
        elif port.spec.shape is None or None in port.spec.shape:
            lacking.append(f"{name!r} ({port.spec})")
    if lacking:
        raise ArgumentError(
            f"to fix every size, also give a shape for {', '.join(dict.fromkeys(lacking))}"
        )
    return fixed


def _checked(port: Port, shape: Any) -> tuple[int, ...]:
    what, declared = f"the shape for {port.spec.name!r}", port.spec.shape
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        sizes = (0,)
    if min(sizes, default=1) < 1:
        raise ArgumentError(f"{what} must be a tuple of sizes of 1 or more, not {shape!r}")
    if math.prod(sizes) > _MOST_ELEMENTS:
        raise ArgumentError(f"{what} has more elements than a tensor can hold in LiteRT")
    if declared is not None and (
        len(declared) != len(sizes)
        or any(d not in (None, n) for d, n in zip(declared, sizes, strict=True))
    ):
        raise ArgumentError(
            f"{what} is {format_shape(sizes)}, but the model takes {format_shape(declared)}; only "
            "an unknown size can be chosen"
        )
    return sizes


def given_calls(backend: LiteBackend, inputs: Any, shapes: InputShapes | None) -> list[Call]:
    """Each call goes to every signature that takes it."""
    is_one = isinstance(inputs, Mapping | str | bytes) or hasattr(inputs, "shape")
    given = list(inputs) if isinstance(inputs, Iterable) and not is_one else [inputs]
    if not given:
        raise ArgumentError("inputs= is empty; leave it out to have inputs generated")
    calls = []
    for each in given:
        found, objections = [], []
        for key, info in backend.signatures.items():
            try:
                found.append(
                    Call(key, _arrays(Signature(backend, info), each, shapes or {}), "your")
                )
            except ArgumentError as error:
                objections.append(error)
        if not found:
            raise objections[0]
        calls += found
    return calls


def _arrays(signature: Signature, given: Any, shapes: InputShapes) -> dict[str, Any]:
    caller, info = signature._caller, signature._info
    named = given if isinstance(given, Mapping) else {caller.name_of_only_input(): given}
    named = caller._complete(caller._resolve(named))
    arrays = {each.name: each.check(named[each.name]) for each in caller._inputs}
    for port in info.inputs:
        shape = arrays[port.spec.name].shape
        if shape != (wanted := shapes.get(info.subgraph, {}).get(port.index or 0, shape)):
            raise ArgumentError(
                f"input {port.spec.name!r} has the shape {format_shape(shape)}, but is being fixed "
                f"at {format_shape(tuple(wanted))}"
            )
    return arrays

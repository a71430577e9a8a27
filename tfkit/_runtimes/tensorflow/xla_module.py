"""The StableHLO text of a module that makes one custom call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

ELEMENT_TYPES = {
    "bool": "i1",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
_SHAPE_OPERANDS = "indices_of_shape_operands"


def _type(tensor: Any) -> str:
    sizes = "".join(f"{'?' if size is None else size}x" for size in tensor.shape)
    return f"tensor<{sizes}{ELEMENT_TYPES[tensor.dtype.name]}>"


def _read_ruler(number: int, ruler: Any) -> Iterator[str]:
    """Sets %shape<number> to the sizes of %ruler<number>, without the first."""
    axes = range(1, ruler.shape.rank)
    for axis in axes:
        yield (
            f"%size{number}_{axis} = stablehlo.get_dimension_size %ruler{number}, dim = {axis}"
            f" : ({_type(ruler)}) -> tensor<i32>"
        )
        yield (
            f"%part{number}_{axis} = stablehlo.reshape %size{number}_{axis}"
            " : (tensor<i32>) -> tensor<1xi32>"
        )
    if axes:
        parts = ", ".join(f"%part{number}_{axis}" for axis in axes)
        types = f"({', '.join(['tensor<1xi32>'] * len(axes))}) -> tensor<{len(axes)}xi32>"
        yield f"%shape{number} = stablehlo.concatenate {parts}, dim = 0 : {types}"
    else:
        yield f"%shape{number} = stablehlo.constant dense<> : tensor<0xi32>"


def module_text(
    handler: str,
    node_def: bytes,
    inputs: Sequence[Any],
    rulers: Sequence[Any],
    results: Sequence[Any],
) -> str:
    """`main` takes the inputs and then the rulers: none, or one of shape [0, *sizes] per result."""
    operands = {f"%input{k}": _type(tensor) for k, tensor in enumerate(inputs)}
    parameters = operands | {f"%ruler{k}": _type(ruler) for k, ruler in enumerate(rulers)}
    operands |= {f"%shape{k}": f"tensor<{r.shape.rank - 1}xi32>" for k, r in enumerate(rulers)}
    escaped = "".join(f"\\{byte:02x}" for byte in node_def)
    # With a side effect, a call is made even if its outputs are empty, and can refuse its inputs.
    attrs = "api_version = 4 : i32, has_side_effect = true"
    attrs += f', backend_config = {{node = "{escaped}"}}'
    if rulers:
        indices = [*range(len(inputs), len(operands))]
        attrs += f", {_SHAPE_OPERANDS} = dense<{indices}> : tensor<{len(rulers)}xi64>"
    names = ", ".join(f"%result{k}" for k in range(len(results)))
    types = ", ".join(map(_type, results))
    is_dynamic = bool(rulers) or any("?" in type_ for type_ in parameters.values())
    lines = [
        f"module @tfkit attributes {{jax.uses_shape_polymorphism = {str(is_dynamic).lower()}}} {{",
        f"func.func public @main({', '.join(map(': '.join, parameters.items()))}) -> ({types}) {{",
        *(line for k, ruler in enumerate(rulers) for line in _read_ruler(k, ruler)),
        f"{names} =" if results else "",
        f"stablehlo.custom_call @{handler}({', '.join(operands)}) {{{attrs}}}",
        f"  : ({', '.join(operands.values())}) -> ({types})",
        f"return {names} : {types}" if results else "return",
        "}}",
    ]
    return "\n".join(lines)


def has_rulers(module: bytes) -> bool:
    return _SHAPE_OPERANDS.encode() in module

"""Starting points for an op's kernel, which run as they are."""

from __future__ import annotations

import keyword
import re
from typing import Literal

from tfkit._arrays import dtypes
from tfkit._errors import ArgumentError
from tfkit._spec import catalogue
from tfkit._spec.op_spec import ArgSpec, OpSpec
from tfkit.codegen._glue_signature import ELEMENT_TYPES, dialect_name, invoke_signature
from tfkit.codegen._op_view import OpView


def kernel_skeleton(spec: OpSpec, *, language: Literal["cython", "python"] = "cython") -> str:
    """The source of a kernel with the right signature, to be filled in.

    As given, the kernel fills each output with zeros, in the shape of the first input.

    Parameters
    ----------
    spec : OpSpec or Op
    language : {"cython", "python"}
        "cython" gives the source for ``register_native`` or a ``%%kernel`` cell. "python" gives a
        module that defines the op with a NumPy kernel.

    Returns
    -------
    str
    """
    view = OpView(spec)
    if language not in ("cython", "python"):
        raise ArgumentError(f"language is 'cython' or 'python', not {language!r}")
    return _cython(view.spec) if language == "cython" else _python(view)


def _first_tensor(spec: OpSpec) -> ArgSpec | None:
    return next((arg for arg in spec.inputs if not arg.is_list), None)


def _cython(spec: OpSpec) -> str:
    model = _first_tensor(spec)
    shape = f"{dialect_name(model.name)}.shape" if model else ""
    names = {item.name for group in (spec.inputs, spec.outputs, spec.attrs) for item in group}
    counter = next(name for n in range(len(names) + 1) if (name := "k" + "_" * n) not in names)
    body = []
    for arg in spec.outputs:
        view, indent = dialect_name(arg.name), ""
        if arg.is_list:
            body.append(f"for {counter} in range({view}.size):")
            view, indent = f"{view}[{counter}]", "    "
        steps = (f"if not {view}.has_shape:", f"    {view}.resize({shape})", f"{view}.zero()")
        body += [indent + step for step in steps]
    lines = [invoke_signature(spec), *(f"    {line}" for line in body or ["pass"])]
    return "\n".join(lines) + "\n"


def _python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def _decorator(spec: OpSpec) -> list[str]:
    if catalogue.has(spec.name):
        return [f"@tfkit.implements({spec.name!r})"]
    groups = {"inputs": spec.inputs, "outputs": spec.outputs, "attrs": spec.attrs}
    options = {key: [str(item) for item in group] for key, group in groups.items() if group}
    return [
        "@tfkit.op(",
        f"    name={spec.name!r},",
        *(f"    {key}={texts!r}," for key, texts in options.items()),
        *(["    stateful=True,"] if spec.is_stateful else []),
        ")",
    ]


def _python(view: OpView) -> str:
    spec = view.spec
    model = _first_tensor(spec)
    shape = f"{_python_name(model.name)}.shape" if model else "()"
    needed = {n for a in spec.outputs for n in (a.type_attr, a.number_attr, a.type_list_attr)}
    needed |= {attr.name for attr in view.attributes if attr.spec.kind != "func"}
    inputs = [_python_name(arg.name) for arg in spec.inputs]
    attrs = [_python_name(attr.name) for attr in spec.attrs if attr.name in needed]
    numpy = "_np" if "np" in (*inputs, *attrs) else "np"

    def zeros(arg: ArgSpec) -> str:
        if arg.dtype is dtypes.STRING:
            one = f'{numpy}.full({shape}, b"", "O")'
        elif arg.dtype:  # a result is cast within its kind
            kind = {"b": "bool", "f": "float32", "c": "complex64"}.get(arg.dtype._kind, "uint8")
            is_numpys = arg.dtype in ELEMENT_TYPES
            one = f'{numpy}.zeros({shape}, "{arg.dtype if is_numpys else kind}")'
        else:
            attr = spec._attr(arg.type_attr or arg.type_list_attr)
            name = _python_name(arg.type_attr) or "_dtype"
            one = f"{numpy}.zeros({shape}, {name})"
            if attr and (attr.allowed is None or dtypes.STRING in attr.allowed):
                one = f'{numpy}.full({shape}, b"" if {name}.kind == "O" else 0, {name})'
        if arg.type_list_attr:
            return f"[{one} for _dtype in {_python_name(arg.type_list_attr)}]"
        count = f"{numpy}.arange" if "range" in (*inputs, *attrs) else "range"
        return f"[{one} for _ in {count}({_python_name(arg.number_attr)})]" if arg.is_list else one

    function = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|\W", "_", spec.name).lower()
    if keyword.iskeyword(function) or function in ("np", "tfkit", "range"):
        function += "_"
    lines = [
        f"import numpy as {numpy}",
        "",
        "import tfkit",
        "",
        "",
        *_decorator(spec),
        f"def {function}({', '.join([*inputs, *(['*', *attrs] if attrs else [])])}):",
        *([f"    {spec.summary!r}"] if spec.summary else []),
        *(f"    {_python_name(arg.name)} = {zeros(arg)}" for arg in spec.outputs),
        f"    return {', '.join(_python_name(arg.name) for arg in spec.outputs) or None}",
    ]
    return "\n".join(lines) + "\n"

"""Short ways to make an op from a kernel."""

import itertools
import textwrap

import tfkit

_numbers = itertools.count()


def define(source, inputs=("x: float",), outputs=("y: float",), attrs=(), **options):
    """An op with only this native kernel, run in process."""
    name = f"NativeKernel{next(_numbers)}"
    op = tfkit.op(name=name, inputs=inputs, outputs=outputs, attrs=attrs, native=source, **options)
    return op.on("numpy")


def switch(signature, cases, prelude=""):
    """One kernel for many short bodies, as compiling is what takes the time; `case` picks one."""
    lines = [textwrap.dedent(prelude), f"cdef void invoke({signature}, String case):"]
    for name, body in cases.items():
        lines += [f"    if case == {name!r}:", textwrap.indent(textwrap.dedent(body), " " * 8)]
    return "\n".join(lines)


def line_of(source, text):
    return source.count("\n", 0, source.index(text)) + 1

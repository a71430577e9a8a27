"""The line of a magic, and what is typed into a widget's fields."""

import contextlib
import warnings

from tfkit import Error
from tfkit._notebook.magics.line_parser import parse_line
from tfkit._notebook.panels.input_controls import literal, parse_shape

SEEDS = [
    b"AddV2 [1., 2.] x + 1 pole = 0.5 --on litert --time # note",
    b"Op 'a ) b' '''c''' k={'a': (1, 2)} --on=all",
    b"[[1.5, nan], [-inf, 2j]]",
    b"2, 3x4",
]


def run(data: bytes) -> None:
    text = data.decode(errors="replace")
    with contextlib.suppress(Error):
        parse_line(text, {"--on": True, "--time": False})
    with contextlib.suppress(Error):
        parse_shape(text, "the shape")
    with contextlib.suppress(Error), warnings.catch_warnings(action="ignore"):
        literal(text, "the value")

"""Lists what tfkit offers. Run it to rewrite tests/data/public_surface.txt after adding a name.

Lines may be added to that file, but never changed or removed: programs rely on each of them.
"""

import argparse
import contextlib
import importlib
import inspect
import re
import sys
from pathlib import Path

import tfkit
from tfkit._cli.main import COMMANDS

PINNED = Path(__file__).parents[1] / "data" / "public_surface.txt"
MODULES = ["tfkit", "tfkit.aggregation", "tfkit.codegen", "tfkit.fulltype", "tfkit.keras"]
# Users get these from calls, and never name them.
RESULTS = [
    *("_core.kernels.bridge.KernelContext", "_core.kernels.bridge.ShapeContext"),
    *("_spec.op_spec.AttrSpec", "_spec.op_spec.ArgSpec", "_arrays.dtypes.DType"),
    *("_models.missing_ops.MissingOp", "_inference.analysis.Finding", "_sweeps.results.Trial"),
    *("_checking.reports.Failure", "_checking.reports.Refusal"),
]


def parameters(function):
    try:
        signature = inspect.signature(function)
    except ValueError:
        return "(...)"
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def members(label, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("tfkit")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for base in ours:
        with contextlib.suppress(KeyError, TypeError, OSError):  # none, or not written in Python
            names |= set(
                re.findall(r"self\.(\w+)(?=[^(\n]* = )", inspect.getsource(vars(base)["__init__"]))
            )
    names -= {"autograph_info__", "ag_pass_through", "supports_jit"}  # for TensorFlow and Keras
    for name in sorted(name for name in names if not name.startswith("_") or name == "__call__"):
        member = getattr(cls, name, None)
        yield f"{label}.{name}{parameters(member) if callable(member) else ''}"


def names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, label = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(value, type):
                is_made_by_users = module is tfkit.aggregation or name == "OpView"
                yield label + (parameters(value) if is_made_by_users else "")
                yield from members(label, value)
            else:
                yield label + (parameters(value) if inspect.isroutine(value) else "")
    for path in RESULTS:
        module, _, name = path.rpartition(".")
        yield from members(name, getattr(importlib.import_module(f"tfkit.{module}"), name))


def commands():
    for name in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"tfkit._cli.{name}").add_arguments(parser)
        yield f"$ tfkit {name}"
        for action in parser._actions:
            for word in action.option_strings or [action.dest.upper()]:
                yield f"$ tfkit {name} {word}"


def magics():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    before = {kind: set(table) for kind, table in shell.magics_manager.lsmagic().items()}
    tfkit.load_ipython_extension(shell)
    for kind, table in shell.magics_manager.lsmagic().items():
        for name in sorted(table.keys() - before[kind]):
            options = dict.fromkeys(re.findall(r"--[\w-]+", table[name].__doc__))
            for words in ([], *([option] for option in options)):
                yield " ".join([("%%" if kind == "cell" else "%") + name, *words])


if __name__ == "__main__":
    text = "".join(f"{line}\n" for line in (*names(), *commands(), *magics()))
    sys.stdout.write(text) if sys.argv[1:] == ["-"] else PINNED.write_text(text)

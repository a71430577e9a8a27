"""The magics and their help. Each imports its work on first use, so that loading is quick."""

# IPython is untyped here.
# mypy: allow-untyped-decorators, allow-subclassing-any

from __future__ import annotations

import inspect
from typing import Any

from IPython.core.magic import (
    Magics,
    line_cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from tfkit._notebook.magics.completion import match_names
from tfkit._runtimes.stderr import quiet_later_import


@magics_class
class TfkitMagics(Magics):
    """tfkit's magics. OP is a variable that holds an op, or the name of any op."""

    def _run(self, magic: str, line: str, local_ns: Any = None, *rest: Any) -> Any:
        from tfkit._notebook.magics import commands

        help_text = inspect.getdoc(getattr(self, magic)) or ""
        return commands.run(magic, help_text, self.shell, line, local_ns, *rest)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def op(self, line: str, local_ns: Any = None) -> Any:
        """Show an op's signature, attrs, docs and dtypes, or else the nearest names.

        Usage: %op OP

        Examples:
            %op MatMul
            %op one_pole
        """
        return self._run("op", line, local_ns)

    @line_magic
    def ops(self, line: str) -> Any:
        """Search the names of your ops, the bundled ones and TensorFlow's.

        Usage: %ops [WORD ...]

        Examples:
            %ops fft
        """
        return self._run("ops", line)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def run_op(self, line: str, local_ns: Any = None) -> Any:
        """Run an op, and return its result as NumPy arrays.

        Usage: %run_op OP [INPUT ...] [NAME=VALUE ...] [--on RUNTIMES] [--kernel KIND] [--time]

        Inputs and values are Python expressions, separated by spaces.

        Options:
            --on RUNTIMES  tensorflow (the default), litert, numpy, several with commas, or all.
                           Several give a dict by runtime, which is drawn side by side.
            --kernel KIND  python or native. The default is native where there is one.
            --time         Also show the time that one call takes.

        Examples:
            %run_op AddV2 [1., 2.] [3., 4.] --on all
            y = %run_op one_pole x[:100] pole=0.9 --on litert --time
        """
        return self._run("run_op", line, local_ns)

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def kernel(self, line: str, cell: str | None = None, local_ns: Any = None) -> Any:
        """Compile the cell as an op's native kernel, and use it in every runtime.

        Usage: %%kernel OP [--unchecked]

        An empty cell is replaced by a skeleton with the right signature, and `%kernel OP` puts
        one in a new cell.

        Options:
            --unchecked  Leave out bounds checks. A bad index can then end the process.

        Examples:
            %%kernel double
            cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
                for i in range(x.size):
                    y[i] = 2 * x[i]
        """
        return self._run("kernel", line, local_ns, cell)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def infer(self, line: str, local_ns: Any = None) -> Any:
        """Infer dtypes, shapes and full types, as tfkit.infer does.

        Usage: %infer TARGET [SPEC ...] [NAME=VALUE ...]

        The target is an op, a function, a GraphDef, a signature or a model. A spec needs no
        quotes; anything else is a Python expression.

        Examples:
            %infer MatMul float32[batch, 3] float32[5, 3] transpose_b=True
        """
        return self._run("infer", line, local_ns)

    @no_var_expand
    @needs_local_scope
    @line_magic
    def check(self, line: str, local_ns: Any = None) -> Any:
        """Test an op across runtimes, kernels and edge values, as tfkit.check does.

        Usage: %check OP [OPTION=VALUE ...]

        The options are those of tfkit.check.

        Examples:
            report = %check one_pole
        """
        return self._run("check", line, local_ns)

    @line_magic
    def model(self, line: str) -> Any:
        """Open a SavedModel folder or a .tflite file, as tfkit.load does.

        Usage: %model PATH [--tags TAGS] [--trust-code]

        `{variable}` in the line stands for the variable's value.

        Options:
            --tags TAGS   The graph of a SavedModel, such as serve,gpu.
            --trust-code  Let kernel source that the model carries run.

        Examples:
            model = %model exports/{name}.tflite
        """
        return self._run("model", line)


def _allow_empty_kernel_cell(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic that has no body before the magic can offer one."""
    return [*lines, "\n"] if len(lines) == 1 and lines[0].startswith("%%kernel") else lines


# This keeps a terminal from taking the first line of a cell for all of it.
_allow_empty_kernel_cell.has_side_effects = True  # type: ignore[attr-defined]


def register(shell: Any) -> None:
    """Adds the magics and their completion to a shell. Doing it again changes nothing."""
    shell.register_magics(TfkitMagics)
    quiet_later_import()
    for hooks, hook in (
        (shell.input_transformers_cleanup, _allow_empty_kernel_cell),
        (shell.Completer.custom_matchers, match_names),
    ):
        if hook not in hooks:
            hooks.append(hook)

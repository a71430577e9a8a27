"""Having Cython write a kernel's types and functions, and none of the Python module around them."""

from __future__ import annotations

import re
from typing import Any

from Cython.Compiler import Code, PyrexTypes

from tfkit._native.dialect.tree import SOURCE_FILE, Node
from tfkit.codegen._glue import SETUP

_SECTIONS = (
    "utility_code_proto_before_types",
    "numeric_typedefs",
    "complex_type_declarations",
    "type_declarations",
    "utility_code_proto",
    "module_declarations",
    "string_decls",
    "decls",
    "utility_code_def",
    "module_code",
)
_PYTHON_NAME = re.compile(r"\bPy[A-Z_]")

# Cython declares one for `counts[key] += 1`, and then assigns to it.
_CONST_TEMPORARY = re.compile(r" const (?=__pyx_t_\d+;$)")


class _Output(Code.GlobalState):  # type: ignore[misc]
    """Takes only complex arithmetic from Cython's support code; dialect/cython.h has the rest."""

    def use_utility_code(self, utility: Any, *args: Any, **options: Any) -> None:
        is_complex = str(getattr(utility, "file", "")).endswith("Complex.c")
        if is_complex and not _PYTHON_NAME.search(f"{utility.proto}{utility.impl}"):
            super().use_utility_code(utility, *args, **options)


def _marked(writer: Any, tree: Node, file: str) -> list[str]:
    """A section's lines, each after a mark that names its line in the kernel."""
    lines, continues = [], False
    texts = writer.getvalue().split("\n")
    for text, (source, line) in zip(texts, writer.buffer.allmarkers(), strict=False):
        if text.strip():
            if not continues:
                lines.append(f'#line {line if source is tree.pos[0] else 1} "{file}"')
            lines.append(_CONST_TEMPORARY.sub(" ", text))
        continues = text.endswith("\\")
    return lines


def emit_code(tree: Node, file: str) -> str:
    """The kernel's C++, to be put in a namespace. The function SETUP runs its top-level code."""
    scope = tree.scope
    scope.return_type = PyrexTypes.c_void_type
    modules: list[Any] = []
    tree.find_referenced_modules(scope, modules, {})
    root = Code.CCodeWriter()
    config = Code.CCodeConfig(emit_linenums=False, emit_code_comments=False)
    output = _Output(root, tree, code_config=config)
    output.initialize_main_c_code()
    output.module_pos, output.directives = tree.pos, tree.directives
    # Each section starts with lines that belong to the module, not to the kernel.
    for name in _SECTIONS:
        output.parts[name] = root.insertion_point()

    code = output["module_code"]
    tree.body.generate_function_definitions(scope, code)
    code.enter_cfunc_scope(scope)
    code.funcstate.gil_owned = False
    code.putln(f"static void {SETUP}() {{")
    temporaries = code.insertion_point()
    for entry in scope.var_entries:
        if entry.visibility != "extern" and entry.used and entry.init is None:
            code.putln(f"tk::reset({entry.cname});")
    tree.body.generate_execution_code(code)
    temporaries.put_temp_declarations(code.funcstate)
    code.putln("}")
    code.exit_cfunc_scope()

    tree.generate_declarations_for_modules(scope, modules, output)
    for utility in scope.utility_code_list:
        output.use_utility_code(utility)
    for constant in output.string_const_index.values():
        text = constant.escaped_value
        output["string_decls"].putln(f'static const char {constant.cname}[] = "{text}";', safe=True)
    return "\n".join(line for name in _SECTIONS for line in _marked(output[name], tree, file))


def emit_includes(tree: Node, source: str) -> tuple[str, ...]:
    """The kernel's #include lines and verbatim C, each marked with its line."""
    texts = []
    for include in sorted(tree.scope.c_includes.values(), key=Code.IncludeCode.sortkey):
        if include.location == include.INITIAL:  # Python.h
            continue
        for order, text in sorted(include.pieces.items()):
            position = source.find(text if order else text.removeprefix("#include ")[1:-1])
            line = source.count("\n", 0, max(position, 0)) + 1
            texts.append(f'#line {line} "{SOURCE_FILE if position >= 0 else "glue"}"\n{text}')
    return tuple(texts)

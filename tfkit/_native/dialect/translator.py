"""Running Cython's own compiler on a kernel, once for each choice of dtypes."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Mapping
from typing import Any

from Cython.Compiler import Errors, Main, Options, Parsing, Pipeline, PyrexTypes, Symtab
from Cython.Compiler.Scanning import PyrexScanner, StringSourceDescriptor
from Cython.Compiler.StringEncoding import EncodedString

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._native.dialect import c_types, emit, loops, polling, prange, semantics, syntax
from tfkit._native.dialect.tree import (
    SOURCE_FILE,
    Node,
    SourceError,
    dialect_class,
    function_name,
    kind,
    plain,
    rewrite,
    walk,
)
from tfkit._native.toolchain import INCLUDE
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._glue import Instance
from tfkit.codegen._glue_signature import (
    ELEMENT_TYPES,
    Binding,
    Parameter,
    SignatureError,
    dialect_name,
)

_DIRECTIVES = {
    "language_level": 3,
    "infer_types": True,  # the default falls back to Python's integers
    "cpow": True,  # the default makes float ** float complex
    "autotestdict": False,
    "auto_pickle": False,
}
_BASIC_TYPES = {
    "float": PyrexTypes.c_float_type,
    "double": PyrexTypes.c_double_type,
    "complex64_t": PyrexTypes.c_float_complex_type,
    "complex128_t": PyrexTypes.c_double_complex_type,
}
# The bytes in each of Cython's ranks of number, from char to double.
_SIZES = dict(enumerate(map(struct.calcsize, "bhilqfd")))
_DIRECTIVE_COMMENT = re.compile(r"#\s*(cython|distutils)\s*:(.*)")


class _Context(Main.Context):  # type: ignore[misc]
    def parse(self, *args: Any, **options: Any) -> Node:
        tree = super().parse(*args, **options)  # a cimported .pxd file
        syntax.drop_exception_clauses(tree)
        return tree

    # A kernel's meaning must not depend on files that the cache and saved models don't know of.
    def search_include_directories(self, name: str, suffix: str = "", **ignored: Any) -> Any:
        return super().search_include_directories(name, suffix)

    def find_include_file(self, filename: str, pos: Any = None) -> None:
        raise SourceError("`include` works only in a kernel that is given as a .pyx path", pos[1])


class _KernelScope(Symtab.ModuleScope):  # type: ignore[misc]
    """A module that has the dialect's names, unless it defines them itself."""

    def __init__(self, context: Any, names: Mapping[str, Any]) -> None:
        self._names = names
        super().__init__(SOURCE_FILE, None, context)
        self.cpp = True

    def lookup(self, name: str, *args: Any, **options: Any) -> Any:
        found = self.lookup_here(name) or self._names.get(name)
        return found or super().lookup(name, *args, **options)


def _dtype_of(type_: Any) -> DType | None:
    """The dtype whose elements are laid out as this Cython type."""
    type_ = plain(type_)
    while type_.is_typedef:
        if found := re.fullmatch(r"(bool)|(u?int\d+)_t", type_.typedef_name):
            return dtypes.find(found[1] or found[2])
        type_ = type_.typedef_base_type
    if dialect_class(type_) == "String":
        return dtypes.STRING
    if type_.is_complex:
        return dtypes.find(f"complex{16 * _SIZES.get(type_.real_type.rank, 0)}")
    if not type_.is_numeric:
        return None
    family = "float" if type_.is_float else "int" if type_.signed else "uint"
    # size_t and its kin rank just above long.
    return dtypes.find(f"{family}{8 * _SIZES.get(int(type_.rank), 0)}")


def _parameter(arg: Any, state: Any) -> Parameter:
    type_ = plain(arg.type)
    form, dtype = dialect_class(type_) or "other", None
    if state and type_.is_ptr and plain(type_.base_type) is state.type:
        form = "State*"
    elif state and type_ is state.type:
        form = "State&" if arg.type.is_reference else "State"
    elif arg.type.is_reference:
        form = "other"
    elif type_.is_numeric:
        form, dtype = "number", _dtype_of(type_)
    elif form != "other" and (elements := type_.resolve().templates):
        dtype = _dtype_of(elements[0])
    return Parameter(str(arg.name), form, dtype, type_.empty_declaration_code(), arg.pos[1])


def _sizes_output(node: Node) -> bool:
    is_sizing = kind(node) == "AttributeNode" and node.attribute in ("resize", "assign")
    return is_sizing and bool(dialect_class(node.obj.type))


def _check_directive_comments(source: str) -> None:
    for number, line in enumerate(source.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if not (found := _DIRECTIVE_COMMENT.match(line.strip())):
            continue
        for setting in "".join(found[2].split()).split(","):
            name = setting.partition("=")[0]
            if setting in ("language=c++", "language_level=3", "cdivision=False"):
                continue
            if found[1] == "distutils":
                raise SourceError("give compiler and linker flags in TFKIT_CXXFLAGS", number)
            if name not in syntax.HARMLESS_DIRECTIVES:
                raise SourceError(syntax.directive_refusal(name), number)


class Translator:
    """Turns one kernel into C++. The .pxd files that it cimports are read once for all dtypes."""

    def __init__(self, spec: OpSpec, source: str, *, checked: bool) -> None:
        self._spec, self._source, self._checked = spec, source, checked
        self._descriptor = StringSourceDescriptor(SOURCE_FILE, source)
        options = Options.CompilationOptions(Options.default_options, cplus=True, language_level=3)
        self._context = _Context([str(INCLUDE)], dict(_DIRECTIVES), True, 3, options)
        Errors.init_thread()
        Errors.open_listing_file(None, echo_to_stderr=False)
        dialect = self._context.find_module(
            EncodedString("tfkit.dialect"), pos=(self._descriptor, 1, 0)
        )
        self._names = {name: e for name, e in dialect.entries.items() if not name.startswith("__")}
        for name in ("complex64_t", "complex128_t"):
            self._names[name] = self._alias(name, _BASIC_TYPES[name], dialect)
        self._dialect = dialect

    def _alias(self, name: str, type_: Any, scope: Any) -> Any:
        entry = Symtab.Entry(name, name, type_, pos=(self._descriptor, 1, 0))
        entry.is_type, entry.scope = True, scope
        return entry

    def _cython_type(self, dtype: DType) -> Any:
        return _BASIC_TYPES.get(ELEMENT_TYPES[dtype]) or self._names[ELEMENT_TYPES[dtype]].type

    def translate(self, choice: Mapping[str, DType], file: str) -> Instance:
        """The kernel with these dtypes for its type attrs, or else a SourceError."""
        errors = Errors.hold_errors()
        try:
            return self._translate(choice, file, errors)
        except (Errors.CompileError, Errors.AbortError, Errors.InternalError) as error:
            raise self._explained(errors[0] if errors else error) from None
        except RecursionError:
            raise SourceError("the kernel is nested too deeply for Cython") from None
        except (AssertionError, AttributeError, LookupError, TypeError) as error:
            # Cython's own code stumbles on some malformed source.
            raise SourceError(f"Cython can't compile this kernel ({error!r})") from error
        finally:
            Errors.init_thread()

    def _explained(self, error: Exception) -> SourceError:
        message = str(getattr(error, "message_only", error))
        if isinstance(error, Errors.CompilerCrash):
            message = f"Cython can't compile this ({message.strip().splitlines()[-1]})"
        source, line, column = getattr(error, "position", None) or (None, 0, None)
        return (
            SourceError(message, line, column)
            if source is self._descriptor
            else SourceError(message)
        )

    def _parse(self, choice: Mapping[str, DType]) -> Node:
        _check_directive_comments(self._source)
        names = dict(self._names)
        for name, dtype in choice.items():
            names[dialect_name(name)] = self._alias(name, self._cython_type(dtype), self._dialect)
        scope = _KernelScope(self._context, names)
        scanner = PyrexScanner(
            io.StringIO(self._source),
            self._descriptor,
            source_encoding="UTF-8",
            scope=scope,
            context=self._context,
        )
        try:
            tree = Parsing.p_module(scanner, False, EncodedString(SOURCE_FILE))
        except TypeError:  # while it words a syntax error
            raise SourceError("invalid syntax", *scanner.position()[1:]) from None
        tree.scope, tree.is_pxd = scope, False
        return tree

    def _translate(self, choice: Mapping[str, DType], file: str, errors: list[Any]) -> Instance:
        tree = self._parse(choice)
        if errors:
            raise errors[0]
        syntax.rewrite_source(tree, {dialect_name(name): dtype for name, dtype in choice.items()})
        binding = Binding(self._spec, dict(choice))
        for stage in filter(None, Pipeline.create_pipeline(self._context, "pyx")):
            if kind(stage) == "GilCheck":
                semantics.refuse_python_objects(tree)
            tree = stage(tree)
            if errors:
                raise errors[0]
            if kind(stage) == "AnalyseDeclarationsTransform":
                entries = self._bind(tree, binding)
                c_types.adjust_inference(tree)
            elif kind(stage) == "ConstantFolding":
                c_types.widen_literals(tree)
            elif kind(stage) == "AnalyseExpressionsTransform":
                rewrite(tree, semantics.type_string_literals)
                prange.check_loops(tree)
        semantics.apply_semantics(tree, checked=self._checked)
        resizes = any(map(_sizes_output, walk(tree)))
        if self._checked or resizes:
            loops.lift_index_checks(tree)
        polling.add_polls(tree)
        code = emit.emit_code(tree, file)
        if errors:
            raise errors[0]
        state = tree.scope.lookup_here("State")
        return Instance(
            file=file,
            includes=emit.emit_includes(tree, self._source),
            code=code,
            binding=binding,
            functions={name: entry.cname for name, entry in entries.items()},
            state_type=state.type.empty_declaration_code() if binding.has_state else "",
            invoke_line=entries["invoke"].pos[1],
            resizes=resizes,
        )

    def _bind(self, tree: Node, binding: Binding) -> dict[str, Any]:
        """Match `invoke` and `init` with the op, and return their symbol table entries."""
        entries = {
            function_name(node): node.entry
            for node in walk(tree)
            if kind(node) == "CFuncDefNode"
            and function_name(node) in ("invoke", "init")
            and node.entry.scope is tree.scope
        }
        state = tree.scope.lookup_here("State")
        try:
            if "invoke" not in entries:
                raise SignatureError("the kernel defines no invoke function", 0)
            for name, entry in entries.items():
                line, entry.used = entry.pos[1], True
                if not entry.type.return_type.is_void:
                    raise SignatureError(f"{name} must return void; it stops with fail(...)", line)
                if entry.type.optional_arg_count or entry.type.is_fused:
                    raise SignatureError(f"{name} takes no defaults and no fused types", line)
                parameters = [_parameter(arg, state) for arg in entry.type.args]
                binding.bind(name, parameters, line)
                for parameter in parameters:
                    if parameter.dtype is not None and parameter.dtype._kind == "c":
                        self._cython_type(parameter.dtype).create_declaration_utility_code(
                            tree.scope
                        )
        except SignatureError as error:
            fault = SourceError(str(error), error.line)
            fault.in_signature = True
            raise fault from None
        return entries

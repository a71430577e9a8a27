"""The C++ of a compiled NumPy kernel, for some choices of dtypes and ranks."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from tfkit._arrays.dtypes import DType
from tfkit._derived.compiled.module import ENTRY, Module, gather
from tfkit._errors import BuildError
from tfkit._native import cache
from tfkit._native.kernel import NativeKernel, load_kernel
from tfkit._native.toolchain import CompilerError
from tfkit._spec import nodes
from tfkit._spec.op_spec import AttrSpec, OpSpec

CPP_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32)},
    "bool": "bool",
    "int64": "int64_t",
    "float32": "float",
    "float64": "double",
    "complex64": "std::complex<float>",
    "complex128": "std::complex<double>",
}
_ATTRS = {
    "int": "long({}->ints[0])",
    "bool": "bool({}->ints[0])",
    "float": "double({}->floats[0])",
    "string": "types::str({0}->strings[0].data, {0}->strings[0].size)",
    "list(int)": "list_of<long>({0}->ints, {0}->count)",
    "list(float)": "list_of<double>({0}->floats, {0}->count)",
}
_HEADERS = ("core", "types/ndarray", "types/exceptions", "numpy/array", "numpy/asarray")
_FOLDER = Path(__file__).parent


class Instance(NamedTuple):
    types: tuple[tuple[str, DType], ...]  # the value of each type attr
    ranks: tuple[int, ...]  # of each input

    @classmethod
    def of(cls, spec: OpSpec, attrs: Mapping[str, Any], ranks: Sequence[int]) -> Instance:
        return cls(
            tuple((a.name, attrs[a.name]) for a in spec.attrs if a.type == "type"), (*ranks,)
        )

    def describe(self, spec: OpSpec) -> str:
        dtypes = nodes.flat_dtypes(spec.inputs, dict(self.types))
        return ", ".join(
            f"{arg.name}: {dtype}[{', '.join('?' * rank)}]"
            for arg, dtype, rank in zip(spec.inputs, dtypes, self.ranks, strict=True)
        )


class KernelSource:
    def __init__(self, spec: OpSpec, function: Any, module: Module | None = None) -> None:
        """`module` is one that was gathered from the same function, in any process."""
        self.spec = spec
        parameters = inspect.signature(function).parameters
        self._attrs = {
            key: attr
            for attr in spec.attrs
            for key in (nodes.python_name(attr.name), attr.name)
            if key in parameters
        }
        _check_spec(spec, [*self._attrs.values()])
        inputs = [nodes.python_name(arg.name) for arg in spec.inputs]
        self.module: Module = module or gather(spec.name, function, inputs, [*self._attrs])

    def build(self, instances: Sequence[Instance]) -> NativeKernel:
        try:
            return load_kernel(self.spec, self.text(instances))
        except CompilerError as error:
            raise self._explained(error.output, instances[0]) from None

    def text(self, instances: Sequence[Instance]) -> str:
        includes, code = self.translation
        dtypes = [*map(dict, dict.fromkeys(each.types for each in instances))]
        has_constants = "tmp_global" in code  # which threads share
        lines = [
            f"#@ c++ {json.dumps({'dtypes': dtypes, 'include': 'pythran'})}",
            f"// Translated from NumPy by Pythran {metadata.version('pythran')}.",
            *("#undef NDEBUG", "#define NDEBUG", "#define PYTHRAN_BLAS_NONE"),
            *["#define THREAD_SAFE_REF_COUNT"] * has_constants,
            *("#define TK_KERNEL_CHECKED true", '#include "tfkit/dialect/stop.h"'),
            *(f"#include <pythonic/{name}.hpp>" for name in _HEADERS),
            *(
                f"#include <pythonic/numpy/{dtype}{'_' * (dtype == 'bool')}.hpp>"
                for dtype in self._dtypes_passed(instances)
            ),
            includes,
            *((_FOLDER / name).read_text() for name in ("checks.h", "products.h", "node.h")),
            code,
            "namespace {\nbool numpy_kernel::run_instance(tk_context* call) {",
            *(line for instance in instances for line in self._branch(instance)),
            "  return false;\n}\n}  // namespace\n",
        ]
        return "\n".join(lines)

    def _dtypes_passed(self, instances: Sequence[Instance]) -> list[DType]:
        names = {attr.name for attr in self._attrs.values()}
        return sorted({dtype for each in instances for name, dtype in each.types if name in names})

    def _branch(self, instance: Instance) -> Iterator[str]:
        spec, types = self.spec, dict(instance.types)
        inputs = [
            *enumerate(zip(nodes.flat_dtypes(spec.inputs, types), instance.ranks, strict=True))
        ]
        tests = [f"holds(call, {k}, {dtype._enum}, {rank})" for k, (dtype, rank) in inputs]
        tests += [
            f'call->attr(call, "{name}")->ints[0] == {dtype._enum}'
            for name, dtype in instance.types
            if name not in nodes.inferred_attrs(spec)
        ]
        copy = str(self.module.may_write_inputs).lower()
        arguments = [f"input<{CPP_TYPES[d]}, {rank}, {copy}>(call, {k})" for k, (d, rank) in inputs]
        arguments += [_attr_value(attr, types) for attr in self._attrs.values()]
        yield f"  if ({' && '.join(tests) or 'true'}) {{"
        yield f"    const auto result = __pythran_kernel::{ENTRY}()({', '.join(arguments)});"
        for k, dtype in enumerate(nodes.flat_dtypes(spec.outputs, types)):
            value = f"std::get<{k}>(result)" if len(spec.outputs) > 1 else "result"
            yield f"    output<{CPP_TYPES[dtype]}>(call, {k}, {value});"
        yield "    return true;\n  }"

    @functools.cached_property
    def translation(self) -> tuple[str, str]:
        if importlib.util.find_spec("pythran") is None:
            raise BuildError("compile() needs Pythran: pip install 'pythran>=0.19,<0.20'")
        places = map(str, self.module.places)
        writers = [(_FOLDER / name).read_bytes() for name in ("backend.py", "loops.py")]
        key: list[str | bytes] = [metadata.version("pythran"), *writers, self.module.text, *places]
        path = cache.cached_library("numpy", key, self._translate, suffix=".txt")
        includes, code = json.loads(path.read_text())
        return includes, code

    def _translate(self, path: Path) -> None:
        from tfkit._derived.compiled import backend

        try:
            translation = backend.translate(self.module)
        except Exception as error:  # what Pythran doesn't foresee fails in many ways
            place = self.module.place(getattr(error, "lineno", None))
            raise place.error(
                self.spec.name, _plain(str(error.args[0] if error.args else error))
            ) from None
        path.write_text(json.dumps(translation))

    def _explained(self, output: str, instance: Instance) -> BuildError:
        from tfkit._derived.compiled import backend

        inputs = f"for {instance.describe(self.spec)}"
        first = re.split(r"(?m)(?<=\n)(?=.*: error: )", output, maxsplit=2)
        lines = re.findall(rf"{backend.FILE}:(\d+):", "".join(first[:2]))
        own = [n for n in map(int, lines) if n < len(self.module.places) - 1]
        place = self.module.place(own[0] if own else None)
        if stated := re.search(r"static.assert\w* failed[^:\n]*: *(.*)", "".join(first[:2])):
            return place.error(self.spec.name, f"{inputs}, {stated[1]}")
        if found := backend.type_error(self.module):
            problem = _plain(str(found.args[0]))
            return self.module.place(found.lineno).error(self.spec.name, f"{inputs}, {problem}")
        advice = "Keep each variable to one dtype and rank, and index only the axes that exist"
        return place.error(self.spec.name, f"{inputs}, Pythran can't give this its types", advice)


def _plain(message: str) -> str:
    return re.sub(r"\btk(\d+_|_)", "", message.strip().partition("\n")[0])[:300]


def _attr_value(attr: AttrSpec, types: Mapping[str, DType]) -> str:
    if attr.type == "type":
        dtype = types[attr.name]
        return f"pythonic::numpy::functor::{dtype}{'_' * (dtype == 'bool')}{{}}"
    return _ATTRS[attr.type].format(f'call->attr(call, "{attr.name}")')


def _check_spec(spec: OpSpec, attrs: Sequence[AttrSpec]) -> None:
    arguments = (*spec.inputs, *spec.outputs)
    unfit: list[Any] = [a for a in arguments if a.is_list or (a.dtype or "bool") not in CPP_TYPES]
    unfit += [attr for attr in attrs if attr.type not in (*_ATTRS, "type")]
    if unfit or spec.is_stateful or not spec.outputs:
        what = f"has '{unfit[0]}'" if unfit else "is stateful, or has no outputs"
        raise BuildError(
            f"{spec.name} can't be compiled: it {what}. compile() is for functions of numeric "
            "arrays; write this kernel in Cython, with register_native."
        )

"""One C++ file around the instances of a kernel, which defines its tk_kernel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tfkit._arrays import dtypes
from tfkit._arrays.dtypes import DType
from tfkit._spec.op_spec import OpSpec
from tfkit.codegen._cpp_text import quoted
from tfkit.codegen._glue_signature import ELEMENT_TYPES, Binding, type_attrs

KERNEL_SYMBOL = "tk_native_kernel"
SETUP = "run_module_level_statements"

_MOST_INSTANCES_WITH_AVX2 = 8  # a second copy of more would outgrow a small library
# The AVX2 copy inlines all that the kernel calls, which for a library such as <regex> never ends.
_INCLUDE = re.compile(r"^\s*#\s*include\s*(\S+)", re.MULTILINE)
_SMALL_HEADER = re.compile(
    r"""[<"](?:algorithm|array|cmath|cstd\w+|cstring|deque|functional|ios|limits|new|numeric|queue"""
    r"""|stdexcept|string|string_view|type_traits|typeinfo|utility|vector)[>"]|<\w+\.h>"""
)
# Cython calls these for `abs`, `**` and complex numbers, whatever the kernel cimports.
_IMPLIED_HEADERS = {
    "<math.h>": re.compile(r"\b(?:fabs|pow|hypot|floor|trunc|l?l?round|rint|isnan)[fl]?\("),
    "<stdlib.h>": re.compile(r"\bl{0,2}abs\("),
    "<string.h>": re.compile(r"\b(?:memcpy|memset|strlen)\("),
}


@dataclass(frozen=True)
class Instance:
    """A kernel as C++, for one choice of dtypes. Its lines are marked as those of `file`."""

    file: str
    includes: tuple[str, ...]
    code: str
    binding: Binding
    functions: Mapping[str, str]  # the C++ names of invoke and init
    state_type: str
    invoke_line: int
    resizes: bool


@dataclass(frozen=True)
class Refusal:
    """Why a kernel could not be compiled for a choice of dtypes."""

    dtypes: Mapping[str, DType]
    reason: str


def _flag(name: str, value: bool) -> str:
    return f"#define TK_KERNEL_{name} {str(value).lower()}"


def _strings(texts: Iterable[str]) -> str:
    return "{" + ", ".join([*(quoted(text.encode()) for text in texts), "nullptr"]) + "}"


def _dtype_table() -> str:
    by_enum = [dtypes.BY_ENUM.get(enum) for enum in range(max(dtypes.BY_ENUM) + 1)]
    names = ", ".join(f'"{dtype or "an unknown dtype"}"' for dtype in by_enum)
    sizes = ", ".join(
        "sizeof(tk_string)" if dtype is dtypes.STRING else str(dtype._itemsize if dtype else 0)
        for dtype in by_enum
    )
    choices = "".join(
        f"kind == '{dtype._kind}' && size == {dtype._itemsize} ? {dtype._enum} : "
        for dtype in ELEMENT_TYPES
    )
    is_element_type = " || ".join(f"dtype == {dtype._enum}" for dtype in ELEMENT_TYPES)
    return f"""\
namespace tk {{
static int32_t known(int32_t dtype) {{ return dtype > 0 && dtype < {len(by_enum)} ? dtype : 0; }}
static const char* dtype_name(int32_t dtype) {{
  static const char names[][20] = {{{names}}};
  return names[known(dtype)];
}}
static size_t dtype_size(int32_t dtype) {{
  static const uint8_t sizes[] = {{{sizes}}};
  return sizes[known(dtype)];
}}
static constexpr int32_t dtype_with(char kind, size_t size) {{ return {choices}0; }}
static const char* why_absent(int32_t dtype) {{
  return {is_element_type} ? nullptr : "native kernels have no such type";
}}
}}  // namespace tk"""


def _entry_points(instance: Instance, avx2: bool) -> Iterator[str]:
    binding, state = instance.binding, instance.state_type
    calls = {
        name: f"{function}({', '.join(binding.arguments[name])});"
        for name, function in instance.functions.items()
    }
    context = "const tk::Attr* attrs, tk_context* call"
    start = [f"static const bool done = ({SETUP}(), true); (void)done;"]
    start += [f"(void){read};" for read in binding.attr_reads]  # refuses a bad one early
    run = [
        f'tk::require_outputs(call, call->output_starts + {index}, "{arg.name}");'
        for index, arg in enumerate(binding.spec.outputs)
    ]
    init = calls.get("init", "")
    if binding.has_state:
        start.append(f"return tk::make_state<{state}>([&]({state}& state) {{ {init} }});")
        run.append(f"{state}& state = *static_cast<{state}*>(memory);")
    else:
        start.append(f"{init} return nullptr;")
    functions = [
        f"TK_COLD void* start({context}) {{ {' '.join(start)} }}",
        f"void run(void* memory, {context}) {{ {' '.join(run)} {calls['invoke']} }}",
        f"constexpr void (*drop)(void*) = {f'tk::drop<{state}>' if binding.has_state else 0};",
    ]
    if avx2:
        functions.append(
            f'__attribute__((target("avx2"), flatten)) void run_avx2(void* memory, {context}) '
            "{ run(memory, attrs, call); }"
        )
    for function in functions:
        yield f'#line {instance.invoke_line} "{instance.file}"\n{function}'


def glue(
    spec: OpSpec,
    instances: Sequence[Instance],
    refusals: Sequence[Refusal],
    *,
    checked: bool,
    avx2_copies: bool,
) -> str:
    """The file to compile. With `avx2_copies`, loops get a second form, chosen at run time."""
    code = "\n".join(instance.code for instance in instances)
    has_loops = "for (" in code or "TK_FOR_IN_STRIPS(" in code
    avx2 = avx2_copies and len(instances) <= _MOST_INSTANCES_WITH_AVX2 and has_loops
    includes = list(dict.fromkeys(text for instance in instances for text in instance.includes))
    avx2 = avx2 and all(map(_SMALL_HEADER.fullmatch, _INCLUDE.findall("\n".join(includes))))
    attrs = list(dict.fromkeys(n for i in instances for n in i.binding.attr_reads.values()))
    chosen = [instance.binding.dtypes for instance in instances]
    varied = [a.name for a in type_attrs(spec) if any(a.name in choice for choice in chosen)]
    lines = [
        _flag("CHECKED", checked),
        _flag("RESIZES", any(instance.resizes for instance in instances)),
        _flag("STRINGS", "tk::String" in code or "tk::concat" in code),
        _flag("PARALLEL", "tk::parallel(" in code),
        _flag("AVX2", avx2),
        '#include "tfkit/dialect.h"',
        *(f"#include {name}" for name, use in _IMPLIED_HEADERS.items() if use.search(code)),
        *includes,
        '#include "tfkit/dialect/cython.h"',
        '#line 1 "glue"',
        _dtype_table(),
        "namespace {",
        "enum { " + "".join(f"attr_{name}, " for name in attrs) + "attr_count };",
    ]
    rows = []
    for index, instance in enumerate(instances):
        space = f"instance{index}"
        lines += [f"namespace {space} {{", instance.code, *_entry_points(instance, avx2), "}"]
        second = f"{space}::run_avx2" if avx2 else "nullptr"
        rows.append(f"nullptr, {space}::start, {space}::drop, {space}::run, {second}")
    rows += [quoted(refusal.reason.encode()) for refusal in refusals]
    lines.append('#line 1 "glue"')
    for index, choice in enumerate([*chosen, *(refusal.dtypes for refusal in refusals)]):
        enums = [choice[name]._enum if name in choice else 0 for name in varied]
        lines.append(f"const int32_t dtypes{index}[] = {{{', '.join(map(str, [*enums, 0]))}}};")
    lines += [
        "const tk::Instance instances[] = {",
        *(f"  {{dtypes{index}, {row}}}," for index, row in enumerate(rows)),
        "};",
        f"const char* const type_attrs[] = {_strings(varied)};",
        f"const char* const attr_names[] = {_strings(attrs)};",
        f"tk::Program program = {{type_attrs, attr_names, attr_count, instances, {len(rows)}, "
        "tk::why_absent};",
        "}  // namespace",
        "#pragma GCC visibility push(default)",
        f'extern "C" const tk_kernel {KERNEL_SYMBOL} = {{TK_ABI_VERSION, &program, tk::init_node, '
        "tk::invoke_node, tk::destroy_node, nullptr};",
        "#pragma GCC visibility pop",
    ]
    return "\n".join(lines) + "\n"

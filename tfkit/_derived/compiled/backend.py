"""Has Pythran write a module as C++, with a check around whatever it does unlike NumPy.

Pythran trusts indices and shapes, and has C's rules for division. The checks are in checks.h.
"""

from __future__ import annotations

import re
import threading
from typing import Any

import gast
from pythran.backend import Cxx, CxxFunction
from pythran.cxxgen import Block, If, Line, Statement
from pythran.errors import PythranSyntaxError
from pythran.tables import operator_to_lambda, update_operator_to_lambda
from pythran.toolchain import front_middle_end
from pythran.utils import isextslice, isnum, ispowi, isstr

from tfkit._derived.compiled import loops
from tfkit._derived.compiled.module import ENTRY, Module
from tfkit.codegen._cpp_text import quoted

FILE = "numpy-kernel"  # what the compiler calls the module
NAMESPACE = "__pythran_kernel"

# The others merge or drop operations, and their checks with them.
_OPTIMIZATIONS = [
    *(f"pythran.optimizations.{name}" for name in ("RemoveDeadFunctions", "ConstantFolding")),
    *(f"pythran.optimizations.{name}" for name in ("IterTransformation", "RangeLoopUnfolding")),
    *(f"pythran.optimizations.{name}" for name in ("Square", "ListToTuple", "TupleToShape")),
    "pythran.transformations.FalsePolymorphism",
]
_DTYPES = "bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 float32 float64"
# The functions that are known to be safe, by the rule in checks.h that makes them so.
_RULES = {
    "numpy": {
        "plain": f"""{_DTYPES} complex64 complex128 abs absolute fabs negative square sqrt cbrt exp
            exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh
            arcsinh arccosh arctanh hypot floor ceil trunc rint isnan isinf isfinite add subtract
            multiply divide true_divide equal not_equal less less_equal greater greater_equal
            logical_and logical_or logical_not logical_xor real imag conj conjugate angle deg2rad
            rad2deg copysign array asarray ascontiguousarray copy zeros_like ones_like empty_like
            full_like arange linspace ravel flatten transpose astype fill tolist ndim shape size
            count_nonzero dot matmul expand_dims outer finfo isclose where""",
        "orders": "maximum minimum clip sign sort argsort searchsorted",
        "sizes": "zeros ones empty full eye identity",
        "reduces": "sum prod mean std_ var any all cumsum cumprod",
        "finds": "max min amax amin argmax argmin median",
        "reshapes": "reshape",
        "joins": "concatenate",
    },
    "builtins": {
        "plain": """len enumerate zip reversed list tuple abs float float_ bool bool_ complex sum
            any all append extend insert isinstance getattr slice map filter""",
        "counts": "range",
        "rounds": "int int_",
        "greatest": "max",
        "least": "min",
        "orders": "sorted",
        "pops": "pop",
    },
    "math": {
        "plain": "isnan isinf fabs",
        "rounds": "floor ceil trunc",
        "stays_finite": """sqrt exp expm1 log log10 log1p sin cos tan asin acos atan atan2 sinh cosh
            tanh asinh acosh atanh hypot pow erf erfc gamma lgamma degrees radians""",
    },
}
_RULE_OF = {
    (module, name): rule
    for module, rules in _RULES.items()
    for rule, names in rules.items()
    for name in names.split()
}
_OPERATORS = {
    gast.Add: "Add",
    gast.Sub: "Subtract",
    gast.Mult: "Multiply",
    gast.Div: "Divide",
    gast.FloorDiv: "FloorDivide",
    gast.Mod: "Remainder",
    gast.Pow: "Power",
    gast.LShift: "ShiftLeft",
    gast.RShift: "ShiftRight",
}
# These need BLAS, or can't take a number; products.h has them.
_REPLACED_HEADERS = re.compile(r"#include <pythonic/[\w/]*/(dot|matmul|expand_dims)\.hpp>\n")
_lock = threading.Lock()  # Pythran's tables are global


def _generic(body: str) -> str:
    return f"[](auto&& a, auto&& b) -> decltype(auto) {{ {body}; }}"


def _pythrans(operator: Any) -> str:
    operands = (f"std::forward<decltype({name})>({name})" for name in "ab")
    return _generic(f"return {operator_to_lambda[type(operator)](*operands)}")


class _Function(CxxFunction):  # type: ignore[misc]
    def __init__(self, parent: _Writer) -> None:
        super().__init__(parent)
        self.add_line_info = lambda node, code: code
        self._line: int | None = None
        # C++17 allows no lambda inside decltype, so each one gets a name.
        self._functors = parent.functors

    def _named(self, functor: str) -> str:
        return self._functors.setdefault(functor, f"tk_operator{len(self._functors)}")

    @property
    def _here(self) -> str:
        return quoted(str(self.parent.module.place(self._line)).encode())

    def visit(self, node: Any) -> Any:
        if not isinstance(node, gast.stmt) or isinstance(node, gast.FunctionDef):
            return super().visit(node)
        line = self._line = getattr(node, "lineno", None) or self._line
        if isinstance(node, gast.For) and self.can_use_c_for(node) and loops.is_innermost(node):
            node.steady = loops.steady_subscripts(node)
            for subscript in node.steady:
                for part in gast.walk(subscript):
                    part.is_steady = True
        if isinstance(node, gast.For | gast.While) and not _is_bounded_by_memory(node):
            node.body.insert(0, poll := gast.Pass())
            poll.is_poll = True
        code = Statement("tk::poll()") if hasattr(node, "is_poll") else super().visit(node)
        return _Marked(line, code) if line else code

    def gen_c_for(self, node: Any, counter: str, body: Any) -> tuple[list[Any], list[Any]]:
        """Writes the loop twice if it has steady subscripts: without their checks, and with."""
        header, (loop, *after) = super().gen_c_for(node, counter, body)
        if not getattr(node, "steady", None):
            return header, [loop, *after]
        tests = []
        for subscript in node.steady:
            parts = (loops.exact(part, self.visit) for part in loops.index_parts(subscript))
            tests.append(f"numpy_kernel::within({self.visit(subscript.value)}, {', '.join(parts)})")
        # Pythran's loop is `for (counter = first; counter < bound; ...)`, or has `>`.
        first, (_, relation, bound) = loop.start.partition("=")[2], loop.condition.split()
        last = f"{bound} {'-' if relation == '<' else '+'} 1"
        header.append(Statement(f"const long tk_first = {first}"))
        header.append(
            Statement(f"auto tk_fits = [&](long {counter}) {{ return {' && '.join(tests)}; }}")
        )
        loop.start = f"{loop.start.partition('=')[0]} = tk_first"
        fast, checked = (
            Block([Statement(f"constexpr bool tk_is_proven = {value}"), loop])
            for value in ("true", "false")
        )
        return header, [If(f"tk_fits(tk_first) && tk_fits({last})", fast, checked), *after]

    def visit_Raise(self, node: Any) -> Any:
        code = "TK_REFUSED" if self.visit(node.exc.func).endswith("ValueError{}") else "TK_FAILED"
        message = quoted(node.exc.args[0].value.encode()[:500])
        return Statement(f"numpy_kernel::give_way({self._here}, {message}, {code})")

    def visit_Try(self, node: Any) -> Any:
        raise PythranSyntaxError("it has a `try` block", node)

    def visit_Assert(self, node: Any) -> Any:
        test = self.visit(node.test)
        return Statement(f'numpy_kernel::require({self._here}, bool({test}), "an assert failed")')

    def visit_Subscript(self, node: Any) -> str:
        value = self.visit(node.value)
        if isstr(node.value):
            return str(super().visit_Subscript(node))
        if self.stores_to(node):  # Pythran's name for one that only reads
            value = f"pythonic::types::as_const({value})"
        if isnum(node.slice) and isinstance(node.slice.value, int) and node.slice.value >= 0:
            return f"numpy_kernel::item<{node.slice.value}>({self._here}, {value})"
        if isextslice(node.slice):
            parts = ", ".join(self.visit(each) for each in node.slice.elts)
            return f"numpy_kernel::part({self._here}, {value}, {parts})"
        known = str(bool(self.all_positive(node.slice))).lower()
        known += ", tk_is_proven" * hasattr(node, "is_steady")
        return f"numpy_kernel::at<{known}>({self._here}, {value}, {self.visit(node.slice)})"

    def _operation(self, operator: Any, left: str, right: str, is_steady: bool = False) -> str:
        rule = f"numpy_kernel::{_OPERATORS.get(type(operator), 'Plain')}"
        if is_steady:
            rule = f"std::conditional_t<tk_is_proven, numpy_kernel::Plain, {rule}>"
        functor = self._named(_pythrans(operator))
        return f"numpy_kernel::operate<{rule}>({self._here}, {functor}, {left}, {right})"

    def visit_BinOp(self, node: Any) -> str:
        if isstr(node.left) or isstr(node.right):
            return str(super().visit_BinOp(node))
        right = self.visit(node.right)
        if ispowi(node):
            right = f"std::integral_constant<long, {node.right.value}>{{}}"
        return self._operation(node.op, self.visit(node.left), right, hasattr(node, "is_steady"))

    def visit_Compare(self, node: Any) -> str:
        sides = [node.left, *node.comparators]
        codes = [self.visit(side) for side in sides]
        if len(sides) != 2 or any(map(isstr, sides)):
            return str(super().visit_Compare(node))
        for k, side in enumerate(sides):
            if isnum(side) and isinstance(side.value, float):
                codes[k] = f"numpy_kernel::rounded_for<decltype({codes[1 - k]})>({codes[k]})"
                break
        return self._operation(node.ops[0], *codes)

    def visit_Assign(self, node: Any) -> Any:
        targets = getattr(node, "targets", [])
        if not any(isinstance(target, gast.Subscript) for target in targets):
            return super().visit_Assign(node)
        target, value = self.visit(targets[0]), self.visit(node.value)
        store = self._named(_generic("a = b"))
        return Statement(f"numpy_kernel::store({self._here}, {store}, {target}, {value})")

    def visit_AugAssign(self, node: Any) -> Any:
        rule = f"numpy_kernel::{_OPERATORS.get(type(node.op), 'Plain')}"
        in_place = _generic(update_operator_to_lambda[type(node.op)]("a", "b"))
        functors = f"{self._named(_pythrans(node.op))}, {self._named(in_place)}"
        operands = f"{self.visit(node.target)}, {self.visit(node.value)}"
        return Statement(f"numpy_kernel::update<{rule}>({self._here}, {functors}, {operands})")

    def visit_Attribute(self, node: Any) -> str:
        code: str = super().visit_Attribute(node)
        name = _library_function(code)
        if name and name not in _RULE_OF and not name[1].endswith(("Error", "Exception")):
            known = f"{name[0]}.{name[1]}".removeprefix("builtins.")
            error = PythranSyntaxError(f"{known} is not among the functions that compile")
            error.lineno = self._line
            raise error
        return code

    def visit_Call(self, node: Any) -> str:
        function = self.visit(node.func)
        name = _library_function(function)
        if name is None or name[1] in ("getattr", "isinstance"):
            return str(super().visit_Call(node))
        arguments = "".join(f", {self.visit(argument)}" for argument in node.args)
        code = f"numpy_kernel::{_RULE_OF[name]}({self._here}, {function}{arguments})"
        is_combined = isinstance(self.types.get(node), self.types.builder.CombinedTypes)
        return f"({self.typeof(node)}){code}" if is_combined else code


def _is_bounded_by_memory(loop: Any) -> bool:
    """Whether it is an innermost loop that goes along an array, and so needs no poll for Ctrl-C."""
    if isinstance(loop, gast.While) or not loops.is_innermost(loop):
        return False
    if not isinstance(loop.iter, gast.Call):
        return True
    always_run = (each for each in loop.body if isinstance(each, gast.Assign | gast.AugAssign))
    subscripts = [n for s in always_run for n in gast.walk(s) if isinstance(n, gast.Subscript)]
    parts = (part for subscript in subscripts for part in loops.index_parts(subscript))
    return any(isinstance(part, gast.Name) and part.id == loop.target.id for part in parts)


def _library_function(code: str) -> tuple[str, str] | None:
    """The module and the name of what a functor calls, unless that is a helper of Pythran's."""
    found = re.fullmatch(r"pythonic::(\w+)::([\w:]*)functor::(\w+)\{\}", code)
    if (
        found is None
        or found[2] == "pythran::"
        or found[1] in ("functools", "itertools", "operator_")
    ):
        return None
    module = {"__dispatch__": "builtins"}.get(found[1], found[1])
    if found[1] == "__dispatch__" and ("numpy", found[3]) in _RULE_OF:
        module = "numpy"
    is_method = found[2] in ("", "ndarray::", "list::")
    return module, found[3] if is_method else f"{found[2].replace('::', '.')}{found[3]}"


class _Marked(Block):  # type: ignore[misc]
    """A statement after a line mark. It has no braces, since it may declare a variable."""

    def __init__(self, line: int, code: Any) -> None:
        super().__init__([Line(f'#line {line} "{FILE}"'), code])

    def generate(self) -> Any:
        for item in self.contents:
            yield from item.generate()


class _Writer(Cxx):  # type: ignore[misc]
    module: Module
    functors: dict[str, str]

    def visit_FunctionDef(self, node: Any) -> Any:
        return _Function(self).visit(node)


def translate(module: Module) -> tuple[str, str]:
    """The includes that the module needs, and its code. Raises Pythran's errors, with lines."""
    writer = _Writer()
    writer.module, writer.functors = module, {}
    with _lock:
        passes, tree, _ = front_middle_end("kernel", module.text, _OPTIMIZATIONS, None, {ENTRY})
        writer.attach(passes)
        text = _REPLACED_HEADERS.sub("", f"{writer.run(tree)}\n")
    text = text.replace("functor::expand_dims", "functor::with_new_axis")
    includes, _, code = text.partition("namespace")
    functors = (f"constexpr auto {name} = {body};\n" for body, name in writer.functors.items())
    return includes, f"{''.join(functors)}namespace{code}"


def type_error(module: Module) -> PythranSyntaxError | None:
    """What Pythran's type checker finds. It may be wrong, so it is asked only after a failure."""
    from pythran.types import tog

    try:
        with _lock:
            tog.typecheck(front_middle_end("kernel", module.text, _OPTIMIZATIONS, None, {ENTRY})[1])
    except PythranSyntaxError as error:
        return error
    except Exception:  # it knows only a part of the language
        return None
    return None

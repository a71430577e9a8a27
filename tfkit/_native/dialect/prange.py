"""`prange`: to Cython a plain `range` loop, which is then written as a C++ lambda over a part."""

from __future__ import annotations

from typing import Any

from Cython.Compiler import ExprNodes, Nodes

from tfkit._native.dialect import new_nodes as new
from tfkit._native.dialect.sharing import Sharing
from tfkit._native.dialect.tree import (
    LOOPS,
    Node,
    assigned,
    children,
    kind,
    plain,
    put_before,
    refuse,
    walk,
)

_ANY_NUMBER = 1 << 20
_IGNORED_OPTIONS = ("nogil", "schedule", "chunksize")
_IDENTITIES = {"+": "{}", "*": "{1}", "|": "0", "^": "0", "&": "-1"}


def is_prange(node: Node, names: set[str]) -> bool:
    """Whether `node` calls prange, by one of its `names` or as cython.parallel.prange."""
    if kind(node) not in ("SimpleCallNode", "GeneralCallNode"):
        return False
    function = node.function
    return getattr(function, "name", "") in names or getattr(function, "attribute", "") == "prange"


def _arguments(call: Node) -> tuple[list[Node], dict[str, Node]]:
    args, options = getattr(call, "args", []), {}
    if kind(call) == "GeneralCallNode":
        keywords = call.keyword_args
        if kind(call.positional_args) != "TupleNode" or kind(keywords) != "DictNode":
            raise refuse(call, "prange takes no * or ** arguments")
        args = call.positional_args.args
        options = {str(pair.key.value): pair.value for pair in keywords.key_value_pairs}
    if unknown := options.keys() - {"num_threads", "use_threads_if", *_IGNORED_OPTIONS}:
        raise refuse(call, f"prange has no option {min(unknown)}; see num_threads, use_threads_if")
    if not 1 <= len(args) <= 3:
        raise refuse(call, "prange takes a stop, or a start and a stop, and then maybe a step")
    return args, options


def _refuse_exits(node: Node, *, in_inner_loop: bool = False) -> None:
    if kind(node) == "ReturnStatNode" or (kind(node) == "BreakStatNode" and not in_inner_loop):
        raise refuse(node, "a prange can't be left early, as its steps have no order; use range")
    for child in children(node):
        is_inner = kind(node) in LOOPS and child is node.body
        _refuse_exits(child, in_inner_loop=in_inner_loop or is_inner)


def restate(loop: Node, number: int) -> Node:
    """The statements that stand for `for ... in prange(...)`."""
    pos, prefix = loop.pos, f"_prange{number}"
    args, options = _arguments(loop.iterator.sequence)
    if not loop.target.is_name:
        raise refuse(loop, "the counter of a prange must be a plain variable")
    _refuse_exits(loop.body)
    before = []
    if len(args) == 3:
        before, args = new.count_steps(loop, prefix, *args), loop.iterator.sequence.args
    threads = options.get("num_threads") or new.integer(pos, _ANY_NUMBER)
    if test := options.get("use_threads_if"):
        one = new.integer(pos, 1)
        threads = ExprNodes.CondExprNode(pos, true_val=threads, false_val=one)
        threads.test = threads.condition = test  # its name depends on Cython's version
    values = {"first": args[0] if args[1:] else new.integer(pos, 0), "last": args[-1]}
    values["threads"] = threads
    before += [new.assign_integer(pos, f"{prefix}_{role}", v) for role, v in values.items()]
    ends = (new.variable(pos, f"{prefix}_{role}") for role in ("first", "last"))
    loop.iterator.sequence = new.call(pos, "range", *ends)
    after, loop.else_clause = [loop.else_clause] if loop.else_clause else [], None
    variables = {role: new.variable(pos, f"{prefix}_{role}") for role in values}
    parallel = ParallelLoop(pos, number=number, counter=loop.target.name, loop=loop, **variables)
    return Nodes.StatListNode(pos, stats=[*before, parallel, *after])


class ParallelLoop(Nodes.StatNode):  # type: ignore[misc]
    """`loop` runs over range(first, last). Each part has its own copy of those two variables."""

    child_attrs = ("first", "last", "threads", "loop")
    loop: Node
    sharing: Sharing | None = None
    tracked_outside: tuple[Any, ...] = ()  # the results of a prange around this one

    def analyse_declarations(self, scope: Any) -> None:
        self.loop.analyse_declarations(scope)

    def analyse_expressions(self, scope: Any) -> Node:
        for name in self.child_attrs:
            setattr(self, name, getattr(self, name).analyse_expressions(scope))
        return self

    def generate_execution_code(self, code: Any) -> None:
        sharing = self.sharing
        assert sharing is not None
        parts, count = f"tk_parts{self.number}", f"tk_count{self.number}"
        first, last = self.first.result(), self.last.result()
        fields = {entry.cname: plain(entry.type) for entry in (*sharing.sums, *sharing.results)}
        flags = [_flag(entry) for entry in sharing.results]
        members = [f"{type_.declaration_code(name)};" for name, type_ in fields.items()]
        members += [f"bool {flag};" for flag in flags]
        captures = ["=", f"&{parts}", *(f"&{entry.cname}" for entry in sharing.by_reference)]
        threads = "1" if sharing.may_collide else self.threads.result()

        code.mark_pos(self.pos)
        code.putln("{")
        code.putln(f"struct {{ {' '.join(members)} }} {parts}[tk::kMostParts];")
        code.putln(
            f"const int {count} = tk::parallel({first}, {last}, {threads}, {len(sharing.sums)},"
            f" [{', '.join(captures)}](int tk_part, int64_t tk_first, int64_t tk_last) mutable {{"
        )
        code.putln(f"{first} = tk_first, {last} = tk_last;")
        for entry, operator in sharing.sums.items():
            code.putln(f"{entry.cname} = {_IDENTITIES[operator]};")
        for flag in flags:
            code.putln(f"bool {flag} = false;")
        self._generate_part(code, sharing)
        code.putln(f"{parts}[tk_part] = {{{', '.join([*fields, *flags])}}};")
        code.putln("});")
        code.putln(f"for (int tk_part = 0; tk_part < {count}; ++tk_part) {{")
        self._generate_merge(code, sharing, f"{parts}[tk_part]")
        code.putln("}")
        code.putln("}")

    def _generate_part(self, code: Any, sharing: Sharing) -> None:
        for node in walk(self.loop):
            for target in assigned(node):
                if target.is_name and target.entry in sharing.results:
                    statement = node.body if kind(node) in LOOPS else node
                    put_before(statement, f"{_flag(target.entry)} = true;")
            if isinstance(node, ParallelLoop):
                node.tracked_outside = tuple(sharing.results)
        temporaries = code.insertion_point()
        code.funcstate.start_collecting_temps()
        self.loop.generate_execution_code(code)
        for name, type_ in sorted(code.funcstate.stop_collecting_temps(), key=lambda pair: pair[0]):
            temporaries.putln(f"{type_.declaration_code(name)};")

    def _generate_merge(self, code: Any, sharing: Sharing, part: str) -> None:
        for entry, operator in sharing.sums.items():
            name, type_ = entry.cname, plain(entry.type)
            if type_.is_complex:
                code.putln(f"{name} = {type_.binary_op(operator)}({name}, {part}.{name});")
            else:
                code.putln(f"{name} = {name} {operator} {part}.{name};")
        for entry in sharing.results:
            outer = f", {_flag(entry)} = true" if entry in self.tracked_outside else ""
            code.putln(f"if ({part}.{_flag(entry)}) {entry.cname} = {part}.{entry.cname}{outer};")


def _flag(entry: Any) -> str:
    """The C++ variable that says whether a part has assigned to a variable."""
    return f"tk_assigned_{entry.cname}"


def check_loops(tree: Node) -> None:
    """Work out what each prange shares. To be called once expressions have their types."""
    for function in walk(tree):
        if kind(function) == "CFuncDefNode":
            for node in walk(function.body):
                if isinstance(node, ParallelLoop):
                    counter = function.local_scope.lookup(node.counter)
                    node.sharing = Sharing(function, node.loop, counter)
    for node in walk(tree):
        if isinstance(node, ParallelLoop) and node.sharing is None:
            raise refuse(node, "prange belongs in a function; use range here")

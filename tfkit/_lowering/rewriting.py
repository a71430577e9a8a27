"""Rewrites a model's bytes. Nothing here proves the result, or protects against a crash."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from tfkit._errors import ModelError
from tfkit._formats import carried_ops
from tfkit._lowering import decomposer, quirks
from tfkit._lowering.decomposer import Call, Recipe
from tfkit._lowering.editable import EditableModel, Node
from tfkit._lowering.graph import Dims, Graph
from tfkit._lowering.ledger import Ledger
from tfkit._lowering.lists.api import lower_lists
from tfkit._lowering.lists.families import LIST_OPS, list_op
from tfkit._lowering.sizes.fixing import InputShapes, fix_sizes, set_input_shapes
from tfkit._lowering.sizes.portable import use_common_builtins
from tfkit._lowering.splicing import splice
from tfkit._models.missing_ops import MissingOp
from tfkit._ops.decompositions import Declined
from tfkit._ops.delegate.choice import CustomNode
from tfkit._ops.op import Op
from tfkit._runtimes.litert import stock

CONVERTING = "converting "  # and the op's name: the step that `progress` hears of
_DEEPEST = 6  # decompositions within decompositions


@dataclass(frozen=True)
class Rewritten:
    content: bytes
    ledger: Ledger
    remaining: list[MissingOp]  # the remedy of each says why it remains, and the next step

    @property
    def replaced(self) -> dict[str, int]:
        return dict(sorted(self.ledger.replaced.items()))

    def refusal(self, what: str) -> ModelError:
        """The error that lists every op that remains."""
        count = "an op" if len(self.remaining) == 1 else f"{len(self.remaining)} ops"
        lines = [f"  {op.name}: {op.remedy}" for op in self.remaining]
        return ModelError("\n".join([f"{what} has {count} that can't become builtins:", *lines]))


def rewrite(
    content: bytes,
    *,
    own: Mapping[str, Op] | None = None,
    barred: Mapping[str, str] | None = None,
    shapes: InputShapes | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Rewritten:
    """Replaces every node that can be replaced.

    `own` are the model's own ops, by name. The ops in `barred` stay, each for the reason given.
    With `shapes`, every size that follows from them is fixed. `progress` hears of each slow step
    before it starts.
    """
    model, ledger = EditableModel(content), Ledger()
    set_input_shapes(model, shapes or {})
    _Rewriter(own or {}, barred or {}, progress, shapes is not None).lower(model, ledger, 0)
    left = Counter(model.name(node) for node in model.nodes() if model.is_custom(node))
    in_stock = {name for name in left if name == op_name(name) and stock.has_kernel(name)}
    for name in sorted(in_stock):
        ledger.note(f"{name} stays. It is a custom op, but LiteRT's interpreter comes with it.")
    remaining = [
        MissingOp(name, ledger.refusals[name], nodes=left[name])
        for name in sorted(left.keys() - in_stock)
    ]
    if shapes is not None:
        use_common_builtins(model)
    if ledger.replaced or shapes is not None:
        _drop_records(model, {op_name(name) for name in left})
        quirks.copy_outputs(model)
        content = model.pack()
    return Rewritten(content, ledger, remaining)


def can_try(name: str, own: Mapping[str, Op] | None = None) -> bool:
    """Whether there is a way to replace nodes of this name, though it may decline some."""
    if op_name(name) in LIST_OPS or name in quirks.BITCASTS:
        return True
    try:
        return bool(decomposer.find_recipe(op_name(name), own or {}))
    except Declined:
        return False


def op_name(name: str) -> str:
    return CustomNode(name, b"", (), ()).op_name


class _Rewriter:
    def __init__(
        self,
        own: Mapping[str, Op],
        barred: Mapping[str, str],
        progress: Callable[[str], None],
        fixes_sizes: bool,
    ) -> None:
        self._own, self._barred, self._progress = own, barred, progress
        self._fixes_sizes = fixes_sizes
        self._parts: dict[Hashable, tuple[bytes, Ledger] | Declined] = {}

    def lower(self, model: EditableModel, ledger: Ledger, depth: int) -> None:
        def custom_shapes(call: Call) -> list[Dims | None]:
            part, _ = self._part(call, self._recipe(call.node.custom_name), depth)
            main = Graph(EditableModel(part), 0)
            return [*map(main.dims, main.outputs)]

        quirks.demote_unrunnable(model)
        quirks.promote_bitcasts(model, ledger)
        if self._fixes_sizes:  # first, since a decomposition can do more with a known size
            ledger.open_sizes = fix_sizes(model, custom_shapes)
        for graph in Graph.all_of(model):
            for node in list(graph.nodes):
                if model.is_custom(node) and not list_op(model, node):
                    self._replace(graph, node, ledger, depth)
        lower_lists(model, ledger)
        if ledger.replaced:
            for graph in Graph.all_of(model):
                graph.drop_dead_nodes()
            if self._fixes_sizes:
                ledger.open_sizes = fix_sizes(model, custom_shapes)

    def _replace(self, graph: Graph, node: Node, ledger: Ledger, depth: int) -> None:
        name = graph.model.name(node)
        try:
            recipe = self._recipe(name)
            call = Call.of(graph, node)
            part, inner = self._part(call, recipe, depth)
            pairs = zip(node.inputs, call.arguments, strict=True)
            splice(graph, node, EditableModel(part), [t for t, each in pairs if each.value is None])
        except Declined as declined:
            ledger.refuse(name, str(declined))
            return
        ledger.replace(name, recipe.title, recipe.unchecked)
        for note in inner.notes:
            ledger.note(note)

    def _recipe(self, name: str) -> Recipe:
        if reason := self._barred.get(op_name(name)):
            raise Declined(reason)
        return decomposer.find_recipe(op_name(name), self._own)

    def _part(self, call: Call, recipe: Recipe, depth: int) -> tuple[bytes, Ledger]:
        """The call's decomposition as a model of builtins alone."""
        if (key := call.key) not in self._parts:
            self._parts[key] = Declined("that is the op which it stands for")
            try:
                self._parts[key] = self._convert(call, recipe, depth)
            except Declined as declined:
                self._parts[key] = declined
        if isinstance(found := self._parts[key], Declined):
            raise found
        return found

    def _convert(self, call: Call, recipe: Recipe, depth: int) -> tuple[bytes, Ledger]:
        if depth > _DEEPEST:
            raise Declined(f"decompositions are nested over {_DEEPEST} deep")
        self._progress(CONVERTING + call.node.custom_name)
        part, ledger = EditableModel(decomposer.convert(call, recipe)), Ledger()
        self._progress("rewriting the model")
        self.lower(part, ledger, depth + 1)
        if ledger.refusals:
            needs = "; ".join(f"{op_name(n)} ({why})" for n, why in ledger.refusals.items())
            raise Declined(f"{recipe.title} uses what has no builtin here: {needs}")
        return part.pack(), ledger


def _drop_records(model: EditableModel, used: set[str]) -> None:
    """A file carries the code of only those ops that it still has."""
    name = carried_ops.TFLITE_METADATA.encode()
    if (content := model.metadata(name)) is not None:
        records = carried_ops.read_record(content)
        kept = [record for record in records.values() if record.name in used]
        if len(kept) < len(records):
            model.set_metadata(name, carried_ops.write_record(kept) if kept else None)

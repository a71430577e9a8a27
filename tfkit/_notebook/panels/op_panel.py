"""The widget for an op: controls from its spec, and its outputs in every runtime."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from tfkit._arrays import dtypes
from tfkit._arrays.casting import Array, to_array
from tfkit._arrays.preview import preview, spec_text
from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._checking.samples.search import find_accepted
from tfkit._checking.samples.space import Plan, Sample, Space, call_arguments, flat_names
from tfkit._display import Code, Section, Table, Text
from tfkit._errors import ArgumentError, Error
from tfkit._inference.api import infer
from tfkit._notebook import op_worker, runs
from tfkit._notebook.drawing import plots
from tfkit._notebook.panels.attr_controls import AttrControl
from tfkit._notebook.panels.input_controls import (
    PATTERNS,
    InputControls,
    check_size,
    parse_shape,
    shape_text,
    tensor_variables,
)
from tfkit._notebook.panels.panel import Panel, Piece, button, checkbox, field, row, variables
from tfkit._ops import registry
from tfkit._ops.op import BoundOp, Op
from tfkit._runtimes.stderr import without_chatter
from tfkit._spec import catalogue, nodes
from tfkit._spec.op_spec import ArgSpec
from tfkit._spec.shape_rule import Item, Symbol

_TIMING = 0.004  # seconds for each runtime
_LONGEST_LIST = 256
_LARGEST_CONSTANT = 256  # elements; shape functions read only small inputs


class OpPanel(Panel):
    def __init__(self, op: Op) -> None:
        self._op, self._space = op, Space.of_op(op)
        if obstacle := self._space.obstacle():
            raise ArgumentError(f"{op.name} can't be explored: {obstacle}")
        super().__init__(op.name, op.spec.summary)
        # A stateful op may write files, so it waits to be asked.
        is_safe = not op.spec.is_stateful
        self._live = checkbox("live", is_safe)
        self._run = button("Run", lambda: self._refresh(self._outcome))
        self._runtimes = {name: checkbox(name, True) for name in runs.runtimes_of(op)}
        self._followed: list[Any] = []
        self._dtypes_seen: dict[str, Any] = {}
        self._make_controls(self._accepted() if is_safe else None)
        inputs = [control for each in self._inputs.values() for control in each.all]
        settings = [*(a.widget for a in self._attrs.values()), *self._sizes.values()]
        settings.sort(key=lambda control: isinstance(control, widgets.Checkbox))
        switches = [*self._runtimes.values(), self._live]
        rows = [settings + inputs] if len(settings + inputs) < 8 else [inputs, settings]
        self.children = [self._head, *map(row, rows), row([*switches, self._run]), self._result]
        self._watch(*settings, *inputs, *switches)
        self._refresh()
        self._follow_cells()

    def _accepted(self) -> Sample | None:
        """With no shape rule, only trying can tell which inputs the op takes."""
        if self._space.has_rule:
            return None
        if op_worker.is_tensorflows(self._op.on("tensorflow")):
            return op_worker.find_example(self._op, self._space)
        with without_chatter():
            return find_accepted(self._op)

    def _make_controls(self, example: Sample | None) -> None:
        op, space = self._op, self._space
        plan = space.first_plan()
        attrs = example.attrs if example else plan.attrs
        taken = catalogue.kernel_dtypes(op.name) if op._is_stock else {}
        self._attrs = {}
        for attr in space.attrs:
            value, choices = attrs[attr.name], space.candidates[attr.name]
            if attr.type == "type":
                runnable = [d for d in choices if d in (taken.get(attr.name) or choices)]
                choices = list(dict.fromkeys([*runnable, value]))
            self._attrs[attr.name] = AttrControl(attr, value, choices)
        self._sizes = {
            name: _size_control(symbol, plan.sizes[name])
            for name, symbol in (space.symbols.items() if space.has_rule else ())
        }
        self._inputs = {}
        examples = nodes.group(space.inputs, attrs, example.inputs) if example else ()
        for index, arg in enumerate(space.inputs):
            arrays = [] if not example else examples[index] if arg.is_list else [examples[index]]
            shape = arrays[0].shape if arrays else space.shape(plan, arg.name)
            controls = InputControls(arg.name, None if space.has_rule else shape)
            self._inputs[arg.name] = controls
            # Axes, sizes and indices only make sense as they are.
            if arrays and all(a.dtype.kind == "i" and a.size <= 12 for a in arrays):
                values = [array.tolist() for array in arrays]
                controls.type_in(values if arg.is_list else values[0])
        if self._live.value:
            self._choose_pattern()

    def _choose_pattern(self) -> None:
        """Starts with the first pattern that the op takes, and that gives it finite results."""
        bound = self._op.on("tensorflow" if self._op._is_stock else "numpy")
        free = [controls for controls in self._inputs.values() if not controls.is_given]
        for pattern in (*list(PATTERNS)[:-2], "random"):
            for controls in free:
                controls.source.value = pattern
            with contextlib.suppress(Error), np.errstate(all="ignore"), runs.muted():
                done = op_worker.run(bound, self._sample())
                floats = [array for array in done.outputs if array.dtype.kind == "f"]
                if not done.error and all(np.isfinite(array).all() for array in floats):
                    return

    def _after_cell(self) -> None:
        """Runs again if the cell gave the op a new kernel, or a chosen variable a new value."""
        names = tensor_variables()
        with self._paused():
            for controls in self._inputs.values():
                controls.list_variables(names)
        if any(a is not b for a, b in zip(self._sources(), self._followed, strict=False)):
            self._refresh()

    def _sources(self) -> list[Any]:
        known = variables()
        chosen = [known.get(controls.variable) for controls in self._inputs.values()]
        return [self._op._bodies, self._op._gradient, registry.user_op(self._op.name), *chosen]

    def _draw(self) -> Sequence[Piece]:
        self._followed = self._sources()
        if self._live.value:
            return self._outcome()
        return [Text("Press Run to call the op.", "muted"), _inputs(self._op, self._sample())]

    def _outcome(self) -> Sequence[Piece]:
        op, sample = self._op, self._sample()
        done = [
            dataclasses.replace(op_worker.run(bound, sample, seconds=_TIMING), label=label)
            for label, bound in self._columns(sample.attrs).items()
        ]
        if not done:
            return [Text("Choose a runtime.", "muted")]
        names = flat_names(op.spec.outputs, sample.attrs)
        table = runs.side_by_side(names, sample.inputs, done, _inferred(op, sample))
        pieces = [table, *_plot(op, sample, names, done), _inputs(op, sample)]
        if not op._is_stock and registry.user_op(op.name) not in (op, None):
            news = f"{op.name} has been defined again with another spec; explore the new op."
            pieces.insert(0, Text(news, "warn"))
        return pieces

    def _columns(self, attrs: Mapping[str, Any]) -> dict[str, BoundOp]:
        op = self._op
        columns = {name: op.on(name) for name, box in self._runtimes.items() if box.value}
        return columns | (runs.with_python_kernel(op, attrs) if columns else {})

    def _sample(self) -> Sample:
        space = self._space
        given = {a.name: self._given(a) for a in space.inputs if self._inputs[a.name].is_given}
        attrs = {name: control.value for name, control in self._attrs.items()}
        arrays: dict[str, list[Array]] = {}
        bound: dict[str, tuple[int, ...]] = {}
        for arg in space.inputs:
            if arg.number_attr and attrs[arg.number_attr] > _LONGEST_LIST:
                raise ArgumentError(f"here {arg.number_attr} can be at most {_LONGEST_LIST}")
            if arg.name in given:
                arrays[arg.name] = found = _as_arrays(arg, given[arg.name], attrs)
                if found:
                    bound = _bind(space.groups[arg.name].items, found[0].shape) | bound
        plan = Plan(attrs, self._chosen_sizes(bound), {})
        for index, arg in enumerate(space.inputs):
            controls, wanted = self._inputs[arg.name], nodes.arg_dtypes(arg, attrs)
            if arg.name not in arrays:
                shapes = [
                    space.shape(plan, arg.name, k) if space.has_rule else controls.sizes()
                    for k in range(len(wanted))
                ]
                check_size(sum(map(math.prod, shapes)), arg.name)
                arrays[arg.name] = [
                    controls.pattern(dtype, shapes[k], (index, k)) for k, dtype in enumerate(wanted)
                ]
        return Sample(tuple(a for arg in space.inputs for a in arrays[arg.name]), attrs)

    def _given(self, arg: ArgSpec) -> Sequence[Any]:
        """Each tensor's values. They set a list's length, and a new variable sets the dtype."""
        controls = self._inputs[arg.name]
        values = controls.given() if arg.is_list else [controls.given()]
        if not isinstance(values, list | tuple):
            raise ArgumentError(f"{arg.name} takes a list of tensors")
        if arg.number_attr:
            self._attrs[arg.number_attr].offer(len(values))
        found = tuple(dtypes.find(getattr(value, "dtype", None)) for value in values)
        if found and all(found) and self._dtypes_seen.get(arg.name) != (controls.variable, found):
            self._dtypes_seen[arg.name] = controls.variable, found
            if name := arg.type_attr or arg.type_list_attr:
                self._attrs[name].offer(found[0] if arg.type_attr else found)
        return values

    def _chosen_sizes(self, bound: Mapping[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
        """A size that a given input decides is shown, and can't be edited."""
        for name, control in self._sizes.items():
            control.disabled = name in bound
            if name in bound:
                is_run = self._space.symbols[name].is_run
                control.value = shape_text(bound[name]) if is_run else bound[name][0]
        for name, control in self._sizes.items():
            if isinstance(control.value, int) and control.value < 0:
                raise ArgumentError(f"the size {name} must be 0 or more, not {control.value}")
        return {n: parse_shape(str(c.value), f"the size {n}") for n, c in self._sizes.items()}


def _size_control(symbol: Symbol, sizes: Sequence[int]) -> Any:
    if symbol.is_run:
        label = "sizes of ..." if symbol.name == "..." else f"*{symbol.name}"
        return field(widgets.Text, label, 100, value=shape_text(sizes), placeholder="none")
    return field(widgets.IntText, symbol.name.replace("?", " axis "), 80, value=sizes[0])


def _as_arrays(arg: ArgSpec, values: Sequence[Any], attrs: Mapping[str, Any]) -> list[Array]:
    wanted = nodes.arg_dtypes(arg, attrs)
    if len(values) != len(wanted):
        raise ArgumentError(f"{arg.name} takes {len(wanted)} tensors, not {len(values)}")
    return [to_array(v, d, f"input '{arg.name}'") for v, d in zip(values, wanted, strict=True)]


def _bind(items: Sequence[Item], shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The sizes that a shape gives the names in one group of a rule; none if it doesn't fit."""
    is_run = [isinstance(item, Symbol) and item.is_run for item in items]
    spare = len(shape) - is_run.count(False)
    if spare < 0 or sum(is_run) > 1 or (spare and not any(is_run)):
        return {}
    found, start = {}, 0
    for item, takes_spare in zip(items, is_run, strict=True):
        end = start + (spare if takes_spare else 1)
        if isinstance(item, Symbol):
            found[item.name] = shape[start:end]
        start = end
    return found


def _inferred(op: Op, sample: Sample) -> Sequence[TensorSpec]:
    """What a graph would know of the outputs; nothing, if inference refuses the inputs."""
    given: Any = tuple(a if a.size <= _LARGEST_CONSTANT else spec_text(a) for a in sample.inputs)
    try:
        return infer(op, **call_arguments(op, dataclasses.replace(sample, inputs=given))).outputs
    except Error:
        return ()


def _inputs(op: Op, sample: Sample) -> Section:
    pairs = zip(flat_names(op.spec.inputs, sample.attrs), sample.inputs, strict=True)
    rows = [(name, spec_text(array), Code(preview(array))) for name, array in list(pairs)[:20]]
    return Section("Inputs" if rows else "No inputs", [Table(("", "", ""), rows)])


def _plot(op: Op, sample: Sample, names: Sequence[str], done: Sequence[runs.Run]) -> list[Piece]:
    """The first output over the first input, if it is a vector too long to read."""
    output = next((each.outputs[0] for each in done if each.outputs), None)
    if output is None or output.ndim != 1 or output.size <= 24 or output.dtype.kind not in "fiu":
        return []
    lines = {names[0]: output}
    first = sample.inputs[0] if sample.inputs else None
    if first is not None and first.shape == output.shape and first.dtype.kind in "fiu":
        lines = {flat_names(op.spec.inputs, sample.attrs)[0]: first, **lines}
    traces = {name: plots.trace(values) for name, values in lines.items()}
    return [plots.line_plot(traces, height=150)]

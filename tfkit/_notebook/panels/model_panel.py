"""The widget for a model: pick a signature, fill or load its inputs, run it, see what it needs."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np

from tfkit._arrays.preview import preview, spec_text
from tfkit._checking.compare.api import compare
from tfkit._checking.samples.values import fill
from tfkit._display import Code, Section, Table, Text
from tfkit._errors import ArgumentError
from tfkit._formats.signature_info import Port
from tfkit._models.api import load
from tfkit._models.card import signature_parts
from tfkit._models.file_run import FileRun
from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._notebook.panels.input_controls import (
    DEFAULT,
    InputControls,
    check_size,
    tensor_variables,
)
from tfkit._notebook.panels.layers_panel import LayersPanel
from tfkit._notebook.panels.panel import (
    Panel,
    Piece,
    button,
    field,
    html,
    replace_children,
    row,
    show,
    variables,
)
from tfkit._notebook.panels.tensor_data import fingerprint
from tfkit._notebook.panels.tensor_panel import TensorPanel
from tfkit._notebook.panels.trace_panel import TracePanel
from tfkit._notebook.runs import duration, error_in_place
from tfkit._runtimes.stderr import import_tensorflow, without_chatter
from tfkit._tables.batches import Batch
from tfkit._tables.reader import InputFile

_EXAMPLES = "tf.Examples"
_MOST_OUTPUTS = 30
_MOST_EXAMPLES = 10_000


class ModelPanel(Panel):
    """Nothing runs until Run is pressed."""

    def __init__(self, model: Model, key: str | None = None) -> None:
        card = model._describe()
        super().__init__(card.title, card.subtitle)
        self._model, keys = model, list(model.signatures)
        key = key or ("serving_default" if "serving_default" in keys else next(iter(keys), None))
        self._key = field(widgets.Dropdown, "signature", 200, options=keys, value=key)
        self._file = field(
            widgets.Text, "or load inputs from", 300, placeholder="a .csv, .json, .npy or .npz file"
        )
        self._run = button("Run", lambda: self._refresh(self._outcome), button_style="primary")
        self._output = field(widgets.Dropdown, "inspect", 200)
        self._inputs: dict[str, InputControls] = {}
        self._forms: dict[str, tuple[dict[str, InputControls], Any]] = {}  # by signature
        self._variables_then: list[object] = []
        self._views: dict[str, list[Any]] = {}  # how each output was last shown
        self._outputs: dict[str, Any] = {}
        self._chosen: str | None = None
        self._ports, self._needs = widgets.HTML(), widgets.HTML()
        self._fields, self._inspector = row(), widgets.VBox()
        controls = [row([self._key]), self._ports, self._fields, row([self._file, self._run])]
        self._other = field(widgets.Text, "compare with", 220, placeholder="another model's path")
        self._tools = row(
            [
                self._output,
                button("Walk the nodes", lambda: self._look_inside(self._trace)),
                button("Profile", lambda: self._look_inside(self._profile)),
                self._other,
                button("Compare layers", lambda: self._look_inside(self._comparison)),
            ]
        )
        self._ran_on: dict[str, Any] | None = None
        results = [self._result, self._tools, self._inspector]
        self.children = [self._head, *controls, *results, self._needs]
        for control in controls:
            show(control, bool(keys))
        self._watch(self._key)
        self._file.observe(lambda _: show(self._fields, not self._file.value.strip()), "value")
        self._file.observe(self._outdate, "value")
        self._output.observe(lambda _: self._inspect(), "value")
        self._refresh()
        self._follow_cells()

    @property
    def _signature(self) -> Signature:
        return self._model.signatures[self._key.value]

    def _after_cell(self) -> None:
        names = tensor_variables()
        with self._paused():
            for controls in self._inputs.values():
                controls.list_variables(names)
        if self._ran_on is not None and self._variables_now() != self._variables_then:
            self._outdate(None)

    def _variables_now(self) -> list[object]:
        known = variables()
        return [fingerprint(known.get(c.variable)) for c in self._inputs.values() if c.variable]

    def _draw(self) -> Sequence[Piece]:
        self._show_outputs({})
        self._show_needs()
        if self._key.value is None:
            return []
        info = self._signature._info
        self._ports.value = html(signature_parts(info))
        if self._key.value not in self._forms:
            inputs = {port.spec.name: self._controls(port) for port in info.inputs}
            for control in (control for each in inputs.values() for control in each.all):
                control.observe(self._outdate, "value")
            self._forms[self._key.value] = inputs, row([row(each.all) for each in inputs.values()])
            self._fields.children += (self._forms[self._key.value][1],)
        for key, (_, form) in self._forms.items():
            show(form, key == self._key.value)
        self._inputs = self._forms[self._key.value][0]
        for controls in self._inputs.values():
            controls.list_variables(tensor_variables())
        return []

    def _outdate(self, change: object) -> None:
        """Outputs must not pass for those of other inputs."""

        def cleared() -> Sequence[Piece]:
            self._show_outputs({})
            return [Text("The inputs have changed; press Run.", "muted")]

        if self._ran_on is not None:
            self._refresh(cleared)

    def _controls(self, port: Port) -> InputControls:
        """They start with one row of values that a model is likely to take."""
        spec, info = port.spec, self._signature._info
        is_example = spec.name in info.examples and FileRun(self._signature)._features
        others = [DEFAULT] * port.optional + [_EXAMPLES] * bool(is_example)
        sizes = spec.shape or ()
        shape = [size if isinstance(size, int) else 1 for size in sizes]
        controls = InputControls(spec.name, shape, others)
        roles = {part: role for c in info.composite_inputs for part, role in c.parts.items()}
        role = roles.get(spec.name, "")
        if role.startswith("row_splits"):
            controls.type_in([0, 1])
        elif role == "dense_shape":
            controls.source.value = "ones"
        elif not others and spec.dtype._kind in "iuq" and not port.quantization:
            controls.source.value = "zeros"  # a valid index into any table
        return controls

    def _show_needs(self) -> None:
        parts = self._model._describe().parts
        is_signature = [isinstance(p, Section) and p.title.startswith("signature ") for p in parts]
        self._needs.value = html(
            [p for p, skip in zip(parts, is_signature, strict=True) if not skip]
        )

    def _outcome(self) -> Sequence[Piece]:
        self._show_outputs({})
        self._variables_then = self._variables_now()
        notes: list[str] = []
        has_file = self._file.value.strip() and self._inputs
        inputs = self._loaded(notes) if has_file else self._filled()
        if self._signature._backend.format == "SavedModel":
            import_tensorflow()
        start = time.perf_counter()
        try:
            with without_chatter():
                outputs = self._signature(inputs)
            took = duration(time.perf_counter() - start)
            notes.append(f"It took {took}. A first run also loads the model.")
        finally:
            self._show_needs()
        self._show_outputs(dict(outputs), inputs)
        rows = [
            (name, spec_text(value), Code(preview(np.asarray(value), 70)))
            for name, value in itertools.islice(outputs.items(), _MOST_OUTPUTS)
        ]
        if len(outputs) > len(rows):
            notes.insert(0, f"{len(outputs) - len(rows):,} more outputs can be inspected below.")
        given = [
            (name, spec_text(array), Code(preview(array, 70)))
            for name, value in itertools.islice(inputs.items(), _MOST_OUTPUTS)
            if isinstance(array := value, np.ndarray)
        ]
        shown = [Section("Inputs", [Table(("", "", ""), given)], folded=True)] if given else []
        outcome = Table(("output", "type", "values"), rows)
        return [outcome, *shown, *(Text(note, "muted") for note in notes)]

    def _look_inside(self, make: Callable[[], Any]) -> None:
        """Puts a widget about the last run in the inspector's place."""
        with self._paused():
            self._output.value = None
            replace_children(self._inspector, [widgets.HTML(html([Text("Running ...", "muted")]))])
            try:
                with without_chatter():
                    made = make()
            except Exception as error:
                made = widgets.HTML(html([Text(error_in_place(error), "bad")]))
            replace_children(self._inspector, [made])
        self._update_stills()

    def _trace(self) -> Panel:
        return TracePanel(self._signature.trace(self._ran_on))

    def _profile(self) -> Any:
        return widgets.HTML(html([self._signature.profile(self._ran_on)._describe()]))

    def _comparison(self) -> Panel:
        if not self._other.value.strip():
            raise ArgumentError("type the other model's path under 'compare with'")
        other = load(_typed_path(self._other.value)).signatures
        theirs = other[self._key.value if len(other) != 1 else next(iter(other))]
        return LayersPanel(compare(self._signature, theirs, [self._ran_on], layers=True))

    def _filled(self) -> dict[str, Any]:
        inputs = {}
        for index, (name, controls) in enumerate(self._inputs.items()):
            if controls.is_given:
                inputs[name] = controls.given()
            elif controls.source.value == _EXAMPLES:
                inputs[name] = self._examples(name, controls.sizes())
            elif controls.source.value != DEFAULT:
                dtype = self._signature.inputs[name].dtype
                inputs[name] = controls.pattern(dtype, controls.sizes(), [index])
        return inputs

    def _examples(self, name: str, shape: tuple[int, ...]) -> Any:
        """Serialized tf.Examples with a value for each feature that the signature reads."""
        job, count, rng = FileRun(self._signature), math.prod(shape), np.random.default_rng(0)
        shapes = {f: tuple(size or 1 for size in f.shape or (1,)) for f in job._features}
        if count > _MOST_EXAMPLES:
            raise ArgumentError(f"at most {_MOST_EXAMPLES:,} tf.Examples are made; load a file")
        check_size(count * sum(map(math.prod, shapes.values())), name)
        values = {
            feature: [fill(feature.dtype, sizes, "unit", rng) for _ in range(count)]
            for feature, sizes in shapes.items()
        }
        return job.inputs(Batch(values, "", count))[name].reshape(shape)

    def _loaded(self, notes: list[str]) -> dict[str, Any]:
        job, path = FileRun(self._signature), _typed_path(self._file.value)
        file = InputFile(path, job.layouts, batch_size=job.fixed_batch_size, note=notes.append)
        first, *more = itertools.islice(file, 2)
        if more:
            notes.append(f"Only {first.where} ran; `tfkit run` takes a whole file.")
        return job.inputs(first)

    def _show_outputs(self, outputs: dict[str, Any], inputs: dict[str, Any] | None = None) -> None:
        """The output that was being inspected stays chosen."""
        self._chosen = self._output.value or self._chosen
        self._outputs = {}
        self._output.options = list(outputs)
        self._output.value = self._chosen if self._chosen in outputs else next(iter(outputs), None)
        self._outputs = outputs
        self._ran_on = inputs
        show(self._tools, inputs is not None)
        self._inspect()

    def _inspect(self) -> None:
        for old in self._inspector.children:
            if isinstance(old, TensorPanel):
                self._views[old.title] = old.view
        name, shown = self._output.value, []
        if name in self._outputs:
            shown = [TensorPanel(self._outputs[name], name, self._views.get(name, ()))]
        replace_children(self._inspector, shown)


def _typed_path(text: str) -> Path:
    return Path(text.strip().strip("'\"")).expanduser()

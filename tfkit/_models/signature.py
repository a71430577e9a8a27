"""One way to call a model: named inputs in, named outputs out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfkit._arrays.tensor_spec import TensorSpec
from tfkit._display import Card, Drawn
from tfkit._errors import ArgumentError, ModelError
from tfkit._formats.signature_info import SavedFunction, SignatureInfo
from tfkit._formats.tflite.reader import Operator
from tfkit._models.backends.base import Backend
from tfkit._models.backends.saved_model import SavedModelBackend
from tfkit._models.backends.tflite import LiteBackend
from tfkit._models.card import signature_parts

if TYPE_CHECKING:
    from tfkit._introspection.model_graph import ModelGraph
    from tfkit._introspection.profile import Profile
    from tfkit._introspection.trace import Trace
    from tfkit._models.arguments import Caller


class Signature(Drawn):
    """A model's function. Calling it is safe from several threads.

    Attributes
    ----------
    key : str
    inputs, outputs : dict of str to TensorSpec
        In natural order. A sparse or ragged tensor appears as its parts.
    function : SavedFunction or None
        The function in the object graph, for a TF2 SavedModel.
    """

    def __init__(self, backend: Backend, info: SignatureInfo) -> None:
        self._backend, self._info = backend, info
        self.key: str = info.key
        self.inputs: dict[str, TensorSpec] = {p.spec.name: p.spec for p in info.inputs}
        self.outputs: dict[str, TensorSpec] = {p.spec.name: p.spec for p in info.outputs}
        self.function: SavedFunction | None = info.function

    @functools.cached_property
    def _caller(self) -> Caller:
        from tfkit._models.arguments import Caller  # NumPy, which reading a model does without

        return Caller(self._backend, self._info)

    def __call__(self, /, *given: Any, **named: Any) -> dict[str, Any]:
        """Check the inputs, run the model, and return NumPy arrays by name.

        Pass inputs as keywords, or in one mapping if their names are not identifiers. A lone
        input needs no name. Values are cast only where no meaning is lost.
        """
        return self._caller.checked(self._named(given, named) if given else named)

    def _named(self, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments, all by name."""
        if len(given) > 1:
            raise ArgumentError(f"pass inputs by name: {', '.join(map(repr, self.inputs))}")
        first = given[0] if given else {}
        if not isinstance(first, Mapping):
            first = {self._caller.name_of_only_input(): first}
        if named and (twice := named.keys() & first.keys()):
            raise ArgumentError(f"input {min(twice)!r} is given twice")
        return {**first, **named}

    def make_call_op(self) -> Callable[..., list[Any]]:
        """Load the model, and return a lean function from flat inputs to a list of outputs.

        It takes a value for each of `inputs`, in that order, and checks no shape. Arrays give
        arrays. For a SavedModel that ``tf.saved_model.load`` can open, tensors give tensors,
        under ``tf.function`` and ``tf.GradientTape`` too.
        """
        return self._caller.flat()

    # AutoGraph is to leave it be. `not_converted` says the same, but lives beside NumPy.
    make_call_op.autograph_info__ = None  # type: ignore[attr-defined]

    def trace(self, /, *given: Any, only: str | Iterable[str] | None = None, **named: Any) -> Trace:
        """Run the model from its first state, and keep every node's tensors.

        The inputs are as for a call; pass one that is named "only" in a mapping.

        Parameters
        ----------
        only : str or list of str, optional
            The layers, nodes, ops or tensors to keep, if not all.
        """
        from tfkit._introspection.trace import trace

        inputs = self._caller.arrays(self._named(given, named))
        return trace(self._model_graph, inputs, only)

    def profile(self, /, *given: Any, **named: Any) -> Profile:
        """Call the model on these inputs for about half a second, and time each node."""
        from tfkit._introspection.profile import profile

        inputs = self._caller.arrays(self._named(given, named))
        return profile(self._model_graph, inputs)

    @functools.cached_property
    def _model_graph(self) -> ModelGraph:
        from tfkit._introspection.api import open_graph

        return open_graph(self._backend, self._info)

    def _graph(self) -> tuple[Any, dict[str, str], dict[str, str]]:
        """A SavedModel signature's GraphDef, and its input and output tensors by name."""
        if not isinstance(self._backend, SavedModelBackend):
            raise ModelError(f"{self._backend.path} is not a SavedModel, and has no GraphDef")
        inputs, outputs = (
            {port.spec.name: port.tensor for port in ports}
            for ports in (self._info.inputs, self._info.outputs)
        )
        return self._backend.graph_def(self._info), inputs, outputs

    def _operators(self) -> list[Operator]:
        """A .tflite signature's nodes, then those of the subgraphs that it calls."""
        if not isinstance(self._backend, LiteBackend):
            raise ModelError(f"{self._backend.path} is not a .tflite file")
        return self._backend.file.operators_from(self._info.subgraph)

    def _without_default_delegate(self) -> Signature:
        """A .tflite signature in an interpreter of its own that does not use XNNPACK."""
        if not isinstance(self._backend, LiteBackend):
            raise ModelError(f"{self._backend.path} is not a .tflite file")
        return Signature(self._backend.without_default_delegate(), self._info)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {spec}" for name, spec in specs.items())
            for specs in (self.inputs, self.outputs)
        )
        return f"<Signature {self.key}({inputs}) -> ({outputs})>"

    def _describe(self) -> Card:
        return Card(self.key, signature_parts(self._info), f"signature of {self._backend.path}")

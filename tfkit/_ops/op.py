"""The object that users call: an op, and an op bound to one runtime."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

import tfkit
from tfkit._core.kernels.host import Slot
from tfkit._display import Card, Drawn
from tfkit._errors import ArgumentError, BuildError, NotFoundError, RefusedError, SpecError
from tfkit._ops import origins
from tfkit._ops.arguments import Caller
from tfkit._ops.bodies import KINDS, Body, Decomposition, NativeBody, Source, compiled
from tfkit._ops.bundled.coverage import bundled_takes
from tfkit._ops.card import op_card
from tfkit._ops.definition import Definition, loading_bundled
from tfkit._ops.infer_shapes import OwnShapes
from tfkit._ops.kernel import attr_binder, is_empty
from tfkit._runtimes.interface import RUNTIMES, Runner, Target
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec.attr_values import encode_node
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule
from tfkit._user_code import notice
from tfkit.fulltype._known_ops import announce

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLAIN_TYPES = frozenset({int, float, bool, str, bytes})
_ARRAY = frozenset({np.ndarray})
_CACHED_NODES = 256

# Each op that TensorFlow has been given, by its name there, which may have a suffix.
by_tensorflow_name: dict[str, Op] = {}
definition_lock = threading.RLock()


def not_converted(function: _Function) -> _Function:
    """Keeps AutoGraph from rewriting `function`, and all that it calls, inside a tf.function."""
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function


def check_native_fits(spec: OpSpec) -> None:
    handles = [arg for arg in spec.outputs if arg.dtype and arg.dtype._kind == "h"]
    if handles and not loading_bundled.get():
        raise SpecError(
            f"{spec.name} has the output '{handles[0]}', and a native kernel can't make a "
            f"{handles[0].dtype}; write a Python kernel. For tensor lists and lookup tables tfkit "
            "has bundled kernels, and `tfkit lower` replaces lists with builtins"
        )


class Op(Drawn):
    """An op. Calling it runs it in TensorFlow; `on` picks any runtime.

    Get one from `tfkit.op`, `tfkit.implements` or `tfkit.get_op`.

    Attributes
    ----------
    name : str
    spec : OpSpec
    """

    autograph_info__ = None  # tells AutoGraph that there is nothing here to convert

    def __init__(self, spec: OpSpec, definition: Definition | None = None) -> None:
        """`spec` is TensorFlow's own, unless `definition` is of a new op."""
        self.name = self.__name__ = spec.name
        self.spec = spec
        self._definition: Definition | None = None
        self._caller = Caller(spec)
        self._targets: dict[str, Target] = {}  # "any", one for a kind of body, and "expanded"
        self._tensorflow = Target(spec, None, spec.name)
        self._shapes_changed = False
        self._bound: dict[tuple[str, str | None], BoundOp] = {}
        self._fast_calls: dict[str, Callable[..., Any]] = {}
        self._fast_arity = -1
        self._kernels_version = 0
        self._add_python_kernel: Callable[[Any], Op] | None = None
        if definition is not None:
            self._define(definition)

    def __call__(self, /, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        """Runs the op in TensorFlow, on its inputs and then its attrs. `name` names the node."""
        if len(args) == self._fast_arity and (
            not kwargs or _PLAIN_TYPES.issuperset(map(type, kwargs.values()))
        ):
            key = repr(kwargs) if kwargs else ""
            if fast_call := self._fast_calls.get(key):
                outputs = fast_call(args)
                if outputs is not NotImplemented:
                    return outputs if len(self.spec.outputs) < 2 else self._caller.pack(outputs)
            return self._call(args, kwargs, name, key)
        return self._call(args, kwargs, name, None)

    def _call(self, args: Any, kwargs: Mapping[str, Any], name: str | None, key: str | None) -> Any:
        if self._add_python_kernel and len(args) == 1 and isinstance(args[0], FunctionType | type):
            return self._add_python_kernel(args[0])  # tfkit.op(name=..., native=...) as a decorator
        import_tensorflow()
        from tfkit._runtimes.tensorflow import adapter as tensorflow

        caller = self._caller
        inputs, attrs = caller.bind(args, kwargs, tensorflow.as_operand, tensorflow.is_tensor)
        if isinstance(self._body_for("tensorflow", attrs), Decomposition):
            outputs = tensorflow.call(self._targets["expanded"], inputs, attrs, name)
            return caller.result(outputs, attrs)
        outputs = tensorflow.call(self._tensorflow, inputs, attrs, name)
        free = {attr.name: attrs[attr.name] for attr in caller.free_attrs}
        if key is not None and kwargs.keys() <= free.keys():
            if len(self._fast_calls) >= _CACHED_NODES:
                self._fast_calls.clear()
            self._fast_calls[key] = tensorflow.fast_call(self._tensorflow, free)
        return caller.result(outputs, attrs)

    @not_converted
    def on(self, runtime: str, *, kernel: str | None = None) -> BoundOp:
        """This op as a function from NumPy arrays to NumPy arrays, in one runtime.

        Parameters
        ----------
        runtime : {"numpy", "tensorflow", "litert"}
        kernel : {"python", "native", "decomposition"}, optional
            The default is the native kernel where there is one that takes the dtypes. In LiteRT,
            a decomposition runs as the converter translates it.
        """
        if runtime not in RUNTIMES:
            raise ArgumentError(f"there is no runtime {runtime!r}; use one of {(*RUNTIMES,)}")
        if kernel not in (None, *KINDS):
            kinds = "{}, {} or {}".format(*map(repr, sorted(KINDS, reverse=True)))
            raise ArgumentError(f"kernel must be {kinds}, not {kernel!r}")
        self._target(runtime, kernel)
        return self._bound.setdefault((runtime, kernel), BoundOp(self, runtime, kernel))

    @not_converted
    def register_gradient(self, function: _Function) -> _Function:
        """Sets the gradient: ``function(op, *output_gradients)`` gives one for each input."""
        with definition_lock:
            definition = self._definition
            if definition is None or definition.implements:
                raise SpecError(
                    f"{self.name} is TensorFlow's op and keeps its own gradient; to use another, "
                    "wrap the call in tf.custom_gradient"
                )
            if definition.gradient is not None and self._tensorflow.was_traced:
                notice(
                    f"functions traced with {self.name}'s old gradient keep it; trace them again"
                )
            self._set_gradient(function)
            self._definition = dataclasses.replace(definition, gradient=function)
            origins.note(self)
        return function

    @not_converted
    def register_decomposition(self, function: _Function) -> _Function:
        """Says how to compute the op with TensorFlow's ops.

        `tfkit.lower` then replaces its nodes, and it has a gradient unless one is registered.
        A node still runs the op's kernel, where there is one.

        Parameters
        ----------
        function : callable
            It takes and returns what the kernel does, with tensors in place of arrays.

        Examples
        --------
        >>> @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
        ... def total_so_far(x):
        ...     return np.cumsum(x)
        >>> @total_so_far.register_decomposition
        ... def _(x):
        ...     return tf.cumsum(x)
        >>> total_so_far.on("litert", kernel="decomposition")([1, 2, 4])
        array([1., 3., 7.], dtype=float32)
        """
        if not callable(function) or isinstance(function, type | Op):
            raise SpecError(f"a decomposition is a function of tensors, not {function!r}")
        self._add_decomposition(Decomposition(function))
        return function

    def _add_decomposition(self, body: Decomposition) -> None:
        if self.spec.is_stateful and self._is_new:
            raise SpecError(f"{self.name} is stateful, and a decomposition can't hold its state")
        attr_binder(self.spec, body.code, body.title)
        with definition_lock:
            definition = self._definition or Definition(self.spec, implements=True)
            if self._is_new and (python := definition.body("python")) and is_empty(python.code):
                definition = definition.without("python")
            self._define(definition.with_bodies(body))

    @not_converted
    def register_native(self, source: Source, *, checked: bool = True) -> None:
        """Compiles a Cython kernel, and uses it in every runtime from now on.

        Parameters
        ----------
        source : str or path
            Cython that defines ``invoke``, or a ``.pyx`` file that does.
        checked : bool
            Whether indexing is bounds-checked.
        """
        self._check_kernels_may_change()
        check_native_fits(self._kernel_spec)
        python = self._body("python")
        native = NativeBody.build_or_warn(
            self._kernel_spec, source, checked, has_python=python and not is_empty(python.code)
        )
        self._set_native(native)

    @not_converted
    def compile(self) -> None:
        """Turns the NumPy kernel into a native kernel, and uses that in every runtime from now on.

        It is checked against the NumPy kernel first. Other dtypes and ranks are compiled, and
        checked, when they are first used. It needs Pythran, which the "compile" extra installs.

        Raises
        ------
        BuildError
            With the line that can't be compiled.
        """
        from tfkit._native.toolchain import NoCompilerError

        self._check_kernels_may_change()
        try:
            self._set_native(compiled(self._kernel_spec, self._rule, self._numpy_kernel()))
        except NoCompilerError as error:
            notice(f"{self.name} runs its Python kernel, since it can't be compiled: {error}")

    @not_converted
    def decompose(self) -> None:
        """Traces the NumPy kernel into TensorFlow's ops, as the op's decomposition.

        It is checked against the NumPy kernel first. See `register_decomposition` for its uses.

        Raises
        ------
        BuildError
            With the line that can't be traced, such as an assignment into an array.

        Examples
        --------
        >>> @tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
        ... def centred(x):
        ...     return x - x.mean()
        >>> centred.decompose()
        >>> centred.on("litert", kernel="decomposition")([1, 2, 6])
        array([-2., -1.,  3.], dtype=float32)
        """
        function = self._numpy_kernel()
        import_tensorflow()
        from tfkit._derived.traced.proof import checked_decomposition

        self._add_decomposition(checked_decomposition(self._kernel_spec, self._rule, function))

    def _numpy_kernel(self) -> Callable[..., Any]:
        python = self._body("python")
        if python is None or isinstance(python.code, type):
            raise BuildError(f"{self.name} has no kernel that is a NumPy function to start from")
        function: Callable[..., Any] = python.code
        return function

    def _set_native(self, native: Body | None) -> None:
        with definition_lock:
            assert self._definition is not None
            self._define(self._definition.without("native").with_bodies(native))

    def _check_kernels_may_change(self) -> None:
        if self._definition is None or self._is_stock:
            raise SpecError(
                f"{self.name} is TensorFlow's op; give LiteRT a kernel for it with "
                f"tfkit.implements({self.name!r}, native=source)"
            )
        if self._definition.is_bundled and not loading_bundled.get():
            usage = f"implements({self.name!r}" if self._definition.implements else "op(..."
            raise SpecError(
                f"{self.name} is bundled with tfkit, and a saved model wouldn't carry a change to "
                f"it; define your own in its place, with tfkit.{usage}, native=source)"
            )

    @property
    def _is_stock(self) -> bool:
        """Whether this is TensorFlow's op, for which tfkit has no kernel."""
        return not self._is_new and not (self._definition and self._definition.kernels)

    @property
    def _is_new(self) -> bool:
        """Whether this op is unknown to stock TensorFlow."""
        return self._definition is not None and not self._definition.implements

    @property
    def _is_bundled(self) -> bool:
        return self._definition is not None and self._definition.is_bundled

    @property
    def _kernel_spec(self) -> OpSpec:
        """The spec, narrowed to what tfkit's kernels support."""
        return self._definition.spec if self._definition else self.spec

    @property
    def _rule(self) -> ShapeRule | None:
        return self._definition.rule if self._definition else None

    @property
    def _shapes(self) -> OwnShapes | None:
        return OwnShapes.of(self._definition) if self._definition else None

    @property
    def _gradient(self) -> Callable[..., Any] | None:
        return self._definition.gradient if self._definition else None

    @property
    def _types(self) -> Any:
        return self._definition.types if self._definition else None

    @property
    def _bodies(self) -> tuple[Body, ...]:
        return self._definition.bodies if self._definition else ()

    def _body(self, kind: str) -> Any:
        return self._definition.body(kind) if self._definition else None

    def _body_for(
        self, runtime: str, attrs: Mapping[str, Any], kind: str | None = None
    ) -> Body | None:
        """The body that runs a node. None if TensorFlow's own kernel does, or if nothing can."""
        definition = self._definition
        keeps_its_own = runtime == "tensorflow" and not self._is_new and kind != "decomposition"
        if definition is None or keeps_its_own:
            return None
        bodies = definition.runnable if kind is None else [definition.body(kind)]
        return next((body for body in bodies if body and body.covers(attrs)), None)

    def _define(self, definition: Definition) -> None:
        """Replaces the definition with one of the same spec, in every node of every runtime."""
        spec, old = definition.spec, self._definition
        every = {body.kind: body.host_kernel(spec) for body in definition.runnable}
        python = [every["python"]] if "python" in every else []
        variants = {"any": [*every.values()], "python": python}
        if decomposition := definition.body("decomposition"):
            variants["decomposition"] = [decomposition.host_kernel(spec)]
            expand = functools.partial(decomposition.apply, spec)
            self._targets["expanded"] = Target(self.spec, None, expand=expand)
        self._shapes_changed |= OwnShapes.of(definition).function is not None or (
            old is not None and old.rule != definition.rule
        )
        for variant, kernels in variants.items():
            parts = spec._serialize(), definition.rule, kernels
            if variant not in self._targets:
                self._targets[variant] = Target(
                    spec, Slot(*parts), is_variant=variant != "any", on_registered=self._announce
                )
            target = self._targets[variant]
            assert target.slot is not None
            target.slot.store(*parts, checks_traced_shapes=self._shapes_changed)
            target.rule = definition.rule
            target.spec, target.may_keep_arrays = spec, spec.is_stateful and bool(python)
        self._definition, self._add_python_kernel = definition, None
        origins.note(self)
        if not definition.implements:
            self.spec, self._tensorflow = spec, self._targets["any"]
            derived = decomposition and functools.partial(decomposition.gradient, spec)
            self._set_gradient(definition.gradient or derived)
            has_tensor_attr = any(attr.kind == "tensor" for attr in spec.attrs)
            has_list = any(arg.is_list for arg in spec.inputs)
            self._fast_arity = -1 if has_tensor_attr or has_list else len(spec.inputs)
        self._kernels_version += 1
        self._fast_calls.clear()
        self.__doc__ = f"{self.spec.summary}\n\n{self.spec.description}".strip()
        for target in self._targets.values():
            if target.tensorflow_name:
                self._announce(target.tensorflow_name)

    def _announce(self, tensorflow_name: str) -> None:
        assert self._definition is not None
        by_tensorflow_name[tensorflow_name] = self
        if tensorflow_name != self.name:
            announce(tensorflow_name, self.spec, self._definition.types)
        if self._body("decomposition"):
            from tfkit._runtimes.tensorflow.vectorization import vectorize_with

            vectorize_with(tensorflow_name, self._expansion_of)

    def _expansion_of(self, node: Any) -> Callable[..., list[Any]] | None:
        from tfkit._ops.graph_body import node_attrs

        if (body := self._body("decomposition")) is None:
            return None
        return functools.partial(body.apply, self.spec, attrs=node_attrs(self.spec, node))

    def _set_gradient(self, function: Callable[..., Any] | None) -> None:
        target = self._tensorflow
        if target.tensorflow_name and target.gradient is not function:
            from tfkit._runtimes.tensorflow.op_registry import forget_gradients

            forget_gradients()
        target.gradient = function

    def _target(self, runtime: str, kernel: str | None) -> Target:
        if kernel == "decomposition" and self._body(kernel):
            return self._targets["expanded" if runtime == "litert" else kernel]
        is_tensorflows = self._is_stock or (runtime == "tensorflow" and not self._is_new)
        if is_tensorflows and kernel != "decomposition":
            if runtime == "numpy" or kernel:
                raise NotFoundError(
                    f"{self.name} has only TensorFlow's own kernel"
                    + ("" if self._is_stock else " in TensorFlow")
                    + "; use .on('tensorflow') or .on('litert') with no kernel=, or write one "
                    "with tfkit.implements"
                )
            return self._tensorflow
        if kernel and self._body(kernel) is None:
            what = "decomposition" if kernel == "decomposition" else f"{kernel} kernel"
            raise NotFoundError(
                f"{self.name} has no {what}; give it one with {KINDS[kernel].how_to_add}"
            )
        return self._targets["python" if kernel == "python" and self._body("native") else "any"]

    @property
    def __signature__(self) -> inspect.Signature:
        return self._caller.signature()

    def __deepcopy__(self, memo: Any) -> Op:
        return self

    def __repr__(self) -> str:
        return f"<tfkit.Op {self.name}{self.__signature__}>"

    def _describe(self) -> Card:
        return op_card(self.spec, self._definition, self.__signature__)


class BoundOp:
    """An op in one runtime, with NumPy arrays in and out. `Op.on` gives one.

    Attributes
    ----------
    op : Op
    runtime : str
    kernel : str or None
        The kind of body that was asked for.
    """

    autograph_info__ = None

    def __init__(self, op: Op, runtime: str, kernel: str | None) -> None:
        self.op, self.runtime, self.kernel = op, runtime, kernel
        self._lock = threading.RLock()
        self._prepared_for = op._kernels_version
        self._runners: dict[bytes, Runner] = {}
        self._shortcuts: dict[Any, tuple[Runner, dict[str, Any]]] = {}

    def __call__(self, /, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        """Runs the op on its inputs and then its attrs."""
        caller, key = self.op._caller, None
        if _ARRAY.issuperset(map(type, args)) and _PLAIN_TYPES.issuperset(
            map(type, kwargs.values())
        ):
            key = repr(kwargs), *[array.dtype for array in args]
            if self._prepared_for == self.op._kernels_version and (
                known := self._shortcuts.get(key)
            ):
                return caller.result(known[0](args), known[1])
        inputs, attrs = caller.bind(args, kwargs)
        with self._lock:
            runner = self._runner(attrs)
            # Numeric arrays that needed no conversion will need none the next time either.
            unchanged = len(inputs) == len(args) and all(map(operator.is_, inputs, args))
            if key and unchanged and not any(array.dtype == object for array in args):
                self._shortcuts[key] = runner, attrs
        return caller.result(runner(inputs), attrs)

    def _runner(self, attrs: Mapping[str, Any]) -> Runner:
        """The node for these attrs. It is kept, so that its state lasts from call to call."""
        key = encode_node(self.op.spec, attrs)
        with self._lock:
            version = self.op._kernels_version
            target = self.op._target(self.runtime, self.kernel)
            if self.kernel and not self.op._body_for(self.runtime, attrs, self.kernel):
                types = [
                    f"{a.name} = {attrs[a.name]}" for a in target.spec.attrs if a.kind == "type"
                ]
                raise RefusedError(
                    f"{self.op.name}: the {KINDS[self.kernel].title} can't take {', '.join(types)}"
                )
            # An interpreter is prepared for one definition's shapes, so a new one needs another.
            if self._prepared_for != version:
                self._runners, self._shortcuts, self._prepared_for = {}, {}, version
            if key not in self._runners:
                if len(self._runners) >= _CACHED_NODES:
                    del self._runners[next(iter(self._runners))]
                    self._shortcuts = {}
                self._runners[key] = self._prepare(target, attrs)
            return self._runners[key]

    def _is_left_to_tensorflow(self, attrs: Mapping[str, Any]) -> bool:
        return self.op._is_bundled and not self.op._is_new and not bundled_takes(self.op, attrs)

    def _prepare(self, target: Target, attrs: Mapping[str, Any]) -> Runner:
        if self.runtime == "litert" and self.kernel is None and self._is_left_to_tensorflow(attrs):
            target = self.op._tensorflow
        if self.runtime == "litert" and target.slot is None:
            import_tensorflow()
            from tfkit._runtimes.litert import converted_op

            return converted_op.prepare(target, attrs, tfkit.delegate)
        return RUNTIMES[self.runtime].prepare(target, attrs)

    @property
    def __signature__(self) -> inspect.Signature:
        return self.op.__signature__

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundOp, (self.op, self.runtime, self.kernel)

    def __repr__(self) -> str:
        kernel = f", kernel={self.kernel!r}" if self.kernel else ""
        return f"<tfkit.Op {self.op.name}.on({self.runtime!r}{kernel})>"

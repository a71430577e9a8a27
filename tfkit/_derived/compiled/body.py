"""A native body that compiles each choice of dtypes and ranks when a node first has it."""

from __future__ import annotations

import ctypes
import itertools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tfkit._arrays.casting import Array
from tfkit._checking.samples.space import GIVEN, ORDINARY, Sample
from tfkit._core.kernels.bridge import KernelContext, PythonKernel
from tfkit._derived.compiled.module import Module
from tfkit._derived.compiled.source import CPP_TYPES, Instance, KernelSource
from tfkit._derived.reference import Reference
from tfkit._errors import BuildError
from tfkit._native.kernel import NativeKernel
from tfkit._ops.bodies import Body, Call, NativeBody
from tfkit._ops.kernel import attr_binder
from tfkit._spec.attr_values import check_attr
from tfkit._spec.op_spec import OpSpec
from tfkit._spec.shape_rule import ShapeRule, Symbol
from tfkit._user_code import notice

_MOST_INSTANCES = 64
_QUIET_SECONDS = 0.5
_TITLE = "the compiled kernel"


class _Kernel(ctypes.Structure):
    """A tk_kernel."""

    _fields_ = (
        ("abi_version", ctypes.c_int32),
        ("self", ctypes.c_void_p),
        ("calls", ctypes.c_void_p * 4),
    )


class _Others(ctypes.Structure):
    """As in node.h."""

    _fields_ = (("python", ctypes.c_void_p), ("instances", ctypes.c_void_p * _MOST_INSTANCES))


class CompiledBody:
    """It is also what a host calls: the first instance's kernel, which can reach the others."""

    kind: ClassVar[str] = NativeBody.kind
    title: ClassVar[str] = NativeBody.title
    how_to_add: ClassVar[str] = NativeBody.how_to_add
    is_derived = True
    code = "compiled from the Python kernel"

    def __init__(
        self,
        spec: OpSpec,
        rule: ShapeRule | None,
        function: Callable[..., Any],
        module: Module | None = None,
    ) -> None:
        self._source = KernelSource(spec, function, module)
        self._reference = Reference(spec, rule, function)
        self._lock = threading.RLock()
        self._kernels: dict[Instance, NativeKernel | BuildError] = {}
        self.kernel = self._compile(self._first_instance())
        self._python = PythonKernel(spec, self._start_python)
        self._others = _Others(self._python.address)
        self._table = _Kernel.from_buffer_copy(_Kernel.from_address(self.kernel.address))
        self._table.self = ctypes.addressof(self._others)
        self.address = ctypes.addressof(self._table)

    def covers(self, attrs: Mapping[str, Any]) -> bool:
        types = {a.name: attrs[a.name] for a in self._type_attrs if a.name in attrs}
        tried = [k for each, k in [*self._kernels.items()] if types.items() <= {*each.types}]
        has_failed = tried and all(isinstance(kernel, BuildError) for kernel in tried)
        return all(dtype in CPP_TYPES for dtype in types.values()) and not has_failed

    def host_kernel(self, spec: OpSpec) -> Any:
        return self

    def sendable(self) -> Callable[[OpSpec, Any], Body]:
        return _Recipe(self._reference.rule, self._reference.function, self._source.module)

    def kernel_for(self, calls: Sequence[Call]) -> NativeKernel:
        """One kernel with every instance that a library needs, each of them checked."""
        instances = dict.fromkeys(
            Instance.of(self._source.spec, attrs, each)
            for attrs, ranks in calls or [(types, None) for types in self._likely_types()]
            for each in ([ranks] if ranks is not None else self._likely_ranks())
        )
        for instance in instances:
            self._compile(instance)
        return self._source.build([*instances])

    @property
    def _type_attrs(self) -> list[Any]:
        return [attr for attr in self._source.spec.attrs if attr.type == "type"]

    @property
    def _built(self) -> list[Instance]:
        return [each for each, k in [*self._kernels.items()] if isinstance(k, NativeKernel)]

    def _likely_types(self) -> list[dict[str, Any]]:
        """Every dtype of a short list; for a longer one, those that have been used."""
        choices = [[(a.name, d) for d in a.allowed or CPP_TYPES] for a in self._type_attrs]
        listed = [*map(dict, itertools.islice(itertools.product(*choices), 5))]
        if len(listed) > 4:
            listed = [dict(each.types) for each in self._built]
        return [types for types in listed if self.covers(types)]

    def _likely_ranks(self) -> Iterator[tuple[int, ...]]:
        """Those that have been used; and where the rule has `...`, those of one batch axis more."""
        yield from (each.ranks for each in self._built)
        if rule := self._reference.rule:
            runs = [any(isinstance(i, Symbol) and i.is_run for i in g.items) for g in rule.inputs]
            yield tuple(rank + run for rank, run in zip(self._built[0].ranks, runs, strict=True))

    def _first_instance(self) -> Instance:
        spec, reference = self._source.spec, self._reference
        samples = reference.samples({}, many=False)
        for sample in reversed(samples):
            if reference.run(sample).ok and self.covers(sample.attrs):
                return Instance.of(spec, sample.attrs, [array.ndim for array in sample.inputs])
        reason = f" (the first: {reference.run(samples[0]).message})" if samples else ""
        raise BuildError(
            f"{spec.name} can't be compiled, since the result could not be checked: its kernel "
            f"accepts none of the generated inputs{reason}. Give the op a shape rule, with shapes=."
        )

    def _compile(self, instance: Instance, given: Sample | None = None) -> NativeKernel:
        with self._lock:
            if instance not in self._kernels:
                try:
                    self._kernels[instance] = self._checked(instance, given)
                except BuildError as error:
                    self._kernels[instance] = error.with_traceback(None)
                if len(built := self._built) > 1 and built[-1] == instance:
                    self._others.instances[len(built) - 2] = self._kernels[instance].address  # type: ignore[union-attr]
            if isinstance(kernel := self._kernels[instance], BuildError):
                raise BuildError(*kernel.args)
            return kernel

    def _checked(self, instance: Instance, given: Sample | None) -> NativeKernel:
        spec, reference = self._source.spec, self._reference
        if len(self._built) == _MOST_INSTANCES:
            raise BuildError(f"{spec.name} has been compiled {_MOST_INSTANCES} times already")
        _ = self._source.translation  # a prebuilt kernel needs this too, so it is not "compiling"
        news = f"Compiling {spec.name} for {instance.describe(spec)} ...\n"
        (progress := threading.Timer(_QUIET_SECONDS, sys.stdout.write, [news])).start()
        try:
            kernel = self._source.build([instance])
        finally:
            progress.cancel()
        compiled, gave_way, agreed = reference.runner(kernel), [], 0
        for sample in [
            *filter(None, [given]),
            *reference.samples(dict(instance.types), instance.ranks),
        ]:
            if (expected := reference.run(sample)).kind == "hang":
                continue
            if not (actual := compiled(sample)).ok:
                gave_way += [(sample, actual.message)] * (expected.ok and sample.label == ORDINARY)
            elif not expected.ok:
                problem = f"it gives a result, where NumPy has an error: {expected.message}"
                raise reference.disagreement(sample, _TITLE, problem)
            else:
                reference.require_agreement(sample, compiled, _TITLE)
                agreed += bool(sample.size or not spec.inputs)
        if not agreed:
            if gave_way:
                raise reference.disagreement(gave_way[0][0], _TITLE, gave_way[0][1])
            raise BuildError(
                f"{spec.name} accepts no generated input with {instance.describe(spec)}, so "
                f"{_TITLE} could not be checked"
            )
        return kernel

    def _start_python(self, ctx: KernelContext) -> Callable[..., Any]:
        """Runs a node that no instance has finished: it has none yet, or that one gave way."""
        spec, function = self._source.spec, self._reference.function
        attrs = {attr.name: check_attr(attr, ctx._attr(attr.name)) for attr in spec.attrs}
        numpy = attr_binder(spec, function, "kernel")(ctx.attr)

        def run(*arrays: Array) -> Any:
            result = numpy(*arrays)  # an input that it refuses is not worth a build
            instance = Instance.of(spec, attrs, [array.ndim for array in arrays])
            if instance not in self._kernels and all(d in CPP_TYPES for _, d in instance.types):
                try:
                    self._compile(instance, Sample(tuple(a.copy() for a in arrays), attrs, GIVEN))
                except BuildError as error:
                    notice(f"{spec.name} runs its Python kernel for these inputs. {error}")
            return result

        return run


@dataclass(frozen=True)
class _Recipe:
    rule: ShapeRule | None
    function: Callable[..., Any]
    module: Module  # another process can't read a notebook's cells

    def __call__(self, spec: OpSpec, old: Any) -> Body:
        if isinstance(old, CompiledBody) and old._reference.function is self.function:
            return old
        return CompiledBody(spec, self.rule, self.function, self.module)

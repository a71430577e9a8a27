"""The steps of a save that can crash or hang. They run in a worker."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import pickle
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfkit._errors import ModelError
from tfkit._formats.carried_ops import CarriedOp
from tfkit._formats.tflite.reader import TfliteFile
from tfkit._lowering.rewriting import Rewritten, rewrite
from tfkit._models.api import load
from tfkit._models.backends.tflite_nodes import choose_kernels
from tfkit._models.carried.records import build_op, tensorflow_name
from tfkit._models.model import Model
from tfkit._models.sample_inputs import Arrays, NoValidInput, Sample
from tfkit._models.signature import Signature
from tfkit._ops.delegate.api import ResolvingDelegate
from tfkit._ops.op import Op
from tfkit._runtimes.litert import converter
from tfkit._runtimes.litert.converter import BadConversion
from tfkit._runtimes.tensorflow import saved_model_writer as writer
from tfkit._runtimes.tensorflow.saved_model_graph import rename_ops
from tfkit._saving.lite import kept_nodes, reference
from tfkit._saving.lite.domain_checks import add_domain_checks
from tfkit._saving.lite.effects import Effects, effects_of
from tfkit._saving.lite.kept_nodes import Node
from tfkit._saving.lite.reference import Candidate, Reference, Unverifiable
from tfkit._saving.lite.rewriter import Rewriter
from tfkit._saving.lite.routes import Route

_CALIBRATION_SAMPLES_VERIFIED = 3


@dataclass(frozen=True)
class Job:
    """A model to convert. `ops` are tfkit's, by their names in the graph."""

    scratch: Path
    keys: tuple[str, ...]
    ops: Mapping[str, CarriedOp | Op]

    @property
    def source(self) -> Path:
        """The SavedModel."""
        return self.scratch / "source"

    @property
    def calibration(self) -> Path:
        """A run of pickles, each a signature's key and its inputs."""
        return self.scratch / "calibration"


class Conversion:
    def __init__(self, job: Job) -> None:
        self._job = job
        ops = {n: op if isinstance(op, Op) else build_op(op) for n, op in job.ops.items()}
        # TensorFlow may know an op under another name here than in the process that traced it.
        self._names = {name: tensorflow_name(op) for name, op in ops.items() if op._is_new}
        self._new_ops = {self._names[name]: ops[name] for name in self._names}
        self._plain_names = {name: op.name for name, op in self._new_ops.items()}
        self._own = {op.name: op for op in ops.values()}
        self._model = writer.read(job.source)
        rename_ops(self._model.meta_graphs[0], self._names)
        self._folder = self._copy("named", self._model)
        self._load = functools.cache(lambda: load(self._folder))

    def _copy(self, name: str, model: Any) -> Path:
        folder = self._job.scratch / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "variables").symlink_to(self._job.source / "variables")
        writer.rewrite(folder, model)
        return folder

    def _nodes(self, keys: Collection[str]) -> Iterator[tuple[Node, Any]]:
        return kept_nodes.nodes_in_use(self._model.meta_graphs[0], keys)

    def survey(self) -> tuple[list[Node], Route]:
        """The nodes, and the route that avoids the converter's known faults."""
        nodes = dict(self._nodes(self._job.keys))
        wrong = (n for n, node_def in nodes.items() if kept_nodes.is_known_to_go_wrong(node_def))
        plain = [node._replace(op=self._plain_names.get(node.op, node.op)) for node in nodes]
        return plain, Route(frozenset(wrong))

    def convert(self, route: Route, quantize: str | None) -> bytes:
        """For "int8", a float file with its measured ranges."""
        folder, real_ops, calibration = self._folder, {}, None
        if route.kept:
            model = copy.deepcopy(self._model)
            real_ops = kept_nodes.keep(model.meta_graphs[0], self._job.keys, route.kept)
            folder = self._copy("route", model)
        if quantize == "int8":
            calibration = self._calibration, _Calibrating(real_ops, self._own | self._new_ops)
        content = converter.convert(
            folder,
            self._job.keys,
            [*self._new_ops, *real_ops],
            quantize=quantize,
            calibration=calibration,
            flex_lists=route.flex_lists,
        )
        if not real_ops and not self._new_ops:
            return content
        _check_flex_names(TfliteFile(content), self._plain_names | real_ops)
        rewriter = Rewriter(content)
        rewriter.make_plain({name: op.spec for name, op in self._new_ops.items()})
        rewriter.rename_flex_ops(real_ops)
        return rewriter.content()

    def to_int8(self, calibrated: bytes, float_tensors: Collection[str]) -> bytes:
        return converter.to_int8(calibrated, float_tensors)

    def lower(self, content: bytes, barred: Collection[str]) -> Rewritten:
        return rewrite(content, own=self._own, barred=dict.fromkeys(barred, "it is to stay"))

    def _calibration(self) -> Iterator[tuple[str, Arrays]]:
        with contextlib.suppress(FileNotFoundError), self._job.calibration.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def effects(self, key: str) -> Effects:
        return effects_of((node_def for _, node_def in self._nodes([key])), self._plain_names)

    def _reference(self, key: str) -> Reference:
        effects = self.effects(key)

        def first_state() -> Signature:
            return (load(self._folder) if effects.has_state else self._load()).signatures[key]

        def strict() -> Signature | None:
            return self._strict.signatures[key] if self._strict else None

        return Reference(first_state, strict, effects)

    @functools.cached_property
    def _strict(self) -> Model | None:
        model = copy.deepcopy(self._model)
        has_checks = add_domain_checks(model.meta_graphs[0].graph_def, set(self._new_ops))
        return load(self._copy("strict", model)) if has_checks else None

    def samples(self, key: str, seconds: float) -> tuple[list[Sample], int]:
        """Inputs with TensorFlow's outputs, and how many of the last are calibration samples."""
        own = (inputs for each, inputs in self._calibration() if each == key)
        given = [_as_arrays(each) for each in itertools.islice(own, _CALIBRATION_SAMPLES_VERIFIED)]
        try:
            return self._reference(key).samples(given, seconds), len(given)
        except NoValidInput as error:
            raise Unverifiable(f"it refuses every input that was generated ({error})") from None
        except Exception as error:  # the source's own, of any class
            raise Unverifiable(f"TensorFlow can't run it ({error!s:.300})") from None

    @contextlib.contextmanager
    def _candidate(self, key: str, content: bytes, users_kernels: bool) -> Iterator[Candidate]:
        """An op of TensorFlow's runs its own kernel, unless `users_kernels` says otherwise."""
        own = {n: op if op._is_new or users_kernels else Op(op.spec) for n, op in self._own.items()}
        file = TfliteFile(content)
        try:
            yield Candidate(file, lambda: ResolvingDelegate(tensorflow_fallback=True, own=own))
        except BadConversion:
            nodes = [n for n in file.operators_from(file.signatures[key].subgraph) if n.custom_name]
            for node, choice in choose_kernels(nodes, own=own).items():
                if choice.runner == "nobody":
                    reason = f"no kernel here runs {node.custom_name}, since {choice.reasons[-1]}"
                    raise Unverifiable(reason) from None
            raise

    def verify(self, key: str, content: bytes, samples: list[Sample], users_kernels: bool) -> None:
        with self._candidate(key, content, users_kernels) as candidate:
            self._reference(key).verify(key, candidate, samples)

    def losses(self, key: str, content: bytes, samples: list[Sample]) -> list[dict[str, float]]:
        with self._candidate(key, content, users_kernels=False) as candidate:
            return reference.losses(key, candidate, samples)


def _check_flex_names(file: TfliteFile, plain_names: Mapping[str, str]) -> None:
    used = {operator.name.removeprefix("Flex") for operator in file.custom_operators}
    names = {plain_names.get(name, name) for name in used}
    for name in sorted(names):
        if f"Flex{name}" in names:
            raise ModelError(
                f"a .tflite file can't tell the op Flex{name} from a Flex node of {name}; rename it"
            )


def _as_arrays(fed: Arrays) -> Arrays:
    """The calibrator takes a lone string in another form than a signature does."""
    return {name: x.astype(object) if x.dtype.kind == "S" else x for name, x in fed.items()}


class _Calibrating(ResolvingDelegate):
    """Gives a stand-in's node the kernel of the op that it stands for."""

    def __init__(self, real_ops: Mapping[str, str], own: Mapping[str, Op]) -> None:
        super().__init__(tensorflow_fallback=True, own=own)
        self._renamed = {f"Flex{name}": f"Flex{op}" for name, op in real_ops.items()}

    def _resolve(self, name: str, *node: Any) -> Any:
        return super()._resolve(self._renamed.get(name, name), *node)

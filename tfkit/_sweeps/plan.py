"""Turns a trial and its parameters into tasks, each with a key, and a job for the workers."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import linecache
import math
import os
import pickle
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfkit._errors import ArgumentError
from tfkit._models.model import Model
from tfkit._models.signature import Signature
from tfkit._ops import origins, registry
from tfkit._ops.bundled import MODULES
from tfkit._ops.op import Op
from tfkit._spec import catalogue
from tfkit._sweeps import codec, sources
from tfkit._sweeps.fingerprint import SCALARS, Walker, digest
from tfkit._sweeps.models import Models
from tfkit._sweeps.snapshot import Snapshot
from tfkit._sweeps.store import to_json
from tfkit._sweeps.trial_runner import Job
from tfkit._user_code import is_users
from tfkit._workers import jobs

MAX_TRIALS = 1_000_000
# Code that mentions one of these may reach any op by its name.
_LOOKUPS = frozenset(
    {"get_op", "load", "load_model", "delegate", "import_graph_def", "TFSMLayer", "Interpreter"}
    | {"eval", "exec"}
)
# And with one of these, any name of a module.
_REFLECTION = frozenset(
    {"__dict__", "__getattr__", "__getattribute__", "attrgetter", "methodcaller", "getmembers"}
    | {"exec", "locals"}
)

Params = dict[str, Any]


def expand(params: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]) -> list[Params]:
    """The parameter sets of a grid, whose last name varies fastest, or of a list."""
    too_many = ArgumentError(f"a sweep has at most {MAX_TRIALS:,} trials; split it up")
    if isinstance(params, Mapping):
        axes = []
        for name, values in params.items():
            if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
                raise ArgumentError(
                    f"a grid gives each parameter a list of values; write {name!r}: "
                    f"[{reprlib.repr(values)}]"
                )
            axes.append(list(itertools.islice(values, MAX_TRIALS + 1)))
        if math.prod(map(len, axes)) > MAX_TRIALS:
            raise too_many
        return [dict(zip(params, values, strict=True)) for values in itertools.product(*axes)]
    sets = list(itertools.islice(params, MAX_TRIALS + 1)) if np.iterable(params) else [params]
    if len(sets) > MAX_TRIALS:
        raise too_many
    for each in sets:
        if not isinstance(each, Mapping):
            raise ArgumentError(
                "the parameters are a grid such as {'n': [1, 2]}, or a list of sets such as "
                f"[{{'n': 1}}, {{'n': 2}}]; {reprlib.repr(each)} is neither"
            )
    return [dict(each) for each in sets]


def _check_fit(trial: Callable[..., Any], name: str, sets: list[Params]) -> None:
    """Refuses a sweep in which no trial could even be called."""
    if not callable(trial):
        raise ArgumentError(f"the trial must be a function, not {reprlib.repr(trial)}")
    problem = None
    for names in {tuple(each) for each in sets}:
        if not all(isinstance(key, str) for key in names):
            raise ArgumentError(f"the names of parameters must be strings, unlike {names}")
    for names in {tuple(each) for each in sets}:
        try:
            inspect.signature(trial, follow_wrapped=False).bind(**dict.fromkeys(names))
            return
        except TypeError as error:
            problem = f"{name} can't be called with the parameters {list(names)}: {error}"
        except ValueError:  # it has no signature
            return
    if problem:
        raise ArgumentError(problem)


def _is_data(value: Any) -> bool:
    kind = type(value)
    if kind in (list, tuple, dict):
        return all(map(_is_data, value.items() if kind is dict else value))
    is_numpy = kind is np.ndarray or isinstance(value, np.generic)
    return kind in SCALARS or (is_numpy and not value.dtype.hasobject)


def label(value: Any) -> Any:
    """A parameter in short, for a table or a log."""
    if type(value) in SCALARS or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)}"
    name = getattr(value, "name", None) or getattr(value, "__name__", None)
    return name if isinstance(name, str) else reprlib.repr(value)


def params_json(params: Params) -> str:
    """For people and other tools to read; a result is found by its key."""
    try:
        return to_json(params)
    except (TypeError, ValueError):
        pass
    shown = {}
    for name, value in params.items():
        data = bytearray()
        try:
            tree = codec.encode(value.item() if isinstance(value, np.number) else value, data)
            shown[name] = str(label(value)) if data else tree
        except ArgumentError:
            shown[name] = str(label(value))
    return to_json(shown)


class Plan:
    def __init__(self, trial: Callable[..., Any], params: Any) -> None:
        self.trial, self.sets = trial, expand(params)
        self.name = str(getattr(trial, "__name__", type(trial).__name__))
        _check_fit(trial, self.name, self.sets)
        self._snapshot, self._models = Snapshot(), Models()
        self._walkers: list[Walker] = []
        # Parameters that hold code travel with the trial, and data with each task.
        self._shared: dict[int, Any] = {}
        self._digests: dict[int, str] = {}
        self._strings: set[str] = set()
        try:
            self.keys = self._keys()
            self._fingerprint()
        except RecursionError:
            raise ArgumentError(
                f"{self.name} or a parameter holds data that is nested too deeply to be sent"
            ) from None

    def _digest(self, value: Any) -> str:
        self._walkers.append(Walker(self._snapshot, self._models))
        return self._walkers[-1].whole(value)

    def _keys(self) -> list[str]:
        keys, repeats = [], collections.Counter[str]()
        for params in self.sets:
            parts: list[str] = []
            for name in sorted(params):
                value = params[name]
                if type(value) is str:
                    self._strings.add(value)
                parts += name, (repr(value) if type(value) in SCALARS else self._part(value))
            key = digest(*parts)
            repeats[key] += 1
            keys.append(key if repeats[key] == 1 else f"{key}-{repeats[key]}")
        return keys

    def _part(self, value: Any) -> str:
        if id(value) not in self._digests:
            if _is_data(value):
                walker = Walker(self._snapshot, self._models)
                self._digests[id(value)] = walker.of(value)
                self._strings |= walker.mentions
            else:
                self._shared[id(value)] = value
                self._digests[id(value)] = self._digest(value)
        return self._digests[id(value)]

    def _fingerprint(self) -> None:
        own = self._digest(self.trial)
        mentions = set().union(*(walker.mentions for walker in self._walkers))
        ops = {op.name: op for op in registry.changed_ops()}
        named = not ops.keys().isdisjoint(mentions | self._strings)
        # A module's op may have been given a native kernel or a gradient since it was imported.
        self._looks_up = named or not _LOOKUPS.isdisjoint(mentions) or bool(self._op_modules())
        self._packages = {m.partition(".")[0] for walker in self._walkers for m in walker.modules}
        self._needs_tensorflow = self._leads_to_tensorflow(mentions | self._strings)
        self.ops = {name: self._digest(ops[name]) for name in ops if self._looks_up}
        # A new op changes no earlier result, unless it takes the place of another kernel.
        replacing = [
            self.ops[name] for name in sorted(self.ops) if name in MODULES or not ops[name]._is_new
        ]
        self.fingerprint = digest(own, *replacing)[:20]
        self.also = self._also_used()

    def _also_used(self) -> dict[str, str]:
        """Digests of further code that the trials may run. Each must match a stored run's.

        Those of the trial and of a parameter, taken apart, miss a function that the trial calls in
        a module that it is given. Headers are here so that older stores keep their fingerprints.
        """
        walkers = self._walkers
        mentions = {name for walker in walkers for name in walker.mentions}
        mentions |= set() if mentions.isdisjoint(_REFLECTION) else {"getattr"}
        modules = {name for walker in walkers for name in walker.sources.files}
        together = sources.used_sources(modules, mentions, self._snapshot).by_name
        apart = {name for walker in walkers for name in walker.sources.by_name}
        headers = {name: each for walker in walkers for name, each in walker.headers.items()}
        return headers | {name: digest(*together[name]) for name in sorted(together.keys() - apart)}

    def _leads_to_tensorflow(self, words: set[str]) -> bool:
        """Whether the trial is likely to make tfkit import TensorFlow."""
        names = {name for walker in self._walkers for name in walker.op_names}
        names |= words if "get_op" in words else set()
        return (
            any(map(catalogue.has, names))
            or any(walker.holds_saved_model for walker in self._walkers)
            or (bool(names) and ("tensorflow" in words or "on" not in words))
        )

    def _op_modules(self) -> list[str]:
        """The user's modules that workers will import, and that hold ops."""
        names = {name for walker in self._walkers for name in walker.sources.files}
        members = {name: vars(sys.modules[name]) for name in sorted(names & sys.modules.keys())}
        return [name for name, found in members.items() if Op in map(type, found.values())]

    def task(self, index: int) -> bytes:
        params = self.sets[index]
        if not self._shared:
            return pickle.dumps((params, {}))
        shared = {name: id(value) for name, value in params.items() if id(value) in self._shared}
        return pickle.dumps(({k: None if k in shared else v for k, v in params.items()}, shared))

    def job(self, folder: Path, *, is_timed: bool = False) -> Job:
        """Copies of the models go in `folder`, which must outlast the trials."""
        modules = {k: v for walker in self._walkers for k, v in walker.unimportable.items()}
        edited = {op for walker in self._walkers for op in walker.edited_ops}
        copied = functools.partial(self._models.reduce, folder)
        reducers = {
            Model: copied,
            Signature: copied,
            Op: lambda op: origins.reduce_by_import(op) if op in edited else None,
        }
        options = {"with_user_ops": self._looks_up, "name": self.name, "reducers": reducers}
        parcel = jobs.pack((self.trial, self._shared), modules.values(), **options)
        files = {name for walker in self._walkers for name in walker.code_files if is_users(name)}
        # TensorFlow must know the ops before it loads a model. And if its import counted towards a
        # short time limit, each trial would start a new worker and be stopped in the same place.
        imports_it = not self._packages.isdisjoint({"tensorflow", "keras"})
        is_early = bool(self.ops) if imports_it else is_timed and self._needs_tensorflow
        return Job(
            os.urandom(8).hex(),
            self.fingerprint,
            parcel,
            {name: linecache.getlines(name) for name in files},
            self._snapshot.modules,
            str(folder),
            tuple(sorted(self._packages - sys.stdlib_module_names)),
            (*self._op_modules(), *(["tensorflow"] if is_early else [])),
        )

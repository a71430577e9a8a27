"""Finds ops by name: the user's, then the bundled ones, then TensorFlow's."""

from __future__ import annotations

import difflib
import importlib
import sys

from tfkit._errors import NotFoundError
from tfkit._ops.bundled import MODULES
from tfkit._ops.definition import Definition, loading_bundled
from tfkit._ops.op import Op, by_tensorflow_name, definition_lock, not_converted
from tfkit._runtimes.stderr import import_tensorflow
from tfkit._spec import catalogue
from tfkit._spec.op_spec import OpSpec
from tfkit._user_code import notice
from tfkit.fulltype._known_ops import announce

_user: dict[str, Op] = {}
_bundled: dict[str, Op] = {}
_tensorflow: dict[str, Op] = {}
_by_interface: dict[tuple[OpSpec, bool], Op] = {}


@not_converted
def get_op(name: str) -> Op:
    """The op of that name: your own, a bundled one, or TensorFlow's.

    Examples
    --------
    >>> tfkit.get_op("MatMul").on("litert")([[1.0, 2.0]], [[3.0], [4.0]])
    array([[11.]], dtype=float32)
    """
    if not isinstance(name, str):
        raise NotFoundError(f"get_op takes an op's name, not a {type(name).__name__}")
    if catalogue.has_prose_in_registry(name):
        import_tensorflow()
    if found := find_op(name) or tensorflow_op(name):
        return found
    names = {known.lower(): known for known in op_names()}
    near = difflib.get_close_matches(name[:100].lower().replace("_", ""), names, n=4)
    advice = f"did you mean {', '.join(names[n] for n in near)}?" if near else "see `tfkit ops`"
    if catalogue.is_text_op(name):
        advice = "import tensorflow_text first"
    raise NotFoundError(f"there is no op named {name!r}; {advice}")


def op_names() -> list[str]:
    return sorted({*_user, *MODULES, *catalogue.names()})


def user_ops() -> list[Op]:
    return list(_user.values())


def user_op(name: str) -> Op | None:
    """By its own name, or by the suffixed one that TensorFlow may know it under."""
    found = _user.get(name) or by_tensorflow_name.get(name)
    return None if found is _bundled.get(name) else found


def bundled_op(name: str) -> Op | None:
    if name in MODULES:
        token = loading_bundled.set(True)
        try:
            importlib.import_module(f"tfkit._ops.bundled.{MODULES[name]}")
        finally:
            loading_bundled.reset(token)
    return _bundled.get(name)


def find_op(name: str) -> Op | None:
    """An op with a definition: the user's or a bundled one."""
    return user_op(name) or bundled_op(name)


def decomposed_op(name: str) -> Op | None:
    """The op of that name to which the user has given a decomposition."""
    ops = user_op(name), _bundled.get(name), _tensorflow.get(name)
    return next((op for op in ops if op and op._body("decomposition")), None)


def changed_ops() -> list[Op]:
    """The user's ops, and the others to which the user has given a decomposition."""
    others = (*_bundled.values(), *_tensorflow.values())
    return [*_user.values(), *(op for op in others if op._body("decomposition"))]


def tensorflow_spec(name: str) -> OpSpec | None:
    """The spec of an op that is not tfkit's; TensorFlow is asked only if it is imported."""
    listed = catalogue.find(name)
    if "tensorflow" not in sys.modules or name in by_tensorflow_name:
        return listed
    from tfkit._runtimes.tensorflow.op_registry import registered_spec

    live = registered_spec(name)
    if live and catalogue.has_prose_in_registry(name):
        live = OpSpec.from_op_def(sys.modules["tensorflow"].Graph().op_def_for_type(name))
    return catalogue.documented(name, live._serialize()) if live else listed


def tensorflow_op(name: str) -> Op | None:
    """TensorFlow's op alone, whatever kernels tfkit has for it."""
    if name not in _tensorflow and (spec := tensorflow_spec(name)):
        _tensorflow[name] = Op(spec)
    return _tensorflow.get(name)


def define(definition: Definition, spec: OpSpec) -> Op:
    """Makes `definition` the op of its name. `spec` is TensorFlow's, where it has the op."""
    name = spec.name
    with definition_lock:
        table = _bundled if definition.is_bundled else _user
        key = spec._with_doc(""), definition.is_bundled
        previous, op = table.get(name), _by_interface.get(key)
        old = previous._definition if previous else None
        if op is None:
            op = _by_interface[key] = Op(spec, definition)
        else:
            op._define(definition)
        table[name] = op
        is_visible = op is _user.get(name, op)
        if is_visible and (definition.types is not None or not definition.implements):
            announce(name, spec, definition.types)
    # With the op in its registry, TensorFlow can load a model that uses it before any call.
    if "tensorflow" in sys.modules and is_visible and not definition.implements:
        from tfkit._runtimes.tensorflow.op_registry import register

        register(op._tensorflow)
    if previous and old:
        _tell_what_changed(previous, old, op, definition)
    return op


def _tell_what_changed(previous: Op, old: Definition, op: Op, new: Definition) -> None:
    dropped = [b.title for b in old.bodies if b.kind != "python" and not new.body(b.kind)]
    if dropped := dropped + ["gradient"] * bool(old.gradient):
        notice(
            f"{op.name} was defined again, which dropped its {' and '.join(dropped)}; "
            "register again whatever still fits"
        )
    if previous is not op and previous._tensorflow.was_traced:
        notice(
            f"{op.name} has a new spec; functions and models built with the old one keep "
            "running that, until you build them again"
        )

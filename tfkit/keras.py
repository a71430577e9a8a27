"""An op as a Keras layer."""

from __future__ import annotations

import base64
import contextlib
from typing import Any

import keras

from tfkit._arrays.dtypes import find
from tfkit._errors import ArgumentError, Error, NotFoundError
from tfkit._formats import carried_ops
from tfkit._models.carried import keras_ops
from tfkit._models.carried.records import is_record_of, record_of, tensorflow_name
from tfkit._ops.op import Op
from tfkit._ops.registry import find_op, get_op
from tfkit._runtimes.tensorflow import xla
from tfkit._spec.attr_values import check_attr, encode_attr
from tfkit._spec.nodes import python_name
from tfkit._spec.op_spec import ArgSpec
from tfkit._spec.stored_attrs import decode_attr
from tfkit._user_code import notice

__all__ = ["OpLayer"]

_LAYER_OPTIONS = {"name", "dtype", "trainable", "autocast", "activity_regularizer"}


@keras.saving.register_keras_serializable(package="tfkit")
class OpLayer(keras.layers.Layer):  # type: ignore[misc]
    """Calls an op with fixed attrs. For several inputs, call the layer on a list of them.

    A float input keeps its dtype if the op takes that, and is cast to one that it takes if not.
    A Keras file carries the op's code, which `tfkit.load` runs under `trust_code`. Keras's own
    loader runs none of it, and needs the op to be defined.

    Parameters
    ----------
    op : Op
    **attrs
        The op's attrs, and the options of any Keras layer, such as `name`.

    Examples
    --------
    >>> layer = tfkit.keras.OpLayer(tfkit.get_op("LeakyRelu"), alpha=0.5)
    >>> layer(tf.constant([-4.0, 2.0])).numpy()
    array([-2.,  2.], dtype=float32)
    """

    def __init__(self, op: Op, /, **attrs: Any) -> None:
        if not isinstance(op, Op):
            raise ArgumentError(f"OpLayer takes an op from tfkit.op or tfkit.get_op, not {op!r}")
        declared = {python_name(attr.name): attr for attr in op.spec.attrs}
        options = {key: attrs.pop(key) for key in attrs.keys() - declared.keys()}
        if unknown := options.keys() - _LAYER_OPTIONS:
            inputs = [arg.name for arg in op.spec.inputs]
            raise ArgumentError(
                f"{op.name} has no attr {min(unknown)!r}; it has {[*declared]}, and its inputs "
                f"{inputs} go in the layer's call"
            )
        # The op's spec decides its dtypes, so Keras must not cast the inputs.
        super().__init__(**{"autocast": False, **options})
        checked = {key: check_attr(declared[key], value) for key, value in attrs.items()}
        types = {declared[k].name: v for k, v in checked.items() if declared[k].kind == "type"}
        self.supports_jit = op._is_new and xla.works(op.spec, op._rule, types)
        self._op = op
        # Kept as bytes, which are exact and which Keras neither tracks nor wraps.
        self._attrs = tuple((key, encode_attr(declared[key], v)) for key, v in checked.items())

    def call(self, inputs: Any, *more: Any) -> Any:
        """Runs the op."""
        args = self._op.spec.inputs
        several = len(args) > 1 and not more and isinstance(inputs, list | tuple)
        attrs = {key: decode_attr(value) for key, value in self._attrs}
        values = list(inputs if several else (inputs, *more))
        for index, arg in enumerate(args[: len(values)]):
            values[index] = self._cast(values[index], arg, attrs)
        outputs = self._op(*values, **attrs)
        return tuple(outputs) if isinstance(outputs, tuple) else outputs

    def _cast(self, value: Any, arg: ArgSpec, attrs: dict[str, Any]) -> Any:
        """Mixed precision and NumPy data bring floats of widths that the user never chose."""
        if arg.is_list and isinstance(value, list | tuple):
            return [
                self._cast(item, arg, attrs) if hasattr(item, "dtype") else item for item in value
            ]
        dtype, attr = find(getattr(value, "dtype", None)), self._op.spec._attr(arg.type_attr)
        fixed = arg.dtype or attrs.get(arg.type_attr)
        allowed = [fixed] if fixed else (attr and attr.allowed) or ()
        floats = [other for other in allowed if other._kind == "f"]
        if dtype is None or dtype._kind != "f" or not floats or dtype in floats:
            return value
        return keras.ops.cast(value, "float32" if "float32" in floats else str(floats[0]))

    def get_config(self) -> dict[str, Any]:
        """The layer's settings, with the op's code if that can be saved."""
        attrs = {key: base64.b64encode(value).decode() for key, value in self._attrs}
        layer = {**super().get_config(), "autocast": self.autocast}
        config = {**layer, "version": 1, "op": self._op.name, "attrs": attrs}
        if self._op._is_new and not self._op._is_bundled:
            try:
                record = carried_ops.write_record([record_of(self._op, on_loss=notice)])
                config |= {"version": 2, keras_ops.CONFIG_KEY: record.decode()}
            except Error as error:
                notice(f"a Keras file will hold only the name of {self._op.name}, since {error}")
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> OpLayer:
        """The layer that `get_config` describes. It runs none of the op's saved code."""
        attrs = {key: decode_attr(base64.b64decode(text)) for key, text in config["attrs"].items()}
        op = _op_of(config)
        keys = (config.keys() & _LAYER_OPTIONS) - {python_name(attr.name) for attr in op.spec.attrs}
        return cls(op, **{key: config[key] for key in keys}, **attrs)


def _op_of(config: dict[str, Any]) -> Op:
    name, text = config["op"], config.get(keras_ops.CONFIG_KEY)
    if text is None:
        return get_op(name)
    if op := (keras_ops.provided.get() or {}).get(name):
        tensorflow_name(op)  # before a call does, which would take the plain name
        return op
    if (op := find_op(name)) is None:
        raise NotFoundError(
            f"the op {name} is not defined. The file carries its code, which Keras does not run; "
            "define the op, or first call tfkit.load(path, trust_code=True).register_ops()"
        )
    with contextlib.suppress(Error):  # the record is not needed here
        if not all(is_record_of(r, op) for r in carried_ops.read_record(text.encode()).values()):
            notice(
                f"a layer was saved with another {name} than the one defined here, which it runs"
            )
    return op

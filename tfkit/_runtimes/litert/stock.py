"""Asks the installed LiteRT which custom nodes it runs by itself.

Each question is a model of one node, so a file's own bytes never reach the runtime from here.
"""

from __future__ import annotations

import functools
import math

from flatbuffers import flexbuffers

from tfkit._formats.tflite.reader import Operator
from tfkit._runtimes.litert.adapter import Tensor, custom_model
from tfkit._runtimes.litert.interpreter import Delegate, make_interpreter
from tfkit._runtimes.stderr import without_chatter

_MOST_ELEMENTS = 1 << 26  # past this, a node is not worth the memory that asking would take


class _Witness(Delegate):
    saw_unresolved = False

    def _resolve(self, name: str, options: bytes, inputs: list[int], outputs: list[int]) -> None:
        self.saw_unresolved = True


@functools.lru_cache(maxsize=1024)
def has_kernel(name: str) -> bool:
    """Whether the op is registered with the stock interpreter, as Mfcc is."""
    witness = _Witness()
    model = custom_model(name, flexbuffers.Dumps({}), [], [])
    try:
        make_interpreter(witness, default_delegate=False, model_content=model)
    except (RuntimeError, ValueError):
        return False
    return not witness.saw_unresolved


def xnnpack_takes(node: Operator) -> bool:
    """Whether the default delegate runs a node that has no kernel, as it does MediaPipe's."""
    tensors = []
    for spec in (*node.inputs, *node.outputs):
        if not spec or not spec.dtype or spec.dtype._kind not in "fiu" or spec.shape is None:
            return False
        tensors.append(Tensor(spec.dtype, [n if isinstance(n, int) else 1 for n in spec.shape]))
    if sum(math.prod(tensor.shape) for tensor in tensors) > _MOST_ELEMENTS:
        return False
    inputs, outputs = tensors[: len(node.inputs)], tensors[len(node.inputs) :]
    # It wants weights as constants. A file may compute those, as from float16, so try both ways.
    weighted = [tensor._replace(is_constant=k > 0) for k, tensor in enumerate(inputs)]
    return any(
        _allocates(custom_model(node.name, node.options, given, outputs))
        for given in (inputs, weighted)
    )


def _allocates(model: bytes) -> bool:
    try:
        with without_chatter():
            make_interpreter(_Witness(), model_content=model).allocate_tensors()
    except (RuntimeError, ValueError):
        return False
    return True

"""Ops that a model's stock runtime cannot run, and what to do about each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tfkit._display import Card, Code, Drawn, Fields, Part
from tfkit._errors import ModelError
from tfkit._spec import catalogue

CALLBACKS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})

# The start of an op's name, the module that registers it, and that module's distribution.
_PACKAGES = (
    ("TFText>|Sentencepiece|TFSentencepiece", "tensorflow_text", "tensorflow-text"),
    ("SimpleML", "tensorflow_decision_forests", "tensorflow-decision-forests"),
    ("IO>", "tensorflow_io", "tensorflow-io"),
    ("Scann>", "scann", "scann"),
    ("TFRA>", "tensorflow_recommenders_addons", "tensorflow-recommenders-addons"),
    ("Tfq", "tensorflow_quantum", "tensorflow-quantum"),
    ("Reverb", "reverb", "dm-reverb"),
    ("Horovod", "horovod.tensorflow", "horovod"),
    ("(Unbounded)?(Index)?Range(En|De)code", "tensorflow_compression", "tensorflow-compression"),
)
# Nodes that hold a compiled program, which no kernel can stand in for: the processor, its compiler.
_COMPILED = {
    "edgetpu-custom-op": ("a Coral Edge TPU, with libedgetpu's delegate", "edgetpu_compiler"),
    "ethos-u": ("an Arm Ethos-U processor", "Vela"),
    "NeutronGraph": ("an NXP Neutron processor", "neutron-converter"),
    "DISPATCH_OP": ("the NPU that it was compiled for, with LiteRT's CompiledModel", "compiling"),
}
# Ops that come with another runtime, by their whole names.
_RUNTIMES = (
    (
        "Signal(Window|Rfft|Irfft|FftAutoScale|Energy|FilterBank.*|PCAN|Framer|Delay|Stacker"
        "|OverlapAdd)|CIRCULAR_BUFFER",
        "LiteRT for Microcontrollers (on a desktop: pip install tflite-micro)",
    ),
    (
        "Convolution2DTransposeBias|MaxPoolingWithArgmax2D|MaxUnpooling2D|Resampler|NGramHash"
        "|TransformTensor(Bilinear)?|TransformLandmarks|(Landmarks2|RoITo)TransformMatrix"
        "|KmeansEmbeddingLookup",
        "MediaPipe (pip install mediapipe)",
    ),
    ("Lce(Bconv2d|BMaxPool2d|Quantize|Dequantize)", "Larq Compute Engine"),
    ("XC_.*", "XMOS's runtime (xmos-ai-tools)"),
    (r"odml\..*", "LiteRT's generative-AI ops (ai_edge_litert's pywrap_genai_ops)"),
)


@dataclass(frozen=True, repr=False)
class MissingOp(Drawn):
    """An op that a model uses and its stock runtime cannot run.

    Attributes
    ----------
    name
        The op's name in the file.
    remedy
        What to do about it, or who will run it.
    runs_with
        Whose kernel tfkit will use: "user", "bundled", "tensorflow", "tensorflow_text", or
        "model" for one that the model carries. None if nobody has one, or it is not trusted.
    nodes
        How many nodes have this op.
    lowerable
        Whether `tfkit.lower` knows how to replace the op with LiteRT's builtins. It may still
        decline a node for which the replacement would not be exact.
    """

    name: str
    remedy: str
    runs_with: str | None = None
    nodes: int = 1
    _needs_python: bool = True
    _details: str = ""  # its tensors, attrs and a skeleton, where nobody has a kernel
    lowerable: bool = False

    def __repr__(self) -> str:
        return f"<{self.name}: {self.remedy}>"

    def _describe(self) -> Card:
        parts: list[Part] = [Fields([("nodes", str(self.nodes)), ("remedy", self.remedy)])]
        return Card(self.name, [*parts, Code(self._details)] if self._details else parts)


def is_compiled(op: str) -> bool:
    return op in _COMPILED


def known_remedy(op: str) -> str | None:
    """Where an op that tfkit has heard of comes from."""
    define = f"define it with tfkit.op(name={op!r}, ...)"
    if op in _COMPILED:
        where, compiler = _COMPILED[op]
        return f"it runs only on {where}; anywhere else, use the model from before {compiler}"
    if op.startswith("Addons>"):
        return f"{define}; it comes from TensorFlow Addons, which ended with TensorFlow 2.15"
    for names, runtime in _RUNTIMES:
        if re.fullmatch(names, op):
            return f"it belongs to {runtime}; run the model there, or {define}"
    for start, module, distribution in _PACKAGES:
        if re.match(start, op) or (module == "tensorflow_text" and catalogue.is_text_op(op)):
            remedy = f"import {module} first (pip install {distribution}; --import for a command)"
            return f"{remedy}; if it has no release for your TensorFlow, {define}"
    return None


CALLBACK_REMEDY = (
    "it calls a Python callback (tf.numpy_function or tf.py_function) whose body is not in the "
    "file; define that function with tfkit.op and save the model again"
)


def unknown_op_remedy(op: str) -> str:
    return known_remedy(op) or "define it with tfkit.op, or load the op library that has it"


def no_kernel_remedy(op: str) -> str:
    if re.search("TPU|Tpu|feed|SparseCore|^XlaSparse", op):
        return "its only kernel is for TPUs; export the model for the CPU"
    return (
        f"its kernel was removed from TensorFlow, or never written: {catalogue.VERSION} has none; "
        "use the release that wrote the model, or export the model without this op"
    )


def refusal(what: str, ops: Sequence[MissingOp]) -> ModelError:
    """The error that lists every op in the way."""
    count = "an op that is" if len(ops) == 1 else f"{len(ops)} ops that are"
    lines = [f"{what} needs {count} missing:", *(f"  {op.name}: {op.remedy}" for op in ops)]
    return ModelError("\n\n".join(["\n".join(lines), *(op._details for op in ops if op._details)]))

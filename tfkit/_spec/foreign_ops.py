"""Ops of other packages and runtimes that models are known to hold."""

from __future__ import annotations

import re

from tfkit._spec import catalogue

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

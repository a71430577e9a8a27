"""Saves a case of the zoo for a device, and holds the file against TensorFlow."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from zoo.cases import CASES

import tfkit

BATCHES = (1, 3, 2)
_KEY = "serving_default"
_RESOLVERS = {
    "with XNNPACK": OpResolverType.AUTO,
    "without XNNPACK": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


@dataclass(frozen=True)
class Verdict:
    """`kind` is "builtins", "native" (the rest runs with bundled native kernels), "refused" or
    "wrong". `ops` are those that builtins can't replace."""

    kind: str
    ops: tuple[str, ...] = ()
    detail: str = ""


def survey(name: str, folder: Path) -> Verdict:
    path = folder / f"{name}.tflite"
    program, specs = CASES[name].build()
    examples = _examples(name)
    with warnings.catch_warnings(action="ignore"):
        try:
            tfkit.save(program, path, inputs=specs, builtins_only=True)
        except tfkit.ModelError as error:
            ops = tuple(re.findall(r"^ +(?:Flex)?(\w+): ", str(error), re.M))
            return _with_native_kernels(program, specs, path, examples, ops, str(error))
    codes = schema.ModelT.InitFromPackedBuf(path.read_bytes()).operatorCodes or []
    if custom := [code.customCode.decode() for code in codes if code.customCode]:
        return Verdict("wrong", detail=f"the file has the custom ops {custom}")
    for label, resolver in _RESOLVERS.items():
        interpreter = Interpreter(str(path), experimental_op_resolver_type=resolver)
        if problem := _problem(interpreter.get_signature_runner(_KEY), examples):
            return Verdict("wrong", detail=f"{label}, {problem}")
    return Verdict("builtins")


def _examples(name):
    """Inputs and TensorFlow's outputs, from a second copy of the model, as one may have state.

    It runs eagerly: Keras traces TimeDistributed wrongly for an unknown number of steps.
    """
    program, _ = CASES[name].build()
    rng = np.random.default_rng(1)
    samples = [CASES[name].sample(rng, batch) for batch in BATCHES]
    return [(x, {key: np.asarray(y) for key, y in program(**x).items()}) for x in samples]


def _with_native_kernels(program, specs, path, examples, ops, refusal) -> Verdict:
    try:
        tfkit.save(program, path, inputs=specs)
        model = tfkit.load(path, tensorflow_fallback=False)
        if any(op._needs_python for op in model.missing_ops()):
            lowered = path.with_suffix(".lowered.tflite")
            tfkit.lower(path, lowered, partial=True, inputs=[x for x, _ in examples])
            model = tfkit.load(lowered, tensorflow_fallback=False)
    except tfkit.ModelError as error:
        return Verdict("refused", ops, f"{refusal}\n{error}")
    if any(op._needs_python for op in model.missing_ops()):
        return Verdict("refused", ops, refusal)
    if problem := _problem(model.signatures[_KEY], examples):
        return Verdict("wrong", ops, f"with native kernels, {problem}")
    return Verdict("native", ops, refusal)


def _problem(call, examples) -> str:
    for batch, (inputs, expected) in zip(BATCHES, examples, strict=True):
        try:
            outputs = call(**inputs)
        except (RuntimeError, ValueError, tfkit.Error) as error:
            return f"batch {batch}: {error}"
        for name, wanted in expected.items():
            if how := difference(np.asarray(outputs[name]), wanted):
                return f"batch {batch}: {name} {how}"
    return ""


def difference(actual, expected) -> str:
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    if expected.dtype.kind in "OS":
        return "" if actual.tolist() == expected.tolist() else "has other strings"
    if actual.dtype != expected.dtype:
        return f"has dtype {actual.dtype}, not {expected.dtype}"
    if expected.dtype.kind not in "fc":
        return "" if np.array_equal(actual, expected) else "has other values"
    atol = 1e-2 if expected.dtype == np.float16 else 1e-4
    if np.allclose(actual, expected, rtol=10 * atol, atol=atol):
        return ""
    return f"differs by up to {np.abs(actual - expected).max():.3g}"

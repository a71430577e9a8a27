"""Each bundled native kernel, as built for the package, against TensorFlow's.

Both have a thread for each core, or as many as the variable THREADS says.

Ours is a LiteRT invoke of a one-node model, and TensorFlow's an eager call. Both have their inputs
in place, so neither converts an array. Arguments select cases:
an op's name, "lists" or "tables".
"""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ.get("THREADS", str(os.cpu_count()))
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import scipy.signal
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from harness import Result, race, report

import tfkit
from tfkit._ops.bundled import MODULES
from tfkit._ops.delegate.api import ResolvingDelegate
from tfkit._runtimes.litert.interpreter import feedable

Case = tuple[str, str, dict[str, Any], dict[str, Any]]  # op, size, inputs, attrs
rng = np.random.default_rng(0)


def normal(*shape: int, dtype: str = "float32") -> Any:
    return rng.standard_normal(shape).astype(dtype)


def boxes(*shape: int) -> Any:
    corner = rng.uniform(0, 0.7, (*shape, 2))
    return np.concatenate([corner, corner + rng.uniform(0.05, 0.3, corner.shape)], -1).astype("f")


def image_cases() -> Iterator[Case]:
    for threshold in (0.3, -np.inf):
        inputs = {
            "boxes": boxes(1, 1917, 1),
            "scores": 1 / (1 + np.exp(4 - 1.5 * normal(1, 1917, 90))),
            "max_output_size_per_class": np.int32(100),
            "max_total_size": np.int32(100),
            "iou_threshold": np.float32(0.5),
            "score_threshold": np.float32(threshold),
        }
        size = f"1917 anchors, 90 classes, scores above {threshold}"
        yield "CombinedNonMaxSuppression", size, inputs, {}
    for side, depth, count, crop in ((38, 256, 100, 14), (640, 3, 8, 112)):
        inputs = {
            "image": normal(1, side, side, depth),
            "boxes": boxes(count),
            "box_ind": np.zeros(count, "int32"),
            "crop_size": np.int32([crop, crop]),
        }
        yield "CropAndResize", f"{count} crops of {crop}x{crop}x{depth}", inputs, {}
    two, three, one = [1, 2, 2, 1], [1, 3, 3, 1], [1, 1, 1, 1]
    for shape, window, stride in (((112, 112, 64), two, two), ((128, 128, 17), three, one)):
        size = f"{window[1]}x{window[1]} windows on {'x'.join(map(str, shape))}"
        attrs = {"ksize": window, "strides": stride, "padding": "SAME"}
        yield "MaxPoolWithArgmax", size, {"input": normal(1, *shape)}, attrs
    sixteen = [1, 16, 16, 1]
    for shape, window, stride in (((224, 224, 3), sixteen, sixteen), ((56, 56, 64), three, one)):
        size = f"{window[1]}x{window[1]} patches of {'x'.join(map(str, shape))}"
        attrs = {"ksizes": window, "strides": stride, "rates": one, "padding": "SAME"}
        yield "ExtractImagePatches", size, {"images": normal(1, *shape)}, attrs


def other_cases() -> Iterator[Case]:
    for dtype in ("float32", "float64"):
        yield "Erf", f"128x3072 {dtype}", {"x": normal(128, 3072, dtype=dtype)}, {}
    for count, n, dtype in ((1000, 4, "float32"), (16, 64, "float32"), (1, 256, "float64")):
        matrix = normal(count, n, n, dtype=dtype) + 2 * n**0.5 * np.eye(n, dtype=dtype)
        size = f"{count} of {n}x{n} {dtype}"
        yield "MatrixInverse", size, {"input": matrix}, {}
        inputs = {"matrix": matrix, "rhs": normal(count, n, 4, dtype=dtype)}
        yield "MatrixSolve", f"{size}, 4 right-hand sides", inputs, {}
        yield "Cholesky", size, {"input": matrix @ matrix.swapaxes(1, 2)}, {}
    for rows, length in ((100, 512), (100, 400), (1, 16384)):
        bins = normal(rows, length + 2).view("complex64")
        yield "IRFFT", f"{rows} of {length}", {"input": bins, "fft_length": np.int32([length])}, {}


def text_cases() -> Iterator[Case]:
    choices = ["The", "quick", "brown", "Fox", "jumps", "over", "a", "sleeping", "DOG,", "again."]
    words = np.array([word.encode() for word in rng.choice(choices, 20_000)], object)
    lines = np.array([b" ".join(row) for row in words.reshape(1000, 20)], object)
    of_lines: list[tuple[str, str, dict[str, Any]]] = [
        ("StringLower", "", {}),
        ("StringStrip", "", {}),
        ("StringLength", ", in characters", {"unit": "UTF8_CHAR"}),
        ("UnicodeDecode", "", {"input_encoding": "UTF-8"}),
        ("StaticRegexReplace", ", punctuation", {"pattern": "[[:punct:]]", "rewrite": ""}),
        ("StaticRegexReplace", ", groups", {"pattern": r"(\w+) (\w+)", "rewrite": r"\2 \1"}),
        ("StaticRegexFullMatch", "", {"pattern": ".*Fox a.*"}),
    ]
    for name, label, attrs in of_lines:
        yield name, f"1000 lines of 20 words{label}", {"input": lines}, attrs
    for sep, label in ((b"", "whitespace"), (b" ", "a separator")):
        inputs = {"input": lines, "sep": np.array(sep, object)}
        yield "StringSplitV2", f"1000 lines of 20 words, at {label}", inputs, {}
    splits, ids = np.arange(0, 20_001, 20), rng.integers(0, 100, 20_000)
    buckets, pair = {"num_buckets": 1000}, {"first": words[:, None], "second": words[::-1, None]}
    grams = {"separator": " ", "ngram_widths": [1, 2], "left_pad": "", "right_pad": ""}
    grams |= {"pad_width": 0, "preserve_short_sequences": False}
    cross = {"hashed_output": True, "hash_key": 1, "out_type": tf.int64, "internal_type": tf.int64}
    counted = {"size": np.int64(100), "weights": np.float32([])}
    padded = {"shape": np.int64([-1, 32]), "values": ids, "default_value": np.int64(0)}
    points = {"input_values": np.int32(ids * 9), "input_splits": splits}
    numbers = np.array([b"%.4f" % x for x in 100 * normal(20_000)], object)
    joined = {"inputs": words.reshape(-1, 20), "reduction_indices": np.int32(1)}
    of_tokens: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
        ("StringToHashBucketFast", {"input": words}, buckets),
        ("StringToHashBucketStrong", {"input": words}, buckets | {"key": [1, 2]}),
        ("SparseCross", pair, buckets | cross | {"indices": [], "values": [], "shapes": []}),
        ("StringJoin", pair, {"separator": " "}),
        ("ReduceJoin", joined, {"separator": " "}),
        ("StringNGrams", {"data": words, "data_splits": splits}, grams),
        ("Substr", {"input": words, "pos": np.int32(1), "len": np.int32(3)}, {}),
        ("UnicodeEncode", points, {"output_encoding": "UTF-8"}),
        ("AsString", {"input": ids}, {}),
        ("StringToNumber", {"string_tensor": numbers}, {}),
        (
            "RaggedTensorToTensor",
            padded | {"first": splits},
            {"row_partition_types": ["ROW_SPLITS"]},
        ),
        ("Bincount", counted | {"arr": np.int32(ids), "size": np.int32(100)}, {}),
        ("DenseBincount", counted | {"input": ids.reshape(-1, 20)}, {}),
        ("RaggedBincount", counted | {"splits": splits, "values": ids}, {}),
    ]
    for name, inputs, attrs in of_tokens:
        yield name, "20,000 tokens", inputs, attrs
    yield "AsString", "20,000 floats", {"input": normal(20_000)}, {}


def raw_op(name: str, attrs: dict[str, Any], /, **inputs: Any) -> Any:
    """The inputs called `first` and `second` make up the op's list argument."""
    if listed := [inputs.pop(key) for key in ("first", "second") if key in inputs]:
        inputs[tfkit.get_op(name).spec.inputs[-1].name] = listed
    return getattr(tf.raw_ops, name)(**inputs, **attrs)


def table_race() -> Result:
    keys = rng.permutation(100_000)[:10_000]
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, keys), -1)
    asked = tf.constant(rng.choice(keys, 20_000))
    module.find = tf.function(module.table.lookup, input_signature=[tf.TensorSpec([None], "int64")])
    ours = invoker(flex_model(module, module.find.get_concrete_function()), asked.numpy())
    case = "LookupTableFindV2 against TensorFlow, 20,000 of 10,000 integers"
    return race(case, ours, lambda: module.table.lookup(asked), at_least=1, calls=3)


def list_races() -> Iterator[Result]:
    import keras

    module = tf.Module()
    module.lstm = keras.Sequential(
        [keras.Input((None, 32)), keras.layers.LSTM(64, return_sequences=True)]
    )
    module.weights = [weight.value for weight in module.lstm.variables]
    module.call = tf.function(module.lstm, input_signature=[tf.TensorSpec([None, None, 32])])
    model, x = flex_model(module, module.call.get_concrete_function()), normal(1, 100, 32)
    # An op with no kernel of its own, given as the model's, goes to TensorFlow's.
    stock = {name: tfkit.Op(tfkit.get_op(name).spec) for name in MODULES if "List" in name}
    fallback = invoker(model, x, ResolvingDelegate(tensorflow_fallback=True, own=stock))
    case = "An LSTM(64) file of 100 steps, bundled lists against TensorFlow's"
    yield race(case, invoker(model, x), fallback, at_least=5)
    short, long = (invoker(model, normal(1, steps, 32)) for steps in (400, 4000))
    yield race("The same, 4,000 steps against 400", long, short, at_most=12, rounds=9)


def flex_model(module: Any, function: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, function)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
        return bytes(converter.convert())


def invoker(model: bytes, x: Any, delegate: Any = None) -> Callable[[], None]:
    delegate = delegate or tfkit.delegate(tensorflow_fallback=False)
    interpreter = Interpreter(model_content=model, experimental_delegates=[delegate])
    index = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(index, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(index, x)
    return interpreter.invoke  # type: ignore[no-any-return]


def in_litert(op: Callable[..., Any], inputs: dict[str, Any], expected: Any) -> Callable[[], None]:
    """A function that runs the op's node once, with its results checked."""
    module = tf.Module()
    module.traced = tf.function(lambda **given: dict(enumerated(op(**given))), autograph=False)
    specs = {name: tf.TensorSpec(x.shape, tf.constant(x).dtype, name) for name, x in inputs.items()}
    concrete = module.traced.get_concrete_function(**specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
    converter.allow_custom_ops = True
    delegate = tfkit.delegate(tensorflow_fallback=False)
    threads = int(os.environ["TF_NUM_INTRAOP_THREADS"])
    interpreter = Interpreter(
        model_content=converter.convert(), experimental_delegates=[delegate], num_threads=threads
    )
    fed = {name: feedable(np.asarray(x)) for name, x in inputs.items()}
    results = interpreter.get_signature_runner()(**fed)
    for name, wanted in enumerated(expected):
        if results[name].dtype.kind == "f":
            np.testing.assert_allclose(results[name], wanted, rtol=1e-3, atol=1e-3)
        else:
            np.testing.assert_array_equal(results[name], wanted)
    return interpreter.invoke  # type: ignore[no-any-return]


def enumerated(outputs: Any) -> list[tuple[str, Any]]:
    return [(f"y{k}", y) for k, y in enumerate(tf.nest.flatten(outputs))]


def measure(*names: str) -> Iterator[Result]:
    prebuild = "import tfkit._ops.prebuild as p; p.main()"  # a no-op unless they are stale
    subprocess.run([sys.executable, "-c", prebuild], check=True)
    ratios = []
    for name, size, inputs, attrs in (*image_cases(), *other_cases(), *text_cases()):
        if name in (names or [name]):
            op = functools.partial(raw_op, name, attrs)
            peer = functools.partial(op, **{key: tf.constant(x) for key, x in inputs.items()})
            ours = in_litert(op, inputs, peer())
            case = f"{name} against TensorFlow, {size}"
            yield (result := race(case, ours, peer, at_least=1, calls=3))
            ratios.append(result.value)
    if not names:
        yield Result("The median of those", statistics.median(ratios), at_least=2)
    if "tables" in (names or ["tables"]):
        yield table_race()
    if "lists" in (names or ["lists"]):
        yield from list_races()
    if "LinearFilter" not in (names or ["LinearFilter"]):
        return
    filters = {
        "a biquad": (*scipy.signal.butter(2, 0.2), "float32"),
        "order 8": (*scipy.signal.butter(8, 0.2), "float64"),
        "a 64-tap FIR": (scipy.signal.firwin(64, 0.2), np.ones(1), "float32"),
    }
    for label, (b, a, dtype) in filters.items():
        inputs = {"b": b.astype(dtype), "a": a.astype(dtype), "x": normal(2, 48000, dtype=dtype)}
        peer = functools.partial(scipy.signal.lfilter, **inputs)
        ours = in_litert(tfkit.get_op("LinearFilter"), inputs, peer())
        case = f"LinearFilter against SciPy, {label} on 2x48000 {dtype}"
        yield race(case, ours, peer, at_least=1, calls=3)


if __name__ == "__main__":
    report(measure(*sys.argv[1:]))

"""The kernels of text/, against TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf
from ops.bundled.comparing import agrees, bundled, generators, pick
from packaging.version import Version

from tfkit import Error

PIECES = [b"a", b"b", b"ab", b"K", b"7", b"_", b" ", b"\n", b"\v", b"-", b".", b"\0"]
PIECES += ["é".encode(), "€".encode(), "😀".encode(), "\ufffd".encode()]
MALFORMED = [b"\x80", b"\xc3", b"\xe2\x82", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
MALFORMED += [b"\xc0\x80", b"\xff", b"\xf0\x9f\x98"]
# Older releases read numbers with other libraries, and refuse to encode noncharacters.
is_current = pytest.mark.skipif(
    Version(tf.__version__).release < (2, 22), reason="the kernel follows TensorFlow 2.22"
)


def texts(rng, *shape, pieces=PIECES * 2 + MALFORMED, most=8):
    made = np.empty(shape, object)
    for index in np.ndindex(shape):
        made[index] = b"".join(pick(rng, *pieces) for _ in range(rng.integers(most)))
    return made


def shape_of(rng):
    return tuple(rng.choice([0, 1, 1, 2, 2, 2, 3, 3], rng.integers(4)))


def splits_of(rng, count):
    cuts = np.sort(rng.integers(0, count + 1, rng.integers(4)))
    return tf.constant([0, *cuts, count + (rng.random() < 0.05)], pick(rng, "int32", "int64"))


def test_hashes_of_every_length():
    rng = np.random.default_rng(0)
    items = np.array([rng.bytes(size) for size in (*range(200), 1000)], object)
    assert agrees("StringToHashBucketFast", input=items, num_buckets=2**63 - 1)
    assert agrees("StringToHashBucketStrong", input=items, num_buckets=2**63 - 1, key=[-5, 2**62])
    assert not agrees("StringToHashBucketStrong", input=items, num_buckets=2, key=[1])


def test_hashed_crosses():
    for rng in generators(40):
        rows = rng.integers(4)
        widths = rng.choice([0, 1, 1, 1, 2, 3], rng.integers(1, 4))
        columns = [pick(rng, texts(rng, rows, n), rng.integers(-9, 9, (rows, n))) for n in widths]
        attrs = {"hashed_output": True, "hash_key": 956888297470, "internal_type": tf.int64}
        attrs |= {"num_buckets": pick(rng, 0, 16), "out_type": tf.int64}
        assert agrees(
            "SparseCross", indices=[], values=[], shapes=[], dense_inputs=columns, **attrs
        )


ESCAPES = r"\. \n \x61 \x{e9} \d \D \s \S \w \W ^ $ \b \B \A \z"
SETS = r"[ab] [^a] [^é] [a-é] []a] [a-] [^\W7] [\s\d-] [Kk] [^\Sé]"
POSIX_SETS = "[[:punct:]] [[:^alpha:]] [[:space:]é]"
ATOMS = [*"aabbK7 _-.é€}]", *ESCAPES.split(), *SETS.split(), *POSIX_SETS.split()]
REPEATS = [""] * 12 + [*"**++?", "*?", "+?", "??", "{2}", "{0}", "{1,}", "{0,2}", "{1,3}?", "{2,}"]
STRAYS = [*"()[*{\\", "(?i)", r"\pL", r"\1", "{,2}", "{02}", "[b-a]", "**", r"\Z", "{1001}"]


def pattern_of(rng, depth=0):
    def atom():
        if depth < 2 and rng.random() < 0.25:
            return f"{pick(rng, '(', '(?:')}{pattern_of(rng, depth + 1)})"
        return pick(rng, *(STRAYS if rng.random() < 0.01 else ATOMS))

    def sequence():
        return "".join(atom() + pick(rng, *REPEATS) for _ in range(pick(rng, 0, *[1, 2, 3] * 4)))

    return "|".join(sequence() for _ in range(pick(rng, 1, 1, 2, 3)))


def is_declined(name, **attrs):
    try:
        bundled(name)(np.array([], object), **attrs)
    except Error:
        return True
    return False


def test_random_patterns_are_matched_exactly_or_declined():
    taken = 0
    for rng in generators(1000):
        pattern, items = pattern_of(rng), texts(rng, 30)
        rewrite = pick(rng, "", "#", r"<\0>", r"<\0>", r"\\\1" if "(" in pattern else "")
        attrs = {"pattern": pattern, "rewrite": rewrite, "replace_global": rng.random() < 0.8}
        if not is_declined("StaticRegexReplace", **attrs):
            taken += 1
            assert agrees("StaticRegexReplace", input=items, **attrs), attrs
            assert agrees("StaticRegexFullMatch", input=items, pattern=pattern), attrs
    assert taken > 500


@pytest.mark.parametrize("pattern", [r"\p{L}+", "(?i)cat", "(a*)*", "(?P<x>a)", "a{", "(" * 9999])
def test_other_patterns_are_declined(pattern):
    assert is_declined("StaticRegexFullMatch", pattern=pattern)


@pytest.mark.parametrize("pattern", ["(a|aa)+b", "a*a*a*b", "(a+)+b", ".*b"])
def test_patterns_that_make_backtracking_slow(pattern):
    replace, text = bundled("StaticRegexReplace"), b"a" * 300_000
    assert replace([text], pattern=pattern, rewrite="").tolist() == [text]
    assert replace([text], pattern=f"{pattern}|a", rewrite="").tolist() == [b""]


def test_strip_length_and_join():
    for rng in generators(60):
        shape = shape_of(rng)
        assert agrees("StringStrip", input=texts(rng, *shape))
        assert agrees("StringLength", input=texts(rng, *shape), unit=pick(rng, "BYTE", "UTF8_CHAR"))
        inputs = [texts(rng, *pick(rng, shape, shape, shape, (), (2,))) for _ in range(3)]
        agrees("StringJoin", inputs=inputs, separator=pick(rng, "", ", "))


def test_reduce_join():
    accepted = 0
    for rng in generators(200):
        items = texts(rng, *shape_of(rng))
        axes = np.int32(rng.integers(-items.ndim, items.ndim + 1, rng.integers(3)))
        attrs = {"keep_dims": rng.random() < 0.5, "separator": pick(rng, "", ", ")}
        accepted += agrees("ReduceJoin", inputs=items, reduction_indices=axes, **attrs)
    assert accepted > 80


def test_substr():
    accepted = 0
    for rng in generators(600):
        items = texts(rng, *pick(rng, (), (), (), (2,), (2, 1), (1, 2)), most=12)
        pos, length = rng.integers(-3, 5, (2, *pick(rng, (), (), (), (2,), (2, 2), (3,))))
        unit = pick(rng, "BYTE", "UTF8_CHAR")
        accepted += agrees("Substr", input=items, pos=pos, len=length, unit=unit)
    assert accepted > 200


def test_ngrams():
    accepted = 0
    for rng in generators(200):
        data = texts(rng, rng.integers(7), most=3)
        attrs = {"separator": pick(rng, " ", ""), "left_pad": "<", "right_pad": ">"}
        attrs["ngram_widths"] = rng.choice([1, 2, 2, 3, 5], rng.integers(3)).tolist()
        attrs["pad_width"] = pick(rng, 0, 0, -1, 1, 3)
        attrs["preserve_short_sequences"] = rng.random() < 0.5
        accepted += agrees(
            "StringNGrams", data=data, data_splits=splits_of(rng, len(data)), **attrs
        )
    assert accepted > 150


def test_unicode_decode():
    for rng in generators(150):
        attrs = {"errors": pick(rng, "replace", "replace", "ignore", "strict")}
        attrs |= {"replace_control_characters": rng.random() < 0.3}
        attrs |= {"input_encoding": "UTF-8", "replacement_char": pick(rng, 0xFFFD, 63)}
        agrees("UnicodeDecode", input=texts(rng, *shape_of(rng)), **attrs)
    edges = "\ufeffa\ufdd0\uffff\U0010ffff\ud7ff\u0800\x7f\x80\U00010000".encode()
    assert agrees("UnicodeDecode", input=np.array([edges], object), input_encoding="utf-8")


@is_current
def test_unicode_encode():
    points = [0, 65, 0x7F, 0x80, 0x7FF, 0x800, 0xFFFD, 0x10000, 0x10FFFD] * 3
    points += [-1, 0xD800, 0xDC00, 0xFDD0, 0xFFFE, 0x1FFFF, 0x110000]
    for rng in generators(100):
        values = np.int32(rng.choice(points, rng.integers(6)))
        attrs = {"output_encoding": "UTF-8", "errors": pick(rng, "replace", "replace", "strict")}
        splits = splits_of(rng, len(values))
        agrees("UnicodeEncode", input_values=values, input_splits=splits, **attrs)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_as_string(dtype):
    if dtype[0] == "f":
        info = np.finfo(dtype)
        values = [0.0, -0.0, 0.5, -2.675, 1e-7, 123456789.0, info.max, np.inf, -np.inf, np.nan]
        values += [
            *np.random.default_rng(0).normal(0, 10.0 ** np.arange(-8, 16)),
            2.5,
            0.125,
            -1e-9,
        ]
        formats = [{"precision": n} for n in (0, 2, 12, 13)]
        formats += [{"scientific": True}, {"shortest": True}]
    else:
        values, formats = [0, 7, np.iinfo(dtype).min, np.iinfo(dtype).max], []
    for attrs in [{}, {"width": 12}, *({"width": 9, "fill": c} for c in " 0+-"), *formats]:
        assert agrees("AsString", input=np.array(values, dtype), **attrs), attrs


NUMBERS = ["0", "-0", "+3", " 12\n", "1.5", "-.5", "5.", "3e2", "1E-3", "2147483647", "2147483648"]
NUMBERS += ["-2147483648", "-2147483649", "-9223372036854775808", "9223372036854775808", "1e999"]
NUMBERS += ["1e-999", "inf", "-Infinity", "NaN", "nan(1)", "0x1A", "0x1.8p1", "16777217", "007"]
NUMBERS += ["", " ", "-", ".", "+-1", "- 1", "1 2", "1,5", "1e", "1.2.3", "1f", "1\0", "0x"]
NUMBERS += ["0." + "1" * 40, "99999999999999999999", "18446744073709551617"]


@is_current
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_to_number(dtype):
    for text in NUMBERS:
        agrees("StringToNumber", string_tensor=np.array([text.encode()], object), out_type=dtype)
    rng = np.random.default_rng(0)
    digits = 0 if dtype[0] == "i" else rng.integers(12, size=3000)
    pairs = np.broadcast(rng.normal(0, 1000, 3000), digits)
    items = np.array([b"%.*f" % (int(count), value) for value, count in pairs], object)
    assert agrees("StringToNumber", string_tensor=items, out_type=dtype)

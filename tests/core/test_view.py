"""Views of arrays, buffers and DLPack producers."""

import array
import copy
import ctypes
import gc
import hashlib
import mmap
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import run_python

import tfkit

STANDARD = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
STANDARD = [*STANDARD.split(), "complex64", "complex128"]
AWKWARD = [b"id\0\0", b"a\0b", "café".encode(), b"", b"x" * 100]


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, source, device=1):
        self.source, self.device = source, device

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.source.__dlpack__()


@pytest.mark.parametrize("dtype", STANDARD)
@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer, OldProducer, tfkit.view])
def test_every_route_in_and_out_shares(dtype, wrap):
    source = np.arange(6).reshape(2, 3).astype(dtype)
    view = tfkit.view(wrap(source))
    assert isinstance(view, tfkit.TensorView)
    assert (view.dtype, view.shape, view.ndim, view.size) == (dtype, (2, 3), 2, 6)
    assert view.nbytes == source.nbytes
    for result in np.asarray(view), view.__array__(copy=False), np.from_dlpack(view):
        assert result.ctypes.data == source.ctypes.data
        np.testing.assert_array_equal(result, source, strict=True)
    assert bytes(view) == source.tobytes()
    assert not np.shares_memory(np.array(view), source)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_dtypes_that_numpy_does_not_export(dtype):
    source = np.array([1.5, -2], getattr(ml_dtypes, dtype))
    for view in tfkit.view(source), tfkit.view(Producer(tfkit.view(source))):
        assert (view.dtype, view.tolist(), view[1]) == (dtype, [1.5, -2], -2)
        assert np.asarray(view).dtype == source.dtype
        assert np.asarray(view).ctypes.data == source.ctypes.data
    assert hashlib.sha1(view).digest() == hashlib.sha1(source.tobytes()).digest()
    with pytest.raises(BufferError, match=f"no format for {dtype}"):
        memoryview(view)


def test_buffers():
    assert tfkit.view(b"ab").tolist() == [97, 98]
    assert tfkit.view(array.array("d", [1.5])).dtype == "float64"
    assert tfkit.view(((ctypes.c_int32 * 2) * 3)()).shape == (3, 2)


def test_a_viewed_buffer_cannot_be_resized_or_closed():
    data, mapped = bytearray(8), mmap.mmap(-1, 8)
    views = [tfkit.view(data).flat, tfkit.view(mapped)]
    with pytest.raises(BufferError):
        data.clear()
    with pytest.raises(BufferError):
        mapped.close()
    del views
    data.clear()
    mapped.close()


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer, OldProducer])
@pytest.mark.parametrize(
    "export", [np.asarray, memoryview, np.from_dlpack, lambda view: view[1:].reshape(-1, 1)]
)
def test_the_owner_lives_exactly_as_long_as_its_last_export(wrap, export):
    source = np.arange(4.0)
    alive = weakref.ref(source)
    exported = export(tfkit.view(wrap(source)))
    del source
    assert alive() is not None
    del exported
    assert alive() is None


def test_a_long_chain_of_slices_is_freed_without_recursion():
    view = tfkit.view(np.arange(200_001))
    for _ in range(200_000):
        view = view[1:]
    assert view.item() == 200_000


def test_writing_follows_the_source():
    source = np.zeros(3)
    view = tfkit.view(source)
    view[1] = 5
    np.asarray(view)[2] = 6
    assert (source.tolist(), view.readonly) == ([0, 5, 6], False)

    source.flags.writeable = False
    for view in map(tfkit.view, [source, Producer(source), b"abc", OldProducer(np.zeros(3))]):
        assert view.readonly and view[1:].readonly and memoryview(view).readonly
        assert not np.from_dlpack(view).flags.writeable
        with pytest.raises(tfkit.Error, match="read-only"):
            view[0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.__array__().flags.writeable = True
        with pytest.raises(BufferError, match="readonly"):
            view.__dlpack__()  # the old protocol can't say "read-only"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (np.zeros(6)[::2], "not contiguous"),
        (np.zeros((2, 3)).T, "not contiguous"),
        (memoryview(bytes(6))[::2], "not contiguous"),
        (Producer(np.zeros((2, 3)).T), "not contiguous"),
        (np.zeros(2, ">f4"), "big-endian"),
        (np.array(["a"]), "text of dtype"),
        (np.array(["a"], np.dtypes.StringDType()), "text of dtype"),
        (np.array([b"a", "b"], object), "element 1 is text"),
        (np.array([b"a", None], object), "element 1 is of type NoneType"),
        (np.zeros(2, "datetime64[s]"), "no tensor has the dtype datetime64"),
        (np.zeros(2, "i4,f4"), "no tensor has the dtype"),
        (np.zeros((1,) * 33), "limit of 32"),
        (Producer(np.zeros(2), device=2), "move it to the CPU"),
        ([1, 2], "a list has no tensor memory"),
        (None, "a NoneType has no tensor memory"),
    ],
)
def test_what_cannot_be_shared_is_refused(source, words):
    with pytest.raises(tfkit.Error, match=words):
        tfkit.view(source)


class PinnedProducer(Producer):
    def __dlpack__(self, **options):
        capsule = self.source.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = self.device  # DLTensor.device_type
        return capsule


@pytest.mark.parametrize("device", [3, 11])
def test_pinned_host_memory_is_shared(device):
    source = np.arange(4.0)
    assert np.shares_memory(tfkit.view(PinnedProducer(source, device)), source)


@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4, min_side=0), st.booleans())
def test_indexing_agrees_with_numpy(data, shape, strings):
    source = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    source = source.astype("S3") if strings else source
    bounds = st.none() | st.integers(-6, 6)
    key = data.draw(st.lists(st.integers(-3, 3), max_size=len(shape) + 1))
    key = (*key, *data.draw(st.lists(st.builds(slice, bounds, bounds), max_size=1)))
    view = tfkit.view(source)
    assert view.flat.tolist() == source.ravel().tolist()
    try:
        expected = source[key]
    except IndexError:
        with pytest.raises(IndexError):
            view[key]
    else:
        assert np.shape(view[key]) == expected.shape
        assert np.asarray(view[key]).tolist() == expected.tolist()


def test_scalars_shapes_and_their_mistakes():
    view = tfkit.view(np.arange(6, dtype=np.int16))
    assert view.reshape(2, -1).shape == view.reshape((2, 3)).shape == (2, 3)
    assert [row.tolist() for row in view.reshape(3, 2)] == [[0, 1], [2, 3], [4, 5]]
    assert type(view[np.int64(-1)]) is np.int16
    assert type(view[5:].item()) is int
    assert view[5:].reshape(()).item() == 5
    assert int(tfkit.view(b"7")) == float(tfkit.view(b"7")) == 55
    assert view[1:2] and not view[:1]
    for mistake, words in [
        (view.item, "needs one element"),
        (lambda: bool(view), "neither true nor false"),
        (lambda: view.reshape(4), r"cannot reshape a view of int16\[6\]"),
        (lambda: view[::2], "np.asarray"),
        (lambda: view[np.array([1, 2])], "np.asarray"),
        (lambda: view[2**70], "outside axis 0"),
        (lambda: len(view[:1].reshape(())), "no length"),
        (lambda: tfkit.TensorView(view), r"tfkit\.view"),
    ]:
        with pytest.raises(tfkit.Error, match=words):
            mistake()


def test_strings_convert_byte_for_byte():
    view = tfkit.view(np.array(AWKWARD, object))
    text = [value.decode() for value in AWKWARD]
    assert (view.dtype, view.nbytes, view.readonly) == ("string", 112, True)
    assert list(view) == np.asarray(view).tolist() == view.astype(bytes).tolist() == AWKWARD
    assert view.astype(str).tolist() == text
    for result in view.astype(np.dtypes.StringDType()), np.asarray(view, "T"):
        assert (result.dtype.kind, result.tolist()) == ("T", text)
    for mistake, words in [
        (lambda: view.astype("S4"), "can't hold every string"),
        (lambda: memoryview(view), "no format for string"),
        (lambda: np.from_dlpack(view), "no type for string"),
        (lambda: np.asarray(view, copy=False), "can't share"),
        (lambda: tfkit.view(np.array([b"a", b"\xff"])).astype(str), "string 1 is not UTF-8"),
    ]:
        with pytest.raises(tfkit.Error, match=words):
            mistake()


def test_strings_outlive_changes_to_their_array():
    source = np.array([b"%d" % n * 100 for n in range(3)], object)
    view = tfkit.view(source)
    source[:] = None
    gc.collect()
    assert view.tolist() == [b"%d" % n * 100 for n in range(3)]


@pytest.mark.parametrize("source", [np.eye(2), np.array(AWKWARD, object), np.array(b"\0", object)])
def test_pickling_copies(source):
    for clone in pickle.loads(pickle.dumps(tfkit.view(source))), copy.deepcopy(tfkit.view(source)):
        assert (type(clone), clone.tolist()) == (tfkit.TensorView, source.tolist())
        assert not np.shares_memory(np.asarray(clone), source)


def test_drawing():
    assert repr(tfkit.view(np.eye(2, dtype=np.int32))) == (
        "TensorView  int32[2, 2], 16 bytes, writable\n  [[1, 0],\n   [0, 1]]"
    )
    html = tfkit.view(np.array([b"<script>", b"y" * 10_000]))._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html and "y" * 50 not in html
    assert "b'one'" in repr(tfkit.view(np.array(b"one")))
    numbered = np.arange(300).reshape(2, 150).astype("S3")
    assert "[b'150', b'151', b'152', ..., b'297', b'298', b'299']" in repr(tfkit.view(numbered))
    for shape in (10**6,), (1000, 1000), (2,) * 20, (0, 3):
        for dtype in "f4", "S1", ml_dtypes.bfloat16:
            assert len(repr(tfkit.view(np.zeros(shape, dtype)))) < 1000


def test_viewing_an_array_imports_no_runtime():
    code = """
        import sys, numpy, tfkit
        print(tfkit.view(numpy.arange(3)), tfkit.view(b"ab").shape)
        assert not {"tensorflow", "ai_edge_litert", "ml_dtypes"} & set(sys.modules)
    """
    assert "[0, 1, 2] (2,)" in run_python(code).stdout


@pytest.mark.parametrize("scalar", [np.float32(1.5), np.int64(-3), ml_dtypes.bfloat16(1.5)])
def test_a_numpy_scalar_is_viewed_like_any_buffer(scalar):
    view = tfkit.view(scalar)
    assert (view.dtype, view.shape, view.readonly) == (scalar.dtype, (), True)
    assert view[()] == scalar


def test_membership_looks_at_elements_of_any_rank():
    numbers = tfkit.view(np.arange(6).reshape(2, 3))
    assert (5 in numbers, 6 in numbers) == (True, False)
    words = tfkit.view(np.array([[b"a\0"], [b"b"]], object))
    assert (b"a\0" in words, b"a" in words) == (True, False)


@pytest.mark.parametrize("convert", [tfkit.view, tfkit.aggregation.convert_tensor])
@pytest.mark.parametrize("step", [1, 2])
def test_a_mask_is_never_dropped(convert, step):
    with pytest.raises(tfkit.Error, match="masked values"):
        convert(np.ma.masked_equal([1, 2, 3], 3)[::step])
    assert convert(np.ma.array([1, 2])).tolist() == [1, 2]

"""A kernel that can't be built is refused at its own line."""

import pytest
from native.kernels import define

import tfkit

SIGNATURE = "cdef void invoke(In[T] x, Out[T] y, float pole) noexcept nogil:"


def refusal(source):
    with pytest.raises(tfkit.Error) as caught:
        define(source, ["x: T"], ["y: T"], ["T: {float, double}", "pole: float"])
    return str(caught.value)


def assert_points_at_mark(source, words):
    """The line that is to blame ends in `#!`."""
    message = refusal(source)
    number, line = next((k, text) for k, text in enumerate(source.split("\n"), 1) if "#!" in text)
    assert f", line {number}" in message.splitlines()[0]
    assert line.strip() in message
    assert words in message
    assert "__pyx" not in message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y[0] = = 1 #!", "Expected an identifier"),
        ("y[0] = nothing #!", "nothing"),
        ("y[0] = x.sum() #!", "no attribute 'sum'"),
        ("y[:] = x + 1 #!", "not a NumPy array"),
        ("x[0] = 1 #!", "read-only"),
        ("x.row(0)[0] += 1 #!", "read-only"),
        ("x.data[0] = 1 #!", "read-only"),
        ("items = [1, 2] #!\n    items.append(3)", "without Python"),
        ("y[0] = round(x[0]) #!", "round() is Python's"),
        ("y[0] = len(x) #!", "x.size"),
        ("print(x[0]) #!", "printf"),
        ("with gil: #!\n        pass", "can't take the GIL"),
        ("raise ValueError('no') #!", "call fail("),
        ("try: #!\n        pass\n    except: pass", "call fail("),
        ("fail(f'{pole:.2f}') #!", "no format"),
        ("if T is 3: pass #!", "compare a type attr"),
        ("y.resize(pole) #!", "resize takes integers"),
        ("if pole > 1:\n        pass\n    elif <int>x: #!\n        y[0] = 1", "In<float>"),
    ],
)
def test_a_mistake_in_the_body(body, words):
    assert_points_at_mark(f"\n{SIGNATURE}\n    y[0] = 0\n    {body}\n    y[0] = 1", words)


@pytest.mark.parametrize(
    ("before", "body", "words"),
    [
        ("import numpy #!", "pass", "can't import"),
        ("cimport numpy #!", "pass", "not numpy"),
        ("include 'other.pxi' #!", "pass", ".pyx path"),
        ("from cython.parallel cimport threadid #!", "pass", "only prange"),
        ("SCALE = 3 #!", "y[0] = SCALE", "declare it with `cdef`"),
        ("def helper(): pass #!", "pass", "define functions with `cdef`"),
        ("cdef int helper(n): return 1 #!", "pass", "parameter 'n' needs a C type"),
        ("cdef void helper() with gil: pass #!", "pass", "can't take the GIL"),
        ("# cython: cdivision=True #!", "pass", "round as in Python"),
        ("cimport cython\n@cython.cdivision(True) #!", "pass", "round as in Python"),
        ("cimport cython", "y[0] = cython.cmod(x.size, 2) #!", "use // and %"),
        ("cdef int calls = 0", "global calls\n    calls += 1 #!", "member of State"),
        ("cdef int[2] table", "table[0] = 1 #!", "member of State"),
        ("cdef struct State:\n    In[float] kept #!", "pass", "past the call"),
        ("cdef extern from 'absent.h': #!\n    int f()", "pass", "absent.h"),
        ("cdef extern from *:\n    int f()", "y[0] = f() #!", "'f'"),
        ('cdef extern from *:\n    """\n    int a;\n    int b = c; //#!\n    """', "pass", "'c'"),
        ('cdef extern from *:\n    "int f();"\n    int f()', "y[0] = f() #!", "never defined"),
    ],
)
def test_a_mistake_around_invoke(before, body, words):
    assert_points_at_mark(f"{before}\n{SIGNATURE}\n    {body}", words)


def test_an_array_too_large_for_the_stack():
    body = "cdef float[9000000] a\n    for i in range(9000000): a[i] = i\n    y[0] = a[x.size]"
    assert "use a vector" in refusal(f"{SIGNATURE}\n    {body}")


def test_a_negative_index_is_refused_where_nothing_would_catch_it():
    op = define("cdef void invoke(In[float] x, Out[float] y): y.assign(x)")
    with pytest.raises(tfkit.Error, match=r"line 2: a negative index"):
        op.op.register_native(
            "cdef void invoke(In[float] x, Out[float] y):\n    y[0] = x[-1]", checked=False
        )
    assert op([1]).tolist() == [1]  # the old kernel stays


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("cdef void run(In[T] x, Out[T] y):", "defines no invoke"),
        ("def invoke(x, y):", "with `cdef`"),
        ("cdef void invoke(In[T] x):", "lacks y"),
        ("cdef void invoke(In[T] x, In[T] y):", "y must be declared as Out[T]"),
        ("cdef void invoke(In[int] x, Out[int] y):", "x must be declared as In[T]"),
        ("cdef void invoke(In[T] x, Out[T] y, float poles):", "did you mean 'pole'"),
        ("cdef void invoke(In[T] x, Out[T] y, int pole):", "pole must be declared as float"),
        ("cdef void invoke(In[T] x, Out[T] y, pole):", "pole must be declared as float"),
        ("cdef void invoke(In[T] x, Out[T] y, float pole=1):", "no defaults"),
        ("cdef int invoke(In[T] x, Out[T] y):", "must return void"),
        ("cdef void invoke(float[:] x, float[:] y):", "memoryviews"),
        ("cdef void invoke(\n    Input[T] x, Out[T] y):", "Input"),
        ("cdef void init(In[T] x): pass\n" + SIGNATURE, "before there are tensors"),
        (
            "cdef struct State:\n    int n\ncdef void invoke(State s, In[T] x, Out[T] y):",
            "State& s",
        ),
    ],
)
def test_a_wrong_signature_gets_the_right_one(header, words):
    message = refusal(f"{header}\n    pass")
    assert words in message
    assert message.endswith(SIGNATURE)


def test_source_as_editors_save_it():
    source = "\ufeffcdef void invoke(In[float] x, Out[float] y):\r\n\ty.assign(x)  # é\r\n"
    assert define(source)([2]).tolist() == [2]
    assert "line 2" in refusal(f"{SIGNATURE}\n    pass\0")
    assert "too deeply" in refusal(f"{SIGNATURE}\n    y[0] = {'x[0] + ' * 5000}1")

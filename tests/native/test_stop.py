"""Ctrl-C and Jupyter's Stop end any kernel, and a fork in the middle of one is harmless."""

import json
import sys
import time
from pathlib import Path

import pytest
from native.kernels import define
from support import run, run_python

import tfkit
from tfkit._native.dialect.translator import Translator

PROGRAM = Path(__file__).with_name("stopping.py")
PATIENCE = 5  # seconds; a quiet machine takes a third of one


@pytest.mark.parametrize(("group", "count"), [("without_tensorflow", 12), ("with_tensorflow", 14)])
def test_ctrl_c_ends_every_kernel(group, count):
    rows = [json.loads(line) for line in run([sys.executable, PROGRAM, group]).stdout.splitlines()]
    assert len(rows) >= count
    assert [row for row in rows if row[1] != "KeyboardInterrupt" or row[2] > PATIENCE] == []


def test_jupyters_stop_leaves_the_variables():
    manager = pytest.importorskip("jupyter_client.manager")
    kernel, client = manager.start_new_kernel(cwd=str(PROGRAM.parent))
    try:
        setup = "from stopping import *\nimport tensorflow as tf\nkept = 7\n"
        setup += "calls = [native.on('numpy'), tf.function(native), tf.function(python)]\n"
        setup += "[call(np.float32(0)) for call in calls]"
        assert client.execute(setup, reply=True, timeout=200)["content"]["status"] == "ok"
        for number in range(3):
            client.execute(f"calls[{number}](np.float32(1))", stop_on_error=False)
            time.sleep(1)
            kernel.interrupt_kernel()
            assert client.get_shell_msg(timeout=30)["content"]["ename"] == "KeyboardInterrupt"
            after = f"assert calls[{number}](np.float32(0)) * kept == 7"
            assert client.execute(after, reply=True, timeout=30)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_module_level_statements_start_afresh_after_ctrl_c():
    run_python('''
        import os, signal, threading, tfkit
        signal.signal(signal.SIGINT, signal.default_int_handler)
        op = tfkit.op(name="SlowTable", outputs=["y: int64"], shapes="-> ()", native="""
        from libcpp.vector cimport vector
        from posix.unistd cimport usleep
        cdef vector[int] table
        cdef int k
        for k in range(100):
            table.push_back(usleep(10000))
        cdef void invoke(Out[int64_t] y):
            y[0] = table.size()
        """).on("numpy")
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            op()
        except KeyboardInterrupt:
            assert op() == 100
        else:
            raise SystemExit("not interrupted")
    ''')


COUNTING = """
cdef void invoke(In[int64_t] x, Out[int64_t] y):
    cdef int narrow
    y.zero()
    for i in range(x[0], x[1]):
        y[0] += i
    for i in range(x[1], x[0], -3):
        if i % 2:
            continue
        y[1] += i
    for i in reversed(range(x[0], x[1], 5)):
        y[2] += i
    for narrow in range(x[2]):
        if narrow == x[3]:
            break
    else:
        y[3] = 1
"""


def test_loops_that_run_in_strips_take_the_same_steps():
    op = define(COUNTING, ["x: int64"], ["y: int64"], shapes="(4) -> (4)")
    for start, stop in [(0, 0), (5, 2), (0, 65536), (0, 65537), (-400_001, 400_000)]:
        assert op([start, stop, stop, 200_000]).tolist() == [
            sum(range(start, stop)),
            sum(i for i in range(stop, start, -3) if i % 2 == 0),
            sum(range(start, stop, 5)),
            stop <= 200_000,
        ]
    with pytest.raises(tfkit.Error, match=r"line 13.*counter overflows"):
        op([0, 0, 2**40, 2**40])
    code = Translator(op.op.spec, COUNTING, checked=True).translate({}, "kernel@0").code
    assert (code.count("TK_FOR_IN_STRIPS"), code.count("tk::poll")) == (4, 0)


def test_an_exported_library_has_no_polls(tmp_path):
    op = define(COUNTING, ["x: int64"], ["y: int64"], shapes="(4) -> (4)").op
    tfkit.build_library([op], tmp_path / "ops.so", runtime="litert")
    assert b"counter overflows" not in (tmp_path / "ops.so").read_bytes()


def test_a_child_forked_during_a_call_can_call_and_exit():
    run_python(
        """
        import os, sys, threading, numpy as np, tfkit
        entered, release = threading.Event(), threading.Event()
        def wait(x):
            if x:
                entered.set()
                release.wait()
            return x
        for stateful in (False, True):
            op = tfkit.op(wait, name=f"Wait{stateful}", inputs=["x: float"], outputs=["y: float"],
                          stateful=stateful)
            for call in (op.on("numpy"), op.on("litert")):
                entered.clear(), release.clear()
                (thread := threading.Thread(target=call, args=[np.float32(1)])).start()
                entered.wait()
                if not os.fork():
                    import signal
                    signal.alarm(20)
                    sys.exit(int(call(np.float32(0))))
                release.set(), thread.join()
                assert os.wait()[1] == 0, (stateful, call)
        """
    )

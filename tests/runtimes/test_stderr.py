import os
import threading

import pytest
from support import run_python

from tfkit._runtimes.stderr import without_chatter

STAMP = b"0000 00:00:1700000000.549213   30235 "
CHATTER = (
    b"WARNING: All log messages before absl::InitializeLog() is called are written to STDERR\n"
    b"I" + STAMP + b"cpu_feature_guard.cc:227] This TensorFlow binary is optimized\n"
    b"To enable the following instructions: AVX2\n"
    b"W" + STAMP + b"flatbuffer_export.cc:4561] The following operation(s) need TFLite custom op\n"
    b"Custom ops: Cholesky\nDetails:\n\ttf.Cholesky(tensor<1x1xf32>)\nSee instructions: there\n"
    b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"
)
NEWS = (
    b"a kernel's own line\nW"
    + STAMP
    + b"type_inference.cc:346] Type inference failed\n\nDetails:\n"
)


def test_only_chatter_is_dropped_even_after_an_error(capfdbinary):
    with pytest.raises(KeyError), without_chatter():
        os.write(2, CHATTER + NEWS + CHATTER)
        raise KeyError
    os.write(2, CHATTER)
    assert capfdbinary.readouterr().err == NEWS + CHATTER


def test_log_level_zero_keeps_everything(capfdbinary, monkeypatch):
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    with without_chatter():
        os.write(2, CHATTER)
    assert capfdbinary.readouterr().err == CHATTER


def test_threads_overlap_and_standard_error_comes_back(capfdbinary):
    inside, before = threading.Barrier(4, timeout=60), os.fstat(2)

    def work():
        with without_chatter(), without_chatter():
            inside.wait()
            os.write(2, CHATTER + b"kept\n")

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert os.path.samestat(os.fstat(2), before)
    assert capfdbinary.readouterr().err == b"kept\n" * 4


def test_a_closed_standard_error_is_no_obstacle():
    done = run_python("""
        import os
        from tfkit._runtimes.stderr import without_chatter

        os.close(2)
        with without_chatter():
            print("ran")
    """)
    assert done.stdout == "ran\n"

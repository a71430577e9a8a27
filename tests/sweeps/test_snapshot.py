"""A sweep runs exactly the code that it fingerprints."""

import functools
import importlib
import json
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import DATA, run, run_python

import tfkit

SPEC = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(n) -> (n)"}
NATIVE = """
cdef extern from "gain.h":
    float GAIN
cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
    y[0] = x[0] * GAIN
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*defined again")
        yield
    for name in [name for name in sys.modules if name.startswith("snap_")]:
        del sys.modules[name]


def write(name, text):
    """With the old size and time where it can, so that a .pyc file passes for current."""
    Path(name).write_text(text + "\n")
    os.utime(name, (1e9, 1e9))
    importlib.invalidate_caches()


def sweep(trial, ns=(1,), store="runs"):
    """Each value, and whether it came from the store."""
    results = tfkit.sweep(trial, {"n": ns}, store=store, workers=1, progress=False)
    assert all(t.status != "error" for t in results), results.failures[0].traceback
    return [(t.value, t.reused) for t in results]


def op_module(body, more=""):
    return f"import tfkit\n{more}\n@tfkit.op(**{SPEC})\ndef snap_scale(x):\n    return {body}"


@pytest.mark.parametrize("how", ["module", "op", "name"])
def test_an_edit_to_an_op_in_a_module_counts_without_a_reload(how):
    write("snap_consts.py", "K = 2")
    write("snap_ops.py", op_module("x * K", "from snap_consts import K"))
    import snap_ops

    op = snap_ops.snap_scale
    trial = {
        "module": lambda n: snap_ops.snap_scale.on("numpy")([1.0]).item(),
        "op": lambda n: op.on("numpy")([1.0]).item(),
        "name": lambda n: tfkit.get_op("SnapScale").on("numpy")([1.0]).item(),
    }[how]
    assert sweep(trial) == [(2, False)]
    write("snap_ops.py", op_module("x * K + 100", "from snap_consts import K"))
    assert sweep(trial) == [(102, False)]
    write("snap_ops.py", op_module("x * K  # as it was", "from snap_consts import K"))
    assert sweep(trial) == [(2, True)]
    write("snap_consts.py", "K = 3")
    assert sweep(trial) == [(3, False)]


def test_an_edited_op_keeps_what_the_notebook_gave_it_and_a_removed_one_is_named():
    write("snap_ops.py", op_module("x * 2"))
    write("gain.h", "#define GAIN 7")
    from snap_ops import snap_scale

    def trial(n):
        return [snap_scale.on("numpy", kernel=k)([1.0]).item() for k in ("python", "native")]

    snap_scale.register_native(NATIVE)
    write("snap_ops.py", op_module("x * 3"))
    assert sweep(trial) == [([3, 7], False)]
    write("snap_ops.py", "import tfkit")
    with pytest.raises(tfkit.Error, match="snap_ops no longer defines the op SnapScale"):
        sweep(trial)


def test_a_kernel_runs_with_the_headers_that_it_was_built_from():
    def trial(n):
        return op.on("numpy")([1.0]).item()

    for gain, reused in ((7, False), (5, False), (7, True)):
        write("gain.h", f"#define GAIN {gain}")
        op = tfkit.op(name="SnapGain", native=NATIVE, **SPEC)
        write("gain.h", "#error edited since")
        assert sweep(trial) == [(gain, reused)]
        assert sweep(trial, store=None) == [(gain, False)]


def test_a_worker_that_starts_after_an_edit_runs_the_snapshot():
    def trial(n):
        if n == 2:
            Path("snap_helper.py").write_text("def f(n): return n * 1000")
            os._exit(1)
        import snap_helper

        return snap_helper.f(n)

    write("snap_helper.py", "def f(n): return n * 2")
    assert sweep(trial, [1, 2, 3]) == [(2, False), (None, False), (6, False)]
    assert sweep(trial, [3]) == [(3000, False)]


def test_a_stale_pyc_file_is_not_run():
    write("snap_helper.py", "def f(): return 1")
    run_python("import snap_helper", env={"PYTHONDONTWRITEBYTECODE": ""})
    write("snap_helper.py", "def f(): return 2")
    import snap_helper

    assert sweep(lambda n: snap_helper.f()) == [(2, False)]


def by_computed_name(n):
    return importlib.import_module("snap_" + "helper").f()


def by_path(n):
    import runpy

    return runpy.run_path("snap_helper.py")["f"]()


@pytest.mark.parametrize("trial", [by_computed_name, by_path])
def test_code_that_a_trial_finds_for_itself_is_followed(trial):
    for value, reused in ((1, False), (1, True), (2, False), (1, True)):
        write("snap_helper.py", f"def f(): return {value}")
        assert sweep(trial, [1, 2]) == [(value, reused)] * 2
    assert sweep(trial, [3]) == [(1, False)]
    assert sweep(trial, [4]) == [(1, False)]  # in a worker that may hold the module already
    write("snap_helper.py", "def f(): return 3")
    assert sweep(trial, [4]) == [(3, False)]


def test_such_code_that_changes_in_mid_run_is_reported_and_not_stored_as_current():
    def trial(n):
        import runpy

        value = runpy.run_path("snap_helper.py")["K"]
        os.system("echo K = 2 > snap_helper.py; sleep 0.05")
        return value

    write("snap_helper.py", "K = 1")
    with pytest.warns(UserWarning, match="snap_helper.py changed while the sweep ran"):
        assert sweep(trial, [1, 2]) == [(1, False), (2, False)]
    write("snap_helper.py", "K = 1")
    assert sweep(trial, [2]) == [(1, False)]


def test_files_that_a_trial_writes_for_itself_do_not_count():
    def trial(n):
        Path("made.h").write_text(str(n))
        return Path("made.h").read_text()

    for reused in (False, True):
        assert sweep(trial, [1, 2]) == [("1", reused), ("2", reused)]


def test_a_function_that_is_reached_indirectly_is_covered():
    write("snap_helper.py", "def f(): return 1")
    import snap_helper

    for value in (1, 2):
        write("snap_helper.py", f"def f(): return {value}")
        assert sweep(lambda n: n.f(), [snap_helper]) == [(value, False)]
        assert sweep(lambda n: snap_helper.__dict__[n](), ["f"]) == [(value, False)]


def constant_model(path, value):
    """A .tflite file whose only signature has this number as its key."""
    content = (DATA / "carried_v1.tflite").read_bytes()
    Path(path).write_bytes(content.replace(b"serving_default", b"%015d" % value))


def test_a_loaded_model_is_run_whatever_is_at_its_path_by_now():
    models = []
    for value in (2, 3):
        constant_model("m.tflite", value)
        models.append(tfkit.load("m.tflite"))
    os.remove("m.tflite")
    for reused in (False, True):
        assert sweep(lambda n: int(min(n.signatures)), models) == [(2, reused), (3, reused)]


def test_a_model_that_a_trial_loads_by_its_path_is_followed():
    cached = functools.cache(lambda: tfkit.load("m.tflite"))
    for value, reused in ((2, False), (2, True), (3, False)):
        constant_model("m.tflite", value)
        assert sweep(lambda n: int(min(cached().signatures)), [1, 2]) == [(value, reused)] * 2


def test_a_saved_model_is_copied_and_one_that_was_replaced_is_refused():
    shutil.copytree(DATA / "carried_v1", "model")
    model = tfkit.load("model")

    def trial(n):
        if n == 1:
            shutil.rmtree("model")
            os._exit(1)
        return model.path.name, list(model.signatures)

    assert sweep(trial, [1, 2])[1] == (("model", list(model.signatures)), False)
    shutil.copytree(DATA / "carried_v1", "model", copy_function=shutil.copyfile)
    with pytest.raises(tfkit.Error, match="has changed since it was loaded"):
        sweep(trial, [3])


def test_a_store_may_have_more_files_than_can_be_open():
    run_python("""
    import resource, numpy as np, tfkit
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
    sweep = lambda ns: tfkit.sweep(lambda n: np.full(1000, n), {"n": ns}, store="runs", workers=1)
    kept = [sweep([n]) for n in range(60)]
    assert [(t.value[-1], t.reused) for t in sweep(range(60))] == [(n, True) for n in range(60)]
    """)


def test_a_worker_that_has_grown_is_kept():
    def trial(n):
        sys.kept = np.ones(350 << 20, "u1") if n == 1 else None
        return os.getpid()

    assert len({sweep(trial, [n], None)[0] for n in range(3)}) == 1


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="fingerprints vary with the bytecode")
def test_the_releases_store_is_used_until_its_header_is_edited():
    shutil.copytree(Path(__file__).with_name("released_store"), ".", dirs_exist_ok=True)
    command = [sys.executable, "project.py", DATA / "carried_v1.tflite"]
    first = run(command)
    results = json.loads(first.stdout)
    assert all(reused for _, reused in results.values()), results
    assert results["header"] == [6, True] and "did not record headers of Gain" in first.stderr
    write("gain.h", "#define GAIN 5")
    results = json.loads(run(command).stdout)
    assert (results["header"], results["op in a module"]) == ([15, False], [1.5, True])

"""`tfkit.sweep` on this machine."""

import ctypes
import functools
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sweeps.processes import is_alive, wait_until

import tfkit
from tfkit._sweeps.plan import Plan

sweep = functools.partial(tfkit.sweep, workers=1, progress=False)


def values(results):
    assert results.ok, results.failures[0].traceback
    return [trial.value for trial in results]


def test_grids_and_lists_keep_their_order_and_reuse_their_workers():
    grid = sweep(lambda a, b: (a, b, os.getpid()), {"a": range(3), "b": ["x", "y"]}, workers=2)
    assert [v[:2] for v in values(grid)] == [(a, b) for a in range(3) for b in "xy"]
    assert grid[1].params == {"a": 0, "b": "y"}
    assert grid[0].versions["numpy"] == np.__version__
    pids = {value[2] for value in values(grid)}
    assert len(pids) <= 2 and os.getpid() not in pids

    first, second = (values(sweep(lambda: os.getpid(), [{}])) for _ in range(2))
    assert first == second
    listed = sweep(lambda f, x=-2: f(x), [{"f": abs}, {"f": lambda x: x + 1, "x": np.ones(1)}])
    assert values(listed) == [2, 2.0]
    assert len(sweep(abs, [])) == len(sweep(abs, {"x": []})) == 0


def test_a_failure_of_any_kind_costs_only_its_own_trial(tmp_path):
    def trial(mode):
        if mode == "hang":
            child = subprocess.Popen(["sleep", "100"])
            (tmp_path / "child").write_text(str(child.pid))
            re.match("(a*)*b", "a" * 100)  # holds the GIL
        actions = {
            "raise": lambda: 1 / 0,
            "segfault": lambda: ctypes.string_at(0),
            "abort": os.abort,
            "_exit": lambda: os._exit(3),
            "exit": lambda: sys.exit(4),
            "unstorable": object,
        }
        return actions.get(mode, lambda: mode)()

    expected = {
        "raise": ("error", "ZeroDivisionError: division by zero"),
        "segfault": ("crashed", "SIGSEGV"),
        "abort": ("crashed", "SIGABRT"),
        "_exit": ("crashed", "status 3"),
        "exit": ("error", "SystemExit: 4"),
        "unstorable": ("error", "can't be stored: it holds a object"),
        "hang": ("timeout", "limit of 2 s"),
    }
    modes = [mode for failure in expected for mode in (failure, "fine")]
    for reused in (False, True):
        results = sweep(trial, {"mode": modes}, timeout=2, workers=2, store=tmp_path / "runs")
        assert values(results[1::2]) == ["fine"] * len(expected)
        for each, (status, error) in zip(results.failures, expected.values(), strict=True):
            assert (each.status, each.value, each.reused) == (status, None, reused)
            assert error in each.error
        assert "1 / 0" in results[0].traceback and "in string_at" in results[2].traceback
    wait_until(lambda: not is_alive((tmp_path / "child").read_text()))


def test_only_missing_trials_run_and_failures_when_asked(tmp_path):
    def trial(n):
        return os.urandom(8), n < 2 or (tmp_path / "mended").stat().st_size

    def again(ns, **options):
        return sweep(trial, [{"n": n} for n in ns], store=tmp_path / "runs", **options)

    first = again([0, 1, 2])
    (tmp_path / "mended").touch()
    second = again([2, 1, 1.0, True, 0, 0])
    assert [t.reused for t in second] == [True, True, False, False, True, False]
    assert second[0].status == "error" and second[1].value == first[1].value
    assert [(t.reused, t.status) for t in again([0, 2], retry=True)] == [
        (True, "ok"),
        (False, "ok"),
    ]
    assert [(t.reused, t.status) for t in again([2])] == [(True, "ok")]


def test_large_values_outlive_their_store(tmp_path):
    for _ in range(2):
        results = sweep(lambda n: np.arange(n), {"n": [3, 10**6]}, store=tmp_path / "runs")
    shutil.rmtree(tmp_path / "runs")
    for each in (*pickle.loads(pickle.dumps(results)), *results):
        np.testing.assert_array_equal(each.value, np.arange(each.params["n"]))


def test_the_time_limit_leaves_out_the_start_of_a_worker():
    class SlowToArrive:
        def __reduce__(self):
            return time.sleep, (1,)

    slow = SlowToArrive()
    assert values(sweep(lambda: slow, [{}], timeout=0.8)) == [None]


def test_a_warm_worker_follows_the_environment_and_an_edited_module(tmp_path, monkeypatch):
    def trial():
        import sweep_edited

        return sweep_edited.answer(), os.environ.get("SWEEP_TEST"), os.getcwd()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    for answer in (1, 22):
        (tmp_path / "sweep_edited.py").write_text(f"def answer(): return {answer}")
        assert values(sweep(trial, [{}], store="runs")) == [(answer, None, str(tmp_path))]
    monkeypatch.setenv("SWEEP_TEST", "set")
    assert values(sweep(trial, [{}]))[0][1] == "set"


def test_an_op_that_is_found_by_name_travels_and_its_edit_runs_the_trial_again(tmp_path):
    def define(name, gain):
        tfkit.op(lambda x: x * gain, name=name, inputs=["x: float"], outputs=["y: float"])

    def run(trial):
        (only,) = sweep(trial, {"end": ["Named"]}, store=tmp_path)
        return only.value, only.reused

    def by_name(end):
        return tfkit.get_op("Sweep" + end).on("numpy")(1.0)

    def without_ops(end):
        return 0

    define("SweepNamed", 2)
    assert (run(by_name), run(without_ops)) == ((2, False), (0, False))
    define("SweepUnrelated", 2)
    assert run(by_name) == (2, True)
    define("SweepNamed", 3)
    assert (run(by_name), run(without_ops)) == ((3, False), (0, True))
    define("SweepNamed", 2)
    assert run(by_name) == (2, True)


def test_a_native_kernel_given_to_a_modules_op_travels(tmp_path, monkeypatch):
    (tmp_path / "sweep_own_ops.py").write_text(
        "import tfkit\n"
        "@tfkit.op(inputs=['x: float'], outputs=['y: float'], shapes='(n) -> (n)')\n"
        "def sweep_in_module(x): return x\n"
        "def trial(): return sweep_in_module.on('litert')([1.0])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import sweep_own_ops

    assert values(sweep(sweep_own_ops.trial, [{}], store=tmp_path / "runs")) == [1]
    sweep_own_ops.sweep_in_module.register_native("""
cdef void invoke(In[float] x, Out[float] y) noexcept nogil:
    for i in range(x.size):
        y[i] = -x[i]
""")
    assert values(sweep(sweep_own_ops.trial, [{}], store=tmp_path / "runs")) == [-1]


def test_results_as_a_frame_a_plot_and_a_card(capsys):
    from matplotlib.figure import Figure

    def trial(n, kind):
        return {"n": -n, "cost": n * len(kind) / (n < 1000)}

    results = sweep(trial, {"kind": ["a", "<b>"], "n": [100, 1, 10, 1000]}, progress=True)
    assert re.search(r"8/8.*2 failed", capsys.readouterr().err)
    frame = results.to_pandas()
    assert list(frame) == ["kind", "n", "status", "n_", "cost", "seconds", "error"]
    assert frame.cost.dropna().tolist() == [100, 1, 10, 300, 3, 30]

    ax = results.plot(y="cost", ax=Figure().subplots())
    assert {line.get_label(): line.get_xydata().tolist() for line in ax.lines} == {
        "kind=a": [[1, 1], [10, 10], [100, 100]],
        "kind=<b>": [[1, 3], [10, 30], [100, 300]],
    }
    assert (ax.get_xscale(), ax.get_title()) == ("log", "trial (2 failed, not shown)")
    ax = results.plot("kind", ax=Figure().subplots())
    assert [text.get_text() for text in ax.get_xticklabels()] == ["a", "<b>"]
    with pytest.raises(tfkit.Error, match=r"y must be one of \['n', 'cost', 'seconds'\]"):
        results.plot(y="price")

    assert "6 ok, 2 error" in repr(results) and "ZeroDivisionError" in repr(results)
    assert "&lt;b&gt;" in results._repr_html_() and "&lt;b&gt;" in results[7]._repr_html_()


def test_a_long_sweep_shows_its_failures_in_a_short_card():
    lines = repr(sweep(lambda n: 1 / (n - 900), {"n": range(1000)})).splitlines()
    assert len(lines) < 50 and "ZeroDivisionError" in lines[-2] and "960 more" in lines[-1]


def test_numbers_that_differ_are_shown_differently():
    text = repr(sweep(lambda pole: pole / 3, {"pole": [0.5, 0.99999, 0.999999]}))
    assert re.findall(r"(\S+) +ok +(\S+)", text)[-3:] == [
        ("0.5", "0.16666667"),
        ("0.99999", "0.33333"),
        ("0.999999", "0.333333"),
    ]


def test_a_crowded_plot_has_a_legend_and_readable_names():
    import matplotlib.pyplot as plt

    names = [f"a_rather_long_name_{k}" for k in range(5)]
    ax = sweep(lambda name, n: n, {"name": names, "n": range(18)}).plot("name")
    ax.figure.canvas.draw()
    assert {text.get_rotation() for text in ax.get_xticklabels()} == {35}
    assert len(ax.get_legend().texts) == 18
    assert ax.figure.bbox.contains(*ax.get_legend().get_window_extent().corners()[2])
    plt.close(ax.figure)


def test_in_a_notebook_progress_is_text_and_stop_gives_one_line(tmp_path):
    import nbformat
    from notebook.tutorials import execute

    stopped = """
import os, signal, time
kernel = os.getpid()
def trial(n):
    if n == 2:
        os.kill(kernel, signal.SIGINT)
        time.sleep(100)
tfkit.sweep(trial, {"n": range(4)}, store="runs", workers=1, progress=False)
"""
    cells = [
        nbformat.v4.new_code_cell("import tfkit; tfkit.sweep(lambda n: n, {'n': [1, 2]});"),
        nbformat.v4.new_code_cell(stopped, metadata={"tags": ["raises-exception"]}),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "n.ipynb")
    (bar,), (stop,) = (cell.outputs for cell in execute(tmp_path / "n.ipynb", tmp_path).cells)
    assert "100%" in bar.text and stop.ename == "KeyboardInterrupt"
    assert stop.traceback == [
        "The sweep was stopped after 2 of 4 trials. They are kept in runs; run it again to do the "
        "rest."
    ]


class Unloadable:
    def __reduce__(self):
        return __import__, ("sweep_absent_module",)


@pytest.mark.parametrize(
    ("trial", "params", "options", "message"),
    [
        (3, {"n": [1]}, {}, "must be a function"),
        (lambda n: n, {"n": 5}, {}, r"write 'n': \[5\]"),
        (lambda n: n, {"n": "abc"}, {}, r"write 'n': \['abc'\]"),
        (lambda n: n, [1, 2], {}, "1 is neither"),
        (lambda n: n, {1: [1]}, {}, "must be strings"),
        (lambda n: n, {"m": [1]}, {}, r"can't be called with the parameters \['m'\]"),
        (lambda a, b: 0, {"a": range(2000), "b": range(2000)}, {}, "at most 1,000,000"),
        (lambda n: n, {"n": [(n for n in ())]}, {}, "can't be sent.*generator"),
        (lambda n: n, {"n": [Unloadable()]}, {}, "can't load the trial.*sweep_absent_module"),
        (lambda: 0, [{}], {"timeout": 0}, "positive number"),
        (lambda: 0, [{}], {"workers": 0}, "positive integer"),
        (lambda: 0, [{}], {"executor": "dask"}, "must be a dask"),
        (lambda: 0, [{}], {"store": __file__}, "is a file"),
        (lambda: 0, [{}], {"store": f"{__file__}/runs"}, "cannot write.*Not a directory"),
    ],
)
def test_mistakes_are_named(trial, params, options, message):
    with pytest.raises(tfkit.Error, match=message):
        sweep(trial, params, **options)


def test_tensorflow_is_imported_ahead_of_a_time_limit_only_if_an_op_needs_it():
    op = tfkit.op(lambda x: x, name="SweepEarly", inputs=["x: float"], outputs=["y: float"])

    def is_early(trial, is_timed=True):
        return "tensorflow" in Plan(trial, [{}]).job(Path(), is_timed=is_timed).first_imports

    assert is_early(lambda: op(1.0)) and is_early(lambda: op.on("tensorflow")(1.0))
    assert is_early(lambda: tfkit.get_op("Tanh").on("litert")(1.0))
    assert not is_early(lambda: op.on("litert")(1.0)) and not is_early(lambda: 1)
    assert not is_early(lambda: op(1.0), is_timed=False)

"""A save or a build that fails, fills the disk or is killed leaves what was at the path."""

import ctypes
import signal
import threading

import pytest
from saving.ops import running_total
from support import ROOT, run_python

import tfkit
from tfkit._files import replacing
from tfkit._saving import paths

VECTOR = {"x": "float32[?]"}
LOCK = threading.Lock()


@tfkit.op(inputs=["x: float"], outputs=["y: float"])
def ship_locked(x):
    with LOCK:
        return x


def snapshot(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.fixture
def saved(tmp_path):
    for name in ("m", "m.tflite"):
        tfkit.save(running_total, tmp_path / name, inputs=VECTOR)
    (tmp_path / "ops.so").write_bytes(b"the old library")
    return snapshot(tmp_path)


def test_a_kernel_that_cannot_travel_changes_nothing(saved, tmp_path):
    for name in ("m", "m.tflite"):
        with pytest.raises(tfkit.Error, match=r"ShipLocked .* uses LOCK"):
            tfkit.save(ship_locked, tmp_path / name, inputs=VECTOR)
    assert snapshot(tmp_path) == saved


def test_a_full_disk_and_then_a_kill_lose_nothing(saved, tmp_path):
    done = run_python(
        """
        import os, resource, signal, sys
        import numpy as np, pytest, tensorflow as tf, tfkit
        from saving.ops import one_pole, running_total

        weights = tf.Variable(np.arange(100_000, dtype="float32"))
        def save(name):
            tfkit.save(lambda x: running_total(x) * weights, name, inputs={"x": "float32[1]"})
        def build(name):
            tfkit.build_library([one_pole], name, runtime="litert")
        build(sys.argv[1])
        os.remove(sys.argv[1])

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
        for write, name in [(save, "m"), (save, "m.tflite"), (build, "ops.so")]:
            with pytest.raises(tfkit.Error, match="(?i)too large|size limit"):
                write(name)
        assert sorted(os.listdir()) == ["m", "m.tflite", "ops.so"]
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        print("refused", flush=True)

        # Killed with the graph and the variables written, as the record is about to be.
        def kill(event, arguments):
            if event == "open" and str(arguments[0]).endswith("tfkit_ops.json"):
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        save("m")
        """,
        tmp_path / "warm.so",
        cwd=tmp_path,
        env={"PYTHONPATH": str(ROOT / "tests")},
        check=False,
    )
    assert (done.stdout, done.returncode) == ("refused\n", -signal.SIGKILL), done.stderr
    assert saved.items() <= snapshot(tmp_path).items()


@pytest.mark.parametrize("can_swap", [True, False])
def test_saving_again_drops_the_old_record_and_keeps_foreign_files(can_swap, tmp_path, monkeypatch):
    if not can_swap:  # flags that the kernel refuses, as it does on a file system without swaps
        monkeypatch.setattr(paths, "_RENAME_EXCHANGE", ctypes.c_uint(1 << 20))
    path = tfkit.save(running_total, tmp_path / "m", inputs=VECTOR)
    (path / "assets.extra" / "warmup").write_text("requests")
    (tmp_path / "link").symlink_to(path)
    tfkit.save(lambda x: -x, tmp_path / "link", inputs=VECTOR)
    assert [file.name for file in (path / "assets.extra").iterdir()] == ["warmup"]
    assert tfkit.load(path).signatures["serving_default"]([1.0])["output_0"] == -1
    assert sorted(file.name for file in tmp_path.iterdir()) == ["link", "m"]


def test_other_things_at_the_path_are_not_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "folder.tflite").mkdir()
    before = snapshot(tmp_path)
    for name, words in [
        ("", "is not a SavedModel"),
        ("notes.txt", "is a file"),
        ("folder.tflite", "is a folder"),
        ("notes.txt/m.tflite", "cannot save"),
    ]:
        with pytest.raises(tfkit.Error, match=words):
            tfkit.save(running_total, tmp_path / name, inputs=VECTOR)
    assert snapshot(tmp_path) == before


def test_whatever_is_replaced_keeps_its_permissions(saved, tmp_path):
    modes = {"m": 0o750, "m/saved_model.pb": 0o600, "m/variables": 0o700, "m.tflite": 0o640}
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    for name in ("m", "m.tflite"):
        tfkit.save(lambda x: -x, tmp_path / name, inputs=VECTOR)
    assert {name: (tmp_path / name).stat().st_mode & 0o777 for name in modes} == modes


def test_new_contents_are_private_until_they_are_in_place(tmp_path):
    (plain := tmp_path / "plain").touch()
    with replacing(tmp_path / "new") as scratch:
        scratch.write_text("secret")
        assert scratch.parent.stat().st_mode & 0o077 == 0
    assert (tmp_path / "new").stat().st_mode == plain.stat().st_mode
    assert sorted(file.name for file in tmp_path.iterdir()) == ["new", "plain"]

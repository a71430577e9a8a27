import re
import sys

from support import ROOT, run

PROGRAM = """
import tfkit

@tfkit.op(inputs=["x: float"], outputs=["y: float"], attrs=["gain: float = 1"])
def scaled(x: object, *, gain: float) -> object:
    return x

scaled([1.0], gain=2.0)
scaled([1.0])
scaled.on("litert")
handle: tfkit.Op = scaled
model: tfkit.Model = tfkit.load("m.tflite")
scaled([1.0], gian=2.0)
tfkit.sav
"""


def test_mypy_knows_an_ops_parameters_and_the_packages_names(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    options = ["--follow-imports=silent", f"--cache-dir={tmp_path}", tmp_path / "program.py"]
    found = run([sys.executable, "-m", "mypy", *options], check=False, cwd=ROOT).stdout
    assert {*re.findall(r"program.py:(\d+): error", found)} == {"13", "14"}, found
    assert "gain: float" in found

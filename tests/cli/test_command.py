import pytest
from support import run_tfkit


@pytest.mark.parametrize("arguments", [[], ["nonsense"]])
def test_usage_errors(arguments):
    done = run_tfkit(*arguments, check=False)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)


def test_text_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "mine.py").write_text(
        'import tfkit\n@tfkit.op(outputs=["y: float"])\ndef degrees():\n    "In \\u00b0C."\n'
    )
    environment = {"PYTHONIOENCODING": "ascii"}
    done = run_tfkit(
        "ops", "--search", "Degrees", "--import", tmp_path / "mine.py", env=environment
    )
    assert r"In \xb0C." in done.stdout

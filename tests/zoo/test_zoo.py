"""A part of the zoo; `make zoo` runs it all."""

import sys

import numpy as np
import pytest
from support import ROOT, run
from zoo.cases import CASES
from zoo.survey import difference, survey


@pytest.mark.parametrize("name", ["lstm_masking", "video_net", "stft_length_30", "nms", "eigvalsh"])
def test_saves_as_builtins_and_matches_tensorflow(name, tmp_path):
    verdict = survey(name, tmp_path)
    assert verdict.kind == "builtins", verdict


def test_what_has_no_builtins_is_refused_by_name(tmp_path):
    verdict = survey("float64_matmul", tmp_path)
    assert (verdict.kind, verdict.ops) == ("refused", ("MatMul",))
    assert "float64" in verdict.detail


def test_the_comparison_can_fail():
    x = np.float32([1, 2])
    assert not difference(x + 1e-6, x)
    assert all(difference(y, x) for y in (x + 0.01, x[:1], x.astype(float), x * np.nan))
    assert difference(np.int32([1]), np.int32([2]))


def test_no_case_was_lost():
    assert len(CASES) == 280


@pytest.mark.slow
def test_the_script_prints_a_table():
    printed = run([sys.executable, ROOT / "scripts/zoo.py", "erf", "float64_matmul"]).stdout
    assert "| all | 2 | 1 | 1 | 0 |" in printed
    assert "MatMul: float64_matmul" in printed

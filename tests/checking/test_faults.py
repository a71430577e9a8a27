"""`check` finds each planted fault, and fails no sound op."""

import numpy as np
import pytest
from checking.planted import FAULTS
from checking.sound import SOUND

import tfkit
from tfkit._ops.bundled import MODULES

EVERY_TIME = {"Kink", "Inverse", "RareDtypes", "NoRule", "Accumulates", "Locks"}


def mostly_slow(names):
    return [pytest.param(n, marks=() if n in EVERY_TIME else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_found_and_its_line_finds_it_again(name):
    define, check, words = FAULTS[name]
    report = tfkit.check(define(), **({"timeout": 2} if words == "hangs" else {}))
    assert not report.ok
    assert {failure.check for failure in report.failures} == {check}, report
    failure = report.failures[0]
    assert words in failure.message
    assert sum(np.size(value) for value in failure.inputs.values()) <= 70
    again = eval(failure.reproduce, {"tfkit": tfkit, "np": np})
    assert {each.check for each in again.failures} == {check}


@pytest.mark.parametrize("name", mostly_slow(SOUND))
def test_a_sound_op_passes(name):
    report = tfkit.check(SOUND[name]())
    report.raise_on_failure()
    passed = {row.check for row in report._rows if row.status == "passed"}
    assert {"accepts", "LiteRT", "eager", "traced"} <= passed


@pytest.mark.parametrize("name", [name for name, module in MODULES.items() if "." not in module])
def test_a_bundled_op_passes_with_no_samples(name):
    report = tfkit.check(name)
    report.raise_on_failure()
    counts = {row.check: row.samples for row in report._rows}
    assert counts.get("TensorFlow's kernel", counts.get("eager")) >= 20
    assert counts["reloaded .tflite"]

"""Spec strings with the verdicts and OpDefs that TensorFlow 2.22 gave them."""

import json

from support import DATA

from tfkit import OpSpec

CASES = [json.loads(line) for line in (DATA / "spec_cases.jsonl").read_text("utf-8").splitlines()]
ACCEPTED = [case for case in CASES if case["verdict"] == "ok" and not case.get("quirk")]
REFUSED = [case for case in CASES if case not in ACCEPTED]


def parse(case):
    parts = {key: case[key] for key in ("attrs", "inputs", "outputs", "doc") if key in case}
    return OpSpec.parse(case["name"], **parts)


def spec_strings(spec):
    return {
        key: [str(item) for item in getattr(spec, key)] for key in ("attrs", "inputs", "outputs")
    }


def attr(text):
    return OpSpec.parse("Probe", attrs=[text]).attrs[0]

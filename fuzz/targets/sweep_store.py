"""A run's log in a sweep's store, and the values in it."""

import json
import tempfile
from pathlib import Path

from tfkit._sweeps.codec import decode
from tfkit._sweeps.store import read_log

(_LOG,) = (Path(__file__).parents[2] / "tests" / "data" / "sweep_store_v1").glob("*/*.jsonl")
_DATA = _LOG.with_suffix(".bin").read_bytes()
_START = b'{"format":"tfkit-sweep","version":1,"ops":{"A":"0"}}\n'
_RESULT = b'{"key":"k","status":"ok","seconds":1,"finished":2,"value":%b}'

SEEDS = [
    _LOG.read_bytes(),
    _START + _RESULT % b'{"$named":[["a"],[{"$array":[[{"$tuple":["x","<f4"]}],[2],[0,8]]}]]}',
    _START + _RESULT % b'{"$masked":[{"$objects":[[1],["a"],"T"]},{"$array":["|b1",[1],[0,1]]}]}',
]


def run(data: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.bin").write_bytes(_DATA)
        (log := Path(folder, "run.jsonl")).write_bytes(data)
        for _, _, outcome in read_log(log, {"A": "0"}):
            decode(json.loads(outcome.value), _DATA)

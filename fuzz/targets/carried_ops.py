"""The record of a model's ops: reading it, showing it, and all that is done with it untrusted."""

import json
from pathlib import Path

from tfkit._display import Card, to_text
from tfkit._models.carried.records import interface
from tfkit._models.carried.trust import Carried

_FIXTURE = Path(__file__).parents[2] / "tests/data/carried_v1/assets.extra/tfkit_ops.json"


def seeds() -> list[bytes]:
    compact = json.dumps(json.loads(_FIXTURE.read_bytes()), separators=(",", ":"))
    return [
        compact.encode(),
        compact.replace('"op"', '"bundled"').encode(),
        b'{"version":1,"ops":[]}',
    ]


def run(data: bytes) -> None:
    carried = Carried(Path("model"), data, trust_code=False)
    to_text(Card("model", carried.parts())).encode()
    json.dumps(carried.data())
    for name, record in carried.records.items():
        carried.missing(name, 1)
        interface(record)
    carried.require_trust()

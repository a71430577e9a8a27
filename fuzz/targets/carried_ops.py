"""The record of a model's ops: reading it, showing it, and all that is done with it untrusted."""

import json
from pathlib import Path

from tfkit._display import Card, to_text
from tfkit._models.carried.records import interface
from tfkit._models.carried.trust import Carried

_DATA = Path(__file__).parents[2] / "tests/data"
_FIXTURES = sorted(_DATA.glob("carried_v*/assets.extra/tfkit_ops.json"))


def seeds() -> list[bytes]:
    compact = [json.dumps(json.loads(f.read_bytes()), separators=(",", ":")) for f in _FIXTURES]
    bundled = compact[0].replace('"op"', '"bundled"')
    return [text.encode() for text in (*compact, bundled, '{"version":1,"ops":[]}')]


def run(data: bytes) -> None:
    carried = Carried(Path("model"), data, trust_code=False)
    to_text(Card("model", carried.parts())).encode()
    json.dumps(carried.data())
    for name, record in carried.records.items():
        carried.missing(name, 1)
        interface(record)
    carried.require_trust()

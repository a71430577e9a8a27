"""Tells a spreadsheet's last row of totals from a row of data."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from tfkit._tables.values import BadValue

_LABEL = re.compile(
    r"\W*((grand|overall) )?(totals?|sum|summe|gesamt(summe|ergebnis)?|ergebnis|totaa?le?"
    r"|total g[eé]n[eé]ral|somme|somma|summa|suma|soma|razem"
    r"|итого|всего|合计|合計|总计|총합계|합계)"
    r"(\W*|\s*[(:].*)",
    re.IGNORECASE,
)


def judge_last_row(
    texts: Sequence[str],
    parsers: Mapping[int, Callable[[str], Any]],
    sums: Sequence[Any],
    rows_above: int,
) -> Literal["totals", "doubtful", "data"]:
    """`parsers` has the columns of numbers that the model takes, and `sums` is by column."""
    adds_up = []
    for index, parse in parsers.items():
        try:
            value = parse(texts[index]) if index < len(texts) and texts[index].strip() else None
        except BadValue:
            continue
        if isinstance(value, int | float) and max(abs(value), abs(sums[index])) < 1e300:
            # A sheet adds its numbers before it rounds them.
            is_near = math.isclose(value, sums[index], rel_tol=1e-3)
            adds_up.append(is_near and (value != 0 or not any(sums)))
    if any(_LABEL.fullmatch(text[:100]) for text in texts):
        return "totals" if parsers and (any(adds_up) or not adds_up) else "doubtful"
    return "doubtful" if rows_above > 2 and adds_up and all(adds_up) and any(sums) else "data"

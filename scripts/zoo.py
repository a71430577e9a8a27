"""Counts the cases of tests/zoo that get to a device and match TensorFlow.

    python scripts/zoo.py [FAMILY or CASE ...]

"Builtins" counts files of builtins alone. "No Python" adds those whose other ops have bundled
native kernels. The exit status is 1 if any file is wrong.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
sys.path.pop(0)  # or `zoo` would be this file
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from zoo.cases import CASES
from zoo.survey import Verdict, survey


def print_table(verdicts: dict[str, Verdict]) -> None:
    families = defaultdict(Counter)
    for name, verdict in verdicts.items():
        families[CASES[name].family][verdict.kind] += 1
    families["all"] = sum(families.values(), Counter())
    print("| Family | Cases | Builtins | No Python | Wrong |\n|---|---|---|---|---|")
    for family, n in families.items():
        cells = family, n.total(), n["builtins"], n["builtins"] + n["native"], n["wrong"]
        print("|", " | ".join(map(str, cells)), "|")


def print_failures(verdicts: dict[str, Verdict]) -> None:
    blocked = defaultdict(list)
    for name, verdict in verdicts.items():
        for op in verdict.ops:
            blocked[op].append(name)
    print("\nOps that builtins can't replace:" if blocked else "")
    for op, names in sorted(blocked.items()):
        print(f"  {op}: {', '.join(names)}")
    for name, verdict in verdicts.items():
        if verdict.kind == "wrong":
            print(f"\n{name} is WRONG: {verdict.detail}")
        elif verdict.kind != "builtins" and not verdict.ops:
            print(f"\n{name} is refused: {verdict.detail}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="families or cases; the default is all")
    parser.add_argument("--verbose", action="store_true", help="give the reason for each refusal")
    options = parser.parse_args()
    known = {*CASES, *(case.family for case in CASES.values())}
    if unknown := set(options.names) - known:
        parser.error(f"there is no family or case {', '.join(sorted(unknown))}")
    wanted = set(options.names) or known
    verdicts = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, case in CASES.items():
            if wanted & {name, case.family}:
                start = time.monotonic()
                verdict = verdicts[name] = survey(name, Path(folder))
                detail = f" {verdict.detail}" if options.verbose else ""
                seconds = time.monotonic() - start
                print(f"{name}: {verdict.kind} ({seconds:.1f} s){detail}", file=sys.stderr)
    print_table(verdicts)
    print_failures(verdicts)
    return any(verdict.kind == "wrong" for verdict in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())

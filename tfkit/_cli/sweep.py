"""`tfkit sweep`: times ops over shapes, dtypes, attrs and runtimes, as a TOML file says."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._display import Card, Entry, Part, Section, Table, Text, to_text
from tfkit._errors import Error, FormatError

if TYPE_CHECKING:
    from tfkit._sweeps.results import SweepResults, Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", type=Path, help="a TOML file; see docs/sweeps.md")
    parser.add_argument(
        "--store", metavar="FOLDER", help="keep results here, whatever the file says"
    )
    parser.add_argument("--retry", action="store_true", help="run the stored failures again")
    parser.add_argument("--json", action="store_true", help="print the trials as JSON")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> int:
    with _printing_to_stderr():
        results, store = _sweep(arguments)
    different = sum(t.status == "ok" and t.value["verdict"] == "different" for t in results)
    if arguments.json:
        print(json.dumps([_record(trial) for trial in results], indent=1))
    else:
        print(to_text(_card(results, store, different)))
    return int(not results.ok or different > 0)


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Workers inherit the descriptor, so what a kernel or the converter prints stays out too."""
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _sweep(arguments: argparse.Namespace) -> tuple[SweepResults, Path]:
    from tfkit._sweeps.api import sweep
    from tfkit._sweeps.experiment_file import MAX_BYTES, read_experiment
    from tfkit._sweeps.measurement import Measurement

    path: Path = arguments.experiment

    def beside(name: str) -> Path:
        return path.parent / os.path.expanduser(name)

    try:
        with path.open("rb") as file:
            experiment = read_experiment(file.read(MAX_BYTES + 1))
        arguments.imports += [
            str(beside(m)) if m.endswith(".py") else m for m in experiment.imports
        ]
        arguments.op_libraries += map(beside, experiment.op_libraries)
        apply_imports(arguments)
        trials = experiment.trials()
    except Error as error:
        raise FormatError(f"{path}: {error}") from None
    libraries = [Path(library).absolute() for library in arguments.op_libraries]
    store = Path(arguments.store or beside(experiment.store or f"{path.stem}-runs"))
    results = sweep(
        Measurement(path.name, experiment.repeats, experiment.seed, libraries),
        trials,
        store=store,
        timeout=experiment.timeout,
        workers=experiment.workers,
        retry=arguments.retry,
    )
    return results, store


def _record(trial: Trial) -> dict[str, Any]:
    from tfkit._sweeps.plan import params_json
    from tfkit._tables.writer import plain

    params = json.loads(params_json(trial.params))
    return {**params, "status": trial.status, **plain(trial.value or {}), "error": trial.error}


def _card(results: SweepResults, store: Path, different: int) -> Card:
    from tfkit._sweeps.results import column_texts, columns

    params, _ = columns(results)
    names = sorted(params, key=lambda name: name == "runtime")
    errors: dict[str, int] = {}
    rows = []
    texts = [column_texts(params[name], none="") for name in names]
    for index, trial in enumerate(results):
        row: list[Entry] = [column[index] for column in texts]
        if value := trial.value:
            figures = [value[key] for key in ("abs_error", "rel_error")]
            row += [value["ran"], f"{value['seconds'] * 1e6:,.1f}"]
            row += [*("" if x is None else f"{x:.2g}" for x in figures), value["verdict"] or ""]
        else:
            number = errors.setdefault(trial.error or "", len(errors) + 1)
            row += ["", "", "", "", f"{trial.status} [{number}]"]
        rows.append(row)
    parts: list[Part] = [
        Table([*names, "ran", "time (us)", "abs error", "rel error", "result"], rows)
    ]
    if errors:
        notes = [Text(f"[{n}] {' '.join(error.split())[:400]}") for error, n in errors.items()]
        parts.append(Section("Failures", notes))
    if different:
        parts.append(Text(f"{different} differ from the reference by more than rounding"))
    parts.append(Text(f"Stored in {store}"))
    return Card(results._name, parts, results._summary())

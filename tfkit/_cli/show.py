"""`tfkit show`. It imports neither NumPy nor a runtime, which is what makes it quick."""

from __future__ import annotations

import argparse
import json

from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._display import to_text
from tfkit._models.api import choose_graph, open_graphs
from tfkit._models.card import model_card, model_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a SavedModel folder or a .tflite file")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--tags", help="only the graph with these tags, such as serve,gpu")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> int:
    backends = open_graphs(arguments.model, mapped=True)
    if arguments.tags is not None:
        backends = [choose_graph(backends, arguments.tags)]
    apply_imports(arguments)
    if arguments.json:
        print(json.dumps(model_data(backends), indent=2))
    else:
        print("\n\n".join(to_text(model_card(backend)) for backend in backends))
    return 0

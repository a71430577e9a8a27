"""`tfkit show`. It imports neither NumPy nor a runtime, which is what makes it quick."""

from __future__ import annotations

import argparse
import json

from tfkit._cli.importing import add_import_option, apply_imports
from tfkit._display import to_text
from tfkit._formats.model_files import KINDS
from tfkit._models.api import choose_graph, open_graphs
from tfkit._models.card import model_card, model_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=KINDS)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--tags", help="only the graph with these tags, such as serve,gpu")
    parser.add_argument("--trust-code", action="store_true", help="load a Keras file that has code")
    add_import_option(parser)


def run(arguments: argparse.Namespace) -> int:
    apply_imports(arguments)  # first, as a Keras file may need their classes
    backends = open_graphs(arguments.model, trust_code=arguments.trust_code, mapped=True)
    if arguments.tags is not None:
        backends = [choose_graph(backends, arguments.tags)]
    if arguments.json:
        print(json.dumps(model_data(backends), indent=2))
    else:
        print("\n\n".join(to_text(model_card(backend)) for backend in backends))
    return 0

"""Runs a tutorial in a real kernel."""

import os
from unittest import mock

import nbclient
import nbformat
from notebook.lab import jupyter_environment
from support import ROOT

TUTORIALS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(path, folder):
    """The notebook with new outputs. It runs in `folder`, and a cell that fails raises."""
    notebook = nbformat.read(path, as_version=4)
    with mock.patch.dict(os.environ, jupyter_environment(folder / ".jupyter"), clear=True):
        client = nbclient.NotebookClient(
            notebook,
            timeout=500,
            startup_timeout=180,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
        )
        return client.execute(cwd=str(folder))

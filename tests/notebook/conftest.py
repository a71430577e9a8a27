import sys

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


@pytest.fixture(scope="module")
def ipython(tmp_path_factory):
    """A real shell with tfkit loaded, which leaves nothing behind for other tests."""
    main, finders = sys.modules["__main__"], list(sys.meta_path)
    config = Config({"HistoryManager": {"enabled": False}, "Completer": {"use_jedi": False}})
    home = str(tmp_path_factory.mktemp("ipython"))
    shell = InteractiveShell.instance(config=config, ipython_dir=home, colors="nocolor")
    shell.run_cell("%load_ext tfkit\nimport numpy as np, tfkit").raise_error()
    yield shell
    InteractiveShell.clear_instance()
    sys.modules["__main__"], sys.meta_path[:] = main, finders

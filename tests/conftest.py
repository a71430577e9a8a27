import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tfkit._ops import registry

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# A background job starts with Ctrl-C ignored, and its subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


# Whole folders and files in which most tests start a process, compile or convert.
NOT_QUICK = """checking cli codegen/test_linked derived/test_compile inference/test_graphs
    introspection libraries lowering models/test_resolving native notebook ops/bundled
    ops/decompositions ops/test_pickles ops/test_processes
    release runtimes saving sweeps workers zoo"""


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only what is fast enough while editing")


def pytest_ignore_collect(collection_path, config):
    name = os.path.relpath(collection_path, os.path.dirname(__file__))
    return (config.getoption("quick") and name.startswith(tuple(NOT_QUICK.split()))) or None


@pytest.fixture(autouse=True, scope="module")
def ops_end_with_their_file():
    """`compare` and `sweep` may send every named op to a worker, and each takes time there."""
    before = dict(registry._user)
    yield
    registry._user.clear()
    registry._user.update(before)


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Saves each model of `builders` once, on first use, and gives its path."""
    import tensorflow as tf
    from models import builders

    folder = tmp_path_factory.mktemp("models")

    def path_of(name):
        path = folder / name
        if not path.exists():
            if name.endswith(".tflite"):
                source = str(path_of(name.removesuffix(".tflite")))
                path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(source).convert())
            else:
                getattr(builders, name)(str(path))
        return path

    return path_of

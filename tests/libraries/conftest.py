import pytest


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """A folder with a model and its library for each runtime."""
    from libraries import standalone

    folder = tmp_path_factory.mktemp("shipped")
    standalone.build(folder)
    return folder

import pytest


@pytest.fixture(autouse=True, scope="module")
def cold_cache(tmp_path_factory):
    """Every kernel here is really compiled, and nothing is left in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield

import pytest


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    """A folder with a model and its library for each runtime."""
    from libraries import standalone

    folder = tmp_path_factory.mktemp("shipped")
    standalone.build(folder)
    return folder


@pytest.fixture(scope="session")
def flex_model(tmp_path_factory):
    """A file with a Flex node and a custom node, which gives one_pole(erf(x))."""
    import tensorflow as tf
    from saving.ops import one_pole

    import tfkit

    path = tmp_path_factory.mktemp("flex") / "model.tflite"
    tfkit.save(lambda x: {"y": one_pole(tf.math.erf(x))}, path, inputs={"x": "float32[3]"})
    assert b"FlexErf" in path.read_bytes()
    return path

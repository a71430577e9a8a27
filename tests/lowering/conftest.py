import functools

import pytest


@pytest.fixture(scope="session")
def flex(tmp_path_factory):
    """Converts each model once. Gives its file, and the function that it was made from."""
    from keras import layers
    from lowering import flex_files, list_programs

    folder = tmp_path_factory.mktemp("flex")
    recurrent = {
        "lstm": lambda: [layers.LSTM(8, return_sequences=True)],
        "masked": lambda: [
            layers.Masking(),
            layers.Bidirectional(layers.GRU(5, return_sequences=True)),
            layers.SimpleRNN(3),
        ],
    }

    @functools.cache
    def converted(name):
        path = folder / f"{name}.tflite"
        if name in recurrent:
            return path, flex_files.convert_layers(path, *recurrent[name]())
        return path, flex_files.convert(path, list_programs.ALL[name])

    return converted


@pytest.fixture
def out(tmp_path):
    return tmp_path / "plain.tflite"

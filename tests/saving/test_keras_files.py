"""A Keras file carries the ops of its OpLayers."""

import json

import keras
import numpy as np
import pytest
from support import DATA, run_python

import tfkit
from tfkit._models.carried import keras_ops, trust

DEFINE = """
import tfkit

@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(...) -> (...)")
def ship_twice(x):
    return 2 * x
"""
X = np.array([[1, 2]], "float32")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keras")
    (folder / "ops.py").write_text(DEFINE)
    run_python(
        """
        import keras, ops, tfkit
        layers = [tfkit.keras.OpLayer(ops.ship_twice, name=name) for name in "ab"]
        for name in ("m.keras", "m.h5"):
            keras.Sequential([keras.Input((2,)), *layers]).save(name)
        """,
        cwd=folder,
    )
    return folder


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_the_op_runs_only_with_trust(name, folder):
    untrusted = tfkit.load(folder / name)
    assert "return 2 * x" in repr(untrusted)
    with pytest.raises(tfkit.Error, match="trust_code"):
        untrusted.signatures["serving_default"](X)
    trusted = tfkit.load(folder / name, trust_code=True)
    assert trusted.signatures["serving_default"](X)["b"].tolist() == [[4, 8]]


def test_keras_runs_no_carried_code_until_the_ops_are_registered(folder):
    with pytest.raises(Exception, match=r"ShipTwice is not defined.*register_ops"):
        keras.saving.load_model(folder / "m.keras", safe_mode=False)
    tfkit.load(folder / "m.keras", trust_code=True).register_ops()
    assert keras.saving.load_model(folder / "m.keras")(X).numpy().tolist() == [[4, 8]]


@pytest.mark.parametrize(
    "imports", ["ops, keras", pytest.param("keras, ops", marks=pytest.mark.slow)]
)
def test_keras_loads_it_once_the_op_is_defined(imports, folder):
    run_python(
        f"""
        import numpy as np, {imports}
        for name in ("m.keras", "m.h5"):
            assert keras.models.load_model(name)(np.ones((1, 2))).numpy().tolist() == [[4, 4]]
        """,
        cwd=folder,
    )


def test_a_version_2_layer_config_opens():
    config = json.loads((DATA / "carried_layer_v2.json").read_text())
    carried = trust.Carried(DATA, keras_ops.record_in(config), trust_code=True)
    with keras_ops.providing(carried.ops()):
        layer = tfkit.keras.OpLayer.from_config(config)
    assert layer(X[0]).numpy().tolist() == [1, 3]

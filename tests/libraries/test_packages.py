"""Ops in a package, on a machine that has no compiler."""

import sys
import zipfile

import pytest
from support import run, run_python, run_tfkit

import tfkit

KERNEL = """\
include "gain.pxi"
cdef void invoke(In[T] x, Out[T] y):
    for i in range(x.size):
        y[i] = GAIN * x[i]
"""
FILES = {
    "my_ops/__init__.py": "",
    "my_ops/scaling.py": """
import tfkit
scale = tfkit.op(
    name="Scale", inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, double}"],
    shapes="(...) -> (...)", native="scale.pyx",
)
scale.register_gradient(lambda op, dy: scale(dy))
""",
    "my_ops/scale.pyx": KERNEL,
    "my_ops/gain.pxi": 'cdef extern from "gain.h":\n    int GAIN\n',
    "my_ops/gain.h": "const int GAIN = 3;\n",
    "my_ops-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: my_ops\nVersion: 1.0\n",
    "my_ops-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "my_ops-1.0.dist-info/RECORD": "",
}


def wheel_of(files, folder):
    with zipfile.ZipFile(path := folder / "my_ops-1.0-py3-none-any.whl", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def test_a_wheel_with_prebuilt_kernels_needs_no_compiler(tmp_path):
    wheel, site = wheel_of(FILES, tmp_path), tmp_path / "site"
    assert "Scale" in run_tfkit("build", wheel, "-o", tmp_path).stdout
    run([sys.executable, "-m", "pip", "install", "--no-index", "--target", site, wheel])
    code = f"""
        import sys
        sys.path.append({str(site)!r})
        from my_ops.scaling import scale
        import tensorflow as tf
        x = tf.Variable([1.0, 2.0], dtype=tf.float64)
        with tf.GradientTape() as tape:
            y = scale(x) ** 2
        print(tape.gradient(y, x).numpy().tolist(), scale.on("litert")([2.0]).tolist())
    """
    env = {"CXX": "no-such-compiler", "TFKIT_CACHE_DIR": str(tmp_path / "cache")}
    assert run_python(code, env=env).stdout == "[18.0, 36.0] [6.0]\n"
    (site / "my_ops" / "gain.h").write_text("const int GAIN = 4;\n")  # the binary is now stale
    assert "apt install g++" in run_python(code, env=env, check=False).stderr


@pytest.mark.slow
def test_a_kernel_compiled_from_numpy_is_prebuilt_too(tmp_path):
    pytest.importorskip("pythran")
    files = {name: text for name, text in FILES.items() if "dist-info" in name}
    files["my_ops.py"] = """
import tfkit
@tfkit.op(inputs=["x: float"], outputs=["y: float"], shapes="(n) -> (n)")
def triple(x):
    return 3 * x
triple.compile()
"""
    run_tfkit("build", wheel := wheel_of(files, tmp_path), "-o", tmp_path)
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    code = "from my_ops import triple; print(triple.on('numpy', kernel='native')([1, 2]))"
    env = {"CXX": "no-such-compiler", "TFKIT_CACHE_DIR": str(tmp_path / "cache")}
    assert run_python(code, env=env, cwd=tmp_path / "site").stdout.endswith("[3. 6.]\n")


def test_a_wheel_that_lacks_a_file_is_left_as_it_was(tmp_path):
    wheel = wheel_of({name: FILES[name] for name in FILES if "pxi" not in name}, tmp_path)
    before = wheel.read_bytes()
    error = run_tfkit("build", wheel, "-o", tmp_path, check=False).stderr
    assert "cannot read the native kernel my_ops/gain.pxi" in error
    assert wheel.read_bytes() == before
    wheel.write_text("not a zip file")
    assert "is not a wheel" in run_tfkit("build", wheel, "-o", tmp_path, check=False).stderr


def test_with_no_compiler_an_op_warns_and_runs_its_python_kernel(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    source = "cdef void invoke(In[float] x, Out[float] y):\n    y.fill(-1)"
    spec = {"inputs": ["x: float"], "outputs": ["y: float"], "shapes": "(...) -> (...)"}
    with pytest.warns(UserWarning, match="runs its Python kernel.*apt install") as caught:

        @tfkit.op(native=source, **spec)
        def unnamed(x):
            return x + 1

        @tfkit.op(name="Named", native=source, **spec)
        def named(x):
            return x + 1

        @tfkit.implements("Asinh", shapes="(...) -> (...)", native=source)
        def implemented(x):
            return x + 1

        later = tfkit.op(lambda x: x + 1, name="Later", **spec)
        later.register_native(source)
    assert len(caught) == 4
    assert [op.on("numpy")(1.0) for op in (unnamed, named, implemented, later)] == [2] * 4
    with pytest.raises(tfkit.BuildError, match="apt install"):
        tfkit.op(name="NativeAlone", native=source, **spec)

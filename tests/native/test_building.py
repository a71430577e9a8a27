"""The cache, the toolchain, and builds for shipping."""

import gc
import os
import select
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from native.kernels import define
from support import run, run_python

import tfkit
from tfkit._native import cache, kernel, toolchain

SPEC = tfkit.OpSpec.parse("Built", inputs=["x: float"], outputs=["y: float"])


def constant(value):
    return f"cdef void invoke(In[float] x, Out[float] y):\n    y.resize()\n    y[0] = {value}"


def program(value):
    """A script that prints the result of a kernel."""
    return (
        "import tfkit\n"
        f"op = tfkit.op(name='Built', inputs=['x: float'], outputs=['y: float'], "
        f"native={constant(value)!r})\n"
        "print(op.on('numpy')(0))"
    )


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFKIT_CACHE_DIR", str(tmp_path / "the cache, 2"))
    return tmp_path / "the cache, 2"


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """Counts the real compiler's runs, through a wrapper."""
    log, wrapper = tmp_path / "compiles", tmp_path / "cxx"
    log.touch()
    real = " ".join(toolchain.Toolchain.find().command)
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {real} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CXX", str(wrapper))
    return lambda: log.read_text().count(" -c ")


def test_builds_are_cached_by_content_and_toolchain(folder, compiles, monkeypatch):
    assert [define(constant(1))(0), define(constant(1))(0), compiles()] == [1, 1, 1]
    assert [define(constant(2))(0), compiles()] == [2, 2]
    kernel.load_kernel(SPEC, constant(2), checked=False)
    assert compiles() == 3
    monkeypatch.setenv("TFKIT_CXXFLAGS", "-DUNUSED")
    assert [define(constant(2))(0), compiles()] == [2, 4]


def test_an_edited_header_is_compiled_again(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = f'cdef extern from "my value.h":\n    int VALUE\n{constant("VALUE")}'
    ops = []
    for value in (1, 2):
        Path("my value.h").write_text(f"const int VALUE = {value};\n")
        ops.append(define(source))
    assert [op(0) for op in ops] == [1, 2]
    Path("my value.h").write_text("\nconst int VALUE = oops;\n")
    with pytest.raises(tfkit.Error, match=r"line 1: .*my value\.h:2: .*'oops'"):
        define(source)


@pytest.fixture
def saves_during_compile(tmp_path, monkeypatch):
    """Has a shell command run just after the next compiler has read its files."""

    def arrange(command):
        (wrapper := tmp_path / "editor").write_text(
            f'#!/bin/sh\nc++ "$@" || exit\ncase "$*" in *" -c "*) {command};; esac\n'
        )
        wrapper.chmod(0o755)
        monkeypatch.setenv("CXX", str(wrapper))

    return arrange


@pytest.mark.parametrize(("header", "first"), [("value.h", 2), ("installed/value.h", 5)])
def test_a_header_saved_during_a_build_leaves_no_stale_entry(
    header, first, folder, saves_during_compile, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFKIT_CXXFLAGS", "-Iinstalled")
    Path("installed").mkdir()
    Path(header).write_text("#define VALUE 2\n")
    saves_during_compile(f"grep -q 5 {header} || echo '#define VALUE 5' > {header}")
    source = f'cdef extern from "value.h":\n    int VALUE\n{constant("VALUE")}'
    assert [define(source)(0), define(source)(0)] == [first, 5]
    Path(header).write_text("#define VALUE 2 // not 5\n")
    op = define(source)
    assert op(0) == 2
    outside = op.op._body("native").kernel.outside_headers
    assert list(outside) == ([header] if header.startswith("installed") else [])


def test_a_header_that_never_settles_is_an_error(folder, tmp_path):
    def build(path):
        path.touch()
        with open(tmp_path / "busy.h", "a") as header:
            header.write("\n")
        return [header.name]

    with pytest.raises(tfkit.Error, match=r"busy\.h keeps changing"):
        cache.cached_library("test", [], build)


def test_an_edited_static_library_is_linked_again(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFKIT_CXXFLAGS", "-L. -lvalue")
    source = f'cdef extern from *:\n    "int value();"\n    int value()\n{constant("value()")}'
    for value in (1, 2):
        run(["c++", "-fPIC", "-c", "-xc++", "-", "-ov.o"], input=f"int value() {{return {value};}}")
        run(["ar", "rc", "libvalue.a", "v.o"])
        assert define(source)(0) == value


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_compiler_and_its_children_end_with_the_wait_for_them(stop, tmp_path):
    os.mkfifo(alive := tmp_path / "alive")
    code = f"""
        import signal, time
        from tfkit._native.toolchain import run_tool
        try:
            run_tool(["sh", "-c", 'sleep 100 > "$0"; :', {str(alive)!r}])
        except KeyboardInterrupt:
            time.sleep(100)  # as a notebook's process lives on
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(code)]) as process:
        try:
            with open(alive) as held_by_the_grandchild:
                process.send_signal(stop)
                assert select.select([held_by_the_grandchild], [], [], 30)[0]
        finally:
            process.kill()


def test_processes_share_one_build_and_mend_a_damaged_one(folder, compiles):
    command = [sys.executable, "-c", program(3)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [process.communicate(timeout=200)[0] for process in processes] == ["3.0\n"] * 3
    assert compiles() == 1
    (library,) = folder.glob("*.so")
    library.write_bytes(library.read_bytes()[:5000])  # loading this would be a bus error
    assert run_python(program(3)).stdout == "3.0\n"


def test_a_killed_or_failed_build_leaves_no_entry(folder):
    killed = run_python(
        """
        import os
        from tfkit._native.cache import cached_library
        cached_library("test", [], lambda path: (path.write_text("half"), os.kill(os.getpid(), 9)))
        """,
        check=False,
    )
    assert killed.returncode == -9
    with pytest.raises(tfkit.Error, match=r"No space left.*TFKIT_CACHE_DIR"):
        cache.cached_library("test", [], lambda path: Path("/dev/full").write_text("full"))

    def build(path):
        path.write_text("whole")

    assert cache.cached_library("test", [], build).read_text() == "whole"
    assert not [path for path in folder.iterdir() if path.is_dir()]


def test_an_unwritable_home_gets_a_private_cache(tmp_path):
    (tmp_path / "home").touch()
    (temporary := tmp_path / "tmp").mkdir()
    env = {"HOME": str(tmp_path / "home"), "TMPDIR": str(temporary)}
    env |= {"TFKIT_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    assert run_python(program(4), env=env).stdout == "4.0\n"
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("variable", "value"), [("CXX", "no-such-compiler"), ("CXX", "false"), ("PATH", "")]
)
def test_with_no_compiler_the_error_says_what_to_install(monkeypatch, variable, value):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(tfkit.Error, match=r"apt install g\+\+"):
        define(constant(5))


def test_a_library_has_no_python_and_is_unloaded_with_its_kernel(folder):
    source = "from libcpp.map cimport map\n" + constant("map[int, int]().size() + f'{1}'.size")
    loaded = kernel.load_kernel(SPEC, source)
    (library,) = folder.glob("*.so")
    assert "Py" not in run(["nm", library]).stdout
    assert library.name in Path("/proc/self/maps").read_text()
    del loaded
    gc.collect()
    assert library.name not in Path("/proc/self/maps").read_text()


def test_a_prebuilt_kernel_needs_no_compiler_cython_or_cache(tmp_path, monkeypatch):
    source = """
    cdef void invoke(In[float] x, Out[float] y):
        y.resize(x.shape)
        for i in range(x.size):
            y[i] = x[i] * x[i]
    """
    monkeypatch.setattr(kernel, "PREBUILT", tmp_path / "prebuilt")
    token = kernel.prebuilding.set(listed := [])
    try:
        kernel.load_kernel(SPEC._with_doc("Other words."), source)
    finally:
        kernel.prebuilding.reset(token)
    (built,) = listed
    done = run_python(
        f"""
        import pathlib, sys, tfkit
        from tfkit._native import kernel
        kernel.PREBUILT = pathlib.Path({str(built.parent)!r})
        op = tfkit.op(name="Other", inputs=["x: float"], outputs=["y: float"], native={source!r})
        print(op.on("numpy")(list(range(100))).sum(), "Cython" in sys.modules)
        """,
        env={"CXX": "no-such-compiler", "TFKIT_CACHE_DIR": str(tmp_path / "cache")},
    )
    assert done.stdout == "328350.0 False\n"
    assert not (tmp_path / "cache").exists()


def test_objects_with_like_named_helpers_link_together(tmp_path):
    spec = tfkit.OpSpec.parse("Linked")
    objects = [
        kernel.compile_object(
            spec,
            f'''
            cdef extern from *:
                """
                int plain() {{ return {k}; }}
                __attribute__((noinline)) inline int shared() {{ return {k}; }}
                """
                int plain()
                int shared()
            cdef int helper(): return {k}
            cdef void invoke(): fail(plain(), shared(), helper())
            ''',
            checked=True,
            symbol=f"kernel{k}",
            toolchain=toolchain.Toolchain.find(),
        ).path
        for k in (1, 2)
    ]
    assert run(["nm", "-g", "--defined-only", objects[0]]).stdout.split()[2:] == ["kernel1"]
    (tmp_path / "main.cc").write_text(
        """
        #include <stdio.h>
        #include <initializer_list>
        #include "tfkit/abi.h"
        extern "C" const tk_kernel kernel1, kernel2;
        int main() {
          tk_context call = {};
          call.fail = [](tk_context*, int code, const char* text) { return puts(text), code; };
          for (const tk_kernel& kernel : {kernel1, kernel2}) {
            void* state;
            kernel.init(kernel.self, &call, &state);
            kernel.invoke(state, &call);
            kernel.destroy(state);
          }
        }
        """
    )
    main = tmp_path / "main"
    toolchain.Toolchain.find().run(
        ["-I", toolchain.INCLUDE, f"{main}.cc", *objects, "-o", main, "-pthread"]
    )
    assert run([main]).stdout == "111\n222\n"


@pytest.mark.slow
def test_memory_is_flat_over_300_redefinitions():
    def resident_megabytes():
        gc.collect()
        return (
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
        )

    op = define(constant(0))
    for value in range(320):
        if value == 20:
            start = resident_megabytes()
        op.op.register_native(constant(value))
        assert op(0) == value
    assert resident_megabytes() - start < 5

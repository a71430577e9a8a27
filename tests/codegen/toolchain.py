"""Compiles generated wrappers against the installed TensorFlow wheel."""

import importlib.util
from pathlib import Path

from support import run

from tfkit.codegen import cpp_wrappers

WHEEL = Path(importlib.util.find_spec("tensorflow").origin).parent
COMPILE = [
    "g++",
    "-std=c++17",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-DNDEBUG",
    "-D_GLIBCXX_USE_CXX11_ABI=1",
    "-DEIGEN_MAX_ALIGN_BYTES=64",
    "-isystem",
    WHEEL / "include",
]
LINK = [
    "-fuse-ld=gold",  # with the next flag, several times quicker on libraries of this size
    "-Wl,--allow-shlib-undefined",
    f"-L{WHEEL}",
    f"-Wl,-rpath,{WHEEL}",
    "-l:libtensorflow_cc.so.2",
    "-l:libtensorflow_framework.so.2",
]


def write_wrappers(folder, specs, category):
    header, source = cpp_wrappers(specs, category=category)
    (folder / f"{category}_ops.h").write_text(header)
    (folder / f"{category}_ops.cc").write_text(source)
    return folder / f"{category}_ops.cc"


def link_program(source, folder):
    run([*COMPILE, f"-I{folder}", source, "-o", folder / "program", *LINK])
    return folder / "program"

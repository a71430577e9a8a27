"""The cross compilers and the emulated Pythons that scripts/setup_devices.sh installs."""

import math
import os
import shutil
from pathlib import Path

import pytest
from support import run

from tfkit._native.toolchain import TARGETS

FOLDER = Path(os.environ.get("TFKIT_DEVICES_DIR", Path.home() / ".cache" / "tfkit-devices"))
ARM = ["linux-aarch64", "linux-armv7"]
# What the `flex_model` fixture gives for [0.5, 1, 2].
FLEX_RESULT = [sum(math.erf(2.0 ** (i - 1)) / 2 ** (k - i) for i in range(k + 1)) for k in range(3)]
CLANG = ["-DCMAKE_CXX_COMPILER=clang++", "-DCMAKE_CXX_FLAGS=-stdlib=libc++"]


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is absent; scripts/setup_devices.sh installs it")


def require_compiler(target):
    if target:
        require(f"{TARGETS[target].triple}-g++")


def python_of(target):
    require_compiler(target)
    require(str(FOLDER / target / "python"))
    return FOLDER / target / "python"


def cmake(folder, *options):
    require("cmake", *["clang++"] * (CLANG[0] in options))
    run(["cmake", "-S", folder, "-B", folder / "b", *options])
    run(["cmake", "--build", folder / "b"])
    (library,) = (folder / "b").glob("libtfkit_ops.*")
    return library

"""Builds tfkit/_core with Cython, and then the bundled ops' native kernels."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CORE = Path("tfkit/_core")
HEADERS = [str(path) for path in CORE.rglob("*") if path.suffix in (".h", ".pxi")]
FOLDERS = sorted({source.parent for source in CORE.glob("*/*.pyx")})
EXTRA_FLAGS = shlex.split(os.environ.get("TFKIT_CXXFLAGS", ""))


class BuildCore(build_ext):
    def run(self):
        self.parallel = self.parallel or os.cpu_count()
        super().run()
        # The bundled ops are defined with tfkit itself, so this runs the package just built.
        root = Path(self.get_ext_fullpath("tfkit._core.kernels.host")).resolve().parents[3]
        code = f"import sys; sys.path.insert(0, {str(root)!r})"
        code += "; from tfkit._ops import prebuild; prebuild.main()"
        subprocess.run([sys.executable, "-B", "-c", code], check=True)


def module(source):
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        language="c++",
        depends=HEADERS,
        include_dirs=[*map(str, FOLDERS), str(CORE / "include"), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=["-std=c++17", "-O2", "-g0", "-fvisibility=hidden", *EXTRA_FLAGS],
        extra_link_args=EXTRA_FLAGS,
        libraries=["dl"],
    )


# The stub is a plain library, which TensorFlow loads and Python never imports.
stub = Extension(
    "tfkit._core.kernels.op_stub",
    [str(CORE / "kernels/op_stub.c")],
    depends=HEADERS,
    libraries=["dl"],
)
modules = [module(source) for source in sorted(CORE.glob("*/*.pyx"))]

setup(
    ext_modules=[*cythonize(modules, build_dir="build/cython", language_level=3), stub],
    cmdclass={"build_ext": BuildCore},
)

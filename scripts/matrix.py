"""Runs the runtime tests on the oldest and the newest versions that pyproject.toml allows.

Each row gets its own environment under build/matrix, with tfkit installed from a wheel. Then one
exported library for each runtime is run, unchanged, in all of them. Other arguments go to
pytest.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / "matrix"
ROWS = {
    "oldest": (
        "3.11",
        ["tensorflow==2.19.*", "tensorflow-text==2.19.*", "ai-edge-litert==1.4.*", "cython==3.1.*"],
    ),
    "newest": ("3.13", ["tensorflow==2.22.*", "ai-edge-litert==2.4.*"]),
}
TESTS = [
    *("core", "runtimes", "native", "ops", "formats", "models"),
    *("saving", "libraries", "aggregation", "inference"),
]
# What reaches into TensorFlow, LiteRT, the converter and Cython by private names.
BRIEF = ["core", "runtimes", "native/test_kernels.py", "ops/test_shim.py", "saving/test_saving.py"]


def find_python(version: str) -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    if not found[0]:
        sys.exit(f"the matrix needs Python {version}: put python{version} on the PATH")
    return str(found[0])


def set_up(name: str, version: str, pins: list[str], sdist: Path) -> Path:
    python = WORK / name / "bin" / "python"
    if not python.exists():
        subprocess.run([find_python(version), "-m", "venv", WORK / name], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python]
    tools = ["pytest", "pytest-timeout", "pytest-xdist", "hypothesis"]
    subprocess.run([*install, "--reinstall-package=tfkit", sdist, *pins, *tools], check=True)
    return python


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--row", choices=ROWS, help="only this one")
    parser.add_argument("--brief", action="store_true", help="only the tests of the runtimes")
    options, others = parser.parse_known_args()
    rows = {options.row: ROWS[options.row]} if options.row else ROWS
    shutil.rmtree(WORK / "dist", ignore_errors=True)
    build = [sys.executable, "-m", "build", "--sdist", "--outdir", WORK / "dist", ROOT]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    (sdist,) = (WORK / "dist").iterdir()
    chosen = others or [ROOT / "tests" / area for area in (BRIEF if options.brief else TESTS)]
    pytest = ["-m", "pytest", "-q", "-n", "2", "--dist", "loadfile", "-m", "not slow"]
    statuses, pythons = {}, []
    for name, (version, pins) in rows.items():
        pythons.append(set_up(name, version, pins, sdist))
        # From another folder, so that the installed package is the one under test.
        statuses[name] = subprocess.run([pythons[-1], *pytest, *chosen], cwd=WORK).returncode
    environment = {**os.environ, "TFKIT_MATRIX_PYTHONS": os.pathsep.join(map(str, pythons))}
    same_binary = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/libraries/test_matrix.py"]
    if len(rows) > 1:
        statuses["same binary"] = subprocess.run(same_binary, env=environment).returncode
    for name, status in statuses.items():
        print(f"{name}: {'FAILED' if status else 'ok'}")
    return any(statuses.values())


if __name__ == "__main__":
    sys.exit(main())

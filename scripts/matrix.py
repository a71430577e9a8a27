"""Runs the runtime tests on the oldest and the newest versions that pyproject.toml allows.

Each row gets its own environment under build/matrix, with tfkit installed from a wheel. Then one
exported library for each runtime is run, unchanged, in all of them. Arguments go to pytest.
"""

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
    pip = [python, "-m", "pip", "-q"]
    subprocess.run([*pip, "uninstall", "-y", "tfkit"], check=True)
    tools = ["pytest", "pytest-timeout", "pytest-xdist", "hypothesis", "scipy"]
    subprocess.run([*pip, "install", "--no-cache-dir", sdist, *pins, *tools], check=True)
    return python


def main() -> int:
    shutil.rmtree(WORK / "dist", ignore_errors=True)
    build = [sys.executable, "-m", "build", "--sdist", "--outdir", WORK / "dist", ROOT]
    subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
    (sdist,) = (WORK / "dist").iterdir()
    chosen = sys.argv[1:] or [ROOT / "tests" / area for area in TESTS]
    pytest = ["-m", "pytest", "-q", "-n", "2", "--dist", "loadfile", "-m", "not slow"]
    statuses, pythons = {}, []
    for name, (version, pins) in ROWS.items():
        pythons.append(set_up(name, version, pins, sdist))
        # From another folder, so that the installed package is the one under test.
        statuses[name] = subprocess.run([pythons[-1], *pytest, *chosen], cwd=WORK).returncode
    environment = {**os.environ, "TFKIT_MATRIX_PYTHONS": os.pathsep.join(map(str, pythons))}
    same_binary = [sys.executable, "-m", "pytest", "-q", ROOT / "tests/libraries/test_matrix.py"]
    statuses["same binary"] = subprocess.run(same_binary, env=environment).returncode
    for name, status in statuses.items():
        print(f"{name}: {'FAILED' if status else 'ok'}")
    return any(statuses.values())


if __name__ == "__main__":
    sys.exit(main())

"""The demo, from each kind of install, outside the checkout and with the source gone."""

import shutil
import sys

import pytest
from support import ROOT, run

pytestmark = pytest.mark.timeout(1800)


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_demo_runs_after_installing(kind, tmp_path):
    source, site, dist = tmp_path / "source", tmp_path / "site", tmp_path / "dist"
    run(["git", "clone", ROOT, source])
    package = f"git+file://{source}"
    if kind != "git":
        run([sys.executable, "-m", "build", f"--{kind}", "--outdir", dist, source], timeout=900)
        (package,) = dist.iterdir()
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir"]
    run([*pip, "--target", site, package], timeout=900)
    shutil.rmtree(source)

    environment = {"PYTHONPATH": str(site), "TFKIT_CACHE_DIR": str(tmp_path / "cache")}
    demo = run([site / "bin" / "tfkit", "demo"], env=environment, cwd=tmp_path)
    assert demo.stdout.count(" yes ") == 6
    code = (
        f"import tfkit; assert tfkit.__file__.startswith({str(site)!r});"
        "print(tfkit.get_op('Erf').on('litert', kernel='native')(0.0))"
    )
    without_compiler = {**environment, "CXX": "no-such-compiler"}
    assert run([sys.executable, "-c", code], env=without_compiler, cwd=tmp_path).stdout == "0.0\n"

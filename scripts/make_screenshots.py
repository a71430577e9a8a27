"""Makes the pictures in docs/images, in JupyterLab with Chromium."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from notebook.lab import choose, enter, open_lab  # noqa: E402

OP = '''%load_ext tfkit
import numpy as np, tensorflow as tf, tfkit

@tfkit.op(inputs=["x: T"], outputs=["y: T"], attrs=["T: {float, double}", "pole: float = 0.5"],
          shapes="(n) -> (n)")
def smooth(x, *, pole):
    """Smooths a signal with a one-pole low-pass filter."""
    y, level = np.empty_like(x), 0.0
    for i, value in enumerate(x):
        y[i] = level = pole * level + (1 - pole) * value
    return y

noise = np.random.default_rng(0).normal(0, 0.3, 600)
signal = np.float32(np.sign(np.sin(np.arange(600) / 30)) + noise)

def classify(frames, weights, bias):
    pooled = tf.reduce_mean(frames, axis=1, name="pool")
    return tf.nn.softmax(tf.matmul(pooled, weights, name="logits") + bias)'''
KERNEL = """%%kernel smooth
cdef void invoke(In[T] x, Out[T] y, float pole) noexcept nogil:
    cdef T level = 0
    for i in range(x.size):
        level = pole * level + (1 - pole) * x[i]
        y[i] = level"""
GRAPH = """specs = "float32[batch, time, 80]", "float32[64, 10]", "float32[10]"
tfkit.explore(tfkit.infer(classify, *specs))"""


def save(name: str, *elements, height: int = 2000) -> None:
    """The elements, one under another, cut off at `height`."""
    shots = [Image.open(io.BytesIO(element.screenshot())) for element in elements]
    whole = Image.new("RGB", (shots[0].width, min(height, sum(shot.height for shot in shots))))
    top = 0
    for shot in shots:
        whole.paste(shot, (0, top))
        top += shot.height
    whole.save(ROOT / "docs" / "images" / name, optimize=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as home, open_lab(Path(home), width=1180) as lab:
        lab.open()
        lab.run(OP)
        kernel = lab.run(KERNEL)
        panel = lab.explore("tfkit.explore(smooth)")
        enter(panel, "pole", 0.9)
        choose(panel, "x", "variable signal")
        panel.get_by_role("img").wait_for()
        lab.run("pass")
        lab.run("pass")  # moves the mark of the active cell out of the picture
        save("op-widget.png", kernel, lab.page.locator(".jp-Cell").nth(3))

        lab.set_theme("dark")
        panel = lab.explore(GRAPH)
        reasons = panel.locator("details").first
        reasons.wait_for()
        save(
            "graph-widget.png",
            panel,
            height=int(reasons.bounding_box()["y"] - panel.bounding_box()["y"]),
        )


if __name__ == "__main__":
    main()

"""A private JupyterLab on the loopback address, and Chromium to drive it."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time

import nbformat

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
PATIENCE = 180  # seconds; only a failure waits this long

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
    "docmanager-extension/plugin": {"autosave": False},
}


def jupyter_environment(home):
    """Keeps Jupyter's files under `home`, with this Python as the kernel, and logs left on."""
    kernel = home / "data" / "kernels" / "python3"
    kernel.mkdir(parents=True, exist_ok=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Python 3", "language": "python"}
    (kernel / "kernel.json").write_text(json.dumps(spec))
    # ipykernel stops showing what C++ logs if it finds itself under pytest.
    dropped = ("TF_CPP_MIN_LOG_LEVEL", "PYTEST_CURRENT_TEST")
    return {
        **{name: value for name, value in os.environ.items() if name not in dropped},
        "JUPYTER_PATH": str(home / "data"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
    }


@contextlib.contextmanager
def _server(home, root):
    for name, values in _SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    token, log = secrets.token_hex(16), home / "server.log"
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={root}"),
        "--ServerApp.terminals_enabled=False",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    environment = {**jupyter_environment(home), "JUPYTER_TOKEN": token}
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d*(?=/)", log.read_text())):
            assert time.monotonic() < deadline, log.read_text()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(0.1)
                raise AssertionError(f"JupyterLab stopped:\n{log.read_text()}")
        yield found[0], token
    finally:
        server.terminate()  # it stops its kernels
        try:
            server.wait(60)
        finally:
            server.kill()


@contextlib.contextmanager
def open_lab(home, *, width=1200, scale=1):
    """Gives a Lab whose files are in `home / "files"`."""
    from playwright.sync_api import expect, sync_playwright

    root = home / "files"
    root.mkdir(exist_ok=True)
    expect.set_options(timeout=PATIENCE * 1000)
    with _server(home, root) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
        with contextlib.closing(browser):
            size = {"width": width, "height": 1500}
            page = browser.new_page(viewport=size, device_scale_factor=scale)
            page.set_default_timeout(PATIENCE * 1000)
            page.route(lambda url: not url.startswith(address), lambda route: route.abort())
            yield Lab(page, root, f"{address}/lab/tree/{{}}?reset&token={token}")


class Lab:
    def __init__(self, page, root, url):
        self.page, self.root, self._url = page, root, url

    def open(self, name="scratch.ipynb"):
        """Opens a notebook, which is made if it is not there, and waits for its kernel."""
        if not (self.root / name).exists():
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            cells = [nbformat.v4.new_code_cell()]
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.root / name)
        self.page.goto(self._url.format(name))
        self.page.wait_for_function(
            """() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel
                ?.connectionStatus === "connected"
                && !document.querySelector("#jupyterlab-splash")"""
        )
        self.page.evaluate("() => jupyterapp.restored.then(() => jupyterapp.shell.collapseLeft())")

    def new_cell(self, source):
        """Adds a cell at the end, and makes it the active one."""
        index = self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.sharedModel.addCell({cell_type: "code", source});
                return notebook.activeCellIndex = notebook.widgets.length - 1;
            }""",
            source,
        )
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def run(self, source):
        """Runs a new cell to its end, and gives it."""
        cell = self.new_cell(source)
        self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell') }")
        cell.locator(".jp-InputPrompt", has_text=re.compile(r"\d")).wait_for()
        return cell

    def explore(self, source):
        """Runs a cell that ends in a widget, and gives that."""
        cell = self.run(source)
        panel = cell.locator(".tfkit-panel").first
        panel.or_(cell.locator("[data-mime-type$='stderr']")).first.wait_for()
        assert not cell.locator("[data-mime-type$='stderr']").count(), cell.inner_text()
        return panel

    def set_theme(self, theme):
        self.page.emulate_media(color_scheme=theme)
        light = json.dumps(theme == "light")
        self.page.locator(f"body[data-jp-theme-light='{light}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


def enter(panel, label, text):
    control = panel.get_by_label(label, exact=True)
    control.fill(str(text))
    control.press("Enter")


def choose(panel, label, option):
    panel.get_by_label(label, exact=True).select_option(label=option)

"""A real JupyterLab on loopback, driven through Chromium."""

from __future__ import annotations

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

PATIENCE = 120  # seconds; only a failure, or a very busy machine, waits this long
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def browser_path() -> str | None:
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def lacking() -> str | None:
    """Why the browser cannot be driven here."""
    if browser_path() is None:
        return "no chromium or google-chrome is on PATH"
    missing = [name for name in ("playwright", "jupyterlab") if find_spec(name) is None]
    return f"{' and '.join(missing)} must be installed (the test extra)" if missing else None


@contextmanager
def server(home: Path, dark: bool) -> Iterator[tuple[str, str]]:
    """Start JupyterLab with no settings but ours. Yields its address and its token."""
    settings = {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "apputils-extension/themes": {"theme": f"JupyterLab {'Dark' if dark else 'Light'}"},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for name, values in settings.items():
        path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    kernel = home / "data" / "kernels" / "python3"
    kernel.mkdir(parents=True)
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(
        json.dumps({"argv": launch, "display_name": "Python 3", "language": "python"})
    )
    token = secrets.token_hex(16)
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    environment |= {"JUPYTER_TOKEN": token, "JUPYTER_PREFER_ENV_PATH": "0"}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
    command += [f"--ServerApp.root_dir={home}", "--LabApp.expose_app_in_browser=True"]
    command += ["--LabApp.extension_manager=readonly", "--LanguageServerManager.autodetect=False"]
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    log = home / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE
        while not (port := _port(home / "runtime")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}", token
    finally:
        process.terminate()  # it stops its kernels first
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


def _port(runtime: Path) -> int | None:
    for path in runtime.glob("jpserver-*.json"):
        try:
            return int(json.loads(path.read_text())["port"])
        except ValueError:  # half written
            pass
    return None


class Notebook:
    """An open notebook, with every console error and outside request that it caused."""

    def __init__(self, page: Any, address: str) -> None:
        self.page, self.address = page, address
        self.errors: list[str] = []
        self.outside: list[str] = []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", self._console)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("websocket", lambda socket: self._leaves(socket.url))
        page.route(self._is_outside, self._refuse)

    def _console(self, message: Any) -> None:
        if message.type == "error":
            self.errors.append(f"{message.text} ({message.location.get('url')})")

    def _is_outside(self, url: str) -> bool:
        parts = urlsplit(url)
        local = parts.scheme in ("data", "blob") or parts.netloc == urlsplit(self.address).netloc
        return not local

    def _leaves(self, url: str) -> None:
        if self._is_outside(url):
            self.outside.append(url)

    def _refuse(self, route: Any) -> None:
        self.outside.append(route.request.url)
        route.abort()

    def command(self, name: str, **arguments: Any) -> None:
        script = "async ([name, given]) => { await jupyterapp.commands.execute(name, given) }"
        self.page.evaluate(script, [name, arguments])

    def run(self, number: int) -> Any:
        """Run a cell, wait for it to finish, and return its output."""
        self.page.evaluate(
            "n => { jupyterapp.shell.currentWidget.content.activeCellIndex = n }", number
        )
        self.command("notebook:run-cell")
        cell = self.page.locator(".jp-Notebook .jp-CodeCell").nth(number)
        output = cell.locator(".jp-OutputArea")
        failed = output.locator('[data-mime-type$="stderr"], [data-mime-type$=".error"]')
        assert not failed.count(), failed.first.inner_text()
        cell.scroll_into_view_if_needed()
        return output

    def output(self, number: int) -> Any:
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(number).locator(".jp-OutputArea")

    def wait_for_kernel(self) -> None:
        self.page.wait_for_function(
            """() => {
                const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session
                    ?.kernel;
                return kernel?.connectionStatus === "connected" && kernel.status === "idle";
            }"""
        )

    def save_restart_and_reopen(self) -> None:
        self.command("docmanager:save")
        self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.page.reload()
        self.wait_for_kernel()

    def export_from_menu(self) -> Path:
        """File > Save and Export Notebook As > HTML, with the dialog's defaults."""
        self.page.locator(".lm-MenuBar-itemLabel").get_by_text("File", exact=True).click()
        items = self.page.locator(".lm-Menu-itemLabel")
        items.get_by_text("Save and Export Notebook As").click()
        with self.page.expect_download() as download:
            items.get_by_text("HTML", exact=True).click()
            if not version("jupyterlab").startswith("4.2."):  # that one has no dialog
                sanitize = self.page.locator(".jp-Dialog input[type=checkbox]:visible")
                assert sanitize.is_checked()
                self.page.locator(".jp-Dialog .jp-mod-accept").click()
        return Path(download.value.path())


@contextmanager
def notebook(home: Path, cells: list[str], dark: bool = False) -> Iterator[Notebook]:
    import nbformat
    from playwright.sync_api import sync_playwright

    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    document = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(cell) for cell in cells], metadata={"kernelspec": kernel}
    )
    nbformat.write(document, home / "notebook.ipynb")
    with server(home, dark) as (address, token), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path(), args=QUIET)
        try:
            book = Notebook(browser.new_page(viewport={"width": 1250, "height": 1100}), address)
            book.page.goto(f"{address}/lab/tree/notebook.ipynb?token={token}")
            book.wait_for_kernel()
            yield book
        finally:
            browser.close()

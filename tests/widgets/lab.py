"""A real JupyterLab on loopback, driven through Chromium as a user would drive it."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager

import nbformat
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
PATIENCE = 1000 * int(
    os.environ.get("PPL_PATIENCE", 120)
)  # milliseconds; the first use of a kernel compiles it


@contextmanager
def open_lab(folder, chromium):
    """A `Lab` on a server of its own, which keeps all its files in `folder`."""
    with _server(folder) as (address, token), sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE / 2)
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        context = browser.new_context(
            viewport={"width": 1280, "height": 1000},
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.set_default_timeout(PATIENCE)
        yield Lab(context.new_page(), folder, address, token)
        browser.close()


@contextmanager
def _server(folder):
    for name, values in SETTINGS.items():
        path = folder / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, token = f"http://127.0.0.1:{port}", secrets.token_hex(16)
    homes = {
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {key: str(folder / name) for key, name in homes.items()}
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(f"--port={port}", "--ServerApp.port_retries=0", f"--ServerApp.root_dir={folder}"),
        *("--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
    ]
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(
            command, env=environment | {"JUPYTER_TOKEN": token}, stdout=log, stderr=log
        )
        try:
            _await(address, server, folder / "server.log")
            yield address, token
        finally:
            server.terminate()
            server.wait(60)


def _await(address, server, log):
    deadline = time.monotonic() + PATIENCE / 1000
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return direct.open(f"{address}/api", timeout=5).close()
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


class Lab:
    """One page of JupyterLab. `errors` gathers what the workbench's scripts throw."""

    def __init__(self, page, folder, address, token):
        self.page, self.folder, self.errors = page, folder, []
        page.on("pageerror", self._note)
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(f"{address}/lab?token={token}")
        self.settle()
        self.command("application:toggle-left-area")

    def _note(self, error):
        if "blob:" in (error.stack or ""):
            self.errors.append(error.stack)

    def settle(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => null)")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def command(self, name, **args):
        script = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)"
        self.page.evaluate(script, [name, args])

    def _panel(self, body, argument=None):
        script = f"async (x) => {{ const panel = jupyterapp.shell.currentWidget; {body} }}"
        return self.page.evaluate(script, argument)

    def open(self, name, kernel=True):
        """Open a notebook, made empty if there is none of that name."""
        if not (self.folder / name).exists():
            spec = {"name": "python3", "display_name": "Python 3"}
            cells = [nbformat.v4.new_code_cell()]
            book = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec})
            nbformat.write(book, self.folder / name)
        preference = {} if kernel else {"shouldStart": False, "canStart": False}
        self.command("docmanager:open", path=name, kernelPreference=preference)
        self.page.wait_for_function(
            "name => jupyterapp.shell.currentWidget?.context?.path === name", arg=name
        )
        self._panel("await panel.context.ready; await panel.revealed;")
        if kernel:
            self._panel("await panel.sessionContext.ready;")
            self._panel("await panel.sessionContext.session.kernel.info;")

    def close(self):
        """Save the notebook, end its kernel and close it."""
        self._panel("await panel.context.save(); await panel.sessionContext.shutdown();")
        self._panel("panel.dispose();")

    def clear(self):
        """Empty the notebook, and keep its kernel."""
        self._panel(
            "const book = panel.model.sharedModel; book.deleteCellRange(0, book.cells.length);"
        )

    def run(self, source):
        """Run `source` in a new last cell, and return the cell."""
        index = self._panel(
            """const book = panel.model.sharedModel;
            if (book.cells.at(-1)?.source === "") book.cells.at(-1).setSource(x);
            else book.addCell({cell_type: "code", source: x, metadata: {trusted: true}});
            return book.cells.length - 1;""",
            source,
        )
        return self.rerun(index)

    def rerun(self, index):
        self._panel("panel.content.deselectAll(); panel.content.activeCellIndex = x;", index)
        self.command("notebook:run-cell")
        failures = self._panel(
            "return panel.content.activeCell.model.outputs.toJSON().flatMap(o => o.traceback ?? [])"
        )
        assert not failures, "\n".join(failures)
        return self.cells.nth(index)

    @property
    def cells(self):
        return self.page.locator(f"#{self._panel('return panel.id;')} .jp-CodeCell")

    def ask(self, expression):
        """The value of an expression in the notebook's kernel, by way of JSON."""
        reply = self._panel(
            """const kernel = panel.sessionContext.session.kernel;
            const future = kernel.requestExecute({code: "", silent: true, user_expressions: {x}});
            return (await future.done).content.user_expressions.x;""",
            f"__import__('IPython').display.JSON([{expression}])",
        )
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return reply["data"]["application/json"][0]

    def begin(self, code):
        """Start some code in the notebook's kernel, and do not wait for it."""
        self._panel("panel.sessionContext.session.kernel.requestExecute({code: x});", code)

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

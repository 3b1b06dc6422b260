import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

import pytest

from ppl import cli


def test_notebooks_are_copied_and_updated_but_edits_are_kept(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "copy"
    (source / ".ipynb_checkpoints").mkdir(parents=True)
    for name in ("edited", "untouched", ".ipynb_checkpoints/junk"):
        (source / name).write_text("first")
    cli.copy_notebooks(source, folder)
    (folder / "edited").write_text("mine")
    (folder / "taken").write_text("mine")
    for name in ("edited", "untouched", "new", "taken"):
        (source / name).write_text("second")
    for _ in range(2):
        cli.copy_notebooks(source, folder)
    found = {path.name: path.read_text() for path in folder.iterdir() if path.name != cli.MANIFEST}
    assert found == {"edited": "mine", "taken": "mine", "untouched": "second", "new": "second"}


def test_lab_compiles_only_the_first_time(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli, "_stamp", lambda: tmp_path / "stamp")
    monkeypatch.setattr("jupyterlab.labapp.main", lambda arguments: None)
    messages = []
    for _ in range(2):
        cli.main(["lab", "--folder", str(tmp_path / "copy")])
        messages.append(capsys.readouterr().out)
    assert "Compiling the kernels" in messages[0]
    assert "NUTS" in messages[0]
    assert messages[1] == ""


def test_a_folder_that_cannot_be_made_is_said(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="--folder"):
        cli.main(["lab", "--folder", str(tmp_path / "file" / "copy")])


def fetch(url):
    """JupyterLab prints its address a moment before it listens there."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(100):
        with contextlib.suppress(urllib.error.URLError), direct.open(url) as response:
            return json.load(response)
        time.sleep(0.2)
    pytest.fail("JupyterLab did not answer")


def test_lab_serves_a_copy_and_points_at_the_tour(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"]
    private = {f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "RUNTIME")}
    with subprocess.Popen(
        [sys.executable, "-m", "ppl", "lab", *options],
        cwd=tmp_path,
        env=os.environ | private,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as server:
        try:
            links = (re.search(r"(http://127\S+?)/(\S*)\?(token=\w+)", x) for x in server.stdout)
            base, page, token = next(filter(None, links)).groups()
            tour = fetch(f"{base}/api/contents/{cli.TOUR}?{token}")
        finally:
            server.kill()
    assert page == f"lab/tree/{cli.TOUR}"
    assert tour["type"] == "notebook"
    assert (tmp_path / "ppl-notebooks" / cli.TOUR).exists()


def test_binder_compiles_for_any_processor_and_opens_the_tour(tmp_path, missing):
    if not shutil.which("bash"):
        missing("bash is not installed")
    (tmp_path / "ppl").write_text('#!/bin/sh\necho "$@ for $NUMBA_CPU_NAME"\n')
    (tmp_path / "ppl").chmod(0o755)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}

    def run(*script):
        root = cli.PACKAGE.parent
        return subprocess.check_output(["bash", *script], cwd=root, env=environment, text=True)

    assert run("binder/postBuild") == "compile for generic\n"
    assert run("binder/start", "ppl", "run") == "run for generic\n"
    assert cli.TOUR in (tmp_path / ".jupyter/jupyter_lab_config.py").read_text()

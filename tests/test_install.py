"""The package works outside the checkout. Its dependencies are borrowed from this environment."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHIPPED = ("ppl", "widgets", "notebooks", "pyproject.toml", "README.md", "LICENSE")

JOB = """
import sys, ppl, ppl.cli, ppl_widgets
assert ppl.__file__.startswith(sys.prefix), ppl.__file__
assert (ppl.cli.shipped_notebooks() / ppl.cli.TOUR).is_file()
rain = ppl.Flip(0.5)
ppl.If(rain, ppl.Flip(0.75), ppl.Flip(0.25)).condition(True)
post = ppl.sample(rain, method=sys.argv[1], seed=1, progress=False)
assert post.converged and abs(post.prob(rain) - 0.75) < 0.06
print(post.prob(rain))
"""


class Installation:
    def __init__(self, folder, requirement):
        self.folder = folder
        venv.create(folder, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
        self.scripts, self.packages = Path(paths["scripts"]), Path(paths["purelib"])
        self.python = shutil.which("python", path=self.scripts)
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
        self.run("-m", "pip", "install", "-q", *offline, requirement)

    def start(self, *arguments):
        environment = os.environ | {"PPL_CACHE_DIR": str(self.folder / "cache"), "PYTHONPATH": ""}
        options = {"cwd": self.folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([self.python, *arguments], **options)

    def run(self, *arguments):
        return finish(self.start(*arguments))


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True)
    return Installation(folder / "environment", str(next(folder.glob("*.whl"))))


def test_two_processes_compile_at_once_from_a_read_only_wheel(wheel):
    before = files_in(wheel.packages)
    modes = {path: path.stat().st_mode for path in wheel.packages.rglob("*")}
    try:
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        first, second = map(finish, [wheel.start("-c", JOB, "auto") for _ in range(2)])
        compiled = files_in(wheel.folder / "cache")
        assert first == second == wheel.run("-c", JOB, "auto")
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
    assert files_in(wheel.packages) == before
    assert compiled
    assert files_in(wheel.folder / "cache") == compiled


def test_the_wheel_holds_every_file_and_the_command(wheel):
    for source in (ROOT / "ppl", ROOT / "widgets" / "ppl_widgets"):
        names = [p.relative_to(source.parent) for p in files_in(source) if p.suffix != ".pyc"]
        assert [name for name in names if not (wheel.packages / name).exists()] == []
    command = shutil.which("ppl", path=wheel.scripts)
    assert "lab" in subprocess.check_output([command, "--help"], cwd=wheel.folder, text=True)


def test_a_kernel_is_compiled_again_after_a_change_to_a_file_that_it_calls(wheel):
    header = "from ppl.kernels.jit import kernel\n"
    outer = "from ppl.kernels.inner import inner\n@kernel()\ndef outer():\n    return inner()\n"
    (wheel.packages / "ppl/kernels/outer.py").write_text(header + outer)
    for answer in ("1", "22"):
        inner = f"@kernel()\ndef inner():\n    return {answer}\n"
        (wheel.packages / "ppl/kernels/inner.py").write_text(header + inner)
        assert wheel.run("-c", "from ppl.kernels.outer import *; print(outer())").strip() == answer


def test_a_git_url_installs(tmp_path, missing):
    if not shutil.which("git"):
        missing("git is not installed")
    repository = tmp_path / "repository"
    repository.mkdir()
    for name in (*SHIPPED, ".gitignore"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, repository / name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All", "--no-gpg-sign"]):
        subprocess.run(["git", *identity, *command], cwd=repository, check=True)
    installation = Installation(tmp_path / "environment", f"git+{repository.as_uri()}")
    assert float(installation.run("-c", JOB, "mh")) == pytest.approx(0.75, abs=0.06)

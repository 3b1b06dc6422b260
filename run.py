"""Run this checkout in an environment of its own, which is made on first use.

python run.py lab       open the notebooks in JupyterLab
python run.py test      run the tests
python run.py install   only make the environment, with the developers' tools

Further arguments go to JupyterLab or pytest.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()
EXTRAS = {"lab": "networks", "test": "test", "install": "dev"}


def python(*arguments):
    """Run the environment's Python, and exit if it fails."""
    status = subprocess.call([str(PYTHON), *arguments], cwd=ROOT)
    if status:
        sys.exit(status)


def base_python():
    """A Python of the version for which every dependency has a build."""
    if sys.version.startswith(f"{VERSION}."):
        return sys.executable
    return shutil.which(f"python{VERSION}") or sys.exit(
        f"ppl-workbench needs Python {VERSION}, but this is {sys.version.split()[0]}. "
        f"Install Python {VERSION}, and run this file with it."
    )


def install(extra):
    """Install the project and one extra, unless that was done for this pyproject.toml."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed-{VERSION}-{extra}"
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing ppl-workbench into {ENVIRONMENT}. This happens once.", flush=True)
    if not (PYTHON.exists() and any(ENVIRONMENT.glob(f"installed-{VERSION}-*"))):
        subprocess.run([base_python(), "-m", "venv", "--clear", ENVIRONMENT], check=True)
    python("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{extra}]")
    stamp.write_text(wanted)


def main(command="", *arguments):
    if command not in EXTRAS:
        sys.exit(__doc__)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the child to answer
    install(EXTRAS[command])
    if command == "lab":
        python("-m", "ppl", "lab", *arguments)
    elif command == "test":
        python("-m", "ppl", "compile")
        python("-m", "pytest", "--numprocesses=2", "--dist=loadfile", *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The decorator of every kernel, and the place where compiled kernels are kept.

Numba's own cache notices an edit to a kernel's file, but not to a file that the kernel calls.
So each module caches in a folder named by a hash of its source and of all that it imports from
this package. The folders are in the user's cache, so site-packages may be read-only.
"""

import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs

# Fast-math without the flags that assume no NaN and no infinity: both carry meaning here.
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
ROOT = Path(__file__).parents[2]
IMPORT = re.compile(r"^from (ppl\.(?:kernels|compiler)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cache_folder() -> Path:
    """Where compiled kernels are kept: `$PPL_CACHE_DIR`, or the user's cache."""
    return Path(os.environ.get("PPL_CACHE_DIR") or platformdirs.user_cache_dir("ppl-workbench"))


@cache
def fingerprint(module: str) -> str:
    """A hash of a module's source and of the kernel and compiler modules that it imports."""
    sources: dict[str, str] = {}
    pending = [__name__, module]
    while pending:
        name = pending.pop()
        path = ROOT.joinpath(*name.split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            for package, names in IMPORT.findall(sources[name]):
                pending += [package, *(f"{package}.{n}" for n in re.findall(r"\w+", names))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


def kernel[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """Compile a function on first use, cached on disk and releasing the GIL.

    `options` go to `numba.njit`, over the defaults.
    """

    def decorate(function: F) -> F:
        settings = {"cache": True, "nogil": True, "fastmath": FAST_MATH, "error_model": "numpy"}
        settings["no_cfunc_wrapper"] = True  # no kernel is passed as a value
        checked = "-checked" if numba.config.BOUNDSCHECK else ""
        previous = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(cache_folder() / (fingerprint(function.__module__) + checked))
        try:
            return cast(F, numba.njit(**(settings | options))(function))
        finally:
            numba.config.CACHE_DIR = previous

    return decorate


def inner[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """A kernel that counts no references, and that only kernels may call.

    It compiles sooner, since it has no entry from Python and is cached only as part of its callers.
    """
    return kernel(**{"_nrt": False, "no_cpython_wrapper": True, "cache": False} | options)
